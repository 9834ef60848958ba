"""A Rényi privacy filter: costs at one order add up, and the sum may not pass a fixed total.

A server can choose each request after seeing the earlier replies, and composing privacy loss
distributions is not valid then. This rule is, provided that the order and the total are fixed in
advance: Feldman and Zrnic, "Individual Privacy Accounting via a Rényi Filter". Every divergence,
and the conversion to (ε, δ), is dp-accounting's.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from dp_accounting import rdp

from fedpriv.core.schema_cost import SchemaCost
from fedpriv.privacy.queries import Terms, event_of

# Whole orders, at which the divergence of a sampled Gaussian is a finite sum.
ORDERS: list[int] = sorted({round(order) for order in np.geomspace(2, 8192, 240)})
# Rounding can make a tiny divergence zero or negative, and no request may be free.
_LEAST_COST = 1e-10
# What a ledger's first request may do to later runs: see `order_for`.
_LEAST_CAPACITY = 0.5
_ENOUGH_ROUNDS = 1000


@dataclass(frozen=True)
class Budget:
    order: int
    total: float  # infinite where the policy sets no limit
    spent: float

    def affords(self, cost: float) -> bool:
        return self.total == math.inf or self.spent + cost <= self.total

    def share(self, cost: float) -> float:
        """`cost` as a part of a limited total."""
        return cost / self.total if self.total > 0 else math.inf

    @property
    def share_left(self) -> float:
        return max(0.0, 1 - self.share(self.spent))


@lru_cache(maxsize=64)
def best_order(epsilon: float, delta: float) -> int:
    """Where the budget buys the most from Gaussian noise, whose cost is linear in the order."""
    return max(ORDERS, key=lambda order: total_at(order, epsilon, delta) / order)


def capacity(order: int, epsilon: float, delta: float) -> float:
    """How much Gaussian noise the budget pays for at `order`, as a part of that at the best one."""
    best = best_order(epsilon, delta)
    return total_at(order, epsilon, delta) / order / (total_at(best, epsilon, delta) / best)


def order_for(release: Terms, epsilon: float, delta: float) -> int:
    """The order at which the budget pays for the most releases like this one.

    A sampled step with little noise costs steeply more at each higher order, so it does better
    below `best_order`. Later runs with much noise lose by that, so the descent ends before their
    capacity is halved, and as soon as the release is cheap.
    """

    def share(order: int) -> float:
        return max(cost(release, order) / total_at(order, epsilon, delta), 1 / _ENOUGH_ROUNDS)

    order = best_order(epsilon, delta)
    if total_at(order, epsilon, delta) <= 0:
        return order
    for lower in reversed(ORDERS[: ORDERS.index(order)]):
        if capacity(lower, epsilon, delta) < _LEAST_CAPACITY or share(lower) >= share(order):
            break
        order = lower
    return order


def total_at(order: int, epsilon: float, delta: float) -> float:
    """The largest divergence at `order` that still converts to (ε, δ)."""
    # The conversion adds a constant. A large probe keeps clear of its special cases near zero.
    probe = 64.0
    return epsilon - (float(rdp.compute_epsilon([order], [probe], delta)[0]) - probe)


@lru_cache(maxsize=256)
def cost(release: Terms | SchemaCost, order: int) -> float:
    """The Rényi divergence of `release`; infinite where it guarantees nothing."""
    if isinstance(release, SchemaCost):
        # Outside its δ, which the ledger counts: Bun and Steinke, "Concentrated Differential
        # Privacy: Simplifications, Extensions, and Lower Bounds".
        if release.mu is not None:
            return max(order * release.mu**2 / 2, _LEAST_COST)
        return max(min(release.epsilon, order * release.epsilon**2 / 2), _LEAST_COST)
    accountant, event = rdp.RdpAccountant([order]), event_of(release)
    if not accountant.supports(event) and release.rows_per_person > 1:
        # Each doubling of a group halves the order and triples the divergence: Mironov, "Rényi
        # Differential Privacy".
        doublings = (release.rows_per_person - 1).bit_length()
        return float(3**doublings * cost(release.replace(rows_per_person=1), order << doublings))
    try:
        with np.errstate(all="ignore"):
            divergence = float(accountant.compose(event).rdp[0])
    except (ZeroDivisionError, OverflowError):  # noise too small to square
        return math.inf
    return math.inf if math.isnan(divergence) else max(divergence, _LEAST_COST)
