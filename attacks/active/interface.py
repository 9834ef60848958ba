"""What a malicious server can do: send weights of its choice, and read what comes back."""

from dataclasses import dataclass
from typing import Protocol

from fedpriv.attacks import CannotAttack
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.fedavg import planned_queries
from fedpriv.queries.updates import TrainingQuery


class Ask(Protocol):
    def __call__(
        self, region: str, architecture: Architecture, model: Floats, rounds: float
    ) -> Doubles:
        """Send `model` in so many rounds, and return the region's mean update.

        Where the regions share the noise, the updates of all but the colluders are added to it.
        """


@dataclass(frozen=True)
class Access:
    """The public plan, and the way to the regions. It holds no record and no seed."""

    recipe: Recipe
    schema: Schema
    ask: Ask
    weighted: bool = False  # whether the regions draw their rows by weight

    def rounds(self, region: str) -> int:
        """Return the region's training rounds: all that one replay may use."""
        planned = planned_queries(self.recipe)[region].items()
        return sum(count for query, count in planned if isinstance(query, TrainingQuery))

    def all_rounds(self, region: str) -> float:
        """Return `rounds`, and what a counting round is worth beside them where they pool.

        A node charges the same if it is asked to train in that round, with that round's noise.
        """
        ratio = self.recipe.plan(region).counting_noise_ratio
        counts = self.recipe.rounds_of(region) > self.rounds(region) and self.is_one_sum(region)
        return self.rounds(region) + (ratio**-2 if ratio and counts else 0)

    def summed_with(self, region: str) -> list[str]:
        """Return the regions whose rows are in the answer. The largest others collude."""
        if not (plan := self.recipe.plan(region)).summed:
            return [region]
        others = sorted((p for p in self.recipe.regions if p is not plan), key=lambda p: p.rows)
        return [region, *(each.name for each in others[: plan.honest - 1])]

    def is_one_sum(self, region: str) -> bool:
        """Return whether rounds at the same weights differ in nothing but Gaussian noise."""
        plan = self.recipe.plan(region)
        return plan.is_one_whole_step and not self.weighted and plan.mechanism != "gaussian"

    def stddev(self, region: str) -> float:
        """Return the standard deviation of the noise in each coordinate of one answer."""
        plan = self.recipe.plan(region)
        return float(plan.update_stddev * plan.honest**0.5)


def pull(plan: RegionPlan) -> float:
    """Return the factor of a member's gradient in a round's update, on average."""
    return -plan.learning_rate * plan.steps / plan.rows


def require_readable(recipe: Recipe) -> None:
    """Refuse what no trap can handle."""
    if recipe.architecture.kind not in ("dense", "additive", "wide_deep"):
        raise CannotAttack("No trap is known for this kind of model.")
    if recipe.aggregation == "ckks":
        raise CannotAttack(
            "A server without the key reads no reply. With a region's key it could set traps: "
            "test that with aggregation=plain."
        )
    if recipe.regions[0].mechanism == "gaussian":
        raise CannotAttack(
            "mechanism=gaussian clips the finished update, so that all traps would share one clip "
            "norm. The canary audit tests its worst case."
        )
