"""What every job of a study keeps track of: its finished rounds, who is left, and their noise."""

import math
from collections import Counter
from collections.abc import Sequence

from fedpriv.jobs.job import Planned
from fedpriv.jobs.respondents import Respondents
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries.query import GaussianSum, Query
from fedpriv.store.rounds import SavedRound


class Rounds:
    """The rounds of one question. A region that misses one is not asked the later ones.

    Args:
        respondents: Whom to ask.
        mu: What all the rounds together may cost one person. Each takes a part of μ².
        rows_per_person: The most rows that one person has.
    """

    def __init__(self, respondents: Respondents, mu: float, rows_per_person: int) -> None:
        self._respondents, self._mu, self._rows_per_person = respondents, mu, rows_per_person
        self._finished: set[int] = set()
        self.present = respondents.asked

    @property
    def absent(self) -> tuple[str, ...]:
        return tuple(name for name in self._respondents.asked if name not in self.present)

    def add(self, finished: SavedRound) -> bool:
        """Note a round, and return whether it is new. A resumed job is given some rounds twice."""
        if finished.number in self._finished:
            return False
        self._finished.add(finished.number)
        self.present = tuple(name for name in self.present if name in finished.weights)
        return True

    def noise(self, part: float) -> GaussianNoise:
        """Return the noise of a round that takes this part of μ²."""
        mu = self._mu * math.sqrt(part)
        return self._respondents.noise(mu, self._rows_per_person, len(self.present))

    def stddev(self, part: float, rows: int) -> float:
        """Return the noise on a value of that round's sum, if one person adds at most `rows`."""
        return self._respondents.stddev(self._mu * math.sqrt(part), rows, len(self.present))

    def to_each(self, query: Query) -> dict[str, Query]:
        """Return the next round's queries, by region."""
        return dict.fromkeys(self.present, query)

    def planned(self, queries: Sequence[Query]) -> Planned:
        """Return the plan to ask these of each region that is left."""
        return {name: Counter(queries) for name in self.present}


def answered(finished: SavedRound) -> list[GaussianSum]:
    """Return the queries whose answers are in a round's sum."""
    logged = (finished.queries[name] for name in finished.weights)
    return [query for query in logged if isinstance(query, GaussianSum)]
