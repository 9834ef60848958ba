"""A run's scores as its noisy tables give them, with margins. ε covers every figure."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.intervals import wilson
from fedpriv.core.metrics import MetricName
from fedpriv.core.result import Estimate
from fedpriv.datasets.encoding import group_labels
from fedpriv.jobs.scoring import NoisyScores, Table
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.calibration import ScoreBins
from fedpriv.models.tasks.regression import Regression
from fedpriv.models.tasks.task import Metrics, Task, occupied
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.results import GroupScores, Utility
from fedpriv.runs.scores import stored_scores
from fedpriv.store.run import SavedRun

Name = TypeVar("Name")
Noised = Callable[[Doubles, float], Doubles]

_RARE = 0.1  # of the rows, outside the commonest class
_MARGIN_DRAWS = 60
_BANDING = 0.07  # of an error's size: errors are counted in bands, and the rarest are lost
_CLEAR_GROUP = 5  # standard deviations of the noise, that a group's rows must pass to be scored


def default_metric(task: Task, shares: Floats | Doubles | None) -> MetricName:
    """Return the metric that suits classes of these shares. Accuracy misses a rare class."""
    if not task.has_classes:
        return "r2"
    if shares is None or shares.max() < 1 - _RARE:
        return "accuracy"
    return "f1" if task.width > 2 else "average_precision" if shares[1] < shares[0] else "auc"


def noisy_utility(run: SavedRun, scores: NoisyScores) -> Utility:
    task, outcomes = model_for(run.recipe.architecture).task, scores.outcomes
    found, margins = with_margins(lambda noised: _metrics(task, scores, noised))
    if not task.has_classes:
        for name, value in found.items():
            if value is not None and (margin := margins[name]) is not None:
                error = 2 * (1 - value) if name == "r2" else value
                margins[name] = math.hypot(margin, _BANDING * error)
    shares, constant = None, dict[MetricName, float | None]()
    if outcomes and task.has_classes:
        classes = np.maximum(
            np.reshape(outcomes.counts[: task.outcome_count], (task.width, -1)).sum(axis=1), 1e-9
        )
        shares = classes / classes.sum()
        constant = {"auc": 0.5, "log_loss": float(-shares @ np.log(shares))}
        constant |= {"average_precision": float(shares[1])} if task.width == 2 else {}
    metric = run.settings.metric or default_metric(task, shares)
    if found.get(metric) is None:
        metric = "accuracy" if task.has_classes else "rmse"
    regions = (outcomes or scores.bands or Table(counts=(), noise=0, regions=())).regions
    result = Utility.of_metrics(
        found,
        majority_accuracy=None if shares is None else float(shares.max()),
        constant=constant or {"r2": 0.0},
        metric=metric,
        noise_margin=margins.get("accuracy" if task.has_classes else metric),
        margins=margins,
        scored_by=regions,
        note=f"From noisy counts of held-out rows, reported by {len(regions)} of "
        f"{len(run.recipe.regions)} regions and covered by ε.",
        **({"threshold": scores.threshold} if task.width == 2 else {}),
    )
    if weight := run.manifest.table_schema.weight:
        note = f"{result.note} Each row counts by its weight in {weight.column}."
        result = result.replace(weighted_by=weight.column, note=note)
    labels = group_labels(run.manifest.table_schema)
    if not (outcomes and labels):
        return result
    tables = np.reshape(outcomes.counts, (-1, task.outcome_count))
    each = (_group(task, table, outcomes.noise) for table in tables)
    everyone = next(each)
    groups = {
        column: {label: own for label in names if (own := next(each))}
        for column, names in labels.items()
    }
    group_metric = "accuracy" if task.has_classes else "mae"
    return result.replace(group_metric=group_metric, everyone=everyone, groups=groups)


def with_margins(
    figures: Callable[[Noised], dict[Name, float | None]],
) -> tuple[dict[Name, float | None], dict[Name, float | None]]:
    """Return figures of noisy counts, and their 95% margins from adding as much noise again."""
    generator, found = seeded_generator("margins"), figures(lambda counts, _: counts)
    again = [figures(generator.normal) for _ in range(_MARGIN_DRAWS)]
    margins: dict[Name, float | None] = {}
    for name, value in found.items():
        others = np.array([other for each in again if (other := each.get(name)) is not None])
        known = value is not None and len(others) > 0.9 * len(again)
        margins[name] = 2 * math.sqrt(np.mean((others - value) ** 2)) if known else None
    return {name: None if margins[name] is None else each for name, each in found.items()}, margins


def _metrics(task: Task, scores: NoisyScores, noised: Noised) -> Metrics:
    found: Metrics = {}
    if outcomes := scores.outcomes:
        counts = noised(np.array(outcomes.counts[: task.outcome_count]), outcomes.noise)
        found |= task.outcome_metrics(counts, outcomes.noise)
    if not (bands := scores.bands):
        return found
    counts = noised(np.array(bands.counts), bands.noise)
    if isinstance(task, Regression):
        variance, rmse = task.variance(counts, bands.noise), found.get("rmse")
        return found | {"r2": 1 - rmse**2 / variance if rmse and variance else None}
    if task.width == 2:
        found |= ScoreBins(counts.reshape(-1, 2), bands.noise).metrics(scores.calibration)
    return found


def _group(task: Task, table: Doubles, noise: float) -> GroupScores | None:
    """Return a group's figures, with intervals for the noise and the sample together."""
    counts = table if task.has_classes else table * occupied(table, noise)
    if (rows := float(counts.sum())) <= _CLEAR_GROUP * noise * task.width:
        return None
    if not task.has_classes:
        found, margins = with_margins(lambda redo: task.outcome_metrics(redo(table, noise), noise))
        mae, rmse, margin = found["mae"], found["rmse"], margins["mae"]
        if mae is None or rmse is None or margin is None:
            return None
        reach = math.hypot(margin, 1.96 * math.sqrt(max(rmse**2 - mae**2, 0) / rows))
        return GroupScores(rows=round(rows), score=Estimate(mae, max(mae - reach, 0), mae + reach))

    def share(hits: Doubles, others: Doubles) -> Estimate | None:
        if (total := hits.sum() + others.sum()) <= _CLEAR_GROUP * noise:
            return None
        value = float(np.clip(hits.sum() / total, 0, 1))
        spread = math.sqrt(hits.size * (1 - value) ** 2 + others.size * value**2)
        low, high = (
            math.hypot(end - value, 1.96 * noise * spread / total)
            for end in wilson(value, total).ends
        )
        return Estimate(value, max(value - low, 0), min(value + high, 1))

    matrix, right = table.reshape(task.width, -1), np.eye(task.width, dtype=bool)
    result = GroupScores(rows=round(rows), score=share(matrix[right], matrix[~right]))
    if task.width != 2:
        return result
    return result.replace(
        positives=max(round(matrix[1].sum()), 0),
        false_alarms=share(matrix[0, 1:], matrix[0, :1]),
        misses=share(matrix[1, :1], matrix[1, 1:]),
    )


def with_sampling_error(run: SavedRun, utility: Utility) -> Utility:
    """Return scores from noisy counts with margins for the noise and the sample together.

    It reads the noisy counts alone, so ε still covers every figure.
    """
    if not utility.margins or utility.margins_cover_sample or not (scores := stored_scores(run)):
        return utility
    task = model_for(run.recipe.architecture).task

    def in_another_sample(noised: Noised) -> Metrics:
        def drawn_again(counts: Doubles, _: float) -> Doubles:
            deviations: Any = np.sqrt(np.maximum(counts, 0))  # a count's variance is its mean
            return noised(counts, deviations)

        return _metrics(task, scores, drawn_again)

    _, for_sample = with_margins(in_another_sample)
    margins = {
        name: None if for_noise is None else math.hypot(for_noise, for_sample.get(name) or 0)
        for name, for_noise in utility.margins.items()
    }
    return utility.replace(margins=margins, margins_cover_sample=True)
