"""Which regions are connected, and what they say of themselves."""

import time
from collections.abc import Sequence

from flwr.app import RecordDict
from flwr.serverapp import Grid as Grid

from fedpriv.core.progress import notify
from fedpriv.deploy.protocol import Introduction
from fedpriv.strategies.messages import HELLO
from fedpriv.strategies.quorum import quorum, require_quorum
from fedpriv.strategies.strategy import PrivateFedAvg
from fedpriv.strategies.transport import NOT_CONNECTED, Nodes, Replies, Transport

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


class Deployment(PrivateFedAvg):
    _takes_any_run = True

    def _find_nodes(self, grid: Grid, number: int) -> Nodes:
        """A node's name goes with its key. One that has come back takes part again."""
        names = list(self._recipe.weights(number))
        needed = quorum(self._manifest.settings, len(names))
        nodes = wait_for(grid, names, needed, self._timeout)
        # A round that cannot finish must not cost the regions that are there.
        absent = {name: NOT_CONNECTED for name in names if name not in nodes}
        require_quorum(number, needed, len(names) - len(absent), absent)
        return nodes


def greet(
    grid: Grid, names: Sequence[str], schema_digest: str, timeout: float
) -> Replies[Introduction]:
    """One exchange with each of `names`. A region that cannot take part is among the failures."""
    contents = {name: RecordDict() for name in names}
    replies = Transport(grid, connected(grid), timeout).ask(HELLO, contents, Introduction.read)
    for name, said in list(replies.valid.items()):
        if said.region != name:
            replies.failures[name] = "runs with another region's kit"
        elif said.schema_digest != schema_digest:
            replies.failures[name] = "has another schema"
        if name in replies.failures:
            del replies.valid[name]
    return replies
