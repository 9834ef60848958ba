"""One output for an amount, under half the squared error on the target's own scale."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fedpriv.core.amounts import REACH, STEP, Amounts
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.metrics import MetricName
from fedpriv.models.tasks.correction import Correction
from fedpriv.models.tasks.task import Metrics, Task, Weights, tally

if TYPE_CHECKING:
    from torch import Tensor

_BINS, _WIDENING = 32, 1.3
_ERROR_EDGES = _WIDENING ** np.arange(-63.0, 1)  # as shares of the range
_SMALLEST_ERROR = 1e-3
# What a row adds to the histogram of true amounts, and to that of predictions. Its length is 1.
_PARTS = (0.8, 0.6)


class Regression(Task):
    """Predictions stay within the range. Every metric is in the target's own units."""

    has_classes = False

    @property
    def rule(self) -> Amounts:
        assert self.amounts is not None
        return self.amounts

    @property
    def bin_count(self) -> int:
        return _BINS

    def bins(self, y: Ints) -> Ints:
        return np.minimum((self.values(y) / REACH + 1) * _BINS / 2, _BINS - 1).astype(np.int64)

    def values(self, y: Ints) -> Doubles:
        return np.clip(y * STEP, -REACH, REACH)

    def baseline(self, shares: Doubles) -> tuple[Doubles, float]:
        """Bins that hold next to nothing are left out: they hold noise, and lie far away."""
        least = min(2 * shares.min(), shares.max() / 3)  # an even target has no empty bin
        shares, centres = np.where(shares > least, shares, 1e-9), _centres(len(shares))
        mean = np.average(centres, weights=shares)
        variance = np.average((centres - mean) ** 2, weights=shares) + (2 * REACH / _BINS) ** 2 / 12
        return np.array([mean]), math.sqrt(variance)

    def errors(self, outputs: Floats, y: Ints) -> Floats:
        return outputs - self.values(y).astype(np.float32)[:, None]

    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        return (outputs[:, 0] - (y * STEP).clamp(-REACH, REACH)).square().sum() / 2

    def confidence(self, outputs: Floats, y: Ints) -> Floats:
        missed = np.nan_to_num(np.abs(self.errors(outputs, y)[:, 0]), nan=1e30, posinf=1e30)
        return np.asarray(-np.log(missed + np.float32(_SMALLEST_ERROR)))

    def predict(self, outputs: Floats, cut: float = 0.0) -> Ints:
        within = np.nan_to_num(outputs[:, 0].astype(np.float64)).clip(-REACH, REACH)
        return np.asarray(np.rint(within / STEP), np.int64)

    def probabilities(self, outputs: Floats) -> Floats:
        return outputs[:, :0]

    def in_own_units(self, y: Ints) -> Doubles:
        return self.rule.unscaled(y * STEP)

    def constant(self, y: Ints, weights: Weights = None) -> Floats:
        mean = np.average(self.in_own_units(y), weights=weights)
        return self.rule.scaled([mean]).astype(np.float32)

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

    def band_table(self, outputs: Floats, y: Ints, weights: Weights, bands: int) -> Doubles:
        """The table is (true or predicted, edge of a band): two histograms of the amounts.

        A row is split between its band's two edges, so that the histogram keeps the mean.
        """
        edges, histograms = self._edges(bands), []
        for part, each in zip(_PARTS, (y, self.predict(outputs)), strict=True):
            amounts = self.rule.unscaled(self.values(each))
            band = np.searchsorted(edges[1:-1], amounts)
            upper = np.nan_to_num((amounts - edges[band]) / np.diff(edges)[band]).clip(0, 1)
            below = tally(band, bands + 1, weights, part * (1 - upper))
            histograms.append(below + tally(band + 1, bands + 1, weights, part * upper))
        return np.concatenate(histograms)

    def histograms(self, table: Doubles, noise: float) -> tuple[Doubles, Doubles, float]:
        """Return the first table's true and predicted rows without empty bands, and their noise."""
        true, predicted = (
            _with_floor(counts, noise) / part
            for counts, part in zip(table.reshape(2, -1), _PARTS, strict=True)
        )
        return true, predicted, noise / _PARTS[0]

    def variance(self, table: Doubles, noise: float) -> float | None:
        """Return the target's variance in its own units, from the first table."""
        if len(table) % 4 == 0:  # stored before it had the predictions: true amounts, by band
            counts, amounts = _bulk(table, noise), self.rule.unscaled(_centres(len(table)))
            from_splitting = np.zeros(len(counts))
        else:
            counts = self.histograms(table, noise)[0]
            amounts = self._edges(len(counts) - 1)
            from_splitting = np.append(0, np.gradient(amounts)[1:] ** 2 / 6)
        if np.count_nonzero(counts) < 2:
            return None
        found = float(np.cov(amounts, aweights=counts, ddof=0))
        return max(found - float(np.average(from_splitting, weights=counts)), found / 2)

    def outcome_cells(self, outputs: Floats, y: Ints, cut: float = 0.0) -> tuple[Ints, int]:
        """The table is of the errors' sizes, in bands that widen with them.

        For an amount, `cut` stands for the `Correction` that the outputs still need.
        """
        corrected = Correction.of_cut(cut)(outputs, self.rule).astype(np.float32)
        within = self.rule.unscaled(self.values(y))
        missed = np.abs(self.in_own_units(self.predict(corrected)) - within)
        places = np.searchsorted(_ERROR_EDGES[:-1] * (self.rule.max - self.rule.min), missed)
        return places, len(_ERROR_EDGES)

    def outcome_metrics(self, outcomes: Doubles, noise: float) -> Metrics:
        counts = _bulk(outcomes, noise)
        if not counts.any():
            return {"rmse": None, "mae": None}
        sizes = _ERROR_EDGES * (self.rule.max - self.rule.min) / math.sqrt(_WIDENING)
        mean, squared = (float(np.average(sizes**power, weights=counts)) for power in (1, 2))
        return {"rmse": math.sqrt(squared), "mae": mean}

    def _edges(self, bands: int) -> Doubles:
        return self.rule.unscaled(np.linspace(-REACH, REACH, bands + 1))


def _with_floor(counts: Doubles, noise: float) -> Doubles:
    """Return the counts that seem to hold rows: the bulk with its edges, and those at the floor.

    The floor stands apart where an amount is either 0 or sizeable.
    """
    inside = np.append(False, _bulk(counts[1:], noise) > 0)
    inside[0] = counts[0] > 2 * noise or inside[1]
    return np.asarray(np.maximum(counts, 0) * inside)


def _bulk(counts: Doubles, noise: float) -> Doubles:
    """Return the run of bands that most exceeds the noise, and 0 elsewhere.

    One far band that the noise has filled would outweigh all the others.
    """
    totals = np.append(0, np.cumsum(counts - 2 * noise))
    start, stop = np.unravel_index(np.triu(totals - totals[:, None]).argmax(), (len(totals),) * 2)
    places = np.arange(len(counts))
    inside = (places >= start) & (places < stop)
    return np.asarray(np.maximum(counts, 0) * inside if noise else counts)


def _centres(count: int) -> Doubles:
    return np.asarray(REACH * ((2 * np.arange(count) + 1) / count - 1))
