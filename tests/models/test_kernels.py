"""The compiled kernels at the edges of their blocks and tiles, and with wrong arguments."""

import platform
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training_support import dp_sgd, needs_kernels, problem, rounding_model, update_by, updates_by

from fedpriv.core import kernels
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.models.dense.network import layers
from fedpriv.models.dense.reference import to_module
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import Mechanism
from fedpriv.privacy.randomness import SeededStream

SMALL = Architecture(inputs=3, hidden=(4,), classes=2)


def test_they_are_built_wherever_they_can_run():
    cpu = Path("/proc/cpuinfo").read_text().split() if platform.machine() == "x86_64" else []
    assert kernels.available == ("avx2" in cpu and "fma" in cpu), "run `make install` with gcc"


def clipped_sum(architecture, model, table, clip_norm):
    """By the definition: each record's gradient from autograd, in double precision."""
    module = to_module(architecture, model).double()

    def loss(parameters, x, y):
        logits = torch.func.functional_call(module, parameters, x)
        return -logits.log_softmax(0).gather(0, y[None])[0]

    x, y = torch.from_numpy(table.x).double(), torch.from_numpy(table.y)
    each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(module.state_dict(), x, y)
    gradients = torch.cat([part.flatten(1) for part in each.values()], dim=1)
    factors = (clip_norm / (gradients.norm(dim=1) + 1e-6)).clamp(max=1)
    return (factors @ gradients).numpy()


@needs_kernels
@settings(max_examples=150)
@given(
    st.builds(
        Architecture,
        inputs=st.integers(1, 70),
        hidden=st.lists(st.integers(1, 41), max_size=3).map(tuple),
        classes=st.integers(2, 19),
    ),
    st.one_of(st.integers(1, 300), st.sampled_from([63, 64, 65, 384, 385, 768, 800])),
    st.sampled_from([0.01, 1.0, 2.5, np.inf]),
    st.integers(0, 99),
)
def test_a_step_is_the_sum_of_clipped_gradients(architecture, rows, clip_norm, seed):
    model, table = problem(architecture, rows, seed)
    plain = Mechanism(batch_size=rows, steps=1, learning_rate=rows)
    mechanism = plain if clip_norm == np.inf else dp_sgd(clip_norm=clip_norm)
    update = update_by("compiled", architecture, model, table, mechanism)
    expected = -clipped_sum(architecture, model, table, clip_norm)
    np.testing.assert_allclose(update, expected, atol=2e-7 + 2e-6 * abs(expected).max())


def first_records_effect(architecture, model, table, clip_norm=1.0):
    """In clip norms."""
    with_it, without = (
        update_by("compiled", architecture, model, rows, dp_sgd(clip_norm=clip_norm))
        for rows in (table, table.take(slice(1, None)))
    )
    return np.linalg.norm(with_it.astype(float) - without) / clip_norm


@needs_kernels
def test_a_model_that_magnifies_rounding_cannot_make_one_record_change_the_others():
    architecture, model = rounding_model(inputs=20)
    _, table = problem(architecture, 400)
    sizes = [*range(2, 35), 97, 193, 385]
    effects = [first_records_effect(architecture, model, table.take(slice(n))) for n in sizes]
    assert 0.99 < max(effects) < 1.001


@needs_kernels
@pytest.mark.parametrize(("rows", "most"), [(16_384, 1.01), (300_000, 1.1)])
def test_the_rounding_of_a_long_sum_stays_small_beside_one_record(rows, most):
    # Rows that repeat with the tiles make every tile round the same way.
    linear = Architecture(inputs=1, hidden=(), classes=2)
    for seed in range(4):
        x = np.resize(np.random.default_rng(seed).random(192, np.float32), (rows, 1))
        table = Rows(x, np.zeros(rows, np.int64), np.arange(rows))
        assert first_records_effect(linear, np.zeros(4, np.float32), table, 0.5) < most


@needs_kernels
def test_small_units_count_in_the_norm_beside_large_ones():
    wide = Architecture(inputs=1, hidden=(166_000, 1), classes=2)
    model = np.zeros(wide.size, np.float32)
    (_, first), (_, second), (last, _) = layers(wide, model)
    first[:], first[:4], second[:], last[0] = 0.2497, 1024, 1, 0.01
    table = Rows(np.zeros((1, 1), np.float32), np.ones(1, np.int64), np.arange(1))
    assert first_records_effect(wide, model, table) == pytest.approx(1, abs=1e-4)


@needs_kernels
def test_nothing_of_one_batch_is_left_for_the_next():
    wide = Architecture(inputs=13, hidden=(24, 5), classes=3)
    model, table = problem(wide, 1040)
    table.x[::7] = 3e38
    sizes = np.array([130, 0, 400, 1, 390, 97, 3, 19])
    noise = SeededStream(0).normal(wide.size)

    def train(model, rows, sizes):
        widths = np.array(wide.widths)
        kernels.train(widths, model, table.x, table.y, rows, sizes, 0.01, 1.0, lambda: noise)

    at_once, one_by_one = model.copy(), model.copy()
    train(at_once, table.source, sizes)
    for rows in np.split(table.source, np.cumsum(sizes)[:-1]):
        train(one_by_one, rows, np.array([len(rows)]))
    assert np.isfinite(at_once).all() and (at_once != model).all()
    np.testing.assert_array_equal(at_once, one_by_one)


