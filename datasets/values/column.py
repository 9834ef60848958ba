"""One column as it was read, before any schema gives it a meaning.

A column keeps each distinct cell once, so that parsing and matching cost little on long tables.
Every array here but `index` has one entry for each distinct cell.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.schema import fold
from fedpriv.datasets.values import dates, numbers
from fedpriv.datasets.values.cells import (
    Cells,
    Parsed,
    among,
    as_cells,
    as_meant,
    folded,
    matches,
    positions,
    spell,
    substitute,
    tidy,
    to_doubles,
)
from fedpriv.datasets.values.majority import TwoWays, is_many
from fedpriv.datasets.values.numbers import MINUTES, NOT_AVAILABLE, Marks, find_marks, minutes
from fedpriv.datasets.wording import counted, listed

MISSING_SPELLINGS = (
    "none", "na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)", "\\n",
    "missing", "k.a.", "n/d", "inf", "-inf", "infinity", "-infinity", ".", "..", "...", "-", "--",
    "–", "—", "?", "#n/a", "#na", "#nv", "#n/d", "#n/b", "#div/0!", "#value!", "#wert!", "#ref!",
    "#name?", "#num!", "#null!", *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"),
)  # fmt: skip
# Among text, this noncharacter leads a number that the file stores as a number.
STORED = "\ufdd0"
_STORED_UNIT = rf"(%| {MINUTES})"  # of a spreadsheet's percentage, and of a duration
_STORED_NUMBER = rf"^{STORED}-?\d+(\.\d+)?(e[-+]?\d+)?{_STORED_UNIT}?$"
_DOTTED_CODE = r"^0\d+\.\d+$"
_TWO_OPTIONS = r"^([1-9]|1\d|2[0-5]),([1-9]|1\d|2[0-5])$"
TRUE = ("1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "waar")
FALSE = ("0", "false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "onwaar")
CODE = r"^0\d+$|^\d{16,}$"  # digits that a number would change
_WHOLE = r"^(-?[1-9]\d*|0)[.,](0|00|0000+)$"  # not three zeros: 1.000 may be a thousand
_FLAG_OR_UNIT = r"^-?[\d.,]+ [cdfs]$"  # degrees, days and seconds


@dataclass(frozen=True)
class Conventions:
    """What the file as a whole shows, for a column that shows too little."""

    decimal: str | None = None
    dates: str | None = None
    none_is_missing: bool = False
    has_points: bool = False  # some column has fractions, and none needs a decimal comma


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    index: NDArray[np.int32]  # each row's position in `cells`
    cells: Cells  # tidy; a blank is ""
    stored: Doubles  # the number itself where the file holds one, NaN where it holds text
    labels: Mapping[str, str] = field(default_factory=dict)  # SPSS and Stata value labels
    # What the file declares missing. Such cells arrive as blanks.
    missing_codes: tuple[str, ...] = ()
    missing_ranges: tuple[tuple[float, float], ...] = ()
    dialect: Dialect = field(default_factory=Dialect)
    two_meanings: Conventions = Conventions()  # how to read those cells alone, as in training
    conventions: Callable[[], Conventions] = Conventions
    format_decimal: str | None = None  # the mark that the kind of file implies, whatever its rows
    restated: frozenset[str] = frozenset()  # codes whose label only says the number again
    by_label: bool = False  # the codes may be made from the rows, so only the labels count
    categorical: bool = False  # its type says that the cells are codes, even if they are numbers
    strict: bool = False  # no single row may change how another is read
    by_person: bool = False  # nor may all the rows of one person

    @classmethod
    def from_text(cls, name: str, texts: Cells) -> "Column":
        """Return the column that has one text a row, given whole or in chunks."""
        encoded = pc.dictionary_encode(texts)
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        cells = encoded.dictionary.cast(pa.large_string())
        is_stored = np.asarray(pc.starts_with(cells, STORED)) & matches(cells, _STORED_NUMBER)
        cells = pc.utf8_ltrim(cells, STORED)
        stored = np.full(len(cells), np.nan)
        if is_stored.any():
            stored = as_meant(to_doubles(substitute(cells, f"{_STORED_UNIT}$", ""), is_stored))
            units, nothing = substitute(cells, r"^[-+.e\d]+", ""), pc.cast("", cells.type)
            spelled = pc.binary_join_element_wise(spell(stored), units, nothing)
            cells = pc.if_else(is_stored, spelled, cells)
        return cls(name, np.asarray(encoded.indices, np.int32), tidy(cells), stored)

    def take(self, rows: Ints) -> "Column":
        """Some rows, in rising order, without the cells that only other rows have."""
        if len(rows) == len(self.index):
            return self
        index = self.index[rows]
        used = np.bincount(index, minlength=len(self.cells)) > 0
        moved = (np.cumsum(used) - 1).astype(np.int32)
        cells, stored = self.cells.filter(used), self.stored[used]
        return replace(self, index=moved[index], cells=cells, stored=stored)

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.index, minlength=len(self.cells))

    @cached_property
    def keys(self) -> Cells:
        return folded(self.cells)

    @cached_property
    def blank(self) -> Bools:
        return np.asarray(pc.equal(self.cells, ""))

    @cached_property
    def labelled(self) -> Bools:
        return among(self.cells, self.labels.keys() - self.restated)

    @cached_property
    def spelled_missing(self) -> Bools:
        """Cells such as NA."""
        found = among(self.keys, MISSING_SPELLINGS) | matches(self.keys, NOT_AVAILABLE)
        kept = positions(self.keys, folded(as_cells(self.dialect.not_missing))) >= 0
        return found & ~kept & ~self.labelled

    @cached_property
    def declared_missing(self) -> Bools:
        return self.match(self.dialect.missing_codes) >= 0

    @cached_property
    def missing(self) -> Bools:
        """Which cells are missing. Each decides for itself, so that no row changes another."""
        return self.blank | self.spelled_missing | self.declared_missing

    @cached_property
    def unanswered(self) -> Bools:
        """`missing`, for drafting a list of answers: "None" is one unless found among numbers."""
        none = np.asarray(pc.equal(self.keys, "none")) & ~self.declared_missing
        is_answer = none.any() and not self.conventions().none_is_missing
        return self.missing & ~none if is_answer else self.missing

    def missing_or(self, codes: Sequence[str]) -> Bools:
        return self.missing | (self.match(codes) >= 0)

    def texts(self, which: Bools) -> list[str]:
        return sorted(self.words.filter(which).unique().to_pylist()) if which.any() else []

    def rows_by(self, keys: Cells | NDArray[np.object_], which: Bools) -> dict[str, int]:
        """Return the rows under each key, in the keys' order. Each distinct cell has a key."""
        rows = pd.Series(self.counts[which]).groupby(np.asarray(keys, object)[which]).sum()
        return {str(key): int(count) for key, count in rows.items()}

    def described(self, which: Bools) -> str:
        """Some cells and their rows, for a notice: "'x', 'y' in 3 rows"."""
        return f"{listed(map(repr, self.texts(which)), 3)} in {counted(self.counts[which].sum())}"

    @cached_property
    def marks(self) -> Marks:
        found = find_marks(self.cells, self.keys)
        # A flag is the exception. If every number has such a letter, these are its units.
        flagged = found.flagged.any() and not self.strict
        if flagged and matches(self.keys, rf"{_FLAG_OR_UNIT}|^\D*$").all():
            return replace(found, bare=self.keys, flagged=np.zeros_like(found.flagged))
        return found

    @cached_property
    def tick_likeness(self) -> numbers.Likeness:
        return "no" if self.labels else numbers.likeness(self.keys, self.counts)

    @cached_property
    def holds_ticks(self) -> bool:
        """Whether cells such as 1,3 list the answers that someone ticked. It looks at all rows."""
        if self.tick_likeness in ("no", "certain"):
            return self.tick_likeness == "certain"
        if self.dialect.decimal:
            return self.dialect.decimal == "point"
        return self.tick_likeness == "likely" or self.conventions().has_points

    @cached_property
    def number_readings(self) -> numbers.NumberReadings:
        texts = pc.if_else(np.isnan(self.stored), self.marks.bare, pc.cast("", self.keys.type))
        return numbers.read_both_ways(texts, self.marks.bounded)

    @cached_property
    def numbers(self) -> Parsed:
        readings = self.number_readings
        mark = self.dialect.decimal
        if leaning := self.two_meanings.decimal:
            alone = readings.alone(leaning)
            guess = f"{self.name}: numbers are read as by dataset.decimal={leaning}."
            text = Parsed(alone, ~np.isnan(alone), [guess])
        elif not self.strict:
            text = numbers.decide(self.name, readings, mark, lambda: self.conventions().decimal)
        elif mark:
            text = Parsed(getattr(readings, mark), ~np.isnan(getattr(readings, mark)))
        else:
            two_ways = readings.two_ways(self.format_decimal)
            text = self._settle(two_ways, lambda: self.conventions().decimal)
        values = np.fmax(self.stored, text.values) + 0.0
        readable = text.readable | ~np.isnan(self.stored)
        if not self.strict:
            values[self.mixed_units] = np.nan
            readable &= ~self.mixed_units
        guesses = [] if self.holds_ticks else [*text.guesses]
        if (self.is_duration & readable).any():
            guesses.insert(0, f"{self.name}: times and durations are read as minutes.")
        elif unit := readings.unit or "%" * bool((self._is_percent & readable).any()):
            guesses.insert(0, f"{self.name}: numbers are read without their {unit!r}.")
        return replace(text, values=values, readable=readable, guesses=guesses)

    @cached_property
    def units(self) -> Cells:
        """Each cell's unit, in the singular, or ""."""
        written = substitute(self.number_readings.units, "(...)s$", r"\1")
        if np.isnan(self.stored).all():
            return written
        stored = substitute(self.cells, f"^.*?(%|{MINUTES})?$", r"\1")
        return pc.if_else(np.isnan(self.stored), written, stored)

    @cached_property
    def _is_percent(self) -> Bools:
        return np.asarray(pc.equal(self.units, "%"))

    @cached_property
    def is_duration(self) -> Bools:
        return ~np.isnan(self._minutes)

    @cached_property
    def _minutes(self) -> Doubles:
        stored = np.where(pc.equal(self.units, MINUTES), self.stored, np.nan)
        return np.fmax(stored, minutes(self.keys))

    @cached_property
    def mixed_units(self) -> Bools:
        """The cells that are no numbers because of the others' units. It looks at all rows."""
        readings, special = self.number_readings, self._is_percent | self.is_duration
        if np.isnan(self.stored).all() or not special.any():
            return readings.mixed_units
        # A stored 0.5 beside 50% may mean the same, or a hundredth of it. The rarer kind gives way.
        values = np.fmax(self.stored, readings.alone("point"))
        plain = ~special & (np.abs(values) > 0) & ~self.marks.bounded
        rarer = min(plain, special, key=lambda which: self.counts[which].sum())
        return readings.mixed_units | rarer

    @cached_property
    def dotted_code(self) -> Bools:
        """Cells such as 038.9, whose leading zero shows by itself that they are no numbers."""
        return matches(self.cells, _DOTTED_CODE)

    @cached_property
    def may_be_ticks(self) -> Bools:
        """Cells such as 1,3, which may as well be two ticked answers as one number."""
        return matches(self.cells, _TWO_OPTIONS)

    @cached_property
    def truths(self) -> Doubles:
        """1 for cells such as true, yes and 1, 0 for their opposites, and otherwise NaN."""
        words = folded(self.words)
        return np.select([among(words, TRUE), among(words, FALSE)], [1.0, 0.0], np.nan)

    @cached_property
    def date_readings(self) -> dates.DateReadings:
        return dates.read_every_way(self.keys)

    @cached_property
    def dates(self) -> Parsed:
        readings, order = self.date_readings, self.dialect.dates
        if leaning := self.two_meanings.dates:
            ways = readings.two_ways().readings
            days = np.where(np.isnan(ways[leaning]), np.fmax(*ways.values()), ways[leaning])
            guess = f"{self.name}: dates are read as by dataset.dates={leaning}."
            found = Parsed(days, ~np.isnan(days), [guess])
        elif order or not self.strict:
            found = dates.decide(self.name, readings, order, lambda: self.conventions().dates)
        else:
            found = self._settle(readings.two_ways(), lambda: self.conventions().dates)
            year_first = readings.only_year_first
            found = replace(found, readable=found.readable | year_first)
            if is_many(self.counts[year_first].sum(), self.counts[~self.blank].sum()):
                cause = f"Column {self.name} has dates such as {self.texts(year_first)[0]}."
                fix = "If the year stands first, add dataset.dates=ymd."
                found = replace(found, ambiguity=FedprivError(cause, fix))
        centuries = readings.about_centuries(self.name, found.values)
        return replace(found, guesses=[*found.guesses, *centuries])

    def _settle(self, two_ways: TwoWays, usual: Callable[[], str | None]) -> Parsed:
        return two_ways.settle(self.name, self.cells, self.counts, usual, by_person=self.by_person)

    @cached_property
    def words(self) -> Cells:
        """Each cell as a person would name it: its value label, and 1 for 1.0. No other enters."""
        if self.labels:
            uses = Counter(self.labels.values())
            named = {
                code: word if uses[word] == 1 or self.by_label else f"{word} ({code})"
                for code, word in self.labels.items()
            }
            return as_cells([named.get(cell, cell) for cell in self.cells.to_pylist()])
        whole = self.cells if self.categorical else substitute(self.cells, _WHOLE, r"\1")
        return pc.if_else(matches(self.keys, "^(true|false)$"), self.keys, whole)

    @cached_property
    def without_codes(self) -> "Column":
        """The column with each labelled cell's label in place of its code."""
        stored = np.where(among(self.cells, self.labels.keys()), np.nan, self.stored)
        plain = replace(self, labels={}, restated=frozenset(), by_label=False, categorical=True)
        return replace(plain, cells=self.words, stored=stored)

    def match(self, wanted: Sequence[str]) -> Ints:
        """Each cell's position in `wanted`, or -1. A cell answers to its label and its code."""
        found = np.full(len(self.cells), -1)
        if not wanted:
            return found
        if self.by_label:
            return self.without_codes.match(wanted)
        exact = tidy(as_cells(wanted))
        keys = folded(exact)
        tries = [positions(self.words, exact), positions(folded(self.words), keys)]
        if self.labels:
            labels = as_cells([self.labels.get(cell, "") for cell in self.cells.to_pylist()])
            tries.append(positions(folded(labels), keys))
            # What is some cell's label must not be taken for another cell's code.
            is_label = positions(keys, folded(as_cells(self.labels.values()))) >= 0
            keys = pc.if_else(is_label, pc.cast("", keys.type), keys)
        else:
            tries.insert(0, positions(self.cells, exact))
        tries += [positions(self.keys, keys), self._match_numbers(keys)]
        for attempt in tries:
            found = np.where(found < 0, attempt, found)
        return np.where(self.blank, -1, found)

    def _match_numbers(self, keys: Cells) -> Ints:
        wanted = to_doubles(keys, matches(keys, r"^-?\d{1,15}(\.\d+)?$"))
        alone = self.number_readings.alone(self.dialect.decimal or self.format_decimal)
        known = wanted[~np.isnan(wanted)]
        if len(np.unique(known)) < len(known) or matches(keys, _DOTTED_CODE).any():
            alone = np.full(len(alone), np.nan)  # among such codes, 345.10 is not 345.1
        # "99+" is not the code 99, and nor is 1:39.
        ours = np.where(self.marks.bounded | self.is_duration, np.nan, np.fmax(self.stored, alone))
        found = _positions_of(ours, wanted)
        if not self.is_duration.any():
            return found
        return np.maximum(found, _positions_of(self._minutes, minutes(keys)))


