"""The attacks on updates, for a user's module: its per-example gradients are formed in full."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg

from fedpriv.attacks.membership.interface import (
    Attacker,
    Examples,
    Release,
    release_series,
    senders,
)
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.progress import track
from fedpriv.core.recipe import Recipe
from fedpriv.core.view import View
from fedpriv.models.module.model import ModuleModel
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator

_COLUMNS = 4096  # of the linear system, at an effort of 1
_MISFIT = 0.01  # a ridge for what one gradient a round cannot explain, in mean eigenvalues


def cosines(recipe: Recipe, release: Release, records: Examples) -> Floats:
    """Return the cosine of the update with each record's descent direction at the global model."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        found = [
            part @ release.update / np.linalg.norm(part, axis=1)
            for part in _gradients(recipe, release.before, records)
        ]
        cosine: Floats = -np.concatenate(found) / np.linalg.norm(release.update)
    return np.nan_to_num(cosine, posinf=0, neginf=0)


def regression_scores(view: View, attacker: Attacker) -> Doubles:
    """Return how far ridge regression puts each candidate's weight above the expected one."""
    recipe, candidates = view.recipe, attacker.candidates
    listed, scores = candidates.by_region(recipe), np.zeros(len(candidates))
    for series in track(release_series(view), "Regression on updates"):
        if own := [rows for name, rows in listed.items() if name in senders(series)]:
            rows = np.concatenate(own)
            scores[rows] = _excess(recipe, attacker, series, candidates.take(rows))
    return scores


@np.errstate(invalid="ignore", over="ignore")
def _excess(
    recipe: Recipe, attacker: Attacker, series: list[Release], records: Examples
) -> Doubles:
    size, shares = recipe.architecture.size, attacker.member_share(recipe)[records.region]
    fitting = attacker.resources.memory_mb * 2**20 // (8 * len(records))
    most = max(1, min(int(_COLUMNS * math.sqrt(attacker.settings.effort)), fitting))
    # Neighbouring rounds are pooled. Of a module too large even so, some weights are read.
    groups, read = min(len(series), max(1, most // size)), min(size, most)
    kept = np.sort(seeded_generator("module weights").permutation(size)[:read])
    moves, seen = np.zeros((len(records), groups, read), np.float32), np.zeros((groups, read))
    variance = 0.0
    for at, release in enumerate(series):
        group, own = at * groups // len(series), _moves(recipe, release, records, kept)
        update = release.update[kept]
        if recipe.regions[0].mechanism == "gaussian":  # the whole update was scaled to a length
            length = np.linalg.norm(shares @ own) * math.sqrt(size / read)
            clipped = (recipe.regions[0].clip_norm or 0) * sum(release.weights.values())
            own *= min(1, clipped / max(float(length), 1e-30))
        if release.is_sparse(recipe):
            own *= update != 0
        moves[:, group] += own
        seen[group] += update - shares @ own
        variance += sum((w * recipe.plan(n).update_noise) ** 2 for n, w in release.weights.items())
    matrix, left = moves.reshape(len(records), -1), seen.ravel()
    few_records = len(matrix) < len(left)
    gram = (matrix @ matrix.T if few_records else matrix.T @ matrix).astype(np.float64)
    if not (np.isfinite(gram).all() and np.isfinite(left).all() and gram.any()):
        return np.zeros(len(records))  # a diverged model shows nothing
    ridge = variance / groups / np.mean(shares * (1 - shares)) + _MISFIT * gram.diagonal().mean()
    gram[np.diag_indices_from(gram)] += ridge
    factor = scipy.linalg.lu_factor(gram, overwrite_a=True)
    if few_records:
        return np.asarray(scipy.linalg.lu_solve(factor, matrix @ left.astype(np.float32)))
    return np.asarray(matrix @ scipy.linalg.lu_solve(factor, left).astype(np.float32), np.float64)


def _moves(recipe: Recipe, release: Release, records: Examples, kept: Ints) -> Floats:
    """Return (record, kept weight): what each record adds to the release, if it is a member."""
    plan, total = recipe.regions[0], sum(release.weights.values())
    halfway = release.before + release.update / total * (plan.steps - 1) / (2 * plan.steps)
    parts = []
    for part in _gradients(recipe, halfway.astype(np.float32), records):
        if plan.clips_records and plan.clip_norm:
            norms = np.linalg.norm(part, axis=1, keepdims=True)
            part = part * (plan.clip_norm / np.maximum(norms, plan.clip_norm))
        parts.append(part[:, kept])
    rates = [
        -release.weights.get(each.name, 0) * each.learning_rate * each.steps / each.rows
        for each in recipe.regions
    ]
    return np.concatenate(parts) * np.array(rates, np.float32)[records.region, None]


def _gradients(recipe: Recipe, weights: Floats, records: Examples) -> Iterator[Floats]:
    model = model_for(recipe.architecture)
    assert isinstance(model, ModuleModel)
    return model.gradients(weights, records.as_table())
