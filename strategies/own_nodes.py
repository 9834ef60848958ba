"""The nodes of a user's own Flower app, which say for themselves what region they are."""

import time

from flwr.app import RecordDict
from flwr.serverapp import Grid

from fedpriv.core.console import printable
from fedpriv.store.run import Manifest
from fedpriv.strategies.loop import Directory
from fedpriv.strategies.messages import HELLO
from fedpriv.strategies.preflight import Standing, require_affordable, require_allowed
from fedpriv.strategies.transport import NOT_CONNECTED, Nodes, Replies, RoundFailed, Transport

_POLL_SECONDS = 0.5


class OwnNodes(Directory):
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._nodes: dict[str, int] = {}

    def find(
        self, grid: Grid, names: list[str], needed: int, timeout: float
    ) -> tuple[Nodes, dict[str, str]]:
        nodes, regions = self._nodes, self._manifest.names
        deadline, greeted = time.monotonic() + timeout, set(nodes.values())
        reasons: dict[str, str] = {}
        strangers: list[str] = []
        while True:
            online = set(grid.get_node_ids())
            for name in [name for name, node in nodes.items() if node not in online]:
                del nodes[name]
            complete = nodes.keys() >= set(names)
            new = {str(node): node for node in sorted(online - greeted) if not complete}
            greeted |= online
            replies = _greet(grid, new, timeout)
            strangers += replies.failures.values()
            for key, said in replies.valid.items():
                if said.schema_digest != self._manifest.schema_digest:
                    reasons[said.region] = "has another schema"
                elif nodes.setdefault(said.region, new[key]) != new[key]:
                    raise RoundFailed(f"Two nodes say that they are {printable(said.region)}.")
                elif said.region not in regions:
                    strangers.append(f"says that it is {printable(said.region)[:100]}")
            why = NOT_CONNECTED + "".join(f" (a node {each})" for each in strangers[:1])
            absent = {name: reasons.get(name, why) for name in names if name not in nodes}
            # Once so many nodes have answered, waiting for more would only hide a mistake.
            if (
                len(names) - len(absent) >= needed
                or len(online) >= len(regions)
                or time.monotonic() > deadline
            ):
                return nodes, absent
            time.sleep(_POLL_SECONDS)

    def approve(self, grid: Grid, timeout: float) -> None:
        said = self.standings(grid, timeout)
        require_allowed(self._manifest, said)
        require_affordable(self._manifest, said)

    def standings(self, grid: Grid, timeout: float) -> dict[str, Standing]:
        known = {name: self._nodes[name] for name in self._manifest.names if name in self._nodes}
        return _greet(grid, known, timeout).valid


def _greet(grid: Grid, nodes: Nodes, timeout: float) -> Replies[Standing]:
    hellos = {name: RecordDict() for name in nodes}
    return Transport(grid, nodes, timeout).ask(HELLO, hellos, Standing.read)
