"""Excel workbooks, new and old, and the sheet that holds the table."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from typing import Any

import pyarrow.compute as pc

from fedpriv.core.errors import FedprivError
from fedpriv.datasets import limits
from fedpriv.datasets.formats.frames import cell_text
from fedpriv.datasets.formats.header import (
    UNSAVED,
    Merged,
    Row,
    by_names,
    filled,
    find_header,
    is_figure,
)
from fedpriv.datasets.formats.rows import tabulate
from fedpriv.datasets.formats.source import ReadOptions, Source
from fedpriv.datasets.schema import fold
from fedpriv.datasets.table import Table, assemble
from fedpriv.datasets.values.cells import among, substitute
from fedpriv.datasets.values.column import STORED, Column
from fedpriv.datasets.values.majority import is_many
from fedpriv.datasets.wording import listed

_COMPARED_ROWS = 1_000
_ZEROS = re.compile("00+")
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # in a number format
# Strict Open XML differs from the usual kind in these names, and writes dates as openpyxl can read.
_STRICT_NAMES = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
_USUAL_NAMES = rb"http://schemas.openxmlformats.org/\1/2006/"
_RECALCULATE = "Open the workbook in Excel or LibreOffice, and save it again."
# openpyxl's streaming reader shows neither merged cells nor which values come from formulas.
_MERGED = re.compile(rb"""mergeCell\s[^<>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)["'][^<>]*>""")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\s([^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[\w:]+>)\s*"
    rb"(?:<(?:\w+:)?(?:v|is)\b[^<>]*>([^<]*))?"
)


@dataclass(frozen=True)
class _Sheet:
    cells: Callable[[], Iterator[Row]]
    merged: Merged
    notices: list[str] = field(default_factory=list)

    def rows(self) -> Iterator[Row]:
        """The rows, in which a merged cell holds for each that has anything else in it."""
        starts = defaultdict(list)
        for rows, columns in self.merged:
            starts[rows.start].append((columns.start, rows.stop))
        held: dict[int, tuple[str, int]] = {}
        for at, row in enumerate(self.cells()):
            held = {i: cell for i, cell in held.items() if at < cell[1]}
            for i, (value, _) in held.items() if row else ():
                row.extend([""] * (i + 1 - len(row)))
                row[i] = row[i] or value
            held |= {i: (row[i], stop) for i, stop in starts.get(at, ()) if any(row[i : i + 1])}
            yield row


Sheets = dict[str, Callable[[], _Sheet]]


def read_workbook(source: Source, options: ReadOptions) -> Table:
    dialect = options.dialect
    with source.parsing():
        open_sheets = _xlsx_sheets if source.data.startswith(b"PK") else _xls_sheets
        sheets, hidden = open_sheets(source.data)
        name = _choose(sheets, hidden, options, source)
        sheet, subject = sheets[name](), f"{source.path} (sheet {name})"
        limits.ROWS.check(sum(len(rows) for rows, wide in sheet.merged if len(wide) > 1), subject)
        columns, notices = tabulate(sheet.rows(), options, subject, merged=sheet.merged)
    if len(sheets) > 1 and not dialect.sheet:
        others = listed(other for other in sheets if other != name)
        notices.insert(0, f"The table is taken from sheet {name}, not {others} (dataset.sheet).")
    if any(len(rows) > 1 for rows, _ in sheet.merged):
        notices.append("A merged cell's value holds for all of its rows.")
    notices += sheet.notices
    columns = _without_unsaved(columns, options, subject, notices)
    return assemble(columns, dialect, f"Excel, sheet {name}", notices, decimal=None)


def _without_unsaved(
    columns: list[Column], options: ReadOptions, subject: str, notices: list[str]
) -> list[Column]:
    """Refuse formulas that have no value. A strict read does so only if many rows have them."""
    unsaved = [c for c in columns if c.name == UNSAVED or pc.index(c.cells, UNSAVED).as_py() >= 0]
    if not unsaved:
        return columns
    cause = f"{subject} has formulas without saved values, in {listed(c.name for c in unsaved)}."
    used = [c for c in unsaved if options.uses(c.name)]
    if options.strict:
        used = [c for c in used if is_many(c.counts[among(c.cells, [UNSAVED])].sum(), len(c.index))]
    if used and UNSAVED not in options.dialect.missing_codes:
        raise FedprivError(
            cause, f"{_RECALCULATE} To read them as missing: 'dataset.missing_codes=[{UNSAVED}]'."
        )
    notices.append(f"Warning: {cause} They are read as missing. {_RECALCULATE}")
    return [
        replace(c, cells=substitute(c.cells, f"^{UNSAVED}$", "")) if c in unsaved else c
        for c in columns
    ]


