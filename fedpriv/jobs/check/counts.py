"""One column's noisy counts in every region, and the ratios that are read off them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.jobs.check.cells import Cells
from fedpriv.jobs.check.question import Fault
from fedpriv.jobs.check.witnesses import Witness

CLEAR, LIKELY = 3.5, 2.0  # standard errors
FEWEST_TO_COMPARE = 3  # of two regions that disagree, either may be the odd one
_UNLIKE = 0.15  # the squared distance of a median region's shares from the usual ones
_CONSTANT = 0.85  # of a median region's amounts in one band, if they do not vary within a region
_ODD_REGIONS = 0.2  # at most this part of the other regions may be out of line as well
_SIZEABLE = 4.0  # standard deviations
_REAL_SPREAD = 0.05  # of a share between regions, so that no region outweighs the others


class Suspicion(NamedTuple):
    fault: Fault
    strength: float  # from 1 on, it is a fault
    hint: float  # how much it calls for a second count, on about the same scale
    support: float = 0.0  # for a swap: the log of its odds without the first witness


def others_agree(out_of_line: Bools) -> Bools:
    """Return for each region whether few enough of the others are out of line."""
    return np.asarray(out_of_line.sum() - out_of_line <= _ODD_REGIONS * (len(out_of_line) - 1))


@dataclass(frozen=True)
class Shares:
    """A figure from -1 to 1 for each region, with its standard error."""

    values: Doubles
    errors: Doubles

    @cached_property
    def usual(self) -> float:
        """The figure of the median region."""
        return self.quantile(0.5)

    def quantile(self, level: float) -> float:
        """Return a quantile over the regions, in which a very noisy one hardly counts."""
        weights = 1 / (self.errors**2 + _REAL_SPREAD**2)
        found = np.quantile(self.values, level, weights=weights, method="inverted_cdf")
        return float(np.clip(found, -1, 1))


@dataclass(frozen=True)
class Counts:
    cells: Cells
    witness: Witness | None
    values: Doubles  # (region, cell, half of the witness); without a witness there is one half
    stddev: float  # the noise on any sum of these is at most as if each had this, independently
    rows_per_person: int

    @property
    def by_cell(self) -> Doubles:
        return np.asarray(self.values.sum(axis=2))

    @property
    def cell_variance(self) -> float:
        return float(self.stddev**2 * self.values.shape[2])

    @property
    def sizeable(self) -> Bools:
        """Whether each region's rows stand well out from the noise on their number."""
        size_error = math.sqrt(self.cell_variance * self.cells.axis.size)
        return np.asarray(self.by_cell.sum(axis=1) > _SIZEABLE * size_error)

    @property
    def describes_the_region(self) -> bool:
        """Whether the column is about the region and not its people, as a density is."""
        if self.sizeable.sum() < FEWEST_TO_COMPARE:
            return False
        own = self.by_cell[:, self.cells.filled]
        rows = np.maximum(own.sum(axis=1), 1)
        shares, errors = own / rows[:, None], math.sqrt(self.cell_variance) / rows
        usual = [Shares(each, errors).usual for each in shares.T]
        distances = ((shares - usual) ** 2).sum(axis=1) - len(usual) * errors**2
        # The medians of regions that have nothing in common do not add up to a whole.
        is_unlike = sum(usual) < 0.5 or Shares(distances, errors).usual > _UNLIKE
        return is_unlike or (self.cells.is_amount and max(usual) > _CONSTANT)

    def pooled_with(self, again: "Counts") -> "Counts":
        """Return the best estimate from this and from a second count of the same."""
        weights = (self.stddev**-2, again.stddev**-2)
        values = np.average([self.values, again.values], axis=0, weights=weights)
        return replace(self, values=values, stddev=1 / math.sqrt(sum(weights)))

    def shares(self, part: Bools, whole: Bools, sampled: bool = True) -> Shares:
        """Return the share that some cells have of `whole`, which includes them.

        If `sampled`, the errors allow for the chance by which a region's rows differ, too.
        """
        rows = np.maximum(self.by_cell[:, whole].sum(axis=1), 1)
        values = self.by_cell[:, part].sum(axis=1) / rows
        within = values.clip(0, 1)
        return Shares(values, self._deviation(part, whole, within, rows * sampled) / rows)

    def below(self, part: Bools, whole: Bools, share: float) -> Doubles:
        """Return by how many standard errors each region's `part` falls short of that share."""
        rows = self.by_cell[:, whole].sum(axis=1)
        lacking = share * rows - self.by_cell[:, part].sum(axis=1)
        return np.asarray(lacking / self._deviation(part, whole, share, np.maximum(rows, 0)))

    def contrast(self, first: int, second: int) -> Shares:
        """Return how much more often one label lies in the witness's second half than another."""
        values, variances = [], []
        for own in (self.values[:, first], self.values[:, second]):
            rows = np.maximum(own.sum(axis=1), 1)
            rate = own[:, 1] / rows
            within = rate.clip(0.05, 0.95)
            noise = self.stddev**2 * (rate**2 + (1 - rate) ** 2)
            variance = (noise + self.rows_per_person * rows * within * (1 - within)) / rows**2
            values.append(rate.clip(0, 1))
            # Of a label with hardly more rows than noise, nothing is known.
            variances.append(np.where(rows > _SIZEABLE * self.stddev, variance, 1.0))
        return Shares(values[0] - values[1], np.sqrt(variances[0] + variances[1]))

    def _deviation(
        self, part: Bools, whole: Bools, share: Doubles | float, rows: Doubles
    ) -> Doubles:
        """Return the standard deviation of `part` less `share` times `whole`, in rows."""
        cells = part.sum() * (1 - share) ** 2 + (whole & ~part).sum() * share**2
        sample = self.rows_per_person * rows * share * (1 - share)
        return np.asarray(np.sqrt(np.maximum(self.cell_variance * cells + sample, 1e-9)))
