"""Read new rows as those were read that the model was trained on.

A setting that is given now comes first, then what the new file shows clearly, and then what was
stored. A published model lacks what was read off the rows. It refuses where it would need that.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.conform import position_in
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.schema import Category, Date, Feature, Number, Schema, fold
from fedpriv.datasets.table import Table
from fedpriv.datasets.values import dates
from fedpriv.datasets.values.cells import among, as_cells, folded, matches, spell
from fedpriv.datasets.values.column import MISSING_SPELLINGS, Column, Conventions
from fedpriv.datasets.values.majority import CLEAR_LEAD, TwoWays
from fedpriv.datasets.wording import listed, shortened
from fedpriv.datasets.writing import Writing, Written, usual_unit

_ODD_FRACTION = 0.05  # a few rows that are under this fraction of those in doubt prove nothing
_FAR_OUT = 10  # times the range's larger end
_WIDEST_FRACTIONS, _NARROWEST_PERCENT = 3, 10  # a range's upper end
_SAME_UNIT = {"eur": "€", "usd": "$", "us$": "$", "gbp": "£", "kr.": "kr", "yr": "year"}
_FROM_THE_RUN = "predict from the run's own folder"


@dataclass
class _Evidence:
    """What all features of one kind together say about the decimal mark, or the order of dates."""

    proofs: Counter[str] = field(default_factory=Counter)  # rows that only each choice can read
    trained: set[str | None] = field(default_factory=set)  # the choices that training made

    def add(self, column: Column, feature: Feature, writing: Writing) -> None:
        self.proofs += _proofs(column, feature)
        self.trained.add(getattr(writing.of(feature), _two_ways(column, feature).setting))


def read_new_rows(
    rows: pd.DataFrame | Path | str, schema: Schema, given: Dialect, writing: Writing
) -> Table:
    """Return a table with every record, blank ones too. No setting of the run drops a row."""
    trained, kept = writing.dialect, set(map(fold, given.not_missing))
    codes = [code for code in trained.missing_codes if fold(code) not in kept]
    dialect = given.replace(
        missing_codes=(*codes, *given.missing_codes),
        not_missing=(*trained.not_missing, *given.not_missing),
    )
    if isinstance(rows, pd.DataFrame):
        return from_frame(rows, dialect)
    needed = schema.replace(weight=None, groups=())

    def read(dialect: Dialect) -> Table:
        table = read_table(rows, dialect, schema=needed, keep_blank=True, trained=trained)
        for feature in schema.features:
            table.column(feature.name)
        return table

    try:
        table = read(dialect)
    except FedprivError as error:
        layout = _unset(given, trained, "separator", "header_row", "row_names", "encoding")
        if not layout:
            raise
        try:
            table = read(dialect.replace(**layout))
        except FedprivError:
            raise error from None
    skipped = _unset(given, trained, "skip_rows", "footer_rows")
    notices = [
        f"The run had dataset.{key}={value}. Add it if this file has such rows too."
        for key, value in skipped.items()
    ]
    return replace(table, notices=(*table.notices, *notices))


def _unset(given: Dialect, trained: Dialect, *keys: str) -> dict[str, object]:
    """Return the training run's values for those of `keys` that the user has not set now."""
    return {
        k: getattr(trained, k) for k in keys if getattr(trained, k) and getattr(given, k) is None
    }


def as_trained(table: Table, schema: Schema, writing: Writing) -> Table:
    """Return the features' columns, each set to mean what it meant in training."""
    columns, notices = {}, list[str]()
    for feature in schema.features:
        column = table.column(feature.name)
        if not isinstance(feature, Date):
            _require_the_same_codes(column, feature, writing.of(feature))
            column = with_codebook(column, writing.of(feature))
        if not isinstance(feature, Date) and writing.lacks_labels:
            _require_no_labels(column, feature, table.labelled_kind == writing.labelled_kind)
        columns[feature.name] = column
    by_kind = {"number": _Evidence(), "date": _Evidence()}
    for feature in schema.features:
        if not isinstance(feature, Category):
            by_kind[feature.kind].add(columns[feature.name], feature, writing)
    ready = []
    for feature in schema.features:
        alike = by_kind.get(feature.kind, _Evidence())
        column = _with_convention(columns[feature.name], feature, writing, alike)
        if isinstance(feature, Number):
            column = _in_trained_unit(column, feature, writing, notices)
        ready.append(column)
    return replace(table, columns=tuple(ready), notices=(*table.notices, *notices))


