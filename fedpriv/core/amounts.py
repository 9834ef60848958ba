"""A target of amounts: its public range, and the whole numbers that stand for it in `Rows.y`."""

import numpy as np
from numpy.typing import ArrayLike

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.settings.base import Frozen

# The range maps to ±REACH, where a typical target has a deviation near 1. sgd.c has both figures.
REACH, STEP = 2.0, 2.0**-30


class Amounts(Frozen):
    min: float
    max: float
    log: bool = False

    def encode(self, amounts: Doubles) -> Ints:
        """An amount beyond the range keeps its size, for scoring. Training clips it."""
        steps = np.clip(self.scaled(amounts) / STEP, -(2.0**62), 2.0**62)
        return np.asarray(np.rint(steps), np.int64)

    def scaled(self, amounts: ArrayLike) -> Doubles:
        low, high = self.ends
        return REACH * (2 * (self._warp(amounts) - low) / (high - low) - 1)

    def unscaled(self, values: ArrayLike) -> Doubles:
        low, high = self.ends
        warped = low + (np.asarray(values, np.float64) / REACH + 1) / 2 * (high - low)
        return np.asarray(np.sign(warped) * np.expm1(np.abs(warped)) if self.log else warped)

    @property
    def ends(self) -> tuple[float, float]:
        """The range on the target's own scale."""
        return float(self._warp(self.min)), float(self._warp(self.max))

    def _warp(self, amounts: ArrayLike) -> Doubles:
        plain = np.asarray(amounts, np.float64)
        return np.sign(plain) * np.log1p(np.abs(plain)) if self.log else plain
