"""The attack's parts and its scoring, each against something worked out another way."""

from itertools import permutations

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reconstruction_support import NUMBERS, World
from sample_tables import encoded

from fedpriv.attacks import gradients
from fedpriv.attacks.reconstruction.attack import Reconstruction
from fedpriv.attacks.reconstruction.cells import Answer, agreement, match, pool, to_cells
from fedpriv.attacks.reconstruction.problem import Problem, true_gradients
from fedpriv.runs.measures.rebuilt_rows import interval

seeds = st.integers(0, 10_000)


@pytest.mark.parametrize("plan", [{}, {"mechanism": "dp_sgd", "clip_norm": 0.5}])
def test_the_true_rows_at_their_true_scales_give_the_trainers_update(plan):
    world = World(7, classes=3)
    observation, true = world.train(**plan)
    problem = Problem(observation, world.known)
    target, x = problem.targets[0], problem.relaxation.relax(true.x)
    found, scales = true_gradients(observation, target.start, x, torch.tensor(true.y))
    for layer, observed in zip(found, target.observed, strict=True):
        simulated = gradients.summed(layer, scales / target.unit)
        assert simulated.numpy() == pytest.approx(observed.numpy(), abs=1e-4)


def test_unrolled_steps_follow_torchs_own_sgd():
    from fedpriv.models.dense.reference import to_module

    world, live = World(6), np.ones(World(6).encoding.width, bool)
    x, error = torch.tensor(world.people(6).x), torch.tensor([[1.0, -1.0]]).expand(6, 2)
    moves = torch.tensor([[0.3, -0.2, 0, 0, 0, 0], [0, 0, 0.4, 0.1, 0, 0], [0, 0, 0, 0, -0.5, 0.2]])
    module = to_module(world.architecture, world.model)
    optimiser = torch.optim.SGD(module.parameters(), lr=1.0)
    for move in moves:
        optimiser.zero_grad()
        (module(x) * error * move[:, None]).sum().backward()
        optimiser.step()
    trained = torch.nn.utils.parameters_to_vector(module.parameters()).detach()
    start, end = (gradients.matrices(world.architecture, m, live) for m in (world.model, trained))
    found = gradients.unrolled_factors(start, x, error, None, moves, [torch.zeros(())] * 3)
    for layer, before, after in zip(found, start, end, strict=True):
        moved = before - gradients.summed(layer, moves.flatten())
        assert moved.numpy() == pytest.approx(after.numpy(), abs=1e-5)


def test_the_expected_noise_is_what_the_mechanism_adds():
    world = World(4)
    plan = {"mechanism": "dp_sgd", "clip_norm": 0.5, "noise_multiplier": 50.0, "steps": 3}
    observation, _ = world.train(regions=3, summed=True, learning_rate=0.01, **plan)
    assert observation.changes[0].change.std() == pytest.approx(observation.stddev, rel=0.04)


@settings(max_examples=20)
@given(seeds)
def test_projection_lands_on_valid_relaxed_rows_and_leaves_those_alone(seed):
    world = World(20, seed=seed)
    relaxation = Problem(world.train()[0], world.known).relaxation
    wild = torch.tensor(world.generator.normal(size=(9, relaxation.live.sum()))).float()
    x = relaxation.project(wild)
    assert (x @ relaxation.groups).numpy() == pytest.approx(1, abs=1e-5)
    assert bool((x >= -relaxation.is_number).all() and (x <= 1).all())
    assert relaxation.project(x).numpy() == pytest.approx(x.numpy(), abs=1e-5)
    hard = relaxation.harden(x)
    assert encoded(world.encoding, world.encoding.decode(hard)) == pytest.approx(hard, abs=1e-6)


@settings(max_examples=20)
@given(seeds)
def test_matching_equals_the_best_of_all_permutations(seed):
    world = World(5, seed=seed)
    true, guessed = world.people(5).x, world.people(5).x
    cells, guesses = (to_cells(world.encoding.blocks, x) for x in (true, guessed))
    best = max(world.comparison.same(cells, guesses[[*p]]).sum() for p in permutations(range(5)))
    assert match(world.comparison, true, guessed)[1].sum() == best


def test_a_number_is_right_within_0_319_standard_deviations_and_missing_only_as_missing():
    world = World(1, features=NUMBERS)
    spread = world.encoding.decode(world.known.x)["score"].std(ddof=0)
    true = np.array([[0, 0.1, 0, 1]], np.float32)
    for shift, flag, expected in [(0.31, 1, [1, 1, 1]), (0.33, 0, [1, 0, 0])]:
        guess = np.array([[0, 0.1 + shift * spread, 0, flag]], np.float32)
        assert match(world.comparison, true, guess)[1].tolist() == [expected]


def test_true_rows_that_got_no_guess_count_as_wrong():
    world = World(4)
    true = world.people(4)
    half = Reconstruction(true.x[:2], true.y[:2], np.ones((2, 9)), "row space")
    score = world.score((true, half))
    assert (score["cell_accuracy"], score["row_accuracy"], score["label_accuracy"]) == (0.5,) * 3
    assert (score["confident_share"], score["confident_accuracy"]) == (0.5, 1)
    assert score["baseline_accuracy"] == max(score["baselines"].values()) < 0.5


def test_intervals_are_students():
    values = [0.5, 0.6, 0.62, 0.7]
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert interval(np.array(values)) == pytest.approx(tuple(expected))
    assert interval(np.array([0.5])) == (0, 1)


def test_pooling_aligns_shuffled_answers_and_outvotes_their_mistakes():
    world = World(6)
    true, answers = world.people(6), []
    for block in world.encoding.blocks[:5]:
        x, order = true.x.copy(), world.generator.permutation(6)
        x[:, block.start : block.stop] = np.roll(x[:, block.start : block.stop], 1, axis=1)
        answers.append(Answer(x[order], true.y[order], 6))
    pooled = pool(world.comparison, answers, 6)
    partners, right = match(world.comparison, true.x, pooled.x)
    assert right.all()
    assert pooled.y[partners].tolist() == true.y.tolist()
    confidence = agreement(world.comparison, pooled.x, answers)
    assert confidence.mean(axis=0) == pytest.approx([0.8] * 5 + [1] * 4)
