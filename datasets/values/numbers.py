"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5 or (12) or 12 €."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.values.cells import Cells, Parsed, matches, substitute, to_doubles
from fedpriv.datasets.wording import DECIMAL_COMMA

_EXPONENT = r"(?:e[-+]?\d+)?"
_INDIAN = r"[1-9]\d?(?:,\d\d)+,\d{3}"
_WRITTEN = {
    "point": rf"^-?((\d+|[1-9]\d{{0,2}}([, ']\d{{3}})+|{_INDIAN})(\.\d*)?|\.\d+){_EXPONENT}$",
    "comma": rf"^-?((\d+|[1-9]\d{{0,2}}([. ']\d{{3}})+)(,\d+)?|,\d+){_EXPONENT}$",
}
_THOUSANDS = {"point": ", '", "comma": ". '"}
_CURRENCY = r"(?:r|us)?\p{Sc}|eur|usd|gbp|chf|kr\.?"
_DRESSED = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?)(?P<before>(?:{_CURRENCY})?) ?(?P<inner>-?)"
    rf"(?P<digits>[\d.,](?:[\d.,' ]*\d)?{_EXPONENT})(?P<minus>-?)"
    rf"(?P<after>(?: ?(?:{_CURRENCY}|%)| [\pL/]+)?)(?P<close>\)?)$"
)
_LONG_WORD = r"[^\d )]{9}"  # no unit; counting letters in _DRESSED makes it slow to compile


@dataclass(frozen=True)
class NumberReadings:
    """Some cells under each decimal mark, with NaN where they make no number."""

    cells: Cells
    point: Doubles
    comma: Doubles
    has_unit: Bools  # the readings leave it off
    unit: str  # the one that the column has; empty if it has none, or a mix of them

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
        ours, theirs = (self.point, self.comma) if mark == "point" else (self.comma, self.point)
        return ~np.isnan(ours) & np.isnan(theirs) & ~self.mixed_units

    @property
    def readable(self) -> Bools:
        return ~np.isnan(self.alone("point")) & ~self.mixed_units

    @property
    def proven(self) -> set[str]:
        return {mark for mark in _WRITTEN if self.only(mark).any()}

    def example(self, which: Bools) -> str:
        return str(self.cells[int(which.argmax())])


def read_both_ways(cells: Cells, bounded: Bools) -> NumberReadings:
    """Read folded, unmarked `cells` under each decimal mark. `bounded` ones may lack the unit."""
    candidate = matches(cells, r"\d")
    point, comma = np.full((2, len(cells)), np.nan)
    has_unit, unit = np.zeros(len(cells), np.bool_), ""
    if candidate.any():
        digits, has_unit[candidate], unit = _strip_units(
            cells.filter(candidate), bounded[candidate]
        )
        point[candidate], comma[candidate] = _read(digits, "point"), _read(digits, "comma")
    return NumberReadings(cells, point, comma, has_unit & ~np.isnan(np.fmax(point, comma)), unit)


def decide(
    name: str, readings: NumberReadings, decimal: str | None, usual: Callable[[], str | None]
) -> Parsed:
    """Read by the mark that is set, else the one the column proves, else the file's `usual` one."""
    guesses = []
    if readings.unit:
        guesses.append(f"{name}: numbers are read without their {readings.unit!r}.")
    proven = readings.proven
    ambiguous = readings.ambiguous & ~readings.mixed_units
    guessed = decimal is None and ambiguous.any()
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
        return Parsed(values, ~np.isnan(values), guesses, f"decimal={decimal}" if guessed else None)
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


def _strip_units(cells: Cells, bounded: Bools) -> tuple[Cells, Bools, str]:
    """Signed digits, the cells that had a unit taken off, and that unit if they agree on one."""
    if matches(cells, r"^-?[\d.,]+$").all():
        return cells, np.zeros(len(cells), np.bool_), ""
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
    one_unit = len(singulars) == 1 and (not bare or matches(kinds, f"^(?:{_CURRENCY})$").all())
    negative = matches(part["sign"], "-") | has["inner"] | has["minus"] | has["open"]
    signs = pc.if_else(negative, pc.cast("-", cells.type), nothing)
    digits = pc.binary_join_element_wise(signs, part["digits"], nothing)
    valid = has["digits"] & (has["open"] == has["close"])
    return pc.if_else(valid, digits, cells), has_unit, str(kinds[0]) if one_unit else ""
