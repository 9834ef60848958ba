"""How well the models predict the held-out rows. The simulator scores them exactly."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from fedpriv.core.arrays import Bools, Floats, Ints
from fedpriv.core.intervals import wilson
from fedpriv.core.metrics import MetricName
from fedpriv.core.result import Estimate, student_margin
from fedpriv.core.rows import Rows
from fedpriv.datasets.encoding import group_labels
from fedpriv.datasets.schema import Schema
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.classification import Classification
from fedpriv.models.tasks.task import Task, Weights
from fedpriv.runs.estimates import default_metric
from fedpriv.runs.results import GroupScores, Utility, UtilityByRound, UtilityScores
from fedpriv.runs.scores import predictor_of
from fedpriv.store import truth
from fedpriv.store.observers import global_models
from fedpriv.store.run import SavedRun

_BLOCKS = 10


def utility(run: SavedRun) -> Utility:
    """Return the final model's metrics: overall, by region and by group, and after each round."""
    regions = [truth.load_region(run, name) for name in truth.known_regions(run)]
    tested, task = [r for r in regions if len(r.test)], model_for(run.recipe.architecture).task
    rounds = global_models(run) if tested else []
    if not rounds:
        return Utility.of_metrics({}, metric=run.settings.metric or default_metric(task, None))
    predictor, test = predictor_of(run), Rows.concat([region.test for region in tested])
    final, cut = predictor.outputs(test.x), predictor.cut
    trained = Rows.concat([replace(r.train, x=r.train.x[:, :0]) for r in regions])
    constant = task.constant(trained.y, trained.weight)
    metric = run.settings.metric or default_metric(task, np.exp(constant))

    def scores(outputs: Floats, rows: Rows) -> UtilityScores:
        blind = task.evaluate(np.tile(constant, (len(rows), 1)), rows.y, rows.weight)
        found = task.evaluate(outputs, rows.y, rows.weight, cut)
        return UtilityScores.of_metrics(
            found, majority_accuracy=blind.get("accuracy"), constant=blind
        )

    parts = np.split(final, np.cumsum([len(region.test) for region in tested])[:-1])
    names: dict[str, MetricName] = {"accuracy": "accuracy", "f1": "f1"} if task.has_classes else {}
    names |= {} if metric in names else {"score": metric}
    curves: dict[str, list[float]] = {key: [] for key in names}
    for outputs in chain(predictor.model.outputs_of(rounds[:-1], test.x), [final]):
        for key, name in names.items():
            curves[key].append(task.score(name, outputs, test.y, test.weight, cut) or 0.0)
    found = Utility(
        **scores(final, test).given(),
        metric=metric,
        regions={r.name: scores(part, r.test) for r, part in zip(tested, parts, strict=True)},
        by_round=UtilityByRound.from_dict(curves),
    )
    if isinstance(task, Classification) and np.isfinite(final).all():
        found = found.replace(deciles=task.deciles(final, test.y, test.weight).tolist())
    found = found.replace(threshold=predictor.threshold) if task.width == 2 else found
    if weight := run.manifest.table_schema.weight:
        found = found.replace(weighted_by=weight.column)
    if test.groups is None:
        return found
    group_metric = metric if task.has_classes else "mae"
    groups: dict[str, dict[str, GroupScores]] = {}
    for column, label, rows in each_group(run.manifest.table_schema, test):
        own = _group(task, group_metric, final[rows], test.take(rows), cut)
        groups.setdefault(column, {})[label] = own
    everyone = _group(task, group_metric, final, test, cut)
    return found.replace(group_metric=group_metric, everyone=everyone, groups=groups)


def each_group(schema: Schema, rows: Rows) -> Iterator[tuple[str, str, Ints]]:
    """Yield the column, the label and the positions of each group that has rows."""
    for at, (column, labels) in enumerate(group_labels(schema).items()):
        assert rows.groups is not None
        for place in np.unique(rows.groups[:, at]).tolist():
            yield column, labels[place], np.flatnonzero(rows.groups[:, at] == place)


def jackknife(figure: Callable[[Bools], float | None], count: int) -> Estimate | None:
    """Return a figure of `count` rows with its 95% interval, by leaving out each tenth in turn."""
    block = np.arange(count) % (blocks := min(_BLOCKS, count))
    whole, *others = (figure(block != left_out) for left_out in range(-1, blocks))
    if whole is None or blocks < 2 or None in others:
        return None if whole is None else Estimate(whole)
    margin = student_margin(math.sqrt(np.var(np.array(others)) * (blocks - 1) * blocks), blocks)
    return Estimate(whole, whole - margin, whole + margin)


def scorer(
    task: Task, metric: MetricName, outputs: Floats, rows: Rows, cut: float
) -> Callable[[Bools | Ints], float | None]:
    """Return the metric as a function of which rows count."""
    y, weights = rows.y, rows.weight
    return lambda kept: task.score(
        metric, outputs[kept], y[kept], None if weights is None else weights[kept], cut
    )


def _group(task: Task, metric: MetricName, outputs: Floats, rows: Rows, cut: float) -> GroupScores:
    wrong, everyone = task.predict(outputs, cut) != rows.y, np.ones(len(rows), bool)
    if metric == "accuracy":
        found = GroupScores(rows=len(rows), score=_rate(~wrong, everyone, rows.weight))
    else:
        score = jackknife(scorer(task, metric, outputs, rows, cut), len(rows))
        found = GroupScores(rows=len(rows), score=score)
    if task.width != 2:
        return found
    false_alarms, misses = (_rate(wrong, rows.y == k, rows.weight) for k in (0, 1))
    return found.replace(positives=int(rows.y.sum()), false_alarms=false_alarms, misses=misses)


def _rate(hit: Bools, among: Bools, weights: Weights) -> Estimate | None:
    if not among.any():
        return None
    own = np.ones(among.sum()) if weights is None else weights[among].astype(np.float64)
    return wilson(float(np.average(hit[among], weights=own)), own.sum() ** 2 / (own @ own))
