"""Describe one column under differential privacy: its kind, and its range or common values.

A cell holds a word, a number or a date, and says which by itself. So each of the three sets of rows
can be asked with the column's whole budget. The largest set decides the column's kind.
"""

import datetime
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.drafting import ranges
from fedpriv.datasets.drafting.draft import MOST_CATEGORIES
from fedpriv.datasets.drafting.profile import NO_ANSWER, NO_ANSWER_CODE
from fedpriv.datasets.drafting.selector import Selector
from fedpriv.datasets.encoding import EPOCH, MISSING, OTHER
from fedpriv.datasets.schema import fold
from fedpriv.datasets.values.cells import among, matches
from fedpriv.datasets.values.column import CODE, Column, natural

Entry = dict[str, Any]  # a feature, as a schema file has it

_WORDS_FOR_A_CATEGORY = 0.25  # of the rows; with fewer they are codes among numbers
_LARGEST_CLASS = 16  # a target with larger numbers is continuous
# Such as 038.9, or the ticked answers 1,3,4. The numbers beside them are then codes too.
_SURELY_A_CODE = r"^0\d+(\.\d+)?$|^\d\d?(,\d\d?){2,}$"
_MOSTLY_ZERO = 0.1
_MOST_MISSING_CODES = 5


@dataclass(frozen=True)
class Codebook:
    """What the value labels of an SPSS or Stata file say. They are public if the user says so."""

    answers: list[str]  # as `Column.words` spells them
    codes: list[str]  # of the answers
    non_answers: list[str]  # codes
    restated: bool  # whether the labels only say their numbers again

    @staticmethod
    def of(column: Column) -> "Codebook":
        uses = Counter(column.labels.values())
        coded = [c for c in column.labels if re.search(NO_ANSWER_CODE, c)]
        blank = [c for c in coded if re.search(NO_ANSWER, column.labels[c])]
        kept = {c: word for c, word in column.labels.items() if c not in blank}
        words = [word if uses[word] == 1 else f"{word} ({c})" for c, word in kept.items()]
        return Codebook(words, list(kept), blank, bool(column.restated))

    @property
    def special(self) -> list[str]:
        """Labelled codes such as -1 and 998, which among numbers stand for no number."""
        return [] if self.restated else [c for c in self.codes if re.fullmatch(r"-\d+|9+\d", c)]

    def entry(self) -> dict[str, Any] | None:
        """Return the feature, if the labels seem to list every answer, or a scale's two ends."""
        numbers = np.sort(pd.to_numeric(pd.Series(self.codes), errors="coerce").to_numpy(float))
        if len(numbers) - len(self.special) < 2:
            return None
        gaps, common = np.diff(numbers), {"missing_codes": self.non_answers}
        if not self.restated and (np.isnan(gaps).any() or np.median(gaps) <= 1):
            return {"kind": "category", "categories": self.answers, **common}
        if self.restated or (len(numbers) <= 3 and gaps.sum() <= 100 and not self.special):
            ends = {"min": np.nanmin(numbers), "max": np.nanmax(numbers)}
            return {"kind": "number", "whole": not (numbers % 1 > 0).any(), **ends, **common}
        return None


def require_readable(column: Column) -> None:
    """Refuse a column of numbers or dates that can be read in two ways, before any is counted."""
    _numbers(column)
    _days(column)


def feature_entry(
    column: Column, selector: Selector, fraction: float, *, as_target: bool = False
) -> Entry | None:
    """Return the column's entry, or None if too few rows have anything in common.

    As a target, small whole numbers are classes.
    """
    for_words, for_numbers, for_dates = selector.split(fraction, 3)
    numbers, days = _numbers(column), _days(column)
    is_date = ~np.isnan(days)  # first, since 20240131 is a number too
    is_number = ~np.isnan(numbers) & ~is_date
    words = _common(column, ~is_number & ~is_date, for_words)
    numeric, dated = (
        (numbers[is_number], column.counts[is_number]),
        (
            days[is_date],
            column.counts[is_date],
        ),
    )
    extent = ranges.rough_extent(*numeric, for_numbers)
    period = ranges.rough_dates(*dated, for_dates)
    non_answers = [word for word in words if re.search(NO_ANSWER, word) or fold(word) == "none"]
    answers = sum(rows for word, rows in words.items() if word not in non_answers)
    number_rows, date_rows = (each.rows if each else 0.0 for each in (extent, period))
    has_words = answers > _WORDS_FOR_A_CATEGORY * (answers + number_rows + date_rows)
    has_codes = any(re.search(_SURELY_A_CODE, word) for word in words)
    has_words |= has_codes
    if period and date_rows > number_rows and not has_words:
        first, last = (
            EPOCH + datetime.timedelta(end) for end in ranges.date_range(*dated, period, for_dates)
        )
        years = {"min": first.replace(month=1, day=1), "max": last.replace(month=12, day=31)}
        return {"kind": "date", **years}
    if not extent:
        return _category(words)
    is_class = (
        as_target
        and extent.low < extent.high
        and extent.whole
        and max(-extent.low, extent.high) <= _LARGEST_CLASS
    )
    if has_words or is_class:
        spelled = replace(column, categorical=True) if has_codes else column  # 250.0 is not 250.00
        return _category(words | _common(spelled, is_number, for_numbers))
    # A labelled code that is an answer, such as 90 for "90 or older", stays a number.
    codes = [word for word in words if word in non_answers or not column.labels]
    found = _number(column, extent, for_numbers, as_target)
    return found and found | {"missing_codes": codes[:_MOST_MISSING_CODES]}


