"""What every Model and every Task in the registry must do.

A new member is tested at once. It fails until it has a reference here that shares no code with it.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from own_modules import Normed
from sklearn import metrics
from sklearn.calibration import calibration_curve
from torch import nn
from training_support import dp_sgd

from fedpriv.attacks import CannotAttack, gradients
from fedpriv.core import kernels
from fedpriv.core.continuous_target import ContinuousTarget
from fedpriv.core.recipe import Architecture, BinnedColumn, Binning
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.datasets.encoding import Block
from fedpriv.models import model as model_module
from fedpriv.models.binned.bins import basis_for
from fedpriv.models.dense.model import DenseNetwork
from fedpriv.models.model import LocalJob
from fedpriv.models.module import sources
from fedpriv.models.module.model import describe
from fedpriv.models.registry import MODELS, TASKS, model_for
from fedpriv.models.tasks.classification import Classification
from fedpriv.privacy.mechanisms import Mechanism
from fedpriv.privacy.randomness import SeededStream
from fedpriv.runs.estimates import with_margins

ARCHITECTURE = Architecture(inputs=6, hidden=(5, 4), classes=3)

OWN = "own_modules:Normed"

EDGES = tuple(np.linspace(-1, 1, 11).tolist())
COLUMNS = (
    BinnedColumn(start=0, bins=3),
    BinnedColumn(start=3, bins=13, edges=EDGES, zero=5),
    BinnedColumn(start=5, bins=2, edges=(0.0,)),
)


def architecture_of(kind, task):
    if kind == "module":
        sources.serve(OWN)  # the contract is what a node relies on
        own = describe(OWN, [Block("x", "number", at, at + 1) for at in range(6)], task)
        return ARCHITECTURE.replace(
            classes=task.width, amounts=task.continuous, hidden=(), module=own
        )
    if kind == "dense":
        return ARCHITECTURE.replace(classes=task.width, amounts=task.continuous)
    bins = {"target_bins": task.bin_count, "softness": 0.1, "roughness": 3.0, "count_noise": 0.01}
    hidden = (5,) if kind == "wide_deep" else ()
    binning = Binning(columns=COLUMNS, **bins)
    return ARCHITECTURE.replace(
        classes=task.width, amounts=task.continuous, hidden=hidden, binning=binning
    )


class BinnedTwin(nn.Module):
    """Plain layers on the explicit inputs. Only the basis comes from the product."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        for name, (outputs, inputs) in zip(
            ("wide", "deep", "head"), model.architecture.shapes, strict=False
        ):
            setattr(self, name, nn.Linear(inputs, outputs))
        self.register_buffer("counts", torch.zeros(model.size - model.architecture.trained))

    def forward(self, x):
        basis = basis_for(self.model.binning, self.counts.numpy().tobytes())
        number = torch.where(
            x[:, 4] > 0.5, 12, torch.bucketize(x[:, 3].clone(), torch.tensor(EDGES))
        )
        bins = [(x[:, :3].argmax(dim=1), 3), (number, 13), ((x[:, 5] > 0).long(), 2)]
        lines = torch.hstack([*(torch.eye(n)[own] for own, n in bins), torch.ones(len(x), 1)])

        def level(layer, inputs):
            return basis.gain * (inputs[:, :-1] @ layer.weight.T + inputs[:, -1:] * layer.bias)

        wide, deep = (torch.tensor(f.matrix.toarray()).float() for f in (basis.wide, basis.deep))
        outputs = level(self.wide, lines @ wide)
        if hasattr(self, "deep"):
            hidden = level(self.deep, lines @ deep).relu()
            outputs = outputs + hidden @ torch.tensor(self.model._fixed_head).float().T
            outputs = outputs + basis.gain * 0.85 / 5**0.5 * self.head(hidden)
        location, scale = self.model.task.baseline(basis.target)
        return torch.tensor(location).float() + scale * outputs


def dense_twin(model):
    width = model.task.width
    return nn.Sequential(
        nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, width)
    )


# For each kind of model, the torch module that its state dict must load into.
MODULES = {"dense": dense_twin, "additive": BinnedTwin, "wide_deep": BinnedTwin}
MODULES["module"] = lambda model: Normed(6, model.task.width)


