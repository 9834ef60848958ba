"""The query keeps the contract of all queries, whatever the rows and whatever a server sends."""

import json

import numpy as np
import pytest
from jobs.tables.staff import OFFICES, SHARING, complete, job_for, schema, some, staff

from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Columns
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.randomness import SecureStream, SeededStream
from fedpriv.privacy.snapping import grid_step
from fedpriv.queries import measures, tables
from fedpriv.queries.kinds import query_from
from fedpriv.queries.query import Node
from fedpriv.queries.residuals import ResidualPlan

STATISTICS = {
    "count": {},
    "share": {"share": True},
    "total": {"total": "salary"},
    "mean": {"mean": "salary"},
    "median": {"median": "salary"},
    "quantile": {"quantile": ("hours", 0.99)},
}
each_statistic = pytest.mark.parametrize("statistic", STATISTICS)
BY = [["gender", "grade"], ["office", "gender"], ["age"]]
NODE = Node("East", schema(1, True), Policy(epsilon=1, mechanisms=["distributed"]), 1000, True)


def queries(statistic, person=1, by=BY, **options):
    """Return the query of each round of a weighted question."""
    rows = staff(3000, 0, person, weights=True)
    job = job_for(rows, by, rows_per_person=person, **STATISTICS[statistic], **options)
    return [next(iter(each.queries.values())) for each in complete(job, rows)]


def worst_person(seed, count):
    """Rows of the largest weight and more, with extreme values, in one cell or in several."""
    random = np.random.default_rng(seed)

    def drawn(options):
        return np.resize(random.choice(options, random.choice([1, count])), count)

    extremes = [-np.inf, -1e300, 0, 60, 500_000, 1e300, np.inf, np.nan]
    values = {name: drawn(extremes) for name in ("age", "hours", "salary", "hired")}
    values |= {"gender": drawn(2), "grade": drawn(4)}
    weight = drawn([1, 1, 1, 0.5, 0.25, 7]).astype(np.float32)
    return Columns(values, OFFICES, drawn(4), np.full(count, 10**6), weight)


def joined(first, second):
    values = {name: np.append(first.values[name], second.values[name]) for name in first.values}
    person = None if first.person is None else np.append(first.person, second.person)
    region, weight = np.append(first.region, second.region), np.append(first.weight, second.weight)
    return Columns(values, OFFICES, region, person, weight)


def largest_move(query, person):
    """Return the most that one of many extreme people moves the answer, over the sensitivity."""
    others = staff(20, 1, person, weights=True)
    before = query.exact(None, others)
    after = [query.exact(None, joined(others, worst_person(seed, person))) for seed in range(25)]
    return np.linalg.norm(after - before, axis=1).max() / query.sensitivity


@each_statistic
@pytest.mark.parametrize("person", [1, 3])
def test_one_person_moves_no_answer_by_more_than_its_sensitivity(statistic, person):
    for query in queries(statistic, person):
        assert 0.5 / person < largest_move(query, person) <= 1


@pytest.mark.parametrize("statistic", ["share", "mean", "median"])
@pytest.mark.parametrize("person", [1, 3])
@pytest.mark.parametrize("centres", [(0, 0), (1, 1), (1, 0), (0, 1)])
def test_no_centres_that_a_server_chooses_pass_the_sensitivity(statistic, person, centres):
    query = queries(statistic, person, [["grade", "gender"]])[-1]
    hostile = query.replace(measure=query.measure.replace(centres=centres * 4, level=0))
    assert largest_move(hostile, person) <= 1


@pytest.mark.parametrize(
    ("statistic", "owner", "name", "fault"),
    [
        ("mean", measures, "SUM_SCALE", 1.0),
        ("share", measures, "_SHARE_NORM", 1.0),
        ("median", measures.Histograms, "scale", staticmethod(lambda layout: 1.0)),
        ("count", ResidualPlan, "_squared_norm", lambda self, residual: 0.5 ** len(residual)),
    ],
)
def test_a_planted_fault_in_a_scale_is_caught(statistic, owner, name, fault, monkeypatch):
    asked = queries(statistic, by=[["grade"], ["office", "grade"]])
    monkeypatch.setattr(owner, name, fault)
    assert max(largest_move(query, 1) for query in asked) > 1.01


