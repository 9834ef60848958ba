"""The memory that training takes, from public sizes alone."""

import math
from collections.abc import Sequence

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import Mechanism


def models_that_fit(architecture: Architecture, jobs: Sequence[LocalJob], memory_mb: int) -> int:
    """Return at least 1, or refuse. One estimate serves C and torch, so all refuse alike."""
    steps = max(job.mechanism.steps for job in jobs)
    job_bytes = fused_bytes(architecture, _largest_batch(jobs), steps)
    if job_bytes > memory_mb * 2**20:
        raise FedprivError(
            f"One model needs {job_bytes // 2**20 + 1} MB in the fused trainer, "
            f"and memory_mb is {memory_mb}.",
            "Raise memory_mb, or use trainer=opacus, which has no such limit.",
        )
    return memory_mb * 2**20 // job_bytes


def step_bytes(architecture: Architecture, jobs: Sequence[LocalJob]) -> int:
    """Return what one model's step touches."""
    return _step_bytes(architecture, _largest_batch(jobs))


def fused_bytes(architecture: Architecture, batch_size: int, steps: int) -> int:
    """Return what one model's round takes in the fused trainer."""
    # Per slot and step: the row's number before and after padding, its label, its weight.
    return _step_bytes(architecture, batch_size) + 32 * _slots(batch_size) * steps


def opacus_bytes(architecture: Architecture, mechanism: Mechanism) -> int:
    """Return what one model's round takes with Opacus, which forms every per-example gradient."""
    gradients = 0 if mechanism.record_clip is None else _slots(mechanism.batch_size)
    sgd = fused_bytes(architecture, mechanism.batch_size, mechanism.steps)
    return sgd + 4 * gradients * architecture.size


def _step_bytes(architecture: Architecture, batch_size: int) -> int:
    units = architecture.inputs + 3 * (sum(architecture.hidden) + architecture.classes)
    return 4 * (_slots(batch_size) * units + 3 * architecture.size)


def _largest_batch(jobs: Sequence[LocalJob]) -> int:
    return max(job.mechanism.batch_size for job in jobs)


def _slots(batch_size: int) -> int:
    """Return a size that a Poisson batch hardly ever exceeds."""
    return batch_size + 4 * math.isqrt(batch_size) + 4
