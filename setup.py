"""Refuse to build an incomplete wheel, and compile the kernels. The rest is in pyproject.toml."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

for name in ("attacks", "conf", "datasets", "strategies"):
    if not (Path(__file__).parent / "fedpriv" / name).is_dir():
        raise SystemExit(
            f"fedpriv/{name} should be a link to the folder {name}, and this checkout has lost it. "
            "Clone again with `git clone -c core.symlinks=true`."
        )

# Whatever CFLAGS says, every rounding is the one written, and NaN stays NaN.
EXACT = ["-O3", "-fno-fast-math", "-fno-unsafe-math-optimizations", "-ffp-contract=off"]
KERNELS = Extension(
    "fedpriv.core.kernels._avx2",
    sources=sorted(map(str, Path("fedpriv/core/kernels").glob("*.c"))),
    depends=sorted(map(str, Path("fedpriv/core/kernels").glob("*.h"))),
    libraries=["mvec", "m"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=[*EXACT, "-mavx2", "-mfma", "-fvisibility=hidden"],
    extra_link_args=EXACT,
    py_limited_api=True,
    optional=True,  # without a compiler, torch does the same work
)

if sysconfig.get_platform() == "linux-x86_64":
    setup(ext_modules=[KERNELS], options={"bdist_wheel": {"py_limited_api": "cp311"}})
else:
    setup()
