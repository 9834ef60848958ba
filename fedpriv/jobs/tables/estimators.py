"""What every statistic's estimator is, and the values that it takes and gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.jobs.tables.plan import TablePlan
from fedpriv.queries.measures import Measure

Z = 1.959963984540054  # a normal error stays within so many standard deviations 95% of the time


@dataclass(frozen=True)
class Measured:
    """A round's answers added up, in units where a row with the largest weight counts 1."""

    measure: Measure
    values: Doubles
    stddev: float  # of the noise in each value
    regions: tuple[str, ...]  # that answered


@dataclass(frozen=True)
class Intervals:
    """A figure in the reader's units for each cell of all the tables, one table after another."""

    estimate: Doubles  # NaN where the noise leaves none
    low: Doubles
    high: Doubles
    lost: Bools


class Estimator(ABC):
    """Decides what is measured for one statistic, and turns the answers into intervals."""

    def __init__(self, plan: TablePlan) -> None:
        self.plan, self.layout = plan, plan.layout

    @abstractmethod
    def next_measure(self, stddev: float) -> Measure:
        """Return what to measure now, with noise of about this standard deviation."""

    @abstractmethod
    def take(self, measured: Measured) -> None:
        """Take in the answers to the last measure."""

    @abstractmethod
    def centres(self) -> Doubles:
        """Return each cell's figure from 0 to 1, as `Squares` measures influence from it."""

    @abstractmethod
    def sizes(self) -> Doubles:
        """Return what each cell's sum of squares is roughly proportional to."""

    @abstractmethod
    def intervals(self, squares: Doubles) -> Intervals:
        """Return the figures. `squares` holds their sums of squares, or 0 for no sampling."""
