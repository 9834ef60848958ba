"""The ServerApp of a simulation, the same under every engine."""

import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.store.run import SavedRun
from fedpriv.strategies.strategy import PrivateFedAvg
from fedpriv.strategies.transport import Nodes

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Train the saved run that the run config names."""
    try:
        Simulation(out=str(context.run_config["run"])).start(grid)
    except FedprivError as error:
        # `flwr run` exits with 0 whatever happens, so the cause travels by file.
        if report := context.run_config.get("failure-file"):
            files.write_json(Path(str(report)), {"cause": error.cause, "fix": error.fix})
        raise


def self_starting_app(
    create: Callable[[str], SavedRun], finish: Callable[[SavedRun], object]
) -> ServerApp:
    """The app for a plain `flwr run`, where no fedpriv command creates and finishes the run."""
    starting = ServerApp()

    @starting.main()
    def start(grid: Grid, context: Context) -> None:
        run = create(str(context.run_config["settings"]))
        Simulation(out=run.path).start(grid)
        finish(run)

    return starting


class Simulation(PrivateFedAvg):
    _takes_any_run = True

    def _find_nodes(self, grid: Grid, number: int) -> Nodes:
        """Any simulated node can serve any region, so their number need not match."""
        deadline = time.monotonic() + self._timeout
        while not (nodes := sorted(grid.get_node_ids())) and time.monotonic() < deadline:
            time.sleep(0.05)
        return dict(zip(self._recipe.names, cycle(nodes), strict=False))
