"""From the rows of a text file or a sheet to the table that stands among them."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.datasets import limits
from fedpriv.datasets.formats.blocks import CODED, Block
from fedpriv.datasets.formats.header import (
    FIGURE,
    Header,
    Merged,
    Row,
    column_number,
    filled,
    is_figure,
    locate,
)
from fedpriv.datasets.formats.source import ReadOptions
from fedpriv.datasets.schema import fold
from fedpriv.datasets.table import check_size, distinct_names
from fedpriv.datasets.values.cells import Cells, among, as_cells, folded, matches, tidy
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.values.majority import is_many
from fedpriv.datasets.wording import counted, listed, shortened

_BATCH_ROWS = 300  # so few that the garbage collector never has to scan them
_LONGEST_FOOTER = 30
_NOTE = re.compile(
    r"(?i)[#*]+(?![#*]| ?\d+\b|n/?a$)|[©`]"  # not "#7 shift" or "#N/A"
    r"|(source|note|quelle|fuente|fonte|nota|bron)s? ?:|\(\d+ rows?"
)
_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|gesamt|insgesamt):?")


def tabulate(
    rows: Iterator[Row | Block],
    options: ReadOptions,
    subject: object,
    *,
    merged: Merged | None = None,
    plain: bool = False,
) -> tuple[list[Column], list[str]]:
    """The columns, and notices of the rows left out. Only a sheet has `merged` cells.

    The first `options.sample_rows` rows must come one by one.
    """
    dialect, sheet = options.dialect, merged is not None
    sample = list(islice(rows, options.sample_rows))
    if not options.strict:
        check_size(0, max(map(len, sample), default=0), subject)
    if sheet:  # its rows end with their last value, so their lengths say nothing
        options = replace(options, dialect=dialect.replace(row_names=False))
    header = locate(sample, options, subject, plain=plain, merged=merged or ())
    names, notices = header.names, [*header.notices]
    check_size(0, len(names), subject)
    named = header.named
    body: Iterator[Row | Block] = islice(chain(sample, rows), header.start, None)
    if merged:
        body = _spread(body, header, merged)
    if sheet:
        width = _last_numbered(options) if options.strict else max(map(len, sample))
        names = names + [""] * (width - len(names))
        if options.strict:  # whatever stands beside the table goes into one column without a name
            width, names = len(names), [*names, ""]
            body = ([*row[:width], "".join(row[width:])] for row in body)
    tolerated = limits.ROWS.most if options.strict else _LONGEST_FOOTER + (dialect.footer_rows or 0)
    columns, ragged, full = _collect(body, names, 0 if sheet else named, tolerated, subject)
    written_out = full & (not sheet)
    keep = _records(columns, ragged, written_out, options, notices)
    faults = {
        i: cells
        for i, cells in ragged.items()
        if keep[i] or not (options.strict or (len(ragged) <= tolerated and _texts(columns, i)))
    }
    if faults:
        keep[list(faults)] = False
        i, cells = next(iter(faults.items()))
        error = _ragged(header.start + 1 + i, cells, len(names), subject)
        # A few rows of one cell are notes, and so many cannot be.
        single = sum(length == 1 for length in ragged.values())
        wrong = sum(length > 1 for length in faults.values()) + max(single - _LONGEST_FOOTER, 0)
        if not (options.strict and keep.any()) or is_many(wrong, len(keep)):
            raise error
        notices.append(f"Warning: left out {counted(len(faults))} of the wrong length. {error}")
    if not keep.any():
        raise FedprivError(f"{subject} has a header but no rows.", "Export the table again.")
    kept = columns if keep.all() else [column.take(np.flatnonzero(keep)) for column in columns]
    if options.strict:
        if options.drafting and not dialect.header_row:
            _require_names(kept, header, subject)
        return _named_or_numbered(kept, named, options, subject), notices
    return [column for column in kept if column.name.strip() or not column.blank.all()], notices


def _spread(rows: Iterator[Row], header: Header, merged: Merged) -> Iterator[Row]:
    """The rows, in which a record's merged cell holds for every named column that it spans."""
    named = {i for i, name in enumerate(header.names) if name.strip()}
    spans = defaultdict(list)
    for tall, wide in merged:
        for at in tall if len(wide) > 1 else ():
            spans[at].append(wide)
    for at, row in enumerate(rows, header.start):
        if at in spans and len(cells := filled(row)) > 1 and not _TOTAL.fullmatch(cells[0]):
            row += [""] * (len(header.names) - len(row))
            for span in spans[at]:
                for i in named.intersection(span):
                    row[i] = row[i] or row[span.start]
        yield row


def _require_names(columns: list[Column], header: Header, subject: object) -> None:
    """Refuse a full column without a name: the row below, which may be a record, may name it.

    A first column without a name holds row numbers, as R and pandas write them.
    """
    full = [c for c in columns if is_many(c.counts[~c.blank].sum(), len(c.index), fraction=0.5)]
    if any(not column.name.strip() for column in full[1:]):
        raise FedprivError(
            f"Row {header.last + 1} of {subject} names only some of the columns.",
            f"If the next row names the others, add dataset.header_row={header.last + 2}. To "
            f"leave them out, add dataset.header_row={header.last + 1}.",
        )


