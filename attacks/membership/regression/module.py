"""The attacks on updates, for a user's module: its per-example gradients are formed in full."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.linalg import solve_triangular

from fedpriv.attacks.membership.interface import Attacker, Examples, Guesses, Release, listed_series
from fedpriv.attacks.membership.result import AttackDetails
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.progress import track
from fedpriv.core.recipe import Recipe
from fedpriv.core.view import View
from fedpriv.models.module.model import ModuleModel
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator

_WORK = 1e11  # multiplications for one series, at an effort of 1
_FEW_RECORDS = 3000  # up to which the system is solved for the records, and else for the weights
_PATH = (0.1, 0.3, 0.5, 0.7, 0.9)  # where along a round's local steps the gradients are taken
# How far a record's part in a release may be off, as a variance relative to that part: after
# local steps on random batches, and after one step on all rows.
_MISFIT, _MISFIT_OF_ONE_STEP = 1.0, 0.01
_UNRELATED = 0.3  # of the misfit: what falls on each weight by itself


def cosines(recipe: Recipe, release: Release, records: Examples) -> Floats:
    """Return the cosine of the update with each record's descent direction at the global model."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        found = [
            part @ release.update / np.linalg.norm(part, axis=1)
            for part in _gradients(recipe, release.before, records)
        ]
        cosine: Floats = -np.concatenate(found) / np.linalg.norm(release.update)
    return np.nan_to_num(cosine, posinf=0, neginf=0)


def regression(view: View, attacker: Attacker) -> Guesses:
    """Score each candidate by how far its weight in the updates lies above the expected one."""
    recipe, candidates = view.recipe, attacker.candidates
    scores = np.zeros(len(candidates))
    fewest = size = recipe.architecture.size
    for series, rows in track(listed_series(view, attacker), "Regression on updates"):
        read, groups = _affordable(attacker, len(rows), size, len(series))
        scores[rows] = _excess(recipe, attacker, series, candidates.take(rows), read, groups)
        fewest = min(fewest, read)
    if fewest == size:
        return Guesses(scores)
    limited = (
        f"To save time and memory it read {fewest:,} of the module's {size:,} weights. "
        "Raise membership.effort and memory_mb for more."
    )
    return Guesses(scores, details=AttackDetails(limited=limited))


def _affordable(attacker: Attacker, count: int, size: int, rounds: int) -> tuple[int, int]:
    """Return how many weights to read, and into how many groups to pool neighbouring rounds."""
    work, few = _WORK * attacker.settings.effort / count, count <= _FEW_RECORDS
    fitting = attacker.resources.memory_mb * 2**20 / (16 * count)
    columns = int(work / count if few else min(math.sqrt(work / 3), fitting))
    read = max(1, int(min(size, columns, fitting)))
    per_group = read + 2 * count if few else read
    return read, max(1, min(rounds, columns // per_group))


@np.errstate(invalid="ignore", over="ignore")
def _excess(
    recipe: Recipe,
    attacker: Attacker,
    series: list[Release],
    records: Examples,
    read: int,
    groups: int,
) -> Doubles:
    """Use generalised least squares: the misfit lies along the gradients, as sampling's does."""
    count, size, plan = len(records), recipe.architecture.size, recipe.regions[0]
    priors = attacker.member_fraction(recipe)[records.region]
    prior_variance = float(np.mean(priors * (1 - priors)))
    misfit = _MISFIT_OF_ONE_STEP if (plan.steps, plan.batch_size) == (1, plan.rows) else _MISFIT
    misfit += float(priors.mean()) * (1 / attacker.settings.known_share - 1)
    kept = np.sort(seeded_generator("module weights").permutation(size)[:read])
    cuts = np.linspace(0, len(series), groups + 1).round().astype(int).tolist()
    pooled = (
        _pooled(recipe, series[start:stop], records, priors, kept, misfit / (stop - start))
        for start, stop in pairwise(cuts)
    )
    if count <= _FEW_RECORDS:
        precision, evidence = np.eye(count) / prior_variance, np.zeros(count)
        for moves, left, off in pooled:
            inverse = np.linalg.inv(np.eye(count) + off * (moves @ moves.T))
            precision += (np.eye(count) - inverse) / off
            evidence += inverse @ (moves @ left)
        return np.asarray(np.linalg.solve(precision, evidence), np.float64)
    whitened = []
    for moves, left, off in pooled:
        root = np.linalg.cholesky(np.eye(read) + off * (moves.T @ moves))
        whitened.append(solve_triangular(root, np.column_stack([moves.T, left]), lower=True))
    both = np.concatenate(whitened)
    matrix, left = both[:, :-1], both[:, -1]
    gram = matrix @ matrix.T + np.eye(len(left)) / prior_variance
    return np.asarray(np.linalg.solve(gram, left) @ matrix)


def _pooled(
    recipe: Recipe,
    releases: list[Release],
    records: Examples,
    priors: Doubles,
    kept: Ints,
    misfit: float,
) -> tuple[Doubles, Doubles, float]:
    """Return each record's part and what is left to explain, in units of noise, and the misfit."""
    moves, left, variance = np.zeros((len(records), len(kept))), np.zeros(len(kept)), 0.0
    for release in releases:
        own, update = _moves(recipe, release, records, kept), release.update[kept]
        if (plan := recipe.regions[0]).mechanism == "gaussian":  # it clipped the whole update
            length = np.linalg.norm(priors @ own) * math.sqrt(len(release.update) / len(kept))
            clipped = (plan.clip_norm or 0) * sum(release.weights.values())
            own *= min(1, clipped / max(float(length), 1e-30))
        if release.is_sparse(recipe):
            own *= update != 0
        moves += own
        left += update - priors @ own
        variance += sum((w * recipe.plan(n).update_stddev) ** 2 for n, w in release.weights.items())
    squares = np.einsum("ij,ij->j", moves, moves)
    if not (np.isfinite(squares).all() and np.isfinite(left).all() and squares.any()):
        return np.zeros_like(moves), np.zeros_like(left), misfit  # a diverged model shows nothing
    scale = np.sqrt(variance + _UNRELATED * misfit * (squares + 1e-4 * squares.mean()))
    moves /= scale
    return moves, left / scale, misfit


def _moves(recipe: Recipe, release: Release, records: Examples, kept: Ints) -> Floats:
    """Return (record, kept weight): what each record adds to the release, if it is a member."""
    plan, total = recipe.regions[0], sum(release.weights.values())
    # Under noise the path between a round's ends is not known well enough to repay the work.
    path = (0.0,) if plan.steps == 1 else (0.5,) if plan.noise_multiplier else _PATH
    found = np.zeros((len(records), len(kept)), np.float32)
    for fraction in path:
        weights = (release.before + release.update * (fraction / total)).astype(np.float32)
        start = 0
        for part in _gradients(recipe, weights, records):
            if plan.clips_records and plan.clip_norm:
                norms = np.linalg.norm(part, axis=1, keepdims=True)
                part *= plan.clip_norm / np.maximum(norms, plan.clip_norm)
            found[start : start + len(part)] += part[:, kept]
            start += len(part)
    rates = [
        -release.weights.get(each.name, 0) * each.learning_rate * each.steps / each.rows
        for each in recipe.regions
    ]
    found *= np.array(rates, np.float32)[records.region, None] / len(path)
    return found


def _gradients(recipe: Recipe, weights: Floats, records: Examples) -> Iterator[Floats]:
    model = model_for(recipe.architecture)
    assert isinstance(model, ModuleModel)
    return model.gradients(weights, records.as_table())
