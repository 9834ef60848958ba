"""Encoded records, and how a region's are split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Rows:
    """Records as the model sees them."""

    x: Floats  # (rows, inputs), finite
    y: Ints  # index into the classes, a value that `ContinuousTarget` encoded, or else 0
    source: Ints  # position in the user's table, counted from 0
    weight: Floats | None = None  # the survey weight over its cap, so at most 1
    groups: Ints | None = None  # (rows, the schema's groups): each row's place among the labels
    person: Ints | None = None  # without it, each row is a person
    # What a model has worked out from `x` for training, under a key of its own.
    derived: dict[object, Ints] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, which: Ints | Bools | slice) -> "Rows":
        taken: Any = [None if each is None else each[which] for each in self._arrays()]
        return Rows(*taken)

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        fields = zip(*(part._arrays() for part in parts), strict=True)
        joined: Any = [None if each[0] is None else np.concatenate(each) for each in fields]
        return Rows(*joined)

    def _arrays(self) -> list[Any]:
        return [self.x, self.y, self.source, self.weight, self.groups, self.person]


@dataclass(frozen=True)
class Columns:
    """Records in the table's own units, for queries that need no model. Each array has a row's."""

    # By the column's name: a category's position among its block's labels, or a number or a count
    # of days, which is NaN when missing and is not yet clipped to the schema's range.
    values: Mapping[str, NDArray[Any]]
    regions: tuple[str, ...]
    region: Ints  # position in `regions`
    person: Ints | None = None  # without it, each row is a person
    weight: Floats | None = None  # as in `Rows`

    def __len__(self) -> int:
        return len(self.region)


@dataclass(frozen=True)
class RegionRows:
    """One region's records, split at random so that all parts share one distribution."""

    name: str
    train: Rows
    test: Rows
    shadow: Rows  # set aside for an attacker's own models; empty unless asked for
    whole: Columns | None = None  # on a real node: all three parts together
    # The same records as a model of another column, or one with regions, sees them.
    for_model: dict[object, "RegionRows"] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )
