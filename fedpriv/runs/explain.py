"""A run's explanation, from the recipe, the model and its noisy counts. It reads no record.

An effect has no interval. How far the noise and the clipping move it depends on how the features
go together, which a run does not release.
"""

import contextlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from fedpriv.core.amounts import REACH
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import BinnedColumn, Recipe
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.encoding import MISSING, Block, Encoding
from fedpriv.datasets.schema import Date, Schema
from fedpriv.models.binned.bins import binned_column, spans
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.explanation.effects import Population
from fedpriv.models.explanation.labels import range_labels
from fedpriv.models.explanation.result import Explanation, FeatureEffect
from fedpriv.models.model import Model
from fedpriv.models.registry import model_for
from fedpriv.runs.scores import predictor_of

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


def explanation_of(run: SavedRun) -> Explanation:
    """Return the stored explanation, or else work it out and store it."""
    if (run.path / FILE).exists():
        return _reworded(Explanation.from_dict(run.read_json(FILE)))
    predictor = predictor_of(run)
    slope, _ = predictor.calibration.line
    found = explain(run.recipe, run.manifest.table_schema, predictor.weights, slope)
    with contextlib.suppress(FedprivError):  # a copy that cannot be written is explained each time
        run.write_json(FILE, found.to_dict())
    return found


def _reworded(stored: Explanation) -> Explanation:
    """Return it in today's words: an older file speaks of bands, and has unrounded ranges."""
    features = []
    for each in stored.features:
        ranges = range_labels(each.ranges, are_days=each.kind == "date")
        features.append(each.replace(labels=[*ranges, *each.labels[len(ranges) :]]))
    return stored.replace(features=features, method=_METHODS[stored.model])


@np.errstate(invalid="ignore", over="ignore")
def explain(recipe: Recipe, schema: Schema, weights: Floats, slope: float = 1.0) -> Explanation:
    """Return the effects of a model whose calibration has about this `slope`."""
    model, blocks = model_for(recipe.architecture), Encoding(schema).blocks
    population, amounts = _population(model, weights, blocks), schema.target.amounts
    factor = (amounts.ends[1] - amounts.ends[0]) / (2 * REACH) if amounts else slope
    effects, found = factor * _by_outcome(population.effects(model, weights)), []
    for at, span in enumerate(spans(population.columns)):
        shares = population.shares[span]
        described = FeatureEffect(
            **_bins(blocks[at], population.columns[at], isinstance(schema.features[at], Date)),
            importance=math.sqrt(shares @ (effects[span] ** 2).mean(axis=1)),
            shares=shares.tolist(),
            effects=effects[span].T.tolist(),
            margins=None,
        )
        found.append(described)
    rows = population.draw(_MADE_UP_ROWS)
    outputs = model.outputs(weights, population.encoded(rows)).astype(np.float64)
    outputs = factor * _by_outcome(outputs)
    left = (outputs - effects[rows].sum(axis=1)).var(axis=0).sum() / outputs.var(axis=0).sum()
    result = Explanation(
        model=recipe.architecture.kind,
        outcomes=schema.classes[-effects.shape[1] :] or (schema.target.column,),
        unit="amount" if amounts else "log-odds",
        share_noise=model.binning.count_noise if isinstance(model, BinnedModel) else 0.0,
        features=tuple(sorted(found, key=lambda each: -each.importance)),
        interactions=min(float(np.nan_to_num(left)), 1.0),
        method=_METHODS[recipe.architecture.kind],
    )
    if amounts and amounts.log:
        average = np.clip(np.mean(amounts.ends) + np.nan_to_num(outputs.mean()), *amounts.ends)
        return result.replace(unit="natural logarithm", average=float(average))
    return result


def _population(model: Model, weights: Floats, blocks: tuple[Block, ...]) -> Population:
    inputs = model.architecture.inputs
    if isinstance(model, BinnedModel):
        return Population(model.binning.columns, model.basis(weights).shares, inputs)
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
