"""The no-free-lunch inequality, computed exactly on finite mechanisms.

After Zhang et al., "No Free Lunch Theorem for Security and Utility in Federated Learning". The
constants are from our own derivation. A trained network is no finite mechanism: its ξ is infinite.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedpriv.core.arrays import Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.privacy.leakage import js_distance

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class NoFreeLunch:
    """What `no_free_lunch` returns. Leakages, variation and loss are means over the secret's prior.

    Example:
        >>> same = [[0.75, 0.25], [0.25, 0.75]]
        >>> fedpriv.no_free_lunch(same, same).total_variation
        0.0
    """

    unprotected_leakage: float  # C₁
    leakage: float  # with protection, to an attacker who keeps the unprotected posterior rule
    adaptive_leakage: float  # to one who knows the protection; the theorem does not cover this
    xi: float  # the largest |log(posterior / prior)|
    total_variation: float  # between the unprotected and the protected release
    utility_loss: float | None  # None unless a utility was given
    utility_constant: float | None  # C₂; None where the utility form does not apply

    @property
    def variation_constant(self) -> float:
        """½(e^{2ξ} - 1)."""
        return _variation_constant(self.xi)

    @property
    def slack(self) -> float | None:
        """Of C₁ ≤ leakage + ½(e^{2ξ} - 1) · TV. None where ξ is infinite: nothing is claimed."""
        if math.isinf(self.variation_constant):
            return None
        price = self.variation_constant * self.total_variation
        return self.leakage + price - self.unprotected_leakage

    @property
    def utility_slack(self) -> float | None:
        """Of C₁ ≤ leakage + C₂ · utility loss, where that form applies."""
        if self.utility_constant is None or self.utility_loss is None:
            return None
        return self.leakage + self.utility_constant * self.utility_loss - self.unprotected_leakage


def no_free_lunch(
    unprotected: ArrayLike,
    protected: ArrayLike,
    prior: ArrayLike | None = None,
    utility: ArrayLike | None = None,
) -> NoFreeLunch:
    """Return what a protection must change in a release to lower its leakage.

    Args:
        unprotected: A row for each secret, with the probability of each release.
        protected: The same, under the protection.
        prior: The probability of each secret; even by default.
        utility: The worth of each release, in one row or in one for each secret. The utility form
            needs every unprotected release to be a best one, and the protection to move some
            weight to worse ones.

    Example:
        >>> bare, flipped = [[0.75, 0.25], [0.25, 0.75]], [[0.65, 0.35], [0.35, 0.65]]
        >>> found = fedpriv.no_free_lunch(bare, flipped)
        >>> round(found.unprotected_leakage, 4), round(found.leakage, 4), round(found.slack, 4)
        (0.0892, 0.0532, 0.114)
    """
    before, after = (
        _distributions(unprotected, "unprotected", 2),
        _distributions(protected, "protected", 2),
    )
    even = np.full(len(before), 1 / len(before))
    odds = even if prior is None else _distributions(prior, "prior", 1)
    if after.shape != before.shape or len(odds) != len(before) or not odds.all():
        raise FedprivError(
            "The two mechanisms and the prior do not describe the same secrets and releases.",
            "Give two tables of one shape, and a prior above 0 for each of their rows.",
        )
    rule = _posteriors(before, odds)
    with np.errstate(divide="ignore"):
        xi = float(np.abs(np.log(rule / odds)).max())
    variations = np.abs(before - after).sum(axis=1) / 2
    loss = constant = None
    if utility is not None:
        shortfall = _shortfall(utility, before.shape)
        loss = float(odds @ ((after - before) * shortfall).sum(axis=1))
        gap = _gap(shortfall, after, variations)
        if gap > 0 and not (before * shortfall).any() and math.isfinite(_variation_constant(xi)):
            constant = 2 * _variation_constant(xi) / gap
    return NoFreeLunch(
        unprotected_leakage=float(odds @ js_distance(before @ rule, odds)),
        leakage=float(odds @ js_distance(after @ rule, odds)),
        adaptive_leakage=float(odds @ js_distance(after @ _posteriors(after, odds), odds)),
        xi=xi,
        total_variation=float(odds @ variations),
        utility_loss=loss,
        utility_constant=constant,
    )


def _variation_constant(xi: float) -> float:
    return math.expm1(2 * xi) / 2 if xi < 350 else math.inf


def _posteriors(mechanism: Doubles, prior: Doubles) -> Doubles:
    """A row for each release. One that the mechanism never makes leaves the prior as it is."""
    joint = mechanism.T * prior
    joint[~joint.any(axis=1)] = prior
    return np.asarray(joint / joint.sum(axis=1, keepdims=True))


def _gap(shortfall: Doubles, protected: Doubles, variations: Doubles) -> float:
    """The largest Δ such that, for each secret, a weight of TV / 2 falls short by Δ or more.

    Then the utility loss is at least Δ · TV / 2.
    """
    weights = ((shortfall[:, None, :] >= shortfall[:, :, None]) * protected[:, None, :]).sum(axis=2)
    return float(np.where(weights >= variations[:, None] / 2, shortfall, 0.0).max(axis=1).min())


def _shortfall(utility: ArrayLike, shape: tuple[int, ...]) -> Doubles:
    worth = _numbers(utility)
    if worth.shape not in (shape, shape[1:]) or not np.isfinite(worth).all():
        raise FedprivError(
            "utility does not give each release a finite number.",
            "Give one row as long as a mechanism's, or one such row for each secret.",
        )
    return np.broadcast_to(worth.max(axis=-1, keepdims=True) - worth, shape)


def _distributions(values: ArrayLike, name: str, dimensions: int) -> Doubles:
    table = _numbers(values)
    shaped = table.ndim == dimensions and table.size > 0
    if not (shaped and (table >= 0).all() and (abs(table.sum(axis=-1) - 1) < _TOLERANCE).all()):
        kind = "a list of chances that sum" if dimensions == 1 else "a table whose rows each sum"
        raise FedprivError(f"{name} is not made of probabilities.", f"Give {kind} to 1.")
    return np.asarray(table / table.sum(axis=-1, keepdims=True))


def _numbers(values: ArrayLike) -> Doubles:
    """Empty, and so refused, where `values` is ragged or not numeric."""
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        return np.zeros(0)
