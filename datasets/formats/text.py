"""Delimited text: its encoding, its separator and its quotes."""

import codecs
import csv
import io
import lzma
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow.csv

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.formats.header import Row, by_names, find_header
from fedpriv.datasets.formats.rows import tabulate
from fedpriv.datasets.formats.source import SAMPLE_ROWS, SAVE_AS, ReadOptions, Source
from fedpriv.datasets.table import Table, assemble
from fedpriv.datasets.values.column import Column

WESTERN = "Windows-1252"
SET_ENCODING = "Save it as UTF-8, or name its encoding, as in dataset.encoding=cp1251."
_STRAYS = {0xDC00 + byte: bytes([byte]).decode(WESTERN, "replace") for byte in range(128, 256)}
# The first wins a tie: commas are common inside cells, and the others are not.
SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_GUESSED = "\t;|,"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}
_reader = partial(csv.reader, skipinitialspace=True)
_SAMPLE_BYTES = 2**20
_QUOTED_NAMES = re.compile(r'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]')  # as from R's write.table


def read_text(source: Source, options: ReadOptions) -> Table:
    dialect = options.dialect
    encoding = dialect.encoding or _guess_encoding(source, options.strict)
    data, strays = _as_utf8(source, encoding, options.strict)
    head = data[:_SAMPLE_BYTES].decode(errors="ignore")
    shown = head.splitlines()[0] if options.strict and head else head
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", shown)) > len(shown) / 100 + 2:
        raise _not_text(source)
    declared = re.match(r'(?i)"?sep=([^\r\n"])"?[,;\t]*(?=[\r\n])', head)
    if declared:  # its line stays, empty, so that rows keep their numbers
        data, head = data[len(declared[0].encode()) :], head[declared.end() :]
    if dialect.separator:
        separator = SEPARATORS[dialect.separator]
    elif declared:
        separator = declared[1]
    elif _QUOTED_NAMES.match(head):
        separator = " "
    elif options.strict:
        separator = min(_GUESSED, key=lambda mark: _misfit(head, mark, options))
    else:
        separator = max(_GUESSED, key=lambda mark: _fit(head, mark))
    plain = separator in ", " and not head.startswith('"')
    columns, notices = tabulate(_rows(source, data, separator), options, source.path, plain=plain)
    notices += strays
    name = next((f"{name}s" for name, mark in SEPARATORS.items() if mark == separator), separator)
    if not dialect.encoding and encoding == WESTERN:
        notices.append("The file is not UTF-8, so it is read as Windows-1252 (dataset.encoding).")
    if not dialect.separator and separator != ",":
        notices.append(f"Cells are separated by {name} (dataset.separator).")
    form = f"{encoding} text, separated by {name}"
    # Spreadsheets put commas between cells only where the decimal mark is a point.
    return assemble(columns, dialect, form, notices, decimal="point" if separator == "," else None)


def read_clean(path: Path) -> Table:
    """Read one of our own compressed CSV files, which needs no guess and no check."""
    data = lzma.decompress(path.read_bytes())
    names = data[: data.index(b"\n")].decode().split(",")
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, "string"))
    cells = pyarrow.csv.read_csv(io.BytesIO(data), convert_options=as_text)
    columns = list(map(Column.from_text, names, cells.columns))
    return assemble(columns, Dialect(), "UTF-8 text, separated by commas")


def _guess_encoding(source: Source, strict: bool) -> str:
    """Return a Unicode encoding or Windows-1252. Detection libraries garble short tables."""
    data = source.data
    if strict:  # only the first line is surely no record
        data = re.split(rb"(?<=[^\r\n\0])\0*[\r\n]", data[:_SAMPLE_BYTES], maxsplit=1)[0]
    head = data[:4096]
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 20 and min(even, odd) < max(even, odd) / 10:
        return "UTF-16-BE" if even > odd else "UTF-16-LE"
    if data.isascii():
        return "UTF-8"
    as_utf8 = data.decode(errors="replace")
    broken = as_utf8.count("\ufffd") - data.count("\ufffd".encode())
    beyond_ascii = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    if broken <= beyond_ascii / 2:  # the rest is damage, which decoding will point at
        return "UTF-8"
    if re.search(rb"[\x00-\x08]", head):
        raise _not_text(source)
    # Western languages have accents here and there, not whole words of them.
    runs = re.findall(rb"[\x80-\xff]+", data[:_SAMPLE_BYTES])
    if sum(len(run) > 3 for run in runs) > len(runs) / 4:
        raise FedprivError(f"{source.path} is neither UTF-8 nor Windows-1252.", SET_ENCODING)
    return WESTERN


