"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5 or (12) or 12 €.

Also durations, which are read as minutes, and codes that look like numbers: top and bottom codes,
flags, and lists of ticked answers. A cell's marks are found by itself, so no row changes how
another's are read.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.values.cells import Cells, Parsed, as_cells, matches, substitute, to_doubles
from fedpriv.datasets.values.majority import TwoWays
from fedpriv.datasets.wording import DECIMAL_COMMA

_EXPONENT = r"(?:e[-+]?\d+)?"
_INDIAN = r"[1-9]\d?(?:,\d\d)+,\d{3}"
_WRITTEN = {
    "point": rf"^-?((\d+|[1-9]\d{{0,2}}([, ']\d{{3}})+|{_INDIAN})(\.\d*)?|\.\d+){_EXPONENT}$",
    "comma": rf"^-?((\d+|[1-9]\d{{0,2}}([. ']\d{{3}})+)(,\d+)?|,\d+){_EXPONENT}$",
}
_THOUSANDS = {"point": ", '", "comma": ". '"}
CURRENCY = r"(?:r|us)?\p{Sc}|eur|usd|gbp|chf|kr\.?"
_DRESSED = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?)(?P<before>(?:{CURRENCY})?) ?(?P<inner>-?)"
    rf"(?P<digits>[\d.,](?:[\d.,' ]*\d)?{_EXPONENT})(?P<minus>-?)"
    rf"(?P<after>(?: ?(?:{CURRENCY}|%)| [\pL/]+)?)(?P<close>\)?)$"
)
_LONG_WORD = r"[^\d )]{9}"  # no unit; counting letters in _DRESSED makes it slow to compile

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

MINUTES = "min"
MINUTE_DIGITS = 6  # of a minute's fraction

# Durations and times of day: 8:30, 49:57:00, 2 days 01:57:00 or PT8H30M.
_COUNT, _SECONDS = r"\d{1,6}", r"(?P<s>\d{1,9}(?:\.\d{1,9})?)"
_DURATIONS = (
    rf"^(?P<sign>-?)(?P<d>)(?P<h>{_COUNT}):(?P<m>[0-5]\d)(?::{_SECONDS})?$",
    # As Python and pandas write them, where only the days can be negative.
    rf"^(?P<sign>)(?P<d>-?{_COUNT}) days?,? \+?(?P<h>\d\d?):(?P<m>\d\d):{_SECONDS}$",
    rf"^(?P<sign>-?)p(?:(?P<d>{_COUNT})d)?t(?:(?P<h>{_COUNT})h)?(?:(?P<m>{_COUNT})m)?"
    rf"(?:{_SECONDS}s)?$",
)
_MINUTES_IN = {"d": 24 * 60, "h": 60, "m": 1, "s": 1 / 60}


@dataclass(frozen=True)
class NumberReadings:
    """Some cells under each decimal mark, with NaN where they make no number."""

    cells: Cells
    point: Doubles
    comma: Doubles
    units: Cells  # each cell's, which the readings leave off
    unit: str  # the one that the column has; empty if it has none, or a mix of them

    @property
    def has_unit(self) -> Bools:
        written = np.asarray(pc.not_equal(self.units, ""))
        return np.asarray(written & ~np.isnan(np.fmax(self.point, self.comma)))

    @property
    def mixed_units(self) -> Bools:
        return self.has_unit & (not self.unit)

    @property
    def ambiguous(self) -> Bools:
        return np.abs(self.point - self.comma) > 0

    def alone(self, mark: str | None) -> Doubles:
        """What each cell says by itself. `mark` settles those that can be read in two ways."""
        settled_by_mark = getattr(self, mark) if mark else np.nan
        return np.where(self.ambiguous, settled_by_mark, np.fmax(self.point, self.comma))

    def only(self, mark: str) -> Bools:
        """The cells that no other mark can read."""
        return self.two_ways(None).proofs[mark] & ~self.mixed_units

    @property
    def readable(self) -> Bools:
        return ~np.isnan(self.alone("point")) & ~self.mixed_units

    @property
    def proven(self) -> set[str]:
        return {mark for mark in _WRITTEN if self.only(mark).any()}

    def example(self, which: Bools) -> str:
        return str(self.cells[int(which.argmax())])

    def two_ways(self, default: str | None) -> TwoWays:
        point, comma = ~np.isnan(self.point), ~np.isnan(self.comma)
        proofs = {"point": point & ~comma, "comma": comma & ~point}
        return TwoWays("decimal", {"point": self.point, "comma": self.comma}, proofs, default)


def read_both_ways(cells: Cells, bounded: Bools) -> NumberReadings:
    """Read folded, unmarked `cells` under each decimal mark. `bounded` ones may lack the unit."""
    candidate = matches(cells, r"\d")
    point, comma = np.full((2, len(cells)), np.nan)
    units, unit = pa.repeat(pa.scalar("", cells.type), len(cells)), ""
    if candidate.any():
        digits, found, unit = _strip_units(_in_minutes(cells.filter(candidate)), bounded[candidate])
        units = pc.replace_with_mask(units, candidate, found)
        point[candidate], comma[candidate] = _read(digits, "point"), _read(digits, "comma")
    return NumberReadings(cells, point, comma, units, unit)


