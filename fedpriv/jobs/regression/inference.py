"""The last Newton step, and the covariance of its result.

The regions measure a score g, a curvature H and the score's spread J, at coefficients that lie δ
from the true ones. Then g - Hδ is sampling error, plus the noise in g, plus the noise in H times δ.
So the covariance is the sandwich H⁻¹(J + those two variances)H⁻¹. Smaller parts allow for the noise
in J, for clipping, and for the model's bend. Without noise, only the usual sandwich is left.
"""

import math
from typing import NamedTuple

import numpy as np

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.jobs.regression.basis import shrunk
from fedpriv.jobs.regression.search import Search
from fedpriv.queries.regression import Sums, unpacked

_FEWEST_ROWS = 3.0  # that inform a direction, at a rare level's leverage
_LEAST_TRUST = 0.6  # in the measured spread, against a multiple of the curvature
# How much each of the smaller parts counts. They were chosen by simulation, for coverage.
_FOR_SPREAD, _FOR_LOST_DIRECTIONS, _FOR_BEND = 0.8, 0.3, 0.5
_LEAST_DISTANCE = 0.25  # of the step's squared length, which noise makes longer than δ²
_LARGE_EFFECT = 2.0  # along a lost direction, in multiples of a usual one
_DRAWS = 16
# A coefficient has not settled if the bend moves it by so many standard errors. Nor has a level's,
# if it moves by so much on the log scale, as under separation, or by so much of its own interval.
_UNSETTLED, _UNSETTLED_LEVEL, _BENT_INTERVAL = 2.0, 0.3, 0.45


class Inference(NamedTuple):
    coefficients: Doubles
    covariance: Doubles
    sampling_errors: Doubles  # the standard errors without noise
    estimable: Bools
    unseen_numbers: list[int]  # the terms whose own spread is lost in the noise


def noise_edge(stddev: float, directions: Doubles | int) -> Doubles:
    """Return how far noise alone may lift an eigenvalue of the curvature, with so many below it."""
    return np.asarray(stddev * (1.8 * np.sqrt(np.divide(directions, 2)) + 2.2))


def infer(search: Search, sums: Sums[Doubles], stddevs: Sums[float], clip: float) -> Inference:
    """Return the result of the last round, whose score was clipped to `clip`."""
    basis, identity = search.basis.matrix, np.eye(search.terms)
    values, vectors = np.linalg.eigh(unpacked(sums.curvature))
    edges = noise_edge(stddevs.curvature, np.arange(search.terms, dtype=np.float64))
    edges += _FEWEST_ROWS * search.basis.leverage
    # The directions whose curvature is lost in the noise. The step leaves them alone.
    lost = int(np.flatnonzero(values < edges).max(initial=-1)) + 1
    kept = vectors[:, lost:]
    inverse, curvature = (kept / values[lost:]) @ kept.T, (kept * values[lost:]) @ kept.T
    step, to_terms = inverse @ sums.score, basis @ inverse
    moved, entry_noise = basis @ step, stddevs.curvature / math.sqrt(2)

    spread, noise = _spread(sums, stddevs, curvature)
    noise += stddevs.score**2 * identity + search.clipping_bias(clip)
    by_chance = np.trace(inverse @ (spread + noise) @ inverse)
    distance = max(_LEAST_DISTANCE, 1 - by_chance / max(step @ step, 1e-200))
    noise += entry_noise**2 * distance * (step @ step * identity + np.outer(step, step))
    hidden = search.rare_effect * min(1, edges[max(lost - 1, 0)] / search.rows)
    noise += _FOR_LOST_DIRECTIONS * lost * (entry_noise * hidden) ** 2 * identity
    sampling = to_terms @ spread @ to_terms.T
    covariance = sampling + to_terms @ noise @ to_terms.T
    errors = np.sqrt(np.maximum(np.diag(covariance), 0))

    overshoot = search.overshoot(moved[:, None])[:, 0]
    by_noise = search.overshoot(moved[:, None] + _draws(to_terms, noise))
    covariance += _FOR_BEND * by_noise @ by_noise.T / by_noise.shape[1]
    bent = np.sqrt(np.mean(search.overshoot(_draws(to_terms, spread + noise)) ** 2, axis=1))
    # A long step may also fall short, by more the further it moves the rows' predictors.
    short = moved * distance * search.bend(step, curvature) ** 2 / 2
    covariance += np.outer(short, short)
    unsettled = _unsettled(search, np.abs(overshoot), bent, errors)
    unsettled |= np.abs(short) > _UNSETTLED * errors

    # If clipping took much of the curvature, the step is too long by about this.
    unseen, floored = search.basis.unseen_curvature, np.maximum(values, edges[0])
    too_long = basis @ np.linalg.solve((vectors * floored) @ vectors.T + unseen, unseen @ step)
    covariance += np.outer(too_long, too_long)

    # Noise makes every coefficient lean on the lost directions a little. More than that counts.
    loadings = basis @ vectors[:, :lost]
    leaning = np.linalg.norm(loadings, axis=1)
    chance = entry_noise * np.linalg.norm(to_terms, axis=1) * (math.sqrt(lost) + 1)
    real = np.sqrt(np.maximum(1 - (chance / (leaning + 1e-200)).clip(max=1) ** 2, 0))
    pulls = np.maximum(np.abs(vectors[:, :lost].T @ sums.score) - 2 * stddevs.score, 0)
    effects = _LARGE_EFFECT * np.maximum(search.rare_effect, 2 * pulls / edges[:lost])
    unknown = effects * loadings * real[:, None]
    is_lost = np.sum(unknown**2, axis=1) > 3 * np.diag(covariance)
    is_lost |= leaning > np.linalg.norm(basis, axis=1) / 2
    # A number that was not seen at all was not allowed for, so it may confound any other term.
    unseen_numbers = _unseen_numbers(search, unpacked(sums.curvature), edges[0]) if lost else []
    is_lost |= bool(unseen_numbers)
    return Inference(
        search.coefficients + moved - overshoot,
        covariance + unknown @ unknown.T,
        np.sqrt(np.maximum(np.diag(sampling), 0)),
        ~(is_lost | unsettled) & (errors > 0),
        unseen_numbers,
    )


