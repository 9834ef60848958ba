"""The .onnx file: the graph, and in its metadata what `fedpriv predict` needs to read a table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper

from fedpriv import __version__
from fedpriv.core import files
from fedpriv.core.errors import FedprivError, require_new
from fedpriv.core.files import Json
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Architecture
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.encoding import Encoding, Values
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.writing import Writing
from fedpriv.models.export.graph import graph_of
from fedpriv.models.prediction import Predictor, read_features
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator

FORMAT = 3  # from 2 on, the notes have the caveats; from 3 on, how the table was written
_KEY = "fedpriv"
_AT_ONCE = 20_000


def onnx_bytes(
    schema: Schema,
    predictor: Predictor,
    codes: Sequence[str] = (),
    scores: Json | None = None,
    caveats: Mapping[str, str] | None = None,
    writing: Writing | None = None,
) -> bytes:
    """Return the contents of the .onnx file.

    Args:
        schema: The columns that the model reads, and its target.
        predictor: The model, with its calibration and threshold.
        codes: Cells that mean missing in every column.
        scores: The noisy scores, from which another threshold can be read.
        caveats: By name, each reason why no ε holds for the model.
        writing: What may be published of how the table was written.
    """
    caveats, writing = dict(caveats or {}), _with_codes(writing or Writing(), codes)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    model = helper.make_model(
        graph_of(schema, predictor, writing), opset_imports=opsets, ir_version=8
    )
    model.producer_name, model.producer_version = "fedpriv", __version__
    model.doc_string = " ".join([f"Predicts {schema.target.column}.", *caveats.values()])
    read = Schema(target=schema.target, features=schema.features, inferred=schema.inferred)
    notes = {"format": FORMAT, "schema": read.to_dict(), "writing": writing.to_dict()}
    notes |= {"scores": scores, "caveats": caveats, "graph": _digest(model)}
    notes = files.with_checksum(notes)
    helper.set_model_props(model, {_KEY: json.dumps(notes)})
    return bytes(model.SerializeToString())


def write_onnx(
    path: Path,
    schema: Schema,
    predictor: Predictor,
    codes: Sequence[str] = (),
    scores: Json | None = None,
    caveats: Mapping[str, str] | None = None,
    writing: Writing | None = None,
) -> Path:
    """Write `onnx_bytes` to a new file."""
    require_new(path)
    files.write_atomically(path, onnx_bytes(schema, predictor, codes, scores, caveats, writing))
    return path


def _with_codes(writing: Writing, codes: Sequence[str]) -> Writing:
    joined = tuple(dict.fromkeys([*writing.dialect.missing_codes, *codes]))
    return writing.replace(dialect=writing.dialect.replace(missing_codes=joined))


def _digest(model: onnx.ModelProto) -> str:
    return files.digest(model.graph.SerializeToString().hex())


@dataclass(frozen=True)
class ExportedModel:
    model: onnx.ModelProto
    schema: Schema
    writing: Writing
    scores: Json | None
    caveats: dict[str, str]

    @staticmethod
    def open(path: Path) -> "ExportedModel":
        try:
            model = onnx.load_model_from_string(path.read_bytes())
            notes = json.loads({each.key: each.value for each in model.metadata_props}[_KEY])
        except (DecodeError, KeyError, ValueError) as error:
            raise FedprivError(
                f"{path} is not a model that `fedpriv export` wrote.",
                "Give such a file, a release or a run's folder.",
            ) from error
        files.require_format(path, notes, FORMAT)
        if not files.is_intact(notes) or notes["graph"] != _digest(model):
            raise FedprivError(f"{path} is damaged, or was edited.", "Export it again.")
        schema = Schema.from_dict(notes["schema"])
        writing = Writing.from_dict(notes.get("writing", {}))
        writing = _with_codes(writing, notes.get("missing_codes", ()))  # as before format 3
        return ExportedModel(model, schema, writing, notes["scores"], notes.get("caveats", {}))

    def predict(
        self,
        rows: Path | str,
        dialect: Dialect,
        threshold: float | None = None,
        keep: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Return what the graph answers, in the columns that a run's predictions have.

        A `threshold` replaces the graph's own.
        """
        from onnx.reference import ReferenceEvaluator

        new = read_features(self.schema, rows, dialect, self.writing)
        runtime, columns = ReferenceEvaluator(self.model), self._inputs(new.values)
        parts = list[Any]()
        for start in range(0, len(new.answerable), _AT_ONCE):
            part = {name: own[start : start + _AT_ONCE, None] for name, own in columns.items()}
            with np.errstate(invalid="ignore"):
                parts.append(runtime.run(None, part))
        predicted, *chances = (np.concatenate(each) for each in zip(*parts, strict=True))
        if not chances:
            numbers = predicted.astype(str).astype(np.float64)
            return new.spread(pd.DataFrame({"prediction": numbers}), keep)
        names = [f"probability_{label}" for label in self.schema.classes]
        answers = pd.DataFrame(chances[0].astype(np.float64), columns=names)
        if threshold is not None:
            called = (answers.iloc[:, 1] > threshold).to_numpy(np.int64)
            predicted = np.array(self.schema.classes, object)[called]
        answers.insert(0, "prediction", predicted)
        return new.spread(answers, keep)

    def _inputs(self, values: Values) -> dict[str, NDArray[Any]]:
        """Return each feature in the type that the graph declares for it."""
        found = {}
        blocks = Encoding(self.schema).blocks
        for block, declared, own in zip(blocks, self.model.graph.input, values, strict=True):
            if block.kind == "category":
                found[block.name] = np.array(block.categories, object)[own]
            else:
                kind = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
                found[block.name] = own.clip(np.finfo(kind).min, np.finfo(kind).max).astype(kind)
        return found


def require_exportable(
    schema: Schema, architecture: Architecture, codes: Sequence[str] = ()
) -> None:
    """Check the untrained model's export, so that one which cannot be exported spends no budget.

    A torch module is never exported, but has other uses, so its owner is only told.
    """
    if architecture.module:
        notify("A module cannot be exported or released: its weights go to model.safetensors.")
        return
    model = model_for(architecture)
    untrained = Predictor(model, model.initial_weights(seeded_generator("rehearsal")))
    try:
        onnx.checker.check_model(onnx_bytes(schema, untrained, codes))
    except (ValueError, onnx.checker.ValidationError) as error:
        raise FedprivError(
            f"This model could not be exported or released: {str(error).splitlines()[0]}",
            "Nothing was trained. Change the name or label that ONNX refuses, in the table and in "
            "the schema.",
        ) from error
