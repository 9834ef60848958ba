"""The dense network. A model is one flat float32 vector; these functions give it its shape.

Nothing here imports torch, so that scoring and exporting a model need not wait for it.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture

if TYPE_CHECKING:
    from torch import Tensor

Values = TypeVar("Values", "Tensor", Floats)

_PREDICTED_AT_ONCE = 1024  # their hidden values stay in the cache


def layers(architecture: Architecture, models: Values) -> list[tuple[Values, Values]]:
    """Views of each layer's weight (..., outputs, inputs) and bias (..., outputs)."""
    found, start = [], 0
    for outputs, inputs in architecture.shapes:
        middle = start + outputs * inputs
        weight = models[..., start:middle].reshape(*models.shape[:-1], outputs, inputs)
        start = middle + outputs
        found.append((weight, models[..., middle:start]))
    return found


def forward(network: list[tuple["Tensor", "Tensor"]], x: "Tensor") -> list["Tensor"]:
    """Each layer's input, then the logits. Leading dimensions stack models."""
    values = [x]
    for depth, (weight, bias) in enumerate(network, 1):
        output = values[-1] @ weight.mT + bias.unsqueeze(-2)
        values.append(output.relu() if depth < len(network) else output)
    return values


def logits(architecture: Architecture, model: Floats, x: Floats) -> Floats:
    return _logits(architecture, model, x, _dense)


def isolated_logits(architecture: Architecture, model: Floats, x: Floats) -> Floats:
    """Slower than `logits`, but no row's result depends on which other rows there are.

    BLAS rounds a row by its position, and a model can be built to answer with that rounding.
    """
    return _logits(architecture, model, x, _dense_without_blas)


@np.errstate(invalid="ignore", over="ignore")  # a diverged model is scored like any other
def _logits(
    architecture: Architecture,
    model: Floats,
    x: Floats,
    dense: Callable[[Floats, Floats, Floats], Floats],
) -> Floats:
    *hidden, last = layers(architecture, model)
    found = np.empty((len(x), architecture.classes), np.float32)
    for start in range(0, len(x), _PREDICTED_AT_ONCE):
        part = slice(start, start + _PREDICTED_AT_ONCE)
        values = x[part]
        for layer in hidden:
            values = dense(values, *layer)
            np.maximum(values, 0, out=values)
        found[part] = dense(values, *last)
    return found


def _dense(x: Floats, weight: Floats, bias: Floats) -> Floats:
    values = x @ weight.T
    values += bias
    return values


def _dense_without_blas(x: Floats, weight: Floats, bias: Floats) -> Floats:
    values = np.repeat(bias[:, None], len(x), axis=1)
    for weights, unit in zip(weight.T, np.ascontiguousarray(x.T), strict=True):
        values += weights[:, None] * unit
    return values.T


@np.errstate(invalid="ignore", over="ignore")
def probabilities(architecture: Architecture, model: Floats, x: Floats) -> Floats:
    scores = logits(architecture, model, x)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances: Floats = odds / odds.sum(axis=1, keepdims=True)
    return chances


def state_dict(architecture: Architecture, model: Floats) -> dict[str, Floats]:
    """Under the names of a `torch.nn.Sequential` of linear layers with a ReLU between them."""
    return {
        f"{2 * depth}.{name}": values
        for depth, layer in enumerate(layers(architecture, model))
        for name, values in zip(("weight", "bias"), layer, strict=True)
    }


def initial_model(architecture: Architecture, generator: np.random.Generator) -> Floats:
    """Uniform within 1/√inputs, as torch initialises a linear layer."""
    parts = [
        generator.uniform(-1, 1, outputs * (inputs + 1)) / math.sqrt(inputs)
        for outputs, inputs in architecture.shapes
    ]
    return np.concatenate(parts).astype(np.float32)