def three_steps(architecture, model, x, y, rows):
    moved, noise = model.copy(), SeededStream(0).normal(architecture.size)
    sizes = np.array([len(part) for part in np.array_split(rows, 3)])
    kernels.train(np.array(architecture.widths), moved, x, y, rows, sizes, 0.01, 1.0, lambda: noise)
    return moved


@needs_kernels
@settings(max_examples=150)
@given(
    st.builds(
        Architecture,
        inputs=st.one_of(st.integers(1, 200), st.sampled_from([63, 64, 127, 128])),
        hidden=st.lists(st.integers(1, 150), min_size=1, max_size=2).map(tuple),
        classes=st.integers(2, 5),
    ),
    st.integers(1, 500),
    st.sampled_from(["nothing", "an infinite weight", "a cell that is NaN", "a huge cell"]),
    st.integers(0, 99),
)
def test_skipping_zeros_and_wider_vectors_change_no_bit(architecture, rows, fault, seed):
    model, table = problem(architecture, 32 + rows, seed)
    table.x[np.random.default_rng(seed).random(table.x.shape) < 0.85] = 0
    if fault == "an infinite weight":
        model[seed % architecture.inputs] = np.inf
    elif fault != "nothing":
        table.x[-1, 0] = np.nan if "NaN" in fault else 3e38
    results = []
    for wide in (False, True):
        kernels.allow_avx512(wide)
        for first_rows in (0, 1):  # they decide whether zeros are skipped, and are in no batch
            table.x[:32] = first_rows
            results.append(three_steps(architecture, model, table.x, table.y, table.source[32:]))
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])


@needs_kernels
def test_threads_change_no_bit_and_the_models_given_stay_as_they_were():
    model, table = problem(SMALL, 300)
    mechanism = dp_sgd(batch_size=30, steps=40, sample_rate=0.1, noise_multiplier=1)

    def train(threads):
        jobs = [LocalJob(model, np.arange(n, 300), mechanism, SeededStream(n)) for n in range(9)]
        return updates_by("compiled", SMALL, table, jobs, threads=threads)

    np.testing.assert_array_equal(train(1), train(4))
    np.testing.assert_array_equal(model, problem(SMALL, 300)[0])


@needs_kernels
@pytest.mark.parametrize("count", [0, 1, 2, 15, 16, 17, 100_001])
def test_normal_draws_are_those_of_numpy(count):
    compiled = SeededStream(count).normal(count)
    with mock.patch.object(kernels, "available", False):
        np.testing.assert_allclose(compiled, SeededStream(count).normal(count), atol=2e-6)
    assert compiled.shape == (count,)


@needs_kernels
def test_the_most_extreme_bits_give_finite_draws():
    words = np.array([0, -(2**31), 2**31 - 1, -1, 0, 0, -(2**31), 2**31 - 1], np.int32)
    kernels.to_normal(draws := words.view(np.float32))
    radii = np.hypot(*draws.reshape(2, -1))
    np.testing.assert_allclose(radii, np.sqrt(-2 * np.log([2**-32, 1, 1, 3 * 2**-32])), atol=1e-5)


def read_only(array):
    array.flags.writeable = False
    return array


def arguments():
    model, table = problem(SMALL, 5)
    return {
        "widths": np.array(SMALL.widths),
        "model": model,
        "x": table.x,
        "y": table.y,
        "rows": np.arange(5),
        "sizes": np.array([2, 3]),
        "step_size": 0.1,
        "clip_norm": 1.0,
        "draw_noise": lambda: np.zeros(SMALL.size, np.float32),
    }


@needs_kernels
@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("widths", np.array([3]), "inputs and classes"),
        ("widths", np.array([3, 0, 2]), "out of range"),
        ("widths", np.array([3, 2**62, 2]), "out of range"),
        ("widths", np.array([3, 5, 2]), "too short"),
        ("widths", np.array([3, 3, 2]), "too long"),
        ("model", np.zeros(SMALL.size), "float32"),
        ("model", read_only(np.zeros(SMALL.size, np.float32)), "read-only"),
        ("x", np.zeros((5, 4), np.float32), "does not fit"),
        ("x", np.zeros((4, 3), np.float32), "does not fit"),
        ("x", np.zeros(15, np.float32), "does not fit"),
        ("x", np.zeros((5, 6), np.float32)[:, ::2], "contiguous"),
        ("y", np.array([0, 0, 0, 0, 2]), "classes"),
        ("y", np.array([0, 0, 0, 0, -1]), "classes"),
        ("rows", np.array([0, 1, 2, 3, 5]), "not in the table"),
        ("rows", np.array([0, 1, 2, 3, -1]), "not in the table"),
        ("rows", np.arange(5, dtype=np.int32), "int64"),
        ("sizes", np.array([2, 4]), "more rows"),
        ("sizes", np.array([-1, 6]), "more rows"),
        ("sizes", np.array([2, 2]), "left over"),
        ("clip_norm", "1", "real number"),
        ("draw_noise", lambda: None, "NoneType"),
        ("draw_noise", lambda: np.zeros(SMALL.size - 1, np.float32), "noise does not fit"),
        ("draw_noise", lambda: np.zeros(SMALL.size), "float32"),
        ("draw_noise", lambda: int("no noise"), "no noise"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_step(name, value, complaint):
    given = arguments() | {name: value}
    before = given["model"].copy()
    with pytest.raises((ValueError, TypeError), match=complaint):
        kernels.train(*given.values())
    np.testing.assert_array_equal(given["model"], before)
