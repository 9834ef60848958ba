"""Dates as people write them, read as days since 1970. A time of day is ignored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.values.cells import (
    Cells,
    Parsed,
    as_cells,
    matches,
    positions,
    substitute,
    to_doubles,
)
from fedpriv.datasets.values.majority import TwoWays

FIRST_SHORT_YEAR = 1940  # two-digit years run for a century from here

# English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = (
    "jan january januar janv janvier ene enero gen gennaio janeiro januari",
    "feb february februar févr février febrero febbraio fev fevereiro februari",
    "mar march mär märz mrz mars marzo março mrt maart",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio maio mei",
    "jun june juni juin junio giu giugno junho",
    "jul july juli juil juillet julio lug luglio julho",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set settembre setembro",
    "oct october okt oktober octobre octubre ott ottobre out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre dic diciembre dicembre dezembro",
)
_MONTHS = {name: i + 1 for i, names in enumerate(_MONTH_NAMES) for name in names.split()}
_TIME = r",?[t :]\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?$"
_DAY, _NAME, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>\pL{3,})\.?", r"(?P<y>\d{4}|\d\d)"
_GAP = r"(?:[-/., ]*| de )"
_CLEAR_FORMS = (
    r"^(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)$",
    rf"^{_DAY}{_GAP}{_NAME}{_GAP}{_YEAR}$",
    rf"^{_NAME}{_GAP}{_DAY}[-/., ]+{_YEAR}$",
    r"^(?P<y>(?:19|20)\d\d)[-/](?P<m>\d\d)(?P<d>)$",
    rf"^(?P<d>){_NAME}[- ]?(?P<y>\d{{4}})$",
    r"^(?P<y>1[89]\d\d|2\d\d\d|9999)(?P<m>\d\d)(?P<d>\d\d)(?:[t ]?[0-2]\d[0-5]\d(?:\d\dz?)?)?$",
)
_ORDERED_FORMS = {
    "dmy": rf"^(?P<d>\d\d?)[-/.] ?(?P<m>\d\d?)[-/.] ?{_YEAR}$",
    "mdy": rf"^(?P<m>\d\d?)[-/.] ?(?P<d>\d\d?)[-/.] ?{_YEAR}$",
    "ymd": r"^(?P<y>\d\d)[-/.](?P<m>\d\d)[-/.](?P<d>\d\d)$",
}
_BETWEEN_POINTS = r"^\d+\."  # where nobody puts the month first
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
# Databases write such dates for "no end yet" and "not known".
_FIRST_OPEN_END, _LAST_OPEN_START = "2099-12-31", "0001-12-31"
_OTHER_OPEN_STARTS = ("1753-01-01", "1899-12-30", "1900-01-01")


def is_open_ended(days: Doubles) -> Bools:
    """Which days are no real ones, but stand-ins such as 9999-12-31."""
    texts = [_FIRST_OPEN_END, _LAST_OPEN_START, *_OTHER_OPEN_STARTS]
    end, start, *others = np.array(texts, "datetime64[D]").astype(np.int64)
    return np.asarray((days >= end) | (days <= start) | np.isin(days, others))


@dataclass(frozen=True)
class DateReadings:
    """Some cells under each order of day, month and year, with NaN where they make no date."""

    cells: Cells
    clear: Doubles  # those that need no order
    ordered: dict[str, Doubles]

    @property
    def possible(self) -> set[str]:
        """The orders that read every cell that some order reads."""
        needed = ~np.isnan(np.fmax.reduce(list(self.ordered.values())))
        orders = {order for order, days in self.ordered.items() if not np.isnan(days[needed]).any()}
        return orders - {"ymd"} or orders

    @property
    def only_year_first(self) -> Bools:
        others = np.fmax(self.clear, np.fmax(self.ordered["dmy"], self.ordered["mdy"]))
        return np.isnan(others) & ~np.isnan(self.ordered["ymd"])

    def two_ways(self) -> TwoWays:
        days = {order: np.fmax(self.clear, self.ordered[order]) for order in ("dmy", "mdy")}
        dmy, mdy = (~np.isnan(self.ordered[order]) for order in days)
        proofs = {"dmy": dmy & (~mdy | matches(self.cells, _BETWEEN_POINTS)), "mdy": mdy & ~dmy}
        return TwoWays("dates", days, proofs)

    def about_centuries(self, name: str, days: Doubles) -> list[str]:
        if matches(self.cells.filter(~np.isnan(days)), r"\d{4}").all():
            return []
        return [
            f"{name}: two-digit years are read as {FIRST_SHORT_YEAR} to {FIRST_SHORT_YEAR + 99}."
        ]


def read_every_way(cells: Cells) -> DateReadings:
    """Read folded `cells` under each order of day, month and year."""
    candidate = matches(cells, r"\d[-/. ]+\d+[-/.]|\d{4}[-/]\d|\pL{3}.*\d\d|^\d{8}")
    days = np.full((1 + len(_ORDERED_FORMS), len(cells)), np.nan)
    if candidate.any():
        dates = substitute(cells.filter(candidate), _TIME, "")
        named = matches(dates, r"[^\d./ -]").any()  # the forms with names are slow to compile
        forms = [form for form in _CLEAR_FORMS if named or _NAME not in form]
        days[0, candidate] = np.fmax.reduce([_read(dates, form) for form in forms])
        days[1:, candidate] = [_read(dates, form) for form in _ORDERED_FORMS.values()]
    return DateReadings(cells, days[0], dict(zip(_ORDERED_FORMS, days[1:], strict=True)))


def decide(
    name: str, readings: DateReadings, order: str | None, usual: Callable[[], str | None]
) -> Parsed:
    """Read by the order that is set, else the one the column proves, else the likely one."""
    needs_order = ~np.isnan(np.fmax.reduce(list(readings.ordered.values())))
    guesses = []
    if needs_order.any() and order is None:
        order = _likely_order(readings, usual)
        if order is None:
            readable = needs_order | ~np.isnan(readings.clear)
            return Parsed(readings.clear, readable, ambiguity=_ambiguity(name, readings))
        guesses.append(f"{name}: dates are read {_ORDER_NAMES[order]} (dataset.dates={order}).")
    days = np.fmax(readings.clear, readings.ordered[order or "dmy"])
    return Parsed(days, ~np.isnan(days), guesses)


def _likely_order(readings: DateReadings, usual: Callable[[], str | None]) -> str | None:
    possible = readings.possible
    if len(possible) < 2:
        return next(iter(possible), None)
    if np.array_equal(readings.ordered["dmy"], readings.ordered["mdy"], equal_nan=True):
        return "dmy"
    return usual() or suggested_order(readings)


def suggested_order(readings: DateReadings) -> str | None:
    """Return the order that points between the parts suggest, or a series of months' first days."""
    cells = readings.cells.filter(~np.isnan(np.fmax.reduce(list(readings.ordered.values()))))
    if matches(cells, _BETWEEN_POINTS).all():
        return "dmy"
    monthly = {"dmy": r"^0?1\D", "mdy": r"^\d+\D0?1\D"}
    firsts = (order for order, form in monthly.items() if matches(cells, form).all())
    return next(firsts, None) if len(cells) > 12 else None


