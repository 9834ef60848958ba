"""What a region's spends add up to, and the budget that this leaves under a policy.

A tally depends on the requests alone, so a node may tell it. The server then works out the price of
a job with the same code with which the node will charge for it.
"""

import math
from typing import Annotated

from pydantic import Field

from fedpriv.core.settings.base import Frozen, NonNegative
from fedpriv.privacy.budget import (
    ORDERS,
    Budget,
    best_order,
    gain_from_open_order,
    order_for,
    total_at,
)
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.switch import gaussian_epsilon, gaussian_total, switch_cost
from fedpriv.privacy.terms import NoisySize, Terms, is_gaussian

_ORDER_WITHOUT_LIMIT = 8

Order = Annotated[int, Field(strict=True, ge=ORDERS[0], le=ORDERS[-1])]


class Switch(Frozen):
    """The Gaussian releases before a ledger's first other spend. See `switch.py`."""

    mu_squared: NonNegative
    order: Order | None = None  # if one of them had fixed it


class Tally(Frozen):
    """Costs are Rényi divergences under both filters: a Gaussian release's is order μ² / 2."""

    order: Order | None = None  # the first spend other than a size fixes it for good
    cost: NonNegative = 0.0  # of all spends but the size
    unprotected: bool = False  # whether something has left without any guarantee
    size: NoisySize | None = None  # how the region's size was released, unless it was declared
    draft_delta: NonNegative = 0.0  # the part of δ that schemas' drafts have taken
    switch: Switch | None = None  # None while the Gaussian filter applies

    @property
    def mu_squared(self) -> float:
        """The sum of μ², as long as all spends are Gaussian."""
        for_the_size = self.size.mu**2 if self.size else 0.0
        return for_the_size + (self.cost / self.order * 2 if self.order else 0.0)

    def switched(self) -> "Tally":
        """Return the same spends under the Rényi filter."""
        if self.switch:
            return self
        return self.replace(switch=Switch(mu_squared=self.mu_squared, order=self.order))

    def plus(self, price: float, order: int) -> "Tally":
        if math.isfinite(cost := self.cost + price):
            return self.replace(order=order, cost=cost)
        return self.replace(order=order, unprotected=True)

    def before(self, asked: Terms, policy: Policy) -> "Tally":
        """Return the tally with the filter and the order under which `asked` would be charged."""
        if is_gaussian(asked) or math.isinf(policy.limit):
            order = self._order(policy)
        else:
            order = self.order or order_for(asked, policy.limit, policy.delta)
        return (self if is_gaussian(asked) else self.switched()).replace(order=order)

    def budget(self, policy: Policy, asked: Terms | None = None) -> Budget:
        """Return the budget as it stands, or the one that `asked` would be charged to."""
        if asked is not None:
            return self.before(asked, policy).budget(policy)
        order, delta = self._order(policy), self._delta_left(policy)
        if self.switch or self.unprotected or math.isinf(policy.limit) or delta <= 0:
            total = total_at(order, policy.limit, policy.delta)
            return Budget(order, total, self._renyi_spent(policy), gaussian=not self.switch)
        whole, left = (gaussian_total(order, policy.limit, each) for each in (policy.delta, delta))
        spent = self.mu_squared + whole - left
        return Budget(order, order * whole / 2, order * spent / 2, gaussian=True)

    def epsilon(self, policy: Policy) -> float:
        """Return about the least ε of a policy that would have paid for all of this."""
        renyi = self._renyi_spent(policy) - total_at(self._order(policy), 0.0, policy.delta)
        if self.switch or math.isinf(renyi):
            return renyi
        return min(renyi, gaussian_epsilon(self.mu_squared, self._delta_left(policy)))

    def switch_price(self, policy: Policy) -> float:
        """Return what the Rényi filter has lost by the Gaussian releases before the switch."""
        delta = self._delta_left(policy)
        if self.switch is None or math.isinf(policy.limit) or delta <= 0:
            return 0.0
        earlier_order = self.switch.order or best_order(policy.limit, policy.delta)
        lost = switch_cost(self.switch.mu_squared, earlier_order, policy.limit, delta)
        return lost / (self._order(policy) - 1)

    def _order(self, policy: Policy) -> int:
        if math.isinf(policy.limit):
            return self.order or _ORDER_WITHOUT_LIMIT
        return self.order or best_order(policy.limit, policy.delta)

    def _delta_left(self, policy: Policy) -> float:
        """Return the filters' δ. Drafts, and an order chosen after a size, take theirs first."""
        gain = gain_from_open_order(self.size, self._order(policy), policy.limit, policy.delta)
        return (policy.delta - self.draft_delta) / gain

    def _renyi_spent(self, policy: Policy) -> float:
        order, delta = self._order(policy), self._delta_left(policy)
        if self.unprotected or delta <= 0:
            return math.inf
        for_the_size = order * self.size.mu**2 / 2 if self.size else 0.0
        for_delta = total_at(order, 0, policy.delta) - total_at(order, 0, delta)
        return self.cost + for_the_size + for_delta + self.switch_price(policy)
