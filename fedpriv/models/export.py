"""A model's ONNX file: writing it, opening it, and predicting from it.

Beside the graph, the file's metadata has what `fedpriv predict` needs to read a table.
"""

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
from fedpriv.core.recipe import Architecture, RegionInput
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.encoding import Encoding, Values
from fedpriv.datasets.region_input import spellings
from fedpriv.datasets.schema import Labels, Schema
from fedpriv.datasets.writing import Writing
from fedpriv.models.graph import graph_of
from fedpriv.models.prediction import Predictor, in_parts, read_features
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator

# From 2 on, the notes have the caveats; from 3 on, how the table was written; from 4 on, regions.
FORMAT = 4
_KEY = "fedpriv"
_ROWS_AT_ONCE, _VALUES_AT_ONCE = 10_000, 2**19  # the second counts rows times the widest layer


def onnx_bytes(
    schema: Schema,
    predictor: Predictor,
    writing: Writing,
    caveats: Mapping[str, str],
    scores: Json | None = None,
) -> bytes:
    """Return the contents of the .onnx file.

    Args:
        schema: The columns that the model reads, and its target.
        predictor: The model, with its calibration and threshold.
        writing: What may be published of how the table was written.
        caveats: By name, each reason why no ε holds for the model.
        scores: The noisy scores, from which another threshold can be read.
    """
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    model = helper.make_model(
        graph_of(schema, predictor, writing), opset_imports=opsets, ir_version=8
    )
    model.producer_name, model.producer_version = "fedpriv", __version__
    model.doc_string = " ".join([f"Predicts {schema.target.column}.", *caveats.values()])
    read = Schema(target=schema.target, features=schema.features, inferred=schema.inferred)
    notes = {"format": FORMAT, "schema": read.to_dict(), "writing": writing.to_dict()}
    if regions := predictor.regions:
        notes["schema"] = read.replace(region=schema.region).to_dict()
        notes["regions"] = RegionInput(column=regions.column, names=regions.names).to_dict()
    notes |= {"scores": scores, "caveats": caveats, "graph": _digest(model)}
    notes = files.with_checksum(notes)
    helper.set_model_props(model, {_KEY: json.dumps(notes)})
    return bytes(model.SerializeToString())


def write_onnx(path: Path, content: bytes) -> Path:
    require_new(path)
    files.write_atomically(path, content)
    return path


def _digest(model: onnx.ModelProto) -> str:
    return files.digest(model.graph.SerializeToString().hex())


@dataclass(frozen=True)
class ExportedModel:
    model: onnx.ModelProto
    schema: Schema
    writing: Writing
    scores: Json | None
    caveats: dict[str, str]
    regions: RegionInput | None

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
        before_format_3 = {"dialect": {"missing_codes": notes.get("missing_codes", ())}}
        writing = Writing.from_dict(notes.get("writing", before_format_3))
        regions = RegionInput.from_dict(notes["regions"]) if "regions" in notes else None
        caveats = notes.get("caveats", {})
        return ExportedModel(model, schema, writing, notes["scores"], caveats, regions)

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
        new = read_features(self.schema, rows, dialect, self.writing, self.regions)
        predicted, *chances = self.outputs_for(new.values)
        if not chances:
            predicted = predicted.astype(str).astype(np.float64)
            chances = [np.empty((len(predicted), 0))]
        elif threshold is not None:
            called = (chances[0][:, 1].astype(np.float64) > threshold).astype(np.int64)
            predicted = np.array(self.schema.classes, object)[called]
        return new.answered(predicted, chances[0], self.schema.classes, keep)

    def outputs_for(self, values: Values) -> list[NDArray[Any]]:
        """Return the graph's outputs for features that are not yet encoded, a part at a time."""
        runtime, constants = _Runtime(self.model), self.model.graph.initializer
        widest = max(each.dims[-1] for each in constants if each.dims)
        rows = min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // widest + 1)
        parts = [runtime.run(self._inputs(part)) for part in in_parts(values, rows)]
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _inputs(self, values: Values) -> dict[str, NDArray[Any]]:
        """Return each feature in the type that the graph declares for it."""
        found = {}
        blocks = Encoding(self.schema).blocks
        for block, declared, own in zip(blocks, self.model.graph.input, values, strict=False):
            if block.kind == "category":
                found[block.name] = np.array(block.categories, object)[own]
            else:
                kind = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
                found[block.name] = own.clip(np.finfo(kind).min, np.finfo(kind).max).astype(kind)
        if self.regions:
            spelled = [own[0] for own in spellings(self.schema, self.regions)]
            found[self.regions.column] = np.array([*spelled, ""], object)[values[-1]]
        return {name: own[:, None] for name, own in found.items()}


class _Runtime:
    """ONNX's reference operators, run so that each value is let go of after its last use.

    `ReferenceEvaluator.run` keeps them all: for each column, several numbers a row and bin.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        from onnx.reference import ReferenceEvaluator

        self._evaluator = ReferenceEvaluator(model)
        nodes = model.graph.node
        # The graph's inputs stay, since the branches of an `If` read them without naming them.
        between = {name for node in nodes for name in node.output}
        between -= set(self._evaluator.output_names)
        self._last_reader = {
            name: at for at, node in enumerate(nodes) for name in node.input if name in between
        }

    @np.errstate(invalid="ignore")
    def run(self, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        known = {**self._evaluator.rt_inits_, **inputs}
        for at, node in enumerate(self._evaluator.rt_nodes_):
            context = {"context": known} if node.need_context() else {}
            outputs = node.run(*(known[name] for name in node.input), **context)
            known.update(zip(node.output, outputs, strict=True))
            for name in set(node.input):
                if self._last_reader.get(name) == at:
                    del known[name]
        return [known[name] for name in self._evaluator.output_names]


def require_exportable(schema: Schema, architecture: Architecture, codes: Labels = ()) -> None:
    """Check the untrained model's export, so that one which cannot be exported spends no budget.

    A torch module is never exported, but has other uses, so its owner is only told.
    """
    if architecture.module:
        notify("A module cannot be exported or released: its weights go to model.safetensors.")
        return
    model = model_for(architecture)
    untrained = Predictor(model, model.initial_weights(seeded_generator("rehearsal")))
    writing = Writing(dialect=Dialect(missing_codes=codes))
    try:
        onnx.checker.check_model(onnx_bytes(schema, untrained, writing, {}))
    except (ValueError, onnx.checker.ValidationError) as error:
        raise FedprivError(
            f"This model could not be exported or released: {str(error).splitlines()[0]}",
            "Nothing was trained. Change the name or label that ONNX refuses, in the table and in "
            "the schema.",
        ) from error
