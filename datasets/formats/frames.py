"""Tables whose columns already have types: DataFrames, and the files that are read into one.

Parquet is one file, or a folder of parts as Spark, Arrow and DuckDB write it.
"""

import base64
import datetime
import decimal
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.formats.source import (
    OR_WESTERN,
    ReadOptions,
    Source,
    check_unpacked,
    explaining,
    named_kind,
    open_source,
)
from fedpriv.datasets.table import FRAME, Table, assemble, check_size
from fedpriv.datasets.values.cells import as_cells, as_meant, spell
from fedpriv.datasets.values.column import STORED, Column
from fedpriv.datasets.values.numbers import MINUTE_DIGITS, MINUTES

_PART = re.compile(r"part[-_.]?\d|data_\d")
_NULL = "__HIVE_DEFAULT_PARTITION__"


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
        return "" if math.isnan(minutes) else f"{STORED}{round(minutes, MINUTE_DIGITS)!r} {MINUTES}"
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
        raise _no_rows(subject)


def _no_rows(subject: object) -> FedprivError:
    return FedprivError(f"{subject} has no rows.", "Give a table with records in it.")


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
        numbers = as_meant(values.to_numpy(np.float64, na_value=np.nan))
        stored = np.where(np.isinf(numbers), np.nan, numbers)
        return Column(name, index.astype(np.int32), spell(numbers), stored)
    return from_texts(name, map(cell_text, values.tolist()), index)


def read_parquet(source: Source, options: ReadOptions) -> Table:
    return _as_table(*_content(source), source.path, options)


def parts_in(folder: Path) -> list[Path]:
    """Return the files if together they are one table, and none if each is a region's."""
    inside = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    parts = sorted(
        file
        for file in inside
        if named_kind(file) == "Parquet"
        and not file.name.startswith((".", "_"))
        and all("=" in name for name in file.parent.parts)
    )
    is_one_table = named_kind(folder) == "Parquet" or all(
        file.parent.parts or _PART.match(file.name) for file in parts
    )
    return [folder / file for file in parts] if is_one_table else []


def read_parts(folder: Path, files: Sequence[Path], options: ReadOptions) -> Table:
    """Read the parts as one table. A folder named `office=North` gives its rows that value."""
    if (folder / "_delta_log").exists():
        raise FedprivError(
            f"{folder} is a Delta table, whose files may hold rows that were since deleted.",
            "Export it as plain Parquet.",
        )
    contents, categorical, rows = [], set[str](), 0
    for file in files:
        content, names = _content(open_source(file))
        for name in file.relative_to(folder).parent.parts:
            key, value = map(unquote, name.split("=", 1))
            if key not in content.column_names:
                cell = "" if value == _NULL else value
                content = content.append_column(key, pa.repeat(cell, len(content)))
        contents.append(content)
        categorical |= names
        rows += len(content)
        check_size(rows, content.num_columns, folder)
    with explaining(folder, "Parquet table"):
        whole = pa.concat_tables(contents, promote_options="permissive")
    return _as_table(whole, categorical, folder, options)


def _content(source: Source) -> tuple[Any, set[str]]:
    """The file as an Arrow table, and the names of the columns that were saved as categories."""
    import pyarrow.parquet

    with source.parsing():
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(source.data))
        facts = file.metadata
        check_size(facts.num_rows, facts.num_columns, source.path)
        groups = map(facts.row_group, range(facts.num_row_groups))
        check_unpacked(source.path, sum(group.total_byte_size for group in groups))
        content = file.read()
        # Arrow restores categories only of text, but keeps every column's type in the file.
        saved = base64.b64decode((facts.metadata or {}).get(b"ARROW:schema", b""))
        fields = pa.ipc.read_schema(pa.py_buffer(saved)) if saved else content.schema
        categorical = {field.name for field in fields if pa.types.is_dictionary(field.type)}
        # pandas stores an index without a name under a name like this one.
        kept = [i for i, name in enumerate(content.column_names) if "__index_level_" not in name]
        content = content.select(kept)
        return pa.table(list(map(_convertible, content.columns)), content.column_names), categorical


def _convertible(values: Any) -> Any:
    """The values in a type that pandas takes whatever they are: a stray byte, the year 99999."""
    if pa.types.is_timestamp(values.type) and values.type.tz:
        return pc.local_timestamp(values)
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return values.cast(pa.large_binary())
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def _as_table(content: Any, categorical: set[str], path: Path, options: ReadOptions) -> Table:
    check_size(len(content), content.num_columns, path)
    if not content.num_columns:
        raise _no_rows(path)
    columns: list[Column] = []
    for number in range(content.num_columns):  # one by one, since pandas copies what it converts
        with explaining(path, "Parquet file"):
            own = content.select([number])
            frame = own.to_pandas(integer_object_nulls=True, date_as_object=False)
        columns += [replace(c, categorical=c.name in categorical) for c in columns_of(frame, path)]
    return assemble(columns, options.dialect, "Parquet")
