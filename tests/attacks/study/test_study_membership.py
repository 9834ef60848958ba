"""Membership against a study's answers: as strong as theory allows, and never past its bound."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from attacks.study.populations import DELTA, population, published
from scipy.special import ndtr

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.study.result import StudyAttacks
from fedpriv.attacks.study.tables import SeenTables, tabulated
from fedpriv.jobs.regression.question import regression_question
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.synthesis.question import synthesis_question
from fedpriv.privacy.randomness import SeededStream
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.study.measures.membership import Split, measure_membership
from fedpriv.study.measures.replay import Published

TWO = [["c0", "c1"]]


def attacked(rows, *questions, seed=0):
    return list(measure_membership(questions, rows, DELTA, 5, seed))[-1]


def covers(found, value):
    return found.auc_interval[0] <= value <= found.auc_interval[1]


def test_where_everyone_has_a_cell_of_their_own_it_reaches_the_bound():
    schema, rows = population(2000, (250, 250))
    found = attacked(rows, published(schema, rows, TWO, mu=1))
    assert found.bound.auc == pytest.approx(ndtr(1 / 2**0.5), abs=0.002)
    assert covers(found.scores["noise"], found.bound.auc) and not found.refuted
    assert found.scores["none"].auc > 0.97 and covers(found.shuffled, 0.5)
    assert covers(found.scores["hiding"], 0.5)  # every cell is hidden


def test_without_noise_it_finds_what_theory_says_of_crowded_cells():
    schema, rows = population(8000, (30, 30))
    found = attacked(rows, published(schema, rows, TWO, mu=1)).scores["none"]
    # A member adds 1 to a Poisson count, and the reference has three quarters as many people.
    variance = 4000 / 900 * (1 + 4 / 3)
    assert found.auc == pytest.approx(ndtr((2 * variance) ** -0.5), abs=0.02)


def test_a_person_with_several_rows_is_scored_once_and_stays_within_the_bound():
    schema, rows = population(1200, (200, 200), rows_each=3)
    alike = {name: np.repeat(values[::3], 3) for name, values in rows.values.items()}
    rows = replace(rows, values=alike)  # the worst case: all of a person's rows share a cell
    found = attacked(rows, published(schema, rows, TWO, mu=1))
    assert found.scores["noise"].members == found.replayed_on == 600
    assert covers(found.scores["noise"], found.bound.auc)


def test_no_candidate_is_in_its_own_reference_and_no_member_is_in_any():
    split = Split.of(population(200, (2,), rows_each=3)[1], 450, seed=0)
    assert split.people(split.place >= 0) == 150 and len(split.rows) == 450
    parts = list(split.parts(np.ones(450, bool)))
    assert (sum(own for own, _ in parts) == 1).all()
    for own, reference in parts:
        assert not set(split.rows.person[own | split.member]) & set(split.rows.person[reference])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "statistic", [{"share": True}, {"total": "pay"}, {"mean": "pay"}, {"median": "pay"}], ids=str
)
def test_every_statistic_leaks_without_noise_and_less_with_it(statistic, weighted):
    schema, rows = population(2400, (20, 25), weighted=weighted)
    found = attacked(rows, published(schema, rows, TWO, mu=0.2, **statistic))
    assert found.scores["none"].auc > 0.58 and found.shuffled.auc == pytest.approx(0.5, abs=0.035)
    assert found.scores["noise"].auc_interval[0] < found.bound.auc < 0.56


@pytest.mark.parametrize("statistic", [{"share": True}, {"mean": "pay"}], ids=str)
def test_the_interval_of_a_ratio_gives_its_noisy_count_away(statistic):
    schema, rows = population(20_000, (20, 15))
    asked = published(schema, rows, [*TWO, ["c1"]], mu=0.5, **statistic)
    seen = SeenTables.published(asked.table_plan, asked.mu, asked.answer)
    errors = (seen.counts - tabulated(seen.plan.layout, rows)) / np.sqrt(seen.count_variance)
    assert errors.std() == pytest.approx(1, abs=0.12) and abs(errors.mean()) < 0.2


def test_it_finds_what_only_the_difference_of_two_tables_shows():
    schema, rows = population(8000, (30, 30))
    everyone = published(schema, rows, TWO, mu=1)
    all_but_a_few = published(schema, rows, TWO, mu=1, number=2, where="pay<=95")
    alone, also_alone, both = (
        attacked(rows, *questions).scores["none"]
        for questions in ([everyone], [all_but_a_few], [everyone, all_but_a_few])
    )
    assert both.tpr_at_1pct_fpr > 0.025 > max(alone.tpr_at_1pct_fpr, also_alone.tpr_at_1pct_fpr)


def test_a_harmless_table_of_everyone_does_not_hide_the_leak_of_a_subgroup():
    schema, rows = population(6000, (20, 30, 30))
    detailed = published(schema, rows, [["c1", "c2"]], mu=2, where="c0=v1")
    harmless = published(schema, rows, [["c0"]], mu=0.1, number=2)
    subgroup, everyone = measure_membership([detailed, harmless], rows, DELTA, 5)
    alone = attacked(rows, detailed).scores["noise"]
    assert alone.auc > 0.75 and everyone.scores["noise"].auc < 0.53
    assert subgroup.scores["noise"].auc > 0.75 and covers(subgroup.scores["noise"], alone.auc)
    assert subgroup.release == "results about the rows where c0 is v1" and not subgroup.refuted
    found = StudyAttacks.model_construct(membership=(subgroup, everyone))
    assert found.clearest_membership is subgroup


def test_a_job_that_forgets_its_noise_is_refuted(monkeypatch):
    schema, rows = population(1000, (100, 100))
    asked = published(schema, rows, TWO, mu=0.3)
    monkeypatch.setattr(GaussianNoise, "release", lambda self, total, row_norm, stream: total)
    assert attacked(rows, asked).refuted


def regression(schema, rows, formula, family, mu):
    question = regression_question(schema, formula, None, family=family)
    asked = Published(9, "regression", question, None, schema, Respondents(("all",), None, ()), mu)
    return replace(asked, answer=asked.replayed(rows, SeededStream(0)))


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("outcome", "family"), [("pay", "gaussian"), ("c2", "binomial")])
def test_coefficients_leak_as_theory_says_of_so_many_terms(outcome, family):
    schema, rows = population(2000, (50, 50, 2))
    found = attacked(rows, regression(schema, rows, f"{outcome} ~ c0 + c1", family, mu=20))
    # A member's squared distance is terms over members, against a background widened as for cells.
    expected = ndtr((99 / 1000 / (1 + 4 / 3) / 2) ** 0.5)
    assert all(each.leak and covers(each, expected) for each in found.scores.values())
    assert found.release == "coefficients" and covers(found.shuffled, 0.5)


def test_coefficients_that_are_not_estimable_tell_nothing_and_join_the_tables():
    schema, rows = population(1000, (30, 30))
    questions = [
        published(schema, rows, TWO, 0.5),
        regression(schema, rows, "pay ~ c0", None, 0.02),
    ]
    tables, coefficients, together = measure_membership(questions, rows, DELTA, 5)
    assert coefficients.scores["noise"].auc == 0.5 and together.questions == (1, 9)
    assert together.scores["noise"].auc == pytest.approx(tables.scores["noise"].auc, abs=0.005)


@pytest.mark.drill
def test_synthetic_rows_are_attacked_alone_and_with_the_tables_that_they_draw_on():
    schema, rows = population(2400, (25, 25, 25))
    tables = published(schema, rows, TWO, mu=0.3)
    question = synthesis_question(schema, None, ["c0", "c1", "c2"])
    asked = replace(tables, number=2, kind="synthesis", question=question, mu=0.4)
    asked = replace(asked, answer=SimpleNamespace(paid_tables=1))
    of_tables, of_rows, together = measure_membership([tables, asked], rows, DELTA, 5)
    assert [list(each.scores) for each in (of_rows, together)] == [
        ["noise", "none"],
        [*of_tables.scores],
    ]
    assert of_rows.bound.auc == together.bound.auc == pytest.approx(ndtr(0.5 / 2**0.5), abs=0.002)
    assert of_rows.scores["none"].auc_interval[0] > of_rows.scores["noise"].auc_interval[1]
    assert covers(of_rows.shuffled, 0.5)
    assert together.scores["none"].auc > of_tables.scores["none"].auc
    assert all(
        each.scores["noise"].auc_interval[0] < each.bound.auc for each in (of_rows, together)
    )


def test_too_few_people_are_not_scored():
    schema, rows = population(1000, (100,))
    with pytest.raises(CannotAttack, match="too few people"):
        attacked(rows, published(schema, rows, [[]], mu=1, where="c0=v1"))


@pytest.mark.drill
@pytest.mark.parametrize("sizes", [(2, 3), (200, 200)])
def test_the_intervals_cover(sizes):
    """With few cells the truth is chance, and with a cell for each person it is the bound."""
    right, shuffled = [], []
    for seed in range(100):
        schema, rows = population(600, sizes, seed=seed)
        found = attacked(rows, published(schema, rows, TWO, mu=0.5), seed=seed)
        right.append(found.scores["noise"].auc_interval[0] <= found.bound.auc)
        shuffled.append(covers(found.shuffled, 0.5))
        assert not found.refuted
    assert np.mean(right) >= 0.94 and np.mean(shuffled) >= 0.9
