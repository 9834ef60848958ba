"""The public description of a training: what every observer knows. It holds no seed."""

import math
from itertools import pairwise
from typing import ClassVar, Self

from pydantic import model_validator

from fedpriv.core.settings.base import Count, Frozen, NonNegative, Positive, Share
from fedpriv.core.settings.training import AggregationName, MechanismName, Weighting


class Architecture(Frozen):
    """A model as runs and requests store it. `models.registry.model_for` returns the model."""

    # Not stored, as there is one of each: dense layers, trained on cross-entropy.
    kind: ClassVar[str] = "dense"
    task: ClassVar[str] = "classification"

    inputs: Count
    hidden: tuple[Count, ...]
    classes: Count

    @property
    def widths(self) -> tuple[int, ...]:
        return self.inputs, *self.hidden, self.classes

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (outputs, inputs)."""
        return [(outputs, inputs) for inputs, outputs in pairwise(self.widths)]

    @property
    def size(self) -> int:
        """Length of a flat model: each layer's weight, row by row, then its bias."""
        return sum(outputs * (inputs + 1) for outputs, inputs in self.shapes)


class RegionPlan(Frozen):
    """What one region does in a round."""

    name: str
    rows: Count  # the declared, public number of training rows
    batch_size: Count  # expected, under Poisson sampling
    steps: Count
    learning_rate: Positive
    mechanism: MechanismName
    noise_multiplier: NonNegative = 0.0
    clip_norm: Positive | None = None
    share: Share = 1.0
    rows_per_person: Count = 1

    @property
    def update_noise(self) -> float:
        """The standard deviation of the noise in each coordinate of a round's update."""
        deviation = self.noise_multiplier * (self.clip_norm or 0.0)
        if self.mechanism == "dp_sgd":
            deviation *= math.sqrt(self.steps) * self.learning_rate / self.batch_size
        return deviation

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if self.batch_size > self.rows:
            raise ValueError("a batch cannot be larger than the region")
        if (self.mechanism in ("dp_sgd", "gaussian")) != (self.clip_norm is not None):
            raise ValueError("dp_sgd and gaussian need a clip norm, and the others take none")
        return self


class Recipe(Frozen):
    architecture: Architecture
    regions: tuple[RegionPlan, ...]
    # For each round, the positions in `regions` of those asked to take part.
    schedule: tuple[tuple[int, ...], ...]
    weighting: Weighting = "equal"
    aggregation: AggregationName = "plain"

    @property
    def rounds(self) -> int:
        return len(self.schedule)

    @property
    def names(self) -> list[str]:
        return [plan.name for plan in self.regions]

    def plan(self, name: str) -> RegionPlan:
        return self.regions[self.names.index(name)]

    def asked(self, round_number: int) -> list[RegionPlan]:
        """The regions of a round. Rounds count from 1."""
        return [self.regions[position] for position in self.schedule[round_number - 1]]

    def rounds_of(self, name: str) -> int:
        """Return the number of rounds in which a region is asked."""
        position = self.names.index(name)
        return sum(position in asked for asked in self.schedule)

    def weights(self, round_number: int) -> dict[str, int]:
        """Return the weight of each region that a round asks. No region can claim another."""
        return {plan.name: self.weight(plan) for plan in self.asked(round_number)}

    def weight(self, plan: RegionPlan) -> int:
        """A region's weight in the mean, before dividing by the total of those that replied."""
        return plan.rows if self.weighting == "size" else 1
