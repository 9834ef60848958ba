"""What a newcomer waits for: a study's first table, and `make run` and `make test` in a clone."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Cost, timed_command
from benchmarks.large_table import write_table

ROWS, TURNS = 60_000, 5
_CHECKOUT = Path(__file__).resolve().parent.parent


def table(folder: Path) -> list[Cost]:
    """Each turn asks a new study, as a question that was asked before is only looked up."""
    fedpriv, costs = [sys.executable, "-m", "fedpriv"], []
    write_table(folder / "staff.csv", ROWS)
    create = ["staff.csv", "--region=region", "--drop=staff_id", "--epsilon=3"]
    ask = ["region", "grade", "--epsilon=1"]
    for study in map(str, range(TURNS)):
        timed_command([*fedpriv, "study", study, *create], folder)
        costs.append(timed_command([*fedpriv, "table", study, *ask], folder))
    return costs


def make(target: str, folder: Path) -> list[Cost]:
    """The clone has the last commit. The first target installs into it, from pip's own index."""
    if not (clone := folder / "clone").exists():
        subprocess.run(["git", "clone", "--quiet", str(_CHECKOUT), str(clone)], check=True)
    return [timed_command(["make", target], clone)]


STEPS = {
    "table": (f"`fedpriv table` on {ROWS:,} rows, with start-up", 3, table),
    "run": ("`make run`, with its install", 180, lambda folder: make("run", folder)),
    "test": (
        "`make test`, with the install of its tools",
        600,
        lambda folder: make("test", folder),
    ),
}


def main(*names: str) -> None:
    print("\n| | Wall s | Range | Aim |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for title, aim, measure in (STEPS[name] for name in names or STEPS):
            times = [cost.wall for cost in measure(Path(scratch))]
            spread = f"{min(times):.3g} to {max(times):.3g}" * (len(times) > 1)
            print(f"| {title} | {statistics.median(times):.3g} | {spread} | {aim} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
