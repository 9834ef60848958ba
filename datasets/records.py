"""A table's usable rows under a schema, before any seed divides them, and the checks on them.

The checks find a column that determines another, and exact copies of rows.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedpriv.core.arrays import Bools, Floats, Ints
from fedpriv.core.continuous_target import OUTPUT_LIMIT, STEP
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Rows
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets import conform, limits
from fedpriv.datasets.encoding import Encoding, Grouping, Values
from fedpriv.datasets.formats.source import ReadOptions
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.cells import folded
from fedpriv.datasets.values.column import Column, levels
from fedpriv.datasets.wording import counted, each_once, listed
from fedpriv.datasets.writing import Writing

_RARE_CLASS = 10
_CONTINUOUS_STRATA = 8

_SAMPLE = 20_000
_LEAST_EXPECTED = 12  # disagreements; with fewer, chance alone could hide them all
_REMAINING = 0.03
Hashes = NDArray[np.uint64]
_MOST_COMPARED, _PART_COMPARED = 500_000, 100_000  # all rows up to the first; else about the second
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: 2**64 over the golden ratio
_FEWEST = 10  # copied rows; half as many will do if they are most of a small class
# The copied rows without a near copy must reach fractions of all rows without one, and of
# those with just one. Either pair will do. Chance reached (0.08, 0.4) in one agency's payroll.
_LEAST_FRACTIONS = ((0.05, 1.0), (0.15, 0.2))
_FEWEST_MULTIPLES = 20  # counts that share a divisor by chance once in a million


@dataclass(frozen=True)
class Records:
    """The usable rows of a table. Every array has an entry for each."""

    encoding: Encoding
    values: Values
    y: Ints
    source: Ints
    person: Ints  # without a person column, each row is a person
    person_keys: Hashes | None  # a hash of each row's person
    region: Ints  # position in `names`
    names: tuple[str, ...]  # empty where the table has no regions
    notices: tuple[str, ...]
    weight: Floats | None = None  # these two as in `Rows`
    groups: Ints | None = None
    home: pd.Categorical | None = None  # each row's region as it is spelled there
    writing: Writing | None = None  # how a user's table writes its features

    @property
    def extras(self) -> list[NDArray[Any]]:
        """The weight and each group, where the schema has them."""
        weight = [] if self.weight is None else [self.weight]
        return [*weight, *(() if self.groups is None else self.groups.T)]

    @property
    def strata_count(self) -> int:
        return len(self.encoding.schema.classes) or _CONTINUOUS_STRATA

    @property
    def strata(self) -> Ints:
        """Each row's class, or the eighth of the range in which its target lies."""
        if self.encoding.schema.target.continuous is None:
            return self.y
        place = (self.y * STEP / OUTPUT_LIMIT + 1) / 2 * _CONTINUOUS_STRATA
        return np.asarray(np.clip(place, 0, _CONTINUOUS_STRATA - 1), np.int64)

    def rows(self, which: Ints) -> Rows:
        x = self.encoding.expand([column[which] for column in self.values])
        weight = None if self.weight is None else self.weight[which]
        groups = None if self.groups is None else self.groups[which]
        person = self.person[which] if self.encoding.schema.person else None
        return Rows(x, self.y[which], self.source[which], weight, groups, person)

    def fingerprint(self) -> str:
        """Return a hash of the rows and the schema, whatever the format, dialect or letter case."""
        meaning = self.encoding.schema.model_dump(mode="json", exclude={"dropped"})
        text = json.dumps([meaning, self.names], ensure_ascii=False)
        checksum = hashlib.sha256(fold(text).encode())
        for column in (*self.values, self.y, self.person, self.region, *self.extras):
            checksum.update(np.nan_to_num(column.astype("<f8"), nan=np.inf).tobytes())
        return checksum.hexdigest()

    def warnings(self) -> Iterator[str]:
        """Warn of classes too rare to learn, and features that give the answer away."""
        target, blocks = self.encoding.schema.target, self.encoding.blocks
        if target.continuous:
            return
        counts = np.bincount(self.y, minlength=len(target.classes))
        if rare := [f"{target.classes[i]} ({n})" for i, n in enumerate(counts) if n < _RARE_CLASS]:
            yield f"Classes with too few rows to learn: {listed(rare)}."
        for block, column in zip(blocks, self.values, strict=True):
            if determines(column, self.y, by_order=block.kind == "number"):
                yield (
                    f"Warning: {block.name} gives away the target {target.column}, so accuracy "
                    "will mislead. If it is not known beforehand, leave it out with dataset.drop."
                )


