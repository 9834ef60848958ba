"""True probabilities and a decision threshold, from one noisy table of held-out rows.

Clipping cuts the gradients of the rows that a model gets wrong, so its probabilities run to the
extremes. The table counts rows by bin of log-odds and by outcome. All else is post-processing.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.result import Result
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.models.tasks.classification import ranking, score_bin_edges
from fedpriv.models.tasks.task import Metrics, occupied
from fedpriv.privacy.randomness import seeded_generator

KNOTS = (-8.0, -4.0, -2.0, -0.7, 0.7, 2.0, 4.0, 8.0)
_LEAST_SLOPE = 0.05  # so that the order of the rows, and with it the AUC, stays
# The prior: the slopes lie near one another and near 0.8, and the level near 0.
_USUAL_SLOPE, _SLOPE_SPREAD, _BEND_SPREAD, _LEVEL_SPREAD = 0.8, 0.5, 0.2, 2.0
_POINTS_PER_BIN = 8

_DRAWS = 2000
_BEND = 0.15  # the deviation of the step in the logarithm of the slope, at each knot
_ROWS_SPREAD = 0.5  # how far a bin's rows may lie from what it and its neighbours suggest
_TOTAL_SPREAD = 0.15  # the same for all bins together
_RESIDUAL_VARIANCE = 0.05  # what the sample adds to the sum of residuals, for each unit of weight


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

    def pieces(self, classes: int) -> tuple[int, float, Doubles]:
        """Return the map's number of pieces, a tie's log-odds, and the points' piece lengths."""
        pieces = len(KNOTS) + 1 if classes == 2 else 1
        # One slope on all logits moves the likeliest class's log-odds about those of a tie.
        tie = -math.log(classes - 1)
        return pieces, tie, piece_lengths(self.points.ravel(), pieces) - tie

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

        pieces, tie, lengths = self.pieces(classes)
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


class Prior(NamedTuple):
    """What may be wrong with a model's log-odds."""

    slope: float  # the usual one
    slope_spread: float  # the deviation of its logarithm
    shift_spread: float  # the deviation of the change in the log-odds
    keeps_mean: bool  # that change is at the typical row, or else at the decision


_RIGHT = Prior(slope=1.0, slope_spread=0.12, shift_spread=0.06, keeps_mean=True)
_A_LITTLE_TOO_SURE = _RIGHT._replace(slope=0.9)
_FAR_TOO_SURE = Prior(slope=0.4, slope_spread=0.4, shift_spread=0.15, keeps_mean=False)
_ANYTHING = Prior(slope=0.7, slope_spread=0.7, shift_spread=1.0, keeps_mean=False)

# How likely each is, by how hard the training clipped the rows that the model got wrong.
UNCLIPPED = {_RIGHT: 0.998, _FAR_TOO_SURE: 0.001, _ANYTHING: 0.001}
GENTLY_CLIPPED = {_A_LITTLE_TOO_SURE: 0.995, _FAR_TOO_SURE: 0.004, _ANYTHING: 0.001}
HARD_CLIPPED = {_A_LITTLE_TOO_SURE: 0.1, _FAR_TOO_SURE: 0.88, _ANYTHING: 0.02}
HARD_CLIPPED_SLOPE = _FAR_TOO_SURE.slope


