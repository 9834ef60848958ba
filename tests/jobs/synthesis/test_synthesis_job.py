"""The job behind synthetic rows, against pandas on the real ones."""

import math
from dataclasses import replace

import numpy as np
import pytest
from jobs.synthesis.synthetic import as_frame, drawn, misplaced, synthesized
from jobs.tables.staff import ALONE, MU, OFFICES, PLAIN, SHARING, schema, some, staff

from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.here import play
from fedpriv.jobs.synthesis.job import Synthesize
from fedpriv.jobs.synthesis.measurements import Answer
from fedpriv.jobs.synthesis.paid import PaidTables
from fedpriv.jobs.synthesis.plan import requests_for
from fedpriv.jobs.synthesis.quality import binned_rows, quality_of, shares_in
from fedpriv.jobs.synthesis.question import synthesis_question
from fedpriv.jobs.tables.job import Tables
from fedpriv.jobs.tables.question import table_question
from fedpriv.privacy.randomness import SeededStream
from fedpriv.queries.cells import CategoryAxis
from fedpriv.store.rounds import SavedRound

ROWS = staff(8000)
REAL = as_frame(ROWS)
BY_OFFICE = {name: some(ROWS, ROWS.region == at) for at, name in enumerate(OFFICES)}


def categories(**columns):
    """Return a schema and rows, from each column's values."""
    sizes = {name: int(values.max()) + 1 for name, values in columns.items()}
    features = [{"name": n, "categories": list(range(s)), **PLAIN} for n, s in sizes.items()]
    count = len(next(iter(columns.values())))
    return Schema.from_dict({"features": features}), Columns(
        columns, ("all",), np.zeros(count, int)
    )


@pytest.fixture(scope="module")
def usual():
    return synthesized(BY_OFFICE, ["office", "grade", "salary", "age"], whom=SHARING)


def test_the_rows_have_the_real_tables_and_relations(usual):
    made = drawn(usual[1])
    assert len(made) == pytest.approx(8000, abs=100)
    assert misplaced(REAL, made, ["office", "grade"]) < 0.03
    logs = [np.log(frame["salary"].clip(1000)).groupby(frame["grade"]) for frame in (REAL, made)]
    assert logs[1].median()[:3].to_numpy() == pytest.approx(logs[0].median()[:3], abs=0.1)
    assert made["salary"].isna().mean() == pytest.approx(0.02, abs=0.01)
    assert made["salary"].mean() == pytest.approx(REAL["salary"].mean(), rel=0.1)
    assert set(made["age"]) <= set(range(18, 71))


def test_a_seed_decides_the_rows(usual):
    first = drawn(usual[1], 500, seed=1)
    assert first.equals(drawn(usual[1], 500, seed=1)) and not first.equals(drawn(usual[1], 500, 2))


@pytest.mark.parametrize(("rows_per_person", "weights"), [(1, False), (3, True)])
def test_the_rounds_cost_a_person_exactly_what_was_planned(rows_per_person, weights):
    declared = schema(rows_per_person, weights)
    question = synthesis_question(declared, None, ["gender", "grade"])
    job = Synthesize(question, declared, ALONE, MU)
    (planned,) = job.planned()["all"]
    rounds = play(job, {"all": staff(500, 0, rows_per_person, weights)}, SeededStream(0))
    costs = [each.queries["all"].sensitivity / each.queries["all"].stddev for each in rounds]
    assert math.hypot(*costs) == pytest.approx(MU) == planned.sensitivity / planned.stddev
    assert rounds[0].queries["all"].noise.rows_per_person == rows_per_person
    assert job.planned() == {}


def test_a_new_job_goes_on_from_saved_rounds(usual):
    question, _, rounds = usual
    job = Synthesize(question, schema(), SHARING, MU)
    job.resume([*rounds[:2], rounds[1]])
    assert job.next_round().queries == rounds[2].queries


def test_weighted_rows_mirror_the_population():
    rows = staff(20_000, weights=True)
    _, found, _ = synthesized(rows, ["grade", "gender"], declared=schema(weights=True))
    juniors = np.average(rows.values["grade"] == 0, weights=rows.weight)
    assert juniors - np.mean(rows.values["grade"] == 0) > 0.08
    assert (drawn(found)["grade"] == 0).mean() == pytest.approx(juniors, abs=0.015)
    assert found.rows == pytest.approx(20_000, abs=200)


