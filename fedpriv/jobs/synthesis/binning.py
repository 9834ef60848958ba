"""Choosing a column's cells from the schema, and then its bins from their noisy counts."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.projection import nearest_parts
from fedpriv.datasets.schema import Category, Date, Feature, Number
from fedpriv.jobs.synthesis.columns import BinnedColumn, Span, first_step, steps_in_cells
from fedpriv.jobs.tables.bands import round_cuts, value_of
from fedpriv.queries.cells import (
    Amount,
    Axis,
    CategoryAxis,
    NumberAxis,
    NumberFilter,
    RegionAxis,
    category_labels,
)

_CELLS = 120  # about as many as a number has, unless it has fewer values
_MOST_FIXED_CUTS = 40
_SIGNIFICANT_DIGITS = 5  # of the range of a number that need not be whole
_BEND = 0.25  # the usual second difference of a smooth histogram's logarithm
STANDS_OUT = 3.0  # standard deviations
_LEAST_COUNT = 1e-6
# A stretch of so many cells shows rows if its sum is 3.5 standard deviations, and a whole tail if
# its sum is 2. Beyond those, each cell has at most this fraction of the one before.
_STRETCHES, _ROWS_IN_A_STRETCH, _ROWS_IN_A_TAIL, _FADING = (1, 2, 4, 8, 16, 32), 3.5, 2.0, 0.8


@dataclass(frozen=True)
class Grid:
    """A column's cells, which are public."""

    name: str
    cells: Axis
    span: Span | None = None
    log: bool = False
    fixed_cuts: tuple[float, ...] = ()  # which no bin may straddle
    usual_cuts: tuple[float, ...] = ()  # those of the study's tables


def grid_of(feature: Feature, conditions: Sequence[NumberFilter]) -> Grid:
    """Return the cells of a column. Each of the conditions on it holds for a whole cell or none."""
    if isinstance(feature, Category):
        axis = CategoryAxis(column=feature.name, size=len(category_labels(feature)))
        return Grid(feature.name, axis)
    span, log = _span(feature), isinstance(feature, Number) and feature.scale == "log"
    fixed = [cut for each in conditions for cut in _cuts_of(each)]
    if len(_on_steps(fixed, span)) > _MOST_FIXED_CUTS:
        raise FedprivError(
            f"What is ruled out cuts {feature.name} at more than {_MOST_FIXED_CUTS} values.",
            "Use fewer limits, or make it a category.",
        )
    # Many rows may have just 0, or an end of the range.
    heaps = [0, _above(0), _above(span.low), span.high]
    usual = _on_steps(round_cuts(feature), span)
    cuts = _on_steps([*_even_cuts(span, log), *heaps, *fixed, *usual], span)
    cells = NumberAxis.from_dict({"column": feature.name, "cuts": cuts, "missing": feature.missing})
    return Grid(feature.name, cells, span, log, _on_steps(fixed, span), usual)


def binned(grid: Grid, noisy: Doubles, stddev: float, most: int, least: float) -> BinnedColumn:
    """Return the column with about `most` bins at most.

    Args:
        grid: Its cells.
        noisy: Their counts.
        stddev: The noise on each of those.
        most: How many bins it may have.
        least: The rows that make a bin of numbers worth splitting.
    """
    if isinstance(grid.cells, NumberAxis):
        present = len(grid.cells.cuts) + 1
        counts = np.r_[_smoothed(grid, noisy[:present], stddev), noisy[present:]]
        counts = np.maximum(counts, _LEAST_COUNT)
        bins = _bands(grid, counts[:present], most, least)
        bins = np.r_[bins, np.full(len(noisy) - present, bins[-1] + 1)]
    else:
        bins = _groups(grid.cells, noisy, stddev, most)
        shared = np.bincount(bins)[bins] > 1
        counts = np.maximum(noisy, _LEAST_COUNT)
        if shared.any():
            counts[shared] = nearest_parts(noisy[shared], max(noisy[shared].sum(), stddev))
            counts = np.maximum(counts, _LEAST_COUNT)
    return BinnedColumn(
        name=grid.name,
        cells=grid.cells,
        span=grid.span,
        counts=tuple(counts.tolist()),
        bins=tuple(bins.tolist()),
    )


def _span(feature: Number | Date) -> Span:
    low, high = value_of(feature, feature.min), value_of(feature, feature.max)
    decimals = 0
    if isinstance(feature, Number) and not (feature.whole and math.ceil(low) <= high):
        width = min(high - low, 100) if feature.scale == "log" else high - low
        decimals = max(_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(width)), 2)
    digits = math.ceil(math.log10(max(abs(low), abs(high))))
    return Span(low=low, high=high, decimals=min(decimals, sys.float_info.dig - digits))


def _above(value: float) -> float:
    return math.nextafter(value, math.inf)


def _cuts_of(condition: NumberFilter) -> list[float]:
    below = condition.values if condition.comparison in ("<", ">=", "=", "!=") else ()
    above = condition.values if condition.comparison not in ("<", ">=") else ()
    return [*below, *map(_above, above)]


