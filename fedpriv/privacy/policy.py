"""What a region permits. It is read from the region's own disk, and no message changes it."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.settings.base import Count, Frozen, Positive, ProperFraction, stored_when_set
from fedpriv.core.settings.training import SMALLEST_SUM, AggregationName, MechanismName, TrainerName

FORMAT = 2  # a policy has the lowest format that knows its keys
_ONLY_MODELS = ("models",)

# The proofs are for real numbers. These bounds keep the noise and the step within float32's range.
# Clipping a gradient whose norm underflows or overflows is the trainers' own concern.
_SAFE_RANGES = {
    "clip_norm": (0.01, 1e3),
    "learning_rate": (1e-6, 1e3),
    "noise_multiplier": (0.0, 1e6),
}
LARGEST_WEIGHT = 1e9


class Policy(Frozen):
    format: int = 1
    epsilon: Positive | Literal["unlimited"]
    delta: ProperFraction = 1e-5
    questions: tuple[str, ...] = stored_when_set(_ONLY_MODELS)  # see `Query.question`
    mechanisms: tuple[MechanismName, ...] = ("dp_sgd", "gaussian")
    aggregations: tuple[AggregationName, ...] = ("plain", "secure", "ckks")
    min_regions: Annotated[int, Field(strict=True, ge=2)] = SMALLEST_SUM
    colluders: Count = stored_when_set(1)  # under `distributed`, the fewest that a run allows for
    metrics: tuple[Literal["accuracy"], ...] = ()
    trainers: tuple[TrainerName, ...] = ("fused",)
    modules: tuple[str, ...] = stored_when_set(())  # the import paths of those that may run
    max_parameters: Count = 1_000_000
    max_steps: Count = 10_000  # in one round

    @staticmethod
    def proposed(epsilon: float, delta: float = 1e-5) -> "Policy":
        """Return a new kit's policy, which allows all that a study asks by default.

        Allowing shared noise risks nothing yet: a node refuses it until its operator pins a roster.
        """
        return Policy.from_dict(
            {
                "epsilon": epsilon,
                "delta": delta,
                "questions": ["tables", "regressions", "models"],
                "mechanisms": ["dp_sgd", "gaussian", "distributed"],
                "aggregations": ["plain", "secure", "ckks", "pinned"],
                "metrics": ["accuracy"],
            }
        )

    @property
    def limit(self) -> float:
        return math.inf if self.epsilon == "unlimited" else self.epsilon

    @model_validator(mode="after")
    def _name_the_format(self) -> Self:
        object.__setattr__(self, "format", 1 if self.questions == _ONLY_MODELS else FORMAT)
        return self

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        for name in ("none", "sparse"):
            if name in self.mechanisms and self.epsilon != "unlimited":
                raise FedprivError(
                    f"The mechanism {name} adds no noise, so no budget can pay for it.",
                    "Remove it, or for a trial on data that needs no protection, "
                    "set `epsilon: unlimited`.",
                )
        return self

    def require_small_delta(self, rows: int) -> None:
        if self.delta * rows >= 1 and self.epsilon != "unlimited":
            raise FedprivError(
                f"δ = {self.delta:g} would allow some of {rows:,} records to be exposed outright.",
                f"Set `delta` in policy.yaml well below {1 / rows:.1g}.",
            )

    def objection(self, plan: RegionPlan, trainer: TrainerName) -> str | None:
        """Return why a round of this plan is refused, whatever is left of the budget."""
        if found := (
            not_allowed("mechanism", plan.mechanism, self.mechanisms)
            or not_allowed("trainer", trainer, self.trainers)
        ):
            return found
        if plan.noise_multiplier == 0 and self.epsilon != "unlimited":
            return "its policy does not allow training without noise"
        if plan.steps > self.max_steps:
            return f"its policy allows at most {self.max_steps:,} steps a round"
        if plan.colluders is not None and plan.colluders < self.colluders:
            return f"its policy needs mechanism.colluders={self.colluders} or more"
        for key, (low, high) in _SAFE_RANGES.items():
            if (value := getattr(plan, key)) is not None and not low <= value <= high:
                return f"{key} must lie between {low:g} and {high:g}"
        return None


def not_allowed(setting: str, asked: str, allowed: tuple[str, ...]) -> str | None:
    """Return a region's objection to a setting's value, unless its policy allows that value."""
    if asked in allowed:
        return None
    return f"its policy does not allow {setting}={asked} (allowed: {listed(allowed)})"


def listed(names: tuple[str, ...]) -> str:
    return ", ".join(names) or "nothing"
