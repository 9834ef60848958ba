"""Gradient matching: find rows whose gradients add up to the update, and choose which to name.

Zhu, Liu and Han, "Deep Leakage from Gradients". All restarts run as one batch, with shapes
(restart, slot, ...). Each iteration solves for the slots' scales by least squares and then takes
one projected step on their rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks import gradients
from fedpriv.attacks.gradients import Factors, Softening
from fedpriv.attacks.reconstruction.cells import Answer, draw
from fedpriv.attacks.reconstruction.networks import DenseNetwork
from fedpriv.attacks.reconstruction.observation import Observation
from fedpriv.attacks.reconstruction.problem import MatchingTarget, Problem, true_gradients
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints

_STEP, _JITTER = 0.15, 0.03
_MOMENTUM, _MEMORY = 0.8, 0.95
_SOFTNESS = (0.12, 0.01)  # of the ReLU gates, from the first iteration to the last
_RIDGE = (1e-2, 1e-4)  # on the scales, likewise
_PRIOR_WEIGHT, _ROW_SPACE_WEIGHT = 0.0064, 3.2  # for each unit of distance left per row
_HEAT = 2.0  # a row is at full heat until it explains this squared times what is left
_PATH_UPDATE = 0.25  # the path through the local steps follows the scales slowly, or it would swing
_PATH_TRUSTED = 0.4  # the progress from which the path is the rows' own
_STACK_VALUES = 500_000  # of the restarts that run as one batch: more would outgrow the cache
_MOST_STAGES, _MOST_UNROLLED_SLOTS = 8, 700
_MOST_CANDIDATES = 1500
_EXPLAINED = 1e-6  # rows that leave less of the update than this are the answer
_SAME_ROW = 0.15  # two slots that differ less in every input share one row
_PRESENT = 0.4  # of the scale that a row would have: below it, the slot holds none
_FAINT = 0.3  # of a typical row's scale: below it, a count of copies cannot be trusted


class Explanation(NamedTuple):
    x: Tensor
    residuals: Tensor  # at the logits, in the target's unit
    faint: int  # how many of the last rows are quieter than what is left, and so may be wrong
    is_complete: bool  # whether they leave nothing of the update but float32's error


class DummyBatch(NamedTuple):
    x: Tensor  # (restart, slot, live input)
    directions: Tensor  # (restart, slot, class): the unit residual at the logits
    scales: Tensor  # (restart, round, stage, slot)
    distances: Tensor  # (restart,): the squared distance to the update


class _Fit(NamedTuple):
    scales: Tensor
    distances: Tensor
    energies: Tensor  # of each slot's part in the update


def match(problem: Problem, start: DummyBatch, iterations: int, seeds: Sequence[int]) -> DummyBatch:
    """Improve each restart of `start`. One restart's result does not depend on the others."""
    relaxation = problem.relaxation
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    x, directions, scales = start.x, start.directions, start.scales
    row_steps, direction_steps = _RowAdam(), _RowAdam()
    heat = torch.ones(*x.shape[:2], 1)
    for progress in np.linspace(0, 1, iterations).tolist():
        x, directions = x.detach().requires_grad_(), directions.detach().requires_grad_()
        fit = _fit(problem, x, directions, scales, heat, progress)
        loss = fit.distances + _penalties(problem, x, fit.distances.detach())
        slope, turn = torch.autograd.grad(loss.sum(), (x, directions))
        x, directions = x.detach(), directions.detach()
        scales = scales.lerp(fit.scales, _PATH_UPDATE)
        # A row that explains far more than is left unexplained is nearly right, and cools down.
        left = fit.distances.detach()[:, None] / fit.energies.clamp(min=1e-20)
        heat = (_HEAT * left.sqrt()).clamp(1e-4, 1)[..., None]
        step = _STEP * min(1.0, max(0.04, (1 - progress) / 0.3)) * heat
        slope = relaxation.along_faces(x, slope) * problem.spreads
        move = row_steps.next(slope, relaxation.can_move(x, slope))
        jitter = torch.stack([torch.randn(x.shape[1:], generator=each) for each in generators])
        move = step * move - _JITTER * (1 - progress) * heat * jitter
        x = x - move * problem.spreads + step * progress * relaxation.towards_corners(x)
        x = relaxation.project(x)
        if directions.shape[-1] > 2:  # with two classes the scale's sign is all that there is
            turn = turn - turn.mean(dim=-1, keepdim=True)
            turn = direction_steps.next(turn) * step / directions.shape[-1] ** 0.5
            directions = torch.nn.functional.normalize(directions - turn, dim=-1)
    fit = _fit(problem, x, directions, scales, heat, 1.0)
    return DummyBatch(x, directions, fit.scales, fit.distances)


