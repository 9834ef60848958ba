"""Top and bottom codes, flags and ticked answers, and the ordinary columns that resemble them."""

import numpy as np
import pandas as pd
import pytest
from sample_tables import inspected, loaded, refusal, written

from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.records import select_records
from fedpriv.datasets.schema import Schema

PLAIN = [str(number) for number in range(20, 60)]
TICKS = ["1", "2", "3", "1,2", "1,3", "2,3"] * 5


def saved(cells, separator=",", name="table.csv", **others):
    frame = pd.DataFrame({"v": cells, "quit": np.resize(["no", "yes"], len(cells))})
    more = {key: np.resize(column, len(cells)) for key, column in others.items()}
    return written(frame.assign(**more).to_csv(index=False, sep=separator), name)


def shown(cells, separator=",", **others):
    found, columns = inspected(saved(cells, separator, **others))
    return columns["v"], " ".join(found.notices)


def under_schema(cells, low=0, high=5000, **rules):
    feature = {"name": "v", "kind": "number", "min": low, "max": high}
    rules = {"target": {"column": "quit", "classes": ["no", "yes"]}, "features": [feature]} | rules
    return select_records(read_table(saved(cells)), Schema.from_dict(rules))


def trained_on(path):
    schema = loaded(path, region=None, regions=1).schema
    return select_records(read_table(path), schema).values[0]


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        *((cell, 90) for cell in ("90+", "90 +", ">90", ">= 90", "≥90", "Over 90", "90 plus")),
        *((cell, 90) for cell in ("90 or older", "90 years and over", "90+ years", "90 und älter")),
        *(
            (cell, 18)
            for cell in ("<18", "≤ 18", "under 18", "18 or younger", "Less than 18 years")
        ),
        *((cell, 18) for cell in ("18-", "up to 18", "18 or earlier")),
        *((cell, 3500) for cell in ("3,500+", "$3,500 or more", "3,500+ e", "3,500*")),
        *((f"12.3{flag}", 12.3) for flag in (" b", " bep", " (p)", "(e)", "*", " **", "†", " [r]")),
        *((cell, 12.3) for cell in ("12.3p", "12.3 E", "*12.3", "12.3 [note 2]", "<12.3")),
    ],
)
def test_a_bound_or_a_flagged_value_is_its_number_and_is_named(cell, number):
    cells = [*PLAIN, *[cell] * 15]
    expected = [*range(20, 60), *[number] * 15]
    column, said = shown(cells)
    assert (column["min"], column["max"], column["missing"]) == (min(expected), max(expected), 0)
    records = under_schema(cells)
    assert records.values[0].tolist() == expected
    assert all(f"v has {cell!r} in 15 rows" in text for text in (said, " ".join(records.notices)))


def test_a_run_without_a_schema_reads_them_as_inspect_does():
    cells = [*PLAIN, *PLAIN, "19-", "19-", "60+", "33 p", ": c"]
    np.testing.assert_array_equal(trained_on(saved(cells))[-5:], [19, 19, 60, 33, np.nan])


@pytest.mark.parametrize("cell", [":", ": c", ":z", "(D)", "[x]", "*"])
def test_a_flag_without_a_number_is_missing_however_often(cell):
    cells = [*PLAIN, *[cell] * 60]
    assert [shown(cells)[0][key] for key in ("kind", "missing")] == ["number", 60]
    assert np.isnan(under_schema(cells).values[0]).sum() == 60


@pytest.mark.parametrize(
    ("negatives", "low"),
    [(["25-", "40-"], -40), (["45-", "45-"], -45), (["5.00-"] * 2, -5), (["3-"], -3)],
)
def test_an_accountants_trailing_minus_stays_negative(negatives, low):
    cells = [*PLAIN, *PLAIN, *negatives]
    assert shown(cells)[0]["min"] == trained_on(saved(cells)).min() == low
    assert under_schema(cells, low=-100).values[0].min() == low


def test_a_stray_negative_stays_negative_under_the_inferred_range():
    cells = [*map(str, range(1000, 1100))] * 3 + ["1050-"]
    assert trained_on(saved(cells))[-1] == -1050


