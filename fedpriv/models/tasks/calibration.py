"""True probabilities and a decision threshold, from one noisy table of held-out rows.

Clipping cuts the gradients of the rows that a model gets wrong, so its probabilities run to the
extremes. The table counts rows by bin of log-odds and by outcome. All else is post-processing.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.result import Result
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.models.tasks.classification import ranking, score_bin_edges
from fedpriv.models.tasks.task import Metrics, occupied

KNOTS = (-8.0, -4.0, -2.0, -0.7, 0.7, 2.0, 4.0, 8.0)
_LEAST_SLOPE = 0.05  # so that the order of the rows, and with it the AUC, stays
# The prior: the slopes lie near one another and near 0.8, and the level near 0.
_USUAL_SLOPE, _SLOPE_SPREAD, _BEND_SPREAD, _LEVEL_SPREAD = 0.8, 0.5, 0.2, 2.0
_POINTS_PER_BIN = 8


class Calibration(Result):
    """A rising, piecewise linear map of the log-odds. With more than two classes, one slope."""

    level: float = 0.0  # at log-odds of 0
    slopes: tuple[float, ...] = (1.0,)  # before, between and after the `KNOTS`; or one for all

    @staticmethod
    def rounded(level: float, slopes: Iterable[float]) -> "Calibration":
        level, *others = (float(f"{value:.5g}") for value in (level, *slopes))
        return Calibration(level=level, slopes=tuple(others))

    def __call__(self, odds: Floats | Doubles) -> Doubles:
        return np.asarray(
            self.level + piece_lengths(odds, len(self.slopes)) @ np.array(self.slopes)
        )

    @np.errstate(invalid="ignore", over="ignore")
    def apply(self, outputs: Floats) -> Floats:
        if outputs.shape[1] != 2:
            return outputs * np.float32(self.slopes[0])
        odds = self(outputs[:, 1] - outputs[:, 0]).astype(np.float32)
        return np.column_stack([np.zeros_like(odds), odds])

    def raw(self, odds: float) -> float:
        """Return the model's own log-odds that calibrate to `odds`."""
        points = np.array([-1e6, *KNOTS, 1e6])
        linear = (odds - self.level) / self.slopes[0]
        return linear if len(self.slopes) == 1 else float(np.interp(odds, self(points), points))

    @property
    def line(self) -> tuple[float, float]:
        """The slope and intercept of a line that is close to the map, and has the same zero."""
        crossing = self.raw(0.0)
        slope = float(np.diff(self(np.array([crossing - 3, crossing + 3])))[0]) / 6
        return slope, -slope * crossing + 0.0


def piece_lengths(odds: Floats | Doubles, pieces: int) -> Doubles:
    """Return (row, piece): how much of the way from 0 to each row lies in each piece."""
    ends = np.array([-np.inf, *KNOTS[: pieces - 1], np.inf])
    return np.asarray(np.clip(odds[:, None], ends[:-1], ends[1:]) - np.clip(0, ends[:-1], ends[1:]))


class Residual(Result):
    """The noisy sum, over weighted rows, of the outcome less the probability."""

    total: float
    noise: float  # its standard deviation
    slope: float  # the probability was taken at so many times the model's log-odds


