"""A run's explanation, from the model and its noisy counts. It reads no record.

An effect has no interval. How far the noise and the clipping move it depends on how the features
go together, which a run does not release.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.continuous_target import OUTPUT_LIMIT, ContinuousTarget
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import BinnedColumn
from fedpriv.datasets.encoding import MISSING, Block, Encoding
from fedpriv.datasets.region_input import with_region_feature
from fedpriv.datasets.schema import Date, Schema
from fedpriv.models.binned.bins import binned_column, spans
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.explanation.labels import range_labels
from fedpriv.models.explanation.result import Explanation, FeatureEffect
from fedpriv.models.model import Model
from fedpriv.models.prediction import Predictor
from fedpriv.models.tasks.correction import Correction
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.region_levels import region_levels
from fedpriv.runs.scores import predictor_of
from fedpriv.store.older import require_counts
from fedpriv.store.run import SavedRun

FILE = "explanation.json"

_MADE_UP_ROWS = 2000
_BINS_OF_A_NETWORK = 16
_WITHOUT_COUNTS = (
    "Each effect is averaged over all values that the other features may take, common or rare: "
    "this kind of model does not know which are common."
)
_METHODS = {
    "additive": "These effects together make up the whole model.",
    "wide_deep": "Each effect is averaged over the usual values of the other features.",
    "dense": _WITHOUT_COUNTS,
    "module": _WITHOUT_COUNTS,
}

_BACKGROUND_ROWS = 256


@dataclass(frozen=True)
class Population:
    """Made-up rows with independent features. `fractions` says how many fall into each bin.

    They give the partial dependence: a model's mean output with one feature set to each of its
    bins. The other features are drawn by their bins' fractions, so no record is needed. For an
    additive model the result is exactly its shapes. Friedman, "Greedy Function Approximation".
    """

    columns: Sequence[BinnedColumn]
    fractions: Doubles
    inputs: int

    def draw(self, count: int) -> Ints:
        """Return each row's bins, as (row, column), matching the fractions as closely as can be."""
        generator, spots = seeded_generator("population", count), (np.arange(count) + 0.5) / count
        drawn = [
            span.start + np.searchsorted(np.cumsum(self.fractions[span])[:-1], spots)
            for span in spans(self.columns)
        ]
        return np.column_stack([generator.permutation(each) for each in drawn])

    def encoded(self, bins: Ints) -> Floats:
        """Return rows that fall into these bins: a number lies in the middle of its own."""
        x, rows = np.zeros((len(bins), self.inputs), np.float32), np.arange(len(bins))
        for column, span, own in zip(self.columns, spans(self.columns), bins.T, strict=True):
            own = own - span.start
            if column.edges is None:
                x[rows, column.start + own] = 1
                continue
            ends = np.array([-1, *column.edges, 1])
            x[:, column.start] = np.append((ends[1:] + ends[:-1]) / 2, 0)[own]
            x[own == column.ordered, column.stop - 1] = 1
        return x

    @cached_property
    def background(self) -> Ints:
        return self.draw(_BACKGROUND_ROWS)

    def effects(self, model: Model, weights: Floats) -> Doubles:
        """Return (bin, output), centred so that each column's average over its fractions is 0."""
        if isinstance(model, BinnedModel):
            found = self._from_tables(model.exported(weights))
        else:
            places = range(len(self.columns))
            found = np.concatenate([self._by_trying(model, weights, at) for at in places])
        found = np.nan_to_num(found, posinf=0, neginf=0)
        for span in spans(self.columns):
            found[span] -= self.fractions[span] @ found[span]
        return found

    def _from_tables(self, tables: dict[str, Floats]) -> Doubles:
        deep, found = tables["deep"], tables["wide"][:-1].astype(np.float64)
        levels = deep[self.background].sum(axis=1) + deep[-1]
        for own, span in zip(self.background.T, spans(self.columns), strict=True):
            hidden = np.maximum((levels - deep[own])[:, None] + deep[span], 0)
            found[span] += hidden.mean(axis=0) @ tables["head"].T
        return found

    def _by_trying(self, model: Model, weights: Floats, place: int) -> Doubles:
        column, span = self.columns[place], spans(self.columns)[place]
        x, bins = self.encoded(self.background), np.tile(self.background[0], (column.bins, 1))
        bins[:, place] = np.arange(span.start, span.stop)
        means = []
        for values in self.encoded(bins)[:, column.start : column.stop]:
            x[:, column.start : column.stop] = values
            means.append(model.outputs(weights, x).mean(axis=0, dtype=np.float64))
        return np.array(means)


def explanation_of(run: SavedRun) -> Explanation:
    """Return the stored explanation, or else work it out and store it."""
    require_counts(run)
    if (run.path / FILE).exists():
        return _reworded(Explanation.from_dict(run.read_json(FILE)))
    found = explain(predictor_of(run), run.manifest.table_schema)
    if run.recipe.architecture.regions:
        found = found.replace(regions=region_levels(run))
    with contextlib.suppress(FedprivError):  # a copy that cannot be written is explained each time
        run.write_json(FILE, found.to_dict())
    return found


