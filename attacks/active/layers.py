"""The hidden layer that a malicious server sets its traps in, for each kind of model.

A trap is one unit: a weight for each input, and then its bias. The inputs are a record's one-hot
categories, and values from -1 to 1 that follow from its numbers.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.interface import Access, require_readable
from fedpriv.attacks.layout import bin_centres, layer_matrices
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.recipe import Architecture, Binning, RegionPlan
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.models.binned.bins import basis_for, bins_of, spans
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.dense.network import layers
from fedpriv.models.registry import model_for

_GAIN, _MOST_GAINS = 30.0, 4
_MOST_UNITS, _MOST_WEIGHTS = 256, 400_000  # a node's default policy allows a million weights
_SOFTNESS = 0.01


@dataclass(frozen=True)
class Traps:
    units: Doubles  # (unit, input and bias)
    outputs: Ints  # the output that each unit feeds
    head: float  # the weight by which it does, in each later layer; the last one has its sign
    level: float  # of a unit that fires
    biases: Doubles  # of the outputs


class TrapLayer(ABC):
    """The model's own inputs are these times `scale`, plus `offset`. Both end with the bias's."""

    architecture: Architecture
    categories: tuple[Block, ...]  # where they lie among the inputs
    scale: Doubles
    offset: Doubles
    length: float  # of the model's own inputs, for a typical record or at most
    off: float  # in levels: a weight that neither other weights nor a round's drift overcome
    quiet_level: float  # enough where a round is one step
    gain = 1.0  # the factor by which the model multiplies its weights

    @abstractmethod
    def inputs(self, x: Floats) -> Floats:
        """Return encoded records as this layer's inputs."""

    @abstractmethod
    def nearest(self, mean: Doubles) -> tuple[Doubles, Doubles]:
        """Return the inputs of the record that is nearest to these, and that record encoded."""

    @abstractmethod
    def model(self, traps: Traps) -> tuple[Architecture, Floats]:
        """Return what the server sends."""

    @cached_property
    def is_number(self) -> Bools:
        found = np.ones(len(self.scale) - 1, bool)
        for block in self.categories:
            found[block.start : block.stop] = False
        return found

    def ask(self, access: Access, region: str, traps: Traps, rounds: float) -> Doubles:
        """Return the mean update of each trap's weights, in the model's own inputs."""
        architecture, model = self.model(traps)
        update = access.ask(region, architecture, model, rounds)
        place = 1 if architecture.binning else 0  # there the wide part comes first
        return layer_matrices(architecture, update)[place][: len(traps.units)]

    def own_inputs(self, inputs: Floats) -> Doubles:
        padded = np.column_stack([inputs, np.ones(len(inputs))])
        return np.asarray(padded * self.scale + self.offset)

    def sums(self, update: Doubles) -> Doubles:
        """Return sums of the model's own inputs as sums of this layer's, and then of 1."""
        return np.asarray((update - update[:, -1:] / self.scale[-1] * self.offset) / self.scale)

    def codes(self, inputs: Floats) -> Ints:
        """Return (row, category column): the largest input of each."""
        found = [inputs[:, block.start : block.stop].argmax(axis=1) for block in self.categories]
        return np.array(found, np.int64).reshape(len(found), len(inputs)).T

    def matching(self, inputs: Floats, level: float) -> Doubles:
        """Return weights that shut out every record with other categories than these."""
        return np.where((inputs == 0) & ~self.is_number, self.shut(level), 0.0)

    def shut(self, level: float) -> float:
        return self.off * level if self.architecture.binning else self.off

    def usable_units(self, plan: RegionPlan) -> int:
        """Return how many traps fit into one update. A top-k update has room for fewer."""
        architecture = self.architecture
        room = plan.share * architecture.size / (self.length**2 + architecture.classes)
        units = architecture.hidden[0]
        return units if plan.share == 1 else int(np.clip(room, 1, units))

    def firing_level(self, plan: RegionPlan) -> float:
        """Return how far above its threshold a unit must fire to outlast a round's steps."""
        if plan.steps == 1:
            return self.quiet_level
        visits = 3 * (1 + plan.steps * plan.batch_size / plan.rows) * plan.rows_per_person
        own = visits * (plan.clip_norm or 0) * plan.learning_rate / plan.batch_size
        return max(1.0, self.gain * self.length * (5 * plan.update_stddev + own))

    def head(self, plan: RegionPlan, level: float) -> float:
        """Return a head that makes the model certain, and draws all of a clipped gradient."""
        depth = len(self.architecture.hidden)
        if plan.clip_norm is None:  # no more than it takes to be wrong, or the steps would diverge
            return float(_GAIN ** (1 / depth) / min(level, 1))
        wanted = _GAIN * max(level, plan.clip_norm, 1) / min(level, 1)
        return float(wanted ** min(1, _MOST_GAINS / depth))

    def against(self, plan: RegionPlan, units: Doubles, y: Ints, level: float) -> Traps:
        """Return traps in which each unit speaks against its `y`."""
        outputs = np.zeros_like(y) if self.architecture.amounts else y
        biases = np.zeros(self.architecture.classes)
        return Traps(units, outputs, -self.head(plan, level), level, biases)

    def _nearest_categories(self, mean: Doubles) -> Doubles:
        row = np.where(self.is_number, mean.clip(-1, 1), 0.0)
        for block in self.categories:
            row[block.start + mean[block.start : block.stop].argmax()] = 1
        return row


