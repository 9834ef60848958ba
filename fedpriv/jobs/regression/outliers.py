"""The few extreme people whom noise can hide, and the bias that clipping them would leave.

No histogram shows a handful of people, and yet their scores can decide a coefficient. So the server
supposes that they are there. They lie as far out as the counted norms make plausible and the
schema's ranges allow, and they pull as made-up extreme rows would.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.regression.norms import Norms

# They are one person in so many, but no more than so many over μ, or the histogram would show them.
_ONE_IN, _MOST_HIDDEN = 15_000, 2.0
# A Pareto tail is drawn through two places that the noise hardly moves. Beyond the outer one lie so
# many people over μ, and beyond the inner one so many times more.
_OUTER, _INNER_TIMES = 60.0, 6.0
_LEAST_INDEX = 2.0  # of that tail; a heavier one has no variance, and so no standard error
_BEYOND_THE_TAIL = 2.5  # times further out than that tail would put them
_TINY = 1e-200


@dataclass(frozen=True)
class Outliers:
    people: float
    norm: float  # of each one's score
    directions: Doubles  # the mean outer product of the unit vectors along which they may pull

    def excess(self, clip: Doubles | float) -> Doubles:
        """Return how much clipping takes off, from all of them together."""
        return np.asarray(self.people * np.maximum(self.norm - clip, 0))


def hidden_outliers(
    counted: Norms, people: float, mu: float, z: Doubles, residuals: Doubles, slopes: Doubles
) -> Outliers:
    """Return the outliers to allow for.

    Args:
        counted: The norms of people's scores.
        people: How many there are.
        mu: That of the whole regression.
        z: The terms of made-up extreme rows, in the basis.
        residuals: Those rows', times the most rows that a person has.
        slopes: How fast those rows' means rise with their predictors.
    """
    hidden = 1 / math.hypot(_ONE_IN / people, mu / _MOST_HIDDEN)
    seen = min(_OUTER / mu, people / 2 / _INNER_TIMES)
    outer, inner = counted.exceeded_by(seen), counted.exceeded_by(_INNER_TIMES * seen)
    power = min(math.log(outer / inner, _INNER_TIMES), 1 / _LEAST_INDEX)
    furthest = _BEYOND_THE_TAIL * outer * (seen / hidden) ** power

    lengths = np.linalg.norm(z, axis=1) + _TINY
    norms = np.minimum(lengths * np.abs(residuals), furthest)
    # A made-up row is extreme in one column only. A real one may have an extreme outcome as well,
    # so half of the weight goes by leverage, whatever the residual.
    by_norm, by_leverage = _largest_first(norms), _largest_first(lengths * np.sqrt(slopes))
    units = z / lengths[:, None]
    directions = (units.T * (by_norm + by_leverage) / 2) @ units
    return Outliers(hidden, float(by_norm @ norms), directions)


def _largest_first(values: Doubles) -> Doubles:
    """Return weights that add up to 1, most of which goes to the largest values."""
    weights = ((values + _TINY) / (values.max() + _TINY)) ** 4
    return np.asarray(weights / weights.sum())
