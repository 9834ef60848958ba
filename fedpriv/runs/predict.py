"""A run's final model, applied to new rows."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fedpriv.core.settings.dataset import Dialect
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.core.stored.run import CLASS_VALUES, SavedRun
from fedpriv.datasets.class_values import ClassValue
from fedpriv.models import prediction
from fedpriv.runs.scores import predictor_of


def predict(
    run: SavedRun,
    rows: pd.DataFrame | Path | str,
    dialect: Dialect | None = None,
    threshold: ThresholdSettings | None = None,
    keep: Sequence[str] = (),
) -> pd.DataFrame:
    """Return the final model's predictions for `rows`, after their columns to `keep`."""
    predictor, dialect = predictor_of(run, threshold), dialect or Dialect()
    codes = (*run.settings.dataset.missing_codes, *dialect.missing_codes)
    kept = run.read_json(CLASS_VALUES)["values"] if (run.path / CLASS_VALUES).exists() else ()
    schema, dialect = run.manifest.table_schema, dialect.replace(missing_codes=codes)
    return prediction.predict(schema, predictor, rows, dialect, kept, keep)


def save_class_values(run: SavedRun, values: Sequence[ClassValue]) -> None:
    """Keep them beside the schema, whose digest must not depend on a frame's types."""
    if values:
        run.write_json(CLASS_VALUES, {"values": list(values)})
