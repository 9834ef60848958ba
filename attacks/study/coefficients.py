"""What a regression's coefficients say about its rows.

At the coefficients, the members' scores add up to 0, apart from the noise. A score is a row's terms
times its residual. Other people's scores add up to something else, and a member's own points
against that gap.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fedpriv.attacks.study.membership import Evidence
from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.rows import Columns
from fedpriv.queries.design import Design, DesignRows

_NEWTON_STEPS = 5
_FLAT = 1e-10  # a direction with less of the largest curvature than this is left out


@dataclass(frozen=True)
class Coefficients(Evidence):
    design: Design
    coefficients: Doubles  # NaN for a term that is not published
    noise_variances: Doubles  # what the noise adds to each one's squared standard error
    # Set by `given`. In this basis the noise is about the same in every direction.
    basis: Doubles | None = None
    noise: float = 0.0

    def given(self, reference: Columns, scale: float) -> "Coefficients":
        rows, is_given = self.design.rows(reference), np.isfinite(self.coefficients)
        filled = np.nan_to_num(self.coefficients)
        for _ in range(_NEWTON_STEPS if not is_given.all() else 0):  # fit the other terms
            scores, curvature = self._scores_and_curvature(rows, filled)
            part = _inverse(curvature[np.ix_(~is_given, ~is_given)])
            filled[~is_given] += part @ scores.sum(axis=0)[~is_given]
        to_terms = _inverse(scale * self._scores_and_curvature(rows, filled)[1])[:, is_given]
        gain = np.diag(to_terms[is_given])
        levels = self.noise_variances[is_given][gain > 0] / gain[gain > 0]
        noise = float(np.median(levels)) if len(levels) else 0.0
        basis = to_terms @ _whitening(to_terms[is_given])
        return replace(self, coefficients=filled, basis=basis, noise=noise)

    def covers(self, rows: Columns) -> Bools:
        return self.design.rows(rows).used

    def influence(self, rows: Columns) -> sparse.csr_array:
        assert self.basis is not None
        used, found = self.design.rows(rows), np.zeros((len(rows), self.basis.shape[1]))
        found[used.used] = self._scores_and_curvature(used, self.coefficients)[0] @ self.basis
        return sparse.csr_array(found)

    def sums(self, expected: Doubles) -> tuple[Doubles, Doubles]:
        return np.zeros(len(expected)), np.full(len(expected), self.noise)

    def _scores_and_curvature(self, rows: DesignRows, at: Doubles) -> tuple[Doubles, Doubles]:
        mean, slope = self.design.mean_and_slope(rows.x @ at + rows.offset)
        scores = rows.x * (rows.weight * (rows.y - mean))[:, None]
        return scores, rows.x.T @ (rows.x * (rows.weight * slope)[:, None])


def _whitening(matrix: Doubles) -> Doubles:
    """Return W, for which W.T @ matrix @ W is the identity. Flat directions are left out."""
    unit = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    values, vectors = np.linalg.eigh(matrix / np.outer(unit, unit))
    kept = values > _FLAT * values.max(initial=0)
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]) / unit[:, None])


def _inverse(matrix: Doubles) -> Doubles:
    whitening = _whitening(matrix)
    return whitening @ whitening.T
