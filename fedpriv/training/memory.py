"""How many models the fused trainer may work on at once."""

import math
from collections.abc import Sequence

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture
from fedpriv.training.job import LocalJob


def models_that_fit(architecture: Architecture, jobs: Sequence[LocalJob], memory_mb: int) -> int:
    """At least one. One estimate serves C and torch, so that every machine refuses alike."""
    steps = max(job.mechanism.steps for job in jobs)
    # Per slot and step: the row's number before and after padding, its label, its weight.
    job_bytes = step_bytes(architecture, jobs) + 32 * _slots(jobs) * steps
    if job_bytes > memory_mb * 2**20:
        raise FedprivError(
            f"One model needs {job_bytes // 2**20 + 1} MB in the fused trainer, "
            f"and memory_mb is {memory_mb}.",
            "Raise memory_mb, or use trainer=opacus, which has no such limit.",
        )
    return memory_mb * 2**20 // job_bytes


def step_bytes(architecture: Architecture, jobs: Sequence[LocalJob]) -> int:
    """What one model's step touches."""
    units = architecture.inputs + 3 * (sum(architecture.hidden) + architecture.classes)
    return 4 * (_slots(jobs) * units + 3 * architecture.size)


def _slots(jobs: Sequence[LocalJob]) -> int:
    """A Poisson batch is hardly ever larger."""
    batch = max(job.mechanism.batch_size for job in jobs)
    return batch + 4 * math.isqrt(batch) + 4
