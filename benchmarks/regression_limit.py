"""What limits `update_regression` on a dense network of two classes, in a run's smallest region.

python -m benchmarks.regression_limit dataset=adult train.learning_rate=0.1

It compares the attack with one that is also told the models that local training passed through,
which no observer sees. It also says how much of the last layer's update follows from the first's.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import numpy as np

from fedpriv.app.simulated import region_stream
from fedpriv.attacks.layout import layer_matrices
from fedpriv.attacks.membership import update_regression
from fedpriv.attacks.membership.interface import Attacker
from fedpriv.attacks.membership.regression import system
from fedpriv.attacks.membership.score import auc_figures
from fedpriv.cli.config import settings_from
from fedpriv.core.arrays import Floats
from fedpriv.core.rows import RegionRows
from fedpriv.core.view import SeenRound, View
from fedpriv.models.registry import model_for
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import complete
from fedpriv.runs.measures.trial import draw_trial
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

SETTING = ("mechanism=none", "trainer=fused", "train.batch_size=64", "attacks=[]", "seed=21")
KNOTS = 27
JITTER = 0.15  # what is left of the path's wandering between two knots


def true_path(run: SavedRun, region: RegionRows, seen: SeenRound) -> Floats:
    """Train the round again on its own batches, and return models along the way."""
    model, mechanism = (
        model_for(run.recipe.architecture),
        mechanism_for(run.recipe.plan(region.name)),
    )
    stream = region_stream(run, region.name, seen.number, seen.queries[region.name])
    path = [seen.before]
    for batch in mechanism.draw(region.train, np.arange(len(region.train)), stream).split():
        total = model.step_sum(path[-1], region.train, batch, mechanism, False)
        path.append((path[-1] - mechanism.step_size * total).astype(np.float32))
    return np.array(path)[np.linspace(0, len(path) - 1, KNOTS).round().astype(int)]


def last_layer_explained(view: View, region: str) -> float:
    """Return the R² of predicting the last layer's updates from the first's.

    Gradient descent changes the squared lengths of a ReLU's incoming and outgoing weights alike.
    """
    architecture, real, predicted = view.recipe.architecture, [], []
    for seen in view.rounds:
        ends = seen.before.astype(float), seen.before + seen.updates[region].astype(float)
        (first, last), (first_after, last_after) = (layer_matrices(architecture, m) for m in ends)
        growth = np.square(first_after).sum(axis=1) - np.square(first).sum(axis=1)
        gap, gap_after = (np.diff(each[:, :-1], axis=0)[0] for each in (last, last_after))
        real.append(gap_after - gap)
        predicted.append(np.sign(gap_after) * np.sqrt((gap**2 + 2 * growth).clip(0)) - gap)
    return float(1 - np.square(np.subtract(real, predicted)).sum() / np.square(real).sum())


def main(arguments: Sequence[str]) -> None:
    words = {word.partition("=")[0]: word for word in (*SETTING, *arguments)}
    with tempfile.TemporaryDirectory() as folder:
        run = create_run(settings_from([*words.values(), f"out={Path(folder) / 'run'}"]))
        complete(run)
        region = min(truth.load_regions(run), key=lambda each: len(each.train))
        view, trial = observe(run, "server"), draw_trial([region], run.recipe.names, 1.0, 0)
        paths = {seen.number: true_path(run, region, seen) for seen in view.rounds}
    attacker = Attacker(trial.candidates, trial.population, run.settings.membership, run.settings)

    def auc() -> float:
        return auc_figures(update_regression.attack(view, attacker).scores, trial.member).auc

    def told(*given: object) -> dict[str, system.LocalPath]:
        return {region.name: system.LocalPath(paths[given[-1].number], 1.0, True)}

    print(f"{len(trial.member):,} records on the list. AUC: {auc():.3f}")
    # A rehearsal has other members, so it has no use for the true path.
    usual = mock.Mock(return_value=(update_regression._USUAL, 0.5))
    with (
        mock.patch.multiple(system, local_paths=told, _JITTER=JITTER),
        mock.patch.object(update_regression, "_rehearse", usual),
    ):
        print(f"Told the true path: {auc():.3f}")
    print(f"Last layer explained by the first: {last_layer_explained(view, region.name):.1%}")


if __name__ == "__main__":
    main(sys.argv[1:])
