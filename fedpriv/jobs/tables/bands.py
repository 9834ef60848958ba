"""Where a number or a date is cut into the bands of a table, and what those are called."""

import datetime
import math
from collections.abc import Sequence
from itertools import pairwise

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.encoding import EPOCH, MISSING
from fedpriv.datasets.schema import Date, Number
from fedpriv.queries.cells import LARGEST, MOST_CUTS

_MOST_BANDS = 10
_MOST_WHOLE_VALUES = 20  # up to so many, each has a cell
_MONTHS_IN_A_BAND = (1, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 2400, 6000, 12000)


def value_of(feature: Number | Date, written: object) -> float:
    """Return what a user wrote as a number. A date is a number of days."""
    text = str(written).strip()
    try:
        if isinstance(feature, Date):
            return _days(datetime.datetime.fromisoformat(text).date())
        if abs(number := float(text)) <= LARGEST:
            return number + 0.0
    except ValueError:
        pass
    kind, example = ("date", "2020-01-31") if isinstance(feature, Date) else ("number", "2500.5")
    raise FedprivError(
        f"{feature.name} holds {kind}s, and {text!r} is not one.", f"Write a {kind} like {example}."
    )


def shown(feature: Number | Date, value: float) -> str:
    """Return a value as a reader expects it. A year has no comma."""
    if isinstance(feature, Date):
        return (EPOCH + datetime.timedelta(value)).isoformat()
    grouping = "," if max(abs(feature.min), abs(feature.max)) >= 10_000 else ""
    return f"{value:z{grouping}.15g}"


def given_cuts(feature: Number | Date, written: object) -> tuple[float, ...]:
    """Return a user's cuts, from a list or from text with commas."""
    items = split_values(written)
    if not 0 < len(items) <= MOST_CUTS:
        raise FedprivError(
            f"{feature.name} is to be cut at {len(items):,} values.",
            f"Give from 1 to {MOST_CUTS:,}.",
        )
    values = {value_of(feature, item) for item in items}
    if _is_whole(feature):
        values = {float(math.ceil(value)) for value in values}
    return tuple(sorted(values))


def split_values(written: object) -> list[object]:
    if isinstance(written, str):
        return [item for item in written.split(",") if item.strip()]
    return list(written) if hasattr(written, "__iter__") else [written]


def round_cuts(feature: Number | Date) -> tuple[float, ...]:
    """Return cuts at round values, which follow from the public range alone."""
    if isinstance(feature, Date):
        return _calendar_cuts(feature)
    low, high = feature.min, feature.max
    if feature.whole and high - low < _MOST_WHOLE_VALUES:
        return tuple(map(float, range(math.ceil(low) + 1, math.floor(high) + 1)))
    if feature.scale == "log" and high >= 10 * max(low, 1):
        return _log_cuts(low, high)
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_BANDS))
    step = next(power * m for m in (1, 2, 5, 10, 20) if (high - low) / (power * m) <= _MOST_BANDS)
    multiples = range(math.floor(low / step), math.ceil(high / step) + 1)
    cuts = {float(f"{multiple * step:.15g}") for multiple in multiples}
    return tuple(sorted(cut for cut in cuts if low < cut < high))


def band_labels(feature: Number | Date, cuts: Sequence[float]) -> tuple[str, ...]:
    """Return a label for each band. The first and the last are open, as rows may lie outside."""
    missing = (MISSING,) * feature.missing
    if not cuts:
        return ("any", *missing)
    first, last = shown(feature, cuts[0]), shown(feature, cuts[-1])
    between = [_between(feature, low, high) for low, high in pairwise(cuts)]
    if isinstance(feature, Date):
        return (f"before {first}", *between, f"{last} and later", *missing)
    lowest, highest = f"under {first}", f"{last} and over"
    if feature.whole and cuts[0] - 1 == math.ceil(feature.min):
        lowest = shown(feature, cuts[0] - 1)
    if feature.whole and cuts[-1] == math.floor(feature.max):
        highest = last
    return (lowest, *between, highest, *missing)


def _between(feature: Number | Date, low: float, high: float) -> str:
    if not _is_whole(feature):
        return f"{shown(feature, low)} to under {shown(feature, high)}"
    first, last = shown(feature, low), shown(feature, high - 1)
    if isinstance(feature, Date) and first.endswith("-01-01") and last.endswith("-12-31"):
        first, last = first[:4], last[:4]
    return first if first == last else f"{first} to {last}"


def _log_cuts(low: float, high: float) -> tuple[float, ...]:
    """Return the highest values of the series 1, 2, 5, 10, 20 and so on within the range."""
    powers = range(math.ceil(math.log10(high)) + 1)
    series = [float(first * 10**power) for power in powers for first in (1, 2, 5)]
    return tuple(cut for cut in series if low < cut < high)[1 - _MOST_BANDS :]


def _calendar_cuts(feature: Date) -> tuple[float, ...]:
    """Return the first days of months, quarters or years; in a short range, of days or weeks."""
    first, last = (12 * day.year + day.month - 1 for day in (feature.min, feature.max))
    if last - first < 2:
        start, end = int(_days(feature.min)), int(_days(feature.max))
        days = 1 if end - start < _MOST_WHOLE_VALUES else 7
        return tuple(map(float, range(start + days, end + 1, days)))
    step = next(months for months in _MONTHS_IN_A_BAND if (last - first) / months < 12)
    months = range((first // step + 1) * step, last + 1, step)
    return tuple(_days(datetime.date(month // 12, month % 12 + 1, 1)) for month in months)


def _days(day: datetime.date) -> float:
    return float((day - EPOCH).days)


def _is_whole(feature: Number | Date) -> bool:
    return isinstance(feature, Date) or feature.whole
