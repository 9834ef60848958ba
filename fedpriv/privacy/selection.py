"""Choices from private rows within one (ε, δ), by OpenDP's mechanisms, composed under zCDP.

Half of δ goes to the thresholds, and half to the conversion. A share of ρ may depend on earlier
answers: Feldman and Zrnic, "Individual Privacy Accounting via a Rényi Filter".
"""

import math
from collections.abc import Mapping

import numpy as np
from opendp import domains, measurements, measures, metrics, mod
from scipy.special import ndtri

from fedpriv.core.arrays import Ints
from fedpriv.core.errors import FedprivError
from fedpriv.privacy.budget import best_order, total_at


class Selector:
    """`rows` is the most that one person has, and `lists` the most calls of `common`."""

    def __init__(self, epsilon: float, delta: float, rows: int, lists: int) -> None:
        order = best_order(epsilon, delta / 2)
        self._rho, self._delta = total_at(order, epsilon, delta / 2) / order, delta / 2
        if self._rho <= 0:
            raise FedprivError(f"ε = {epsilon:g} buys nothing at δ = {delta:g}.", "Raise either.")
        self._rows, self._delta_each = rows, self._delta / lists
        self._spent = np.zeros(2)
        mod.enable_features("contrib")

    @property
    def was_asked(self) -> bool:
        return bool(self._spent.any())

    def noise(self, share: float) -> float:
        """Return the scale, in rows, of a question that takes this share of the budget."""
        return 1.000001 * self._rows / math.sqrt(2 * self._rho * share)

    def common(self, counts: Mapping[str, int], share: float) -> dict[str, int]:
        """Return the keys that many rows have, with noisy counts. Each row has at most one."""
        scale, rows = self.noise(share), self._rows
        threshold = math.ceil(rows + 2 - scale * ndtri(0.9 * self._delta_each / rows))
        mechanism = measurements.make_gaussian_threshold(
            domains.map_domain(domains.atom_domain(T=str), domains.atom_domain(T="i64")),
            metrics.l02inf_distance(metrics.absolute_distance(T="i64")),
            scale,
            threshold,
        )
        self._charge(*mechanism.map((rows, rows, rows)))
        return dict(sorted(mechanism(dict(counts)).items())) if counts else {}

    def best(self, scores: Ints, share: float) -> int:
        """Return the place of a high score. One row may move each by at most 1."""
        mechanism = measurements.make_noisy_max(
            domains.vector_domain(domains.atom_domain(T="i64")),
            metrics.linf_distance(T="i64"),
            measures.zero_concentrated_divergence(),
            self.noise(share),
        )
        self._charge(mechanism.map(self._rows), 0.0)
        return int(mechanism(scores.tolist()))

    def _charge(self, rho: float, delta: float) -> None:
        self._spent += rho, delta
        if (self._spent > (self._rho, self._delta)).any():
            raise RuntimeError("The draft would pass its budget.")
