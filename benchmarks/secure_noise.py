"""What noise that nobody can repeat costs: the recommended run, secure against seeded."""

import itertools
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.harness import Cost, interleaved, median_ratio, timed_command
from fedpriv.datasets import bundled

CATEGORIES, TURNS = 2000, 3
_RECOMMENDED = ["mechanism=distributed", "model=auto", "mechanism.epsilon=1", "attacks=[]"]


def adult_with_many_categories(folder: Path) -> list[str]:
    """Write `adult` with a made-up column whose k-th value is k times rarer than its first."""
    table, schema = pd.read_csv(bundled.table_path("adult")), bundled.schema_path("adult")
    names, chances = [f"c{k}" for k in range(CATEGORIES)], 1 / np.arange(1, CATEGORIES + 1)
    table["code"] = np.random.default_rng(0).choice(names, len(table), p=chances / chances.sum())
    table.to_csv(folder / "wide.csv", index=False)
    declared = yaml.safe_load(schema.read_text())
    declared["features"].append({"name": "code", "kind": "category", "categories": names})
    (folder / "wide.yaml").write_text(yaml.safe_dump(declared))
    return [
        "dataset=table",
        f"dataset.path={folder}/wide.csv",
        f"dataset.schema={folder}/wide.yaml",
    ]


def main(turns: int = TURNS) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        numbers = itertools.count()

        def run(*settings: str) -> Cost:
            command = [sys.executable, "-m", "fedpriv", "run", *_RECOMMENDED, *settings]
            return timed_command([*command, f"out={scratch}/{next(numbers)}"])

        tables = {
            "`adult`, 7 regions": ["dataset=adult"],
            "`adult`, 70 regions": ["dataset=adult", "dataset.regions=70"],
            f"With {CATEGORIES:,} categories": adult_with_many_categories(Path(scratch)),
        }
        print("\nThe recommended run with secure noise, against the same with seeded noise\n")
        print("| | Times the CPU time | Times the wall time | CPU s |\n|---|---|---|---|")
        for name, table in tables.items():
            kinds = {k: partial(run, *table, f"randomness={k}") for k in ("seeded", "secure")}
            seeded, secure = interleaved(kinds, turns).values()
            cpu, wall = (median_ratio(secure, seeded, clock) for clock in ("cpu", "wall"))
            seconds = (np.median([turn.cpu for turn in each]) for each in (seeded, secure))
            print(f"| {name} | {cpu} | {wall} | {' and '.join(f'{s:.1f}' for s in seconds)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
