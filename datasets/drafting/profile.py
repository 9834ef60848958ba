"""What a column seems to hold. Everything here looks at the rows, so none of it is public."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.datasets import limits
from fedpriv.datasets.conform import about_ticks
from fedpriv.datasets.schema import fold
from fedpriv.datasets.values.cells import matches, spell, substitute
from fedpriv.datasets.values.column import CODE, Column, levels
from fedpriv.datasets.wording import counted, listed

Kind = Literal["number", "category", "date", "text"]

_FEW = 20  # distinct values that are a list of answers, whatever they look like
_ID_NAME = re.compile(
    r"(^|_)(id|uid|uuid|guid|ssn|nino|dni|nif|bsn|iban|key|index|phone|e_?mail|passport)(_|$)"
    r"|(case|person|pers|user|resp|hh|emp|employee|row|record|staff|serial|patient|customer|client"
    r"|student|pupil|member|subject|participant|respondent|personal|personnel)"
    r"_?(id|no|nr|num|number|nummer)$|^(pid|pnr|person|patient|respondent)$"
)
# What an unnamed first column is called here, by pandas and by readr. A subset leaves gaps in it.
ROW_NAMES = ("column 1", "Unnamed: 0", "...1")
NO_ANSWER = (
    r"(?i)refus|declin|n.t know|not know|^dk\b|no answer|not (asked|applicable|stated)|missing"
    r"|unknown|skip|inapplicable|no sabe|no contesta|^n\.?[sc]\b|keine angabe|wei(ß|ss) nicht"
    r"|verweigert|sait pas|sans réponse"
)
NO_ANSWER_CODE = r"^(-[1-9]|-?(9*[789]|77+|88+))$"
_CODE_NAME = re.compile(r"(^|_)(icd\d*|diagnos[ei]s?|dx\d*|code|nace|isic)(_|$)")
_DAYS_IN_A_MONTH = 31
_DATE_NAME = re.compile(r"(?i)date|datum|fecha|birth|born|dob|hired|start|since")


@dataclass(frozen=True)
class Profile:
    column: Column
    kind: Kind
    missing: Bools  # of each distinct cell
    values: Doubles  # numbers or days; NaN where missing, and throughout other kinds
    missing_codes: tuple[str, ...] = ()

    @property
    def missing_rows(self) -> int:
        return int(self.column.counts[self.missing].sum())


def profile(column: Column) -> Profile:
    """Return what the column seems to hold, or refuse numbers or dates that read in two ways."""
    codes = column.dialect.missing_codes  # the user's; only those that occur here are kept
    declared = tuple(codes[i] for i in np.unique(column.match(codes)[column.declared_missing]))
    present = ~column.missing
    if _holds_dotted_codes(column, present):
        column = replace(column, categorical=True)
    numeric = _holds_numbers(column, present)
    if numeric and not (column.categorical or _holds_compact_dates(column, present)):
        return _as_number(column, declared)
    may_be_dates = present.any() and not column.labels and not (numeric and column.categorical)
    if may_be_dates and _fraction(column, column.dates.readable) >= 0.9:
        days = np.where(present, column.dates.certain(), np.nan)
        return Profile(column, "date", np.isnan(days), days, declared)
    kind: Kind = "text" if _is_text(column, present) else "category"
    return Profile(column, kind, column.unanswered, np.full(len(present), np.nan), declared)


def is_identifier(found: Profile) -> bool:
    """Whether the values name rows or people, rather than describe them."""
    column = found.column
    rows, distinct = len(column.index) - found.missing_rows, int((~found.missing).sum())
    if found.kind == "date" or distinct < 2:
        return False
    if _ID_NAME.search(_snake_case(column.name)) and distinct > min(max(_FEW, rows / 50), rows - 1):
        return found.kind != "number" or is_whole(found.values)
    if distinct < max(_FEW, 0.95 * rows) or column.holds_ticks:
        return False
    if found.kind != "number":
        return not matches(column.cells, " .+ .+ ").any()
    low, high = np.nanmin(found.values), np.nanmax(found.values)
    serial = high - low < 1.5 * distinct or column.name in ROW_NAMES
    fixed_width = low >= 1e6 and len(f"{low:.0f}") == len(f"{high:.0f}") and distinct == rows
    return is_whole(found.values) and bool(serial or fixed_width)


def has_identifier_name(column: Column) -> bool:
    """Whether the column is named like an identifier. "index" and "key" alone do not count."""
    name = re.sub(r"(^|_)(index|key)(_|$)", "_", _snake_case(column.name))
    return column.name in ROW_NAMES or bool(_ID_NAME.search(name))


def _snake_case(name: str) -> str:
    return re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()


def non_answers(column: Column) -> tuple[str, ...]:
    """Codes such as 98 whose labels say that there was no answer."""
    coded = matches(column.cells, NO_ANSWER_CODE) & matches(column.words, NO_ANSWER)
    return _cells(column, coded & column.labelled & ~column.missing)


def is_whole(values: Doubles) -> bool:
    return not np.any(np.abs(values - np.round(values)) > 0)


def _holds_dotted_codes(column: Column, present: Bools) -> bool:
    """True of codes such as 038.9, 345.1 and 345.10, which would lose their zeros as numbers."""
    dotted = matches(column.cells, r"^\d+\.\d+$") & present & np.isnan(column.stored)
    if not dotted.any() or column.labels:
        return False
    cells = column.cells.filter(dotted)
    wholes, decimals = (pc.utf8_length(substitute(cells, part, "")) for part in (r"\..*", r".*\."))
    recurring = dotted.sum() <= max(_FEW, column.counts[dotted].sum() / 5)
    if (column.dotted_code & present).any():  # unless they are amounts, padded to one width
        padded = len(decimals.unique()) == 1 and not recurring
        return not padded and _fraction(column, column.dotted_code) >= 0.01
    if not (recurring and len(wholes.unique()) == 1 and wholes[0].as_py() > 1):
        return False
    twins = len(np.unique(column.number_readings.point[dotted])) < dotted.sum()
    return bool(twins or (_CODE_NAME.search(_snake_case(column.name))))


def _holds_compact_dates(column: Column, present: Bools) -> bool:
    """True of 20240131. Numbers of eight digits are not all dates by chance, if they are many."""
    shaped = matches(column.cells, r"^\d{8}(\d{4}|\d{6})?$") & present
    if _fraction(column, shaped) < 0.9 or not column.dates.readable[shaped].all():
        return False
    return bool(shaped.sum() > _DAYS_IN_A_MONTH or _DATE_NAME.search(column.name))


def _holds_numbers(column: Column, present: Bools) -> bool:
    numeric = column.numbers.readable & present
    if not numeric.any() or matches(column.cells.filter(present), CODE).any():
        return False
    if numeric.sum() <= _FEW and matches(column.cells.filter(numeric), ":").all():
        return False  # a few times of day, as of shifts
    if column.holds_ticks or _marks_make_categories(column, numeric):
        return False
    if column.labelled.any():  # a scale with named ends, or an age with a code for "refused"
        unlabelled = (numeric & ~column.labelled).sum()
        answers = (column.labelled & present & ~matches(column.words, NO_ANSWER)).sum()
        return bool(unlabelled > max(answers / 2, 1))
    understood = numeric | column.marks.suppressed
    words, fraction = (present & ~understood).sum(), _fraction(column, understood)
    varied = numeric.sum() > min(_FEW, column.counts[numeric].sum() / 2) or fraction >= 0.99
    return bool(not words or (varied and fraction >= (0.6 if words <= 3 else 0.9)))


def _marks_make_categories(column: Column, numeric: Bools) -> bool:
    """True of grades (2+), bands (<=50, >50) and stars (4*), whose marks tell answers apart."""
    marks, values = column.marks, column.numbers.values[numeric]
    if (numeric & marks.bounded).sum() * 2 >= (numeric & ~marks.bounded).sum():
        return True
    few = len(np.unique(values)) <= min(_FEW, column.counts[numeric].sum() / 2)
    marked = (marks.flagged & numeric) | marks.suppressed
    return bool(few and is_whole(values) and _fraction(column, marked) > 0.25)


def _has_bottom_code(column: Column, values: Doubles) -> bool:
    """Whether one value with a trailing minus stands below all others, as 1939- does for years."""
    minus = column.marks.trailing_minus & (values < 0)
    codes, others = np.unique(-values[minus]), values[values >= 0]
    if len(codes) != 1 or len(np.unique(others)) < 3 or codes[0] > others.min():
        return False
    # A single small refund is lowest by chance, so a lone row must also lie near the others.
    return bool(column.counts[minus].sum() > 1 or codes[0] >= others.max() / 2)


def _as_number(column: Column, declared: tuple[str, ...]) -> Profile:
    values = np.where(column.missing, np.nan, column.numbers.certain())
    if not (values[~column.marks.trailing_minus] < 0).any() and _has_bottom_code(column, values):
        values = np.abs(values)
    unreadable = ~column.missing & ~column.marks.suppressed & np.isnan(values)
    codes = unreadable & ((unreadable.sum() <= 3) | column.mixed_units)
    if column.labels:
        plain = values[~column.labelled]
        outside = (values < np.nanmin(plain) - 1) | (values > np.nanmax(plain) + 1)
        coded = outside & matches(column.cells, NO_ANSWER_CODE)
        coded = (coded | matches(column.words, NO_ANSWER)) & column.labelled & ~column.missing
        codes, values = codes | coded, np.where(coded, np.nan, values)
    missing_codes = (*declared, *_cells(column, codes))
    return Profile(column, "number", np.isnan(values), values, missing_codes)


def _is_text(column: Column, present: Bools) -> bool:
    distinct, rows = int(present.sum()), int(column.counts[present].sum())
    cells = column.cells.filter(present)
    if column.labels or column.holds_ticks or distinct <= rows / 2:
        return distinct > 10 * limits.CATEGORIES.most
    if matches(cells, r"^\d{1,15}$").all():  # codes
        return distinct > limits.CATEGORIES.most
    return distinct > _FEW or pc.mean(pc.utf8_length(cells)).as_py() > 60


def _fraction(column: Column, which: Bools) -> float:
    present = ~column.missing
    return float(column.counts[which & present].sum() / column.counts[present].sum())


def _cells(column: Column, which: Bools) -> tuple[str, ...]:
    return tuple(sorted(set(column.cells.filter(which).to_pylist())))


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
        plain = not (column.labels or column.categorical or column.number_readings.has_unit.any())
        numeric = column.numbers.readable & ~column.marks.marked
        if column.categorical and numeric[present].any():
            yield f"{column.name} holds codes, so it is read as categories and not as numbers."
        elif column.holds_ticks:
            certain = column.tick_likeness == "certain"
            fix = "" if certain else " If they are numbers, add dataset.decimal=comma."
            yield f"{about_ticks(column)}, so it is read as categories.{fix}"
        elif plain and 0.5 < numeric[present].mean() < 1:
            yield f"{column.name} mixes numbers and words, so it is read as categories."
    if guessed := [c for c in found.missing_codes if c not in column.dialect.missing_codes]:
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
