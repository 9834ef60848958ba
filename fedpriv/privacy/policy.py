"""What a region permits. It is read from the region's own disk, and no message changes it."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.core.settings.base import Count, Frozen, Positive, ProperFraction, stored_when_set
from fedpriv.core.settings.training import SMALLEST_SUM, AggregationName, MechanismName, TrainerName

FORMAT = 1

# The proofs are for real numbers. These bounds keep the noise and the step within float32's range.
# Clipping a gradient whose norm underflows or overflows is the trainers' own concern.
_SAFE_RANGES = {
    "clip_norm": (0.01, 1e3),
    "learning_rate": (1e-6, 1e3),
    "noise_multiplier": (0.0, 1e6),
}
LARGEST_WEIGHT = 1e9
_MOST_HIDDEN_LAYERS = 16
_LARGEST_BATCH = 16_384  # the rounding of a larger sum would come to rival one record's share


class Policy(Frozen):
    format: int = FORMAT
    epsilon: Positive | Literal["unlimited"]
    delta: ProperFraction = 1e-5
    mechanisms: tuple[MechanismName, ...] = ("dp_sgd", "gaussian")
    aggregations: tuple[AggregationName, ...] = ("plain", "secure", "ckks")
    min_regions: Annotated[int, Field(strict=True, ge=2)] = SMALLEST_SUM
    colluders: Count = stored_when_set(1)  # under `distributed`, the fewest that a run allows for
    metrics: tuple[Literal["accuracy"], ...] = ()
    trainers: tuple[TrainerName, ...] = ("fused",)
    modules: tuple[str, ...] = stored_when_set(())  # the import paths of those that may run
    max_parameters: Count = 1_000_000
    max_steps: Count = 10_000  # in one round

    @property
    def limit(self) -> float:
        return math.inf if self.epsilon == "unlimited" else self.epsilon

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

    def objection(
        self,
        architecture: Architecture,
        plan: RegionPlan,
        trainer: TrainerName,
        aggregation: AggregationName,
        compiled: bool = True,
    ) -> str | None:
        """Why such a round is refused, whatever is left of the budget.

        `compiled` says whether the node has the compiled step.
        """
        choices: list[tuple[str, str, tuple[str, ...]]] = [
            ("mechanism", plan.mechanism, self.mechanisms),
            ("aggregation", aggregation, self.aggregations),
            ("trainer", trainer, self.trainers),
        ]
        for kind, asked, allowed in choices:
            if asked not in allowed:
                return f"its policy does not allow {kind}={asked} (allowed: {_listed(allowed)})"
        # Every other model and mechanism rounds each record alike without the compiled step too.
        in_torch = not compiled and (architecture.kind, plan.mechanism) == ("dense", "dp_sgd")
        if in_torch and "opacus" not in self.trainers:
            return (
                "it lacks the compiled step, so a dense network's DP-SGD would run in torch, which "
                "its policy allows only with opacus among its trainers (use model=auto, or "
                "install fedpriv there with a C compiler)"
            )
        if plan.noise_multiplier == 0 and self.epsilon != "unlimited":
            return "its policy does not allow training without noise"
        if plan.steps > self.max_steps:
            return f"its policy allows at most {self.max_steps:,} steps a round"
        if plan.colluders is not None and plan.colluders < self.colluders:
            return f"its policy needs mechanism.colluders={self.colluders} or more"
        in_float32 = plan.mechanism == "dp_sgd" and architecture.binning is None
        if in_float32 and plan.batch_size > _LARGEST_BATCH:
            return f"train.batch_size may be at most {_LARGEST_BATCH:,} under DP-SGD"
        for key, (low, high) in _SAFE_RANGES.items():
            if (value := getattr(plan, key)) is not None and not low <= value <= high:
                return f"{key} must lie between {low:g} and {high:g}"
        return self.objection_to_model(architecture)

    def objection_to_model(self, architecture: Architecture) -> str | None:
        if architecture.module and architecture.module.path not in self.modules:
            return f"its policy does not name that module (allowed: {_listed(self.modules)})"
        if len(architecture.hidden) > _MOST_HIDDEN_LAYERS:
            return f"a model may have at most {_MOST_HIDDEN_LAYERS} hidden layers"
        if architecture.size > self.max_parameters:
            return f"its policy allows at most {self.max_parameters:,} parameters"
        return None


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(names) or "nothing"
