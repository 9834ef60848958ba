"""The nearest counts or shares to noisy ones that could be real."""

import numpy as np

from fedpriv.core.arrays import Doubles


def nearest_parts(estimates: Doubles, totals: Doubles | float) -> Doubles:
    """Return the nearest values that are not negative and have these totals over the last axis.

    All are lowered or raised by the same amount, and those that would fall below 0 stay there.
    """
    falling = -np.sort(-estimates, axis=-1)
    excess = falling.cumsum(axis=-1) - np.asarray(totals)[..., None]
    shifts = excess / np.arange(1, falling.shape[-1] + 1)
    return np.asarray(np.maximum(estimates - shifts.max(axis=-1, keepdims=True), 0))
