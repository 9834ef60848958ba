"""The memory that training takes, from public sizes alone."""

import math
from collections.abc import Sequence

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture
from fedpriv.models.model import LocalJob


def models_that_fit(architecture: Architecture, jobs: Sequence[LocalJob], memory_mb: int) -> int:
    """Return at least 1, or refuse. One estimate serves C and torch, so all refuse alike."""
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
    """Return what one model's step touches."""
    units = architecture.inputs + 3 * (sum(architecture.hidden) + architecture.classes)
    return 4 * (_slots(batch_size) * units + 3 * architecture.size)


def round_bytes(architecture: Architecture, batch: int, steps: int, opacus: bool = False) -> int:
    """Return what one model's round takes. For Opacus, allow for every per-example gradient."""
    # Per slot and step: the row's number before and after padding, its label, its weight.
    per_slot = 32 * steps + (4 * architecture.size if opacus else 0)
    return step_bytes(architecture, batch) + _slots(batch) * per_slot


def _slots(batch_size: int) -> int:
    """Return a size that a Poisson batch hardly ever exceeds."""
    return batch_size + 4 * math.isqrt(batch_size) + 4
