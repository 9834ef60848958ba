"""The fused trainer: exact clipping with no per-record gradients, in C or in torch."""

from collections.abc import Sequence
from functools import cache

from fedpriv.core import kernels
from fedpriv.core.arrays import Floats
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.training import compiled
from fedpriv.training.hardware import uses_gpu
from fedpriv.training.job import LocalJob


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
            return compiled.train(architecture, table, jobs, resources)
        _mention_compiler()
    from fedpriv.training import stacked

    return stacked.train(architecture, table, jobs, resources)


@cache
def _mention_compiler() -> None:
    if kernels.failed_to_build():
        notify(
            "fedpriv was installed without its compiled step, so training is slower. "
            "To get it, install a C compiler and Python's headers, then fedpriv again."
        )
