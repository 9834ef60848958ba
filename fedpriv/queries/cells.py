"""Which cell of a table a row lies in, and what it counts for. Only the row itself decides."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.rows import Columns
from fedpriv.core.scales import unwarped, warped
from fedpriv.core.settings.base import Count, Frozen, Natural, stored_when_set
from fedpriv.datasets import limits
from fedpriv.datasets.columns import all_features
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.datasets.schema import Category, Schema, fold
from fedpriv.queries.residuals import Axes, ResidualPlan

MOST_CELLS = 200_000  # in all the tables of one question
MOST_TABLES = 500
MOST_COLUMNS = 40  # in all the tables of one question
MOST_COLUMNS_IN_A_TABLE = 6
MOST_CUTS = 1_000
MOST_FILTERS = 40
LEAST_EMPHASIS = 1e-12
LARGEST = 1e100  # of a number in a query, so that no arithmetic on it overflows

Bounded = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Comparison = Literal["=", "!=", "<", "<=", ">", ">="]
_ORDERINGS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_MOST_LABELS = limits.CATEGORIES.most + 2


def category_labels(feature: Category) -> tuple[str, ...]:
    """Return the labels that a row's value is a position in."""
    return feature.categories + (OTHER,) * feature.other + (MISSING,) * feature.missing


class CategoryAxis(Frozen):
    """A cell for each label of a category, or for each group of its labels."""

    type: Literal["category"] = "category"
    column: str
    size: Count
    groups: tuple[Annotated[Natural, Field(lt=_MOST_LABELS)], ...] = stored_when_set(())  # by label

    @property
    def labels(self) -> int:
        return len(self.groups) or self.size

    def positions(self, rows: Columns) -> NDArray[Any]:
        label = np.asarray(np.clip(rows.values[self.column], 0, self.labels - 1), np.int16)
        return np.array(self.groups, np.int16)[label] if self.groups else label

    @model_validator(mode="after")
    def _refuse_a_group_without_a_cell(self) -> Self:
        if self.groups and max(self.groups) != self.size - 1:
            raise ValueError("the last group must be the last cell")
        return self


class NumberAxis(Frozen):
    """Bands of a number or a date. Each cut is the lowest value of a band."""

    type: Literal["number"] = "number"
    column: str
    cuts: Annotated[tuple[Bounded, ...], Field(max_length=MOST_CUTS)]
    missing: bool  # whether missing values have a cell after the bands; if not, they join the last
    # The cell of each band, and then of the missing values, if some are to share one.
    groups: tuple[Annotated[Natural, Field(le=MOST_CUTS + 1)], ...] = stored_when_set(())

    @property
    def bands(self) -> int:
        return len(self.cuts) + 1 + self.missing

    @property
    def size(self) -> int:
        return max(self.groups) + 1 if self.groups else self.bands

    def positions(self, rows: Columns) -> NDArray[Any]:
        numbers = rows.values[self.column]
        bands = np.searchsorted(self.cuts, numbers, side="right").astype(np.int16)
        bands[np.isnan(numbers)] = self.bands - 1
        return np.array(self.groups, np.int16)[bands] if self.groups else bands

    @model_validator(mode="after")
    def _refuse_disorder(self) -> Self:
        if any(low >= high for low, high in pairwise(self.cuts)):
            raise ValueError("cuts must rise")
        if len(self.groups) not in (0, self.bands):
            raise ValueError("every band has a group, or none has")
        return self


class RegionAxis(Frozen):
    """A cell for each named region. Rows of any other go into the last cell."""

    type: Literal["region"] = "region"
    names: Annotated[tuple[str, ...], Field(max_length=limits.REGIONS.most)]
    others: bool  # whether that cell is theirs alone; if not, a filter should leave them out

    @property
    def size(self) -> int:
        return len(self.names) + self.others

    def positions(self, rows: Columns) -> NDArray[Any]:
        places = {fold(name): place for place, name in enumerate(self.names)}
        of_region = [places.get(fold(name), self.size - 1) for name in rows.regions]
        return np.array(of_region, np.int16)[rows.region]


Axis = Annotated[CategoryAxis | NumberAxis | RegionAxis, Field(discriminator="type")]


