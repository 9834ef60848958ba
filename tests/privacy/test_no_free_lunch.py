"""The inequality on finite mechanisms."""

import doctest
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import jensenshannon

import fedpriv
import fedpriv.privacy.no_free_lunch as module
from fedpriv.core.errors import FedprivError
from fedpriv.privacy.no_free_lunch import no_free_lunch

RELEASE = np.array([[0.75, 0.25], [0.25, 0.75]])
FLIPPED = RELEASE @ [[0.8, 0.2], [0.2, 0.8]]


def test_the_flipped_bit():
    found = no_free_lunch(RELEASE, FLIPPED)
    assert found.unprotected_leakage == pytest.approx(0.089213216, abs=1e-9)
    assert found.leakage == pytest.approx(0.053208488, abs=1e-9)
    assert found.adaptive_leakage == pytest.approx(0.031857505, abs=1e-9)
    assert (found.xi, found.total_variation) == pytest.approx((math.log(2), 0.1))
    assert found.slack == pytest.approx(0.053208488 + 0.15 - 0.089213216)
    assert doctest.testmod(module, extraglobs={"fedpriv": fedpriv}) == (0, 5)


def test_an_uneven_prior_by_bayes_rule():
    prior, expected = [0.9, 0.1], 0.0
    for secret in (0, 1):
        belief = np.zeros(2)
        for release in (0, 1):
            joint = RELEASE[:, release] * prior
            belief += FLIPPED[secret, release] * joint / joint.sum()
        expected += prior[secret] * jensenshannon(belief, prior)
    assert no_free_lunch(RELEASE, FLIPPED, prior).leakage == pytest.approx(expected)


@st.composite
def mechanisms(draw):
    shape = draw(st.integers(2, 5)), draw(st.integers(2, 6))

    def chances(shape):
        weights = draw(arrays(float, shape, elements=st.floats(0.001, 1), fill=st.nothing()))
        return weights / weights.sum(axis=-1, keepdims=True)

    before, mix = chances(shape), draw(st.floats(0, 1))
    return before, (1 - mix) * before + mix * chances(shape), chances(shape[0])


@given(mechanisms())
@settings(max_examples=300)
def test_the_inequality_holds(case):
    assert no_free_lunch(*case).slack >= -1e-9


@given(mechanisms(), st.floats(0.01, 0.99), st.floats(0.01, 5))
def test_the_utility_form_holds_where_the_unprotected_release_is_best(case, moved, cost):
    before, _, prior = case
    secrets, releases = before.shape
    blank = np.ones((secrets, 1))  # one more release, which says nothing and is worth less
    found = no_free_lunch(
        np.hstack([before, 0 * blank]),
        np.hstack([(1 - moved) * before, moved * blank]),
        prior,
        utility=[0] * releases + [-cost],
    )
    assert found.utility_loss == pytest.approx(moved * cost)
    assert found.utility_slack >= found.slack - 1e-9 >= -2e-9


def test_nothing_is_claimed_beyond_the_assumptions():
    certain = no_free_lunch(np.eye(2), FLIPPED, utility=np.eye(2))
    assert math.isinf(certain.xi)
    assert certain.slack is certain.utility_slack is None
    not_best = no_free_lunch(RELEASE, FLIPPED, utility=np.eye(2))
    assert not_best.utility_loss == pytest.approx(0.1)
    assert not_best.utility_constant is None
    assert no_free_lunch(RELEASE, FLIPPED, utility=[1, 1]).utility_constant is None


@pytest.mark.parametrize(
    "arguments",
    [
        (RELEASE, [[0.5, 0.6], [0.5, 0.5]]),
        (RELEASE, [[1.5, -0.5], [0.5, 0.5]]),
        (RELEASE, [[math.nan, 1], [0.5, 0.5]]),
        (RELEASE, [[1], [0.5, 0.5]]),
        (RELEASE, np.eye(3)),
        ([0.5, 0.5], [0.5, 0.5]),
        (RELEASE, FLIPPED, [1, 0]),
        (RELEASE, FLIPPED, None, [1, 2, 3]),
    ],
)
def test_bad_tables_are_refused(arguments):
    with pytest.raises(FedprivError):
        no_free_lunch(*arguments)
