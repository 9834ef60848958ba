"""What federating gains: each region's accuracy alone, federated and pooled."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.progress import track
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.training import FederationSettings
from fedpriv.core.stored import truth
from fedpriv.core.stored.observers import observe
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.encoding import Encoding
from fedpriv.models.model import Model
from fedpriv.models.planning import make_recipe
from fedpriv.models.registry import model_for, task_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.results import BaselineAccuracies, Baselines, WithoutNoise
from fedpriv.strategies.rounds import Federation, one_table, train_federations

NOTE = (
    "Only the federated model is the run's own, under its guarantee. The models beside it "
    "have no noise and are not kept; ε does not cover their accuracies."
)


class _Trained(NamedTuple):
    model: Model
    rounds: list[Floats]


def compare(run: SavedRun) -> Baselines:
    """Return the accuracies on each region's test rows, and over all of them.

    A region alone needs no noise, as nothing leaves it. Pooling is what the regions may not do:
    it shows how much there is to gain. Where this copy lacks some regions' rows, it is None.
    """
    regions = truth.load_regions(run)
    everyone = len(regions) == len(run.recipe.regions)
    final = observe(run, "model").final_model
    federated = None if final is None else _Trained(model_for(run.recipe.architecture), [final])
    pooled = _train_together(run, regions) if everyone else None
    scores = {
        region.name: BaselineAccuracies(
            alone=_accuracy(_train_together(run, [region]), region.test),
            federated=_accuracy(federated, region.test),
            pooled=_accuracy(pooled, region.test),
        )
        for region in track(regions, "Training each region alone")
    }
    sizes, overall = [len(region.test) for region in regions], {}
    for way in BaselineAccuracies.model_fields:
        values = [getattr(score, way) for score in scores.values()]
        overall[way] = None if None in values else float(np.average(values, weights=sizes))
    noisy = run.settings.mechanism.adds_noise
    return Baselines(
        regions=scores,
        overall=BaselineAccuracies(**overall),
        without_noise=_without_noise(run, regions) if noisy and everyone else None,
        noised={"alone": False, "federated": noisy, "pooled": False},
        note=NOTE,
    )


def _train_together(run: SavedRun, regions: Sequence[RegionRows]) -> _Trained:
    """Return the model of these regions' rows in one place."""
    rows = Rows.concat([region.train for region in regions])
    model, rounds = _train_plainly(run, {"all": rows}, FederationSettings())
    return _Trained(model, rounds[-1:])


def _without_noise(run: SavedRun, regions: Sequence[RegionRows]) -> WithoutNoise:
    """Score the same federation with no protection: the difference is what the noise cost."""
    federation = run.settings.federation.replace(weighting=run.recipe.weighting)
    trained = _train_plainly(run, {r.name: r.train for r in regions}, federation)
    curve = _accuracies(trained, Rows.concat([region.test for region in regions]))
    return WithoutNoise.from_dict({"accuracy": curve[-1], "by_round": curve})


def _train_plainly(
    run: SavedRun, parties: Mapping[str, Rows], federation: FederationSettings
) -> _Trained:
    """Return the weights of round 0 and onwards, from the run's training with no mechanism."""
    settings, schema, seed = run.settings, run.manifest.table_schema, run.settings.seed
    train = settings.train.replace(rounds=run.recipe.rounds)
    plain = settings.replace(
        mechanism={"name": "none"}, aggregation={}, federation=federation, train=train
    )
    sizes = {name: len(rows) for name, rows in parties.items()}
    recipe = make_recipe(plain, sizes, Encoding(schema).blocks, task_for(schema))
    model, (table, members) = model_for(recipe.architecture), one_table(parties)
    start = model.initial_weights(seeded_generator(seed, "initial model"))
    job = Federation(recipe, start, members, (seed, "baseline"))
    rounds = (seen.after for (seen,) in train_federations(table, [job], settings))
    return _Trained(model, [start, *rounds])


def _accuracy(trained: _Trained | None, test: Rows) -> float | None:
    return _accuracies(trained, test)[-1] if trained and len(test) else None


def _accuracies(trained: _Trained, test: Rows) -> list[float]:
    task, outputs = trained.model.task, trained.model.outputs_of(trained.rounds, test.x)
    return [task.metrics(task.statistics(each, test.y))["accuracy"] for each in outputs]
