"""The correction that makes predicted amounts right on average.

On a log scale a model learns the mean of the logarithm, whose amount is far below the mean amount.
On any scale, clipping pulls it towards the median. One noisy table says by how much.
"""

import math

import numpy as np

from fedpriv.core.amounts import REACH, Amounts
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.result import Result

# In the units of an output. The line starts so far below the range, so that it is never flat.
_RUN_UP = 0.04
_KNEE_IN_A_CUT = 4 * REACH  # beyond any shift
_MANY_AT_THE_FLOOR = 0.2  # of the rows
_CLEAR_GAP = 1.7  # standard deviations


class Correction(Result):
    """A rising map of a model's output. It has a shift or a knee, and never both."""

    # Added to the output. On a log scale that is a factor: Duan, "Smearing Estimate".
    shift: float = 0.0
    # For an amount that is often at its floor, such as 0. There the output mostly tells the
    # chance of being above it, so up to this output the amount rises in a straight line.
    knee: float | None = None

    def __call__(self, outputs: Floats | Doubles, rule: Amounts) -> Doubles:
        within = np.clip(outputs.astype(np.float64), -REACH, REACH)
        if self.knee is None:
            return np.asarray(np.clip(within + self.shift, -REACH, REACH))
        slope, level = self.line(rule)
        return np.where(within < self.knee, rule.scaled(level + slope * within), within)

    def line(self, rule: Amounts) -> tuple[float, float]:
        """Return the slope and the level of the amount, for outputs below the knee."""
        assert self.knee is not None
        start = -REACH - _RUN_UP
        slope = (float(rule.unscaled(self.knee)) - rule.min) / (self.knee - start)
        return slope, rule.min - slope * start

    @property
    def cut(self) -> float:
        """The correction as the one number that a request for outcomes carries."""
        return self.shift if self.knee is None else self.knee + _KNEE_IN_A_CUT

    @staticmethod
    def of_cut(cut: float) -> "Correction":
        if cut <= 2 * REACH:
            return Correction(shift=cut)
        return Correction(knee=min(cut - _KNEE_IN_A_CUT, REACH))


def fit_correction(true: Doubles, predicted: Doubles, noise: float, rule: Amounts) -> Correction:
    """Return the correction under which the mean prediction is the mean amount.

    It closes only so much of the gap as stands out from the noise and from the sample's chance.

    Args:
        true: The noisy rows at each of some evenly spaced outputs, by their true amount. It is 0
            where there seem to be none.
        predicted: The same, by the model's prediction.
        noise: The standard deviation of each count.
        rule: The target's range and scale.
    """
    if true.sum() <= 0 or predicted.sum() <= 0:
        return Correction()
    outputs = np.linspace(-REACH, REACH, len(true))
    amounts = rule.unscaled(outputs)
    (wanted, spread, noisy), (stated, explained, also_noisy) = (
        _moments(amounts, counts, noise) for counts in (true, predicted)
    )
    variance = noisy + also_noisy + max(spread - explained, 0) / true.sum()
    if (gap := wanted - stated) ** 2 <= _CLEAR_GAP**2 * variance:
        return Correction()
    aim = wanted - variance / gap  # James and Stein's estimate

    def mean(correction: Correction) -> float:
        return float(np.average(rule.unscaled(correction(outputs, rule)), weights=predicted))

    def meeting(name: str, low: float, high: float) -> Correction:
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if mean(Correction(**{name: middle})) < aim else (low, middle)
            )
        return Correction(**{name: round(low, 6)})

    often_at_floor = true[0] > max(_MANY_AT_THE_FLOOR * true.sum(), 3 * noise)
    if rule.log and often_at_floor and stated < aim <= mean(Correction(knee=REACH)):
        return meeting("knee", -REACH, REACH)
    return meeting("shift", -2 * REACH, 2 * REACH)


def _moments(amounts: Doubles, counts: Doubles, noise: float) -> tuple[float, float, float]:
    """Return the amounts' mean and variance, and the variance that the noise gives that mean."""
    mean = float(np.average(amounts, weights=counts))
    squares = (amounts - mean) ** 2
    from_noise = math.fsum(squares[counts != 0]) * (noise / counts.sum()) ** 2
    return mean, float(np.average(squares, weights=counts)), from_noise
