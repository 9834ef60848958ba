"""Public bins for each feature, from the schema alone, and the bins that rows fall into."""

from collections.abc import Sequence

import numpy as np

from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.recipe import BinnedColumn
from fedpriv.datasets.encoding import Block

_DIGITS = 7
_NEXT_TO_ZERO = 1e-6  # in the input's units: wider than float32's rounding


def binned_column(block: Block, most: int) -> BinnedColumn:
    """Return a bin for each category, or about `most` even ones on the number's own scale.

    Whole numbers are never split, and 0 stands apart from small amounts: it often means "none".
    """
    if block.kind == "category":
        return BinnedColumn(start=block.start, bins=block.stop - block.start)
    edges = np.linspace(-1, 1, most + 1)[1:-1]
    if block.whole:
        edges = block.scale(block.unscale(edges) + np.array([[-0.5], [0.5]]))
        edges = edges.ravel() if block.high - block.low <= most else edges[1]
    if has_zero := block.low <= 0 <= block.high:
        zero = float(block.scale(0))
        below, above = block.scale(np.array([-0.5, 0.5]) * block.whole)
        below, above = min(below, zero - _NEXT_TO_ZERO), max(above, zero + _NEXT_TO_ZERO)
        edges = np.append(edges[(edges < below) | (edges > above)], [below, above])
    edges = np.unique(np.round(edges, _DIGITS))
    edges = edges[np.abs(edges) < 1] if (np.abs(edges) < 1).any() else np.zeros(1)
    return BinnedColumn(
        start=block.start,
        bins=len(edges) + 1 + block.has_missing_flag,
        edges=tuple(edges.tolist()),
        zero=int(np.searchsorted(edges, zero)) if has_zero else None,
    )


def spans(columns: Sequence[BinnedColumn]) -> list[slice]:
    """Return where each column's bins lie among those of all columns."""
    ends = np.cumsum([column.bins for column in columns]).tolist()
    return [slice(end - column.bins, end) for column, end in zip(columns, ends, strict=True)]


def bins_of(columns: Sequence[BinnedColumn], x: Floats) -> Ints:
    """Return (row, column) as places among all bins. A last column names one bin more, which
    every row has and which carries the biases."""
    found = np.empty((len(x), len(columns) + 1), np.int64)
    for place, (column, span) in enumerate(zip(columns, spans(columns), strict=True)):
        if column.edges is None:
            own = x[:, column.start : column.stop].argmax(axis=1)
        else:
            own = np.searchsorted(np.array(column.edges, np.float32), x[:, column.start])
            if column.bins > column.ordered:
                own[x[:, column.start + 1] > 0.5] = column.ordered
        found[:, place] = own + span.start
    found[:, -1] = sum(column.bins for column in columns)
    return found
