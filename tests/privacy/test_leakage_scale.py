"""The leakage scale and both of its bounds, against closed forms."""

import math

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, NonPrivateDpEvent, NoOpDpEvent
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from scipy.special import expit, ndtr
from scipy.stats import binom

from fedpriv.attacks.leakage import Trials, fit_attacker
from fedpriv.privacy import leakage as scale
from fedpriv.privacy.risk import UNBOUNDED, proven_risk
from fedpriv.privacy.tradeoff import Tradeoff

# Shift, belief and leakage.
GAUSSIAN = [
    (0.5, 0.529472988, 0.020851123),
    (1, 0.602027133, 0.072589048),
    (2, 0.775200245, 0.204340124),
    (4, 0.965701296, 0.398921943),
]


@pytest.mark.parametrize(("shift", "belief", "leakage"), GAUSSIAN)
def test_gaussian_values(shift, belief, leakage):
    assert scale.gaussian_belief(shift) == pytest.approx(belief, abs=1e-9)
    assert scale.leakage_of(belief) == pytest.approx(leakage, abs=2e-9)
    assert scale.gaussian_shift(leakage) == pytest.approx(shift, rel=1e-7)


@pytest.mark.parametrize(("shift", "belief", "leakage"), GAUSSIAN)
def test_the_accountants_bound_is_tight_from_above(shift, belief, leakage):
    risk = proven_risk(GaussianDpEvent(1 / shift), 1e-5, 0.01)
    assert leakage <= risk.leakage <= leakage * 1.001
    assert ndtr(shift / 2) - 1e-12 <= risk.guessing_accuracy <= ndtr(shift / 2) + 1e-4


def test_a_budget_in_other_terms():
    assert scale.gaussian_shift(0.05) == pytest.approx(0.805409, abs=1e-6)
    assert scale.gaussian_guessing_accuracy(0.05) == pytest.approx(0.656, abs=5e-4)
    truthful = scale.max_guessing_accuracy(0.05)  # randomised response that leaks just as much
    assert scale.leakage_of(truthful**2 + (1 - truthful) ** 2) == pytest.approx(0.05)


def test_the_ends_of_the_scale():
    assert pytest.approx(0.464501, abs=1e-6) == scale.TOTAL_LEAKAGE
    assert proven_risk(NonPrivateDpEvent(), 1e-5, 0.01) == UNBOUNDED
    assert proven_risk(NoOpDpEvent(), 1e-5, 0.01).leakage == 0
    assert scale.leakage_of(0.5 + 1e-9) == pytest.approx(1e-9 / math.sqrt(2), rel=1e-5)


def distributions(size):
    weights = st.lists(st.floats(0, 1), min_size=size, max_size=size).filter(lambda w: sum(w) > 0.1)
    return weights.map(lambda w: np.array(w) / sum(w))


@given(distributions(4), distributions(4))
def test_the_distance_is_scipys(p, q):
    assert scale.js_distance(p, q) == pytest.approx(np.nan_to_num(jensenshannon(p, q)), abs=1e-7)


@given(distributions(4), distributions(4), st.integers(1, 30), st.floats(0.01, 12))
def test_the_upper_bound_holds_on_any_grid_however_short_or_coarse(p, q, points, reach):
    belief = (p**2 / np.maximum(p + q, 1e-300)).sum()
    odds = np.exp(epsilons := np.linspace(0, reach, points))[:, None]
    deltas = np.maximum(*(np.maximum(a - odds * b, 0).sum(axis=1) for a, b in ((p, q), (q, p))))
    assert scale.max_belief(Tradeoff(epsilons, deltas)) >= belief - 1e-12
    assert scale.least_leakage(deltas[0]) <= scale.leakage_of(belief) + 1e-9


@pytest.mark.quick_cases(0, 2, 8)
@pytest.mark.parametrize("shift", [0.0, 0.5, 1.0, 2.0, 4.0])
@pytest.mark.parametrize("paired", [True, False])
def test_the_lower_limit_covers_the_truth_for_the_best_attacker(shift, paired):
    generator, truth, seeds, error = (
        np.random.default_rng(1),
        scale.gaussian_belief(shift),
        300,
        0.2,
    )
    beliefs, accuracies = [], []
    for _ in range(seeds):
        noise = generator.normal(size=(2, 300))
        present = expit(shift * (noise[0] + shift / 2))
        absent = expit(shift * (noise[0 if paired else 1] - shift / 2))
        beliefs.append(scale.belief_lower_limit(present, absent, 1.0, error))
        accuracies.append(scale.accuracy_lower_limit(present, absent, error))
    allowed = binom.ppf(0.99, seeds, error)
    assert (np.array(beliefs) > truth + 1e-12).sum() <= allowed
    assert (np.array(accuracies) > ndtr(shift / 2)).sum() <= allowed
    assert np.median(beliefs) > truth - 0.06


def test_the_lower_limit_survives_a_rare_disaster():
    """A normal approximation fails here: most samples hold no loss, and so show no variance."""
    generator, wrong = np.random.default_rng(2), 0.01
    truth, exceeded = 1 - 2 * wrong, 0
    for _ in range(300):
        fooled = (generator.random(100) < wrong).astype(float)
        exceeded += scale.belief_lower_limit(1 - fooled, fooled, 1.0, 0.05) > truth
    assert exceeded <= 15


def test_overconfidence_earns_nothing():
    noise = np.random.default_rng(3).normal(size=20_000)
    present, absent = expit(20 * (noise + 0.5)), expit(20 * (noise - 0.5))
    assert present.mean() > scale.gaussian_belief(1) > scale.trial_beliefs(present, absent).mean()


@pytest.mark.parametrize("shift", [0.0, 1.0, 2.0])
def test_a_fitted_attacker_stays_under_the_truth_and_comes_close(shift):
    """The signal lies partly along a direction with thirty times the noise."""
    generator, bounds = np.random.default_rng(4), []
    rotation = np.linalg.qr(generator.normal(size=(12, 12)))[0]
    spread, signal = np.r_[30.0, np.ones(11)], shift * np.r_[0.6 * 30, 0.8, np.zeros(10)]
    for _ in range(100):
        absent = generator.normal(size=(400, 1, 12)) * spread
        sides = ((side @ rotation).astype(np.float32) for side in (absent + signal, absent))
        fitting, held_out = Trials(*sides).split(200)
        attacker = fit_attacker(fitting)
        chances = attacker.probabilities(held_out.present), attacker.probabilities(held_out.absent)
        bounds.append(scale.leakage_of(scale.belief_lower_limit(*chances, attacker.cap, 0.05)))
    truth = scale.leakage_of(scale.gaussian_belief(shift))
    assert (np.array(bounds) > truth + 1e-12).sum() <= 5
    assert np.median(bounds) >= 0.5 * truth - 1e-12
