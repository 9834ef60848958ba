"""The linear system: updates ≈ Σ weight × gradient, for the first layer over all rounds.

That layer's input never changes, so a record's gradients in all rounds are one outer product:
its backprops, round beside round, times its input.

The backprops are taken along the path of a round's local training. That path is guessed, since an
observer sees at most its two ends.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.gradients import backprops_above_first, ghost_norms, layers, matrices
from fedpriv.attacks.membership.interface import Attacker, Release
from fedpriv.core import kernels
from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.models.local import local_updates
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import Mechanism, mechanism_for
from fedpriv.privacy.randomness import SeededStream, seeded_generator

_MOST_UNITS = 256  # of the first layer; more rounds tell more than more units
_ROWS_AT_ONCE = 2048
_EARLY_ROUNDS = 1.3  # above 1, early rounds, which differ most, are pooled less
_SEGMENTS = 3  # one is much weaker
_JITTER = 0.7  # of a free random walk's: the loss pulls the model back
_LANES = 8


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


@dataclass(frozen=True)
class LocalPath:
    knots: Floats  # (knot, parameter): evenly spaced in time, from the global model to the end
    shrink: float  # what clipping the finished update multiplied it by
    end_known: bool


class _Rule(NamedTuple):
    clip_norm: float  # of a record's gradient, or 0
    walk_variance: float  # a unit's, from the batches, where influence and backprop are 1
    noise_variance: float  # a unit's, from the noise, for an input of length 1


def backprops_along(
    architecture: Architecture,
    plan: RegionPlan,
    path: LocalPath,
    x: Tensor,
    y: Tensor,
    influence: Tensor,
) -> tuple[Tensor, Tensor]:
    """Mean and variance of each record's first-layer backprop, at an unknown moment of the round.

    Near its threshold a unit is on for only a part of the round, so it counts by that part.
    """
    # A random walk's mean variance is a sixth of its last if both ends are known, else a half.
    fraction = _JITTER**2 / (6 if path.end_known else 2)
    walk = fraction * mechanism_for(plan).step_size ** 2 * plan.steps * plan.batch_size
    rule = _Rule(0, walk, 0)
    if plan.clips_records:
        rule = _Rule(plan.clip_norm or 0, walk, fraction * plan.update_stddev**2)
    compiled = kernels.available and len(architecture.hidden) == 1
    return (_compiled if compiled else _in_torch)(architecture, path.knots, rule, x, y, influence)


def _in_torch(
    architecture: Architecture, knots: Floats, rule: _Rule, x: Tensor, y: Tensor, influence: Tensor
) -> tuple[Tensor, Tensor]:
    levels = [x @ matrices(architecture, knot)[0].T for knot in knots]
    lengths = x.square().sum(dim=1)
    mean, variance = torch.zeros_like(levels[0]), torch.zeros_like(levels[0])
    for (first, last), ends in zip(pairwise(levels), pairwise(knots), strict=True):
        level = (first + last).mul_(0.5)
        above = layers(architecture, (ends[0] + ends[1]) / 2)[1:]
        backprops, values = backprops_above_first(above, level, y)
        backprop = backprops[0]
        if rule.clip_norm:
            gated = backprop * values[0].sign() if values else backprop
            norms = ghost_norms([gated, *backprops[1:]], values, lengths)
            backprop *= (rule.clip_norm / norms).clamp_(max=1)[:, None]
        if not values:
            mean += backprop
            continue
        typical = (backprop[:256] * values[0][:256].sign()).square().mean(dim=0)
        spread = (last - first).square_().div_(12)
        spread.addr_(influence, typical, alpha=rule.walk_variance)
        spread += lengths[:, None] * rule.noise_variance
        # The logistic curve at 1.7 z is within 0.01 of the normal distribution's.
        on = level.mul_(spread.add_(1e-20).rsqrt_()).mul_(1.7).clamp_(-15, 15).sigmoid_()
        gated = backprop * on
        mean += gated
        variance.addcmul_(gated, backprop.sub_(gated))
    return mean.div_(len(knots) - 1), variance.div_(len(knots) - 1)


def _compiled(
    architecture: Architecture, knots: Floats, rule: _Rule, x: Tensor, y: Tensor, influence: Tensor
) -> tuple[Tensor, Tensor]:
    (units, inputs), (outputs, _) = architecture.shapes
    width = -(-units // _LANES) * _LANES
    firsts = np.zeros((inputs + 1, len(knots), width), np.float32)
    heads = np.zeros((len(knots), outputs, width + _LANES), np.float32)
    for number, knot in enumerate(knots):
        (weight, bias), head = layers(architecture, knot)
        firsts[:-1, number, :units], firsts[-1, number, :units] = weight.numpy().T, bias.numpy()
        heads[number, :, :units], heads[number, :, width] = (part.numpy() for part in head)
    mean, variance = torch.empty(2, len(x), width)
    arrays = x.numpy(), y.numpy(), influence.numpy(), mean.numpy(), variance.numpy()
    kernels.errors_along(firsts, (heads[:-1] + heads[1:]) / 2, *arrays, *rule)
    return mean[:, :units], variance[:, :units]


def local_paths(
    recipe: Recipe, attacker: Attacker, listed: dict[str, Ints], release: Release
) -> dict[str, LocalPath]:
    """Replay each listed region's round twice on guessed members, then bend the replays so that
    their ends add up to the release."""
    replays = _replay(recipe, attacker, listed, release)
    plans = [recipe.plan(name) for name in replays]
    ends = {name: pair[:, -1].mean(axis=0) for name, pair in replays.items()}
    sends_end = all(plan.mechanism != "gaussian" and plan.share == 1 for plan in plans)
    if sends_end and len(plans) == len(release.weights):
        missed = release.update - sum(weight * ends[n] for n, weight in release.weights.items())
        ends = {name: end + missed / sum(release.weights.values()) for name, end in ends.items()}
    elif release.is_sparse(recipe) and plans[0].mechanism != "gaussian":
        ends = {name: _complete(release.update, end) for name, end in ends.items()}
    paths = {}
    for name, pair in replays.items():
        times = np.linspace(0, 1, pair.shape[1], dtype=np.float32)[:, None]
        knots = release.before + times * ends[name] + _common_bend(pair - times * pair[:, -1:])
        end_known = sends_end and len(release.weights) == 1
        paths[name] = LocalPath(knots, _shrink(recipe.plan(name), ends[name]), end_known)
    return paths


def _replay(
    recipe: Recipe, attacker: Attacker, listed: dict[str, Ints], release: Release
) -> dict[str, Floats]:
    """For each region, (replay, knot, parameter) as moves from the global model, without noise."""
    table = attacker.candidates.as_table()
    plans = [recipe.plan(name) for name in release.weights if name in listed]
    segments = min([_SEGMENTS, *(plan.steps for plan in plans)])
    twice = [plan for plan in plans for _ in range(2)]
    generator = seeded_generator("replay", release.number)
    # As many records as the region has: with a partial list, some of them more than once.
    members = [np.resize(generator.permutation(listed[plan.name]), plan.rows) for plan in twice]
    moves = [[np.zeros_like(release.before)] for _ in twice]
    for start, stop in pairwise(np.linspace(0, 1, segments + 1)):
        jobs = [
            LocalJob(
                release.before + move[-1],
                rows,
                _plain(plan, round(stop * plan.steps) - round(start * plan.steps)),
                SeededStream("replay", release.number, position, len(move)),
            )
            for position, (plan, rows, move) in enumerate(zip(twice, members, moves, strict=True))
        ]
        updates = local_updates(recipe.architecture, table, jobs, "fused", attacker.resources)
        for move, update in zip(moves, updates, strict=True):
            move.append(move[-1] + np.nan_to_num(update, posinf=0, neginf=0))
    return {plan.name: np.array(moves[2 * i : 2 * i + 2]) for i, plan in enumerate(plans)}


@lru_cache(maxsize=1024)
def _plain(plan: RegionPlan, steps: int) -> Mechanism:
    """Return the region's mechanism without noise, update clipping or sparsification."""
    plan = plan.replace(steps=max(1, steps), noise_multiplier=0.0, share=1.0)
    return mechanism_for(
        plan if plan.clips_records else plan.replace(mechanism="none", clip_norm=None)
    )


def _shrink(plan: RegionPlan, update: Floats) -> float:
    if plan.mechanism != "gaussian" or plan.clip_norm is None:
        return 1.0
    return plan.clip_norm / max(plan.clip_norm, float(np.linalg.norm(update)))


def _complete(sent: Floats, replayed: Floats) -> Floats:
    """Fill in the coordinates that a sparse update left out. None exceeds the smallest one sent."""
    smallest = np.abs(sent[sent != 0]).min(initial=np.inf) if sent.any() else np.float32(0)
    return np.where(sent != 0, sent, np.clip(replayed, -smallest, smallest))


def _common_bend(bends: Floats) -> Floats:
    """Return the mean of two replays' departures from a straight line, as far as the two agree."""
    mean = bends.mean(axis=0)
    agreement = float(np.vdot(*bends)) / (float(np.vdot(mean, mean)) + 1e-30)
    return np.asarray(mean * np.float32(min(max(agreement, 0.0), 1.0)))
