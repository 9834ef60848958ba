"""From a table's own words and units to the model's inputs, and back.

Each row's encoding follows from that row and the schema alone: no statistic of the rows enters.
"""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.scales import unwarped, warped
from fedpriv.datasets import limits
from fedpriv.datasets.schema import Category, Date, Feature, Schema

if TYPE_CHECKING:
    import pandas as pd

MISSING = "(missing)"
OTHER = "(other)"
EPOCH = datetime.date(1970, 1, 1)
_BANDS, _MOST_WHOLE_GROUPS = 6, 12

# One array a feature: a category's position in its block, or a number that is NaN when missing.
Values = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Block:
    """One feature's inputs, `x[:, start:stop]`.

    A category is a one-hot group. A number is one input in [-1, 1] and, where it may be missing,
    a 0/1 flag after it; the number is 0 when the flag is 1. A date is a number of days.
    """

    name: str
    kind: Literal["number", "category"]
    start: int
    stop: int
    categories: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 1.0
    log: bool = False
    whole: bool = False

    @property
    def has_missing_flag(self) -> bool:
        return self.kind == "number" and self.stop - self.start == 2

    def scale(self, numbers: ArrayLike) -> Doubles:
        """From the table's units into [-1, 1], clipped to the range."""
        low, high = warped(self.low, self.log), warped(self.high, self.log)
        on_scale = warped(np.clip(numbers, self.low, self.high), self.log)
        return 2 * ((on_scale - low) / (high - low)) - 1

    def unscale(self, inputs: ArrayLike) -> Doubles:
        """From [-1, 1] back into the table's units, rounded where they are whole."""
        low, high = warped(self.low, self.log), warped(self.high, self.log)
        fraction = (np.clip(np.asarray(inputs, np.float64), -1, 1) + 1) / 2
        on_scale = low + fraction * (high - low)
        numbers = unwarped(on_scale, self.log)
        return np.asarray(np.round(numbers) + 0.0 if self.whole else numbers)

    @property
    def band_edges(self) -> Doubles:
        """Where a number's groups part, in its own units: few whole values, or else even bands."""
        if self.whole and self.high - self.low < _MOST_WHOLE_GROUPS:
            return np.arange(np.ceil(self.low), np.floor(self.high), dtype=np.float64) + 1
        edges = self.unscale(np.linspace(-1, 1, _BANDS + 1)[1:-1])
        digits = 1 - np.floor(np.log10(np.maximum(np.diff(edges, prepend=self.low), 1e-300)))
        rounded = [round(e, int(d)) for e, d in zip(edges.tolist(), digits, strict=True)]
        return np.unique(np.array(rounded, np.float64))


class Encoding:
    def __init__(self, schema: Schema) -> None:
        blocks: list[Block] = []
        for feature in schema.features:
            blocks.append(_block(feature, blocks[-1].stop if blocks else 0))
        self.schema = schema
        self.blocks = tuple(blocks)
        self.width = blocks[-1].stop
        limits.INPUTS.check(self.width, "The schema")

    def expand(self, values: Values) -> Floats:
        rows = np.arange(len(values[0]))
        x = np.zeros((len(rows), self.width), np.float32)
        for block, column in zip(self.blocks, values, strict=True):
            if block.kind == "category":
                x[rows, block.start + column] = 1
                continue
            x[:, block.start] = np.nan_to_num(block.scale(column))
            if block.has_missing_flag:
                x[:, block.start + 1] = np.isnan(column)
        return x

    def decode(self, x: Floats) -> pd.DataFrame:
        """The nearest rows in the table's own words and units. Missing values are NaN."""
        import pandas as pd

        columns: dict[str, Any] = {}
        for feature, block in zip(self.schema.features, self.blocks, strict=True):
            inputs = x[:, block.start : block.stop]
            if block.kind == "category":
                labels = [None if label == MISSING else label for label in block.categories]
                columns[block.name] = pd.array(labels, dtype="str").take(inputs.argmax(axis=1))
                continue
            numbers = block.unscale(inputs[:, 0])
            if block.has_missing_flag:
                numbers[inputs[:, 1] > 0.5] = np.nan
            is_date = isinstance(feature, Date)
            columns[block.name] = pd.to_datetime(numbers, unit="D") if is_date else numbers
        return pd.DataFrame(columns)


class Grouping(Encoding):
    """The schema's groups, read as features are. A number falls into a few public bands."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema.model_copy(update={"features": schema.groups}))

    def places(self, values: Values) -> Ints:
        """Return (row, group): each row's place among its `group_labels`."""
        found = []
        for block, column in zip(self.blocks, values, strict=True):
            if block.kind == "number":
                band = np.searchsorted(block.band_edges, column, "right")
                column = np.where(np.isnan(column), len(block.band_edges) + 1, band)
            found.append(column)
        return np.column_stack(found).astype(np.int64)


def group_labels(schema: Schema) -> dict[str, tuple[str, ...]]:
    pairs = ((group, _block(group, 0)) for group in schema.groups)
    return {b.name: b.categories or _band_labels(b, isinstance(f, Date)) for f, b in pairs}


def _band_labels(block: Block, is_date: bool) -> tuple[str, ...]:
    def shown(value: float) -> str:
        return (EPOCH + datetime.timedelta(value)).isoformat() if is_date else f"{value:z,.10g}"

    edges = block.band_edges.tolist() or [block.high]
    between = (
        " to ".join(dict.fromkeys((shown(low), shown(high - 1))))
        if block.whole
        else f"{shown(low)} to under {shown(high)}"
        for low, high in pairwise(edges)
    )
    return (f"under {shown(edges[0])}", *between, f"{shown(edges[-1])} and over", MISSING)


def _block(feature: Feature, start: int) -> Block:
    if isinstance(feature, Category):
        labels = feature.categories + (OTHER,) * feature.other + (MISSING,) * feature.missing
        return Block(feature.name, "category", start, start + len(labels), labels)
    stop = start + 1 + feature.missing
    if isinstance(feature, Date):
        first, last = (feature.min - EPOCH).days, (feature.max - EPOCH).days
        return Block(feature.name, "number", start, stop, low=first, high=last, whole=True)
    low, high, log = feature.min, feature.max, feature.scale == "log"
    return Block(feature.name, "number", start, stop, (), low, high, log, feature.whole)
