"""The query behind tables of counts, shares, totals, means and quantiles."""

from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.rows import Columns
from fedpriv.core.settings.training import AggregationName
from fedpriv.queries.cells import Layout, PlacedRows, blocks_of
from fedpriv.queries.measures import Measure, Squares
from fedpriv.queries.query import GaussianSum, Node, Part, register

_ROW_NORM = 256.0  # an answer is rounded to whole numbers, so a row counts for many of them
UNIT = _ROW_NORM * (1 - 2.0**-14)  # of a measure; the rest allows for rounding in long sums
_ROWS_AT_ONCE = 500_000  # so that a large table needs little memory beyond its own


@register
class TablesQuery(GaussianSum):
    """One measure of every cell of some tables."""

    kind: str = "tables"
    layout: Layout
    measure: Measure

    part: ClassVar[Part] = "whole"
    masked_unit: ClassVar[float] = GaussianSum.masked_unit * _ROW_NORM

    @property
    def size(self) -> int:
        return self.measure.size(self.layout)

    @property
    def row_norm(self) -> float:
        return _ROW_NORM

    def exact(self, model: Floats, rows: Columns) -> Doubles:
        total = np.zeros(self.size)
        whole_people = isinstance(self.measure, Squares)
        for block in blocks_of(rows, self.layout.columns, _ROWS_AT_ONCE, whole_people):
            total += self.measure.exact(PlacedRows(self.layout, block), self.noise.rows_per_person)
        return UNIT * total

    def objection(self, node: Node, aggregation: AggregationName, round_number: int) -> str | None:
        unfit = self.layout.objection(node.schema)
        return unfit or super().objection(node, aggregation, round_number)

    @model_validator(mode="after")
    def _refuse_a_misfit(self) -> Self:
        if not self.measure.fits(self.layout):
            raise ValueError("the measure does not fit the tables")
        return self
