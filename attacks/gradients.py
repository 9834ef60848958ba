"""Per-example gradients of a dense network, kept as their factors and never formed.

An example's gradient for a dense layer is the outer product of the layer's input and its backprop,
the loss's gradient at its output: Goodfellow, "Efficient Per-Example Gradient Computations".
Attacks get a model's layers here, and are refused if it is not dense.

In a `network`, a layer is one matrix with its bias as the last column, and its input ends with 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from fedpriv.attacks import CannotAttack
from fedpriv.core.arrays import Bools, Floats
from fedpriv.core.continuous_target import OUTPUT_LIMIT, STEP
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.models.dense import network as dense
from fedpriv.models.registry import model_for

# A ReLU's gate is a step, whose slope tells an optimiser nothing. Going backwards it is therefore
# a sigmoid this wide, in standard deviations of the unit's input.
_BACKWARD_SOFTNESS = 0.12


class Factors(NamedTuple):
    """One layer's gradient for each row is `backprops` ⊗ `inputs`."""

    backprops: Tensor
    inputs: Tensor


class Softening(NamedTuple):
    sharpness: Sequence[Tensor]  # for each hidden unit, 1 / the standard deviation of its input
    softness: Tensor  # for each row, how wide the gates are going forwards


def layers(architecture: Architecture, weights: ArrayLike) -> list[tuple[Tensor, Tensor]]:
    """Return each layer's weight and bias, in the precision of the flat `weights`."""
    if architecture.kind != "dense":
        raise CannotAttack("This attack needs a model of dense layers.")
    return dense.layers(architecture, torch.tensor(np.asarray(weights)))


def matrices(
    architecture: Architecture, weights: ArrayLike, live: Bools | None = None
) -> list[Tensor]:
    """Return flat `weights` as a network, without the inputs that are not `live`."""
    first, *above = (torch.cat([w, b[:, None]], dim=1) for w, b in layers(architecture, weights))
    return [first if live is None else first[:, np.append(live, True)], *above]


