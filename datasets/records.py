"""A table's usable rows under a schema, before any seed divides them."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedpriv.core.arrays import Bools, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Rows
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets import conform, limits
from fedpriv.datasets.checks import copies_notice, determines
from fedpriv.datasets.encoding import Encoding, Values
from fedpriv.datasets.formats.source import ReadOptions
from fedpriv.datasets.schema import RegionColumn, Schema, fold
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.cells import folded
from fedpriv.datasets.values.column import Column, levels
from fedpriv.datasets.wording import counted, each_once, listed

_RARE_CLASS = 10


@dataclass(frozen=True)
class Records:
    """The usable rows of a table. Every array has an entry for each."""

    encoding: Encoding
    values: Values
    y: Ints
    source: Ints
    person: Ints  # without a person column, each row is a person
    person_keys: NDArray[np.uint64] | None  # a hash of each row's person
    region: Ints  # position in `names`
    names: tuple[str, ...]  # empty where the table has no regions
    notices: tuple[str, ...]

    def rows(self, which: Ints) -> Rows:
        x = self.encoding.expand([column[which] for column in self.values])
        return Rows(x, self.y[which], self.source[which])

    def fingerprint(self) -> str:
        """Return a hash of the rows and the schema, whatever the format, dialect or letter case."""
        meaning = self.encoding.schema.model_dump(mode="json", exclude={"dropped"})
        text = json.dumps([meaning, self.names], ensure_ascii=False)
        checksum = hashlib.sha256(fold(text).encode())
        for column in (*self.values, self.y, self.person, self.region):
            checksum.update(np.nan_to_num(column.astype("<f8"), nan=np.inf).tobytes())
        return checksum.hexdigest()

    def warnings(self) -> Iterator[str]:
        """Warn of classes too rare to learn, and features that give the answer away."""
        target, blocks = self.encoding.schema.target, self.encoding.blocks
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
    table = table.take(source)
    target = table.column(schema.target.column)
    y = conform.classes_of(target, schema.target, notices)[target.index]
    usable = _present(target, y >= 0, "class of the target", notices)
    region, names = np.zeros(len(y), np.int64), list[str]()
    if home := (table.column(schema.region.column) if schema.region else table.files):
        region, names = _regions(home, schema.region)
        usable &= _present(home, region >= 0, "region", notices)
    person, keys = np.arange(len(y)), None
    if schema.person:
        column = table.column(schema.person.column)
        ids = folded(column.words)
        person = np.asarray(pc.dictionary_encode(ids).indices)[column.index]
        keys = pd.util.hash_array(np.asarray(ids, object))[column.index]
        usable &= _present(column, ~column.missing[column.index], "person", notices)
    kept = np.flatnonzero(usable)
    if not len(kept):
        raise FedprivError("No row has a target, a region and a person at once.", "Check the file.")
    values, unfit = conform.feature_values(table.take(kept), encoding)
    person = np.unique(person[kept], return_inverse=True)[1]
    keys = None if keys is None else keys[kept]
    if not quiet and not schema.person:  # a person's copies fall under their cap
        groups = [y[kept], region[kept]]
        # Unused columns can show that equal rows are copies. A new row number can hide it.
        unfit += copies_notice(
            [region[kept], *(column.index[kept] for column in table.columns)], groups
        ) or copies_notice([*values, *groups], groups)
    told = () if quiet else tuple(each_once([*notices, *unfit]))
    return Records(
        encoding, values, y[kept], source[kept], person, keys, region[kept], tuple(names), told
    )


def unused_columns(table: Table, schema: Schema) -> list[str]:
    """The columns that the schema does not mention."""
    known = ReadOptions(Dialect(), schema).mentioned
    return [column.name for column in table.columns if fold(column.name) not in known]


def _require_distinct_columns(table: Table, schema: Schema) -> None:
    """Refuse two of the schema's names that mean one column, as they match in any letter case."""
    roles = [part.column for part in (schema.target, schema.region, schema.person) if part]
    seen: dict[str, str] = {}
    for name in (*roles, *(feature.name for feature in schema.features)):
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


def _regions(column: Column, rule: RegionColumn | None) -> tuple[Ints, list[str]]:
    codes = rule.missing_codes if rule else ()
    if rule and rule.groups:
        names, of_cell = list(rule.groups), conform.group_of(column, [*rule.groups.values()], codes)
    else:
        found = levels(column, column.missing_or(codes))
        names, of_cell = found.labels, found.of_cell
    limits.REGIONS.check(len(names), f"The region column {column.name}")
    return of_cell[column.index], names