def classes_entry(
    column: Column, selector: Selector, fraction: float, *, verbatim: bool = False
) -> Entry | None:
    """Return the column's common values, whatever they look like.

    If `verbatim`, NA is a value like any other, and letter case tells values apart.
    """
    (own,) = selector.split(fraction)
    if not verbatim:
        return _category(_common(column, np.ones(len(column.cells), np.bool_), own))
    found = own.common(tally(column.cells.to_pylist(), column, ~column.blank), 1.0)
    return {"kind": "category", "categories": sorted(found, key=natural)}


def continuous_entry(column: Column, selector: Selector, fraction: float) -> Entry | None:
    """Return the range of a target."""
    (own,) = selector.split(fraction)
    numbers = _numbers(column)
    is_number = ~np.isnan(numbers)
    extent = ranges.rough_extent(numbers[is_number], column.counts[is_number], own)
    return _number(column, extent, own, as_target=True) if extent else None


def weight_cap(column: Column, selector: Selector, fraction: float) -> float:
    (own,) = selector.split(fraction)
    weights = _numbers(column)
    positive = weights[weights > 0], column.counts[weights > 0]
    if not (extent := ranges.rough_extent(*positive, own)):
        raise FedprivError(
            f"The table has too few rows to find a cap for {column.name} privately at this ε.",
            "Set dataset.weight_cap to the largest usual weight, as the survey's design gives it.",
        )
    return ranges.weight_cap(*positive, extent, own)


def tally(keys: list[str], column: Column, which: Bools) -> dict[str, int]:
    """Return the rows under each key, where each of the column's distinct cells has one."""
    rows = pd.Series(column.counts[which], np.array(keys, object)[which])
    return {str(key): int(count) for key, count in rows.groupby(level=0).sum().items()}


def spelled_once(common: Mapping[str, float]) -> list[str]:
    """Return the values from the commonest on, without other spellings of an earlier one."""
    kept: dict[str, str] = {}
    for word in sorted(common, key=lambda word: -common[word]):
        kept.setdefault(fold(word), word)
    return list(kept.values())


def _is_labelled(column: Column) -> Bools:
    """A labelled cell counts by its label alone. Its code may have been made from all the rows."""
    return among(column.cells, column.labels.keys())


def _numbers(column: Column) -> Doubles:
    """Each distinct cell's number, or NaN."""
    if column.categorical:
        return np.full(len(column.cells), np.nan)
    no_number = (
        column.missing | _is_labelled(column) | matches(column.cells, CODE) | column.dotted_code
    )
    return np.where(no_number, np.nan, column.numbers.certain())


def _days(column: Column) -> Doubles:
    if column.categorical:
        return np.full(len(column.cells), np.nan)
    return np.where(column.missing | _is_labelled(column), np.nan, column.dates.certain())


def _common(column: Column, which: Bools, selector: Selector) -> dict[str, float]:
    # Each spelling must be common by itself, or one person's typing could be what is shown.
    is_none = matches(column.keys, "^none$") & ~column.declared_missing  # an answer, among words
    present = which & (~column.missing | is_none)
    return selector.common(tally(column.words.to_pylist(), column, present), selector.left)


def _category(common: Mapping[str, float]) -> Entry | None:
    kept = [word for word in spelled_once(common) if word not in (MISSING, OTHER)]
    categories = sorted(kept[:MOST_CATEGORIES], key=natural)
    return {"kind": "category", "categories": categories} if categories else None


def _number(
    column: Column, extent: ranges.Extent, selector: Selector, as_target: bool
) -> Entry | None:
    numbers = _numbers(column)
    is_number = ~np.isnan(numbers)
    low, high, log = ranges.number_range(
        numbers[is_number], column.counts[is_number], extent, selector
    )
    if low == high:
        return None
    # On a log scale, the many zeros would be all that a model sees of such a target.
    log &= not (as_target and extent.zeros > _MOSTLY_ZERO * extent.rows)
    scale = "log" if log else "linear"
    return {"kind": "number", "min": low, "max": high, "scale": scale, "whole": extent.whole}
