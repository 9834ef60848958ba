"""Which device and how many threads. torch takes seconds to import, and many runs need none."""

import contextlib
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from functools import cache

from threadpoolctl import threadpool_limits

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.run import Resources

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def uses_gpu(resources: Resources) -> bool:
    if resources.device == "cpu":
        return False
    if resources.device == "cuda" and not _has_gpu():
        raise FedprivError("device=cuda, but torch finds no GPU.", "Use device=cpu.")
    return _has_gpu()


def device_for(resources: Resources) -> str:
    return "cuda" if uses_gpu(resources) else "cpu"


@cache
def _has_gpu() -> bool:
    if importlib.metadata.version("torch").endswith("+cpu"):
        return False
    import torch

    return torch.cuda.is_available()


def use_threads(count: int) -> None:
    """Limit torch and the BLAS libraries for the rest of this process, loaded yet or not."""
    for name in _THREAD_VARIABLES:
        os.environ[name] = str(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    threadpool_limits(count)


@contextlib.contextmanager
def restoring_threads() -> Iterator[None]:
    """Undo `use_threads` after the block, for a caller whose process has other work to do."""
    variables = {name: os.environ.get(name) for name in _THREAD_VARIABLES}
    count = torch.get_num_threads() if (torch := sys.modules.get("torch")) else None
    try:
        with threadpool_limits(None):
            yield
    finally:
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        if torch:
            torch.set_num_threads(count)