@pytest.mark.parametrize(
    "cells",
    [
        ["<=50", ">50"],
        ["under 18", "18-64", "65+"],
        ["1+", "1", "2+", "2", "2-", "3"],
        ["1*", "2*", "3*", "4*"],
        ["32 b", "34 b", "34 c", "36 d"],
        ["1", "1 a", "1 b", "2"],
        ["12a", "12e", "14"],
    ],
)
def test_bands_grades_and_stars_stay_categories(cells):
    column, said = shown(cells * 20)
    assert sorted(column["categories"]) == sorted(cells)
    assert "v has" not in said


@pytest.mark.parametrize(
    "units",
    [
        (" kg", " lb"),
        (" s", " min"),
        (" s", " d"),
        (" C", " F"),
        (" m", " cm"),
        (" eur", " usd"),
        (" B", ""),
        (" in", ""),
        (" sec", ""),
        (" kg b", " g"),
        (" kg", "+ lb"),
    ],
)
def test_mixed_units_stay_refused(units):
    cells = [f"{number}{unit}" for number in PLAIN for unit in units]
    assert "do not share one unit" in refusal(under_schema, cells)
    assert shown(cells)[0]["kind"] != "number"


def test_one_unit_that_could_be_a_flag_is_a_unit():
    assert "without their 's'" in shown([f"{number} s" for number in PLAIN])[1]


def test_a_bound_is_compared_by_what_it_says():
    cells = ["under 18", "18", "49", "50", ">50", "50+", "<60", "70+", "99+", "99"]
    frame = pd.DataFrame({"v": cells, "w": range(10)})
    rules = {
        "target": {"column": "v", "threshold": 50, "missing_codes": ["99"]},
        "keep_rows": [{"column": "v", "min": 18}],
        "features": [{"name": "w", "kind": "number", "min": 0, "max": 9}],
    }
    records = select_records(from_frame(frame), Schema.from_dict(rules))
    classes = {cells[row]: y for row, y in zip(records.source, records.y, strict=True)}
    assert classes == {"18": 0, "49": 0, "50": 0, ">50": 1, "70+": 1, "99+": 1}


@pytest.mark.parametrize(
    ("cells", "separator", "others"),
    [
        (TICKS, ",", {}),
        (TICKS, ";", {"rate": ["0,5", "2,25"]}),
        (["2", "3,1", "4,5"] * 5, ",", {"rate": ["0.5", "2.25"]}),
        ([*TICKS * 40, "1,2,5"], ";", {}),
        (["1", "2", "1, 10", "2;3"] * 5, "\t", {}),
    ],
)
def test_ticked_answers_are_categories(cells, separator, others):
    column, said = shown(cells, separator, **others)
    assert set(column["categories"]) == set(cells)
    assert "v looks like lists of ticked answers" in said
    assert "v: numbers" not in said


@pytest.mark.parametrize("stray", ["21,5", "2 1", "2,1,5"])
def test_one_stray_cell_does_not_turn_ages_into_ticks(stray):
    assert shown([*PLAIN, stray], rate=["0.5"])[0]["kind"] == "number"


def test_ticked_answers_do_not_set_the_decimal_mark_of_other_columns():
    _, columns = inspected(saved(TICKS, pay=["1,250", "980"]))
    assert columns["pay"]["max"] == 1250


@pytest.mark.parametrize(
    ("cells", "high"),
    [
        (["1", "1,5", "2", "2,5", "3", "3,5", "4,5"], 4.5),
        (["1", "1,3", "1,7", "2", "2,3", "2,7", "3"], 3),
        (["1,2", "1,3", "2,2", "2,3", "3"], 3),
        (["0,5", "1,2", "2"], 2),
    ],
)
def test_decimal_commas_stay_numbers_and_the_guess_names_its_columns(cells, high):
    column, said = shown(cells * 10, ";", rate=["0,5", "2,25"])
    assert column["max"] == high
    assert "v, rate: numbers are read with a decimal comma" in said
    assert shown(cells * 10, ";")[0]["max"] == high


