"""Our FedAvg: a quorum, a timeout, checked replies, a fixed order, and every round saved.

It drives the Grid itself. Flower's `Strategy.start` allows one exchange a round, always begins at
round 1, and goes on when every client has failed.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from flwr.serverapp import Grid

from fedpriv.core.progress import notify, track
from fedpriv.core.stored.rounds import SavedRound
from fedpriv.core.stored.run import SavedRun
from fedpriv.strategies import quorum
from fedpriv.strategies.aggregation.base import RoundTask
from fedpriv.strategies.aggregation.ckks import encrypted_round
from fedpriv.strategies.aggregation.plain import plain_round
from fedpriv.strategies.aggregation.secure import recovery
from fedpriv.strategies.aggregation.secure.server import SecureRounds
from fedpriv.strategies.transport import Courier, Nodes


def train(run: SavedRun, grid: Grid, find_nodes: Callable[[], Nodes]) -> None:
    """Run the rounds that `run` still lacks. `find_nodes` is asked before each."""
    quorum.check(run.settings, run.recipe)
    aggregate = _aggregation(run)
    with run.exclusive():
        last = run.rounds()[-1]
        for number in track(range(last.number + 1, run.recipe.rounds + 1), "Training"):
            started = time.perf_counter()
            courier = Courier(grid, find_nodes(), run.settings.federation.timeout)
            last = replace(
                aggregate(RoundTask(run, last, courier)),
                seconds=time.perf_counter() - started,
                bytes_to_regions=courier.bytes_sent,
                bytes_from_regions=courier.bytes_received,
            )
            run.save_round(last)
            recovery.discard(run)
            if last.failures:
                without = quorum.listed(last.failures)
                notify(f"Round {number} went on without some regions: {without}.")


def _aggregation(run: SavedRun) -> Callable[[RoundTask], SavedRound]:
    if run.recipe.aggregation == "secure":
        return SecureRounds()
    return encrypted_round if run.recipe.aggregation == "ckks" else plain_round
