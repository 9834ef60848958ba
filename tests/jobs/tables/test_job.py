"""The job's figures, what they cost, and what happens when regions are missing."""

import math
from collections import Counter

import numpy as np
import pytest
from dp_accounting import get_epsilon_gaussian
from jobs.tables.staff import (
    ALONE,
    APART,
    MU,
    OFFICES,
    SHARING,
    complete,
    job_for,
    schema,
    some,
    staff,
    tables,
)
from jobs.tables.trials import STATISTICS, of_population, of_records, truth

from fedpriv.core.errors import FedprivError
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.figures import Figures
from fedpriv.jobs.tables.margins import margins, mu_for_margin
from fedpriv.jobs.tables.question import table_question
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.terms import composed

each_statistic = pytest.mark.parametrize("options", STATISTICS.values(), ids=STATISTICS)
ROWS = staff(8000)


@each_statistic
@pytest.mark.parametrize("respondents", [ALONE, SHARING, APART], ids=["alone", "sharing", "apart"])
def test_with_little_noise_the_figures_are_the_true_ones(options, respondents):
    by = [["office", "gender"], ["gender"]]
    found = tables(ROWS, by, mu=100, respondents=respondents, **options)
    for columns, figures in zip(by, found, strict=True):
        np.testing.assert_allclose(figures.estimate, truth(ROWS, columns, options), rtol=0.03)
        assert Figures.from_dict(figures.to_dict()) == figures and not any(figures.lost)


@each_statistic
@pytest.mark.parametrize(("person", "weights"), [(1, False), (3, True)])
def test_all_rounds_together_are_one_release_of_mu_as_planned(options, person, weights):
    rows = staff(500, 0, person, weights)
    job = job_for(rows, [["gender"]], respondents=SHARING, rows_per_person=person, **options)
    planned = Counter(query.terms for query in job.planned()["East"].elements())
    asked = Counter(each.queries["East"].terms for each in complete(job, rows))
    assert asked == planned and not job.planned()
    assert math.hypot(*(person / t.noise_multiplier for t in asked.elements())) == pytest.approx(MU)
    assert {terms.rows_per_person for terms in asked} == {person}


def test_the_accountant_agrees_on_the_longest_job():
    rows = staff(500, 0, 3, weights=True)
    rounds = complete(job_for(rows, [["gender"]], rows_per_person=3, median="salary"), rows)
    spent = epsilon(composed((each.queries["all"].terms, 1) for each in rounds), 1e-5)
    assert len(rounds) == 4
    assert spent == pytest.approx(get_epsilon_gaussian(1 / MU, 1e-5), rel=1e-3)


@each_statistic
def test_a_new_job_resumes_from_saved_rounds(options):
    rows = staff(500, weights=True)
    first, second = (job_for(rows, [["grade"]], **options) for _ in range(2))
    for saved in complete(first, rows):
        assert second.next_round().queries == saved.queries
        second.resume([saved, saved])
    assert second.result() == first.result()


@each_statistic
@pytest.mark.parametrize("weights", [False, True])
def test_a_table_of_no_rows_is_lost_and_keeps_to_the_range(options, weights):
    (figures,) = tables(some(staff(5, weights=weights), slice(0)), [["gender"]], **options)
    assert all(figures.lost)
    if figures.statistic in ("share", "mean", "quantile"):
        top = {None: 1, "hours": 60, "salary": 500_000}[figures.of]
        assert (figures.estimate, figures.low, figures.high) == ((None,) * 2, (0, 0), (top, top))


def test_a_mean_that_may_be_0_is_lost_though_its_interval_is_a_small_part_of_the_range():
    (figures,) = tables(staff(1000), [["grade"]], mean="salary")
    assert figures.low[3] == 0 and figures.high[3] < 250_000
    assert figures.lost[3] and not figures.lost[0]


def test_a_missing_region_is_named_and_the_margin_is_that_of_those_who_answered():
    for respondents, regions_of_noise in ((SHARING, 3 / 2), (APART, 3)):
        complete(job := job_for(ROWS, [[]], respondents=respondents), ROWS, 0, lambda _: ["West"])
        (figures,) = job.result()
        margin = figures.high[0] - figures.estimate[0]
        assert margin == pytest.approx(1.96 * math.sqrt(regions_of_noise) / MU, rel=1e-3)
        assert abs(figures.estimate[0] - np.sum(ROWS.region < 3)) < 2 * margin
        assert figures.notes == ("West did not answer, so the figures leave their rows out.",)


def test_a_quantile_holds_for_the_regions_that_stayed_to_the_end():
    rows = staff(8000)
    rows.values["hours"][rows.region == 0] = 1
    job = job_for(rows, [[]], respondents=SHARING, median="hours")
    complete(job, rows, absent=lambda number: ["East"] * (number == 3))
    (figures,) = job.result()
    assert figures.low[0] < np.median(rows.values["hours"][rows.region > 0]) < figures.high[0]
    assert "East did not answer" in figures.notes[0]


@pytest.mark.parametrize("heap", [0, 30_000, 500_000])
def test_a_quantile_on_a_heap_of_equal_values_is_held(heap):
    rows = staff(8000)
    rows.values["salary"][:6000] = heap
    (figures,) = tables(rows, [["gender"]], median="salary")
    assert all(heap - 200 < low <= heap for low in figures.low)
    assert all(heap <= high < heap + 200 for high in figures.high)


