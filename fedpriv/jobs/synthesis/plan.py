"""A question for synthetic rows made concrete: its columns' cells, its budget and its queries."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedpriv.core.arrays import Bools
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.schema import Category, Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.synthesis.allocation import Aims, emphasis_for
from fedpriv.jobs.synthesis.binning import STANDS_OUT, Grid, binned, grid_of
from fedpriv.jobs.synthesis.columns import BinnedColumn
from fedpriv.jobs.synthesis.generator import Gap, Generator, Step
from fedpriv.jobs.synthesis.measurements import NoisyTable
from fedpriv.jobs.synthesis.question import SynthesisQuestion
from fedpriv.jobs.synthesis.rules import column_of
from fedpriv.jobs.tables.filters import position_among
from fedpriv.jobs.tables.plan import MOST_SHARED_DRAWS
from fedpriv.queries import cells as limits
from fedpriv.queries.cells import Axis, Layout, NumberAxis, NumberFilter, RegionAxis, RegionFilter
from fedpriv.queries.residuals import Axes

# Parts of μ². The histograms take more, the more of the columns have many cells.
_FOR_HISTOGRAMS, _FOR_LONG_HISTOGRAMS, FOR_SCREENING, _FOR_THE_ROW_COUNT = 0.01, 0.12, 0.3, 0.005
_SHORT_HISTOGRAM = 0.05  # its part, against that of a long one
_LEAST_BANDS, _MOST_BANDS, _MOST_LABELS = 6, 24, 64  # the bins of a number, and of a category
_MOST_CELLS_OF_PAIRS, _MOST_CELLS_OF_A_KEPT_TABLE = 400_000, 40_000
_TRIAL_ROWS = 100


@dataclass(frozen=True)
class Request:
    """One query's tables."""

    layout: Layout
    part: float  # of μ²


