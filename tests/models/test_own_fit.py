"""The learner behind a region's own model, against scikit-learn and planted cases."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fedpriv.core.continuous_target import STEP, ContinuousTarget
from fedpriv.core.rows import Rows
from fedpriv.datasets.encoding import Block
from fedpriv.models.own.choice import candidates
from fedpriv.models.own.fit import Fit, Learner, strong_model
from fedpriv.models.own.linear import ridge
from fedpriv.models.own.loss import Loss
from fedpriv.models.tasks.classification import Classification
from fedpriv.models.tasks.regression import Regression

BLOCKS = (Block("a", "number", 0, 1), Block("b", "number", 1, 3), Block("c", "category", 3, 43))
EFFECTS = np.random.default_rng(0).normal(size=40)
TWO = Classification(2)


def inputs(count, random):
    x = np.zeros((count, 43), np.float32)
    x[:, 2] = random.random(count) < 0.2
    x[:, 0], x[:, 1] = random.uniform(-1, 1, count), random.uniform(-1, 1, count) * (1 - x[:, 2])
    x[np.arange(count), 3 + random.integers(0, 40, count)] = 1
    return x


def true_outputs(x, classes=2):
    """An interaction, a step, a missing flag and a category."""
    parts = (0 * x[:, 0], 4 * x[:, 0] * x[:, 1] + x[:, 2] + x[:, 3:] @ EFFECTS, 2 * (x[:, 0] > 0.3))
    return np.column_stack(parts[:classes]).astype(np.float32)


def drawn(count, seed, classes=2):
    random = np.random.default_rng(seed)
    x = inputs(count, random)
    y = (true_outputs(x, classes) + random.gumbel(size=(count, classes))).argmax(axis=1)
    return Rows(x, y, np.arange(count))


def shared_model(outputs, task=TWO):
    return SimpleNamespace(outputs=outputs, model=SimpleNamespace(task=task))


def log_losses(found, model, test):
    outputs = found.outputs(model, test.x)
    return {way: TWO.score("log_loss", each, test.y) for way, each in outputs.items()}


def test_the_linear_model_solves_the_weighted_normal_equations():
    random, task = np.random.default_rng(1), Regression(1, ContinuousTarget(min=0, max=1))
    x = inputs(300, random)[:, 3:]
    y = np.rint((x @ EFFECTS / 4 + random.normal(0.3, 0.1, 300)) / STEP).astype(np.int64)
    loss = Loss.of(task, Rows(x, y, y, random.random(300).astype(np.float32)))
    found = ridge([Block("c", "category", 0, 40)], x, loss, np.zeros((1, 300)), 3.0)
    design = np.column_stack([x, np.ones(300)])
    gram = design.T * loss.weights @ design + np.diag([3.0] * 40 + [0])
    exact = np.linalg.solve(gram, design.T * loss.weights @ loss.targets[0])
    assert np.append(found.on_inputs, found.intercepts) == pytest.approx(exact, abs=0.01)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("classes", [3, 2])
def test_alone_is_as_good_as_scikit_learns_boosting(classes):
    from sklearn.ensemble import HistGradientBoostingClassifier

    train, test, task = drawn(3000, 1, classes), drawn(5000, 2, classes), Classification(classes)
    theirs = HistGradientBoostingClassifier(
        max_iter=40, max_leaf_nodes=16, categorical_features=[3]
    )

    def codes(x):
        return np.column_stack([x[:, :3], x[:, 3:].argmax(axis=1)])

    chances = theirs.fit(codes(train.x), train.y).predict_proba(codes(test.x))
    ours = task.score("log_loss", strong_model(task, BLOCKS, train, test.x), test.y)
    assert ours < task.score("log_loss", np.log(chances), test.y) + 0.005


def test_a_mean_of_fits_gives_the_mean_of_their_outputs():
    rows = drawn(250, 3)
    learner, shared = Learner.of(TWO, BLOCKS, rows), true_outputs(rows.x)
    fits = [learner.fit(rows), learner.fit(rows, shared), learner.shared()]
    each = [learner.outputs(fit, rows.x, shared) for fit in fits]
    mean = learner.outputs(Fit.mean(fits, [0.2, 0.5, 0.3]), rows.x, shared)
    assert mean == pytest.approx(np.average(each, 0, [0.2, 0.5, 0.3]), abs=1e-4)
    assert np.array_equal(each[2], shared)


def test_a_shared_model_that_is_right_stays_and_one_that_is_off_is_refined():
    train, test = drawn(600, 4), drawn(4000, 5)
    right = shared_model(true_outputs)
    assert candidates(BLOCKS, right, train).chosen == "shared"
    off = shared_model(lambda x: true_outputs(x) + np.float32([0, 2]))
    found = candidates(BLOCKS, off, train)
    losses = log_losses(found, off, test)
    assert found.chosen == "refined"
    assert losses["refined"] < min(losses["shared"], losses["alone"]) - 0.02


def test_a_persons_repeated_rows_do_not_pass_for_skill():
    person, right = np.arange(800) % 80, shared_model(true_outputs)
    repeated = drawn(80, 10).take(person)
    assert candidates(BLOCKS, right, repeated).chosen != "shared"
    assert candidates(BLOCKS, right, replace(repeated, person=person)).chosen == "shared"


@pytest.mark.parametrize("scale", [30, np.nan])
def test_a_useless_shared_model_is_left_aside(scale):
    useless = shared_model(lambda x: np.float32(scale) * np.sin(999 * x[:, :2]))
    found = candidates(BLOCKS, useless, drawn(400, 6))
    assert found.chosen == "alone"
    assert log_losses(found, useless, drawn(2000, 7))["alone"] < 0.68


@pytest.mark.parametrize("count", [1, 19, 40])
def test_a_few_rows_of_one_class_give_finite_outputs(count):
    rows = drawn(count, 8)
    rows.y[:] = 1
    found = candidates(BLOCKS, model := shared_model(true_outputs), rows)
    assert (found.chosen == "shared") == (count < 20)
    assert all(np.isfinite(each).all() for each in found.outputs(model, rows.x).values())


def test_a_target_on_a_log_scale_is_right_on_average():
    target, random = ContinuousTarget(min=0, max=1e6, log=True), np.random.default_rng(9)
    task, x = Regression(1, target), inputs(3000, random)
    amounts = np.exp(7 + x[:, 0] + random.normal(size=3000))
    y = np.rint(target.scaled(amounts) / STEP).astype(np.int64)
    outputs = strong_model(task, BLOCKS, Rows(x, y, y), inputs(3000, random))
    expected = np.exp(7.5) * np.sinh(1)
    assert task.in_own_units(task.predict(outputs)).mean() == pytest.approx(expected, rel=0.08)
