"""What a worst-case pair of tables is. The audit needs one for every kind of query.

The two tables differ by people who move the query's answer as far as anyone can. Such a person is
past every limit: too many rows, too large a weight, numbers beyond their range. So a limit that is
not enforced shows as an answer that moves too far.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Floats
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries.query import Query

REGION = "audited"  # the name of the region that holds the tables
_PERSON, _WEIGHT, _WEIGHT_CAP = "person", "weight", 10.0
_TOO_MUCH = 3  # times the allowance of rows, and times the cap on weights

Row = Mapping[str, object]


@dataclass(frozen=True)
class Pair:
    """A query, and the row that moves its answer most. Keep the answer short: it is asked often."""

    query: Query
    schema: Schema  # from `schema_of`
    # By column, as a user's file would hold it. A list holds all of a person's rows, for a query
    # that one row, repeated, does not move most.
    row: Row | list[Row]
    model: Floats = field(default_factory=lambda: np.zeros(0, np.float32))  # sent with the query

    def table(self, people: int) -> pd.DataFrame:
        """Return the rows of so many worst-case people, and of one who is in both tables."""
        own = self.row
        if not isinstance(own, list):
            own = [own] * (_TOO_MUCH * self.schema.rows_per_person)
        person = np.repeat(np.arange(1 + people), len(own))
        table = pd.DataFrame(own * (1 + people))
        table[_PERSON], table[_WEIGHT] = person, _TOO_MUCH * _WEIGHT_CAP
        return table


def schema_of(noise: GaussianNoise, **described: object) -> Schema:
    """Return a schema with people and weights, and with these `features` and other keys."""
    person = {"column": _PERSON, "max_rows": noise.rows_per_person}
    weight = {"column": _WEIGHT, "max": _WEIGHT_CAP}
    return Schema.from_dict({"inferred": False, "person": person, "weight": weight, **described})


MakePair = Callable[[GaussianNoise], Pair]
AnyQuery = TypeVar("AnyQuery", bound=Query)


@dataclass(frozen=True)
class WorstCase:
    name: str  # for the report, such as "Tables of means"
    kind: type[Query]
    when: Callable[[Any], bool]
    pair: MakePair

    def stands_for(self, query: Query) -> bool:
        return type(query) is self.kind and self.when(query)


WORST_CASES: dict[str, WorstCase] = {}


def worst_case(
    name: str, kind: type[AnyQuery], when: Callable[[AnyQuery], bool] = lambda query: True
) -> Callable[[MakePair], MakePair]:
    """Register a function that returns a pair whose query has the given noise.

    A kind of query that computes different things has a pair for each. `when` then says which of
    its queries this pair stands for.
    """

    def registered(pair: MakePair) -> MakePair:
        WORST_CASES[name] = WorstCase(name, kind, when, pair)
        return pair

    return registered
