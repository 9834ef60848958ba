"""The worst-case pair of tables for each kind of query."""

from collections.abc import Callable

import numpy as np

from fedpriv.attacks.study.pairs import REGION, WORST_CASES, Pair, Row, schema_of, worst_case
from fedpriv.core.recipe import Architecture, Binning, RegionPlan, RegionTerms
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.region_input import with_region_feature
from fedpriv.datasets.schema import Schema
from fedpriv.models.binned.bins import binned_column
from fedpriv.models.registry import model_for, task_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries.cells import Amount, CategoryAxis, Layout
from fedpriv.queries.counts import CountsQuery
from fedpriv.queries.design import Design, Family
from fedpriv.queries.expressions import Expression, Read
from fedpriv.queries.measures import Histograms, Measure, Squares, Statistic, Sums
from fedpriv.queries.regression import Fractions, HistogramsQuery, NewtonQuery
from fedpriv.queries.scores import AccuracyQuery, CalibrationQuery
from fedpriv.queries.tables import TablesQuery
from fedpriv.queries.updates import TrainingQuery

__all__ = ["WORST_CASES"]

_YES_OR_NO = {"kind": "category", "categories": ["no", "yes"], "other": False, "missing": False}
_RANGE = {"min": 0, "max": 100}
_FEATURES = [
    {"name": "first", **_YES_OR_NO},
    {"name": "second", **_YES_OR_NO},
    {"name": "amount", "kind": "number", "missing": False, **_RANGE},
]
_ROW: Row = {"first": "yes", "second": "yes", "amount": 1000}

# Tables

_LAYOUT = Layout(
    axes=(CategoryAxis(column="first", size=2), CategoryAxis(column="second", size=2)),
    tables=((0,), (1,)),
    amount=Amount(column="amount", low=0, high=100),
    weighted=True,
)


def _tables(noise: GaussianNoise, measure: Measure) -> Pair:
    query = TablesQuery(noise=noise, layout=_LAYOUT, measure=measure)
    return Pair(query, schema_of(noise, features=_FEATURES), _ROW)


def _measures(kind: type[Sums | Squares], *statistics: str) -> Callable[[TablesQuery], bool]:
    return lambda query: isinstance(query.measure, kind) and query.measure.statistic in statistics


@worst_case("Tables of counts or shares", TablesQuery, _measures(Sums, "count"))
def _counts(noise: GaussianNoise) -> Pair:
    return _tables(noise, Sums(statistic="count"))


@worst_case("Tables of totals", TablesQuery, _measures(Sums, "total"))
def _totals(noise: GaussianNoise) -> Pair:
    return _tables(noise, Sums(statistic="total"))


@worst_case("Tables of means", TablesQuery, _measures(Sums, "mean"))
def _means(noise: GaussianNoise) -> Pair:
    return _tables(noise, Sums(statistic="mean"))


@worst_case("Tables of quantiles", TablesQuery, lambda query: isinstance(query.measure, Histograms))
def _quantiles(noise: GaussianNoise) -> Pair:
    return _tables(noise, Histograms(starts=(0,) * 4, widths=(1,) * 4, bins=(2,) * 4))


def _squares(noise: GaussianNoise, statistic: Statistic) -> Pair:
    """A person moves the squares most with each row in another cell, whose released figure is as
    far from the row as it can be. These tables have room for two such rows."""
    rows = min(noise.rows_per_person, 2)
    multiplier = noise.noise_multiplier * rows / noise.rows_per_person
    noise = noise.replace(noise_multiplier=multiplier, rows_per_person=rows)
    query = TablesQuery(
        noise=noise,
        layout=_LAYOUT.replace(tables=((0, 1), (1, 0))),
        measure=Squares(statistic=statistic, centres=(0, 1, 1, 0) * 2),
    )
    apart = [_ROW, {**_ROW, "first": "no", "second": "no"}]
    return Pair(query, schema_of(noise, features=_FEATURES), apart if rows > 1 else _ROW)


@worst_case("Sampling errors of weighted shares", TablesQuery, _measures(Squares, "share"))
def _squares_of_shares(noise: GaussianNoise) -> Pair:
    return _squares(noise, "share")


@worst_case(
    "Sampling errors of other weighted figures",
    TablesQuery,
    _measures(Squares, "count", "total", "mean", "quantile"),
)
def _other_squares(noise: GaussianNoise) -> Pair:
    return _squares(noise, "mean")


# Models

_CLASSES = {"column": "target", "classes": ["no", "yes"]}
_PUBLIC_ROWS = 1000
_CLIP_NORM = 0.01  # far shorter than the row's gradient


def _plan(noise: GaussianNoise) -> RegionPlan:
    """Return one step on all rows with this noise."""
    return RegionPlan(
        name=REGION,
        rows=_PUBLIC_ROWS,
        batch_size=_PUBLIC_ROWS,
        steps=1,
        learning_rate=1,
        mechanism="distributed" if noise.summed else "dp_sgd",
        clip_norm=_CLIP_NORM,
        **noise.to_dict(),
    )


def _architecture(schema: Schema, binned: bool, hidden: tuple[int, ...] = ()) -> Architecture:
    encoding, task = Encoding(schema), task_for(schema)
    columns = tuple(binned_column(block, 2) for block in encoding.blocks)
    bins = Binning(
        columns=columns, target_bins=task.bin_count, softness=1, roughness=1, count_noise=0
    )
    return Architecture(
        inputs=encoding.width,
        hidden=hidden,
        classes=task.width,
        amounts=task.continuous,
        binning=bins if binned else None,
    )


