"""What every aggregation takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic

from flwr.app import RecordDict

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.ckks import EncryptedModel
from fedpriv.core.view import Words
from fedpriv.jobs.federations import normalised
from fedpriv.queries.query import Query
from fedpriv.store.log import Asked
from fedpriv.store.run import SavedRun
from fedpriv.strategies.messages import Request, vector_record
from fedpriv.strategies.region import Region
from fedpriv.strategies.transport import Replies, Reply, Transport, require_quorum


@dataclass(frozen=True)
class RoundTask:
    """One query, put to some regions."""

    requests: Mapping[str, Request]
    weights: Mapping[str, int]  # of every region that is asked
    model: Floats | EncryptedModel
    quorum: int
    transport: Transport
    sent: Mapping[str, Floats] = field(default_factory=dict)  # to those who do not get `model`
    repeats: bool = False  # whether the next round asks the same regions
    last_attempt: Callable[[], Asked | None] = lambda: None  # at this round, by the log
    # Whether the regions can pay for another attempt at this round, and still for all later ones.
    can_pay_again: Callable[[], bool] = lambda: True

    @property
    def request(self) -> Request:
        """Any one region's, for what all have in common."""
        return next(iter(self.requests.values()))

    @property
    def query(self) -> Query:
        return self.request.query

    @property
    def number(self) -> int:
        return self.request.round

    @property
    def clear_model(self) -> Floats:
        assert not isinstance(self.model, EncryptedModel)  # only ckks ever makes one
        return self.model

    def content(self, name: str) -> RecordDict:
        """Return a region's request, with its model in the clear."""
        model = vector_record(self.sent.get(name, self.clear_model))
        return RecordDict({"request": self.requests[name].record(), "model": model})

    def shares(self, participants: Iterable[str]) -> dict[str, float]:
        return normalised({name: self.weights[name] for name in participants})

    def require_quorum(self, valid: int, failures: Mapping[str, str]) -> None:
        require_quorum(self.number, self.quorum, valid, failures)


@dataclass(frozen=True)
class Aggregate:
    """The weighted mean of the answers, and what else the server saw on the way."""

    # An encrypted mean of updates has the model added to it. None: the round is void.
    mean: Doubles | EncryptedModel | None
    weights: dict[str, float]  # of each participant; they sum to 1
    failures: dict[str, str]
    answers: dict[str, Floats] = field(default_factory=dict)  # those that came in the clear
    masked: dict[str, Words] = field(default_factory=dict)


class Aggregator(ABC, Generic[Reply]):
    """`answer` is the client half. An instance is the server half, for one run."""

    def __init__(self, run: SavedRun | None = None) -> None:
        """`run` is where to keep what must outlast a restart."""
        self.run = run

    @staticmethod
    @abstractmethod
    def answer(region: Region, request: Request, content: RecordDict) -> RecordDict:
        """Return a region's reply to one message."""

    @abstractmethod
    def configure(self, task: RoundTask) -> dict[str, RecordDict]:
        """Return the message that asks each region. An exchange of keys may come first."""

    def as_sent(self, request: Request) -> Request:
        """Return a region's request as the last `configure` has sent it."""
        return request

    @abstractmethod
    def read(self, task: RoundTask, content: RecordDict) -> Reply:
        """Unpack one reply, or raise BadMessage."""

    @abstractmethod
    def aggregate(self, task: RoundTask, replies: Replies[Reply]) -> Aggregate:
        """Return the aggregate, or raise RoundFailed."""

    def forget(self) -> None:
        """Drop what was kept of a round, once it is recorded."""
