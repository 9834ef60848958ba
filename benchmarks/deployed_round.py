"""A deployed round with seven nodes over TLS: fedpriv, and stock Flower with stock Opacus.

Both train the same network for one epoch on the bundled survey's regions. The first round, which
includes start-up, is left out. A round is a wait as much as work, so the clock is the wall's.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import safetensors.numpy

from benchmarks.harness import Cost, interleaved, print_ratios
from benchmarks.stock_deployment import stock_federation
from fedpriv.deploy.loopback import LoopbackFederation, running, survey_federation
from fedpriv.deploy.node.records import records
from fedpriv.privacy.policy import Policy

NODES, MEASURED_ROUNDS, TURNS = 7, 2, 2
_SETTINGS = [
    "mechanism.noise_multiplier=2",
    "mechanism.clip_norm=1",
    "train.batch_size=256",
    "train.learning_rate=0.1",
    "model.hidden=[64]",
    # One more than is measured, so that every process is still there at the last look.
    f"train.rounds={MEASURED_ROUNDS + 2}",
]

RoundsDone = Callable[[], int]


@contextlib.contextmanager
def fedpriv_federation(federation: LoopbackFederation) -> Iterator[RoundsDone]:
    with tempfile.TemporaryDirectory() as scratch, running(federation):
        submit = [sys.executable, "-m", "fedpriv", "deploy", "submit"]
        submit += [str(federation.coordinator.folder), *_SETTINGS, f"out={scratch}/run"]
        with subprocess.Popen(submit, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:

            def rounds_done() -> int:
                if run.poll():
                    raise subprocess.CalledProcessError(run.returncode, submit)
                return len(list(Path(scratch).glob("run/rounds/[0-9]*.safetensors"))) - 1

            try:
                yield rounds_done
            finally:
                run.terminate()


def cost_of_a_round(federation: contextlib.AbstractContextManager[RoundsDone]) -> Cost:
    """Memory is the summed proportional set of all processes, the coordinator's included."""
    with federation as rounds_done:
        while rounds_done() < 1:
            time.sleep(0.05)
        started, cpu, peak, next_look = time.perf_counter(), _cpu_so_far(), 0, 0.0
        while rounds_done() < 1 + MEASURED_ROUNDS:
            if time.perf_counter() > next_look:
                peak, next_look = max(peak, _memory()), time.perf_counter() + 3
            time.sleep(0.05)
        wall, cpu = time.perf_counter() - started, _cpu_so_far() - cpu
    return Cost(cpu / MEASURED_ROUNDS, wall / MEASURED_ROUNDS, peak / 2**20)


def _over_all_processes(measure: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += measure(process)
    return total


def _cpu_so_far() -> float:
    """Each process's own time, and that of the children that it has reaped."""
    return _over_all_processes(lambda process: sum(process.cpu_times()[:4]))


def _memory() -> int:
    return int(_over_all_processes(lambda process: process.memory_full_info().pss))


def main(turns: int = TURNS) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        federation = survey_federation(folder, NODES, Policy(epsilon=100.0))
        (folder / "tensors").mkdir()
        for number, kit in enumerate(federation.regions.values()):
            rows = records(kit).rows.train
            file = folder / "tensors" / f"{number}.safetensors"
            safetensors.numpy.save_file({"x": rows.x.copy(), "y": rows.y}, file)
        contenders = {
            "Stock Flower and Opacus": lambda: cost_of_a_round(
                stock_federation(federation, folder / "tensors", MEASURED_ROUNDS + 2)
            ),
            "fedpriv deploy": lambda: cost_of_a_round(fedpriv_federation(federation)),
        }
        costs = interleaved(contenders, turns)
    print_ratios(f"One deployed round, {NODES} nodes on one machine", costs, clock="wall")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
