"""What passes between the server and a region. Both ends check what they receive."""

import hashlib
import re
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from numpy.typing import NDArray
from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, model_validator

from fedpriv import __version__
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.console import printable
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.settings.base import Count, Frozen, Natural, stored_when_set
from fedpriv.core.settings.training import AggregationName
from fedpriv.datasets.columns import predicting
from fedpriv.datasets.encoding import Encoding
from fedpriv.privacy.policy import listed, not_allowed
from fedpriv.queries.kinds import query_from
from fedpriv.queries.model import ModelQuery
from fedpriv.queries.query import Node, Query
from fedpriv.store.run import Manifest, SavedRun

# Error codes of a reply. Only a refusal's text is shown: its author vouches that it holds no data.
REFUSED, FAILED = 1001, 1002
# Message types besides Flower's own "train", which carries a query.
HELLO, KEY_EXCHANGE = "query.hello", "query.secure"

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_MOST_ROUNDS = 10**6


class BadMessage(Exception):
    """A message that breaks the protocol. The text never quotes the message."""


class Refusal(Exception):
    """A region declines a request, for a reason that shows nothing of its records."""


class Wire(Frozen):
    """A checked value that travels as JSON, with its bytes in base64."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    def record(self) -> ConfigRecord:
        return ConfigRecord({"json": self.model_dump_json(exclude_none=True)})

    @classmethod
    def read(cls, content: RecordDict, key: str) -> Self:
        try:
            return cls.model_validate_json(str(content[key]["json"]))
        except (KeyError, TypeError, ValueError, FedprivError) as error:
            raise BadMessage("a message that this version cannot read") from error


class Roster(Frozen):
    """The regions of one sum under `aggregation=pinned`."""

    pinned: str  # the digest of the keys that each of them must have pinned
    weights: dict[str, Annotated[int, Field(strict=True, ge=1, le=10**12)]]


def _query(content: Any) -> Query:
    return content if isinstance(content, Query) else query_from(dict(content))


class Request(Wire):
    """Asks one region one query, to be answered under one aggregation."""

    version: str
    run_id: str
    round: Count  # its place in the run's log
    region: str
    query: Annotated[SerializeAsAny[Query], BeforeValidator(_query)]
    aggregation: AggregationName
    schema_digest: str
    # For a model of another column than the target of the region's schema. `schema_digest` is then
    # of the schema that both ends derive from their own.
    target: str | None = stored_when_set()
    run_folder: str | None = None  # where simulated regions find their rows; a real one ignores it
    roster: Roster | None = stored_when_set()
    # How often the question was given up before. Each attempt has new masks, noise and charge.
    attempt: Natural = stored_when_set(0)
    once: bool = stored_when_set(False)  # asks the region to give this attempt no second answer

    @staticmethod
    def common(
        manifest: Manifest, number: int, aggregation: AggregationName, run: SavedRun | None = None
    ) -> dict[str, Any]:
        """Return the fields that all requests of a round share. Simulated regions need `run`."""
        simulated = manifest.origin == "simulation"
        return {
            "version": __version__,
            "run_id": manifest.id,
            "round": number,
            "aggregation": aggregation,
            "schema_digest": manifest.schema_digest,
            "target": manifest.other_target,
            "run_folder": str(run.path.resolve()) if run and simulated else None,
        }

    @property
    def is_answered_once(self) -> bool:
        """Under pinned masks, a second answer would let a server average a region's noise away."""
        return self.once or self.aggregation == "pinned"

    def digest(self, model: Floats) -> str:
        """Return a digest of the question, which neither a move nor an upgrade changes."""
        asked = self.model_dump_json(exclude={"run_folder", "version"})
        return hashlib.sha256(asked.encode() + model.tobytes()).hexdigest()

    def objection(self, node: Node) -> str | None:
        """Return why a real node refuses this, whatever its budget. It reads public facts alone.

        A node calls this for each request, and a server for each planned one before a run.
        """
        if self.version != __version__:
            return f"it runs fedpriv {__version__}, and the server another version"
        if not _RUN_ID.fullmatch(self.run_id):
            return "the run's id is not one that fedpriv makes"
        if (question := self.query.question) not in (answered := node.policy.questions):
            return (
                f"its policy does not list {question} under `questions` (only {listed(answered)})"
            )
        if self.target is not None:
            if not isinstance(self.query, ModelQuery):
                return "only a query at a model can name a target"
            try:
                node = replace(node, schema=predicting(node.schema, self.target))
                Encoding(node.schema)
            except FedprivError:
                return "its schema allows no model of that column"
        if self.schema_digest != digest(node.schema.to_dict()):
            return "it has another schema than the run"
        if self.region != node.name:
            return f"it is the region {node.name}"
        if self.query.terms.rows_per_person != node.schema.rows_per_person:
            return f"its schema allows a person {node.schema.rows_per_person} rows"
        if self.round > _MOST_ROUNDS:
            return f"a run has at most {_MOST_ROUNDS:,} rounds"
        found = self.query.objection(node, self.aggregation, self.round)
        return found or not_allowed("aggregation", self.aggregation, node.policy.aggregations)

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if self.query.is_share and self.aggregation != "pinned":
            raise BadMessage("a request for a share of the noise without pinned masks")
        return self

    @classmethod
    def read(cls, content: RecordDict, key: str = "request") -> Self:
        return super().read(content, key)


class Greeting(Wire):
    """A node's answer to `HELLO`."""

    version: str
    region: str
    schema_digest: str

    @model_validator(mode="before")
    @classmethod
    def _require_this_version(cls, fields: Any) -> Any:
        """Check this first: another version's greeting may have other fields."""
        if isinstance(fields, dict) and (theirs := fields.get("version")) != __version__:
            shown = printable(str(theirs))[:20]
            raise BadMessage(f"a message of fedpriv {shown}, not of {__version__}")
        return fields

    def content(self) -> RecordDict:
        return RecordDict({"deployment": self.record()})

    @classmethod
    def read(cls, content: RecordDict, key: str = "deployment") -> Self:
        return super().read(content, key)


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


def update_record(update: NDArray[Any], sparse: bool) -> ArrayRecord:
    """A sparse update travels as its values that are not 0, and one bit for each position."""
    if not sparse:
        return vector_record(update)
    kept = update != 0
    return ArrayRecord({"kept": Array(np.packbits(kept)), "values": Array(update[kept])})


def read_update(
    content: RecordDict, size: int, dtype: type[np.generic] = np.float32
) -> NDArray[Any]:
    record = content.get("update")
    if not isinstance(record, ArrayRecord) or set(record) != {"kept", "values"}:
        return read_vector(content, "update", size, dtype)
    bits = _checked(record["kept"], "update", (size + 7) // 8, np.uint8)
    kept = np.flatnonzero(np.unpackbits(bits, count=size))
    update = np.zeros(size, dtype)
    update[kept] = _checked(record["values"], "update", len(kept), dtype)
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
