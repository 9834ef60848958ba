"""`trap_reconstruction`: split a region's rows by their categories until a unit holds one row.

A unit's weights move by the sum of the records that fire it, and its bias by their number: Fowl et
al., "Robbing the Fed". That sum counts every category within the unit, so the next round can split
where single rows lie. Diana et al., "Cutting Through Privacy", search over rounds in the same way.
"""

import heapq
from dataclasses import dataclass, field

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active import traps
from fedpriv.attacks.active.interface import Access, pull, require_readable
from fedpriv.attacks.active.traps import OFF, Columns
from fedpriv.attacks.membership.interface import Examples
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.datasets.encoding import Block
from fedpriv.models.dense.network import layers

_CERTAIN = 1e7  # an output that nothing in a round can overtake
_CLEAN = 1e-3  # how far a single row's categories may lie from 0 and 1


@dataclass(frozen=True)
class Rebuilt:
    x: Floats
    y: Ints
    sure: Bools  # judged from the update alone


@dataclass(order=True, frozen=True)
class _Cell:
    """The rows of one class that have some categories. No two cells that are asked overlap."""

    rows: float  # as estimated
    fixed: tuple[tuple[int, int], ...] = field(compare=False)  # (category column, its value)


def require_countable(access: Access) -> None:
    require_readable(access.recipe)
    architecture = access.recipe.architecture
    if architecture.kind != "dense" or len(architecture.hidden) != 1 or architecture.amounts:
        raise CannotAttack("These traps need a dense network of classes with one hidden layer.")
    if not Columns.of(access.schema).categories:
        raise CannotAttack(
            "These traps split the rows by their categories, and the table has none."
        )


def rebuild(access: Access, region: str, rounds: int) -> Rebuilt:
    """Return the rows that so many rounds of one region give away."""
    architecture, plan = access.recipe.architecture, access.recipe.plan(region)
    columns = Columns.of(access.schema)
    units = traps.usable_units(architecture, plan, columns)
    waiting = [[_Cell(np.inf, ())] for _ in range(architecture.classes)]
    found: list[tuple[Doubles, int, bool]] = []
    for number in range(rounds):
        if not (left := [y for y, cells in enumerate(waiting) if cells]):
            break
        y = left[number % len(left)]
        cells = [heapq.heappop(waiting[y]) for _ in range(min(units, len(waiting[y])))]
        model, one_row = _counting_model(architecture, plan, columns, cells, y)
        sums = traps.first_layer(architecture, access.ask(region, model, 1)) / one_row
        for cell, total in zip(cells, sums, strict=False):
            count = float(total[-1])
            mean = total[:-1] / (count or 1)
            row = _nearest_row(columns, mean)
            clean = bool(count > 0 and np.abs(mean - row).max() < _CLEAN)
            parts = [] if clean else _split(columns, cell, total)
            if count and (not parts or cell.rows < 1.5):
                found.append((row, y, clean and count < 1.5))
            for part in parts:
                heapq.heappush(waiting[y], part)
    x = np.array([row for row, _, _ in found], np.float32).reshape(-1, architecture.inputs)
    labels, sure = (np.array([each[at] for each in found]) for at in (1, 2))
    return Rebuilt(x, labels.astype(np.int64), sure.astype(bool))


def _counting_model(
    architecture: Architecture, plan: RegionPlan, columns: Columns, cells: list[_Cell], y: int
) -> tuple[Floats, float]:
    """Return weights with a unit for each cell, and what one of its rows adds to a unit's bias.

    The model is certain of another class, so every row of class `y` has the same residual. Its step
    raises the unit, which therefore stays on.
    """
    model = np.zeros(architecture.size, np.float32)
    (first, first_bias), (second, second_bias) = layers(architecture, model)
    level = traps.firing_level(plan, columns) if plan.clip_norm else 0.01
    first_bias[:], first_bias[: len(cells)] = OFF, level
    for unit, cell in zip(first, cells, strict=False):
        for column, value in cell.fixed:
            block = columns.categories[column]
            unit[block.start : block.stop], unit[block.start + value] = OFF, 0
    second[y] = traps.gain(architecture, plan, level) if plan.clip_norm else 1
    second_bias[y - 1] = _CERTAIN
    return model, -pull(plan) * (plan.clip_norm / columns.length if plan.clip_norm else 1)


def _nearest_row(columns: Columns, mean: Doubles) -> Doubles:
    row = np.where(columns.is_number, mean.clip(-1, 1), 0.0)
    for block in columns.categories:
        row[block.start + mean[block.start : block.stop].argmax()] = 1
    return row


def _split(columns: Columns, cell: _Cell, total: Doubles) -> list[_Cell]:
    """Return the cell's parts by the column that sets most single rows apart, or has most parts."""
    fixed = dict(cell.fixed)
    counts = {
        column: total[block.start : block.stop]
        for column, block in enumerate(columns.categories)
        if column not in fixed
    }

    def merit(column: int) -> tuple[int, int]:
        return int((np.abs(counts[column] - 1) < 0.5).sum()), int((counts[column] > 0.5).sum())

    if (best := max((c for c in counts if merit(c)[1] > 1), key=merit, default=None)) is None:
        return []
    values = np.flatnonzero(counts[best] > 0.5).tolist()
    return [_Cell(float(counts[best][value]), (*cell.fixed, (best, value))) for value in values]


def read_column(access: Access, region: str, people: Examples, hidden: Block) -> Ints:
    """Return each person's category in the `hidden` column, which `people` has blanked.

    A unit fires for whoever shares the person's other categories and class.
    """
    architecture, plan = access.recipe.architecture, access.recipe.plan(region)
    columns, found = Columns.of(access.schema), np.zeros(len(people), np.int64)
    level, span = traps.firing_level(plan, columns), slice(hidden.start, hidden.stop)
    at_once = traps.usable_units(architecture, plan, columns)
    for part in traps.in_parts(np.arange(len(people)), at_once):
        units = np.column_stack([columns.matching(people.x[part]), np.full(len(part), level)])
        units[:, span] = 0
        model = traps.trapped_model(architecture, plan, units, people.y[part], level)
        update = traps.first_layer(architecture, access.ask(region, model, access.rounds(region)))
        found[part] = (update[: len(part), span] / pull(plan)).argmax(axis=1)
    return found
