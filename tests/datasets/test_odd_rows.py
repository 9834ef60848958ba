"""A strict read takes any one odd row in its stride, and reads ordinary files as others do."""

import csv
import datetime
import io
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sample_tables import refusal, written
from workbooks import write_xlsx

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.records import select_records
from fedpriv.datasets.schema import Schema, Target

NAMES = ["town", "pay", "size", "day", "grade", "w", "note", "y"]
SCHEMA = Schema.from_dict(
    {
        "inferred": False,
        "target": {"column": "y", "classes": ["no", "yes"]},
        "weight": {"column": "w", "max": 4},
        "features": [
            {"name": "town", "kind": "category", "categories": ["Genève", "Ély"], "other": False},
            {"name": "pay", "kind": "number", "min": 0, "max": 9000},
            {"name": "size", "kind": "number", "min": 0, "max": 200},
            {"name": "day", "kind": "date", "min": "2020-01-01", "max": "2020-12-31"},
            {"name": "grade", "kind": "category", "categories": ["1", "2"]}
            | {"other": False, "missing": False},
        ],
    }
)
TARGET_ONLY = Schema.model_construct(target=Target.model_construct(column="y"), features=())
NOTES = ["", "fine", 'monitor 27"', "two\nlines", "ends in a break\n", '\n"quoted", too', "a,b"]
FIRST_DAY = datetime.date(2020, 1, 1)
TRUTH = [
    [
        *(["Genève", "Ély"][i % 2], 1000 + 125 * i + i % 2 / 2, 50 + i),
        *(FIRST_DAY + datetime.timedelta(11 * i), 1 + i % 2, 1 + i % 4),
        *(NOTES[i % len(NOTES)], ["no", "yes"][i % 3 == 0]),
    ]
    for i in range(30)
]
USUAL = dict(zip(NAMES, ["Ély", "7", "60 kg", "2020-03-04", "1", "1", "", "no"], strict=True))
ODD_CELLS = {
    "town": ["Paris", "ÉLY", "Total", "\udce9\udc81\udcff", "Ж" * 9, "x" * 200_000],
    "pay": ["1.005", "1,005", "2,5", "2.5", "€900", "5%", "lots", "None", "1e999", "9" * 400],
    "size": ["130 lb", "60", "$60", "60 s", "90+", "0.5", "UNCALCULATED kg"],
    "day": ["45-01-02", "01/02/2020", "31/01/2020", "01/31/2020", "01.31.2020", "9999-12-31"],
    "grade": ["3", "", "one", "1.5", "true"],
    "w": ["-1", "heavy", "0", "1.005"],
    "note": ['"', "01/31/2020", "0,5", "x\r\ny", "\0"],
    "y": ["y", "maybe", "YES"],
}
ODD_ROWS = [
    *([*(USUAL | {name: cell}).values()] for name, odd in ODD_CELLS.items() for cell in odd),
    NAMES,
    [name.upper() + "?" for name in NAMES],
    ["Total", "123", "456", "", "", "", "", ""],
    ["Source: HR", *[""] * 7],
]
RAW_LINES = [
    *(f"Ély|7|60 kg||1|1|{end}" for end in ('"never again', '"', '"a"b|no', 'a"b|no', '"a|no')),
    *('"', '"Ély|7', 'end"|no', "Ély|7", "a|" * 20, "sep=;", "x" * (2**23 + 9)),
]


def spelled(row, marks, order):
    town, pay, size, day, *rest = row
    amount = f"{pay:,}".removesuffix(".0").translate(str.maketrans(".,", marks))
    return [town, amount, f"{size} kg", day.strftime(order), *map(str, rest)]


def as_text(separator, marks, order, encoding):
    def line(row):
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerow(row)
        return text.getvalue().replace('"monitor 27"""', 'monitor 27"')

    def write(odd, at):
        lines = [line(spelled(row, marks, order)) for row in TRUTH]
        if odd:
            added = odd.replace("|", separator) + "\r\n" if isinstance(odd, str) else line(odd)
            lines.insert(at, added)
        text = line(NAMES) + "".join(lines)
        errors = "surrogateescape" if encoding == "utf-8" else "replace"
        return written(text.encode(encoding, errors))

    return write


