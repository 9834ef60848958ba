"""Codes that look like numbers: top and bottom codes, flags, and lists of ticked answers.

Each cell is taken by itself, so no row changes how another is read.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Ints
from fedpriv.datasets.values.cells import Cells, matches, substitute

# Eurostat's letters, which it joins in this order. That keeps out "eur", "usd", "sec" and "cm".
_ORDER = "bcdefinprsuz"
_LETTERS = "|".join(
    letter + "".join(f"{later}?" for later in _ORDER[i + 1 :] if letter + later != "in")
    for i, letter in enumerate(_ORDER)
)
_NOTE = rf"{_LETTERS}|[ax]|note ?\d+|prov\.?|provisional|prelim\.?|est\.?|estimated?|revised"
_SIGN = rf"[*†‡]+|\((?:{_NOTE})\)|\[(?:{_NOTE}|\d\d?)\]"
_FLAGGED = (
    (rf"^(.*\d.*?)(?: ?(?:{_SIGN}))+$", r"\1"),
    (rf"^(.*\d.*) (?:{_LETTERS})$", r"\1"),
    (r"^(.*\d[.,]\d+)[epr]$", r"\1"),  # not 12e, which may be a seat or a house
    (r"^[*†‡~≈]+ ?(.*\d.*)$", r"\1"),
)
_CAPITAL_UNIT = r" [A-Z]*[BCDFINSZ][A-Z]*$"  # billions, degrees, newtons
_FLAG_ALONE = rf"^(?:[*†‡]+|\((?:{_NOTE})\)|\[(?:{_NOTE})\])$"
NOT_AVAILABLE = r"^:( [a-z]{1,3}|[cuz])?$"  # Eurostat's colon, and why

_AND = "(?:or|and|&|oder|und|ou|et|o|y|e|of|en)"
_MORE = "more|over|older|above|higher|greater|later|after|newer|up|mehr|älter|plus|más|più|meer"
_LESS = "less|fewer|under|younger|below|lower|earlier|before|weniger|jünger|moins|menos"
_OVER = "over|above|after|(?:more|greater|older|later) than|über|mehr als|plus de|más de"
_UNDER = (
    "under|below|before|pre-?|(?:less|fewer|younger|earlier) than|unter|weniger als|vor|moins de"
    "|menos de"
)
_AMOUNT = r"([^<>=]*\d[^<>=]*?)"
# Each form, the side of the number on which the true value lies, and whether it may equal it.
_BOUNDS = (
    (rf"^(?:>=|=>|≥|⩾|at least|ab ) ?{_AMOUNT}$", r"\1", 1, True),
    (rf"^(?:<=|=<|≤|⩽|at most|up to|bis ) ?{_AMOUNT}$", r"\1", -1, True),
    (rf"^(?:>|{_OVER}) ?{_AMOUNT}$", r"\1", 1, False),
    (rf"^(?:<|{_UNDER}) ?{_AMOUNT}$", r"\1", -1, False),
    (rf"^{_AMOUNT} ?(?:\+| plus| {_AND} (?:{_MORE}))( [^\d ]+)?$", r"\1\2", 1, True),
    (rf"^{_AMOUNT} {_AND} (?:{_LESS})( [^\d ]+)?$", r"\1\2", -1, True),
)
# After a whole number. With cents it is an accountant's.
_TRAILING_MINUS = r"^[^-−–(\d]*\d+(?:[., ']\d{3})*[-−–](?:$|\D)"

Likeness = Literal["no", "possible", "likely", "certain"]

_CODE = r"(?:[1-9]?\d)"
_ANSWER = rf"^(?:-?\d{{1,3}}|{_CODE}(?:(?:[,;|] ?| ){_CODE})+[,;]?|\D*)$"
_LIST = r"\d\D+\d"
_PAIR = r"^\d+,\d+$"
_MOST_OPTIONS = 25  # with more codes, the column is more likely ages or weights


@dataclass(frozen=True)
class Marks:
    """What stands around the number in each cell. Whether `bare` is one is not asked here."""

    bare: Cells  # without flags and without the words of a bound
    flagged: Bools
    above: Bools  # the true value is at least the number: a top code
    below: Bools
    exclusive: Bools  # and is not the number itself, as in "under 18"
    trailing_minus: Bools  # a bottom code, or an accountant's negative
    suppressed: Bools  # a flag in place of the number

    @property
    def bounded(self) -> Bools:
        return self.above | self.below

    @property
    def marked(self) -> Bools:
        return self.bounded | self.flagged


def find_marks(cells: Cells, keys: Cells) -> Marks:
    """Return the marks of tidy `cells`, of which `keys` are the folded form."""
    flagged, above, below, exclusive, minus, suppressed = np.zeros((6, len(keys)), np.bool_)
    # Compiling the forms takes longer than matching them, so plain columns skip that.
    if (signs := matches(keys, r"^[*†‡(\[]")).any():
        suppressed = signs & matches(keys, _FLAG_ALONE)
    odd = matches(keys, r"\d") & matches(keys, r"[^\d.,-]|-$")
    if not odd.any():
        return Marks(keys, flagged, above, below, exclusive, minus, suppressed)
    written = bare = keys.filter(odd)
    for form, kept in _FLAGGED:
        bare = _without(bare, form, kept)[0]
    bare = pc.if_else(matches(cells.filter(odd), _CAPITAL_UNIT), written, bare)
    flagged[odd] = np.asarray(pc.not_equal(bare, written))
    for form, kept, side, inclusive in _BOUNDS:
        bare, found = _without(bare, form, kept)
        (above if side > 0 else below)[odd] |= found
        exclusive[odd] |= found & (not inclusive)
    minus[odd] = matches(bare, _TRAILING_MINUS)
    bare = pc.replace_with_mask(keys, odd, bare)
    return Marks(bare, flagged, above, below, exclusive, minus, suppressed)


def _without(cells: Cells, form: str, kept: str) -> tuple[Cells, Bools]:
    """The cells with `form` cut down to `kept`, and which of them had it."""
    found = matches(cells, form)
    if found.any():
        cells = pc.replace_with_mask(cells, found, substitute(cells.filter(found), form, kept))
    return cells, found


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
