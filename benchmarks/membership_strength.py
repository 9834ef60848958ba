"""How strong the membership attacks and the audit are.

python -m benchmarks.membership_strength regression dataset=adult mechanism=none --seeds 0 1
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fedpriv.cli.config import settings_from
from fedpriv.core.files import Json
from fedpriv.models.registry import model_for
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import complete
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

CASES = {
    "regression": (
        "attacks=[update_regression]",
        "membership.observers=[server]",
        "train.batch_size=64",
    ),
    "overfitted": (
        "attacks=[loss,gap,shadow,lira,rmia]",
        "membership.shadows=32",
        "mechanism=none",
        "dataset=adult",
        "dataset.rows=4000",
        "dataset.test_share=0.5",
        "dataset.regions=1",
        "train.batch_size=128",
        "train.learning_rate=0.3",
        "train.local_epochs=60",
    ),
    "audit": ("attacks=[canary]", "mechanism.epsilon=4"),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    given = parser.parse_intermixed_args(argv)
    words = ["trainer=fused", "baselines=false", *CASES[given.case], *given.settings]
    last = {word.partition("=")[0]: word for word in words}
    print(given.case, *given.settings)
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            out = Path(folder) / "run"
            run = create_run(settings_from([*last.values(), f"seed={seed}", f"out={out}"]))
            summary = complete(run).to_dict()
            print(
                f"  seed {seed}: accuracy {_training_accuracy(run):.3f} on members and "
                f"{summary['utility']['accuracy']:.3f} on others, "
                f"{time.process_time() - started:.0f} CPU s"
            )
            print(*_lines(summary["attacks"]), sep="\n", flush=True)


def _training_accuracy(run: SavedRun) -> float:
    model, architecture = observe(run, "model").final_model, run.recipe.architecture
    assert model is not None
    rows = [region.train for region in truth.load_regions(run)]
    right = [model_for(architecture).predict(model, each.x) == each.y for each in rows]
    return float(np.concatenate(right).mean())


def _lines(attacks: Json) -> Iterator[str]:
    for name, results in attacks.items():
        for result in results.get("observers", {None: results}).values():
            start = f"    {name} ({result['observer']}):"
            if "auc" not in result:
                yield f"{start} {result.get('skipped') or result['note']}"
                continue
            low, high = result["auc_interval"]
            found = result["tpr_at_1pct_fpr"]
            yield (
                f"{start} AUC {result['auc']:.3f} ({low:.3f} to {high:.3f}), "
                f"{'not measurable' if found is None else f'{found:.1%}'} at 1%, "
                f"ceiling {result['ties']['auc_ceiling']:.3f}"
            )


if __name__ == "__main__":
    main()
