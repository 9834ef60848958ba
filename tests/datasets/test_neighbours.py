"""On a node and in a stable load, one more row or person changes no other."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from sample_tables import loaded, refusal, settings, staff, written
from support import small_run

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.load import load, load_region, load_table
from fedpriv.datasets.schema import Schema
from fedpriv.runs.preparation import Preparation

RULES = {
    "inferred": False,
    "target": {"column": "y", "classes": ["0", "1"]},
    "region": {"column": "region"},
    "features": [
        {"name": "pay", "kind": "number", "min": 0, "max": 2000},
        {"name": "code", "kind": "category", "categories": ["1", "2.5", "1000"]},
        {"name": "day", "kind": "date", "min": "2020-01-01", "max": "2020-12-31"},
    ],
}
SCHEMA = Schema.from_dict({**RULES, "person": {"column": "id", "max_rows": 1}})
PAY = ["900", "$1005", "€900", "900 approx", "1.005", "1,5", "1.5", "5%", "None", "x"]
CODES = ["1", "1.0", "2.50", "2,5", "1.000", "$1", "1 kg", "None", "x"]
DAYS = ["2020-03-04", "01/02/2020", "31/01/2020", "01/31/2020", "01.02.2020", ""]


def contents(regions):
    return Counter(
        (region.name, part, bytes(x), y)
        for region in regions
        for part in ("train", "test", "shadow")
        for x, y in zip(getattr(region, part).x, getattr(region, part).y, strict=True)
    )


def on_node(rows, separator=",", encoding="utf-8", **dialect):
    frame = pd.DataFrame(rows, columns=["id", "region", "pay", "code", "day", "y"])
    frame.to_csv("node.csv", index=False, sep=separator, encoding=encoding)
    return contents([load_region("node.csv", SCHEMA, "North", 0, 0.3, Dialect(**dialect))])


def usual_rows(pay="900", code="1", day="2020-03-04", region="North"):
    """The given cells stand in a fifth of the rows: too few for any share to refuse them."""
    plain, odd = [region, "7", "1", "2020-03-04"], [region, pay, code, day]
    return [[f"{100 + i}.0", *(plain if i % 5 else odd), i % 2] for i in range(30)]


def stranger(pay="900", code="1", day="2020-03-04", region="North"):
    return ["X17", region, pay, code, day, 1]


CELLS = st.tuples(*map(st.sampled_from, (PAY, CODES, DAYS)))


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("examples", [20, 80])
def test_however_a_row_is_written_it_changes_no_other(examples):
    limited = hypothesis_settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    cases = given(CELLS, CELLS, st.sampled_from(",;"), st.sampled_from([None, "dmy"]))
    limited(cases(one_more_row_changes_no_other))()


def one_more_row_changes_no_other(usual, added, separator, dates):
    try:
        before = on_node(usual_rows(*usual), separator, dates=dates)
        after = on_node([stranger(*added), *usual_rows(*usual)], separator, dates=dates)
    except FedprivError:
        assume(False)
    assert not before - after
    assert (after - before).total() == 1


@pytest.mark.parametrize(
    ("usual", "added"), [("$1005", "€900"), ("$1005", "900 approx"), ("1.005", "1,5")]
)
def test_a_row_written_otherwise_is_no_reason_to_refuse_the_others(usual, added):
    before = on_node(usual_rows(pay=usual))
    assert before.total() == 30 and not before - on_node([*usual_rows(usual), stranger(added)])


def test_a_node_reads_its_own_regions_rows_in_any_spelling():
    tied = [[n, *row[1:]] for n, row in enumerate([*usual_rows(), *usual_rows(region="NORTH")])]
    for spelled in ("North", "NORTH"):
        assert not on_node(tied) - on_node([*tied, stranger(region=spelled)])
    assert on_node(usual_rows(code="é"), encoding="cp1252") == on_node(usual_rows(code="é"))
    assert "none of North" in refusal(on_node, usual_rows(region="N"))


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"shadow_share": 0.3},
        {"person": "who", "rows_per_person": 3},
        {"region": None},
        {"region": None, "skew": 2.0, "regions": 3, "person": "who", "rows_per_person": 3},
    ],
)
def test_in_a_stable_load_one_more_person_moves_nobody(more):
    frame = pd.concat([staff(500)] * 2, ignore_index=True)  # equal rows too
    frame["who"] = np.random.default_rng(0).integers(0, 250, 1000)
    if "region" in more:
        frame = frame.drop(columns="region")
    rules = loaded(frame, **more).schema
    chosen = settings(schema=str(written(rules.model_dump_json(), "schema.yaml")), **more)
    gone = frame.who == frame.who[0] if rules.person else frame.index == 0
    whole, less = (load_table(rows, chosen, 5, stable=True) for rows in (frame, frame[~gone]))
    before, after = contents(less.regions), contents(whole.regions)
    assert not before - after
    assert 1 <= (after - before).total() <= rules.rows_per_person
    train, test = (sum(len(getattr(r, p)) for r in whole.regions) for p in ("train", "test"))
    assert test / (train + test) == pytest.approx(0.3, abs=0.08)
    if rules.person:
        parts = [frame.who[p.source] for r in whole.regions for p in (r.train, r.test)]
        assert sum(part.nunique() for part in parts) == frame.who.nunique()
    # Exact shares do move others, so this test can fail.
    exact = (contents(load_table(rows, chosen, 5).regions) for rows in (frame[~gone], frame))
    assert next(exact) - next(exact)


def test_a_tie_between_two_spellings_of_a_region_moves_nobody():
    frame = staff(600).assign(region=["North", "NORTH", "South"] * 200)
    rules = loaded(frame).schema.replace(inferred=False, sizes={"North": 400, "South": 200})
    chosen = Settings.from_dict({"dataset": {"name": "table"}})
    before = contents(Preparation(chosen, frame, rules).data().regions)
    for row in (0, 1):
        more = pd.concat([frame, frame[row : row + 1]])
        after = contents(Preparation(chosen, more, rules).data().regions)
        assert not before - after and (after - before).total() == 1


def test_a_sample_takes_each_row_by_itself():
    frame = staff(600).drop(columns="region")
    rules = loaded(frame, region=None).schema.replace(inferred=False, sizes=600)
    chosen = Settings.from_dict({"dataset": {"name": "table", "rows": 300}})
    whole = contents(Preparation(chosen, frame, rules).data().regions)
    assert 260 < whole.total() < 340
    for row in range(6):
        assert not contents(Preparation(chosen, frame.drop(row), rules).data().regions) - whole


def test_a_secure_run_loads_stably():
    run, _ = small_run("run", "randomness=secure", "baselines=false")
    regions = load(run.settings.dataset, run.settings.seed, stable=True).regions
    assert [plan.rows for plan in run.recipe.regions] == [len(r.train) for r in regions]
