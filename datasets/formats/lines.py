"""From lines of text to rows, such that a stray quote in one row cannot swallow others.

A line that is a whole row by itself is always a row. A quoted cell may run on over line breaks,
but only through lines that are no rows, and that could not begin one.
"""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fedpriv.datasets.formats.header import Row, filled


@dataclass
class LineReader:
    separator: str
    least: int  # a row has so many cells or more, and nothing in those after the first `width`
    width: int
    broken: list[str] = field(default_factory=list)  # the first line of each text that is no row

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Yield the rows. Text that makes no row comes as one cell, and so has the wrong length."""
        begun: list[str] = []  # the lines of a row whose quoted cell is still open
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
        if begun:
            yield self._give_up(begun)

    def _parse(self, text: str) -> Row | None:
        reader = csv.reader([text], delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            return next(reader)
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
