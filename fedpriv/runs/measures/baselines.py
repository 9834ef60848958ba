"""What federating gains, and what the noise costs: the run beside models that have no noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Bools, Floats, Ints
from fedpriv.core.metrics import METRICS, MetricName, loss_of
from fedpriv.core.progress import track
from fedpriv.core.result import Estimate
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.jobs.federations import Federation, one_table, train_federations
from fedpriv.jobs.planning import make_recipe
from fedpriv.models.own import Way
from fedpriv.models.own.choice import candidates
from fedpriv.models.own.fit import ROWS_FOR_A_MEAN, is_log, shift_to_the_mean, strong_model
from fedpriv.models.prediction import Predictor
from fedpriv.models.registry import model_for, task_for
from fedpriv.models.tasks.task import Task
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.measures.utility import each_group, jackknife, scorer
from fedpriv.runs.results import Baselines, BaselineScores, Comparison, Utility, WithoutNoise
from fedpriv.runs.scores import predictor_of
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

NOTE = (
    "Only the federated model is the run's own, under its guarantee. The models beside it "
    "have no noise and are not kept; ε does not cover their scores."
)
_SCORED = ("alone", "federated", "pooled", "refined", "own")


def compare(run: SavedRun, utility: Utility) -> Baselines | None:
    """Return the scores on each region's test rows, and over all of them. None without any.

    A region alone needs no noise, as nothing leaves it. Pooling is what the regions may not do:
    it shows how much there is to gain. Where this copy lacks some regions' rows, it is None.
    """
    known, schema = truth.load_regions(run), run.manifest.table_schema
    regions = [region for region in known if len(region.test) and len(region.train)]
    if not regions or observe(run, "model").final_model is None:
        return None
    task, blocks, predictor = task_for(schema), Encoding(schema).blocks, predictor_of(run)
    test, places = one_table({region.name: region.test for region in regions})
    outputs, chosen = _own_models(blocks, predictor, regions)
    noisy, twin = run.settings.mechanism.adds_noise, []
    if len(known) == len(run.recipe.regions):
        pooled = Rows.concat([region.train for region in known])
        outputs["pooled"] = strong_model(task, _with_region(blocks, pooled), pooled, test.x)
        twin = _without_noise(run, known, test.x) if noisy else []
    judge = _Judge(task, test, predictor.cut, chosen, loss_of(utility.metric))
    everyone = np.arange(len(test))
    accuracies = judge.comparison("accuracy" if task.has_classes else None, outputs, places, twin)
    judged = judge.comparison(utility.metric, outputs, places, twin)
    ours, others, costs = outputs["federated"], outputs["alone"], dict[str, dict[str, Estimate]]()
    for column, label, rows in each_group(schema, test) if twin else ():
        if cost := judge.gain(utility.group_metric, twin[-1], ours, rows):
            costs.setdefault(column, {})[label] = cost
    gains = {name: judge.gain(utility.metric, ours, others, rows) for name, rows in places.items()}
    curve = accuracies.without_noise
    return Baselines(
        regions=accuracies.regions,
        overall=accuracies.overall,
        without_noise=WithoutNoise(accuracy=curve[-1], by_round=curve) if curve else None,
        noised={"alone": False, "federated": noisy, "pooled": False},
        note=NOTE,
        by_metric=judged.replace(
            gains={name: gain for name, gain in gains.items() if gain},
            overall_gain=judge.gain(utility.metric, ours, others, everyone),
            own_gain=judge.gain(utility.metric, outputs["own"], others, everyone),
            group_costs=costs,
        ),
    )


def _own_models(
    blocks: Sequence[Block], predictor: Predictor, regions: Sequence[RegionRows]
) -> tuple[dict[str, Floats], dict[str, Way]]:
    """Return each way's outputs for all the regions' test rows, and each region's choice."""
    parts, chosen = [], {}
    for region in track(regions, "Each region's own model"):
        found = candidates(blocks, predictor, region.train)
        outputs, chosen[region.name] = found.outputs(predictor, region.test.x), found.chosen
        own = outputs[found.chosen]
        parts.append((outputs["alone"], outputs["shared"], outputs.get("refined", own), own))
    joined = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(("alone", "federated", "refined", "own"), joined, strict=True)), chosen


