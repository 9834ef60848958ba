"""How much each region of a hidden sum trains, as one rule for all of them.

Masks depend on the rule. Otherwise a server could ask one region for many steps and the others for
one, and the sum would be that region's update.
"""

import math
from collections.abc import Sequence

from fedpriv.core.recipe import RegionPlan
from fedpriv.core.settings.base import Count, Frozen


class LocalWork(Frozen):
    batch_size: Count  # a smaller region takes all its rows
    count: Count
    in_epochs: bool  # whether `count` is of passes over the region's rows, or else of steps

    @staticmethod
    def common_to(plans: Sequence[RegionPlan]) -> "LocalWork":
        """Return the rule that these plans were made by."""
        batch_size, first = max(plan.batch_size for plan in plans), plans[0]
        if all(plan.steps == first.steps for plan in plans):
            return LocalWork(batch_size=batch_size, count=first.steps, in_epochs=False)
        epochs = max(1, first.steps // math.ceil(first.rows / batch_size))
        return LocalWork(batch_size=batch_size, count=epochs, in_epochs=True)

    def gives(self, plan: RegionPlan) -> bool:
        """Return whether the plan's batch and steps follow from this rule and its rows."""
        steps = self.count * (math.ceil(plan.rows / self.batch_size) if self.in_epochs else 1)
        return (plan.batch_size, plan.steps) == (min(self.batch_size, plan.rows), steps)
