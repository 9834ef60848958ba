"""A figure with its 95% interval, and Student's interval for a mean."""

from typing import NamedTuple


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def ends(self) -> tuple[float, float]:
        if self.low is None or self.high is None:
            return self.value, self.value
        return self.low, self.high


def estimate(value: float | None, interval: tuple[float, float] | None = None) -> Estimate | None:
    return None if value is None else Estimate(value, *(interval or ()))


def student_margin(deviation: float, count: int) -> float:
    """Return half the width of the 95% interval of a mean, from the sample's deviation and size."""
    from scipy.special import stdtrit  # late, so that reading a result loads no SciPy

    return float(stdtrit(count - 1, 0.975) * deviation / count**0.5)
