"""The server's damping, against its closed form and on a loss that a plain step overshoots."""

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power

from fedpriv.jobs.damping import Damping


def test_it_is_full_matrix_adagrad_on_the_changes():
    updates, damping = np.random.default_rng(0).normal(size=(9, 30)), Damping(2.0)
    for update in updates:
        damping.observe(update)
    changes = np.diff(updates, axis=0) / 2.0
    exact = fractional_matrix_power(np.eye(30) + changes.T @ changes, -0.5)
    assert damping.damped(updates[0]) == pytest.approx(exact @ updates[0])


def test_it_settles_the_steep_directions_and_does_not_slow_the_flat_ones():
    curvature = np.array([9.0, 5.0, *[0.01] * 40])  # a step of 1 is stable only below 2
    position, damping = np.array([0.01, 0.01, *[1.0] * 40]), Damping(0.5)
    for _ in range(60):
        damping.observe(update := -curvature * position)
        position += damping.damped(update)
    assert np.abs(position[:2]).max() < 0.001
    assert position[2:] == pytest.approx(0.99**60, rel=0.02)


def test_a_diverged_update_is_not_remembered():
    damping = Damping(1.0)
    for update in (0.0, np.nan, 1e200, 0.0):
        damping.observe(np.full(3, update))
    assert damping.damped(np.ones(3)).tolist() == [1, 1, 1]
