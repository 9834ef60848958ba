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
from fedpriv.attacks.active.interface import Access, pull
from fedpriv.attacks.membership.interface import Attacker, groups_of
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.progress import track
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.datasets.schema import Schema
from fedpriv.models.dense.network import layers

OFF = -1e7  # a weight or bias that no drift within a round overcomes
_GAIN, _MOST_GAINS = 30.0, 4
# Between a person and the next record, in the inputs' units. A smaller gap needs weights so
# large that single precision would round the update away.
_SMALLEST_GAP, _LARGEST_GAP = 2e-3, 2e-2
_COMPARED_AT_ONCE = 2**22
_TRIED = 5  # people tried for each one wanted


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
    units = architecture.hidden[0]
    return units if plan.share == 1 else int(np.clip(room, 1, units))


def in_parts(items: Ints, size: int) -> Sequence[Ints]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def cost(access: Access, region: str) -> tuple[float, int]:
    """Return the work of one replay, and how many people it tests."""
    architecture, plan = access.recipe.architecture, access.recipe.plan(region)
    require_hidden_layer(architecture)
    rows = sum(access.recipe.plan(name).batch_size + 32 for name in access.summed_with(region))
    rounds = 3 if access.is_one_sum(region) else access.rounds(region)
    at_once = usable_units(architecture, plan, Columns.of(access.schema))
    return rows * plan.steps * rounds * (architecture.size + 1000), at_once


def test(
    access: Access, attacker: Attacker, region: str, named: Ints, most: int
) -> tuple[Ints, Doubles]:
    """Give up to `most` named people a unit each. Return them, and scores: above 0 for a member."""
    recipe, candidates, columns = access.recipe, attacker.candidates, Columns.of(access.schema)
    architecture, plan, rounds = recipe.architecture, recipe.plan(region), access.rounds(region)
    listed = candidates.positions_in(recipe, access.summed_with(region))
    x, y = candidates.x[listed], candidates.y[listed]
    same = groups_of(x)
    # A record of another class leaves the trap alone. Another continuous value does not.
    alike = same if architecture.amounts else groups_of(np.column_stack([same, y]))
    named = np.searchsorted(listed, named)
    named = named[np.argsort(np.bincount(same)[same[named]], kind="stable")][: _TRIED * most]
    planes = _separating_planes(columns, x, same, named)
    isolated = np.flatnonzero(np.isfinite(planes[:, -1]))[:most]
    named, planes = named[isolated], planes[isolated]
    _, distinct, copy_of = np.unique(alike[named], return_index=True, return_inverse=True)

    level, read = firing_level(plan, columns), np.zeros(len(named))
    inputs = np.column_stack([x[named], np.ones(len(named))])
    lengths = np.linalg.norm(inputs, axis=1)
    parts = in_parts(np.sort(distinct), cost(access, region)[1])
    for part in track(parts, "Setting traps"):
        units = level * planes[part]
        units[:, :-1] += columns.matching(x[named[part]])
        model = trapped_model(architecture, plan, units, y[named[part]], level)
        update = first_layer(architecture, access.ask(region, model, rounds))
        read[part] = (update[: len(part)] * inputs[part]).sum(axis=1) / lengths[part]
    read, copies = read[distinct][copy_of], np.bincount(alike)[alike[named]]

    if plan.clip_norm is None:  # the unit moved or it did not
        return listed[named], ((read != 0) - 0.5) / np.where(read != 0, copies, 1)
    unit = pull(plan) * plan.clip_norm  # what one member adds
    prior = attacker.member_fraction(recipe)[recipe.names.index(region)]
    variance = (access.stddev(region) / unit) ** 2 / rounds + (copies - 1) * prior * (1 - prior)
    return listed[named], (read / unit - 0.5 - (copies - 1) * prior) / (variance + 0.25)


def _separating_planes(columns: Columns, x: Floats, same: Ints, named: Ints) -> Doubles:
    """Return (person, input and bias): weights on the numbers that are 1 at the person, and at
    most -1 at every other record with the same categories. NaN where none were found."""
    planes, numbers = np.zeros((len(named), x.shape[1] + 1)), x[:, columns.is_number].astype(float)
    if not numbers.shape[1]:
        planes[:, -1] = 1
        return planes
    # Outwards, away from the members who are not on the list.
    outwards = numbers[named] - numbers.mean(axis=0) + 1e-9
    directions, gaps = _normalised(outwards), np.full(len(named), _LARGEST_GAP)
    cell, distinct = groups_of(columns.codes(x)), np.unique(same, return_index=True)[1]
    for crowded in np.intersect1d(cell[named], np.flatnonzero(np.bincount(cell[distinct]) > 1)):
        rows = distinct[cell[distinct] == crowded]
        centre = numbers[rows].mean(axis=0)
        centred = numbers[rows] - centre
        spread = centred.T @ centred / len(rows) + 1e-4 * np.eye(len(centre))
        people = np.flatnonzero(cell[named] == crowded)
        for part in in_parts(people, max(1, _COMPARED_AT_ONCE // len(rows))):
            own = numbers[named[part]] - centre
            directions[part] = _normalised(np.linalg.solve(spread, own.T).T + 1e-9)
            others = directions[part] @ centred.T
            others[same[named[part], None] == same[rows]] = -np.inf
            gaps[part] = (directions[part] * own).sum(axis=1) - others.max(axis=1)
    weights = 2 * directions / gaps.clip(_SMALLEST_GAP, _LARGEST_GAP)[:, None]
    planes[:, np.flatnonzero(columns.is_number)] = weights
    biases = 1 - (weights * numbers[named]).sum(axis=1)
    planes[:, -1] = np.where(gaps >= _SMALLEST_GAP, biases, np.nan)
    return planes


def _normalised(directions: Doubles) -> Doubles:
    return np.asarray(directions / np.abs(directions).sum(axis=1, keepdims=True))
