"""A continuous target: one output, whose loss is half the squared error on the scaled target."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.continuous_target import OUTPUT_LIMIT, STEP, ContinuousTarget
from fedpriv.core.metrics import MetricName
from fedpriv.models.tasks.correction import Correction
from fedpriv.models.tasks.task import Metrics, Task, Weights, tally

if TYPE_CHECKING:
    from torch import Tensor

_BINS, _WIDENING = 32, 1.3
_RESIDUAL_EDGES = _WIDENING ** np.arange(-63.0, 1)  # as fractions of the range
_SMALLEST_RESIDUAL = 1e-3
# What a row adds to the histogram of true values, and to that of predictions. Its length is 1.
_HISTOGRAM_WEIGHTS = (0.8, 0.6)


class Regression(Task):
    """Predictions stay within the range. Every metric is in the target's own units."""

    has_classes = False

    @property
    def target(self) -> ContinuousTarget:
        assert self.continuous is not None
        return self.continuous

    @property
    def bin_count(self) -> int:
        return _BINS

    def bins(self, y: Ints) -> Ints:
        places = (self.values(y) / OUTPUT_LIMIT + 1) * _BINS / 2
        return np.minimum(places, _BINS - 1).astype(np.int64)

    def values(self, y: Ints) -> Doubles:
        return np.clip(y * STEP, -OUTPUT_LIMIT, OUTPUT_LIMIT)

    def baseline(self, fractions: Doubles) -> tuple[Doubles, float]:
        """Bins that hold next to nothing are left out: they hold noise, and lie far away."""
        least = min(2 * fractions.min(), fractions.max() / 3)  # an even target has no empty bin
        fractions, centres = np.where(fractions > least, fractions, 1e-9), _centres(len(fractions))
        mean = np.average(centres, weights=fractions)
        within_a_bin = (2 * OUTPUT_LIMIT / _BINS) ** 2 / 12
        variance = np.average((centres - mean) ** 2, weights=fractions) + within_a_bin
        return np.array([mean]), math.sqrt(variance)

    def residuals(self, outputs: Floats, y: Ints) -> Floats:
        return outputs - self.values(y).astype(np.float32)[:, None]

    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        return (outputs[:, 0] - (y * STEP).clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)).square().sum() / 2

    def confidence(self, outputs: Floats, y: Ints) -> Floats:
        missed = np.nan_to_num(np.abs(self.residuals(outputs, y)[:, 0]), nan=1e30, posinf=1e30)
        return np.asarray(-np.log(missed + np.float32(_SMALLEST_RESIDUAL)))

    def predict(self, outputs: Floats, cut: float = 0.0) -> Ints:
        within = np.nan_to_num(outputs[:, 0].astype(np.float64)).clip(-OUTPUT_LIMIT, OUTPUT_LIMIT)
        return np.asarray(np.rint(within / STEP), np.int64)

    def probabilities(self, outputs: Floats) -> Floats:
        return outputs[:, :0]

    def in_own_units(self, y: Ints) -> Doubles:
        return self.target.unscaled(y * STEP)

    def constant(self, y: Ints, weights: Weights = None) -> Floats:
        mean = np.average(self.in_own_units(y), weights=weights)
        return self.target.scaled([mean]).astype(np.float32)

    @np.errstate(over="ignore", invalid="ignore")
    def score(
        self, name: MetricName, outputs: Floats, y: Ints, weights: Weights = None, cut: float = 0.0
    ) -> float | None:
        if not len(y):
            return None
        true = self.in_own_units(y)
        missed = np.abs(self.in_own_units(self.predict(outputs)) - true)
        squared = np.average(missed**2, weights=weights)
        found = np.average(missed, weights=weights) if name == "mae" else np.sqrt(squared)
        if name == "r2":
            variance = np.average((true - np.average(true, weights=weights)) ** 2, weights=weights)
            found = 1 - squared / variance if y.min() < y.max() else np.nan
        return float(found) if np.isfinite(found) else None

    def score_bin_table(
        self, outputs: Floats, y: Ints, weights: Weights, score_bins: int
    ) -> Doubles:
        """Return a histogram of the true values, followed by one of the predictions.

        A row is split between its bin's two edges, so that the histogram keeps the mean.
        """
        edges, histograms = self._edges(score_bins), []
        for factor, each in zip(_HISTOGRAM_WEIGHTS, (y, self.predict(outputs)), strict=True):
            values = self.target.unscaled(self.values(each))
            place = np.searchsorted(edges[1:-1], values)
            upper = np.nan_to_num((values - edges[place]) / np.diff(edges)[place]).clip(0, 1)
            below = tally(place, score_bins + 1, weights, factor * (1 - upper))
            histograms.append(below + tally(place + 1, score_bins + 1, weights, factor * upper))
        return np.concatenate(histograms)

    def histograms(self, table: Doubles, stddev: float) -> tuple[Doubles, Doubles, float]:
        """Split a score bin table into true counts, predicted counts, and their noise's stddev."""
        true, predicted = (
            _with_floor(counts, stddev) / factor
            for counts, factor in zip(table.reshape(2, -1), _HISTOGRAM_WEIGHTS, strict=True)
        )
        return true, predicted, stddev / _HISTOGRAM_WEIGHTS[0]

    def variance(self, table: Doubles, stddev: float) -> float | None:
        """Return the target's variance in its own units, from a score bin table."""
        if len(table) % 4 == 0:  # stored before it had the predictions: true values, by bin
            counts, values = _bulk(table, stddev), self.target.unscaled(_centres(len(table)))
            from_splitting = np.zeros(len(counts))
        else:
            counts = self.histograms(table, stddev)[0]
            values = self._edges(len(counts) - 1)
            from_splitting = np.append(0, np.gradient(values)[1:] ** 2 / 6)
        if np.count_nonzero(counts) < 2:
            return None
        found = float(np.cov(values, aweights=counts, ddof=0))
        return max(found - float(np.average(from_splitting, weights=counts)), found / 2)

    def outcome_cells(self, outputs: Floats, y: Ints, cut: float = 0.0) -> tuple[Ints, int]:
        """The cells are bins of the absolute residual, which widen as it grows.

        Here `cut` encodes the `Correction` that the outputs still need: see `Correction.cut`.
        """
        corrected = Correction.of_cut(cut)(outputs, self.target).astype(np.float32)
        within = self.target.unscaled(self.values(y))
        missed = np.abs(self.in_own_units(self.predict(corrected)) - within)
        edges = _RESIDUAL_EDGES[:-1] * (self.target.max - self.target.min)
        return np.searchsorted(edges, missed), len(_RESIDUAL_EDGES)

    def outcome_metrics(self, outcomes: Doubles, stddev: float) -> Metrics:
        counts = _bulk(outcomes, stddev)
        if not counts.any():
            return {"rmse": None, "mae": None}
        sizes = _RESIDUAL_EDGES * (self.target.max - self.target.min) / math.sqrt(_WIDENING)
        mean, squared = (float(np.average(sizes**power, weights=counts)) for power in (1, 2))
        return {"rmse": math.sqrt(squared), "mae": mean}

    def _edges(self, score_bins: int) -> Doubles:
        return self.target.unscaled(np.linspace(-OUTPUT_LIMIT, OUTPUT_LIMIT, score_bins + 1))


def _with_floor(counts: Doubles, stddev: float) -> Doubles:
    """Return the counts that seem to hold rows: the bulk with its edges, and those at the floor.

    The floor is the range's minimum. It stands apart where a target is either 0 or sizeable.
    """
    inside = np.append(False, _bulk(counts[1:], stddev) > 0)
    inside[0] = counts[0] > 2 * stddev or inside[1]
    return np.asarray(np.maximum(counts, 0) * inside)


def _bulk(counts: Doubles, stddev: float) -> Doubles:
    """Return the run of bins that most exceeds the noise, and 0 elsewhere.

    One far bin that the noise has filled would outweigh all the others.
    """
    totals = np.append(0, np.cumsum(counts - 2 * stddev))
    start, stop = np.unravel_index(np.triu(totals - totals[:, None]).argmax(), (len(totals),) * 2)
    places = np.arange(len(counts))
    inside = (places >= start) & (places < stop)
    return np.asarray(np.maximum(counts, 0) * inside if stddev else counts)


def _centres(count: int) -> Doubles:
    return np.asarray(OUTPUT_LIMIT * ((2 * np.arange(count) + 1) / count - 1))
