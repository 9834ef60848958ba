"""Whoever follows the protocol and reads a sum cannot split it by the grids of its terms.

The dither is never seeded, so each limit here lies over five standard deviations from chance.
"""

import numpy as np
import pytest
from strategies.aggregation.lattice import first_sum, grid, recovered, watch_releases
from strategies.aggregation.network import Network, new_run

from fedpriv.app.simulated import SimulatedRegion
from fedpriv.core import fixed_point
from fedpriv.store import region_files

SIZE = "federation.weighting=size"
NOISY = ("mechanism=gaussian", "mechanism.clip_norm=0.1")
TOLERANCE = {"secure": 2e-12, "ckks": 3e-8}
hidden = pytest.mark.parametrize("aggregation", ["secure", "ckks"])


@pytest.fixture
def released(monkeypatch):
    return watch_releases(monkeypatch, SimulatedRegion)


def summed(aggregation, *words):
    run = Network().train(new_run(aggregation, "randomness=secure", "model.hidden=[16]", *words))
    return run, first_sum(run, region_files.key_file(run))


@hidden
def test_a_region_cannot_split_the_other_two_by_their_sizes(aggregation, released):
    run, total = summed(aggregation, *NOISY, SIZE, "federation.fraction=0.4")
    (own, weight), *others = run.round(1).weights.items()
    sent = region_files.load_update(run, own, 1).astype(np.float64)
    names = [name for name, _ in others]
    assert recovered(total - weight * sent, run, released, names, 3e-8) < 0.05


@hidden
@pytest.mark.parametrize(
    "words",
    [
        (*NOISY, "mechanism.noise_multiplier=[1,2,2,2,2,2,2]"),
        (
            "mechanism=dp_sgd",
            "mechanism.clip_norm=1.0",
            "mechanism.noise_multiplier=[4,8,8,8,8,8,8]",
        ),
    ],
    ids=["gaussian", "dp_sgd"],
)
def test_equal_weights_do_not_show_the_last_bit_of_the_finest_grid(aggregation, words, released):
    run, total = summed(aggregation, *words)
    finest = run.recipe.regions[0]
    guess = np.rint(7 * total / grid(finest)) % 2
    assert np.mean(guess == released[finest.name] / grid(finest) % 2) < 0.6


def attributed(run, total, released, on_grid):
    """How often a value that one region alone sent lies on that region's grid."""
    weights = run.round(1).weights
    sent = np.array([released[name] != 0 for name in weights])
    lone = sent & (sent.sum(axis=0) == 1)
    assert lone.sum() > 50
    fits = [on_grid(name, total / weight, weight) for name, weight in weights.items()]
    return np.array(fits)[lone].mean()


@hidden
def test_a_value_that_one_region_alone_shares_does_not_name_it(aggregation, released):
    run, total = summed(aggregation, *NOISY, SIZE, "mechanism.share=0.1")

    def on_grid(name, values, weight):
        step = grid(run.recipe.plan(name))
        return np.abs(values - np.rint(values / step) * step) < TOLERANCE[aggregation] / weight

    assert attributed(run, total, released, on_grid) < 0.1


def test_without_noise_float32_does_not_name_the_region_either(released):
    run, total = summed("secure", SIZE, "mechanism=sparse", "mechanism.share=0.1")
    model = run.round(0).model

    def on_grid(name, values, weight):
        trained = model + values
        return np.abs(trained - trained.astype(np.float32)) < TOLERANCE["secure"] / weight

    assert attributed(run, total, released, on_grid) < 0.3


def test_a_seeded_sum_is_that_of_the_updates_to_the_last_bit(released):
    run = Network().train(new_run("secure", *NOISY, SIZE))
    weights = run.round(1).weights.items()
    words = sum(fixed_point.encode(w * released[name].astype(float)) for name, w in weights)
    np.testing.assert_array_equal(first_sum(run), fixed_point.decode(words))


def test_the_stated_limit_a_value_that_one_region_alone_shares_is_in_the_sum(released):
    run, total = summed("secure", *NOISY, "mechanism.share=0.1")
    updates = np.array(list(released.values()))
    lone = (updates != 0).sum(axis=0) == 1
    assert lone.sum() > 50
    half_cell = grid(run.recipe.regions[0]) / 2
    np.testing.assert_allclose(7 * total[lone], updates.sum(axis=0)[lone], atol=half_cell)
    np.testing.assert_array_equal(total == 0, ~updates.any(axis=0))
