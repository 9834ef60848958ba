"""Where a column's numbers lie, from noisy histograms on public grids.

A first histogram, of orders of magnitude, finds them among all numbers. Further ones zoom in on
a centre, and the last counts rows by their distance from it. A cell is taken to have rows only if
its count stands out from the noise, so no single row sets an end.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.datasets.drafting.selector import Selector

_BASE = 4.0
_POWERS = np.arange(-15, 26)  # of _BASE: from 1e-9 to 1e15
_FOR_MAGNITUDES = 0.4  # of a column's budget
# In standard deviations of the noise: what each cell of a run must hold, and the run beyond that.
_PER_CELL, _BEYOND_CHANCE = 1.3, 3.8
_ZOOM_CELLS, _CROWDED = 16, 0.6
_SIGNAL_IN_A_ZOOM = 20  # all the rows, in standard deviations
_CHEAPEST_ZOOM, _DEAREST_ZOOM, _LEFT_FOR_THE_ENDS = 0.01, 0.1, 0.3
_ROWS_FOR_FINE_CELLS = 80  # in standard deviations; with fewer, each cell is twice the last
_LARGEST_LINEAR = 300  # a smaller range, such as of ages or hours, never gets a log scale
_ENDS_OF_FEW = np.array([1, 30, 1e6, 1e12])
_DAYS_IN_A_YEAR = 365.25
_MOST_TIMES_THE_MEAN = 12


@dataclass(frozen=True)
class Extent:
    """A noisy description of a column's numbers."""

    rows: float
    low: float
    high: float
    whole: bool = True
    zeros: float = 0.0  # rows that are exactly 0
    median: float = 0.0  # of the others


def rough_extent(values: Doubles, rows: Ints, selector: Selector) -> Extent | None:
    """Return the orders of magnitude that many rows have, or None if there are none.

    Args:
        values: The column's distinct numbers.
        rows: How many rows have each.
        selector: The budget for this column's numbers.
    """
    power = np.log(np.maximum(np.abs(values), 1e-300)) / math.log(_BASE)
    place = np.floor(power + 1e-9).clip(_POWERS[0], _POWERS[-1]).astype(np.int64) - _POWERS[0]
    # A line of cells each for positive and negative, whole and fractional numbers. Zero comes last.
    line = 2 * (values < 0) + (values % 1 > 0)
    cell = np.where(values == 0, 4 * len(_POWERS), line * len(_POWERS) + place)
    noisy = selector.counts(_tally(cell, rows, 4 * len(_POWERS) + 1), _FOR_MAGNITUDES)
    stddev = selector.stddev(_FOR_MAGNITUDES)
    zeros = float(noisy[-1]) if noisy[-1] > _BEYOND_CHANCE * stddev else 0.0
    lines = noisy[:-1].reshape(4, -1)
    lines[::2, _POWERS < 0] = 0  # no whole number is that small
    kept = np.zeros_like(lines)
    for counts, own in zip(lines, kept, strict=True):
        run = _fullest_run(counts, _PER_CELL * stddev)
        if (counts[run] - _PER_CELL * stddev).sum() > _BEYOND_CHANCE * stddev:
            own[run] = counts[run].clip(0)
    if not kept.any():
        return Extent(zeros, 0.0, 0.0, zeros=zeros) if zeros else None
    # Chance fills a cell now and then, and mostly one far above the real numbers.
    largest = np.flatnonzero(kept[kept.sum(axis=1).argmax()])[-1]
    for own in kept:
        own *= own[: largest + 3].any()
    positive, negative = kept[:2].sum(axis=0), kept[2:].sum(axis=0)
    sizes = _BASE ** np.append(_POWERS, _POWERS[-1] + 1)
    edges, counts = np.append(-sizes[::-1], sizes), np.concatenate([negative[::-1], [0], positive])
    first, last = np.flatnonzero(counts)[[0, -1]]
    low, high = float(edges[first]), float(edges[last + 1])
    return Extent(
        rows=float(counts.sum()) + zeros,
        low=min(low, 0.0) if zeros else low,
        high=max(high, 0.0) if zeros else high,
        whole=not kept[1::2].any(),
        zeros=zeros,
        median=_median(edges, counts),
    )