def select_records(table: Table, schema: Schema, *, quiet: bool = False) -> Records:
    """Filter the rows, drop those with no target, region or person, and read the features.

    If `quiet`, there are no notices.
    """
    encoding, notices = Encoding(schema), list[str]()
    _require_distinct_columns(table, schema)
    source = _filtered(table, schema, notices)
    files, table = table.files, table.take(source)
    y, usable = _targets(table, schema, notices)
    if table.columns[0].strict:
        usable &= ~conform.unlisted_rows(table, usable, schema, notices)
    weight = None
    if rule := schema.weight:
        column = table.column(rule.column)
        weight = conform.survey_weights(column, notices)[column.index]
        usable &= _present(column, weight > 0, "weight above 0", notices)
        if capped := (weight > rule.max).sum():
            notices.append(f"{column.name}: {counted(capped, 'weight')} cut to {rule.max:g}.")
        weight = np.minimum(weight / rule.max, 1)
    region, names = np.zeros(len(y), np.int64), list[str]()
    if home := (table.column(schema.region.column) if schema.region else table.files):
        region, names = _regions(home, schema)
        if files and not schema.region and table.columns[0].strict:
            # A file is a region even if the filter leaves it no row.
            everywhere, names = _regions(files, schema)
            region = everywhere[source]
        usable &= _present(home, region >= 0, "region", notices)
    person = keys = None
    if schema.person:
        column = table.column(schema.person.column)
        ids = folded(column.words)
        person = np.asarray(pc.dictionary_encode(ids).indices)[column.index]
        keys = pd.util.hash_array(np.asarray(ids, object))[column.index]
        usable &= _present(column, ~column.missing[column.index], "person", notices)
    if not usable.any():
        needed = "a target, a region" if schema.optional_target else "a region"
        raise FedprivError(f"No row has {needed} and a person at once.", "Check the file.")
    kept: Bools | slice = slice(None)  # which copies no array
    if not usable.all():
        kept, table = usable, table.take(np.flatnonzero(usable))
    y, region = y[kept], region[kept]
    values, unfit = conform.feature_values(table, encoding)
    places = None
    if schema.groups:
        grouping = Grouping(schema)
        places = grouping.places(conform.feature_values(table, grouping)[0])
    if not quiet and not schema.person:  # a person's copies fall under their cap
        has_classes = bool(schema.optional_target and schema.classes)
        groups = [y, region] if has_classes else [region]
        # Unused columns can show that equal rows are copies. A new row number can hide it.
        as_written: list[NDArray[Any]] = [region, *(column.index for column in table.columns)]
        unfit += copies_notice(as_written, groups) or copies_notice([*values, y, region], groups)
    people = np.arange(len(y))
    if person is not None:
        people = np.unique(person[kept], return_inverse=True)[1]
    return Records(
        encoding=encoding,
        values=values,
        y=y,
        source=source[kept],
        person=people,
        person_keys=None if keys is None else keys[kept],
        region=region,
        names=tuple(names),
        notices=() if quiet else tuple(each_once([*notices, *unfit])),
        weight=None if weight is None else weight[kept].astype(np.float32),
        groups=places,
        home=pd.Categorical(home.words.to_pylist())[home.index[kept]] if home else None,
    )


def unused_columns(table: Table, schema: Schema) -> list[str]:
    """The columns that the schema does not mention."""
    known = ReadOptions(Dialect(), schema).mentioned
    return [column.name for column in table.columns if fold(column.name) not in known]


def _require_distinct_columns(table: Table, schema: Schema) -> None:
    """Refuse two of the schema's names that mean one column, as they match in any letter case."""
    seen: dict[str, str] = {}
    for name in (*schema.role_columns, *(feature.name for feature in schema.features)):
        if (first := seen.setdefault(table.column(name).name, name)) != name:
            raise FedprivError(
                f"{first} and {name} are one column of the table.",
                "Give it one role in the schema.",
            )


