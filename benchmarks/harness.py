"""Contenders take turns, several times over, so that a slow moment hits them all alike."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    cpu: float  # seconds
    wall: float
    peak_mb: float | None = None


def timed(work: Callable[[], object]) -> Cost:
    """The cost of `work` in this process."""
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return Cost(time.process_time() - cpu, time.perf_counter() - wall)


def timed_command(command: Sequence[str], folder: Path | None = None) -> Cost:
    """The cost of a command and all that it starts. Memory is their summed proportional set."""
    started, peak, next_look = time.perf_counter(), 0, 0.0
    cpu, before = dict[int, float](), sum(os.times()[2:4])
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            if time.perf_counter() >= next_look:
                peak, next_look = max(peak, _look(root, cpu)), time.perf_counter() + 0.2
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    # The system's count lacks processes that nobody waited for, and ours their last moments.
    seconds = max(sum(cpu.values()), sum(os.times()[2:4]) - before)
    return Cost(seconds, time.perf_counter() - started, peak / 2**20)


def _look(root: psutil.Process, cpu: dict[int, float]) -> int:
    memory = 0
    with contextlib.suppress(psutil.Error):
        for member in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                cpu[member.pid] = sum(member.cpu_times()[:2])
                memory += member.memory_full_info().pss
    return memory


def interleaved(
    contenders: Mapping[str, Callable[[], Cost]], repeats: int
) -> dict[str, list[Cost]]:
    costs: dict[str, list[Cost]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, measure in contenders.items():
            costs[name].append(measure())
    return costs


def median_ratio(costs: Sequence[Cost], others: Sequence[Cost], clock: str) -> str:
    """Return the median of the turns' ratios, with their range."""
    ratios = [getattr(a, clock) / getattr(b, clock) for a, b in zip(costs, others, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def print_ratios(title: str, costs: Mapping[str, Sequence[Cost]], clock: str = "cpu") -> None:
    """Each contender's speed over the first one's: the median ratio of the turns, and its range."""
    print(f"\n{title}\n")
    print(f"| | Speed, by {clock} time | Range | CPU s | Wall s | Peak MB |")
    print("|---|---|---|---|---|---|")
    baseline = next(iter(costs.values()))
    for name, turns in costs.items():
        pairs = zip(baseline, turns, strict=True)
        ratios = [getattr(base, clock) / getattr(turn, clock) for base, turn in pairs]
        peaks = [turn.peak_mb for turn in turns if turn.peak_mb is not None]
        cells = [
            name,
            f"{statistics.median(ratios):.3g}×",
            f"{min(ratios):.3g} to {max(ratios):.3g}",
            f"{statistics.median(turn.cpu for turn in turns):.3g}",
            f"{statistics.median(turn.wall for turn in turns):.3g}",
            f"{max(peaks):.0f}" if peaks else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
