"""Which regions are connected, and whether each will go through with a run.

The answer is advice for the coordinator. What binds is each region's own check of each request.
"""

import math
import time
from collections.abc import Mapping, Sequence

from flwr.app import RecordDict
from flwr.serverapp import Grid as Grid

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.progress import notify
from fedpriv.core.settings.training import SMALLEST_SUM, AggregationName
from fedpriv.deploy.protocol import Introduction
from fedpriv.jobs.job import Job
from fedpriv.jobs.scoring import CALIBRATION_COSTS
from fedpriv.privacy.budget import capacity
from fedpriv.store.run import Manifest, SavedRun
from fedpriv.strategies.loop import Directory, RoundLoop
from fedpriv.strategies.messages import HELLO
from fedpriv.strategies.preflight import (
    objections,
    refuse,
    releases_of,
    require_affordable,
    require_allowed,
    require_can_pay,
    too_few,
)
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
        schema_digest = digest(self._manifest.regions_schema.to_dict())
        return greet(grid, self._manifest.names, schema_digest, timeout).valid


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
    noisy = all(plan.noise_multiplier for plan in recipe.regions)
    _require_keys(recipe.aggregation, {name: said[name] for name in recipe.names}, noisy)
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
        if said[name].tally.order is None
    ]
    if (least := min(capacities, default=1.0)) < _CAPACITY_WORTH_TELLING:
        notify(
            "This is a region's first run, and it has little noise. It fixes the ledger's Rényi "
            f"order, at which later runs with much noise cost up to {1 / least:.1f} times as much."
        )
    if switching := [
        name
        for name in limited
        if said[name].tally.order and said[name].budget.gaussian and not budgets[name].gaussian
    ]:
        left = min(budgets[name].share_left for name in switching)
        notify(
            "This run samples batches, so the ledgers leave their exact rule for Gaussian releases "
            f"for good. Under the stricter one, as little as {left:.1%} is left before the run."
        )
    return max((budgets[name].share(prices[name]) for name in limited), default=0.0)


def can_share_noise(said: Mapping[str, Introduction]) -> int | None:
    """Return the colluders to plan for, or None if these regions cannot share the noise.

    They must all have pinned one roster and allow it. They must also be enough for every policy,
    and for at least two of them to be left beside the colluders: one alone would add all the noise.
    """
    policies = [own.policy for own in said.values()]
    allowed = all("distributed" in p.mechanisms and "pinned" in p.aggregations for p in policies)
    pinned = all(_missing_keys("pinned", own, list(said), True) is None for own in said.values())
    if not (allowed and pinned) or len({own.roster for own in said.values()}) != 1:
        return None
    colluders = max(policy.colluders for policy in policies)
    fewest = max(SMALLEST_SUM, colluders + 2, *(policy.min_regions for policy in policies))
    return colluders if len(said) >= fewest else None


def require_job_fits(manifest: Manifest, job: Job, said: Mapping[str, Introduction]) -> float:
    """Refuse a job that a region would refuse or cannot pay for, before anything is spent.

    It goes by `job.planned()`. Return the largest fraction of a region's budget that it will take.
    """
    planned, first = job.planned(), job.next_round()
    if first is None or not (asked := {name: said[name] for name in planned if name in said}):
        return 0.0
    aggregation = first.aggregation or manifest.settings.aggregation.name
    rounds = max(queries.total() for queries in planned.values())
    found = objections(manifest, planned, rounds, asked, aggregation)
    refuse({n: found[n] or too_few(own, aggregation, len(asked)) for n, own in asked.items()})
    noisy = all(query.stddev for queries in planned.values() for query in queries)
    _require_keys(aggregation, asked, noisy)
    return require_can_pay(planned, asked, manifest.settings.mechanism.delta)


def _require_keys(
    aggregation: AggregationName, said: Mapping[str, Introduction], noisy: bool
) -> None:
    refuse({name: _missing_keys(aggregation, own, list(said), noisy) for name, own in said.items()})
    keys = {name: f"has {own.ckks_key_id}" for name, own in said.items()}
    if aggregation == "ckks" and len(set(keys.values())) > 1:
        raise FedprivError(
            f"The regions must share one CKKS key, but {listed(keys)}.",
            "Nothing was spent. See `fedpriv deploy key`.",
        )
    rosters = {name: f"has {own.roster}" for name, own in said.items()}
    if aggregation == "pinned" and len(set(rosters.values())) > 1:
        raise FedprivError(
            f"The regions must have pinned one roster, but {listed(rosters)}.",
            "Nothing was spent. The regions compare theirs with `fedpriv deploy roster`.",
        )


def _missing_keys(
    aggregation: AggregationName, said: Introduction, names: Sequence[str], noisy: bool
) -> str | None:
    if aggregation == "ckks" and said.ckks_key_id is None:
        return "it has no CKKS key (see `fedpriv deploy key`)"
    if aggregation == "pinned":
        if said.roster is None:
            return "it has pinned no roster (see `fedpriv deploy roster`)"
        if strangers := [name for name in names if name not in said.roster_names]:
            return f"it has not pinned {', '.join(strangers)}"
        if not noisy and len(said.roster_names) > len(names):
            return "without noise it joins no sum but that of all regions that it has pinned"
    return None
