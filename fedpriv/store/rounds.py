"""One finished round, as the server saves it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.ckks import EncryptedModel
from fedpriv.core.files import Json, Tensors
from fedpriv.core.view import Words
from fedpriv.queries.query import Query

# Each field's name in the file.
_BY_REGION = {"updates": "update", "masked": "masked", "sent": "sent"}
_SINGLE = {"model": "model", "mean": "aggregate"}


@dataclass(frozen=True)
class SavedRound:
    """What the server saw of a round. A training's round 0 holds the initial model alone."""

    number: int
    model: Floats | None = None  # after a round of training, unless it is `encrypted`
    updates: dict[str, Floats] = field(default_factory=dict)  # those that came in the clear
    weights: dict[str, float] = field(default_factory=dict)  # of each participant; they sum to 1
    failures: dict[str, str] = field(default_factory=dict)  # why a region's update is not there
    seconds: float = 0.0
    bytes_to_regions: int = 0
    bytes_from_regions: int = 0
    masked: dict[str, Words] = field(default_factory=dict)  # as in SeenRound
    encrypted: EncryptedModel | None = None
    sent: dict[str, Floats] = field(default_factory=dict)  # as in SeenRound
    # The weighted mean of the answers. A training leaves it out if the model's change tells it.
    mean: Doubles | None = None
    queries: Mapping[str, Query] = field(default_factory=dict)  # from the log, by region

    @property
    def total(self) -> Doubles:
        """The sum of the answers, in a round whose regions had equal weights."""
        assert self.mean is not None
        return self.mean * len(self.weights)

    def pack(self) -> tuple[Tensors, Json]:
        notes = dict(vars(self))
        del notes["queries"]
        tensors = {
            f"{kind}/{name}": values
            for key, kind in _BY_REGION.items()
            for name, values in notes.pop(key).items()
        }
        for key, kind in _SINGLE.items():
            if (values := notes.pop(key)) is not None:
                tensors[kind] = values
        if (encrypted := notes.pop("encrypted")) is not None:
            notes["encrypted"] = {"weight": encrypted.weight, "key_id": encrypted.key_id}
            for position, ciphertext in enumerate(encrypted.ciphertexts):
                tensors[f"ciphertext/{position}"] = np.frombuffer(ciphertext, np.uint8)
        return tensors, notes

    @staticmethod
    def unpack(tensors: Tensors, notes: Json) -> "SavedRound":
        def by_region(kind: str) -> Tensors:
            keys = {name: f"{kind}/{name}" for name in (*notes["weights"], *notes["failures"])}
            return {name: tensors[key] for name, key in keys.items() if key in tensors}

        if "encrypted" in notes:
            parts = (tensors[f"ciphertext/{position}"] for position in range(len(tensors)))
            ciphertexts = tuple(part.tobytes() for part in parts)
            notes = {**notes, "encrypted": EncryptedModel(ciphertexts, **notes["encrypted"])}
        arrays: Json = {key: by_region(kind) for key, kind in _BY_REGION.items()}
        arrays |= {key: tensors.get(kind) for key, kind in _SINGLE.items()}
        return SavedRound(**arrays, **notes)
