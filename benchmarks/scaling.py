"""What each command of a study costs with ten times the rows, columns, categories or regions.

Each command is a process of its own, on a made-up table with no schema, so with secure noise and
every default. Start-up is included. Memory is the largest resident set that the system saw.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Cost


@dataclass(frozen=True)
class Shape:
    rows: int = 50_000
    columns: int = 4  # half numbers and half categories, beside the region and the target
    categories: int = 4  # of each such column, and so the target's classes
    regions: int = 7


BASE = Shape()
SHAPES = {"Base": BASE} | {
    f"10× the {name}": replace(BASE, **{name: 10 * size}) for name, size in vars(BASE).items()
}
WIDE = Shape(rows=20_000, columns=300)
COMMANDS = {
    "study": "study pay table.csv --region region --epsilon 8",
    "check": "check pay",
    "table": "table pay region label0 --mean number0 --epsilon 1",
    "regress": "regress pay 'number1 ~ number0 + label0 + region' --epsilon 2",
    "train": "train pay outcome --epsilon 2",
    "synthesize": "synthesize pay rows.csv --epsilon 2",
    "release": "release pay public",
    "predict": "predict public table.csv --out predictions.csv",
}


def write_table(path: Path, shape: Shape) -> None:
    """Write a table whose columns all depend on one hidden level, as the target does."""
    rng = np.random.default_rng(0)
    level = rng.normal(size=shape.rows)

    def labels(word: str) -> pd.Categorical:
        noisy = level + rng.normal(size=shape.rows)
        return pd.qcut(noisy, shape.categories, [f"{word} {n}" for n in range(shape.categories)])

    table = {"region": rng.choice([f"office {n}" for n in range(shape.regions)], shape.rows)}
    for number in range(shape.columns // 2):
        table[f"number{number}"] = (50 + 5 * level + rng.normal(0, 8, shape.rows)).round(1)
        table[f"label{number}"] = labels("kind")
    pd.DataFrame(table | {"outcome": labels("class")}).to_csv(path, index=False)


def new_folder(parent: Path, shape: Shape) -> Path:
    """Return a folder with table.csv. Commands inherit our peak, so another process writes it."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    with ProcessPoolExecutor(1) as other:
        other.submit(write_table, folder / "table.csv", shape).result()
    return folder


def fedpriv(folder: Path, words: str) -> Cost:
    command, started = (
        [sys.executable, "-P", "-m", "fedpriv", *shlex.split(words)],
        time.perf_counter(),
    )
    with (folder / "printed.txt").open("w+") as printed:
        own = os.environ | {"XDG_STATE_HOME": str(folder)}  # where a draft is put on record
        process = subprocess.Popen(command, cwd=folder, env=own, stdout=printed, stderr=printed)
        _, process.returncode, used = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"fedpriv {words} failed:\n{(folder / 'printed.txt').read_text()}")
    return Cost(used.ru_utime + used.ru_stime, time.perf_counter() - started, used.ru_maxrss / 1024)


def cell(cost: Cost, base: Cost) -> str:
    if cost is base:
        return f"{cost.cpu:.1f} s, {cost.peak_mb:.0f} MB"
    return (
        f"{cost.cpu:.1f} s ({cost.cpu / base.cpu:.1f}×), "
        f"{cost.peak_mb:.0f} MB ({cost.peak_mb / base.peak_mb:.1f}×)"
    )


def print_growth(scratch: Path) -> None:
    costs = {}
    for name, shape in SHAPES.items():
        folder = new_folder(scratch, shape)
        costs[name] = {command: fedpriv(folder, words) for command, words in COMMANDS.items()}
    sizes = ", ".join(f"{size:,} {name}" for name, size in vars(BASE).items())
    print(f"\nCPU time and peak memory of a study's commands. The base has {sizes}\n")
    print(f"| Command | {' | '.join(SHAPES)} |\n|---|{'---|' * len(SHAPES)}")
    for command in COMMANDS:
        cells = (cell(own[command], costs["Base"][command]) for own in costs.values())
        print(f"| `{command}` | {' | '.join(cells)} |", flush=True)


def print_predicting(scratch: Path) -> None:
    folder = new_folder(scratch, WIDE)
    briefly = f"{COMMANDS['train']} train.rounds=2"  # the model is as large after any number
    for words in (COMMANDS["study"], briefly, COMMANDS["release"]):
        fedpriv(folder, words)
    (run,) = (each.parent for each in folder.glob("pay/questions/*/model.safetensors"))
    from_run = fedpriv(folder, f"predict {run} table.csv --out from_run.csv")
    from_release = fedpriv(folder, COMMANDS["predict"])
    print(f"\nPredicting {WIDE.rows:,} rows of {WIDE.columns} columns\n")
    print("| From the run | From its release |\n|---|---|")
    print(f"| {cell(from_run, from_run)} | {cell(from_release, from_run)} |", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_growth(Path(scratch))
        print_predicting(Path(scratch))


if __name__ == "__main__":
    main()
