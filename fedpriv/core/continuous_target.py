"""A continuous target, such as a salary: its public range, and how it maps to a model's output."""

import numpy as np
from numpy.typing import ArrayLike

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.scales import unwarped, warped
from fedpriv.core.settings.base import Frozen

# kernels/loss.h repeats both figures.
OUTPUT_LIMIT = 2.0  # the range maps to ±2, where a typical target has a standard deviation near 1
STEP = 2.0**-30  # `Rows.y` holds integers, so it holds a scaled target as a multiple of this


class ContinuousTarget(Frozen):
    min: float
    max: float
    log: bool = False

    def encode(self, values: Doubles) -> Ints:
        """Return `Rows.y`. A value outside the range is kept, for scoring; training clips it."""
        steps = np.clip(self.scaled(values) / STEP, -(2.0**62), 2.0**62)
        return np.asarray(np.rint(steps), np.int64)

    def scaled(self, values: ArrayLike) -> Doubles:
        low, high = self.ends
        return OUTPUT_LIMIT * (2 * (warped(values, self.log) - low) / (high - low) - 1)

    def unscaled(self, outputs: ArrayLike) -> Doubles:
        low, high = self.ends
        on_scale = low + (np.asarray(outputs, np.float64) / OUTPUT_LIMIT + 1) / 2 * (high - low)
        return unwarped(on_scale, self.log)

    @property
    def ends(self) -> tuple[float, float]:
        """The ends of the range, after the logarithm if there is one."""
        return float(warped(self.min, self.log)), float(warped(self.max, self.log))
