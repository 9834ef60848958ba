"""A regression's result as it is stored. All of it is covered by the question's ε."""

from typing import Literal

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.core.settings.base import Frozen
from fedpriv.queries.design import Family

Scale = Literal["linear", "log"]
LINEAR_IN_A_SHARE = (
    "The outcome is 0 or 1 and the model is linear, so a coefficient of 0.01 is one percentage "
    "point. A logistic model, with odds ratios, is the family binomial."
)


class Coefficient(Frozen):
    name: str  # as statsmodels has it, such as "gender[T.woman]"
    term: str  # the formula's term that it belongs to, such as "gender"
    place: int = 0  # of that term in the formula
    columns: tuple[str, ...] = ()  # that it reads
    value: float | None = None  # None if it is not estimable
    sampling_error: float = 0.0  # its standard error, had there been no noise
    variables: tuple[str, ...] = ()  # what it is a product of, for a reader; none for the intercept
    # Whether it can be read by itself: it compares two levels, or two values of one number, and no
    # other term uses the same column.
    is_plain: bool = False
    # Whether its term's lower-order terms are in the formula too. If not, it is no interaction in
    # the usual sense: `gender:age` without `age` holds each gender's slope, not their difference.
    is_nested: bool = True
    level: str | None = None  # of a plain one that compares two levels
    reference: str | None = None
    # Of a plain number: a round step in it, and that step in words. On a log scale it is 10%.
    step: float = 1.0
    step_words: str = ""


class Fit(Frozen):
    format: Literal[1] = 1
    formula: str
    family: Family
    outcome: str  # for a reader, without its logarithm
    outcome_columns: tuple[str, ...]
    outcome_scale: Scale = "linear"
    condition: str = ""
    weighted: bool = False
    person: str | None = None  # the column by which the errors are clustered
    rows: int  # with noise
    coefficients: tuple[Coefficient, ...]
    covariance: tuple[tuple[float, ...], ...]  # 0 where a coefficient is not estimable
    stopped_early: bool = False  # whether it had too few rows to begin
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.coefficients]

    @property
    def values(self) -> Doubles:
        return np.array([each.value for each in self.coefficients], np.float64)

    @property
    def errors(self) -> Doubles:
        return np.where(np.isnan(self.values), np.nan, np.sqrt(np.diag(self.covariance)))

    @property
    def noise_shares(self) -> Doubles:
        """The part of each interval's width that is due to the noise."""
        sampling = np.array([each.sampling_error for each in self.coefficients])
        return np.asarray(np.clip(1 - sampling / self.errors, 0, 1))

    @property
    def has_intercept(self) -> bool:
        return not all(each.variables for each in self.coefficients)

    @property
    def is_linear_in_a_share(self) -> bool:
        """Whether a coefficient is a difference in the share of rows whose outcome is 1."""
        return LINEAR_IN_A_SHARE in self.notes

    @property
    def is_multiplicative(self) -> bool:
        """Whether a coefficient is the logarithm of a ratio: of odds, of means, or of outcomes."""
        return self.family != "gaussian" or self.outcome_scale == "log"
