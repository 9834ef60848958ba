"""Read a file of any supported kind, or one file for each region. Files are only ever read."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fedpriv.core.errors import FedprivError, on_os_error
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets import limits
from fedpriv.datasets.formats.excel import read_workbook
from fedpriv.datasets.formats.frames import from_frame, parts_in, read_parquet, read_parts
from fedpriv.datasets.formats.labelled import read_labelled
from fedpriv.datasets.formats.source import (
    SAVE_AS,
    ReadOptions,
    named_kind,
    open_source,
    plain_name,
)
from fedpriv.datasets.formats.text import read_text
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.table import Table, assemble, check_size
from fedpriv.datasets.values.cells import as_cells, tidy
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.wording import counted, listed

_READERS = {
    "text": read_text,
    "Excel": read_workbook,
    "SPSS": read_labelled,
    "Stata": read_labelled,
    "SAS": read_labelled,
    "Parquet": read_parquet,
}


def read_table(
    path: Path | str | pd.DataFrame,
    dialect: Dialect | None = None,
    *,
    schema: Schema | None = None,
    strict: bool = False,
    keep_blank: bool = False,
    trained: Dialect | None = None,
) -> Table:
    """Read a DataFrame, a file, or a folder or `pattern*` whose files are named for regions.

    In a `strict` read no record decides how another is read. The sheet, the separator and the
    header are then those that have the `schema`'s columns. The encoding and the sheet that a model
    was `trained` with hold for a file that is not Unicode, and for one that has such a sheet.
    """
    options = ReadOptions(dialect or Dialect(), schema, strict, keep_blank, trained or Dialect())
    table = from_frame(path, dialect) if isinstance(path, pd.DataFrame) else _read(path, options)
    pa.default_memory_pool().release_unused()  # or what reading took is lost to numpy
    return table.strictly(by_person=options.by_person) if strict else table


def _read(name: Path | str, options: ReadOptions) -> Table:
    path = Path(name).expanduser()
    with on_os_error(f"Cannot read {path}", "Check the path."):
        if path.is_dir() and (parts := parts_in(path)):
            return read_parts(path, parts, options)
        files = _regional_files(path)
    tables = {s.path: _READERS[s.kind](s, options) for s in map(open_source, files or [path])}
    return _stack(tables, options) if files else tables[path]


def _regional_files(path: Path) -> list[Path] | None:
    if path.is_dir():
        files = [file for file in path.iterdir() if named_kind(file)]
    elif "*" in str(path) and not path.exists():
        files = list(map(Path, glob.glob(str(path))))  # noqa: PTH207 (the pattern may be absolute)
    else:
        return None
    # Excel keeps a lock file named ~$NAME beside an open workbook.
    files = sorted(file for file in files if not file.name.startswith((".", "~$")))
    if not files:
        raise FedprivError(f"There is no table in {path}.", SAVE_AS)
    limits.REGIONS.check(len(files), path)
    return files


def _stack(tables: dict[Path, Table], options: ReadOptions) -> Table:
    (first_file, first), *_ = tables.items()
    for file, table in tables.items():
        ours, theirs = ({fold(column.name) for column in t.columns} for t in (first, table))
        if ours != theirs:
            raise FedprivError(
                f"{first_file} and {file} differ in the columns {listed(sorted(ours ^ theirs))}.",
                "Give every region's file the same columns, or choose files as in 'folder/*.csv'.",
            )
    sizes = [len(table) for table in tables.values()]
    check_size(sum(sizes), len(first.columns), first_file.parent)
    regions = [plain_name(file).stem for file in tables]
    if len(set(map(fold, regions))) < len(regions):
        raise FedprivError(
            f"Two of the files ({listed(map(str, tables))}) would name the same region.",
            "Keep one file for each region, and name it for the region.",
        )
    commas = all(table.columns[0].format_decimal == "point" for table in tables.values())
    columns = [
        _join([_settled(table.column(c.name), options, commas) for table in tables.values()])
        for c in first.columns
    ]
    notices = []
    for file, table in tables.items():
        settled = (c for c in table.columns if not options.strict and _settles(c))
        guesses = (text for column in settled for text in column.numbers.guesses)
        notices += [f"{file.name}: {text}" for text in dict.fromkeys([*table.notices, *guesses])]
    index = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    files = Column("file", index, tidy(as_cells(regions)), np.full(len(sizes), np.nan))
    files = replace(files, dialect=Dialect(not_missing=tuple(regions)))
    form = f"{counted(len(tables), 'file')}, one for each region"
    table = assemble(columns, options.dialect, form, notices, decimal="point" if commas else None)
    kinds = {each.labelled_kind for each in tables.values()}
    return replace(table, files=files, labelled_kind=min(filter(None, kinds), default=None))


def _join(parts: Sequence[Column]) -> Column:
    """Return the files' parts of a column as one. Each is read in its file's own convention."""
    meanings = {(code, fold(label)) for part in parts for code, label in part.labels.items()}
    if len(meanings) > len(dict(meanings)) and all(p.by_label or not p.labels for p in parts):
        parts = [part.without_codes for part in parts]  # each file has numbered its own values
    labels: dict[str, str] = {}
    for part in parts:
        for code, label in part.labels.items():
            if fold(labels.setdefault(code, label)) != fold(label):
                raise FedprivError(
                    f"In column {part.name}, code {code} means {labels[code]!r} in one file and "
                    f"{label!r} in another.",
                    "Recode the files alike.",
                )
    cells = [part.cells for part in parts]
    stored = np.concatenate([part.stored for part in parts])
    starts = np.cumsum([0, *map(len, cells)])
    index = np.concatenate([part.index + start for part, start in zip(parts, starts, strict=False)])
    return replace(
        Column(parts[0].name, index.astype(np.int32), pa.concat_arrays(cells), stored, labels),
        restated=frozenset().union(*(part.restated for part in parts)),
        by_label=any(part.by_label for part in parts),
        categorical=all(part.categorical for part in parts),
        missing_codes=tuple(sorted({code for part in parts for code in part.missing_codes})),
        missing_ranges=tuple(sorted({ends for part in parts for ends in part.missing_ranges})),
    )


def _settled(column: Column, options: ReadOptions, all_commas: bool) -> Column:
    """Return a file's column, with the numbers stored that the file settles for itself.

    In a strict read only the kind of file does that, and only where the kinds differ.
    """
    if not options.strict:
        return replace(column, stored=column.numbers.values) if _settles(column) else column
    if all_commas or column.dialect.decimal or not column.format_decimal:
        return column
    readings = replace(column, strict=True).number_readings
    plain = readings.ambiguous & ~readings.has_unit
    return replace(column, stored=np.where(plain, readings.point, column.stored))


def _settles(column: Column) -> bool:
    return not column.numbers.ambiguity and not column.number_readings.has_unit.any()
