"""What a ledger's entries say, and what they leave of a region's budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Count, Frozen, Natural, NonNegative, stored_when_set
from fedpriv.privacy.budget import Budget, best_order, order_for, size_cost, total_at
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.terms import NoisySize, Preliminary, Terms

NO_ORDER = 0  # of a released size, whose cost follows the order that a later spend fixes
_ORDER_WITHOUT_LIMIT = 8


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


def fixed_order(spends: Sequence[Spend]) -> int | None:
    """Return the Rényi order. The first spend other than a size fixes it for good."""
    return next((spend.order for spend in spends if spend.order != NO_ORDER), None)


def released_size(spends: Sequence[Spend]) -> NoisySize | None:
    releases = (spend.purpose.release for spend in spends)
    return NoisySize.together(each for each in releases if isinstance(each, NoisySize))


def budget_after(spends: Sequence[Spend], policy: Policy, asked: Terms | None = None) -> Budget:
    """Return the budget that `asked` would be charged to."""
    if (order := fixed_order(spends)) is None:
        return opening_budget(policy, released_size(spends), asked)
    spent = math.fsum(spend.cost for spend in spends) + _beside_entries(spends, order, policy)
    return budget_at(order, spent, policy)


def opening_budget(policy: Policy, size: NoisySize | None, asked: Terms | None) -> Budget:
    """Return the budget of a region from which nothing but its size has left."""
    if math.isinf(policy.limit):
        order = _ORDER_WITHOUT_LIMIT
    elif asked is None:
        order = best_order(policy.limit, policy.delta)
    else:
        order = order_for(asked, policy.limit, policy.delta)
    return budget_at(order, size_cost(size, order, policy.limit, policy.delta), policy)


def budget_at(order: int, spent: float, policy: Policy) -> Budget:
    return Budget(order, total_at(order, policy.limit, policy.delta), spent)


def _beside_entries(spends: Sequence[Spend], order: int, policy: Policy) -> float:
    """Return the size's cost, and what the total loses by the part of δ that drafts have taken."""
    releases = (spend.purpose.release for spend in spends)
    left = policy.delta - sum(each.delta for each in releases if isinstance(each, SchemaCost))
    if left <= 0:
        return math.inf
    for_drafts = total_at(order, 0, policy.delta) - total_at(order, 0, left)
    return for_drafts + size_cost(released_size(spends), order, policy.limit, policy.delta)


def spent_without_aggregation(spends: Sequence[Spend], policy: Policy) -> float | None:
    """Return the ε of all spends, if each share of a noise had been seen by itself."""
    if any(isinstance(each.purpose.release, LostSpends) for each in spends):
        return None
    order = budget_after(spends, policy).order
    total = math.fsum(each.purpose.cost_without_aggregation or each.cost for each in spends)
    total += _beside_entries(spends, order, policy)
    return total - total_at(order, 0.0, policy.delta) if math.isfinite(total) else None


def unit_caveat(spends: Sequence[Spend], person: str | None) -> str | None:
    """A cap on a person's rows protects nobody in releases that were made before it."""
    if earlier := sum(spend.purpose.person != person for spend in spends) if person else 0:
        return (
            f"{earlier:,} spends were made before the schema named persons by {person}. "
            "For those, ε covers single rows only, so it does not hold for a person."
        )
    return None
