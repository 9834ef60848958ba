"""How far what a malicious server read agrees with the truth."""

import numpy as np
from scipy.spatial import KDTree

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints

_EXACT = 1e-4  # in the inputs' units, where a number's range is 2: single precision's rounding
SINGLED_OUT = 0.9  # from this `part_of_sum` on


def occurs_in(x: Floats, y: Ints, others_x: Floats, others_y: Ints) -> Bools:
    """Return which rows equal one of the others, in every input and in their class."""
    if not len(x) or not len(others_x):
        return np.zeros(len(x), bool)
    tree = KDTree(np.column_stack([others_x, others_y]))
    distances, _ = tree.query(np.column_stack([x, y]), p=np.inf, distance_upper_bound=_EXACT)
    return np.asarray(np.isfinite(distances))


def part_of_sum(aggregate: Doubles, term: Doubles) -> float:
    """Return a term's squared length, over that plus the squared length of all the rest."""
    own, rest = (float(np.square(each).sum()) for each in (term, aggregate - term))
    return own / (own + rest) if own else 0.0
