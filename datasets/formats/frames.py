"""Tables whose columns already have types: DataFrames, and the files that are read into one."""

import datetime
import decimal
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.formats.decoding import OR_WESTERN
from fedpriv.datasets.table import FRAME, Table, assemble, check_size
from fedpriv.datasets.values.cells import as_cells, as_meant, spell
from fedpriv.datasets.values.column import STORED, Column
from fedpriv.datasets.values.durations import DIGITS, MINUTES


def from_frame(frame: pd.DataFrame, dialect: Dialect | None = None) -> Table:
    return assemble(columns_of(frame, "The DataFrame"), dialect or Dialect(), FRAME)


def cell_text(value: object) -> str:
    """A typed value as `Column.from_text` takes it."""
    if isinstance(value, str):  # Arrow refuses half of a surrogate pair
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or value is pd.NaT or value is pd.NA:
        return ""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        minutes = float(np.timedelta64(value) / np.timedelta64(1, "m"))
        return "" if math.isnan(minutes) else f"{STORED}{round(minutes, DIGITS)!r} {MINUTES}"
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, int | np.integer):
        return f"{STORED}{value}" if abs(int(value)) < 2**53 else str(value)
    if isinstance(value, float | np.floating | decimal.Decimal):
        return "" if math.isnan(value) else f"{STORED}{float(value)!r}"
    if isinstance(value, datetime.date):
        return value.isoformat()[:10]
    return value.decode(errors=OR_WESTERN) if isinstance(value, bytes) else str(value)


def check_frame(frame: pd.DataFrame, subject: object) -> None:
    check_size(len(frame), frame.shape[1], subject)
    if frame.empty:
        raise FedprivError(f"{subject} has no rows.", "Give a table with records in it.")


def columns_of(frame: pd.DataFrame, subject: object) -> list[Column]:
    check_frame(frame, subject)
    return [
        replace(from_series(str(name), series), categorical=_is_categorical(series.dtype))
        for name, series in frame.items()
    ]


def _is_categorical(dtype: object) -> bool:
    if isinstance(dtype, pd.ArrowDtype):
        return bool(pa.types.is_dictionary(dtype.pyarrow_dtype))
    return isinstance(dtype, pd.CategoricalDtype)


def from_texts(name: str, texts: Iterable[str], index: np.ndarray) -> Column:
    """The column whose rows hold the `texts` at `index`."""
    distinct = Column.from_text(name, as_cells(texts))
    return replace(distinct, index=distinct.index[index])


def from_series(name: str, series: "pd.Series[Any]") -> Column:
    if series.dtype == object:  # may mix True with 1, or hold lists, which factorize cannot
        return Column.from_text(name, as_cells(map(cell_text, series.tolist())))
    if series.dtype.kind == "M" and not isinstance(series.dtype, pd.ArrowDtype):
        days = series.dt.tz_localize(None).to_numpy().astype("datetime64[D]")
        index, numbers = pd.factorize(days.view(np.int64))
        texts = np.datetime_as_string(numbers.view("datetime64[D]")).tolist()
        return from_texts(name, ["" if text == "NaT" else text for text in texts], index)
    index, values = pd.factorize(series, use_na_sentinel=False)
    exact = values.dtype.kind in "iu" and not ((values >= 2**53) | (values <= -(2**53))).any()
    if values.dtype.kind == "f" or exact:
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        numbers = as_meant(numbers)
        stored = np.where(np.isinf(numbers), np.nan, numbers)
        return Column(name, index.astype(np.int32), spell(numbers), stored)
    return from_texts(name, map(cell_text, values.tolist()), index)
