"""Rows made continuous, so that a search can move them a little at a time."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.layout import layer_matrices, rows_in_bins
from fedpriv.attacks.reconstruction.observation import Observation, RoundChange
from fedpriv.core.arrays import Bools, Doubles, Floats
from fedpriv.core.recipe import Architecture
from fedpriv.datasets.encoding import Block
from fedpriv.models.binned.bins import basis_for, bins_of, spans

_PROJECTION_PASSES = 3
_DEVIATIONS = 5
_FAINTEST = 1e-4  # of the fullest bin: a hidden sum's grid blurs what is smaller


class Relaxation:
    """A one-hot group becomes a simplex, and a number keeps its range.

    The rows hold the live inputs alone: the categories that the update does not rule out.
    """

    def __init__(self, blocks: Sequence[Block], live: Bools) -> None:
        self.blocks, self.live = blocks, live
        categories = [block for block in self.blocks if block.kind == "category"]
        groups = torch.zeros(len(self.live), len(categories))
        for position, block in enumerate(categories):
            groups[block.start : block.stop, position] = 1
        is_number = torch.zeros(len(self.live))
        is_number[[block.start for block in self.blocks if block.kind == "number"]] = 1
        self.groups = groups[torch.tensor(self.live)]  # (input, one-hot group), 1 if it belongs
        self.in_group = self.groups.sum(dim=1)
        self.is_number = is_number[torch.tensor(self.live)]  # the others are 0 or 1 in a real row

    def relax(self, x: Floats) -> Tensor:
        """Return the live inputs. A category that is ruled out gives way to an even mix."""
        return self._normalised(torch.tensor(x[..., self.live]) + 1e-6 * self.in_group)

    def harden(self, x: Tensor) -> Floats:
        """Return the nearest rows that the schema allows, at full width."""
        wide = np.zeros((*x.shape[:-1], len(self.live)), np.float32)
        wide[..., self.live] = x.numpy()
        for block in self.blocks:
            inputs = wide[..., block.start : block.stop]
            if block.kind == "category":
                inputs[:] = np.arange(inputs.shape[-1]) == inputs.argmax(axis=-1, keepdims=True)
                continue
            inputs[..., 0] = block.scale(block.unscale(inputs[..., 0]))
            if block.has_missing_flag:
                inputs[..., 1] = inputs[..., 1] > 0.5
                inputs[..., 0] *= 1 - inputs[..., 1]
        return wide

    def choices(self) -> list[tuple[list[int], Tensor]]:
        """Return the inputs of each one-hot group and missing flag, and the values they take."""
        groups = [group.nonzero().flatten().tolist() for group in self.groups.T]
        flags = (self.in_group + self.is_number == 0).nonzero().tolist()
        either = torch.tensor([[0.0], [1.0]], dtype=torch.float64)
        one_hot = [(inputs, torch.eye(len(inputs), dtype=torch.float64)) for inputs in groups]
        return [*one_hot, *((flag, either) for flag in flags)]

    def along_faces(self, x: Tensor, gradient: Tensor) -> Tensor:
        """Return the gradient less the part that would change a group's sum."""
        active = (x > 0) * self.in_group
        means = (gradient * active) @ self.groups / (active @ self.groups).clamp(min=1)
        return gradient - means @ self.groups.T

    def can_move(self, x: Tensor, gradient: Tensor) -> Tensor:
        return (x > -self.is_number) | (gradient < 0)

    def towards_corners(self, x: Tensor) -> Tensor:
        return (x - 0.5) * (1 - self.is_number)

    def project(self, x: Tensor) -> Tensor:
        """Back into range, and onto each simplex by Michelot's method."""
        active = self.in_group
        for _ in range(_PROJECTION_PASSES):
            excess = ((x * active) @ self.groups - 1) / (active @ self.groups).clamp(min=1)
            lowered = x - excess @ self.groups.T
            active = (lowered > 0) * self.in_group
        return self._normalised(torch.maximum(lowered, -self.is_number).clamp(max=1))

    def _normalised(self, x: Tensor) -> Tensor:
        """Return the rows with each one-hot group scaled to a sum of 1."""
        return x / (x @ self.groups @ self.groups.T + (1 - self.in_group))


