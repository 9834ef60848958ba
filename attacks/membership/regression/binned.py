"""The attacks on updates, for a binned model. Every record's gradient is known exactly.

In each part of the model (counts, wide, deep) a record's gradient is its errors times inputs that
never change. So the sums are linear in who is a member, and the best linear estimate of that is a
ridge regression, solved here by conjugate gradients without forming a single gradient.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from fedpriv.attacks.membership.interface import Attacker, Examples, Release, listed_series, senders
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.progress import track
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.view import View
from fedpriv.models.binned.bins import bins_of
from fedpriv.models.binned.lookup import one_hot
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.registry import model_for
from fedpriv.queries.counts import CountsQuery
from fedpriv.queries.updates import UpdateQuery

_MOST_COLUMNS, _ITERATIONS = 144, 30
_LEAST_NOISE = 1e-3  # of the members' own spread: what the gradients are taken to miss


@dataclass
class _Part:
    """target ≈ inputsᵀ · (weights × errors). A column is an output or unit in a group of rounds."""

    lines: sparse.csr_array  # (record, bin)
    matrix: sparse.csr_array  # (bin, input)
    errors: Floats  # (record, column)
    target: Doubles  # (input, column)
    variance: Doubles  # of the noise, by column

    def summed(self, weights: Doubles) -> Doubles:
        scaled = self.errors * weights.astype(np.float32)[:, None]
        return np.asarray(self.matrix.T @ (self.lines.T @ scaled))

    def overlaps(self, goal: Doubles) -> Doubles:
        levels = self.lines @ (self.matrix @ goal).astype(np.float32)
        return np.asarray(np.einsum("ij,ij->i", levels, self.errors), np.float64)


def regression_scores(view: View, attacker: Attacker) -> Doubles:
    recipe, scores = view.recipe, np.zeros(len(attacker.candidates))
    iterations = max(1, round(_ITERATIONS * min(attacker.settings.effort, 10)))
    for series, rows in track(listed_series(view, attacker), "Regression on updates"):
        records = attacker.candidates.take(rows)
        share = attacker.member_fraction(recipe)[records.region]
        # Members who are not on the list pull as those on it do.
        ratio = max(sum(recipe.plan(name).rows for name in senders(series)) / share.sum(), 1.0)
        spread = float(np.mean(share * (1 - share) + share * (ratio - 1)))
        parts = _parts(recipe, series, records, _MOST_COLUMNS)
        scores[rows] = _solved(parts, share * ratio, spread, iterations)
    return scores


def cosines(recipe: Recipe, release: Release, records: Examples) -> Doubles:
    """Return the cosine of a training round's update with each record's own."""
    bins = bins_of(_model(recipe).binning.columns, records.x)
    parts = _round(recipe, release, records, bins, unit_length=True)
    found = sum(part.overlaps(part.target) for part in parts)
    return np.asarray(np.nan_to_num(found / (np.linalg.norm(release.update) or 1.0)))


def _model(recipe: Recipe) -> BinnedModel:
    model = model_for(recipe.architecture)
    assert isinstance(model, BinnedModel)
    return model


def holds_counts(release: Release) -> bool:
    return any(isinstance(query, CountsQuery) for query in release.queries.values())


def _plans(release: Release) -> dict[RegionPlan, float]:
    """Return the plan that each sender was asked to follow, with its weight in the release."""
    asked = ((release.queries[name], weight) for name, weight in release.weights.items())
    return {query.plan: weight for query, weight in asked if isinstance(query, UpdateQuery)}


def _scales(recipe: Recipe, release: Release, records: Examples) -> Doubles:
    """Return how far a member's gradient moves the release. Local steps count as one."""
    scales = np.zeros(len(recipe.regions))
    for plan, weight in _plans(release).items():
        scale = weight * plan.learning_rate * plan.steps / plan.rows
        scales[recipe.names.index(plan.name)] = scale
    return scales[records.region]


