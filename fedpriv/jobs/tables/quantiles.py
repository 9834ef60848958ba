"""Medians and other quantiles, from noisy histograms that close in on them.

The first histogram covers the public range. Each later one covers, cell by cell, the window in
which the one before has left the quantile. The interval is read from the last.
"""

import math

import numpy as np

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.jobs.tables.estimators import Estimator, Intervals, Measured, Z
from fedpriv.jobs.tables.plan import TablePlan
from fedpriv.jobs.tables.ratios import WIDEST_USEFUL
from fedpriv.queries.measures import MOST_BINS, Histograms

USUAL_BINS = 16
_FEWEST_BINS = 8
_WINDOW_Z = 3.0  # a window misses the quantile about once in 400 times
_NARROWEST_WINDOW = 1e-9
# Bins are made to hold about so many rows, in standard deviations of a rank's error.
_ROWS_IN_A_BIN = 0.5
# Rows may all lie at one end of their bin. So an interval ends inside a bin only if that holds
# fewer than this, in the same unit, and else takes in the whole bin.
_FULLEST_SPLIT_BIN = 1.5
# Definitions of a quantile differ by up to a row. With this variance, an interval holds them all.
_ONE_ROW = 1 / Z**2
_ROUNDING = 1e-13  # of a place on the amount's scale


class Ranks:
    """How far each edge of each cell's histogram lies from the quantile, counted in rows.

    Arrays are (cell, edge). A cell with fewer bins than the most repeats its last edge.
    """

    def __init__(self, measured: Measured, scale: float, level: float) -> None:
        histograms = measured.measure
        assert isinstance(histograms, Histograms)
        bins, bin_variance = np.array(histograms.bins), (measured.stddev / scale) ** 2
        edge = np.minimum(np.arange(bins.max() + 1), bins[:, None])
        starts, widths = np.array(histograms.starts), np.array(histograms.widths)
        self.places = starts[:, None] + edge * (widths / bins)[:, None]
        running = np.concatenate([[0], np.cumsum(measured.values / scale)])
        first = np.cumsum(bins + 2) - (bins + 2)
        self.rows = running[first + bins + 2] - running[first]
        self.rows_stddev = np.sqrt((bins + 2) * bin_variance)
        up_to_edge = running[first[:, None] + edge + 1] - running[first, None]
        self.excess = up_to_edge - level * self.rows[:, None]  # 0 at the quantile
        bins_below, bins_above = edge + 1, bins[:, None] + 1 - edge
        self.variance = bin_variance * (bins_below * (1 - level) ** 2 + bins_above * level**2)

    def bounds(self, z: float, squares: Doubles, split: float) -> tuple[Doubles, Doubles]:
        """Return the places between which lie all edges that are within z errors of the quantile.

        A bin with more rows than `split` errors is never split.
        """
        error = np.sqrt(self.variance + squares[:, None])
        low = _first_reach(self.places, self.excess, error, z, split)
        high = _first_reach(self.places[:, ::-1], -self.excess[:, ::-1], error[:, ::-1], z, split)
        return np.minimum(low, high), np.maximum(low, high)

    def estimate(self) -> Doubles:
        """Return where the excess passes 0, once it is sorted so that it does so only once."""
        rising, no_error = np.sort(self.excess, axis=1), np.ones_like(self.excess)
        return _first_reach(self.places, rising, no_error, 0, math.inf)


