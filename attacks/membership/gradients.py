"""Per-record gradients, kept as their factors.

A record's gradient for a dense layer is the outer product of the layer's error and its input.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedpriv.core.recipe import Architecture
from fedpriv.models.dense.network import forward, layers


def first_layer(architecture: Architecture, model: Tensor) -> Tensor:
    """(unit, input), with the bias as the last input."""
    weight, bias = layers(architecture, model)[0]
    return torch.cat([weight, bias[:, None]], dim=1)


def errors_above_first(
    architecture: Architecture, model: Tensor, level: Tensor, y: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's errors and each hidden layer's values, from the first layer's `level`.

    The first layer's errors are those of units that are on: the caller decides which are.
    """
    above = layers(architecture, model)[1:]
    *values, outputs = forward(above, level.relu() if above else level)
    # Softmax is many times faster along the long side.
    chances = outputs.T.contiguous().softmax(dim=0)
    errors = [chances.scatter_add_(0, y[None], torch.full((1, len(y)), -1.0)).T]
    for depth in reversed(range(len(above))):
        error = errors[0] @ above[depth][0]
        errors.insert(0, error.mul_(values[depth].sign()) if depth else error)
    return errors, values


def gradient_norms(errors: Sequence[Tensor], input_squares: Sequence[Tensor]) -> Tensor:
    """The length of each record's whole gradient, given each layer's ‖input‖² + 1."""
    parts = [e.norm(dim=1).square() * s for e, s in zip(errors, input_squares, strict=True)]
    return torch.stack(parts).sum(dim=0).sqrt()


def clip_factors(errors: Sequence[Tensor], input_squares: Sequence[Tensor], clip: float) -> Tensor:
    return (clip / gradient_norms(errors, input_squares)).clamp_(max=1)
