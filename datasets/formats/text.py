"""Delimited text: its encoding, its separator and its quotes."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.formats.header import SAMPLE_ROWS, Row, by_names, find_header
from fedpriv.datasets.formats.rows import tabulate
from fedpriv.datasets.formats.source import (
    SAVE_AS,
    SET_ENCODING,
    WESTERN,
    Request,
    Source,
    codec,
    decode_leniently,
    stray_notice,
)
from fedpriv.datasets.table import Table, assemble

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
_SAMPLE_BYTES = 2**20
_QUOTED_NAMES = re.compile(r'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]')  # as from R's write.table


def read_text(source: Source, request: Request) -> Table:
    dialect = request.dialect
    # Of a strict read's file, only the first line is surely no record.
    seen = replace(source, data=_first_line(source.data)) if request.strict else source
    encoding = dialect.encoding or _guess_encoding(seen)
    data, strays = _as_utf8(source, encoding, request.strict)
    head = data[:_SAMPLE_BYTES].decode(errors="ignore")
    shown = head.splitlines()[0] if request.strict and head else head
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
    else:
        separator = _separator_by_names(head, request) if request.strict else _guess_separator(head)
    plain = separator in ", " and not head.startswith('"')
    columns, notices = tabulate(_rows(source, data, separator), request, source.path, plain=plain)
    notices += strays
    name = next((f"{name}s" for name, mark in SEPARATORS.items() if mark == separator), separator)
    if not dialect.encoding and encoding == WESTERN:
        notices.append("The file is not UTF-8, so it is read as Windows-1252 (dataset.encoding).")
    if not dialect.separator and separator != ",":
        notices.append(f"Cells are separated by {name} (dataset.separator).")
    form = f"{encoding} text, separated by {name}"
    # Spreadsheets put commas between cells only where the decimal mark is a point.
    return assemble(columns, dialect, form, notices, decimal="point" if separator == "," else None)


def _guess_encoding(source: Source) -> str:
    data, head = source.data, source.data[:4096]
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


def _first_line(data: bytes) -> bytes:
    return re.split(rb"(?<=[^\r\n\0])\0*[\r\n]", data[:_SAMPLE_BYTES], maxsplit=1)[0]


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
        raise FedprivError(
            f"dataset.encoding cannot be {encoding!r}.", "Give a name such as utf-8 or cp1250."
        ) from error


def _not_text(source: Source) -> FedprivError:
    return FedprivError(f"{source.path} is not text, nor any table that fedpriv knows.", SAVE_AS)


def _guess_separator(head: str) -> str:
    return max(_GUESSED, key=lambda separator: _fit(head, separator))


def _separator_by_names(head: str, request: Request) -> str:
    """The one under which the schema's columns are named soonest, and in most cells."""

    def misfit(separator: str) -> tuple[int, int, int, bool]:
        rows: list[Row] = []
        with suppress(csv.Error):
            lines = _reader(io.StringIO(head, newline=""), separator)
            rows.extend(islice(lines, SAMPLE_ROWS + (request.dialect.header_row or 0)))
        header = by_names(rows, request)
        return (
            header.lacking,
            header.last,
            -len(header.names),
            len(header.names) < 2 and separator != ",",
        )

    return min(_GUESSED, key=misfit)


def _fit(head: str, separator: str) -> tuple[bool, float, int]:
    """Whether the header splits cleanly, then how steady the rows' lengths are below it."""
    rows: list[Row] = []
    try:
        rows.extend(islice(_reader(io.StringIO(head, newline=""), separator), SAMPLE_ROWS))
    except csv.Error:
        rows = rows[:-1]
    rows = [row for row in rows if "".join(row).strip()]
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if lengths.total() <= len(rows) / 3:
        return False, 0, separator == ","
    usual, count = lengths.most_common(1)[0]
    body = rows[find_header(rows) :]
    others = sum("".join(body[0]).count(mark) for mark in _GUESSED if mark != separator)
    return others < len(body[0]), sum(len(row) == usual for row in body) / len(body), count


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[Row]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(source: Source, data: bytes, separator: str) -> Iterator[Row]:
    if b'" ' in data:  # padding after a closing quote, which a strict reader refuses
        data = re.sub(rb'" +(?=%s|[\r\n]|\Z)' % re.escape(separator.encode()), b'"', data)
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    done = 0
    try:
        for done, row in enumerate(_reader(lines, separator, strict=True), start=1):  # noqa: B007
            yield row
    except csv.Error as error:
        raise FedprivError(
            f'Row {done + 1:,} of {source.path} has a quote (") that is not closed at the end of '
            f"its cell, or a cell of over {csv.field_size_limit():,} characters.",
            "Mend that row. If it is the last, the file may be cut short: export it again.",
        ) from error