def with_codebook(column: Column, written: Written) -> Column:
    """Return the column in the codes of training, with their labels, and blank where missing."""
    if not (written.labels or written.missing_codes or written.missing_ranges):
        return column
    if not column.labels and written.labels:
        column = _in_codes(column, written.labels)
    if column.missing_codes or column.missing_ranges:
        return column
    numbers = np.fmax(column.stored, column.number_readings.alone("point"))
    missing = replace(column, labels={}).match(written.missing_codes) >= 0
    for low, high in written.missing_ranges:
        missing |= (low <= numbers) & (numbers <= high) & ~column.marks.bounded
    if written.labels:  # a file with labels of its own may use the code for something else
        redefined = [
            code
            for code, label in column.labels.items()
            if fold(label) != fold(written.labels.get(code, label))
        ]
        missing &= ~np.isin(column.cells.to_pylist(), redefined)
    cells = pc.if_else(missing, pc.cast("", column.cells.type), column.cells)
    return replace(column, cells=cells, stored=np.where(missing, np.nan, column.stored))


def _require_the_same_codes(column: Column, feature: Number | Category, written: Written) -> None:
    """Refuse a file that numbers its labels anew, where the model goes by the codes."""
    codes = {fold(label): code for code, label in written.labels.items()}
    moved = [
        code
        for code, label in column.labels.items()
        if fold(written.labels.get(code, "")) != fold(label) and fold(label) in codes
    ]
    by_label = feature.categories if isinstance(feature, Category) else ()
    named = among(folded(column.words), map(fold, (*by_label, *feature.missing_codes)))
    if (which := among(column.cells, moved) & ~named).any():
        trained = {codes[fold(column.labels[code])] for code in column.cells.filter(which).tolist()}
        listed_codes = isinstance(feature, Number) or trained & set(by_label)
        if listed_codes or (column.match(by_label)[which] >= 0).any():
            raise FedprivError(
                f"{column.name} has {column.described(which)}, which had other codes in training.",
                f"Recode it as in training: {listed(map('='.join, written.labels.items()), 12)}.",
            )


def _in_codes(column: Column, labels: Mapping[str, str]) -> Column:
    """Return a column that has codes or labels as one of codes that knows their labels."""
    codes, words = list(labels), list(labels.values())
    as_code, as_label = column.match(codes), column.match(words)
    shared = [at for at, word in enumerate(words) if words.count(word) > 1]
    is_code, is_label = as_code >= 0, (as_label >= 0) & ~np.isin(as_label, shared)
    clashing = is_code & is_label & (as_code != as_label)
    has_codes, has_labels = (is_code & ~is_label).any(), (is_label & ~is_code).any()
    if clashing.any() and has_codes == has_labels:
        raise FedprivError(
            f"{column.name} has {column.described(clashing)}, which in training was both a code "
            "and another code's label.",
            "Give an SPSS or Stata file with its value labels, or rows with further values.",
        )
    found = np.where(is_code & (has_codes | ~is_label), as_code, np.where(is_label, as_label, -1))
    own = column.cells.to_pylist()
    cells = as_cells(codes[at] if at >= 0 else cell for at, cell in zip(found, own, strict=True))
    numbers = pd.to_numeric(pd.Series(codes), errors="coerce").to_numpy(np.float64)
    stored = np.where(found >= 0, numbers[found], column.stored)
    return replace(column, cells=cells, stored=stored, labels=labels)


