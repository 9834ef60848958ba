"""Encoded records, and how a region's are split."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedpriv.core.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Rows:
    """Records as the model sees them."""

    x: Floats  # (rows, inputs), finite
    y: Ints  # index into the schema's classes
    source: Ints  # position in the user's table, counted from 0
    # What a model has worked out from `x` for training, under a key of its own.
    derived: dict[object, Ints] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, which: Ints | Bools | slice) -> "Rows":
        return Rows(self.x[which], self.y[which], self.source[which])

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        return Rows(
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.source for part in parts]),
        )


@dataclass(frozen=True)
class RegionRows:
    """One region's records, split at random so that all parts share one distribution."""

    name: str
    train: Rows
    test: Rows
    shadow: Rows  # set aside for an attacker's own models; empty unless asked for
