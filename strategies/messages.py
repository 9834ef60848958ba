"""What passes between the server and a region. Both ends check what they receive."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, model_validator

from fedpriv import __version__
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.console import printable
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.core.settings.base import Count, Frozen, Natural, stored_when_set
from fedpriv.core.settings.training import AggregationName, TrainerName
from fedpriv.models.queries import ScoringQuery, round_query
from fedpriv.privacy.queries import NoisyHistogram, Query
from fedpriv.store.run import Manifest, SavedRun
from fedpriv.strategies.work import LocalWork

# Error codes of a reply. Only a refusal's text is shown: its author vouches that it holds no data.
REFUSED, FAILED = 1001, 1002
# Message types besides Flower's own "train", which carries a query.
HELLO, KEY_EXCHANGE = "query.hello", "query.secure"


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
        except (KeyError, ValueError, FedprivError) as error:
            raise BadMessage("a message that this version cannot read") from error


class Roster(Frozen):
    """The regions of one sum under `aggregation=pinned`."""

    pinned: str  # the digest of the keys that each of them must have pinned
    weights: dict[str, Annotated[int, Field(strict=True, ge=1, le=10**12)]]


class Request(Wire):
    """Asks one region one query, to be answered under one aggregation."""

    version: str
    run_id: str
    round: Count
    architecture: Architecture
    plan: RegionPlan
    trainer: TrainerName
    aggregation: AggregationName
    schema_digest: str
    run_folder: str | None = None  # where simulated regions find their rows; a real one ignores it
    histogram: NoisyHistogram | None = None  # asks for the model's score, and not for training
    roster: Roster | None = stored_when_set()
    # How often the question was given up before. Each attempt has new masks, noise and charge.
    attempt: Natural = stored_when_set(0)
    work: LocalWork | None = stored_when_set()  # under masks, the rule behind every region's plan

    @property
    def query(self) -> Query:
        if self.histogram is not None:
            return ScoringQuery(self.architecture, self.histogram)
        return round_query(self.architecture, self.plan, self.trainer)

    def common_terms(self) -> Json:
        """Return all that decides a region's part of a hidden sum, and must be equal in it.

        Each region has its own noise, but more of that only hides its update better.
        """
        own = {"name", "rows", "noise_multiplier", "counting"}
        if self.histogram:
            return self.histogram.model_dump(mode="json", exclude={"noise"})
        if self.work and self.work.gives(self.plan):
            terms = self.plan.model_dump(mode="json", exclude={*own, "batch_size", "steps"})
            return {**terms, "work": self.work.to_dict()}
        return self.plan.model_dump(mode="json", exclude=own)

    def among(self, roster: Roster) -> Self:
        """Return the request for a sum of these regions, with the shares sized for them."""
        terms = self.query.terms
        terms = terms.replace(summed=len(roster.weights)) if terms.summed else terms
        return self.replace(roster=roster, **{"histogram" if self.histogram else "plan": terms})

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if self.query.is_share and self.aggregation != "pinned":
            raise BadMessage("a request for a share of the noise without pinned masks")
        if self.plan.counts and self.architecture.binning is None:
            raise BadMessage("a request to count the bins of a model that has none")
        return self

    @classmethod
    def read(cls, content: RecordDict, key: str = "request") -> Self:
        return super().read(content, key)


def requests_for(
    manifest: Manifest, number: int, asked: Iterable[RegionPlan], run: SavedRun | None = None
) -> dict[str, Request]:
    """Return each region's request to train in a round. Simulated regions need `run`."""
    plans = list(asked)
    common: dict[str, Any] = {
        "version": __version__,
        "run_id": manifest.id,
        "round": number,
        "architecture": manifest.recipe.architecture,
        "trainer": manifest.settings.trainer,
        "aggregation": manifest.recipe.aggregation,
        "schema_digest": manifest.schema_digest,
        "run_folder": str(run.path.resolve()) if run and manifest.origin == "simulation" else None,
    }
    if manifest.recipe.aggregation in ("secure", "pinned") and not plans[0].summed:
        common["work"] = LocalWork.common_to(plans)
    return {plan.name: Request(plan=plan, **common) for plan in plans}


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


def update_record(update: NDArray[Any], share: float) -> ArrayRecord:
    """A region that shares part of its update sends that part, and one bit for each position."""
    if share == 1:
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