def _ambiguity(name: str, readings: DateReadings) -> FedprivError:
    dmy, mdy = readings.ordered["dmy"], readings.ordered["mdy"]
    if readings.possible:
        at = int((np.abs(dmy - mdy) > 0).argmax())
        one, other = (np.datetime64(int(days[at]), "D") for days in (dmy, mdy))
        cause = (
            f"In column {name}, {readings.cells[at]} is {one} day first and {other} month first."
        )
    else:
        one, other = (
            readings.cells[int((~np.isnan(ours) & np.isnan(theirs)).argmax())]
            for ours, theirs in ((dmy, mdy), (mdy, dmy))
        )
        cause = f"Column {name} mixes dates with the day first ({one}) and not ({other})."
    return FedprivError(cause, "Add dataset.dates=dmy or dataset.dates=mdy.")


def _read(cells: Cells, form: str) -> Doubles:
    found = pc.extract_regex(cells, form)
    texts = {part: pc.struct_field(found, part).fill_null("") for part in "ymd"}
    year, month, day = (to_doubles(text, matches(text, r"^\d")) for text in texts.values())
    by_name = np.array([*_MONTHS.values(), np.nan])[positions(texts["m"], as_cells(list(_MONTHS)))]
    month, day = np.fmax(month, by_name), np.nan_to_num(day, nan=1)
    short = matches(texts["y"], r"^\d\d$")
    year = np.where(short, FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100, year)
    valid = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    first, following = (
        (months + step).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        for step in (0, 1)
    )
    return np.where(valid & (day <= following - first), first + day - 1, np.nan)
