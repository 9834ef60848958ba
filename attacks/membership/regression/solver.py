"""Generalised least squares for the inclusion weights, by conjugate gradients on the dual.

Passes alternate with two corrections: the noise is refitted to the residual, and a weight that
has left [0, 1] is pinned to its bound, which frees the evidence for the other records. All noise
that records cause is taken to have the covariance (columns × columns) ⊗ (inputs × inputs).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.membership.regression.system import System

Operator = Callable[[Tensor], Tensor]

_PATH_VARIANCE = 0.005  # variance of a record's backprop along a round, relative to its square
_FLOOR = 0.02  # no unit is trusted beyond this fraction of the mean variance
_NEIGHBOURS = 0.7  # over how many groups a residual's shape is shared
_OPENING, _CLOSING = (0.08, 0.12), (0.25, 0.25, 0.3)  # each pass's fraction of the iterations
_PINNED = 0.15  # of its prior variance is left to a pinned weight
_UNDAMPED_FRACTION = 0.8
_TOLERANCE = 1e-5
_ROWS_AT_ONCE = 4096


class _Problem:
    """A system in the solver's units: its inputs are whitened where they can be, and each group is
    scaled so that the mechanism's noise is equal in all."""

    def __init__(self, system: System) -> None:
        backprops, inputs, copies = system.backprops, system.inputs, system.copies
        level = system.noise_variance
        noisy = bool(level.max() > 0)
        level = level.clamp(min=1e-6 * float(level.max())) if noisy else torch.ones(len(level))
        scale = level.rsqrt().repeat_interleave(backprops.shape[1] // len(level))
        unit = 1 / max(float(backprops.mul_(scale).norm()) / backprops.numel() ** 0.5, 1e-20)
        backprops.mul_(unit)
        self.moments = _moments(backprops, copies) / copies.sum()  # (column, column)
        self.damping, self.damped_moments = torch.ones(len(copies)), self.moments
        switching = system.switching / level[:, None] * unit**2
        of_one_member = _expected_covariance(self.moments, switching, system.sampling)
        self.expected = system.prior.mean() * of_one_member
        target = system.target * (scale * unit)[:, None]
        target -= system.unlisted * backprops.T @ (inputs * copies[:, None])
        self.input_moments = _moments(inputs, copies)  # before any whitening
        self.white: Tensor | None = None  # the mechanism's noise variance for each whitened input
        if system.sent is not None and not noisy:
            self.system = replace(system, target=target * system.sent)
            return
        if system.sent is not None:
            # With noise, what was left out is mostly noise: take it to be as expected.
            mean = backprops.T @ (inputs * (system.prior * copies)[:, None])
            target = torch.where(system.sent, target, mean)
        variances, basis = torch.linalg.eigh(self.input_moments.double())
        live = variances > 1e-7 * variances[-1]
        whiten = (basis[:, live] / variances[live].sqrt()).float()
        self.system = replace(system, inputs=inputs @ whiten, target=target @ whiten, sent=None)
        self.white = (unit**2 / variances[live]).float() if noisy else None

    def noise_dominates(self) -> bool:
        """Whether known noise, the mechanism's or the sampler's, dwarfs a wrongly guessed path."""
        signal, sampling = self.moments.diag().mean(), self.system.sampling.mean()
        return self.white is not None and bool(sampling > 0.1 or self.white.median() > 0.1 * signal)

    def damp(self, sizes: Tensor) -> None:
        """Let the few records with the largest gradients move only a part of the way in each pass.
        They would take most of the iterations."""
        largest = sizes.quantile(_UNDAMPED_FRACTION).clamp(min=0.1 * sizes.mean())
        self.damping = (largest / sizes).clamp(max=1)
        counts = self.damping * self.system.copies
        self.damped_moments = _moments(self.system.backprops, counts) / counts.sum()

    def combine(self, weights: Tensor) -> Tensor:
        total = _product(self.system.backprops.T, self.system.inputs * weights[:, None])
        return total if self.system.sent is None else total * self.system.sent

    def correlate(self, values: Tensor) -> Tensor:
        return _product(self.system.backprops, values).mul_(self.system.inputs).sum(dim=1)


class _State(NamedTuple):
    dual: Tensor
    weights: Tensor  # the estimated fraction of members among each record's copies
    covariance: Tensor  # of the noise, as (group, unit, unit)


class Solution(NamedTuple):
    weights: list[Tensor]  # under each ridge
    sizes: Tensor  # of each record's gradients


def solve(system: System, iterations: int, ridges: Sequence[float] = (1.0,)) -> Solution:
    """Solve under each ridge, which multiplies the noise. This overwrites `system.backprops`."""
    problem = _Problem(system)
    sizes = problem.system.backprops.norm(dim=1) * problem.system.inputs.norm(dim=1) + 1e-15
    state = _State(torch.zeros_like(problem.system.target), system.prior, problem.expected)
    if problem.noise_dominates():
        passes = [_pass(problem, state, iterations, ridge, pin=False) for ridge in ridges]
        return Solution([each.weights for each in passes], sizes)
    problem.damp(sizes.square())
    for part in _OPENING:
        state = _refit(problem, _pass(problem, state, round(part * iterations), 1.0, pin=False))
    found = []
    for ridge in ridges:
        last = state
        for number, part in enumerate(_CLOSING):
            last = _refit(problem, last) if number == 1 else last
            last = _pass(problem, last, round(part * iterations), ridge, pin=number > 0)
        found.append(last.weights)
    return Solution(found, sizes)


def _moments(values: Tensor, copies: Tensor) -> Tensor:
    total = torch.zeros(values.shape[1], values.shape[1])
    for part, counts in zip(values.split(_ROWS_AT_ONCE), copies.split(_ROWS_AT_ONCE), strict=True):
        weighted = part * counts.sqrt()[:, None]
        total += _product(weighted.T, weighted)
    return total


def _product(left: Tensor, right: Tensor) -> Tensor:
    """NumPy's BLAS is faster than torch's on these shapes, and halves a symmetric product."""
    with np.errstate(all="ignore"):
        return torch.from_numpy(left.numpy() @ right.numpy())


def _pass(problem: _Problem, state: _State, iterations: int, ridge: float, pin: bool) -> _State:
    system = problem.system
    mean, variance = system.prior, system.prior * (1 - system.prior) * problem.damping
    if pin:
        outside = (state.weights < 0) | (state.weights > 1)
        mean = torch.lerp(state.weights, mean, problem.damping)
        mean = torch.where(outside, state.weights.clamp(0, 1), mean)
        variance = torch.where(outside, _PINNED * variance, variance)
    # Members off the list are the same people in every round, so their noise spans the groups.
    covariance = ridge * torch.block_diag(*state.covariance)
    covariance += system.unlisted * (1 + system.unlisted) * problem.moments
    white = None if problem.white is None else ridge * problem.white
    spread = variance * system.copies

    def total_covariance(values: Tensor) -> Tensor:
        rest: Tensor = covariance @ values
        if system.sent is not None:
            rest = (rest @ problem.input_moments) * system.sent
        if white is not None:
            rest += values * white
        return problem.combine(spread * problem.correlate(values)) + rest

    columns = covariance + 2 * spread.sum() / system.copies.sum() * problem.damped_moments
    if system.sent is None:
        inverse = _dense_inverse(columns, white)
    else:
        inverse = _sparse_inverse(columns, problem.input_moments.diag(), system.sent)
    unexplained = system.target - problem.combine(mean * system.copies)
    dual = _conjugate_gradients(total_covariance, inverse, unexplained, state.dual, iterations)
    return _State(dual, mean + variance * problem.correlate(dual), state.covariance)


def _refit(problem: _Problem, state: _State) -> _State:
    system = problem.system
    residual = system.target - problem.combine(state.weights * system.copies)
    unlisted = system.unlisted * (1 + system.unlisted) * problem.moments @ state.dual
    if system.sent is None:
        residual -= unlisted
    else:
        residual -= unlisted @ problem.input_moments * system.sent
        kept = system.sent.view(len(state.covariance), -1).float().mean(dim=1).clamp(min=1e-6)
        residual = residual / problem.input_moments.diag().clamp(min=1e-12).sqrt()
        residual /= kept.sqrt().repeat_interleave(state.covariance.shape[1])[:, None]
    return state._replace(covariance=_refitted_covariance(problem.expected, residual))


def _conjugate_gradients(
    apply: Operator, inverse: Operator, wanted: Tensor, start: Tensor, iterations: int
) -> Tensor:
    solution, residual = torch.zeros_like(wanted), wanted.clone()
    if start.any() and (curvature := (start * (image := apply(start))).sum()) > 0:
        best = (start * wanted).sum() / curvature
        solution, residual = best * start, wanted - best * image
    direction = inverse(residual)
    progress = (residual * direction).sum()
    enough = _TOLERANCE * progress
    for _ in range(max(1, iterations)):
        image = apply(direction)
        curvature = (direction * image).sum()
        if not (progress > enough and curvature > 0):
            break
        solution += progress / curvature * direction
        residual -= progress / curvature * image
        steered = inverse(residual)
        previous, progress = progress, (residual * steered).sum()
        direction = steered + progress / previous * direction
    return solution


def _expected_covariance(moments: Tensor, switching: Tensor, sampling: Tensor) -> Tensor:
    """Return (group, unit, unit): the variance from one member's random batches and timing."""
    by_group = moments.view(*switching.shape, *switching.shape)
    blocks = by_group.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
    mean_square = blocks.diagonal(dim1=1, dim2=2).mean(dim=1)
    typical = switching.mean(dim=1) + _PATH_VARIANCE / 50 * mean_square
    floor = _FLOOR * typical[:, None] + 1e-12 * (1 + moments.diag().mean())
    return torch.diag_embed(switching + floor) + (sampling + _PATH_VARIANCE)[:, None, None] * blocks


def _refitted_covariance(expected: Tensor, residual: Tensor) -> Tensor:
    """Blend in the residual's own covariance, which shows where the path was guessed wrong."""
    parts = residual.view(len(expected), expected.shape[1], -1).double()
    seen = parts @ parts.mT / parts.shape[2]
    ratios = torch.linalg.solve(_regularised(expected), seen).diagonal(dim1=1, dim2=2)
    excess = ratios.mean(dim=1).clamp(min=1e-12)[:, None, None]
    apart = torch.arange(len(expected)) - torch.arange(len(expected))[:, None]
    near = (-0.5 * (apart / _NEIGHBOURS) ** 2).softmax(dim=1).double()
    shared = torch.einsum("ab,bij->aij", near, seen / excess)
    blended: Tensor = 0.5 * excess.clamp(min=1) * expected + excess * shared
    return blended.float()


def _dense_inverse(columns: Tensor, white: Tensor | None) -> Operator:
    """Inverts `columns` ⊗ I plus, for each input, its `white` variance."""
    if white is None:
        inverse = torch.cholesky_inverse(_cholesky(columns)).float()
        return lambda values: inverse @ values
    variances, basis = (part.float() for part in torch.linalg.eigh(_regularised(columns)))
    weights = 1 / (variances.abs()[:, None] + white)
    return lambda values: basis @ (weights * (basis.T @ values))


def _sparse_inverse(columns: Tensor, input_variances: Tensor, sent: Tensor) -> Operator:
    """Inverts each input's sent coordinates on their own."""
    blocks = []
    for position in (sent.any(dim=0) & (input_variances > 0)).nonzero()[:, 0].tolist():
        kept = sent[:, position].nonzero()[:, 0]
        inverse = torch.cholesky_inverse(_cholesky(columns[kept][:, kept]))
        blocks.append((position, kept, (inverse / input_variances[position]).float()))

    def apply(values: Tensor) -> Tensor:
        result = torch.zeros_like(values)
        for position, kept, inverse in blocks:
            result[kept, position] = inverse @ values[kept, position]
        return result

    return apply


def _regularised(matrix: Tensor, by: float = 1e-6) -> Tensor:
    """Return it in float64, with its diagonal raised enough to outweigh float32's rounding."""
    diagonal = matrix.diagonal(dim1=-2, dim2=-1).double()
    lift = by * (diagonal + 1e-3 * diagonal.mean(dim=-1, keepdim=True)) + 1e-30
    return matrix.double() + torch.diag_embed(lift)


def _cholesky(matrix: Tensor) -> Tensor:
    for by in (1e-6, 1e-4, 1e-2):
        factor, failed = torch.linalg.cholesky_ex(_regularised(matrix, by))
        if not failed:
            return torch.as_tensor(factor)
    return torch.diag(_regularised(matrix).diag().sqrt())
