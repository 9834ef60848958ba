"""A model, applied to new rows in the table's own words and units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Floats
from fedpriv.core.progress import notify
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.class_values import ClassValue, class_values
from fedpriv.datasets.conform import feature_values
from fedpriv.datasets.encoding import Encoding, Values
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.table import Table
from fedpriv.datasets.wording import each_once
from fedpriv.models.model import Model
from fedpriv.models.tasks.calibration import Calibration, cut_of
from fedpriv.models.tasks.regression import Regression

_ENCODED_AT_ONCE = 20_000


@dataclass(frozen=True)
class Predictor:
    """A trained model as it is used: with its calibration and its threshold."""

    model: Model
    weights: Floats
    calibration: Calibration = field(default_factory=Calibration)
    threshold: float = 0.5  # of the second of two classes

    @property
    def cut(self) -> float:
        return cut_of(self.threshold)

    def outputs(self, x: Floats) -> Floats:
        return self.calibration.apply(self.model.outputs(self.weights, x))

    def outputs_for(self, encoding: Encoding, values: Values) -> Floats:
        """Return `outputs` for features that are not yet encoded, a part at a time."""
        parts = (slice(i, i + _ENCODED_AT_ONCE) for i in range(0, len(values[0]), _ENCODED_AT_ONCE))
        inputs = (encoding.expand([column[part] for column in values]) for part in parts)
        return np.concatenate([self.outputs(x) for x in inputs])


def read_features(
    schema: Schema, rows: pd.DataFrame | Path | str, dialect: Dialect
) -> tuple[Table, Values]:
    """Return the table and its features. The schema's row filter does not apply."""
    if isinstance(rows, pd.DataFrame):
        table = from_frame(rows, dialect)
    else:
        table = read_table(rows, dialect, schema=schema.replace(weight=None, groups=()))
    values, notices = feature_values(table, Encoding(schema))
    for notice in (*table.notices, *each_once(notices)):
        notify(notice)
    return table, values


def predict(
    schema: Schema,
    predictor: Predictor,
    rows: pd.DataFrame | Path | str,
    dialect: Dialect | None = None,
    kept: Sequence[ClassValue] = (),
) -> pd.DataFrame:
    """Return a `prediction` and a `probability_CLASS` for each class, for every row in its order.

    A frame's index is kept, and its predictions compare equal to the values of the target's
    column, which `kept` may give. A file's are the labels.
    """
    table, values = read_features(schema, rows, dialect or Dialect())
    task, outputs = predictor.model.task, predictor.outputs_for(Encoding(schema), values)
    result = pd.DataFrame(
        task.probabilities(outputs).astype(np.float64),
        columns=[f"probability_{label}" for label in schema.classes],
        index=rows.index if isinstance(rows, pd.DataFrame) else None,
    )
    predicted = task.predict(outputs, predictor.cut)
    if isinstance(task, Regression):
        return result.assign(prediction=task.in_own_units(predicted))
    labels: Sequence[Any] = schema.classes
    if isinstance(rows, pd.DataFrame):
        labels = class_values(schema.target, rows, table, kept)
    result.insert(0, "prediction", pd.Index(labels).take(predicted))
    return result
