"""How far a binned model lets its regions differ, judged from their noisy counts of the target.

The counting round counts the target in each region. Regions that differ no more than the noise and
their own samples explain get small inputs. Their offsets then learn slowly and stay near 0, which
is the national model. That is empirical Bayes, and post-processing.

A stored model's weights depend on the constants here, so they must never change.
"""

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.core.recipe import RegionTerms

# How far the regions' true means may lie apart, in standard deviations of the target, and how
# likely each is beforehand.
_SPREADS = np.array([0, 0.03, 0.06, 0.12, 0.25, 0.5])
_PRIOR = np.array([0.4, 0.12, 0.12, 0.12, 0.12, 0.12])
_LEAST_RELIABILITY = 0.1  # regions with equal means may still differ among like people
_LARGEST_SCALE = 1.6  # larger inputs would take too much of the clip norm from the features
_TRAINING_NOISE = 0.5  # in an offset, as a fraction of the noise in the region's counts


def offset_scale(terms: RegionTerms, table: Doubles, stddev: float, target: Doubles) -> float:
    """Return the factor on the regions' inputs.

    The training then learns about that part of each offset which is expected to be real.

    Args:
        terms: The model's regions.
        table: (region, cell): noisy fractions of all rows.
        stddev: Of the noise in each cell.
        target: The fraction of all rows in each of the target's bins.
    """
    rows, cells = np.array(terms.rows, np.float64)[:, None], terms.cells
    sizes = np.maximum(table.sum(axis=1, keepdims=True), max(stddev, 1e-9))
    national = np.clip(table.sum(axis=0) / sizes.sum(), 1e-3, 1 - 1e-3)
    variance = national * (1 - national)  # of one row's part in a cell
    if terms.continuous:
        places = (np.arange(len(target)) + 0.5) / len(target)
        variance = np.full(cells, target @ (places - target @ places) ** 2 + 1e-6)
    # From here on, in units of that variance.
    gaps = (table - national * table.sum(axis=1, keepdims=True)) ** 2 / sizes**2 / variance
    noise = (stddev / sizes) ** 2 * (1 - 2 * national + cells * national**2) / variance
    real = _SPREADS[:, None, None] ** 2
    expected = real + noise + 1 / rows
    # A region's gaps add up to 0, so one cell's says nothing new.
    evidence = -0.5 * (1 - 1 / cells) * (np.log(expected) + gaps / expected).sum(axis=(1, 2))
    posterior = _PRIOR * np.exp(evidence - evidence.max())
    reliability = (real / (real + _TRAINING_NOISE**2 * noise + 1 / rows)).mean(axis=(1, 2))
    wanted = np.clip(posterior @ reliability / posterior.sum(), _LEAST_RELIABILITY, 0.999)
    # Stopping early acts as a ridge penalty does: of an offset, it leaves p / (1 + p), where p is
    # the pace times the squared factor.
    return float(np.sqrt(min(wanted / (1 - wanted) / terms.pace, _LARGEST_SCALE**2)))
