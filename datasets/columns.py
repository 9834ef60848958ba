"""A schema's columns as a study sees them: any of them can be tabulated, or be predicted."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.continuous_target import STEP, ContinuousTarget
from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.rows import Columns
from fedpriv.datasets.drafting.draft import positive_last
from fedpriv.datasets.encoding import Values
from fedpriv.datasets.records import Records
from fedpriv.datasets.schema import Category, Date, Feature, Number, Schema, Target, fold

_MOST_WHOLE_CLASSES = 10  # a whole number with more values is a continuous target


def all_features(schema: Schema) -> tuple[Feature, ...]:
    """Return the schema's features, and then its target as one more if it has one."""
    if (target := schema.optional_target) is None:
        return schema.features
    common = {"name": target.column, "missing": False, "missing_codes": target.missing_codes}
    if target.continuous:
        ends = {"min": target.min, "max": target.max, "scale": target.scale}
        return (*schema.features, Number.from_dict(common | ends))
    classes = {"categories": target.classes, "other": False}
    return (*schema.features, Category.from_dict(common | classes))


def find_feature(schema: Schema, name: str) -> Feature:
    """Return the column of that name, in any letter case."""
    features = all_features(schema)
    if found := next((each for each in features if fold(each.name) == fold(name)), None):
        return found
    if fold(name) in map(fold, schema.dropped):
        raise FedprivError(
            f"The study has left the column {name} out.",
            "To use it, describe it in a schema and create a new study with that.",
        )
    names = [each.name for each in features]
    fix = did_you_mean(name, names, f"Its columns are {', '.join(names[:30])}.")
    raise FedprivError(f"The study has no column {name} that can be used in this way.", fix)


class _ByName(Mapping[str, NDArray[Any]]):
    """The features' values by their names, and then the target's."""

    def __init__(
        self, schema: Schema, features: Values, target: Mapping[str, NDArray[Any]]
    ) -> None:
        self._positions = {feature.name: at for at, feature in enumerate(schema.features)}
        self._features, self._target = features, target

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._target[name] if name in self._target else self._features[self._positions[name]]

    def __iter__(self) -> Iterator[str]:
        return chain(self._positions, self._target)

    def __len__(self) -> int:
        return len(self._positions) + len(self._target)


def columns_of(
    records: Records, rows: Ints | slice, regions: tuple[str, ...], region: Ints
) -> Columns:
    """Return some of the records. `region` gives each of `rows` its position in `regions`."""
    schema = records.encoding.schema
    # Taking all rows touches no feature, which a study then need not read.
    is_all = isinstance(rows, slice) and rows == slice(None)
    features = records.values if is_all else [own[rows] for own in records.values]
    target = {}
    if rule := schema.optional_target:
        y = records.y[rows]
        target[rule.column] = _decoded(y, rule.continuous) if rule.continuous else y
    values = _ByName(schema, features, target)
    person = records.person[rows] if schema.person else None
    weight = None if records.weight is None else records.weight[rows]
    return Columns(values, regions, region, person, weight)


def _decoded(y: Ints, target: ContinuousTarget) -> Doubles:
    """Encoding has moved each number by a billionth of the range. Rounding takes that back."""
    numbers = target.unscaled(y * STEP)
    size = np.maximum(np.abs(numbers), 1.0 if target.log else (target.max - target.min) / 10)
    seventh_digit = 10.0 ** (6 - np.floor(np.log10(size)))
    return np.asarray(np.round(numbers * seventh_digit) / seventh_digit)


def predicting(schema: Schema, name: str) -> Schema:
    """Return the schema of a model that predicts this column from all the others."""
    chosen, declared = find_feature(schema, name), schema.optional_target
    if declared and chosen.name == declared.column:
        return schema
    others = [each for each in all_features(schema) if each.name != chosen.name]
    dropped = schema.dropped
    if declared and (declared.threshold is not None or declared.groups):
        # A feature cannot be read as such a target is.
        others, dropped = others[:-1], (*dropped, declared.column)
    if not others:
        raise FedprivError(f"No column is left to predict {name} from.", "Add one to the schema.")
    kept = {key: value for key, value in schema if key != "optional_target"}
    changed = {"target": _as_target(chosen), "features": others, "dropped": dropped}
    return Schema.from_dict(kept | changed)


def as_targets(values: NDArray[Any], feature: Feature, target: Target) -> tuple[Ints, Bools]:
    """Return a feature's values as the `target` that `predicting` made of it, and which are one."""
    numbers = values.astype(np.float64)
    if continuous := target.continuous:
        return continuous.encode(np.nan_to_num(numbers)), ~np.isnan(numbers)
    stored = feature.categories.index if isinstance(feature, Category) else int
    y = pd.Index([float(stored(label)) for label in target.classes]).get_indexer(pd.Index(numbers))
    return y, y >= 0


def _as_target(feature: Feature) -> Target:
    common = {"column": feature.name, "missing_codes": feature.missing_codes}
    if isinstance(feature, Date):
        raise FedprivError(f"{feature.name} holds dates.", "Predict a category or a number.")
    if isinstance(feature, Category):
        return Target.from_dict(common | {"classes": positive_last(feature.categories)})
    if feature.whole and feature.max - feature.min < _MOST_WHOLE_CLASSES:
        whole = range(int(np.ceil(feature.min)), int(np.floor(feature.max)) + 1)
        return Target.from_dict(common | {"classes": list(map(str, whole))})
    ends = {"min": feature.min, "max": feature.max, "scale": feature.scale}
    return Target.from_dict(common | ends)