class CategoryFilter(Frozen):
    type: Literal["category"] = "category"
    column: str
    kept: Annotated[tuple[Annotated[Natural, Field(lt=_MOST_LABELS)], ...], Field(min_length=1)]

    def keeps(self, rows: Columns) -> Bools:
        return np.isin(rows.values[self.column], self.kept)


class NumberFilter(Frozen):
    """A comparison, which no missing value meets. "=" and "!=" may list several values."""

    type: Literal["number"] = "number"
    column: str
    comparison: Comparison
    values: Annotated[tuple[Bounded, ...], Field(min_length=1, max_length=MOST_CUTS)]

    def keeps(self, rows: Columns) -> Bools:
        numbers = rows.values[self.column]
        if self.comparison in _ORDERINGS:
            return np.asarray(_ORDERINGS[self.comparison](numbers, self.values[0]))
        listed = np.isin(numbers, self.values)
        return listed if self.comparison == "=" else ~listed & ~np.isnan(numbers)


class RegionFilter(Frozen):
    type: Literal["region"] = "region"
    names: Annotated[tuple[str, ...], Field(max_length=limits.REGIONS.most)]
    excluded: bool = False  # whether the named regions are the ones left out

    def keeps(self, rows: Columns) -> Bools:
        named = set(map(fold, self.names))
        of_region = [(fold(name) in named) != self.excluded for name in rows.regions]
        return np.array(of_region, np.bool_)[rows.region]


Filter = Annotated[CategoryFilter | NumberFilter | RegionFilter, Field(discriminator="type")]


class Amount(Frozen):
    """The number that is added up, averaged or ranked. It is clipped to this public range."""

    column: str
    low: Bounded
    high: Bounded
    log: bool = False  # whether its quantiles are searched for on a log-like scale

    @property
    def largest(self) -> float:
        return max(abs(self.low), abs(self.high))

    def fraction(self, numbers: ArrayLike) -> Doubles:
        """Return how far along the range each number lies, from 0 to 1."""
        return np.asarray((np.asarray(numbers) - self.low) / (self.high - self.low))

    def place(self, numbers: ArrayLike) -> Doubles:
        """Return `fraction`, but on the number's own scale."""
        low, high = warped(self.low, self.log), warped(self.high, self.log)
        return np.asarray(np.clip((warped(numbers, self.log) - low) / (high - low), 0, 1))

    def at_place(self, places: ArrayLike) -> Doubles:
        """Return the numbers that have these places."""
        low, high = warped(self.low, self.log), warped(self.high, self.log)
        on_scale = low + np.asarray(places) * (high - low)
        numbers = unwarped(on_scale, self.log)
        inside = np.where(np.greater(places, 0), np.clip(numbers, self.low, self.high), self.low)
        return np.where(np.less(places, 1), inside, self.high)

    @model_validator(mode="after")
    def _refuse_an_empty_range(self) -> Self:
        if not warped(self.high, self.log) - warped(self.low, self.log) > 1 / LARGEST:
            raise ValueError("the range is empty")
        return self


_OfAColumn = CategoryAxis | NumberAxis | CategoryFilter | NumberFilter | Amount


def misfit(schema: Schema, parts: Iterable[_OfAColumn], weighted: bool = False) -> str | None:
    """Return why rows with this schema lack a column that these parts read, or the weights."""
    features = {feature.name: feature for feature in all_features(schema)}
    for part in parts:
        feature = features.get(part.column)
        wants_category = isinstance(part, CategoryAxis | CategoryFilter)
        if feature is None or isinstance(feature, Category) != wants_category:
            kind = "category" if wants_category else "number"
            return f"its schema has no {kind} named {part.column[:40]!r}"
        labels = category_labels(feature) if isinstance(feature, Category) else ()
        if isinstance(part, CategoryAxis) and part.labels != len(labels):
            return f"its schema has other categories of {feature.name}"
    return "its schema has no weights" if weighted and not schema.weight else None


