"""30 rounds on `wages` from the command line, beside a plain Flower simulation with Opacus."""

import itertools
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import save_file

from benchmarks.harness import interleaved, print_ratios, timed_command
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.load import load

LIBRARIES = "hydra, pandas, fedpriv.app.client, dp_accounting, sklearn.metrics, matplotlib.figure"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        regions = Path(scratch) / "regions"
        regions.mkdir()
        for number, region in enumerate(load(DatasetSettings(name="wages"), 0).regions):
            save_file({"x": region.train.x, "y": region.train.y}, regions / f"{number}.safetensors")
        folders = (f"out={scratch}/{number}" for number in itertools.count())
        stock = [sys.executable, "-m", "benchmarks.stock_flower", str(regions), "30"]
        ours = [sys.executable, "-m", "fedpriv", "run", "dataset=wages", "trainer=fused"]
        ours += ["device=cpu", "attacks=[]", "train.batch_size=256", "train.rounds=30"]
        # With the collector and the clean-up at exit out of the way, as in the command itself.
        script = f"import gc, os; gc.disable(); import {LIBRARIES}; os._exit(0)"
        imports = [sys.executable, "-c", script]
        contenders = {
            "Flower on Ray, with Opacus": lambda: timed_command(stock),
            "`fedpriv run trainer=fused`": lambda: timed_command([*ours, next(folders)]),
            "Importing its libraries, and no more": lambda: timed_command(imports),
        }
        print_ratios("A whole run of 30 rounds on `wages`", interleaved(contenders, 5), "wall")


if __name__ == "__main__":
    main()
