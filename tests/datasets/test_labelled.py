"""SPSS and Stata: dates, encodings and labels."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from sample_tables import inspected, refusal, written

from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.schema import Schema

DAY = datetime.date(2021, 8, 15)
DAYS = (DAY - datetime.date(1960, 1, 1)).days
SECONDS = (DAY - datetime.date(1582, 10, 14)).days * 86_400 + 50_000
WRITERS = {"t.dta": pyreadstat.write_dta, "t.sav": pyreadstat.write_sav}


def cells(path, **options):
    column = read_table(path, **options).columns[0]
    return column.cells.take(column.index).to_pylist()


@pytest.mark.parametrize(
    ("display", "stored", "text"),
    [
        *((form, DAYS, "2021-08-15") for form in ("%td", "%tdDD/NN/CCYY", "%-td", "%d", "%dD_m_Y")),
        ("%td", -1, "1959-12-31"),
        ("%tcDDmonCCYY_HH:MM", DAYS * 864e5 + 5e7, "2021-08-15"),
        ("%tC", DAYS * 864e5 + 26_999, "2021-08-14"),  # 27 leap seconds had passed
        ("%tC", DAYS * 864e5 + 27_000, "2021-08-15"),
        ("%tcHH:MM", 34_200_000, "09:30:00"),
        ("%tw", 61 * 52 + 2, "2021-01-15"),
        ("%tmMon_CCYY", 61 * 12 + 7, "2021-08-01"),
        ("%tq", -1, "1959-10-01"),
        ("%th", 61 * 2 + 1, "2021-07-01"),
        ("%ty", 2021, "2021"),
        ("%tg", 5, "5"),
        ("%9.0g", 5, "5"),
        *((form, SECONDS, "2021-08-15") for form in ("DATE9", "EDATE10", "DATETIME23.2")),
        *((form, SECONDS, "2021-08-15") for form in ("MOYR8", "QYR8", "WKYR10")),
        ("TIME8", 34_200, "09:30:00"),
        ("DOLLAR8", 5, "5"),
    ],
)
def test_a_date_is_a_date_however_it_is_displayed(display, stored, text):
    path = "t.dta" if display.startswith("%") else "t.sav"
    WRITERS[path](
        pd.DataFrame({"a": [stored, np.nan], "b": 1}), path, variable_format={"a": display}
    )
    assert cells(path) == [text, ""]


def test_a_labelled_code_is_no_date_and_a_schema_may_ask_for_the_stored_number():
    frame = pd.DataFrame({"a": [739.0, -9.0], "y": 1})
    labels = {"a": {-9: "Not asked"}}
    pyreadstat.write_dta(frame, "t.dta", variable_format={"a": "%tm"}, variable_value_labels=labels)
    assert cells("t.dta") == ["2021-08-01", "Not asked"]
    features = [{"name": "a", "kind": "number", "min": 600, "max": 800}]
    schema = Schema.from_dict(
        {"target": {"column": "y", "classes": ["0", "1"]}, "features": features}
    )
    assert cells("t.dta", schema=schema) == ["739", "-9"]


@pytest.mark.parametrize("path", WRITERS)
@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *((name, "Zoë") for name in ("latin-1", "L1", "mac_roman", "cp850", "utf_8", "LATIN1")),
        ("koi8_r", "Юля"),
        ("WINDOWS-874", "ไทย"),
        ("shift_jis", "東京"),
    ],
)
def test_text_names_and_labels_take_any_python_encoding(path, encoding, word):
    raw = word.encode(encoding.replace("WINDOWS-", "cp"))
    mark = "q" * len(raw)
    frame = pd.DataFrame({f"a{mark}": [mark, "x"], "b": [1, 2]})
    WRITERS[path](frame, path, variable_value_labels={"b": {1: mark, 2: "x"}})
    written(Path(path).read_bytes().replace(mark.encode(), raw), path)
    _, columns = inspected(path, encoding=encoding)
    assert {name: set(found["categories"]) for name, found in columns.items()} == {
        f"a{word}": {word, "x"},
        "b": {word, "x"},
    }
    assert "dataset.encoding cannot be" in refusal(inspected, path, encoding="runes")


@pytest.mark.parametrize("version", [117, 118])
def test_long_texts_keep_their_accents_and_the_labels_after_them(version):
    frame = pd.DataFrame({"a": ["Zoë", "Zqq"], "b": pd.Categorical(["low", "high"])})
    frame.to_stata("t.dta", version=version, write_index=False, convert_strl=["a"])
    written(Path("t.dta").read_bytes().replace(b"Zqq", b"Z\xe9a"), "t.dta")
    assert cells("t.dta") == ["Zoë", "Zéa"]
    assert inspected("t.dta")[1]["b"]["categories"] == ["high", "low"]
    assert "is not utf-8" in refusal(inspected, "t.dta", encoding="utf-8")


@pytest.mark.parametrize("path", WRITERS)
@pytest.mark.parametrize(
    ("label", "kind"),
    [
        (str, "number"),
        ("{} years".format, "number"),
        ("Age {}".format, "number"),
        ("District {}".format, "category"),
        (lambda code: f"{code} {chr(65 + code % 26)}", "category"),
        (lambda code: str(2000 + code), "category"),
    ],
)
def test_labels_that_only_repeat_their_codes_leave_a_number(path, label, kind):
    labels = {code: label(code) for code in range(1, 30)} | {0: "Under 1", 30: "30+", 99: "Refused"}
    WRITERS[path](pd.DataFrame({"age": [*labels] * 2}), path, variable_value_labels={"age": labels})
    found = inspected(path)[1]["age"]
    assert found["kind"] == kind
    assert kind == "category" or (found["min"], found["max"], found["missing"]) == (0, 30, 2)
