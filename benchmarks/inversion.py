"""What `inversion` costs at batch 32.

With the argument `accuracy`, what it rebuilds instead, and with `binned` from the binned models.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import interleaved, print_ratios, timed, timed_command
from fedpriv.attacks.reconstruction.matching import run_restarts, starts
from fedpriv.attacks.reconstruction.observation import observations
from fedpriv.attacks.reconstruction.problem import Problem
from fedpriv.cli.config import settings_from
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import attack, complete
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

# The setting of Vero et al., "TabLeak: Tabular Data Leakage in Federated Learning".
SETTING = "dataset=adult model.hidden=[100,100] mechanism=none train.local_steps=1 train.rounds=1"
SEEDS = (101, 102, 103)  # with 7 regions, 21 batches
ACCURACY_CASES = (
    *(f"train.batch_size={size}" for size in (1, 8, 16, 32, 64, 128)),
    "train.batch_size=32 inversion.known_rows=0",
    "train.batch_size=32 train.learning_rate=0.01",
    "train.batch_size=32 dataset=opinion",
    "train.batch_size=32 dataset=wages",
    "train.batch_size=32 mechanism=dp_sgd mechanism.epsilon=1",
)
# `additive` is attacked in its second step, and `wide_deep` in its first.
BINNED = "model=wide_deep model.hidden=null train.rounds=3 train.batch_size=16"
BINNED_CASES = (
    *(
        f"model={model} {words}"
        for model in ("wide_deep", "additive")
        for words in (
            "",
            "dataset=opinion",
            "dataset=wages",
            "mechanism=dp_sgd mechanism.epsilon=1",
        )
    ),
    "model=additive train.rounds=2",
    "train.batch_size=64",
)
SHOWN = ("cell_accuracy", "row_accuracy", "label_accuracy", "baseline_accuracy")


def trained(folder: Path, words: str) -> SavedRun:
    """Later words replace the setting's own."""
    every = f"{SETTING} attacks=[] baselines=false {words}".split()
    merged = {word.partition("=")[0]: word for word in every}
    run = create_run(settings_from([*merged.values(), f"out={folder}"]))
    complete(run)
    return run


def cost(folder: Path) -> None:
    run = trained(folder, f"train.batch_size=32 seed={SEEDS[0]}")
    settings, known = run.settings.inversion, truth.load_regions(run)[1].test
    problem = Problem(next(observations(observe(run, "server"), 1)), known)
    guesses = starts(problem, settings.restarts, None, np.random.default_rng(0))
    work = partial(run_restarts, problem, guesses, settings.iterations)
    contenders = {
        "one after another": lambda: timed(partial(work, at_once=1)),
        "as one batch": lambda: timed(work),
    }
    title = f"Inversion at batch 32: {settings.restarts} restarts"
    print_ratios(title, interleaved(contenders, repeats=3))
    whole = timed_command(
        [sys.executable, "-m", "fedpriv", "attack", str(run.path), "attacks=[inversion]"]
    )
    result = run.results()["inversion"]
    print(
        f"\n`fedpriv attack` with start-up: {whole.cpu / result['batches']:.1f} CPU s a batch, "
        f"{whole.peak_mb:.0f} MB, {result['cell_accuracy']:.1%} of cells right."
    )


def accuracy(folder: Path, cases: list[str], setting: str = "") -> None:
    print("| | Cells | Lowest seed | Whole rows | Labels | Baseline | CPU s a batch |")
    print("|---" * 7 + "|")
    for number, words in enumerate(cases):
        given = f"{setting} inversion.observer=server {words}"
        runs = [trained(folder / f"{number}-{seed}", f"{given} seed={seed}") for seed in SEEDS]
        wanted = [run.settings.replace(attacks=["inversion"]) for run in runs]
        cpu = sum(timed(partial(attack, *pair)).cpu for pair in zip(runs, wanted, strict=True))
        results = [run.results()["inversion"] for run in runs]
        batches = [result["batches"] for result in results]
        means = [np.average([result[key] for result in results], weights=batches) for key in SHOWN]
        means.insert(1, min(result["cell_accuracy"] for result in results))
        cells = " | ".join(f"{mean:.1%}" for mean in means)
        print(f"| `{words}` | {cells} | {cpu / sum(batches):.1f} |", flush=True)


def main(arguments: list[str]) -> None:
    """After `accuracy` or `binned`, each further argument is a case of the caller's own."""
    with tempfile.TemporaryDirectory() as folder:
        if arguments[:1] == ["accuracy"]:
            accuracy(Path(folder), arguments[1:] or list(ACCURACY_CASES))
        elif arguments[:1] == ["binned"]:
            accuracy(Path(folder), arguments[1:] or list(BINNED_CASES), BINNED)
        else:
            cost(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