def _as_utf8(source: Source, encoding: str, strict: bool) -> tuple[bytes, list[str]]:
    """The text as UTF-8, and a notice if a strict read had to pass over stray bytes."""
    try:
        if encoding == "UTF-8" and source.data.isascii():
            return source.data, []
        return source.data.decode(codec(encoding)).removeprefix("\ufeff").encode(), []
    except UnicodeDecodeError as error:
        if strict:
            text = decode_leniently(source.data, codec(encoding))
            return text.removeprefix("\ufeff").encode(), [stray_notice(encoding)]
        line = source.data.count(b"\n", 0, error.start) + 1
        raise FedprivError(
            f"Line {line:,} of {source.path} is not {encoding} text: the file is cut short there, "
            "or in another encoding.",
            SET_ENCODING,
        ) from error
    except UnicodeError as error:
        raise _no_encoding(encoding) from error


def codec(name: str) -> str:
    """Return Python's name for an encoding. Files declare theirs as iconv does: WINDOWS-874."""
    for spelling in (name, re.sub(r"(?i)^windows", "cp", name).replace("-", "")):
        with suppress(LookupError, ValueError):
            b"\0\0\0\0".decode(spelling, "replace")
            return codecs.lookup(spelling).name
    raise _no_encoding(name)


def _no_encoding(name: str) -> FedprivError:
    fix = "Give a name such as utf-8 or cp1250."
    return FedprivError(f"dataset.encoding cannot be {name!r}.", fix)


def decode_leniently(data: bytes, encoding: str) -> str:
    """The text. A byte that is not UTF-8 is Windows-1252; in other encodings it becomes U+FFFD."""
    if codec(encoding) == "utf-8":
        return data.decode("utf-8", "surrogateescape").translate(_STRAYS)
    return data.decode(encoding, "replace")


def stray_notice(encoding: str) -> str:
    instead = WESTERN if codec(encoding) == "utf-8" else "\ufffd"
    return (
        f"Warning: some of the text is not {encoding}, and those bytes are read as {instead}. "
        "If that is wrong, name the encoding, as in dataset.encoding=cp1251."
    )


def _not_text(source: Source) -> FedprivError:
    return FedprivError(f"{source.path} is not text, nor any table that fedpriv knows.", SAVE_AS)


def _misfit(head: str, separator: str, options: ReadOptions) -> tuple[int, int, int, bool]:
    """Rank a separator by how fully, how soon and in how many cells it gives the schema's names."""
    header = by_names(_sample(head, separator, options.sample_rows)[0], options)
    width = len(header.names)
    return header.lacking, header.last, -width, width < 2 and separator != ","


def _fit(head: str, separator: str) -> tuple[bool, float, int]:
    """Whether the header splits cleanly, then how steady the rows' lengths are below it."""
    rows, whole = _sample(head, separator, SAMPLE_ROWS)
    rows = [row for row in (rows if whole else rows[:-1]) if "".join(row).strip()]
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if lengths.total() <= len(rows) / 3:
        return False, 0, separator == ","
    usual, count = lengths.most_common(1)[0]
    body = rows[find_header(rows) :]
    others = sum("".join(body[0]).count(mark) for mark in _GUESSED if mark != separator)
    return others < len(body[0]), sum(len(row) == usual for row in body) / len(body), count


def _sample(head: str, separator: str, most: int) -> tuple[list[Row], bool]:
    """Return the first rows, and whether they were read without an error."""
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(islice(_reader(io.StringIO(head, newline=""), delimiter=separator), most))
        return rows, True
    return rows, False


def _rows(source: Source, data: bytes, separator: str) -> Iterator[Row]:
    if b'" ' in data:  # padding after a closing quote, which a strict reader refuses
        data = re.sub(rb'" +(?=%s|[\r\n]|\Z)' % re.escape(separator.encode()), b'"', data)
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    done = 0
    try:
        for row in _reader(lines, delimiter=separator, strict=True):
            done += 1
            yield row
    except csv.Error as error:
        raise FedprivError(
            f'Row {done + 1:,} of {source.path} has a quote (") that is not closed at the end of '
            f"its cell, or a cell of over {csv.field_size_limit():,} characters.",
            "Mend that row. If it is the last, the file may be cut short: export it again.",
        ) from error
