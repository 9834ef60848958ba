"""A table as it was read, with the guesses that reading it took."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Ints
from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets import limits
from fedpriv.datasets.schema import fold
from fedpriv.datasets.values.cells import tidy_texts
from fedpriv.datasets.values.column import Column, Conventions
from fedpriv.datasets.values.majority import winner
from fedpriv.datasets.wording import listed

FRAME = "a DataFrame"


@dataclass(frozen=True, eq=False)
class Table:
    columns: tuple[Column, ...]
    form: str  # such as "UTF-8 text, separated by commas"
    notices: tuple[str, ...] = ()
    files: Column | None = None  # each row's region, where each region has a file
    labelled_kind: str | None = None  # "SPSS" or "Stata", whose columns may have value labels

    def __len__(self) -> int:
        return len(self.columns[0].index)

    def find(self, name: str) -> Column | None:
        """Return the first column of exactly that name, or else of that name in any letter case."""
        return self._by_name.get(name) or self._by_folded_name.get(fold(name))

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in reversed(self.columns)}

    @cached_property
    def _by_folded_name(self) -> dict[str, Column]:
        return {fold(column.name): column for column in reversed(self.columns)}

    def column(self, name: str) -> Column:
        if found := self.find(name):
            return found
        raise no_column(name, [column.name for column in self.columns])

    def strictly(self, *, by_person: bool = False) -> "Table":
        """Return the table in which no row, or person, changes how another is read."""
        columns = [
            replace(c, strict=True, by_person=by_person or c.by_person) for c in self.columns
        ]
        # In a DataFrame one value can turn a whole column into text, and so cast many votes.
        voters = [] if self.form == FRAME else columns
        conventions = cache(lambda: _voted_conventions(voters, columns[0].format_decimal))
        return replace(self, columns=tuple(replace(c, conventions=conventions) for c in columns))

    def take(self, rows: Ints) -> "Table":
        columns = tuple(column.take(rows) for column in self.columns)
        return replace(self, columns=columns, files=self.files and self.files.take(rows))


def no_column(name: str, names: Sequence[str]) -> FedprivError:
    fix = f"{did_you_mean(name, names)} Its columns are {listed(names, 30)}."
    return FedprivError(f"The table has no column {name}.", fix.lstrip())


def check_size(rows: int, columns: int, subject: object) -> None:
    limits.COLUMNS.check(columns, subject)
    limits.ROWS.check(rows, subject)
    limits.CELLS.check(rows * columns, subject)


def assemble(
    columns: Sequence[Column],
    dialect: Dialect,
    form: str,
    notices: Sequence[str] = (),
    *,
    decimal: str | None = "point",
) -> Table:
    """Return the table, with distinct names. `decimal` holds unless a column shows another."""
    names, renamed = distinct_names([column.name for column in columns])
    conventions = cache(lambda: _conventions(columns, decimal))
    ready = tuple(
        replace(column, name=name, dialect=dialect, conventions=conventions, format_decimal=decimal)
        for column, name in zip(columns, names, strict=True)
    )
    return Table(ready, form, (*notices, *renamed))


def distinct_names(written: list[str]) -> tuple[list[str], list[str]]:
    """The names, with a number for each that is blank or repeated, and notices of those."""
    names: dict[str, None] = {}
    notices = []
    for number, given in enumerate(tidy_texts(written), start=1):
        name = given or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        if name != given:
            why = f"repeats the name {given}" if given else "has no name"
            notices.append(f"Column {number} {why}, so it is called {name!r}.")
        names[name] = None
    return list(names), notices


def _conventions(columns: Sequence[Column], decimal: str | None) -> Conventions:
    marks: set[str] = set()
    orders: set[str] = set()
    weak_marks: set[str] = set()  # of columns whose commas may part ticked answers
    none_is_missing = fractions = False
    for column in columns:
        if column.tick_likeness in ("likely", "certain"):
            continue
        numeric = column.number_readings.readable | ~np.isnan(column.stored)
        if column.counts[numeric].sum() > column.counts[~column.blank].sum() / 2:
            plain = column.tick_likeness == "no"
            (marks if plain else weak_marks).update(column.number_readings.proven)
            fractions |= plain and bool((column.stored % 1 > 0).any())
            none_is_missing |= bool(pc.any(pc.equal(column.keys, "none")).as_py())
        elif len(possible := column.date_readings.possible) == 1:
            orders |= possible
    has_points = marks == {"point"} or (fractions and not marks)
    marks = marks or (set() if has_points else weak_marks)
    return Conventions(
        _only(marks) if marks else decimal, _only(orders), none_is_missing, has_points
    )


def _voted_conventions(columns: Sequence[Column], decimal: str | None) -> Conventions:
    """What a clear majority of the rows shows, in whichever columns."""
    if not columns:
        return Conventions(decimal)
    marks = _votes(columns, map(_decimal_proofs, columns))
    orders = _votes(columns, (c.date_readings.two_ways().proofs for c in columns))
    return Conventions(winner(marks, lambda: decimal), winner(orders))


def _decimal_proofs(column: Column) -> dict[str, Bools]:
    proofs = column.number_readings.two_ways(None).proofs
    return {mark: cells & ~column.may_be_ticks for mark, cells in proofs.items()}


def _votes(columns: Sequence[Column], proofs: Iterable[Mapping[str, Bools]]) -> dict[str, int]:
    """How many rows have a cell that speaks for each choice."""
    rows: dict[str, Bools] = {}
    for column, proof in zip(columns, proofs, strict=True):
        for choice, cells in proof.items():
            rows[choice] = cells[column.index] | rows.get(choice, False)
    return {choice: int(found.sum()) for choice, found in rows.items()}


def _only(choices: set[str]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None
