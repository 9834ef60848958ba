"""What a table's owner should hear about a column that is used without a schema."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.datasets.conform import about_ticks
from fedpriv.datasets.profile import Profile, is_identifier, levels
from fedpriv.datasets.reading.cells import spell
from fedpriv.datasets.reading.column import Column
from fedpriv.datasets.schema import fold
from fedpriv.datasets.wording import counted, listed

_DATE_NAME = re.compile(r"(?i)date|datum|fecha|birth|born|dob|hired|start|since")


def about_identifier(found: Profile) -> Iterator[str]:
    repeats = (found.column.counts[~found.missing] - 1).sum()
    if repeats and is_identifier(found):
        yield (
            f"Warning: {found.column.name} repeats in {counted(repeats)}. If it names people, set "
            "dataset.person to it: otherwise ε protects one row, not one person."
        )


def about_spellings(column: Column) -> Iterator[str]:
    labels = levels(column, column.unanswered).labels
    if len(column.words.filter(~column.unanswered).unique()) > len(labels):
        yield f"{column.name}: values that differ only in letter case are taken as one."
    seen: dict[str, str] = {}
    for label in labels:
        bare = re.sub(r"[\u0300-\u036f ]|[.,;:]$", "", unicodedata.normalize("NFD", fold(label)))
        if len(bare) > 2 and (first := seen.setdefault(bare, label)) != label:
            yield f"Warning: {column.name} has both {first!r} and {label!r}, which are kept apart."
            return


def about_feature(found: Profile) -> Iterator[str]:
    column, present = found.column, ~found.missing
    if found.kind == "category" and present.any():
        yield from about_spellings(column)
        plain = not column.labels and not column.number_readings.dressed.any()
        numeric = column.numbers.readable & ~column.marks.marked
        if column.holds_ticks:
            certain = column.tick_likeness == "certain"
            fix = "" if certain else " If they are numbers, add dataset.decimal=comma."
            yield f"{about_ticks(column)}, so it is read as categories.{fix}"
        elif plain and 0.5 < numeric[present].mean() < 1:
            yield f"{column.name} mixes numbers and words, so it is read as categories."
    if guessed := [
        code for code in found.missing_codes if code not in column.dialect.missing_codes
    ]:
        named = (f"{c} ({column.labels[c]})" if c in column.labels else repr(c) for c in guessed)
        yield f"{column.name}: {listed(named)} taken to mean missing."
    serials = (np.abs(found.values[present] - 35_000) < 25_000).all()  # 1927 to 2064
    if found.kind == "number" and serials and _DATE_NAME.search(column.name):
        yield f"{column.name} may hold a spreadsheet's day numbers. They are read as numbers."
    if found.kind == "number" and (codes := _suspect_codes(found.values)):
        yield (
            f"Warning: in {column.name}, {listed(codes)} may mean missing. If so, say so in a "
            "schema's `missing_codes`, or for all columns in dataset.missing_codes."
        )


def _suspect_codes(values: Doubles) -> list[str]:
    """Values such as 99 or -9 that stand far from all the others."""
    nines = [10.0**digits - less for digits in range(2, 9) for less in (1, 2, 3)]
    suspect = np.isin(np.abs(values), nines) | np.isin(values, [-1, -8, -9])
    rest = values[~suspect & ~np.isnan(values)]
    if len(rest) < 2:
        return []
    far = suspect & ((values > 1.15 * rest.max()) | ((values < 0) & (rest.min() > 0)))
    return list(spell(np.unique(values[far])).to_pylist())
