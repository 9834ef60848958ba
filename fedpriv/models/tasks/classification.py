"""One logit for each class, under cross-entropy. A target is its class's place in the schema."""

from typing import TYPE_CHECKING

import numpy as np

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.metrics import MetricName
from fedpriv.models.tasks.task import Metrics, Task, Weights, tally

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST_LOG_ODDS = 1e4  # a diverged model's outputs stay comparable
_ARCSINH_LIMIT = 3.6  # score bins are even in the arcsinh of the log-odds, to about ±18
_DECILES = 10
# What a row of full weight adds to its score bin, if the table also has the sum of the residuals.
SCORE_BIN_WEIGHT = 0.7


class Classification(Task):
    """With two classes, precision, recall and F1 are the second's. With more, they are means."""

    has_classes = True

    def baseline(self, fractions: Doubles) -> tuple[Doubles, float]:
        return np.log(fractions), 1.0

    def residuals(self, outputs: Floats, y: Ints) -> Floats:
        return softmax_residuals(outputs.T.copy(), y).T

    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, y, reduction="sum")

    @np.errstate(invalid="ignore", over="ignore", divide="ignore")
    def confidence(self, outputs: Floats, y: Ints) -> Floats:
        """Return the true class's log-odds, from the logits, so that they never saturate."""
        logits, rows = outputs.T.copy(), np.arange(len(y))
        own, logits[y, rows] = logits[y, rows], -np.inf
        top = logits.max(axis=0)
        odds = np.exp(logits - top)
        found = np.nan_to_num(own - top - np.log(sum(odds[1:], odds[0])))
        return np.asarray(found.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))

    @np.errstate(invalid="ignore", over="ignore")
    def predict(self, outputs: Floats, cut: float = 0.0) -> Ints:
        if self.width == 2:
            return np.asarray(outputs[:, 1] - outputs[:, 0] > cut, np.int64)
        return np.asarray(outputs.argmax(axis=1))

    @np.errstate(invalid="ignore", over="ignore")  # a diverged model is scored like any other
    def probabilities(self, outputs: Floats) -> Floats:
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def constant(self, y: Ints, weights: Weights = None) -> Floats:
        counts = np.bincount(y, weights, self.width)
        return np.asarray(np.log(np.maximum(counts / counts.sum(), 1e-9)), np.float32)

    def score(
        self, name: MetricName, outputs: Floats, y: Ints, weights: Weights = None, cut: float = 0.0
    ) -> float | None:
        weights = np.ones(len(y)) if weights is None else weights.astype(np.float64)
        if name in ("accuracy", "f1", "precision", "recall"):
            cells, size = self.outcome_cells(outputs, y, cut)
            return self.outcome_metrics(np.bincount(cells, weights, size).astype(float), 0)[name]
        if not (len(y) and np.isfinite(outputs).all()):
            return None
        if name == "log_loss":
            return float(np.average(np.logaddexp(0, -self.confidence(outputs, y)), weights=weights))
        if name == "calibration_error":
            return float(np.abs(np.diff(self.deciles(outputs, y, weights))).mean())
        which = 0 if name == "auc" else 1  # or the average precision
        found = [
            ranking(self.confidence(outputs, np.full(len(y), k)), y == k, weights)[which]
            for k in (range(self.width) if self.width > 2 else [1])
            if weights[y == k].any() and weights[y != k].any()
        ]
        return float(np.mean(found)) if found else None

    def deciles(self, outputs: Floats, y: Ints, weights: Weights = None) -> Doubles:
        """Return, for each tenth of the rows by score, the mean probability and the true rate.

        Both are of the second of two classes, or else of each row's likeliest class.
        """
        weights = np.ones(len(y)) if weights is None else weights.astype(np.float64)
        odds, happened = self._called(outputs, y)
        order = np.argsort(odds, kind="stable")
        below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
        tenths, own = np.minimum(below * _DECILES, _DECILES - 1).astype(np.int64), weights[order]
        columns = (1.0, np.exp(-np.logaddexp(0, -odds[order])), happened[order])
        mass, *sums = (np.bincount(tenths, own * each) for each in columns)
        return np.asarray(np.column_stack(sums)[mass > 0] / mass[mass > 0, None])

    def score_bin_table(
        self, outputs: Floats, y: Ints, weights: Weights, score_bins: int
    ) -> Doubles:
        """Return counts as (bin of log-odds, outcome), flattened."""
        odds, happened = self._called(outputs, y)
        cells = 2 * np.searchsorted(score_bin_edges(score_bins)[1:-1], odds) + happened
        return tally(cells, 2 * score_bins, weights)

    def score_bin_table_with_residual(
        self, outputs: Floats, y: Ints, weights: Weights, score_bins: int, slope: float
    ) -> Doubles:
        """Return the table times `SCORE_BIN_WEIGHT`, followed by the sum of weighted residuals.

        A residual is the outcome less the probability at `slope` times the log-odds. It is cut to
        what the bin leaves of the row's L2 norm of 1, which touches only rows near the cap.
        """
        own = np.ones(len(y)) if weights is None else np.clip(weights.astype(np.float64), 0, 1)
        odds, happened = self._called(outputs, y)
        chances = np.exp(-np.logaddexp(0, -slope * odds.astype(np.float64)))
        room = np.sqrt(1 - (SCORE_BIN_WEIGHT * own) ** 2)
        sizes = np.minimum(own * np.abs(happened - chances), room)
        too_high, too_low = tally(happened.astype(np.int64), 2, sizes)
        return np.append(
            self.score_bin_table(outputs, y, SCORE_BIN_WEIGHT * own, score_bins), too_low - too_high
        )

    def outcome_cells(self, outputs: Floats, y: Ints, cut: float = 0.0) -> tuple[Ints, int]:
        """The table is the confusion matrix, as (true class, predicted class)."""
        return y * self.width + self.predict(outputs, cut), self.width**2

    def outcome_metrics(self, outcomes: Doubles, stddev: float) -> Metrics:
        """A mean skips classes that never occur, which only exact counts can show."""
        table = outcomes.reshape(self.width, self.width)
        right, true, called = np.diag(table), table.sum(axis=1), table.sum(axis=0)
        occurs = (true + called > 0) | bool(stddev)
        counted = np.array([False, True]) if self.width == 2 else occurs
        # Noise can carry a total below 1, and a ratio past 0 or 1.
        least = 1.0 if stddev else 1e-300
        if not (stddev or table.any()):
            return dict.fromkeys(("accuracy", "f1", "precision", "recall"))

        def ratio(part: Doubles, whole: Doubles) -> float:
            return float(np.clip(part / np.maximum(whole, least), 0, 1).mean())

        return {
            "accuracy": ratio(right.sum(), table.sum()),
            "f1": ratio(2 * right[counted], (true + called)[counted]),
            "precision": ratio(right[counted], called[counted]),
            "recall": ratio(right[counted], true[counted]),
        }

    def _called(self, outputs: Floats, y: Ints) -> tuple[Floats, Bools]:
        """Return each row's log-odds for the class to calibrate, and whether that class is true."""
        called = np.ones(len(y), np.int64) if self.width == 2 else self.predict(outputs)
        return self.confidence(outputs, called), called == y


def score_bin_edges(score_bins: int) -> Doubles:
    """Return the public edges of the bins of log-odds. The outer two bins have no end."""
    return np.sinh(_ARCSINH_LIMIT * (2 * np.arange(score_bins + 1) / score_bins - 1))


def ranking(scores: Floats | Doubles, positive: Bools, weights: Doubles) -> tuple[float, float]:
    """Return the AUC and the average precision. Equal scores count as one threshold."""
    levels = np.unique(-scores, return_inverse=True)[1]
    hits, others = (np.bincount(levels, weights * side) for side in (positive, ~positive))
    found, alarms = np.cumsum(hits), np.cumsum(others)
    auc = others @ (found - hits / 2) / (found[-1] * alarms[-1])
    return float(auc), float(hits @ (found / np.maximum(found + alarms, 1e-300)) / found[-1])


@np.errstate(invalid="ignore", over="ignore")
def softmax_residuals(logits: Floats, y: Ints | Floats) -> Floats:
    """Return the softmax less the one-hot target, as (class, row). Sums have a fixed order."""
    odds: Floats = np.exp(logits - logits.max(axis=0))
    odds /= sum(odds[1:], odds[0])
    odds[y.astype(np.int64), np.arange(len(y))] -= 1
    return odds