def _spread(
    sums: Sums[Doubles], stddevs: Sums[float], curvature: Doubles
) -> tuple[Doubles, Doubles]:
    """Return the score's sampling covariance, and what to add for the noise in that."""
    measured, stddev = unpacked(sums.spread), stddevs.spread
    dispersion = max(np.sum(measured * curvature), 0) / max(np.sum(curvature**2), 1e-200)
    spread, trust = shrunk(measured, stddev, dispersion * curvature, _LEAST_TRUST)
    values, vectors = np.linalg.eigh(spread)
    values = np.maximum(values, 0)
    total = values + stddevs.score**2
    as_t = _FOR_SPREAD * np.minimum(trust * stddev**2 / total, total)  # as Student's t widens
    return spread, (vectors * as_t) @ vectors.T


def _unseen_numbers(search: Search, curvature: Doubles, edge: float) -> list[int]:
    """Return the terms without a level that cannot be told from a constant."""
    directions, found = np.linalg.inv(search.basis.matrix), []
    for at, term in enumerate(search.design.terms):
        if term and all(level is None for _, level in term):
            pair = np.column_stack([directions[:, at], directions @ search.constant])
            plane, _ = np.linalg.qr(pair)
            if np.linalg.eigvalsh(plane.T @ curvature @ plane)[0] < edge:
                found.append(at)
    return found


def _draws(to_terms: Doubles, covariance: Doubles) -> Doubles:
    """Return columns that vary as the coefficients do, if the score has this covariance."""
    values, vectors = np.linalg.eigh(covariance)
    normal = np.random.default_rng(0).standard_normal((len(values), _DRAWS))
    draws = to_terms @ (vectors * np.sqrt(np.maximum(values, 0))) @ normal
    return np.hstack([draws, -draws])


def _unsettled(search: Search, overshoot: Doubles, bent: Doubles, errors: Doubles) -> Bools:
    terms = search.design.terms
    is_level = [bool(term) and all(level is not None for _, level in term) for term in terms]
    separated = is_level & (overshoot > np.maximum(_UNSETTLED_LEVEL, errors / 2))
    return separated | (overshoot > _UNSETTLED * errors) | (bent > _BENT_INTERVAL * errors)
