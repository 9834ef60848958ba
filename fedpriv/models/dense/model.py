"""The dense network as a Model. Only the trainers that run in torch load it."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from fedpriv.core import kernels
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.dense.network import layers, models_that_fit, round_bytes
from fedpriv.models.hardware import uses_gpu
from fedpriv.models.model import LocalJob, Model
from fedpriv.privacy.mechanisms import Distributed, Mechanism

_PREDICTED_AT_ONCE = 1024  # their hidden values stay in the cache
_LARGEST_STEP = 16_384  # rows; a step on all of a larger region is taken in parts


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

    @np.errstate(invalid="ignore", over="ignore")
    def clipped_gradient_sum(
        self, weights: Floats, rows: Rows, clip_norm: float | None, isolated: bool = False
    ) -> Doubles:
        """Use ghost clipping, which `stacked` explains."""
        linear = _linear_without_blas if isolated else _linear
        network, total = layers(self.architecture, weights), np.zeros(self.size)
        for start in range(0, len(rows), _PREDICTED_AT_ONCE):
            part = rows.take(slice(start, start + _PREDICTED_AT_ONCE))
            inputs = [part.x]
            for layer in network[:-1]:
                inputs.append(np.maximum(linear(inputs[-1], *layer), 0))
            backprops = [self.task.residuals(linear(inputs[-1], *network[-1]), part.y)]
            for (weight, _), values in zip(network[:0:-1], inputs[:0:-1], strict=True):
                back = linear(backprops[0], weight.T, np.zeros(weight.shape[1], np.float32))
                backprops.insert(0, back * (values > 0))
            kind: Any = np.float64 if isolated else np.float32
            by_layer = zip(backprops, inputs, strict=True)
            pairs = [(backprop.astype(kind), x.astype(kind)) for backprop, x in by_layer]
            if clip_norm is not None:
                pairs = _clipped(pairs, clip_norm)
            total += np.concatenate(
                [s for e, x in pairs for s in ((e.T @ x).ravel(), e.sum(axis=0))]
            )
        return total

    def train(
        self, table: Rows, jobs: Sequence[LocalJob], trainer: TrainerName, resources: Resources
    ) -> list[Floats]:
        if any(isinstance(job.mechanism, Distributed) for job in jobs):
            if not kernels.available or max(len(job.members) for job in jobs) > _LARGEST_STEP:
                return super().train(table, jobs, trainer, resources)
        elif trainer == "opacus":
            from fedpriv.models.dense import reference

            return reference.train(self, table, jobs, resources)
        if not jobs:
            return []
        # Even beyond a million parameters, where torch is faster: only the compiled step rounds
        # each record alike whatever else is in its batch.
        if not uses_gpu(resources):
            if kernels.available:
                return _train_compiled(self.architecture, table, jobs, resources)
            _mention_compiler()
        from fedpriv.models.dense import stacked

        return stacked.train(self.architecture, table, jobs, resources)

    def training_bytes(self, mechanism: Mechanism, trainer: TrainerName) -> int:
        if isinstance(mechanism, Distributed):
            return 4 * round_bytes(self.architecture, _PREDICTED_AT_ONCE, 1)
        opacus = trainer == "opacus" and mechanism.record_clip is not None
        return round_bytes(self.architecture, mechanism.batch_size, mechanism.steps, opacus)

    def exported(self, weights: Floats, slope: float = 1, shift: float = 0) -> dict[str, Floats]:
        weight, bias = layers(self.architecture, weights := weights.copy())[-1]
        weight *= slope
        bias *= slope
        bias[-1] += shift
        return self.state_dict(weights)

    def state_dict(self, weights: Floats) -> dict[str, Floats]:
        """Return the layers under the names that a `torch.nn.Sequential` gives them."""
        return {
            f"{2 * depth}.{name}": values
            for depth, layer in enumerate(layers(self.architecture, weights))
            for name, values in zip(("weight", "bias"), layer, strict=True)
        }


def _clipped(pairs: list[tuple[Any, Any]], clip_norm: float) -> list[tuple[Any, Any]]:
    """Clip each row's whole gradient, by scaling the backprops in each (backprops, inputs)."""
    tiny = np.finfo(pairs[0][0].dtype).tiny  # what a square may lose by underflowing
    squares = sum(
        (np.einsum("ij,ij->i", e, e) + e.shape[1] * tiny) * (np.einsum("ij,ij->i", x, x) + 1)
        for e, x in pairs
    )
    # NaN would survive the noise and give its record away, so that record is left out.
    kept = slice(None) if np.isfinite(squares).all() else np.isfinite(squares)
    factors = (clip_norm / np.maximum(np.sqrt(squares), clip_norm))[kept, None]
    return [(e[kept] * factors, x[kept]) for e, x in pairs]


def _linear(x: Floats, weight: Floats, bias: Floats) -> Floats:
    values = x @ weight.T
    values += bias
    return values


def _linear_without_blas(x: Floats, weight: Floats, bias: Floats) -> Floats:
    values = np.repeat(bias[:, None], len(x), axis=1)
    for weights, unit in zip(weight.T, np.ascontiguousarray(x.T), strict=True):
        values += weights[:, None] * unit
    return values.T


@cache
def _mention_compiler() -> None:
    if kernels.failed_to_build():
        notify(
            "fedpriv was installed without its compiled step, so training is slower. "
            "To get it, install a C compiler and Python's headers, then fedpriv again."
        )


def _train_compiled(
    architecture: Architecture, table: Rows, jobs: Sequence[LocalJob], resources: Resources
) -> list[Floats]:
    """Return each job's weights after its steps, the same to the bit on any number of threads."""
    widths = np.array(architecture.widths)
    x, y = np.ascontiguousarray(table.x), np.ascontiguousarray(table.y)

    def trained(job: LocalJob) -> Floats:
        mechanism, model = job.mechanism, job.model.copy()
        batches = mechanism.draw(table, job.members, job.stream)
        kernels.train(
            widths,
            model,
            x,
            y,
            batches.rows,
            batches.sizes,
            mechanism.step_size,
            mechanism.record_clip,
            lambda: mechanism.step_noise(len(model), job.stream),
        )
        return model

    fitting = models_that_fit(architecture, jobs, resources.memory_mb)
    if (threads := min(resources.threads, fitting, len(jobs))) == 1:
        return [trained(job) for job in jobs]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(trained, jobs))