class Layout(Frozen):
    """Some tables of the same rows."""

    axes: Annotated[tuple[Axis, ...], Field(max_length=MOST_COLUMNS)]
    # Each table's columns, as positions in `axes`.
    tables: Annotated[tuple[tuple[Natural, ...], ...], Field(min_length=1, max_length=MOST_TABLES)]
    filters: Annotated[tuple[Filter, ...], Field(max_length=MOST_FILTERS + 1)] = ()
    amount: Amount | None = None  # rows that lack it are left out
    weighted: bool = False
    # What each table's variance counts for when `Sums` divides the budget, if they differ.
    emphasis: tuple[Annotated[float, Field(ge=LEAST_EMPHASIS, le=1)], ...] = stored_when_set(())

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def cells(self) -> int:
        """The number of cells in all the tables."""
        return sum(map(self.cells_of, self.tables))

    @property
    def columns(self) -> set[str]:
        """The names of the columns that it reads."""
        return {part.column for part in self._parts_with_a_column()}

    def cells_of(self, table: Axes) -> int:
        return math.prod(self.axes[axis].size for axis in table)

    def residual_plan(self) -> ResidualPlan:
        return ResidualPlan(self.sizes, self.tables, self.emphasis)

    def spans(self) -> list[slice]:
        """Return where each table's cells lie among those of all the tables."""
        ends = np.cumsum([0, *map(self.cells_of, self.tables)]).tolist()
        return [slice(start, stop) for start, stop in pairwise(ends)]

    def objection(self, schema: Schema) -> str | None:
        """Return why rows with this schema cannot be put into these tables."""
        return misfit(schema, self._parts_with_a_column(), self.weighted)

    def _parts_with_a_column(self) -> list[_OfAColumn]:
        parts = (*self.axes, *self.filters, self.amount)
        return [part for part in parts if isinstance(part, _OfAColumn)]

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        for table in self.tables:
            if not len(set(table)) == len(table) <= MOST_COLUMNS_IN_A_TABLE:
                raise ValueError(f"a table has up to {MOST_COLUMNS_IN_A_TABLE} different columns")
        if set().union(*self.tables) != set(range(len(self.axes))):
            raise ValueError("the tables use other columns than those described")
        if len(self.emphasis) not in (0, len(self.tables)):
            raise ValueError("every table has an emphasis, or none has")
        if 0 in self.sizes or self.cells > MOST_CELLS:
            raise ValueError(f"the tables have from 1 to {MOST_CELLS:,} cells")
        return self


class PlacedRows:
    """Some rows as a layout sees them. One that is left out stays, and counts 0."""

    def __init__(self, layout: Layout, rows: Columns) -> None:
        self.layout, self.person = layout, rows.person
        self._positions = [axis.positions(rows) for axis in layout.axes]
        self.weight = np.ones(len(rows))  # from 0 to 1
        if layout.weighted and rows.weight is not None:
            self.weight *= np.clip(np.nan_to_num(rows.weight), 0, 1)
        for condition in layout.filters:
            self.weight *= condition.keeps(rows)
        self.numbers: Doubles = np.zeros(0)  # the amounts, within their range
        if amount := layout.amount:
            numbers = np.asarray(rows.values[amount.column], np.float64)
            self.numbers = np.clip(numbers, amount.low, amount.high)
            missing = np.isnan(numbers)
            self.weight[missing], self.numbers[missing] = 0, amount.low

    def cell(self, table: Axes) -> Ints:
        """Return each row's cell, counted with the last column changing fastest."""
        cell = np.zeros(len(self.weight), np.int64)
        for axis in table:
            cell *= self.layout.axes[axis].size
            cell += self._positions[axis]
        return cell


def added_up(place: Ints, values: Doubles, size: int) -> Doubles:
    """Return the sum of the values at each of so many places."""
    return np.asarray(np.bincount(place, values, size), np.float64)


def blocks_of(
    rows: Columns, columns: set[str], size: int, whole_people: bool = False
) -> Iterator[Columns]:
    """Return these columns in blocks of about so many rows, so that little memory is needed.

    With `whole_people`, a person's rows stay together.
    """
    count = math.ceil(len(rows) / size)
    blocks: Iterable[slice | Ints] = (slice(at * size, (at + 1) * size) for at in range(count))
    if whole_people and rows.person is not None and count > 1:
        block_of_row = (rows.person % count).astype(np.min_scalar_type(count))
        ends = np.cumsum(np.bincount(block_of_row))
        blocks = np.split(np.argsort(block_of_row, kind="stable"), ends[:-1])
    for block in blocks:
        values = {name: rows.values[name][block] for name in columns}
        person = None if rows.person is None else rows.person[block]
        weight = None if rows.weight is None else rows.weight[block]
        yield Columns(values, rows.regions, rows.region[block], person, weight)
