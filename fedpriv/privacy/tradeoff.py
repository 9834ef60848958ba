"""The most that any membership attack can reach under a guarantee."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from dp_accounting import DpEvent
from numpy.typing import ArrayLike

from fedpriv.core.arrays import Doubles
from fedpriv.privacy.accounting import CACHED_EVENTS, Counts, loss_distribution, step_counts

_LARGEST_EPSILON = 50.0


@dataclass(frozen=True)
class Tradeoff:
    """Points of the curve δ(ε). Each is a guarantee, so whatever follows is an upper bound."""

    epsilons: Doubles  # ascending from 0
    deltas: Doubles

    @staticmethod
    def of(event: DpEvent) -> "Tradeoff":
        return _curve(step_counts(event))

    def max_tpr(self, fpr: ArrayLike) -> Doubles:
        """The largest share of members that can be found at each false-positive rate."""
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
    """Attacks, the page and the terminal each ask for it, and it costs more than ε itself."""
    accountant = loss_distribution(counts)
    reach = min(max(accountant.get_epsilon(1e-10), 1e-3), _LARGEST_EPSILON)
    epsilons = np.linspace(0, reach, 1000)
    deltas = np.clip(np.broadcast_to(accountant.get_delta(epsilons), epsilons.shape), 0.0, 1.0)
    epsilons.flags.writeable = deltas.flags.writeable = False
    return Tradeoff(epsilons, deltas)
