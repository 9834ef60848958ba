"""Each format is read back by a library other than the one that wrote it, where there is one."""

import datetime
import io
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet
import pyreadstat
import pytest

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.formats.writers import Sheet, writer_for

FRAME = pd.DataFrame(
    {
        "=job title": pd.Categorical(["=1+1", 'a, "é"\nb', None]),
        "in": pd.array([1, None, 3], "Int64"),
        "In": [0.5, 1e6, None],
        "größe": pd.to_datetime(["1899-12-01", None, "2024-02-29"]).astype("datetime64[s]"),
        "ok": [True, False, True],
    }
)
SHEET = Sheet(FRAME, "Synthetic rows", "None is real.", {"=job title": {"7": "=1+1", "9": "gone"}})


def written(name):
    return writer_for(Path(name)).write(SHEET)


def test_csv():
    found = pd.read_csv(io.BytesIO(written("rows.CSV")), dtype=str, keep_default_na=False)
    assert found.to_dict("list") == {
        "'=job title": ["'=1+1", 'a, "é"\nb', ""],
        "in": ["1", "", "3"],
        "In": ["0.5", "1000000", ""],
        "größe": ["1899-12-01", "", "2024-02-29"],
        "ok": ["true", "false", "true"],
    }


def test_parquet():
    table = pyarrow.parquet.read_table(io.BytesIO(written("rows.parquet")))
    assert table.schema.metadata[b"title"] == b"Synthetic rows"
    assert list(table.to_pylist()[2].values()) == [None, 3, None, datetime.date(2024, 2, 29), True]


def test_excel_holds_no_formula():
    book = openpyxl.load_workbook(io.BytesIO(written("rows.xlsx")))
    page = book["Synthetic rows"]
    assert [(page[at].value, page[at].data_type) for at in ("A1", "A2", "B2")] == [
        ("=job title", "s"),
        ("=1+1", "s"),
        (1, "n"),
    ]
    assert page["D4"].value == datetime.datetime(2024, 2, 29) and page["B3"].value is None


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_spss_and_stata_get_codes_labels_and_names_that_they_allow(tmp_path, suffix):
    (path := tmp_path / f"rows.{suffix}").write_bytes(written(path.name))
    found, about = getattr(pyreadstat, f"read_{suffix}")(path)
    assert list(found) == ["v__job_title", "v_in", "v_In2", "größe", "ok"]
    assert about.column_labels[:2] == ["=job title", "in"] and about.file_label == "Synthetic rows"
    assert about.variable_value_labels["v__job_title"] == {7: "=1+1", 10: 'a, "é"\nb'}
    assert found["v__job_title"].tolist()[:2] == [7, 10] and found.isna().sum().sum() == 4
    assert found["größe"][0] == datetime.date(1899, 12, 1)
    if suffix == "dta":
        assert pd.read_stata(path)["v__job_title"][0] == "=1+1"


def test_an_unknown_format_is_refused():
    with pytest.raises(FedprivError, match=r"\.parquet"):
        writer_for(Path("rows.json"))
