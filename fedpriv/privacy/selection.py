"""Noisy counts that describe a table before training: its schema, its regions and their sizes.

Every answer is a Gaussian release, so that together they are one Gaussian release whose μ² is the
sum of theirs. That holds even if each question depends on the answers before it: Smith and
Thakurta, "Fully Adaptive Composition for Gaussian Differential Privacy".
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from dp_accounting.gaussian_mechanism import get_epsilon_gaussian, get_sigma_gaussian
from scipy.special import ndtri

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.privacy.randomness import Stream, discrete_gaussian

# Of a draft's δ, the thresholds take this fraction. The rest is for stating its μ as an ε.
THRESHOLD_FRACTION = 0.8
# Noise is drawn in steps of 1 / _GRID, which is so fine that it is a continuous Gaussian's equal.
_GRID = 2**16
_LARGEST_EPSILON = 100.0  # beyond it counts are exact anyway


def mu_of(epsilon: float, delta: float) -> float:
    """Return the μ of the Gaussian release that is (epsilon, delta)-private."""
    with np.errstate(divide="ignore"):
        return float(1 / get_sigma_gaussian(min(epsilon, _LARGEST_EPSILON), delta))


def epsilon_of(mu: float, delta: float) -> float:
    with np.errstate(divide="ignore"):  # the search passes points at which δ is 0
        return float(get_epsilon_gaussian(1 / mu, delta))


def gaussian_cost(mu: float, delta: float, draft: str, person: str | None) -> SchemaCost:
    """Return the record of releases that spent `mu`, and `delta` on thresholds and conversion."""
    epsilon = max(epsilon_of(mu, (1 - THRESHOLD_FRACTION) * delta), 1e-9)
    return SchemaCost(
        epsilon=float(f"{epsilon:.6g}"), delta=delta, draft=draft, person=person, mu=mu
    )


def combined(costs: Sequence[SchemaCost]) -> SchemaCost:
    """Return one record of several Gaussian costs, under the name of the last."""
    mu = math.hypot(*(cost.mu or math.inf for cost in costs))
    delta = math.fsum(cost.delta for cost in costs)
    return gaussian_cost(mu, delta, costs[-1].draft, costs[-1].person)


class Selector:
    """A budget, and the noisy counts that can be had for fractions of it.

    Args:
        mu: The Gaussian privacy parameter of all answers together.
        delta: The largest chance that `common` shows a key that only one person has.
        stream: Where the noise comes from.
        rows: The most rows that one person has in the counts.
    """

    def __init__(self, mu: float, delta: float, stream: Stream, rows: int = 1) -> None:
        self.rows = rows
        self._mu, self._delta, self._stream = mu, delta, stream
        self._spent = 0.0

    @property
    def left(self) -> float:
        """The fraction of μ² that is not spent yet."""
        return max(1 - self._spent, 0.0)

    @property
    def spent_mu(self) -> float:
        return self._mu * math.sqrt(min(self._spent, 1))

    def stddev(self, fraction: float = 1.0) -> float:
        """Return the noise, in rows, on each count of a question that takes this fraction."""
        return self.rows / (self._mu * math.sqrt(fraction))

    def threshold(self, fraction: float = 1.0) -> float:
        """Return the noisy count that a key must reach in `common`."""
        # A person can lift `rows` keys from `rows`, where they are not even counted, to twice that.
        chance = self._delta * fraction / self.rows
        return float(2 * self.rows + 1 / _GRID - self.stddev(fraction) * ndtri(chance))

    def counts(self, counts: Ints, fraction: float) -> Doubles:
        """Return noisy counts of public cells. Each row may be in at most one."""
        self._charge(fraction)
        noise = discrete_gaussian(self._stream, counts.size, _GRID * self.stddev(fraction))
        return np.asarray(counts + noise.reshape(counts.shape) / _GRID)

    def common(self, counts: Mapping[str, int], fraction: float) -> dict[str, float]:
        """Return the keys that many rows have, with noisy counts. Each row may have one key."""
        keys = sorted(key for key, count in counts.items() if count > self.rows)
        noisy = self.counts(np.array([counts[key] for key in keys], np.int64), fraction)
        least = self.threshold(fraction)
        return {key: n for key, n in zip(keys, noisy.tolist(), strict=True) if n >= least}

    def split(self, fraction: float, parts: int = 1, rows: int | None = None) -> list["Selector"]:
        """Hand a fraction of the budget to each of `parts` selectors, and charge it once.

        No row may be counted by two of them. Each row then pays for one alone.
        """
        self._charge(fraction)
        mu, delta = self._mu * math.sqrt(fraction), self._delta * fraction
        return [Selector(mu, delta, self._stream, rows or self.rows) for _ in range(parts)]

    def _charge(self, fraction: float) -> None:
        if not 0 < fraction <= self.left + 1e-12:
            raise RuntimeError("The counts would pass their budget.")
        self._spent += fraction
