"""The path of a round's local training, and each record's first-layer backprop along it.

The path is guessed, since an observer sees at most its two ends.
"""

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

_SEGMENTS = 3  # one is much weaker
_JITTER = 0.7  # of a free random walk's: the loss pulls the model back
_LANES = 8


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
