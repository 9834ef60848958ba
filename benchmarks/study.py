"""A study of ten million rows, beside what pandas needs to read and group them.

Each contender is a process of its own, or two: `fedpriv study`, and then `fedpriv table`.
"""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.harness import Cost, interleaved, print_ratios, timed_command

REGIONS = ["North", "North East", "East", "South", "South West", "West", "Capital"]
CATEGORIES = {
    "gender": ["female", "male"],
    "grade": list("ABCDEFGH"),
    "unit": [f"unit {letter}" for letter in "abcdefghijklmnopqrst"],
    "contract": ["fixed", "open", "casual"],
    "quit": ["no", "yes"],
}
_BLOCK = 500_000


def write_table(path: Path, rows: int, decimals: int) -> None:
    rng = np.random.default_rng(0)
    for start in range(0, rows, _BLOCK):
        count = min(_BLOCK, rows - start)
        block = {"region": rng.choice(REGIONS, count)}
        block |= {name: rng.choice(values, count) for name, values in CATEGORIES.items()}
        block["age"] = rng.integers(18, 66, count)
        salary = rng.lognormal(10.7, 0.4, count).round(decimals)
        block["salary"] = salary if decimals else salary.astype(np.int64)
        pd.DataFrame(block).to_csv(path, index=False, mode="a", header=not start)


def write_schema(path: Path) -> None:
    features: list[dict[str, object]] = [
        {"name": name, "kind": "category", "categories": values}
        for name, values in CATEGORIES.items()
    ]
    features += [
        {"name": "age", "kind": "number", "min": 18, "max": 65, "whole": True},
        {"name": "salary", "kind": "number", "min": 5_000, "max": 300_000, "scale": "log"},
    ]
    schema = {"format": 1, "inferred": False, "region": {"column": "region"}, "features": features}
    path.write_text(yaml.safe_dump(schema))


def python(folder: Path, code: str) -> Cost:
    return timed_command([sys.executable, "-c", code], folder)


def fedpriv(folder: Path, words: str) -> Cost:
    return timed_command([sys.executable, "-m", "fedpriv", *words.split()], folder)


def study_and_table(folder: Path, data: str) -> Cost:
    shutil.rmtree(folder / "pay", ignore_errors=True)
    first = fedpriv(folder, f"study pay {data} --epsilon 3")
    second = fedpriv(folder, "table pay region grade --epsilon 0.5")
    peak = max(first.peak_mb or 0, second.peak_mb or 0)
    return Cost(first.cpu + second.cpu, first.wall + second.wall, peak)


def in_python(folder: Path, data: str) -> Cost:
    shutil.rmtree(folder / "pay", ignore_errors=True)
    create = f"fedpriv.Study.create('pay', {data}, epsilon=3, schema='schema.yaml')"
    ask = "table(['region', 'grade'], epsilon=0.5)"
    return python(folder, f"import fedpriv, pandas; {create}.{ask}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--decimals", type=int, default=0, help="of the salaries")
    parser.add_argument("--csv-only", action="store_true", help="no Parquet file or DataFrame")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "staff.csv", given.rows, given.decimals)
        write_schema(folder / "schema.yaml")
        commands, frame = partial(study_and_table, folder), "pandas.read_csv('staff.csv')"
        grouped = f"import pandas; {frame}.groupby(['region', 'grade']).size()"
        contenders = {
            "pandas": partial(python, folder, grouped),
            "Commands, with a schema": partial(commands, "staff.csv --schema schema.yaml"),
            "Commands, with a private draft": partial(commands, "staff.csv --region region"),
            "A later table": partial(fedpriv, folder, "table pay region unit --epsilon 0.5"),
            "Python, with a schema": partial(in_python, folder, "'staff.csv'"),
        }
        if not given.csv_only:
            python(folder, f"import pandas; {frame}.to_parquet('staff.parquet')")
            parquet = "staff.parquet --schema schema.yaml"
            contenders["Commands, from Parquet"] = partial(commands, parquet)
            contenders["Python, with pandas' read"] = partial(in_python, folder, frame)
        costs = interleaved(contenders, given.repeats)
    print_ratios(f"A study of {given.rows:,} rows, and a table by region and grade", costs)


if __name__ == "__main__":
    main()
