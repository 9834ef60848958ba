"""Intervals and tests of a regression's coefficients. They cost nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from patsy import DesignInfo, PatsyError
from scipy.special import chdtrc, ndtr, ndtri

from fedpriv.core.arrays import Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.wording import listed
from fedpriv.jobs.regression.fit import Fit

# Text such as "age = 0, grade[T.b] = grade[T.c]"; or a matrix, alone or with its values.
Hypothesis = str | Sequence[str] | Mapping[str, float] | ArrayLike | tuple[ArrayLike, ArrayLike]
_LONGEST = 10_000  # characters


@dataclass(frozen=True)
class Contrasts:
    """Combinations of coefficients. One that uses a coefficient that is not estimable is NaN."""

    names: Sequence[str]
    effect: Doubles
    sd: Doubles  # the standard errors
    null: Doubles  # what each is under the hypothesis

    @property
    def tvalue(self) -> Doubles:
        return (self.effect - self.null) / self.sd

    @property
    def pvalue(self) -> Doubles:
        return np.asarray(2 * ndtr(-np.abs(self.tvalue)))

    def conf_int(self, alpha: float = 0.05) -> Doubles:
        """Return a row for each, with the ends of its interval. The default is one of 95%."""
        if not (isinstance(alpha, Real) and 0 < alpha < 1):
            raise FedprivError(f"alpha cannot be {alpha!r}.", "For a 95% interval, give 0.05.")
        margin = -ndtri(alpha / 2) * self.sd
        return np.column_stack([self.effect - margin, self.effect + margin])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        low, high = self.conf_int(alpha).T
        columns = {"coef": self.effect, "std err": self.sd, "z": self.tvalue, "P>|z|": self.pvalue}
        return pd.DataFrame(columns | {"low": low, "high": high}, index=list(self.names))

    def __repr__(self) -> str:
        return self.summary_frame().to_string()


@dataclass(frozen=True)
class JointTest:
    """Wald's test. Its figures are NaN if it uses a coefficient that is not estimable."""

    statistic: float  # χ²
    pvalue: float
    df: int


def each_coefficient(fit: Fit) -> Contrasts:
    return Contrasts(fit.names, fit.values, fit.errors, np.zeros(len(fit.names)))


def contrasts(fit: Fit, hypothesis: Hypothesis) -> Contrasts:
    matrix, null = constraints(fit.names, hypothesis)
    effect, covariance = _combined(fit, matrix)
    sd = np.where(np.isnan(effect), np.nan, np.sqrt(np.maximum(np.diag(covariance), 0)))
    return Contrasts([_named(fit, row) for row in matrix], effect, sd, null)


def joint_test(fit: Fit, hypothesis: Hypothesis) -> JointTest:
    matrix, null = constraints(fit.names, hypothesis)
    effect, covariance = _combined(fit, matrix)
    if np.isnan(effect).any():
        return JointTest(np.nan, np.nan, len(matrix))
    sd = np.sqrt(np.diag(covariance))
    z, correlation = (effect - null) / sd, covariance / np.outer(sd, sd)
    df = int(np.linalg.matrix_rank(correlation, hermitian=True))
    statistic = float(z @ np.linalg.pinv(correlation, hermitian=True) @ z)
    return JointTest(statistic, float(chdtrc(df, statistic)), df)


def all_zero(fit: Fit, places: Sequence[int]) -> JointTest:
    """Test whether the coefficients at these places are all 0."""
    return joint_test(fit, np.eye(len(fit.names))[list(places)])


def _combined(fit: Fit, matrix: Doubles) -> tuple[Doubles, Doubles]:
    unknown = (matrix[:, np.isnan(fit.values)] != 0).any(axis=1)
    effect = np.where(unknown, np.nan, matrix @ np.nan_to_num(fit.values))
    return effect, matrix @ np.array(fit.covariance) @ matrix.T


def constraints(names: Sequence[str], hypothesis: Hypothesis) -> tuple[Doubles, Doubles]:
    """Return a hypothesis as a matrix and its values. Patsy reads it, and evaluates nothing."""
    fix = f"Write it like '{names[-1]} = 0', with these names: {listed(names, 30)}."
    if isinstance(hypothesis, str) and len(hypothesis) > _LONGEST:
        raise FedprivError(f"The hypothesis has more than {_LONGEST:,} characters.", fix)
    try:
        read = DesignInfo(list(names)).linear_constraint(hypothesis)
    except (PatsyError, ValueError, TypeError, RecursionError) as error:
        cause = error.message if isinstance(error, PatsyError) else error
        raise FedprivError(f"The hypothesis cannot be read: {cause}.", fix) from None
    if not (np.isfinite(read.coefs).all() and np.isfinite(read.constants).all()):
        raise FedprivError("The hypothesis holds a number that is not finite.", fix)
    return read.coefs, read.constants[:, 0]


def _named(fit: Fit, row: Doubles) -> str:
    parts = (
        f"{'+' if by > 0 else '-'} {'' if abs(by) == 1 else f'{abs(by):g} '}{name}"
        for by, name in sorted(zip(row, fit.names, strict=True), key=lambda pair: pair[0] < 0)
        if by
    )
    return " ".join(parts).removeprefix("+ ")
