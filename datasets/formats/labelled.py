"""SPSS, Stata and SAS files: their text, their dates and their value labels."""

import codecs
import io
import re
import struct
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.formats.frames import cell_text, check_frame, from_series, from_texts
from fedpriv.datasets.formats.source import (
    OR_WESTERN,
    XPORT,
    ReadOptions,
    Source,
    codec,
    stray_notice,
)
from fedpriv.datasets.schema import Number, fold
from fedpriv.datasets.table import Table, assemble, check_size
from fedpriv.datasets.values.cells import as_cells, tidy_texts
from fedpriv.datasets.values.column import Column

# ReadStat hands each byte over as one character, and Python decodes: it knows other names than
# iconv does, and can do so cell by cell.
_BYTES = "ISO-8859-1"
_FEWEST_RESTATED = 5
_RESTATING = re.compile(
    r"(?i)(?:aged? |alter |edad |âge )?[$€£]?(-?(?:0|[1-9]\d*)(?:\.\d+)?)(%| \D{1,20})?"
)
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
_SAS_UNITS = {
    r"(DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|[BE]8601(D[NTXZ]|LX)|IS8601D[NTZ]|NLDATM\w*|EURDFDT)"
    r"[\d.]*": "seconds since 1960",
    r"(TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|[BE]8601(T[MXZ]|LZ)|IS8601(T[MZ]|LZ)|NLTIM\w*)"
    r"[\d.]*": "seconds",
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|WEEKDAT[EX]|WORDDAT[EX]"
    r"|JULIAN|YEAR|([BE]|IS)8601DA|NLDATE\w*|EURDF(DD|DE|MY|WDX|WKX))[\d.]*": "d",
}
_XPORT_RECORD = 80  # bytes


@dataclass
class _Decoder:
    encoding: str
    truncating: bool  # SPSS cuts text at its column's width, even within a character
    strays: bool = False

    def __call__(self, text: str) -> str:
        if text.isascii():
            return text
        data = text.encode(_BYTES)
        decoder = codecs.getincrementaldecoder(codec(self.encoding))(OR_WESTERN)
        decoded = decoder.decode(data, final=not self.truncating)
        self.strays |= not data.startswith(decoded.encode(codec(self.encoding), "replace"))
        return decoded


def read_labelled(source: Source, options: ReadOptions) -> Table:
    """Read SPSS, Stata or SAS. Values that the file declares missing arrive as blanks."""
    reader, named = _reader(source), options.dialect.encoding
    with source.parsing():
        if source.data.startswith(XPORT) and len(source.data) % _XPORT_RECORD:
            raise EOFError("it ends within a record")
        decode = _Decoder(named or _declared_encoding(source, reader), source.kind == "SPSS")
        codec(decode.encoding)
        more = {"user_missing": True} if source.kind == "SPSS" else {}
        _, facts = reader(io.BytesIO(source.data), metadataonly=True, encoding=_BYTES, **more)
        declared = facts.missing_ranges
        check_size(facts.number_rows or 0, facts.number_columns or 0, source.path)
        data = _with_long_texts_as_bytes(source.data)
        frame, facts = reader(io.BytesIO(data), encoding=_BYTES, disable_datetime_conversion=True)
    check_frame(frame, source.path)
    features = options.schema.features if options.schema else ()
    as_numbers = {fold(feature.name) for feature in features if isinstance(feature, Number)}
    columns, notices = [], []
    for key in facts.column_names:
        series = frame[key]
        name, kind = decode(key), facts.readstat_variable_types[key]
        display = facts.original_variable_types.get(key)
        labels: dict[object, str] = {
            decode(code) if isinstance(code, str) else code: decode(str(label))
            for code, label in facts.variable_value_labels.get(key, {}).items()
        }
        unit = _unit_of(display, _SAS_UNITS if source.kind == "SAS" else _UNITS)
        if kind == "string":
            index, texts = pd.factorize(series.fillna(""))
            column = from_texts(name, list(map(decode, texts)), index)
        elif unit and fold(name) not in as_numbers:
            columns.append(_date_column(name, series, unit, labels))
            continue
        else:
            column = from_series(name, series.astype(float))
            if unit or re.match("%-?tb", display or ""):
                notices.append(f"{name} holds dates ({display}), read as the numbers stored.")
        words = _labels(labels)
        ends = [(each["lo"], each["hi"]) for each in declared.get(key, ())]
        if kind == "string":
            column = replace(column, missing_codes=tuple(decode(code) for code, _ in ends))
        else:  # Stata's .a to .z have letters for codes
            letters = tuple(code for code in labels if isinstance(code, str))
            ranges = tuple((low, high) for low, high in np.nan_to_num(ends).tolist())
            column = replace(column, missing_codes=letters, missing_ranges=ranges)
        column = replace(column, labels=words, restated=_restated(words))
        if options.strict and options.settings.codebook != "public" and _count_from_start(words):
            column = _without_trust_in_codes(column, options, fold(name) in as_numbers)
        columns.append(column)
    if decode.strays and options.trained.encoding and not named:
        dialect = options.dialect.replace(encoding=options.trained.encoding)
        return read_labelled(source, replace(options, dialect=dialect))
    if decode.strays:
        refuse = bool(named) and not options.strict
        notices.append(stray_notice(source.path, decode.encoding, refuse=refuse))
    table = assemble(columns, options.dialect, source.kind, notices)
    return replace(table, labelled_kind=None if source.kind == "SAS" else source.kind)


def _reader(source: Source) -> Any:
    import pyreadstat

    if source.kind == "SAS":
        return pyreadstat.read_xport if source.data.startswith(XPORT) else pyreadstat.read_sas7bdat
    return pyreadstat.read_sav if source.kind == "SPSS" else pyreadstat.read_dta


