"""Draft a schema under differential privacy.

It shows the columns' names, and otherwise only noisy counts of what many rows have in common.

A cell holds a word, a number or a date, and says which by itself. So each of the three sets of rows
can be asked with the column's whole budget. The largest set decides the column's kind.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets import limits
from fedpriv.datasets.drafting import ranges
from fedpriv.datasets.drafting.draft import (
    MOST_CATEGORIES,
    Draft,
    Entry,
    positive_last,
    whole_years,
)
from fedpriv.datasets.drafting.profile import NO_ANSWER, NO_ANSWER_CODE, has_identifier_name
from fedpriv.datasets.drafting.selector import Selector
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.datasets.schema import Category, Schema, Target, fold
from fedpriv.datasets.schema_file import given_schema
from fedpriv.datasets.table import Table
from fedpriv.datasets.unit import require_unit
from fedpriv.datasets.values.cells import among, folded, matches
from fedpriv.datasets.values.column import CODE, Column, natural
from fedpriv.datasets.wording import counted, listed

_FOR_THE_SIZE, _FOR_THE_CAP = 0.02, 0.08  # of the budget
_TARGET_WEIGHT = 1.5  # in columns: without a target there is no run
_CAPS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128])
_TOO_RARE = "too few rows have any one value, for this ε"

_WORDS_FOR_A_CATEGORY = 0.25  # of the rows; with fewer they are codes among numbers
_LARGEST_CLASS = 16  # a target with larger numbers is continuous
# Such as 038.9, or the ticked answers 1,3,4. The numbers beside them are then codes too.
_SURELY_A_CODE = r"^0\d+(\.\d+)?$|^\d\d?(,\d\d?){2,}$"
_MOSTLY_ZERO = 0.1
_MOST_MISSING_CODES = 5


def target_only(settings: DatasetSettings) -> Schema:
    """Return `undrafted` for a run, which needs a target."""
    if not settings.target:
        raise FedprivError(
            "dataset.target is not set.",
            "Name the column to predict, as in dataset.target=COLUMN. "
            "`fedpriv inspect FILE` lists the columns.",
        )
    return undrafted(settings.target)


def undrafted(target: str | None) -> Schema:
    """Return the schema under which a table is read for a private draft."""
    named = Target.model_construct(column=target) if target else None
    return Schema.model_construct(target=named, features=())


def draft_privately(
    table: Table, settings: DatasetSettings, selector: Selector, *, verbatim: bool = False
) -> Draft:
    """Return a schema for the table, without its cost.

    Args:
        table: A strict read.
        settings: The columns' roles.
        selector: The budget. None of it is spent if a public codebook describes every column.
        verbatim: Whether the target's values are classes exactly as they are spelled.
    """
    named = {key: getattr(settings, key) for key in ("target", "region", "person", "weight")}
    roles = {key: table.column(name).name for key, name in named.items() if name}
    target, groups = roles.get("target"), [table.column(name).name for name in settings.groups]
    dropped = [table.column(name).name for name in settings.drop]
    require_unit(table, settings)
    reasons = {
        c.name: "its name is an identifier's" for c in table.columns if has_identifier_name(c)
    }
    reasons |= dict.fromkeys(dropped, "named in dataset.drop")
    used = [c.name for c in table.columns if c.name not in (*reasons, *roles.values())]
    if not used:
        raise FedprivError(
            f"No column is left to predict {target} from." if target else "No column is left.",
            "Add columns that describe each row, or list the features in a schema.",
        )
    names = list(dict.fromkeys(filter(None, [target, *used, *groups])))
    for name in names:
        require_readable(table.column(name))
    rules: dict[str, Entry] = {key: {"column": roles[key]} for key in roles.keys() - {"target"}}
    asked, cap = table, 1
    if "person" in roles:
        cap = settings.rows_per_person or _usual_rows(table.column(roles["person"]), selector)
        asked, rules["person"]["max_rows"] = capped(table, roles["person"], cap), cap
    found = _from_codebook(table, names, settings) if settings.codebook == "public" else {}
    unknown = [name for name in names if name not in found]
    weight = roles.get("weight") if not settings.weight_cap else None
    if unknown or weight:
        found |= _entries(asked, unknown, weight, settings, selector, cap, verbatim)
    if "weight" in roles:
        rules["weight"]["max"] = settings.weight_cap or found[roles["weight"]]["max"]
    reasons |= {name: _TOO_RARE for name in used if name not in found}
    if lacking := [name for name in groups if name not in found]:
        raise too_few(f"the group {lacking[0]}", settings)
    if not (features := [found[name] for name in used if name in found]):
        raise too_few("any feature", settings)
    schema = Schema.from_dict(
        {
            "inferred": False,
            "target": _target(found[target]) if target else None,
            "features": features,
            "groups": [found[name] for name in groups],
            "dropped": [name for name in reasons if name not in roles.values()],
            **rules,
        }
    )
    return Draft(schema, reasons, tuple(_notices(table, schema, reasons)))


def completed(
    table: Table, schema: Schema, groups: Sequence[str], weight: str | None, selector: Selector
) -> Schema:
    """Return a declared schema with these groups, and a cap for this weight, which it lacks."""
    for name in groups:
        require_readable(table.column(name))
    if schema.person:
        table = capped(table, schema.person.column, schema.person.max_rows)
    added, fraction = [], 1 / (len(groups) + bool(weight))
    for column in map(table.column, groups):
        if not (entry := feature_entry(column, selector, fraction)):
            raise FedprivError(
                f"Too few rows share a value to describe the group {column.name} at this ε.",
                "List it under `groups` in the schema, as features are listed.",
            )
        added.append(_named(entry, column))
    schema = schema.replace(groups=[*schema.groups, *added])
    if not weight:
        return schema
    cap = weight_cap(table.column(weight), selector, fraction)
    return given_schema(DatasetSettings(weight=weight, weight_cap=cap), schema) or schema


def too_few(what: str, settings: DatasetSettings) -> FedprivError:
    rule = "min: LOW, max: HIGH" if settings.task == "regression" else "classes: [A, B]"
    target = f"  target: {{column: {settings.target}, {rule}}}\n" if settings.target else ""
    exploring = "\nTo explore without any guarantee, give `inferred` as the schema."
    return FedprivError(
        f"The table has too few rows to describe {what} privately at this ε.",
        "Write a schema from your codebook, which costs nothing, and give it as dataset.schema "
        "(`schema` in Python):\n"
        "  format: 1\n"
        "  inferred: false\n"
        f"{target}  features:\n"
        "    - {name: COLUMN, kind: number, min: LOW, max: HIGH}\n"
        "    - {name: COLUMN, kind: category, categories: [A, B, C]}"
        + (exploring if target else ""),
    )


def capped(table: Table, person: str, most: int) -> Table:
    """Return at most `most` rows of each person. Which ones depends on nobody else's rows."""
    column = table.column(person)
    rows = pd.DataFrame({"owner": np.asarray(folded(column.words), object)[column.index]})
    rows = rows[~column.missing[column.index]]
    # Not each person's first rows: in a file sorted by month, those would all be January's.
    rows["nth"] = rows.groupby("owner").cumcount()
    rank = pd.util.hash_pandas_object(rows, index=False).groupby(rows["owner"]).rank("first")
    return table.take(rows.index[rank <= most].to_numpy())


