"""The most that any membership attack can reach under a guarantee."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from dp_accounting import DpEvent
from numpy.typing import ArrayLike

from fedpriv.core.arrays import Doubles
from fedpriv.privacy.accounting import (
    CACHED_EVENTS,
    Counts,
    epsilon,
    loss_distribution,
    step_counts,
)

_QUOTED_RATES = (0.01, 0.001)  # of false positives
_LARGEST_EPSILON = 50.0
_COMMON_POINTS, _REFINED_POINTS = 64, 9


@dataclass(frozen=True)
class Tradeoff:
    """Points of the curve δ(ε). Each is a guarantee, so whatever follows is an upper bound."""

    epsilons: Doubles  # ascending from 0
    deltas: Doubles

    @staticmethod
    def of(event: DpEvent) -> "Tradeoff":
        return _curve(step_counts(event))

    @staticmethod
    def worst(events: Iterable[DpEvent], delta: float) -> "Tradeoff":
        """Return a curve that holds for each of `events`, and so for figures that pool them.

        It has few points, and most where the event with the largest ε at `delta` is quoted.
        """
        by_epsilon = sorted(events, key=lambda event: -epsilon(event, delta))
        return _common_curve(tuple(dict.fromkeys(map(step_counts, by_epsilon))))

    def max_tpr(self, fpr: ArrayLike) -> Doubles:
        """The largest fraction of members that can be found at each false-positive rate."""
        rates, odds = np.asarray(fpr, np.float64)[..., None], np.exp(self.epsilons)
        bounds = np.minimum(odds * rates + self.deltas, 1 - (1 - self.deltas - rates) / odds)
        return np.asarray(np.minimum(bounds.min(axis=-1), 1.0))

    def max_advantage(self) -> float:
        """The largest true-positive rate less false-positive rate."""
        return float(self.deltas[0])

    def max_auc(self) -> float:
        # The curve is concave, so the midpoint rule errs upwards.
        return float(self.max_tpr((np.arange(2000) + 0.5) / 2000).mean())


@lru_cache(maxsize=CACHED_EVENTS)
def _curve(counts: Counts) -> Tradeoff:
    epsilons = np.linspace(0, _largest_epsilon(counts), 1000)
    return _frozen(epsilons, loss_distribution(counts).get_delta(epsilons))


@lru_cache(maxsize=CACHED_EVENTS)
def _common_curve(all_counts: tuple[Counts, ...]) -> Tradeoff:
    def deltas(counts: Counts, epsilons: Doubles) -> Doubles:
        # One by one: for a list, the library walks through every loss in Python.
        return np.array([loss_distribution(counts).get_delta(float(each)) for each in epsilons])

    top = all_counts[0]
    coarse = _largest_epsilon(top) * np.linspace(0, 1, _COMMON_POINTS) ** 1.5
    found, parts = deltas(top, coarse), [coarse]
    for rate in _QUOTED_RATES:
        best = int(np.argmin(np.exp(coarse) * rate + found))
        around = coarse[max(best - 1, 0) : best + 2]
        parts.append(np.linspace(around[0], around[-1], _REFINED_POINTS + 2)[1:-1])
    epsilons = np.unique(np.concatenate(parts))
    return _frozen(epsilons, np.max([deltas(counts, epsilons) for counts in all_counts], axis=0))


def _largest_epsilon(counts: Counts) -> float:
    return float(min(max(loss_distribution(counts).get_epsilon(1e-10), 1e-3), _LARGEST_EPSILON))


def _frozen(epsilons: Doubles, deltas: ArrayLike) -> Tradeoff:
    clipped = np.clip(np.broadcast_to(deltas, epsilons.shape), 0.0, 1.0)
    epsilons.flags.writeable = clipped.flags.writeable = False
    return Tradeoff(epsilons, clipped)