@dataclass(frozen=True)
class ScoreBins:
    """Held-out rows counted as (bin of log-odds, outcome), with noise of `stddev` on each count."""

    counts: Doubles
    stddev: float
    residual: Residual | None = None

    @cached_property
    def rows(self) -> Doubles:
        totals = self.counts.sum(axis=1)
        return np.asarray(np.maximum(totals, 0) * occupied(totals, math.sqrt(2) * self.stddev))

    @cached_property
    def points(self) -> Doubles:
        """Evenly spread log-odds within each score bin, as (bin, point)."""
        edges = score_bin_edges(2 * _POINTS_PER_BIN * len(self.counts))
        return edges[1::2].reshape(len(self.counts), -1)

    def fit(self, classes: int) -> Calibration:
        """Return the map that best explains the table, given its noise and a weak prior.

        It moves the decision between two classes only if the rows that this turns bear it out.
        """
        free = self._fitted(classes, _LEVEL_SPREAD)
        if classes > 2 or self._bears_out(free.raw(0.0)):
            return free
        return self._fitted(classes, 1e-6).replace(level=0.0)

    def _bears_out(self, crossing: float) -> bool:
        turned = ((self.points > min(crossing, 0)) & (self.points < max(crossing, 0))).any(axis=1)
        first, second = self.counts[turned].sum(axis=0)
        deviation = math.sqrt(self.rows[turned].sum() + 2 * turned.sum() * self.stddev**2)
        return bool(np.sign(crossing) * (first - second) > deviation)

    def _fitted(self, classes: int, level_spread: float) -> Calibration:
        from scipy.optimize import least_squares, leastsq

        pieces = len(KNOTS) + 1 if classes == 2 else 1
        # One slope on all logits moves the likeliest class's log-odds about those of a tie.
        tie = -math.log(classes - 1)
        lengths = piece_lengths(self.points.ravel(), pieces) - tie
        # Log-odds and prior are both linear in the values: the level, and then the slopes.
        design = np.insert(lengths, 0, classes == 2, axis=1).reshape(*self.points.shape, -1)
        unit = np.eye(1 + pieces)
        bends = np.diff(unit[1:], axis=0) / _BEND_SPREAD
        prior = np.vstack([bends, unit[0] / level_spread, unit[1:].mean(0) / _SLOPE_SPREAD])
        usual = np.array([0.0, *[_USUAL_SLOPE] * pieces])

        def chances(values: Doubles) -> Doubles:
            return np.asarray(expit(tie + design @ values))

        def residuals(values: Doubles, deviations: Doubles) -> Doubles:
            missed = (self.counts[:, 1] - self.rows * chances(values).mean(1)) / deviations
            return np.concatenate([missed[self.rows > 0], prior @ (values - usual)])

        def jacobian(values: Doubles, deviations: Doubles) -> Doubles:
            each = chances(values)
            rise = ((each * (1 - each))[..., None] * design).mean(1)
            return np.vstack([(-(self.rows / deviations)[:, None] * rise)[self.rows > 0], prior])

        values = usual
        expected = np.full(len(self.counts), 0.5)
        for _ in range(3):
            sampling = self.rows * expected * (1 - expected)
            deviations = np.sqrt(
                sampling + self.stddev**2 * (1 - 2 * expected * (1 - expected)) + 1
            )
            # A margin takes hundreds of fits, and one without bounds is much faster.
            found = leastsq(residuals, values, (deviations,), jacobian, full_output=True)[0]
            if not (found[1:] >= _LEAST_SLOPE).all():
                bounds = [-np.inf, *[_LEAST_SLOPE] * pieces], np.inf
                found = least_squares(residuals, values, jacobian, bounds, args=(deviations,)).x
            values = found
            expected = chances(values).mean(1)
        return Calibration.rounded(values[0] if classes == 2 else 0.0, values[1:])

    def threshold(self, fit: Calibration, wanted: ThresholdSettings) -> tuple[float, bool]:
        """Return the raw log-odds for a wanted recall or precision, and whether they reach it."""
        _, hits, others = self._sample(fit)
        used = np.flatnonzero(hits + others > 0)[::-1]
        if not len(used):
            return fit.raw(0.0), False
        odds, hits, called = self.points.ravel()[used], hits[used], np.cumsum((hits + others)[used])
        if wanted.recall is not None:
            found = np.interp(wanted.recall * hits.sum(), np.cumsum(hits) - hits / 2, odds)
            return float(found), True
        enough = np.flatnonzero(np.cumsum(hits) / called >= (wanted.precision or 0))
        return float(odds[enough[-1] if len(enough) else 0]), bool(len(enough))

    def metrics(self, calibration: Calibration) -> Metrics:
        """Return estimates for two classes, from the table as its own fit smooths it."""
        odds, hits, others = self._sample(self.fit(2))
        if not (hits.any() and others.any()):
            return {}
        weights, positive = np.append(hits, others), np.repeat([True, False], len(odds))
        auc, average_precision = ranking(np.tile(odds, 2), positive, weights)
        stated = calibration(self.points.ravel())
        losses = np.logaddexp(0, np.append(-stated, stated))
        log_loss = float(np.average(losses, weights=weights))
        return {"auc": auc, "average_precision": average_precision, "log_loss": log_loss}

    def _sample(self, calibration: Calibration) -> tuple[Doubles, Doubles, Doubles]:
        """Return rising log-odds, and the rows of the second and of the first class at each."""
        odds = calibration(self.points.ravel())
        rows = np.repeat(self.rows / _POINTS_PER_BIN, _POINTS_PER_BIN)
        return odds, rows * expit(odds), rows * expit(-odds)


def cut_of(threshold: float) -> float:
    return float(logit(threshold))