def test_the_setting_or_the_schema_decides_about_ticks():
    assert inspected(saved(TICKS), decimal="comma")[1]["v"]["max"] == 3
    assert any("ticked" in notice for notice in under_schema(TICKS).notices)
    listed = [{"name": "v", "kind": "category", "categories": ["1", "1,3"]}]
    assert under_schema(TICKS, features=listed).values[0][:6].tolist() == [0, 2, 2, 2, 1, 2]


def test_a_folder_reads_them_as_one_file_does(tmp_path):
    (tmp_path / "parts").mkdir()
    for name in ("north", "south"):
        cells = [*PLAIN, "19-", "60+", "33 p"]
        saved(cells, name=tmp_path / f"parts/{name}.csv", ticks=TICKS)
    found, columns = inspected(tmp_path / "parts")
    assert (columns["v"]["min"], columns["v"]["max"], columns["v"]["missing"]) == (19, 60, 0)
    assert columns["ticks"]["kind"] == "category"
    assert not any("decimal comma" in notice for notice in found.notices)


STRICT = Schema.from_dict(
    {
        "target": {"column": "score", "threshold": 10},
        "keep_rows": [{"column": "age", "min": 18}],
        "features": [
            {"name": "amount", "kind": "number", "min": 0, "max": 5000},
            {"name": "balance", "kind": "number", "min": -5000, "max": 5000},
            {"name": "code", "kind": "category", "categories": ["1", "1,3", "12", "None"]},
            {"name": "day", "kind": "date", "min": "2020-01-01", "max": "2020-12-31"},
        ],
    }
)
NUMBERS = [
    *("12", "1.5", "1,250", "1.250", "1939-", "12-", "5.00-", "(7)", "3,500+", "<5", "under 18"),
    *("90 or older", "12 b", "12 s", "12.5 (p)", "12*", ": c", "(D)", "None", "NA", "", "x"),
]
COMMAS = ["1,3", "2,3", "1,2,5"]
DAYS = ["2020-03-04", "4 Mar 20", "None", "", "soon", "2020-13-45"]
ORDERED = ["01/02/2020", "31/01/2020", "01/31/2020"]


@pytest.mark.parametrize("seed", range(2))
def test_on_a_strict_read_no_row_changes_another_or_has_the_file_refused(seed):
    """With `decimal` and `dates` set; or in a comma-separated file that needs neither."""
    rng = np.random.default_rng(seed)
    dialect = Dialect(decimal="point", dates="dmy") if seed % 2 else Dialect()
    numbers, days = NUMBERS + COMMAS * (seed % 2), DAYS + ORDERED * (seed % 2)
    pools = dict.fromkeys(("score", "age", "amount", "balance"), numbers)
    pools |= {"code": NUMBERS + COMMAS, "day": days, "unused": ["0,5", "0.5", "None", *ORDERED]}
    first = {**dict.fromkeys(pools, "20 s"), "day": DAYS[0]}

    def read(rows):
        table = from_frame(pd.DataFrame(rows), dialect).strictly()
        records = select_records(table, STRICT)
        return np.column_stack([records.source, records.y, *records.values])

    for _ in range(8):
        # Few different cells, so that the added row is often the first of its kind.
        usual = {name: rng.choice(pool, 2) for name, pool in pools.items()}
        rows = [first, *({name: rng.choice(two) for name, two in usual.items()} for _ in range(7))]
        before = read(rows)
        after = read([*rows, {name: rng.choice(pool) for name, pool in pools.items()}])
        np.testing.assert_array_equal(after[after[:, 0] < len(rows)], before)


def test_on_a_strict_read_many_unreadable_cells_are_a_warning():
    frame = pd.DataFrame({"score": [1, 20] * 2, "age": 20, "amount": ["1", "2", "x", "y"]})
    table = from_frame(frame.assign(balance=1, code=1, day=DAYS[0]))
    assert "amount should hold numbers" in refusal(select_records, table, STRICT)
    said = select_records(table.strictly(), STRICT).notices
    assert any(notice.startswith("Warning: amount should hold numbers") for notice in said)