def rough_dates(days: Doubles, rows: Ints, selector: Selector) -> Extent | None:
    """Return the decades in which many rows lie, in days since 1970, or None if there are none."""
    edges = (np.arange(1800, 2201, 10, dtype=np.float64) - 1970) * _DAYS_IN_A_YEAR
    counts = _histogram(days, rows, edges, selector, _FOR_MAGNITUDES)[1:-1]
    stddev = selector.stddev(_FOR_MAGNITUDES)
    run = _fullest_run(counts, _PER_CELL * stddev)
    if (counts[run] - _PER_CELL * stddev).sum() <= _BEYOND_CHANCE * stddev:
        return None
    return Extent(float(counts[run].sum()), float(edges[run.start]), float(edges[run.stop]))


def date_range(days: Doubles, rows: Ints, rough: Extent, selector: Selector) -> tuple[float, float]:
    """Return the first and last day of a period that holds nearly all rows."""
    decade = 10 * _DAYS_IN_A_YEAR
    window = rough.low - decade, rough.high + decade
    centre, step = _centre(days, rows, rough, (rough.low, rough.high), selector)
    low, high, _ = _ends(days, rows, rough, centre, step, window, selector)
    return low, high


def number_range(
    values: Doubles, rows: Ints, rough: Extent, selector: Selector
) -> tuple[float, float, bool]:
    """Return a range that holds nearly all rows, and whether a log scale suits it.

    It is empty if nearly all rows are 0. It spends all that `selector` has left.
    """
    values, rows = values[values != 0], rows[values != 0]
    if rough.low == rough.high:  # nearly all rows are 0, and the others too few for a fine grid
        edges: Doubles = np.array([0, *_ENDS_OF_FEW[:-1] + 0.5])
        noisy = _histogram(values, rows, edges, selector, selector.left)
        high = _ENDS_OF_FEW[noisy[1:] > 2.5 * selector.stddev(1 - _FOR_MAGNITUDES)].max(initial=0)
        return 0.0, float(high), high > _LARGEST_LINEAR
    # The rough ends may have missed a thin tail.
    low = rough.low * _BASE if rough.low < 0 else rough.low / _BASE
    high = rough.high * _BASE if rough.high > 0 else rough.high / _BASE
    centre, step = rough.median, (high - low) / 2**10
    if rough.low >= 0 or rough.high <= 0:
        near = sorted((rough.median / _BASE, rough.median * _BASE))
        centre, step = _centre(values, rows, rough, (near[0], near[1]), selector)
    low, high, median = _ends(values, rows, rough, centre, step, (low, high), selector)
    if rough.zeros:
        low, high = min(low, 0.0), max(high, 0.0)
    log = low >= 0 and high > max(_LARGEST_LINEAR, 4 * low) and median - low < 0.15 * (high - low)
    return (*_rounded_outwards(low, high, rough.whole, log), log)


def weight_cap(weights: Doubles, rows: Ints, rough: Extent, selector: Selector) -> float:
    """Return a cap that leaves about 99 weights in 100 as they are."""
    steps = np.arange(round(2 * math.log2(rough.median)) - 4, 2 * math.log2(rough.high) + 3)
    edges, stddev = 2.0 ** (steps / 2), selector.stddev(selector.left)
    # A cell holds its upper edge, so that weights of exactly 1 get a cap of 1.
    cell = np.searchsorted(edges[:-1], weights)
    noisy = selector.counts(_tally(cell, rows, len(edges)), selector.left)
    counts = np.where(noisy > 2.5 * stddev, noisy, 0.0) + 1e-9
    cap = edges[np.searchsorted(counts.cumsum(), 0.99 * counts.sum())]
    # A row counts as its weight over the cap, so a high cap wastes most rows.
    return float(f"{min(cap, _MOST_TIMES_THE_MEAN * np.average(edges, weights=counts)):.3g}")


def _centre(
    values: Doubles, rows: Ints, rough: Extent, window: tuple[float, float], selector: Selector
) -> tuple[float, float]:
    """Return a point among the numbers, and a distance that is small beside their spread.

    It zooms in while most rows crowd into two cells, as years do. A crowd shows through much
    noise, so a zoom is cheap.
    """
    (low, high), total = window, rough.rows - rough.zeros
    needed = (_SIGNAL_IN_A_ZOOM * selector.stddev() / total) ** 2
    fraction = min(max(needed, _CHEAPEST_ZOOM), _DEAREST_ZOOM)
    while selector.left - fraction >= _LEFT_FOR_THE_ENDS:
        edges = np.linspace(low, high, _ZOOM_CELLS + 1)
        counts = _histogram(values, rows, edges, selector, fraction)[1:-1]
        pairs = counts[:-1] + counts[1:]
        low, high = edges[pairs.argmax()], edges[pairs.argmax() + 2]
        finest = 4 if rough.whole else 1e-9 * abs(low)
        if pairs.max() < _CROWDED * total or high - low <= finest:
            break
    return float(low + high) / 2, float(high - low) / 4


