"""Time and memory to load and train a table, as it grows to two million rows.

Each size runs `fedpriv run` for two rounds, with no schema, on a file with semicolons and decimal
commas. The smallest size gives the fixed cost, which the figures per million rows leave out.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Cost, timed_command

SIZES = (10_000, 500_000, 1_000_000, 2_000_000)
_BLOCK = 100_000
EXPLORING = ("dataset.schema=inferred", "randomness=seeded")


def write_table(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    for start in range(0, rows, _BLOCK):
        count = min(_BLOCK, rows - start)
        age = rng.integers(18, 66, count)
        block = {
            "staff_id": np.arange(start, start + count),
            "region": rng.choice(list("ABCDEFG"), count),
            "unit": rng.choice([f"unit {letter}" for letter in "abcdefghijklmnopqrst"], count),
            "grade": rng.choice([*"ABCDEFGH", ""], count),
            "contract": rng.choice(["fixed", "open", "casual"], count),
            "age": age,
            "salary": rng.lognormal(10, 1, count).round(2),
            "hours": rng.normal(35, 5, count).round(1),
            "hired": np.datetime64("2000-01-01") + rng.integers(0, 9000, count),
            "quit": np.where(age + rng.normal(0, 8, count) > 45, "yes", "no"),
        }
        frame = pd.DataFrame(block)
        frame.to_csv(path, sep=";", decimal=",", index=False, mode="a", header=not start)


def measure(rows: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        write_table(path, rows)
        table = [f"dataset.path={path}", "dataset.target=quit", "dataset.region=region"]
        training = ["train.rounds=2", "trainer=fused", "attacks=[]", f"out={folder}/run"]
        run = [sys.executable, "-m", "fedpriv", "run", "dataset=table"]
        return timed_command([*run, *table, *training, *EXPLORING])


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Rows | CPU s | Peak MB | CPU s per million rows | MB per million rows |")
    print("|---|---|---|---|---|")
    fixed = measure(SIZES[0])
    print(f"| {SIZES[0]:,} | {fixed.cpu:.1f} | {fixed.peak_mb:.0f} | | |", flush=True)
    for rows in SIZES[1:]:
        cost, millions = measure(rows), (rows - SIZES[0]) / 1e6
        seconds = (cost.cpu - fixed.cpu) / millions
        memory = ((cost.peak_mb or 0) - (fixed.peak_mb or 0)) / millions
        figures = f"{cost.cpu:.1f} | {cost.peak_mb:.0f} | {seconds:.1f} | {memory:.0f}"
        print(f"| {rows:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