class DenseLayer(TrapLayer):
    """The first layer of the run's own network."""

    off, quiet_level = -1e7, 1.0

    def __init__(self, architecture: Architecture, blocks: Sequence[Block]) -> None:
        if not architecture.hidden:
            raise CannotAttack("A dense model without a hidden layer has no unit to set a trap in.")
        if min(architecture.hidden[1:], default=math.inf) < architecture.classes:
            raise CannotAttack("A trap needs a unit for each class in every later hidden layer.")
        self.architecture = architecture
        self.categories = tuple(block for block in blocks if block.kind == "category")
        self.scale = np.ones(architecture.inputs + 1)
        self.offset = np.zeros_like(self.scale)
        self.length = math.sqrt(len(self.categories) + self.is_number.sum() + 1)

    def inputs(self, x: Floats) -> Floats:
        return x

    def nearest(self, mean: Doubles) -> tuple[Doubles, Doubles]:
        row = self._nearest_categories(mean)
        return row, row

    def model(self, traps: Traps) -> tuple[Architecture, Floats]:
        model, count = np.zeros(self.architecture.size, np.float32), len(traps.units)
        (first, first_bias), *later = layers(self.architecture, model)
        first_bias[:] = self.off
        first[:count], first_bias[:count] = traps.units[:, :-1], traps.units[:, -1]
        factor, outputs = abs(traps.head), np.arange(self.architecture.classes)
        sources, targets = np.arange(count), traps.outputs
        for depth, (weight, bias) in enumerate(later[:-1]):  # one unit carries each output
            weight[targets, sources], bias[:] = factor, self.off
            bias[outputs] = -traps.level * factor / 4 if depth == 0 else 0.0
            sources = targets = outputs
        later[-1][0][targets, sources], later[-1][1][:] = traps.head, traps.biases
        return self.architecture, model


