"""Training in a child process ends as it would in one process, whatever happens."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from fedpriv.core import kernels

pytestmark = pytest.mark.skipif(
    not kernels.available or len(os.sched_getaffinity(0)) < 2, reason="it needs a second core"
)
RUN = [sys.executable, "-m", "fedpriv", "run", "dataset.rows=700", "trainer=fused", "attacks=[]"]


def test_the_results_are_those_of_one_process():
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    for start, out in (([], "two"), (one_core, "one")):
        subprocess.run([*start, *RUN, "train.rounds=2", f"out={out}"], check=True)
    for name in ("model.safetensors", "tables/scores.csv", "tables/regions.csv"):
        assert Path("one", name).read_bytes() == Path("two", name).read_bytes()


def test_a_mistake_in_the_child_is_one_message():
    words = ["dataset=table", "dataset.path=no.csv", "dataset.target=a"]
    done = subprocess.run([*RUN, *words], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "Error: no.csv does not exist. Check the path.\n")


@pytest.mark.parametrize(
    ("victims", "number", "code", "said"),
    [
        ("parent", signal.SIGINT, 130, "Interrupted"),
        ("parent and child", signal.SIGINT, 130, "Interrupted"),
        ("parent", signal.SIGKILL, -9, ""),
        ("child", signal.SIGKILL, 1, "continue with `fedpriv resume`"),
    ],
)
def test_neither_process_outlives_the_other(victims, number, code, said):
    command = [*RUN, "train.rounds=50000", "out=run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        try:
            while len(list(Path("run/rounds").glob("*"))) < 3:
                assert parent.poll() is None
                time.sleep(0.05)
            (child,) = psutil.Process(parent.pid).children()
            for name, process in (("child", child), ("parent", parent)):
                if name in victims:
                    process.send_signal(number)
            errors = parent.communicate(timeout=60)[1]  # the child holds the pipe too
        finally:
            parent.kill()
    assert parent.returncode == code and said in errors and errors.count("\n") <= 1
