"""Each row's gradient as the two vectors whose outer product it is, for rows that may be relaxed.

A layer is one matrix with its bias as the last column, and its input ends with a constant 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from fedpriv.core.arrays import Bools
from fedpriv.core.recipe import Architecture
from fedpriv.models.dense.network import layers

# A ReLU's gate is a step, whose slope tells an optimiser nothing. Going backwards it is therefore
# a sigmoid this wide, in standard deviations of the unit's input.
_BACKWARD_SOFTNESS = 0.12


class Factors(NamedTuple):
    """One layer's gradient for each row is `errors` ⊗ `inputs`."""

    errors: Tensor
    inputs: Tensor


class Softening(NamedTuple):
    sharpness: Sequence[Tensor]  # for each hidden unit, 1 / the standard deviation of its input
    softness: Tensor  # for each row, how wide the gates are going forwards


def matrices(architecture: Architecture, flat: ArrayLike, live: Bools) -> list[Tensor]:
    """A flat vector's layers, in its own precision, without the inputs that are not live."""
    pairs = layers(architecture, torch.tensor(np.asarray(flat)))
    found = [torch.cat([weight, bias[:, None]], dim=1) for weight, bias in pairs]
    return [found[0][:, np.append(live, True)], *found[1:]]


def forward(network: Sequence[Tensor], x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's input, and each hidden layer's output before the ReLU."""
    inputs, outputs = [pad(x, (0, 1), value=1.0)], []
    for matrix in network[:-1]:
        outputs.append(inputs[-1] @ matrix.mT)
        inputs.append(pad(outputs[-1].relu(), (0, 1), value=1.0))
    return inputs, outputs


def class_chances(network: Sequence[Tensor], x: Tensor) -> Tensor:
    return (forward(network, x)[0][-1] @ network[-1].mT).softmax(dim=-1)


def factors(
    network: Sequence[Tensor], x: Tensor, error: Tensor, softening: Softening | None = None
) -> list[Factors]:
    """Every layer's factors, when `error` is the loss's gradient at the logits."""
    inputs, outputs = forward(network, x)
    errors = [error]
    for depth in reversed(range(len(outputs))):
        if softening is None:
            gate = (outputs[depth] > 0).to(x.dtype)
        else:
            gate = _soft_gate(outputs[depth] * softening.sharpness[depth], softening.softness)
        errors.insert(0, (errors[0] @ network[depth + 1][..., :-1]) * gate)
    return [Factors(*pair) for pair in zip(errors, inputs, strict=True)]


def _soft_gate(standardised: Tensor, softness: Tensor) -> Tensor:
    # Beyond ±20 a sigmoid is 0 or 1 already, and its tail would be slow subnormal numbers.
    sloped = (standardised / _BACKWARD_SOFTNESS).clamp(-20, 20).sigmoid()
    return sloped + ((standardised.detach() / softness).clamp(-20, 20).sigmoid() - sloped.detach())


def unrolled_factors(
    network: Sequence[Tensor],
    x: Tensor,
    error: Tensor,
    softening: Softening | None,
    moves: Tensor,
    drift: Sequence[Tensor],
) -> list[Factors]:
    """The factors of every row at every stage of local training, one stage after another.

    After a stage the model moves against `drift`, and against each row's gradient by `moves`
    (..., stage, row). The path stays in the graph: a row's effect on later steps is differentiated.
    """
    stages: list[list[Factors]] = []
    for move in moves.unbind(dim=-2):
        stages.append(factors(network, x, error, softening))
        if len(stages) < moves.shape[-2]:
            pairs = zip(network, stages[-1], drift, strict=True)
            network = [matrix - summed(layer, move) - shift for matrix, layer, shift in pairs]
    return [
        Factors(*(torch.cat(parts, dim=-2) for parts in zip(*layer, strict=True)))
        for layer in zip(*stages, strict=True)
    ]


def summed(layer: Factors, scales: Tensor) -> Tensor:
    """The sum of the rows' gradients, each times its scale."""
    return (layer.errors * scales[..., None]).mT @ layer.inputs


def gram(all_layers: Sequence[Factors]) -> Tensor:
    """The inner product of every two rows' gradients, none of which is ever formed."""
    parts = [(errors @ errors.mT) * (inputs @ inputs.mT) for errors, inputs in all_layers]
    return sum(parts[1:], parts[0])


def lengths(all_layers: Sequence[Factors]) -> Tensor:
    parts = [errors.square().sum(-1) * inputs.square().sum(-1) for errors, inputs in all_layers]
    return sum(parts[1:], parts[0]).sqrt()


def overlaps(all_layers: Sequence[Factors], goals: Sequence[Tensor]) -> Tensor:
    """The inner product of each row's gradient with `goals`."""
    pairs = zip(all_layers, goals, strict=True)
    parts = [((errors @ goal) * inputs).sum(dim=-1) for (errors, inputs), goal in pairs]
    return sum(parts[1:], parts[0])
