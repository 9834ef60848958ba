"""How the table that a model was trained on was written. It is stored with the model.

`as_trained.py` reads new rows by it. What was read off the rows is not covered by ε, so a model
that states one may be published only with `Writing.public`.

It includes the Python values that a target's classes stand for: a schema knows only their text.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Frozen, stored_when_set
from fedpriv.core.settings.dataset import DatasetSettings, Dialect
from fedpriv.datasets.conform import classes_of
from fedpriv.datasets.schema import Category, Date, Feature, Labels, Number, Schema, Target, fold
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.cells import among
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.values.majority import TwoWays
from fedpriv.datasets.wording import listed

ClassValue = str | int | float | bool

_TYPED_FORMS = ("a DataFrame", "Parquet", "SPSS", "Stata", "SAS")
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e[-+]?[0-9]{1,2})?")


class Written(Frozen):
    """How one feature's column was written."""

    labels: dict[str, str] = stored_when_set({})  # by code
    missing_codes: tuple[str, ...] = stored_when_set(())  # these two as in `Column`
    missing_ranges: tuple[tuple[float, float], ...] = stored_when_set(())
    decimal: Literal["point", "comma"] | None = stored_when_set()
    dates: Literal["dmy", "mdy", "ymd"] | None = stored_when_set()
    unit: str = stored_when_set("")
    mostly_above_one: bool = stored_when_set(False)  # so that fractions would stand out


class Writing(Frozen):
    dialect: Dialect = stored_when_set(Dialect())  # the settings that the run was given
    labelled_kind: str | None = stored_when_set()  # "SPSS" or "Stata"
    format_decimal: str | None = stored_when_set()  # as in `Column`
    columns: dict[str, Written] = stored_when_set({})  # by the feature's name
    lacks_labels: bool = stored_when_set(False)  # they were withheld
    lacks_votes: bool = stored_when_set(False)  # so were the marks, the orders and the units

    @staticmethod
    def declared(settings: Dialect) -> "Writing":
        """Return what the settings alone say."""
        given = {key: getattr(settings, key) for key in Dialect.model_fields}
        return Writing(dialect=Dialect.from_dict(given))

    def of(self, feature: Feature) -> Written:
        return self.columns.get(feature.name, Written())

    def public(self, schema: Schema, settings: DatasetSettings) -> "Writing":
        """Return what the user declared, which is the same whatever the rows hold.

        A category's codes, even those for missing, may be made from the rows: SPSS's AUTORECODE
        and Stata's `encode` number the values that occur.
        """
        columns = {}
        for feature in schema.features:
            written = self.of(feature)
            if settings.codebook == "public":
                kept = written.model_dump(include={"labels", "missing_codes", "missing_ranges"})
                columns[feature.name] = Written.from_dict(kept)
            elif isinstance(feature, Number):
                columns[feature.name] = Written(missing_ranges=written.missing_ranges)
        return self.replace(
            columns={name: each for name, each in columns.items() if each != Written()},
            lacks_labels=bool(self.labelled_kind) and settings.codebook != "public",
            lacks_votes=True,
        )


def writing_of(table: Table, schema: Schema, settings: Dialect) -> Writing:
    """Return how the `table`, read under the `settings`, writes the schema's features."""
    stacked = table.files is not None
    columns = {f.name: _written(table.column(f.name), f, stacked) for f in schema.features}
    # A column of small whole numbers shows no mark, but would have had that of the others.
    for key, kind in (("decimal", Number), ("dates", Date)):
        names = [feature.name for feature in schema.features if isinstance(feature, kind)]
        shown = {getattr(columns[name], key) for name in names} - {None}
        if len(shown) == 1:
            usual = {key: shown.pop()}
            columns |= {name: columns[name].replace(**usual) for name in names}
    return Writing.declared(settings).replace(
        labelled_kind=table.labelled_kind,
        format_decimal=table.columns[0].format_decimal,
        columns={name: each for name, each in columns.items() if each != Written()},
    )


def _written(column: Column, feature: Feature, stacked: bool) -> Written:
    if isinstance(feature, Date):
        ways = column.date_readings.two_ways()
        readings = {**ways.readings, "ymd": column.date_readings.ordered["ymd"]}
        return Written.from_dict({"dates": _used(column, column.dates.values, ways, readings)})
    coded = Written(
        labels=dict(column.labels),
        missing_codes=column.missing_codes,
        missing_ranges=column.missing_ranges,
    )
    if isinstance(feature, Category):
        return coded
    values = np.where(column.missing, np.nan, column.numbers.values)
    # Where each region has a file, the numbers that each file settled are stored by now.
    as_text = replace(column, stored=np.full(len(values), np.nan)) if stacked else column
    ways = as_text.number_readings.two_ways(None)
    unit = usual_unit(column, values)
    above_one, rows = (column.counts[np.abs(values) > least].sum() for least in (1, 0))
    return coded.replace(
        decimal=_used(column, values, ways, ways.readings),
        unit=unit,
        mostly_above_one=bool(unit == "%" and above_one > rows / 2),
    )


