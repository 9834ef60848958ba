"""One table as a reader meets it: its cells in reading order, with their names and digits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.console import isolated
from fedpriv.datasets.columns import all_features
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.datasets.schema import Category, Schema
from fedpriv.jobs.tables.figures import Values
from fedpriv.models.explanation.labels import is_alphabetical, reading_order
from fedpriv.report.toolkit.names import shown_names
from fedpriv.study.tables import Table

Place = tuple[int, ...]  # of a cell: its position along each column

_COVERS = {
    "records": "The 95% intervals allow only for the privacy noise. If these records are a sample, "
    "sampling error comes on top.",
    "population": "The 95% intervals allow for the noise and the sampling, and cover the figures "
    "of the population.",
}
_SHARES = "Shares may not add up to 100%, as even an empty cell gets noise."
LOST = "cannot be told from the noise"

_MOSTLY = 0.8  # of a label's figures
_FAR_FROM_ZERO = 3  # margins


@dataclass(frozen=True)
class Column:
    name: str
    labels: tuple[str, ...]  # as they are shown
    stored: tuple[str, ...]  # the same, as the data has them
    is_ordered: bool  # whether the labels form a scale, so that a chart keeps their order

    @property
    def named(self) -> list[int]:
        """The positions of the labels that name a real value."""
        return [at for at, label in enumerate(self.stored) if label not in (OTHER, MISSING)]


class Cells:
    """Each array has one axis for each column, and NaN where the noise leaves no figure."""

    def __init__(self, table: Table, schema: Schema, number: int) -> None:
        figures, question = table
        ranged = {each.name for each in all_features(schema) if not isinstance(each, Category)}
        pairs = list(zip(figures.by, figures.labels, strict=True))
        orders = [range(len(own)) if name in ranged else reading_order(own) for name, own in pairs]
        self.figures = figures
        self.name, self.label = f"table-{number}", f"Table {number}"
        self.title, self.condition = isolated(figures.title), isolated(question.condition)
        self.is_weighted = question.weighted
        is_share, unfiltered = figures.statistic == "share", question.replace(condition="")
        self.notes = [_COVERS[figures.covers], *[_SHARES] * is_share, *figures.notes]
        # What each figure is, such as "Mean salary".
        self.measure = "Share" if is_share else isolated(unfiltered.title(()))
        self.columns = [
            _column(name, [own[at] for at in order], name in ranged)
            for (name, own), order in zip(pairs, orders, strict=True)
        ]

        def arranged(values: Values) -> Doubles:
            grid = np.array(values, np.float64).reshape([len(order) for order in orders])
            return np.asarray(grid[np.ix_(*orders)])

        self.printed, self.estimate = arranged(figures.printed), arranged(figures.estimate)
        self.low, self.high = arranged(figures.low), arranged(figures.high)
        unknown = ~np.isfinite(self.printed + self.low + self.high)
        self.lost: Bools = np.asarray((arranged(figures.lost) > 0) | unknown)
        self.decimals = self._decimals()
        # The positions that the page shows of each column. The files have them all.
        self.shown = [self._worth_showing(axis) for axis in range(len(orders))]

    @property
    def step(self) -> float:
        """The difference between two neighbouring figures, as they are written."""
        return 10.0**-self.decimals / self._scale

    def places(self) -> list[Place]:
        return list(product(*map(range, self.printed.shape)))

    def text(self, value: float) -> str:
        return f"{self._scale * value:z,.{self.decimals}f}{'%' * (self._scale > 1)}"

    def figure(self, place: Place) -> str:
        return self.text(value) if np.isfinite(value := self.printed[place]) else ""

    def interval(self, place: Place) -> str:
        """Return the interval, rounded outwards and so far that the figure lies inside it.

        An end reads the same as the figure only if it is the same, or is a limit such as 0.
        """
        exact = np.array([self.low[place], self.printed[place], self.high[place]])
        if not np.isfinite(exact.sum()):
            return ""
        low, figure, high = (exact / self.step).round(6)  # in steps, as are the ends
        lowest = np.floor(min(low, np.floor(figure + 0.499) - (low != figure)))
        highest = np.ceil(max(high, np.ceil(figure - 0.499) + (high != figure)))
        least = 0 if self.figures.statistic == "count" or low >= 0 else -np.inf
        most = 1 if self.figures.statistic == "share" else np.inf
        ends = np.clip(np.array([lowest, highest]) * self.step, least, most)
        return " to ".join(map(self.text, ends))

    @property
    def _scale(self) -> int:
        return 100 if self.figures.statistic == "share" else 1

    def _decimals(self) -> int:
        """Give the largest figure three digits, unless its intervals deserve fewer."""
        if self.figures.statistic == "count" or self.lost.all():
            return 0
        largest = np.abs(self.printed[~self.lost]).max()
        largest = min(100 * largest, 99) if self._scale > 1 else largest
        narrowest = self._scale * (self.high - self.low)[~self.lost].min()
        places = [n - math.floor(math.log10(x)) for n, x in ((2, largest), (1, narrowest)) if x > 0]
        return max(min(places, default=0), 0)

    def _worth_showing(self, axis: int) -> list[int]:
        """Leave out "(other)" and "(missing)" where they would be a line of nothing but noise.

        One figure in twenty escapes being marked as lost by chance, so a few of those do not count.
        """
        column = self.columns[axis]
        kept, named = list(range(len(column.labels))), set(column.named)
        if not named:
            return kept
        adds_up = self.figures.statistic in ("count", "share", "total")
        clear = adds_up & (np.abs(self.estimate) > _FAR_FROM_ZERO * (self.high - self.low) / 2)
        return [
            at
            for at in kept
            if at in named
            or self.lost.take(at, axis).mean() < _MOSTLY
            or clear.take(at, axis).any()
        ]


def _column(name: str, labels: Sequence[str], is_ranged: bool) -> Column:
    """Names in the alphabet's order form no scale, unless they are numbers or single letters."""
    named = [label for label in labels if label not in (OTHER, MISSING)]
    graded = sum(len(label) < 2 or any(map(str.isdigit, label)) for label in named)
    is_ordered = is_ranged or not is_alphabetical(named) or 2 * graded > len(named)
    shown = shown_names(labels, "value")
    return Column(isolated(name), tuple(map(shown.__getitem__, labels)), tuple(labels), is_ordered)
