"""Rows as cells: how two sets pair up, how several vote, and what they say without any update."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.continuous_target import OUTPUT_LIMIT, STEP
from fedpriv.core.rows import Rows
from fedpriv.datasets.encoding import Block

# A number counts as right within this many standard deviations, as in Vero et al., "TabLeak".
_TOLERANCE = 0.319
_COMPARED_AT_ONCE = 1_000_000
_PASSES = 3
_BATCHES = 40


def to_cells(blocks: tuple[Block, ...], x: Floats) -> Doubles:
    """A category's position, or a number in the table's units that is NaN where it is missing."""
    columns = []
    for block in blocks:
        inputs = x[..., block.start : block.stop]
        if block.kind == "category":
            columns.append(inputs.argmax(axis=-1).astype(np.float64))
        elif block.has_missing_flag:
            columns.append(np.where(inputs[..., 1] > 0.5, np.nan, block.unscale(inputs[..., 0])))
        else:
            columns.append(block.unscale(inputs[..., 0]))
    return np.stack(columns, axis=-1)


@dataclass(frozen=True)
class Comparison:
    """When two cells count as the same."""

    blocks: tuple[Block, ...]
    tolerances: Doubles
    of_target: float = 0.0  # the tolerance of a continuous target, as `Rows.y` holds it

    @staticmethod
    def from_rows(blocks: tuple[Block, ...], x: Floats) -> "Comparison":
        """Numbers get their tolerance from the spread of `x`."""
        spreads = np.ma.masked_invalid(to_cells(blocks, x)).std(axis=0).filled(0.0)
        tolerances = [
            0.0
            if block.kind == "category"
            else max(_TOLERANCE * spread, 1e-5 * (block.high - block.low))
            for block, spread in zip(blocks, spreads, strict=True)
        ]
        return Comparison(blocks, np.array(tolerances))

    def with_target(self, y: Ints) -> "Comparison":
        return replace(self, of_target=_TOLERANCE * float(y.std()))

    def of_column(self, column: int) -> "Comparison":
        return Comparison((self.blocks[column],), self.tolerances[[column]])

    def same(self, cells: Doubles, others: Doubles) -> Bools:
        near = np.abs(cells - others) <= self.tolerances
        return np.asarray(near | (np.isnan(cells) & np.isnan(others)))

    def pair(self, cells: Doubles, others: Doubles) -> tuple[Ints, Ints]:
        """Return the one-to-one pairing with the most cells in common."""
        parts = np.array_split(cells, 1 + len(cells) * others.size // _COMPARED_AT_ONCE)
        shared = np.concatenate([self.same(part[:, None], others).sum(axis=2) for part in parts])
        first, second = linear_sum_assignment(shared, maximize=True)
        return first, second


class Answer(NamedTuple):
    """Valid rows with their labels, likeliest first. Those after `named` are only spares."""

    x: Floats
    y: Ints
    named: int


def pool(comparison: Comparison, answers: Sequence[Answer], count: int) -> Answer:
    """Align the answers, and let them vote on each cell of `count` rows. The first breaks ties."""
    x = np.stack([answer.x[:count] for answer in answers])
    y = np.stack([answer.y[:count] for answer in answers])
    cells = to_cells(comparison.blocks, x)
    centres, voters, rows = cells[0], np.arange(len(answers))[:, None], np.arange(count)
    for _ in range(_PASSES):
        orders = np.stack([comparison.pair(centres, each)[1] for each in cells])
        aligned = cells[voters, orders]
        winners = np.argmax(
            [comparison.same(each, aligned).sum(axis=0) for each in aligned], axis=0
        )
        centres = np.take_along_axis(aligned, winners[None], axis=0)[0]
    parts = [
        x[winner, orders[winner, rows], block.start : block.stop]
        for block, winner in zip(comparison.blocks, winners.T, strict=True)
    ]
    labels = y[voters, orders]
    commonest = (labels[:, None] == labels[None]).sum(axis=1).argmax(axis=0)
    return Answer(np.concatenate(parts, axis=1), labels[commonest, rows], count)


def match(comparison: Comparison, true: Floats, guessed: Floats) -> tuple[Ints, Bools]:
    """Each true row's partner under the best pairing, and which of its cells are right."""
    cells, guesses = (to_cells(comparison.blocks, x) for x in (true, guessed))
    paired, partner = comparison.pair(cells, guesses)
    partners, right = np.full(len(true), -1), np.zeros(cells.shape, bool)
    partners[paired] = partner
    right[paired] = comparison.same(cells[paired], guesses[partner])
    return partners, right


def agreement(comparison: Comparison, x: Floats, answers: Sequence[Answer]) -> Doubles:
    """For each cell of `x`, the fraction of the answers that have it too."""
    return np.asarray(
        np.mean([match(comparison, x, each.x[: len(x)])[1] for each in answers], axis=0)
    )


def schema_rows(
    blocks: tuple[Block, ...], classes: int, count: int, generator: np.random.Generator
) -> Rows:
    """Made-up rows, even over all that the schema allows: the prior of one who knows no more.

    Without `classes`, the target is continuous.
    """
    x = np.zeros((count, blocks[-1].stop), np.float32)
    for block in blocks:
        if block.kind == "category":
            x[np.arange(count), generator.integers(block.start, block.stop, count)] = 1
            continue
        missing = generator.random(count) < 0.25 * block.has_missing_flag
        x[:, block.start] = generator.uniform(-1, 1, count) * ~missing
        x[missing, block.stop - 1] = 1
    largest = round(OUTPUT_LIMIT / STEP)
    y = generator.integers(*(0, classes) if classes else (-largest, largest), size=count)
    return Rows(x, y, np.full(count, -1))


def draw(rows: Rows, count: int, generator: np.random.Generator) -> Rows:
    return rows.take(generator.choice(len(rows), count, replace=count > len(rows)))


def typical_rows(
    comparison: Comparison, known: Rows, count: int, generator: np.random.Generator
) -> Answer:
    """Return what random batches of known rows have in common.

    Against one more batch it gets more cells right than any `count` real rows do.
    """
    batches = (draw(known, count, generator) for _ in range(_BATCHES))
    return pool(comparison, [Answer(rows.x, rows.y, count) for rows in batches], count)
