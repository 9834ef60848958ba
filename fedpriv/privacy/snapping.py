"""Round a noisy value to a public grid, so that its last bits say nothing.

Where signal and noise nearly cancel, a floating-point sum keeps the coarse spacing of the signal,
while noise alone has every bit set at random. That tells whether a signal was there, however good
the sampler: Haney et al., "Precision-based attacks and interval refining". Rounding afterwards is
the remedy of Mironov, "On Significance of the Least Significant Bits for Differential Privacy".
"""

import math

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import RegionPlan

_CELLS_PER_DEVIATION = 64  # to twice that; the rounding adds under 0.003% to the variance


def snapped(values: Floats | Doubles, deviation: float) -> Doubles:
    """`deviation` is the noise's. The grid is a power of two, so that the rounding is exact."""
    exact = values.astype(np.float64)
    if (finest := deviation / _CELLS_PER_DEVIATION) < 1e-300:
        return exact
    grid = 2.0 ** math.floor(math.log2(finest))
    return np.rint(exact / grid) * grid + 0.0  # adding zero turns -0.0 into 0.0


def snapped_update(update: Floats, plan: RegionPlan) -> Floats:
    return snapped(update, plan.update_noise).astype(np.float32)
