"""The fused step in torch: many models advance together, each on its own rows and stream.

It uses ghost clipping: Goodfellow, "Efficient Per-Example Gradient Computations". A per-example
gradient is the outer product of a layer's backprop δ and its input [a, 1], so its squared norm is
‖δ‖²(‖a‖² + 1), and scaling δ clips it without ever forming it.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fedpriv.core.arrays import Floats
from fedpriv.core.continuous_target import OUTPUT_LIMIT, STEP
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.models.dense.network import layers, models_that_fit, step_bytes
from fedpriv.models.hardware import device_for
from fedpriv.models.model import LocalJob

# On a CPU, a stack whose step outgrows the cache is slower than two smaller ones.
_CPU_STEP_BYTES = 2 * 2**20
_OPACUS_NORM_GUARD = 1e-6
_SMALLEST_FLOAT = torch.finfo(torch.float32).tiny
_where_positive = torch.ops.aten.threshold_backward.grad_input


def train(
    architecture: Architecture, table: Rows, jobs: Sequence[LocalJob], resources: Resources
) -> list[Floats]:
    """Return each job's weights after its steps."""
    device = device_for(resources)
    x, y = torch.from_numpy(table.x).to(device), torch.from_numpy(table.y).to(device)
    trained: dict[int, Floats] = {}
    with torch.inference_mode():
        for chunk in _chunks(architecture, jobs, resources.memory_mb, device):
            models = _train_stack(architecture, table, x, y, [jobs[position] for position in chunk])
            trained.update(zip(chunk, models, strict=True))
    return [trained[position] for position in range(len(jobs))]


