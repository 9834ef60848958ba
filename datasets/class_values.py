"""The Python values that a target's classes stand for. A schema knows only their text."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedpriv.datasets.conform import classes_of
from fedpriv.datasets.schema import Labels, Target, fold
from fedpriv.datasets.table import Table

ClassValue = str | int | float | bool

_TYPED_FILES = ("Parquet", "SPSS", "Stata")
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


def values_to_keep(target: Target, frame: pd.DataFrame, table: Table) -> tuple[ClassValue, ...]:
    """Return the frame's value for each class, or nothing if the labels imply the same."""
    values = [] if target.amounts else class_values(target, frame, table)
    plain = tuple(value for value in values if isinstance(value, ClassValue))
    implied = list(plain) == _implied(target.classes)
    return () if implied or len(plain) < len(values) else plain


def texts_to_keep(target: Target, table: Table) -> tuple[ClassValue, ...]:
    """Return the labels if they spell numbers that a file with types stores as text."""
    if table.form not in _TYPED_FILES or target.groups or target.threshold is not None:
        return ()
    numerals = all(map(_NUMBER.fullmatch, target.classes))
    is_text = np.isnan(table.column(target.column).stored).all()
    return target.classes if numerals and is_text else ()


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
