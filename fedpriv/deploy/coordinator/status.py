"""`deploy status`: each region as the coordinator sees it."""

from dataclasses import dataclass

from fedpriv.core.files import digest
from fedpriv.deploy.coordinator.roster import connected, greet
from fedpriv.deploy.coordinator.session import Busy, connect
from fedpriv.deploy.coordinator.superlink import controlling, known_nodes, running_superlink
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.protocol import Introduction
from fedpriv.strategies.transport import Replies

_GREETING_SECONDS = 20
_STATES = {"online": "connected", "offline": "offline", "registered": "never connected"}


@dataclass(frozen=True)
class RegionStatus:
    name: str
    state: str
    key: str | None
    said: Introduction | None


@dataclass(frozen=True)
class Status:
    regions: list[RegionStatus]
    training: bool  # then the regions are not asked about their budgets


def status(kit: CoordinatorKit) -> Status:
    replies: Replies[Introduction] = Replies()
    training = False
    try:
        with connect(kit) as grid:
            schema = digest(kit.schema().to_dict())
            replies = greet(grid, list(connected(grid)), schema, _GREETING_SECONDS)
    except Busy:
        training = True
    with controlling(running_superlink(kit)) as control:
        nodes = known_nodes(control)
    regions = []
    for name, key in sorted(kit.config().regions.items()):
        node = nodes.get(keys.public_pem(key)) if key else None
        state = _STATES.get(node.status if node else "", "awaits a restart of the server")
        state = replies.failures.get(name, state) if key else "revoked"
        regions.append(
            RegionStatus(name, state, key and keys.fingerprint(key), replies.valid.get(name))
        )
    return Status(regions, training)
