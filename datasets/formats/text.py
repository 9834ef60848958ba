"""Delimited text: its encoding, its separator and its quotes."""

import codecs
import csv
import io
import json
import lzma
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import pyarrow.csv

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.formats.blocks import Block, BlockReader, stretches
from fedpriv.datasets.formats.header import Row, by_names, filled, find_header, locate
from fedpriv.datasets.formats.rows import tabulate
from fedpriv.datasets.formats.source import (
    OR_WESTERN,
    SAMPLE_ROWS,
    SAVE_AS,
    SET_ENCODING,
    ReadOptions,
    Source,
    codec,
    is_valid,
    stray_notice,
)
from fedpriv.datasets.table import Table, assemble
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.values.majority import is_many
from fedpriv.datasets.wording import counted, shortened

# The first wins a tie: commas are common inside cells, and the others are not.
SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_GUESSED = "\t;|,"
_reader = partial(csv.reader, skipinitialspace=True)
_SAMPLE_BYTES = 2**20
_QUOTED_NAMES = re.compile(r'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]')  # as from R's write.table
_ACCENTS_ONLY = re.compile(r"[¡-ÿ]{4}[^\r\n]*")  # as Cyrillic or Greek looks in Windows-1252


def read_text(source: Source, options: ReadOptions) -> Table:
    dialect = options.dialect
    # The byte order mark or the first two characters tell UTF-8, UTF-16 and UTF-32 apart.
    encoding = dialect.encoding or json.detect_encoding(source.data).removesuffix("-sig").upper()
    if options.trained.encoding and not (dialect.encoding or is_valid(source.data, encoding)):
        fits = is_valid(source.data, codec(options.trained.encoding))
        encoding = options.trained.encoding if fits else encoding
    data = _as_utf8(source.data, codec(encoding))
    head = data[:_SAMPLE_BYTES].decode(errors="ignore")
    notices = _check_text(source, head, encoding, options)
    if notices and encoding == "UTF-8":
        encoding = "Windows-1252"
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
        separator = _separator_by_names(head, options)
    else:
        separator = max(_GUESSED, key=lambda mark: _fit(head, mark))
    plain = separator in ", " and not head.startswith('"')
    if options.strict and not dialect.line_breaks:
        rows = _separate_rows(source, data, head, separator, options, notices)
    else:
        rows = _rows(source, data, separator, options.sample_rows + (dialect.skip_rows or 0))
    columns, skipped = tabulate(rows, options, source.path, plain=plain)
    notices += skipped
    name = next((f"{name}s" for name, mark in SEPARATORS.items() if mark == separator), separator)
    if not dialect.separator and separator != ",":
        notices.append(f"Cells are separated by {name} (dataset.separator).")
    form = f"{encoding} text, separated by {name}"
    # Spreadsheets put commas between cells only where the decimal mark is a point.
    return assemble(columns, dialect, form, notices, decimal="point" if separator == "," else None)


def _as_utf8(data: bytes, encoding: str) -> bytes:
    if encoding == "utf-8" and is_valid(data, encoding):
        return data.removeprefix(codecs.BOM_UTF8)
    return data.decode(encoding, OR_WESTERN).removeprefix("\ufeff").encode(errors="replace")


@lru_cache(maxsize=3)  # every job of a sweep reads it
def read_clean(path: Path) -> Table:
    """Read one of our own compressed CSV files, which needs no guess and no check."""
    data = lzma.decompress(path.read_bytes())
    names = data[: data.index(b"\n")].decode().split(",")
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, "string"))
    cells = pyarrow.csv.read_csv(io.BytesIO(data), convert_options=as_text)
    columns = list(map(Column.from_text, names, cells.columns))
    return assemble(columns, Dialect(), "UTF-8 text, separated by commas")


def _check_text(source: Source, head: str, encoding: str, options: ReadOptions) -> list[str]:
    """Refuse what is no text, or is garbled throughout. Return a notice of any stray bytes."""
    lines = head.splitlines() or [""]
    shown = lines[0] if options.strict else head
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", shown)) > len(shown) / 100 + 2:
        raise FedprivError(f"{source.path} is not text, nor any table that fedpriv knows.", SAVE_AS)
    if is_valid(source.data, codec(encoding)):
        return []
    garbled = len(_ACCENTS_ONLY.findall(head))
    if is_many(garbled, len(lines)) or _ACCENTS_ONLY.search(lines[0]):
        raise FedprivError(f"{source.path} is neither {encoding} nor Windows-1252.", SET_ENCODING)
    named = bool(options.dialect.encoding)
    return [stray_notice(source.path, encoding, refuse=named and not options.strict)]


def _separator_by_names(head: str, options: ReadOptions) -> str:
    """Choose by how fully, how soon and in how many cells a separator gives the schema's names."""
    misfits, rows = {}, options.sample_rows
    for mark in reversed(_GUESSED):  # the commonest first
        header = by_names(_sample(head, mark, rows)[0], options)
        width = len(header.names)
        misfits[mark] = header.lacking, header.last, -width, width < 2 and mark != ","
        if not header.lacking:  # only as early a header can now be better
            rows = header.last + 1
    return min(_GUESSED, key=misfits.__getitem__)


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


