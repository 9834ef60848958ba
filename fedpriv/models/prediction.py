"""A model, applied to new rows in the table's own words and units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Bools, Floats, Ints
from fedpriv.core.progress import notify
from fedpriv.core.recipe import RegionInput
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.as_trained import as_trained, read_new_rows
from fedpriv.datasets.conform import feature_values
from fedpriv.datasets.encoding import Encoding, Values
from fedpriv.datasets.region_input import read_regions, with_region_column, with_region_feature
from fedpriv.datasets.schema import Category, Labels, Schema
from fedpriv.datasets.table import Table
from fedpriv.datasets.wording import counted, each_once
from fedpriv.datasets.writing import ClassValue, Writing, class_values
from fedpriv.models.model import Model
from fedpriv.models.tasks.calibration import Calibration, cut_of
from fedpriv.models.tasks.correction import Correction
from fedpriv.models.tasks.regression import Regression

_ROWS_AT_ONCE, _ENCODED_AT_ONCE = 20_000, 2**23  # the second counts rows times inputs
_AS_IT_IS = Correction()


@dataclass(frozen=True)
class Predictor:
    """A trained model as it is used: with its calibration and threshold, or its correction."""

    model: Model
    weights: Floats
    calibration: Calibration = field(default_factory=Calibration)
    threshold: float = 0.5  # of the second of two classes
    correction: Correction = _AS_IT_IS  # of a continuous target

    @property
    def cut(self) -> float:
        return cut_of(self.threshold)

    @property
    def regions(self) -> RegionInput | None:
        return self.model.architecture.regions

    def outputs(self, x: Floats) -> Floats:
        outputs = self.model.outputs(self.weights, x)
        if continuous := self.model.task.continuous:
            return self.correction(outputs, continuous).astype(np.float32)
        return self.calibration.apply(outputs)

    def outputs_for(self, schema: Schema, values: Values) -> Floats:
        """Return `outputs` for features that are not yet encoded, a part at a time.

        If the model has regions, each row's position among them is the last of `values`.
        """
        encoding = Encoding(with_region_feature(schema, self.regions))
        parts = in_parts(values, min(_ROWS_AT_ONCE, _ENCODED_AT_ONCE // encoding.width))
        return np.concatenate([self.outputs(encoding.expand(part)) for part in parts])


def in_parts(values: Values, rows: int) -> Iterator[Values]:
    """Yield the features of so many rows at a time."""
    for start in range(0, len(values[0]), rows):
        yield [column[start : start + rows] for column in values]


@dataclass(frozen=True)
class NewRows:
    """Records to predict for."""

    table: Table
    answerable: Ints  # the positions of those that the model can answer
    values: Values  # their features, and then their region if the model has regions

    def answered(
        self, predicted: Any, chances: Floats, classes: Labels, keep: Sequence[str]
    ) -> pd.DataFrame:
        """Return a row for every record: the columns to `keep`, as text, and then its answer."""
        names = [f"probability_{label}" for label in classes]
        answers = pd.DataFrame(chances.astype(np.float64), self.answerable, names)
        answers.insert(0, "prediction", predicted)
        result = answers.reindex(range(len(self.table)))
        for at, column in enumerate(map(self.table.column, keep)):
            name = column.name
            while name in result:
                name += " (input)"
            result.insert(at, name, np.array(column.cells.to_pylist(), object)[column.index])
        return result


def read_features(
    schema: Schema,
    rows: pd.DataFrame | Path | str,
    dialect: Dialect,
    writing: Writing,
    regions: RegionInput | None,
) -> NewRows:
    """Return the records with their features. The schema's row filter does not apply."""
    table = read_new_rows(rows, with_region_column(schema, regions), dialect, writing)
    filled = np.zeros(len(table), np.bool_)
    for column in (table.column(feature.name) for feature in schema.features):
        filled |= ~column.blank[column.index]
    answerable = _answerable(schema, filled)
    records = table.take(answerable)
    features = as_trained(records, schema, writing)
    values, notices = feature_values(features, Encoding(schema))
    if regions:
        places, about_regions = read_regions(records, schema, regions)
        values, notices = [*values, places], notices + about_regions
    if blank := len(table) - len(answerable):
        notices.append(
            f"No prediction for {counted(blank, 'blank row')}: the schema has a category that "
            "cannot be missing."
        )
    elif blank := (~filled).sum():
        notices.append(f"Kept {counted(blank, 'blank row')}, as a record with no feature known.")
    for notice in (*features.notices, *each_once(notices)):
        notify(notice)
    return NewRows(table, answerable, values)


def _answerable(schema: Schema, filled: Bools) -> Ints:
    """A blank record is one whose features are all missing, where the schema allows for that."""
    categories = [feature for feature in schema.features if isinstance(feature, Category)]
    if all(each.missing or each.other for each in categories) or not filled.any():
        return np.arange(len(filled))
    return np.flatnonzero(filled)


def predict(
    schema: Schema,
    predictor: Predictor,
    rows: pd.DataFrame | Path | str,
    dialect: Dialect | None = None,
    kept: Sequence[ClassValue] = (),
    keep: Sequence[str] = (),
    writing: Writing | None = None,
) -> pd.DataFrame:
    """Return a `prediction` and a `probability_CLASS` for each class, for every row in its order.

    A frame's index is kept, and its predictions compare equal to the values of the target's
    column, which `kept` may give. A file's are the labels. The columns to `keep` come first.
    """
    new = read_features(schema, rows, dialect or Dialect(), writing or Writing(), predictor.regions)
    task = predictor.model.task
    outputs = predictor.outputs_for(schema, new.values)
    predicted: Any = task.predict(outputs, predictor.cut)
    if isinstance(task, Regression):
        predicted = task.in_own_units(predicted)
    elif isinstance(rows, pd.DataFrame):
        predicted = pd.Index(class_values(schema.target, rows, new.table, kept)).take(predicted)
    else:
        predicted = pd.Index(schema.classes).take(predicted)
    result = new.answered(predicted, task.probabilities(outputs), schema.classes, keep)
    return result.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else result