def _filtered(table: Table, schema: Schema, notices: list[str]) -> Ints:
    kept = np.ones(len(table), np.bool_)
    for condition in schema.keep_rows:
        column = table.column(condition.column)
        kept &= conform.satisfies(column, condition, notices)
        if not kept.any():
            raise FedprivError(
                f"No row is left after the schema's filter on {column.name}, which has "
                f"{listed(column.texts(~column.blank), 10)}.",
                "Change `keep_rows`.",
            )
    if not kept.all():
        notices.append(f"The schema's filter keeps {kept.sum():,} of {counted(len(kept))}.")
    return np.flatnonzero(kept)


def _targets(table: Table, schema: Schema, notices: list[str]) -> tuple[Ints, Bools]:
    """Each row's encoded target, and whether it has one. Without a target, all rows count as 0."""
    if (target := schema.optional_target) is None:
        return np.zeros(len(table), np.int64), np.ones(len(table), np.bool_)
    column = table.column(target.column)
    encoded, known = conform.targets_of(column, target, notices)
    what = "amount of the target" if target.continuous else "class of the target"
    return encoded[column.index], _present(column, known[column.index], what, notices)


def _present(column: Column, has: Bools, what: str, notices: list[str]) -> Bools:
    """`has`, with the rows that lack it counted."""
    if not has.all():
        lacking = (np.bincount(column.index[~has], minlength=len(column.cells)) > 0) & ~column.blank
        found = f"{column.name} is {listed(map(repr, column.texts(lacking))) or 'blank'}"
        if not has.any():
            raise FedprivError(
                f"No row has a {what}: {found}.", "Check the column, and its entry in the schema."
            )
        if (lacking & column.spelled_missing).any():
            found += "; dataset.not_missing keeps a real answer"
        notices.append(f"Dropped {counted((~has).sum())} with no {what} ({found}).")
    return has


def _regions(column: Column, schema: Schema) -> tuple[Ints, list[str]]:
    rule = schema.region
    codes, groups = (rule.missing_codes, rule.groups) if rule else ((), None)
    if rule and not groups and isinstance(schema.sizes, dict):
        groups = {name: (name,) for name in schema.sizes}
    if groups:
        names, of_cell = list(groups), conform.group_of(column, [*groups.values()], codes)
    else:
        found = levels(column, column.missing_or(codes))
        names, of_cell = found.labels, found.of_cell
    limits.REGIONS.check(len(names), f"The region column {column.name}")
    return of_cell[column.index], names


def determines(cause: NDArray[Any], effect: NDArray[Any], *, by_order: bool = False) -> bool:
    """Whether rows alike in `cause` differ in `effect` far less often than any two rows do.

    Alike means equal; `by_order` adds neighbours in value, which finds thresholds. Comparing pairs
    of rows, rather than fitting, keeps a column of unique values from seeming to explain all.
    """
    rows = np.random.default_rng(0).choice(len(cause), min(len(cause), _SAMPLE), replace=False)
    cause, effect = (np.unique(each[rows], return_inverse=True)[1] for each in (cause, effect))
    order = np.argsort(cause, kind="stable")
    differs = np.diff(effect[order]) != 0
    alike = np.diff(cause[order]) == 0
    if alike.sum() < len(alike) / 2:
        if not by_order:
            return False
        alike[:] = True
    chance = 1 - np.sum((np.bincount(effect) / len(effect)) ** 2)
    expected = chance * alike.sum()
    return bool(expected >= _LEAST_EXPECTED and differs[alike].sum() <= _REMAINING * expected)


def copies_notice(columns: Sequence[NDArray[Any]], groups: Sequence[Ints]) -> list[str]:
    """Return a warning if far more rows are exact copies than chance explains.

    In a narrow table different people give identical rows. But chance also gives near copies, which
    differ in one column, and many more of those. Oversampling copies rows that have none.
    Each of `groups`, such as the class, divides the rows into parts that may be oversampled alone.
    """
    part = _part_to_compare(columns)
    if not _has_copies([column[part] for column in columns], [group[part] for group in groups]):
        return []
    rows = np.sort(_row_hashes(columns))
    copies = (rows[1:] == rows[:-1]).sum()
    return [
        f"Warning: {copies:,} of {counted(len(rows))} are exact copies of "
        "another, far more than chance explains. If rows were repeated, as by oversampling, ε "
        "covers one copy and does not cover a person. Use the table as it was before, or name the "
        "column that tells people apart in dataset.person or the schema's `person`."
    ]