def typed(cell):
    try:
        return float(cell) if len(cell) < 9 and cell != "1e999" else cell
    except ValueError:
        return cell


def as_workbook(odd, at):
    rows = [[*row[:2], f"{row[2]} kg", *row[3:]] for row in TRUTH]
    if odd:
        cells = (cell.encode(errors="replace").decode().replace("\0", "") for cell in odd)
        rows.insert(at, [typed(cell[:32_000]) for cell in cells])
    return write_xlsx("t.xlsx", {"Staff": [NAMES, *rows]})


def as_frame(odd, at):
    """The odd row turns the columns of numbers and dates into columns of objects."""
    frame = pd.DataFrame(TRUTH, columns=NAMES).astype({"day": "datetime64[s]", "w": "float32"})
    frame["w"] += np.float32(0.1)
    if not odd:
        return frame
    added = pd.DataFrame([list(map(typed, odd))], columns=NAMES, dtype=object)
    return pd.concat([frame[:at], added, frame[at:]])


WRITERS = {
    "American": as_text(",", ".,", "%m/%d/%Y", "utf-8"),
    "German": as_text(";", ",.", "%d.%m.%Y", "cp1252"),
    "British": as_text("\t", ".,", "%d/%m/%Y", "utf-16"),
    "commas for both": as_text(",", ",.", "%Y-%m-%d", "utf-8"),
    "Excel": as_workbook,
    "DataFrame": as_frame,
}


def rows_of(arrays):
    return Counter(zip(*(map(str, np.asarray(array)) for array in arrays), strict=True))


def trained_on(source):
    found = select_records(read_table(source, schema=SCHEMA, strict=True), SCHEMA)
    return rows_of([*found.values, found.weight, found.y])


def drafted_from(source):
    """All that a private draft can ask about each row."""
    facts = []
    for column in read_table(source, schema=TARGET_ONLY, strict=True).columns:
        of_cell = [column.words, column.missing, column.numbers.readable, column.dates.readable]
        of_cell += [column.number_readings.alone(column.format_decimal)]
        of_cell += [column.numbers.certain(), column.dates.certain()]
        facts += [np.asarray(fact)[column.index] for fact in of_cell]
        facts.append([column.name] * len(column.index))
    return rows_of(facts)


@pytest.mark.parametrize("name", WRITERS)
def test_an_ordinary_file_needs_no_setting(name):
    table = read_table(WRITERS[name](None, 0), schema=SCHEMA, strict=True)
    _, pay, size, day, _ = select_records(table, SCHEMA).values
    days = [(row[3] - datetime.date(1970, 1, 1)).days for row in TRUTH]
    assert [pay.tolist(), size.tolist()] == [[row[i] for row in TRUTH] for i in (1, 2)]
    assert day.tolist() == days
    notes = table.column("note")
    assert notes.cells.take(notes.index).to_pylist() == [" ".join(r[6].split()) for r in TRUTH]


QUICK = [("American", trained_on), ("German", drafted_from), ("Excel", trained_on)]
QUICK += [("DataFrame", trained_on), ("DataFrame", drafted_from)]
ALL = [(name, read) for name in WRITERS for read in (trained_on, drafted_from)]


@pytest.mark.parametrize(
    ("name", "read", "every"),
    [
        *((*case, False) for case in QUICK),
        *(pytest.param(*case, True, marks=pytest.mark.drill) for case in ALL),
    ],
)
def test_one_odd_row_changes_no_other_and_is_never_refused(name, read, every):
    write, rng = WRITERS[name], random.Random(name + read.__name__)
    # A row that is odd in every cell tries many kinds at once.
    mixed = [[rng.choice(ODD_CELLS[column][:5]) for column in NAMES] for _ in range(2)]
    mixed += [[*row[:4], "1", "1", row[6], "no"] for row in mixed]
    lines = [] if name in ("Excel", "DataFrame") else RAW_LINES
    before = read(write(None, 0))
    assert before.total() == len(TRUTH)
    for odd in [*ODD_ROWS, *lines] if every else [*mixed[1:], *lines[:2]]:
        at = rng.choice([0, 2, 3, 4, 5, len(TRUTH)])
        after = read(write(odd, at))
        assert not before - after, (str(odd)[:99], at)
        assert (after - before).total() <= 1, (str(odd)[:99], at)


