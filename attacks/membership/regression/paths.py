"""Where a region's model went within a round. An observer sees at most the two ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedpriv.attacks.membership.interface import Attacker
from fedpriv.attacks.membership.releases import Release
from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.models.local import local_updates
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SeededStream, seeded_generator

_SEGMENTS = 3


@dataclass(frozen=True)
class Path:
    knots: Floats  # (knot, parameter): evenly spaced in time, from the global model to the end
    shrink: float  # what clipping the finished update multiplied it by
    end_known: bool


def local_paths(
    recipe: Recipe, attacker: Attacker, listed: Mapping[str, Ints], release: Release
) -> dict[str, Path]:
    """Replay each listed region's round twice on guessed members, then bend the replays so that
    their ends add up to the release."""
    plans = [recipe.plan(name) for name in release.weights if name in listed]
    replays = _replay(recipe, attacker, listed, release, plans)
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
        paths[name] = Path(knots, _shrink(recipe.plan(name), ends[name]), end_known)
    return paths


def _replay(
    recipe: Recipe,
    attacker: Attacker,
    listed: Mapping[str, Ints],
    release: Release,
    plans: Sequence[RegionPlan],
) -> dict[str, Floats]:
    """For each region, (replay, knot, parameter) as moves from the global model, without noise."""
    table = attacker.candidates.as_table()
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
                mechanism_for(_plain(plan, round(stop * plan.steps) - round(start * plan.steps))),
                SeededStream("replay", release.number, position, len(move)),
            )
            for position, (plan, rows, move) in enumerate(zip(twice, members, moves, strict=True))
        ]
        updates = local_updates(recipe.architecture, table, jobs, "fused", attacker.resources)
        for move, update in zip(moves, updates, strict=True):
            move.append(move[-1] + np.nan_to_num(update, posinf=0, neginf=0))
    return {plan.name: np.array(moves[2 * i : 2 * i + 2]) for i, plan in enumerate(plans)}


def _plain(plan: RegionPlan, steps: int) -> RegionPlan:
    """The region's steps, without the noise and without what it does to the finished update."""
    plan = plan.replace(steps=max(1, steps), noise_multiplier=0.0, share=1.0)
    return plan if plan.mechanism == "dp_sgd" else plan.replace(mechanism="none", clip_norm=None)


def _shrink(plan: RegionPlan, update: Floats) -> float:
    if plan.mechanism != "gaussian" or plan.clip_norm is None:
        return 1.0
    return plan.clip_norm / max(plan.clip_norm, float(np.linalg.norm(update)))


def _complete(sent: Floats, replayed: Floats) -> Floats:
    """Fill in the coordinates that a sparse update left out. None exceeds the smallest one sent."""
    smallest = np.abs(sent[sent != 0]).min(initial=np.inf) if sent.any() else np.float32(0)
    return np.where(sent != 0, sent, np.clip(replayed, -smallest, smallest))


def _common_bend(bends: Floats) -> Floats:
    """The mean of two replays' departures from a straight line, as far as the two agree."""
    mean = bends.mean(axis=0)
    agreement = float(np.vdot(*bends)) / (float(np.vdot(mean, mean)) + 1e-30)
    return np.asarray(mean * np.float32(min(max(agreement, 0.0), 1.0)))
