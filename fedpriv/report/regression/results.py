"""What `Study.regress` returns."""

from dataclasses import asdict
from html import escape

import pandas as pd

from fedpriv.core.errors import FedprivError
from fedpriv.jobs.regression import contrasts
from fedpriv.jobs.regression.contrasts import Contrasts, Hypothesis, JointTest
from fedpriv.jobs.regression.fit import Fit
from fedpriv.report.regression import sentences, table
from fedpriv.report.regression.summary import summary


class Summary(str):
    """Text that shows as it is, in a terminal and in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(self)}</pre>'

    def as_text(self) -> str:
        return str(self)


class RegressionResults:
    """A regression's coefficients, by the names that statsmodels gives them.

    The errors allow for the sample and for the noise. A term that is not estimable is NaN
    throughout. Nothing here spends any budget.

    Example:
        >>> fit = study.regress("quit ~ age + grade", epsilon=2)
        >>> list(fit.params.index)
        ['Intercept', 'grade[T.junior]', 'grade[T.senior]', 'age']
        >>> fit.conf_int().shape, fit.cov_params().shape, fit.ratios().shape
        ((4, 2), (4, 4), (3, 3))
        >>> gap = fit.t_test("grade[T.junior] = grade[T.senior]")
        >>> bool(fit.wald_test("age = 0, grade[T.junior] = 0").pvalue < 0.05)
        True
        >>> by_term, text = fit.wald_test_terms(), fit.summary()
    """

    def __init__(self, fit: Fit) -> None:
        self._fit, self._each = fit, contrasts.each_coefficient(fit)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def params(self) -> "pd.Series[float]":
        """The coefficients, in the columns' own units."""
        return pd.Series(self._each.effect, self._fit.names)

    @property
    def bse(self) -> "pd.Series[float]":
        """Their standard errors."""
        return pd.Series(self._each.sd, self._fit.names)

    @property
    def tvalues(self) -> "pd.Series[float]":
        """Each coefficient over its standard error."""
        return pd.Series(self._each.tvalue, self._fit.names)

    @property
    def pvalues(self) -> "pd.Series[float]":
        """The two-sided p-values for each coefficient being 0."""
        return pd.Series(self._each.pvalue, self._fit.names)

    @property
    def noise_share(self) -> "pd.Series[float]":
        """The part of each interval's width that is due to the noise, from 0 to 1."""
        return pd.Series(self._fit.noise_shares, self._fit.names)

    @property
    def nobs(self) -> int:
        """The number of rows that were used, with noise."""
        return self._fit.rows

    @property
    def family(self) -> str:
        """Either "gaussian", "binomial" or "poisson"."""
        return self._fit.family

    @property
    def findings(self) -> list[str]:
        """A plain sentence for each finding."""
        return sentences.findings(self._fit)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the intervals' ends, in the columns 0 and 1.

        Args:
            alpha: The chance that an interval misses. The default gives intervals of 95%.
        """
        return pd.DataFrame(self._each.conf_int(alpha), self._fit.names)

    def cov_params(self) -> pd.DataFrame:
        """Return the coefficients' covariance."""
        known, names = self.params.notna(), self._fit.names
        return (
            pd.DataFrame(self._fit.covariance, names, names)
            .loc[known, known]
            .reindex(names, columns=names)
        )

    def ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return odds ratios, rate ratios, or percentages of a `log` outcome, with intervals.

        Args:
            alpha: The chance that an interval misses. The default gives intervals of 95%.
        """
        if not self._fit.is_multiplicative:
            raise FedprivError(
                "This regression's coefficients are differences, and no ratios.",
                "Read `params`. For percentages, regress the outcome's log.",
            )
        columns = [table.ratio_heading(self._fit)[0], "low", "high"]
        found = pd.DataFrame(table.ratios(self._fit, alpha), self._fit.names, columns)
        return found.drop("Intercept", errors="ignore")

    def t_test(self, hypothesis: Hypothesis) -> Contrasts:
        """Return combinations of coefficients, with `effect`, `sd`, `pvalue` and `conf_int()`.

        Args:
            hypothesis: Text such as "grade[T.b] = grade[T.c]", or a matrix with a row for each.
        """
        return contrasts.contrasts(self._fit, hypothesis)

    def wald_test(self, hypothesis: Hypothesis) -> JointTest:
        """Test several hypotheses together. The result has `statistic`, `pvalue` and `df`.

        Args:
            hypothesis: As for `t_test`, such as "age = 0, I(age ** 2) = 0".
        """
        return contrasts.joint_test(self._fit, hypothesis)

    def wald_test_terms(self) -> pd.DataFrame:
        """Test for each term of the formula whether all its coefficients are 0."""
        places: dict[str, list[int]] = {}
        for at, each in enumerate(self._fit.coefficients):
            places.setdefault(each.term, []).append(at)
        tests = [asdict(contrasts.all_zero(self._fit, own)) for own in places.values()]
        return pd.DataFrame(tests, list(places))

    def summary(self) -> Summary:
        """Return the table, the findings and the notes as text."""
        return Summary(summary(self._fit))
