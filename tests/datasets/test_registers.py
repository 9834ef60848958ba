"""What registers export: percentages, durations, codes, stand-in dates, yes and no, and parts."""

import datetime
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
from sample_tables import inspected, loaded, refusal, staff, written
from workbooks import write_xls, write_xlsx

from fedpriv.datasets.drafting.describe import describe_under
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.records import select_records
from fedpriv.datasets.schema import Schema

WORKBOOKS = [(write_xlsx, "t.xlsx"), (write_xls, "t.xls")]
NUMBER = {"kind": "number", "min": 0, "max": 5000}
DATE = {"kind": "date", "min": "2018-01-01", "max": "2025-12-31"}
EPOCH = datetime.date(1970, 1, 1)


def frame_of(cells):
    return pd.DataFrame({"v": cells, "quit": np.resize(["no", "yes"], len(cells))})


def text_of(cells):
    return written(frame_of(cells).to_csv(index=False))


def book_of(cells, write=write_xlsx, path="t.xlsx"):
    return write(path, {"S": [["v", "quit"], *([cell, "no"] for cell in cells)]})


def schema_of(rule, **more):
    target = {"column": "quit", "classes": ["no", "yes"]}
    return Schema.from_dict({"target": target, "features": [{"name": "v", **rule}], **more})


def values(source, rule, strict=False):
    schema = schema_of(rule)
    table = read_table(source, schema=schema, strict=strict)
    return select_records(table, schema).values[0].tolist()


def categories(*labels):
    return {"kind": "category", "categories": list(labels)}


def shown(source):
    return inspected(source)[1]["v"]


def drafted(source, **settings):
    return loaded(source, region=None, regions=1, **settings).schema


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("write", "path"), WORKBOOKS)
def test_a_percent_cell_means_what_it_shows(write, path, strict):
    cells = [(0.07, "0%"), (1, "0%"), (0.12345, "0.0%"), "50%", (25, '0"%"'), (30, r"0\%")]
    assert values(book_of(cells, write, path), NUMBER, strict) == [7, 100, 12.345, 50, 25, 30]
    assert values(path, categories("100%", "7%"), strict)[:2] == [1, 0]


def test_a_plain_fraction_is_never_taken_for_a_percentage():
    book = book_of([*((i / 100, "0%") for i in range(10, 40)), 0.5])
    assert [shown(book)[key] for key in ("min", "max", "missing")] == [10, 39, 1]
    assert "one unit" in refusal(values, book, NUMBER)
    assert np.isnan(values(book, NUMBER, strict=True)[-1])


def test_a_schema_of_fractions_still_fits_percent_cells():
    book, fractions = book_of([(0.25, "0%")] * 9), NUMBER | {"max": 1}
    assert values(book, fractions) == [0.25] * 9
    assert "max: 100" in refusal(values, book, fractions, strict=True)
    assert values(text_of(["0.5%", "0.25%"]), fractions) == [0.5, 0.25]


@pytest.mark.parametrize("stand_in", ["9999-12-31", "31.12.2999", "4712-12-31", "0001-01-01"])
def test_an_open_ended_date_does_not_stretch_the_range(stand_in):
    days = [str(datetime.date(2020, 1, 1) + datetime.timedelta(40 * i)) for i in range(36)]
    path = text_of(days + [stand_in] * 20)
    data = loaded(path, region=None, regions=1)
    (feature,) = data.schema.features
    years = (2018, 2023) if stand_in.startswith("0") else (2020, 2024)
    assert (feature.min.year, feature.max.year) == years
    assert f"{stand_in!r} in 20 rows: taken for an open end" in " ".join(data.notices)