def _reworded(stored: Explanation) -> Explanation:
    """Update an older file's explanation, which mentions intervals and has unrounded ranges."""
    features = []
    for each in stored.features:
        ranges = range_labels(each.ranges, are_days=each.kind == "date")
        features.append(each.replace(labels=[*ranges, *each.labels[len(ranges) :]]))
    return stored.replace(features=features, method=_METHODS[stored.model])


@np.errstate(invalid="ignore", over="ignore")
def explain(predictor: Predictor, schema: Schema) -> Explanation:
    """Return each feature's effects, after the calibration or the correction."""
    schema = with_region_feature(schema, predictor.regions)
    model, weights, blocks = predictor.model, predictor.weights, Encoding(schema).blocks
    (slope, _), correction = predictor.calibration.line, predictor.correction
    population, target = _population(model, weights, blocks), schema.target.continuous
    effects, rows = _by_outcome(population.effects(model, weights)), population.draw(_MADE_UP_ROWS)
    outputs = _by_outcome(model.outputs(weights, population.encoded(rows)).astype(np.float64))
    left = (outputs - effects[rows].sum(axis=1)).var(axis=0).sum() / outputs.var(axis=0).sum()
    unit: dict[str, Any] = {"unit": "log-odds"}
    if target:
        effects, unit = _in_target_units(effects, np.nan_to_num(outputs.mean()), target, correction)
    else:
        effects = slope * effects
    found = [
        FeatureEffect(
            **_bins(blocks[at], population.columns[at], isinstance(schema.features[at], Date)),
            importance=math.sqrt(population.fractions[span] @ (effects[span] ** 2).mean(axis=1)),
            shares=population.fractions[span].tolist(),
            effects=effects[span].T.tolist(),
            margins=None,
        )
        for at, span in enumerate(spans(population.columns))
    ]
    return Explanation(
        model=model.architecture.kind,
        outcomes=schema.classes[-effects.shape[1] :] or (schema.target.column,),
        **unit,
        share_noise=model.binning.count_noise if isinstance(model, BinnedModel) else 0.0,
        features=tuple(sorted(found, key=lambda each: -each.importance)),
        interactions=min(float(np.nan_to_num(left)), 1.0),
        method=_METHODS[model.architecture.kind],
    )


def _in_target_units(
    effects: Doubles, average: float, target: ContinuousTarget, correction: Correction
) -> tuple[Doubles, dict[str, Any]]:
    """Return effects on a model's output as effects on its prediction, and their unit."""
    low, high = target.ends
    factor, usual = (high - low) / (2 * OUTPUT_LIMIT), correction(np.array(average), target)
    if correction.knee is not None:  # predictions no longer follow the target's scale
        shifted = target.unscaled(correction(average + effects, target))
        return shifted - target.unscaled(usual), {"unit": "amount"}
    if not target.log:
        return factor * effects, {"unit": "amount"}
    logarithm = float((low + high) / 2 + factor * usual)
    return factor * effects, {"unit": "natural logarithm", "average": logarithm}


def _population(model: Model, weights: Floats, blocks: tuple[Block, ...]) -> Population:
    inputs = model.architecture.inputs
    if isinstance(model, BinnedModel):
        return Population(model.binning.columns, model.basis(weights).fractions, inputs)
    columns = [binned_column(block, _BINS_OF_A_NETWORK) for block in blocks]
    even = np.concatenate([np.full(each.bins, 1 / each.bins) for each in columns])
    return Population(columns, even, inputs)


def _by_outcome(outputs: Doubles) -> Doubles:
    """Return the log-odds of the second of two classes, or each class's against the average one."""
    if outputs.shape[1] == 2:
        return outputs[:, 1:] - outputs[:, :1]
    return np.asarray(outputs - outputs.mean(axis=1, keepdims=True) * (outputs.shape[1] > 1))


def _bins(block: Block, column: BinnedColumn, is_date: bool) -> dict[str, Any]:
    """Return a feature's name, and its bins in the table's own words and units."""
    if column.edges is None:
        return {"name": block.name, "kind": "category", "labels": block.categories, "ranges": ()}
    ends = replace(block, whole=False).unscale([-1, *column.edges, 1])
    ranges = np.column_stack([ends[:-1], ends[1:]])
    if block.whole:
        ranges = np.column_stack([np.ceil(ends[:-1].round(3)), np.floor(ends[1:].round(3))])
        ranges[:, 1] = ranges.max(axis=1)
    if column.zero is not None:
        ranges[column.zero] = 0
    labels = range_labels(ranges.tolist(), are_days=is_date)
    return {
        **{"name": block.name, "kind": "date" if is_date else "number", "log": block.log},
        "labels": labels + [MISSING] * (column.bins - column.ordered),
        "ranges": ranges.tolist(),
    }
