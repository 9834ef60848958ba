"""Write workbooks, new and old, from lists of rows. A cell may be (number, number format)."""

import struct
from pathlib import Path

import openpyxl
from openpyxl.utils import range_boundaries


def write_xlsx(path, sheets, merged=()):
    """`merged` holds ranges of the last sheet, such as A2:A9."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([_cell(sheet, cell) for cell in row])
    for area in merged:
        sheet.merge_cells(area)
    book.save(path)
    return path


def _cell(sheet, content):
    if not isinstance(content, tuple):
        return None if content == "" else content
    cell = openpyxl.cell.Cell(sheet, value=content[0])
    cell.number_format = content[1]
    return cell


def write_xls(path, sheets, merged=()):
    """A BIFF8 stream under a compound file's header, with one sector table and one directory."""
    cells = (cell for rows in sheets.values() for row in rows for cell in row)
    forms = sorted({cell[1] for cell in cells if isinstance(cell, tuple)})
    last = [*sheets][-1]
    bodies = [_sheet(rows, merged if name == last else (), forms) for name, rows in sheets.items()]
    start = _begin(0x05) + _record(0x42, struct.pack("<H", 1200))
    for key, form in enumerate(forms, start=164):
        start += _record(0x41E, struct.pack("<HHB", key, len(form), 0) + form.encode())
    for key in [0] * 16 + [*range(164, 164 + len(forms))]:
        start += _record(0xE0, struct.pack("<HH16x", 0, key))
    at, entries = len(start) + sum(12 + len(name) for name in sheets) + 4, b""
    for name, body in zip(sheets, bodies, strict=True):
        entries += _record(0x85, struct.pack("<IHBB", at, 0, len(name), 0) + name.encode())
        at += len(body)
    stream = start + entries + _record(0x0A) + b"".join(bodies)
    count = max(8, -(-len(stream) // 512))
    table = struct.pack("<128i", -3, -2, *range(3, count + 2), -2, *[-1] * (126 - count))
    header = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(16)
    header += struct.pack(
        "<5H6x9i109i", 62, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0, 0, *[-1] * 108
    )
    folder = _entry("Root Entry", 5, 1, -2, 0) + _entry("Workbook", 2, -1, 2, 512 * count)
    Path(path).write_bytes(
        header + table + folder.ljust(512, b"\0") + stream.ljust(512 * count, b"\0")
    )
    return path


def _entry(name, kind, child, sector, size):
    text = name.encode("utf-16-le")
    return struct.pack("<64sHBBiii36xiq", text, len(text) + 2, kind, 1, -1, -1, child, sector, size)


def _record(kind, content=b""):
    return struct.pack("<HH", kind, len(content)) + content


def _begin(kind):
    return _record(0x809, struct.pack("<HHHH8x", 0x600, kind, 0, 1997))


def _sheet(rows, merged, forms):
    records = [_begin(0x10)]
    for r, row in enumerate(rows):
        for c, content in enumerate(row):
            cell, form = content if isinstance(content, tuple) else (content, None)
            place = struct.pack("<HHH", r, c, 16 + forms.index(form) if form else 15)
            if isinstance(cell, int | float):
                records.append(_record(0x203, place + struct.pack("<d", cell)))
            elif cell:
                text = struct.pack("<HB", len(cell), 1) + cell.encode("utf-16-le")
                records.append(_record(0x204, place + text))
    for left, top, right, bottom in map(range_boundaries, merged):
        area = struct.pack("<5H", 1, top - 1, bottom - 1, left - 1, right - 1)
        records.append(_record(0xE5, area))
    return b"".join([*records, _record(0x0A)])
