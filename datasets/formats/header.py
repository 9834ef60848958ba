"""Where a table's header stands, what it names the columns, and where the records begin.

An ordinary read goes by how the rows look. A strict read goes by the schema's names, which are
public, and looks at nothing below the row that has them.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.formats.source import ReadOptions
from fedpriv.datasets.schema import fold
from fedpriv.datasets.table import distinct_names, no_column
from fedpriv.datasets.values.column import MISSING_SPELLINGS, STORED
from fedpriv.datasets.wording import shortened

Row = list[str]
Merged = Sequence[tuple[range, range]]  # the rows and columns of each merged cell, counted from 0
_LONGEST_PREAMBLE = 30
UNSAVED = "UNCALCULATED"  # stands for a spreadsheet's formula without a saved value
FIGURE = rf"{UNSAVED}|[-+(]?[$€£]? ?\d[\d.,:/' -]*[%)€]?"
_FIGURE = re.compile(rf"{STORED}.*|{FIGURE}")
_IMPORT_ID = re.compile(r"""\{["']ImportId["']""")  # Qualtrics' third row
TALLEST = 4
# SurveyMonkey puts these under a question that has one column.
_PLACEHOLDERS = ("Response", "Open-Ended Response")
_YEAR = re.compile(rf"{STORED}?(19|20)\d\d")
_MOST_CAPTIONS = 3
_ID_NAME = re.compile(r"(?i)(.*[ _.])?(id|no|nr|number)")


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
        column = _cells(records, i)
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


def combine(rows: Sequence[Row]) -> Row:
    """One name for each column: its lowest, led by its groups' where that alone says too little."""
    if len(rows) == 1:
        return [name.removeprefix(STORED) for name in rows[0]]
    paths: list[list[str]] = []
    left: list[str] = []
    for column in zip_longest(*rows, fillvalue=""):
        cells = [cell.removeprefix(STORED).strip() for cell in column]
        top = next((level for level, cell in enumerate(cells) if cell), 0)
        if len(set(filled(left))) > 1:  # a name that stands alone is no group
            cells[:top] = left[:top]
        paths.append(list(dict.fromkeys(filled(cells))))
        left = cells
    survey = any(cell.strip() in _PLACEHOLDERS for cell in rows[-1]) or is_survey(rows[0])
    uses = Counter(path[-1] for path in paths if path)
    names = []
    for path in paths:
        if survey:
            names.append(" - ".join(path[:1] + [p for p in path[1:] if p not in _PLACEHOLDERS]))
        else:
            vague = not path or uses[path[-1]] > 1 or is_figure(path[-1])
            names.append(" ".join(path) if vague else path[-1])
    return names


def is_survey(row: Row) -> bool:
    return [re.sub("[ _]", "", fold(cell)) for cell in row[:2]] == ["respondentid", "collectorid"]


def top_of(rows: Sequence[Row], last: int, first: int) -> int:
    """The header's first row: `first`, or one above it that names or tells apart what it leaves."""
    below = rows[last + 1 :]

    def unclear(top: int) -> bool:
        names = combine(rows[top : last + 1])
        names += [""] * (max(map(len, below), default=0) - len(names))
        used = [name.strip() for i, name in enumerate(names) if name.strip() or _cells(below, i)]
        return "" in used or len(set(used)) < len(used)

    if unclear(first):
        for top in range(first - 1, max(last - TALLEST, -1), -1):
            cells = filled(rows[top])
            if not cells or cells[0].rstrip().endswith(":"):
                break
            before = range(rows[top].index(cells[0]))
            if len(cells) == 1 and not any(_cells(below, i) for i in before):  # a title
                break
            if not unclear(top):
                return top
    return first


def bottom_of(rows: Sequence[Row], first: int) -> int:
    """The header's last row: `first`, or one below it that names the columns of its groups."""
    last = first
    most = min(len(rows) - 2, first + TALLEST - 1)
    while last < most and _continues(rows[first : last + 1], rows[last + 1], rows[last + 2 :]):
        last += 1
    return last


def _continues(above: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    pairs = list(zip_longest(combine(above), row, fillvalue=""))
    figures = [cell for cell in row if is_figure(cell)]
    if not figures and any(cell.strip() in _PLACEHOLDERS for cell in row):
        return not any(cell.strip() in _PLACEHOLDERS for other in below for cell in other)
    if not figures and is_survey(above[0]):
        return len(above) == 1 and bool(filled(row))
    lowest = [*above[-1], *[""] * len(pairs)]
    gaps = [
        i
        for i, (name, cell) in enumerate(pairs)
        if (not name.strip() or (i and lowest[i].strip() and lowest[i] == lowest[i - 1]))
        and (is_word(cell) or _YEAR.fullmatch(cell))
    ]
    if not gaps or not all(map(_YEAR.fullmatch, figures)):
        return False
    # What no record does: be blank or a name where all others are filled, or a word among figures.
    records = [other for other in below[:20] if filled(other)]
    hollow = any(
        name.strip()
        and cell.strip() in ("", name.strip())
        and len(_cells(records, i)) == len(records)
        for i, (name, cell) in enumerate(pairs)
    )
    wordy = any(is_word(cell) and mostly_figures(records, i) for i, cell in enumerate(row))
    recurs = any(cell in _cells(below, i) for i, cell in enumerate(row))
    return (hollow or (wordy and any(gaps))) and not recurs


def _cells(rows: Sequence[Row], i: int) -> list[str]:
    return filled([row[i] for row in rows if i < len(row)])


@dataclass(frozen=True)
class Header:
    first: int  # its rows, counted from 0
    last: int
    names: Row
    lacking: int = 0  # how many of the schema's columns it does not name
    skipped: int = 0  # rows between it and the records
    notices: tuple[str, ...] = ()

    @property
    def start(self) -> int:
        return self.last + 1 + self.skipped

    @property
    def named(self) -> int:
        """How many columns there are, up to the last that has a name."""
        return max((i + 1 for i, name in enumerate(self.names) if name.strip()), default=0)


def locate(
    sample: list[Row],
    options: ReadOptions,
    subject: object,
    *,
    plain: bool = False,
    merged: Merged = (),
) -> Header:
    """Find the header. In `plain` text, a comma within a cell may have gone unquoted."""
    dialect = options.dialect
    if not any(map(filled, sample)):
        raise FedprivError(f"{subject} is empty.", "Export the table again.")
    if dialect.header_row and not any(map(filled, sample[dialect.header_row - 1 :][:1])):
        raise FedprivError(
            f"Row {dialect.header_row:,} of {subject} is empty.",
            "Set dataset.header_row to the row with the column names, counted from 1.",
        )
    if options.strict:
        header = by_names(sample, options)
        if header.lacking:
            raise _lacks_a_column(sample, header, options)
        if options.drafting:
            header = _with_its_other_rows(sample, header, options, merged)
    else:
        header = _by_looks(sample, options, subject, plain)
        if _lacking(header.names, options.needed):
            named = by_names(sample, options)
            header = header if named.lacking else named
    notices = [*header.notices]
    if header.last > header.first:
        rows = f"{header.first + 1} to {header.last + 1}"
        notices.append(f"Rows {rows} together name the columns (dataset.header_row).")
    if not dialect.header_row and any(map(filled, sample[: header.first])):
        notices.append(
            f"The header is row {header.first + 1}; what is above is skipped (dataset.header_row)."
        )
    guessing = not (options.strict or dialect.header_row) and dialect.skip_rows is None
    captions = _captions(sample, header) if guessing else []
    return replace(
        header, skipped=dialect.skip_rows or len(captions), notices=(*notices, *captions)
    )


def by_names(sample: Sequence[Row], options: ReadOptions) -> Header:
    """The first rows to name all of the schema's columns. Failing that, those that name most."""
    at = options.dialect.header_row
    best = Header(0, 0, [], len(options.needed) + 1)
    lead = [""] if options.dialect.row_names else []
    for last in range(at - 1 if at else 0, min(at or len(sample), len(sample))):
        if not filled(sample[last]):
            continue
        if options.drafting and not at and len(filled(sample[last])) == 1:
            continue  # a title, even if it is the target's name
        tops = range(last, max(last - TALLEST, -1), -1)
        stacks = {first: lead + combine(sample[first : last + 1]) for first in tops}
        first = min(tops, key=lambda top: _lacking(stacks[top], options.used))
        if (lacking := _lacking(stacks[first], options.needed)) < best.lacking:
            best = Header(first, last, stacks[first], lacking)
        if not best.lacking:
            break
    return best


def _lacks_a_column(sample: Sequence[Row], best: Header, options: ReadOptions) -> FedprivError:
    some_found = best.lacking < len(options.needed) or options.dialect.header_row
    names = distinct_names(best.names if some_found else sample[find_header(sample)])[0]
    if not (lacking := options.needed - set(map(fold, names))):
        return FedprivError("The table has only one column.", "Check it, or set dataset.separator.")
    return no_column(next(name for name in options.columns if fold(name) in lacking), names)


def _with_its_other_rows(
    sample: Sequence[Row], header: Header, options: ReadOptions, merged: Merged
) -> Header:
    """Extend the row that names the target to the whole header, without a look at any record."""
    last = header.last
    if not options.dialect.header_row:
        tall = (rows[-1] for rows, _ in merged if header.last in rows and len(rows) <= TALLEST)
        last = min(max(tall, default=last + is_survey(sample[last])), len(sample) - 1)
    any_record = ["0"] * len(header.names)
    first = top_of([*sample[: last + 1], any_record], last, header.first)
    names = [""] * bool(options.dialect.row_names) + combine(sample[first : last + 1])
    return header if _lacking(names, options.needed) else Header(first, last, names)


def _lacking(names: Row, wanted: set[str]) -> int:
    """How many of `wanted` are not among the names. A sheet's rows end with their last value."""
    absent = wanted and wanted - set(map(fold, distinct_names(names)[0]))
    return sum(column_number(name) <= len(names) for name in absent)


def column_number(name: str) -> int:
    """N for the name `column N`, which a column without a name gets, and otherwise 0."""
    found = re.fullmatch(r"column (\d{1,4})", name)
    return int(found[1]) if found else 0


def _by_looks(sample: list[Row], options: ReadOptions, subject: object, plain: bool) -> Header:
    dialect = options.dialect
    at = dialect.header_row - 1 if dialect.header_row else find_header(sample)
    row, below = sample[at], sample[at + 1 :]
    if dialect.row_names or (dialect.row_names is None and _has_row_names(row, below, plain)):
        notice = (
            "The header is one cell short, so each row's first cell is taken for its name, as R "
            "writes it (dataset.row_names)."
        )
        return Header(at, at, ["", *combine([row])], notices=() if dialect.row_names else (notice,))
    last = at if dialect.header_row else bottom_of(sample, at)
    first = top_of(sample, last, at)
    if not dialect.header_row and first == last and looks_like_a_record(row, below):
        raise FedprivError(
            f"Row {at + 1} of {subject} looks like a record, not like the column names.",
            f"Put a row of names above it, or add dataset.header_row={at + 1} if these are they.",
        )
    return Header(first, last, combine(sample[first : last + 1]))


def _has_row_names(header: Row, below: Sequence[Row], plain: bool) -> bool:
    rows = [row for row in below if len(row) > 1]
    if len(rows) < 2 or any(len(row) != len(header) + 1 for row in rows):
        return False
    firsts = {row[0].strip() for row in rows}
    if len(firsts - {""}) < len(rows) or not any(row[-1].strip() for row in rows):
        return False
    if any(map(is_figure, header)) and looks_like_a_record(["", *header], rows):
        return False
    # The first name may as well be that of the first cells, and the cell too many another.
    if _ID_NAME.fullmatch(header[0]) and len({row[1] for row in rows}) < len(rows):
        return not plain
    return not plain or all(first.isdigit() for first in firsts)


def _captions(sample: list[Row], header: Header) -> list[str]:
    """A notice for each row under the header that describes the columns."""
    notices = []
    for at in range(header.start, min(header.start + _MOST_CAPTIONS, len(sample))):
        row, below = sample[at], sample[at + 1 :]
        if is_units(row, below):
            what = "units"
        elif is_captions(row, header.names, below):
            what = f"questions or labels, such as {shortened(filled(row)[-1])!r}"
        else:
            break
        notices.append(f"Row {at + 1} is skipped as a row of {what} (dataset.skip_rows).")
    return notices
