"""Where to look for rows: in a continuous relaxation of the schema, and in the update's span."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.gradients import matrices
from fedpriv.attacks.reconstruction.observation import Observation
from fedpriv.core.arrays import Bools, Floats

_PROJECTION_PASSES = 3
_ABOVE_NOISE = 1.5  # times the largest singular value that the noise alone would have
_INDEPENDENT = 1e-3  # the singular value from which a set of inputs adds a dimension
_NEAR = 0.02  # how far from the space a row may lie and still belong to it
_MOST_VALUES = 4_000_000  # in the partial rows that the search holds at once


class Relaxation:
    """Rows made continuous: a one-hot group becomes a simplex, and a number keeps its range.

    They hold the live inputs alone: the categories that the update does not rule out.
    """

    def __init__(self, observation: Observation) -> None:
        self.blocks, self.live = observation.blocks, _live_inputs(observation)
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


def _live_inputs(observation: Observation) -> Bools:
    """Return the inputs in use: a category that no row has leaves its weights unchanged."""
    outputs, inputs = observation.architecture.shapes[0]
    if observation.is_sparse:
        return np.ones(inputs, bool)
    changed = [np.abs(each.change) > 4 * each.rounding for each in observation.changes]
    live = np.any(changed, axis=0)[: outputs * inputs].reshape(outputs, inputs).any(axis=0)
    for block in observation.blocks:
        if block.kind == "number":
            live[block.start] = True
        elif not live[block.start : block.stop].any():
            live[block.start : block.stop] = True
    return np.asarray(live)


@dataclass(frozen=True)
class RowSpace:
    """The analytic attack: the first layer's update is a sum of backprops ⊗ rows, so it spans them.

    That holds for any model, any number of steps, any clipping and any sum over regions, for as
    long as there are fewer rows than the layer has units and live inputs.
    """

    basis: Tensor  # (rank, live inputs and the constant 1), orthonormal, in float64

    @staticmethod
    def of(observation: Observation, relaxation: Relaxation) -> "RowSpace | None":
        """Return the space, or None where noise, top-k or too many rows hide it."""
        if observation.stddev or observation.is_sparse:
            return None
        architecture, live = observation.architecture, relaxation.live
        changes, roundings = (
            torch.cat([matrices(architecture, flat, live)[0] for flat in flats])
            for flats in zip(*((e.change, e.rounding) for e in observation.changes), strict=True)
        )
        # The rank is read against float32's own error, which does not shrink with the update.
        scaled = changes / roundings.square().mean(dim=1, keepdim=True).sqrt()
        _, values, directions = torch.linalg.svd(scaled, full_matrices=False)
        rank = int((values > _ABOVE_NOISE * sum(map(math.sqrt, scaled.shape))).sum())
        # Without a hidden layer the units are the classes, whose residuals add up to 0.
        units = int((scaled.abs().amax(dim=1) > 4).sum())
        units = units if architecture.hidden else architecture.classes - 1
        dimensions = scaled.shape[1] - relaxation.groups.shape[1]
        is_full = rank >= dimensions or units <= rank < observation.rows
        if rank == 0 or (is_full and observation.rows > 1):
            return None
        return RowSpace(directions[:rank])

    def outside(self, x: Tensor) -> Tensor:
        """Return each row's squared distance from the space."""
        padded, basis = torch.nn.functional.pad(x, (0, 1), value=1.0), self.basis.to(x.dtype)
        return (padded - padded @ basis.T @ basis).square().sum(dim=-1)

    def valid_rows(self, relaxation: Relaxation) -> Tensor | None:
        """Every row in the space with one category from each group. None if they are too many.

        Choices are made one group after another, and a partial row is dropped as soon as no
        vector of the space starts that way. The numbers then follow from the categories.
        """
        columns = [self.basis.shape[1] - 1]
        partial = torch.ones(1, 1, dtype=torch.float64)
        for inputs, options in sorted(relaxation.choices(), key=lambda choice: len(choice[1])):
            columns += inputs
            if len(partial) * len(options) * len(columns) > _MOST_VALUES:
                return None
            repeated = partial.repeat_interleave(len(options), dim=0)
            partial = torch.cat([repeated, options.repeat(len(partial), 1)], dim=1)
            _, values, directions = torch.linalg.svd(self.basis[:, columns], full_matrices=False)
            reachable = directions[values > _INDEPENDENT]
            missed = partial.square().sum(dim=1) - (partial @ reachable.T).square().sum(dim=1)
            partial = partial[missed < _NEAR**2]
        inverse = torch.linalg.pinv(self.basis[:, columns], atol=_INDEPENDENT)
        rows: Tensor = (partial @ inverse @ self.basis)[:, :-1]
        return rows[rows.abs().amax(dim=1) < 1 + _NEAR].float()
