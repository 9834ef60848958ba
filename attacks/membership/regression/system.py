"""The linear system: updates ≈ Σ weight × gradient, for the first layer over all rounds.

That layer's input never changes, so a record's gradients in all rounds are one outer product:
its backprops, round beside round, times its input.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.gradients import matrices
from fedpriv.attacks.membership.interface import Attacker, Release
from fedpriv.attacks.membership.regression.path import backprops_along, local_paths
from fedpriv.core.arrays import Ints
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.privacy.mechanisms import mechanism_for

_MOST_UNITS = 256  # of the first layer; more rounds tell more than more units
_ROWS_AT_ONCE = 2048
_EARLY_ROUNDS = 1.3  # above 1, early rounds, which differ most, are pooled less


@dataclass(frozen=True)
class System:
    """Consecutive rounds are added up into groups. A column is one unit in one group."""

    backprops: Tensor  # (record, column)
    inputs: Tensor  # (record, input), with a 1 for the bias
    target: Tensor  # (column, input)
    sent: Tensor | None  # like `target`: what a sparse update kept; None when all is there
    copies: Tensor  # how many identical candidates each record stands for
    prior: Tensor  # each record's probability of being a member
    unlisted: float  # members who are not on the list, for each candidate
    switching: Tensor  # (group, unit): backprop variance from units that switch within a round
    sampling: Tensor  # (group,): variance of a member's number of batches, relative to its mean²
    noise_variance: Tensor  # (group,): variance of the mechanism's noise in each coordinate


def units_used(architecture: Architecture) -> int:
    return min(architecture.shapes[0][0], _MOST_UNITS)


def build_system(
    recipe: Recipe,
    attacker: Attacker,
    releases: Sequence[Release],
    rows: Ints,
    copies: Ints,
    groups: int,
) -> System:
    """Return the system for `rows`: distinct candidates, sorted by region."""
    architecture, records = recipe.architecture, attacker.candidates.take(rows)
    units, counts = units_used(architecture), torch.from_numpy(copies).float()
    inputs = torch.nn.functional.pad(torch.from_numpy(records.x), (0, 1), value=1.0)
    spans = {name: slice(at[0], at[-1] + 1) for name, at in records.by_region(recipe).items()}
    influence = torch.cat([_influence(inputs[span], counts[span]) for span in spans.values()])
    sparse = all(release.is_sparse(recipe) for release in releases)
    pools = _pool(releases, groups, sparse)
    backprops = torch.zeros(len(rows), len(pools), units)
    target = torch.zeros(len(pools), units, inputs.shape[1])
    switching, sampling, noise_variance = torch.zeros(len(pools), units), [], []
    listed = attacker.candidates.by_region(recipe)
    for group, pool in enumerate(pools):
        for release in pool:
            target[group] += matrices(architecture, release.update)[0][:units]
            for name, path in local_paths(recipe, attacker, listed, release).items():
                plan, span = recipe.plan(name), spans[name]
                scale = -release.weights[name] * path.shrink * _visits(plan)
                scale *= mechanism_for(plan).step_size
                for start in range(span.start, span.stop, _ROWS_AT_ONCE):
                    part = slice(start, min(start + _ROWS_AT_ONCE, span.stop))
                    batch = inputs[part], torch.from_numpy(records.y[part]), influence[part]
                    mean, variance = backprops_along(architecture, plan, path, *batch)
                    backprops[part, group].add_(mean[:, :units], alpha=scale)
                    switching[group] += scale**2 * counts[part] @ variance[:, :units]
        plans = [(recipe.plan(n), w) for release in pool for n, w in release.weights.items()]
        sampling.append(float(np.mean([_sampling_variance(plan) for plan, _ in plans])) / len(pool))
        noise_variance.append(sum(weight**2 * plan.update_stddev**2 for plan, weight in plans))
    prior = torch.from_numpy(attacker.member_fraction(recipe)[records.region]).float()
    typical = float(prior @ counts / counts.sum())
    ratio = _unlisted_ratio(recipe, releases, set(spans)) / attacker.settings.known_share
    return System(
        backprops.flatten(1).nan_to_num_(0, 0, 0),
        inputs,
        target.flatten(0, 1),
        target.flatten(0, 1) != 0 if sparse else None,
        counts,
        prior,
        typical * (ratio - 1),
        switching.nan_to_num_(0, 0, 0) / counts.sum(),
        torch.tensor(sampling),
        torch.tensor(noise_variance),
    )


def _pool(releases: Sequence[Release], groups: int, sparse: bool) -> list[Sequence[Release]]:
    """Group the rounds. Top-k updates keep different coordinates, so some are picked instead."""
    steps = np.arange(min(groups, len(releases)) + 1)
    edges = np.maximum(np.round(len(releases) * (steps / steps[-1]) ** _EARLY_ROUNDS), steps)
    cuts = pairwise(edges.astype(int).tolist())
    return [releases[stop - 1 if sparse else start : stop] for start, stop in cuts]


def _influence(inputs: Tensor, counts: Tensor) -> Tensor:
    """Return the squared change in each record's first layer from a typical record's step."""
    moments = inputs.T @ (inputs * counts[:, None]) / counts.sum()
    return ((inputs @ moments) * inputs).sum(dim=1).clamp_(min=0)


def _visits(plan: RegionPlan) -> float:
    """Return how many of a round's batches hold a given member, on average."""
    if plan.clips_records:
        return plan.steps * plan.batch_size / plan.rows
    passes, steps = divmod(plan.steps, math.ceil(plan.rows / plan.batch_size))
    return passes + steps * plan.batch_size / plan.rows


def _sampling_variance(plan: RegionPlan) -> float:
    visits = _visits(plan)
    if plan.clips_records:
        return (1 - plan.batch_size / plan.rows) / visits
    return visits % 1 * (1 - visits % 1) / visits**2


def _unlisted_ratio(recipe: Recipe, releases: Sequence[Release], listed: set[str]) -> float:
    """Return the pull of all regions in these releases, over that of the regions on the list."""
    pulls = [(n, w * recipe.plan(n).steps) for each in releases for n, w in each.weights.items()]
    return sum(pull for _, pull in pulls) / sum(pull for name, pull in pulls if name in listed)
