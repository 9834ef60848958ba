"""The default run beside that of the first release, which is taken from the git history."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import interleaved, print_ratios, timed_command
from fedpriv.attacks.membership.result import Membership
from fedpriv.attacks.results import Inversion
from fedpriv.runs.summary import read_summary
from fedpriv.store.run import SavedRun

RELEASE = "35e6cd0"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        old, numbers = Path(scratch) / "release", itertools.count()
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ".", old], check=True)
        subprocess.run(["git", "checkout", "--quiet", RELEASE], cwd=old, check=True)
        build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        subprocess.run(build, cwd=old, check=True)

        def run() -> list[str]:  # `python -m` prefers the package in the working folder
            return [sys.executable, "-m", "fedpriv", "run", f"out={scratch}/{next(numbers)}"]

        contenders = {
            "The first release": lambda: timed_command(run(), old),
            "This checkout": lambda: timed_command(run()),
        }
        print_ratios("The default `fedpriv run`", interleaved(contenders, 5))
        first, now = (_strengths(Path(scratch) / number) for number in "01")
    print("\n| AUC, or the control's cells right | The first release | This checkout |")
    print("|---|---|---|")
    for name in now | first:
        print(f"| {name} | {first.get(name, '')} | {now.get(name, '')} |")


def _strengths(folder: Path) -> dict[str, str]:
    found = {}
    for name, result in read_summary(SavedRun.open(folder)).findings():
        if isinstance(result, Membership):
            found[f"`{name}`, {result.observer}"] = f"{result.auc:.3f}"
        elif isinstance(result, Inversion):
            found[f"`{name}`"] = f"{result.control_accuracy:.1%}"
    return found


if __name__ == "__main__":
    main()
