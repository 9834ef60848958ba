"""The layers in a dense network's flat weights, for NumPy and torch alike."""

from typing import TYPE_CHECKING, TypeVar

from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture

if TYPE_CHECKING:
    from torch import Tensor

Values = TypeVar("Values", "Tensor", Floats)


def layers(architecture: Architecture, models: Values) -> list[tuple[Values, Values]]:
    """Return views of each layer's weight (..., outputs, inputs) and bias (..., outputs)."""
    found, start = [], 0
    for outputs, inputs in architecture.shapes:
        middle = start + outputs * inputs
        weight = models[..., start:middle].reshape(*models.shape[:-1], outputs, inputs)
        start = middle + outputs
        found.append((weight, models[..., middle:start]))
    return found


def forward(network: list[tuple["Tensor", "Tensor"]], x: "Tensor") -> list["Tensor"]:
    """Return each layer's input, then the logits. Leading dimensions stack models."""
    values = [x]
    for depth, (weight, bias) in enumerate(network, 1):
        output = values[-1] @ weight.mT + bias.unsqueeze(-2)
        values.append(output.relu() if depth < len(network) else output)
    return values
