"""A table reads the same however it was saved."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sample_tables import inspected, loaded, refusal, staff, written

from fedpriv.datasets.drafting.profile import profile
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.values.column import levels

WORDS = ["alpha", "Bêta", "x;y", "a, b", 'say "hi"', "p|q", "l'été", "=1+1", "#7 shift", "5 €?"]
DATE_STYLES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d%b%Y"]
CELLS = {
    "amount": st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    "count": st.integers(0, 999),
    "word": st.sampled_from(WORDS),
    "code": st.sampled_from(["007", "010", "120"]),
    "day": st.dates(datetime.date(1900, 1, 1), datetime.date(2099, 1, 1)),
}
# A first row that leaves no doubt about its column.
FIRST = {"amount": 1234.56, "count": 7, "word": "alpha", "code": "007"}
FIRST["day"] = datetime.date(2020, 1, 31)
DIALECTS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from(["", ",", "'"]).map(lambda group: (".", group))
        | st.sampled_from(["", ".", "\xa0"]).map(lambda group: (",", group)),
        "dates": st.sampled_from([*DATE_STYLES, "%Y/%m/%d %H:%M"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "missing": st.sampled_from(["", "NA", "#N/A", "n/a", "NULL", ".", " "]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "extras": st.sets(st.sampled_from(["sep", "title", "repeat", "blank", "pad", "upper"])),
    }
)


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=2, max_size=6))
    row = st.tuples(CELLS[kinds[0]], *(st.none() | CELLS[kind] for kind in kinds[1:]))
    return kinds, [
        tuple(FIRST[kind] for kind in kinds),
        *draw(st.lists(row, min_size=3, max_size=20)),
    ]


def save(kinds, rows, dialect):
    extras, (decimal, group) = dialect["extras"], dialect["marks"]

    def spell(value):
        if value is None:
            return dialect["missing"]
        if isinstance(value, float):
            return f"{value:,.2f}".translate({ord(","): group, ord("."): decimal})
        return value.strftime(dialect["dates"]) if isinstance(value, datetime.date) else str(value)

    header = [f"{kind} {'abcdef'[i]}" for i, kind in enumerate(kinds)]
    lines = [header, *([spell(value) for value in row] for row in rows)]
    if "upper" in extras:
        lines[-1] = [cell.upper() for cell in lines[-1]]
    if "repeat" in extras:
        lines.insert(3, header)
    if "pad" in extras:
        lines = [[f" {cell}  " for cell in line] for line in lines]
    if "blank" in extras:
        lines[2:2] = [[], [""] * len(kinds)]
    if "title" in extras:
        lines[:0] = [["Staff, spring extract"], []]
    text = io.StringIO()
    if "sep" in extras:
        text.write(f"sep={dialect['separator']}{dialect['newline']}")
    options = {"quoting": dialect["quoting"], "lineterminator": dialect["newline"]}
    csv.writer(text, delimiter=dialect["separator"], **options).writerows(lines)
    return header, written(text.getvalue().encode(dialect["encoding"]))


def contents(column):
    found = profile(column)
    if found.kind in ("number", "date"):
        values = [None if np.isnan(value) else value for value in found.values[column.index]]
        return found.kind, values
    answers = levels(column, found.missing)
    labels = [*(label.lower() for label in answers.labels), None]
    return "words", [labels[i] for i in answers.of_cell[column.index]]


def expected(kind, values):
    if kind == "day":
        return "date", [value and (value - datetime.date(1970, 1, 1)).days for value in values]
    if kind in ("word", "code"):
        return "words", [value and value.lower() for value in values]
    return "number", list(values)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(tables(), DIALECTS)
def test_a_random_table_in_a_random_dialect_reads_back_equal(table, dialect):
    kinds, rows = table
    header, path = save(kinds, rows, dialect)
    columns = read_table(path).columns
    assert [column.name for column in columns] == header
    assert list(map(contents, columns)) == list(map(expected, kinds, zip(*rows, strict=True)))


def zipped(frame, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.csv", frame.to_csv(index=False))


def packed(pack):
    return lambda frame, path: written(bytes(pack(frame.to_csv(index=False).encode())), path)


def with_labels(write):
    def save_coded(frame, path):
        codes, labels = pd.factorize(frame.unit, sort=True)
        coded = frame.assign(unit=np.where(codes < 0, np.nan, codes))
        write(coded, path, variable_value_labels={"unit": dict(enumerate(labels))})

    return save_coded


FORMATS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.TSV": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "t.txt": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", decimal=",", encoding="cp1252", date_format="%d.%m.%y"
    ),
    "t.csv.gz": packed(gzip.compress),
    "t.csv.bz2": packed(bz2.compress),
    "t.csv.xz": packed(lzma.compress),
    "t.csv.zst": packed(lambda data: pa.compress(data, "zstd")),
    "t.zip": zipped,
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "t.parquet": lambda frame, path: frame.set_axis(frame.index[::-1] ** 2).to_parquet(path),
    "t.sav": with_labels(pyreadstat.write_sav),
    "t.dta": with_labels(pyreadstat.write_dta),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_rows_of_the_frame_and_is_left_as_it_was(name):
    FORMATS[name](staff(), name)
    before = Path(name).read_bytes()
    ours, clean = loaded(name), loaded(staff())
    assert ours.schema == clean.schema
    assert ours.fingerprint == clean.fingerprint
    assert np.array_equal(ours.regions[0].train.x, clean.regions[0].train.x)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(("saved", "name"), [("t.csv.gz", "u.csv"), ("t.csv", "u.csv.gz")])
def test_the_content_tells_the_compression_and_the_name_does_not(saved, name):
    FORMATS[saved](staff(), saved)
    assert len(read_table(Path(saved).rename(name))) == 300


def test_one_file_for_each_region_may_mix_dialects():
    frame = staff().sort_values("region", kind="stable")
    Path("parts").mkdir()
    for (name, part), form in zip(
        frame.groupby("region"), ["t.csv.gz", "t.txt", "t.xlsx"], strict=True
    ):
        FORMATS[form](part.drop(columns="region"), f"parts/{name}{form[1:]}")
    clean = loaded(frame)
    for path in ("parts", "parts/*"):
        for ours, theirs in zip(loaded(path, region=None).regions, clean.regions, strict=True):
            assert ours.name == theirs.name
            assert np.array_equal(ours.train.x, theirs.train.x)
    staff().to_csv("parts/West.csv", index=False)
    assert "differ in the columns region" in refusal(loaded, "parts", region=None)


@pytest.mark.parametrize(
    ("cells", "low", "high"),
    [
        (["(1,200.50)", "$3.00"], -1200.5, 3),
        (["12,5-", "1.000,25 €"], -12.5, 1000.25),
        (["−4", "1E+03"], -4, 1000),
        (["12,34,567", "1.5"], 1.5, 1234567),
        (["5 %", "12.5%"], 5, 12.5),
        (["１２", "+3"], 3, 12),
    ],
)
def test_numbers_as_people_write_them(cells, low, high):
    _, columns = inspected(written("a;b\n" + "".join(f"x;{cell}\n" for cell in cells)))
    assert (columns["b"]["min"], columns["b"]["max"]) == (low, high)


@pytest.mark.parametrize("cells", [["50%", "0.5"], ["$5", "€5"], ["007", "120"], ['="01"', "2"]])
def test_mixed_units_and_codes_are_not_numbers(cells):
    _, columns = inspected(written("a;b\n" + "".join(f"x;{cell}\n" for cell in cells)))
    assert columns["b"]["kind"] == "category"


def test_an_ambiguous_number_names_its_readings_and_the_setting_decides():
    path = written("a;pay\nx;1.234\ny;950\n")
    message = refusal(inspected, path)
    assert all(part in message for part in ("pay", "1.234 with", "1234 with", "dataset.decimal"))
    assert inspected(path, decimal="comma")[1]["pay"]["max"] == 1234
    assert inspected(path, decimal="point")[1]["pay"]["min"] == 1.234


def test_another_column_settles_an_ambiguous_number_and_the_guess_is_shown():
    found, columns = inspected(written("rate;pay\n0,5;1.234\n1,25;950\n"))
    assert columns["pay"]["max"] == 1234
    assert any("1.234 is read as 1234" in notice for notice in found.notices)


def test_an_ambiguous_date_names_its_readings_and_the_setting_decides():
    path = written("a,day\nx,01/02/2024\ny,03/04/2024\n")
    message = refusal(inspected, path)
    assert all(part in message for part in ("day", "2024-02-01", "2024-01-02", "dataset.dates"))
    assert inspected(path, dates="dmy")[1]["day"]["max"] == "2024-04-03"
    assert inspected(path, dates="mdy")[1]["day"]["max"] == "2024-03-04"


@pytest.mark.parametrize("cells", [("1.5", "2,5"), ("31/01/2024", "01/31/2024")])
def test_mixed_conventions_in_one_column_are_refused(cells):
    assert "mixes" in refusal(inspected, written("a;b\nx;{}\ny;{}\n".format(*cells)))


def test_na_can_be_kept_and_none_is_an_answer_unless_it_stands_among_numbers():
    path = written("area,degree,age\nNA,None,1\nEU,BSc,2\n")
    found, columns = inspected(path)
    assert (columns["area"]["missing"], columns["degree"]["categories"]) == (1, ["BSc", "None"])
    assert any("area (NA)" in notice for notice in found.notices)
    assert inspected(path, not_missing=["NA"])[1]["area"]["categories"] == ["EU", "NA"]
    _, columns = inspected(written("degree,age\nNone,1\nBSc,2\nBSc,None\n"))
    assert (columns["degree"]["missing"], columns["age"]["missing"]) == (1, 1)


def test_titles_units_totals_and_notes_are_skipped_and_each_guess_can_be_overridden():
    path = written(
        "Exported:,today\nStaff,,\nunit,age,pay\n,years,$\nA,30,1\nB,40,2\nA,50,3\n"
        "Total,120,6\n\nSource: payroll, spring\n"
    )
    found, columns = inspected(path)
    assert (found.rows, list(columns), columns["age"]["max"]) == (3, ["unit", "age", "pay"], 50)
    assert inspected(path, header_row=3, footer_rows=1)[0].rows == 5


@pytest.mark.parametrize(
    "text",
    [
        "Report,May\n\na,b\n1,2\n3,4\n",
        "Title\na,b,c,d\n1,,,\n2,,,\n",
        "Title\nSub title, here\nAnother, one\na;b\nx;1,5\ny;2,5\n",
        "Person,,Job\na,b,c\nx,1,2\ny,3,4\n",
        "a,b\nx,1\n\na,b\ny,2\n",
        "a|b\n1|x,y\n2|y,z\n",
        "a,b\n1,x|y\n2,y|z\n",
    ],
)
def test_the_header_and_the_separator_are_found_in_tiny_tables(text):
    found, columns = inspected(written(text))
    assert (found.rows, list(columns)[:2]) == (2, ["a", "b"])


def test_a_header_with_gaps_repeats_or_years_is_still_the_header():
    _, columns = inspected(written(",name,name,2019\n0,a,b,5\n1,c,d,6\n"))
    assert list(columns) == ["column 1", "name", "name (3)", "2019"]


def test_the_sheet_with_the_table_is_found_and_its_cells_keep_their_types():
    book = openpyxl.Workbook()
    book.active.append(["Please read", "this first"])
    sheet = book.create_sheet("Data")
    for row in (["code", "rate"], [42, 1.234], [7, "2,5"], [120, "#N/A"]):
        sheet.append(row)
        sheet.cell(sheet.max_row, 1).number_format = "000"
    book.save("book.xlsx")
    _, columns = inspected("book.xlsx")
    assert columns["code"]["categories"] == ["007", "042", "120"]
    assert [columns["rate"][key] for key in ("min", "max", "missing")] == [1.234, 2.5, 1]
    book.copy_worksheet(sheet)
    book.save("book.xlsx")
    assert "dataset.sheet" in refusal(inspected, "book.xlsx")
    assert inspected("book.xlsx", sheet="data")[0].rows == 3


def test_an_old_workbook():
    _, columns = inspected(Path(__file__).with_name("old.xls.gz"))
    assert columns["code"]["categories"] == ["007", "042"]
    assert (columns["rate"]["min"], columns["day"]["max"]) == (1.234, "2021-03-04")
    assert columns["active"]["categories"] == ["false", "true"]


def test_declared_and_labelled_missing_values():
    frame = pd.DataFrame({"age": [20, 31, 45, 52, 98, 99.0], "vote": [1, 2, 1, 9, 2, 1.0]})
    labels = {"age": {98: "Refused"}, "vote": {1: "Yes", 2: "No", 9: "Not asked"}}
    missing = {"age": [99], "vote": [9]}
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels=labels, missing_ranges=missing)
    _, columns = inspected("t.sav")
    assert (columns["age"]["max"], columns["age"]["missing"]) == (52, 2)
    assert (columns["vote"]["categories"], columns["vote"]["missing"]) == (["Yes", "No"], 1)
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels=labels)
    data = loaded("t.sav", target="vote", region=None, regions=1)
    assert (data.schema.classes, data.rows) == (("No", "Yes"), 5)
