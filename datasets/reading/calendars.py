"""The numbers that Stata and SPSS store for dates and times, as ISO text."""

import re

import numpy as np

from fedpriv.core.arrays import Doubles

_DAY = 86_400
_STATA_EPOCH, _SPSS_EPOCH = np.datetime64("1960-01-01"), np.datetime64("1582-10-14")
_MONTHS_IN = {"m": 1, "q": 3, "h": 6}
# The months that began after a leap second, which Stata's %tC counts.
_LEAPS = (
    "1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 "
    "1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 "
    "2006-01 2009-01 2012-07 2015-07 2017-01"
)
_UNITS = {
    r"%-?t[cC](HH|Hh|hH|hh)[^DdCcYyNnJjLlOoWwQq]*": "milliseconds of a day",
    r"%-?(td|d).*": "d",
    **{rf"%-?t{unit}.*": unit for unit in "cCwmqh"},
    r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*": "seconds since 1582",
    r"D?TIME[\d.]*": "seconds",
}


def unit_of(display: str | None) -> str | None:
    """What a display format says that its numbers count. A year (%ty) stays a number."""
    return next((unit for form, unit in _UNITS.items() if re.fullmatch(form, display or "")), None)


def as_text(values: Doubles, unit: str) -> list[str]:
    """The first day of each period, or a time as 09:30:00. NaN is a blank."""
    counts = np.clip(np.nan_to_num(values), -1e15, 1e15)
    if unit == "seconds":
        texts = list(map(_clock, counts))
    elif unit == "milliseconds of a day":
        texts = list(map(_clock, counts / 1000 % _DAY))
    else:
        texts = np.datetime_as_string(_days(counts, unit), "D").tolist()
    return ["" if blank else text for text, blank in zip(texts, np.isnan(values), strict=True)]


def _days(counts: Doubles, unit: str) -> np.ndarray:
    if unit == "seconds since 1582":
        return np.asarray(_SPSS_EPOCH + (counts // _DAY).astype(np.int64))
    if unit == "C":
        ends = (np.array(_LEAPS.split(), "datetime64[ms]") - _STATA_EPOCH).astype(np.int64)
        counts = counts - 1000 * np.searchsorted(
            ends + 1000 * np.arange(len(ends)), counts, "right"
        )
    whole = (counts // (1000 * _DAY if unit in "cC" else 1)).astype(np.int64)
    if unit == "w":  # every year has 52 weeks, and the last is longer
        years = _STATA_EPOCH.astype("datetime64[Y]") + whole // 52
        return np.asarray(years.astype("datetime64[D]") + whole % 52 * 7)
    if unit in _MONTHS_IN:
        return np.asarray(_STATA_EPOCH.astype("datetime64[M]") + whole * _MONTHS_IN[unit])
    return np.asarray(_STATA_EPOCH + whole)


def _clock(seconds: float) -> str:
    minutes, second = divmod(int(abs(seconds)), 60)
    return f"{'-' * bool(seconds < 0)}{minutes // 60:02}:{minutes % 60:02}:{second:02}"
