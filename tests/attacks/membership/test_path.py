"""The compiled errors along a path, beside their twin in torch."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpriv.attacks.membership.regression.system import LocalPath, backprops_along
from fedpriv.core import kernels
from fedpriv.core.recipe import Architecture, RegionPlan

pytestmark = pytest.mark.skipif(not kernels.available, reason="needs the compiled kernels")


@settings(max_examples=100)
@given(
    st.builds(
        Architecture,
        inputs=st.one_of(st.integers(1, 140), st.sampled_from([63, 64, 127])),
        hidden=st.tuples(st.integers(1, 80)),
        classes=st.integers(1, 9),
    ),
    st.one_of(st.integers(1, 40), st.integers(250, 300)),
    st.integers(2, 4),
    st.sampled_from([0.1, 1.0]),
    st.sampled_from([("dp_sgd", 2.0, 0.5), ("dp_sgd", 0.0, 30.0), ("none", 0.0, None)]),
    st.booleans(),
)
def test_the_kernel_equals_torch(architecture, rows, knots, filled, protection, end_known):
    generator = np.random.default_rng(rows)
    x = generator.standard_normal((rows, architecture.inputs + 1), np.float32)
    x *= generator.random(x.shape) < filled
    x[:, -1] = 1
    y = generator.integers(architecture.classes if architecture.classes > 1 else 2**32, size=rows)
    steps = generator.standard_normal((knots, architecture.size), np.float32)
    steps[1:] /= 5
    path = LocalPath(steps.cumsum(axis=0) / 5, 1.0, end_known)
    mechanism, noise, clip_norm = protection
    plan = RegionPlan(
        name="a",
        rows=100,
        batch_size=10,
        steps=10,
        learning_rate=0.1,
        mechanism=mechanism,
        noise_multiplier=noise,
        clip_norm=clip_norm,
    )
    records = map(torch.from_numpy, (x, y, generator.random(rows, np.float32)))
    arguments = architecture, plan, path, *records
    compiled = backprops_along(*arguments)
    with mock.patch.object(kernels, "available", False):
        expected = backprops_along(*arguments)
    for found, wanted in zip(compiled, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-3, atol=1e-4 * expected[0].abs().max())


@pytest.mark.parametrize(
    ("position", "shape"),
    [(0, (3, 3, 8)), (0, (6, 8)), (1, (1, 2, 8)), (2, (4, 2)), (4, (3,)), (5, (4, 7)), (6, (3, 8))],
)
def test_arrays_that_do_not_fit_are_refused(position, shape):
    shapes = [(3, 2, 8), (1, 2, 16), (4, 3), (4,), (4,), (4, 8), (4, 8)]
    arrays = [np.zeros(each, np.float32) for each in shapes]
    arrays[3] = np.array([0, 1, 1, 2])
    with pytest.raises(ValueError, match="not among the classes"):
        kernels.errors_along(*arrays, 1, 1, 1)
    arrays[position] = np.zeros(shape, np.float32)
    with pytest.raises(ValueError, match=r"do not fit|three dimensions"):
        kernels.errors_along(*arrays, 1, 1, 1)
