"""Bound ε by the right guesses of one run, or by many trials. Each canary went in on a fair coin.

Trials serve where one run's guesses are too few: Pillutla et al., "Unleashing the Power of
Randomization in Auditing Differentially Private ML". A trial holds many canaries, and the intervals
allow for those of one trial agreeing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from dp_accounting import gaussian_mechanism
from scipy.special import bdtrc, expit, ndtr, ndtri

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.intervals import lowest_rate
from fedpriv.privacy.tradeoff import Tradeoff

CONFIDENCE = 0.95
_LARGEST_EPSILON, _LARGEST_SHIFT = 30.0, 15.0


@dataclass(frozen=True)
class Outcome:
    canaries: int
    guesses: int
    right: int


@dataclass(frozen=True)
class AuditOutcome:
    epsilon: float  # assumes nothing
    gaussian_epsilon: float  # assumes a Gaussian trade-off curve
    ceiling: float  # what `epsilon` would be if every guess were right
    tests: list[tuple[Outcome, float]]  # each with the chance of error that it may take

    def refutes(self, claimed: float, curve: Tradeoff) -> bool:
        """Return whether a bound exceeds the claim, and the guesses break the accountant's curve.

        The second condition assumes no shape, and holds false alarms to 1 - CONFIDENCE.
        """
        return max(self.epsilon, self.gaussian_epsilon) > claimed and any(
            contradicts(outcome, curve, alpha) for outcome, alpha in self.tests
        )


def verdict(evidence: Doubles, included: Bools, delta: float) -> AuditOutcome:
    surest_first = np.argsort(-np.abs(evidence), kind="stable")
    right, total = np.cumsum(((evidence > 0) == included)[surest_first]), len(included)
    plan = _guess_counts(total)
    tests = [(Outcome(total, count, int(right[count - 1])), alpha) for count, alpha in plan]
    return AuditOutcome(
        max(epsilon_bound(outcome, delta, alpha) for outcome, alpha in tests),
        max(gaussian_epsilon_bound(outcome, delta, alpha) for outcome, alpha in tests),
        max(epsilon_bound(Outcome(total, n, n), delta, alpha) for n, alpha in plan),
        tests,
    )


def _guess_counts(canaries: int) -> list[tuple[int, float]]:
    """Return how many guesses each test counts, and its part of the chance of error. A few sure
    guesses bound a sound mechanism best; a broken one lets many be right."""
    alpha = 1 - CONFIDENCE
    few = round(2.5 * math.sqrt(canaries))
    return [(few, 0.8 * alpha), (canaries // 4, 0.1 * alpha), (canaries, 0.1 * alpha)]


def epsilon_bound(outcome: Outcome, delta: float, alpha: float) -> float:
    """Steinke, Nasr and Jagielski, "Privacy Auditing with One (1) Training Run", Corollary 5.4.

    It assumes nothing about the mechanism, and is too high with probability at most `alpha`.
    """
    fewer = np.arange(outcome.right + 1)

    def rejects(epsilon: float) -> bool:
        at_least = bdtrc(outcome.right - 1 - fewer, outcome.guesses, expit(epsilon))
        slope = ((at_least[1:] - at_least[0]) / fewer[1:]).max(initial=0.0)
        return bool(at_least[0] + 2 * outcome.canaries * delta * slope < alpha)

    return _largest(rejects, _LARGEST_EPSILON)


def gaussian_epsilon_bound(outcome: Outcome, delta: float, alpha: float) -> float:
    """The bound that holds if the mechanism's trade-off curve is that of a Gaussian."""

    def rejects(shift: float) -> bool:
        return _rejects_curve(outcome, lambda tpr: float(ndtr(ndtri(tpr) - shift)), alpha)

    shift = _largest(rejects, _LARGEST_SHIFT)
    return float(gaussian_mechanism.get_epsilon_gaussian(1 / shift, delta)) if shift else 0.0


def contradicts(outcome: Outcome, claimed: Tradeoff, alpha: float) -> bool:
    """Whether the guesses are too good for the accountant's own curve, whatever its shape."""
    odds, deltas = np.exp(claimed.epsilons), claimed.deltas

    def least_fpr(tpr: float) -> float:
        return float(np.maximum((tpr - deltas) / odds, 1 - deltas - odds * (1 - tpr)).max())

    return _rejects_curve(outcome, least_fpr, alpha)


def _rejects_curve(outcome: Outcome, least_fpr: Callable[[float], float], alpha: float) -> bool:
    """Mahloujifar, Melis and Chaudhuri, "Auditing f-Differential Privacy in One Run".

    Suppose that this many right guesses had probability `alpha`. The curve then forces mass onto
    each smaller number, and the supposition fails if the total exceeds what there is.
    """
    right = alpha * outcome.right / outcome.canaries
    wrong = alpha * (outcome.guesses - outcome.right) / outcome.canaries
    for count in reversed(range(outcome.right)):
        forced = least_fpr(right) - wrong
        if forced <= 0:
            return False
        wrong += forced
        right += forced * count / (outcome.guesses - count)
        if right + wrong > outcome.guesses / outcome.canaries:
            return True
    return False


def _largest(rejects: Callable[[float], bool], limit: float) -> float:
    """The largest value that is rejected, from below; 0 if there is none."""
    low, high = 0.0, limit
    for _ in range(math.ceil(math.log2(limit / 2e-5)) if rejects(low) else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if rejects(middle) else (low, middle)
    return low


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