def _chunks(
    architecture: Architecture, jobs: Sequence[LocalJob], memory_mb: int, device: str
) -> Iterator[list[int]]:
    """Positions of jobs that train together: all clipped or none, longest first, within memory."""
    for clips in (True, False):
        left = [i for i, job in enumerate(jobs) if (job.mechanism.record_clip is not None) == clips]
        left.sort(key=lambda position: -jobs[position].mechanism.steps)
        if not left:
            continue
        alike = [jobs[position] for position in left]
        fitting = models_that_fit(architecture, alike, memory_mb)
        if device == "cpu":
            step = step_bytes(architecture, max(job.mechanism.batch_size for job in alike))
            fitting = min(fitting, max(1, _CPU_STEP_BYTES // step))
        for chunk in np.array_split(left, math.ceil(len(left) / fitting)):
            yield chunk.tolist()


def _train_stack(
    architecture: Architecture, table: Rows, x: Tensor, y: Tensor, jobs: Sequence[LocalJob]
) -> Floats:
    rows, used, widths = _padded_batches(table, jobs, x.device)
    labels = y[rows]
    models = torch.from_numpy(np.stack([job.model for job in jobs])).to(x.device)
    moves = torch.tensor([[-job.mechanism.step_size] for job in jobs], device=x.device)
    clips = [[clip] for job in jobs if (clip := job.mechanism.record_clip) is not None]
    done = 0
    # Jobs are sorted by length, so those still training are always the first ones.
    for active in range(len(jobs), 0, -1):
        steps = range(done, done := jobs[active - 1].mechanism.steps)
        if not steps:
            continue
        training, move = models[:active], moves[:active]
        noise = np.zeros(training.shape, np.float32)
        sums = torch.from_numpy(noise).to(x.device)  # on a CPU, the same memory
        clip_norms = torch.tensor(clips[:active], device=x.device) if clips else None
        stack = GradientStack(architecture, training, sums, clip_norms)
        for step in steps:
            # Gradients are added to the noise before they touch a weight. Otherwise a large
            # weight would round the noise away and keep a trace of the bare gradient.
            if clips:
                for row, job in zip(noise, jobs, strict=False):
                    row[:] = job.mechanism.step_noise(len(row), job.stream)
                if sums.is_cuda:
                    sums.copy_(torch.from_numpy(noise))
            else:
                sums.zero_()
            if width := widths[step]:
                slots = (step, slice(active), slice(width))
                batch = x.index_select(0, rows[slots].reshape(-1)).view(active, width, -1)
                stack.add_gradients(batch, labels[slots], used[slots])
            training.addcmul_(sums, move)
    return models.cpu().numpy()


def _padded_batches(
    table: Rows, jobs: Sequence[LocalJob], device: torch.device
) -> tuple[Tensor, Tensor, list[int]]:
    """Row numbers as (step, job, slot), 1 where a slot is in use, and each step's widest batch."""
    drawn = [job.mechanism.draw(table, job.members, job.stream) for job in jobs]
    sizes = np.zeros((len(drawn[0].sizes), len(jobs)), np.int64)
    for position, batches in enumerate(drawn):
        sizes[: len(batches.sizes), position] = batches.sizes
    used = np.arange(sizes.max()) < sizes[:, :, None]
    rows = np.zeros(used.shape, np.int64)
    for position, batches in enumerate(drawn):
        rows[:, position][used[:, position]] = batches.rows
    weights = torch.from_numpy(used).to(device, torch.float32)
    return torch.from_numpy(rows).to(device), weights, sizes.max(axis=1).tolist()


class GradientStack:
    """Views of flat `models` and `sums`, one row for each model.

    Values lie as (model, unit, record), so that sums over units vectorise.
    """

    def __init__(
        self, architecture: Architecture, models: Tensor, sums: Tensor, clip_norms: Tensor | None
    ) -> None:
        self._network = [(w, b.unsqueeze(2)) for w, b in layers(architecture, models)]
        self._backward = [weight.mT for weight, _ in self._network[:0:-1]]
        self._sums = layers(architecture, sums)
        self._clip_norms = clip_norms
        self._minus_one = models.new_full((1, 1, 1), -1.0)

    def add_gradients(self, batch: Tensor, labels: Tensor, used: Tensor) -> None:
        """Add to the sums the gradients of `batch` (model, record, input) where `used` is 1."""
        inputs = [batch.mT]
        for weight, bias in self._network[:-1]:
            inputs.append(torch.baddbmm(bias, weight, inputs[-1]).relu_())
        weight, bias = self._network[-1]
        outputs, labels = torch.baddbmm(bias, weight, inputs[-1]), labels.unsqueeze(1)
        if outputs.shape[1] == 1:  # a continuous target
            backprops = [outputs.sub_((labels * STEP).clamp_(-OUTPUT_LIMIT, OUTPUT_LIMIT))]
        else:
            minus_one = self._minus_one.expand_as(labels)
            backprops = [outputs.softmax(1).scatter_add_(1, labels, minus_one)]
        for weight, values in zip(self._backward, inputs[:0:-1], strict=True):
            backprop = torch.bmm(weight, backprops[0])
            backprops.insert(0, _where_positive(backprop, values, 0, grad_input=backprop))
        if self._clip_norms is not None:
            used = _clip_factors(inputs, backprops, self._clip_norms).mul_(used)
        scale = used.unsqueeze(1)
        for (weight, bias), values, backprop in zip(self._sums, inputs, backprops, strict=True):
            weight.add_(torch.bmm(backprop.mul_(scale), values.mT))
            bias.add_(backprop.sum(dim=2))


def _clip_factors(inputs: list[Tensor], backprops: list[Tensor], clip_norms: Tensor) -> Tensor:
    # A tiny backprop's square underflows to 0, though times a huge input its gradient is large. A
    # server could choose such a model, so each square counts as at least the smallest float.
    terms = [
        _squares(backprop, backprop.shape[1] * _SMALLEST_FLOAT).mul_(_squares(values, 1.0))
        for values, backprop in zip(inputs, backprops, strict=True)
    ]
    squares = sum(terms[1:], terms[0])
    if not math.isfinite(squares.sum().item()):
        # NaN would survive the noise and give its record away, so that record counts as zero.
        broken = ~squares.isfinite().unsqueeze(1)
        for values in (squares.unsqueeze(1), *inputs, *backprops):
            values.masked_fill_(broken, 0)
    return (clip_norms / squares.sqrt_().add_(_OPACUS_NORM_GUARD)).clamp_(max=1)


def _squares(values: Tensor, plus: float) -> Tensor:
    return (values * values).sum(dim=1).add_(plus)