class BinnedLayer(TrapLayer):
    """The hidden layer of `wide_deep`, on the run's own bins. A number enters by its smooth terms.

    A node accepts any model that fits its schema. So the server sends a unit for each trap,
    even in a run of `additive`, and counts that say that all bins are equally full.
    """

    # The bins are centred, so a large weight needs a large bias. Both would round an update away.
    off, quiet_level = -4e3, 1e-6

    def __init__(self, architecture: Architecture, blocks: Sequence[Block]) -> None:
        assert architecture.binning
        features = architecture.binning.columns[: len(blocks)]  # without the region
        self._columns = tuple(each.replace(deep=True, deep_inputs=None) for each in features)
        self._blocks = blocks
        binning = Binning(
            columns=self._columns,
            target_bins=architecture.binning.target_bins,
            softness=_SOFTNESS,
            roughness=1,
            count_noise=0,
        )
        units = _MOST_WEIGHTS // (binning.smooth_terms + architecture.classes)
        self.architecture = Architecture(
            inputs=blocks[-1].stop,
            hidden=(min(max(units, 1), _MOST_UNITS),),
            classes=architecture.classes,
            amounts=architecture.amounts,
            binning=binning,
        )
        counts = np.zeros(self.architecture.size - self.architecture.trained, np.float32)
        basis = basis_for(binning, counts.tobytes())
        lines, self.gain = basis.deep.matrix, basis.gain
        largest = abs(lines).max(axis=0).toarray()
        self.scale = np.where(largest > 0, largest, 1.0)
        self.offset = np.append(lines[[-1]].toarray()[0, :-1], 0)
        self.length = math.sqrt(basis.deep.squares @ np.append(basis.fractions, 1))
        self._numbers: dict[int, tuple[slice, Doubles]] = {}  # by column: (bin, input)
        categories, start = [], 0
        for place, (column, span) in enumerate(
            zip(self._columns, spans(self._columns), strict=True)
        ):
            own = slice(start, start := start + column.smooth_terms)
            if column.edges is None:
                self.scale[own] = lines[span, own].diagonal()
                categories.append(replace(blocks[place], start=own.start, stop=own.stop))
            else:
                self._numbers[place] = own, lines[span, own].toarray() / self.scale[own]
        self.categories = tuple(categories)
        self._centres = [bin_centres(self._columns[at], blocks[at]) for at in self._numbers]

    def inputs(self, x: Floats) -> Floats:
        found = np.zeros((len(x), len(self.scale) - 1), np.float32)
        bins = bins_of(self._columns, x)[:, :-1] - [span.start for span in spans(self._columns)]
        for place, (own, terms) in self._numbers.items():
            found[:, own] = terms[bins[:, place]]
        for block, encoded in zip(self.categories, self._encoded_categories, strict=True):
            found[:, block.start : block.stop] = x[:, encoded.start : encoded.stop]
        return found

    def nearest(self, mean: Doubles) -> tuple[Doubles, Doubles]:
        row, x = self._nearest_categories(mean), np.zeros(self.architecture.inputs)
        for (place, (own, terms)), centres in zip(
            self._numbers.items(), self._centres, strict=True
        ):
            chosen, block = np.square(terms - mean[own]).sum(axis=1).argmin(), self._blocks[place]
            row[own], x[block.start : block.stop] = terms[chosen], centres[chosen]
        for block, encoded in zip(self.categories, self._encoded_categories, strict=True):
            x[encoded.start : encoded.stop] = row[block.start : block.stop]
        return row, x

    def model(self, traps: Traps) -> tuple[Architecture, Floats]:
        architecture = self.architecture.replace(hidden=(len(traps.units),))
        binned, model = model_for(architecture), np.zeros(architecture.size, np.float32)
        assert isinstance(binned, BinnedModel)
        blank = binned.lookup(model)
        _, (first, first_bias), (head, head_bias) = layers(architecture, model)
        weights = traps.units / self.scale
        weights[:, -1] -= weights @ self.offset / self.scale[-1]
        first[:], first_bias[:] = weights[:, :-1] / self.gain, weights[:, -1] / self.gain
        wanted = np.zeros(head.shape)
        wanted[traps.outputs, np.arange(len(weights))] = traps.head
        factor = self.gain * math.sqrt(blank.head_square)
        head[:], head_bias[:] = (wanted - blank.head) / factor, traps.biases / factor
        return architecture, model

    @property
    def _encoded_categories(self) -> list[Block]:
        return [block for block in self._blocks if block.kind == "category"]


def layer_for(access: Access) -> TrapLayer:
    """Return the layer, or refuse a run that no trap can handle."""
    require_readable(access.recipe)
    architecture = access.recipe.architecture
    kind = BinnedLayer if architecture.binning else DenseLayer
    return kind(architecture, Encoding(access.schema).blocks)


def in_parts(items: Ints, size: int) -> Sequence[Ints]:
    return [items[start : start + size] for start in range(0, len(items), size)]
