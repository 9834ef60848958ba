"""What passes between the server and a region. Both ends check what they receive."""

import json
from typing import Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from numpy.typing import NDArray
from pydantic import ConfigDict

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.core.settings.base import Count, Frozen
from fedpriv.core.settings.training import AggregationName, TrainerName

# Error codes of a reply. Only a refusal's text is shown: its author vouches that it holds no data.
REFUSED, FAILED = 1001, 1002


class BadMessage(Exception):
    """A message that breaks the protocol. The text never quotes the message."""


class Refusal(Exception):
    """A region declines a request, for a reason that shows nothing of its records."""


class TrainRequest(Frozen):
    version: str
    run_id: str
    round: Count
    architecture: Architecture
    plan: RegionPlan
    trainer: TrainerName
    aggregation: AggregationName
    schema_digest: str
    run_folder: str | None = None  # where simulated regions find their rows; a real one ignores it

    def record(self) -> ConfigRecord:
        return ConfigRecord({"json": self.model_dump_json()})

    @staticmethod
    def read(content: RecordDict) -> "TrainRequest":
        try:
            return TrainRequest.model_validate(json.loads(str(content["request"]["json"])))
        except (KeyError, ValueError) as error:
            raise BadMessage("a request that this version cannot read") from error


class Wire(Frozen):
    """A checked value that travels as JSON, with its bytes in base64."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    def record(self) -> ConfigRecord:
        return ConfigRecord({"json": self.model_dump_json(exclude_none=True)})

    @classmethod
    def read(cls, content: RecordDict, key: str) -> Self:
        try:
            return cls.model_validate_json(str(content[key]["json"]))
        except (KeyError, ValueError) as error:
            raise BadMessage(f"{key} that this version cannot read") from error


def require_keys(content: RecordDict, *keys: str) -> None:
    if set(content) != set(keys):
        raise BadMessage(f"a reply with other keys than the {' and '.join(keys)}")


def require_summable(values: Doubles | Floats, limit: float) -> None:
    """The server cannot check what it cannot see, so the region does, after its noise."""
    if not (np.abs(values) <= limit).all():
        raise Refusal(
            f"its values are not finite or lie beyond ±{limit:,.0f}, which would wrap the sum "
            "around (is train.learning_rate too large?)"
        )


def vector_record(vector: NDArray[Any]) -> ArrayRecord:
    return ArrayRecord({"flat": Array(vector)})


def update_record(update: Floats, share: float) -> ArrayRecord:
    """A region that shares part of its update sends that part, and one bit for each position."""
    if share == 1:
        return vector_record(update)
    kept = update != 0
    return ArrayRecord({"kept": Array(np.packbits(kept)), "values": Array(update[kept])})


def read_update(content: RecordDict, size: int) -> Floats:
    record = content.get("update")
    if not isinstance(record, ArrayRecord) or set(record) != {"kept", "values"}:
        return read_vector(content, "update", size)
    bits = _checked(record["kept"], "update", (size + 7) // 8, np.uint8)
    kept = np.flatnonzero(np.unpackbits(bits, count=size))
    update = np.zeros(size, np.float32)
    update[kept] = _checked(record["values"], "update", len(kept), np.float32)
    return update


def read_vector(
    content: RecordDict, key: str, size: int, dtype: type[np.generic] = np.float32
) -> NDArray[Any]:
    record = content.get(key)
    if not isinstance(record, ArrayRecord) or list(record) != ["flat"]:
        raise BadMessage(f"no {key}")
    return _checked(record["flat"], key, size, dtype)


def _checked(array: Array, key: str, size: int, dtype: type[np.generic]) -> NDArray[Any]:
    try:
        vector = array.numpy()
    except (ValueError, TypeError, EOFError, MemoryError) as error:
        raise BadMessage(f"an unreadable {key}") from error
    if not isinstance(vector, np.ndarray) or vector.shape != (size,) or vector.dtype != dtype:
        raise BadMessage(f"{key} values of the wrong shape or type")
    if not np.isfinite(vector).all():
        raise BadMessage(f"{key} values that are not finite (is train.learning_rate too large?)")
    return vector