def _last_numbered(options: ReadOptions) -> int:
    """The highest N for which the schema uses a `column N`."""
    return max(map(column_number, options.used), default=0)


def _named_or_numbered(
    columns: list[Column], named: int, options: ReadOptions, subject: object
) -> list[Column]:
    """The columns, less those without a name that the schema does not mention by number.

    An ordinary read numbers only the columns that hold something, which one record can change.
    """
    names = distinct_names([column.name for column in columns])[0]
    pairs = list(zip(columns, map(fold, names), strict=True))
    kept = [column for column, name in pairs if column.name.strip() or name in options.mentioned]
    numbered = options.used - {fold(column.name) for column in columns}
    numbered = {name for name in numbered if re.fullmatch(r"column \d+|.* \(\d+\)", name)}
    if numbered and any(
        column not in kept for column in columns[: max(named, _last_numbered(options))]
    ):
        raise FedprivError(
            f"The schema uses {listed(sorted(numbered))}, but {subject} has other columns without "
            "a name, so the records would decide which column is meant.",
            "Give every column a name of its own, in the file and in the schema.",
        )
    return kept


def _collect(
    rows: Iterator[Row | Block], header: Row, least: int, tolerated: int, subject: object
) -> tuple[list[Column], dict[int, int], Bools]:
    """Return the cells by column, each ragged row's length, and which rows have every cell.

    A few ragged rows may be a footer.
    """
    width, done = len(header), 0
    chunks: list[list[Cells]] = [[] for _ in header]
    ragged, short = dict[int, int](), list[int]()
    record = pa.struct([("", pa.string())] * width)
    for batch in _batches(rows, width):
        if isinstance(batch, list):
            for i, row in enumerate(batch):
                if len(row) < width:
                    short.append(done + i)
                if len(row) != width:
                    if filled(row[width:]) or (len(row) < least and filled(row)):
                        ragged[done + i] = len(row)
                    batch[i] = row[:width] + [""] * (width - len(row))
            parts = pa.chunked_array([pa.array(list(map(tuple, batch)), record)]).flatten()
        else:
            parts = batch.columns
        for own, part in zip(chunks, parts, strict=True):
            own.extend(part.chunks)
        done += len(batch)
        check_size(done, width, subject)
        if len(ragged) > tolerated:
            break
    full = np.ones(done, np.bool_)
    full[short] = False
    # Each column's chunks are let go of as soon as they are joined.
    return [Column.from_text(name, _joined(chunks.pop(0))) for name in header], ragged, full


def _batches(rows: Iterator[Row | Block], width: int) -> Iterator[list[Row] | Block]:
    """Yield the blocks that have the header's width, and all other rows in short lists."""
    for kind, run in groupby(rows, type):
        if kind is pa.Table:
            yield from (_block_or_rows(block, width) for block in run)
            continue
        while batch := list(islice(run, _BATCH_ROWS)):
            yield batch


def _block_or_rows(block: Block, width: int) -> list[Row] | Block:
    if block.num_columns == width:
        return block
    return list(map(list, zip(*(column.to_pylist() for column in block.columns), strict=True)))


def _joined(chunks: list[Cells]) -> Cells:
    """Return a column's chunks, of which some may be coded already, with one set of codes."""
    as_text = sum(len(chunk) for chunk in chunks if chunk.type != CODED)
    if as_text > sum(map(len, chunks)) / 2:  # coding once costs less than merging sets of codes
        chunks = [chunk.cast(pa.string()) for chunk in chunks]
    coded: list[Cells] = []
    for kind, run in groupby(chunks, lambda chunk: chunk.type):
        same = pa.chunked_array(run, kind)
        coded += same.chunks if kind == CODED else [pc.dictionary_encode(same).combine_chunks()]
    return coded[0] if len(coded) == 1 else pa.chunked_array(coded, CODED).combine_chunks()


