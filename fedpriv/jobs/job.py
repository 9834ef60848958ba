"""What every job is: it decides what the regions are asked next, and makes a result of that."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.ckks import EncryptedModel
from fedpriv.core.settings.training import AggregationName
from fedpriv.queries.query import Query
from fedpriv.store.rounds import SavedRound

Planned = Mapping[str, Counter[Query]]  # by region: the queries, and how often each is asked


@dataclass(frozen=True)
class Round:
    """One question to some regions, whose answers are added up."""

    queries: Mapping[str, Query]  # by region
    model: Floats | EncryptedModel = field(default_factory=lambda: np.zeros(0, np.float32))
    models_apart: Mapping[str, Floats] = field(default_factory=dict)  # in place of `model`
    number: int | None = None  # its place in the log; by default the next that is free
    weights: Mapping[str, int] | None = None  # in the mean; by default equal
    quorum: int | None = None  # by default as the run's settings have it
    aggregation: AggregationName | None = None  # by default the run's
    # Whether a region answers it only once, so that asking again after a kill costs nothing.
    once: bool = True
    essential: bool = True  # if not, a void attempt is repeated only where the budgets allow it
    same_regions_follow: bool = False  # lets secure aggregation prepare the next round


class Job(ABC):
    """A series of rounds, each of which may depend on the answers before it.

    A new job resumes a stopped one by taking its saved rounds again, so `take` must be repeatable.
    """

    folder: ClassVar[str] = "answers"  # of the run, in which its rounds are saved

    @abstractmethod
    def next_round(self) -> Round | None:
        """Return what to ask now, or None if the job is done."""

    @abstractmethod
    def take(self, finished: SavedRound) -> None:
        """Take in a round's aggregate."""

    @abstractmethod
    def result(self) -> object:
        """Return what the rounds so far have found."""

    def planned(self) -> Planned:
        """Return what is still to be asked, as far as that is known. It gives the job's cost."""
        asked = self.next_round()
        return {name: Counter([query]) for name, query in asked.queries.items()} if asked else {}

    def record(self, finished: SavedRound) -> SavedRound:
        """Take in a round that has just ended, and return it as it is to be saved."""
        self.take(finished)
        return finished

    def resume(self, saved: Sequence[SavedRound]) -> None:
        for finished in saved:
            self.take(finished)

    def go_without(self, reason: str) -> bool:
        """Skip the round that has failed, if the job can. Otherwise the run stops there."""
        return False
