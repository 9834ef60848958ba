"""What every real node says of itself before a run: its policy, and what it has left."""

import math
from typing import Annotated

from pydantic import Field

from fedpriv.core.settings.base import Count, NonNegative
from fedpriv.privacy.budget import ORDERS, Budget
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.queries import Terms
from fedpriv.privacy.sizes import NoisySize
from fedpriv.privacy.spends import budget_at, opening_budget
from fedpriv.strategies.messages import Greeting


class Standing(Greeting):
    """It depends on the region's settings and on earlier requests, and on no record."""

    policy: Policy
    memory_mb: Count  # the machine's
    compiled: bool  # whether it has the compiled step
    order: Annotated[int, Field(strict=True, ge=ORDERS[0], le=ORDERS[-1])]
    order_is_fixed: bool
    spent: NonNegative | None = None  # None after a release without any guarantee
    same_unit: bool  # whether every spend protected the unit that the schema has now
    size: NoisySize | None = None  # how its size was released, unless it was declared

    @property
    def budget(self) -> Budget:
        return budget_at(self.order, math.inf if self.spent is None else self.spent, self.policy)

    def budget_for(self, asked: Terms) -> Budget:
        """Return the budget that `asked` would be charged to."""
        return self.budget if self.order_is_fixed else opening_budget(self.policy, self.size, asked)
