"""Bayesian leakage of one secret bit: whether a record was trained on, at even odds.

The *belief* is the posterior that an observer puts on the true value, on average: ½ for one who
learns nothing, 1 for one who learns all. Leakage is √JS between that belief and the prior, in
nats. This is our reading of Zhang et al., "No Free Lunch Theorem for Security and Utility in
Federated Learning".
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, ndtr, xlog1py

from fedpriv.core.arrays import Doubles

if TYPE_CHECKING:
    from fedpriv.privacy.tradeoff import Tradeoff


def js_distance(first: ArrayLike, second: ArrayLike) -> Doubles:
    """√JS between distributions along the last axis. Unlike SciPy's, it stays exact near 0."""
    p, q = np.asarray(first, np.float64), np.asarray(second, np.float64)
    total = p + q
    tilt = (p - q) / np.where(total > 0, total, 1.0)
    terms = total / 4 * (xlog1py(1 + tilt, tilt) + xlog1py(1 - tilt, -tilt))
    return np.asarray(np.sqrt(np.maximum(terms.sum(axis=-1), 0.0)))


def leakage_of(belief: float) -> float:
    belief = min(max(belief, 0.5), 1.0)
    return float(js_distance([belief, 1 - belief], [0.5, 0.5]))


TOTAL_LEAKAGE = leakage_of(1.0)


def belief_of(leakage: float) -> float:
    if leakage >= TOTAL_LEAKAGE:
        return 1.0
    return float(brentq(lambda belief: leakage_of(belief) - leakage, 0.5, 1.0, xtol=1e-15))


def max_belief(curve: "Tradeoff") -> float:
    """An upper bound on ½ + 4 ∫ δ(ε) e^ε / (1 + e^ε)³ dε, which no observer's belief exceeds.

    δ is convex in e^ε, so the chords between its points lie above it, and those are integrated in
    closed form. Beyond the last point δ is held at its last value.
    """
    u = expit(-curve.epsilons)
    weighted = u * curve.deltas
    chords = (u[:-1] - u[1:]) @ (weighted[:-1] + weighted[1:])
    return min(float(0.5 + 2 * (chords + u[-1] * weighted[-1])), 1.0)


def gaussian_belief(shift: float) -> float:
    """Of an observer who must tell N(0, 1) from N(shift, 1)."""
    z = np.linspace(-10, 10, 2001)
    return float(np.average(expit(shift**2 / 2 + shift * z), weights=np.exp(-(z**2) / 2)))


def gaussian_shift(leakage: float) -> float:
    """The shift μ of the Gaussian mechanism that leaks this much."""
    if (belief := belief_of(leakage)) >= 1 - 1e-12:
        return math.inf
    if belief <= 0.5 + 1e-14:
        return 0.0
    return float(brentq(lambda shift: gaussian_belief(shift) - belief, 0.0, 20.0))


def gaussian_guessing_accuracy(leakage: float) -> float:
    """How often the bit can be guessed from a Gaussian mechanism that leaks this much."""
    return float(ndtr(gaussian_shift(leakage) / 2))


def max_guessing_accuracy(leakage: float) -> float:
    """The same for the worst of all mechanisms, which is randomised response."""
    return 0.5 + math.sqrt((belief_of(leakage) - 0.5) / 2)


def least_leakage(advantage: float) -> float:
    """What must have leaked for an attack's true positives to exceed its false ones by this."""
    return leakage_of(0.5 + max(advantage, 0.0) ** 2 / 2)


def trial_beliefs(present: Doubles, absent: Doubles) -> Doubles:
    """1 - Brier score of each trial, from an attacker's probabilities that the record is present.

    The true posterior has the best score, so the mean is at most the belief, whatever the
    attacker. A mean of raw posteriors has no such limit: overconfidence would inflate it.
    """
    return 1 - (1 - present) ** 2 - absent**2


def belief_lower_limit(present: Doubles, absent: Doubles, surest: float, error: float) -> float:
    """At most the belief, except with probability `error`.

    The trials must be independent of each other and of the attacker's fitting; the two sides of
    one trial may share their randomness. `surest` is the largest chance that the attacker, as
    fitted, can give either answer.
    """
    floor = 1 - 2 * surest**2
    above = np.maximum(trial_beliefs(present, absent) - floor, 0.0)
    return max(floor + _mean_lower_limit(above, error), 0.5)


def accuracy_lower_limit(present: Doubles, absent: Doubles, error: float) -> float:
    """How often the attacker guesses right, at least, except with probability `error`."""
    right = ((present > 0.5).astype(np.float64) + (absent <= 0.5)) / 2
    return max(_mean_lower_limit(right, error), 0.5)


_STAKES = np.array([0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95, 0.999])[:, None]


def _mean_lower_limit(values: Doubles, error: float) -> float:
    """For non-negative values of any distribution: Waudby-Smith and Ramdas's betting bound.

    Staking part of one's wealth on each value exceeding the true mean is a fair game, so by
    Markov's inequality it multiplies the wealth by 1 / error with probability at most `error`.
    """

    def surprise(mean: float) -> float:
        wealth = np.log1p(_STAKES * (values / mean - 1)).sum(axis=1)
        return float(logsumexp(wealth)) + math.log(error / len(_STAKES))

    observed = float(values.mean())
    if observed <= 0 or surprise(observed * 1e-9) <= 0:
        return 0.0
    return float(brentq(surprise, observed * 1e-9, observed))
