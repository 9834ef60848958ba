"""Where a table's header stands, what it names the columns, and where the records begin.

An ordinary read goes by how the rows look. A strict read goes by the schema's names, which are
public, and looks at nothing below the row that has them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.reading.header import (
    Row,
    filled,
    find_header,
    is_captions,
    is_figure,
    is_units,
    looks_like_a_record,
)
from fedpriv.datasets.reading.request import Request
from fedpriv.datasets.reading.stacked import TALLEST, bottom_of, combine, top_of
from fedpriv.datasets.reading.table import distinct_names
from fedpriv.datasets.schema import fold
from fedpriv.datasets.wording import shortened

_MOST_CAPTIONS = 3
_ID_NAME = re.compile(r"(?i)(.*[ _.])?(id|no|nr|number)")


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


def locate(sample: list[Row], request: Request, subject: object, *, plain: bool = False) -> Header:
    """Find the header. In `plain` text, a comma within a cell may have gone unquoted."""
    dialect = request.dialect
    if not any(map(filled, sample)):
        raise FedprivError(f"{subject} is empty.", "Export the table again.")
    if dialect.header_row and not any(map(filled, sample[dialect.header_row - 1 :][:1])):
        raise FedprivError(
            f"Row {dialect.header_row:,} of {subject} is empty.",
            "Set dataset.header_row to the row with the column names, counted from 1.",
        )
    if request.strict:
        header = by_names(sample, request)
    else:
        header = _by_looks(sample, request, subject, plain)
        if _lacking(header.names, request.needed):
            named = by_names(sample, request)
            header = header if named.lacking else named
    notices = [*header.notices]
    if header.last > header.first:
        rows = f"{header.first + 1} to {header.last + 1}"
        notices.append(f"Rows {rows} together name the columns (dataset.header_row).")
    if not dialect.header_row and any(map(filled, sample[: header.first])):
        notices.append(
            f"The header is row {header.first + 1}; what is above is skipped (dataset.header_row)."
        )
    skipped = dialect.skip_rows or 0
    if not (request.strict or dialect.header_row) and dialect.skip_rows is None:
        captions = _captions(sample, header)
        skipped, notices = len(captions), notices + captions
    return replace(header, skipped=skipped, notices=tuple(notices))


def by_names(sample: Sequence[Row], request: Request) -> Header:
    """The first rows to name all of the schema's columns. Failing that, those that name most."""
    at = request.dialect.header_row
    best = Header(0, 0, [], len(request.needed) + 1)
    lead = [""] if request.dialect.row_names else []
    for last in range(at - 1 if at else 0, min(at or len(sample), len(sample))):
        if not filled(sample[last]):
            continue
        tops = range(last, max(last - TALLEST, -1), -1)
        stacks = {first: lead + combine(sample[first : last + 1]) for first in tops}
        first = min(tops, key=lambda top: _lacking(stacks[top], request.used))
        if (lacking := _lacking(stacks[first], request.needed)) < best.lacking:
            best = Header(first, last, stacks[first], lacking)
        if not best.lacking:
            break
    return best


def _lacking(names: Row, wanted: set[str]) -> int:
    return len(wanted and wanted - set(map(fold, distinct_names(names)[0])))


def _by_looks(sample: list[Row], request: Request, subject: object, plain: bool) -> Header:
    dialect = request.dialect
    at = dialect.header_row - 1 if dialect.header_row else find_header(sample)
    if dialect.row_names:
        return Header(at, at, ["", *combine([sample[at]])])
    if dialect.row_names is None and _has_row_names(sample[at], sample[at + 1 :], plain):
        notice = (
            "The header is one cell short, so each row's first cell is taken for its name, as R "
            "writes it (dataset.row_names)."
        )
        return Header(at, at, ["", *combine([sample[at]])], notices=(notice,))
    last = at if dialect.header_row else bottom_of(sample, at)
    first = top_of(sample, last, at)
    if (
        not dialect.header_row
        and first == last
        and looks_like_a_record(sample[at], sample[at + 1 :])
    ):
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
