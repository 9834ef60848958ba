"""30 rounds on `wages` from the command line, beside a plain Flower simulation with Opacus.

The table is given once as a user's own file. By default, that run has secure noise, and first
drafts the schema and counts the regions privately. The other run is on the bundled table, seeded.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import pandas as pd
from safetensors.numpy import save_file

from benchmarks.harness import interleaved, print_ratios, timed_command
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets import bundled
from fedpriv.datasets.load import load

LIBRARIES = "hydra, pandas, fedpriv.app.client, dp_accounting, sklearn.metrics, matplotlib.figure"


def main(turns: int = 3) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        regions = Path(scratch) / "regions"
        regions.mkdir()
        for number, region in enumerate(load(DatasetSettings(name="wages"), 0).regions):
            save_file({"x": region.train.x, "y": region.train.y}, regions / f"{number}.safetensors")
        folders = (f"out={scratch}/{number}" for number in itertools.count())
        stock = [sys.executable, "-m", "benchmarks.stock_flower", str(regions), "30"]
        ours = [sys.executable, "-m", "fedpriv", "run", "trainer=fused", "device=cpu"]
        ours += ["attacks=[]", "train.batch_size=256", "train.rounds=30"]
        file = Path(scratch) / "wages.csv"
        pd.read_csv(bundled.table_path("wages")).drop(columns="state").to_csv(file, index=False)
        own = [*ours, "dataset=table", f"dataset.path={file}", "dataset.region=region"]
        own += ["dataset.target=wages_over_50k"]
        seeded = [*ours, "dataset=wages"]
        # With the collector and the clean-up at exit out of the way, as in the command itself.
        script = f"import gc, os; gc.disable(); import {LIBRARIES}; os._exit(0)"
        imports = [sys.executable, "-c", script]
        contenders = {
            "Flower on Ray, with Opacus": lambda: timed_command(stock),
            "fedpriv, on a user's own file": lambda: timed_command([*own, next(folders)]),
            "fedpriv, seeded": lambda: timed_command([*seeded, next(folders)]),
            "Importing its libraries, and no more": lambda: timed_command(imports),
        }
        print_ratios("A whole run of 30 rounds on `wages`", interleaved(contenders, turns), "wall")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
