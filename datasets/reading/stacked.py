"""Headers of several rows, in which a group's name stands over those of its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from fedpriv.datasets.reading.column import STORED
from fedpriv.datasets.reading.header import Row, filled, is_figure, is_word, mostly_figures
from fedpriv.datasets.schema import fold

TALLEST = 4
# SurveyMonkey puts these under a question that has one column.
_PLACEHOLDERS = ("Response", "Open-Ended Response")
_YEAR = re.compile(rf"{STORED}?(19|20)\d\d")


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
            title = len(cells) == 1 and not any(
                _cells(below, i) for i in range(rows[top].index(cells[0]))
            )
            if not cells or title or cells[0].rstrip().endswith(":"):
                break
            if not unclear(top):
                return top
    return first


def bottom_of(rows: Sequence[Row], first: int) -> int:
    """The header's last row: `first`, or one below it that names the columns of its groups."""
    last = first
    while last + 2 < len(rows) and last - first + 1 < TALLEST:
        if not _continues(rows[first : last + 1], rows[last + 1], rows[last + 2 :]):
            break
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
