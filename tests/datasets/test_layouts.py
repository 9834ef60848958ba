"""Headers of several rows, rows of questions, row names, merged cells and formulas."""

import csv
import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from sample_tables import inspected, loaded, refusal, written
from workbooks import write_xls, write_xlsx

from fedpriv.cli.config import settings_from
from fedpriv.core.settings.dataset import DatasetSettings, Dialect
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.schema import Schema

NAMES = ["site", "age", "pay", "band", "quit"]
ROWS = [
    [["East", "West"][i // 12], 20 + i, 900 + 37 * i, "ABC"[i % 3], ["no", "yes"][i % 2]]
    for i in range(24)
]
QUESTIONS = ["Where do you work?", "Your age", "Q3. Pay", "Band", "Will you leave?"]
WORKBOOKS = [(write_xlsx, "t.xlsx"), (write_xls, "t.xls")]


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return written(text.getvalue())


def contents(path, schema=None, strict=False, **dialect):
    columns = read_table(path, Dialect(**dialect), schema=schema, strict=strict).columns
    cells = [column.cells.take(column.index).to_pylist() for column in columns]
    return [[column.name for column in columns], *map(list, zip(*cells, strict=True))]


def texts(rows):
    return [list(map(str, row)) for row in rows]


def schema_of(names):
    features = [{"name": name, "kind": "number", "min": 0, "max": 9} for name in names[1:3]]
    target = {"column": names[4], "classes": ["no", "yes"]}
    return Schema.from_dict(
        {"target": target, "region": {"column": names[0]}, "features": features}
    )


HEADERS = {
    "stacked": ("site,Staff,,,quit|,age,pay,band,", NAMES),
    "stacked, under a title": ("Spring,,,,|,,,,|site,Staff,,,quit|,age,pay,band,", NAMES),
    "groups only": ("Place,Staff,,,Outcome|site,age,pay,band,quit", NAMES),
    "mostly below": (",Staff,,,quit|site,age,pay,band,", NAMES),
    "three rows": ("site,Staff,,,quit|,Own,,Job,|,age,pay,band,", NAMES),
    "repeated group": ("site,Staff,Staff,Staff,quit|,age,pay,band,", NAMES),
    "repeated names": (
        ",2019,2020,,|site,pay,pay,band,quit",
        ["site", "2019 pay", "2020 pay", "band", "quit"],
    ),
    "years": ("site,pay,,band,quit|,2019,2020,,", ["site", "pay 2019", "pay 2020", "band", "quit"]),
    "no units": ("site,age,pay,band,quit|,-,-,,", NAMES),
    "a rule": ("site,age,pay,band,quit|----,---,---,----,----", NAMES),
    "questions": (f"{','.join(NAMES)}|{','.join(QUESTIONS)}", NAMES),
    "labels": ("site,age,pay,band,quit|Site,Age in years,Monthly pay,Pay band,Quit", NAMES),
    "Qualtrics": (
        f"{','.join(NAMES)}|{','.join(QUESTIONS)}|" + ",".join(['{"ImportId":"QID1"}'] * 5),
        NAMES,
    ),
    "SurveyMonkey": (
        "Site?,About you,,Band?,Leave?|Response,Age,Pay,Open-Ended Response,Response",
        ["Site?", "About you - Age", "About you - Pay", "Band?", "Leave?"],
    ),
}


@pytest.mark.parametrize("kind", HEADERS)
def test_a_header_of_several_rows_names_the_columns_and_is_no_record(kind):
    text, names = HEADERS[kind]
    rows = [line.split(",") for line in text.split("|")] + ROWS
    for path in (as_csv(rows), write_xlsx("t.xlsx", {"S": rows})):
        assert contents(path) == texts([names, *ROWS])
        assert read_table(path).notices
        strictly = contents(path, schema_of(names), strict=True)
        assert [row for row in strictly if row[-1]] == texts([names, *ROWS])  # has a target


def test_questions_over_a_table_of_words_and_options_that_recur_as_answers():
    words = [[row[0], row[3], row[4]] for row in ROWS]
    assert contents(as_csv([["a", "b", "c"], ["Where?", "Band?", "Leave?"], *words]))[1:] == words
    top = [["Respondent ID", "Collector ID", "Pets", ""], ["", "", "Cat", "Dog"]]
    ticks = [[100 + i, 7, "Cat" * (i % 2), "Dog" * (i % 3 > 0)] for i in range(9)]
    names = ["Respondent ID", "Collector ID", "Pets - Cat", "Pets - Dog"]
    assert contents(as_csv([*top, *ticks])) == texts([names, *ticks])


def test_a_frame_with_two_levels_of_names():
    frame = pd.DataFrame([row[1:3] * 2 for row in ROWS], index=[f"p{i}" for i in range(24)])
    frame.columns = pd.MultiIndex.from_product([["old", "new"], ["age", "pay"]])
    frame.rename_axis("who").to_csv("t.csv")
    frame.rename_axis("who").to_excel("t.xlsx")
    for path in ("t.csv", "t.xlsx"):
        names, *rows = contents(path)
        assert (names, len(rows)) == (["who", "old age", "old pay", "new age", "new pay"], 24)


@pytest.mark.parametrize(
    ("names", "first"),
    [
        (NAMES, ["East", "refused", "unknown", "A", "no"]),
        (NAMES, ["North", "NA", "NA", "D", "maybe"]),
        (NAMES, ["North", 33, "unknown", "D?", "maybe"]),
        (NAMES, ["refused"] * 5),
        (["site", "age", "pay", "", "quit"], ["East", "", "", "D", "no"]),
        (["site", "age", "pay", "", "quit"], ["", 2019, 2020, "A", ""]),
        (["", "age", "pay", "band", "quit"], ["North", "", "", "A", "no"]),
    ],
)
def test_an_odd_first_record_is_still_a_record(names, first):
    assert contents(as_csv([names, first, *ROWS]))[1:] == texts([first, *ROWS])


def test_a_title_names_no_column_and_settings_overrule_every_guess():
    assert contents(as_csv([["Staff"], ["", *NAMES[1:]], *ROWS]))[0][0] == "column 1"
    path = as_csv([NAMES, QUESTIONS, *ROWS])
    assert contents(path, header_row=1)[1] == contents(path, skip_rows=0)[1] == QUESTIONS
    assert contents(path, skip_rows=2) == texts([NAMES, *ROWS[1:]])
    path = as_csv([["site", "Staff", "", "", "quit"], ["", "age", "pay", "band", ""], *ROWS])
    assert contents(path, header_row=2) == texts([NAMES, *ROWS])
    old = ["site", "Staff", "column 3", "column 4", "quit"]  # as a schema may have them
    assert contents(path, schema_of(old))[0] == old


def test_new_settings_are_stored_only_when_set():
    assert not {"skip_rows", "row_names"} & set(DatasetSettings().to_dict())
    assert DatasetSettings(skip_rows=0).to_dict()["skip_rows"] == 0
    assert settings_from(["dataset=table", "dataset.row_names=true"]).dataset.row_names


@pytest.mark.parametrize("header", [NAMES, ["", *NAMES]], ids=["write.table", "write.csv"])
@pytest.mark.parametrize("separator", ["\t", ",", ";", " "])
def test_row_names_are_no_feature(header, separator):
    rows = [[str(i * i + 1), *row] for i, row in enumerate(ROWS)]  # as after a subset
    path = as_csv([header, *rows], delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    assert contents(path) == texts([["column 1", *NAMES], *rows])
    assert "column 1" in loaded(path, region="site").schema.dropped


def test_a_separator_at_each_row_end_is_no_row_name():
    rows = [[i, *row[1:]] for i, row in enumerate(ROWS)]
    assert contents(as_csv([NAMES, *([*row, ""] for row in rows)])) == texts([NAMES, *rows])


@pytest.mark.parametrize(("write", "path"), WORKBOOKS)
def test_a_merged_cell_holds_for_all_that_it_covers(write, path):
    rows = [list(row) for row in ROWS]
    rows[5][1:3], rows[3][3], rows[4][3] = [7, 7], "A", ""
    saved = [["" if i % 12 else row[0], *row[1:]] for i, row in enumerate(rows)]
    saved[3][3] = saved[5][2] = ""
    rows[2][3] = saved[2][3] = "A"
    top = [["Staff in spring"], ["site", "Staff", "", "", "quit"], ["", "age", "pay", "band"]]
    merged = ["A1:E1", "A2:A3", "B2:D2", "E2:E3", "A4:A15", "A16:A40", "D6:D7", "B9:C9"]
    write(path, {"S": [*top, *saved]}, merged)
    assert contents(path) == contents(path, schema_of(NAMES), True) == texts([NAMES, *rows])
    assert [region.name for region in loaded(path, region="site").regions] == ["East", "West"]


def with_saved_values(path, cell):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, part in parts.items():
            new.writestr(name, re.sub(rb"><f>(.*?)</f><v ?(/>|></v>)", cell, part))
    return path


def test_a_formula_without_a_saved_value_is_never_a_silent_blank():
    def book():
        return write_xlsx("t.xlsx", {"S": [NAMES, *ROWS, ["East", 30, "=B2*2", "A", "no"]]})

    assert "formulas without saved values, in pay" in refusal(inspected, book())
    assert inspected(book(), missing_codes=["UNCALCULATED"])[1]["pay"]["missing"] == 1
    assert contents(with_saved_values(book(), rb"><f>\1</f><v>40</v>"))[-1][2] == "40"
    assert contents(with_saved_values(book(), rb' t="str"><f>\1</f><v></v>'))[-1][2] == ""
    zeros = read_table(with_saved_values(book(), rb"><f>\1</f><v>0</v>"))
    assert "every formula has the saved value 0" in " ".join(zeros.notices)
    write_xlsx("t.xlsx", {"S": [NAMES, *ROWS, ["Total", "", "=SUM(C2:C25)"]]})
    assert np.array_equal(contents("t.xlsx")[1:], texts(ROWS))


@pytest.mark.parametrize(
    ("first", "last", "rows"),
    [
        *(("day", last, 4) for last in ("#7 shift,", "# 12,", "#N/A,", "\nday shift,")),
        *((first, last, 4) for first, last in (("#red", "#blue,"), ("*Ann", "*Bo,"))),
        *(("day", last, 3) for last in ("# made in May,", "*provisional,", "\nAs of May,")),
    ],
)
def test_a_last_record_that_starts_like_a_note_is_still_a_record(first, last, rows):
    path = written(f"a,b\n{first},1\nday shift,2\nnight,3\n{last}\n")
    assert len(read_table(path)) == rows