def _used(
    column: Column, values: Doubles, ways: TwoWays, readings: Mapping[str, Doubles]
) -> str | None:
    """Return the choice under which the cells with two meanings got `values`, else most cells."""
    one, other = ways.readings.values()
    doubtful = np.abs(one - other) > 0
    for which in (doubtful, np.ones_like(doubtful)):
        rows = {c: column.counts[which & (found == values)].sum() for c, found in readings.items()}
        best, second, *_ = sorted(rows, key=lambda choice: -rows[choice])
        if rows[best] > rows[second]:
            return best
    return None


def usual_unit(column: Column, values: Doubles) -> str:
    """Return the unit that most of the numbers have, or "" for none."""
    rows = column.rows_by(column.units, (np.abs(values) > 0) & ~column.marks.bounded)
    return max(rows, key=rows.__getitem__, default="")


def class_values(
    target: Target, frame: pd.DataFrame, table: Table, kept: Sequence[ClassValue] = ()
) -> list[object]:
    """Return each class as `frame` has it; else as `kept` from training; else as its label implies.

    `table` is the frame as it was read.
    """
    own = _own_values(target, frame, table)
    usual = kept or implied_values(target.classes)
    if own and all(isinstance(value, str) for value in own.values()):
        usual = kept if any(isinstance(value, str) for value in kept) else target.classes
    elif own and not any(isinstance(value, str) for value in own.values()):
        usual = implied_values(target.classes) if all(isinstance(v, str) for v in kept) else kept
    return [own.get(i, value) for i, value in enumerate(usual)]


def values_to_keep(target: Target, table: Table) -> tuple[ClassValue, ...]:
    """Return the classes as text, if the table has them so and they look like numbers or booleans.

    The choice is among a few public spellings, by most rows. One row's own could give it away.
    """
    if table.form not in _TYPED_FORMS or target.groups or target.threshold is not None:
        return ()
    column = table.column(target.column)
    is_text = np.isnan(column.stored) & ~column.missing
    half = column.counts[~column.missing].sum() / 2
    if all(map(_NUMBER.fullmatch, target.classes)) and column.counts[is_text].sum() > half:
        padded = tuple(f"{label}.0" for label in target.classes)
        return padded if column.counts[among(column.cells, padded)].sum() > half else target.classes
    if sorted(map(fold, target.classes)) == ["false", "true"]:
        for spell in (str.title, str.upper):
            spelled = tuple(map(spell, target.classes))
            if column.counts[among(column.cells, spelled)].sum() > half:
                return spelled
    return ()


def typed_labels(target: Target, y: NDArray[Any]) -> list[ClassValue]:
    """Return the classes as text if most of `y` is text, and otherwise as their labels imply.

    They are spelled as the schema has them, never as a row does.
    """
    values = pd.Series(y, dtype=object).value_counts()
    is_text = np.array([isinstance(value, str) for value in values.index])
    if values[is_text].sum() <= len(y) / 2:
        return implied_values(target.classes)
    alike = values.index.map(str).map(fold).isin(list(map(fold, target.classes)))
    if not target.groups and values[alike & ~values.index.isin(target.classes)].sum() > len(y) / 10:
        raise FedprivError(
            f"Many values of y are spelled otherwise than the classes {listed(target.classes)}, "
            "so no prediction would equal them.",
            "Spell each class in one way, in y and in the schema.",
        )
    return list(target.classes)


def implied_values(classes: Labels) -> list[ClassValue]:
    """Booleans or numbers if every label spells one. A code such as 010 is text."""
    if sorted(map(fold, classes)) == ["false", "true"]:
        return [fold(label) == "true" for label in classes]
    if all(map(_WHOLE.fullmatch, classes)):
        return [int(label) for label in classes]
    if all(map(_NUMBER.fullmatch, classes)) and len(set(map(float, classes))) == len(classes):
        return [float(label) for label in classes]
    return list(classes)


def _own_values(target: Target, frame: pd.DataFrame, table: Table) -> dict[int, object]:
    """The commonest value of each class that the frame has. A rule makes classes of its own."""
    column = table.find(target.column)
    if column is None or target.groups or target.threshold is not None:
        return {}
    series = frame.iloc[:, table.columns.index(column)]
    cells, rows = np.unique(column.index, return_index=True)
    order = np.argsort(column.counts[cells], kind="stable")
    classes, values = classes_of(column, target, [])[cells[order]], series.iloc[rows[order]]
    return {
        int(found): value.item() if isinstance(value, np.generic) else value
        for found, value in zip(classes, values.tolist(), strict=True)
        if found >= 0
    }
