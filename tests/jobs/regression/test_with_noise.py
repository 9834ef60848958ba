"""With noise, an interval covers, and is wide or absent where the rows cannot tell."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jobs.regression.payroll import (
    FEATURES,
    MU,
    NO_NOISE,
    columns,
    job_for,
    payroll,
    regress,
    schema,
)
from jobs.tables.staff import APART, OFFICES, SHARING, complete, some

from fedpriv.privacy.policy import Policy
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries import regression
from fedpriv.queries.kinds import query_from
from fedpriv.queries.query import Node
from fedpriv.queries.regression import Fractions, NewtonQuery

GAP = "log(salary) ~ gender + grade + age + extra"
TRUTH = pd.Series(
    {"Intercept": 10, "gender[T.woman]": -0.07, "grade[T.c]": 0.4, "age": 0.01, "extra": 0}
)


def mu_of(rounds):
    noises = [next(iter(each.queries.values())).noise for each in rounds]
    return math.hypot(*(each.rows_per_person / each.noise_multiplier for each in noises))


@pytest.mark.parametrize("rows_per_person", [1, 4])
def test_errors_are_as_large_as_they_say(rows_per_person):
    described, z = schema(rows_per_person, weights=rows_per_person > 1), []
    for seed in range(15):
        fit = regress(payroll(4000, seed, rows_per_person), GAP, seed=seed, described=described)
        z.append(((fit.params - TRUTH) / fit.bse)[TRUTH.index])
    assert 0.75 < np.sqrt(np.mean(np.square(z))) < 1.2


@pytest.mark.parametrize("respondents", [SHARING, APART], ids=["shared", "apart"])
def test_all_rounds_together_cost_the_questions_mu(respondents):
    job = job_for(
        "quit ~ gender + age", respondents=respondents, described=schema(3), family="binomial"
    )
    (planned,) = job.planned()["East"]
    assert 3 / planned.noise.noise_multiplier == pytest.approx(MU)
    rounds = complete(job, columns(payroll(6000, rows_per_person=3), schema(3)))
    assert mu_of(rounds) == pytest.approx(MU) and 5 <= len(rounds) <= 10
    assert abs(job.result().values[2] + 0.04) < 4 * job.result().errors[2] < 0.03


def test_a_stopped_job_goes_on_from_its_rounds_without_a_region_that_was_lost():
    rows, job = columns(payroll(8000), schema()), job_for(GAP, respondents=SHARING)
    rounds = complete(job, rows, absent=lambda number: OFFICES[:1] * (number == 2))
    assert [len(each.queries) for each in rounds] == [4] + [3] * (len(rounds) - 1)
    assert "lacks the rows of East" in job.result().notes[-1]
    again = job_for(GAP, respondents=SHARING)
    again.resume([*rounds[:2], *rounds[:-1]])
    assert again.next_round().queries == rounds[-1].queries


def test_too_few_rows_stop_it_after_one_cheap_round():
    job = job_for(GAP, mu=MU / 10)
    rounds = complete(job, columns(payroll(300), schema()))
    assert np.isnan(job.result().values).all() and mu_of(rounds) ** 2 < 0.05 * (MU / 10) ** 2


def is_honest(fit, term, truth):
    low, high = fit.conf_int(0.001).loc[term]
    return math.isnan(low) or low < truth < high


@pytest.mark.parametrize("mu", [MU, 3.0, NO_NOISE])
def test_a_rare_level_and_a_repeated_column_spoil_no_other_term(mu):
    frame = payroll(10_000).query("grade != 'c' or index < 8")
    frame = frame.assign(extra=1000.0 * frame["age"])
    fit = regress(frame, GAP, mu)
    assert fit.params[["grade[T.c]", "age", "extra"]].isna().all()
    assert is_honest(fit, "gender[T.woman]", -0.07) and fit.bse["gender[T.woman]"] < 0.02
    assert math.isnan(fit.t_test("age = extra").pvalue[0])
    assert math.isnan(fit.wald_test_terms().loc["grade", "pvalue"])


@pytest.mark.parametrize("mu", [MU, 3.0, NO_NOISE])
@pytest.mark.parametrize(("outcome", "family"), [("quit", "binomial"), ("sick", "poisson")])
def test_a_level_without_events_is_not_estimable(mu, outcome, family):
    frame = payroll(10_000)
    frame.loc[frame["grade"] == "c", outcome] = 0
    fit = regress(frame, f"{outcome} ~ grade + gender", mu, family=family)
    assert math.isnan(fit.params["grade[T.c]"]) and is_honest(fit, "grade[T.b]", 0)
    assert fit.bse["grade[T.b]"] < 0.15


@pytest.mark.parametrize("mu", [MU, NO_NOISE])
def test_a_number_that_separates_the_outcomes_is_not_estimable(mu):
    frame = payroll(10_000)
    fit = regress(frame.assign(quit=1 * (frame["age"] > 50)), "quit ~ age", mu, family="binomial")
    assert fit.params.isna().all()


def test_a_few_large_outcomes_among_zeros_are_not_clipped_away():
    for seed in range(5):
        frame, random = payroll(5000, seed), np.random.default_rng(seed)
        paid = (random.random(5000) < 0.01) & (frame["gender"] == "woman")
        fit = regress(frame.assign(extra=90_000.0 * paid), "extra ~ gender", seed=seed)
        assert is_honest(fit, "gender[T.woman]", 900) and fit.bse.notna().all()


@pytest.mark.parametrize(("most", "is_estimable"), [(400, True), (1e5, True), (1e12, None)])
def test_a_number_with_a_far_too_wide_range_is_still_allowed_for(most, is_estimable):
    frame = payroll(8000)
    frame["hours"] = frame["age"] / 4 + 10 * (frame["gender"] == "man")
    frame["extra"] = 1000 * frame["hours"] + np.random.default_rng(0).uniform(0, 9000, len(frame))
    loose = [each | {"max": most} if each["name"] == "hours" else each for each in FEATURES]
    fit = regress(frame, "extra ~ gender + hours", described=schema(features=loose))
    assert is_honest(fit, "gender[T.woman]", 0) and is_honest(fit, "hours", 1000)
    assert is_estimable in (None, fit.params.notna().all())


def test_a_number_that_the_noise_hides_leaves_no_other_term_estimable():
    frame = payroll(8000)
    frame["hours"] = 30 + 1e-4 * (frame["age"] / 4 + 10 * (frame["gender"] == "man"))
    fit = regress(frame.assign(extra=1e7 * (frame["hours"] - 30)), "extra ~ gender + hours")
    assert fit.params.isna().all() and "hides how hours varies" in fit.summary()


def test_unlisted_labels_get_a_term_only_if_there_are_enough():
    frame = payroll(6000)
    fit = regress(frame, GAP)
    assert "gender[T.(other)]" not in fit.params and "Rows whose gender has" in fit.summary()
    frame.loc[:1000, "gender"] = "not stated"
    assert is_honest(regress(frame, GAP), "gender[T.(other)]", -0.035)


def test_a_linear_model_of_zeros_and_ones_is_worded_in_percentage_points():
    frame = payroll(2000)
    man, woman = 100 * frame.groupby("gender")["quit"].mean()
    (said,) = regress(frame, "quit ~ gender", NO_NOISE).findings
    assert f"the chance of quit being 1 is {woman - man:.3g} percentage points higher" in said
    assert "percentage" not in regress(frame, "sick ~ gender", NO_NOISE).summary()


def test_a_few_extreme_rows_that_the_noise_hides_stay_within_the_interval():
    frame, random = payroll(100_000), np.random.default_rng(0)
    frame["salary"] = 500_000 + 3000 * random.standard_t(2.5, len(frame))
    frame.loc[:5, ["salary", "grade"]] = 1_000_000, "c"
    means = frame.groupby("grade")["salary"].mean()
    low, high = regress(frame, "salary ~ grade").conf_int().loc["grade[T.c]"]
    assert low < means["c"] - means["a"] < high


ODD = st.sampled_from([0.0, 1.0, -1.0, 30.0, 1e-300, 1e30, 1e200, -1e308, math.inf, math.nan])
DESIGN = job_for("quit ~ age + I(age * hours)", described=schema(3, weights=True)).plan.design
ORDINARY = [1.0, 0.0, 0.0, *np.eye(3).ravel().tolist()]  # so that only clipping keeps the bound
FIELDS = st.sampled_from([0.0, 1.0, -0.01, 1e-90, 1e90, -1e100])


@settings(max_examples=40, deadline=None, derandomize=True)
@example(family="gaussian", cells=[30.0] * 6, fields=ORDINARY, clip=1e-3)
@example(family="binomial", cells=[30.0] * 6, fields=ORDINARY, clip=1e-3)
@example(family="poisson", cells=[30.0] * 6, fields=ORDINARY, clip=1e-3)
@given(
    family=st.sampled_from(["gaussian", "binomial", "poisson"]),
    cells=st.lists(ODD, min_size=6, max_size=6),
    fields=st.lists(FIELDS, min_size=12, max_size=12),
    clip=st.sampled_from([1e-100, 1e-3, 1.0, 1e100]),
)
def test_no_person_moves_a_step_further_than_its_sensitivity(family, cells, fields, clip):
    described = schema(3, weights=True)
    query = NewtonQuery(
        noise=GaussianNoise(noise_multiplier=1.0, rows_per_person=3),
        design=DESIGN.replace(family=family),
        coefficients=fields[:3],
        basis=np.reshape(fields[3:], (3, 3)).tolist(),
        score_clip=clip,
        curvature_clip=clip,
        fractions=Fractions(score=1.0, curvature=2.0, spread=1.0, norms=1.0),
    )
    frame = payroll(20, rows_per_person=3).astype({"age": float})
    frame.loc[:2, ["age", "hours"]], frame.loc[:2, "id"] = np.reshape(cells, (3, 2)), 99
    rows = columns(frame, described)
    moved = query.exact(None, rows) - query.exact(None, some(rows, rows.person != 99))
    assert np.linalg.norm(moved) <= query.sensitivity


@pytest.mark.parametrize("rows_per_person", [1, 2])
def test_numbers_that_cancel_let_no_row_decide_how_another_is_rounded(rows_per_person, monkeypatch):
    monkeypatch.setattr(regression, "_VALUES_AT_ONCE", 23 * 37)
    described, huge = schema(rows_per_person), 1e20 * np.random.default_rng(0).normal(size=(23, 23))
    huge -= huge.mean(axis=0)
    design = job_for("quit ~ 0 + extra", described=described).plan.design
    query = NewtonQuery(
        noise=GaussianNoise(noise_multiplier=1.0, rows_per_person=rows_per_person),
        design=design.replace(terms=design.terms * 23),
        coefficients=huge[:, 0].tolist(),
        basis=huge.tolist(),
        score_clip=1.0,
        curvature_clip=1.0,
        fractions=Fractions(score=1.0, norms=1.0),
    )
    rows = columns(frame := payroll(1500, 0, rows_per_person), described)
    whole = query.exact(None, rows)
    for person in range(5):
        without = query.exact(None, some(rows, frame["id"].to_numpy() != person))
        assert np.linalg.norm(whole - without) <= query.sensitivity


def test_a_number_outside_its_range_counts_as_the_nearer_end():
    frame = payroll(3000)
    frame.loc[:30, "age"] = 999
    fit, clipped = (regress(each, GAP) for each in (frame, frame.assign(age=frame.age.clip(0, 70))))
    assert fit.params.equals(clipped.params) and "age 18 to 70" in fit.summary()


@pytest.mark.parametrize("terms", ["grade * age", "grade / age", "grade:age"])
def test_no_sentence_finds_an_interaction_where_only_one_column_matters(terms):
    frame = payroll(3000)
    frame["extra"] = 500 * frame["age"] + np.random.default_rng(1).uniform(0, 5000, len(frame))
    said = regress(frame, f"extra ~ {terms}", NO_NOISE).findings
    clear = [each for each in said if each.startswith("It is clear")]
    assert clear and not [each for each in clear if "with grade" in each or "differs" in each]


def test_a_query_is_plain_data_and_a_node_checks_it_against_its_schema():
    rounds = complete(job_for(GAP, where="hours>20"), columns(payroll(3000), schema()))
    for query in (each.queries["all"] for each in rounds):
        assert query_from(json.loads(query.model_dump_json())) == query
        for lacking, refused in (("sick", False), ("grade", True), ("hours", True)):
            own = schema(features=[each for each in FEATURES if each["name"] != lacking])
            node = Node("East", own, Policy(epsilon=1.0), memory_mb=1000, compiled=False)
            assert (lacking in (query.objection(node, "plain", 1) or "")) == refused


def test_a_large_table_is_read_in_blocks_that_keep_a_person_whole(monkeypatch):
    job, rows = job_for(GAP, described=schema(4)), columns(payroll(3000, 0, 4), schema(4))
    queries = [each.queries["all"] for each in complete(job, rows)]
    whole = [query.exact(None, rows) for query in queries]
    monkeypatch.setattr(regression, "_VALUES_AT_ONCE", 5000)
    for query, expected in zip(queries, whole, strict=True):
        assert query.exact(None, rows) == pytest.approx(expected, abs=1)