def _usual_rows(column: Column, selector: Selector) -> int:
    """Return a cap on a person's rows that leaves about nine people in ten all of theirs."""
    rows = list(column.rows_by(folded(column.words), ~column.missing).values())
    people = np.bincount(np.searchsorted(_CAPS[:-1], rows), minlength=len(_CAPS))
    (own,) = selector.split(_FOR_THE_CAP, rows=1)
    noisy = own.counts(people, 1.0)
    clear = np.where(noisy > 3 * own.stddev(), noisy, 0).cumsum()
    return int(_CAPS[np.searchsorted(clear, 0.9 * clear[-1])])


def _from_codebook(
    table: Table, names: Sequence[str], settings: DatasetSettings
) -> dict[str, Entry]:
    """Return the columns that their value labels describe. The first name is the target."""
    entries = ((column, Codebook.of(column).entry()) for column in map(table.column, names))
    found = {column.name: _named(entry, column) for column, entry in entries if entry}
    if settings.task and (settings.task == "regression") != ("min" in found.get(names[0], {})):
        found.pop(names[0], None)
    return found


def _entries(
    table: Table,
    names: Sequence[str],
    weight: str | None,
    settings: DatasetSettings,
    budget: Selector,
    cap: int,
    verbatim: bool,
) -> dict[str, Entry]:
    """Return what could be learned of each column, and of the weight if that is named."""
    target = table.column(settings.target) if settings.target else None
    weights = {name: _TARGET_WEIGHT if table.column(name) is target else 1.0 for name in names}
    weights |= {weight: 1.0} if weight else {}
    (for_size,) = budget.split(_FOR_THE_SIZE, rows=cap)
    rows = float(for_size.counts(np.array([len(table)]), 1.0)[0])
    # Stop early where the rest of the budget would be spent in vain.
    column_stddev = cap * budget.stddev(budget.left / sum(weights.values())) / budget.rows
    if rows + for_size.stddev() < 8 * column_stddev:
        raise too_few("its columns", settings)
    (selector,) = budget.split(budget.left, rows=cap)
    found = {}
    for name, own_weight in weights.items():
        column, fraction = table.column(name), own_weight / sum(weights.values())
        if name == weight:
            entry: Entry | None = {"kind": "number", "max": weight_cap(column, selector, fraction)}
        elif column is target and settings.task == "regression":
            entry = continuous_entry(column, selector, fraction)
        elif column is target and settings.task:
            entry = classes_entry(column, selector, fraction, verbatim=verbatim)
        else:
            entry = feature_entry(column, selector, fraction, as_target=column is target)
        if column is target and not (entry and _is_target(entry)):
            raise too_few(f"the target {name}", settings)
        if entry:
            found[name] = _named(entry, column, settings.codebook == "public")
    return found


