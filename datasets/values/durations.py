"""Durations and times of day, read as minutes: 8:30, 49:57:00, 2 days 01:57:00 or PT8H30M."""

import numpy as np
import pyarrow.compute as pc

from fedpriv.core.arrays import Doubles
from fedpriv.datasets.values.cells import Cells, matches, to_doubles

MINUTES = "min"
DIGITS = 6  # of a minute's fraction

_COUNT, _SECONDS = r"\d{1,6}", r"(?P<s>\d{1,9}(?:\.\d{1,9})?)"
_FORMS = (
    rf"^(?P<sign>-?)(?P<d>)(?P<h>{_COUNT}):(?P<m>[0-5]\d)(?::{_SECONDS})?$",
    # As Python and pandas write them, where only the days can be negative.
    rf"^(?P<sign>)(?P<d>-?{_COUNT}) days?,? \+?(?P<h>\d\d?):(?P<m>\d\d):{_SECONDS}$",
    rf"^(?P<sign>-?)p(?:(?P<d>{_COUNT})d)?t(?:(?P<h>{_COUNT})h)?(?:(?P<m>{_COUNT})m)?"
    rf"(?:{_SECONDS}s)?$",
)
_MINUTES_IN = {"d": 24 * 60, "h": 60, "m": 1, "s": 1 / 60}


def minutes(cells: Cells) -> Doubles:
    """Return the minutes in each of the folded `cells`, and NaN where it is no duration."""
    found = np.full(len(cells), np.nan)
    candidate = matches(cells, r"^[-\d days,+]+:\d\d|^-?p(\d+d)?t\d")
    if candidate.any():
        found[candidate] = np.fmax.reduce([_read(cells.filter(candidate), f) for f in _FORMS])
    return np.round(found, DIGITS)


def _read(cells: Cells, form: str) -> Doubles:
    parts = pc.extract_regex(cells, form)
    total = np.zeros(len(cells))
    for name, size in _MINUTES_IN.items():
        text = pc.struct_field(parts, name).fill_null("")
        total += size * np.nan_to_num(to_doubles(text, matches(text, r"\d")))
    negative = matches(pc.struct_field(parts, "sign").fill_null(""), "-")
    return np.where(parts.is_valid(), np.where(negative, -total, total), np.nan)
