"""What a reader can tell from published tables: their figures, and the counts behind them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from fedpriv.attacks.study.membership import Evidence, by_cell
from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.rows import Columns
from fedpriv.jobs.tables.estimators import Z
from fedpriv.jobs.tables.figures import Figures
from fedpriv.jobs.tables.plan import TablePlan
from fedpriv.queries.cells import Layout, PlacedRows
from fedpriv.queries.measures import COUNT_SCALE, MOST_BINS, SUM_SCALE, Histograms

UNKNOWN = 1e12  # the variance of a figure that is not given


@dataclass(frozen=True)
class SeenTables:
    """One question's tables. Each array has the cells of one table after another.

    Counts are in rows of the largest weight, and amounts are on the scale that the query sums.
    """

    plan: TablePlan
    figure: Doubles  # NaN where none is given
    variance: Doubles  # of the noise in each of the question's noisy sums
    counts: Doubles  # NaN where they cannot be told
    count_variance: Doubles
    hidden: Bools  # cells that are left out for having fewer than `hidden_below` rows
    hidden_below: int = 0

    @classmethod
    def published(cls, plan: TablePlan, mu: float, tables: Sequence[Figures]) -> Self:
        """Read tables that one curator has answered with this μ."""
        figure, low, high = (_flat(plan, tables, key) for key in ("estimate", "low", "high"))
        noise = plan.stddev(mu, plan.figure_rounds[-1], 1) ** 2
        variance = noise * _by_table(plan.layout, map(plan.residuals.variance, plan.layout.tables))
        counts, count_variance = np.full(len(figure), np.nan), variance
        statistic = plan.question.statistic
        if statistic == "count":
            counts = figure
        elif statistic == "quantile":  # a rank adds up the bins on one side of it
            variance = np.full(
                len(figure), noise * MOST_BINS / 8 / Histograms.scale(plan.layout) ** 2
            )
        elif statistic in ("share", "mean") and not plan.question.weighted:
            # A ratio's interval is its noise over its count, so it gives that count away.
            end = np.where(high < 1, high, np.where(low > 0, low, np.nan))
            if statistic == "share":
                counts = (
                    figure * Z * _share_error(plan, noise, variance, end) / np.abs(end - figure)
                )
            else:
                counts = Z * np.sqrt(_mean_variance(variance, end)) / np.abs(end - figure)
                count_variance = variance / COUNT_SCALE**2
        return cls(plan, figure, variance, counts, count_variance, np.zeros(len(figure), np.bool_))

    @classmethod
    def exact(cls, plan: TablePlan, tables: Sequence[Figures], counts: Doubles) -> Self:
        """Read tables without noise. A share or a mean gives its count away as a noisy one does."""
        statistic, none = plan.question.statistic, np.zeros(len(counts))
        figure = counts if statistic == "count" else _flat(plan, tables, "estimate")
        if statistic in ("mean", "quantile"):
            figure = np.where(counts > 0, figure, np.nan)
        is_told = statistic == "count" or (
            statistic in ("share", "mean") and not plan.question.weighted
        )
        return cls(plan, figure, none, counts if is_told else none * np.nan, none, none > 0)

    def hiding(self, rows_in_cells: Doubles, below: int) -> Self:
        """Return the tables without the cells that have fewer rows than `below`."""
        hidden = rows_in_cells < below
        figure, counts = (np.where(hidden, np.nan, each) for each in (self.figure, self.counts))
        return replace(self, figure=figure, counts=counts, hidden=hidden, hidden_below=below)

    def evidence(self) -> list[Evidence]:
        statistic, has_counts = self.plan.question.statistic, not np.isnan(self.counts).all()
        if statistic == "count" or (statistic == "share" and has_counts):
            return [_Counts(self)]
        return [_Figures(self), *([_Counts(self)] if has_counts else [])]


def cells_of(placed: PlacedRows) -> Ints:
    """Return (row, table): where each row lies among the cells of all the tables."""
    layout = placed.layout
    starts = [span.start for span in layout.spans()]
    return np.asarray(np.column_stack([placed.cell(table) for table in layout.tables]) + starts)


def tabulated(layout: Layout, rows: Columns, weighted: bool = True) -> Doubles:
    """Return the exact count in each cell."""
    placed = PlacedRows(layout, rows)
    weight = placed.weight if weighted else placed.weight > 0
    counts = (np.bincount(placed.cell(t), weight, layout.cells_of(t)) for t in layout.tables)
    return np.concatenate(list(counts), dtype=np.float64)


class _OfTables(Evidence):
    def __init__(self, seen: SeenTables) -> None:
        self.seen, self.layout = seen, seen.plan.layout

    def covers(self, rows: Columns) -> Bools:
        return PlacedRows(self.layout, rows).weight > 0

    def influence(self, rows: Columns) -> sparse.csr_array:
        placed = PlacedRows(self.layout, rows)
        cells = cells_of(placed)
        values = placed.weight[:, None] * self._values(placed, cells)
        return by_cell(cells, values, self.layout.cells)

    def rules_out(self, rows: Columns) -> Bools:
        seen, placed = self.seen, PlacedRows(self.layout, rows)
        has_no_figure = np.isnan(seen.figure) & ~seen.hidden
        is_empty = (seen.variance == 0) & ((seen.counts == 0) | has_no_figure)
        return np.asarray(is_empty[cells_of(placed)].any(axis=1) & (placed.weight > 0))

    def _values(self, placed: PlacedRows, cells: Ints) -> Doubles:
        """Return what a row of the largest weight adds to its cell of each table."""
        return np.ones(cells.shape)


class _Counts(_OfTables):
    def sums(self, expected: Doubles) -> tuple[Doubles, Doubles]:
        seen, is_known = self.seen, ~np.isnan(self.seen.counts)
        # All that a hidden cell says is that it holds few rows.
        most = max(seen.hidden_below - 1, 0)
        guessed = np.where(seen.hidden, np.minimum(expected, most), expected)
        doubt = np.where(seen.hidden, most**2 / 12, UNKNOWN)
        return np.where(is_known, seen.counts, guessed), np.where(
            is_known, seen.count_variance, doubt
        )


class _Figures(_OfTables):
    """Totals and weighted shares are sums. At a mean or a quantile, the rows' pulls add up to 0."""

    def given(self, reference: Columns, scale: float) -> Evidence:
        """The rows that tie with a quantile may lie on either side of it, which acts as noise."""
        if (seen := self.seen).plan.question.statistic != "quantile":
            return self
        placed = PlacedRows(self.layout, reference)
        cells = cells_of(placed)
        tied = placed.weight[:, None] * (placed.numbers[:, None] == seen.figure[cells])
        ties = scale * np.bincount(cells.ravel(), tied.ravel(), self.layout.cells)
        return _Figures(replace(seen, variance=seen.variance + ties**2 / 12))

    def sums(self, expected: Doubles) -> tuple[Doubles, Doubles]:
        seen, statistic = self.seen, self.seen.plan.question.statistic
        observed, variance = np.zeros(len(expected)), seen.variance
        if statistic == "total":
            observed = seen.figure
        elif statistic == "share":
            observed = seen.figure * _of_groups(self.layout, expected)
        elif statistic == "mean":
            variance = _mean_variance(variance, seen.figure)
        is_given = ~np.isnan(seen.figure)
        return np.where(is_given, observed, expected), np.where(is_given, variance, UNKNOWN)

    def _values(self, placed: PlacedRows, cells: Ints) -> Doubles:
        question, amount = self.seen.plan.question, self.layout.amount
        if amount is None:
            return np.ones(cells.shape)
        numbers, figures = placed.numbers[:, None], self.seen.figure[cells]
        if question.statistic == "total":
            return np.broadcast_to(numbers / amount.largest, cells.shape)
        if question.statistic == "mean":
            return np.asarray(np.nan_to_num(amount.fraction(numbers) - figures))
        below = (1 + np.sign(figures - numbers)) / 2
        return np.asarray(np.nan_to_num(below - (question.level or 0.5)))