def simple(*columns, separator=",", **settings):
    """Read cells under a schema, and return the first column's values and all notices."""
    rule, *cells = columns
    rows = [[*row, "no"] for row in zip(*cells, strict=True)]
    frame = pd.DataFrame(rows, columns=[*"abc"[: len(cells)], "y"])
    schema = Schema.from_dict(
        {"target": {"column": "y", "classes": ["no", "yes"]}, "features": [{"name": "a", **rule}]}
    )
    path = written(frame.to_csv(index=False, sep=separator))
    table = read_table(path, DatasetSettings(**settings), schema=schema, strict=True)
    found = select_records(table, schema)
    return found.values[0].tolist(), " ".join([*table.notices, *found.notices])


NUMBER = {"kind": "number", "min": 0, "max": 9000}
DATE = {"kind": "date", "min": "1970-01-01", "max": "1970-12-31"}
CLOSED = {"kind": "category", "categories": ["x"], "other": False}


@pytest.mark.parametrize(
    ("rule", "usual", "odd", "setting"),
    [
        (NUMBER, "7", "1.005", "dataset.decimal"),
        (NUMBER, "7 kg", "7 lb", "one unit"),
        (NUMBER, "$7", "€7", "one unit"),
        (NUMBER, "", "word", "should hold numbers"),
        (DATE, "1970-01-08", "01/02/1970", "dataset.dates"),
        (DATE, "1970-01-08", "45-01-02", "dataset.dates=ymd"),
    ],
)
def test_one_odd_cell_is_missing_and_named_and_many_are_refused(rule, usual, odd, setting):
    values, said = simple(rule, [usual] * 20 + [odd], separator=";")
    np.testing.assert_array_equal(values, [7 if usual else np.nan] * 20 + [np.nan])
    assert odd in said
    assert setting in refusal(simple, rule, [usual] * 20 + [odd] * 9, separator=";")


def test_an_unlisted_value_is_missing_or_drops_its_row():
    assert simple(CLOSED, ["x", "x", "z"])[0] == [0, 0, 1]
    values, said = simple(CLOSED | {"missing": False}, ["x", "z", "x"])
    assert (values, "'z' in 1 row" in said) == ([0, 0], True)
    for rule in (CLOSED, CLOSED | {"missing": False}):
        assert "does not list" in refusal(simple, rule, ["x", "z"] * 9)


@pytest.mark.parametrize("column", ["its own", "another"])
@pytest.mark.parametrize("ambiguous", [1, 9])
def test_no_single_vote_turns_one_reading_into_another(column, ambiguous):
    """Whatever the lead, a table and its neighbour are read alike, or one of them is refused."""

    def reading(lead):
        votes = ["0,5" if lead > 0 else "0.5"] * abs(lead)
        first = ["1.005"] * ambiguous + (votes if column == "its own" else [""] * abs(lead))
        try:
            return str(simple(NUMBER, first, [""] * ambiguous + votes, separator=";")[0][0])
        except FedprivError:
            return None

    readings = [reading(lead) for lead in (-5, -4, -3, 3, 4, 5)]
    assert readings == ["1.005", None, *["nan" if ambiguous == 1 else None] * 2, None, "1005.0"]


def test_one_person_may_have_many_rows_and_so_votes_decide_nothing():
    cells = ["01/02/1970", "31/01/1970"] * 9
    assert simple(DATE, cells)[0][0] == 31
    assert "dataset.dates=dmy" in refusal(simple, DATE, cells, person="id")
    assert "dataset.dates" in refusal(simple, DATE, [*cells * 3, *["01/31/1970"] * 9])


def test_a_setting_that_the_column_contradicts_is_refused():
    assert "dataset.dates=mdy" in refusal(
        simple, DATE, ["01/02/1970", "01/31/1970"] * 9, dates="dmy"
    )
    assert "dataset.decimal=comma" in refusal(simple, NUMBER, ["7", "72,5"] * 9, decimal="point")


