"""Reading the columns' noisy histograms: how many rows there are, and where they lie."""

from collections.abc import Sequence

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.core.projection import nearest_parts

_CLEAR = 3.5  # standard deviations, above which a bin surely holds someone


def is_clear(counts: Doubles, stddev: float, stddevs: float = _CLEAR) -> np.ndarray:
    """Return which bins surely hold someone."""
    return counts > max(stddevs * stddev, 0.5)


def total(histograms: Sequence[Doubles]) -> float:
    """Return the number of rows. A histogram of fewer bins has less noise, and counts for more."""
    weights = [1 / len(each) for each in histograms]
    return float(np.average([each.sum() for each in histograms], weights=weights))


def of_labels(counts: Doubles, rows: float) -> Doubles:
    """Return the nearest counts that are not negative and add up to `rows`."""
    return nearest_parts(counts, rows)


def of_numbers(counts: Doubles, rows: float, stddev: float) -> Doubles:
    """Return counts without the noise in far bins, which would make a number's spread look huge.

    The rows that are then missing are put just beside the others.
    """
    if not len(clear := np.flatnonzero(is_clear(counts, stddev))):
        return of_labels(counts, rows)
    faint = np.flatnonzero(~is_clear(counts, stddev, 0.5))
    first = faint[faint < clear[0]].max(initial=-1) + 1
    end = faint[faint > clear[-1]].min(initial=len(counts))
    kept = np.zeros(len(counts))
    kept[first:end] = np.maximum(counts[first:end], 0)
    beside = [at for at in (first - 1, end) if 0 <= at < len(kept)]
    kept[beside] = max(rows - kept.sum(), 0) / max(len(beside), 1)
    return kept
