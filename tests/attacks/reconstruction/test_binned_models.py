"""Rebuilding rows under `additive` and `wide_deep`, with classes and with a continuous target."""

import pytest
import torch
from reconstruction_support import CATEGORIES, QUICK, World
from support import small_run

from fedpriv.attacks import gradients
from fedpriv.attacks.reconstruction.problem import Problem, true_gradients
from fedpriv.attacks.reconstruction.relaxation import residual_sums
from fedpriv.models.binned.lookup import one_hot
from fedpriv.models.registry import model_for
from fedpriv.report.run.verdict import verdict_of
from fedpriv.runs.results import Summary

CLIPPED = {"mechanism": "dp_sgd", "clip_norm": 0.5}
BINNED = ("model.hidden=null", "attacks=[inversion]", "baselines=false", "inversion.restarts=2")


@pytest.mark.parametrize("plan", [{}, CLIPPED])
@pytest.mark.parametrize("classes", [3, 0])
def test_the_true_rows_give_the_trainers_update_in_every_layer(classes, plan):
    world = World(7, classes=classes, hidden=(16,), binned=True)
    observation, true = world.train(**plan)
    problem = Problem(observation, world.known)
    target, x = problem.targets[0], problem.relaxation.relax(true.x)
    found, scales = true_gradients(observation, target.start, x, torch.tensor(true.y))
    assert len(found) == 3
    for layer, observed in zip(found, target.observed, strict=True):
        simulated = gradients.summed(layer, scales / target.unit)
        assert simulated.numpy() == pytest.approx(observed.numpy(), abs=1e-4)


def test_undoing_the_basis_gives_each_bin_its_residuals():
    world = World(9, classes=3, hidden=(), binned=True)
    observation, true = world.train()
    model = model_for(world.architecture)
    residuals = model.task.residuals(model.outputs(world.model, true.x), true.y)
    expected = one_hot(model.bins(true), model.binning.bins + 1).T @ residuals * 0.3 / 9
    sums, errors = residual_sums(world.architecture, observation.changes[0])
    assert sums == pytest.approx(expected[:-1], abs=1e-6)
    assert errors.max() < 1e-6


@pytest.mark.parametrize(
    ("hidden", "classes", "method"),
    [
        ((16,), 2, "gradient matching"),
        ((16,), 0, "gradient matching"),
        ((), 2, "subset sums"),
        ((), 3, "subset sums"),
        ((), 0, "subset sums"),
    ],
)
def test_one_unprotected_update_gives_its_rows_away(hidden, classes, method):
    world = World(12, classes=classes, hidden=hidden, binned=True)
    observation, true = world.train()
    rebuilt = world.attack(observation)
    score, strangers = (world.score((rows, rebuilt)) for rows in (true, world.people(12)))
    assert rebuilt.method == method
    assert min(score["cell_accuracy"], score["label_accuracy"], score["confident_accuracy"]) > 0.9
    assert strangers["cell_accuracy"] < strangers["baseline_accuracy"] + 0.05 < 0.6


def test_before_its_first_step_additive_gives_each_class_its_values_but_no_row():
    world = World(10, hidden=(), binned=True)
    world.model[: world.architecture.trained] = 0
    world.model[-2:] = 0.63, 0.37  # the classes' counts: even ones would make residuals cancel
    observation, true = world.train()
    rebuilt = world.attack(observation)
    first = slice(world.encoding.blocks[len(CATEGORIES)].start)
    for label in (0, 1):
        own, real = rebuilt.x[rebuilt.y == label], true.x[true.y == label]
        assert (own[:, first].sum(axis=0) == real[:, first].sum(axis=0)).all()
    assert not rebuilt.confidence.any()


def test_under_noise_it_is_no_better_than_guessing():
    world, pairs = World(8, hidden=(16,), binned=True), []
    for _ in range(3):
        observation, true = world.train(**CLIPPED, noise_multiplier=4.0)
        pairs.append((true, world.attack(observation, QUICK.replace(iterations=40))))
    assert {rebuilt.method for _, rebuilt in pairs} == {"posterior sampling"}
    assert abs(world.score(*pairs)["advantage"]) < 0.08


def test_a_dense_network_gives_a_continuous_target_away_too():
    _, score = World(6, classes=0).outcome()
    assert score["cell_accuracy"] == score["label_accuracy"] == 1


def test_rounds_on_all_rows_give_away_those_with_a_rare_value(tmp_path):
    words = ("model=additive", "mechanism=none", "train.rounds=12", "dataset=adult")
    _, summary = small_run(tmp_path / "run", *BINNED, *words, "inversion.observer=server")
    rare = summary["attacks"]["inversion"]["rare_rows"]
    assert rare["label_accuracy"] > 0.9 and rare["advantage_interval"][0] > 0
    assert "records with a rare value" in verdict_of(Summary.from_dict(summary), None).remarks[0]


def test_a_region_that_the_model_takes_is_not_scored_as_a_rebuilt_column(tmp_path):
    words = ("model=additive", "mechanism=none", "model.regions=true", "inversion.updates=2")
    run, summary = small_run(tmp_path / "run", *BINNED, *words, "inversion.observer=server")
    found = summary["attacks"]["inversion"]
    assert run.recipe.architecture.regions and found["methods"] == {"subset sums": 2}
    assert list(found["columns"]) == [each.name for each in run.manifest.table_schema.features]
    assert found["cell_accuracy"] > 0.9