def test_one_odd_date_changes_the_kind_of_no_other_column():
    path = written("a,b,y\n" + "01/02/2020,x,no\n" * 20 + "01/02/2020,45-01-02,no\n")
    assert read_table(path, schema=TARGET_ONLY, strict=True).column("a").dates.readable.all()


def test_an_unclosed_quote_swallows_no_rows_and_is_named():
    rows = [f"{i},no,fine" for i in range(50)]
    rows[40] = '40,no,monitor 27"'
    path = written("\n".join(["a,y,note", *rows[:9], '99,yes,"never again', *rows[9:]]))
    table = read_table(path, schema=TARGET_ONLY, strict=True)
    assert table.column("a").cells.to_pylist() == list(map(str, range(50)))
    assert "never again" in " ".join(table.notices)


def test_sound_quotes_can_be_declared():
    path = written("a,b,y\n" + '1,"High Street\nEly, Cambs",no\n' * 9)
    options = {"schema": TARGET_ONLY, "strict": True}
    assert "dataset.line_breaks=true" in refusal(read_table, path, **options)
    table = read_table(path, DatasetSettings(line_breaks=True), **options)
    assert (len(table), table.column("b").cells.to_pylist()) == (9, ["High Street Ely, Cambs"])


def test_a_fault_of_the_whole_file_is_refused():
    def read(lines):
        return read_table(written("\n".join(lines)), schema=TARGET_ONLY, strict=True)

    assert "line breaks" in refusal(read, ["a,b,y", *['1,"High Street\nEly, Cambs",no'] * 9])
    assert "has 4 cells" in refusal(read, ["a,b,y", *["1,2,no", "1,Ely, Cambs,no"] * 9])
    assert "Did you mean yy?" in refusal(read, ["Staff", "", "a,b,yy", *["1,2,no"] * 9])
    formulas = write_xlsx("t.xlsx", {"S": [["a", "y"], *[["=1+1", "no"]] * 9]})
    assert "without saved values" in refusal(read_table, formulas, schema=TARGET_ONLY, strict=True)
    stacked = ["a,Job,,y", ",pay,grade,", *["1,2,3,no"] * 9]
    assert "dataset.header_row=2" in refusal(read, stacked)


def test_the_targets_name_is_enough_to_find_the_whole_header():
    def names(path, **settings):
        table = read_table(path, DatasetSettings(**settings), schema=TARGET_ONLY, strict=True)
        assert len(table) == 9
        return [column.name for column in table.columns]

    def text(*lines):
        return written("\n".join([*lines, *["1,2,3,no"] * 9]))

    expected = ["a", "pay", "grade", "y"]
    assert names(text("Y", "", "a,pay,grade,y")) == expected
    assert names(text("a,Job,,", ",pay,grade,y")) == expected
    assert names(text("a,Job,,y", ",pay,grade,"), header_row=2) == expected
    assert names(text(",2019,2020,", "a,pay,pay,y")) == ["a", "2019 pay", "2020 pay", "y"]
    assert names(text('a,pay,"grade\nof pay",y')) == ["a", "pay", "grade of pay", "y"]
    assert names(text(",pay,grade,y"), drop=["column 1"])[0] == "column 1"
    sheets = {
        "Codebook": [["name", "meaning"], ["y", "Did they leave?"]],
        "Staff": [["a", "Job", "", "y"], ["", "pay", "grade"], *[[1, 2, 3, "no"]] * 9],
    }
    assert names(write_xlsx("t.xlsx", sheets, ["A1:A2", "B1:C1", "D1:D2"])) == expected


@pytest.mark.parametrize("strict", [False, True])
def test_rows_in_two_encodings_are_each_read_in_their_own(strict):
    path = written("town,y\nŁódź,no\n".encode() + "„Groß“ €,yes\n".encode("cp1252"))
    table = read_table(path, schema=TARGET_ONLY, strict=strict)
    assert table.column("town").cells.to_pylist() == ["Łódź", "„Groß“ €"]
    assert "Windows-1252" in " ".join(table.notices)
