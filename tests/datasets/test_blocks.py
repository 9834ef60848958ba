"""Arrow reads regular stretches of text, and must give what reading line by line gives."""

import numpy as np
import pytest

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.formats import blocks
from fedpriv.datasets.formats.blocks import BlockReader
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.schema import Schema

SCHEMA = Schema.from_dict(
    {"features": [{"name": name, "kind": "number", "min": 0, "max": 9} for name in "abc"]}
)
ODD_LINES = [
    *("", " ", ",,", "1,2", "1,2,3,", "1,2,3,4", "a,b,c", "Total,2,3", "NA,null,", "1,\x00,\x1a"),
    *(" 1, 2,3 ", '1, "2,x",3', '" 1",2,3', "\ufeff1,2,3", "é,\u2028,\x0b", "1\\,2,3", "1,2\r,3"),
    *('1,"2,3', '1,2",3', '",2,3', '1,"2"x,3', '1,"2" ,3', '"1,1","""2""",""', '1,2,"', '""'),
    *('1,"two\nlines",3', '1,"x\n4,5,6\ny",3', '1,"x\n\ny",3', f"1,{'x' * 140_000},3"),
]


def outcome(path, strict=True, dialect=None):
    try:
        table = read_table(path, dialect, schema=SCHEMA, strict=strict, keep_blank=True)
    except FedprivError as error:
        return str(error)
    return table.notices, [(c.name, c.cells.to_pylist(), c.index.tolist()) for c in table.columns]


@pytest.mark.parametrize(
    ("separator", "line_end"), [(",", "\n"), (";", "\r\n"), ("\t", "\r"), ("|", "\n")]
)
@pytest.mark.parametrize("stretch", [1, 40])  # each line by itself, and several together
def test_blocks_hold_what_their_lines_do(tmp_path, monkeypatch, separator, line_end, stretch):
    rng = np.random.default_rng(0)
    lines = [",".join(map(str, row)) for row in rng.integers(10, size=(3_000, 3))]
    for line in ODD_LINES:
        lines.insert(rng.integers(250, 900), line)
    text = "\n".join(["a,b,c", *lines, '1,2,"3']).replace(",", separator).replace("\n", line_end)
    (path := tmp_path / "table.csv").write_bytes(text.encode())
    monkeypatch.setattr(blocks, "FIRST_BYTES", stretch)
    monkeypatch.setattr(blocks, "LONGEST_BYTES", stretch)
    in_blocks = outcome(path)
    monkeypatch.setattr(BlockReader, "read", lambda self, text: None)
    assert in_blocks == outcome(path)
    assert not isinstance(in_blocks, str)


@pytest.mark.parametrize(
    ("odd", "end", "skip_rows"),
    [
        (['1,"x\n4,5,6\n7,8,9\n4,5,6\ny",3', "", ",,", "a,b,c", ' 1,"2" ,3', "1,2,3,"], "", 0),
        ([], ",", 0),  # every row is longer than the header
        ([], "", 260),
        (["1,2,3,4"], "", 0),
        (['1,"2,3'], "", 0),
    ],
)
def test_an_ordinary_read_in_blocks_is_one_of_the_whole_text(
    tmp_path, monkeypatch, odd, end, skip_rows
):
    rng = np.random.default_rng(0)
    lines = [",".join(map(str, row)) + end for row in rng.integers(10, size=(400, 3))]
    for line in odd:
        lines.insert(rng.integers(250, 350), line)
    (path := tmp_path / "table.csv").write_text("\n".join(["a,b,c", *lines]))
    whole = outcome(path, False, dialect := Dialect(skip_rows=skip_rows))  # it is one stretch
    monkeypatch.setattr(blocks, "FIRST_BYTES", 10)
    monkeypatch.setattr(blocks, "LONGEST_BYTES", 10)
    assert outcome(path, False, dialect) == whole
    assert isinstance(whole, str) == (len(odd) == 1)


@pytest.mark.parametrize("text", ["1,2\n3,4\n", "1,2\r\n3,", '"é,1","say ""2"""\n3,""\n'])
def test_regular_text_makes_a_block(text):
    assert len(BlockReader(",", 2).read(text.encode())) == 2


def test_a_column_of_many_values_keeps_them_all(tmp_path):
    rows = 40_000
    (path := tmp_path / "table.csv").write_text(
        "a,b,c\n" + "".join(f"{row},{row % 3},{row % 30_000}\n" for row in range(rows))
    )
    a, _, c = read_table(path, schema=SCHEMA, strict=True).columns
    assert a.cells.take(a.index).to_pylist() == [str(row) for row in range(rows)]
    assert c.index.tolist() == [row % 30_000 for row in range(rows)]
