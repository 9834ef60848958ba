"""What training takes on `wages`: the fused dense network against the binned models."""

import tempfile
from functools import partial

from benchmarks.harness import Cost, interleaved, print_ratios, timed
from fedpriv.app import engines
from fedpriv.cli.config import settings_from
from fedpriv.runs.create import create_run

COMMON = ("dataset=wages", "mechanism.epsilon=1", "trainer=fused", "attacks=[]")
CASES = {
    "dense, dp_sgd": (),
    "additive, distributed": ("model=additive", "mechanism=distributed"),
    "auto, distributed": ("model=auto", "mechanism=distributed"),
}


def training_cost(words: tuple[str, ...]) -> Cost:
    """Of all rounds, with their messages, masks and files."""
    with tempfile.TemporaryDirectory() as folder:
        run = create_run(settings_from([*COMMON, *words, f"out={folder}"]))
        return timed(partial(engines.train, run))


if __name__ == "__main__":
    training_cost(("train.rounds=1",))  # imports, so that no contender pays for them
    contenders = {name: partial(training_cost, words) for name, words in CASES.items()}
    print_ratios("Training on wages", interleaved(contenders, 3))