def fit_few_rows(
    table: ScoreBins, classes: int, priors: Mapping[Prior, float], tilt: float = 0.0
) -> Calibration:
    """Return the map for a table with so few rows that a free fit would follow its noise.

    Maps are drawn from each prior, and weighed by how well they explain the table: importance
    sampling. The result is their mean under the likeliest prior. That says what such a model is
    usually like, and it takes clear evidence to leave it. So a table that says nothing adds no
    noise to the model.

    Args:
        table: The noisy counts.
        classes: How many there are. More than two share one slope.
        priors: Each with its chance before the table is seen.
        tilt: What class weights are known to have added to the log-odds of the second class.
    """
    rows, odds = _smoothed_rows(table), table.points.ravel()
    pieces, tie, lengths = table.pieces(classes)
    # The rows whose probability a change in the log-odds moves most.
    responsive = rows.ravel() * expit(odds - tilt) * expit(tilt - odds)
    typical = np.average(lengths, axis=0, weights=responsive)
    found = []
    for prior, chance in priors.items():
        slopes, shifts = _draws(prior, pieces)
        levels = shifts - tilt + ((1 - slopes) @ typical if prior.keeps_mean else 0.0)
        levels *= 1.0 if classes == 2 else 0.0  # with more classes, only the slope is fitted
        chances = expit(tie + levels[:, None] + slopes @ lengths.T).reshape(-1, *rows.shape)
        fits = _log_likelihood(table, rows.sum(1), (chances * rows).sum(2) / rows.sum(1))
        if table.residual:
            fits += _residual_log_likelihood(table.residual, table.points, rows, chances)
        evidence, weights = math.log(chance) + float(logsumexp(fits)), softmax(fits)
        found.append((evidence, float(weights @ levels), (weights @ slopes).tolist()))
    _, level, mean_slopes = max(found)
    return Calibration.rounded(level, mean_slopes)


def _draws(prior: Prior, pieces: int) -> tuple[Doubles, Doubles]:
    """Return the slopes, as (draw, piece), and the shifts. They are the same for every table."""
    half = seeded_generator("calibration").standard_normal((_DRAWS // 2, pieces + 2))
    normal = np.vstack([half, -half])
    bends = np.cumsum(_BEND * normal[:, 2:], axis=1)
    factors = np.exp(prior.slope_spread * normal[:, :1] + bends - bends[:, [pieces // 2]])
    return prior.slope * factors / factors.mean(axis=0), prior.shift_spread * normal[:, 1]


def _smoothed_rows(table: ScoreBins) -> Doubles:
    """Return (bin, point): about how many rows lie at each of the table's points."""
    from scipy.ndimage import gaussian_filter1d  # it loads slowly

    count, points = table.points.shape
    totals = gaussian_filter1d(table.counts.sum(axis=1), count / 32, mode="nearest")
    totals = np.maximum(totals, 0) ** 3 / (totals**2 + 2 * table.stddev**2 + 1) + 1e-3
    places = (np.arange(count * points) + 0.5) / points - 0.5
    shape = np.exp(np.interp(places, np.arange(count), np.log(totals + 1))).reshape(count, points)
    return np.asarray(totals[:, None] * shape / shape.sum(axis=1, keepdims=True))


def _log_likelihood(table: ScoreBins, rows: Doubles, chances: Doubles) -> Doubles:
    """Return the table's log-likelihood under each draw, where `chances` is (draw, bin).

    A bin's two counts are jointly normal: they vary with noise, sampling and the bin's true size.
    """
    first, second = rows * (1 - chances), rows * chances
    off_first, off_second = table.counts[:, 0] - first, table.counts[:, 1] - second
    of_first, of_second = (
        table.stddev**2 + 1 + mean + (_ROWS_SPREAD * mean) ** 2 for mean in (first, second)
    )
    shared = _ROWS_SPREAD**2 * first * second
    determinant = of_first * of_second - shared**2
    distance = of_second * off_first**2 - 2 * shared * off_first * off_second
    distance += of_first * off_second**2
    return np.asarray(-(distance / determinant + np.log(determinant)).sum(axis=1) / 2)


def _residual_log_likelihood(
    residual: Residual, odds: Doubles, rows: Doubles, chances: Doubles
) -> Doubles:
    """Return the sum's log-likelihood under each draw, where `chances` is (draw, bin, point).

    The sum has the noise of one count, and knows each row's own log-odds, which a bin blurs.
    """
    expected = ((chances - expit(residual.slope * odds)) * rows).sum(axis=(1, 2))
    variance = residual.noise**2 + _RESIDUAL_VARIANCE * rows.sum() + (_TOTAL_SPREAD * expected) ** 2
    return np.asarray(-((residual.total - expected) ** 2 / variance + np.log(variance)) / 2)
