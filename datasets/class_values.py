"""The Python values that a target's classes stand for. A schema knows only their text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.conform import classes_of
from fedpriv.datasets.schema import Labels, Target, fold
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.cells import among
from fedpriv.datasets.wording import listed

ClassValue = str | int | float | bool

_TYPED_FORMS = ("a DataFrame", "Parquet", "SPSS", "Stata", "SAS")
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e[-+]?[0-9]{1,2})?")


def class_values(
    target: Target, frame: pd.DataFrame, table: Table, kept: Sequence[ClassValue] = ()
) -> list[object]:
    """Return each class as `frame` has it; else as `kept` from training; else as its label implies.

    `table` is the frame as it was read.
    """
    own = _own_values(target, frame, table)
    usual = kept or _implied(target.classes)
    if own and all(isinstance(value, str) for value in own.values()):
        usual = kept if any(isinstance(value, str) for value in kept) else target.classes
    elif own and not any(isinstance(value, str) for value in own.values()):
        usual = _implied(target.classes) if all(isinstance(v, str) for v in kept) else kept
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
        return _implied(target.classes)
    alike = values.index.map(str).map(fold).isin(list(map(fold, target.classes)))
    if not target.groups and values[alike & ~values.index.isin(target.classes)].sum() > len(y) / 10:
        raise FedprivError(
            f"Many values of y are spelled otherwise than the classes {listed(target.classes)}, "
            "so no prediction would equal them.",
            "Spell each class in one way, in y and in the schema.",
        )
    return list(target.classes)


def _implied(classes: Labels) -> list[ClassValue]:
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
