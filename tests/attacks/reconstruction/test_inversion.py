"""The attack on real local updates, for made-up tables in which nothing can be guessed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reconstruction_support import CATEGORIES, NUMBERS, QUICK, World
from sample_tables import encoded

from fedpriv.attacks.reconstruction import matching
from fedpriv.attacks.reconstruction.matching import ranked
from fedpriv.attacks.reconstruction.problem import Problem

DP_SGD = {"mechanism": "dp_sgd", "clip_norm": 0.5}


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from([0.01, 0.3, 1.0]), st.integers(2, 4))
def test_one_row_from_one_step_comes_back_exactly(seed, rate, classes):
    world = World(1, classes=classes, seed=seed)
    observation, true = world.train(learning_rate=rate)
    rebuilt = world.attack(observation)
    assert rebuilt.method == "row space"
    assert rebuilt.y.tolist() == true.y.tolist()
    found, real = (world.encoding.decode(x) for x in (rebuilt.x, true.x))
    assert found.drop(columns="score").equals(real.drop(columns="score"))
    assert found["score"][0] == pytest.approx(real["score"][0], abs=1e-4)


@pytest.mark.parametrize("rate", [0.01, 1.0])
def test_the_rank_is_the_number_of_rows_despite_float32(rate):
    world = World(10)
    observation, _ = world.train(learning_rate=rate)
    assert len(Problem(observation, world.known).row_space.basis) == 10
    rebuilt, score = world.outcome(learning_rate=rate)
    assert (rebuilt.method, score["row_accuracy"], score["label_accuracy"]) == ("row space", 1, 1)


def test_equal_rows_are_counted():
    world = World(6)
    twins = world.people(4).take(np.array([0, 0, 0, 1, 2, 3]))
    world.people = lambda count: twins
    assert world.outcome()[1]["row_accuracy"] == 1


def test_rows_within_the_scoring_tolerance_of_each_other_stay_apart():
    world = World(4, features=[*CATEGORIES, NUMBERS[1]])
    rows = world.people(3).take(np.array([0, 0, 1, 2]))
    rows.x[:2, -1] = 0.0, 0.17
    world.people = lambda count: rows
    problem = Problem(world.train()[0], world.known)
    errors = torch.tensor([[0.7], [-0.7], [0.3], [0.2]]) * torch.tensor([1.0, -1.0])
    answer = ranked(problem, problem.relaxation.relax(rows.x), errors)
    assert answer.x == pytest.approx(rows.x, abs=1e-6)
    assert answer.y.tolist() == [1, 0, 1, 1]


def test_an_update_twice_the_expected_size_is_not_read_as_twins():
    world = World(6)
    observation, true = world.train()
    doubled = replace(observation.changes[0], change=2 * observation.changes[0].change)
    rebuilt = world.attack(replace(observation, changes=(doubled,)))
    assert world.score((true, rebuilt))["row_accuracy"] == 1


@pytest.mark.parametrize("known", [1, 20])
def test_very_few_known_rows_are_enough(known):
    world = World(24)
    world.known = world.known.take(slice(known))
    assert world.outcome()[1]["cell_accuracy"] > 0.9


@pytest.mark.parametrize("classes", [2, 4])
def test_matching_rebuilds_more_rows_than_the_row_space_can_hold(classes):
    rebuilt, score = World(36, classes=classes).outcome()
    assert rebuilt.method == "gradient matching"
    assert score["cell_accuracy"] > 0.93 > 0.6 > score["baseline_accuracy"]
    assert score["label_accuracy"] > 0.9


@pytest.mark.parametrize(
    "training",
    [
        pytest.param({"mechanism": "gaussian", "clip_norm": 1e-3}, id="clipped update"),
        pytest.param({"mechanism": "sparse", "share": 0.15}, id="sparse"),
        pytest.param({"regions": 3, "summed": True}, id="sum over regions"),
        pytest.param({"rounds": 3, "steps": 2}, id="rounds on the same rows"),
    ],
)
def test_what_is_not_noise_does_not_protect(training):
    assert World(8).outcome(**training)[1]["cell_accuracy"] > 0.93


def test_rounds_on_the_same_rows_make_one_observation_and_others_do_not():
    assert len(World(8).train(rounds=2)[0].changes) == 2
    assert len(World(8).train(rounds=2, batch_size=4)[0].changes) == 1


def test_the_size_of_a_poisson_batch_is_inferred():
    world = World(500)
    observation, true = world.train(batch_size=9, **DP_SGD)
    rebuilt = world.attack(observation)
    assert len(rebuilt.x) == len(true) != observation.rows
    assert world.score((true, rebuilt))["row_accuracy"] == 1


def test_unrolling_the_local_steps_beats_one_stand_in_model(monkeypatch):
    training = {"batch_size": 12, "steps": 3, "learning_rate": 0.6}
    rebuilt, unrolled = World(36).outcome(**training)
    monkeypatch.setattr(matching, "stages", lambda problem: 1)
    flat = World(36).outcome(**training)[1]
    assert rebuilt.method == "unrolled matching"
    assert unrolled["cell_accuracy"] > max(0.85, flat["cell_accuracy"] + 0.03)


def test_an_update_from_unrelated_rows_scores_no_better_than_the_baseline():
    world = World(8)
    pairs = [(world.people(8), world.attack(world.train()[0])) for _ in range(20)]
    score = world.score(*pairs)
    assert score["advantage_interval"][0] < 0
    assert score["advantage"] < 0.01


def test_a_little_noise_leaves_much_and_the_attacker_knows_which_cells():
    rebuilt, score = World(8).outcome(noise_multiplier=0.04, **DP_SGD)
    assert rebuilt.method == "posterior sampling"
    assert score["baseline_accuracy"] + 0.15 < score["cell_accuracy"] < score["confident_accuracy"]
    assert 0.2 < score["confident_share"] < 1


def test_much_noise_leaves_the_baseline_and_little_confidence():
    world = World(8)
    trained = [world.train(noise_multiplier=3.0, **DP_SGD) for _ in range(4)]
    score = world.score(*((true, world.attack(observation)) for observation, true in trained))
    assert abs(score["advantage"]) < 0.06
    assert score["confident_share"] < 0.2


@pytest.mark.parametrize("features", [CATEGORIES, NUMBERS[:2]], ids=["no numbers", "no categories"])
@pytest.mark.parametrize("rows", [1, 5])
def test_tables_of_one_kind(features, rows):
    assert World(rows, features=features).outcome()[1]["cell_accuracy"] >= 0.9


def test_a_wide_table_and_a_wide_layer():
    labels = [f"place {n}" for n in range(400)]
    features = [{"name": "place", "kind": "category", "categories": labels}, *CATEGORIES]
    world = World(4, features=features, hidden=(300,))
    assert world.outcome(mechanism="sparse", share=0.02)[1]["cell_accuracy"] > 0.9


def test_a_model_without_hidden_layers():
    assert World(1, hidden=()).outcome()[1]["cell_accuracy"] == 1


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_a_zero_or_non_finite_update_gives_the_prior_with_no_confidence(value):
    world = World(4)
    observation, _ = world.train()
    broken = replace(observation.changes[0], change=np.full(world.architecture.size, value))
    rebuilt = world.attack(replace(observation, changes=(broken,)))
    assert (rebuilt.method, rebuilt.x.shape) == ("prior alone", (4, world.encoding.width))
    assert np.isfinite(rebuilt.x).all()
    assert not rebuilt.confidence.any()


@pytest.mark.parametrize("rate", [1e-8, 1e3, 1e12, 1e30])
@pytest.mark.parametrize("noise", [{}, {"noise_multiplier": 1e4, **DP_SGD}], ids=["plain", "noisy"])
def test_a_stalled_or_diverged_training_still_gives_valid_rows(rate, noise):
    world = World(6)
    with np.errstate(all="ignore"):
        observation, _ = world.train(batch_size=2, steps=2, learning_rate=rate, **noise)
    rebuilt = world.attack(observation, QUICK.replace(iterations=5))
    again = encoded(world.encoding, world.encoding.decode(rebuilt.x))
    assert again == pytest.approx(rebuilt.x, abs=1e-6)
    assert 0 <= rebuilt.confidence.min() <= rebuilt.confidence.max() <= 1


def test_restarts_as_one_batch_equal_restarts_one_after_another():
    world = World(30)
    problem = Problem(world.train()[0], world.known)
    starts = matching.starts(problem, 3, None, world.generator)
    together, apart = (matching.run_restarts(problem, starts, 4, at_once) for at_once in (3, 1))
    for one, other in zip(together, apart, strict=True):
        assert one.x.numpy() == pytest.approx(other.x.numpy(), abs=2e-3)


def test_the_same_seed_gives_the_same_rows():
    world = World(30)
    observation, _ = world.train()
    first, second = (world.attack(observation, QUICK.replace(iterations=10)) for _ in range(2))
    assert np.array_equal(first.x, second.x)
