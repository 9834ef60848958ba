"""What federating gains: each region's accuracy alone, federated and pooled."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.progress import track
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.training import FederationSettings
from fedpriv.core.stored import truth
from fedpriv.core.stored.observers import observe
from fedpriv.core.stored.run import SavedRun
from fedpriv.models.planning import make_recipe
from fedpriv.models.registry import model_for
from fedpriv.runs.results import BaselineAccuracies, Baselines, WithoutNoise
from fedpriv.strategies.rounds import Federation, one_table, train_federations

NOTE = (
    "Only the federated model is the run's own, under its guarantee. The models beside it "
    "have no noise and are not kept; ε does not cover their accuracies."
)


def compare(run: SavedRun) -> Baselines:
    """Return the accuracies on each region's test rows, and over all of them.

    A region alone needs no noise, as nothing leaves it. Pooling is what the regions may not do:
    it shows how much there is to gain. Where this copy lacks some regions' rows, it is None.
    """
    regions = truth.load_regions(run)
    everyone = len(regions) == len(run.recipe.regions)
    federated = observe(run, "model").final_model
    pooled = _train_together(run, regions) if everyone else None
    scores = {
        region.name: BaselineAccuracies(
            alone=_accuracy(run, _train_together(run, [region]), region.test),
            federated=_accuracy(run, federated, region.test),
            pooled=_accuracy(run, pooled, region.test),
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


def _train_together(run: SavedRun, regions: Sequence[RegionRows]) -> Floats:
    """Return the model of these regions' rows in one place."""
    rows = Rows.concat([region.train for region in regions])
    return _train_plainly(run, {"all": rows}, FederationSettings())[-1]


def _without_noise(run: SavedRun, regions: Sequence[RegionRows]) -> WithoutNoise:
    """Score the same federation with no protection: the difference is what the noise cost."""
    models = _train_plainly(run, {r.name: r.train for r in regions}, run.settings.federation)
    test = Rows.concat([region.test for region in regions])
    curve = [_accuracy(run, weights, test) for weights in models]
    return WithoutNoise.from_dict({"accuracy": curve[-1], "by_round": curve})


def _train_plainly(
    run: SavedRun, parties: Mapping[str, Rows], federation: FederationSettings
) -> list[Floats]:
    """Return the weights of round 0 and onwards, from the run's training with no mechanism."""
    model, seed = model_for(run.recipe.architecture), run.settings.seed
    plain = run.settings.replace(mechanism={"name": "none"}, aggregation={}, federation=federation)
    sizes = {name: len(rows) for name, rows in parties.items()}
    recipe = make_recipe(plain, sizes, model.architecture.inputs, model.task)
    (table, members), start = one_table(parties), run.round(0).model
    assert start is not None  # round 0 is never encrypted
    job = Federation(recipe, start, members, (seed, "baseline"))
    return [start, *(seen.after for (seen,) in train_federations(table, [job], run.settings))]


def _accuracy(run: SavedRun, weights: Floats | None, test: Rows) -> float | None:
    if weights is None or not len(test):
        return None
    model = model_for(run.recipe.architecture)
    statistics = model.task.statistics(model.outputs(weights, test.x), test.y)
    return model.task.metrics(statistics)["accuracy"]
