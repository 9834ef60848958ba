"""A study's tables as CSV files, and as one Excel workbook. No user's text becomes a formula."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from fedpriv.core import files
from fedpriv.core.console import printable, unfenced
from fedpriv.report.study.cells import LOST, Cells
from fedpriv.report.toolkit.table import ReportTable

MEANINGS = {
    "figure": "The figure to print. Counts are whole, not negative, and add up.",
    "estimate": "The figure to analyse. Counts and totals are unbiased, and so at times below 0.",
    "low": "The lower end of the 95% interval.",
    "high": "Its upper end.",
    "lost": f"“yes” where the figure {LOST}. Do not quote such a figure.",
}
_MOST_IN_A_SHEET = 50_000  # rows: writing more takes minutes, and the CSV file has them all
_NOT_IN_XML = re.compile(r"[\ud800-\udfff\ufffe\uffff]")
_NARROWEST, _WIDEST = 12, 60  # a column, in characters

Row = Sequence[object]


def write_csv(path: Path, cells: Cells) -> None:
    files.write_csv(path, _header(cells), _rows(cells))


def workbook(
    title: str, facts: Sequence[tuple[str, str]], tables: Sequence[Cells], spent: ReportTable
) -> bytes:
    """Return a sheet with the contents and `facts`, one for each table, and one for `spent`."""
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    book.properties.creator = "fedpriv"
    contents: list[Row] = [[cells.label, cells.title] for cells in tables]
    contents += [[], *facts, [], *([f"Column “{key}”", text] for key, text in MEANINGS.items())]
    _Sheet(book, "Contents", [22, 110]).write([title], [], contents, wrapped=True)
    for cells in tables:
        notes = [f"{cells.label}: {cells.title}", *cells.notes]
        if cells.lost.any():
            notes.append(f"A figure in grey italics, with “yes” under “lost”, {LOST}.")
        if cells.lost.size > _MOST_IN_A_SHEET:
            notes.append(
                f"These are the first {_MOST_IN_A_SHEET:,} rows of tables/{cells.name}.csv."
            )
        widths = [max(map(len, (each.name, *each.labels))) + 2 for each in cells.columns]
        widths = [min(max(each, _NARROWEST), _WIDEST) for each in widths] + [16] * len(MEANINGS)
        sheet = _Sheet(book, cells.label, widths, _excel_format(cells))
        sheet.write(notes, _header(cells), list(islice(_rows(cells), _MOST_IN_A_SHEET)))
    columns, rows = spent.shown()
    _Sheet(book, "Privacy", [_WIDEST, 16, 16, 40]).write(
        [spent.title, spent.note],
        [str(column.heading) for column in columns],
        [[text for text, _ in row] for row in rows],
    )
    book.save(content := io.BytesIO())
    return content.getvalue()


def _header(cells: Cells) -> list[str]:
    """A column of the data that is named like one of ours gives way."""
    names = [printable(name) for name in cells.figures.by]
    return [f"{name} (column)" if name in MEANINGS else name for name in names] + [*MEANINGS]


def _rows(cells: Cells) -> Iterator[Row]:
    labels = [list(map(printable, column.stored)) for column in cells.columns]
    arrays = (cells.printed, cells.estimate, cells.low, cells.high, cells.lost)
    values = zip(*(each.ravel().tolist() for each in arrays), strict=True)
    for place, (*figures, lost) in zip(cells.places(), values, strict=True):
        names = (own[at] for own, at in zip(labels, place, strict=True))
        yield [*names, *map(_number, figures), "yes" if lost else "no"]


def _number(value: float) -> float | None:
    """Twelve digits are more than any figure deserves, and hide a float's last ones."""
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else float(f"{value:.12g}")


def _excel_format(cells: Cells) -> str:
    """Return the format that shows a number as the page does."""
    return "#,##" + cells.text(0)


class _Sheet:
    def __init__(self, book: Any, name: str, widths: Sequence[int], numbers: str = "General"):
        from openpyxl.styles import Alignment, Font
        from openpyxl.utils import get_column_letter

        self._sheet, self._numbers = book.create_sheet(name), numbers
        self._bold, self._lost = Font(bold=True), Font(italic=True, color="6B7480")
        self._wrapped = Alignment(wrap_text=True, vertical="top")
        for number, width in enumerate(widths, 1):
            self._sheet.column_dimensions[get_column_letter(number)].width = width

    def write(
        self, notes: Sequence[str], header: Row, rows: Sequence[Row], wrapped: bool = False
    ) -> None:
        """Write a title and its notes, an empty line, and the table."""
        if header:
            self._sheet.freeze_panes = f"A{len(notes) + 3}"
        self._append(notes[:1], font=self._bold)
        for line in (*([note] for note in notes[1:]), []):
            self._append(line)
        if header:
            self._append(header, font=self._bold)
        for row in rows:
            look = {"alignment": self._wrapped} if wrapped else {}
            is_lost = bool(header) and header[-1] == "lost" and row[-1] == "yes"
            self._append(row, **({"font": self._lost} if is_lost else look))

    def _append(self, row: Row, **look: object) -> None:
        from openpyxl.cell import WriteOnlyCell

        line = []
        for value in row:
            if isinstance(value, str):
                cell = WriteOnlyCell(self._sheet, _NOT_IN_XML.sub(" ", unfenced(printable(value))))
                cell.data_type = "s"  # or text that starts with = would be a formula
                if files.inert_cell(cell.value) != cell.value:
                    cell.quotePrefix = True  # and it stays text when it is edited
            else:
                cell = WriteOnlyCell(self._sheet, value)
                cell.number_format = self._numbers
            for key, style in look.items():
                setattr(cell, key, style)
            line.append(cell)
        self._sheet.append(line)