@each_statistic
def test_it_is_plain_data_and_its_answer_has_one_form_whatever_the_rows(statistic):
    rows = staff(40, 0, 3, weights=True)
    for query in queries(statistic, 3):
        assert query_from(json.loads(query.model_dump_json())) == query
        for table in (rows, some(rows, slice(0)), worst_person(0, 3)):
            found = query.answer(None, table, SeededStream(0), None)
            assert (found.shape, found.dtype) == ((query.size,), query.dtype)


@each_statistic
def test_the_answer_is_the_same_when_the_rows_are_taken_in_blocks(statistic, monkeypatch):
    rows, asked = staff(100, 0, 3, weights=True), queries(statistic, 3)
    at_once = [query.exact(None, rows) for query in asked]
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 70)
    for query, expected in zip(asked, at_once, strict=True):
        np.testing.assert_allclose(query.exact(None, rows), expected, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"respondents": SHARING}])
def test_the_noise_is_as_stated(options):
    query, rows = queries("mean", **options)[0], staff(40, weights=True)
    silent = query.replace(noise=query.noise.replace(noise_multiplier=0))
    exact = silent.answer(None, rows, SeededStream(0), None)
    errors = [query.answer(None, rows, SeededStream(seed), None) - exact for seed in range(100)]
    assert np.std(errors) == pytest.approx(query.stddev, rel=0.04)
    assert abs(np.mean(errors)) < 0.06 * query.stddev


def test_a_secure_answer_lies_on_a_grid():
    query = queries("count")[0]
    found = query.answer(None, staff(40, weights=True), SecureStream(), None)
    assert not (found % grid_step(query.stddev)).any()


def changed(query, path, value):
    content = place = query.to_dict()
    *parents, last = path
    for key in parents:
        place = place[key]
    place[last] = value
    return query_from(content)


AGE, GENDER = ("layout", "axes", 0), ("layout", "axes", 1)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ((*AGE, "cuts"), [float("nan")]),
        ((*AGE, "cuts"), [40, 30]),
        ((*AGE, "cuts"), list(range(5000))),
        ((*GENDER, "size"), 10**12),
        ((*GENDER, "size"), 0),
        (("layout", "tables"), []),
        (("layout", "tables", 0), [1, 1]),
        (("layout", "tables", 0), [1, 99]),
        (("layout", "amount"), None),
        (("layout", "amount", "high"), 0),
        (("layout", "amount", "high"), 1e-320),
        (("layout", "amount", "low"), -1e308),
        (("layout", "filters"), [{"type": "category", "column": "grade", "kept": [10**30]}]),
        (("measure", "bins", 0), 10**9),
        (("measure", "bins"), [4]),
        (("measure", "widths", 0), 0),
        (("measure", "starts", 0), float("inf")),
    ],
)
def test_a_malformed_query_cannot_be_read(path, value):
    with pytest.raises(FedprivError):
        changed(queries("median")[0], path, value)


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ((*AGE, "column"), "id", "no number named 'id'"),
        ((*AGE, "column"), "grade", "no number named 'grade'"),
        ((*GENDER, "column"), "salary", "no category named 'salary'"),
        ((*GENDER, "size"), 3, "other categories"),
        (("layout", "amount", "column"), "w", "no number named 'w'"),
        (("layout", "filters"), [{"type": "category", "column": "x", "kept": [0]}], "named 'x'"),
        (("noise", "noise_multiplier"), 1e30, "at most"),
    ],
)
def test_a_node_objects_to_what_its_schema_lacks(path, value, reason):
    query = queries("mean")[0]
    assert query.objection(NODE, "plain", 1) is None
    assert reason in changed(query, path, value).objection(NODE, "plain", 1)