def _between(ends: tuple[float, float], progress: float) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** progress)


def _fit(
    problem: Problem, x: Tensor, directions: Tensor, scales: Tensor, heat: Tensor, progress: float
) -> _Fit:
    softness, ridge = _between(_SOFTNESS, progress) * heat, _between(_RIDGE, progress)
    fits = []
    for target, earlier in zip(problem.targets, scales.unbind(dim=1), strict=True):
        softening = Softening(target.sharpness, softness)
        if earlier.shape[1] == 1:
            found = target.midway.factors(x, directions, softening)
        else:
            # While the rows are poor, a straight line to the returned model is the better path.
            trust = min(1.0, progress / _PATH_TRUSTED)
            size = target.unit / problem.observation.weight
            line = [seen * ((1 - trust) * size / earlier.shape[1]) for seen in target.observed]
            moves = earlier * (trust * size)
            assert isinstance(target.start, DenseNetwork)
            start = target.start.layers
            found = gradients.unrolled_factors(start, x, directions, softening, moves, line)
        fits.append(_fit_one(target, found, earlier, ridge))
    solved, *parts = zip(*fits, strict=True)
    return _Fit(torch.stack(solved, dim=1), *(torch.stack(part).sum(dim=0) for part in parts))


def _fit_one(target: MatchingTarget, found: list[Factors], earlier: Tensor, ridge: float) -> _Fit:
    whitened = target.whiten(found)
    goals = target.completed(found, earlier.flatten(1))
    with torch.no_grad():
        gram = gradients.gram(whitened)
        own = gram.diagonal(dim1=1, dim2=2)
        squares = own.clone()
        own += (ridge + target.noise_level) * squares + 1e-6
        scales = torch.linalg.solve(gram, gradients.overlaps(whitened, goals))
    distances = [
        (gradients.summed(layer, scales) - goal).square().sum(dim=(1, 2))
        for layer, goal in zip(whitened, goals, strict=True)
    ]
    energies = (scales.square() * squares).view_as(earlier).sum(dim=1)
    return _Fit(scales.view_as(earlier), torch.stack(distances).sum(dim=0), energies)


def _penalties(problem: Problem, x: Tensor, distances: Tensor) -> Tensor:
    """Return the terms of the prior and the row space, which fade as the fit improves."""
    floor = sum(target.noise_energy for target in problem.targets)
    left = (distances - floor).clamp(min=0) / problem.observation.rows
    unusual = problem.precision(x - problem.mean).square().sum(dim=(1, 2))
    penalties = left * _PRIOR_WEIGHT * unusual
    if problem.row_space is not None:
        penalties = penalties + left * _ROW_SPACE_WEIGHT * problem.row_space.outside(x).sum(dim=1)
    rarity = (problem.relaxation.is_number - 1) * (problem.mean.abs() + 1e-3).log()
    return penalties + problem.targets[0].noise_variance * (x @ rarity).sum(dim=1)


class _RowAdam:
    """Adam with one scale for a whole row, so that rows with small gradients move as fast."""

    def __init__(self) -> None:
        self.mean, self.square, self.weight = torch.zeros(()), torch.zeros(()), 0.0

    def next(self, slope: Tensor, counted: Tensor | float = 1.0) -> Tensor:
        square = (slope * counted).square().mean(dim=-1, keepdim=True)
        self.mean = _MOMENTUM * self.mean + (1 - _MOMENTUM) * slope
        self.square = _MEMORY * self.square + (1 - _MEMORY) * square
        self.weight = _MEMORY * self.weight + (1 - _MEMORY)
        return (self.mean / ((self.square / self.weight).sqrt() + 1e-12)).clamp(-30, 30)


