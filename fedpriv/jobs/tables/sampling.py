"""The sampling variance of weighted figures, from noisy sums of squares.

One cell's sum is too noisy to use as it is. So each is drawn towards what the table's other cells
suggest for its size, the further the noisier it is (empirical Bayes).
"""

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.tables.estimators import Measured
from fedpriv.queries.cells import Layout
from fedpriv.queries.measures import BAND_TOPS, Squares

# A band is taken for empty unless it stands so far above the noise, in all cells or in any one.
_SEEN_IN_ALL, _SEEN_IN_ONE = 1.0, 3.5
_LEAST_VARIETY = 0.5  # by which cells of one size are taken to differ, as a fraction


def sums_of_squares(
    measured: Measured, layout: Layout, rows_per_person: int, sizes: Doubles
) -> Doubles:
    """Return each cell's sum of squares. `sizes` is what those are roughly proportional to."""
    assert isinstance(measured.measure, Squares)
    scale = measured.measure.scale(layout, rows_per_person)
    bands, stddev = measured.values.reshape(-1, len(BAND_TOPS)) / scale, measured.stddev / scale
    tables = [_of_a_table(bands[span], stddev, sizes[span]) for span in layout.spans()]
    return np.concatenate(tables) * rows_per_person**2


def _of_a_table(bands: Doubles, stddev: float, sizes: Doubles) -> Doubles:
    """Add up the bands, from the highest that holds anyone."""
    direction = sizes + 1e-9
    direction /= np.linalg.norm(direction)
    total, seen = np.zeros(len(bands)), False
    for top, noisy in zip(BAND_TOPS, bands.T, strict=True):
        pooled = float(noisy @ direction)  # has the same noise as one cell
        seen = seen or pooled > _SEEN_IN_ALL * stddev or noisy.max() > _SEEN_IN_ONE * stddev
        if seen:
            total += top * _shrunk(noisy, max(pooled, 0) * direction, stddev)
    return total


def _shrunk(noisy: Doubles, expected: Doubles, stddev: float) -> Doubles:
    """Return a weighted mean of what was measured and what was expected."""
    surplus = np.sum((noisy - expected) ** 2 - stddev**2)
    variety = max(_LEAST_VARIETY**2, surplus / max(np.sum(expected**2), stddev**2, 1e-9))
    # A sum of a few people also varies by chance, like a count. And one far off is believed.
    prior_variance = variety * expected**2 + expected
    prior_variance += np.maximum((noisy - expected) ** 2 - (_SEEN_IN_ONE * stddev) ** 2, 0)
    trust = prior_variance / np.maximum(prior_variance + stddev**2, 1e-300)
    return np.asarray(np.maximum(expected + trust * (noisy - expected), 0))
