"""The fused step in C. A model stays in one core's cache through all its steps, then the next."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fedpriv.core import kernels
from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.training import memory
from fedpriv.training.job import LocalJob


def train(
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
