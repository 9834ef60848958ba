"""Attacks on the last bits of a noisy value, and on the grid that it is snapped to."""

import numpy as np
import pytest
from deploy.federations import UNLIMITED, LoopbackFederation, edit
from scipy.stats import kstest
from strategies.aggregation.lattice import first_sum, recovered, watch_releases
from support import with_plan

from fedpriv.core.errors import RunStopped
from fedpriv.core.recipe import RegionPlan
from fedpriv.deploy.node.region import DeployedRegion
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SecureStream, SeededStream
from fedpriv.privacy.snapping import dithered, snapped_update
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.strategies.messages import Request

PLAN = RegionPlan(
    name="A",
    rows=10,
    batch_size=1,
    steps=1,
    learning_rate=0.1,
    mechanism="gaussian",
    noise_multiplier=8.0,
    clip_norm=1.0,
)


def proves_absence(release):
    """No sum with a signal of 0.1 has a bit this fine."""
    return bool((release.astype(np.float64) * 2**28 % 1).any())


def test_fine_bits_prove_that_a_record_is_absent_until_they_are_rounded_away():
    def releases(signal):
        update = np.full(64, signal, np.float32)
        return [mechanism_for(PLAN).release(update, SecureStream()) for _ in range(1000)]

    absent, present = releases(0.0), releases(0.1)
    assert sum(map(proves_absence, absent)) > 30
    assert not any(map(proves_absence, present))
    assert not any(proves_absence(snapped_update(release, PLAN)) for release in absent)
    error = np.array([snapped_update(release, PLAN) - release for release in present])
    assert 0 < error.var() < 3e-5 * 8.0**2


def test_a_count_does_not_show_in_the_remainder_of_huge_noise():
    counts, noise = np.full(1000, 5), 2.0**29
    bare = np.rint(counts + noise * SecureStream().normal(1000).astype(np.float64))
    assert np.mean(bare % 8 == 5) > 0.7
    assert not (
        GaussianNoise(noise_multiplier=noise).release(counts, 1.0, SecureStream()) % 8
    ).any()


def test_the_dither_fills_each_cell_evenly_and_adds_next_to_no_variance():
    noisy = 8 * SeededStream("noise").normal(20_000)
    update = snapped_update(noisy, PLAN)
    spread = dithered(update, np.zeros_like(update), PLAN, SeededStream("dither"))
    assert kstest(8 * (spread - update), "uniform", (-0.5, 1)).pvalue > 0.01
    assert (spread - noisy).var() < 5e-5 * 8.0**2


NOISY = ("mechanism=gaussian", "mechanism.noise_multiplier=30", "mechanism.clip_norm=0.1")
SECURE = ("aggregation=secure", "train.rounds=1", "train.local_steps=1")


@pytest.mark.parametrize("seed", [None, 0])
def test_the_coordinator_cannot_split_a_sum_by_the_regions_sizes(tmp_path, monkeypatch, seed):
    policy = UNLIMITED.replace(mechanisms=["gaussian"])
    federation = LoopbackFederation.create(tmp_path, 3, policy, test_seed=seed)
    for kit, rows in zip(federation.regions.values(), (31_337, 52_711, 90_001), strict=True):
        edit(kit.local_file, rows=rows)
    released = watch_releases(monkeypatch, DeployedRegion)
    run = federation.submit(
        "run", *NOISY, *SECURE, "federation.weighting=size", "model.hidden=[32]"
    )
    assert recovered(first_sum(run), run, released, run.recipe.names, 2e-12) < 0.05


def test_nodes_with_a_test_seed_repeat_a_noiseless_sum_to_the_last_bit(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 3, UNLIMITED, test_seed=0)
    first, second = (federation.submit(out, "mechanism=none", *SECURE) for out in "ab")
    np.testing.assert_array_equal(first_sum(first), first_sum(second))


def test_stored_replies_cannot_cancel_the_noise_of_a_regions_peers(tmp_path):
    def one_more_step(message, answer):
        request = Request.read(message.content)
        message.content["request"] = with_plan(request, steps=2).record()
        return answer()

    federation = LoopbackFederation.create(tmp_path)
    run = federation.submit("run", *NOISY, *SECURE)
    first = first_sum(run)
    (run.path / "rounds/0001.safetensors").unlink()
    federation.faults["East"] = one_more_step
    with pytest.raises(RunStopped, match="East refused: it has answered this round on other terms"):
        federation.resume(run)
    federation.faults.clear()
    federation.resume(run)
    np.testing.assert_array_equal(first_sum(run), first)
    assert [federation.rounds_charged(name) for name in run.recipe.names] == [[1]] * 3
