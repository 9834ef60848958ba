"""The public description of a training: what every observer knows. It holds no seed."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, model_validator

from fedpriv.core.continuous_target import ContinuousTarget
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import (
    Count,
    Fraction,
    Frozen,
    Natural,
    NonNegative,
    Positive,
    stored_when_set,
)
from fedpriv.core.settings.training import AggregationName, MechanismName, Weighting

SMOOTHEST_TERMS = 8  # of a number, that feed the hidden layer of `wide_deep`
MOST_REGIONS = 200  # that a model tells apart


class BinnedColumn(Frozen):
    """One feature's public bins. A number's "missing", if it has one, is the last."""

    start: Natural  # its first input
    bins: Count
    # A number's inner edges, in the input's units from -1 to 1. None for a category.
    edges: tuple[float, ...] | None = None
    zero: Natural | None = None  # the bin that holds 0 alone
    deep: bool = stored_when_set(True)  # whether it feeds the hidden layer, if there is one
    # A category feeds it by so many inputs: its commonest values, and all others as the last one.
    deep_inputs: Count | None = stored_when_set()

    @property
    def ordered(self) -> int:
        """How many of the bins lie on a line."""
        return 0 if self.edges is None else len(self.edges) + 1

    @property
    def stop(self) -> int:
        return self.start + self.bins - max(self.ordered - 1, 0)

    @property
    def smooth_terms(self) -> int:
        """How many inputs the hidden layer has for it."""
        if not self.deep:
            return 0
        return self.deep_inputs or self.bins - max(self.ordered - SMOOTHEST_TERMS, 0)

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if self.edges is not None and not (
            self.bins - self.ordered in (0, 1)
            and 1 < self.ordered <= 1024
            and all(low < high for low, high in pairwise(self.edges))
        ):
            raise ValueError("the edges must rise, and fit the bins")
        if self.zero is not None and self.zero >= self.ordered:
            raise ValueError("zero lies beyond the bins")
        if self.deep_inputs and (self.edges is not None or self.deep_inputs >= self.bins):
            raise ValueError("only a category is pooled, into fewer inputs than it has values")
        return self


class RegionInput(Frozen):
    """The regions that a model tells apart. Their names are declared, or released with noise."""

    column: str  # says a new row's region
    names: Annotated[tuple[str, ...], Field(min_length=2, max_length=MOST_REGIONS)]


class RegionTerms(RegionInput):
    """The same, with how a binned model counts the target in each of them.

    A region has a cell for each class. For a continuous target it has two, and a row is split
    between them by its place in the target's range.
    """

    rows: tuple[Count, ...]  # as in each region's plan
    cells: Annotated[int, Field(strict=True, ge=2)]
    continuous: bool
    weight: Annotated[float, Field(ge=0.1, le=1000)]  # what a row adds here, where a bin gets 1
    # How often over the whole training could learn a region's offset, if nothing shrank it.
    pace: Annotated[float, Field(ge=1e-3, le=1e6)]

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if not len(self.names) == len(set(self.names)) == len(self.rows):
            raise ValueError("each region needs a name of its own, and a size")
        return self


class Binning(Frozen):
    """The bins of `additive` and `wide_deep`, and how their noisy counts become a basis."""

    columns: tuple[BinnedColumn, ...]
    target_bins: Count
    softness: Annotated[float, Field(ge=1e-3, le=1e4)]  # a direction with less variance is damped
    roughness: Annotated[float, Field(ge=1e-4, le=100)]  # a number's prior variance, end to end
    count_noise: Annotated[float, Field(ge=0, le=1e4)]  # of each count, as a share of all rows
    bias: Annotated[float, Field(ge=0.5, le=10)] = 0.5  # the constant input, beside the bins'
    # With these the last column is the region: a bin for each, and then one for any other.
    regions: RegionTerms | None = stored_when_set()
    # Whether a share of a classifier's wide part is sent as the differences between its classes.
    contrasts: bool = stored_when_set(False)

    @cached_property
    def bins(self) -> int:
        return sum(column.bins for column in self.columns)

    @cached_property
    def smooth_terms(self) -> int:
        return sum(column.smooth_terms for column in self.columns)

    @property
    def target_span(self) -> slice:
        """Where the counts have the target's bins: after the features', before the regions'."""
        return slice(self.bins, self.bins + self.target_bins)

    @property
    def counted(self) -> int:
        """The number of all counts."""
        by_region = len(self.regions.names) * self.regions.cells if self.regions else 0
        return self.bins + self.target_bins + by_region

    @property
    def count_norm(self) -> float:
        """The most that one row adds to the counts, in L2 norm."""
        return math.sqrt(len(self.columns) + 1 + (self.regions.weight**2 if self.regions else 0))

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        last = [column.bins for column in self.columns[-1:] if column.edges is None]
        if self.regions and last != [len(self.regions.names) + 1]:
            raise ValueError("the last column does not fit the regions")
        if sum(column.ordered**2 for column in self.columns) > 2**22:
            raise ValueError("the numbers have too many bins")
        return self


class ModuleSpec(Frozen):
    """A user's own torch module, by its name and sizes. It holds no code."""

    path: Annotated[str, Field(max_length=500)]
    columns: tuple[tuple[str, Natural, Count], ...]  # each feature's name, start and stop
    parameters: tuple[tuple[str, tuple[Natural, ...]], ...]  # each trained one's name and shape

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.parameters)