def _ends(
    values: Doubles,
    rows: Ints,
    rough: Extent,
    centre: float,
    step: float,
    window: tuple[float, float],
    selector: Selector,
) -> tuple[float, float, float]:
    """Return the numbers' two ends and their median, from cells that widen away from `centre`."""
    stddev = selector.stddev(selector.left)
    # Each cell must hold enough rows to be seen, so fewer rows get wider cells.
    ratio = 2 ** min(max(_ROWS_FOR_FINE_CELLS * stddev / (rough.rows - rough.zeros), 0.25), 1)
    radius = max(window[1] - centre, centre - window[0], step)
    distances = step * ratio ** np.arange(math.ceil(math.log(radius / step, ratio)) + 1)
    if rough.whole:  # each edge lies between two whole numbers
        centre, distances = round(centre), np.floor(distances) + 0.5
    edges = np.unique(np.append(centre - distances, centre + distances))
    first = max(int(np.searchsorted(edges, window[0], "right")) - 1, 0)
    edges = edges[first : max(int(np.searchsorted(edges, window[1])), first + 1) + 1]
    counts = _histogram(values, rows, edges[1:-1], selector, selector.left)
    middle = min(max(int(np.searchsorted(edges, centre)) - 1, 0), len(counts) - 1)
    margin = int(ratio == 2)  # with so few rows, the last cell that shows is seldom the last
    start = max(middle - _occupied(counts[middle::-1], stddev) - margin, 0)
    stop = min(middle + _occupied(counts[middle:], stddev) + margin + 1, len(counts))
    median = _median(edges[start : stop + 1], counts[start:stop].clip(1e-9))
    low, high = max(edges[start], window[0]), min(edges[stop], window[1])
    if rough.whole:
        low, high = math.ceil(low), math.floor(high)
    return float(low), float(high), median


def _occupied(counts: Doubles, stddev: float) -> int:
    """Return the place of the last cell that has rows, in cells that lead away from the centre."""
    run = _fullest_run(counts, stddev)
    stands_out = (counts[run] - stddev).sum() > 2.5 * stddev
    clear = np.flatnonzero(counts > _BEYOND_CHANCE * stddev)
    return int(clear.max(initial=run.stop - 1 if stands_out else 0))


def _histogram(
    values: Doubles, rows: Ints, edges: Doubles, selector: Selector, fraction: float
) -> Doubles:
    """Return the noisy rows below the edges, between each two, and above them."""
    cell = np.searchsorted(edges, values, "right")
    return selector.counts(_tally(cell, rows, len(edges) + 1), fraction)


def _tally(cell: Ints, rows: Ints, cells: int) -> Ints:
    return np.bincount(cell, rows, cells).astype(np.int64)


def _fullest_run(counts: Doubles, per_cell: float) -> slice:
    """Return the adjacent cells with the most rows, after `per_cell` is taken off each."""
    totals = np.append(0, np.cumsum(counts - per_cell))
    stop = int((totals[1:] - np.minimum.accumulate(totals)[:-1]).argmax()) + 1
    return slice(int(totals[:stop].argmin()), stop)


def _median(edges: Doubles, counts: Doubles) -> float:
    below = np.append(0, np.cumsum(counts))
    return float(np.interp(below[-1] / 2, below, edges))


def _rounded_outwards(low: float, high: float, whole: bool, log: bool) -> tuple[float, float]:
    high = max(high, low + whole)
    step = max(10.0 ** math.floor(math.log10(high - low) - 1), float(whole))
    # On a log scale a coarse step would drag a low end of 9,000 down to 0.
    low_step = min(step, 10.0 ** math.floor(math.log10(max(low, 1)))) if log else step
    ends = math.floor(low / low_step) * low_step, math.ceil(high / step) * step
    return float(f"{ends[0]:.15g}"), float(f"{ends[1]:.15g}")
