"""How a model's outputs answer the target: the loss, the metrics, and what regions may count."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.continuous_target import ContinuousTarget
from fedpriv.core.metrics import METRICS, MetricName

if TYPE_CHECKING:
    from torch import Tensor

Metrics = dict[MetricName, float | None]
Weights = NDArray[np.floating[Any]] | None

_CLEAR_COUNT = 3.0  # standard deviations of the noise
_GRID = 2.0**24


@dataclass(frozen=True)
class Task(ABC):
    """In every method, `outputs` is a model's (row, output), and `y` the encoded targets.

    Of two classes, the second is predicted where its log-odds pass `cut`.
    """

    width: int  # the outputs for one row
    continuous: ContinuousTarget | None = None

    has_classes: ClassVar[bool]

    @property
    def metric_names(self) -> list[MetricName]:
        return [name for name, each in METRICS.items() if each.for_regression != self.has_classes]

    @property
    def bin_count(self) -> int:
        """The number of bins in which a counting round counts the target."""
        return self.width

    def bins(self, y: Ints) -> Ints:
        return y

    def values(self, y: Ints) -> Doubles:
        """Return the targets as numbers on the scale of the outputs."""
        return y.astype(np.float64)

    @abstractmethod
    def baseline(self, fractions: Doubles) -> tuple[Doubles, float]:
        """Return constant outputs and their scale, from the fraction of rows in each target bin."""

    @abstractmethod
    def residuals(self, outputs: Floats, y: Ints) -> Floats:
        """Return the loss's gradient at the outputs. No row affects another's, even by rounding."""

    @abstractmethod
    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        """Return the sum of the rows' losses."""

    @abstractmethod
    def confidence(self, outputs: Floats, y: Ints) -> Floats:
        """Return a finite value for each row that rises as its loss falls."""

    @abstractmethod
    def predict(self, outputs: Floats, cut: float = 0.0) -> Ints:
        """Return each row's predicted target, encoded as `y` is."""

    @abstractmethod
    def probabilities(self, outputs: Floats) -> Floats:
        """Return (row, class), which has no column if the target has no classes."""

    @abstractmethod
    def constant(self, y: Ints, weights: Weights = None) -> Floats:
        """Return the outputs of the best model that ignores the features."""

    @abstractmethod
    def score(
        self, name: MetricName, outputs: Floats, y: Ints, weights: Weights = None, cut: float = 0.0
    ) -> float | None:
        """Return one metric, or None where these rows do not define it."""

    def evaluate(
        self, outputs: Floats, y: Ints, weights: Weights = None, cut: float = 0.0
    ) -> Metrics:
        return {name: self.score(name, outputs, y, weights, cut) for name in self.metric_names}

    # A region may release two noisy histograms of its held-out rows. A row moves each by at most 1,
    # in L2 norm.

    @abstractmethod
    def score_bin_table(
        self, outputs: Floats, y: Ints, weights: Weights, score_bins: int
    ) -> Doubles:
        """Return the first histogram: scores against true targets, to calibrate the model."""

    @abstractmethod
    def outcome_cells(self, outputs: Floats, y: Ints, cut: float = 0.0) -> tuple[Ints, int]:
        """Return each row's cell in the second histogram, of outcomes, and the number of cells."""

    @property
    def outcome_count(self) -> int:
        return self.outcome_cells(np.zeros((0, self.width), np.float32), np.zeros(0, np.int64))[1]

    def outcome_table(self, outputs: Floats, y: Ints, weights: Weights, cut: float) -> Doubles:
        cells, size = self.outcome_cells(outputs, y, cut)
        return tally(cells, size, weights)

    @abstractmethod
    def outcome_metrics(self, outcomes: Doubles, stddev: float) -> Metrics:
        """Return metrics from the histogram of outcomes, whose counts have noise of `stddev`."""


def tally(cells: Ints, size: int, weights: Weights, factors: Doubles | float = 1.0) -> Doubles:
    """Return the sum in each cell of the rows' weights, at most 1 each, times their `factors`.

    Each term is rounded down to a grid, so that the sum is exact whichever rows there are.
    """
    terms = factors * (np.ones(len(cells)) if weights is None else np.clip(weights, 0, 1))
    return np.bincount(cells, np.floor(terms * _GRID), size) / _GRID


def occupied(counts: Doubles, stddev: float) -> Doubles:
    """Return a mask: 1 over the bins that clearly hold rows, and one more on each side."""
    clear, mask = np.flatnonzero(counts > _CLEAR_COUNT * stddev), np.zeros(len(counts))
    if len(clear):
        mask[max(clear[0] - 1, 0) : clear[-1] + 2] = 1
    return mask
