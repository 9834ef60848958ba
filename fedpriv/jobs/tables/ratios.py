"""The interval of a ratio of two noisy sums: Fieller, "Some Problems in Interval Estimation"."""

from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.tables.estimators import Intervals, Z

WIDEST_USEFUL = 0.5  # of the public range; a figure with a wider interval is lost in the noise
# A sum under so many standard errors is lost. With 2, one empty cell in 40 would be a finding.
CLEAR_OF_THE_NOISE = 3.0


@dataclass(frozen=True)
class Ratio:
    """For each cell, two sums with Gaussian noise whose true ratio lies from 0 to 1."""

    top: Doubles
    bottom: Doubles
    top_variance: Doubles
    bottom_variance: Doubles
    covariance: Doubles

    @property
    def estimate(self) -> Doubles:
        middle = np.full(len(self.top), 0.5)
        ratio = np.divide(self.top, self.bottom, out=middle, where=self.bottom > 0)
        return np.asarray(np.clip(ratio, 0, 1))

    def intervals(self, squares: Doubles) -> Intervals:
        """Return the ratios r for which `top - r * bottom` is within its error of 0.

        `squares` is the sampling variance of that difference. Where the bottom cannot be told
        from 0, there is no estimate, and the interval is the whole range.
        """
        # A ratio outside the range is moved to its end first, so that no interval is empty.
        top = self.estimate * self.bottom
        # The ends solve a r² - 2 b r + c = 0.
        a = self.bottom**2 - Z**2 * self.bottom_variance
        b = top * self.bottom - Z**2 * self.covariance
        c = top**2 - Z**2 * (self.top_variance + squares)
        usable = (a > 0) & (self.bottom > 0)
        a = np.where(usable, a, 1)
        root = np.sqrt(np.maximum(b**2 - a * c, 0))
        low = np.where(usable, np.clip((b - root) / a, 0, self.estimate), 0)
        high = np.where(usable, np.clip((b + root) / a, self.estimate, 1), 1)
        estimate = np.where(usable, self.estimate, np.nan)
        may_be_zero = self.top < CLEAR_OF_THE_NOISE * np.sqrt(self.top_variance)
        return Intervals(estimate, low, high, may_be_zero | (high - low > WIDEST_USEFUL))
