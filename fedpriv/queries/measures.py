"""The three things that a region can measure in the cells of tables.

Whatever its fields hold, each measure lets a row add a vector of length 1 at most, and a person no
more than their allowance of rows would. A region works out every scale for itself.
"""

import math
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.settings.base import Frozen
from fedpriv.queries.cells import Layout, PlacedRows, added_up
from fedpriv.queries.residuals import Axes

Statistic = Literal["count", "share", "total", "mean", "quantile"]
Proportion = Annotated[float, Field(ge=0, le=1)]
MOST_BINS = 64
# A mean is a sum over a count. These share a row's length, as their squares add up to 1. The count
# matters less where the mean lies near the middle of its range, and as much where it is at an end.
COUNT_SCALE, SUM_SCALE = math.sqrt(0.4), math.sqrt(0.6)
# The largest square in each band of `Squares`.
BAND_TOPS = np.array([1, 1 / 4, 1 / 16, 1 / 64])
# A person who moves one share up moves the others down by as much in all.
_SHARE_NORM = math.sqrt(2)


class Sums(Frozen):
    """The residuals of the tables' counts, of their totals, or of both parts of their means."""

    type: Literal["sums"] = "sums"
    statistic: Literal["count", "total", "mean"]

    def fits(self, layout: Layout) -> bool:
        return self.statistic == "count" or layout.amount is not None

    def size(self, layout: Layout) -> int:
        parts = 2 if self.statistic == "mean" else 1
        return parts * layout.residual_plan().size

    def exact(self, rows: PlacedRows, rows_per_person: int) -> Doubles:
        plan = rows.layout.residual_plan()

        def tabulate(values: Doubles, table: Axes) -> Doubles:
            return added_up(rows.cell(table), values, plan.cells(table))

        return np.concatenate([plan.measure(partial(tabulate, v)) for v in self._values(rows)])

    def _values(self, rows: PlacedRows) -> list[Doubles]:
        amount = rows.layout.amount
        if self.statistic == "count" or amount is None:
            return [rows.weight]
        if self.statistic == "total":
            return [rows.weight * (rows.numbers / amount.largest)]
        centred = 2 * amount.fraction(rows.numbers) - 1
        return [COUNT_SCALE * rows.weight, SUM_SCALE * rows.weight * centred]


class Histograms(Frozen):
    """For each cell of each table, a histogram of the amount within a window of its own.

    A window runs between two places on the amount's scale, and has equal bins. A bin holds its
    upper edge. One more bin comes first, for all up to the window, and one last, for all above it.
    """

    type: Literal["histograms"] = "histograms"
    starts: tuple[Proportion, ...]
    widths: tuple[Annotated[float, Field(ge=1e-12, le=1)], ...]
    bins: tuple[Annotated[int, Field(strict=True, ge=1, le=MOST_BINS)], ...]

    def fits(self, layout: Layout) -> bool:
        lengths = {len(self.starts), len(self.widths), len(self.bins)}
        return layout.amount is not None and lengths == {layout.cells}

    def size(self, layout: Layout) -> int:
        return sum(self.bins) + 2 * len(self.bins)

    @staticmethod
    def scale(layout: Layout) -> float:
        """Return what a row adds to its bin. It lies in one bin of every table."""
        return 1 / math.sqrt(len(layout.tables))

    def exact(self, rows: PlacedRows, rows_per_person: int) -> Doubles:
        layout = rows.layout
        assert layout.amount is not None
        place, bins = layout.amount.place(rows.numbers), np.array(self.bins)
        starts, steps = np.array(self.starts), np.array(self.widths) / bins
        found = []
        for table, span in zip(layout.tables, layout.spans(), strict=True):
            cell, lengths = rows.cell(table), bins[span] + 2
            within = np.ceil((place - starts[span][cell]) / steps[span][cell])
            position = np.clip(within, 0, (lengths - 1)[cell]).astype(np.int64)
            position += (np.cumsum(lengths) - lengths)[cell]
            found.append(added_up(position, rows.weight, int(lengths.sum())))
        return self.scale(layout) * np.concatenate(found)


