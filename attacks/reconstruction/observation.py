"""What there is to invert in an observer's view: one update, a sum of them, or several rounds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from fedpriv.core import ckks
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.core.view import View
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.datasets.region_input import with_region_feature
from fedpriv.datasets.schema import Schema

_JOINED_ROUNDS = 3


@dataclass(frozen=True)
class RoundChange:
    """One round's change to the model, made by the rows under attack."""

    round: int
    before: Floats
    change: Doubles
    rounding: Doubles  # the standard deviation of each coordinate's float32 error


@dataclass(frozen=True)
class Observation:
    """Each change is the sum of the plans' updates times `weights`, over the same rows."""

    architecture: Architecture
    blocks: tuple[Block, ...]
    plans: tuple[RegionPlan, ...]
    weights: tuple[float, ...]
    changes: tuple[RoundChange, ...]

    @property
    def rows(self) -> int:
        """How many different rows it covers: the expected number, under Poisson sampling."""
        return sum(rows_covered(plan) for plan in self.plans)

    @property
    def steps(self) -> int:
        return max(plan.steps for plan in self.plans)

    @property
    def weight(self) -> float:
        return sum(self.weights)

    @property
    def step(self) -> float:
        """The factor on one row's gradient in a change, on average."""
        return self.plans[0].steps * self.plans[0].learning_rate * self.weight / self.rows

    @property
    def is_informative(self) -> bool:
        """An update that is all zeros, or not finite, says nothing about any row."""
        return all(
            np.isfinite(each.before).all() and np.isfinite(each.change).all() and each.change.any()
            for each in self.changes
        )

    @property
    def is_sparse(self) -> bool:
        return self.plans[0].share < 1

    @property
    def is_poisson(self) -> bool:
        """Whether the number of rows was left to chance, and so is not known."""
        return any(p.clips_records and p.batch_size < p.rows for p in self.plans)

    @property
    def stddev(self) -> float:
        """The standard deviation of what the mechanism added to each coordinate."""
        pairs = zip(self.plans, self.weights, strict=True)
        return math.hypot(*(weight * plan.update_stddev for plan, weight in pairs))


def rows_covered(plan: RegionPlan) -> int:
    if plan.clips_records:
        return round(plan.rows * (1 - (1 - plan.batch_size / plan.rows) ** plan.steps))
    return min(plan.rows, plan.batch_size * plan.steps)


def observations(view: View, first_round: int) -> Iterator[Observation]:
    """Return every update that the observer can isolate, and the sum of those that it cannot.

    Where each round trains on all of the same rows, a few rounds make one observation.
    """
    joined: set[tuple[RegionPlan, ...]] = set()
    for single in single_observations(view, first_round):
        if any(rows_covered(plan) < plan.rows for plan in single.plans):
            yield single
        elif single.plans not in joined:
            joined.add(single.plans)
            later = single_observations(view, single.changes[0].round)
            same = (other.changes[0] for other in later if other.plans == single.plans)
            yield replace(single, changes=tuple(islice(same, _JOINED_ROUNDS)))


def of_update(
    view: View, plan: RegionPlan, number: int, before: Floats, update: Floats
) -> Observation:
    """Return one region's update, seen in the clear."""
    change = update.astype(np.float64)
    rounding = _rounding(before, change) * math.sqrt(plan.steps)
    return _observation(view, {plan: 1.0}, RoundChange(number, before, change, rounding))


def single_observations(view: View, first_round: int) -> Iterator[Observation]:
    """Return the observations of one round each, in the order of the rounds."""
    recipe = view.recipe
    for seen in view.rounds[first_round - 1 :]:
        for name, update in seen.updates.items():
            if name != view.region:
                yield of_update(view, recipe.plan(name), seen.number, seen.sent_to(name), update)
        if hidden := {recipe.plan(n): w for n, w in seen.weights.items() if n not in seen.updates}:
            start, change = seen.sent_to(*(plan.name for plan in hidden)), seen.aggregate.copy()
            for name, update in seen.updates.items():
                change -= seen.weights[name] * update.astype(np.float64)
            roundings = 1 + sum(weight**2 * plan.steps for plan, weight in hidden.items())
            rounding = _rounding(start, change) * math.sqrt(roundings)
            if recipe.aggregation == "ckks":  # both models were decrypted onto a coarser grid
                rounding = np.hypot(rounding, ckks.RESOLUTION / math.sqrt(6))
            yield _observation(view, hidden, RoundChange(seen.number, start, change, rounding))


def input_blocks(schema: Schema, architecture: Architecture) -> tuple[Block, ...]:
    """Return the schema's columns, and then the region if the model takes it."""
    return Encoding(with_region_feature(schema, architecture.regions)).blocks


def _observation(view: View, weights: dict[RegionPlan, float], seen: RoundChange) -> Observation:
    architecture = view.recipe.architecture
    blocks = input_blocks(view.table_schema, architecture)
    return Observation(architecture, blocks, tuple(weights), tuple(weights.values()), (seen,))


def _rounding(before: Floats, change: Doubles) -> Doubles:
    """Return the standard deviation of each coordinate's error from being stored as float32."""
    with np.errstate(invalid="ignore", over="ignore"):
        largest = (np.abs(before) + np.abs(change)).astype(np.float32)
        return np.spacing(largest).astype(np.float64) / math.sqrt(12)
