"""From the regions' answers to noisy tables of the question's columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.rounds import answered
from fedpriv.jobs.synthesis.question import SynthesisQuestion
from fedpriv.jobs.synthesis.result import MeasuredTable
from fedpriv.queries.cells import RegionAxis
from fedpriv.queries.query import GaussianSum
from fedpriv.queries.residuals import Axes
from fedpriv.queries.tables import UNIT, TablesQuery
from fedpriv.store.rounds import SavedRound

LEAST_STDDEV = 0.01  # so that answers without noise can be weighed too
_MISSES = 0.05  # how often some count may lie outside its margin


@dataclass(frozen=True)
class Answer:
    """The sum of the regions' answers to one query."""

    query: TablesQuery
    values: Doubles
    stddev: float
    regions: frozenset[str]

    @staticmethod
    def of(finished: SavedRound) -> "Answer":
        queries = answered(finished)
        assert isinstance(queries[0], TablesQuery)
        stddev = max(GaussianSum.stddev_of_total(queries) / UNIT, LEAST_STDDEV)
        values = np.asarray(finished.total, np.float64) / UNIT
        return Answer(queries[0], values, stddev, frozenset(finished.weights))

    @property
    def total(self) -> float:
        """The count of all rows, in an answer of counts."""
        return float(self.query.layout.residual_plan().estimate(self.values, ()))


@dataclass(frozen=True)
class NoisyTable:
    columns: Axes  # rising
    counts: Doubles  # with a dimension for each column
    variance: float  # of the noise on what these columns show only together

    def pooled_with(self, other: "NoisyTable") -> "NoisyTable":
        """Return the average of two measurements, each weighed by its precision."""
        part = self.variance / (self.variance + other.variance)
        counts = self.counts + part * (other.counts - self.counts)
        return NoisyTable(self.columns, counts, part * other.variance)


@dataclass(frozen=True)
class NoisySums:
    """Weighted sums over the cells of a table."""

    columns: Axes
    weights: sparse.csr_array  # (sum, cell), with the last column changing fastest
    values: Doubles
    variances: Doubles


def with_margins(tables: Iterable[Axes]) -> list[Axes]:
    """Return the tables, and all that can be had by adding one up over some of its columns."""
    found = {
        margin
        for table in tables
        for count in range(len(table) + 1)
        for margin in combinations(table, count)
    }
    return sorted(found, key=lambda table: (len(table), table))


def pooled(answers: Sequence[Answer], question: SynthesisQuestion) -> dict[Axes, NoisyTable]:
    """Average the measurements of each table by their precision, for the last answer's regions."""
    found: dict[Axes, NoisyTable] = {}
    for answer in answers:
        left = 1.0  # of its rows
        if answer.regions != answers[-1].regions:
            left = float(np.clip(answers[-1].total / max(answer.total, 1), 0.1, 0.99))
        for table, _ in _tables(answer, question):
            doubt = (1 - left) ** 2 * float(np.mean(table.counts**2))  # which rows have gone?
            own = NoisyTable(table.columns, left * table.counts, table.variance + doubt)
            found[own.columns] = (
                own.pooled_with(found[own.columns]) if own.columns in found else own
            )
    return found


def most_precise(
    stages: Sequence[Sequence[Answer]], question: SynthesisQuestion, regions: frozenset[str]
) -> tuple[MeasuredTable, ...]:
    """Return each table's most precise measurement among those of just these regions.

    An average of two would not have normal noise, as the first decides the second's precision.
    The margins hold all together, by Bonferroni's inequality.
    """
    best: dict[Axes, MeasuredTable] = {}
    for stage in stages:
        tables = [found for a in stage if a.regions == regions for found in _tables(a, question)]
        cells = sum(table.counts.size for table, _ in tables)
        for table, stddev in tables:
            if table.columns and not (
                table.columns in best and best[table.columns].stddev < stddev
            ):
                best[table.columns] = MeasuredTable(
                    columns=table.columns,
                    counts=tuple(table.counts.flat),
                    stddev=stddev,
                    margin=-ndtri(_MISSES / len(stages) / cells / 2) * stddev,
                )
    return tuple(best[table] for table in sorted(best, key=lambda each: (len(each), each)))


def _tables(answer: Answer, question: SynthesisQuestion) -> Iterator[tuple[NoisyTable, float]]:
    """Yield the answer's tables and their margins, each with the noise on one of its cells."""
    layout = answer.query.layout
    names = [question.region_column if isinstance(a, RegionAxis) else a.column for a in layout.axes]
    plan, columns = layout.residual_plan(), list(map(question.columns.index, names))
    for table in with_margins(layout.tables):
        counts = plan.estimate(answer.values, table)
        variance = plan.residual_variance(table) * answer.stddev**2
        found = NoisyTable(tuple(columns[axis] for axis in table), counts, variance)
        yield found, plan.variance(table) ** 0.5 * answer.stddev
