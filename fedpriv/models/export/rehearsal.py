"""An export before any training, so that what cannot be exported spends no budget."""

from collections.abc import Sequence

import onnx

from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Architecture
from fedpriv.datasets.schema import Schema
from fedpriv.models.export.file import onnx_bytes
from fedpriv.models.prediction import Predictor
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator


def require_exportable(
    schema: Schema, architecture: Architecture, codes: Sequence[str] = ()
) -> None:
    """Export the untrained model, and raise unless ONNX's own checker accepts the file.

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
