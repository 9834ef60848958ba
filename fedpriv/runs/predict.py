"""A run's final model, applied to new rows."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fedpriv.core.settings.dataset import Dialect
from fedpriv.core.settings.run import Settings, ThresholdSettings
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.writing import ClassValue, Writing
from fedpriv.models import prediction
from fedpriv.runs.scores import predictor_of
from fedpriv.store.run import CLASS_VALUES, PRIVATE_WRITING, WRITING, SavedRun
from fedpriv.store.truth import private_folder


def predict(
    run: SavedRun,
    rows: pd.DataFrame | Path | str,
    dialect: Dialect | None = None,
    threshold: ThresholdSettings | None = None,
    keep: Sequence[str] = (),
) -> pd.DataFrame:
    """Return the final model's predictions for `rows`, after their columns to `keep`."""
    predictor, schema = predictor_of(run, threshold), run.manifest.table_schema
    kept, writing = kept_classes(run), known_writing(run)
    return prediction.predict(schema, predictor, rows, dialect, kept, keep, writing)


def kept_classes(run: SavedRun) -> Sequence[ClassValue]:
    """Return the classes as the target's column held them, if the run was trained on a frame."""
    return run.read_json(CLASS_VALUES)["values"] if (run.path / CLASS_VALUES).exists() else ()


def known_writing(run: SavedRun) -> Writing:
    """Return all that this copy of the run knows of how its table was written."""
    is_own = (run.path / PRIVATE_WRITING).exists()
    return Writing.from_dict(run.read_json(PRIVATE_WRITING)) if is_own else public_writing(run)


def public_writing(run: SavedRun) -> Writing:
    """Return how the run's table was written, as far as that may travel with its model."""
    if not (run.path / WRITING).exists():
        return Writing.declared(run.settings.dataset)
    return Writing.from_dict(run.read_json(WRITING))


def publishable(writing: Writing, schema: Schema, settings: Settings) -> Writing:
    """Return all of `writing` for a model that states no ε, and otherwise what was declared."""
    states_epsilon = settings.mechanism.guarantees and not schema.inferred
    return writing.public(schema, settings.dataset) if states_epsilon else writing


def save_writing(run: SavedRun, writing: Writing) -> None:
    public = publishable(writing, run.manifest.table_schema, run.settings)
    if public != writing:
        private_folder(run)
        run.write_json(PRIVATE_WRITING, writing.to_dict())
    run.write_json(WRITING, public.to_dict())