def _training(noise: GaussianNoise, binned: bool) -> Pair:
    schema = schema_of(noise, features=_FEATURES[:1], target=_CLASSES)
    architecture = _architecture(schema, binned, hidden=(2,))
    model = model_for(architecture).initial_weights(seeded_generator("worst case"))
    query = TrainingQuery(architecture=architecture, plan=_plan(noise))
    return Pair(query, schema, {"first": "yes", "target": "yes"}, model)


# A clipped update has no worst row: the canary audit of its run turns it around instead.
@worst_case(
    "Gradients of a binned model",
    TrainingQuery,
    lambda query: query.plan.clips_records and query.architecture.binning is not None,
)
def _binned_gradients(noise: GaussianNoise) -> Pair:
    return _training(noise, binned=True)


@worst_case(
    "Gradients of a dense network",
    TrainingQuery,
    lambda query: query.plan.clips_records and query.architecture.kind == "dense",
)
def _dense_gradients(noise: GaussianNoise) -> Pair:
    return _training(noise, binned=False)


@worst_case("Counts of a model's bins", CountsQuery, lambda query: query.plan.clips_records)
def _bin_counts(noise: GaussianNoise) -> Pair:
    """The row is counted in each column, for the target, and for the target in its region."""
    schema = schema_of(noise, features=_FEATURES, target=_CLASSES)
    regions = RegionTerms(
        column="region",
        names=(REGION, "another"),
        rows=(_PUBLIC_ROWS,) * 2,
        cells=2,
        continuous=False,
        weight=2,
        pace=1,
    )
    architecture = _architecture(with_region_feature(schema, regions), binned=True)
    assert architecture.binning is not None
    architecture = architecture.replace(binning=architecture.binning.replace(regions=regions))
    query = CountsQuery.before(architecture, _plan(noise).replace(counting_noise_ratio=1))
    return Pair(query, schema, {**_ROW, "target": "yes"}, np.zeros(architecture.size, np.float32))


@worst_case("Calibration of classes", CalibrationQuery, lambda q: q.architecture.amounts is None)
def _calibration(noise: GaussianNoise) -> Pair:
    """The model is sure and wrong, which gives the row the largest residual."""
    schema = schema_of(noise, features=_FEATURES[:1], target=_CLASSES)
    architecture = _architecture(schema, binned=False)
    query = CalibrationQuery(architecture=architecture, noise=noise, score_bins=2, residual_slope=1)
    model = np.zeros(architecture.size, np.float32)
    model[-2] = 20  # the bias of the first class
    return Pair(query, schema, {"first": "yes", "target": "yes"}, model)


@worst_case("Calibration of amounts", CalibrationQuery, lambda q: bool(q.architecture.amounts))
def _calibration_of_amounts(noise: GaussianNoise) -> Pair:
    """The target and its prediction each lie on the edge of a bin, so the row is not split."""
    schema = schema_of(noise, features=_FEATURES[:1], target={"column": "target", **_RANGE})
    architecture = _architecture(schema, binned=False)
    query = CalibrationQuery(architecture=architecture, noise=noise, score_bins=2)
    row = {"first": "yes", "target": 1000}
    return Pair(query, schema, row, np.zeros(architecture.size, np.float32))


@worst_case("Accuracy of a model", AccuracyQuery)
def _accuracy(noise: GaussianNoise) -> Pair:
    """The row is counted among all rows, and again in its group."""
    schema = schema_of(noise, features=_FEATURES[:1], target=_CLASSES, groups=_FEATURES[1:2])
    architecture = _architecture(schema, binned=False)
    query = AccuracyQuery(architecture=architecture, noise=noise, groups=(2,))
    row = {"first": "yes", "second": "yes", "target": "yes"}
    return Pair(query, schema, row, np.zeros(architecture.size, np.float32))


# Regressions

_ANSWER = Expression(steps=(Read(column="first", numbers=(0, 1)),))
_DESIGN = Design(
    family="gaussian",
    outcome=_ANSWER,
    variables=(Expression(steps=(Read(column="amount"),)),),
    terms=((), ((0, None),)),
    weighted=True,
)


@worst_case("Histograms for a regression", HistogramsQuery)
def _histograms(noise: GaussianNoise) -> Pair:
    query = HistogramsQuery(noise=noise, design=_DESIGN, axes=_LAYOUT.axes)
    return Pair(query, schema_of(noise, features=_FEATURES), _ROW)


def _newton_step(noise: GaussianNoise, family: Family, fractions: Fractions) -> Pair:
    """The row's score and its curvature are both far beyond their clip norms."""
    query = NewtonQuery(
        noise=noise,
        design=_DESIGN.replace(family=family),
        coefficients=(0, 0),
        basis=((1, 0), (0, 1)),
        score_clip=100,
        curvature_clip=100,
        fractions=fractions,
    )
    return Pair(query, schema_of(noise, features=_FEATURES), _ROW)


def _is_a_step(query: NewtonQuery, *families: Family) -> bool:
    return bool(query.fractions.score) and query.design.family in families


_STEP = Fractions(score=0.5, curvature=0.3, spread=0.2)


@worst_case(
    "Steps of a linear or Poisson regression",
    NewtonQuery,
    lambda query: _is_a_step(query, "gaussian", "poisson"),
)
def _step(noise: GaussianNoise) -> Pair:
    return _newton_step(noise, "gaussian", _STEP)


@worst_case("Steps of a logistic regression", NewtonQuery, lambda q: _is_a_step(q, "binomial"))
def _logistic_step(noise: GaussianNoise) -> Pair:
    return _newton_step(noise, "binomial", _STEP)


@worst_case("Clip norms for a regression", NewtonQuery, lambda query: bool(query.fractions.norms))
def _norms(noise: GaussianNoise) -> Pair:
    return _newton_step(noise, "gaussian", Fractions(norms=1.0))