class Quantiles(Estimator):
    def __init__(self, plan: TablePlan) -> None:
        super().__init__(plan)
        self._level, self._scale = plan.question.level or 0.5, Histograms.scale(plan.layout)
        self._ranks: list[Ranks] = []
        self._regions: set[tuple[str, ...]] = set()

    def next_measure(self, stddev: float) -> Histograms:
        cells = self.layout.cells
        if not self._ranks:
            return Histograms(starts=(0,) * cells, widths=(1,) * cells, bins=(USUAL_BINS,) * cells)
        ranks = self._ranks[-1]
        # The sampling variance is not yet measured. It is largest if everyone has the most weight.
        squares = np.maximum(ranks.rows, 0) * self._level * (1 - self._level)
        squares *= self.plan.schema.rows_per_person * self.layout.weighted
        low, high = self._bounds(_WINDOW_Z, squares + _ONE_ROW, split=0)
        inside = (ranks.places >= low[:, None]) & (ranks.places <= high[:, None])
        highest = np.max(ranks.excess, axis=1, where=inside, initial=0)
        lowest = np.min(ranks.excess, axis=1, where=inside, initial=0)
        return Histograms(
            starts=tuple(low.tolist()),
            widths=tuple(np.maximum(high - low, _NARROWEST_WINDOW).tolist()),
            bins=tuple(_bins_for(highest - lowest, stddev / self._scale).tolist()),
        )

    def take(self, measured: Measured) -> None:
        self._ranks.append(Ranks(measured, self._scale, self._level))
        self._regions.add(tuple(sorted(measured.regions)))

    def centres(self) -> Doubles:
        return np.asarray(np.clip(self._ranks[-1].estimate(), 0, 1))

    def sizes(self) -> Doubles:
        return np.asarray(np.maximum(self._ranks[-1].rows, 0))

    def intervals(self, squares: Doubles) -> Intervals:
        amount, number, ranks = self.layout.amount, self.plan.number, self._ranks[-1]
        assert amount is not None and number is not None
        squares = squares if self.layout.weighted else squares + _ONE_ROW
        start, end = self._bounds(Z, squares, _FULLEST_SPLIT_BIN)
        usable = ranks.rows > Z * ranks.rows_stddev
        start, end = np.where(usable, start, 0), np.where(usable, end, 1)
        low, high = amount.at_place(start - _ROUNDING), amount.at_place(end + _ROUNDING)
        estimate = amount.at_place(self.centres())
        if number.whole:
            # Without a whole number between them, the ends change places and take in the nearest.
            low, high = np.sort([np.ceil(low), np.floor(high)], axis=0)
            estimate = np.round(estimate)
        estimate = np.where(usable, np.clip(estimate, low, high), np.nan)
        return Intervals(estimate, low, high, end - start > WIDEST_USEFUL)

    def _bounds(self, z: float, squares: Doubles, split: float) -> tuple[Doubles, Doubles]:
        """Return the last histogram's bounds, and the range's ends where its window is in doubt."""
        ranks = self._ranks[-1]
        low, high = ranks.bounds(z, squares, split)
        error = np.sqrt(ranks.variance + squares[:, None])
        # A window holds the quantile unless the answers deny it. But if it was found with other
        # regions' rows, they must confirm it.
        allowed = Z if len(self._regions) == 1 else -z
        low = np.where(ranks.excess[:, 0] > allowed * error[:, 0], 0, low)
        high = np.where(-ranks.excess[:, -1] > allowed * error[:, -1], 1, high)
        return np.clip(low, 0, 1), np.clip(high, 0, 1)


def _bins_for(rows: Doubles, stddev: float) -> Ints:
    """Return the bins for windows with so many rows. Each bin adds noise to every rank.

    With n bins, a rank's error is about stddev * √n / 2, and a bin holds rows / n.
    """
    wanted = (2 * rows / (_ROWS_IN_A_BIN * max(stddev, 1e-9))) ** (2 / 3)
    return np.clip(wanted, _FEWEST_BINS, MOST_BINS).astype(np.int64)


def _first_reach(
    places: Doubles, excess: Doubles, error: Doubles, z: float, split: float
) -> Doubles:
    """Return for each cell where the excess first comes within z errors of 0, from below."""
    gap, cell = excess + z * error, np.arange(len(places))
    reached = gap >= 0
    after = reached.argmax(axis=1)
    before = np.maximum(after - 1, 0)
    rise = gap[cell, after] - gap[cell, before]
    fraction = np.divide(-gap[cell, before], rise, out=np.zeros(len(cell)), where=rise > 0)
    fraction[rise > split * error[cell, after]] = 0
    found = places[cell, before] + fraction * (places[cell, after] - places[cell, before])
    return np.where(reached.any(axis=1), found, places[:, -1])
