"""The fused step in torch: many models advance together, each on its own rows and stream."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.training import memory
from fedpriv.training.gradients import GradientStack
from fedpriv.training.hardware import device_for
from fedpriv.training.job import LocalJob

# On a CPU, a stack whose step outgrows the cache is slower than two smaller ones.
_CPU_STEP_BYTES = 2 * 2**20


def train(
    architecture: Architecture, table: Rows, jobs: Sequence[LocalJob], resources: Resources
) -> list[Floats]:
    """Each job's model after its steps."""
    device = device_for(resources)
    x, y = torch.from_numpy(table.x).to(device), torch.from_numpy(table.y).to(device)
    trained: dict[int, Floats] = {}
    with torch.inference_mode():
        for chunk in _chunks(architecture, jobs, resources.memory_mb, device):
            models = _train_stack(architecture, x, y, [jobs[position] for position in chunk])
            trained.update(zip(chunk, models, strict=True))
    return [trained[position] for position in range(len(jobs))]


def _chunks(
    architecture: Architecture, jobs: Sequence[LocalJob], memory_mb: int, device: torch.device
) -> Iterator[list[int]]:
    """Positions of jobs that train together: all clipped or none, longest first, within memory."""
    for clips in (True, False):
        left = [i for i, job in enumerate(jobs) if (job.mechanism.record_clip is not None) == clips]
        left.sort(key=lambda position: -jobs[position].mechanism.steps)
        if not left:
            continue
        alike = [jobs[position] for position in left]
        fitting = memory.models_that_fit(architecture, alike, memory_mb)
        if device.type == "cpu":
            cached = _CPU_STEP_BYTES // memory.step_bytes(architecture, alike)
            fitting = min(fitting, max(1, cached))
        for chunk in np.array_split(left, math.ceil(len(left) / fitting)):
            yield chunk.tolist()


def _train_stack(
    architecture: Architecture, x: Tensor, y: Tensor, jobs: Sequence[LocalJob]
) -> Floats:
    rows, used, widths = _padded_batches(jobs, x.device)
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
    jobs: Sequence[LocalJob], device: torch.device
) -> tuple[Tensor, Tensor, list[int]]:
    """Row numbers as (step, job, slot), 1 where a slot is in use, and each step's widest batch."""
    drawn = [job.mechanism.batches(len(job.members), job.stream) for job in jobs]
    sizes = np.zeros((len(drawn[0].sizes), len(jobs)), np.int64)
    for position, batches in enumerate(drawn):
        sizes[: len(batches.sizes), position] = batches.sizes
    used = np.arange(sizes.max()) < sizes[:, :, None]
    rows = np.zeros(used.shape, np.int64)
    for position, (job, batches) in enumerate(zip(jobs, drawn, strict=True)):
        rows[:, position][used[:, position]] = job.members[batches.rows]
    weights = torch.from_numpy(used).to(device, torch.float32)
    return torch.from_numpy(rows).to(device), weights, sizes.max(axis=1).tolist()