def forward(network: Sequence[Tensor], x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return each layer's input, and each hidden layer's output before the ReLU."""
    inputs, outputs = [pad(x, (0, 1), value=1.0)], []
    for matrix in network[:-1]:
        outputs.append(inputs[-1] @ matrix.mT)
        inputs.append(pad(outputs[-1].relu(), (0, 1), value=1.0))
    return inputs, outputs


def factors(
    network: Sequence[Tensor], x: Tensor, residual: Tensor, softening: Softening | None = None
) -> list[Factors]:
    """Return every layer's factors, when `residual` is the loss's gradient at the logits."""
    inputs, outputs = forward(network, x)
    backprops = [residual]
    for depth in reversed(range(len(outputs))):
        on = gate(outputs[depth], depth, softening)
        backprops.insert(0, (backprops[0] @ network[depth + 1][..., :-1]) * on)
    return [Factors(*pair) for pair in zip(backprops, inputs, strict=True)]


def gate(levels: Tensor, depth: int, softening: Softening | None) -> Tensor:
    """Return how far each unit of a hidden layer is on."""
    if softening is None:
        return (levels > 0).to(levels.dtype)
    standardised, softness = levels * softening.sharpness[depth], softening.softness
    # Beyond ±20 a sigmoid is 0 or 1 already, and its tail would be slow subnormal numbers.
    sloped = (standardised / _BACKWARD_SOFTNESS).clamp(-20, 20).sigmoid()
    return sloped + ((standardised.detach() / softness).clamp(-20, 20).sigmoid() - sloped.detach())


def unrolled_factors(
    network: Sequence[Tensor],
    x: Tensor,
    residual: Tensor,
    softening: Softening | None,
    moves: Tensor,
    drift: Sequence[Tensor],
) -> list[Factors]:
    """Return the factors of every row at every stage of local training, one stage after another.

    After a stage the model moves against `drift`, and against each row's gradient by `moves`
    (..., stage, row). The path stays in the graph: a row's effect on later steps is differentiated.
    """
    stages: list[list[Factors]] = []
    for move in moves.unbind(dim=-2):
        stages.append(factors(network, x, residual, softening))
        if len(stages) < moves.shape[-2]:
            pairs = zip(network, stages[-1], drift, strict=True)
            network = [matrix - summed(layer, move) - shift for matrix, layer, shift in pairs]
    return [
        Factors(*(torch.cat(parts, dim=-2) for parts in zip(*layer, strict=True)))
        for layer in zip(*stages, strict=True)
    ]


def summed(layer: Factors, scales: Tensor) -> Tensor:
    """Return the sum of the rows' gradients, each times its scale."""
    return (layer.backprops * scales[..., None]).mT @ layer.inputs


def gram(all_layers: Sequence[Factors]) -> Tensor:
    """Return the inner product of every two rows' gradients, none of which is ever formed."""
    parts = [(backprops @ backprops.mT) * (inputs @ inputs.mT) for backprops, inputs in all_layers]
    return sum(parts[1:], parts[0])


def lengths(all_layers: Sequence[Factors]) -> Tensor:
    parts = [each.backprops.square().sum(-1) * each.inputs.square().sum(-1) for each in all_layers]
    return sum(parts[1:], parts[0]).sqrt()


def overlaps(all_layers: Sequence[Factors], goals: Sequence[Tensor]) -> Tensor:
    """Return the inner product of each row's gradient with `goals`."""
    pairs = zip(all_layers, goals, strict=True)
    parts = [((backprops @ goal) * inputs).sum(dim=-1) for (backprops, inputs), goal in pairs]
    return sum(parts[1:], parts[0])


def backprops_above_first(
    above: list[tuple[Tensor, Tensor]], level: Tensor, y: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """Return all layers' backprops and hidden values, from the first layer's output `level`.

    It is faster than `factors` on many rows, and has no derivative. The first layer's backprops are
    those of units that are on: the caller decides which are.
    """
    *values, outputs = dense.forward(above, level.relu() if above else level)
    if outputs.shape[1] == 1:  # a continuous target
        backprops = [outputs - (y * STEP).clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)[:, None]]
    else:  # softmax is many times faster along the long side
        softmax = outputs.T.contiguous().softmax(dim=0)
        backprops = [softmax.scatter_add_(0, y[None], torch.full((1, len(y)), -1.0)).T]
    for depth in reversed(range(len(above))):
        backprop = backprops[0] @ above[depth][0]
        backprops.insert(0, backprop.mul_(values[depth].sign()) if depth else backprop)
    return backprops, values


def ghost_norms(backprops: Sequence[Tensor], values: Sequence[Tensor], x_squares: Tensor) -> Tensor:
    """Return each row's gradient norm, from `backprops_above_first` and the row's ‖x‖² + 1."""
    squares = [x_squares, *(each.square().sum(dim=1) + 1 for each in values)]
    parts = [e.norm(dim=1).square() * s for e, s in zip(backprops, squares, strict=True)]
    return torch.stack(parts).sum(dim=0).sqrt()


def first_layer_backprops(architecture: Architecture, weights: Floats, rows: Rows) -> Floats:
    """Return the backprops as (row, unit), by differentiating a separate bias for each row."""
    if architecture.kind != "dense":
        model = model_for(architecture)
        return model.task.residuals(model.outputs(weights, rows.x), rows.y)
    (weight, bias), *above = layers(architecture, weights)
    biases, x = bias.repeat(len(rows), 1).requires_grad_(), torch.from_numpy(rows.x)[:, None]
    outputs = dense.forward([(weight, biases), *above], x)[-1][:, 0]
    loss = model_for(architecture).task.loss(outputs, torch.from_numpy(rows.y))
    return torch.autograd.grad(loss, biases)[0].numpy()
