"""Calibration from a table with few rows for its noise, where a free fit would follow the noise.

Maps of the log-odds are drawn from each of three priors, and weighed by how well they explain the
table: importance sampling. The likeliest prior says what such a model is usually like, and it takes
clear evidence to leave it. So a table that says nothing adds no noise to the model.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logsumexp, softmax

from fedpriv.core.arrays import Doubles
from fedpriv.models.tasks.calibration import KNOTS, Calibration, Residual, ScoreBins, piece_lengths
from fedpriv.privacy.randomness import seeded_generator

_DRAWS = 2000
_BEND = 0.15  # the deviation of the step in the logarithm of the slope, at each knot
_ROWS_SPREAD = 0.5  # how far a bin's rows may lie from what it and its neighbours suggest
_TOTAL_SPREAD = 0.15  # the same for all bins together
_RESIDUAL_VARIANCE = 0.05  # what the sample adds to the sum of residuals, for each unit of weight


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
    """Return the mean map under the likeliest prior.

    Args:
        table: The noisy counts.
        classes: How many there are. More than two share one slope.
        priors: Each with its chance before the table is seen.
        tilt: What class weights are known to have added to the log-odds of the second class.
    """
    rows, odds = _smoothed_rows(table), table.points.ravel()
    pieces = len(KNOTS) + 1 if classes == 2 else 1
    # One slope on all logits moves the likeliest class's log-odds about those of a tie.
    tie = -math.log(classes - 1)
    lengths = piece_lengths(odds, pieces) - tie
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
