"""A run's log: all that its regions were asked, noted before it is sent. ε follows from it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from pydantic_core import to_jsonable_python

from fedpriv.core.files import Json
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.privacy.terms import NoisySize, Preliminary, after, composed
from fedpriv.queries.kinds import query_from
from fedpriv.queries.query import Part, Query
from fedpriv.store.study_ledger import Sharing

if TYPE_CHECKING:
    from dp_accounting import DpEvent


@dataclass(frozen=True)
class Asked:
    """One attempt at one round. It counts whether or not a reply arrived."""

    round: int
    queries: Mapping[str, Query]  # by region
    attempt: int = 0
    # Whether sending this attempt again releases nothing new: a region then repeats its answer or
    # refuses, or a seed gives the same noise.
    repeatable: bool = False


class Log:
    """The entries, in the order in which they were made.

    Args:
        drafts: What learning the schema, and the regions' names and sizes, has cost every region.
        sizes: The noise on each size that a node released by itself.
        requests: The rounds so far.
        write: Stores the log. It is called with every new entry.
    """

    def __init__(
        self,
        drafts: Iterable[SchemaCost] = (),
        sizes: Mapping[str, NoisySize] | None = None,
        requests: Iterable[Asked] = (),
        write: Callable[["Log"], None] = lambda log: None,
    ) -> None:
        self.drafts, self.sizes = tuple(dict.fromkeys(drafts)), dict(sizes or {})
        self.requests: list[Asked] = []
        self._places: dict[Query, int] = {}  # of the different queries
        self._entries: list[Json] = []
        self._stored_queries: list[Json] = []
        self._write = write
        for asked in requests:
            self._append(asked)

    def add(self, asked: Asked) -> None:
        """Store an entry. If that fails, the round must not be sent."""
        self._append(asked)
        self._write(self)

    def last(self, round_number: int) -> Asked | None:
        """Return the last attempt at a round, if there was one."""
        return next((each for each in reversed(self.requests) if each.round == round_number), None)

    def released(self, part: Part = "train") -> dict[str, Counter[Query]]:
        """Return how many different answers to each query a region may have given.

        Only queries on that part of the rows count, and only regions that were asked one.
        """
        answers: set[tuple[object, str, int]] = set()
        for at, (asked, entry) in enumerate(zip(self.requests, self._entries, strict=True)):
            occasion = (asked.round, asked.attempt) if asked.repeatable else at
            answers.update((occasion, name, place) for name, place in entry["regions"].items())
        queries, found = list(self._places), dict[str, Counter[Query]]()
        for (name, place), count in sorted(Counter(each[1:] for each in answers).items()):
            if queries[place].part == part:
                found.setdefault(name, Counter())[queries[place]] = count
        return found

    def preliminaries(self, region: str, part: Part = "train") -> list[Preliminary]:
        """Return what was released before any round. A node's size is that of its training rows."""
        counted = part == "train" and region in self.sizes
        return [*([self.sizes[region]] if counted else []), *self.drafts]

    def events(
        self,
        regions: Iterable[str],
        part: Part = "train",
        aggregated: bool = True,
        preliminaries: bool = True,
    ) -> dict[str, "DpEvent"]:
        """Return all that each region may have released about one part of its rows.

        Unless `aggregated`, each answer counts as if it had been seen by itself.
        """
        released, found = self.released(part), {}
        for name in regions:
            asked = released.get(name, Counter()).items()
            event = composed((q.terms if aggregated else q.terms.unshared(), n) for q, n in asked)
            found[name] = after(self.preliminaries(name, part) if preliminaries else (), event)
        return found

    def mu(self, aggregated: bool = True) -> float:
        """Return the μ of the one Gaussian release that the rounds amount to in the worst region.

        It is infinite if one of them is no Gaussian release. A person is among the training rows or
        the held-out ones, and always among the whole.
        """
        from fedpriv.privacy.accounting import gaussian_mu

        regions = {name for asked in self.requests for name in asked.queries}
        train, test, whole = (
            {n: gaussian_mu(e) for n, e in self.events(regions, part, aggregated, False).items()}
            for part in get_args(Part)
        )
        return max((math.hypot(max(train[n], test[n]), whole[n]) for n in regions), default=0.0)

    def sharing(self) -> Sharing | None:
        """Return what `mu` rests on, if the regions shared the noise of any round."""
        terms = (query.terms for asked in self.requests for query in asked.queries.values())
        if not (colluders := {each.colluders for each in terms if each.colluders}):
            return None
        more = max(self.mu(aggregated=False) ** 2 - self.mu() ** 2, 0.0)
        return Sharing(colluders=min(colluders), unmasked=more if math.isfinite(more) else None)

    def to_dict(self) -> Json:
        return {
            "drafts": [each.to_dict() for each in self.drafts],
            "sizes": {name: each.to_dict() for name, each in self.sizes.items()},
            "queries": self._stored_queries,
            "requests": self._entries,
        }

    @staticmethod
    def from_dict(content: Json, write: Callable[["Log"], None]) -> "Log":
        queries: list[Query] = []
        for stored in content["queries"]:
            own = {key: value for key, value in stored.items() if key != "like"}
            queries.append(
                queries[stored["like"]].replace(**own) if "like" in stored else query_from(own)
            )
        requests = (
            Asked(
                entry["round"],
                {name: queries[place] for name, place in entry["regions"].items()},
                entry["attempt"],
                entry["repeatable"],
            )
            for entry in content["requests"]
        )
        sizes = {name: NoisySize.from_dict(each) for name, each in content["sizes"].items()}
        return Log(map(SchemaCost.from_dict, content["drafts"]), sizes, requests, write)

    def _append(self, asked: Asked) -> None:
        places = {name: self._place_of(query) for name, query in asked.queries.items()}
        self.requests.append(asked)
        self._entries.append(
            {
                "round": asked.round,
                "attempt": asked.attempt,
                "repeatable": asked.repeatable,
                "regions": places,
            }
        )

    def _place_of(self, query: Query) -> int:
        """Store a new query by what differs from the first of its kind, as a model is long."""
        if (place := self._places.get(query)) is None:
            first = next((each for each in self._places if each.kind == query.kind), None)
            if first is None:
                self._stored_queries.append(query.to_dict())
            else:
                differing = {key: value for key, value in query if value != getattr(first, key)}
                own = to_jsonable_python(differing, by_alias=True)
                self._stored_queries.append({"like": self._places[first], **own})
            place = self._places[query] = len(self._places)
        return place
