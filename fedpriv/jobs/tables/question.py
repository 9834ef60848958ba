"""What a user asks of tables, checked against public facts and written in one canonical way."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.schema import Category, Number, Schema
from fedpriv.jobs.tables.bands import given_cuts, round_cuts
from fedpriv.jobs.tables.figures import Statistic
from fedpriv.jobs.tables.filters import Where, filter_words, read_filters, spelled
from fedpriv.queries.cells import (
    MOST_COLUMNS,
    MOST_COLUMNS_IN_A_TABLE,
    MOST_TABLES,
    Filter,
    RegionFilter,
)

_MOST_TABLES_NAMED = 3


class TableQuestion(Frozen):
    """One statistic in some tables. Columns are named as the schema spells them."""

    by: tuple[tuple[str, ...], ...]  # each table's columns
    statistic: Statistic = "count"
    of: str | None = None  # the number that is added up, averaged or ranked
    level: float | None = None  # of a quantile; 0.5 for the median
    region_column: str | None = None  # the region's name in `by` or the filters, if they use it
    cuts: tuple[tuple[str, tuple[float, ...]], ...] = ()  # of each number and date in `by`
    filters: tuple[Filter, ...] = ()
    condition: str = ""  # the filters in words
    weighted: bool = False

    @property
    def by_region(self) -> bool:
        """Whether it needs the regions' public names, for its cells or for its filter."""
        return self.region_column is not None

    @property
    def words(self) -> str:
        """A plain description, such as "Mean salary by gender"."""
        if len(self.by) == 1:
            return self.title(self.by[0])
        tables = [_by(columns) or "overall" for columns in self.by[:_MOST_TABLES_NAMED]]
        if more := len(self.by) - len(tables):
            tables.append(f"and {more} more")
        return f"{self._subject()} {'; '.join(tables)}{self._where()}"

    def title(self, columns: Sequence[str]) -> str:
        """Return the title of the table by these columns."""
        subject = self._subject()
        if self.statistic == "share":
            subject, columns = f"Shares of {columns[-1]}", columns[:-1]
        return f"{subject} {_by(columns)}".strip() + self._where()

    def _subject(self) -> str:
        if self.statistic == "count":
            return "Weighted count" if self.weighted else "Count"
        if self.statistic == "share":
            return "Shares"
        if self.level is None:
            return f"{self.statistic.capitalize()} {self.of}"
        if self.level == 0.5:
            return f"Median {self.of}"
        return f"{_ordinal(100 * self.level)} percentile of {self.of}"

    def _where(self) -> str:
        return f", where {self.condition}" if self.condition else ""


def table_question(
    schema: Schema,
    by: Sequence[Sequence[str]],
    region_column: str | None,
    *,
    share: bool = False,
    total: str | None = None,
    mean: str | None = None,
    median: str | None = None,
    quantile: tuple[str, float] | None = None,
    where: Where = (),
    cuts: Mapping[str, Any] | None = None,
    weighted: bool = True,
) -> TableQuestion:
    """Return the question, or raise a FedprivError that says what is wrong with it.

    Args:
        schema: The study's.
        by: The columns of each table. A table without any is one figure for all rows.
        region_column: The name under which `by` and `where` may use the region.
        share: Give each cell as a share of the rows that agree in all but the last column.
        total: A number to add up in each cell. Without a statistic, rows are counted.
        mean: A number to average.
        median: A number whose median is wanted.
        quantile: A number and a level between 0 and 1, as in ("salary", 0.9).
        where: Conditions such as "grade=senior" or "age>=30", or values by column.
        cuts: For a number or a date in `by`, the lowest value of each band but the first.
        weighted: Whether to use the schema's survey weights, if it has any.
    """
    tables = _tables(schema, by, region_column)
    statistic, of, level = _statistic(share, total, mean, median, quantile)
    if share and not all(tables):
        raise FedprivError("Shares need a column.", "Name the one whose shares you want, last.")
    filters = read_filters(schema, where, region_column)
    columns = {name for table in tables for name in table}
    uses_region = region_column in columns or any(isinstance(f, RegionFilter) for f in filters)
    return TableQuestion(
        by=tables,
        statistic=statistic,
        of=None if of is None else _number(schema, of, statistic),
        level=level,
        region_column=region_column if uses_region else None,
        cuts=_cuts(schema, sorted(name for name in columns if name != region_column), cuts or {}),
        filters=filters,
        condition=filter_words(schema, filters, region_column),
        weighted=bool(weighted and schema.weight),
    )