def _flat(plan: TablePlan, tables: Sequence[Figures], key: str) -> Doubles:
    values = np.concatenate([np.array(getattr(table, key), np.float64) for table in tables])
    statistic, amount = plan.question.statistic, plan.layout.amount
    if statistic in ("count", "total"):
        return np.asarray(values / plan.weight_cap / (amount.largest if amount else 1))
    return amount.fraction(values) if amount and statistic == "mean" else values


def _by_table(layout: Layout, values: Iterable[float]) -> Doubles:
    return np.repeat(list(values), [layout.cells_of(table) for table in layout.tables])


def _of_groups(layout: Layout, cells: Doubles) -> Doubles:
    """Return for each cell the sum over its table's last column."""
    sizes = (layout.sizes[table[-1]] for table in layout.tables)
    pairs = zip(layout.spans(), sizes, strict=True)
    return np.concatenate([cells[at].reshape(-1, n).sum(axis=1).repeat(n) for at, n in pairs])


def _mean_variance(variance: Doubles, mean: Doubles) -> Doubles:
    """Return the noise's variance in the sum of the rows' distances from `mean`."""
    return variance * ((0.5 - mean) ** 2 / COUNT_SCALE**2 + 0.25 / SUM_SCALE**2)


def _share_error(plan: TablePlan, noise: float, variance: Doubles, share: Doubles) -> Doubles:
    """Return the noise's standard deviation in a cell's count less `share` times its group's."""
    layout = plan.layout
    of_group = noise * _by_table(
        layout, map(plan.residuals.variance, (t[:-1] for t in layout.tables))
    )
    cells_in_group = _of_groups(layout, np.ones(layout.cells))
    return np.sqrt(variance + of_group * share * (share - 2 / cells_in_group))
