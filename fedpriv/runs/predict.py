"""A run's final model, applied to new rows."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.core.stored.observers import observe
from fedpriv.core.stored.run import CLASS_VALUES, SavedRun
from fedpriv.datasets.class_values import ClassValue
from fedpriv.models import prediction


def predict(
    run: SavedRun, rows: pd.DataFrame | Path | str, dialect: Dialect | None = None
) -> pd.DataFrame:
    """Return the final model's predictions for `rows`."""
    model = observe(run, "model").final_model
    if model is None:
        raise FedprivError(
            f"This copy of {run.path} has no readable model.", "Use a key holder's copy."
        )
    kept = run.read_json(CLASS_VALUES)["values"] if (run.path / CLASS_VALUES).exists() else ()
    return prediction.predict(run.manifest, model, rows, dialect, kept)


def save_class_values(run: SavedRun, values: Sequence[ClassValue]) -> None:
    """Keep them beside the schema, whose digest must not depend on a frame's types."""
    if values:
        run.write_json(CLASS_VALUES, {"values": list(values)})