def _require_no_labels(column: Column, feature: Number | Category, same_kind: bool) -> None:
    """Refuse cells that only the value labels of training could explain."""
    is_number = column.number_readings.readable | ~np.isnan(column.stored)
    doubtful = ~column.missing_or(feature.missing_codes)
    fix = "Give a file with its value labels"
    if isinstance(feature, Category):
        reworded = position_in(column, feature.categories) >= 0
        doubtful &= (column.match([*feature.categories, OTHER, MISSING]) < 0) & (
            is_number | ~reworded
        )
        lists_codes = matches(as_cells(feature.categories), r"^-?\d").all()
        if same_kind and (column.labels or lists_codes):
            return
        # Beside listed labels, another word is only a rare category.
        doubtful &= is_number | (lists_codes and not same_kind)
        fix = f"Write it as the schema does ({listed([*feature.categories, OTHER], 12)})"
    elif column.labels:
        return
    else:
        words = [
            code
            for code in feature.missing_codes
            if code[:1].isalpha() and fold(code) not in MISSING_SPELLINGS
        ]
        if words and not (column.dialect.missing_codes or (column.match(words) >= 0).any()):
            fix = f"Name the codes for {listed(words)} in dataset.missing_codes"
        else:
            doubtful &= ~is_number & (not same_kind)
    if doubtful.any():
        raise FedprivError(
            f"{column.name} has {column.described(doubtful)}. The model was trained on a file "
            "with value labels, and this copy of it does not know their codes.",
            f"{fix}, or {_FROM_THE_RUN}. With dataset.codebook=public, a run publishes the labels.",
        )


def _two_ways(column: Column, feature: Feature) -> TwoWays:
    if isinstance(feature, Date):
        return column.date_readings.two_ways()
    return column.number_readings.two_ways(column.format_decimal)


def _proofs(column: Column, feature: Feature) -> Counter[str]:
    """Return how many rows only each decimal mark, or each order of day and month, can read."""
    readings = _two_ways(column, feature).readings
    fitting = np.sum([~np.isnan(each) for each in readings.values()], axis=0)
    only = (fitting == 1) & ~column.missing
    rows = {c: int(column.counts[only & ~np.isnan(each)].sum()) for c, each in readings.items()}
    return Counter(rows)


def _clear(proofs: Counter[str], in_doubt: int) -> list[str]:
    """Return the decimal marks or date orders that enough rows prove. One odd row is not enough."""
    return [c for c, n in proofs.items() if n >= CLEAR_LEAD or n > _ODD_FRACTION * in_doubt]


def _with_convention(
    column: Column, feature: Feature, writing: Writing, alike: _Evidence
) -> Column:
    """Return the column, set to read cells with two meanings, such as 1.234 and 01/02/2024.

    `alike` is about all features of its kind, with itself among them unless it is a category.
    """
    ways = _two_ways(column, feature)
    key, (one, other) = ways.setting, ways.readings.values()
    declared, learned = getattr(writing.dialect, key), getattr(writing.of(feature), key)
    withheld = writing.lacks_votes and not isinstance(feature, Category)
    if getattr(column.dialect, key) or not (declared or learned or withheld):
        return column
    if (declared or learned) == "ymd":
        ordered = column.date_readings.ordered
        unfit = np.isnan(ordered["ymd"]) & ~np.isnan(np.fmax(ordered["dmy"], ordered["mdy"]))
        return column if unfit.any() else _set(column, key, "ymd")
    doubtful = (np.abs(one - other) > 0) & ~column.missing_or(feature.missing_codes)
    in_doubt = column.counts[doubtful].sum()
    proofs = _proofs(column, feature)
    own = _clear(proofs, in_doubt)
    shown = own or _clear(alike.proofs - proofs, in_doubt)
    choice: str | None
    if len(shown) == 1:
        (choice,) = shown
        # Where the columns differed in training, one says nothing about another.
        differed = learned not in (None, choice) and choice in alike.trained
        choice = None if differed and not own else choice
    else:
        unproven = doubtful.any() and not (proofs.total() or alike.proofs.total())
        hint = _shown_by_unused_columns(column, key) if unproven else None
        choice = _presumed(column, feature, writing, doubtful, hint)
    if declared and choice == declared:
        return _set(column, key, declared)
    if choice and doubtful.any():
        return replace(column, two_meanings=Conventions(**{key: choice}))  # type: ignore[arg-type]
    if doubtful.any():
        found = shortened(column.texts(doubtful)[0])
        why = "this copy of the model does not know how the table that it was trained on had it"
        why = why if withheld and not declared else "the file is not written as that of training"
        raise FedprivError(
            f"In column {column.name}, {found} can be read in two ways, and {why}.",
            f"Add {' or '.join(f'dataset.{key}={each}' for each in ways.readings)}.",
        )
    return column