@pytest.mark.parametrize(
    "cell",
    [
        *("20210401", "20210401080400", "20210401T080400Z", "20210401 08:04", 20210401),
        *("01APR2021:08:04:00", "01APR21:08:04:00.250", "1apr2021", "APR2021"),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_compact_and_sas_dates(cell, strict):
    assert values(frame_of([cell]), DATE, strict) == [(datetime.date(2021, 4, 1) - EPOCH).days]


def test_eight_digits_are_dates_only_if_all_of_many_are():
    days = pd.date_range("2020-01-01", periods=40, freq="9D").strftime("%Y%m%d").tolist()
    assert shown(text_of(days))["max"] == "2020-12-17"
    assert shown(text_of([*days, "20201399"]))["kind"] == "number"


def test_a_category_type_makes_numbers_codes():
    frame = frame_of(pd.Categorical([1220, 9290, 2130] * 20))
    frame.to_parquet("pandas.parquet")
    arrow = pa.table({"v": pa.array([1220, 9290, 2130] * 20).dictionary_encode(), "w": [1] * 60})
    pyarrow.parquet.write_table(arrow, "arrow.parquet")
    texts = frame.assign(v=frame.v.astype(str).astype("category"))
    for source in (frame, texts, "pandas.parquet", "arrow.parquet"):
        assert shown(source)["categories"] == ["1220", "2130", "9290"]
        assert [column.categorical for column in read_table(source).columns] == [True, False]


@pytest.mark.parametrize(
    "codes",
    [["038.9", "250.0", "250.00", "401.9"], ["01.1", "10.71"], ["345.1", "345.10", "401.9"]],
)
def test_dotted_codes_keep_their_zeros(codes):
    path = text_of(codes * 30)
    assert shown(path)["categories"] == codes
    assert drafted(path).features[0].categories == tuple(codes)
    assert values(path, categories(*codes), strict=True) == [*range(len(codes))] * 30


def test_an_unlisted_code_is_not_its_twin_and_amounts_stay_numbers():
    assert values(text_of(["345.1", "345.10"]), categories("038.9", "345.1")) == [1, 2]
    assert read_table(text_of(["038.9", "0.5"])).columns[0].dotted_code.tolist() == [True, False]
    assert shown(text_of([f"{i * 3.7:06.2f}" for i in range(60)]))["kind"] == "number"
    assert shown(text_of(["2.5", "2.50", "12.75", "3"] * 20))["kind"] == "number"


@pytest.mark.parametrize("strict", [False, True])
def test_a_duration_is_minutes_however_it_is_saved(strict):
    minutes = [481, 2997, 90.5]
    spans = pd.to_timedelta(minutes, unit="min")
    frame_of(spans).to_parquet("t.parquet")
    cells = [(481 / 1440, "h:mm"), *((m / 1440, "[h]:mm:ss") for m in minutes[1:])]
    sources = [frame_of(spans), frame_of(spans).astype(object), "t.parquet", text_of(spans)]
    sources += [frame_of(["8:01", "49:57:00", "PT1H30M30S"])]
    for source in (*sources, *(book_of(cells, *kind) for kind in WORKBOOKS)):
        assert values(source, NUMBER, strict) == minutes
    assert shown("t.parquet")["max"] == 2997
    assert "one unit" in refusal(values, text_of(["8:30", "8.5"] * 9), NUMBER, strict)


@pytest.mark.parametrize(("write", "path"), WORKBOOKS)
def test_a_time_of_day_is_no_date(write, path):
    book = book_of([(0.25, "h:mm"), (14.5 / 24, "hh:mm:ss")] * 3, write, path)
    assert shown(book)["categories"] == ["06:00:00", "14:30:00"]
    assert values(book, categories("14:30", "6:00"))[:2] == [1, 0]


PAIRS = [["0", "1"], ["False", "True"], ["no", "yes"], ["f", "t"], ["FALSCH", "WAHR"]]


@pytest.mark.parametrize("pair", [*PAIRS, [False, True], [0.0, 1.0]])
def test_yes_and_no_mean_the_same_in_words_and_digits(pair):
    frame = frame_of(pair * 5)
    for rule in (NUMBER | {"max": 1}, *(categories(*other) for other in PAIRS[:3])):
        assert values(frame, rule) == [0, 1] * 5
    schema = schema_of(categories("0", "1"), keep_rows=[{"column": "v", "values": ["true"]}])
    assert select_records(read_table(frame.assign(quit=frame.v)), schema).y.tolist() == [1] * 5


def test_other_codes_are_not_taken_for_yes_and_no():
    assert "Write them alike" in refusal(values, frame_of([1, 2] * 9), categories("no", "yes"))
    assert "Write them alike" in refusal(values, frame_of(["F", "M"] * 9), categories("0", "1"))
    assert values(frame_of(["no", "yes"]), categories("no", "yes") | {"missing_codes": ["0"]}) == [
        0,
        1,
    ]


def test_a_category_in_other_terms_than_the_schemas_is_refused():
    labels, codes = categories("Primary", "Secondary", "Tertiary"), frame_of([1, 2, 3] * 9)
    assert "Most of v matches nothing" in refusal(values, codes, labels)
    assert values(codes, labels, strict=True) == [3] * 27
    # Neither one new value, nor many rare ones, nor a schema that singles one out.
    assert values(frame_of(["Doctorate"]), labels) == [3]
    assert values(frame_of([f"job {i}" for i in range(30)]), labels) == [3] * 30
    assert values(frame_of(["Primary", *["x"] * 20]), categories("Primary")) == [0, *[1] * 20]


def test_a_partitioned_folder_is_one_table():
    frame = staff().assign(year=np.resize(["2020", "2021"], 300))
    frame.to_parquet("parts", partition_cols=["region", "year", "unit"])
    Path("parts/_SUCCESS").touch()
    found, columns = inspected("parts")
    _, whole = inspected(frame)
    assert (found.rows, columns) == (300, whole)
    assert [region.name for region in loaded("parts").regions] == ["North", "South", "Île"]
    Path("spark").mkdir()
    for i, rows in enumerate((frame[:100], frame[:0], frame[100:])):
        rows.to_parquet(f"spark/part-0000{i}-c000.snappy.parquet")
    assert (inspected("spark")[1], read_table("spark").files) == (whole, None)
    Path("spark/_delta_log").mkdir()
    assert "Delta" in refusal(inspected, "spark")


def test_a_workbook_saved_as_strict_open_xml():
    book_of([datetime.date(2021, 4, 1), datetime.date(2022, 5, 2)], path="usual.xlsx")
    with zipfile.ZipFile("usual.xlsx") as usual, zipfile.ZipFile("t.xlsx", "w") as strict:
        for name in usual.namelist():
            part = usual.read(name).decode()
            for family in ("spreadsheetml", "officeDocument", "drawingml"):
                old = f"schemas.openxmlformats.org/{family}/2006/"
                part = part.replace(old, f"purl.oclc.org/ooxml/{family}/")
            strict.writestr(name, part.replace('s="1" t="n"><v>44287', 's="1" t="d"><v>2021-04-01'))
    assert (shown("t.xlsx")["min"], shown("t.xlsx")["max"]) == ("2021-04-01", "2022-05-02")


@pytest.mark.parametrize("version", [5, 8])
def test_a_sas_transport_file(version):
    day = (datetime.date(2021, 4, 1) - datetime.date(1960, 1, 1)).days
    frame = pd.DataFrame({"town": ["Genève", "Ely"], "pay": [1.5, np.nan], "day": day})
    frame = frame.assign(iso=day, stamp=day * 86_400 + 60, start=34_200)
    forms = {"day": "DATE9", "iso": "YYMMDD10", "stamp": "DATETIME20", "start": "TIME8"}
    pyreadstat.write_xport(frame, "t.xpt", file_format_version=version, variable_format=forms)
    _, columns = inspected("t.xpt")
    assert columns["town"]["categories"] == ["Ely", "Genève"]
    assert (columns["pay"]["max"], columns["pay"]["missing"]) == (1.5, 1)
    assert {columns[name]["max"] for name in ("day", "iso", "stamp")} == {"2021-04-01"}
    assert columns["start"]["categories"] == ["09:30:00"]
    assert "cut short" in refusal(inspected, written(Path("t.xpt").read_bytes()[:-50], "t.xpt"))


def test_inspect_with_a_schema_shows_the_schemas_kinds():
    path = written("v;day;pay;quit\n1.234;20210401;007;no\n2.345;20210402;012;yes\n9;;;no\n")
    schema = schema_of(categories("2.345", "1.234", "5") | {"missing_codes": ["9"]})
    more = [{"name": "day", **DATE}, {"name": "pay", **NUMBER}]
    schema = schema.replace(features=[*schema.features, *more])
    v, day, pay, _ = describe_under(read_table(path), schema).columns
    assert (v["kind"], v["categories"], v["missing"]) == ("category", ["2.345", "1.234"], 1)
    assert (day["kind"], day["min"]) == ("date", "2021-04-01")
    assert (pay["kind"], pay["max"]) == ("number", 12)


@pytest.mark.parametrize(("zeros", "scale"), [(0, "log"), (0.4, "linear"), (0.77, "linear")])
def test_an_amount_that_is_often_zero_is_predicted_on_a_plain_scale(zeros, scale):
    rng = np.random.default_rng(0)
    paid = np.where(rng.random(600) < zeros, 0, rng.lognormal(6, 1.2, 600).round(2))
    frame = pd.DataFrame({"age": rng.integers(18, 66, 600), "paid": paid})
    assert drafted(frame, target="paid").target.scale == scale


def test_a_sas_data_set():
    """The file was written by ReadStat's C library: no Python package writes this format."""
    path = Path(__file__).with_name("small.sas7bdat.gz")
    _, columns = inspected(path)
    assert columns["town"]["categories"] == ["Ely", "Genève"]
    assert (columns["pay"]["max"], columns["pay"]["missing"]) == (1.5, 1)
    assert columns["day"]["max"] == columns["stamp"]["max"] == "2021-04-01"
    cut = written(gzip.decompress(path.read_bytes())[:-500], "t.sas7bdat")
    assert "cut short" in refusal(inspected, cut)