def _tables(
    schema: Schema, by: Sequence[Sequence[str]], region_column: str | None
) -> tuple[tuple[str, ...], ...]:
    is_list = isinstance(by, list | tuple) and 0 < len(by) <= MOST_TABLES
    if not is_list or not all(isinstance(table, list | tuple) for table in by):
        raise FedprivError(
            f"Tables are a list of 1 to {MOST_TABLES} lists of columns.",
            'Write them as in [["gender", "grade"], ["gender", "age"]].',
        )
    tables = tuple(tuple(spelled(schema, name, region_column) for name in table) for table in by)
    for table in tables:
        if repeated := [name for name in table if table.count(name) > 1]:
            raise FedprivError(f"{repeated[0]} stands twice in one table.", "Name it once.")
        if len(table) > MOST_COLUMNS_IN_A_TABLE:
            raise FedprivError(
                f"A table has at most {MOST_COLUMNS_IN_A_TABLE} columns, not {len(table)}.",
                "Ask for several smaller tables together.",
            )
    if len(set().union(*tables)) > MOST_COLUMNS:
        raise FedprivError(
            f"Tables that are asked together use at most {MOST_COLUMNS} columns.", "Ask for fewer."
        )
    return tables


def _statistic(
    share: bool,
    total: str | None,
    mean: str | None,
    median: str | None,
    quantile: tuple[str, float] | None,
) -> tuple[Statistic, str | None, float | None]:
    """Return the statistic, the number that it is of, and a quantile's level."""
    options = {"total": total, "mean": mean, "median": median, "quantile": quantile}
    given = ["share"] * bool(share) + [name for name, of in options.items() if of is not None]
    if len(given) > 1:
        raise FedprivError(
            f"A table holds one statistic, not {' and '.join(given)}.", "Ask for each by itself."
        )
    if total is not None:
        return "total", total, None
    if mean is not None:
        return "mean", mean, None
    if median is not None:
        return "quantile", median, 0.5
    if quantile is None:
        return "share" if share else "count", None, None
    is_pair = isinstance(quantile, list | tuple) and len(quantile) == 2
    if not (is_pair and isinstance(quantile[1], Real) and 0 < float(quantile[1]) < 1):
        raise FedprivError(
            f"A quantile is a column and a level between 0 and 1, not {quantile!r}.",
            "For the 90th percentile, give the column and 0.9.",
        )
    return "quantile", quantile[0], float(quantile[1])


def _number(schema: Schema, name: str, statistic: Statistic) -> str:
    feature = find_feature(schema, str(name))
    if not isinstance(feature, Number):
        raise FedprivError(
            f"{feature.name} does not hold numbers, so it has no {statistic}.",
            "Make it the table's last column, and ask for shares.",
        )
    return feature.name


def _cuts(
    schema: Schema, columns: Sequence[str], written: Mapping[str, Any]
) -> tuple[tuple[str, tuple[float, ...]], ...]:
    if not isinstance(written, Mapping):
        raise FedprivError("Cuts are given by column.", 'Write them as in {"age": [30, 50]}.')
    features = [find_feature(schema, name) for name in columns]
    cuts = {each.name: round_cuts(each) for each in features if not isinstance(each, Category)}
    for name, values in written.items():
        feature = find_feature(schema, str(name))
        if isinstance(feature, Category) or feature.name not in cuts:
            raise FedprivError(
                f"{feature.name} is not a number or a date among the table's columns.",
                "Leave its cuts out.",
            )
        cuts[feature.name] = given_cuts(feature, values)
    return tuple(cuts.items())


def _by(columns: Sequence[str]) -> str:
    if len(columns) > 1:
        return f"by {', '.join(columns[:-1])} and {columns[-1]}"
    return f"by {columns[0]}" if columns else ""


def _ordinal(number: float) -> str:
    text = f"{number:.10g}"
    if "." in text or text in ("11", "12", "13"):
        return f"{text}th"
    return text + {"1": "st", "2": "nd", "3": "rd"}.get(text[-1], "th")
