"""In every format, one more row changes no other row of a strict read, and causes no refusal."""

import csv
import gzip
import io
import random
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
from sample_tables import refusal, written
from workbooks import write_xls, write_xlsx

from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.load import load_region
from fedpriv.datasets.records import select_records
from fedpriv.datasets.schema import Schema

NAMES = ["town", "pay", "note", "y"]
RULES = {
    "inferred": False,
    "target": {"column": "y", "classes": ["no", "yes"]},
    "features": [
        {"name": "town", "kind": "category", "categories": ["Genève", "Ély"]},
        {"name": "pay", "kind": "number", "min": 0, "max": 2000},
    ],
}
SCHEMA = Schema.from_dict(RULES)
ROWS = [["Genève", 1005, "a", "yes"], ["Ély", 20, "b", "no"], ["Ély", 7, "", "yes"]] * 2
STRAY = "QZQ"  # becomes bytes that are not UTF-8, once the file is written
WORDS = ["", "Total", "Source: HR", "town", "Response", "Why?", '{"ImportId":1}', "a;b|c\td;e;f;g"]
WORDS += ["yes", "Ély", "2019", STRAY, 'x"\ny', "=1+1", "\u0416" * 300]
# Each of these once decided for other rows, or would if the rows' looks counted.
PLANTED = [
    ["Ély", 5, STRAY, "no"],
    ["Total", 9, "", ""],
    ["Where?", "How much?", "Why?", "Well?"],
    ["", "gross", "", ""],
    ["a", "b", "c", "d", "e", "f"],
    ["Ély", 5],
    ["", "", "", "", "", "far"],
    ["Ély", "=1+1", "", "no"],
    ["Ély", 1e300, "", "no"],
]


def with_strays(path):
    return written(Path(path).read_bytes().replace(STRAY.encode(), b"\xe9\x81\xff"), path)


