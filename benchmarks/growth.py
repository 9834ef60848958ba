"""How the cost of a whole run grows with the regions, and with the rows."""

import itertools
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import Cost, interleaved, print_ratios, timed_command
from benchmarks.large_table import EXPLORING, write_table

ROWS = (20_000, 200_000)
MODELS = {
    "dense": [],
    "additive": ["model=additive"],
    "wide_deep": ["model=wide_deep"],
    "module": ["model=module", "model.path=benchmarks.own_module:Network"],
}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        numbers = itertools.count()

        def run(*settings: str) -> Cost:
            out = f"out={scratch}/{next(numbers)}"
            return timed_command([sys.executable, "-m", "fedpriv", "run", *settings, out])

        unequal = ["dataset=adult", "dataset.skew=1", "mechanism.epsilon=1"]
        for title, settings in {
            "fused and without attacks": [*unequal, "trainer=fused", "attacks=[]"],
            "and the default trainer and attacks": unequal,
        }.items():
            runs = {
                f"{n} regions": partial(run, *settings, f"dataset.regions={n}") for n in (7, 70)
            }
            print_ratios(f"`adult` in unequal regions at ε = 1, {title}", interleaved(runs, 3))

        table = ["dataset=table", "dataset.target=quit", "dataset.region=region", *EXPLORING]
        for rows in ROWS:
            write_table(Path(scratch) / f"{rows}.csv", rows)
        print(f"\nFrom {ROWS[0]:,} rows to {ROWS[1]:,}, with the default attacks\n")
        print("| Model | CPU s | Times | Peak MB | Times |\n|---|---|---|---|---|")
        for name, model in MODELS.items():
            few, many = (run(*table, *model, f"dataset.path={scratch}/{n}.csv") for n in ROWS)
            pairs = (few.cpu, many.cpu), (few.peak_mb or 1, many.peak_mb or 1)
            cells = (f"{a:.0f} to {b:.0f} | {b / a:.1f}×" for a, b in pairs)
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