class SynthesisPlan:
    def __init__(self, question: SynthesisQuestion, schema: Schema, respondents: Respondents):
        self.question, self.schema, self.respondents = question, schema, respondents
        self.never, at = question.never, question.columns.index
        self.grids = [self._grid(name) for name in question.columns]
        target = None if question.target is None else at(question.target)
        judged = tuple(tuple(map(at, table)) for table in question.judged)
        keep = judged if question.keep else ()
        self.aims = Aims(target, keep, checked=judged if question.tolerance else keep)
        is_long = [grid.cells.size > self._most_bins(grid, _MOST_LABELS) for grid in self.grids]
        for_histograms = _FOR_HISTOGRAMS + _FOR_LONG_HISTOGRAMS * math.sqrt(np.mean(is_long))
        parts: dict[Axes, float] = {
            (c,): 1 if long else _SHORT_HISTOGRAM for c, long in enumerate(is_long)
        }
        axes = [grid.cells for grid in self.grids]
        self.histograms = requests_for(axes, parts, for_histograms, question.weighted)
        # With weights, the tables do not tell how many rows there are.
        everyone = Request(Layout(axes=(), tables=((),)), _FOR_THE_ROW_COUNT)
        self.row_count = [everyone] * question.weighted
        self.for_the_rest = 1 - for_histograms - FOR_SCREENING
        self.for_the_rest -= _FOR_THE_ROW_COUNT * question.weighted
        self._refuse_impossible_rules()

    def binned(self, tables: Mapping[Axes, NoisyTable], stddev: float) -> tuple[BinnedColumn, ...]:
        """Return the columns with their bins. `stddev` is the noise of a count with all of μ."""
        rows = max(float(tables[()].counts), 1)
        # A cell of a pair should have more rows than noise.
        noise_of_a_pair = stddev * len(self.grids) / 2
        bands = round(np.clip(math.sqrt(rows / noise_of_a_pair), _LEAST_BANDS, _MOST_BANDS))
        most = self._most_that_fit()
        return tuple(
            binned(
                grid,
                tables[at,].counts,
                math.sqrt(tables[at,].variance),
                self._most_bins(grid, most, bands),
                least=4 * noise_of_a_pair,
            )
            for at, grid in enumerate(self.grids)
        )

    def gaps(self, columns: Sequence[BinnedColumn]) -> list[Gap]:
        """Return the combinations of bins that are ruled out as a whole."""
        gaps, samples = [], {}
        for rule in self.never:
            meets: dict[int, Bools] = {}
            for condition in rule:
                at = self.question.columns.index(column_of(condition, self.question.region_column))
                if at not in samples:
                    samples[at] = columns[at].samples()
                meets[at] = condition.keeps(samples[at]) & meets.get(at, True)
            gap = {
                at: tuple(np.flatnonzero(columns[at].by_bin(own) == 1).tolist())
                for at, own in meets.items()
            }
            gaps += [gap] * all(gap.values())
        return gaps

    def empty_bins(
        self, columns: Sequence[BinnedColumn], tables: Mapping[Axes, NoisyTable]
    ) -> list[Gap]:
        """Rule out "other" and "missing" where their count may be nothing but noise."""
        return [
            {at: (number,)}
            for at, column in enumerate(columns)
            for number in self._spare_bins(column)
            if tables[at,].counts[number] < STANDS_OUT * math.sqrt(tables[at,].variance)
        ]

    def _spare_bins(self, column: BinnedColumn) -> list[int]:
        """Return the bins that hold only "other" or "missing", which may well have no rows."""
        if isinstance(column.cells, RegionAxis):
            usual = len(column.cells.names)
        elif isinstance(feature := find_feature(self.schema, column.name), Category):
            usual = len(feature.categories)
        else:
            usual = column.cells.size - feature.missing
        return sorted(set(column.bins[usual:]) - set(column.bins[:usual]))

    def _grid(self, name: str) -> Grid:
        conditions = [each for rule in self.never for each in rule]
        if name != self.question.region_column:
            own = [c for c in conditions if isinstance(c, NumberFilter) and c.column == name]
            return grid_of(find_feature(self.schema, name), own)
        shown, has_others = self.respondents.shown, self.respondents.has_others
        for condition in conditions:
            if isinstance(condition, RegionFilter) and not has_others:
                for region in condition.names:
                    position_among(shown, region, name)
        return Grid(name, RegionAxis(names=shown, others=has_others or not shown))

    @staticmethod
    def _most_bins(grid: Grid, most: int, bands: int = _MOST_BANDS) -> int:
        return min(most, bands) if isinstance(grid.cells, NumberAxis) else most

    def _most_that_fit(self) -> int:
        """Return the most bins that a column may have, so that pairs have few enough cells."""
        allowed = _MOST_CELLS_OF_PAIRS
        if self.respondents.colluders:
            allowed = min(allowed, MOST_SHARED_DRAWS // len(self.respondents.asked))
        for most in range(_MOST_LABELS, _LEAST_BANDS, -1):
            sizes = [min(grid.cells.size, self._most_bins(grid, most)) for grid in self.grids]
            kept = [math.prod(sizes[column] for column in table) for table in self.aims.keep]
            cells = sum(kept) + sum(a * b for a, b in combinations(sizes, 2))
            if cells <= allowed and max(kept, default=0) <= _MOST_CELLS_OF_A_KEPT_TABLE:
                return most
        return _LEAST_BANDS

    def _refuse_impossible_rules(self) -> None:
        """Draw a few rows from a generator that knows only the rules."""
        if not self.never:
            return
        columns = tuple(
            BinnedColumn(
                name=grid.name,
                cells=grid.cells,
                span=grid.span,
                counts=(1.0,) * grid.cells.size,
                bins=tuple(range(grid.cells.size)),
            )
            for grid in self.grids
        )
        gaps = self.gaps(columns)
        steps = [
            Step(
                column=at,
                terms=((),),
                effects=(0.0,) * column.size,
                gaps=tuple(gap for gap in gaps if max(gap) == at),
            )
            for at, column in enumerate(columns)
        ]
        Generator(columns=columns, steps=tuple(steps), never=self.never).draw(_TRIAL_ROWS, 0)


def requests_for(
    axes: Sequence[Axis], parts: Mapping[Axes, float], budget: float, weighted: bool
) -> list[Request]:
    """Return queries that measure the tables, with `budget` divided in proportion to `parts`."""
    sizes, requests = [axis.size for axis in axes], []
    for tables in _batches(list(parts), sizes):
        columns = sorted({column for table in tables for column in table})
        own = np.array([parts[table] for table in tables])
        emphasis = np.maximum(emphasis_for(own, tables, sizes), limits.LEAST_EMPHASIS)
        layout = Layout(
            axes=tuple(axes[column] for column in columns),
            tables=tuple(tuple(map(columns.index, table)) for table in tables),
            weighted=weighted,
            emphasis=tuple(float(f"{each:.3g}") for each in emphasis),
        )
        requests.append(Request(layout, budget * own.sum() / sum(parts.values())))
    return requests


def _batches(tables: Sequence[Axes], sizes: Sequence[int]) -> Iterator[list[Axes]]:
    """Divide the tables among as few queries as the limits of one allow."""
    half = limits.MOST_COLUMNS // 2
    batch, columns, cells = list[Axes](), set[int](), 0
    for table in sorted(tables, key=lambda each: (sorted({c // half for c in each}), each)):
        own = math.prod(sizes[column] for column in table)
        if batch and (
            len(batch) == limits.MOST_TABLES
            or len(columns.union(table)) > limits.MOST_COLUMNS
            or cells + own > limits.MOST_CELLS
        ):
            yield batch
            batch, columns, cells = [], set(), 0
        batch.append(table)
        columns, cells = columns.union(table), cells + own
    yield batch
