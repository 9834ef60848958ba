"""A column in a few cells, chosen from noisy counts of all regions together.

Few cells keep the noise small beside one region's counts.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.datasets.encoding import MISSING
from fedpriv.datasets.schema import Category, Date, Feature, Number
from fedpriv.jobs.tables.bands import round_cuts, shown
from fedpriv.queries.cells import CategoryAxis, NumberAxis, category_labels

ColumnAxis = CategoryAxis | NumberAxis

REST = "(a rarer label)"
_MOST_CODES = 20  # a whole number with no more values is taken for the codes of a category
_MOST_LABELS, _RARE = 6, 0.03  # beyond the two commonest, a rarer label gets no cell of its own
_BAND_LEVELS = (0.12, 0.35, 0.65, 0.88)  # an amount is cut at these quantiles
_ABOVE_ZERO = 1e-30
_DECADES = 5  # below the top of an amount's range, in which it may be cut


@dataclass(frozen=True)
class Cells:
    feature: Feature
    axis: ColumnAxis
    labels: tuple[str, ...]
    blank: tuple[int, ...]  # the cells of missing values, and an amount's 0
    codes: tuple[int, ...] = ()  # those that hold one label each, the commonest first

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def is_amount(self) -> bool:
        return not self.codes

    @property
    def filled(self) -> Bools:
        return ~np.isin(np.arange(self.axis.size), self.blank)

    def words(self, which: Bools) -> tuple[str, ...]:
        """Return the labels of some cells. An amount's bands are worded as one."""
        if isinstance(self.feature, Category) or self.codes:
            return tuple(compress(self.labels, which))
        assert isinstance(self.axis, NumberAxis)
        ends = [None, *self.axis.cuts, None]
        bands = np.flatnonzero(which)
        return (_band(self.feature, ends[bands[0]], ends[bands[-1] + 1]),)

    def halved(self, second_half: Bools) -> ColumnAxis:
        """Return the axis with two cells, of which the second has these cells."""
        return _grouped(self.axis, second_half[list(self.axis.groups) or slice(None)])


def fine_axis(feature: Feature) -> ColumnAxis:
    """Return the many cells in which a column is counted first. They follow from the schema."""
    if isinstance(feature, Category):
        return CategoryAxis(column=feature.name, size=len(category_labels(feature)))
    if _holds_codes(feature):
        assert isinstance(feature, Number)
        cuts = set(map(float, range(math.ceil(feature.min), math.floor(feature.max) + 2)))
    else:
        cuts = {*round_cuts(feature), *_magnitudes(feature), *_around_zero(feature)}
    return NumberAxis(column=feature.name, cuts=tuple(sorted(cuts)), missing=True)


def few_cells(feature: Feature, counts: Doubles) -> Cells:
    """Return a column's cells, from its noisy counts along `fine_axis`."""
    fine = fine_axis(feature)
    if isinstance(feature, Category):
        labels = category_labels(feature)
        # Where the schema has no cell for them, missing values are read as "other".
        blank = [len(labels) - 1] if feature.missing or feature.other else []
        return _of_labels(feature, labels, range(len(feature.categories)), blank, counts)
    assert isinstance(fine, NumberAxis)
    if not _holds_codes(feature):
        return _of_amount(feature, fine, counts)
    labels = ("", *(shown(feature, cut) for cut in fine.cuts), MISSING)
    return _of_labels(feature, labels, range(1, len(fine.cuts)), [len(labels) - 1], counts)


def _holds_codes(feature: Number | Date) -> bool:
    if isinstance(feature, Date) or not feature.whole:
        return False
    return 1 <= math.floor(feature.max) - math.ceil(feature.min) < _MOST_CODES


def _grouped(axis: ColumnAxis, cell_of_each: Iterable[int]) -> ColumnAxis:
    groups = tuple(map(int, cell_of_each))
    size = {"size": max(groups) + 1} if isinstance(axis, CategoryAxis) else {}
    return axis.replace(groups=groups, **size)


def _of_labels(
    feature: Feature, labels: Sequence[str], listed: range, blank: list[int], counts: Doubles
) -> Cells:
    """Give a cell to each common label, one to the missing values, and one to all the rest."""
    first = sorted(listed, key=lambda at: -counts[at])[:_MOST_LABELS]
    common = first[:2] + [at for at in first[2:] if counts[at] >= _RARE * counts.sum()]
    cell_of = {at: cell for cell, at in enumerate([*common, *blank])}
    axis = _grouped(
        fine_axis(feature), (cell_of.get(at, len(cell_of)) for at in range(len(labels)))
    )
    names = (*(labels[at] for at in cell_of), REST)[: axis.size]
    blank_cells = tuple(cell_of[at] for at in blank)
    return Cells(feature, axis, names, blank_cells, codes=tuple(range(len(common))))


def _magnitudes(feature: Number | Date) -> list[float]:
    """Return values of the series 1, 2, 5, 10 and so on, from far below the range to above it."""
    if isinstance(feature, Date) or feature.max <= 0:
        return []
    top = math.ceil(math.log10(feature.max))
    series = (
        first * 10.0**power for power in range(top - _DECADES, top + 1) for first in (1, 2, 5)
    )
    return [float(f"{cut:.1g}") for cut in series if feature.min / 5 <= cut <= 5 * feature.max]


def _around_zero(feature: Number | Date) -> tuple[float, ...]:
    """Return the cuts that give 0 a cell of its own, if the range has it."""
    if isinstance(feature, Date) or not feature.min <= 0 <= feature.max:
        return ()
    return (0.0, _ABOVE_ZERO) if feature.min < 0 else (_ABOVE_ZERO,)


def _of_amount(feature: Number | Date, fine: NumberAxis, counts: Doubles) -> Cells:
    zero, below = _around_zero(feature), counts[:-1].copy()
    if zero:
        below[fine.cuts.index(_ABOVE_ZERO)] = 0
    below = np.cumsum(below)
    nearest = (np.abs(below[:-1] - level * below[-1]).argmin() for level in _BAND_LEVELS)
    cuts = sorted({*zero, *(fine.cuts[at] for at in nearest if fine.cuts)})
    blank = (*([cuts.index(_ABOVE_ZERO)] if zero else []), len(cuts) + 1)
    labels = tuple(_band(feature, *ends) for ends in pairwise([None, *cuts, None]))
    return Cells(feature, fine.replace(cuts=cuts), (*labels, MISSING), blank)


def _band(feature: Number | Date, low: float | None, high: float | None) -> str:
    """Return the words for the values from `low` to under `high`. None is no end."""
    if high == _ABOVE_ZERO:
        return "0" if low == 0 or feature.min == 0 else "0 or less"
    before, after = ("before", "or later") if isinstance(feature, Date) else ("under", "or more")
    if high is None and low == _ABOVE_ZERO:
        return "above 0"
    if high is None:
        return "any" if low is None else f"{shown(feature, low)} {after}"
    end = f"{before} {shown(feature, high)}"
    if low is None:
        return end
    return f"above 0 and {end}" if low == _ABOVE_ZERO else f"{shown(feature, low)} to {end}"
