import subprocess
import sys

import pytest
import torch
from support import SMALL, small_run
from training_support import needs_kernels

from fedpriv.core.errors import FedprivError


def printed_by(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_the_thread_limit_reaches_libraries_that_load_later(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "2")
    script = """
from fedpriv.models.hardware import use_threads
use_threads(1)
import scipy.linalg, threadpoolctl, torch
print(torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
"""
    assert set(printed_by(script)) == {"1"}


@needs_kernels
def test_a_fused_run_without_attacks_never_waits_for_torch():
    script = "import sys, fedpriv.cli.main as m; print(m.main(), 'torch' in sys.modules)"
    assert printed_by(script, "run", *SMALL, "device=cpu")[-2:] == ["0", "False"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_that_is_not_there_is_refused_before_anything_is_saved(tmp_path):
    with pytest.raises(FedprivError, match="device=cpu"):
        small_run(tmp_path / "run", "device=cuda")
    assert not (tmp_path / "run").exists()
