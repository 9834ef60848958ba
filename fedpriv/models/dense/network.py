"""A dense network's layers within its flat weights, and the memory that training it takes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture
from fedpriv.models.model import LocalJob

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


def models_that_fit(architecture: Architecture, jobs: Sequence[LocalJob], memory_mb: int) -> int:
    """Return how many models can train at once, or raise if none. C and torch use one estimate."""
    steps = max(job.mechanism.steps for job in jobs)
    job_bytes = round_bytes(architecture, max(job.mechanism.batch_size for job in jobs), steps)
    if job_bytes > memory_mb * 2**20:
        raise FedprivError(
            f"One model needs {job_bytes // 2**20 + 1} MB in the fused trainer, "
            f"and memory_mb is {memory_mb}.",
            "Raise memory_mb, or use trainer=opacus, which has no such limit.",
        )
    return memory_mb * 2**20 // job_bytes


def step_bytes(architecture: Architecture, batch_size: int) -> int:
    """Return the bytes that one step of one model touches."""
    units = architecture.inputs + 3 * (sum(architecture.hidden) + architecture.classes)
    return 4 * (_slots(batch_size) * units + 3 * architecture.size)


def round_bytes(architecture: Architecture, batch: int, steps: int, opacus: bool = False) -> int:
    """Return the bytes for one model's round. Opacus also stores every per-example gradient."""
    # Per slot and step: the row's number before and after padding, its label, its weight.
    per_slot = 32 * steps + (4 * architecture.size if opacus else 0)
    return step_bytes(architecture, batch) + _slots(batch) * per_slot


def _slots(batch_size: int) -> int:
    """Return a size that a Poisson batch hardly ever exceeds."""
    return batch_size + 4 * math.isqrt(batch_size) + 4
