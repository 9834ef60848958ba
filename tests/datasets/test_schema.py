"""The public schema and the encoding that follows from it."""

import subprocess
import sys

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_tables import encoded, loaded, refusal, settings, staff, written

from fedpriv.core.rows import Rows
from fedpriv.datasets.drafting.draft import draft_schema
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.schema_file import read_schema, schema_text

PUBLIC = """
format: 1
inferred: false
target: {column: quit, classes: [no, yes]}
region: {column: region}
features:
  - {name: age, kind: number, min: 20, max: 60, whole: true, missing: false}
  - {name: salary, kind: number, min: 0, max: 999999, scale: log, missing_codes: [-9]}
  - {name: zip, kind: category, categories: [01234, 00501, NA]}
  - {name: hired, kind: date, min: 2010-01-01, max: 2010-01-05, missing: false}
dropped: [unit]
"""


def schema_file(old="", new=""):
    assert old in PUBLIC
    return str(written(PUBLIC.replace(old, new), "schema.yaml"))


def all_rows(data):
    rows = Rows.concat([part for r in data.regions for part in (r.train, r.test, r.shadow)])
    return rows.take(np.argsort(rows.source))


def test_encoding_matches_values_worked_out_by_hand():
    frame = pd.DataFrame(
        {
            "hired": ["2010-01-02", "2030-01-01", "1 Jan 2010", "2010-01-03"],
            "ZIP": ["01234", "NA", "77777", None],
            "salary": [999, -9, 1e9, np.nan],
            "age": [30, 10, 60, np.nan],
        }
    )
    x = encoded(Encoding(read_schema(schema_file())), frame)
    wanted = [
        [-0.5, 0, 0, 1, 0, 0, 0, 0, -0.5],
        [-1, 0, 1, 0, 0, 1, 0, 0, 1],
        [1, 1, 0, 0, 0, 0, 1, 0, -1],
        [0, 0, 1, 0, 0, 0, 0, 1, 0],
    ]
    np.testing.assert_allclose(x, wanted, atol=1e-6)


def test_under_a_public_schema_no_row_changes_the_encoding_of_another():
    frame = staff()
    frame.loc[:20, "zip"] = "None"
    stranger = frame.tail(1).assign(age="None", salary=1e12, zip="new")
    more = pd.concat([frame, stranger])
    before, after = (loaded(each, schema=schema_file()) for each in (frame, more))
    assert np.array_equal(all_rows(before).x, all_rows(after).x[:-1])
    assert not before.schema.inferred
    assert not any("does not cover" in notice for notice in after.notices)
    assert any("salary: 1 value clipped" in notice for notice in after.notices)
    assert any("'new'" in notice and "other" in notice for notice in after.notices)
    # The same stranger does change an inferred schema, and the run says so.
    assert loaded(frame).schema != loaded(more).schema
    assert any("no ε holds" in notice for notice in loaded(frame).notices)


def test_a_schema_is_inferred_until_it_says_otherwise():
    assert loaded(staff(), schema=schema_file("inferred: false")).schema.inferred


def test_codes_that_are_one_number_stay_apart():
    frame = staff().assign(zip=["1.1", "1.10", "2"] * 100)
    x = all_rows(loaded(frame, schema=schema_file("01234, 00501, NA", "1.10, 1.1, 2"))).x
    assert x[:3, 3:6].argmax(axis=1).tolist() == [1, 0, 2]


def test_decoding_gives_back_the_table():
    frame = staff()
    data = loaded(frame)
    decoded = Encoding(data.schema).decode(all_rows(data).x)
    for name in ("unit", "age", "zip", "hired"):
        assert decoded[name].fillna("").tolist() == frame[name].fillna("").tolist()
    np.testing.assert_allclose(decoded.salary, frame.salary, rtol=1e-5)


@given(st.floats(-1e6, 1e6), st.floats(1, 1e6), st.floats(0, 1), st.booleans())
def test_scaling_is_bounded_and_can_be_undone(low, span, share, log):
    block = Block("n", "number", 0, 1, low=low, high=low + span, log=log)
    assert block.scale([-1e300, 1e300]).tolist() == [-1, 1]
    assert block.unscale(block.scale(low + share * span)) == pytest.approx(
        low + share * span, abs=1e-6
    )


