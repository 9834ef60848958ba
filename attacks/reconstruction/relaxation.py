"""Rows made continuous: a one-hot group becomes a simplex, and a number keeps its range."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.reconstruction.observation import Observation
from fedpriv.core.arrays import Bools, Floats
from fedpriv.datasets.encoding import Block

_PROJECTION_PASSES = 3


@dataclass(frozen=True)
class Relaxation:
    """Relaxed rows hold the live inputs alone: the categories that the update does not rule out."""

    blocks: tuple[Block, ...]
    live: Bools
    groups: Tensor  # (live inputs, one-hot groups), 1 where the input belongs to the group
    in_group: Tensor
    is_number: Tensor  # the other inputs are 0 or 1 in a real row

    @staticmethod
    def of(observation: Observation) -> "Relaxation":
        live = _live_inputs(observation)
        categories = [block for block in observation.blocks if block.kind == "category"]
        groups = torch.zeros(len(live), len(categories))
        for position, block in enumerate(categories):
            groups[block.start : block.stop, position] = 1
        is_number = torch.zeros(len(live))
        is_number[[block.start for block in observation.blocks if block.kind == "number"]] = 1
        groups, is_number = groups[torch.tensor(live)], is_number[torch.tensor(live)]
        return Relaxation(observation.blocks, live, groups, groups.sum(dim=1), is_number)

    def relax(self, x: Floats) -> Tensor:
        """Return the live inputs. A category that is ruled out gives way to an even mix."""
        kept = torch.tensor(x[..., self.live]) + 1e-6 * self.in_group
        return kept / (self._group_sums(kept) + (1 - self.in_group))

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

    def along_faces(self, x: Tensor, gradient: Tensor) -> Tensor:
        """Return the gradient less the part that would change a group's sum."""
        return gradient - self._mean_where(gradient, (x > 0) * self.in_group)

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
        bounded = torch.maximum(lowered, -self.is_number).clamp(max=1)
        return bounded / (self._group_sums(bounded) + (1 - self.in_group))

    def _group_sums(self, x: Tensor) -> Tensor:
        return x @ self.groups @ self.groups.T

    def _mean_where(self, x: Tensor, active: Tensor) -> Tensor:
        return ((x * active) @ self.groups / (active @ self.groups).clamp(min=1)) @ self.groups.T


def _live_inputs(observation: Observation) -> Bools:
    """Return the inputs in use: a category that no row has leaves its weights unchanged."""
    outputs, inputs = observation.architecture.shapes[0]
    if observation.is_sparse:
        return np.ones(inputs, bool)
    moved = [np.abs(each.change) > 4 * each.rounding for each in observation.changes]
    live = np.any(moved, axis=0)[: outputs * inputs].reshape(outputs, inputs).any(axis=0)
    for block in observation.blocks:
        if block.kind == "number":
            live[block.start] = True
        elif not live[block.start : block.stop].any():
            live[block.start : block.stop] = True
    return np.asarray(live)