class ClassificationReference:
    widths, continuous = (3, 2), None

    def targets(self, width, count, generator):
        return generator.integers(width, size=count)

    def losses(self, outputs, y):
        return outputs.logsumexp(dim=1) - outputs[torch.arange(len(y)), y]

    def evaluate(self, outputs, y, weights):
        guess, soft = outputs.argmax(axis=1), torch.tensor(outputs).double().softmax(dim=1).numpy()
        binary, weighted = outputs.shape[1] == 2, {"sample_weight": weights}
        average = {"average": "binary" if binary else "macro", **weighted}
        ranked = (y, soft[:, 1]) if binary else (np.eye(3)[y], soft)
        found = {
            "accuracy": metrics.accuracy_score(y, guess, **weighted),
            "f1": metrics.f1_score(y, guess, **average),
            "precision": metrics.precision_score(y, guess, **average),
            "recall": metrics.recall_score(y, guess, **average),
            "auc": metrics.roc_auc_score(*ranked, **weighted),
            "average_precision": metrics.average_precision_score(*ranked, **weighted),
            "log_loss": metrics.log_loss(y, soft, **weighted),
        }
        if weights is None:
            called = (y, soft[:, 1]) if binary else (guess == y, soft.max(axis=1))
            true, predicted = calibration_curve(*called, n_bins=10, strategy="quantile")
            found["calibration_error"] = np.abs(true - predicted).mean()
        return found


class RegressionReference:
    """Amounts from 9 to 9,999 on a log scale: an output of -2 means the one, and 2 the other."""

    widths, continuous = (1,), ContinuousTarget(min=9, max=9999, log=True)

    def targets(self, width, count, generator):
        return self.continuous.encode(10 ** generator.uniform(1, 4, count) - 1)

    def losses(self, outputs, y):
        return (outputs[:, 0] - y / 2**30) ** 2 / 2

    def evaluate(self, outputs, y, weights):
        pair = [10 ** (2.5 + 0.75 * each) - 1 for each in (y / 2**30, outputs[:, 0].clip(-2, 2))]
        return {
            "r2": metrics.r2_score(*pair, sample_weight=weights),
            "rmse": metrics.root_mean_squared_error(*pair, sample_weight=weights),
            "mae": metrics.mean_absolute_error(*pair, sample_weight=weights),
        }


REFERENCES = {"classification": ClassificationReference(), "regression": RegressionReference()}


class Case:
    """One model on one task, with rows for it and its twin in torch."""

    def __init__(self, kind, task, model_type=None):
        self.reference, generator = REFERENCES[task], np.random.default_rng(0)
        width = self.reference.widths[0]
        own = TASKS[task](width, self.reference.continuous)
        self.model = (model_type or MODELS[kind])(architecture_of(kind, own), own)
        self.weights = self.model.initial_weights(generator)
        self.trained = self.model.architecture.trained
        self.weights += generator.normal(0, 0.3 if kind == "dense" else 0.05, self.model.size)
        x = generator.normal(size=(40, 6)) * generator.uniform(0.1, 4, (40, 1))
        y = self.reference.targets(width, 40, generator)
        self.rows, self.module = (
            Rows(x.astype(np.float32), y, np.arange(40)),
            MODULES[kind](self.model),
        )

    def torch_outputs(self, weights, x):
        state = self.model.state_dict(weights)
        self.module.load_state_dict({name: torch.tensor(each) for name, each in state.items()})
        return self.module(torch.tensor(x))

    def per_example_gradients(self, weights, rows):
        losses = self.reference.losses(self.torch_outputs(weights, rows.x), torch.tensor(rows.y))
        parameters = list(self.module.parameters())
        found = [torch.autograd.grad(loss, parameters, retain_graph=True) for loss in losses]
        flat = [nn.utils.parameters_to_vector(each).numpy() for each in found]
        scale = 1
        if self.model.architecture.binning:
            basis = self.model.basis(weights)
            scale = 1 / (basis.gain * self.model.task.baseline(basis.target)[1] ** 2)
        return scale * np.reshape(flat, (len(rows), self.trained))

    def clipped_sum(self, weights, rows, clip_norm):
        each = self.per_example_gradients(weights, rows)
        if clip_norm is not None:
            each *= clip_norm / np.maximum(np.linalg.norm(each, axis=1, keepdims=True), clip_norm)
        return each.sum(axis=0)


def starts_from_seeded_weights(case):
    first, again = (case.model.initial_weights(np.random.default_rng(1)) for _ in range(2))
    assert (first.shape, first.dtype) == ((case.model.size,), np.float32)
    assert np.isfinite(first).all() and np.array_equal(first, again)
    assert case.model.size == sum(each.numel() for each in case.module.state_dict().values())


