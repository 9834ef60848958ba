"""How far synthetic rows are from the real ones, as far as the noisy tables tell. ε covers it.

A real count lies within its margin of the measured one. So a synthetic count is off by its distance
from the measured one, give or take that margin. That holds although the rows were fitted to these
very tables, so checking them takes no budget.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.core.rows import Columns
from fedpriv.jobs.synthesis.generator import Bins, Generator, cells_of
from fedpriv.jobs.synthesis.question import SynthesisQuestion
from fedpriv.jobs.synthesis.result import Synthesis
from fedpriv.queries.residuals import Axes

Outcome = Literal["met", "missed", "undecided"]


@dataclass(frozen=True)
class TableError:
    """The largest error in any cell of a table, as a fraction of all rows.

    19 times in 20, that of every table lies between its `low` and `high`.
    """

    columns: tuple[str, ...]
    cells: int
    low: float
    high: float


@dataclass(frozen=True)
class Quality:
    tables: tuple[TableError, ...]
    judged: tuple[TableError, ...]  # those that the user has named, or else all pairs
    outcome: Outcome | None  # of the question's tolerance, if it has one


def quality_of(question: SynthesisQuestion, synthesis: Synthesis, rows: Columns) -> Quality:
    bins, found = binned_rows(synthesis.generator, rows), {}
    for table in synthesis.measured:
        shares = shares_in(synthesis.generator, bins, table.columns)
        distance = float(np.abs(shares - np.array(table.counts) / synthesis.total).max())
        margin = table.margin / synthesis.total
        names = tuple(question.columns[column] for column in table.columns)
        found[names] = TableError(names, len(shares), max(distance - margin, 0), distance + margin)
    judged = tuple(found[names] for names in question.judged if names in found)
    outcome: Outcome | None = None
    if (tolerance := question.tolerance) is not None:
        outcome = "undecided"
        if any(each.low > tolerance for each in judged):
            outcome = "missed"
        elif len(judged) == len(question.judged) and all(e.high <= tolerance for e in judged):
            outcome = "met"
    return Quality(tuple(found.values()), judged, outcome)


def binned_rows(generator: Generator, rows: Columns) -> Bins:
    return np.array([column.axis.positions(rows) for column in generator.columns], np.int16)


def shares_in(
    generator: Generator, bins: Bins, table: Axes, weights: Doubles | None = None
) -> Doubles:
    """Return the share of the rows in each cell of a table."""
    sizes = [column.size for column in generator.columns]
    cells = math.prod(sizes[column] for column in table)
    counts = np.bincount(cells_of(bins, sizes, table), weights, cells)
    return np.asarray(counts / counts.sum())
