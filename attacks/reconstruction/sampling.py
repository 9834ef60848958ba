"""Sample rows from the posterior, since under noise the best fit is mostly a fit to the noise.

Each move redraws a few columns of a row. The proposals come from known rows that resemble it in
its other columns, which stands for the prior, and the update's likelihood chooses among them.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fedpriv.attacks import gradients
from fedpriv.attacks.gradients import Factors
from fedpriv.attacks.reconstruction.cells import Answer
from fedpriv.attacks.reconstruction.problem import MatchingTarget, Problem, true_gradients
from fedpriv.models.registry import model_for

_PROPOSALS = 16
_BLOCKS = 4  # rows that move at the same time may chase the same residual, so few do
_RESEMBLANCE = 1.5  # a donor's log weight falls by this for each unit of squared distance
_CLIPPING_DOUBT = 0.3
_KEPT = 10  # states of each chain, from its second half
_TEMPERATURE = 0.7  # whitening leaves less noise than the mean where the rows differ most


@torch.inference_mode()
def sample(problem: Problem, starts: Sequence[Answer], sweeps: int, seed: int) -> list[Answer]:
    """Run one chain from each start, and return states from their second halves."""
    generator = torch.Generator().manual_seed(seed)
    donors, slots = _Donors(problem), problem.slots
    x = problem.relaxation.relax(np.stack([start.x[:slots] for start in starts]))
    y = torch.tensor(np.stack([start.y[:slots] for start in starts]))
    present = torch.stack([torch.arange(slots) < start.named for start in starts])
    states = []
    for sweep in range(sweeps):
        residuals = [_residual(problem, target, x, y, present) for target in problem.targets]
        for block in torch.randperm(x.shape[1], generator=generator).chunk(_BLOCKS):
            rows, labels = donors.propose(x[:, block], y[:, block], generator)
            picks, present[:, block] = _choose(
                problem, residuals, rows, labels, present[:, block], generator
            )
            x[:, block] = rows.take_along_dim(picks[..., None, None], dim=2)[:, :, 0]
            y[:, block] = labels.take_along_dim(picks[..., None], dim=2)[:, :, 0]
        if 2 * (sweep + 1) > sweeps and (sweeps - 1 - sweep) % max(1, sweeps // (2 * _KEPT)) == 0:
            states += [_state(problem, *chain) for chain in zip(x, y, present, strict=True)]
    return states[::-1]


def _state(problem: Problem, x: Tensor, y: Tensor, present: Tensor) -> Answer:
    order = present.int().argsort(descending=True, stable=True)
    return Answer(problem.relaxation.harden(x[order]), y[order].numpy(), int(present.sum()))


class _Donors:
    def __init__(self, problem: Problem) -> None:
        self.x = problem.relaxation.relax(problem.known.x)
        self.y = torch.tensor(problem.known.y)
        self.task = model_for(problem.observation.architecture).task
        widths = [block.stop - block.start for block in problem.relaxation.blocks]
        self.columns, live = len(widths), problem.relaxation.live
        self.column_of = torch.tensor(np.arange(self.columns).repeat(widths)[live])
        self.features = self._with_label(self.x, self.y)
        self.squares = self.features.square()

    def _with_label(self, x: Tensor, y: Tensor) -> Tensor:
        bins = torch.tensor(self.task.bins(y.numpy()))
        return torch.cat([x, one_hot(bins, self.task.bin_count)], dim=-1)

    def propose(self, x: Tensor, y: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """For each row (chain, slot, proposal), itself and then its variants."""
        draws = torch.rand(*y.shape, self.columns + 1, generator=generator)
        fraction = torch.rand(*y.shape, 1, generator=generator) ** 2
        redrawn = (draws < fraction) | (draws == draws.amin(dim=-1, keepdim=True))
        inputs, label = redrawn[..., self.column_of], redrawn[..., -1:]
        kept = ~torch.cat([inputs, label.expand(-1, -1, self.task.bin_count)], dim=-1)
        own = self._with_label(x, y)
        nearness = (2 * own * kept) @ self.features.T - kept.float() @ self.squares.T
        weights = (_RESEMBLANCE * nearness).softmax(dim=-1).cumsum(dim=-1)
        spots = torch.rand(*y.shape, _PROPOSALS, generator=generator)
        chosen = torch.searchsorted(weights, spots).clamp(max=len(self.y) - 1)
        rows = torch.where(inputs[:, :, None], self.x[chosen], x[:, :, None])
        labels = torch.where(label, self.y[chosen], y[..., None])
        return torch.cat([x[:, :, None], rows], dim=2), torch.cat([y[..., None], labels], dim=2)


def _contributions(problem: Problem, target: MatchingTarget, x: Tensor, y: Tensor) -> list[Factors]:
    """Return what each row would add to the update."""
    found, scales = true_gradients(problem.observation, target.midway, x, y)
    scales = (scales / target.unit)[..., None]
    return [Factors(backprops * scales, inputs) for backprops, inputs in found]


def _residual(
    problem: Problem, target: MatchingTarget, x: Tensor, y: Tensor, present: Tensor
) -> list[Tensor]:
    found = _contributions(problem, target, x, y)
    goals = target.completed(found, present)
    sums = [gradients.summed(layer, present) for layer in target.whiten(found)]
    if problem.observation.plans[0].mechanism == "gaussian":
        # By how much the whole update was clipped is not known, so the goal's size is fitted.
        doubt = target.noise_variance / _CLIPPING_DOUBT**2
        gain = ((_inner(sums, goals) + doubt) / (_inner(sums, sums) + doubt)).clamp(0.4, 2.5)
        goals = [goal / gain for goal in goals]
    return [goal - total for goal, total in zip(goals, sums, strict=True)]


def _inner(matrices: list[Tensor], others: list[Tensor]) -> Tensor:
    parts = [(a * b).sum(dim=(1, 2), keepdim=True) for a, b in zip(matrices, others, strict=True)]
    return torch.stack(parts).sum(dim=0)


def _choose(
    problem: Problem,
    residuals: list[list[Tensor]],
    rows: Tensor,
    labels: Tensor,
    present: Tensor,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Draw each slot's proposal and presence, and bring `residuals` up to date."""
    gains, contributions = torch.zeros(labels.shape), []
    for target, residual in zip(problem.targets, residuals, strict=True):
        found = _contributions(problem, target, rows.flatten(1, 2), labels.flatten(1))
        found = target.whiten(found)
        overlaps = gradients.overlaps(found, residual).view_as(gains)
        by_slot = [
            Factors(*(part.unflatten(1, gains.shape[1:]) for part in each)) for each in found
        ]
        with_current = gradients.gram(by_slot)[..., 0]
        fit = overlaps + present[..., None] * with_current - gradients.lengths(by_slot) ** 2 / 2
        gains += fit / (_TEMPERATURE * target.noise_variance)
        contributions.append(found)
    gumbel = -(-torch.rand(gains.shape, generator=generator).clamp(min=1e-20).log()).log()
    picks, drawn = (gains + gumbel).argmax(dim=-1), present
    if problem.observation.is_poisson:
        odds = problem.observation.rows / max(1, problem.slots - problem.observation.rows)
        evidence = gains.logsumexp(dim=-1) + math.log(odds / gains.shape[-1])
        drawn = torch.rand(present.shape, generator=generator) < evidence.sigmoid()
    moves = one_hot(picks, gains.shape[-1]) * drawn[..., None].float()
    moves[..., 0] -= present.float()
    for residual, found in zip(residuals, contributions, strict=True):
        for matrix, layer in zip(residual, found, strict=True):
            matrix -= gradients.summed(layer, moves.flatten(1))
    return picks, drawn
