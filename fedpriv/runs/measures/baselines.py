"""What federating gains, and what the noise costs: the run beside models that have no noise."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedpriv.core.arrays import Bools, Floats, Ints
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.progress import track
from fedpriv.core.result import Estimate
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.jobs.federations import Federation, one_table, train_federations
from fedpriv.jobs.planning import make_recipe
from fedpriv.models.registry import model_for, task_for
from fedpriv.models.tasks.regression import Regression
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
_ROWS_FOR_TREES, _MOST_ROWS, _MOST_CATEGORIES = 1000, 50_000, 255
_PENALTY = 2.0
_ROWS_FOR_A_MEAN = 10_000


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
    alone = [strong_model(task, blocks, r.train, r.test.x) for r in track(regions, "Each alone")]
    outputs = {"alone": np.concatenate(alone), "federated": predictor.outputs(test.x)}
    noisy, twin = run.settings.mechanism.adds_noise, []
    if len(known) == len(run.recipe.regions):
        pooled = Rows.concat([region.train for region in known])
        outputs["pooled"] = strong_model(task, blocks, pooled, test.x)
        twin = _without_noise(run, known, test.x) if noisy else []
    judge = _Judge(task, test, predictor.cut)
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
            overall_gain=judge.gain(utility.metric, ours, others, np.arange(len(test))),
            group_costs=costs,
        ),
    )


@dataclass(frozen=True)
class _Judge:
    task: Task
    test: Rows
    cut: float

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
            names = BaselineScores.model_fields
            return BaselineScores(
                **{way: self.score(metric, outputs.get(way), rows) for way in names}
            )

        everyone = np.arange(len(self.test))
        return Comparison(
            metric=metric or "accuracy",
            regions={name: ways(rows) for name, rows in places.items()},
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


def strong_model(task: Task, blocks: Sequence[Block], train: Rows, x: Floats) -> Floats:
    """Return the outputs for `x` of what a statistician would fit to `train`, with no privacy.

    That is a penalised linear model. With enough rows it is averaged with boosted trees.
    """
    from sklearn import ensemble, linear_model

    train = train.take(seeded_generator("strong model").permutation(len(train))[:_MOST_ROWS])
    y, outputs = train.y, np.tile(task.constant(train.y, train.weight), (len(x), 1))
    if y.min() == y.max():
        return outputs
    weights = None if train.weight is None else train.weight / train.weight.mean()
    numbers = [block.start for block in blocks if block.kind == "number"]
    scale = np.ones(x.shape[1], np.float32)
    scale[numbers] = 0.5 / np.maximum(train.x[:, numbers].std(axis=0), 0.02)
    kinds = [b.kind == "category" and len(b.categories) <= _MOST_CATEGORIES for b in blocks]
    trees = {"categorical_features": kinds, "early_stopping": False, "max_leaf_nodes": 16}
    trees |= {"max_iter": 50, "learning_rate": 0.15, "l2_regularization": 5.0, "random_state": 0}
    if task.has_classes:
        linear = linear_model.LogisticRegression(C=1 / _PENALTY, tol=1e-3)
        boosted = ensemble.HistGradientBoostingClassifier(**trees)
    else:
        linear = linear_model.Ridge(_PENALTY)
        boosted = ensemble.HistGradientBoostingRegressor(**trees)
    fits: list[tuple[Any, Callable[[Floats], Floats], float]]
    fits = [(linear, lambda each: (each - train.x.mean(axis=0)) * scale, 1.0)]
    if len(train) >= _ROWS_FOR_TREES:
        fits += [(boosted, lambda each: _as_codes(blocks, each), min(len(train) / 4000, 4))]
    found, asked = [], len(x)
    targets = y if task.has_classes else task.values(y)
    if _is_log(task):  # the training rows too, for the mean
        x = np.concatenate([x, train.x[:_ROWS_FOR_A_MEAN]])
        outputs = np.zeros((len(x), 1), np.float32)
    with warnings.catch_warnings(action="ignore"):  # that a fit stopped early
        for model, inputs, _ in fits:
            model.fit(inputs(train.x), targets, sample_weight=weights)
            found.append((model.predict_proba if task.has_classes else model.predict)(inputs(x)))
    mean = np.average(found, axis=0, weights=[weight for *_, weight in fits])
    outputs[:, np.unique(y) if task.has_classes else 0] = (
        np.log(mean + 1e-9) if task.has_classes else mean
    )
    return outputs[:asked] + _shift_to_the_mean(task, outputs[asked:], train)


def _is_log(task: Task) -> bool:
    return task.continuous is not None and task.continuous.log


def _shift_to_the_mean(task: Task, outputs: Floats, rows: Rows) -> np.float32:
    """Return what makes the outputs for the first of `rows` right on average.

    A fit on a log scale predicts the geometric mean, which lies below the mean.
    """
    if not (isinstance(task, Regression) and _is_log(task)):
        return np.float32(0)
    first = rows.take(np.arange(len(outputs)))
    wanted = np.average(task.in_own_units(first.y), weights=first.weight)
    shifts = np.linspace(0, 1, 101, dtype=np.float32)
    means = [
        np.average(task.in_own_units(task.predict(outputs + shift)), weights=first.weight)
        for shift in shifts
    ]
    return np.float32(np.interp(wanted, means, shifts))


def _as_codes(blocks: Sequence[Block], x: Floats) -> Floats:
    """Return a column for each feature: a category's place, or a number that may be NaN."""
    columns = []
    for block in blocks:
        own = x[:, block.start : block.stop]
        number = np.where(own[:, -1] * block.has_missing_flag > 0.5, np.nan, own[:, 0])
        columns.append(own.argmax(axis=1) if block.kind == "category" else number)
    return np.column_stack(columns).astype(np.float32)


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
    if _is_log(task):
        some = table.take(seeded_generator("mean").permutation(len(table))[:_ROWS_FOR_A_MEAN])
        (own,) = model.outputs_of(rounds[-1:], some.x)
        outputs[-1] = outputs[-1] + _shift_to_the_mean(task, own, some)
    return outputs
