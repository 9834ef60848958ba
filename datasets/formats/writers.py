"""Writing a table as CSV, Parquet, Excel, SPSS or Stata. Text stays text in each of them."""

import io
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import inert_cell
from fedpriv.datasets.schema import fold

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Of SPSS in any letter case, and of Stata.
_RESERVED = re.compile(
    "all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|byte|double|float|if|in|int|long|str[0-9]+|strl|using"
)
_LONGEST_NAME, _LONGEST_LABEL = 30, 80  # in bytes
_LARGEST_CODE = 2**31 - 100  # Stata keeps the rest for missing values


@dataclass(frozen=True)
class Sheet:
    """A table to write. Columns of text are pandas' categories."""

    frame: pd.DataFrame
    title: str  # a few words that say what the file is
    note: str  # a sentence more
    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # each code's label


class Writer(NamedTuple):
    write: Callable[[Sheet], bytes]
    most_values: int  # rows times columns
    most_rows: int = 2**31


def writer_for(path: Path) -> Writer:
    """Return the writer of the format that a file's name ends with."""
    if found := _WRITERS.get(path.suffix.lower()):
        return found
    raise FedprivError(
        f"It is not clear in which format to write {path}.",
        f"End its name with one of {', '.join(_WRITERS)}.",
    )


def csv_bytes(sheet: Sheet) -> bytes:
    from pyarrow import csv

    def plain(column: pa.ChunkedArray) -> pa.Array:
        whole = column.combine_chunks()
        if not pa.types.is_dictionary(whole.type):
            return whole
        labels = pa.array(map(inert_cell, whole.dictionary.to_pylist()), pa.string())
        return pa.DictionaryArray.from_arrays(whole.indices, labels)

    table, content = _arrow(sheet.frame), io.BytesIO()
    names = list(map(inert_cell, table.column_names))
    csv.write_csv(pa.table(list(map(plain, table.columns)), names), content)
    return content.getvalue()


def _parquet(sheet: Sheet) -> bytes:
    from pyarrow import parquet

    notes, content = {"title": sheet.title, "note": sheet.note}, io.BytesIO()
    parquet.write_table(_arrow(sheet.frame).replace_schema_metadata(notes), content)
    return content.getvalue()


def _arrow(frame: pd.DataFrame) -> pa.Table:
    columns = [pa.array(column) for _, column in frame.items()]
    columns = [c.cast(pa.date32()) if pa.types.is_timestamp(c.type) else c for c in columns]
    return pa.table(columns, list(frame.columns))


def _excel(sheet: Sheet) -> bytes:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    book.properties.creator = "fedpriv"
    book.properties.title, book.properties.description = sheet.title, sheet.note
    page, table = book.create_sheet(sheet.title), _arrow(sheet.frame)

    def as_text(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(page, _NOT_IN_XML.sub(" ", value))
        cell.data_type = "s"  # or text that starts with = would be a formula
        if inert_cell(value) != value:
            cell.quotePrefix = True  # and it stays text when it is edited
        return cell

    page.freeze_panes = "A2"
    page.append(list(map(as_text, table.column_names)))
    for batch in table.to_batches(10_000):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            page.append(list(map(as_text, row)))
    book.save(content := io.BytesIO())
    return content.getvalue()


def _labelled(function: str, sheet: Sheet) -> bytes:
    """Write categories as codes with value labels. A name that is not allowed becomes a label."""
    import pyreadstat

    columns: dict[str, Any] = {}
    labels, titles = {}, {}
    for title, column in sheet.frame.items():
        name = _variable_name(str(title), columns)
        if name != title:
            titles[name] = _shortened(str(title), _LONGEST_LABEL)
        if isinstance(column.dtype, pd.CategoricalDtype):
            own = list(column.cat.categories)
            codes = _codes(own, sheet.codes.get(str(title), {}))
            labels[name] = dict(zip(codes, own, strict=True))
            columns[name] = np.array([*codes, np.nan])[column.cat.codes]
        elif column.dtype.kind == "M":
            columns[name] = column.dt.date.where(column.notna(), None)
        else:
            columns[name] = column.to_numpy(np.float64, na_value=np.nan)
    with tempfile.TemporaryDirectory(prefix="fedpriv-") as folder:
        write, path = getattr(pyreadstat, function), Path(folder) / "table"
        described = {"column_labels": titles, "variable_value_labels": labels}
        write(pd.DataFrame(columns, copy=False), path, file_label=sheet.title, **described)
        return path.read_bytes()


def _codes(labels: list[str], known: Mapping[str, str]) -> list[int]:
    """Return each label's known code, and for the others the next free ones."""
    whole = {code: label for code, label in known.items() if re.fullmatch(r"-?[0-9]{1,9}", code)}
    of_label = {fold(label): int(code) for code, label in whole.items()}
    free = iter(range(max(of_label.values(), default=0) + 1, _LARGEST_CODE))
    return [of_label.pop(fold(each)) if fold(each) in of_label else next(free) for each in labels]


def _variable_name(title: str, taken: Mapping[str, object]) -> str:
    stem = _shortened(re.sub(r"\W", "_", title), _LONGEST_NAME)
    if not stem[:1].isalpha() or _RESERVED.fullmatch(stem.lower()):
        stem = _shortened(f"v_{stem}", _LONGEST_NAME)
    names = (stem + (str(number) if number > 1 else "") for number in range(1, len(taken) + 2))
    return next(name for name in names if name.lower() not in map(str.lower, taken))


def _shortened(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


_WRITERS = {
    ".csv": Writer(csv_bytes, 100_000_000),
    ".parquet": Writer(_parquet, 100_000_000),
    ".xlsx": Writer(_excel, 5_000_000, most_rows=2**20 - 1),
    ".sav": Writer(partial(_labelled, "write_sav"), 20_000_000),
    ".dta": Writer(partial(_labelled, "write_dta"), 20_000_000),
}
