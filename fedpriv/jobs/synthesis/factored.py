"""A one-hot design matrix as a product of two that have far fewer entries.

Multiplying by the design is most of a fit's time, and costs one addition for each row and term.
But many rows agree in several terms at once. So the effects are first added up for each
combination of a few terms, and a row then needs one addition for that whole group.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from fedpriv.core.arrays import Floats, Ints

_ROWS_TO_A_COMBINATION = 32  # at least, or adding up the combinations would cost what it saves


@dataclass(frozen=True)
class Factored:
    """The matrix `left @ right`, which is never formed."""

    left: sparse.sparray
    right: sparse.sparray

    def __matmul__(self, other: Floats) -> Floats:
        return np.asarray(self.left @ (self.right @ other))

    @cached_property
    def T(self) -> "Factored":
        return Factored(self.right.T, self.left.T)


@dataclass
class _Group:
    terms: list[int]
    combination: Ints  # each row's, counted from 0
    count: int  # of the different ones


def factored(design: sparse.csr_array) -> Factored:
    """Return (row, combination) times (combination, cell) for a matrix from `generator.design`."""
    rows, width = design.shape
    cells = design.indices.reshape(rows, -1)
    left, right = [], []
    for group in _groups(cells, width):
        example = np.empty(group.count, np.int64)  # a row that has each combination
        example[group.combination] = np.arange(rows)
        left.append(_ones_at(group.combination[:, None], group.count))
        right.append(_ones_at(cells[example][:, group.terms], width))
    return Factored(sparse.hstack(left, format="csr"), sparse.vstack(right, format="csr"))


def _groups(cells: Ints, width: int) -> list[_Group]:
    """Put each term into the first group that still has few combinations with it."""
    groups, most = list[_Group](), len(cells) // _ROWS_TO_A_COMBINATION
    for term, own in enumerate(cells.T):
        for group in groups:
            combination, different = pd.factorize(group.combination * width + own)
            if len(different) <= max(most, group.count):
                group.terms.append(term)
                group.combination, group.count = combination, len(different)
                break
        else:
            combination, different = pd.factorize(own)
            groups.append(_Group([term], combination, len(different)))
    return groups


def _ones_at(places: Ints, width: int) -> sparse.csr_array:
    starts = np.arange(0, places.size + 1, places.shape[1], dtype=np.int32)
    entries = np.ones(places.size, np.float32), places.ravel().astype(np.int32), starts
    return sparse.csr_array(entries, (len(places), width))
