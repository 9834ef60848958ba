"""The fused trainer: exact clipping with no per-record gradients, in C or in torch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from fedpriv.core import kernels
from fedpriv.core.arrays import Floats
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.models.dense import memory
from fedpriv.models.hardware import uses_gpu
from fedpriv.models.model import LocalJob


def train(
    architecture: Architecture, table: Rows, jobs: Sequence[LocalJob], resources: Resources
) -> list[Floats]:
    """Each job's model after its steps."""
    if not jobs:
        return []
    # Even beyond a million parameters, where torch is faster: only the compiled step rounds each
    # record alike whatever else is in its batch.
    if not uses_gpu(resources):
        if kernels.available:
            return train_compiled(architecture, table, jobs, resources)
        _mention_compiler()
    from fedpriv.models.dense import stacked

    return stacked.train(architecture, table, jobs, resources)


@cache
def _mention_compiler() -> None:
    if kernels.failed_to_build():
        notify(
            "fedpriv was installed without its compiled step, so training is slower. "
            "To get it, install a C compiler and Python's headers, then fedpriv again."
        )


def train_compiled(
    architecture: Architecture, table: Rows, jobs: Sequence[LocalJob], resources: Resources
) -> list[Floats]:
    """Each job's model after its steps, the same to the bit on any number of threads."""
    widths = np.array(architecture.widths)
    x, y = np.ascontiguousarray(table.x), np.ascontiguousarray(table.y)

    def trained(job: LocalJob) -> Floats:
        mechanism, model = job.mechanism, job.model.copy()
        batches = mechanism.batches(len(job.members), job.stream)
        kernels.train(
            widths,
            model,
            x,
            y,
            job.members[batches.rows].astype(np.int64, copy=False),
            batches.sizes,
            mechanism.step_size,
            mechanism.record_clip,
            lambda: mechanism.step_noise(len(model), job.stream),
        )
        return model

    fitting = memory.models_that_fit(architecture, jobs, resources.memory_mb)
    if (threads := min(resources.threads, fitting, len(jobs))) == 1:
        return [trained(job) for job in jobs]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(trained, jobs))
