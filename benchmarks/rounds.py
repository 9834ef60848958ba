"""A whole round on `wages`, with Flower's messages and saving, and how its cost grows."""

import itertools
import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch

from benchmarks import stock_opacus as stock
from benchmarks.harness import Cost, interleaved, print_ratios, timed, timed_command
from fedpriv.app import engines
from fedpriv.cli.config import settings_from
from fedpriv.core.rows import Rows
from fedpriv.core.stored import truth
from fedpriv.datasets import bundled
from fedpriv.models.hardware import use_threads
from fedpriv.runs.create import create_run

ROUNDS = 30
FUSED = ["trainer=fused", "device=cpu", "attacks=[]", f"train.batch_size={stock.BATCH}"]


def main() -> None:
    use_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folders = (f"out={scratch}/{number}" for number in itertools.count())
        first = create_run(settings_from(["dataset=wages", *FUSED, next(folders)]))
        rows = Rows.concat([region.train for region in truth.load_regions(first)])
        x, y = torch.from_numpy(rows.x), torch.from_numpy(rows.y)

        def stock_epoch() -> Cost:
            return timed(lambda: stock.stock_epoch(stock.network(x.shape[1]), x, y))

        def our_round() -> Cost:
            run = create_run(settings_from(["dataset=wages", *FUSED, next(folders)]))
            cost = timed(lambda: engines.train(run))
            return Cost(cost.cpu / ROUNDS, cost.wall / ROUNDS)

        stock_epoch(), engines.train(first)  # warms up
        contenders = {"A bare stock Opacus epoch": stock_epoch, "A whole fused round": our_round}
        print_ratios(f"One round on `wages`, {len(rows):,} rows", interleaved(contenders, 5))

        def whole_run(table: list[str]) -> Cost:
            command = [sys.executable, "-m", "fedpriv", "run", *table, *FUSED, next(folders)]
            return timed_command(command)

        tables = {
            "`wages`": _table(Path(scratch), copies=1, split=1),
            "Ten times the rows": _table(Path(scratch), copies=10, split=1),
            "70 regions, the same rows": _table(Path(scratch), copies=1, split=10),
            "70 regions, ten times the rows": _table(Path(scratch), copies=10, split=10),
        }
        runs = {name: lambda table=table: whole_run(table) for name, table in tables.items()}
        print_ratios("A whole run as the table grows (linear is 0.1×)", interleaved(runs, 1))


def _table(folder: Path, copies: int, split: int) -> list[str]:
    """Settings for `wages` repeated `copies` times, with each region cut into `split`."""
    frame = pd.concat([pd.read_csv(bundled.table_path("wages"))] * copies, ignore_index=True)
    frame["region"] += pd.Series(frame.index % split).astype(str)
    path = folder / f"wages-{copies}-{split}.parquet"
    frame.drop(columns="state").to_parquet(path)
    target = f"dataset.target={frame.columns[-1]}"
    return ["dataset=table", f"dataset.path={path}", target, "dataset.region=region"]


if __name__ == "__main__":
    main()
