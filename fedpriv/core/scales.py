"""The log-like scale of a skewed number. Unlike the logarithm, it takes 0 and negative numbers."""

import numpy as np
from numpy.typing import ArrayLike

from fedpriv.core.arrays import Doubles


def warped(numbers: ArrayLike, log: bool = True) -> Doubles:
    """Return the numbers on that scale, or as they are unless `log`."""
    plain = np.asarray(numbers, np.float64)
    return np.sign(plain) * np.log1p(np.abs(plain)) if log else plain


def unwarped(values: ArrayLike, log: bool = True) -> Doubles:
    """Return the numbers that `warped` turns into these values."""
    plain = np.asarray(values, np.float64)
    return np.asarray(np.sign(plain) * np.expm1(np.abs(plain))) if log else plain