def test_a_triple_that_no_pair_shows_is_kept_if_it_is_named():
    random = np.random.default_rng(0)
    a, b, *others = random.integers(2, size=(5, 3000))
    declared, rows = categories(a=a, b=b, c=a ^ b, d=others[0], e=others[1])
    _, found, _ = synthesized(rows, list("abcde"), declared=declared, keep=[list("abc")])
    made = drawn(found)
    assert (made["c"] == made["a"] ^ made["b"]).mean() > 0.97


def test_the_budget_follows_the_target():
    def noise(**options):
        found = synthesized(ROWS, ["office", "gender", "grade", "age"], **options)[1]
        return found, np.mean([t.stddev for t in found.measured if t.columns in ((0, 1), (1, 2))])

    (aimed, less), (_, more) = noise(target="gender"), noise()
    assert less < 0.85 * more and aimed.generator.steps[-1].column == 1


def test_what_is_ruled_out_never_appears_even_if_real_rows_have_it():
    declared = schema().replace(
        impossible=[["age<25", "grade=senior,middle"]], keep_rows=[{"column": "age", "max": 65}]
    )
    never = [["office=West", "hours>40.5"], ["grade=junior", "hours<=20", "age>=30"]]
    columns = ["office", "grade", "age", "hours"]
    made = drawn(synthesized(ROWS, columns, 0.05, declared=declared, never=never)[1], 20_000)
    for rule in (
        "age < 25 and grade in (1, 2)",
        "age > 65",
        "office == 3 and hours > 40.5",
        "grade == 0 and hours <= 20 and age >= 30",
    ):
        assert len(REAL.query(rule)) > 20 and made.query(rule).empty
    assert not made.query("age == 25 and grade == 1").empty and not made.query("age == 65").empty


def test_a_row_whose_first_columns_leave_no_choice_is_drawn_again():
    never = [["gender=man", "grade=junior"], ["gender=man", "grade!=junior"]]
    assert set(drawn(synthesized(ROWS, ["gender", "grade"], never=never)[1])["gender"]) == {0}


def test_rules_that_leave_no_row_are_refused_before_any_round():
    question = synthesis_question(schema(), None, ["age"], never=[["age<40"], ["age>=40"]])
    with pytest.raises(FedprivError, match="hardly any row"):
        Synthesize(question, schema(), ALONE, MU)


def test_the_rarest_of_many_labels_share_a_bin_and_keep_their_shares():
    random = np.random.default_rng(0)
    job = np.minimum(random.zipf(1.3, 30_000), 1500) - 1
    declared, rows = categories(job=job, top=(job < 3).astype(int))
    _, found, _ = synthesized(rows, ["job", "top"], 1, declared=declared)
    made = drawn(found)
    assert 20 < found.generator.columns[0].size <= 64
    assert (made["top"] == (made["job"] < 3)).mean() > 0.99
    assert (made["job"] > 100).mean() == pytest.approx((job > 100).mean(), abs=0.03)


def test_a_region_that_drops_out_is_left_out_of_the_rows():
    question = synthesis_question(schema(), "office", ["office", "grade", "gender"])
    job, stream = Synthesize(question, schema(), SHARING, MU), SeededStream(0)
    early = play(Synthesize(question, schema(), SHARING, MU), BY_OFFICE, stream)[:2]
    job.resume(early)
    queries = {name: job.next_round().queries[name].among(3) for name in OFFICES[1:]}
    total = sum(own.answer(None, BY_OFFICE[name], stream, None) for name, own in queries.items())
    mean, weights = queries["West"].mean_of_shares(total, 3), dict.fromkeys(queries, 1 / 3)
    job.take(SavedRound(3, weights=weights, mean=mean, queries=queries))
    found = job.result()
    assert found.absent == ("East",)
    assert misplaced(REAL.query("office > 0"), drawn(found), ["office", "grade"]) < 0.04


def paid_for(by, mu, **options):
    job = Tables(table_question(schema(), by, "office", **options), schema(), ALONE, mu)
    return [Answer.of(each) for each in play(job, {"all": ROWS}, SeededStream(1))]


