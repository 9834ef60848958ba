"""A model, applied to new rows in the table's own words and units."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Floats
from fedpriv.core.progress import notify
from fedpriv.core.settings.dataset import Dialect
from fedpriv.core.stored.run import Manifest
from fedpriv.datasets.class_values import ClassValue, class_values
from fedpriv.datasets.conform import feature_values
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.wording import each_once
from fedpriv.models.registry import model_for

_ENCODED_AT_ONCE = 20_000


def predict(
    manifest: Manifest,
    weights: Floats,
    rows: pd.DataFrame | Path | str,
    dialect: Dialect | None = None,
    kept: Sequence[ClassValue] = (),
) -> pd.DataFrame:
    """Return a `prediction` and a `probability_CLASS` for each class, for every row in its order.

    The schema's row filter does not apply. A frame's index is kept, and its predictions compare
    equal to the values of the target's column, which `kept` may give. A file's are the labels.
    """
    dialect = dialect or Dialect()
    codes = (*manifest.settings.dataset.missing_codes, *dialect.missing_codes)
    dialect = dialect.replace(missing_codes=codes)
    encoding = Encoding(manifest.table_schema)
    if isinstance(rows, pd.DataFrame):
        table = from_frame(rows, dialect)
    else:
        table = read_table(rows, dialect, schema=encoding.schema)
    values, notices = feature_values(table, encoding)
    for notice in (*table.notices, *each_once(notices)):
        notify(notice)
    parts = (slice(i, i + _ENCODED_AT_ONCE) for i in range(0, len(table), _ENCODED_AT_ONCE))
    inputs = (encoding.expand([column[part] for column in values]) for part in parts)
    model = model_for(manifest.recipe.architecture)
    outputs = np.concatenate([model.outputs(weights, x) for x in inputs])
    probabilities = model.task.probabilities(outputs)
    classes = encoding.schema.classes
    result = pd.DataFrame(
        probabilities.astype(np.float64),
        columns=[f"probability_{label}" for label in classes],
        index=rows.index if isinstance(rows, pd.DataFrame) else None,
    )
    labels: Sequence[Any] = classes
    if isinstance(rows, pd.DataFrame):
        labels = class_values(encoding.schema.target, rows, table, kept)
    result.insert(0, "prediction", pd.Index(labels).take(model.task.predict(probabilities)))
    return result
