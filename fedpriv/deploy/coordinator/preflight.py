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
from fedpriv.core.settings.run import Settings
from fedpriv.deploy.protocol import Introduction
from fedpriv.models.queries import CALIBRATION_COSTS, dearest_histogram
from fedpriv.privacy.budget import capacity
from fedpriv.strategies import fit
from fedpriv.strategies.messages import HELLO
from fedpriv.strategies.quorum import listed, quorum, require_quorum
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

    def _can_pay_again(self, grid: Grid, number: int) -> bool:
        """A model that lacks one step is better than a run that can never finish."""
        recipe = self._recipe
        to_come = [name for at in range(number, recipe.rounds + 1) for name in recipe.weights(at)]
        names, schema = list(recipe.weights(number)), self._manifest.schema_digest
        for name, said in greet(grid, names, schema, self._timeout).valid.items():
            price = to_come.count(name) * said.budget.price(recipe.plan(name))
            if not said.budget.affords(price * fit.ROUNDING):
                return False
        return True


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


def require_fit(settings: Settings, recipe: Recipe, said: Mapping[str, Introduction]) -> float:
    """Return the largest share of a region's budget that the run will take."""
    fit.require_allowed(settings, recipe, said)
    fit.refuse({plan.name: _missing_keys(recipe, plan, said[plan.name]) for plan in recipe.regions})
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
    fit.require_affordable(settings, recipe, said)
    budgets = {plan.name: said[plan.name].budget_for(plan.in_round(1)) for plan in recipe.regions}
    prices = {plan.name: fit.price_of(recipe, plan, said[plan.name]) for plan in recipe.regions}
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
    for plan in recipe.regions:  # calibration is paid for where the budget allows
        dearer = fit.price_of(recipe, plan, said[plan.name], 1 + CALIBRATION_COSTS)
        prices[plan.name] = dearer if budgets[plan.name].affords(dearer) else prices[plan.name]
    return max((budgets[name].share(prices[name]) for name in limited), default=0.0)


def can_calibrate(recipe: Recipe, plan: RegionPlan, said: Introduction) -> bool:
    """Return whether a region that has trained can pay for both of its tables."""
    budget = said.budget_for(plan.in_round(1))
    price = (1 + CALIBRATION_COSTS) * budget.price(dearest_histogram(recipe, plan))
    return budget.affords(price * fit.ROUNDING)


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