def _positions_of(values: Doubles, wanted: Doubles) -> Ints:
    return np.where(np.isnan(values), -1, positions(pa.array(values + 0.0), pa.array(wanted)))


@dataclass(frozen=True)
class Levels:
    """A column's distinct answers, with those that differ only in letter case as one."""

    labels: list[str]  # each in its most common spelling
    counts: Ints
    of_cell: Ints  # -1 for a missing cell


def levels(column: Column, missing: Bools) -> Levels:
    """Return the distinct answers, ordered by their codes or as a person would sort them."""
    present = np.flatnonzero(~missing)
    words = column.words.take(present)
    group = np.asarray(pc.dictionary_encode(folded(words)).indices, np.int64)
    counts = column.counts[present]
    by_use = np.lexsort((np.asarray(pc.rank(words)), -counts, group))
    chosen = by_use[np.unique(group[by_use], return_index=True)[1]]
    labels = words.take(chosen).to_pylist()
    numbers = np.where(column.marks.marked, np.nan, column.numbers.values)
    codes = np.nan_to_num(numbers[present[chosen]], nan=np.inf)
    order = sorted(range(len(labels)), key=lambda i: (codes[i], natural(labels[i])))
    of_cell = np.full(len(missing), -1)
    of_cell[present] = np.argsort(order)[group]
    totals = np.bincount(group, counts).astype(np.int64)
    return Levels([labels[i] for i in order], totals[order], of_cell)


def natural(label: str) -> list[str]:
    """A key that puts "grade 2" before "grade 10"."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", fold(label))]
