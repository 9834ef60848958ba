"""What one observer saw of a run: a plain value, with no path, no seed and no record in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.base import Observer
from fedpriv.datasets.schema import Schema

if TYPE_CHECKING:
    from fedpriv.queries.query import Query

Words = NDArray[np.uint64]


@dataclass(frozen=True)
class SeenRound:
    number: int
    before: Floats  # the global model
    after: Floats  # the same, after the server's step
    weights: dict[str, float]  # of the participants' updates in the aggregate
    updates: dict[str, Floats]  # only those that this observer saw in the clear
    # The server's, under secure aggregation: each region's masked update, less every mask that the
    # server learnt to remove. They add up, modulo 2**64, to the round's sum in fixed point.
    masked: dict[str, Words] = field(default_factory=dict)
    sent: dict[str, Floats] = field(default_factory=dict)  # to those who did not get `before`
    mean: Doubles | None = None  # the aggregate, unless the step just added it to the model
    queries: Mapping[str, "Query"] = field(default_factory=dict)  # what each region was asked

    @property
    def aggregate(self) -> Doubles:
        """The weighted mean of the participants' updates."""
        return self.after.astype(np.float64) - self.before if self.mean is None else self.mean

    def sent_to(self, *regions: str) -> Floats:
        """Return the model that `regions` started from. Those in a hidden sum share one."""
        return self.sent.get(regions[0], self.before)


@dataclass(frozen=True)
class View:
    observer: Observer
    region: str | None  # which one, when a region observes
    recipe: Recipe
    table_schema: Schema
    final_model: Floats | None  # None for a server that holds only ciphertexts
    rounds: tuple[SeenRound, ...]  # empty for an observer who saw no round in the clear
