"""The model, the local update and the federation. None means "chosen from public sizes"."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Count, Frozen, NonNegative, Positive, ProperShare, Share

MechanismName = Literal["dp_sgd", "gaussian", "sparse", "none"]
TrainerName = Literal["opacus", "fused"]
Weighting = Literal["equal", "size"]


class ModelSettings(Frozen):
    hidden: tuple[Count, ...] = (64,)


class TrainSettings(Frozen):
    rounds: Count = 30
    learning_rate: Positive | None = None
    batch_size: Count | None = None
    local_epochs: Count = 1
    local_steps: Count | None = None  # replaces local_epochs


class MechanismSettings(Frozen):
    name: MechanismName = "dp_sgd"
    # One value, or one for each region in the order of their names.
    noise_multiplier: NonNegative | tuple[NonNegative, ...] | None = None
    epsilon: Positive | None = None
    delta: ProperShare = 1e-5
    clip_norm: Positive | None = None
    share: Share | None = None  # of the update's coordinates that a region sends

    @property
    def adds_noise(self) -> bool:
        return self.name in ("dp_sgd", "gaussian")

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.epsilon is not None and self.noise_multiplier is not None:
            raise FedprivError(
                "mechanism.epsilon and mechanism.noise_multiplier both set the noise.",
                "Give one of them.",
            )
        if not self.adds_noise:
            for key in ("epsilon", "noise_multiplier", "clip_norm"):
                if getattr(self, key):
                    raise FedprivError(
                        f"mechanism={self.name} neither clips nor adds noise, "
                        f"so mechanism.{key} would do nothing.",
                        "Leave it out, or use mechanism=dp_sgd or mechanism=gaussian.",
                    )
        if self.name == "none" and self.share is not None:
            raise FedprivError(
                "mechanism=none sends the whole update, so mechanism.share would do nothing.",
                "Use mechanism=sparse.",
            )
        return self


class FederationSettings(Frozen):
    weighting: Weighting = "equal"
    fraction: Share = 1.0  # of the regions, asked in each round
    quorum: Count | None = None  # valid replies that a round needs; None is all that were asked
    timeout: Positive = 600.0  # seconds to wait for nodes to connect, and for each reply


AggregationName = Literal["plain", "secure", "ckks"]

SMALLEST_SUM = 3  # in a sum of two, each region can subtract its own update and read the other's


class AggregationSettings(Frozen):
    name: AggregationName = "plain"
    min_regions: Annotated[int, Field(strict=True, ge=2)] | None = None  # in any one sum

    @property
    def smallest_sum(self) -> int:
        return self.min_regions or SMALLEST_SUM

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.name == "plain" and self.min_regions is not None:
            raise FedprivError(
                "aggregation=plain shows the server every update, "
                "so aggregation.min_regions would do nothing.",
                "Use aggregation=secure or aggregation=ckks, or set federation.quorum.",
            )
        return self
