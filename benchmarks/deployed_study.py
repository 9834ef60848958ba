"""A study on seven real nodes: how long a table and the recommended model take to come back.

The nodes hold the bundled survey's regions, have pinned one roster, and draw exact noise. They and
the server run on this machine, over TLS. Each command is timed by the wall's clock from its start
to its end, and begins when the nodes have been idle for a while, as a user would find them.

Polling is the time in which a message lies ready and its receiver has not yet looked for it. To
measure it, each command is run once more while the state of every thread of the command, the server
and the nodes is read 50 times a second. Where none is running, ready to run or waiting for the
disk, nothing but a pause between two looks is holding the command up. A pause of one process while
another works does not count.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks.harness import Cost
from fedpriv.deploy.kits.roster import pin_all
from fedpriv.deploy.loopback import running, survey_federation
from fedpriv.privacy.policy import Policy

NODES = 7
_IDLE_SECONDS = 5
_LOOK_SECONDS = 0.02
_BUDGET = 8.0
# A question that was asked before would be answered from the study's folder, so each is new.
# The last of each kind is the one whose threads are watched.
_TABLES = [
    ["table", "gender", column, "--epsilon", "0.5"]
    for column in ("college_degree", "race", "party", "ideology")
]
_MODELS = [["train", column, "--epsilon", "1"] for column in ("voted_trump", "college_degree")]


@contextlib.contextmanager
def _running(kit: Path, words: Sequence[str]) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-m", "fedpriv", words[0], str(kit), *words[1:]]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        yield process
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def cost_of(kit: Path, words: Sequence[str]) -> Cost:
    """Return a command's wall time, and the CPU time of it, the server and the nodes together."""
    time.sleep(_IDLE_SECONDS)
    cpu, started = _cpu_so_far(), time.perf_counter()
    with _running(kit, words):
        pass
    wall = time.perf_counter() - started
    return Cost(_cpu_so_far() - cpu, wall)


def seconds_asleep(kit: Path, words: Sequence[str]) -> float:
    """Return for how long, during a command, every thread of every process was asleep."""
    time.sleep(_IDLE_SECONDS)
    asleep = 0.0
    with _running(kit, words) as command:
        pids = [process.pid for process in psutil.Process().children(recursive=True)]
        looked = time.perf_counter()
        while command.poll() is None:
            time.sleep(_LOOK_SECONDS)
            earlier, looked = looked, time.perf_counter()
            if not any(map(_is_working, reversed(pids))):
                asleep += looked - earlier
    return asleep


def _is_working(pid: int) -> bool:
    for thread in Path(f"/proc/{pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # the thread has ended
            if thread.read_text().rpartition(")")[2].split()[0] in ("R", "D"):
                return True
    return False


def _cpu_so_far() -> float:
    """Return the time of the living processes that this one has started, and of the ended ones."""
    living = psutil.Process().children(recursive=True)
    return sum(sum(process.cpu_times()[:4]) for process in living) + sum(os.times()[2:4])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = scratch  # for the ledgers' second records
        federation = survey_federation(Path(scratch), NODES, Policy.proposed(_BUDGET))
        pin_all(federation.regions)
        kit = federation.coordinator.folder
        with running(federation):
            with _running(kit, ["study"]):  # waits for the nodes, and opens the study
                pass
            print(f"\nA study on {NODES} real nodes, all on one machine\n")
            print("| | Wall s | Range | Polling s | CPU s |\n|---|---|---|---|---|")
            for name, (*timed, watched) in {"A table": _TABLES, "A model": _MODELS}.items():
                costs = [cost_of(kit, words) for words in timed]
                walls = [cost.wall for cost in costs]
                cells = [
                    name,
                    f"{statistics.median(walls):.3g}",
                    f"{min(walls):.3g} to {max(walls):.3g}",
                    f"{seconds_asleep(kit, watched):.2g}",
                    f"{statistics.median(cost.cpu for cost in costs):.3g}",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
