"""The filter's figures, against quadrature, closed forms and a second accountant."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import binom, norm

from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.jobs.fedavg import training_event
from fedpriv.jobs.scoring import node_noise
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.budget import (
    best_order,
    cost,
    gain_from_open_order,
    open_orders,
    size_within,
    total_at,
)
from fedpriv.privacy.calibration import calibrated
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.randomness import SecureStream
from fedpriv.privacy.spends import budget_after
from fedpriv.privacy.terms import GaussianNoise, event_of


def plan(**changes):
    usual = {"name": "A", "rows": 1000, "batch_size": 50, "steps": 20, "learning_rate": 0.1}
    noise = {"mechanism": "dp_sgd", "noise_multiplier": 4.0, "clip_norm": 1.0}
    return RegionPlan(**usual | noise | changes)


def divergence_by_quadrature(rate, noise, group, order):
    """Of one step with a person's rows against one without, in the worse direction."""
    x, step = np.linspace(-400, 400, 80_001, retstep=True)
    drawn = np.arange(group + 1)[:, None]
    without = norm.logpdf(x, 0, noise)
    within = logsumexp(binom.logpmf(drawn, group, rate) + norm.logpdf(x, drawn, noise), axis=0)
    pairs = [(within, without), (without, within)]
    return max(logsumexp(order * p + (1 - order) * q, b=step) for p, q in pairs) / (order - 1)


@pytest.mark.parametrize("order", [2, 7, 18])
def test_a_round_costs_its_renyi_divergence(order):
    expected = 20 * divergence_by_quadrature(0.05, 4.0, 1, order)
    assert cost(plan(), order) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("group", [2, 3, 4, 5])
def test_a_persons_rows_cost_at_least_their_divergence(group):
    true = 20 * divergence_by_quadrature(0.05, 12.0, group, 6)
    assert true <= cost(plan(rows_per_person=group, noise_multiplier=12.0), 6) <= 12 * true


def test_a_clipped_update_can_move_by_two_clip_norms():
    assert cost(plan(mechanism="gaussian"), 10) == pytest.approx(10 * 2**2 / (2 * 4.0**2))


def test_a_histogram_is_as_noisy_as_it_is_charged():
    histogram = GaussianNoise(noise_multiplier=30.0, rows_per_person=3)
    assert cost(histogram, 10) == pytest.approx(10 * 3**2 / (2 * 30**2))
    released = histogram.release(np.full(20_000, 500), 1.0, SecureStream())
    assert released.mean() == pytest.approx(500, abs=1.5)
    assert released.std() == pytest.approx(30, rel=0.04)


@pytest.mark.parametrize(("group", "noise"), [(1, 2.0), (1, 0.5), (8, 1.0)])
def test_a_runs_epsilon_covers_its_histogram(group, noise):
    each = plan(rows=6400, batch_size=64, noise_multiplier=noise, rows_per_person=group)
    model = Architecture(inputs=2, hidden=(), classes=2)
    recipe = Recipe(architecture=model, regions=(each,), schedule=((0,),) * 30)
    histogram = GaussianNoise(
        noise_multiplier=node_noise(recipe, each, 1e-5, False), rows_per_person=group
    )
    assert epsilon(event_of(histogram), 1e-5) <= epsilon(training_event(each, 30), 1e-5)


@pytest.mark.parametrize(
    "release",
    [
        plan(noise_multiplier=0.0),
        plan(noise_multiplier=0.0, rows_per_person=2),
        plan(mechanism="none", clip_norm=None),
        plan(mechanism="sparse", clip_norm=None, share=0.1),
        GaussianNoise(noise_multiplier=0.0),
    ],
)
def test_no_noise_costs_everything(release):
    assert cost(release, 8) == math.inf


@settings(max_examples=60)
@given(
    noise=st.floats(5e-324, 1e6),
    rows=st.integers(50, 10**9),
    mechanism=st.sampled_from(["dp_sgd", "gaussian"]),
    group=st.integers(1, 3),
)
def test_no_request_is_free_or_a_refund(noise, rows, mechanism, group):
    asked = plan(noise_multiplier=noise, rows=rows, mechanism=mechanism, rows_per_person=group)
    assert cost(asked, 8) > 0
    assert noise > 1e-3 or cost(asked, 8) > 1000


@pytest.mark.parametrize(("limit", "noise"), [(0.1, 40.0), (1.0, 5.0), (4.0, 2.0), (8.0, 1.2)])
def test_a_full_budget_is_within_its_epsilon_and_wastes_little(limit, noise):
    order, each = best_order(limit, 1e-5), plan(noise_multiplier=noise, steps=1)
    rounds = int(total_at(order, limit, 1e-5) / cost(each, order))
    assert 0.85 * limit < epsilon(training_event(each, rounds), 1e-5) < limit


@pytest.mark.parametrize(("limit", "asked"), [(1.0, 0.2), (4.0, 0.6), (4.0, 1.0), (8.0, 1.2)])
def test_the_least_charge_leaves_a_run_of_400_rounds_at_its_cost(limit, asked):
    (each,) = calibrated(
        [plan(batch_size=1000, steps=1)],
        [400],
        training_event,
        lambda e: epsilon(e, 1e-5) / asked,
        "",
    )
    budget = budget_after([], Policy(epsilon=limit), each)
    assert budget.price(each) == cost(each, budget.order)


@pytest.mark.parametrize("limit", [0.3, 1.0, 4.0, 8.0])
def test_a_size_is_cheap_and_pays_for_a_server_that_picks_the_order_after_seeing_it(limit):
    size, orders = size_within(limit, 1e-5), open_orders(limit, 1e-5)
    z, step = np.linspace(-12, 12, 48_001, retstep=True)
    loss = size.mu**2 / 2 + size.mu * z

    def size_cost(order):
        gain = gain_from_open_order(size, order, limit, 1e-5)
        return order * size.mu**2 / 2 + math.log(gain) / (order - 1)

    def worst_mean(price):
        exponents = [(order - 1) * (loss - price(order)) for order in orders]
        return np.sum(np.exp(np.max(exponents, axis=0)) * norm.pdf(z)) * step

    assert 0.99 < worst_mean(size_cost) <= 1 + 1e-9
    assert worst_mean(lambda order: order * size.mu**2 / 2) > 1.01  # its divergence is not enough
    assert size_cost(orders[0]) < 0.02 * total_at(orders[0], limit, 1e-5)
