"""The correction that makes the predictions of a continuous target right on average.

On a log scale a model learns the mean logarithm, which stands for a value far below the mean. On
any scale, clipping pulls it towards the median. One noisy table says by how much.
"""

import math

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.continuous_target import OUTPUT_LIMIT, ContinuousTarget
from fedpriv.core.result import Result

# In the units of an output. The line starts so far below the range, so that it is never flat.
_RUN_UP = 0.04
_KNEE_IN_A_CUT = 4 * OUTPUT_LIMIT  # beyond any shift
_MANY_AT_THE_FLOOR = 0.2  # of the rows
_CLEAR_GAP = 1.7  # standard deviations


class Correction(Result):
    """A rising map of a model's output. It has a shift or a knee, and never both."""

    # Added to the output. On a log scale that is a factor: Duan, "Smearing Estimate".
    shift: float = 0.0
    # For a target that is often at its floor, such as 0. There the output mostly tells the
    # chance of being above it, so up to this output the value rises in a straight line.
    knee: float | None = None

    def __call__(self, outputs: Floats | Doubles, target: ContinuousTarget) -> Doubles:
        within = np.clip(outputs.astype(np.float64), -OUTPUT_LIMIT, OUTPUT_LIMIT)
        if self.knee is None:
            return np.asarray(np.clip(within + self.shift, -OUTPUT_LIMIT, OUTPUT_LIMIT))
        slope, level = self.line(target)
        return np.where(within < self.knee, target.scaled(level + slope * within), within)

    def line(self, target: ContinuousTarget) -> tuple[float, float]:
        """Return the slope and intercept of the prediction, for outputs below the knee."""
        assert self.knee is not None
        start = -OUTPUT_LIMIT - _RUN_UP
        slope = (float(target.unscaled(self.knee)) - target.min) / (self.knee - start)
        return slope, target.min - slope * start

    @property
    def cut(self) -> float:
        """The correction as the one number that a request for outcomes carries."""
        return self.shift if self.knee is None else self.knee + _KNEE_IN_A_CUT

    @staticmethod
    def of_cut(cut: float) -> "Correction":
        if cut <= 2 * OUTPUT_LIMIT:
            return Correction(shift=cut)
        return Correction(knee=min(cut - _KNEE_IN_A_CUT, OUTPUT_LIMIT))


def fit_correction(
    true: Doubles, predicted: Doubles, stddev: float, target: ContinuousTarget
) -> Correction:
    """Return the correction under which the mean prediction is the target's mean.

    It closes only so much of the gap as stands out from the noise and from the sample's chance.

    Args:
        true: The noisy rows at each of some evenly spaced outputs, by their true value. It is 0
            where there seem to be none.
        predicted: The same, by the model's prediction.
        stddev: That of the noise on each count.
        target: The target's range and scale.
    """
    if true.sum() <= 0 or predicted.sum() <= 0:
        return Correction()
    outputs = np.linspace(-OUTPUT_LIMIT, OUTPUT_LIMIT, len(true))
    values = target.unscaled(outputs)
    wanted, spread, noisy = _moments(values, true, stddev)
    stated, explained, also_noisy = _moments(values, predicted, stddev)
    variance = noisy + also_noisy + max(spread - explained, 0) / true.sum()
    if (gap := wanted - stated) ** 2 <= _CLEAR_GAP**2 * variance:
        return Correction()
    aim = wanted - variance / gap  # James and Stein's estimate

    def mean(correction: Correction) -> float:
        return float(np.average(target.unscaled(correction(outputs, target)), weights=predicted))

    def meeting(name: str, low: float, high: float) -> Correction:
        """Return the correction that meets the aim, or that comes nearest from low to high."""
        from scipy.optimize import brentq

        def mean_at(value: float) -> float:
            return mean(Correction(**{name: value}))

        reachable = np.clip(aim, mean_at(low), mean_at(high))
        found = brentq(lambda value: mean_at(value) - reachable, low, high)
        return Correction(**{name: round(found, 6)})

    often_at_floor = true[0] > max(_MANY_AT_THE_FLOOR * true.sum(), 3 * stddev)
    if target.log and often_at_floor and stated < aim <= mean(Correction(knee=OUTPUT_LIMIT)):
        return meeting("knee", -OUTPUT_LIMIT, OUTPUT_LIMIT)
    return meeting("shift", -2 * OUTPUT_LIMIT, 2 * OUTPUT_LIMIT)


def _moments(values: Doubles, counts: Doubles, stddev: float) -> tuple[float, float, float]:
    """Return the values' mean and variance, and the variance that the noise gives that mean."""
    mean = float(np.average(values, weights=counts))
    squares = (values - mean) ** 2
    from_noise = math.fsum(squares[counts != 0]) * (stddev / counts.sum()) ** 2
    return mean, float(np.average(squares, weights=counts)), from_noise