def _part_to_compare(columns: Sequence[NDArray[Any]]) -> Ints | slice:
    """Return all rows, or of a long table those with some values of its most varied columns.

    A row and its copies have the same values, so they are in the part or out of it together.
    """
    count = len(columns[0])
    if count <= _MOST_COMPARED:
        return slice(None)
    rng, part = np.random.default_rng(0), None
    probe = rng.integers(count, size=_SAMPLE)
    for column in sorted(columns, key=lambda column: -len(pd.unique(column[probe]))):
        values = column if part is None else column[part]
        hashes = values.view(f"u{values.itemsize}") * _SCRAMBLE
        fraction = _PART_COMPARED / len(hashes)
        highest = np.quantile(rng.choice(hashes, _SAMPLE), fraction, method="lower")
        chosen = np.flatnonzero(hashes <= highest)
        part = chosen if part is None else part[chosen]
        if len(part) <= _MOST_COMPARED:
            break
    assert part is not None
    return part


def _has_copies(columns: Sequence[NDArray[Any]], groups: Sequence[Ints]) -> bool:
    rows = _row_hashes(columns)
    which = pd.factorize(rows)[0]
    counts = np.bincount(which)
    if (counts > 1).sum() < _FEWEST / 2:
        return False
    distinct = np.empty(len(counts), np.int64)
    distinct[which] = np.arange(len(rows))
    near = _near_copies(rows[distinct], [column[distinct] for column in columns])
    parts = (part for group in groups for part in _positions_by_value(group[distinct]))
    return _copied(counts, near) or any(_copied(counts[p], near[p]) for p in parts)


def _positions_by_value(values: Ints) -> list[Ints]:
    order = np.argsort(values)
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1)


def _row_hashes(columns: Sequence[NDArray[Any]]) -> Hashes:
    rows = np.zeros(len(columns[0]), np.uint64)
    for number, column in enumerate(columns):
        rows += _hashed(column, number)
    return rows


def _hashed(column: NDArray[Any], number: int) -> Hashes:
    values = pd.util.hash_array(np.nan_to_num(column.astype(np.float64), nan=np.inf) + 0.0)
    return np.asarray(pd.util.hash_array(values + np.uint64(number + 1)), np.uint64)


def _near_copies(rows: Hashes, columns: Sequence[NDArray[Any]]) -> Ints:
    """For each distinct row, how many others differ from it in one column."""
    near = np.zeros(len(rows), np.int64)
    for attribute in _attributes(columns):
        rest = pd.factorize(rows - attribute)[0]
        near += np.bincount(rest)[rest] - 1
    return near


def _attributes(columns: Sequence[NDArray[Any]]) -> Iterator[Hashes]:
    """Each column's hashes, summed where adjacent ones say one thing: dummies, a code's label."""
    held = _hashed(columns[0], 0)
    for number, column in enumerate(columns[1:], start=1):
        hashes = _hashed(column, number)
        one, other, joint = (len(pd.unique(each)) for each in (held, hashes, held + hashes))
        if joint < one + other and joint <= len(held) / 2:
            held += hashes
        else:
            yield held
            held = hashes
    yield held


def _copied(counts: Ints, near: Ints) -> bool:
    """Whether distinct rows with these counts and numbers of near copies were repeated."""
    if len(counts) >= _FEWEST_MULTIPLES and np.gcd.reduce(counts) > 1:
        return True
    lone: Bools = near == 0
    copied, paired = (counts[lone] > 1).sum(), (near == 1).sum()
    many = any(copied >= max(_FEWEST, a * lone.sum(), b * paired) for a, b in _LEAST_FRACTIONS)
    return bool(many or copied >= max(_FEWEST, len(counts)) / 2)
