"""The dense network as a Model. Scoring and exporting one do not wait for torch to load."""

import math
from collections.abc import Sequence

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.dense import fused, memory
from fedpriv.models.dense.network import layers
from fedpriv.models.model import LocalJob, Model
from fedpriv.privacy.mechanisms import Mechanism

_PREDICTED_AT_ONCE = 1024  # their hidden values stay in the cache


class DenseNetwork(Model):
    """Linear layers with a ReLU between them."""

    def initial_weights(self, generator: np.random.Generator) -> Floats:
        """Draw them uniformly within 1/√inputs, as torch initialises a linear layer."""
        parts = [
            generator.uniform(-1, 1, outputs * (inputs + 1)) / math.sqrt(inputs)
            for outputs, inputs in self.architecture.shapes
        ]
        return np.concatenate(parts).astype(np.float32)

    @np.errstate(invalid="ignore", over="ignore")  # a diverged model is scored like any other
    def outputs(self, weights: Floats, x: Floats, isolated: bool = False) -> Floats:
        linear = _linear_without_blas if isolated else _linear
        *hidden, last = layers(self.architecture, weights)
        found = np.empty((len(x), self.task.width), np.float32)
        for start in range(0, len(x), _PREDICTED_AT_ONCE):
            part = slice(start, start + _PREDICTED_AT_ONCE)
            values = x[part]
            for layer in hidden:
                values = linear(values, *layer)
                np.maximum(values, 0, out=values)
            found[part] = linear(values, *last)
        return found

    def clipped_gradient_sum(self, weights: Floats, rows: Rows, clip_norm: float | None) -> Floats:
        from fedpriv.models.dense import stacked

        return stacked.clipped_gradient_sum(self.architecture, weights, rows, clip_norm)

    def train(
        self, table: Rows, jobs: Sequence[LocalJob], trainer: TrainerName, resources: Resources
    ) -> list[Floats]:
        if trainer == "opacus":
            from fedpriv.models.dense import reference

            return reference.train(self, table, jobs, resources)
        return fused.train(self.architecture, table, jobs, resources)

    def training_bytes(self, mechanism: Mechanism, trainer: TrainerName) -> int:
        if trainer == "opacus":
            return memory.opacus_bytes(self.architecture, mechanism)
        return memory.fused_bytes(self.architecture, mechanism.batch_size, mechanism.steps)

    def state_dict(self, weights: Floats) -> dict[str, Floats]:
        """Return the layers under the names that a `torch.nn.Sequential` gives them."""
        return {
            f"{2 * depth}.{name}": values
            for depth, layer in enumerate(layers(self.architecture, weights))
            for name, values in zip(("weight", "bias"), layer, strict=True)
        }


def _linear(x: Floats, weight: Floats, bias: Floats) -> Floats:
    values = x @ weight.T
    values += bias
    return values


def _linear_without_blas(x: Floats, weight: Floats, bias: Floats) -> Floats:
    values = np.repeat(bias[:, None], len(x), axis=1)
    for weights, unit in zip(weight.T, np.ascontiguousarray(x.T), strict=True):
        values += weights[:, None] * unit
    return values.T
