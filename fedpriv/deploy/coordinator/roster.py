"""Which regions are connected, and what they say of themselves."""

import time
from collections.abc import Callable, Sequence

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid as Grid

from fedpriv.core.progress import notify
from fedpriv.core.stored.run import SavedRun
from fedpriv.deploy.protocol import HELLO, Introduction
from fedpriv.strategies.quorum import quorum, require_quorum
from fedpriv.strategies.transport import NOT_CONNECTED, Courier, Nodes, Replies

_TELL_AFTER_SECONDS = 5


def connected(grid: Grid) -> Nodes:
    return {node.name: node.node_id for node in grid.get_nodes()}


def wait_for(grid: Grid, names: Sequence[str], needed: int, timeout: float) -> Nodes:
    """The connected nodes, once `needed` of `names` are among them or the time is up."""
    started, told = time.monotonic(), False
    while True:
        nodes, waited = connected(grid), time.monotonic() - started
        absent = [name for name in names if name not in nodes]
        if len(names) - len(absent) >= needed or waited >= timeout:
            return nodes
        if not told and waited > _TELL_AFTER_SECONDS:
            notify(f"Waiting up to {timeout:g} s for {', '.join(absent)} to connect.")
            told = True
        time.sleep(min(0.5, timeout))


def node_finder(run: SavedRun, grid: Grid) -> Callable[[], Nodes]:
    """Asked before each round, so a node that has come back takes part again."""

    def find() -> Nodes:
        names = [plan.name for plan in run.recipe.asked(run.finished_rounds() + 1)]
        needed = quorum(run.settings, len(names))
        nodes = wait_for(grid, names, needed, run.settings.federation.timeout)
        # A round that cannot finish must not cost the regions that are there.
        absent = {name: NOT_CONNECTED for name in names if name not in nodes}
        require_quorum(run, run.finished_rounds() + 1, len(names) - len(absent), absent)
        return nodes

    return find


def greet(
    grid: Grid, names: Sequence[str], schema_digest: str, timeout: float
) -> Replies[Introduction]:
    """One exchange with each of `names`. A region that cannot take part is among the failures."""
    contents = {name: RecordDict() for name in names}
    replies = Courier(grid, connected(grid), timeout).ask(HELLO, contents, Introduction.read)
    for name, said in list(replies.valid.items()):
        if said.region != name:
            replies.failures[name] = "runs with another region's kit"
        elif said.schema_digest != schema_digest:
            replies.failures[name] = "has another schema"
        if name in replies.failures:
            del replies.valid[name]
    return replies


def train(run: SavedRun, grid: Grid) -> None:
    """Run the ServerApp, as Flower would."""
    from fedpriv.app import server

    server.app(grid, Context(0, 0, {}, RecordDict(), {"run": str(run.path)}))
