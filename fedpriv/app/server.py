"""The ServerApp, the same under every engine."""

import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.stored.run import SavedRun
from fedpriv.strategies import strategy
from fedpriv.strategies.transport import Nodes

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Train the saved run that the run config names."""
    try:
        _train(SavedRun.open(str(context.run_config["run"])), grid)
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
        _train(run, grid)
        finish(run)

    return starting


def _train(run: SavedRun, grid: Grid) -> None:
    if run.manifest.origin == "simulation":
        strategy.train(run, grid, lambda: _simulated_nodes(run, grid))
    else:
        from fedpriv.deploy.coordinator.roster import node_finder

        strategy.train(run, grid, node_finder(run, grid))


def _simulated_nodes(run: SavedRun, grid: Grid) -> Nodes:
    """Any simulated node can serve any region, so their number need not match."""
    deadline = time.monotonic() + run.settings.federation.timeout
    while not (nodes := sorted(grid.get_node_ids())) and time.monotonic() < deadline:
        time.sleep(0.05)
    return dict(zip(run.recipe.names, cycle(nodes), strict=False))
