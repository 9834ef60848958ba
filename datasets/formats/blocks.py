"""Stretches of text in which every line is one whole row. Arrow reads those far faster than Python.

A stretch is read here only if the csv module would give the same cells, line by line. So an odd
row changes how fast its neighbours are read, and never what they hold.
"""

import codecs
import csv
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

Block: TypeAlias = Any  # an Arrow table, whose columns are text or `CODED`
CODED = pa.dictionary(pa.int32(), pa.string())

# Stretches start short, since the first rows are read one by one, and double up to the longest.
FIRST_BYTES, LONGEST_BYTES = 2**15, 2**21
_FEW_CELLS = 2_000
_SEPARATORS = ",;|\t"
_LINE_END = re.compile(rb"\r\n?|\n")


def stretches(data: bytes, start: int) -> Iterator[bytes]:
    """Yield the data from `start` on, in pieces that end where a line does."""
    size = FIRST_BYTES
    while start < len(data):
        line_end = _LINE_END.search(data, start + size)
        stop = line_end.end() if line_end else len(data)
        yield data[start:stop]
        start, size = stop, min(2 * size, LONGEST_BYTES)


class BlockReader:
    def __init__(self, separator: str, width: int) -> None:
        self._separator = separator
        self._types = {str(number): CODED for number in range(width)}

    def read(self, text: bytes) -> Block | None:
        """Return the cells of UTF-8 text if each line plainly has them all, and else None."""
        if self._separator not in _SEPARATORS or text.startswith(codecs.BOM_UTF8):
            return None
        if b'"' in text and not _has_plain_quotes(text, self._separator):
            return None
        names = list(self._types)
        try:
            block = arrow_csv.read_csv(
                pa.BufferReader(text),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text)),
                arrow_csv.ParseOptions(delimiter=self._separator),
                arrow_csv.ConvertOptions(column_types=self._types, check_utf8=False),
            )
        except pa.ArrowInvalid:  # a line has more cells, or fewer
            return None
        if len(block) != _count_lines(text):  # Arrow has skipped empty lines
            return None
        for name in names:
            for chunk in block[name].chunks:
                cells = chunk.dictionary if chunk.type == CODED else chunk
                if _has_odd_cells(cells):
                    return None
                if len(cells) > max(len(block) / 2, _FEW_CELLS):  # codes would save nothing
                    self._types[name] = pa.string()
        return block


def _has_plain_quotes(text: bytes, separator: str) -> bool:
    """Whether quotes stand only around whole cells, or doubled in those, and within one line."""
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{separator}\r\n]*)'
    plain = rf"\A{cell}(?:[{separator}\r\n]{cell})*\z"
    return bool(pc.match_substring_regex(pa.scalar(text, pa.binary()), plain).as_py())


def _count_lines(text: bytes) -> int:
    ends = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))  # quicker than count
    if b"\r" in text:
        ends += text.count(b"\r") - text.count(b"\r\n")
    return ends if text.endswith((b"\n", b"\r")) else ends + 1


def _has_odd_cells(cells: Any) -> bool:
    """The csv module skips the spaces before a cell, and refuses a very long one."""
    longest = pc.max(pc.binary_length(cells)).as_py() or 0
    return longest >= csv.field_size_limit() or bool(pc.any(pc.starts_with(cells, " ")).as_py())
