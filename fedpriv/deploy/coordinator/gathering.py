"""Waiting for the admitted regions before a job, and hearing what each says of itself."""

import math
import time
from collections.abc import Sequence

from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.settings.run import Settings
from fedpriv.deploy.coordinator import preflight
from fedpriv.deploy.coordinator.preflight import Grid
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.protocol import Introduction
from fedpriv.jobs.quorum import quorum
from fedpriv.strategies.transport import NOT_CONNECTED, Replies, listed

_PATIENCE_SECONDS = 30  # for the other regions, once enough are there


def ready_regions(kit: CoordinatorKit, grid: Grid, timeout: float) -> dict[str, Introduction]:
    """Return the admitted regions that are there. Refuse if they are fewer than two thirds."""
    if not (names := list(kit.admitted())):
        raise FedprivError(
            "No region has been admitted.",
            "Get each one's node.pub, and use `fedpriv deploy admit`.",
        )
    needed = math.ceil(2 * len(names) / 3)
    replies = _greet_when_ready(kit, grid, names, needed, timeout)
    if len(replies.valid) < needed:
        raise FedprivError(
            f"{len(replies.valid)} of {len(names)} regions are ready, and a question needs "
            f"{needed}: {listed(replies.failures)}.",
            "Nothing was spent. Start their nodes, or go without them: `fedpriv deploy revoke`.",
        )
    absent = replies.failures | dict.fromkeys(kit.awaited(), "is not admitted yet")
    if absent:
        notify(f"The question leaves out some regions: {listed(absent)}.")
    return replies.valid


def regions_of_run(kit: CoordinatorKit, grid: Grid, settings: Settings) -> dict[str, Introduction]:
    """Return a new run's regions: all that are admitted, or with a quorum, all that are ready."""
    names = list(kit.admitted())
    if (awaited := kit.awaited()) and not settings.federation.quorum:
        raise FedprivError(
            f"No key has been admitted for {', '.join(awaited)}.",
            "Get each one's node.pub, and use `fedpriv deploy admit`. To go without them, "
            "revoke them or set federation.quorum.",
        )
    needed = settings.federation.quorum or max(1, len(names))
    if settings.aggregation.name == "pinned":  # among many offices, one is always down
        needed = settings.federation.quorum or min(quorum(settings, len(names)), needed)
    if needed > len(names):
        raise FedprivError(
            f"The run needs {needed} regions, and {len(names)} are admitted.",
            "Lower federation.quorum, or use `fedpriv deploy admit`.",
        )
    replies = _greet_when_ready(kit, grid, names, needed, settings.federation.timeout)
    if len(replies.valid) < needed:
        raise FedprivError(
            f"{len(replies.valid)} of the {needed} regions that the run needs are ready: "
            f"{listed(replies.failures)}.",
            "Nothing was spent. Put that right, or set federation.quorum to start without them.",
        )
    if replies.failures:
        notify(f"The run leaves out some regions: {listed(replies.failures)}.")
    return replies.valid


def _greet_when_ready(
    kit: CoordinatorKit, grid: Grid, names: Sequence[str], needed: int, timeout: float
) -> Replies[Introduction]:
    """Greet the regions once `needed` of them are connected, or the time is up."""
    deadline = time.monotonic() + timeout
    while True:
        preflight.wait_for(grid, names, needed, max(0.0, deadline - time.monotonic()))
        patience = min(timeout, _PATIENCE_SECONDS) * (needed < len(names))
        preflight.wait_for(grid, names, len(names), patience)
        replies = preflight.greet(grid, names, kit.schema_digest(), timeout)
        # A starting node signs in and out once to try its key, and so can seem ready too soon.
        online, ready = preflight.connected(grid), len(replies.valid)
        expected = sum(
            why == NOT_CONNECTED or n not in online for n, why in replies.failures.items()
        )
        if not ready < needed <= ready + expected or time.monotonic() >= deadline:
            return replies
