"""Round a noisy value to a public grid, so that its last bits say nothing.

Where signal and noise nearly cancel, a floating-point sum keeps the coarse spacing of the signal,
while noise alone has every bit set at random. That tells whether a signal was there, however good
the sampler: Haney et al., "Precision-based attacks and interval refining". Rounding afterwards is
the remedy of Mironov, "On Significance of the Least Significant Bits for Differential Privacy".

A grid has a weakness of its own: a sum of values from different grids can be split into its terms.
So a value that goes into a hidden sum is dithered after it is snapped.
"""

import math

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import RegionPlan
from fedpriv.privacy.randomness import Stream

_CELLS_PER_DEVIATION = 64  # to twice that; the rounding adds under 0.003% to the variance


def snapped(values: Floats | Doubles, deviation: float) -> Doubles:
    """Round to the grid for noise of that standard deviation."""
    exact = values.astype(np.float64)
    if not (grid := grid_step(deviation)):
        return exact
    return np.rint(exact / grid) * grid + 0.0  # adding zero turns -0.0 into 0.0


def snapped_update(update: Floats, plan: RegionPlan) -> Floats:
    return snapped(update, plan.update_stddev).astype(np.float32)


def dithered(update: Floats, model: Floats, plan: RegionPlan, stream: Stream) -> Doubles:
    """Move each value of a released update to a uniform point in its cell, so that no grid is left.

    It reads only the release and public values, so it is post-processing. The result must stay in
    double precision: float32 is a grid too.
    """
    grid = grid_step(plan.update_stddev)
    with np.errstate(invalid="ignore", over="ignore"):  # the caller refuses what has diverged
        # An update is a difference of float32 weights, so it is no finer than they are.
        cell = np.maximum(np.spacing(np.abs(model) + np.abs(update)).astype(np.float64), grid)
        # What was not shared or did not move stays 0, which is on every grid and names no region.
        cell[update == 0] = grid if plan.share == 1 else 0.0
        spread: Doubles = update + cell * (stream.uniform(len(update)) - 0.5)
    return spread


def grid_step(deviation: float) -> float:
    """Return the grid's step, or 0 for none. A power of two makes the rounding exact."""
    finest = deviation / _CELLS_PER_DEVIATION
    return 0.0 if finest < 1e-300 else 2.0 ** math.floor(math.log2(finest))