@pytest.mark.parametrize(
    ("by", "options"),
    [
        ([["grade", "office"], ["gender", "age"]], {"where": ["age>=30", "office!=West"]}),
        ([["grade"]], {"total": "salary", "where": "salary>5000"}),
        ([["age", "grade"]], {"mean": "age"}),
        ([["grade"]], {"median": "salary"}),
    ],
)
def test_a_paid_table_is_read_as_the_sums_that_it_is(usual, by, options):
    """Without noise, synthetic rows' own tables follow from their bins."""
    generator = usual[1].generator
    rows = generator.draw(20_000, 0)
    rows = replace(rows, values={**rows.values, "gender": np.zeros(len(rows), int)})
    job = Tables(table_question(schema(), by, "office", **options), schema(), ALONE, 1000)
    answers = [Answer.of(each) for each in play(job, {"all": rows}, SeededStream(0))]
    found, tables = PaidTables(generator.columns).read(answers)
    assert tables == len(by) <= len(found)
    for sums in found:
        counts = len(rows) * shares_in(generator, binned_rows(generator, rows), sums.columns)
        assert sums.weights @ counts == pytest.approx(sums.values, rel=0.03, abs=60)
    assert max(np.abs(sums.values).max() for sums in found) > 200


def test_paid_tables_make_the_rows_better():
    columns, by = ["office", "grade", "gender"], ["office", "grade", "gender"]
    paid = [*paid_for([by], 1), *paid_for([["grade"]], 1, mean="hours")]
    without, found = (synthesized(ROWS, columns, 0.01, paid=each)[1] for each in ((), paid))
    assert found.paid_tables == 1
    assert misplaced(REAL, drawn(found, 8000), by) < misplaced(REAL, drawn(without, 8000), by) / 3


def true_errors(question, found, rows):
    bins = [binned_rows(found.generator, each) for each in (ROWS, rows)]
    for table, bound in zip(found.measured, quality_of(question, found, rows).tables, strict=True):
        real, made = (shares_in(found.generator, each, table.columns) for each in bins)
        yield bound, np.abs(made - real * len(ROWS) / found.total).max()


def test_the_limits_hold_for_sound_rows_and_show_spoilt_ones(usual):
    question, found, _ = usual
    rows = found.generator.draw(found.rows, 0)
    shuffled = np.random.default_rng(0).permutation(rows.values["grade"])
    spoilt = replace(rows, values={**rows.values, "grade": np.sort(shuffled) // 2})
    for each in (rows, spoilt):
        assert all(b.low <= error <= b.high for b, error in true_errors(question, found, each))

    def outcome(tolerance, rows):
        return quality_of(question.replace(tolerance=tolerance), found, rows).outcome

    assert [outcome(0.05, rows), outcome(0.05, spoilt)] == ["met", "missed"]
    assert outcome(0.008, rows) == "undecided"


@pytest.mark.drill
def test_the_limits_hold_19_times_in_20():
    held = []
    for seed in range(200):
        question, found, _ = synthesized(ROWS, ["office", "grade", "gender"], 0.1, seed)
        errors = true_errors(question, found, found.generator.draw(found.rows, 0))
        held.append(all(bound.low <= error <= bound.high for bound, error in errors))
    assert np.mean(held) >= 0.95


def test_all_pairs_of_the_most_columns_fit_into_queries():
    axes = [CategoryAxis(column=f"c{at}", size=15) for at in range(60)]
    parts = {(a, b): 1.0 for a in range(60) for b in range(a + 1, 60)}
    requests = requests_for(axes, parts, 0.3, weighted=False)
    assert sum(len(each.layout.tables) for each in requests) == len(parts) and len(requests) < 8
    assert sum(each.part for each in requests) == pytest.approx(0.3)


@pytest.mark.parametrize(("people", "mu"), [(1, 1e-4), (300, math.inf)])
def test_any_noise_gives_rows_within_the_schema(people, mu):
    made = drawn(synthesized(staff(people), ["grade", "hours"], mu)[1], 200)
    assert made["hours"].between(0, 60).all() and made["grade"].between(0, 3).all()
    if people > 1:
        assert misplaced(as_frame(staff(people)), made, ["grade"]) < 0.02
