"""A whole round on `wages`, with Flower's messages and saving."""

import itertools
import tempfile

import torch

from benchmarks import stock_opacus as stock
from benchmarks.harness import Cost, interleaved, print_ratios, timed
from fedpriv.app import engines
from fedpriv.cli.config import settings_from
from fedpriv.core.rows import Rows
from fedpriv.models.hardware import use_threads
from fedpriv.runs.create import create_run
from fedpriv.store import truth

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


if __name__ == "__main__":
    main()
