"""From candidates and slots to the rows that the attacker names."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks import gradients
from fedpriv.attacks.gradients import Factors
from fedpriv.attacks.reconstruction.cells import Answer
from fedpriv.attacks.reconstruction.observation import Observation
from fedpriv.attacks.reconstruction.problem import Problem, true_gradients
from fedpriv.core.arrays import Bools, Doubles, Ints

_MOST_CANDIDATES = 1500
_EXPLAINED = 1e-6  # rows that leave less of the update than this are the answer
_SAME_ROW = 0.15  # two slots that differ less in every input share one row
_PRESENT = 0.4  # of the scale that a row would have: below it, the slot holds none
_FAINT = 0.3  # of a typical row's scale: below it, a count of copies cannot be trusted


@dataclass(frozen=True)
class Explanation:
    x: Tensor
    errors: Tensor  # at the logits, in the target's unit
    faint: int  # how many of the last rows are quieter than what is left, and so may be wrong
    is_complete: bool  # whether they leave nothing of the update but float32's error


def from_row_space(problem: Problem) -> Explanation | None:
    space, relaxation = problem.row_space, problem.relaxation
    candidates = space.valid_rows(relaxation) if space else None
    if candidates is None or not len(candidates):
        return None
    return _explain(problem, relaxation.relax(relaxation.harden(candidates)))


def _explain(problem: Problem, candidates: Tensor) -> Explanation:
    """Return the few candidates whose gradients add up to the update, by greedy least squares."""
    most = problem.slots
    target, classes = problem.targets[0], problem.observation.architecture.classes
    likeliest = problem.precision(candidates - problem.mean).square().sum(dim=1).argsort()
    candidates = candidates[likeliest[: max(1, _MOST_CANDIDATES // (classes - 1))]]
    # Every error is a mix of these, as its entries add up to 0.
    axes = torch.linalg.svd(torch.ones(1, classes))[2][1:]
    x = candidates.repeat_interleave(len(axes), dim=0)
    found = target.whiten(gradients.factors(target.midway, x, axes.repeat(len(candidates), 1)))
    found = [Factors(errors.double(), inputs.double()) for errors, inputs in found]
    gram = gradients.gram(found)
    overlaps = gradients.overlaps(found, [goal.double() for goal in target.whitened])
    chosen = _greedy(gram, overlaps, most * len(axes))
    scales = torch.zeros_like(overlaps)
    scales[chosen] = torch.linalg.solve(gram[chosen][:, chosen], overlaps[chosen])
    errors = scales.view(len(candidates), -1).float() @ axes
    used = errors.norm(dim=1).argsort(descending=True)[: min(most, int(errors.any(dim=1).sum()))]
    left = target.energy - float(scales @ overlaps)
    complete = left < _EXPLAINED * target.energy + 10 * target.noise_energy
    energies = (scales.square() * gram.diagonal()).view(len(candidates), -1).sum(dim=1)
    faint = int((energies[used] < max(left, target.noise_energy)).sum())
    return Explanation(candidates[used], errors[used], faint, complete)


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


def ranked(problem: Problem, x: Tensor, errors: Tensor) -> Answer:
    """Return the slots as valid rows with their labels, loudest first, and how many rows to name.

    Slots that share one row are merged, and a slot that stands for several equal rows is repeated.
    """
    rows = problem.relaxation.harden(x)
    order = errors.norm(dim=1).argsort(descending=True).numpy()
    rows, errors = rows[order], errors[order]
    relaxed = problem.relaxation.relax(rows)
    owners = (torch.cdist(relaxed, relaxed, p=math.inf) < _SAME_ROW).int().argmax(dim=1)
    merged = torch.zeros_like(errors).index_add_(0, owners, errors)
    labels = torch.where(merged.any(dim=1, keepdim=True), merged, errors).argmin(dim=1)
    observation, target = problem.observation, problem.targets[0]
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
