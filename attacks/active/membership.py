"""`trap_membership`: give chosen people a hidden unit each, which fires for them and nobody else.

Nguyen et al., "Active Membership Inference Attack under Local Differential Privacy in Federated
Learning". A record that fires a unit is predicted wrongly for certain, so nearly all of its
gradient falls on that unit's weights, as a multiple of the record itself.

One replay is one run that the server could have led: the same people in all of its rounds. Further
replays test other people, or the same ones again, so that the figures rest on enough trials.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.interface import Access, pull
from fedpriv.attacks.active.layers import TrapLayer, Traps, in_parts, layer_for
from fedpriv.attacks.membership.interface import Attacker, groups_of
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints

_TRIALS, _FEWEST_TRIALS, _FEWEST_PEOPLE = 5000, 80, 2
_ENOUGH_PEOPLE = 20  # once a region has so many, none with more identical records is added
_WORK = 4e10  # weights times rows that the replays may train, about 1e10 a CPU second
_WORK_OF_ASKING = 3e6  # one region, in one round
_TRIED = 5  # people tried for each one wanted
# Between a person and the next record, in the inputs' units. A smaller gap needs weights so
# large that single precision would round the update away.
_SMALLEST_GAP, _LARGEST_GAP = 2e-3, 2e-2
_MOVED = 1e-6  # of one member's pull. A record that is predicted right pulls far less.
_COMPARED_AT_ONCE = 2**22


@dataclass(frozen=True)
class Aim:
    """The traps for some people of one region. Identical records share one."""

    layer: TrapLayer
    region: str
    people: Ints  # positions on the candidate list
    trap: Ints  # each person's, counted through all replays
    copies: Ints  # the records on the list that fire each person's trap
    prior: float  # the chance that one of those is a member
    replays: list[tuple[Traps, Doubles]]  # with the direction in which each trap's person pulls

    def scores(self, access: Access) -> Doubles:
        """Run the replays, and return each person's score: above 0 for a member."""
        plan, rounds, copies = (
            access.recipe.plan(self.region),
            access.all_rounds(self.region),
            self.copies,
        )
        reads = [
            (self.layer.ask(access, self.region, traps, rounds) * directions).sum(axis=1)
            for traps, directions in self.replays
        ]
        read = np.concatenate(reads)[self.trap]
        if plan.clip_norm is None:  # the unit moved or it did not
            moved = np.abs(read) > _MOVED * abs(pull(plan) * self.replays[0][0].head)
            return np.asarray((moved - 0.5) / np.where(moved, copies, 1))
        unit, others = pull(plan) * plan.clip_norm, (copies - 1) * self.prior  # unit: one member's
        variance = (access.stddev(self.region) / unit) ** 2 / rounds + others * (1 - self.prior)
        return np.asarray((read / unit - 0.5 - others) / (variance + 0.25))


def aim(
    access: Access, attacker: Attacker, named: Bools, regions: Sequence[str]
) -> tuple[list[Aim], int]:
    """Set traps for as many `named` candidates as the effort allows.

    Also return how often they should be tried. That is more than once where the people are few.
    """
    layer, candidates, effort = layer_for(access), attacker.candidates, attacker.settings.effort
    trials, aims, people, work = max(_TRIALS * effort, _FEWEST_TRIALS), list[Aim](), 0, 0.0
    for region in regions:
        wanted, left = int(trials - people), _WORK * effort - work
        if wanted < _ENOUGH_PEOPLE or (left <= 0 and people >= _FEWEST_TRIALS):
            break
        own = np.flatnonzero(named & (candidates.region == access.recipe.names.index(region)))
        each, at_once = _cost(access, layer, region), layer.usable_units(access.recipe.plan(region))
        affordable = max(int(left / each) * at_once, at_once, _FEWEST_TRIALS)
        if len(own) and (
            one := _aim(access, layer, attacker, region, own, min(wanted, affordable))
        ):
            aims.append(one)
            people, work = people + len(one.people), work + each * len(one.replays)
    if people < _FEWEST_PEOPLE:
        raise CannotAttack("Too few people on the list stand apart enough to get a trap each.")
    times = min(round(trials / people), int(_WORK * effort / work))
    return aims, max(times, math.ceil(_FEWEST_TRIALS / people))