def _with_region(blocks: Sequence[Block], rows: Rows) -> Sequence[Block]:
    """Return the features, and the region as one more if the run's model is told it."""
    start, stop = blocks[-1].stop, rows.x.shape[1]
    return [*blocks, Block("", "category", start, stop)] if stop > start else blocks


@dataclass(frozen=True)
class _Judge:
    task: Task
    test: Rows
    cut: float
    chosen: Mapping[str, Way]  # by region
    loss: MetricName

    def score(self, metric: MetricName | None, outputs: Floats | None, rows: Ints) -> float | None:
        if metric is None or outputs is None:
            return None
        return scorer(self.task, metric, outputs, self.test, self.cut)(rows)

    def comparison(
        self,
        metric: MetricName | None,
        outputs: dict[str, Floats],
        places: dict[str, Ints],
        twin: Sequence[Floats],
    ) -> Comparison:
        def ways(rows: Ints) -> BaselineScores:
            scores = {way: self.score(metric, outputs.get(way), rows) for way in _SCORED}
            losses = {way: self.score(self.loss, outputs.get(way), rows) for way in _SCORED}
            return BaselineScores.from_dict({**scores, "losses": losses})

        everyone = np.arange(len(self.test))
        return Comparison(
            metric=metric or "accuracy",
            regions={
                name: ways(rows).replace(chosen=self.chosen[name]) for name, rows in places.items()
            },
            overall=ways(everyone),
            without_noise=tuple(self.score(metric, each, everyone) or 0 for each in twin if metric),
        )

    def gain(
        self, metric: MetricName, first: Floats, second: Floats, rows: Ints
    ) -> Estimate | None:
        """Return how much better `first` is on the same rows."""

        def difference(kept: Bools) -> float | None:
            one, other = (self.score(metric, each, rows[kept]) for each in (first, second))
            return None if one is None or other is None else METRICS[metric].sign * (one - other)

        return jackknife(difference, len(rows))


def _without_noise(run: SavedRun, regions: Sequence[RegionRows], x: Floats) -> list[Floats]:
    """Return the outputs after each round of the same federation with no protection.

    A binned model's rate and rounds suit clipped gradients, so they are chosen afresh.
    """
    settings, schema, seed = run.settings, run.manifest.table_schema, run.settings.seed
    train = settings.train.replace(rounds=run.recipe.rounds, class_weights=None)
    if settings.model.is_binned:
        train = train.replace(rounds=None, learning_rate=None)
    plain = settings.replace(
        mechanism={"name": "none"},
        aggregation={},
        federation=settings.federation.replace(weighting=run.recipe.weighting),
        train=train,
    )
    table, members = one_table({region.name: region.train for region in regions})
    sizes = {plan.name: plan.rows for plan in run.recipe.regions}
    blocks, told_apart = Encoding(schema).blocks, run.recipe.architecture.regions
    recipe = make_recipe(plain, sizes, blocks, task_for(schema), regions=told_apart)
    model = model_for(recipe.architecture)
    start = model.initial_weights(seeded_generator(seed, "initial model"))
    job = Federation(recipe, start, members, (seed, "baseline"))
    rounds = [seen.after for (seen,) in train_federations(table, [job], settings)]
    outputs, task = list(model.outputs_of([start, *rounds], x)), task_for(schema)
    if is_log(task):
        some = table.take(seeded_generator("mean").permutation(len(table))[:ROWS_FOR_A_MEAN])
        (own,) = model.outputs_of(rounds[-1:], some.x)
        outputs[-1] = outputs[-1] + np.float32(shift_to_the_mean(task, own, some))
    return outputs