class Architecture(Frozen):
    """A model as runs and requests store it. `models.registry.model_for` returns the model."""

    inputs: Count
    hidden: tuple[Count, ...]
    classes: Count  # the outputs: 1 for an amount
    amounts: ContinuousTarget | None = stored_when_set()
    binning: Binning | None = stored_when_set()
    module: ModuleSpec | None = stored_when_set()

    @property
    def task(self) -> str:
        return "classification" if self.amounts is None else "regression"

    @property
    def kind(self) -> str:
        if self.module is not None:
            return "module"
        return "dense" if self.binning is None else "wide_deep" if self.hidden else "additive"

    @property
    def regions(self) -> RegionTerms | None:
        """The regions that it tells apart. Their inputs follow those of the schema's features."""
        return self.binning.regions if self.binning else None

    @property
    def widths(self) -> tuple[int, ...]:
        return self.inputs, *self.hidden, self.classes

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (outputs, inputs)."""
        if self.binning is None:
            return [(outputs, inputs) for inputs, outputs in pairwise(self.widths)]
        smooth = self.binning.smooth_terms
        deep = [
            shape for units in self.hidden for shape in ((units, smooth), (self.classes, units))
        ]
        return [(self.classes, self.binning.bins), *deep]

    @property
    def trained(self) -> int:
        """The number of weights: each layer's matrix, row by row, then its bias."""
        if self.module is not None:
            return self.module.size
        return sum(outputs * (inputs + 1) for outputs, inputs in self.shapes)

    @property
    def size(self) -> int:
        """Length of a flat model: its weights, then the counts of its bins, as shares."""
        return self.trained + (self.binning.counted if self.binning else 0)

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if self.binning is not None and (
            len(self.hidden) > 1 or any(each.stop > self.inputs for each in self.binning.columns)
        ):
            raise ValueError("the bins do not fit the model")
        if self.binning is not None and self.binning.contrasts and self.classes < 2:
            raise ValueError("only classes have contrasts")
        if self.module is not None and (self.hidden or self.binning or not self.module.size):
            raise ValueError("a module has weights of its own, and no others")
        return self


class RegionPlan(Frozen):
    """What one region does in a round."""

    name: str
    rows: Count  # the public number of training rows: declared, or counted with noise
    batch_size: Count  # expected, under Poisson sampling
    steps: Count
    learning_rate: Positive
    mechanism: MechanismName
    noise_multiplier: NonNegative = 0.0  # under `distributed`, of the honest regions' sum
    clip_norm: Positive | None = None
    share: Fraction = 1.0
    rows_per_person: Count = 1
    # Under `distributed`: the regions in the sum, and how many of them may help the server.
    summed: Count | None = stored_when_set()
    colluders: Count | None = stored_when_set()
    class_weights: tuple[Fraction, ...] | None = stored_when_set()  # the largest is 1
    # In a binned model's recipe: the noise multiplier of its counts, over that of the training.
    counting_noise_ratio: Positive | None = stored_when_set()

    @property
    def clips_records(self) -> bool:
        return self.mechanism in ("dp_sgd", "distributed")

    @property
    def honest(self) -> int:
        """How many regions' noise makes up the whole."""
        return (self.summed or 1) - (self.colluders or 0)

    @property
    def update_stddev(self) -> float:
        """The standard deviation of the noise in each coordinate of a round's update."""
        deviation = self.noise_multiplier * (self.clip_norm or 0.0)
        if self.clips_records:
            deviation *= math.sqrt(self.steps / self.honest) * self.learning_rate / self.batch_size
        return deviation

    @property
    def is_one_whole_step(self) -> bool:
        """Whether a round is one step on all rows, of which all is sent."""
        return (self.steps, self.batch_size, self.share) == (1, self.rows, 1)

    def unshared(self, whole_noise: bool = False) -> "RegionPlan":
        """Return the plan of a region that is seen by itself, with its own share or all noise."""
        if self.mechanism != "distributed":
            return self
        noise = self.noise_multiplier / (1 if whole_noise else math.sqrt(self.honest))
        return self.replace(mechanism="dp_sgd", noise_multiplier=noise, summed=None, colluders=None)

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if self.batch_size > self.rows:
            raise ValueError("a batch cannot be larger than the region")
        if (self.mechanism in ("sparse", "none")) != (self.clip_norm is None):
            raise ValueError("a mechanism with noise needs a clip norm, and the others take none")
        shared = self.mechanism == "distributed"
        if {self.summed is not None, self.colluders is not None} != {shared} or self.honest < 1:
            raise ValueError("distributed alone has colluders, and more regions than those")
        if shared and not self.is_one_whole_step:
            raise ValueError("such a round is one step on all rows, and is sent whole")
        return self


class ServerStep(Frozen):
    """What the server does with a round's mean update, beyond adding it to the model."""

    momentum: Annotated[float, Field(ge=0, lt=1)]  # Nesterov's
    averaged: Count  # the final model is the mean of so many last ones
    warm_up: Count = stored_when_set(1)  # the steps over which the rate rises to its full size
    damping: Positive | None = stored_when_set()  # the threshold of `jobs.damping.Damping`


class Recipe(Frozen):
    architecture: Architecture
    regions: tuple[RegionPlan, ...]
    # For each round, the positions in `regions` of those asked to take part.
    schedule: tuple[tuple[int, ...], ...]
    weighting: Weighting = "equal"
    aggregation: AggregationName = "plain"
    server: ServerStep | None = stored_when_set()
    # What learning the schema and the sizes took of the ε that was asked for.
    charged: tuple[SchemaCost, ...] = stored_when_set(())

    @property
    def rounds(self) -> int:
        return len(self.schedule)

    @property
    def names(self) -> list[str]:
        return [plan.name for plan in self.regions]

    def plan(self, name: str) -> RegionPlan:
        return self.regions[self.names.index(name)]

    def asked(self, round_number: int) -> list[RegionPlan]:
        """Return the plans of a round's regions. Rounds count from 1."""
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