def _declared_encoding(source: Source, reader: Any) -> str:
    if source.kind == "Stata":
        return "UTF-8"
    import pyreadstat

    with suppress(pyreadstat.ReadstatError, UnicodeError):  # a label that belies the declaration
        return reader(io.BytesIO(source.data), metadataonly=True)[1].file_encoding or "UTF-8"
    return "UTF-8"


def _with_long_texts_as_bytes(data: bytes) -> bytes:
    """The file, in which each byte of a Stata strL is a character: ReadStat takes them as UTF-8."""
    head = re.match(rb"(?s)<stata_dta>.{17}(\d+).{21}([LM])SF.*?<map>", data[:2048])
    if not head:
        return data
    order = "<" if head[2] == b"L" else ">"
    offsets, size = struct.Struct(f"{order}14Q"), struct.Struct(f"{order}I")
    places = offsets.unpack_from(data, head.end())
    start = at = places[10] + len("<strls>")
    parts, lead = [], 12 if head[1] == b"117" else 16  # "GSO", the cell's place and its type
    while data.startswith(b"GSO", at):
        begin = at + lead + size.size
        end = begin + size.unpack_from(data, at + lead)[0]
        text = data[begin:end].decode(_BYTES).encode()
        parts += [data[at : at + lead], size.pack(len(text)), text]
        at = end
    texts = b"".join(parts)
    if not (growth := len(texts) - (at - start)):
        return data
    moved = offsets.pack(*places[:11], *(place + growth for place in places[11:]))
    return data[: head.end()] + moved + data[head.end() + offsets.size : start] + texts + data[at:]


def _date_column(
    name: str, series: "pd.Series[Any]", unit: str, labels: Mapping[object, str]
) -> Column:
    """Return each period's first day, or a time as 09:30:00. A labelled code is its label."""
    index, values = pd.factorize(series.astype(float).to_numpy(), use_na_sentinel=False)
    counts = np.clip(np.nan_to_num(values.astype(np.float64)), -1e15, 1e15)
    if unit in ("seconds", "milliseconds of a day"):
        texts = list(map(_clock, counts if unit == "seconds" else counts / 1000 % _DAY))
    else:
        texts = np.datetime_as_string(_days(counts, unit), "D").tolist()
    pairs = zip(values.tolist(), texts, strict=True)
    return from_texts(
        name, ["" if np.isnan(n) else labels.get(n, text) for n, text in pairs], index
    )


def _labels(declared: Mapping[object, str]) -> dict[str, str]:
    codes = Column.from_text("", as_cells(map(cell_text, declared)))
    words = tidy_texts(list(declared.values()))
    pairs = zip(codes.cells.take(codes.index).to_pylist(), words, strict=True)
    return {code: word for code, word in pairs if code and word}


def _count_from_start(labels: Mapping[str, str]) -> bool:
    """Whether the codes run from 0 or 1 without a gap, as when a tool numbers the values it finds.

    One more row can then change the code of every other.
    """
    return any(set(labels) == set(map(str, range(at, len(labels) + at))) for at in (0, 1))


def _without_trust_in_codes(column: Column, options: ReadOptions, as_number: bool) -> Column:
    """Return the column to be read by its labels, unless the user's schema speaks of its codes."""
    schema = options.schema
    is_declared = schema is not None and bool(schema.features) and not schema.drafted
    region = schema.region if schema else None
    names_regions = region and not region.groups and fold(region.column) == fold(column.name)
    if not is_declared or (names_regions and schema and not schema.sizes):
        return replace(column, by_label=bool(column.labels))
    other = [
        c for c, word in column.labels.items() if re.fullmatch(r"-?[\d.]+", word) and word != c
    ]
    if as_number and len(other) > len(column.labels) / 2:
        raise FedprivError(
            f"The codes of {column.name} are not the numbers that their labels say: "
            f"{other[0]} stands for {column.labels[other[0]]}.",
            "Save the column as plain numbers. To use its codes, add dataset.codebook=public.",
        )
    return column


def _restated(labels: Mapping[str, str]) -> frozenset[str]:
    """The codes whose labels only say the number again, as "34" or "34 years", if most do."""
    units = {}
    for code, label in labels.items():
        found = _RESTATING.fullmatch(re.sub(r"(?<=\d),(?=\d{3}\b)", "", label))
        if found and found[1] == code:
            units[code] = found[2]
    # "1 Agree" and "2 Disagree" repeat their codes too, but share no unit.
    unit, count = next(iter(Counter(units.values()).most_common(1)), (None, 0))
    if count < _FEWEST_RESTATED or count <= len(labels) / 2:
        return frozenset()
    return frozenset(code for code in units if units[code] == unit)


def _unit_of(display: str | None, units: Mapping[str, str]) -> str | None:
    """What a display format says that its numbers count. A year (%ty) stays a number."""
    return next((unit for form, unit in units.items() if re.fullmatch(form, display or "")), None)


def _days(counts: Doubles, unit: str) -> NDArray[np.datetime64]:
    if unit.startswith("seconds since"):
        epoch = _SPSS_EPOCH if unit.endswith("1582") else _STATA_EPOCH
        return np.asarray(epoch + (counts // _DAY).astype(np.int64))
    if unit == "C":
        ends = (np.array(_LEAPS.split(), "datetime64[ms]") - _STATA_EPOCH).astype(np.int64)
        leaps = np.searchsorted(ends + 1000 * np.arange(len(ends)), counts, "right")
        counts = counts - 1000 * leaps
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