def exports_what_torch_predicts_with(case):
    for x in (case.rows.x, case.rows.x[:0]):
        expected = case.torch_outputs(case.weights, x).detach()
        for isolated in (False, True):
            found = case.model.outputs(case.weights, x, isolated)
            np.testing.assert_allclose(found, expected, atol=1e-5)


def imports_what_it_exported(case):
    shuffled = dict(reversed(case.model.state_dict(case.weights).items()))
    np.testing.assert_array_equal(case.model.from_state_dict(shuffled), case.weights)


def clips_each_gradient_as_autograd_gives_it(case):
    norms = np.linalg.norm(case.per_example_gradients(case.weights, case.rows), axis=1)
    for clip_norm in (None, float(np.median(norms))):
        for rows in (case.rows, case.rows.take(slice(0))):
            expected = case.clipped_sum(case.weights, rows, clip_norm)
            for isolated in (False, True):
                found = case.model.clipped_gradient_sum(case.weights, rows, clip_norm, isolated)
                np.testing.assert_allclose(found, expected, 1e-5, 1e-4)


def bounds_what_an_extreme_row_adds(case):
    others = case.model.clipped_gradient_sum(case.weights, case.rows.take(slice(1, None)), 0.5)
    for value in (1e6, -3e38, 3e38):
        case.rows.x[0] = value
        for isolated in (False, True):
            rows = case.rows.take(slice(None))
            found = case.model.clipped_gradient_sum(case.weights, rows, 0.5, isolated)
            assert np.linalg.norm(found - others) <= 0.5 + 1e-4


def bounds_what_an_extreme_target_or_weight_adds(case):
    extreme = case.rows.take(slice(1))
    extreme.y[0] = extreme.y[0] if case.model.task.has_classes else 2**62
    weights = (1.0, 1e-9, 1.0) if case.model.task.has_classes else None
    mechanism = dp_sgd(batch_size=1, sample_rate=1, steps=1, noise_multiplier=0.0, clip_norm=0.5)
    mechanism = replace(mechanism, class_weights=weights)
    for weight in (1.0, 1e30):  # the second is past any cap
        table = replace(extreme, weight=np.float32([weight]))
        for trainer in ("fused", "opacus"):
            job = LocalJob(case.weights, np.arange(1), mechanism, SeededStream(0))
            (after,) = case.model.train(table, [job], trainer, Resources(device="cpu"))
            assert np.linalg.norm(after - case.weights) <= 1.001 * mechanism.sensitivity


def bounds_each_row_whatever_the_server_sends(case):
    generator = np.random.default_rng(2)
    for largest in (1e-30, 1e3, 1e9, 1e30):
        weights = (largest * generator.standard_cauchy(case.model.size)).astype(np.float32)
        rows = [case.rows, *(case.rows.take(slice(i, i + 1)) for i in range(len(case.rows)))]
        whole, *alone = (case.model.clipped_gradient_sum(weights, r, 0.5, True) for r in rows)
        assert np.linalg.norm(alone, axis=1).max() <= 0.5 * (1 + 1e-6)
        np.testing.assert_allclose(whole, np.sum(alone, axis=0), atol=1e-10)


def trains_as_the_mechanism_says(case):
    noisy = dp_sgd(batch_size=8, sample_rate=0.2, steps=3, noise_multiplier=1.0, clip_norm=0.5)
    for mechanism in (noisy, Mechanism(batch_size=8, steps=3, learning_rate=0.1)):
        members, expected, stream = np.arange(5, 40), case.weights.copy(), SeededStream(0)
        for batch in mechanism.batches(len(members), stream).split():
            rows = case.rows.take(members[batch])
            total = case.clipped_sum(expected, rows, mechanism.record_clip)
            if mechanism is noisy:
                total = total + mechanism.step_noise(case.trained, stream)
            expected[: case.trained] -= mechanism.step_size * total
        # The last is the training that a new model inherits.
        own, inherited = type(case.model).train, model_module.Model.train
        for train, trainer in ((own, "fused"), (own, "opacus"), (inherited, "fused")):
            job = LocalJob(case.weights.copy(), members, mechanism, SeededStream(0))
            (found,) = train(case.model, case.rows, [job], trainer, Resources(device="cpu"))
            np.testing.assert_allclose(found, expected, atol=1e-4)
            np.testing.assert_array_equal(job.model, case.weights)
            assert case.model.training_bytes(mechanism, trainer) >= found.nbytes