def _named(entry: Entry, column: Column, public_codebook: bool = False) -> Entry:
    codes = [*entry.get("missing_codes", ()), *column.dialect.missing_codes]
    if public_codebook:
        book = Codebook.of(column)
        codes += [*book.non_answers, *(book.special if entry["kind"] == "number" else ())]
    return {**entry, "name": column.name, "missing_codes": list(dict.fromkeys(codes))}


def _is_target(entry: Entry) -> bool:
    return entry["kind"] == "number" or len(entry.get("categories", ())) >= 2


def _target(entry: Entry) -> dict[str, Any]:
    common = {"column": entry["name"], "missing_codes": entry["missing_codes"]}
    if entry["kind"] == "number":
        return common | {key: entry[key] for key in ("min", "max", "scale") if key in entry}
    limits.CLASSES.check(len(entry["categories"]), f"The target {entry['name']}")
    return common | {"classes": positive_last(entry["categories"])}


def _notices(table: Table, schema: Schema, reasons: dict[str, str]) -> list[str]:
    """Say what the draft could not keep. It counts private rows, and is for their owner alone."""
    notices = [f"{name} is dropped: {reasons[name]}." for name in schema.dropped]
    folded_away = []
    for feature in schema.features:
        if isinstance(feature, Category):
            column = table.column(feature.name)
            answered = ~column.missing_or(feature.missing_codes)
            rare = answered & (column.match(feature.categories) < 0)
            if rows := int(column.counts[rare].sum()):
                values = counted(len(set(map(fold, column.texts(rare)))), "value")
                folded_away.append(f"{feature.name} ({values}, {counted(rows)})")
    if folded_away:
        notices.append(
            f'Too rare for the private draft, and so counted as "other": {", ".join(folded_away)}.'
        )
    if schema.optional_target and schema.classes:
        notices.append(f"The classes are {listed(schema.classes)}. Rows of any other are not used.")
    free = "A schema from your codebook keeps every value, and is free: it spends no ε."
    if any(column.labels and table.form in ("SPSS", "Stata") for column in table.columns):
        free += (
            " If the file's value labels come from a codebook, and were not made from the rows, "
            "dataset.codebook=public uses them."
        )
    return [*notices, free]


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

    def entry(self) -> Entry | None:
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
    numeric = numbers[is_number], column.counts[is_number]
    dated = days[is_date], column.counts[is_date]
    extent = ranges.rough_extent(*numeric, for_numbers)
    period = ranges.rough_dates(*dated, for_dates)
    non_answers = [word for word in words if re.search(NO_ANSWER, word) or fold(word) == "none"]
    answers = sum(rows for word, rows in words.items() if word not in non_answers)
    number_rows, date_rows = (each.rows if each else 0.0 for each in (extent, period))
    has_words = answers > _WORDS_FOR_A_CATEGORY * (answers + number_rows + date_rows)
    has_codes = any(re.search(_SURELY_A_CODE, word) for word in words)
    has_words |= has_codes
    if period and date_rows > number_rows and not has_words:
        return {"kind": "date", **whole_years(*ranges.date_range(*dated, period, for_dates))}
    if not extent:
        return _category(words)
    is_small = max(-extent.low, extent.high) <= _LARGEST_CLASS
    is_class = as_target and extent.low < extent.high and extent.whole and is_small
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
    found = own.common(column.rows_by(column.cells, ~column.blank), 1.0)
    return {"kind": "category", "categories": sorted(found, key=natural)}


