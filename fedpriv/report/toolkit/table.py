"""A table of results. The terminal, the CSV file and the page all show this one value."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedpriv.core import files
from fedpriv.core.console import printable, unfenced
from fedpriv.core.result import Estimate, Result


@dataclass(frozen=True)
class Mark:
    """A word in place of a figure. The CSV file has `value` there, and the word under "note"."""

    word: str
    value: float | None = None


@dataclass(frozen=True)
class Worded:
    """A figure and its interval that are text already. It is for the page alone."""

    figure: str
    interval: str


NOT_TESTED = "not tested"
HIDDEN = Mark("hidden")
REFUTED_EPSILON, REFUTED_LIMIT = Mark("refuted", math.inf), Mark("refuted", 1.0)


@dataclass(frozen=True)
class TableColumn:
    key: str  # its header in the CSV file
    heading: str | None  # None keeps it to the CSV file
    show: Callable[[Any], str] = str
    missing: str = "–"  # shown for None
    brief: bool = True  # False leaves it off the terminal

    @property
    def is_text(self) -> bool:
        return self.show is str

    def text(self, cell: object) -> tuple[str, str]:
        """The cell as people read it, and its interval."""
        if cell is None:
            return self.missing, ""
        if isinstance(cell, str):
            return cell, ""
        if isinstance(cell, Mark):
            return cell.word, ""
        if isinstance(cell, Worded):
            return cell.figure, cell.interval
        if not isinstance(cell, Estimate):
            return self.show(cell), ""
        if cell.low is None or cell.high is None or cell.low == cell.high:
            return self.show(cell.value), ""
        dash = " to " if cell.low < 0 else "–"
        return self.show(cell.value), f"{self.show(cell.low)}{dash}{self.show(cell.high)}"


@dataclass(frozen=True)
class ReportTable:
    name: str  # of its file; never the user's text
    title: str
    columns: Sequence[TableColumn]
    rows: Sequence[Sequence[object]]
    note: str = ""
    dense: bool = False  # True leaves the intervals off the terminal
    has_total: bool = False  # whether the first row is of all the others together

    @property
    def is_long(self) -> bool:
        return len(self.rows) > 40

    def shown(self, brief: bool = False) -> tuple[list[TableColumn], list[list[tuple[str, str]]]]:
        """The columns that people see, and their cells as text."""
        kept = [
            (position, column)
            for position, column in enumerate(self.columns)
            if column.heading is not None and (column.brief or not brief)
        ]
        cells = [[column.text(row[position]) for position, column in kept] for row in self.rows]
        return [column for _, column in kept], cells

    def write_csv(self, folder: Path) -> Path:
        path = folder / "tables" / f"{self.name}.csv"
        files.write_atomically(path, self.as_csv().encode())
        return path

    def as_csv(self) -> str:
        """Return the figures unrounded. An interval gets two columns of its own."""
        header: list[str] = []
        lines: list[list[object]] = [[] for _ in self.rows]
        for position, column in enumerate(self.columns):
            cells = [_stored(row[position]) for row in self.rows]
            ranged = any(isinstance(cell, Estimate) and cell.low is not None for cell in cells)
            ends = ("", "_low", "_high") if ranged else ("",)
            header += [column.key + end for end in ends]
            for line, cell in zip(lines, cells, strict=True):
                line += (cell if isinstance(cell, Estimate) else (cell, None, None))[: len(ends)]
        marks = [sorted({c.word for c in row if isinstance(c, Mark)}) for row in self.rows]
        if any(marks):
            header.append("note")
            lines = [[*line, " ".join(words)] for line, words in zip(lines, marks, strict=True)]
        return files.csv_text(header, lines)


def row_of(result: Result, columns: Sequence[TableColumn], **others: object) -> list[object]:
    """Return for each column the result's field of that key, with its interval if it has one.

    `others` gives the cells that are no such field.
    """
    row = []
    for key in (column.key.replace(".", "") for column in columns):  # no field's name has a dot
        cell: Any = others[key] if key in others else getattr(result, key)
        interval = getattr(result, f"{key}_interval", None)
        row.append(Estimate(cell, *interval) if interval else cell)
    return row


def _stored(cell: object) -> object:
    if isinstance(cell, str):
        return unfenced(printable(cell))
    return cell.value if isinstance(cell, Mark) else cell
