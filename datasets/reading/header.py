"""Telling a table's header from the titles above it and the records below it."""

import re
from collections.abc import Sequence

from fedpriv.datasets.reading.column import MISSING_SPELLINGS, STORED
from fedpriv.datasets.schema import fold

Row = list[str]
SAMPLE_ROWS = 200
_LONGEST_PREAMBLE = 30
UNSAVED = "UNCALCULATED"  # stands for a spreadsheet's formula without a saved value
FIGURE = rf"{UNSAVED}|[-+(]?[$€£]? ?\d[\d.,:/' -]*[%)€]?"
_FIGURE = re.compile(rf"{STORED}.*|{FIGURE}")
_IMPORT_ID = re.compile(r"""\{["']ImportId["']""")  # Qualtrics' third row


def filled(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip().strip("\x00\x1a")]


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return bool(_FIGURE.fullmatch(cell.strip()))


def find_header(rows: Sequence[Row]) -> int:
    """The first row that spans the table, unless a fuller row of names stands below it."""
    sizes = [len(filled(row)) for row in rows]
    usual = sorted(size for size in sizes if size) or [0]
    span = usual[len(usual) * 3 // 4]
    first = next((i for i, size in enumerate(sizes) if size > span / 2), 0)
    most = len(set(filled(rows[first])))
    for i in range(first + 1, min(first + _LONGEST_PREAMBLE, len(rows) - 1)):
        row, names, after_gap = rows[i], len(set(filled(rows[i]))), not sizes[i - 1]
        if (names > most or (after_gap and names == most)) and not any(map(is_figure, row)):
            over_figures = any(map(is_word, _over_figures(row, rows[i + 1 :])))
            if over_figures or (names > most and (after_gap or most == 1)):
                return first if filled(row) == filled(rows[first]) else i
        most = max(most, names)
    return first


def looks_like_a_record(row: Row, below: Sequence[Row]) -> bool:
    """True of the first row of a file that has no header."""
    over_figures = [cell for cell in _over_figures(row, below) if cell.strip()]
    if not over_figures or not all(map(is_figure, over_figures)):
        return False
    names = [cell.strip().removeprefix(STORED) for cell in over_figures]
    years = all(re.fullmatch(r"(19|20)\d\d", name) for name in names)
    numbered = len(names) > 2 and names == [str(i) for i in range(len(names))]
    recurs = any(
        cell.strip() and other[i : i + 1] == [cell] and other != row
        for i, cell in enumerate(row)
        if not is_figure(cell)
        for other in below
    )
    return recurs or not (years or numbered)


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """True of a row that has words above the figures, and nothing elsewhere; or only dashes."""
    if len(row) > 1 and re.fullmatch(r"[-–—= ]+", "".join(filled(row))):
        return True
    words = [cell for cell in filled(row) if is_word(cell)]
    over_figures = [cell for cell in _over_figures(row, below) if is_word(cell)]
    no_figures = not any(map(is_figure, row))
    return no_figures and bool(words) and words == over_figures and len(row) > 1


def is_captions(row: Row, names: Row, below: Sequence[Row]) -> bool:
    """True of a row of questions or labels: it has nothing that the records below it have."""
    cells = filled(row)
    if cells and all(_IMPORT_ID.match(cell) for cell in cells):
        return True
    if len(cells) <= len(filled(names)) / 2 or len(set(cells)) < 2:
        return False
    records = [other for other in below if filled(other)]
    typed, few_valued, asks = 0, 0, False
    for i, (name, cell) in enumerate(zip(names, row, strict=False)):
        if not cell.strip():
            continue
        if fold(cell.removeprefix(STORED)).replace(" ", "") == fold(name).replace(" ", ""):
            continue
        column = filled([other[i] for other in records if i < len(other)])
        if not is_word(cell) or cell in column:
            return False
        if mostly_figures(records[:20], i):
            typed += 1
        elif column and len(set(column)) <= len(column) / 4:
            few_valued += 1
            asks |= cell.rstrip().endswith("?")
    return typed + few_valued >= (2 if typed or asks else 4) or bool(typed and "?" in "".join(row))


def mostly_figures(rows: Sequence[Row], i: int) -> bool:
    column = [row[i] for row in rows if i < len(row)]
    return sum(map(is_figure, column)) > 2 * sum(map(is_word, column))


def is_word(cell: str) -> bool:
    return not is_figure(cell) and fold(cell) not in ("", *MISSING_SPELLINGS)


def _over_figures(row: Row, below: Sequence[Row]) -> list[str]:
    """The row's cells in those columns that hold mostly figures."""
    records = [other for other in below if other != row][:20]
    return [cell for i, cell in enumerate(row) if mostly_figures(records, i)]
