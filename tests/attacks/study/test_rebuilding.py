"""Rebuilding rows from a study's tables."""

from itertools import combinations

import numpy as np
import pytest
from attacks.study.populations import DELTA, population, published

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.study.rebuilding import CountTable, Prior, rebuild
from fedpriv.study.measures.rebuilding import measure_rebuilding

SIZES = (8, 7, 6, 5, 4)
TRIPLES = list(combinations([f"c{at}" for at in range(5)], 3))


def exact_tables(rows, size):
    for columns in combinations(range(rows.shape[1]), size):
        counts = np.zeros([SIZES[column] for column in columns])
        np.add.at(counts, tuple(rows[:, columns].T), 1)
        yield CountTable(
            columns, counts.ravel(), np.zeros(counts.size), np.zeros(counts.size, bool)
        )


def test_exact_tables_give_their_own_rows_back_and_no_others():
    random = np.random.default_rng(0)
    rows, others = random.integers(SIZES, size=(2, 150, 5))
    guesses = rebuild(list(exact_tables(rows, 3)), Prior(SIZES, rows[:0]))
    own, guessed = set(map(tuple, rows)), set(map(tuple, guesses[:150]))
    assert own <= guessed
    # Against other rows it does as well as chance, which is 150 in the 6,720 that are possible.
    assert len(guessed & set(map(tuple, others))) < 10


def test_without_tables_it_guesses_what_other_people_have():
    others = np.repeat([[1, 2, 3, 4, 0], [7, 0, 0, 1, 2]], [60, 30], axis=0)
    assert rebuild([], Prior(SIZES, others))[:2].tolist() == others[[0, -1]].tolist()


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("rows_each", "weighted"), [(1, False), (2, True)])
def test_noise_leaves_chance_where_exact_tables_leave_every_row(rows_each, weighted):
    schema, rows = population(300 // rows_each, SIZES, rows_each, weighted)
    found = measure_rebuilding([published(schema, rows, TRIPLES, mu=0.27)], rows, DELTA, 2)
    noisy, hiding, exact = found.found.values()
    assert (found.sought_rows, found.known_rows, found.tables) == (150, 150, 10)
    assert exact.unique > 0.9 and exact.chance < 0.15 and exact.surest_right == 1
    assert noisy.unique < 0.1 < hiding.unique and found.guessing.unique < 0.1
    assert noisy.unique < found.bound and not (found.leak or found.refuted)


def test_it_reads_the_published_tables_and_finds_chance_in_those_of_other_people():
    schema, rows = population(600, SIZES)
    whole_rows = [[f"c{at}" for at in range(5)]]
    own = measure_rebuilding([published(schema, rows, whole_rows, mu=8)], rows, DELTA, 5)
    assert own.leak and own.found["noise"].unique > 0.9
    assert own.replace(bound=0.5).refuted and not own.refuted
    theirs = published(schema, population(600, SIZES, seed=1)[1], whole_rows, mu=8)
    found = measure_rebuilding([theirs], rows, DELTA, 5)
    assert found.found["noise"].unique < found.guessing.unique_interval[1] < 0.1


def test_tables_of_everyone_serve_against_the_few_that_a_question_is_about():
    schema, rows = population(1000, SIZES)
    few = published(schema, rows, [["c0", "c1", "c2", "c3"]], 1, where="pay<10")
    everyone = published(schema, rows, TRIPLES, 1, number=2, share=True)
    others = published(schema, rows, TRIPLES[:2], 1, number=3, where="pay>50")
    found = measure_rebuilding([few, everyone, others], rows, DELTA, 5)
    assert found.questions == (2,)  # the largest is about everyone, so no other has all its rows
    some = published(schema, rows, [each for each in TRIPLES if "c4" in each], 1, number=2)
    found = measure_rebuilding([few, some, others], rows, DELTA, 5)
    assert found.questions == (1, 2) and found.known_rows == 0 and len(found.columns) == 5
    assert found.sought_rows == (rows.values["pay"] < 10).sum()


def test_where_rows_cannot_be_joined_it_attacks_the_largest_table():
    schema, rows = population(400, (30, 30, 20, 20))
    asked = published(schema, rows, [["c0", "c1"], ["c1", "c2"], ["c2", "c3"]], 1)
    found = measure_rebuilding([asked], rows, DELTA, 5)
    assert found.columns == ("c0", "c1") and found.found["none"].unique == 1


def test_a_large_table_that_sets_nobody_apart_does_not_shield_a_smaller_one():
    schema, rows = population(2000, (8, 8, 40))
    coarse = published(schema, rows, [["c0", "c1"]], 1)
    detailed = published(schema, rows, [["c2"]], 1, number=2, where="pay<2")
    found = measure_rebuilding([coarse, detailed], rows, DELTA, 5)
    assert found.columns == ("c2",) and found.found["none"].unique == 1


@pytest.mark.parametrize(
    ("statistic", "why"),
    [({}, "cells are too coarse"), ({"median": "pay"}, "needs counts")],
)
def test_it_says_why_it_cannot_attack(statistic, why):
    schema, rows = population(400, (2, 2))
    with pytest.raises(CannotAttack, match=why):
        measure_rebuilding(
            [published(schema, rows, [["c0", "c1"]], 1, **statistic)], rows, DELTA, 5
        )
