"""Tables whose columns already have types: DataFrames and Parquet."""

import datetime
import decimal
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.formats.decoding import OR_WESTERN
from fedpriv.datasets.formats.source import ReadOptions, Source, check_unpacked
from fedpriv.datasets.table import FRAME, Table, assemble, check_size
from fedpriv.datasets.values.cells import as_cells, as_meant, spell
from fedpriv.datasets.values.column import STORED, Column


def from_frame(frame: pd.DataFrame, dialect: Dialect | None = None) -> Table:
    return assemble(_columns(frame, "The DataFrame"), dialect or Dialect(), FRAME)


def read_parquet(source: Source, options: ReadOptions) -> Table:
    import pyarrow.parquet

    with source.parsing():
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(source.data))
        facts = file.metadata
        check_size(facts.num_rows, facts.num_columns, source.path)
        groups = map(facts.row_group, range(facts.num_row_groups))
        check_unpacked(source.path, sum(group.total_byte_size for group in groups))
        content = file.read()
        # pandas stores an index without a name under a name like this one.
        kept = [i for i, name in enumerate(content.column_names) if "__index_level_" not in name]
        content = content.select(kept)
        content = pa.table(list(map(_convertible, content.columns)), content.column_names)
        frame = content.to_pandas(integer_object_nulls=True, date_as_object=False)
    return assemble(_columns(frame, source.path), options.dialect, "Parquet")


def _convertible(values: Any) -> Any:
    """The values in a type that pandas takes whatever they are: a stray byte, the year 99999."""
    if pa.types.is_timestamp(values.type) and values.type.tz:
        return pc.local_timestamp(values)
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return values.cast(pa.large_binary())
    return values


def cell_text(value: object) -> str:
    """A typed value as `Column.from_text` takes it."""
    if isinstance(value, str):  # Arrow refuses half of a surrogate pair
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or value is pd.NaT or value is pd.NA:
        return ""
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


def _columns(frame: pd.DataFrame, subject: object) -> list[Column]:
    check_frame(frame, subject)
    return [from_series(str(name), series) for name, series in frame.items()]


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
    column = from_texts(name, map(cell_text, values.tolist()), index)
    return replace(column, categorical=isinstance(series.dtype, pd.CategoricalDtype))