def starts(
    problem: Problem, count: int, hint: Explanation | None, generator: np.random.Generator
) -> list[DummyBatch]:
    """Known rows, drawn afresh for each restart. The first also gets the row space's rows."""
    drawn = (draw(problem.known, problem.slots, generator) for _ in range(count))
    guesses = [_guess(problem, rows.x, rows.y) for rows in drawn]
    if hint is not None:
        guesses[0].x[0, : len(hint.x)] = hint.x
        directions = torch.nn.functional.normalize(hint.residuals, dim=1)
        guesses[0].directions[0, : len(hint.x)] = directions
    return guesses


def run_restarts(
    problem: Problem, guesses: list[DummyBatch], iterations: int, at_once: int | None = None
) -> list[DummyBatch]:
    """Match from each guess, as many at once as is quickest. The closest fit comes first."""
    architecture = problem.observation.architecture
    units = architecture.inputs + sum(architecture.hidden) + problem.slots
    values = (problem.slots * units + architecture.size) * len(problem.targets)
    size, done = at_once or max(1, _STACK_VALUES // values), list[DummyBatch]()
    for first in range(0, len(guesses), size):
        stack = DummyBatch(*map(torch.cat, zip(*guesses[first : first + size], strict=True)))
        matched = match(problem, stack, iterations, range(first, first + len(stack.x)))
        done += map(DummyBatch, *(part.split(1) for part in matched))
    return sorted(done, key=lambda guess: float(guess.distances))


def stages(problem: Problem) -> int:
    """Return into how many parts to unroll the local steps. Only one dense network's are."""
    observation = problem.observation
    if len(observation.plans) > 1 or observation.architecture.binning:
        return 1
    return max(1, min(observation.steps, _MOST_STAGES, _MOST_UNROLLED_SLOTS // problem.slots))


def refine(
    problem: Problem, pooled: Answer, iterations: int, generator: np.random.Generator
) -> DummyBatch:
    """Match again from the pooled rows and fresh spares, now through the local steps.

    Which row was in which step is not known, so each begins with an equal part in every one.
    """
    spares = draw(problem.known, problem.slots - pooled.named, generator)
    start = _guess(problem, np.vstack([pooled.x, spares.x]), np.hstack([pooled.y, spares.y]))
    scales = start.scales * (torch.arange(problem.slots) < pooled.named) / stages(problem)
    spread = start._replace(scales=scales.repeat(1, 1, stages(problem), 1))
    return match(problem, spread, iterations, seeds=[0])


def answer_of(problem: Problem, guess: DummyBatch) -> Answer:
    scales = guess.scales[0].sum(dim=1)
    # A continuous target is read from its residual, which changes from round to round.
    scales = scales[0] if problem.observation.architecture.amounts else scales.mean(dim=0)
    return ranked(problem, guess.x[0], guess.directions[0] * scales[:, None])


def _guess(problem: Problem, x: Floats, y: Ints) -> DummyBatch:
    target, rows = problem.targets[0], problem.relaxation.relax(x)
    found, scales = true_gradients(problem.observation, target.midway, rows, torch.tensor(y))
    scales = (scales / target.unit).repeat(1, len(problem.targets), 1, 1)
    return DummyBatch(rows[None], found[-1].backprops[None], scales, torch.zeros(1))


def from_row_space(problem: Problem) -> Explanation | None:
    """Return the few rows in the update's span whose gradients add up to it, by least squares."""
    space, relaxation, most = problem.row_space, problem.relaxation, problem.slots
    candidates = space.valid_rows(relaxation) if space else None
    if candidates is None or not len(candidates):
        return None
    candidates = relaxation.relax(relaxation.harden(candidates))
    target, classes = problem.targets[0], problem.observation.architecture.classes
    likeliest = problem.precision(candidates - problem.mean).square().sum(dim=1).argsort()
    # Every residual is a mix of these: over classes, its entries add up to 0.
    axes = torch.linalg.svd(torch.ones(1, classes))[2][1:] if classes > 1 else torch.ones(1, 1)
    candidates = candidates[likeliest[: max(1, _MOST_CANDIDATES // len(axes))]]
    x = candidates.repeat_interleave(len(axes), dim=0)
    found = target.whiten(target.midway.factors(x, axes.repeat(len(candidates), 1)))
    found = [Factors(backprops.double(), inputs.double()) for backprops, inputs in found]
    gram = gradients.gram(found)
    overlaps = gradients.overlaps(found, [goal.double() for goal in target.whitened])
    chosen = _greedy(gram, overlaps, most * len(axes))
    scales = torch.zeros_like(overlaps)
    scales[chosen] = torch.linalg.solve(gram[chosen][:, chosen], overlaps[chosen])
    residuals = scales.view(len(candidates), -1).float() @ axes
    nonzero = int(residuals.any(dim=1).sum())
    used = residuals.norm(dim=1).argsort(descending=True)[: min(most, nonzero)]
    energy = sum(float(matrix.square().sum()) for matrix in target.whitened)
    left = energy - float(scales @ overlaps)
    complete = left < _EXPLAINED * energy + 10 * target.noise_energy
    energies = (scales.square() * gram.diagonal()).view(len(candidates), -1).sum(dim=1)
    faint = int((energies[used] < max(left, target.noise_energy)).sum())
    return Explanation(candidates[used], residuals[used], faint, complete)


def _greedy(gram: Tensor, overlaps: Tensor, most: int) -> list[int]:
    """Pivoted Cholesky: each pick is the one that removes most of what is left."""
    own, left = gram.diagonal().clone(), overlaps.clone()
    floor = 1e-9 * gram.diagonal()
    chosen: list[int] = []
    columns = gram.new_zeros(len(gram), 0)
    while len(chosen) < most and (own > floor).any():
        pick = int(torch.where(own > floor, left.square() / own, -1).argmax())
        column = (gram[:, pick] - columns @ columns[pick]) / own[pick].sqrt()
        left -= column * (left[pick] / own[pick].sqrt())
        own -= column.square()
        chosen.append(pick)
        columns = torch.cat([columns, column[:, None]], dim=1)
    return chosen


def ranked(problem: Problem, x: Tensor, residuals: Tensor) -> Answer:
    """Return the slots as valid labelled rows, largest residual first, and how many to name.

    Slots that share one row are merged, and a slot that stands for several equal rows is repeated.
    """
    rows = problem.relaxation.harden(x)
    order = residuals.norm(dim=1).argsort(descending=True).numpy()
    rows, residuals = rows[order], residuals[order]
    relaxed = problem.relaxation.relax(rows)
    owners = (torch.cdist(relaxed, relaxed, p=math.inf) < _SAME_ROW).int().argmax(dim=1)
    merged = torch.zeros_like(residuals).index_add_(0, owners, residuals)
    observation, target = problem.observation, problem.targets[0]
    own = torch.where(merged.any(dim=1, keepdim=True), merged, residuals)
    labels = target.midway.labels(relaxed, own * (target.unit / observation.step))
    due = true_gradients(observation, target.midway, relaxed, labels)[1].numpy() / target.unit
    scales = merged.norm(dim=1).numpy()
    times = scales / np.maximum(due, 1e-9)
    copies = _copies(observation, times, due > _FAINT)
    slots = np.repeat(np.arange(len(rows)), copies)
    slots = slots[np.argsort(-(scales / copies)[slots], kind="stable")]
    count = observation.rows
    if observation.is_poisson:
        count = max(1, int((times[slots] > _PRESENT).sum()))
    return Answer(rows[slots], labels.numpy()[slots], count)


def _copies(observation: Observation, times: Doubles, loud: Bools) -> Ints:
    """How many equal rows each slot stands for, where `times` is its scale over a single row's."""
    whole = loud & (np.abs(times - times.round()) < 0.15)
    copies = np.where(whole, times.round().clip(1, None), 1).astype(np.int64)
    if observation.is_poisson:  # over several steps, one row may simply have been drawn twice
        plausible = observation.steps == 1 and copies.max() <= 2 * observation.rows
    else:
        plausible = copies[times > _PRESENT].sum() <= observation.rows
    return copies if plausible else np.ones_like(copies)
