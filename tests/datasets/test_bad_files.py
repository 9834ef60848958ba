"""A file that cannot be read rightly gets a message, and is never read wrongly."""

import gzip
import lzma
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyreadstat
import pytest
from sample_tables import inspected, loaded, refusal, staff, written

from fedpriv.datasets import limits

GOOD = "name,age,town\nAnn,30,Ely\nBo,40,Hove\n"
CASES = [
    ("", "t.csv", "is empty"),
    ("\ufeff \n\n", "t.csv", "is empty"),
    (",,\n,,\n", "t.csv", "is empty"),
    ("name,age\n", "t.csv", "header but no rows"),
    (GOOD + "Cy,50\n", "t.csv", "Row 4 of t.csv has 2 cells"),
    (GOOD + "Cy", "t.csv", "Row 4 of t.csv has 1 cell"),
    (GOOD + "Cy,50,Rye,Kent\nDi,20,Ely\n", "t.csv", "Row 4 of t.csv has 4 cells"),
    (GOOD + ",,,Kent\n", "t.csv", "Row 4 of t.csv has 4 cells"),
    (GOOD + "Cy,50\n" * 99, "t.csv", "Row 4 of t.csv has 2 cells"),
    ("name,age\nAnn,30,5\nBo,40,2\nCy,50,1\n", "t.csv", "Row 2 of t.csv has 3 cells"),
    ("id,age\n1,30,5\n2,30,2\n3,50,1\n", "t.csv", "dataset.row_names=true"),
    (GOOD + 'Cy,50,"Rye\nDi,20,Ely\n', "t.csv", "Row 4 of t.csv has a quote"),
    ("Ann,30,Ely\nBo,40,Hove\nCy,50,Ely\n", "t.csv", "looks like a record"),
    ("имя,город\nАнна,Москва\n".encode("cp1251"), "t.csv", "dataset.encoding"),
    (np.random.default_rng(0).bytes(5000), "t.csv", "not text"),
    (bytes(5000), "t.csv", "is empty"),
    (GOOD, "t.xlsx", "named like Excel"),
    (GOOD, "t.sav", "named like SPSS"),
    (b"PAR1\x15\x00", "t.csv", "holds Parquet"),
    ("<!DOCTYPE html><table>", "t.xls", "holds HTML"),
    ('[{"a": 1}]', "t.csv", "holds JSON"),
    (b"%PDF-1.7", "t.csv", "holds PDF"),
]


@pytest.mark.parametrize(("content", "name", "cause"), CASES, ids=[case[2] for case in CASES])
def test_the_message_names_the_cause(content, name, cause):
    assert cause in refusal(inspected, written(content, name))


def test_a_named_encoding_reads_what_cannot_be_guessed():
    path = written("имя,город\nАнна,Москва\n".encode("cp1251"))
    assert inspected(path, encoding="cp1251")[1]["город"]["categories"] == ["Москва"]
    assert "dataset.encoding cannot be" in refusal(inspected, path, encoding="runes")


WRITERS = {
    "t.csv.gz": lambda frame, path: frame.to_csv(path),
    "t.csv.xz": lambda frame, path: frame.to_csv(path),
    "t.csv.bz2": lambda frame, path: frame.to_csv(path),
    "t.zip": lambda frame, path: frame.to_csv(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.sav": pyreadstat.write_sav,
    "t.dta": pyreadstat.write_dta,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_never_a_shorter_table(name):
    WRITERS[name](staff(), name)
    whole = Path(name).read_bytes()
    for share in (0.05, 0.5, 0.97):
        assert "cut short" in refusal(inspected, written(whole[: int(len(whole) * share)], name))


def test_what_is_not_one_file():
    Path("empty").mkdir()
    with zipfile.ZipFile("two.zip", "w") as archive:
        archive.writestr("a.csv", GOOD)
        archive.writestr("b.csv", GOOD)
    assert "does not exist" in refusal(inspected, "absent.csv")
    assert "no table in" in refusal(inspected, "empty")
    assert "holds 2 files" in refusal(inspected, "two.zip")


def test_a_compression_bomb_is_refused_long_before_it_is_unpacked():
    rows = gzip.compress(b"1,2\n" * 2**20)
    assert "each compressed byte" in refusal(inspected, written(rows * 5000, "t.csv.gz"))
    line = lzma.compress(b"x" * 2**23, preset=0)
    assert "in one line" in refusal(inspected, written(line, "t.csv.xz"))


def test_too_many_columns():
    names = ",".join(f"c{i}" for i in range(limits.COLUMNS.most + 1))
    assert "10,000 columns" in refusal(inspected, written(f"{names}\n{names}\n"))


@pytest.mark.parametrize(
    "name", ["BYTES", "ROWS", "CELLS", "CATEGORIES", "CLASSES", "REGIONS", "INPUTS", "ENCODED"]
)
def test_each_limit_is_enforced(name, monkeypatch):
    staff().to_csv("t.csv", index=False)
    limit = replace(getattr(limits, name), most=2 if name == "CATEGORIES" else 1)
    monkeypatch.setattr(limits, name, limit)
    assert limit.unit in refusal(loaded, "t.csv")