def _records(
    columns: list[Column],
    ragged: Container[int],
    written_out: Bools,
    options: ReadOptions,
    notices: list[str],
) -> Bools:
    """Which rows are records, and not blanks, repeated headers or a footer."""
    dialect = options.dialect
    sizes = np.full(len(columns[0].index), len(columns))  # how many cells each row fills
    repeats = np.ones(len(sizes), np.bool_)
    names = folded(tidy(as_cells([column.name for column in columns])))
    for column, name in zip(columns, names, strict=True):
        if column.blank.any():
            sizes -= column.blank[column.index]
        if repeats.any():
            repeats &= np.asarray(pc.equal(column.keys, name))[column.index]
    keep = (sizes > 0) & ~repeats
    footer = dialect.footer_rows
    if footer is None:
        footer = 0 if options.strict else _footer(columns, np.flatnonzero(keep), sizes, ragged)
    footer_rows = np.flatnonzero(keep)[-footer:] if footer else np.zeros(0, np.int64)
    keep[footer_rows] = False
    if options.keep_blank and keep.any():
        # After the last filled record, only a row that has all its separators is one.
        among_records = np.arange(len(keep)) < np.flatnonzero(keep)[-1]
        keep |= (sizes == 0) & (among_records | (written_out & (footer == 0)))
    skipped = int((~keep & (sizes == 0)).sum())
    for count, what in ((skipped, "blank row"), (repeats.sum(), "repeated header")):
        if count:
            notices.append(f"Skipped {counted(count, what)}.")
    if footer and dialect.footer_rows is None:
        text = shortened(_texts(columns, footer_rows[0])[0])
        notices.append(
            f"Skipped {counted(footer)} of notes or totals at the end, from {text!r} on "
            "(dataset.footer_rows)."
        )
    # A private draft knows no class to tell a note by, and its thresholds hide stray rows anyway.
    if options.strict and not options.drafting:
        others = keep & _non_records(columns, sizes, options)
        if others.any() and (keep & ~others).any():
            text = shortened(_texts(columns, int(others.argmax()))[0])
            notices.append(
                f"Skipped {counted(others.sum())} of totals, notes or questions, such as {text!r} "
                "(dataset.footer_rows, dataset.skip_rows)."
            )
            keep &= ~others
    return keep


def _non_records(columns: list[Column], sizes: Ints, options: ReadOptions) -> Bools:
    """The rows that show by themselves that they are no records, wherever they stand.

    Totals have their label and then only figures. Notes and questions have no figure and no class.
    """
    target = options.schema.optional_target if options.schema else None
    labels = [matches(column.keys, f"^(?:{_TOTAL.pattern})$") for column in columns]
    if not (target or any(label.any() for label in labels)):
        return np.zeros(len(sizes), np.bool_)
    figures = np.zeros(len(sizes), np.int64)
    begun, totals, classless = np.zeros((3, len(sizes)), np.bool_)
    for column, label in zip(columns, labels, strict=True):
        figure = matches(column.cells, f"^(?:{FIGURE})$") | ~np.isnan(column.stored)
        figures += figure[column.index]
        unlisted = ~among(column.keys, options.answers)
        if target and fold(column.name) == fold(target.column):
            word = matches(column.cells, r"^\D*$|^Q\d|\?|ImportId") & ~column.missing
            classless = unlisted[column.index] & (word[column.index] | (sizes == 1))
        totals |= ~begun & (label & unlisted)[column.index]
        begun |= ~column.blank[column.index]
    totals &= (figures == sizes - 1) & (options.dialect.footer_rows is None)
    return np.asarray(totals | (classless & (figures == 0)))


def _footer(columns: list[Column], rows: Ints, sizes: Ints, ragged: Container[int]) -> int:
    """How many of the last rows are notes, with a row of totals before them."""
    if len(columns) < 2 or len(rows) < 2:
        return 0
    notes = 0
    for back, row in enumerate(rows[:0:-1][:_LONGEST_FOOTER], start=1):
        texts = _texts(columns, row)
        if (len(texts) > 1 and row not in ragged) or is_figure(texts[0]):
            break
        if row not in ragged and _is_like_a_record(columns, row, rows[:-back], sizes):
            break
        # A blank row sets notes apart, unless as much stands below it as above.
        set_apart = sizes[row - 1] == 0 and (row in ragged or 2 * back < len(rows))
        if _NOTE.match(texts[0]) or (set_apart and len(texts) == 1 and " " in texts[0]):
            notes = back
    last = rows[-notes - 1]
    first = next(column for column in columns if not column.blank[column.index[last]])
    label, *rest = _texts(columns, last)
    once = first.counts[first.index[last]] == 1
    return notes + bool(once and _TOTAL.fullmatch(label) and all(map(is_figure, rest)))


def _is_like_a_record(columns: list[Column], row: int, above: Ints, sizes: Ints) -> bool:
    """Whether a record above has a row's only text too, or one that starts with the same sign."""
    column = next(column for column in columns if not column.blank[column.index[row]])
    key = str(column.keys[column.index[row]])
    alike = pc.starts_with(column.keys, key[0]) if key[0] in "#*" else pc.equal(column.keys, key)
    return bool(np.asarray(alike)[column.index[above[sizes[above] > 1]]].any())


def _texts(columns: list[Column], row: int) -> list[str]:
    return filled([str(column.cells[column.index[row]]) for column in columns])


def _ragged(row: int, cells: int, width: int, subject: object) -> FedprivError:
    likely = (
        "A cell that holds the separator needs quotes. If each row starts with its name, as R "
        "writes them, add dataset.row_names=true."
        if cells > width
        else "If it is the last, the file may be cut short; dataset.footer_rows skips notes."
    )
    return FedprivError(
        f"Row {row:,} of {subject} has {counted(cells, 'cell')}, and the header has {width:,}.",
        f"Mend that row, or set dataset.separator or dataset.header_row. {likely}",
    )
