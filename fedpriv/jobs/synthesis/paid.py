"""Tables that a study has already paid for, as sums over the generator's bins."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from fedpriv.core.arrays import Doubles
from fedpriv.datasets.schema import fold
from fedpriv.jobs.synthesis.columns import BinnedColumn
from fedpriv.jobs.synthesis.measurements import Answer, NoisySums, NoisyTable, with_margins
from fedpriv.queries.cells import Axis, Filter, Layout, RegionAxis, RegionFilter
from fedpriv.queries.measures import COUNT_SCALE, SUM_SCALE, Histograms, Sums
from fedpriv.queries.residuals import Axes

_MOST_CELLS = 20_000  # of the generator's bins, in the columns that one table reads
# A band may cut through a bin, and an amount varies within one. The generator cannot tell where in
# its bin a row lies, so it reproduces such a sum only to about this fraction.
_WITHIN_BINS = 0.003
_LACKING = -1  # the position of a column that the rows do not have


def pooled_total(own: NoisyTable, answers: Sequence[Answer]) -> NoisyTable:
    """Return the count of all rows, with what earlier tables of all rows say of it."""
    for answer in answers:
        layout = answer.query.layout
        if not (layout.filters or layout.amount) and isinstance(answer.query.measure, Sums):
            variance = layout.residual_plan().variance(()) * answer.stddev**2
            own = own.pooled_with(NoisyTable((), np.array(answer.total), variance))
    return own


class PaidTables:
    """Reads earlier answers as far as they are about these columns."""

    def __init__(self, columns: Sequence[BinnedColumn]) -> None:
        self._columns, self._samples = columns, [each.samples() for each in columns]

    def read(self, answers: Sequence[Answer]) -> tuple[list[NoisySums], int]:
        """Return what the answers say, and in how many tables they say something."""
        found, used = list[NoisySums](), set[object]()
        for answer in answers:
            layout, measure = answer.query.layout, answer.query.measure
            for number, table in enumerate(layout.tables):
                if self._factors(layout, self._known(layout, table)):
                    used.add((layout, number))
                if isinstance(measure, Histograms):
                    found += self._of_histograms(answer, measure, number)
            if isinstance(measure, Sums):
                # A table's margins are what its earlier columns are fitted to.
                for margin in with_margins(self._known(layout, each) for each in layout.tables):
                    found += self._of_sums(answer, measure, margin)
        return found, len(used)

    def _known(self, layout: Layout, table: Axes) -> Axes:
        """Return the table without the columns that the rows lack."""
        return tuple(sorted(at for at in table if self._position(layout.axes[at]) != _LACKING))

    def _of_sums(self, answer: Answer, measure: Sums, table: Axes) -> Iterator[NoisySums]:
        layout = answer.query.layout
        if not (factors := self._factors(layout, table)):
            return
        plan, parts = layout.residual_plan(), [(1.0, factors)]
        if amount := layout.amount:
            at = self._named(amount.column)
            numbers = np.clip(self._samples[at].values[amount.column], amount.low, amount.high)
            is_total = measure.statistic == "total"
            values = numbers / amount.largest if is_total else 2 * amount.fraction(numbers) - 1
            summed = factors | {at: factors[at] * np.nan_to_num(values)[:, None]}
            parts = [(1.0, summed)] if is_total else [(COUNT_SCALE, factors), (SUM_SCALE, summed)]
        for (scale, own), measured in zip(parts, np.split(answer.values, len(parts)), strict=True):
            variance = plan.residual_variance(table) * (answer.stddev / scale) ** 2
            values = plan.estimate(measured, table).ravel() / scale
            yield self._noisy_sums(list(own), self._weights(own), values, variance)

    def _of_histograms(self, answer: Answer, bins: Histograms, number: int) -> Iterator[NoisySums]:
        """A quantile was found from histograms of the amount, each cell's with its own window."""
        layout = answer.query.layout
        table, cells = layout.tables[number], layout.spans()[number]
        if not (layout.amount and (factors := self._factors(layout, table))):
            return
        at, scale = self._named(layout.amount.column), Histograms.scale(layout)
        places = layout.amount.place(np.nan_to_num(self._samples[at].values[layout.amount.column]))
        ends, blocks = np.cumsum([0, *(np.array(bins.bins) + 2)]), []
        if ends[cells.stop] - ends[cells.start] > _MOST_CELLS:
            return
        shape = [own.shape[1] for own in factors.values()]
        for cell in range(cells.start, cells.stop):
            where = np.unravel_index(cell - cells.start, shape)
            own = {c: each[:, [i]] for (c, each), i in zip(factors.items(), where, strict=True)}
            within = np.ceil((places - bins.starts[cell]) / bins.widths[cell] * bins.bins[cell])
            position = np.clip(within, 0, bins.bins[cell] + 1)
            own[at] = own[at] * (position[:, None] == np.arange(bins.bins[cell] + 2))
            blocks.append(self._weights(own))
        values = answer.values[ends[cells.start] : ends[cells.stop]] / scale
        weights = sparse.vstack(blocks, format="csr")
        yield self._noisy_sums(list(factors), weights, values, (answer.stddev / scale) ** 2)

    def _factors(self, layout: Layout, table: Axes) -> dict[int, Doubles] | None:
        """Return for each column that is read (sample, cell): whether the sample counts there.

        A column that is only filtered or summed has one cell. None if the rows lack a column.
        """
        axes = [layout.axes[each] for each in table]
        places = [self._position(each) for each in (*axes, *layout.filters)]
        if layout.amount:
            places.append(self._named(layout.amount.column))
        if _LACKING in places:
            return None
        read = list(dict.fromkeys(places))
        if math.prod(self._columns[at].size for at in read) > _MOST_CELLS:
            return None
        factors: dict[int, Doubles] = {at: np.ones((len(self._samples[at]), 1)) for at in read}
        for axis, at in zip(axes, read, strict=False):
            factors[at] = axis.positions(self._samples[at])[:, None] == np.arange(axis.size)
        for condition, at in zip(layout.filters, places[len(axes) :], strict=False):
            factors[at] = factors[at] * condition.keeps(self._samples[at])[:, None]
        if layout.amount:
            numbers = self._samples[places[-1]].values[layout.amount.column]
            factors[places[-1]] = factors[places[-1]] * ~np.isnan(numbers)[:, None]
        return factors

    def _weights(self, factors: dict[int, Doubles]) -> sparse.csr_array:
        by_bin = [sparse.csr_array(self._columns[c].by_bin(own).T) for c, own in factors.items()]
        return reduce(lambda a, b: sparse.kron(a, b, format="csr"), by_bin).astype(np.float64)

    def _noisy_sums(
        self, columns: Sequence[int], weights: sparse.csr_array, values: Doubles, variance: float
    ) -> NoisySums:
        inexact = _WITHIN_BINS * values * (not np.isin(weights.data, (0, 1)).all())
        return NoisySums(tuple(columns), weights, values, variance + inexact**2)

    def _position(self, part: Axis | Filter) -> int:
        """Return the column that an axis or a filter reads, if the rows have all that it needs."""
        if not isinstance(part, RegionAxis | RegionFilter):
            return self._named(part.column)
        for at, column in enumerate(self._columns):
            if isinstance(own := column.cells, RegionAxis):
                return at if set(map(fold, part.names)) <= set(map(fold, own.names)) else _LACKING
        return _LACKING

    def _named(self, name: str) -> int:
        return next((at for at, each in enumerate(self._columns) if each.name == name), _LACKING)