def continuous_entry(column: Column, selector: Selector, fraction: float) -> Entry | None:
    """Return the range of a target."""
    (own,) = selector.split(fraction)
    extent = ranges.rough_extent(*_numbers_with_rows(column), own)
    return _number(column, extent, own, as_target=True) if extent else None


def weight_cap(column: Column, selector: Selector, fraction: float) -> float:
    (own,) = selector.split(fraction)
    weights, rows = _numbers_with_rows(column)
    positive = weights[weights > 0], rows[weights > 0]
    if not (extent := ranges.rough_extent(*positive, own)):
        raise FedprivError(
            f"The table has too few rows to find a cap for {column.name} privately at this ε.",
            "Set dataset.weight_cap to the largest usual weight, as the survey's design gives it.",
        )
    return ranges.weight_cap(*positive, extent, own)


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
    is_code = _is_labelled(column) | matches(column.cells, CODE) | column.dotted_code
    return np.where(column.missing | is_code, np.nan, column.numbers.certain())


def _numbers_with_rows(column: Column) -> tuple[Doubles, Ints]:
    numbers = _numbers(column)
    return numbers[~np.isnan(numbers)], column.counts[~np.isnan(numbers)]


def _days(column: Column) -> Doubles:
    if column.categorical:
        return np.full(len(column.cells), np.nan)
    return np.where(column.missing | _is_labelled(column), np.nan, column.dates.certain())


def _common(column: Column, which: Bools, selector: Selector) -> dict[str, float]:
    # Each spelling must be common by itself, or one person's typing could be what is shown.
    is_none = matches(column.keys, "^none$") & ~column.declared_missing  # an answer, among words
    present = which & (~column.missing | is_none)
    return selector.common(column.rows_by(column.words, present), selector.left)


def _category(common: Mapping[str, float]) -> Entry | None:
    kept = [word for word in spelled_once(common) if word not in (MISSING, OTHER)]
    categories = sorted(kept[:MOST_CATEGORIES], key=natural)
    return {"kind": "category", "categories": categories} if categories else None


def _number(
    column: Column, extent: ranges.Extent, selector: Selector, as_target: bool
) -> Entry | None:
    low, high, log = ranges.number_range(*_numbers_with_rows(column), extent, selector)
    if low == high:
        return None
    # On a log scale, the many zeros would be all that a model sees of such a target.
    log &= not (as_target and extent.zeros > _MOSTLY_ZERO * extent.rows)
    scale = "log" if log else "linear"
    return {"kind": "number", "min": low, "max": high, "scale": scale, "whole": extent.whole}
