"""95% intervals of a fraction. Unlike in SciPy's binomtest, a count need not be whole."""

import math

import numpy as np
from scipy.special import betaincinv

from fedpriv.core.arrays import Doubles
from fedpriv.core.result import Estimate, Interval


def share_interval(share: float, count: float) -> Interval:
    """Return Clopper and Pearson's interval, which never covers less than 95%."""
    hits, misses = share * count, (1 - share) * count
    return float(lowest_rate(hits, count)), 1 - float(lowest_rate(misses, count))


def lowest_rate(hits: Doubles | float, count: float) -> Doubles:
    """Return the lower end of `share_interval`."""
    return np.where(hits > 0, betaincinv(hits, count - hits + 1, 0.025), 0.0)


def wilson(share: float, count: float) -> Estimate:
    """Return a share of so many rows, with Wilson's interval, which covers 95% on average."""
    pull = 1.96**2 / count
    middle, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (middle - reach) / (1 + pull), (middle + reach) / (1 + pull)
    return Estimate(share, max(low, 0), min(high, 1))
