"""Compiled inner loops, for Linux on x86-64. Each has a twin in NumPy or torch for elsewhere."""

import importlib.util
import platform

try:
    from fedpriv.core.kernels._avx2 import add_binned as add_binned
    from fedpriv.core.kernels._avx2 import allow_avx512 as allow_avx512
    from fedpriv.core.kernels._avx2 import errors_along as errors_along
    from fedpriv.core.kernels._avx2 import to_fine_normal as to_fine_normal
    from fedpriv.core.kernels._avx2 import to_normal as to_normal
    from fedpriv.core.kernels._avx2 import train as train
except ImportError:
    available = False
else:
    available = True


def failed_to_build() -> bool:
    """Whether a compiler would have given this machine the kernels. pip says nothing of it."""
    wanted = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    return wanted and importlib.util.find_spec(f"{__name__}._avx2") is None
