"""`trap_reconstruction`: split a region's rows by their categories until a unit holds one row.

A unit's weights move by the sum of the records that fire it, and its bias by their number: Fowl et
al., "Robbing the Fed". That sum counts every category within the unit, so the next round can split
where single rows lie. Diana et al., "Cutting Through Privacy", search over rounds in the same way.

In a binned model, rows that share all categories are split further, by thresholds on their numbers.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.interface import Access, pull
from fedpriv.attacks.active.layers import TrapLayer, Traps, in_parts, layer_for
from fedpriv.attacks.membership.interface import Examples
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.continuous_target import STEP
from fedpriv.core.recipe import RegionPlan
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator

_CERTAIN = 1e7  # a class's output that nothing in a round can overtake
# A continuous target's output, in standard deviations. Every row then has about the same residual,
# so that the residuals count rows, and a single row's still tells its target.
_FAR_ABOVE = 10.0
_CLEAN = {"dense": 1e-3, "wide_deep": 2e-2}  # how far a single row's inputs may lie from a record's
_NARROWEST = 1e-4  # rows whose scores are closer cannot be parted in single precision


@dataclass(frozen=True)
class Rebuilt:
    x: Floats
    y: Ints
    sure: Bools  # judged from the update alone


class _Band(NamedTuple):
    """The rows of a cell whose score lies between two thresholds. Sums end with the count."""

    low: float
    high: float
    total: Doubles
    above: Doubles  # the sum of the cell's rows beyond `high`


@dataclass(order=True, frozen=True)
class _Cell:
    """The rows of one class that have some categories. No two cells that are asked overlap."""

    rows: float  # as estimated
    fixed: tuple[tuple[int, int], ...] = field(compare=False)  # (category column, its value)
    band: _Band | None = field(default=None, compare=False)


def require_countable(access: Access) -> None:
    layer, architecture = layer_for(access), access.recipe.architecture
    if architecture.binning:
        return
    if len(architecture.hidden) != 1 or architecture.amounts:
        raise CannotAttack("In a dense network, these traps need classes and one hidden layer.")
    if not layer.categories:
        raise CannotAttack(
            "These traps split the rows by their categories, and the table has none."
        )


def rebuild(access: Access, region: str, rounds: int) -> Rebuilt:
    """Return the rows that so many rounds of one region give away."""
    search = _Search(access, region)
    waiting = [[_Cell(np.inf, ())] for _ in range(search.layer.architecture.classes)]
    for number in range(rounds):
        if not (left := [y for y, cells in enumerate(waiting) if cells]):
            break
        y = left[number % len(left)]
        for part in search.one_round(search.next_cells(waiting[y]), y):
            heapq.heappush(waiting[y], part)
    x, labels, sure = ([each[at] for each in search.found] for at in range(3))
    rows = np.array(x, np.float32).reshape(-1, search.layer.architecture.inputs)
    return Rebuilt(rows, np.array(labels, np.int64), np.array(sure, bool))


class _Search:
    def __init__(self, access: Access, region: str) -> None:
        self.access, self.region, self.plan = access, region, access.recipe.plan(region)
        self.layer = layer = layer_for(access)
        self.found: list[tuple[Doubles, int, bool]] = []
        self.head, self.level, self.one_row = _counting(layer, self.plan)
        # In rows: a part with fewer may be empty.
        noise = access.stddev(region) / abs(self.one_row * layer.scale[-1])
        self.fewest = max(0.5, 2 * noise)
        self.has_bands = bool(layer.architecture.binning) and self.plan.steps == 1
        # A band's ends are known from earlier rounds, unless each round draws other rows.
        redraws = self.has_bands and not access.is_one_sum(region)
        self.asks_ends = redraws and self.plan.clip_norm is None
        weights = seeded_generator("trap score").normal(size=len(layer.is_number)) * layer.is_number
        self.score = weights / (np.abs(weights).sum() or 1.0)  # of a row: from -1 to 1

    def next_cells(self, waiting: list[_Cell]) -> list[tuple[_Cell, Doubles]]:
        """Take the smallest cells, each with a threshold for each of its units.

        A clipped row that fired two units would count less in each, so then it gets one alone.
        """
        units, is_clipped = self.layer.usable_units(self.plan), self.plan.clip_norm is not None
        spare = 1 if is_clipped else units / len(waiting)  # the units that one band may have
        ends = 2 if self.asks_ends else 0
        chosen, taken, later = [], set(), []
        while waiting and units > ends:
            cell = heapq.heappop(waiting)
            if is_clipped and cell.fixed in taken:
                later.append(cell)
                continue
            thresholds = np.array([-np.inf])
            if band := cell.band:  # an odd number, around the mean
                count = max(1, 2 * int((min(spare, cell.rows, units - ends) - 1) / 2) + 1)
                mean = float(np.clip(band.total[:-1] @ self.score / cell.rows, band.low, band.high))
                places = np.linspace(-1, 1, count + 2)
                places = places if self.asks_ends else places[1:-1]
                thresholds = np.interp(places, [-1, 0, 1], [band.low, mean, band.high])
            chosen.append((cell, thresholds))
            taken.add(cell.fixed)
            units -= len(thresholds)
        for cell in later:
            heapq.heappush(waiting, cell)
        return chosen

    def one_round(self, cells: list[tuple[_Cell, Doubles]], y: int) -> Iterator[_Cell]:
        """Count the rows of class `y` in these cells. Yield the parts that need another round."""
        architecture = self.layer.architecture
        units = np.vstack([self._units(*each) for each in cells])
        biases = np.zeros(architecture.classes)
        biases[y - 1] = _FAR_ABOVE if architecture.amounts else _CERTAIN
        traps = Traps(units, np.full(len(units), y), self.head, self.level, biases)
        sums = self.layer.sums(self.layer.ask(self.access, self.region, traps, 1)) / self.one_row
        ends = np.cumsum([len(thresholds) for _, thresholds in cells])
        for (cell, thresholds), own in zip(cells, np.split(sums, ends[:-1]), strict=True):
            if (band := cell.band) is None:
                yield from self._parts(cell, _Band(-1, 1, own[0], np.zeros_like(own[0])), y)
                continue
            edges, beyond = thresholds.tolist(), own
            if not self.asks_ends:
                edges = [band.low, *edges, band.high]
                beyond = np.vstack([band.above + band.total, own, band.above])
            for at, total in enumerate(-np.diff(beyond, axis=0)):
                if total[-1] > self.fewest:
                    part = _Band(edges[at], edges[at + 1], total, beyond[at + 1])
                    yield from self._parts(cell, part, y)

    def _units(self, cell: _Cell, thresholds: Doubles) -> Doubles:
        layer, level = self.layer, self.level
        units = np.zeros((len(thresholds), len(layer.scale)))
        units[:, -1] = level
        if cell.band:
            units[:, :-1], units[:, -1] = level * self.score, -level * thresholds
        for column, value in cell.fixed:
            block = layer.categories[column]
            units[:, block.start : block.stop] = layer.shut(level)
            units[:, block.start + value] = 0
        return units

    def _parts(self, cell: _Cell, band: _Band, y: int) -> list[_Cell]:
        """Return what the rows that were counted split into. Keep their mean if it may be a row."""
        if not (count := float(band.total[-1])):
            return []
        mean = band.total[:-1] / count
        inputs, row = self.layer.nearest(mean)
        clean = count > 0 and np.abs(mean - inputs).max() < _CLEAN[self.layer.architecture.kind]
        parts = [] if clean or cell.band else self._by_category(cell, band.total)
        divisible = count > max(1.5, 2 * self.fewest) and band.high - band.low > _NARROWEST
        if self.has_bands and divisible and not (clean or parts):
            parts = [_Cell(count, cell.fixed, band)]
        if not parts or cell.rows < 1.5:
            label = _target(self.layer, count) if self.layer.architecture.amounts else y
            self.found.append((row, label, bool(clean and count < 1.5)))
        return parts

    def _by_category(self, cell: _Cell, total: Doubles) -> list[_Cell]:
        """Split by the column that sets most single rows apart, or else has most parts."""
        fixed = dict(cell.fixed)
        counts = {
            column: total[block.start : block.stop]
            for column, block in enumerate(self.layer.categories)
            if column not in fixed
        }
        merits = {
            column: (int((np.abs(own - 1) < 0.5).sum()), parts)
            for column, own in counts.items()
            if (parts := int((own > self.fewest).sum())) > 1
        }
        if not merits:
            return []
        best = max(merits, key=merits.__getitem__)
        values = np.flatnonzero(counts[best] > self.fewest).tolist()
        return [_Cell(float(counts[best][value]), (*cell.fixed, (best, value))) for value in values]


def _counting(layer: TrapLayer, plan: RegionPlan) -> tuple[float, float, float]:
    """Return the traps' head and level, and what one row adds to the sums of a unit that it fires.

    The model is certain of another class, so every row of the class has the same residual. Its step
    raises the unit, which therefore stays on.
    """
    architecture, level = layer.architecture, layer.firing_level(plan)
    head, pulls = 1.0, _FAR_ABOVE if architecture.amounts else 1.0
    if plan.clip_norm:
        head, pulls = layer.head(plan, max(level, 1)), plan.clip_norm / layer.length
    else:
        level = min(level, 0.01)
    sign = -1 if architecture.amounts else 1  # that residual is positive
    return sign * head, level, -pull(plan) * pulls


def _target(layer: TrapLayer, count: float) -> int:
    """Return the continuous target of a row that counts so much. Clipping would hide it."""
    task = model_for(layer.architecture).task
    location, scale = task.baseline(np.full(task.bin_count, 1 / task.bin_count))
    standardised = _FAR_ABOVE * (1 - count / max(round(count), 1))
    return round((float(location[0]) + scale * standardised) / STEP)


def read_column(access: Access, region: str, people: Examples, hidden: str) -> Ints:
    """Return each person's category in the `hidden` column, which `people` has blanked.

    A unit fires for whoever shares the person's other categories and class.
    """
    layer, plan = layer_for(access), access.recipe.plan(region)
    (span,) = (slice(each.start, each.stop) for each in layer.categories if each.name == hidden)
    level, inputs = layer.firing_level(plan), layer.inputs(people.x)
    found = np.zeros(len(people), np.int64)
    for part in in_parts(np.arange(len(people)), layer.usable_units(plan)):
        units = np.column_stack([layer.matching(inputs[part], level), np.full(len(part), level)])
        units[:, span] = 0
        traps = layer.against(plan, units, people.y[part], level)
        sums = layer.sums(layer.ask(access, region, traps, access.all_rounds(region)))
        found[part] = (sums[:, span] / pull(plan)).argmax(axis=1)
    return found