def _cost(access: Access, layer: TrapLayer, region: str) -> float:
    """Return the work of one replay."""
    architecture, plan = layer.architecture, access.recipe.plan(region)
    summed = [access.recipe.plan(name) for name in access.summed_with(region)]
    rows = sum(each.batch_size + 32 for each in summed)
    # One sum for all rounds is taken in double precision, and without the compiled step.
    step = rows * (architecture.size + 1000) * (3 if access.is_one_sum(region) else 1)
    if binning := architecture.binning:  # a row adds one line for each column, of a folded model
        step = 4 * (rows * (len(binning.columns) + 1) + 100 * binning.bins) * architecture.hidden[0]
    rounds = 1 if access.is_one_sum(region) else access.rounds(region)
    return rounds * (plan.steps * step + len(summed) * _WORK_OF_ASKING)


def _aim(
    access: Access, layer: TrapLayer, attacker: Attacker, region: str, named: Ints, most: int
) -> Aim | None:
    """Return traps for up to `most` named people: those with the fewest identical records."""
    recipe, candidates, plan = access.recipe, attacker.candidates, access.recipe.plan(region)
    listed = candidates.positions_in(recipe, access.summed_with(region))
    inputs, y = layer.inputs(candidates.x[listed]), candidates.y[listed]
    same = groups_of(inputs)
    # A record of another class leaves the trap alone. Another continuous value does not.
    alike = same if layer.architecture.amounts else groups_of(np.column_stack([same, y]))
    copies, named = np.bincount(alike)[alike], np.searchsorted(listed, named)
    named = named[np.argsort(copies[named], kind="stable")][: _TRIED * most]
    planes = _separating_planes(layer, inputs, same, named)
    if not len(kept := np.flatnonzero(np.isfinite(planes[:, -1]))[:most]):
        return None
    kept = kept[copies[named[kept]] <= copies[named[kept[:_ENOUGH_PEOPLE][-1]]]]
    named, planes = named[kept], planes[kept]
    _, first, trap = np.unique(alike[named], return_index=True, return_inverse=True)
    level, replays = layer.firing_level(plan), []
    for part in in_parts(first, layer.usable_units(plan)):
        units, own = level * planes[part], layer.own_inputs(inputs[named[part]])
        units[:, :-1] += layer.matching(inputs[named[part]], level)
        traps = layer.against(plan, units, y[named[part]], level)
        replays.append((traps, own / np.linalg.norm(own, axis=1, keepdims=True)))
    prior = float(attacker.member_fraction(recipe)[recipe.names.index(region)])
    return Aim(layer, region, listed[named], trap, copies[named], prior, replays)


def _separating_planes(layer: TrapLayer, x: Floats, same: Ints, named: Ints) -> Doubles:
    """Return (person, input and bias): weights on the numbers that are 1 at the person, and at
    most -1 at every other record with the same categories. NaN where none were found."""
    planes, numbers = np.zeros((len(named), x.shape[1] + 1)), x[:, layer.is_number].astype(float)
    if not numbers.shape[1]:
        planes[:, -1] = 1
        return planes
    # Outwards, away from the members who are not on the list.
    outwards = numbers[named] - numbers.mean(axis=0) + 1e-9
    directions, gaps = _normalised(outwards), np.full(len(named), _LARGEST_GAP)
    cell, distinct = groups_of(layer.codes(x)), np.unique(same, return_index=True)[1]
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
    planes[:, np.flatnonzero(layer.is_number)] = weights
    biases = 1 - (weights * numbers[named]).sum(axis=1)
    planes[:, -1] = np.where(gaps >= _SMALLEST_GAP, biases, np.nan)
    return planes


def _normalised(directions: Doubles) -> Doubles:
    return np.asarray(directions / np.abs(directions).sum(axis=1, keepdims=True))
