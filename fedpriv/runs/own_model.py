"""A region's own model: made from a run and the region's rows, kept in one file, and applied.

The file has all that predicting needs, so that a region can be given its own and no other's.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fedpriv.core import files
from fedpriv.core.arrays import Floats
from fedpriv.core.console import isolated
from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.metrics import MetricName
from fedpriv.core.progress import notify, track
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import RegionRows
from fedpriv.core.settings.base import Frozen
from fedpriv.core.settings.dataset import Dialect
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.writing import ClassValue, Writing
from fedpriv.jobs.scoring import threshold_for
from fedpriv.models import prediction
from fedpriv.models.own import SUFFIX, Way
from fedpriv.models.own.choice import candidates
from fedpriv.models.own.fit import Fit, Learner
from fedpriv.models.own.linear import Linear
from fedpriv.models.own.trees import Binning, Tree
from fedpriv.models.prediction import Predictor
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.calibration import Calibration
from fedpriv.models.tasks.correction import Correction
from fedpriv.runs.predict import kept_classes, known_writing
from fedpriv.runs.scores import predictor_of, require_two_classes
from fedpriv.store import truth
from fedpriv.store.older import verify
from fedpriv.store.run import SavedRun

FORMAT = 1
FOLDER = "own-models"  # within the private folder of a run, or of a region's kit
UNPROTECTED = "It was fitted to the region's records without noise, so no ε covers it."


class About(Frozen):
    """What the file holds beside its arrays."""

    format: int
    unprotected: str  # for whoever opens the file with other tools
    region: str
    run: str
    chosen: Way
    scores: dict[Way, dict[MetricName, float | None]]  # on the held-out rows
    table_schema: Schema
    writing: Writing
    class_values: tuple[ClassValue, ...]
    # Of the shared model.
    architecture: Architecture
    module: str | None
    calibration: Calibration
    correction: Correction
    threshold: float

    @property
    def warning(self) -> str:
        return (
            f"This is the own model of {isolated(self.region)}, and takes every row for one of "
            f"that region. {UNPROTECTED} Keep it and its predictions there."
        )


@dataclass(frozen=True)
class OwnModel:
    about: About
    shared_weights: Floats
    region_inputs: Floats  # that follow the features', if the shared model tells regions apart
    binning: Binning
    fit: Fit

    @staticmethod
    def of(run: SavedRun, region: RegionRows) -> "OwnModel":
        """Return the best of the region's three models. Only its training rows fit and choose."""
        shared, schema, test = predictor_of(run), run.manifest.table_schema, region.test
        found, task = candidates(Encoding(schema).blocks, shared, region.train), shared.model.task
        held_out = found.outputs(shared, test.x) if len(test) else {}
        about = About(
            format=FORMAT,
            unprotected=UNPROTECTED,
            region=region.name,
            run=run.manifest.id,
            chosen=found.chosen,
            scores={
                way: task.evaluate(outputs, test.y, test.weight, shared.cut)
                for way, outputs in held_out.items()
            },
            table_schema=schema,
            writing=known_writing(run),
            class_values=tuple(kept_classes(run)),
            architecture=run.recipe.architecture,
            module=run.settings.model.path,
            calibration=shared.calibration,
            correction=shared.correction,
            threshold=shared.threshold,
        )
        region_inputs = region.train.x[0, Encoding(schema).width :]
        fit = found.fits[found.chosen]
        return OwnModel(about, shared.weights, region_inputs, found.learner.binning, fit)

    def write(self, folder: Path, label: str) -> Path:
        """Write the file into a private `folder`. `label` tells it from the others there."""
        files.make_folder(folder, 0o700)
        # A region's name is the user's text, so only its letters and digits enter a path.
        letters = "-".join(re.findall(r"\w+", self.about.region))[:40]
        tensors = {"shared": self.shared_weights, "region": self.region_inputs}
        tensors |= self.binning._asdict() | self.fit.linear._asdict()
        for name in Tree._fields:
            tensors[name] = np.array([getattr(tree, name) for tree in self.fit.trees])
        path = folder / f"{letters}-{label}{SUFFIX}".lstrip("-")
        files.write_tensors(path, tensors, self.about.to_dict(), private=True)
        return path

    @staticmethod
    def read(path: Path) -> "OwnModel":
        unreadable = FedprivError(
            f"{path} is missing, damaged, or no region's own model.",
            "`fedpriv refine` writes it again, and spends nothing.",
        )
        try:
            tensors, notes = files.read_tensors(path)
        except FedprivError as error:
            raise error if isinstance(error.__cause__, PermissionError) else unreadable from None
        if "unprotected" not in notes:
            raise unreadable
        files.require_format(path, notes, FORMAT)
        binning, linear, trees = (
            [tensors[name] for name in kind._fields] for kind in (Binning, Linear, Tree)
        )
        fit = Fit(Linear(*linear), tuple(map(Tree, *trees)))
        about = About.from_dict(notes)
        return OwnModel(about, tensors["shared"], tensors["region"], Binning(*binning), fit)

    def predict(
        self,
        rows: pd.DataFrame | Path,
        dialect: Dialect | None = None,
        threshold: ThresholdSettings | None = None,
        keep: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Return the predictions for `rows`, after their columns to `keep`."""
        about, model = self.about, model_for(self.about.architecture)
        probability = about.threshold
        if threshold and threshold.given:
            require_two_classes(threshold, model.task)
            probability = threshold_for(None, Calibration(), threshold)
        predictor = _OwnPredictor(
            model, self.shared_weights, about.calibration, probability, about.correction, own=self
        )
        return prediction.predict(
            about.table_schema, predictor, rows, dialect, about.class_values, keep, about.writing
        )


@dataclass(frozen=True)
class _OwnPredictor(Predictor):
    """The shared model, followed by a region's fit."""

    own: OwnModel = field(kw_only=True)

    @property
    def regions(self) -> None:
        """No row is asked for its region."""

    def outputs(self, x: Floats) -> Floats:
        own = self.own
        shared = super().outputs(np.hstack([x, np.tile(own.region_inputs, (len(x), 1))]))
        learner = Learner(self.model.task, Encoding(own.about.table_schema).blocks, own.binning)
        return learner.outputs(own.fit, x, shared)


def refine(run: SavedRun, region: str | None = None) -> Iterator[Path]:
    """Write the own model of each region whose rows the run holds, or of one. Yield the files."""
    run.require_finished()
    verify(run)
    if not (names := truth.known_regions(run)):
        raise FedprivError(
            f"{run.path} holds no region's records.",
            "On a node, add --kit with the region's kit. Otherwise use the copy of the run that "
            "has its private/ folder.",
        )
    for name in track(names if region is None else [named(region, names)], "Refining"):
        rows = truth.load_region(run, name)
        if len(rows.train):
            number = run.manifest.names.index(name) + 1
            yield OwnModel.of(run, rows).write(truth.private_folder(run) / FOLDER, str(number))
        else:
            notify(f"{isolated(name)} has no training rows, and keeps the shared model.")


def named(region: str, names: Sequence[str]) -> str:
    """Return the one of `names` that the user means."""
    if region in names:
        return region
    if alike := [name for name in names if fold(name) == fold(region)]:
        return alike[0]
    listed = f"Choose one of: {', '.join(names[:20])}{', ...' * (len(names) > 20)}."
    raise FedprivError(
        f"No records of a region {region} are here.", did_you_mean(region, names, listed)
    )
