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
from fedpriv.strategies.loop import Directory, RoundLoop
from fedpriv.strategies.strategy import PrivateFedAvg
from fedpriv.strategies.transport import Nodes

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Train the saved run that the run config names."""
    try:
        run = SavedRun.open(str(context.run_config["run"]))
        PrivateFedAvg._on(simulation(run)).start(grid)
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
        PrivateFedAvg._on(simulation(run)).start(grid)
        finish(run)

    return starting


class SimulatedNodes(Directory):
    """Any simulated node can serve any region, so their number need not match."""

    def __init__(self, regions: list[str]) -> None:
        self._regions = regions

    def find(
        self, grid: Grid, names: list[str], needed: int, timeout: float
    ) -> tuple[Nodes, dict[str, str]]:
        deadline = time.monotonic() + timeout
        while not (nodes := sorted(grid.get_node_ids())) and time.monotonic() < deadline:
            time.sleep(0.05)
        return dict(zip(self._regions, cycle(nodes), strict=False)), {}


def simulation(run: SavedRun) -> RoundLoop:
    """Return the round loop of a simulated run."""
    return RoundLoop(run.manifest, SimulatedNodes(run.manifest.names), run)
