"""Membership traps in a dense network: one first-layer unit for each person."""

import numpy as np

from fedpriv.attacks.active import traps
from fedpriv.attacks.active.interface import Access, pull
from fedpriv.attacks.active.traps import Columns
from fedpriv.attacks.membership.interface import Attacker
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.progress import track

# Between a person and the next record, in the inputs' units. A smaller gap needs weights so
# large that single precision would round the update away.
_SMALLEST_GAP, _LARGEST_GAP = 2e-3, 2e-2
_COMPARED_AT_ONCE = 2**22
_TRIED = 5  # people tried for each one wanted


def cost(access: Access, region: str) -> tuple[float, int]:
    """Return the work of one replay, and how many people it tests."""
    architecture, plan = access.recipe.architecture, access.recipe.plan(region)
    traps.require_hidden_layer(architecture)
    rows = sum(access.recipe.plan(name).batch_size + 32 for name in access.summed_with(region))
    rounds = 3 if access.is_one_sum(region) else access.rounds(region)
    at_once = traps.usable_units(architecture, plan, Columns.of(access.schema))
    return rows * plan.steps * rounds * (architecture.size + 1000), at_once


def test(
    access: Access, attacker: Attacker, region: str, named: Ints, most: int
) -> tuple[Ints, Doubles]:
    """Return up to `most` of the named people, and their scores: positive for a member."""
    recipe, candidates, columns = access.recipe, attacker.candidates, Columns.of(access.schema)
    architecture, plan, rounds = recipe.architecture, recipe.plan(region), access.rounds(region)
    summed = [recipe.names.index(name) for name in access.summed_with(region)]
    listed = np.flatnonzero(np.isin(candidates.region, summed))
    x, y = candidates.x[listed], candidates.y[listed]
    same = traps.groups_of(x)
    # A record of another class leaves the trap alone. Another continuous value does not.
    alike = same if architecture.amounts else traps.groups_of(np.column_stack([same, y]))
    named = np.searchsorted(listed, named)
    named = named[np.argsort(np.bincount(same)[same[named]], kind="stable")][: _TRIED * most]
    planes = _separating_planes(columns, x, same, named)
    isolated = np.flatnonzero(np.isfinite(planes[:, -1]))[:most]
    named, planes = named[isolated], planes[isolated]
    _, distinct, copy_of = np.unique(alike[named], return_index=True, return_inverse=True)

    level, read = traps.firing_level(plan, columns), np.zeros(len(named))
    inputs = np.column_stack([x[named], np.ones(len(named))])
    lengths = np.linalg.norm(inputs, axis=1)
    parts = traps.in_parts(np.sort(distinct), cost(access, region)[1])
    for part in track(parts, "Setting traps"):
        units = level * planes[part]
        units[:, :-1] += columns.matching(x[named[part]])
        model = traps.trapped_model(architecture, plan, units, y[named[part]], level)
        update = traps.first_layer(architecture, access.ask(region, model, rounds))
        read[part] = (update[: len(part)] * inputs[part]).sum(axis=1) / lengths[part]
    read, copies = read[distinct][copy_of], np.bincount(alike)[alike[named]]

    if plan.clip_norm is None:  # the unit moved or it did not
        return listed[named], ((read != 0) - 0.5) / np.where(read != 0, copies, 1)
    unit = pull(plan) * plan.clip_norm  # what one member adds
    prior = attacker.member_fraction(recipe)[summed[0]]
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
    cell, distinct = traps.groups_of(columns.codes(x)), np.unique(same, return_index=True)[1]
    for crowded in np.intersect1d(cell[named], np.flatnonzero(np.bincount(cell[distinct]) > 1)):
        rows = distinct[cell[distinct] == crowded]
        centre = numbers[rows].mean(axis=0)
        centred = numbers[rows] - centre
        spread = centred.T @ centred / len(rows) + 1e-4 * np.eye(len(centre))
        people = np.flatnonzero(cell[named] == crowded)
        for part in traps.in_parts(people, max(1, _COMPARED_AT_ONCE // len(rows))):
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
