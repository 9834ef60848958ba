import math
from functools import partial

import numpy as np
import pytest
from dp_accounting import ComposedDpEvent, GaussianDpEvent
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant
from scipy.optimize import brentq
from scipy.stats import norm

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.jobs.fedavg import training_event
from fedpriv.privacy.accounting import (
    epsilon,
    guarantee,
)
from fedpriv.privacy.calibration import calibrated
from fedpriv.privacy.tradeoff import Tradeoff

DELTA = 1e-5
NOISES = (2, 4, 6, 8, 10)


def plan(noise=0.0, rate=0.05, mechanism="dp_sgd", **more):
    """One epoch a round."""
    return RegionPlan(
        name="North",
        rows=round(100 / rate),
        batch_size=100,
        steps=round(1 / rate),
        learning_rate=0.1,
        mechanism=mechanism,
        noise_multiplier=noise,
        clip_norm=None if mechanism in ("none", "sparse") else 1.0,
        **more,
    )


def gaussian_epsilon(mu):
    """The closed form of Balle and Wang for a shift of `mu` standard deviations."""

    def excess(eps):
        return norm.cdf(mu / 2 - eps / mu) - math.exp(eps) * norm.cdf(-mu / 2 - eps / mu) - DELTA

    return brentq(excess, 0, 600)


@pytest.mark.parametrize(
    ("rate", "mechanism", "expected", "tolerance"),
    [
        (0.05, "dp_sgd", (2.795, 1.199, 0.757, 0.549, 0.429), 0.002),
        (0.00625, "dp_sgd", (0.862, 0.380, 0.242, 0.176, 0.138), 0.002),
        (0.05, "gaussian", (37.62, 14.83, 8.94, 6.33, 4.87), 0.01),
    ],
)
def test_reference_values_over_thirty_rounds(rate, mechanism, expected, tolerance):
    found = [guarantee(training_event(plan(z, rate, mechanism), 30), DELTA) for z in NOISES]
    assert [each.epsilon for each in found] == pytest.approx(expected, abs=tolerance)
    assert all(each.epsilon_rdp > each.epsilon and each.rdp_order > 1 for each in found)


@pytest.mark.parametrize(
    ("rate", "target", "expected"),
    [(0.05, 1, 4.70), (0.05, 0.1, 37.7), (0.00625, 1, 1.79), (0.00625, 0.1, 13.4)],
)
def test_calibration_finds_the_least_noise(rate, target, expected):
    (found,) = calibrated(
        [plan(rate=rate)], [30], training_event, lambda event: epsilon(event, DELTA) / target, ""
    )
    noise = found.noise_multiplier
    assert noise == pytest.approx(expected, rel=0.01)
    assert epsilon(training_event(plan(noise, rate), 30), DELTA) <= target
    assert epsilon(training_event(plan(0.995 * noise, rate), 30), DELTA) > target


def test_an_unreachable_target_is_refused():
    with pytest.raises(FedprivError, match=r"No usable noise .* to ε = 1"):
        calibrated([plan()], [30], training_event, lambda event: 2.0, "ε = 1")


def unequal(count):
    sizes = np.random.default_rng(count).integers(40, 2000, count).tolist()
    return [plan().replace(rows=rows, batch_size=32, steps=-(-rows // 32)) for rows in sizes]


def test_a_few_regions_each_get_the_noise_that_they_would_get_alone():
    plans, spent = unequal(4), partial(epsilon, delta=DELTA)
    assert calibrated(plans, [5] * 4, training_event, spent, "") == [
        calibrated([p], [5], training_event, spent, "")[0] for p in plans
    ]


def test_many_regions_come_within_half_a_percent_of_the_target_in_about_one_try_each():
    plans, tried = unequal(40), []
    found = calibrated(
        plans, [5] * 40, training_event, lambda e: tried.append(e) or epsilon(e, DELTA), ""
    )
    assert [each.replace(noise_multiplier=0.0) for each in found] == plans
    assert all(0.995 < epsilon(training_event(each, 5), DELTA) <= 1 for each in found)
    assert len(tried) < 2 * len(plans)


@settings(max_examples=25)
@given(st.floats(0.8, 300), st.integers(1, 60))
def test_gaussian_update_is_never_below_the_closed_form(noise, rounds):
    exact = gaussian_epsilon(2 * math.sqrt(rounds) / noise)
    found = epsilon(training_event(plan(noise, mechanism="gaussian"), rounds), DELTA)
    assert exact - 1e-9 <= found <= exact * 1.005


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=6)
@given(st.floats(1, 20), st.sampled_from([0.02, 0.1, 0.5]), st.integers(1, 20))
def test_dp_sgd_agrees_with_opacus_prv(noise, rate, rounds):
    second = PRVAccountant()
    second.history = [(noise, rate, rounds * round(1 / rate))]
    upper = second.get_epsilon(DELTA, eps_error=0.01)
    found = epsilon(training_event(plan(noise, rate), rounds), DELTA)
    assert found == pytest.approx(upper - 0.01, abs=0.011, rel=0.001)


@pytest.mark.parametrize("unprotected", [plan(mechanism="none"), plan(mechanism="sparse"), plan(0)])
def test_no_noise_means_no_guarantee_even_beside_noisy_runs(unprotected):
    event = ComposedDpEvent([training_event(plan(5), 3), training_event(unprotected, 1)])
    assert guarantee(event, DELTA).epsilon is None
    assert Tradeoff.of(event).max_tpr(0.01) == 1


@pytest.mark.parametrize("mechanism", ["dp_sgd", "gaussian"])
@pytest.mark.parametrize("noise", [1e-4, 1e-30, 1e-200])
def test_next_to_no_noise_claims_next_to_nothing(mechanism, noise):
    event = training_event(plan(noise, mechanism=mechanism), 8)
    found = guarantee(event, DELTA).epsilon
    assert found is None or found > 1e6
    assert Tradeoff.of(event).max_tpr(0.01) == 1


def test_a_person_with_several_rows_costs_more():
    one, three = (epsilon(training_event(plan(8, rows_per_person=k), 5), DELTA) for k in (1, 3))
    # With this much noise, k rows act much like one row under a k-th of the noise.
    like_three = epsilon(training_event(plan(8 / 3), 5), DELTA)
    assert 3 * one < three < like_three
    whole_batch = training_event(plan(8, rate=1, rows_per_person=3), 4)
    assert epsilon(whole_batch, DELTA) == pytest.approx(gaussian_epsilon(2 * 3 / 8), rel=0.002)


@pytest.mark.parametrize(("target", "found"), [(1, 0.020), (3, 0.054), (8, 0.255)])
def test_best_attack_on_a_gaussian(target, found):
    mu = brentq(lambda mu: gaussian_epsilon(mu) - target, 0.05, 5)
    curve, rates = Tradeoff.of(GaussianDpEvent(1 / mu)), np.geomspace(1e-5, 0.99, 50)
    assert curve.max_tpr(0.01) == pytest.approx(found, abs=0.001)
    slack = curve.max_tpr(rates) - norm.cdf(norm.ppf(rates) + mu)
    assert slack.min() > -1e-9 and slack.max() < 1e-3
    assert curve.max_auc() == pytest.approx(norm.cdf(mu / math.sqrt(2)), abs=1e-3)
    assert curve.max_advantage() == pytest.approx(2 * norm.cdf(mu / 2) - 1, abs=1e-3)
