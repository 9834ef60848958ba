"""What one observer saw of a run: a plain value, with no path, no seed and no record in it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.base import Observer
from fedpriv.datasets.schema import Schema

Words = NDArray[np.uint64]


@dataclass(frozen=True)
class SeenRound:
    number: int
    before: Floats  # the global model that the regions started from
    after: Floats
    weights: dict[str, float]  # after - before is the participants' updates, weighted by these
    updates: dict[str, Floats]  # only those that this observer saw in the clear
    # The server's, under secure aggregation: each region's masked update, less every mask that the
    # server learnt to remove. They add up, modulo 2**64, to the round's sum in fixed point.
    masked: dict[str, Words] = field(default_factory=dict)


@dataclass(frozen=True)
class View:
    observer: Observer
    region: str | None  # which one, when a region observes
    recipe: Recipe
    table_schema: Schema
    final_model: Floats | None  # None for a server that holds only ciphertexts
    rounds: tuple[SeenRound, ...]  # empty for an observer who saw no round in the clear
