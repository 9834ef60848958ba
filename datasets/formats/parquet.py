"""Parquet: one file, or a folder of parts as Spark, Arrow and DuckDB write it."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.formats.frames import columns_of
from fedpriv.datasets.formats.source import (
    ReadOptions,
    Source,
    check_unpacked,
    explaining,
    named_kind,
    open_source,
)
from fedpriv.datasets.table import Table, assemble, check_size

_PART = re.compile(r"part[-_.]?\d|data_\d")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(source: Source, options: ReadOptions) -> Table:
    content, categorical = _content(source)
    return _as_table(content, categorical, source.path, options)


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
    with explaining(path, "Parquet file"):
        frame = content.to_pandas(integer_object_nulls=True, date_as_object=False)
    columns = [replace(c, categorical=c.name in categorical) for c in columns_of(frame, path)]
    return assemble(columns, options.dialect, "Parquet")
