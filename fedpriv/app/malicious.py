"""A Strategy that sends simulated regions models of its own choice, through the real protocol."""

from collections.abc import Callable

from fedpriv.app import client
from fedpriv.app.local_grid import LocalGrid
from fedpriv.app.server import Simulation
from fedpriv.core.arrays import Floats
from fedpriv.store.run import SavedRun

Choice = Callable[[int, str, Floats], Floats]  # as `model_to_send`


def lead(run: SavedRun, choose: Choice | None = None) -> None:
    """Train a throw-away simulation in this process. Raises RunStopped if a round fails."""

    class MaliciousServer(Simulation):
        def model_to_send(self, server_round: int, region: str, model: Floats) -> Floats:
            return choose(server_round, region, model) if choose else model

    strategy = (MaliciousServer if choose else Simulation)(out=run.path)
    strategy.start(LocalGrid(client.app, len(run.recipe.regions)))
