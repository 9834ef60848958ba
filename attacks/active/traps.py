"""A dense network whose first-layer units each fire for a few records, and for no others.

Nguyen et al., "Active Membership Inference Attack under Local Differential Privacy in Federated
Learning". A record that fires a unit is predicted wrongly for certain, so nearly all of its
gradient falls on that unit's weights, as a multiple of the record itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.datasets.schema import Schema
from fedpriv.models.dense.network import layers

OFF = -1e7  # a weight or bias that no drift within a round overcomes
_GAIN, _MOST_GAINS = 30.0, 4


@dataclass(frozen=True)
class Columns:
    """Where a record's categories and numbers lie among the inputs."""

    categories: tuple[Block, ...]
    is_number: Bools

    @staticmethod
    def of(schema: Schema) -> "Columns":
        encoding = Encoding(schema)
        blocks = tuple(block for block in encoding.blocks if block.kind == "category")
        is_number = np.ones(encoding.width, bool)
        for block in blocks:
            is_number[block.start : block.stop] = False
        return Columns(blocks, is_number)

    @property
    def length(self) -> float:
        """The most that a record's inputs measure, with the 1 that feeds the bias."""
        return math.sqrt(len(self.categories) + self.is_number.sum() + 1)

    def codes(self, x: Floats | Doubles) -> Ints:
        """Return (row, category column): the largest input of each."""
        found = [x[:, block.start : block.stop].argmax(axis=1) for block in self.categories]
        return np.array(found, np.int64).reshape(len(found), len(x)).T

    def matching(self, x: Floats) -> Doubles:
        """Return first-layer weights that shut out every record with another category than `x`."""
        return np.where((x == 0) & ~self.is_number, OFF, 0.0)


def require_hidden_layer(architecture: Architecture) -> None:
    if not architecture.hidden:
        raise CannotAttack("A dense model without a hidden layer has no unit to set a trap in.")
    if min(architecture.hidden[1:], default=math.inf) < architecture.classes:
        raise CannotAttack("A trap needs a unit for each class in every later hidden layer.")


def firing_level(plan: RegionPlan, columns: Columns) -> float:
    """Return how far above its threshold a unit must fire to outlast a round's noise and steps."""
    visits = 3 * (1 + plan.steps * plan.batch_size / plan.rows) * plan.rows_per_person
    own = visits * (plan.clip_norm or 0) * plan.learning_rate / plan.batch_size
    return max(1.0, columns.length * (5 * plan.update_stddev + own)) if plan.steps > 1 else 1.0


def gain(architecture: Architecture, plan: RegionPlan, level: float) -> float:
    """Return the weight by which each later layer passes a trap's value on."""
    depth = len(architecture.hidden)
    if plan.clip_norm is None:  # no more than it takes to be wrong, or the steps would diverge
        return float(_GAIN ** (1 / depth))
    return float((_GAIN * max(level, plan.clip_norm)) ** min(1, _MOST_GAINS / depth))


def trapped_model(
    architecture: Architecture, plan: RegionPlan, units: Doubles, y: Ints, level: float
) -> Floats:
    """Return weights with `units` (unit, input and bias) first, each speaking against its `y`."""
    model = np.zeros(architecture.size, np.float32)
    (first, first_bias), *later = layers(architecture, model)
    first_bias[:] = OFF
    first[: len(units)], first_bias[: len(units)] = units[:, :-1], units[:, -1]
    factor, outputs = gain(architecture, plan, level), np.arange(architecture.classes)
    sources = np.arange(len(units))
    targets = np.zeros_like(y) if architecture.amounts else y  # a regression has one output
    for depth, (weight, bias) in enumerate(later[:-1]):  # one unit carries each output
        weight[targets, sources], bias[:] = factor, OFF
        bias[outputs] = -level * factor / 4 if depth == 0 else 0.0
        sources = targets = outputs
    later[-1][0][targets, sources] = -factor
    return model


def first_layer(architecture: Architecture, update: Doubles) -> Doubles:
    """Return the first layer's part of an update, as (unit, input and bias)."""
    units, inputs = architecture.shapes[0]
    weights, biases = np.split(update[: units * (inputs + 1)], [units * inputs])
    return np.column_stack([weights.reshape(units, inputs), biases])


def usable_units(architecture: Architecture, plan: RegionPlan, columns: Columns) -> int:
    """Return how many traps fit into one update. A top-k update has room for fewer."""
    room = plan.share * architecture.size / (columns.length**2 + architecture.classes)
    return (
        architecture.hidden[0] if plan.share == 1 else int(np.clip(room, 1, architecture.hidden[0]))
    )


def in_parts(items: Ints, size: int) -> Sequence[Ints]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def groups_of(values: Floats | Ints) -> Ints:
    """Return one number for each set of equal rows."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in values], np.int64)