def _round(
    recipe: Recipe, release: Release, records: Examples, bins: Ints, unit_length: bool = False
) -> list[_Part]:
    model, scales = _model(recipe), _scales(recipe, release, records)[:, None]
    plans = _plans(release)
    variance = sum((weight * plan.update_stddev) ** 2 for plan, weight in plans.items())
    lines, state = one_hot(bins, model.binning.bins + 1), model.state_dict(release.update)
    if holds_counts(release):
        target = state["counts"][: model.binning.bins, None].astype(np.float64)
        same = sparse.eye_array(lines.shape[1], len(target), format="csr")
        return [_Part(lines, same, scales.astype(np.float32), target, np.full(1, variance))]
    clip, basis = next(iter(plans)).clip_norm, model.basis(release.before)
    if unit_length:
        clip, scales = 1e-12, (scales != 0) * 1e12
    errors = model.lookup(release.before).backprops(
        bins, model.targets(release.before, records.y), clip
    )
    return [
        _Part(
            *(lines, features.matrix, np.nan_to_num(-scales * each).astype(np.float32)),
            np.vstack([state[f"{name}.weight"].T, state[f"{name}.bias"]]).astype(np.float64),
            np.full(each.shape[1], variance),
        )
        for name, features, each in zip(
            ("wide", "deep"), (basis.wide, basis.deep), errors, strict=False
        )
        if each.shape[1]
    ]


def _parts(recipe: Recipe, series: Sequence[Release], records: Examples, most: int) -> list[_Part]:
    """Return the counts, and the training rounds added up into as many groups as fit."""
    bins = bins_of(_model(recipe).binning.columns, records.x)
    counted = [each for each in series if holds_counts(each)]
    found = [part for each in counted for part in _round(recipe, each, records, bins)]
    trained, groups = series[len(counted) :], []
    count = min(len(trained), max(1, most // sum(recipe.architecture.widths[1:])))
    for positions in np.array_split(np.arange(len(trained)), count) if count else ():
        groups.append(_round(recipe, trained[positions[0]], records, bins))
        for position in positions[1:]:
            more = _round(recipe, trained[position], records, bins)
            for part, other in zip(groups[-1], more, strict=True):
                part.errors += other.errors
                part.target += other.target
                part.variance += other.variance
    for alike in zip(*groups, strict=True):
        errors, target, variance = (
            np.hstack([getattr(part, name) for part in alike])
            for name in ("errors", "target", "variance")
        )
        found.append(_Part(alike[0].lines, alike[0].matrix, errors, target, variance))
    return found


def _solved(parts: Sequence[_Part], expected: Doubles, spread: float, iterations: int) -> Doubles:
    """Return each record's weight, less the expected one, up to a common factor."""
    residuals, inverses = [], []
    for part in parts:
        moments = (part.matrix.T @ (part.lines.T @ part.lines) @ part.matrix).toarray()
        own = spread * np.square(part.errors).mean(axis=0) * moments.diagonal().mean()
        deviation = np.sqrt(part.variance + _LEAST_NOISE**2 * own.max()) + 1e-30
        part.errors /= deviation.astype(np.float32)
        residuals.append(np.nan_to_num(part.target / deviation) - part.summed(expected))
        # The preconditioner takes errors and inputs for independent: a Kronecker product.
        errors = part.errors.astype(np.float64)
        (a, left), (b, right) = map(np.linalg.eigh, (moments, errors.T @ errors / len(errors)))
        inverses.append((left, 1 / (1 + spread * np.outer(a.clip(0), b.clip(0))), right))
    ends = np.cumsum([each.size for each in residuals])

    def split(flat: Doubles) -> list[Doubles]:
        return [
            x.reshape(r.shape) for x, r in zip(np.split(flat, ends[:-1]), residuals, strict=True)
        ]

    def weights(flat: Doubles) -> Doubles:
        pairs = zip(parts, split(flat), strict=True)
        return sum((part.overlaps(goal) for part, goal in pairs), np.zeros(1))

    def covariance(flat: Doubles) -> Doubles:
        each = weights(flat)
        return flat + spread * np.concatenate([part.summed(each).ravel() for part in parts])

    def preconditioned(flat: Doubles) -> Doubles:
        pairs = zip(split(flat), inverses, strict=True)
        return np.concatenate([(u @ ((u.T @ x @ v) * d) @ v.T).ravel() for x, (u, d, v) in pairs])

    system, inverse = (LinearOperator((ends[-1],) * 2, f) for f in (covariance, preconditioned))
    goal = np.concatenate([each.ravel() for each in residuals])
    return weights(cg(system, goal, rtol=1e-3, maxiter=iterations, M=inverse)[0])
