"""The model, the local update and the federation. None means "chosen from public sizes"."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import (
    SAFE_SCALE,
    Count,
    Fraction,
    Frozen,
    NonNegative,
    Positive,
    ProperFraction,
    stored_when_set,
    within,
)

MechanismName = Literal["dp_sgd", "distributed", "gaussian", "sparse", "none"]
ModelName = Literal["dense", "additive", "wide_deep", "auto", "module"]
TrainerName = Literal["opacus", "fused"]
Weighting = Literal["equal", "size"]


class ModelSettings(Frozen):
    name: ModelName = stored_when_set("dense")
    hidden: tuple[Count, ...] | None = (64,)
    path: str | None = stored_when_set()  # of a user's torch module, as package.file:Class
    # Whether a binned model tells the regions apart. None: where they are real, and not simulated.
    regions: bool | None = stored_when_set()

    @property
    def is_binned(self) -> bool:
        return self.name in ("additive", "wide_deep", "auto")

    @model_validator(mode="before")
    @classmethod
    def _default_by_name(cls, content: Any) -> Any:
        if not isinstance(content, dict) or content.get("hidden") is not None:
            return content
        return content | {"hidden": (64,) if content.get("name", "dense") == "dense" else None}

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        layers = {"additive": "no hidden layer", "auto": "its own choice of layers"}
        layers["module"] = "the layers of its own code"
        if (self.name == "module") != bool(self.path):
            raise FedprivError(
                "model=module and model.path need each other.",
                "Write model=module model.path=package.file:Class, or leave both out.",
            )
        if self.hidden is not None and self.name in layers:
            raise FedprivError(
                f"model={self.name} has {layers[self.name]}, so model.hidden would do nothing.",
                "Leave it out, or use model=wide_deep or model=dense.",
            )
        if self.regions and not self.is_binned:
            raise FedprivError(
                f"model={self.name} cannot tell the regions apart, as model.regions asks.",
                "Use model=auto, or leave model.regions out.",
            )
        if self.name == "wide_deep" and self.hidden is not None and len(self.hidden) != 1:
            raise FedprivError(
                "model=wide_deep has one hidden layer.",
                "Give one width, as in 'model.hidden=[16]'.",
            )
        return self


class TrainSettings(Frozen):
    rounds: Annotated[Count | None, within(1, 100_000)] = 30
    learning_rate: Annotated[Positive | None, within(1e-30, 1e38)] = None
    batch_size: Annotated[Count | None, within(1, 1e9)] = None
    local_epochs: Annotated[Count, within(1, 10_000)] = 1
    local_steps: Annotated[Count | None, within(1, 1_000_000)] = None  # replaces local_epochs
    class_weights: tuple[Positive, ...] | None = stored_when_set()  # in the schema's order

    @property
    def sets_local_steps(self) -> bool:
        return bool(self.batch_size) or self.local_epochs > 1 or (self.local_steps or 1) > 1


class MechanismSettings(Frozen):
    name: MechanismName = "dp_sgd"
    # One value, or one for each region in the order of their names.
    noise_multiplier: Annotated[NonNegative | tuple[NonNegative, ...] | None, SAFE_SCALE] = None
    epsilon: Annotated[Positive | None, within(1e-9, 1e12)] = None
    delta: Annotated[ProperFraction, within(1e-100, 1)] = 1e-5
    clip_norm: Annotated[Positive | None, SAFE_SCALE] = None
    share: Fraction | None = None  # of the update's coordinates that a region sends
    colluders: Count | None = stored_when_set()  # regions whose noise the server may get to know

    @model_validator(mode="before")
    @classmethod
    def _explain_no_colluders(cls, content: Any) -> Any:
        if isinstance(content, dict) and content.get("colluders") == 0:
            raise FedprivError(
                "mechanism.colluders cannot be 0: every region knows its own share of the noise.",
                "Use 1 or more.",
            )
        return content

    @property
    def adds_noise(self) -> bool:
        return self.name in ("dp_sgd", "distributed", "gaussian")

    @property
    def multipliers(self) -> tuple[float, ...]:
        """Those that are set: one for all regions, one for each, or none."""
        given = self.noise_multiplier
        return given if isinstance(given, tuple) else () if given is None else (given,)

    @property
    def guarantees(self) -> bool:
        """Whether every region's update has noise."""
        return self.adds_noise and all(self.multipliers)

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
        if self.name != "distributed" and self.colluders is not None:
            raise FedprivError(
                f"Under mechanism={self.name} no region relies on another's noise, "
                "so mechanism.colluders would do nothing.",
                "Leave it out, or use mechanism=distributed.",
            )
        if self.name == "distributed" and isinstance(self.noise_multiplier, tuple):
            raise FedprivError(
                "Under mechanism=distributed the regions share one noise.",
                "Give one value for mechanism.noise_multiplier.",
            )
        if self.name == "distributed" and self.share not in (None, 1):
            raise FedprivError(
                "Under mechanism=distributed, mechanism.share would choose coordinates from an "
                "update that has only a part of its noise.",
                "Leave it out.",
            )
        return self


class FederationSettings(Frozen):
    weighting: Weighting = "equal"
    fraction: Fraction = 1.0  # of the regions, asked in each round
    quorum: Count | None = None  # valid replies that a round needs; None is all that were asked
    # Seconds to wait for nodes to connect, and for each reply.
    timeout: Annotated[Positive, within(0, 1e9)] = 600.0


AggregationName = Literal["plain", "secure", "pinned", "ckks"]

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
                "Use aggregation=secure, pinned or ckks, or set federation.quorum.",
            )
        return self