def _even_cuts(span: Span, log: bool) -> list[float]:
    """Return round values that are about evenly spread on the column's scale."""
    if log and span.high - span.low > _CELLS * 10.0**-span.decimals:
        scale = Amount(column="", low=span.low, high=span.high, log=True)
        digits = 2 if span.high > 4 * span.low else 3
        return [float(f"{cut:.{digits}g}") for cut in scale.at_place(np.linspace(0, 1, _CELLS))]
    power = 10.0 ** math.floor(math.log10((span.high - span.low) / _CELLS))
    step = next(
        power * m for m in (1, 2, 5, 10, 20) if (span.high - span.low) / m <= _CELLS * power
    )
    multiples = range(math.floor(span.low / step), math.ceil(span.high / step) + 1)
    return [float(f"{multiple * step:.15g}") for multiple in multiples]


def _on_steps(cuts: Sequence[float], span: Span) -> tuple[float, ...]:
    """Move cuts up to values that can be drawn, and keep those that leave no cell without one."""
    lowest, scale = first_step(span.low, span.decimals), 10.0**span.decimals
    steps = {first_step(cut, span.decimals) for cut in cuts if span.low < cut <= span.high}
    return tuple(sorted({at / scale for at in steps if at > lowest and at / scale <= span.high}))


def _smoothed(grid: Grid, noisy: Doubles, stddev: float) -> Doubles:
    """Return a smooth histogram, but for the cells that stand out from it.

    Its logarithm bends little, and it dies away towards an end where the counts are only noise.
    """
    assert grid.span and isinstance(grid.cells, NumberAxis)
    if len(noisy) < 4:
        return noisy
    first, number_of = (each[: len(noisy)] for each in steps_in_cells(grid.cells, grid.span))
    sizes = np.abs(first + number_of / 2) / 10.0**grid.span.decimals
    widths = np.maximum(number_of, 1) / (1 + sizes if grid.log else 1)
    bends = np.diff(np.eye(len(noisy)), 2, axis=0) / _BEND
    scaled = noisy / stddev

    def heights(logarithms: Doubles) -> Doubles:
        return np.asarray(widths * np.exp(np.minimum(logarithms, 100)))

    # The loss grows slowly, so that a heap in one cell does not lift its neighbours.
    nearby = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(scaled, 2, "edge"), 5), 1)
    found = least_squares(
        lambda x: np.r_[heights(x) - scaled, bends @ x],
        np.log(np.maximum(nearby, 0.5) / np.maximum(widths, np.median(widths))),
        lambda x: np.vstack([np.diag(heights(x)), bends]),
        loss="cauchy",
        f_scale=STANDS_OUT,
        max_nfev=25,
    )
    smooth = heights(found.x)
    counts = np.where(np.abs(scaled - smooth) > STANDS_OUT, scaled, smooth)
    return stddev * _faded(_faded(counts, scaled)[::-1], scaled[::-1])[::-1]


def _faded(counts: Doubles, noisy: Doubles) -> Doubles:
    """Let the counts fade after the last cells that show rows. Both are in standard deviations.

    No count is below 0, so noise alone would leave rows all over a generous range, and move the
    mean far. The last cell is judged by itself, as it holds the values that were clipped.
    """
    starts, running = np.arange(len(noisy) - 1), np.r_[0, np.cumsum(noisy[:-1])]

    def score(length: int) -> Doubles:
        ends = np.minimum(starts + length, len(starts))
        return np.asarray((running[ends] - running[starts]) / np.sqrt(ends - starts))

    seen = np.flatnonzero(np.max([score(each) for each in _STRETCHES], 0) > _ROWS_IN_A_STRETCH)
    if not len(seen):
        return counts
    last, of_the_tail = seen[-1], score(len(starts))
    while last + 1 < len(starts) and of_the_tail[last + 1] > _ROWS_IN_A_TAIL:
        last += 1
    limits = np.full(len(counts), np.inf)
    first = np.clip(counts[last], 0, _ROWS_IN_A_STRETCH)  # a fuller cell would have been seen
    limits[last + 1 :] = first * _FADING ** np.arange(1, len(counts) - last)
    if noisy[-1] > STANDS_OUT:
        limits[-1] = np.inf
    return np.asarray(np.minimum(counts, limits))


def _bands(grid: Grid, counts: Doubles, most: int, least: float) -> Ints:
    """Split the fullest bin again and again, at a usual cut if one lies near its middle."""
    assert isinstance(grid.cells, NumberAxis)
    if len(counts) <= most:
        return np.arange(len(counts))
    cuts = np.array([-np.inf, *grid.cells.cuts])  # where each cell starts
    starts, is_usual = np.isin(cuts, grid.fixed_cuts), np.isin(cuts, grid.usual_cuts)
    while starts.sum() + 1 < most:
        bins = np.cumsum(starts)
        rows = np.bincount(bins, counts) * (np.bincount(bins) > 1)
        if rows.max() <= (least if starts.any() else 0):
            break
        own = np.flatnonzero(bins == rows.argmax())
        off_centre = np.abs(np.cumsum(counts[own])[:-1] / rows.max() - 0.5)
        starts[own[1 + np.argmin(off_centre - 0.25 * is_usual[own[1:]])]] = True
    return np.cumsum(starts)


def _groups(cells: Axis, noisy: Doubles, stddev: float, most: int) -> Ints:
    """Give each label a bin. If they are too many, the rarest share the last one."""
    if len(noisy) <= most:
        return np.arange(len(noisy))
    is_own = np.zeros(len(noisy), np.bool_)
    is_own[np.argsort(-noisy)[: most - 1]] = True
    is_own &= noisy > STANDS_OUT * stddev
    if isinstance(cells, RegionAxis) and cells.others:
        is_own[-1] = False
    return np.where(is_own, np.cumsum(is_own) - 1, is_own.sum())
