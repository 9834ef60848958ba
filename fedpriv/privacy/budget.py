"""A Rényi privacy filter: costs at one order add up, and the sum may not pass a fixed total.

A server can choose each request after seeing the earlier replies, and composing privacy loss
distributions is not valid then. This rule is, provided that the order and the total are fixed in
advance: Feldman and Zrnic, "Individual Privacy Accounting via a Rényi Filter". Every divergence,
and the conversion to (ε, δ), is dp-accounting's.

A ledger needs this filter only once it has a spend that is not Gaussian: see `switch.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

import numpy as np
from dp_accounting import rdp

from fedpriv.core.schema_cost import SchemaCost
from fedpriv.privacy.terms import NoisySize, Terms, event_of

# Whole orders, at which the divergence of a sampled Gaussian is a finite sum.
ORDERS: list[int] = sorted({round(order) for order in np.geomspace(2, 8192, 240)})
# Rounding can make a tiny divergence zero or negative.
_LEAST_COST = 1e-10
# However much noise a request has, the server sees how long it takes. So a budget answers no more.
MOST_REQUESTS = 20_000
_SIZE_SHARE = 0.01  # of a budget, for the noise on an undeclared size
_LEAST_SIZE_NOISE = 30.0  # so that it adds about a hundredth to the cost of a run at ε = 1
_LEAST_NOISE, _MOST_NOISE = 0.1, 1e6
# What a ledger's first request may do to later runs: see `order_for`.
_LEAST_CAPACITY = 0.5
_ENOUGH_ROUNDS = 1000


@dataclass(frozen=True)
class Budget:
    order: int
    total: float  # infinite where the policy sets no limit
    spent: float
    gaussian: bool  # whether it is the Gaussian filter's, which pays for Gaussian releases alone

    def price(self, release: Terms) -> float:
        """Return what a request is charged: its cost, but never less than the least charge."""
        least = self.total / MOST_REQUESTS if math.isfinite(self.total) else 0.0
        return max(cost(release, self.order), least)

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


def open_orders(epsilon: float, delta: float) -> list[int]:
    """Return the orders that a ledger's first request may fix, from `best_order` downwards."""
    best = best_order(epsilon, delta)
    if total_at(best, epsilon, delta) <= 0:
        return [best]
    descending = reversed(ORDERS[: ORDERS.index(best) + 1])
    return list(takewhile(lambda at: capacity(at, epsilon, delta) >= _LEAST_CAPACITY, descending))


def order_for(release: Terms, epsilon: float, delta: float) -> int:
    """The order at which the budget pays for the most releases like this one.

    A sampled step with little noise costs steeply more at each higher order, so it does better
    below `best_order`. Later runs with much noise lose by that, so the descent ends before their
    capacity is halved, and as soon as the release is cheap.
    """

    def share(order: int) -> float:
        return max(cost(release, order) / total_at(order, epsilon, delta), 1 / _ENOUGH_ROUNDS)

    order, *lower_ones = open_orders(epsilon, delta)
    for lower in lower_ones:
        if share(lower) >= share(order):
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


def size_within(epsilon: float, delta: float) -> NoisySize:
    """Return the noise on an undeclared size, at which it takes a small share of this budget."""
    if math.isinf(epsilon):
        return NoisySize(size_noise=_LEAST_SIZE_NOISE)
    order = best_order(epsilon, delta)
    allowed = max(_SIZE_SHARE * total_at(order, epsilon, delta), _LEAST_COST)
    return NoisySize(size_noise=max(math.sqrt(order / 2 / allowed), _LEAST_SIZE_NOISE))


@lru_cache(maxsize=64)
def gain_from_open_order(size: NoisySize | None, order: int, epsilon: float, delta: float) -> float:
    """Return the factor on δ that a server gains by fixing the order after it has seen the size.

    The filter rests on the mean of exp((order - 1) (loss - cost)) being at most 1. For a Gaussian
    that is exp(t Z - t² / 2), with t = (order - 1) μ and a standard normal Z. A server that picks
    the worst t for each Z, from a range of width w, raises the mean to 1 + w / √(2π).
    """
    if size is None or math.isinf(size.mu) or math.isinf(epsilon):
        return 1.0
    orders = open_orders(epsilon, delta)
    width = (max(*orders, order) - min(*orders, order)) * size.mu
    return 1 + width / math.sqrt(2 * math.pi)


def least_noise(fits: Callable[[float], bool]) -> float | None:
    """Return the least noise multiplier that `fits`, to a thousandth. None if none is enough."""
    low, high = _LEAST_NOISE, _MOST_NOISE
    if not fits(high):
        return None
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high


def shortfall(budget: Budget, price: float) -> str:
    share = budget.share(price)
    needs = f"{share:.1%}" if share < 100 else "many times all"
    return f"this needs {needs} of its privacy budget, and {budget.share_left:.1%} is left"


def what_would_fit(asked: Terms, budget_for: Callable[[Terms], Budget]) -> str:
    """Return the noise at which one request like `asked` could still be paid for, in words."""

    def fits(noise: float) -> bool:
        budget = budget_for(noisier := asked.replace(noise_multiplier=noise))
        return budget.affords(budget.price(noisier))

    if (noise := least_noise(fits)) is None:
        return "no noise is enough"
    return f"this one request would fit with noise_multiplier={1.01 * noise:.3g}"