def _choose(sheets: Sheets, hidden: set[str], options: ReadOptions, source: Source) -> str:
    """Return the sheet that is named; else, strictly, has the schema's columns; else is fullest."""
    wanted = options.dialect.sheet or options.trained.sheet
    for name in sheets:
        if wanted and fold(name) == fold(wanted):
            return name
    if options.dialect.sheet:
        raise FedprivError(
            f"{source.path} has no sheet {wanted}.",
            f"Set dataset.sheet to one of {listed(sheets, 30)}.",
        )
    visible = [name for name in sheets if name not in hidden] or list(sheets)
    most = options.sample_rows if options.strict else _COMPARED_ROWS
    samples = {name: list(islice(sheets[name]().rows(), most)) or [[]] for name in visible}
    if options.strict:
        found = {name: by_names(rows, options) for name, rows in samples.items()}
        # A codebook names the target too, but has fewer columns than the table that it describes.
        misfit = {
            name: (header.lacking, -header.named if options.drafting else 0)
            for name, header in found.items()
        }
        best = min(visible, key=misfit.__getitem__)
        fitting = [name for name in visible if misfit[name] == misfit[best] and not misfit[name][0]]
    else:
        best = max(visible, key=lambda name: _fullness(samples[name]))
        headers = {name: set(filled(rows[find_header(rows)])) for name, rows in samples.items()}
        fitting = [name for name in visible if headers[name] and headers[name] == headers[best]]
    if len(fitting) > 1:
        raise FedprivError(
            f"In {source.path}, each of the sheets {listed(fitting)} could be the table.",
            "Choose one with dataset.sheet=NAME, or save each region's sheet as a file of its own.",
        )
    return best


def _fullness(rows: list[Row]) -> int:
    """Count the filled cells. Figures count double, since notes and codebooks are mostly words."""
    return sum(1 + is_figure(cell) for row in rows for cell in filled(row))


def _row(cells: Iterable[tuple[object, str | None]]) -> Row:
    row = [_shown(value, form or "") for value, form in cells]
    while row and not row[-1]:
        row.pop()
    return row


def _shown(value: object, form: str) -> str:
    """Return a value's text. Its number format can make 0.1 mean 10%, and 42 the code 00042."""
    if type(value) is int and _ZEROS.fullmatch(form):
        return f"{value:0{len(form)}d}"
    if "%" in form and isinstance(value, int | float) and not isinstance(value, bool):
        percent = value * 100 if "%" in _LITERAL.sub("", form) else value
        return f"{STORED}{percent:.15g}%"
    return cell_text(value)


def _as_usual_xml(data: bytes) -> bytes:
    """Return the workbook, with the usual names if it was saved as Strict Open XML."""
    with zipfile.ZipFile(io.BytesIO(data)) as strict:
        if not _STRICT_NAMES.search(strict.read("_rels/.rels")):
            return data
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as usual:
            for name in strict.namelist():
                usual.writestr(name, _STRICT_NAMES.sub(_USUAL_NAMES, strict.read(name)))
    return content.getvalue()


def _xlsx_sheets(data: bytes) -> tuple[Sheets, set[str]]:
    import openpyxl
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    def rows(sheet: Any, unsaved: dict[int, list[int]]) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs write the wrong size
        for number, row in enumerate(sheet.iter_rows(), start=1):
            cells = [(cell.value, cell.number_format) for cell in row]
            for column in unsaved.get(number, ()):
                cells[column - 1] = (UNSAVED, None)
            yield _row(cells)

    def opened(sheet: Any) -> _Sheet:
        with sheet._get_source() as file:
            xml = file.read()
        bounds = (range_boundaries(ref.decode()) for ref in _MERGED.findall(xml))
        merged = [(range(top - 1, end), range(left - 1, right)) for left, top, right, end in bounds]
        formulas = _FORMULA.findall(xml) if re.search(rb"[<:]f[\s>/]", xml) else []
        unsaved = defaultdict(list)
        for attributes, value in formulas:
            place = re.search(rb"""\br=["'](\w+)""", attributes)
            # A formula may well give empty text.
            if place and not value.strip() and not re.search(rb"\bt=.(str|inlineStr)", attributes):
                number, column = coordinate_to_tuple(place[1].decode())
                unsaved[number].append(column)
        notices = []
        if {value for _, value in formulas} == {b"0"} and _awaits_calculation(data):
            notices.append(f"Warning: every formula has the saved value 0. {_RECALCULATE}")
        return _Sheet(partial(rows, sheet, unsaved), merged, notices)

    book = openpyxl.load_workbook(io.BytesIO(_as_usual_xml(data)), read_only=True, data_only=True)
    hidden = {sheet.title for sheet in book.worksheets if sheet.sheet_state != "visible"}
    return {sheet.title: cache(partial(opened, sheet)) for sheet in book.worksheets}, hidden


def _awaits_calculation(data: bytes) -> bool:
    """Whether Excel is asked to calculate on opening. XlsxWriter asks that, and saves only 0."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = (name for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(b'fullCalcOnLoad="1"' in archive.read(name) for name in parts)


def _xls_sheets(data: bytes) -> tuple[Sheets, set[str]]:
    import xlrd
    from openpyxl.styles.numbers import is_timedelta_format
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, logfile=io.StringIO())

    def typed(cell: Any) -> tuple[object, str | None]:
        value = cell.value
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(value), None
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[value], None
        if cell.ctype not in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            return value, None
        form = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            return int(value) if value.is_integer() else value, form
        epoch = MAC_EPOCH if book.datemode else WINDOWS_EPOCH
        try:
            return from_excel(value, epoch, timedelta=is_timedelta_format(form)), None
        except (OverflowError, ValueError):
            return "#VALUE!", None

    def opened(sheet: Any) -> _Sheet:
        merged = [(range(*area[:2]), range(*area[2:])) for area in sheet.merged_cells]
        return _Sheet(lambda: (_row(map(typed, row)) for row in sheet.get_rows()), merged)

    hidden = {sheet.name for sheet in book.sheets() if sheet.visibility}
    return {sheet.name: partial(opened, sheet) for sheet in book.sheets()}, hidden