def _in_minutes(cells: Cells) -> Cells:
    """The cells, with each duration as a number and its unit, written without a decimal mark."""
    found = minutes(cells)
    which = ~np.isnan(found)
    written = (f"{n * 10**MINUTE_DIGITS:.0f}e-{MINUTE_DIGITS} {MINUTES}" for n in found[which])
    return pc.replace_with_mask(cells, which, as_cells(written)) if which.any() else cells


def decide(
    name: str, readings: NumberReadings, decimal: str | None, usual: Callable[[], str | None]
) -> Parsed:
    """Read by the mark that is set, else the one the column proves, else the file's `usual` one."""
    guesses = []
    proven = readings.proven
    ambiguous = readings.ambiguous & ~readings.mixed_units
    if decimal is None and len(proven) == 1:
        (decimal,) = proven
        if decimal == "comma":
            guesses.append(f"{name}{DECIMAL_COMMA}")
    elif decimal is None and not proven:
        decimal = usual() if ambiguous.any() else "point"
        if decimal and ambiguous.any():
            value = getattr(readings, decimal)[ambiguous][0]
            guesses.append(
                f"{name}: {readings.example(ambiguous)} is read as {value:.15g}, with a decimal "
                f"{decimal} (dataset.decimal)."
            )
    if decimal:
        values = np.where(readings.mixed_units, np.nan, getattr(readings, decimal))
        return Parsed(values, ~np.isnan(values), guesses)
    agreed = np.where(
        readings.readable & (readings.point == readings.comma), readings.point, np.nan
    )
    return Parsed(agreed, readings.readable, ambiguity=_ambiguity(name, readings, ambiguous))


def _ambiguity(name: str, readings: NumberReadings, ambiguous: Bools) -> FedprivError:
    if readings.proven:
        point, comma = (readings.example(readings.only(mark)) for mark in ("point", "comma"))
        cause = f"Column {name} mixes decimal points ({point}) and decimal commas ({comma})."
    else:
        at = int(ambiguous.argmax())
        cause = (
            f"In column {name}, {readings.cells[at]} is {readings.point[at]:.15g} with a decimal "
            f"point and {readings.comma[at]:.15g} with a decimal comma."
        )
    return FedprivError(cause, "Add dataset.decimal=point or dataset.decimal=comma.")


def _read(digits: Cells, mark: str) -> Doubles:
    valid = matches(digits, _WRITTEN[mark])
    plain = digits.filter(valid)
    for separator in _THOUSANDS[mark]:
        plain = pc.replace_substring(plain, separator, "")
    numbers = np.full(len(digits), np.nan)
    numbers[valid] = to_doubles(pc.replace_substring(plain, ",", "."), valid[valid])
    return np.where(np.isinf(numbers), np.nan, numbers)


def _strip_units(cells: Cells, bounded: Bools) -> tuple[Cells, Cells, str]:
    """Signed digits, the unit that was taken off each cell, and that unit if they agree on one."""
    if matches(cells, r"^-?[\d.,]+$").all():
        return cells, pa.repeat(pa.scalar("", cells.type), len(cells)), ""
    cells = substitute(substitute(cells, "[−–]", "-"), "’", "'")
    nothing = pc.cast("", cells.type)
    found = pc.extract_regex(pc.if_else(matches(cells, _LONG_WORD), nothing, cells), _DRESSED)
    part = {field.name: pc.struct_field(found, field.name).fill_null("") for field in found.type}
    has = {name: np.asarray(pc.not_equal(text, "")) for name, text in part.items()}
    units = pc.utf8_trim(pc.binary_join_element_wise(part["before"], part["after"], nothing), " ")
    has_unit = has["before"] | has["after"]
    kinds = pc.unique(units.filter(has_unit))
    singulars = {kind.removesuffix("s") if len(kind) > 3 else kind for kind in kinds.to_pylist()}
    # An amount may lack its currency, and 64 the unit of "90 years or older". But 50% beside 0.5
    # is no unit.
    bare = (has["digits"] & ~has_unit & ~bounded).any() and (has_unit & ~bounded).any()
    one_unit = len(singulars) == 1 and (not bare or matches(kinds, f"^(?:{CURRENCY})$").all())
    negative = matches(part["sign"], "-") | has["inner"] | has["minus"] | has["open"]
    signs = pc.if_else(negative, pc.cast("-", cells.type), nothing)
    digits = pc.binary_join_element_wise(signs, part["digits"], nothing)
    valid = has["digits"] & (has["open"] == has["close"])
    return pc.if_else(valid, digits, cells), units, str(kinds[0]) if one_unit else ""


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


def minutes(cells: Cells) -> Doubles:
    """Return the minutes in each of the folded `cells`, and NaN where it is no duration."""
    found = np.full(len(cells), np.nan)
    candidate = matches(cells, r"^[-\d days,+]+:\d\d|^-?p(\d+d)?t\d")
    if candidate.any():
        found[candidate] = np.fmax.reduce(
            [_read_duration(cells.filter(candidate), f) for f in _DURATIONS]
        )
    return np.round(found, MINUTE_DIGITS)


def _read_duration(cells: Cells, form: str) -> Doubles:
    parts = pc.extract_regex(cells, form)
    total = np.zeros(len(cells))
    for name, size in _MINUTES_IN.items():
        text = pc.struct_field(parts, name).fill_null("")
        total += size * np.nan_to_num(to_doubles(text, matches(text, r"\d")))
    negative = matches(pc.struct_field(parts, "sign").fill_null(""), "-")
    return np.where(parts.is_valid(), np.where(negative, -total, total), np.nan)
