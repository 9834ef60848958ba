"""A run's model as an ONNX file, and predictions from such a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedpriv.core.settings.dataset import Dialect
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.jobs.scoring import NoisyScores, threshold_for
from fedpriv.models.export import ExportedModel, onnx_bytes, write_onnx
from fedpriv.models.registry import task_for
from fedpriv.models.tasks.calibration import Calibration
from fedpriv.runs.predict import public_writing
from fedpriv.runs.scores import predictor_of, require_two_classes, stored_scores
from fedpriv.store.older import verify
from fedpriv.store.run import SavedRun


def contents(run: SavedRun) -> dict[str, Any]:
    """Return the arguments of the file. The regions' names may come from the rows, and stay out."""
    from fedpriv.runs.guarantees import marks  # its accountant loads slowly

    run.require_finished()
    verify(run)
    schema, scores = run.manifest.table_schema, stored_scores(run)
    if scores:
        bands = scores.bands.replace(regions=()) if scores.bands else None
        scores = scores.replace(bands=bands, outcomes=None)
    return {
        "schema": schema,
        "predictor": predictor_of(run),
        "scores": scores.to_dict() if scores and len(schema.classes) == 2 else None,
        "caveats": marks(run),
        "writing": public_writing(run),
    }


def export(run: SavedRun, path: Path) -> Path:
    return write_onnx(path, onnx_bytes(**contents(run)))


def predict_exported(
    model: ExportedModel,
    rows: Path,
    dialect: Dialect,
    wanted: ThresholdSettings | None = None,
    keep: Sequence[str] = (),
) -> pd.DataFrame:
    if not (wanted and wanted.given):
        return model.predict(rows, dialect, keep=keep)
    require_two_classes(wanted, task_for(model.schema))
    scores = NoisyScores.from_dict(model.scores) if model.scores else None
    bands, calibration = (scores.bands, scores.calibration) if scores else (None, Calibration())
    return model.predict(rows, dialect, threshold_for(bands, calibration, wanted), keep)
