"""What a deployed node says of itself before a run."""

import math
from typing import Annotated

from pydantic import Field

from fedpriv.core.settings.base import Count, NonNegative
from fedpriv.privacy.budget import ORDERS, Budget
from fedpriv.privacy.ledger import budget_after, budget_at
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.queries import Terms
from fedpriv.strategies.messages import Greeting

_MOST_ROWS = 10**9


class Introduction(Greeting):
    """It depends on the region's settings and on earlier requests, and on no record."""

    rows: Annotated[int, Field(strict=True, ge=1, le=_MOST_ROWS)]
    policy: Policy
    memory_mb: Count  # the machine's
    ckks_key_id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None
    roster: Annotated[str, Field(pattern="^[0-9a-f]{32}$")] | None = None  # its digest
    roster_names: tuple[str, ...] = ()
    order: Annotated[int, Field(strict=True, ge=ORDERS[0], le=ORDERS[-1])]
    spent: NonNegative | None = None  # None after a release without any guarantee

    @property
    def budget(self) -> Budget:
        return budget_at(self.order, math.inf if self.spent is None else self.spent, self.policy)

    def budget_for(self, asked: Terms) -> Budget:
        """The budget that `asked` would be charged to. No spend is free, so 0 means none yet."""
        return budget_after([], self.policy, asked) if self.spent == 0 else self.budget
