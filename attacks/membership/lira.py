"""The likelihood-ratio attack: Carlini et al., "Membership Inference Attacks From First
Principles". A candidate's signal is Gaussian, with one mean inside and another outside.

A few shadows fix these poorly, so each estimate leans towards those of similar candidates.
"""

import numpy as np

from fedpriv.attacks.membership.interface import Attacker, Guesses
from fedpriv.attacks.membership.references import references
from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.view import View

_SCORE_BINS, _SMALLEST_BIN = 20, 100
_PRIOR_SHADOWS = 5  # how many shadows the variance of similar candidates is worth


def attack(view: View, attacker: Attacker) -> Guesses:
    found = references(view, attacker)
    statistic = online if attacker.settings.online else offline
    return Guesses(found.combined(statistic), details=found.details)


def online(target: Doubles, shadows: Doubles, inside: Bools) -> Doubles:
    """The log-likelihood ratio of one signal. `shadows` and `inside` are (shadow, candidate)."""
    target, shadows = _compressed(target), _compressed(shadows)
    score_bins = _score_bins(shadows.mean(axis=0))
    mean_in, var_in = _fit(shadows, inside, score_bins)
    mean_out, var_out = _fit(shadows, ~inside, score_bins)
    count_in, count_out = inside.sum(axis=0), (~inside).sum(axis=0)
    gap = mean_in - mean_out
    doubt = var_in / np.maximum(count_in, 1e-3) + var_out / np.maximum(count_out, 1e-3)
    known = (count_in > 0) & (count_out > 0)
    usual = _bin_mean(gap, known, score_bins)
    real = np.maximum(_bin_mean((gap - usual) ** 2 - doubt, known, score_bins), 0)
    gap = usual + real / (real + doubt) * (gap - usual)
    mean_out = shadows.mean(axis=0) - gap * inside.mean(axis=0)
    # Two variances tell something only where the two sides really differ.
    apart = gap**2 / (gap**2 + doubt)
    common = (var_in + var_out) / 2
    var_in, var_out = (common + apart * (each - common) for each in (var_in, var_out))
    # Beyond either mean the ratio must not turn back.
    within = np.clip(target, mean_out - 3 * np.sqrt(var_out), mean_out + gap + np.sqrt(var_in))
    squares = (within - mean_out) ** 2 / var_out - (within - mean_out - gap) ** 2 / var_in
    return np.asarray((squares + np.log(var_out / var_in)) / 2 + gap * (target - within) / common)


def offline(target: Doubles, shadows: Doubles, inside: Bools) -> Doubles:
    """How many standard deviations the signal lies above the shadows that lack the candidate."""
    level = (shadows * ~inside).sum(axis=0) / np.maximum((~inside).sum(axis=0), 1)
    mean, variance = _fit(shadows, ~inside, _score_bins(level))
    return np.asarray(np.where(inside.all(axis=0), 0, (target - mean) / np.sqrt(variance)))


def _compressed(signals: Doubles) -> Doubles:
    """Shrink large log-odds, whose tails are heavier than a Gaussian's."""
    return np.arcsinh(signals / 4)


def _fit(shadows: Doubles, side: Bools, score_bins: Ints) -> tuple[Doubles, Doubles]:
    """Return each candidate's mean and variance over the shadows on one side."""
    count = side.sum(axis=0)
    mean = (shadows * side).sum(axis=0) / np.maximum(count, 1)
    squares, freedom = ((shadows - mean) ** 2 * side).sum(axis=0), np.maximum(count - 1, 0)
    usual = _bin_mean(squares / np.maximum(freedom, 1), freedom > 0, score_bins)
    if not usual.all():  # no candidate of a bin has two shadows on this side
        usual = np.where(usual > 0, usual, shadows.var(axis=0).mean() + 1e-12)
    return mean, (squares + _PRIOR_SHADOWS * usual) / (freedom + _PRIOR_SHADOWS)


def _score_bins(levels: Doubles) -> Ints:
    """Return each candidate's bin. A bin holds candidates whose signals are about as high."""
    count = min(_SCORE_BINS, max(1, len(levels) // _SMALLEST_BIN))
    return np.searchsorted(np.quantile(levels, np.arange(1, count) / count), levels)


def _bin_mean(values: Doubles, counted: Bools, score_bins: Ints) -> Doubles:
    totals, counts = np.bincount(score_bins, values * counted), np.bincount(score_bins, counted)
    return np.asarray((totals / np.maximum(counts, 1))[score_bins])