def _set(column: Column, key: str, choice: str) -> Column:
    return replace(column, dialect=column.dialect.replace(**{key: choice}))


def _shown_by_unused_columns(column: Column, key: str) -> str | None:
    found = column.conventions()
    if key == "dates":
        return found.dates
    return found.decimal if found.has_points or found.decimal != column.format_decimal else None


def _presumed(
    column: Column, feature: Feature, writing: Writing, doubtful: Bools, hint: str | None
) -> str | None:
    """Return the mark or order for a column that proves none, or None if that would be a guess."""
    ways = _two_ways(column, feature)
    far_out = {c for c, each in ways.readings.items() if _is_far_out(each[doubtful], feature)}
    if len(far_out) > 1:
        far_out.clear()
    declared: str | None = getattr(writing.dialect, ways.setting)
    learned: str | None = getattr(writing.of(feature), ways.setting)
    if declared:
        return None if declared in far_out else declared
    if isinstance(feature, Date):
        hint = hint or dates.suggested_order(column.date_readings)
    elif far_out - {column.format_decimal}:
        hint = hint or column.format_decimal
    if not learned:
        return hint
    if learned in far_out or hint not in (None, learned):
        return None
    same_kind = column.format_decimal in (writing.format_decimal, learned)
    return learned if hint or same_kind or isinstance(feature, Date) else None


def _is_far_out(values: Doubles, feature: Feature) -> bool:
    if not (isinstance(feature, Number) and len(values)):
        return False
    return bool((np.abs(values) > _FAR_OUT * max(-feature.min, feature.max)).all())


def _in_trained_unit(
    column: Column, feature: Number, writing: Writing, notices: list[str]
) -> Column:
    """Refuse another unit than that of training, and bring fractions and percent to its scale."""
    written = writing.of(feature)
    values = np.where(column.missing_or(feature.missing_codes), np.nan, column.numbers.values)
    unit, sizes = usual_unit(column, values), np.abs(values)
    if unit and written.unit and _unit_name(unit) != _unit_name(written.unit):
        raise FedprivError(
            f"{column.name} is in {unit!r}, and the model was trained on {written.unit!r}.",
            f"Convert it to {written.unit!r}.",
        )
    if unit not in ("", "%") and writing.lacks_votes:
        notices.append(
            f"Warning: {column.name} is in {unit!r}. This copy of the model does not know the "
            f"unit of training, and expects {feature.min:g} to {feature.max:g}."
        )
    rows, percent = column.counts[sizes > 0].sum(), matches(column.units, "^%$")
    beyond = column.counts[percent & (sizes > _WIDEST_FRACTIONS)].sum() > rows / 2
    were_fractions = written.mostly_above_one and feature.max <= 1 and percent.any()
    if were_fractions or (beyond and 1 < feature.max <= _WIDEST_FRACTIONS):
        notices.append(f"{column.name}'s range ends at {feature.max:g}, so 40% is read as 0.4.")
        return _with_numbers(column, np.where(percent, values / 100, values))
    fractions = not unit and (sizes % 1 > 0).any() and not (sizes > 1).any()
    if not (fractions and feature.max > 1):
        return column
    clear = rows >= CLEAR_LEAD and feature.max >= _NARROWEST_PERCENT
    if clear and written.mostly_above_one:
        notices.append(f"{column.name} was in percent in training, so 0.4 is read as 40%.")
        return _with_numbers(column, np.round(values * 100, 10))
    if written.unit == "%" or (writing.lacks_votes and (clear or feature.min > 1)):
        raise FedprivError(
            f"{column.name} has {column.described(sizes > 0)}, and the model's range for it ends "
            f"at {feature.max:g}: 0.4 may stand for 40%.",
            "If they are percentages, write them with their sign, as in 40%."
            + f" Otherwise {_FROM_THE_RUN}." * writing.lacks_votes,
        )
    return column


def _unit_name(unit: str) -> str:
    singular = unit.removesuffix("s") if len(unit) > 2 else unit
    return _SAME_UNIT.get(singular, singular)


def _with_numbers(column: Column, values: Doubles) -> Column:
    """Return the column with `values` in place of the cells for which there is one."""
    cells = pc.if_else(np.isnan(values), column.cells, spell(values))
    return replace(column, cells=cells, stored=np.where(np.isnan(values), column.stored, values))
