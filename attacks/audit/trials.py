"""Bound ε from many independent trials, where the guesses of one run are too few.

Pillutla et al., "Unleashing the Power of Randomization in Auditing Differentially Private ML": a
trial holds many canaries, and the intervals allow for those of one trial agreeing.
"""

import math

import numpy as np
from dp_accounting import gaussian_mechanism
from scipy.special import ndtr, ndtri

from fedpriv.attacks.membership.score import lowest_rate
from fedpriv.core.arrays import Ints


def best_threshold(shift: float, canaries: int, delta: float) -> float:
    """Return the threshold, in deviations of the noise, that would prove most if the claim holds.

    It depends on no reading, so choosing it costs no confidence.
    """
    thresholds, side = np.linspace(0, shift + 6, 400), canaries / 2
    hits = lowest_rate(side * ndtr(shift - thresholds), side) - delta
    return float(thresholds[np.argmax(hits / (1 - lowest_rate(side * ndtr(thresholds), side)))])


def lower_bounds(counts: Ints, delta: float) -> tuple[float, float]:
    """Return the least ε for any trade-off curve, and for a Gaussian one.

    `counts` is (trial, 4): canaries that went in and passed the threshold, all that went in, and
    the same two for those left out.
    """
    hits, inside = _as_independent(counts[:, 0], counts[:, 1])
    alarms, outside = _as_independent(counts[:, 2], counts[:, 3])
    tpr, fpr = float(lowest_rate(hits, inside)), 1 - float(lowest_rate(outside - alarms, outside))
    if tpr - delta <= fpr:
        return 0.0, 0.0
    shift = float(ndtri(tpr) - ndtri(fpr))
    gaussian = float(gaussian_mechanism.get_epsilon_gaussian(1 / shift, delta))
    return math.log((tpr - delta) / fpr), gaussian


def _as_independent(passed: Ints, tried: Ints) -> tuple[float, float]:
    """Return both totals, divided by how much more the trials vary than independent draws do."""
    rate = passed.sum() / tried.sum()
    binomial = tried.sum() * rate * (1 - rate)
    excess = max(1.0, np.square(passed - rate * tried).sum() / binomial) if binomial else 1.0
    return float(passed.sum() / excess), float(tried.sum() / excess)
