"""The trainers, against each other, against stock Opacus and against the privacy rules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from opacus.validators.errors import UnsupportedModuleError
from training_support import all_trainers, dp_sgd, fused_trainers, problem, update_by, updates_by

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.models.dense.network import layers
from fedpriv.models.dense.reference import to_module, train_module
from fedpriv.models.local import local_update
from fedpriv.models.model import LocalJob
from fedpriv.models.registry import model_for
from fedpriv.privacy.mechanisms import DpSgd, GaussianUpdate, Mechanism
from fedpriv.privacy.randomness import SeededStream

WIDE = Architecture(inputs=60, hidden=(100,), classes=3)
architectures = st.builds(
    Architecture,
    inputs=st.integers(1, 9),
    hidden=st.lists(st.integers(1, 12), max_size=3).map(tuple),
    classes=st.integers(2, 5),
)


sgd = {"batch_size": st.integers(1, 8), "steps": st.integers(1, 5), "learning_rate": st.just(0.1)}
noisy = {"noise_multiplier": st.floats(0, 2), "clip_norm": st.floats(0.01, 3)}
mechanisms = st.one_of(
    st.builds(DpSgd, **sgd, **noisy, sample_rate=st.sampled_from([0.05, 0.3, 1.0])),
    st.builds(DpSgd, **sgd, **noisy, sample_rate=st.just(0.5)),
    st.builds(GaussianUpdate, **sgd, **noisy),
    st.builds(Mechanism, **sgd),
)


@fused_trainers
@settings(max_examples=150)
@given(architectures, mechanisms, st.integers(0, 12), st.integers(0, 99))
def test_fused_equals_opacus(trainer, architecture, mechanism, rows, seed):
    model, table = problem(architecture, rows, seed)
    fused, opacus = (
        update_by(each, architecture, model, table, mechanism, seed) for each in (trainer, "opacus")
    )
    np.testing.assert_allclose(fused, opacus, atol=2e-6, rtol=1e-4)


@fused_trainers
@settings(max_examples=40)
@given(architectures, st.lists(st.tuples(mechanisms, st.integers(0, 30)), min_size=2, max_size=7))
def test_a_stacked_model_equals_the_same_model_alone(trainer, architecture, stack):
    _, table = problem(architecture, 40)

    def jobs():
        return [
            LocalJob(problem(architecture, 0, n)[0], np.arange(n, n + rows), each, SeededStream(n))
            for n, (each, rows) in enumerate(stack)
        ]

    alone = [updates_by(trainer, architecture, table, [job])[0] for job in jobs()]
    np.testing.assert_allclose(updates_by(trainer, architecture, table, jobs()), alone, atol=2e-6)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@all_trainers
def test_a_step_equals_unmodified_opacus(trainer):
    model, table = problem(WIDE, 20)
    module = GradSampleModule(to_module(WIDE, model))
    optimizer = DPOptimizer(
        torch.optim.SGD(module.parameters(), lr=0.5),
        noise_multiplier=0,
        max_grad_norm=3.0,
        expected_batch_size=32,  # not the 20 that are drawn
    )
    x, y = torch.from_numpy(table.x), torch.from_numpy(table.y)
    torch.nn.functional.cross_entropy(module(x), y).backward()
    optimizer.step()
    expected = torch.nn.utils.parameters_to_vector(module.parameters()).detach().numpy() - model
    mechanism = dp_sgd(batch_size=32, learning_rate=0.5, clip_norm=3.0)
    update = update_by(trainer, WIDE, model, table, mechanism)
    np.testing.assert_allclose(update, expected, atol=1e-6)


@all_trainers
def test_empty_batches_are_steps_with_the_accounted_noise(trainer):
    model, nobody = problem(WIDE, 0)
    mechanism = dp_sgd(batch_size=10, steps=9, sample_rate=0.1, noise_multiplier=3, clip_norm=0.5)
    update = update_by(trainer, WIDE, model, nobody, mechanism)
    assert update.std() == pytest.approx(3 * 0.5 * np.sqrt(9) / 10, rel=0.03)


@all_trainers
@pytest.mark.parametrize(
    "mechanism",
    [
        dp_sgd(noise_multiplier=4, clip_norm=0.25),
        GaussianUpdate(batch_size=8, steps=3, learning_rate=1, noise_multiplier=4, clip_norm=0.25),
    ],
)
def test_measured_noise_is_the_multiplier_times_the_clip_norm(trainer, mechanism):
    model, table = problem(WIDE, 24)
    with_noise, without = (
        update_by(trainer, WIDE, model, table, each)
        for each in (mechanism, replace(mechanism, noise_multiplier=0))
    )
    assert (with_noise - without).std() == pytest.approx(4 * 0.25, rel=0.03)


@all_trainers
@settings(max_examples=30)
@given(architectures, st.floats(0.01, 3), st.sampled_from([1, 1e3, 1e25, 3e38]), st.integers(0, 99))
def test_one_record_moves_the_clipped_sum_by_at_most_the_clip_norm(
    trainer, architecture, clip_norm, outlier, seed
):
    model, table = problem(architecture, 6, seed)
    table.x[0] = np.sign(table.x[0]) * outlier
    with_it, without = (
        update_by(trainer, architecture, model, rows, dp_sgd(clip_norm=clip_norm))
        for rows in (table, table.take(slice(1, None)))
    )
    assert np.linalg.norm(with_it - without) <= clip_norm * 1.0001 + 2e-6


@fused_trainers
@pytest.mark.parametrize("position", [0, 7, 8, 95, 96, 199])
@pytest.mark.parametrize("value", [3e38, np.inf, np.nan])
def test_a_record_that_overflows_counts_as_zero_wherever_it_lies(trainer, position, value):
    deep = Architecture(inputs=11, hidden=(16, 9), classes=3)
    model, table = problem(deep, 200)
    table.x[position] = value
    with_it, without = (
        update_by(trainer, deep, model, rows, dp_sgd(steps=2, learning_rate=0.01))
        for rows in (table, table.take(table.source != position))
    )
    assert np.linalg.norm(without) > 0.1
    np.testing.assert_allclose(with_it, without, atol=1e-6)


@all_trainers
@pytest.mark.parametrize("rate", [1.0, 1e30])
def test_gaussian_clips_the_whole_update_even_if_training_diverges(trainer, rate):
    model, table = problem(WIDE, 24)
    mechanism = GaussianUpdate(
        batch_size=8, steps=3, learning_rate=rate, noise_multiplier=0, clip_norm=0.05
    )
    update = update_by(trainer, WIDE, model, table, mechanism)
    assert np.linalg.norm(update) == pytest.approx(0.05 if rate == 1 else 0)


@all_trainers
def test_a_model_built_to_underflow_cannot_beat_the_clipping(trainer):
    wide = Architecture(inputs=1, hidden=(1, 1, 1, 20_000), classes=2)
    model = torch.zeros(wide.size)
    weights = [weight for weight, _ in layers(wide, model)]
    for weight, value in zip(weights, (1e9, 1e9, 18.0, 0.0, 0.0), strict=True):
        weight.fill_(value)
    layers(wide, model)[3][1].fill_(1e-9)
    weights[4][0] = 4e-23  # errors of 2e-23 meet inputs of 1.8e19
    table = Rows(np.ones((1, 1), np.float32), np.ones(1, np.int64), np.arange(1))
    mechanism = dp_sgd(clip_norm=0.01)
    update = update_by(trainer, wide, model.numpy(), table, mechanism)
    assert np.linalg.norm(update) <= 0.01 * 1.001


@all_trainers
def test_rounding_to_large_weights_cannot_strip_the_noise_from_a_gradient(trainer):
    # At 2**24 floats lie 2 apart. A gradient of 0.9 and a little noise would each round to nothing
    # if applied in turn; only their sum, which is the private release, can move a weight.
    linear = Architecture(inputs=1, hidden=(), classes=2)
    model = np.full(linear.size, 1.5 * 2**24, np.float32)
    table = Rows(np.zeros((1, 1), np.float32), np.zeros(1, np.int64), np.arange(1))
    mechanism = dp_sgd(learning_rate=1.8, noise_multiplier=0.1)
    moved = [
        update_by(trainer, linear, model, table, mechanism, seed)[-1] != 0 for seed in range(60)
    ]
    assert np.mean(moved) == pytest.approx(0.29, abs=0.15)  # P(0.9 + 0.18 Z > 1)


def test_sparse_sends_the_largest_coordinates_unchanged():
    model, table = problem(WIDE, 24)
    whole, part = (
        local_update(
            WIDE,
            model,
            table,
            Mechanism(batch_size=8, steps=3, learning_rate=1, share=share),
            SeededStream(0),
        )
        for share in (1.0, 0.1)
    )
    sent = part != 0
    assert sent.sum() == np.ceil(0.1 * WIDE.size) and (part[sent] == whole[sent]).all()
    assert abs(whole[sent]).min() >= abs(whole[~sent]).max()


@fused_trainers
def test_noise_is_independent_across_a_stack_whatever_the_memory_limit(trainer):
    model, table = problem(WIDE, 1)
    mechanism = dp_sgd(steps=2, noise_multiplier=1)

    def train(memory_mb):
        jobs = [LocalJob(model, np.arange(0), mechanism, SeededStream(n)) for n in range(32)]
        return updates_by(trainer, WIDE, table, jobs, memory_mb=memory_mb)

    correlations = np.corrcoef(train(512))[np.triu_indices(32, 1)]
    assert abs(correlations).max() < 4.5 / np.sqrt(WIDE.size)
    np.testing.assert_array_equal(train(1), train(512))


@fused_trainers
def test_a_model_too_large_for_the_fused_trainer_names_opacus(trainer):
    huge = Architecture(inputs=500, hidden=(500,), classes=2)
    model, table = problem(huge, 2)
    with pytest.raises(FedprivError, match="trainer=opacus"):
        update_by(trainer, huge, model, table, dp_sgd(), memory_mb=1)


def test_a_layer_that_mixes_records_is_refused():
    model, table = problem(WIDE, 4)
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(60), *to_module(WIDE, model))
    job = LocalJob(model, np.arange(4), dp_sgd(), SeededStream(0))
    tensors = torch.from_numpy(table.x), torch.from_numpy(table.y)
    with pytest.raises(UnsupportedModuleError):
        train_module(module, model_for(WIDE).task, table, *tensors, job)