def scores_each_held_out_row_by_itself(case):
    model, weights, rows = case.model, case.weights, case.rows
    alone = [rows.take(slice(i, i + 1)) for i in range(len(rows))]
    outputs = model.outputs(weights, rows.x, isolated=True)
    one_by_one = [model.outputs(weights, row.x, isolated=True) for row in alone]
    np.testing.assert_array_equal(outputs, np.concatenate(one_by_one))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_module, "_SCORED_VALUES", 7 * max(ARCHITECTURE.widths))
        np.testing.assert_array_equal(model.isolated_outputs(weights, rows.x), outputs)
    assert model.isolated_outputs(weights, rows.x[:0]).shape == (0, model.task.width)


MODEL_CONTRACT = [
    starts_from_seeded_weights,
    exports_what_torch_predicts_with,
    imports_what_it_exported,
    clips_each_gradient_as_autograd_gives_it,
    bounds_what_an_extreme_row_adds,
    bounds_what_an_extreme_target_or_weight_adds,
    bounds_each_row_whatever_the_server_sends,
    trains_as_the_mechanism_says,
    scores_each_held_out_row_by_itself,
]


def has_the_references_loss(task, reference, outputs, y):
    losses = reference.losses(torch.tensor(outputs), torch.tensor(y))
    torch.testing.assert_close(task.loss(torch.tensor(outputs), torch.tensor(y)), losses.sum())
    confidence = task.confidence(outputs.copy(), y)
    assert (np.diff(confidence[losses.argsort().numpy()]) < 1e-5).all()


def has_the_metrics_of_scikit_learn(task, reference, outputs, y):
    for weights in (np.random.default_rng(1).uniform(0.1, 1, len(y)), None):
        expected = reference.evaluate(outputs, y, weights)
        found = task.evaluate(outputs, y, weights)
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert found.keys() == expected.keys()
    cells, size = task.outcome_cells(outputs, y)
    counted = task.outcome_metrics(np.bincount(cells, minlength=size) * 1.0, 0.0)
    tolerance = 1e-9 if task.has_classes else 0.05  # an error is known by its band
    assert counted == pytest.approx({name: expected[name] for name in counted}, rel=tolerance)


def counts_each_row_by_itself_and_at_most_once(task, reference, outputs, y):
    outputs[:3] = [[np.nan], [np.inf], [-1e30]]
    weights = np.resize(np.float32([1, 0.3, 1e30, 1e-3]), len(y))
    tables = [partial(task.outcome_table, cut=cut) for cut in (0, -1e300, 0.4, 5, 9, 1e300)]
    for table in (*tables, partial(task.score_bin_table, score_bins=16)):
        alone = np.array([table(outputs[[i]], y[[i]], weights[[i]]) for i in range(len(y))])
        assert np.linalg.norm(alone, axis=1)[::2].min() > 0.7 and alone.min() >= 0
        assert np.linalg.norm(alone, axis=1).max() <= 1
        np.testing.assert_array_equal(table(outputs, y, weights), alone.sum(axis=0))


def states_a_margin_that_holds_19_times_in_20(task, reference, outputs, y):
    cells, size = task.outcome_cells(outputs, y)
    exact, generator = 50.0 * np.bincount(cells, minlength=size), np.random.default_rng(0)
    name, true = list(task.outcome_metrics(exact, 0.0).items())[-1]
    covered = []
    for noisy in generator.normal(exact, 10, (150, size)):
        found, margins = with_margins(lambda again, c=noisy: task.outcome_metrics(again(c, 10), 10))
        covered.append(abs(found[name] - true) < margins[name])
    # An amount's empty bands are cut off, which widens its margin.
    assert 0.88 < np.mean(covered) < (1 if task.has_classes else 1.01)
    assert margins[name] < 0.1 * true


def test_noise_in_a_far_bin_does_not_pass_for_huge_residuals():
    task, counts = TASKS["regression"](1, RegressionReference.continuous), np.zeros(64)
    counts[45:51] = 100
    true, counts[-1] = task.outcome_metrics(counts, 0.0), 40
    assert task.outcome_metrics(counts, 10.0) == pytest.approx(true)