def _unpadded(data: bytes, separator: str) -> bytes:
    """Remove the padding after closing quotes, which the csv module refuses."""
    if b'"' not in data or b'" ' not in data:  # one byte is searched for much faster than two
        return data
    return re.sub(rb'" +(?=%s|[\r\n]|\Z)' % re.escape(separator.encode()), b'"', data)


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _separate_rows(
    source: Source, data: bytes, head: str, separator: str, options: ReadOptions, notices: list[str]
) -> Iterator[Row | Block]:
    """Yield the rows of a strict read, in which no quote reaches from one record into another.

    Those after the sample, in which the header is searched for, may come in blocks.
    """
    header = locate(_sample(head, separator, options.sample_rows)[0], options, source.path)
    data = _unpadded(data, separator)
    above = _reader(_lines(data), delimiter=separator)
    with suppress(csv.Error):
        yield from islice(above, header.start)
    start = sum(len(line.encode()) for line in islice(_lines(data), above.line_num))
    reader = LineReader(separator, header.named, len(header.names))
    yield from reader.read(stretches(data, start), singly=options.sample_rows)
    if broken := reader.broken:
        cause = (
            f'{source.path} has {counted(len(broken))} with a quote (") that is not closed at the '
            f"end of its cell, or a cell of over {csv.field_size_limit():,} characters, such as "
            f"{shortened(broken[0])!r}."
        )
        fix = "Mend the quotes. If those cells hold line breaks, add dataset.line_breaks=true."
        if is_many(len(broken), max(data.count(b"\n"), data.count(b"\r"))):
            raise FedprivError(cause, fix)
        notices.append(f"Warning: {cause} {fix}")


def _rows(source: Source, data: bytes, separator: str, singly: int) -> Iterator[Row | Block]:
    """Yield the rows of an ordinary read: at least the first `singly` one by one."""
    texts, waiting = stretches(_unpadded(data, separator), 0), deque[str]()

    def lines() -> Iterator[str]:
        while waiting:
            yield waiting.popleft()
        for text in texts:  # a quoted cell runs on into the next stretch
            waiting.extend(_lines(text))
            while waiting:
                yield waiting.popleft()

    done, width, blocks = 0, 1, None
    try:
        for text in texts:
            if done >= singly:
                blocks = blocks or BlockReader(separator, width)
                if (block := blocks.read(text)) is not None:
                    done += len(block)
                    yield block
                    continue
            waiting.extend(_lines(text))
            reader = _reader(lines(), delimiter=separator, strict=True)
            while waiting:
                row = next(reader)
                done, width = done + 1, len(row) or width
                yield row
    except csv.Error as error:
        raise FedprivError(
            f'Row {done + 1:,} of {source.path} has a quote (") that is not closed at the end of '
            f"its cell, or a cell of over {csv.field_size_limit():,} characters.",
            "Mend that row. If it is the last, the file may be cut short: export it again.",
        ) from error


@dataclass
class LineReader:
    """From lines of text to rows, such that a stray quote in one row cannot swallow others.

    A line that is a whole row by itself is always a row. A quoted cell may run on over line breaks,
    but only through lines that are no rows, and that could not begin one.
    """

    separator: str
    least: int  # a row has so many cells or more, and nothing in those after the first `width`
    width: int
    broken: list[str] = field(default_factory=list)  # the first line of each text that is no row
    begun: list[str] = field(default_factory=list)  # the lines of a row whose quote is still open

    def read(self, texts: Iterable[bytes], singly: int) -> Iterator[Row | Block]:
        """Yield the rows of all the texts: at least the first `singly` one by one."""
        blocks = BlockReader(self.separator, self.width)
        for text in texts:
            block = blocks.read(text) if singly <= 0 else None
            if block is None:
                for row in self._rows(_lines(text)):
                    singly -= 1
                    yield row
                continue
            if self.begun:
                yield self._give_up(self.begun)
            yield block
        if self.begun:
            yield self._give_up(self.begun)

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Yield the rows. Text that makes no row comes as one cell, and so has the wrong length."""
        begun = self.begun
        for line in lines:
            row = self._parse(line)
            opens = row is None and self._opens(line)
            if begun and (opens or self._is_whole(row)):
                yield self._give_up(begun)
            if not begun and not opens:
                yield self._give_up([line]) if row is None else row
                continue
            begun.append(line)
            if not opens and line.count('"') % 2:
                joined = self._parse("".join(begun))
                yield self._give_up(begun) if joined is None else joined
                begun.clear()

    def _parse(self, text: str) -> Row | None:
        try:
            return next(_reader([text], delimiter=self.separator, strict=True))
        except csv.Error:
            return None

    def _opens(self, line: str) -> bool:
        """Whether a line ends within a quoted cell. One that starts with `",` closes a cell."""
        closes = line.startswith('"') and line[1:2] in ("", "\r", "\n", self.separator)
        return line.count('"') % 2 == 1 and not closes and self._parse(f'{line}"') is not None

    def _is_whole(self, row: Row | None) -> bool:
        return row is not None and len(row) >= self.least and not filled(row[self.width :])

    def _give_up(self, begun: list[str]) -> Row:
        self.broken.append(begun[0].strip())
        begun.clear()
        return [self.broken[-1]]