def as_text(rows, path="t.csv", above=(NAMES,), encoding="utf-8", pack=bytes, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([*above, *rows])
    data = text.getvalue().encode(encoding, "replace").replace(STRAY.encode(), b"\xe9\x81\xff")
    return written(pack(data), path)


def as_frame(rows):
    """A typed format holds four columns, and only numbers in `pay`."""
    frame = pd.DataFrame([[*row, "", ""][:4] for row in rows], columns=NAMES)
    pay = pd.to_numeric(frame.pay, errors="coerce").astype(float)
    return frame.astype(str).assign(pay=pay, day=pay * 1e6)


def as_spss(rows):
    pyreadstat.write_sav(as_frame(rows), "t.sav", variable_format={"day": "DATE11"})
    return with_strays("t.sav")


def as_stata(rows):
    pyreadstat.write_dta(as_frame(rows), "t.dta", variable_format={"day": "%td"})
    return with_strays("t.dta")


def as_long_stata(rows):
    frame = as_frame(rows).drop(columns="day")
    frame.to_stata("t.dta", version=118, write_index=False, convert_strl=["town", "note"])
    return with_strays("t.dta")


def as_parquet(rows):
    frame = as_frame(rows)
    days = pa.array(frame.pop("day").fillna(0).clip(0, 2e9).astype("int32")).cast(pa.date32())
    table = pa.Table.from_pandas(frame).append_column("day", days)
    pyarrow.parquet.write_table(table, "t.parquet", compression="none")
    return with_strays("t.parquet")


def as_workbook(write, path):
    # The other sheet is just fuller than the table, so that one row would tip a choice by size.
    other = [["Last", "year"], ["a", "b", "c", "d"], *(["Ély", 1, *row[2:]] for row in ROWS)]
    return lambda rows: write(path, {"Old": other, "Staff": [["Staff"], NAMES, *rows]})


def as_merged(rows):
    """The first two records share one cell for their town, if they stand together."""
    rows = [list(row) for row in rows]
    pairs = [i for i in range(len(rows) - 1) if rows[i : i + 2] == ROWS[1:3]]
    top = [["town", "Job", "", "y"], ["", "pay", "note", ""]]
    merged = ["A1:A2", "B1:C1", "D1:D2", *(f"A{i + 3}:A{i + 4}" for i in pairs)]
    return write_xlsx("t.xlsx", {"Staff": [*top, *rows]}, merged)


def as_folder(rows):
    Path("parts").mkdir(exist_ok=True)
    as_text([["Ély", "2,5", "", "no"]], "parts/South.csv", delimiter=";")
    as_text([["Genève", "1,005", *r[2:]] if r == ROWS[0] else r for r in rows], "parts/North.csv")
    return "parts"


FORMATS = {
    "text": as_text,
    "titled": lambda rows: as_text(rows, above=[["Staff, all"], [], NAMES], delimiter=";"),
    "stacked": lambda rows: as_text(
        rows, above=[["town", "Job", "", "y"], ["", "pay", "note", ""]]
    ),
    "survey": lambda rows: as_text(rows, above=[NAMES, ["Where?", "Pay?", "More?", "Leave?"]]),
    "Windows-1252": lambda rows: as_text(rows, encoding="cp1252"),
    "UTF-16": lambda rows: as_text(rows, encoding="utf-16-le", delimiter="\t"),
    "gzip": lambda rows: as_text(rows, "t.csv.gz", pack=gzip.compress),
    "xlsx": as_workbook(write_xlsx, "t.xlsx"),
    "merged": as_merged,
    "xls": as_workbook(write_xls, "t.xls"),
    "SPSS": as_spss,
    "Stata": as_stata,
    "Stata strL": as_long_stata,
    "Parquet": as_parquet,
    "folder": as_folder,
    "DataFrame": as_frame,
}


def records(path, schema=SCHEMA, **dialect):
    table = read_table(path, Dialect(**dialect), schema=schema, strict=True)
    found = select_records(table, schema)
    return Counter(zip(*(map(str, part) for part in (*found.values, found.y)), strict=True))


@pytest.mark.parametrize("draws", [1, pytest.param(60, marks=pytest.mark.drill)])
@pytest.mark.parametrize("name", FORMATS)
def test_one_more_row_changes_no_other_and_is_never_refused(name, draws):
    write, rng = FORMATS[name], random.Random(name)
    before = records(write(ROWS))
    clean = Counter({("0", "1005.0", "1"): 2, ("1", "20.0", "0"): 2, ("1", "7.0", "1"): 2})
    assert before == clean + Counter({("1", "2.5", "0"): name == "folder"})
    drawn = [[rng.choice(WORDS) for _ in range(rng.choice([1, 4, 4, 5]))] for _ in range(draws)]
    for row in PLANTED + drawn:
        at = rng.choice([0, 0, 3, len(ROWS)])
        after = records(write([*ROWS[:at], [*row, ""][: max(len(row), 2)], *ROWS[at:]]))
        assert not before - after, (row, at)
        assert (after - before).total() <= 1, (row, at)


def on_node(path, schema=SCHEMA, **dialect):
    notices = []
    rows = load_region(path, schema, "North", 0, 0.0, Dialect(**dialect), notices.append)
    return len(rows.train), " ".join(notices)


def test_a_region_may_be_a_frame_and_is_read_as_strictly_as_its_file():
    frame = pd.DataFrame(ROWS, columns=NAMES)
    ours, theirs = (load_region(each, SCHEMA, "North", 0, 0.3) for each in (frame, as_text(ROWS)))
    assert ours.train.x.tolist() == theirs.train.x.tolist()
    mixed = pd.concat([frame] * 5).assign(pay=["1.005", "2,5", "7.5"] * 10)
    message = refusal(on_node, mixed)
    assert "dataset.decimal" in message
    assert "local.yaml" not in message


def test_what_a_strict_read_passes_over_is_reported():
    rows, notices = on_node(as_text([*ROWS, ["Ély", 5], ["Ély", 5, STRAY, "no"]]))
    assert rows == 7
    assert "Row 8 of t.csv has 2 cells" in notices
    assert "not UTF-8" in notices
    rows, notices = on_node(write_xlsx("t.xlsx", {"S": [NAMES, *ROWS, ["Ély", "=1+1", "", "no"]]}))
    assert rows == 7
    assert "formulas without saved values, in pay" in notices


def test_totals_and_questions_are_no_records_and_name_no_region():
    target = {"column": "pay", "threshold": 100}
    features = [{"name": "y", "kind": "category", "categories": ["no", "yes"]}]
    rules = {
        "inferred": False,
        "target": target,
        "region": {"column": "town"},
        "features": features,
    }
    schema = Schema.from_dict(rules)
    rows = [["Where?", "Q2. Pay?", "More?", "Leave?"], *ROWS, ["Total", 2064, "", ""]]
    table = read_table(as_text([*rows, ["Source: HR", "", "", ""]]), schema=schema, strict=True)
    assert (len(table), sorted(select_records(table, schema).names)) == (6, ["Genève", "Ély"])


def test_what_only_the_records_could_tell_must_be_set():
    write_xlsx("t.xlsx", {"A": [NAMES, *ROWS], "B": [NAMES]})
    assert all(fix in refusal(on_node, "t.xlsx") for fix in ("dataset.sheet", "local.yaml"))
    assert on_node("t.xlsx", sheet="A")[0] == 6
    path = as_text([[i, *row] for i, row in enumerate(ROWS)])
    assert "dataset.row_names=true" in refusal(on_node, path)
    assert records(path, row_names=True) == records(as_text(ROWS))


@pytest.mark.parametrize("stray", ["", "x"])
def test_a_record_cannot_renumber_a_column_without_a_name(stray):
    number = {"name": "column 2", "kind": "number", "min": 0, "max": 2000}
    schema = Schema.from_dict({**RULES, "features": [number]})
    rows = [["town", "", "note", "y"], *ROWS, ["Ély", 1, "", "no", stray]]
    assert on_node(write_xlsx("t.xlsx", {"S": rows}), schema)[0] == 7
    shifted = [["", *row] for row in rows[:-1]] + [[stray, *ROWS[0]]]
    path = write_xlsx("t.xlsx", {"S": shifted})
    assert "no column column 2" in refusal(on_node, path, schema)
    schema = Schema.from_dict({**RULES, "features": [number | {"name": "column 3"}]})
    assert "a name of its own" in refusal(on_node, path, schema)
