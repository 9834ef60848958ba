"""Fitting one column's regression to noisy tables, without any real row.

Rows of the earlier columns are drawn first, and stand in for the real ones. The effects are then
those with which these rows would give the noisy tables, as nearly as the noise suggests. A term's
effects have a normal prior, whose variance is estimated too, by MacKay's evidence approximation.
So a term fades away if it shows nothing but noise, or nothing that other terms do not explain.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.jobs.synthesis.generator import softmax

_TYPICAL_PRIOR, _LEAST_PRIOR = 0.03, 0.003  # variances of an effect
_MOST_WORK = 4e9  # the bins times the cube of the cells, among which the scaling sees correlations
_SETTLED = 0.1  # the largest gradient, in standard errors


@dataclass(frozen=True)
class Regression:
    """What a column is fitted to. Its table has a row for each cell of each term."""

    design: sparse.csr_array  # (row, cell)
    weights: Floats  # how many real rows each row stands for
    closed: Bools | None  # (row, bin): those that are ruled out
    term: Ints  # of each cell
    start: Doubles  # the effects that the prior is centred on
    sums: sparse.csr_array  # what was measured of the flattened table
    values: Doubles
    variances: Doubles

    def solve(self, priors: Doubles, iterations: Sequence[int]) -> tuple[Doubles, Doubles]:
        """Return the effects, and each term's prior variance. The first term keeps its own."""
        effects, priors = self.start, priors.copy()
        bins = self.start.shape[1]
        dense = min(len(self.term), round((_MOST_WORK / bins) ** (1 / 3)))
        correlations = self._correlations(dense)
        precisions = (self.sums.power(2).T @ (1 / self.variances)).reshape(-1, bins)
        for most in iterations:
            penalties = 1 / priors[self.term, None]
            chances = self._chances(effects)
            slopes = self.design.T @ (self.weights[:, None] * chances * (1 - chances))
            scaling = _Scaling(correlations, slopes, precisions, penalties)
            effects = self._improved(effects, penalties, scaling, most)
            determined = np.bincount(self.term, (1 - penalties * scaling.variances()).sum(axis=1))
            squares = np.bincount(self.term, ((effects - self.start) ** 2).sum(axis=1))
            estimated = (squares + _TYPICAL_PRIOR) / (determined + 1)
            priors[1:] = np.maximum(estimated, _LEAST_PRIOR)[1:]
        return effects, priors

    def _improved(
        self, old: Doubles, penalties: Doubles, scaling: "_Scaling", most: int
    ) -> Doubles:
        def loss(change: Doubles) -> tuple[float, Doubles]:
            value, gradient = self._loss(old + scaling.to_effects(change), penalties)
            return value, scaling.from_gradient(gradient)

        options = {"maxiter": most, "ftol": 0, "gtol": _SETTLED}
        found = minimize(loss, np.zeros(old.size), jac=True, method="L-BFGS-B", options=options)
        return old + scaling.to_effects(found.x)

    def _loss(self, effects: Doubles, penalties: Doubles) -> tuple[float, Doubles]:
        """Return minus the logarithm of the posterior, and its gradient."""
        chances = self._chances(effects)
        rows = chances * self.weights[:, None]
        errors = self.sums @ (self.design.T @ rows).ravel() - self.values
        pulls = (self.sums.T @ (errors / self.variances)).reshape(effects.shape)
        on_rows = self.design @ pulls.astype(np.float32)
        on_rows -= np.einsum("ij,ij->i", on_rows, chances)[:, None]
        on_rows *= rows
        moved = effects - self.start
        value = np.sum(errors**2 / self.variances) + np.sum(penalties * moved**2)
        return float(value) / 2, self.design.T @ on_rows + penalties * moved

    def _chances(self, effects: Doubles) -> Floats:
        return softmax(self.design @ effects.astype(np.float32), self.closed)

    def _correlations(self, cells: int) -> Doubles:
        first = self.design[:, :cells].astype(np.float64)
        together = (first.T @ first.multiply(self.weights[:, None])).toarray()
        norms = np.sqrt(np.diag(together)) + 1e-9
        return np.asarray(together / norms / norms[:, None])


class _Scaling:
    """A change of variables after which the loss curves about equally in all directions.

    It is the inverse root of the Gauss-Newton matrix, taken bin by bin.
    """

    def __init__(
        self, correlations: Doubles, slopes: Floats, precisions: Doubles, penalties: Doubles
    ) -> None:
        dense, curvatures = len(correlations), slopes**2 * precisions + penalties
        self._rest = curvatures[dense:] ** -0.5
        self._roots = np.empty((slopes.shape[1], dense, dense), np.float32)
        for at in range(slopes.shape[1]):
            spread = np.sqrt(slopes[:dense, at], dtype=np.float64)
            response = correlations * spread * (spread * np.sqrt(precisions[:dense, at]))[:, None]
            matrix = response.T @ response
            matrix[np.diag_indices(dense)] += penalties[:dense, 0] + 1e-11 * np.diag(matrix)
            self._roots[at] = dtrtri(cholesky(matrix, check_finite=False))[0]

    def to_effects(self, change: Doubles) -> Doubles:
        bins, dense, _ = self._roots.shape
        first, rest = np.split(change, [bins * dense])
        scaled = (self._roots @ first.astype(np.float32).reshape(bins, dense, 1))[..., 0]
        return np.vstack([scaled.T, rest.reshape(-1, bins) * self._rest])

    def from_gradient(self, gradient: Doubles) -> Doubles:
        first, rest = np.split(gradient, [self._roots.shape[1]])
        scaled = np.ascontiguousarray(first.T, np.float32)[:, None, :] @ self._roots
        return np.concatenate([scaled.ravel(), (rest * self._rest).ravel()])

    def variances(self) -> Doubles:
        """Return the posterior variance of each effect, approximately."""
        return np.vstack([np.einsum("vij,vij->iv", self._roots, self._roots), self._rest**2])