def test_a_quantile_of_whole_numbers_is_whole():
    (figures,) = tables(ROWS, [[]], mu=2, median="age")
    assert figures.low == figures.estimate == figures.high == (np.median(ROWS.values["age"]),)


def test_filters_cuts_and_regions_without_a_name():
    where = ["age>=30", "grade!=junior", "hired<2010-01-01", "office!=north", "salary>0"]
    values, named = ROWS.values, Respondents(("all",), None, ("NORTH", "East"), has_others=True)
    kept = (values["age"] >= 30) & (values["grade"] > 0) & (values["hired"] < 14610)
    kept &= (ROWS.region != 1) & (values["salary"] > 0)
    by_office, by_age = tables(
        ROWS, [["office"], ["age"]], mu=100, respondents=named, where=where, cuts={"age": [40]}
    )
    assert by_office.labels == (("NORTH", "East", "(other)"),)
    assert by_office.printed == (0, sum(kept & (ROWS.region == 0)), sum(kept & (ROWS.region > 1)))
    assert "office is not NORTH" in by_age.title
    assert by_age.printed == tuple(np.bincount(values["age"][kept] >= 40))


def test_rows_of_a_region_with_no_cell_are_in_no_table():
    east = Respondents(("all",), None, ("East",))
    by_office, overall = tables(ROWS, [["office"], []], mu=100, respondents=east)
    assert by_office.printed == overall.printed == (sum(ROWS.region == 0),)


@each_statistic
def test_a_margin_is_what_the_interval_will_have_and_can_be_asked_for(options):
    question = table_question(schema(), [["gender"], ["office", "gender"]], "office", **options)
    promised = margins(question, schema(), SHARING, MU, len(ROWS))
    figures = tables(ROWS, question.by, respondents=SHARING, **options)[0]
    ratio = (figures.high[0] - figures.low[0]) / 2 / promised[0].margin
    if figures.statistic in ("count", "total"):
        assert ratio == pytest.approx(1, rel=1e-3)
    else:
        assert 0.1 < ratio < (2 if figures.statistic == "quantile" else 1.1)
    widest = max(each.margin for each in promised)
    assert mu_for_margin(question, schema(), SHARING, widest, len(ROWS)) == pytest.approx(MU)


@pytest.mark.parametrize(
    ("cuts", "regions", "options", "reason"),
    [
        (999, 1, {}, "1,000,000 cells. The limit for this statistic is 200,000."),
        (199, 1, {"median": "salary"}, "limit for this statistic is 10,000."),
        (399, 70, {}, "71,428 where 70 regions share the noise"),
        (1, 1, {"where": "office=Easy"}, "no public value 'easy'. Its values are East"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_round(cuts, regions, options, reason):
    asked = Respondents(tuple(map(str, range(regions))), 1 if regions > 1 else None, OFFICES)
    cuts = dict.fromkeys(["age", "hours"], range(cuts))
    with pytest.raises(FedprivError, match=reason):
        job_for(ROWS, [["age", "hours"]], respondents=asked, cuts=cuts, **options)


# How a trial is made, its people, a person's rows, and μ. The smallest cell has 0.2% of the rows.
DESIGNS = {
    "records": (of_records, 30_000, 1, MU),
    "records, small cells": (of_records, 3000, 1, MU),
    "records, persons": (of_records, 20_000, 3, MU),
    "weights": (of_population, 30_000, 1, MU),
    "weights, small cells": (of_population, 5000, 1, 2.0),
    "weights, persons": (of_population, 20_000, 3, 1.0),
}


@pytest.mark.drill
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("statistic", STATISTICS)
def test_intervals_hold_the_truth_95_times_in_100(statistic, design):
    """Quantiles pass 97% in small cells, whose intervals take in whole bins or the whole range."""
    trial, people, person, mu = DESIGNS[design]
    options = STATISTICS[statistic]
    holds, lost = trial(options, people, 150, person, mu).T
    print(f"\n{statistic}; {design}: {holds.mean():.1%}; not lost: {holds[~lost].mean():.1%}")
    is_quantile = "median" in options or "quantile" in options
    assert 0.93 <= round(holds.mean(), 3) <= (0.985 if is_quantile else 0.97)
    assert holds[~lost].mean() >= 0.9  # these are picked by their noise, too


def test_a_printed_share_keeps_well_inside_its_interval_beside_many_empty_cells():
    rows, totals = staff(6000), []
    rows.values["age"] = np.where(rows.values["age"] < 25, 18.0, 70.0)
    for seed in range(20):
        options = {"share": True, "cuts": {"age": range(20, 70, 10)}}
        (shares,) = tables(rows, [["office", "age"]], seed, **options)
        low, estimate, printed = map(np.array, (shares.low, shares.estimate, shares.printed))
        assert (printed <= estimate).all() and (printed >= (low + estimate) / 2 - 1e-12).all()
        totals += np.where(shares.lost, 0, printed).reshape(4, -1).sum(axis=1).tolist()
    assert np.mean(np.array(totals) > 1 + 1e-9) < 0.25  # the estimates do so half of the time
