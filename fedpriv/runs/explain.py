"""A run's explanation. Its band comes from training repeatedly on rows that the model makes up.

That is a parametric bootstrap. It reads the recipe, the model and its noisy counts, and no record.
"""

import contextlib
import datetime
import math
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from fedpriv.core.amounts import REACH
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import BinnedColumn, Recipe, RegionPlan
from fedpriv.core.result import student_margin
from fedpriv.core.rows import Rows
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.encoding import EPOCH, MISSING, Block, Encoding
from fedpriv.datasets.schema import Date, Schema
from fedpriv.models.binned.bins import binned_column, spans
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.explanation.effects import Population
from fedpriv.models.explanation.result import Explanation, FeatureEffect
from fedpriv.models.model import Model
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.scores import predictor_of
from fedpriv.strategies.rounds import Federation, train_federations

FILE = "explanation.json"

_MADE_UP_ROWS, _TRAININGS, _MOST_STEPS = 2000, 16, 400
_BINS_OF_A_NETWORK = 16
_BAND = (
    " The band holds the same training without its noise 19 times in 20, bin by bin. It takes the "
    "features for independent, so it is too narrow for two that say nearly the same. It does not "
    "cover the chance of which people are in the data."
)
_METHODS = {
    "additive": "The model is the sum of these effects, exactly.",
    "wide_deep": "Each effect is the model's mean answer with that feature set, and the others "
    "drawn from the noisy counts.",
    "dense": "Each effect is the network's mean answer with that feature set, and the others "
    "spread evenly over the schema's ranges. A dense network has no counts, so rare values weigh "
    "as much as common ones, and the noise's part is not known. model=auto gives both.",
}
_METHODS["module"] = _METHODS["dense"].replace("A dense network", "A module")


def explanation_of(run: SavedRun) -> Explanation:
    """Return the stored explanation, or else work it out and store it."""
    if (run.path / FILE).exists():
        return Explanation.from_dict(run.read_json(FILE))
    predictor = predictor_of(run)
    slope, _ = predictor.calibration.line
    found = explain(run.recipe, run.manifest.table_schema, predictor.weights, slope)
    with contextlib.suppress(FedprivError):  # a copy that cannot be written is explained each time
        run.write_json(FILE, found.to_dict())
    return found


@np.errstate(invalid="ignore", over="ignore")
def explain(recipe: Recipe, schema: Schema, weights: Floats, slope: float = 1.0) -> Explanation:
    """Return the effects of a model whose calibration has about this `slope`."""
    model, blocks = model_for(recipe.architecture), Encoding(schema).blocks
    population = _population(model, weights, blocks)
    effects = _by_outcome(population.effects(model, weights))
    noise = _noise(recipe, model, weights, population) if isinstance(model, BinnedModel) else None
    found, unit, factor = [], "log-odds", slope
    if amounts := schema.target.amounts:
        unit = "natural logarithm" if amounts.log else "amount"
        factor = (amounts.ends[1] - amounts.ends[0]) / (2 * REACH)
    effects, noise = factor * effects, None if noise is None else factor * noise
    for at, span in enumerate(spans(population.columns)):
        shares, own = population.shares[span], None if noise is None else noise[span]
        variance = shares @ (effects[span] ** 2 - (0 if own is None else own**2)).mean(axis=1)
        # Student's factor for one draw, where the deviation itself is an estimate.
        reach = None if own is None else own.T * student_margin(1, _TRAININGS) * _TRAININGS**0.5
        described = FeatureEffect(
            **_bins(blocks[at], population.columns[at], isinstance(schema.features[at], Date)),
            importance=math.sqrt(max(variance, 0)),
            shares=shares.tolist(),
            effects=effects[span].T.tolist(),
            margins=None if reach is None else reach.tolist(),
        )
        found.append((-variance, at, described))
    rows = population.draw(_MADE_UP_ROWS)
    outputs = factor * _by_outcome(
        model.outputs(weights, population.encoded(rows)).astype(np.float64)
    )
    left = (outputs - effects[rows].sum(axis=1)).var(axis=0).sum() / outputs.var(axis=0).sum()
    return Explanation(
        model=recipe.architecture.kind,
        outcomes=schema.classes[-effects.shape[1] :] or (schema.target.column,),
        unit=unit,
        features=tuple(each for *_, each in sorted(found)),
        interactions=min(float(np.nan_to_num(left)), 1.0),
        method=_METHODS[recipe.architecture.kind] + _BAND * bool(noise is not None and noise.any()),
    )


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


def _noise(recipe: Recipe, model: Model, weights: Floats, population: Population) -> Doubles:
    """Return how far the noise moves each effect, as a root mean square."""
    x = population.encoded(population.draw(_MADE_UP_ROWS))
    y = model.task.draw(model.outputs(weights, x), seeded_generator("made-up targets"))
    start = model.initial_weights(seeded_generator("made-up start"))
    noisy, members = _in_one_place(recipe), {"": np.arange(len(y))}
    quiet = noisy.replace(regions=[noisy.regions[0].replace(noise_multiplier=0.0)])
    jobs = [quiet, *[noisy] * (_TRAININGS if noisy != quiet else 0)]
    federations = [Federation(each, start, members, ("band", n)) for n, each in enumerate(jobs)]
    table = Rows(x, y, members[""])
    lasts = (deque(train_federations(table, [each]), maxlen=1)[0][0] for each in federations)
    exact, *others = (_by_outcome(population.effects(model, seen.after)) for seen in lasts)
    return np.asarray(np.sqrt(np.mean([(e - exact) ** 2 for e in others or [exact]], axis=0)))


def _in_one_place(recipe: Recipe) -> Recipe:
    """Return a recipe for the made-up rows, whose rounds have the mean update's noise."""

    def noise(number: int) -> float:
        asked = [(recipe.weight(plan), plan.update_noise) for plan in recipe.asked(number)]
        return math.hypot(*(w * each for w, each in asked)) / sum(w for w, _ in asked)

    usual = recipe.regions[0]
    real = sum(plan.steps for plan in recipe.regions) / len(recipe.regions)
    steps = max(1, min(round(real), _MOST_STEPS // recipe.rounds))
    plan = RegionPlan(
        name="",
        rows=_MADE_UP_ROWS,
        batch_size=_MADE_UP_ROWS,
        steps=steps,
        learning_rate=usual.learning_rate * real / steps,
        mechanism="dp_sgd" if usual.clip_norm else "none",
        noise_multiplier=1.0,
        clip_norm=usual.clip_norm,
        counting=recipe.regions[0].counting,
    )
    if plan.counting and noise(2):
        multiplier = noise(2) / plan.update_noise
        ratio = plan.counting.noise_ratio * noise(1) / plan.in_round(1).update_noise / multiplier
        counting = plan.counting.replace(noise_ratio=ratio)
        plan = plan.replace(noise_multiplier=multiplier, counting=counting)
    else:
        plan = plan.replace(noise_multiplier=0.0)
    return recipe.replace(regions=[plan], schedule=[(0,)] * recipe.rounds)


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

    def shown(value: float) -> str:
        if is_date:
            return (EPOCH + datetime.timedelta(value)).isoformat()
        return f"{value:z,.0f}" if block.whole or abs(value) >= 1000 else f"{value:z.4g}"

    labels = [" to ".join(dict.fromkeys(map(shown, pair))) for pair in ranges.tolist()]
    return {
        **{"name": block.name, "kind": "date" if is_date else "number", "log": block.log},
        "labels": labels + [MISSING] * (column.bins - column.ordered),
        "ranges": ranges.tolist(),
    }
