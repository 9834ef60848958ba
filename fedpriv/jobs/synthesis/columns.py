"""A column as the generator knows it: narrow cells, which are gathered into a few bins.

Tables of several columns are measured and modelled by bins. Within its bin, a value is drawn from
the column's own histogram, whatever the row's other values.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles
from fedpriv.core.rows import Columns
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets.encoding import OTHER
from fedpriv.queries.cells import Axis, CategoryAxis, NumberAxis, RegionAxis

Values = NDArray[Any]  # as in `Columns`; a region is its position among the names, then "(other)"
_SAMPLES = 1000  # that stand for a bin


class Span(Frozen):
    """The values that a number or a date can have."""

    low: float
    high: float
    decimals: int


class BinnedColumn(Frozen):
    name: str
    cells: Axis
    span: Span | None = None
    counts: tuple[float, ...]  # of each cell, with most of the noise removed; all are above 0
    bins: tuple[int, ...]  # of each cell

    @property
    def size(self) -> int:
        return max(self.bins) + 1

    @property
    def axis(self) -> Axis:
        """The axis whose cells are the bins."""
        cells, bins = self.cells, np.array(self.bins)
        if self.size == cells.size:
            return cells
        if isinstance(cells, CategoryAxis):
            return CategoryAxis(column=cells.column, size=self.size, groups=self.bins)
        if isinstance(cells, RegionAxis):
            own = zip(cells.names, self.bins, strict=False)
            return RegionAxis(names=tuple(n for n, at in own if at < self.size - 1), others=True)
        starts_a_bin = np.diff(bins[: len(cells.cuts) + 1]) > 0
        return cells.replace(cuts=np.array(cells.cuts)[starts_a_bin].tolist())

    def values(self, bins: NDArray[Any], random: np.random.Generator) -> Values:
        """Return a value from each of these bins. A bin's values follow its histogram closely."""
        cells, counts = np.zeros(len(bins), np.int16), np.array(self.counts)
        for number in range(self.size):
            rows, own = np.flatnonzero(bins == number), np.flatnonzero(np.equal(self.bins, number))
            places = (random.permutation(len(rows)) + random.random()) / max(len(rows), 1)
            ends = np.cumsum(counts[own])
            cells[rows] = own[np.searchsorted(ends[:-1], places * ends[-1], side="right")]
        if not (self.span and isinstance(self.cells, NumberAxis)):
            return cells
        first, number_of = steps_in_cells(self.cells, self.span)
        steps = first[cells] + np.floor(random.random(len(cells)) * number_of[cells])
        return np.asarray(np.clip(steps / 10.0**self.span.decimals, self.span.low, self.span.high))

    def samples(self) -> Columns:
        """Return equally many values from every bin, bin after bin."""
        bins = np.repeat(np.arange(self.size), _SAMPLES)
        return as_rows([self], {self.name: self.values(bins, np.random.default_rng(0))})

    def by_bin(self, of_samples: NDArray[Any]) -> Doubles:
        """Return each bin's mean of something that was worked out for `samples`."""
        return np.asarray(of_samples.reshape(self.size, _SAMPLES, *of_samples.shape[1:]).mean(1))


def as_rows(columns: Sequence[BinnedColumn], values: Mapping[str, Values]) -> Columns:
    """Return the columns' values in the form that queries read."""
    for column in columns:
        if isinstance(column.cells, RegionAxis):
            return Columns(values, (*column.cells.names, OTHER), values[column.name])
    return Columns(values, (OTHER,), np.zeros(len(values[columns[0].name]), np.int16))


def steps_in_cells(axis: NumberAxis, span: Span) -> tuple[Doubles, Doubles]:
    """Return each cell's lowest value and its number of values, in units of the last decimal.

    Both are NaN for the cell of missing values.
    """
    ends = [first_step(each, span.decimals) for each in (span.low, *axis.cuts)]
    ends.append(first_step(math.nextafter(span.high, math.inf), span.decimals))
    missing = [math.nan] * axis.missing
    return np.array([*ends[:-1], *missing]), np.array([*np.diff(ends), *missing])


def first_step(value: float, decimals: int) -> float:
    """Return the least whole number that, with so many decimals, is at least `value`."""
    scale = 10.0**decimals
    nearest = float(round(value * scale))
    return nearest + (nearest / scale < value)