@hypothesis.settings(max_examples=25)
@given(st.lists(st.text(min_size=1, max_size=30), max_size=6))
def test_a_draft_reads_back_equal_whatever_its_labels(tmp_path_factory, labels):
    labels = [
        *labels,
        "no",
        "010",
        "null",
        "~",
        "1e3",
        "a: b",
        "# c",
        "x" * 120,
        "2020-13-45",
        "*a",
    ]
    frame = staff(60).assign(**{"odd: name": np.resize(labels, 60), "same": 1})
    draft = draft_schema(from_frame(frame), settings())
    path = tmp_path_factory.getbasetemp() / "draft.yaml"
    path.write_bytes(schema_text(draft.schema, draft.reasons).encode())
    assert read_schema(path) == draft.schema == Schema.from_dict(draft.schema.to_dict())
    assert draft.schema.inferred


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format: 1", "format: 5", "Upgrade"),
        ("format: 1", "", "no `format`"),
        ("min: 20", "minn: 20", "Did you mean min?"),
        ("min: 20, ", "", "feature age, min is not given"),
        ("min: 20", "min: 70", "range of age is empty"),
        ("min: 20", "min: nan", "feature age, min cannot be 'nan'"),
        ("min: 20", "min: 20, min: 21", "Line 7"),
        ("kind: date", "kind: day", "feature hired has no known `kind`"),
        ("name: age", "name: quit", "'quit' stands twice"),
        ("name: age", "name: QUIT", "one column"),
        ("name: age", "name: height", "no column height"),
        ("name: age", "name: region2", "Did you mean region?"),
        ("[no, yes]", "[no]", "one class"),
        ("[no, yes]", "[stay, go]", "No row has a class"),
        ("[no, yes]", "[no, maybe]", "Every usable row has the class 'no'"),
        ("NA]}", "NA], other: false}", "'90210'"),
        (
            "kind: date, min: 2010-01-01, max: 2010-01-05",
            "kind: number, min: 0, max: 1",
            "should hold",
        ),
        ("[unit]", "[unit", "Line"),
        ("dropped: [unit]", "a: &a [x]\nb: *a", "aliases"),
        ("[unit]", "!!python/object/apply:os.getcwd []\nkeep_rows: [{column: age}]", "unclear"),
        ("dropped:", "keep_rows: [{column: age, min: 200}]\ndropped:", "No row is left"),
        (
            "{column: region}",
            "{column: region, groups: {N: [North], W: [West]}}",
            "W has no usable",
        ),
    ],
)
def test_a_mistake_in_a_schema_is_named(old, new, cause):
    assert cause in refusal(loaded, staff(), schema=schema_file(old, new))


def test_filter_threshold_and_region_map_select_the_rows_that_pandas_does():
    frame = staff()
    rules = """
target: {column: salary, threshold: 20000}
region: {column: region, groups: {Mainland: [north, SOUTH], Island: [Île]}}
keep_rows:
  - {column: hired, min: 2012-01-01}
  - {column: age, min: 25, max: 50}
  - {column: zip, values: [01234, 90210]}
features: [{name: age, kind: number, min: 0, max: 100}]
"""
    path = written(f"format: 1{rules}", "rules.yaml")
    data = loaded(frame, schema=str(path), target=None)
    kept = frame.query(
        "hired >= '2012-01-01' and 25 <= age <= 50 and zip != '00501' and salary > 0"
    )
    assert all_rows(data).source.tolist() == kept.index.tolist()
    assert all_rows(data).y.tolist() == (kept.salary > 20000).tolist()
    assert data.schema.classes == ("at most 20000", "over 20000")
    assert [region.name for region in data.regions] == ["Island", "Mainland"]
    assert set(frame.region[data.regions[0].train.source]) == {"Île"}


def test_settings_may_add_to_a_schema_but_not_contradict_it():
    path = schema_file()
    assert [f.name for f in loaded(staff(), schema=path, drop=["zip", "age"]).schema.features] == [
        "salary",
        "hired",
    ]
    assert "schema's target is quit" in refusal(loaded, staff(), schema=path, target="age")
    assert "dataset.rows_per_person" in refusal(loaded, staff(), schema=path, person="unit")


def test_the_schema_and_the_encoding_load_without_pandas():
    code = "from fedpriv.datasets import encoding, schema_file; import sys; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"pandas", "pyarrow", "torch"} & set(modules.stdout.split())
