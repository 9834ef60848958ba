"""Counts and totals, which are noisy sums, and shares and means, which are ratios of such sums."""

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.tables.estimators import Estimator, Intervals, Measured, Z
from fedpriv.jobs.tables.ratios import CLEAR_OF_THE_NOISE, Ratio
from fedpriv.queries.measures import COUNT_SCALE, SUM_SCALE, Sums


class _FromSums(Estimator):
    """A statistic that takes one round of planned sums."""

    measured: Measured

    def take(self, measured: Measured) -> None:
        self.measured = measured

    def _cells(self, residuals: Doubles) -> Doubles:
        plan = self.plan.residuals
        return np.concatenate([plan.estimate(residuals, table).ravel() for table in plan.tables])

    def _variances(self, of_groups: bool = False) -> Doubles:
        """Return the noise's variance in each cell, or in its sum over the last column."""
        plan = self.plan.residuals
        variances = [plan.variance(table[:-1] if of_groups else table) for table in plan.tables]
        return self._for_each_cell(variances) * self.measured.stddev**2

    def _for_each_cell(self, by_table: list[float]) -> Doubles:
        return np.repeat(by_table, [self.layout.cells_of(table) for table in self.layout.tables])


class Totals(_FromSums):
    """Totals of the amount, or counts if there is none. They are unbiased, so may be below 0."""

    def next_measure(self, stddev: float) -> Sums:
        return Sums(statistic="total" if self.layout.amount else "count")

    def centres(self) -> Doubles:
        return np.zeros(self.layout.cells)

    def sizes(self) -> Doubles:
        return np.abs(self._cells(self.measured.values))

    def intervals(self, squares: Doubles) -> Intervals:
        unit = self.plan.weight_cap * (self.layout.amount.largest if self.layout.amount else 1)
        estimate, noise = unit * self._cells(self.measured.values), self._variances()
        error = unit * np.sqrt(noise + squares)
        may_be_negative = self.layout.amount is not None and self.layout.amount.low < 0
        lost = (np.abs(estimate) if may_be_negative else estimate) < CLEAR_OF_THE_NOISE * error
        return Intervals(estimate, estimate - Z * error, estimate + Z * error, lost)


class Shares(_FromSums):
    """Each cell's count over that of its group: the rows that agree in all but the last column."""

    def next_measure(self, stddev: float) -> Sums:
        return Sums(statistic="count")

    def centres(self) -> Doubles:
        return self._ratio().estimate

    def sizes(self) -> Doubles:
        ratio = self._ratio()
        return np.maximum(ratio.bottom, 0) * ratio.estimate * (1 - ratio.estimate)

    def intervals(self, squares: Doubles) -> Intervals:
        return self._ratio().intervals(squares)

    def _ratio(self) -> Ratio:
        counts, groups = self._cells(self.measured.values), []
        group_sizes = [self.layout.sizes[table[-1]] for table in self.layout.tables]
        for span, size in zip(self.layout.spans(), group_sizes, strict=True):
            groups.append(np.repeat(counts[span].reshape(-1, size).sum(axis=1), size))
        of_groups = self._variances(of_groups=True)
        # A group's noise is spread evenly over its cells, and the rest of theirs is independent.
        covariance = of_groups / self._for_each_cell(list(map(float, group_sizes)))
        return Ratio(counts, np.concatenate(groups), self._variances(), of_groups, covariance)


class Means(_FromSums):
    """The amount is measured from the middle of its range, which halves what a row can add."""

    def next_measure(self, stddev: float) -> Sums:
        return Sums(statistic="mean")

    def centres(self) -> Doubles:
        return self._ratio().estimate

    def sizes(self) -> Doubles:
        return np.maximum(self._ratio().bottom, 0)

    def intervals(self, squares: Doubles) -> Intervals:
        amount, found = self.layout.amount, self._ratio().intervals(squares)
        assert amount is not None
        estimate, low, high = (
            amount.low + fraction * (amount.high - amount.low)
            for fraction in (found.estimate, found.low, found.high)
        )
        return Intervals(estimate, low, high, found.lost)

    def _ratio(self) -> Ratio:
        """Return the mean as a fraction of the range. Its top is half of count plus centred sum."""
        of_counts, of_sums = np.split(self.measured.values, 2)
        counts, centred = self._cells(of_counts) / COUNT_SCALE, self._cells(of_sums) / SUM_SCALE
        noise = self._variances()
        count_variance, sum_variance = noise / COUNT_SCALE**2, noise / SUM_SCALE**2
        return Ratio(
            top=(counts + centred) / 2,
            bottom=counts,
            top_variance=(count_variance + sum_variance) / 4,
            bottom_variance=count_variance,
            covariance=count_variance / 2,
        )