class BinRelaxation(Relaxation):
    """For a binned model every column is a one-hot group, of its bins."""

    def __init__(self, observation: Observation) -> None:
        assert observation.architecture.binning
        self.columns, self.encoded = observation.architecture.binning.columns, observation.blocks
        pairs = zip(self.encoded, spans(self.columns), strict=True)
        blocks = [Block(block.name, "category", span.start, span.stop) for block, span in pairs]
        super().__init__(blocks, _with_every_column(blocks, _live_bins(observation)))
        self._stand_in = np.arange(len(self.live))
        for column, block in zip(self.columns, blocks, strict=True):
            ordered = np.arange(block.start, block.start + column.ordered)
            if len(live := ordered[self.live[ordered]]):
                self._stand_in[ordered] = live[np.abs(ordered[:, None] - live).argmin(axis=1)]

    def relax(self, x: Floats) -> Tensor:
        """Return the live bins. A number in a bin that is ruled out moves to the nearest one."""
        bins = self._stand_in[bins_of(self.columns, x.reshape(-1, x.shape[-1]))[:, :-1]]
        one_hot = np.zeros((len(bins), len(self.live)), np.float32)
        np.put_along_axis(one_hot, bins, 1, axis=1)
        return super().relax(one_hot.reshape(*x.shape[:-1], -1))

    def harden(self, x: Tensor) -> Floats:
        """Return encoded rows, with each number in the middle of its bin."""
        bins = np.nonzero(super().harden(x))[-1].reshape(*x.shape[:-1], len(self.columns))
        return rows_in_bins(self.columns, self.encoded, bins)


def relaxation_for(observation: Observation) -> Relaxation:
    if observation.architecture.binning:
        return BinRelaxation(observation)
    return Relaxation(observation.blocks, _live_inputs(observation))


def _live_inputs(observation: Observation) -> Bools:
    """Return the inputs in use: a category that no row has leaves its weights unchanged."""
    outputs, inputs = observation.architecture.shapes[0]
    if observation.is_sparse:
        return np.ones(inputs, bool)
    changed = [np.abs(each.change) > 4 * each.rounding for each in observation.changes]
    live = np.any(changed, axis=0)[: outputs * inputs].reshape(outputs, inputs).any(axis=0)
    live[[block.start for block in observation.blocks if block.kind == "number"]] = True
    return _with_every_column(observation.blocks, live)


def _with_every_column(blocks: Sequence[Block], live: Bools) -> Bools:
    for block in blocks:
        if not live[block.start : block.stop].any():
            live[block.start : block.stop] = True
    return live


def _live_bins(observation: Observation) -> Bools:
    """Return the bins in use: those in which some residual was summed. Noise hides them."""
    assert observation.architecture.binning
    live = np.full(observation.architecture.binning.bins, bool(observation.stddev))
    for seen in () if observation.stddev else observation.changes:
        sums, errors = residual_sums(observation.architecture, seen)
        limits = np.maximum(_DEVIATIONS * errors, _FAINTEST * np.abs(sums).max())
        live |= (np.abs(sums) > limits).any(axis=1)
    return live


def residual_sums(architecture: Architecture, seen: RoundChange) -> tuple[Doubles, Doubles]:
    """Return (bin, output): the sum of the scaled residuals of each bin's rows, and the standard
    deviation of its rounding. The wide part's update is that histogram, in the model's basis."""
    inverse = _inverse_basis(architecture, seen.before[architecture.trained :].tobytes())
    change, rounding = (layer_matrices(architecture, x)[0].T for x in (seen.change, seen.rounding))
    return -inverse @ change, np.sqrt(np.square(inverse) @ np.square(rounding))


@lru_cache(maxsize=1)
def _inverse_basis(architecture: Architecture, counts: bytes) -> Doubles:
    """Return (bin, input). Centring loses each column's total, which the bias has."""
    binning = architecture.binning
    assert binning
    matrix = basis_for(binning, counts).wide.matrix
    common = matrix[[-1]].toarray()[0]
    inverse = np.zeros((binning.bins, binning.bins + 1))
    for span in spans(binning.columns):
        lines = matrix[span, span].toarray() + common[span]
        totals = np.full(len(lines), common[-1])
        if binning.regions and span.stop == binning.bins:  # "any other region" has no training row
            lines[-1], totals[-1] = 0, 0
        own = np.linalg.pinv(np.vstack([lines.T, totals]))
        inverse[span, span], inverse[span, -1] = own[:, :-1], own[:, -1]
    return inverse