def test_an_evenly_spread_amount_keeps_its_spread():
    shares = np.linspace(0.6, 1.25, 32)[np.random.default_rng(0).permutation(32)]
    _, deviation = TASKS["regression"](1, RegressionReference.continuous).baseline(
        shares / shares.sum()
    )
    assert deviation == pytest.approx(4 / 12**0.5, rel=0.05)


def scores_a_diverged_model(task, reference, outputs, y):
    outputs[::3], outputs[1::3, 0] = np.nan, np.inf
    assert np.isfinite(task.confidence(outputs, y)).all()
    assert all(value is None or np.isfinite(value) for value in task.evaluate(outputs, y).values())


TASK_CONTRACT = [
    has_the_references_loss,
    has_the_metrics_of_scikit_learn,
    counts_each_row_by_itself_and_at_most_once,
    states_a_margin_that_holds_19_times_in_20,
    scores_a_diverged_model,
]


def check_task(rule, name, task_type=None):
    reference, generator = REFERENCES[name], np.random.default_rng(0)
    for width in reference.widths:
        outputs = generator.normal(0, 2, (200, width)).astype(np.float32)
        task = (task_type or TASKS[name])(width, reference.continuous)
        rule(task, reference, outputs, reference.targets(width, 200, generator))


@pytest.mark.parametrize("rule", MODEL_CONTRACT)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("compiled", [True, False])
def test_every_model(compiled, kind, task, rule, monkeypatch):
    if kind == "module" and not compiled:
        pytest.skip("a module has no compiled step to switch off")
    monkeypatch.setattr(sources, "_served", set())
    monkeypatch.setattr(kernels, "available", compiled and kernels.available)
    rule(Case(kind, task))


@pytest.mark.parametrize("rule", TASK_CONTRACT)
@pytest.mark.parametrize("task", TASKS)
def test_every_task(task, rule):
    check_task(rule, task)


class ClipsTheSum(DenseNetwork):
    def clipped_gradient_sum(self, weights, rows, clip_norm, isolated=False):
        total = super().clipped_gradient_sum(weights, rows, None)
        return total * min(1, (clip_norm or np.inf) / (np.linalg.norm(total) + 1e-9))


class DropsTheNoise(DenseNetwork):
    def train(self, table, jobs, trainer, resources):
        for job in jobs:
            if job.mechanism.record_clip:
                jobs = [replace(job, mechanism=replace(job.mechanism, noise_multiplier=0.0))]
        return super().train(table, jobs, trainer, resources)


class RoundsByPosition(DenseNetwork):
    def outputs(self, weights, x, isolated=False):
        outputs = super().outputs(weights, x, isolated)
        outputs[1::2] = np.nextafter(outputs[1::2], np.inf)
        return outputs


@pytest.mark.parametrize(
    ("faulty", "rule"),
    [
        (ClipsTheSum, clips_each_gradient_as_autograd_gives_it),
        (DropsTheNoise, trains_as_the_mechanism_says),
        (RoundsByPosition, scores_each_held_out_row_by_itself),
    ],
)
def test_a_planted_fault_in_a_model_breaks_the_contract(faulty, rule):
    with pytest.raises(AssertionError):
        rule(Case("dense", "classification", faulty))


class SwapsTheAxes(Classification):
    def outcome_metrics(self, outcomes, noise):
        return super().outcome_metrics(outcomes.reshape(self.width, -1).T, noise)


def test_a_planted_fault_in_a_task_breaks_the_contract():
    with pytest.raises(AssertionError):
        check_task(has_the_metrics_of_scikit_learn, "classification", SwapsTheAxes)


def test_only_exact_counts_leave_an_absent_class_out_of_the_f1():
    task, counts = Classification(3), np.diag([4, 6, 0])
    assert task.outcome_metrics(counts * 1.0, 0.0)["f1"] == 1
    assert task.outcome_metrics(counts * 1.0, 1.0)["f1"] == pytest.approx(2 / 3)


def test_a_stored_architecture_names_neither_its_kind_nor_its_task():
    assert ARCHITECTURE.model_dump_json() == '{"inputs":6,"hidden":[5,4],"classes":3}'
    assert model_for(ARCHITECTURE) == DenseNetwork(ARCHITECTURE, Classification(3))


def test_an_attack_on_dense_layers_refuses_another_kind_of_model():
    binned = architecture_of("additive", Classification(3))
    with pytest.raises(CannotAttack, match="dense layers"):
        gradients.matrices(binned, np.zeros(binned.size, np.float32))