class Squares(Frozen):
    """For each cell, the sum over people of the square of their influence on its figure.

    That sum is the figure's sampling variance. Most squares are tiny against the largest possible
    one, so they are added up in bands by size, each scaled up to fill a row's length. A band that
    turns out empty can then be left out, and its noise with it.
    """

    type: Literal["squares"] = "squares"
    statistic: Statistic
    # Each cell's released figure: a share, a mean's fraction of the range, or a quantile's place.
    centres: tuple[Proportion, ...]
    level: Proportion = 0.5  # of a quantile

    def fits(self, layout: Layout) -> bool:
        if self.statistic == "share" and not all(layout.tables):
            return False
        has_amount = self.statistic in ("count", "share") or layout.amount is not None
        return has_amount and len(self.centres) == layout.cells

    def size(self, layout: Layout) -> int:
        return layout.cells * len(BAND_TOPS)

    def scale(self, layout: Layout, rows_per_person: int) -> float:
        """Return what a square at the top of its band adds.

        A person with k rows may add a length of k, and lies in at most k cells of every table.
        """
        norm = _SHARE_NORM if self.statistic == "share" else 1
        return math.sqrt(rows_per_person / len(layout.tables)) / norm

    def exact(self, rows: PlacedRows, rows_per_person: int) -> Doubles:
        assert rows_per_person == 1 or rows.person is not None, "whose rows are these?"
        layout, found = rows.layout, []
        for table, span in zip(layout.tables, layout.spans(), strict=True):
            centres, cell = np.array(self.centres[span]), rows.cell(table)
            influence = self._influence(rows, centres, cell) / rows_per_person
            pairs, sums = _by_person(rows.person, cell, len(centres), influence)
            if self.statistic == "share":
                found.append(_share_squares(pairs, sums, centres, layout.sizes[table[-1]]))
            else:
                squares = np.minimum(sums**2, 1)
                found.append(_banded(pairs % len(centres), squares, squares, len(centres)))
        return self.scale(layout, rows_per_person) * np.concatenate(found).ravel()

    def _influence(self, rows: PlacedRows, centres: Doubles, cell: Ints) -> Doubles:
        """Return how far each row pulls its cell's figure, from -1 to 1."""
        amount = rows.layout.amount
        if self.statistic in ("count", "share") or amount is None:
            return rows.weight
        if self.statistic == "total":
            return rows.weight * (rows.numbers / amount.largest)
        if self.statistic == "mean":
            return rows.weight * (amount.fraction(rows.numbers) - centres[cell])
        return rows.weight * ((amount.place(rows.numbers) <= centres[cell]) - self.level)


Measure = Annotated[Sums | Histograms | Squares, Field(discriminator="type")]


def _by_person(
    person: Ints | None, cell: Ints, cells: int, values: Doubles
) -> tuple[Ints, Doubles]:
    """Add up each person's values in each cell. A pair of them is `person * cells + cell`."""
    if person is None:
        return np.arange(len(cell)) * cells + cell, values
    pairs, of_row = np.unique(person.astype(np.int64) * cells + cell, return_inverse=True)
    return pairs, added_up(of_row, values, len(pairs))


def _banded(cell: Ints, values: Doubles, squares: Doubles, cells: int) -> Doubles:
    """Return (cell, band): the values, added up in the bands of the squares, over their tops."""
    band = np.zeros(len(cell), np.int8)
    for top in BAND_TOPS[1:]:
        band += squares <= top
    sums = added_up(cell * len(BAND_TOPS) + band, values, cells * len(BAND_TOPS))
    return np.asarray(sums.reshape(cells, len(BAND_TOPS)) / BAND_TOPS)


def _share_squares(pairs: Ints, in_cell: Doubles, shares: Doubles, group_size: int) -> Doubles:
    """Return the squares of shares, where every person of a group has an influence on each share.

    With a weight of a in the cell and b in its group, that is a - share * b. Its square is
    a * (a - 2 * share * b), which only those in the cell have, plus share² * b².
    """
    grouped = shares.reshape(-1, group_size)
    shares = (grouped / np.maximum(grouped.sum(axis=1, keepdims=True), 1)).ravel()
    members, of_pair = np.unique(pairs // group_size, return_inverse=True)
    in_group = added_up(of_pair, in_cell, len(members))
    cell, whole = pairs % len(shares), in_group[of_pair]
    own = _banded(cell, in_cell * (in_cell - 2 * shares[cell] * whole), whole**2, len(shares))
    common = _banded(members % len(grouped), in_group**2, in_group**2, len(grouped))
    return np.asarray(own + shares[:, None] ** 2 * np.repeat(common, group_size, axis=0))
