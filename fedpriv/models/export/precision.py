"""Whether a column's numbers enter the graph as float32, or need float64."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedpriv.datasets.encoding import Block

_LARGEST_WHOLE = 2**24  # up to here, float32 has every whole number
_COARSEST_STEP = 2e-5  # of the encoded range, from -1 to 1


def number_type(block: Block, codes: ArrayLike = ()) -> np.dtype[Any]:
    """Return float32, unless it would blur the range, or take one of its values for a code.

    From 20240101 to 20240131, for example, float32 has only every second day.
    """
    ends = np.array([block.low, block.high], np.float64)
    if block.whole and np.abs(ends).max() <= _LARGEST_WHOLE:
        return np.dtype(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        inwards = np.abs(np.spacing(ends.astype(np.float32))) * np.array([1, -1])
        steps = np.abs(block.scale(ends + inwards) - block.scale(ends))
        low, high = ends.astype(np.float32)
        rounded = np.asarray(codes, np.float64).astype(np.float32)
    blurred = (low <= rounded) & (rounded <= high) & (np.abs(rounded) > _LARGEST_WHOLE)
    exact_enough = (steps <= _COARSEST_STEP).all() and not blurred.any()
    return np.dtype(np.float32 if exact_enough else np.float64)
