"""The time and memory of `fedpriv synthesize` on an invented table of 50 columns."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fedpriv
from benchmarks.harness import timed_command

COLUMNS, ROWS = 50, 1_000_000


def invented(rows):
    """Each column follows two earlier ones. A third are numbers; the rest have 2 to 30 labels."""
    random, hidden, columns, features = np.random.default_rng(0), [], {}, []
    for at in range(COLUMNS - 1):
        value = random.standard_normal(rows, np.float32)
        for parent in random.choice(at, min(at, 2), replace=False):
            value += 0.7 * hidden[parent]
        hidden.append(value / value.std())
        name = f"c{at}"
        if at % 3:
            cuts = np.sort(random.normal(size=random.integers(1, 30)))
            labels = [f"label {number}" for number in range(len(cuts) + 1)]
            columns[name] = pd.Categorical.from_codes(np.searchsorted(cuts, hidden[-1]), labels)
            features.append({"name": name, "kind": "category", "categories": labels})
        else:
            columns[name] = np.exp(5 + hidden[-1], dtype=float).round()
            ranged = {"min": 0, "max": 50_000, "scale": "log", "whole": True}
            features.append({"name": name, "kind": "number", **ranged})
    columns["region"] = pd.Categorical.from_codes(random.integers(7, size=rows), list("ABCDEFG"))
    schema = {"inferred": False, "region": {"column": "region"}, "features": features}
    return pd.DataFrame(columns), schema


def main(rows=ROWS):
    with tempfile.TemporaryDirectory() as folder:
        frame, schema = invented(int(rows))
        fedpriv.Study.create(Path(folder) / "wide", frame, epsilon=1, schema=schema)
        del frame
        command = [str(Path(sys.executable).with_name("fedpriv")), "synthesize", "wide"]
        print("\n| | CPU s | Peak MB |\n|---|---|---|")
        for title, words in {
            "Asking, and writing CSV": ["rows.csv", "--epsilon", "1"],
            "Drawing again, as Parquet": ["more.parquet", "--seed", "1"],
        }.items():
            cost = timed_command([*command, *words], Path(folder))
            print(f"| {title} | {cost.cpu:.1f} | {cost.peak_mb:,.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
