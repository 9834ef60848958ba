"""Which regions are connected, and whether each will go through with a run.

The answer is advice for the coordinator. What binds is each region's own check of each request.
"""

import math
import time
from collections.abc import Mapping, Sequence

from flwr.app import RecordDict
from flwr.serverapp import Grid as Grid

from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.deploy.protocol import Introduction
from fedpriv.jobs.scoring import CALIBRATION_COSTS
from fedpriv.privacy.budget import capacity
from fedpriv.store.run import Manifest, SavedRun
from fedpriv.strategies.loop import Directory, RoundLoop
from fedpriv.strategies.messages import HELLO
from fedpriv.strategies.preflight import refuse, releases_of, require_affordable, require_allowed
from fedpriv.strategies.transport import NOT_CONNECTED, Nodes, Replies, Transport, listed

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


class AdmittedNodes(Directory):
    """A node's name goes with its key. One that has come back takes part again."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def find(
        self, grid: Grid, names: list[str], needed: int, timeout: float
    ) -> tuple[Nodes, dict[str, str]]:
        nodes = wait_for(grid, names, needed, timeout)
        return nodes, {name: NOT_CONNECTED for name in names if name not in nodes}

    def standings(self, grid: Grid, timeout: float) -> dict[str, Introduction]:
        return greet(grid, self._manifest.names, self._manifest.schema_digest, timeout).valid


def deployment(run: SavedRun) -> RoundLoop:
    """Return the round loop of a run on a coordinator's admitted nodes."""
    return RoundLoop(run.manifest, AdmittedNodes(run.manifest), run)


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


_CAPACITY_WORTH_TELLING = 0.9


def require_fit(manifest: Manifest, said: Mapping[str, Introduction]) -> float:
    """Return the largest fraction of a region's budget that the run will take."""
    recipe = manifest.training
    require_allowed(manifest, said)
    refuse({plan.name: _missing_keys(recipe, plan, said[plan.name]) for plan in recipe.regions})
    keys = {name: f"has {said[name].ckks_key_id}" for name in recipe.names}
    if recipe.aggregation == "ckks" and len(set(keys.values())) > 1:
        raise FedprivError(
            f"The regions must share one CKKS key, but {listed(keys)}.",
            "Nothing was spent. See `fedpriv deploy key`.",
        )
    rosters = {name: f"has {said[name].roster}" for name in recipe.names}
    if recipe.aggregation == "pinned" and len(set(rosters.values())) > 1:
        raise FedprivError(
            f"The regions must have pinned one roster, but {listed(rosters)}.",
            "Nothing was spent. The regions compare theirs with `fedpriv deploy roster`.",
        )
    require_affordable(manifest, said)
    budgets, prices = {}, {}
    for plan in recipe.regions:  # calibration is paid for where the budget allows
        own = said[plan.name]
        releases = releases_of(manifest, plan, own, 1 + CALIBRATION_COSTS)
        releases = releases if own.affords(releases) else releases_of(manifest, plan, own)
        budgets[plan.name], prices[plan.name] = own.quote(releases)
    planned = recipe.regions[0].colluders or 1
    if lax := [name for name in recipe.names if said[name].policy.colluders < planned]:
        notify(
            f"The policies of {', '.join(lax)} allow for fewer than {planned} colluders. Against "
            "a coordinator that breaks the protocol, a region has only what its own policy demands."
        )
    limited = [name for name in prices if math.isfinite(budgets[name].total)]
    capacities = [
        capacity(budgets[name].order, said[name].policy.limit, said[name].policy.delta)
        for name in limited
        if not said[name].order_is_fixed
    ]
    if (least := min(capacities, default=1.0)) < _CAPACITY_WORTH_TELLING:
        notify(
            "This is a region's first run, and it has little noise. It fixes the ledger's Rényi "
            f"order, at which later runs with much noise cost up to {1 / least:.1f} times as much."
        )
    return max((budgets[name].share(prices[name]) for name in limited), default=0.0)


def _missing_keys(recipe: Recipe, plan: RegionPlan, said: Introduction) -> str | None:
    if recipe.aggregation == "ckks" and said.ckks_key_id is None:
        return "it has no CKKS key (see `fedpriv deploy key`)"
    if recipe.aggregation == "pinned":
        if said.roster is None:
            return "it has pinned no roster (see `fedpriv deploy roster`)"
        if strangers := [name for name in recipe.names if name not in said.roster_names]:
            return f"it has not pinned {', '.join(strangers)}"
        if not plan.noise_multiplier and len(said.roster_names) > len(recipe.names):
            return "without noise it joins no sum but that of all regions that it has pinned"
    return None
