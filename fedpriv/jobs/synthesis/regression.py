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
from scipy.optimize import minimize

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.jobs.synthesis.factored import Factored
from fedpriv.jobs.synthesis.generator import softmax

_TYPICAL_PRIOR, _LEAST_PRIOR = 0.15, 0.01  # variances of an effect
_SETTLED = 0.1  # the largest gradient, in standard errors


@dataclass(frozen=True)
class Regression:
    """What a column is fitted to. Its table has a row for each cell of each term."""

    design: Factored  # (row, cell)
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
        precisions = (self.sums.power(2).T @ (1 / self.variances)).reshape(effects.shape)
        for most in iterations:
            penalties, chances = 1 / priors[self.term, None], self._chances(effects)
            slopes = self.design.T @ (self.weights[:, None] * chances * (1 - chances))
            # Of each effect if the others were known, by the Gauss-Newton approximation.
            variances = 1 / (slopes.astype(np.float64) ** 2 * precisions + penalties)
            effects = self._improved(effects, penalties, np.sqrt(variances), most)
            determined = np.bincount(self.term, (1 - penalties * variances).sum(axis=1))
            squares = np.bincount(self.term, ((effects - self.start) ** 2).sum(axis=1))
            estimated = (squares + _TYPICAL_PRIOR) / (determined + 1)
            priors[1:] = np.maximum(estimated, _LEAST_PRIOR)[1:]
        return effects, priors

    def _improved(self, old: Doubles, penalties: Doubles, units: Doubles, most: int) -> Doubles:
        """Take at most so many steps of L-BFGS, in units in which the loss curves evenly."""

        def loss(change: Doubles) -> tuple[float, Doubles]:
            value, gradient = self._loss(old + units * change.reshape(old.shape), penalties)
            return value, (units * gradient).ravel()

        options = {"maxiter": most, "ftol": 0, "gtol": _SETTLED}
        found = minimize(loss, np.zeros(old.size), jac=True, method="L-BFGS-B", options=options)
        return np.asarray(old + units * found.x.reshape(old.shape))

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
