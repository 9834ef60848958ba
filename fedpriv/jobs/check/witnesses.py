"""For each column of labels, a witness: another column that tells its labels apart.

If a region swaps "yes" and "no" and they are equally common, no count of that column changes. But
how they go with a second column turns round.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.check.cells import Cells, ColumnAxis

_MOST_PAIRS = 500


@dataclass(frozen=True)
class Witness:
    cells: Cells
    axis: ColumnAxis  # in two halves
    strength: float  # the covariance of the halves with the two commonest labels, in rows


def pairs_to_count(columns: Sequence[Cells]) -> list[tuple[int, int]]:
    """Return the pairs in which to look for witnesses. Of too many, those of nearby columns."""
    pairs = [
        (first, second)
        for second in range(len(columns))
        for first in range(second)
        if max(len(columns[first].codes), len(columns[second].codes)) > 1
    ]
    return sorted(pairs, key=lambda pair: pair[1] - pair[0])[:_MOST_PAIRS]


def witnesses(
    columns: Sequence[Cells], counted: Mapping[tuple[int, int], tuple[Doubles, float]]
) -> dict[str, list[Witness]]:
    """Return each column's witnesses, the best first, from the pairs' counts and their noise."""
    options: dict[str, list[Witness]] = {each.name: [] for each in columns}
    for (first, second), (counts, stddev) in counted.items():
        one, other = columns[first], columns[second]
        options[one.name] += _best_halves(one, other, counts, stddev)
        options[other.name] += _best_halves(other, one, counts.T, stddev)
    return {
        name: sorted(own, key=lambda witness: -witness.strength) for name, own in options.items()
    }


def _best_halves(column: Cells, other: Cells, counts: Doubles, stddev: float) -> list[Witness]:
    """Return `other` as a witness, if it is of any use. `counts` is (column, other)."""
    if len(column.codes) < 2:
        return []
    first, second = counts[list(column.codes[:2])]
    rows = np.maximum([first.sum(), second.sum()], 1.0)
    lean = (first * rows[1] - second * rows[0]) / rows.sum()
    half = lean > 0
    # Noise alone leans each cell one way or the other, and so would pass for a relation.
    strength = float(np.sqrt(np.maximum(lean**2 - stddev**2 / 2, 0)).sum()) / 2
    if strength > 0 and 0 < half.sum() < len(half):
        return [Witness(other, other.halved(half), strength)]
    return []
