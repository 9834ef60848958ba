"""What a ledger's entries say, and what they leave of a region's budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Count, Frozen, Natural, NonNegative, stored_when_set
from fedpriv.privacy.budget import Budget, open_orders
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.tally import Tally
from fedpriv.privacy.terms import NoisySize, Preliminary, Terms

NO_ORDER = 0  # of a released size, whose cost follows the order that a later spend fixes


class LostSpends(Frozen):
    """Stands for all that was spent between a backup and its restoring, if no record is left."""

    lost: Literal[True]


Release = Terms | Preliminary | LostSpends


class Purpose(Frozen):
    run: str
    round: Count | None  # the place in that run's log
    kind: str = ""  # of the query, if a query asked for it
    release: Release
    rows: str  # a fingerprint of the records used; it decides nothing that leaves the region
    person: str | None = None  # the column that said whose rows they were
    # Under shared noise: what it would cost if the region's own share were all the noise.
    cost_without_aggregation: NonNegative | None = stored_when_set()
    attempt: Natural = stored_when_set(0)  # as in the request
    gaussian: bool = stored_when_set(False)  # whether it was charged under the Gaussian filter

    @staticmethod
    def outside_runs(release: Release, person: str | None) -> "Purpose":
        return Purpose(run="", round=None, release=release, rows="", person=person)

    @property
    def question(self) -> tuple[str, int | None, int]:
        """What tells one question from all others: its run, its round, and the attempt at that."""
        return self.run, self.round, self.attempt


@dataclass(frozen=True)
class Spend:
    time: str
    purpose: Purpose
    order: int
    cost: float
    chain: str


def released_size(spends: Sequence[Spend]) -> NoisySize | None:
    releases = (spend.purpose.release for spend in spends)
    return NoisySize.together(each for each in releases if isinstance(each, NoisySize))


def tally_of(spends: Sequence[Spend]) -> Tally:
    """Add the spends up. An older fedpriv marked none as Gaussian, so its ledgers switched at 0."""
    tally = _added(spends)
    if len(gaussian := list(takewhile(lambda each: each.purpose.gaussian, spends))) < len(spends):
        return tally.replace(switch=_added(gaussian).switched().switch)
    return tally


def _added(spends: Sequence[Spend]) -> Tally:
    releases = (spend.purpose.release for spend in spends)
    cost = math.fsum(spend.cost for spend in spends)
    return Tally(
        order=next((spend.order for spend in spends if spend.order != NO_ORDER), None),
        cost=cost if math.isfinite(cost) else 0.0,
        unprotected=math.isinf(cost),
        size=released_size(spends),
        draft_delta=math.fsum(each.delta for each in releases if isinstance(each, SchemaCost)),
    )


def budget_after(spends: Sequence[Spend], policy: Policy, asked: Terms | None = None) -> Budget:
    """Return the budget that `asked` would be charged to."""
    return tally_of(spends).budget(policy, asked)


def lost_spends(tally: Tally, policy: Policy, left: float) -> tuple[int, float]:
    """Return the order and the price of one entry for unknown spends, after which `left` was left.

    They may have been of either kind, so the entry ends the Gaussian filter. It covers the dearer
    case: that they were all Gaussian, and `left` was a fraction of that filter's larger total.
    """
    budget, renyi = tally.budget(policy), tally.switched().budget(policy)
    spent = (1 - left) * renyi.total
    if budget.gaussian:
        lost = max(0.0, (1 - left) * budget.total - budget.spent)
        spent = max(spent, tally.plus(lost, budget.order).switched().budget(policy).spent)
    spent = min(spent, renyi.total)
    if tally.order:
        return tally.order, max(0.0, spent - renyi.spent)
    # The lost spends fixed an order, and cost no more at any lower one.
    return open_orders(policy.limit, policy.delta)[-1], max(0.0, spent)


def spent_without_aggregation(spends: Sequence[Spend], policy: Policy) -> float | None:
    """Return the ε of all spends, if each share of a noise had been seen by itself."""
    if any(isinstance(each.purpose.release, LostSpends) for each in spends):
        return None
    cost = math.fsum(each.purpose.cost_without_aggregation or each.cost for each in spends)
    epsilon = tally_of(spends).replace(cost=cost).epsilon(policy) if cost < math.inf else math.inf
    return epsilon if math.isfinite(epsilon) else None


def unit_caveat(spends: Sequence[Spend], person: str | None) -> str | None:
    """A cap on a person's rows protects nobody in releases that were made before it."""
    if earlier := sum(spend.purpose.person != person for spend in spends) if person else 0:
        return (
            f"{earlier:,} spends were made before the schema named persons by {person}. "
            "For those, ε covers single rows only, so it does not hold for a person."
        )
    return None
