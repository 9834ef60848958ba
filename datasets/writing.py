"""How the table that a model was trained on was written. It is stored with the model.

`as_trained.py` reads new rows by it. What was read off the rows is not covered by ε, so a model
that states one may be published only with `Writing.public`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Doubles
from fedpriv.core.settings.base import Frozen, stored_when_set
from fedpriv.core.settings.dataset import DatasetSettings, Dialect
from fedpriv.datasets.schema import Category, Date, Feature, Number, Schema
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.values.majority import TwoWays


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
    numbers = (np.abs(values) > 0) & ~column.marks.bounded
    if not numbers.any():
        return ""
    units = np.asarray(column.units.filter(numbers), object)
    return str(pd.Series(column.counts[numbers]).groupby(units).sum().idxmax())
