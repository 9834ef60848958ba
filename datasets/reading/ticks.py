"""Answers to "tick all that apply", such as 1,3, which look like numbers with a decimal comma."""

import re
from typing import Literal

from fedpriv.core.arrays import Ints
from fedpriv.datasets.reading.cells import Cells, matches

Likeness = Literal["no", "possible", "likely", "certain"]

_CODE = r"(?:[1-9]?\d)"
_ANSWER = rf"^(?:-?\d{{1,3}}|{_CODE}(?:(?:[,;|] ?| ){_CODE})+[,;]?|\D*)$"
_LIST = r"\d\D+\d"
_PAIR = r"^\d+,\d+$"
_MOST_OPTIONS = 25  # with more codes, the column is more likely ages or weights


def likeness(cells: Cells, counts: Ints) -> Likeness:
    """Return how much a column's distinct cells, with their counts, look like lists of codes."""
    if not matches(cells, _ANSWER).all() or not (several := matches(cells, _LIST)).any():
        return "no"
    lists = [_codes(text) for text in cells.filter(several).to_pylist()]
    if any(len(set(codes)) < len(codes) for codes in lists):
        return "no"
    many = len({code for text in cells.to_pylist() for code in _codes(text)}) > _MOST_OPTIONS
    if not matches(cells.filter(several), _PAIR).all():
        return "no" if many and counts[several].sum() < counts.sum() / 10 else "certain"
    if many or any(0 in codes for codes in lists):
        return "no"
    # Ticks rise and recur, and any of them can come first. Halves and school grades do not.
    seconds = {second for _, second in lists}
    firsts = {code for text in cells.to_pylist() for code in _codes(text)[:1] if code < 90}
    rising = all(first < second for first, second in lists)
    recurring = counts[several].sum() >= 2 * len(lists)
    shared = len(seconds) > 1 and len(seconds - firsts) < len(seconds) / 2
    return "likely" if rising and recurring and shared else "possible"


def _codes(text: str) -> list[int]:
    return [int(code) for code in re.findall(r"[0-9]+", text)]
