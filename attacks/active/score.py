"""How far what a malicious server read agrees with the truth."""

import numpy as np
from scipy.spatial import KDTree

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints

_EXACT = 1e-4  # in the inputs' units, where a number's range is 2: single precision's rounding
_LEFT_OVER = 0.1


def occurs_in(x: Floats, y: Ints, others_x: Floats, others_y: Ints) -> Bools:
    """Return which rows equal one of the others, in every input and in their class."""
    if not len(x) or not len(others_x):
        return np.zeros(len(x), bool)
    tree = KDTree(np.column_stack([others_x, others_y]))
    distances, _ = tree.query(np.column_stack([x, y]), p=np.inf, distance_upper_bound=_EXACT)
    return np.asarray(np.isfinite(distances))


def is_singled_out(share: float | None, honest: float | None) -> bool:
    """Return whether a trick showed nearly all of an update that an honest sum leaves hidden."""
    return share is not None and 1 - share <= _LEFT_OVER * (1 - (honest or 0))


def recovered(aggregate: Doubles, update: Floats) -> float:
    """Return the share of a region's update that some multiple of the aggregate explains."""
    own = update.astype(np.float64)
    scale = float(aggregate @ aggregate) * float(own @ own)
    return float(aggregate @ own) ** 2 / scale if scale else 0.0
