"""The analytic attack: the first layer's update is a sum of errors ⊗ rows, so it spans the rows.

That holds for any model, any number of steps, any clipping and any sum over regions, for as long
as there are fewer rows than the layer has units and live inputs.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.attacks.gradients import matrices
from fedpriv.attacks.reconstruction.observation import Observation
from fedpriv.attacks.reconstruction.relaxation import Relaxation

_ABOVE_NOISE = 1.5  # times the largest singular value that the noise alone would have
_INDEPENDENT = 1e-3  # the singular value from which a set of inputs adds a dimension
_NEAR = 0.02  # how far from the space a row may lie and still belong to it
_MOST_VALUES = 4_000_000  # in the partial rows that the search holds at once


@dataclass(frozen=True)
class RowSpace:
    basis: Tensor  # (rank, live inputs and the constant 1), orthonormal, in float64

    @staticmethod
    def of(observation: Observation, relaxation: Relaxation) -> "RowSpace | None":
        """Return the space, or None where noise, top-k or too many rows hide it."""
        if observation.noise or observation.is_sparse:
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
        # Without a hidden layer the units are the classes, whose errors add up to 0.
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
        for inputs, options in sorted(_choices(relaxation), key=lambda choice: len(choice[1])):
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


def _choices(relaxation: Relaxation) -> list[tuple[list[int], Tensor]]:
    """For each one-hot group and each missing flag, its inputs and the values they can take."""
    groups = [group.nonzero().flatten().tolist() for group in relaxation.groups.T]
    flags = (relaxation.in_group + relaxation.is_number == 0).nonzero().tolist()
    either = torch.tensor([[0.0], [1.0]], dtype=torch.float64)
    one_hot = [(inputs, torch.eye(len(inputs), dtype=torch.float64)) for inputs in groups]
    return [*one_hot, *((flag, either) for flag in flags)]
