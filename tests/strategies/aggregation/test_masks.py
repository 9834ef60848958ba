"""Masked updates look like noise, and the parts that make them are exact.

Masks are never seeded, so each statistical limit here is one that chance passes less than once in
100,000 runs.
"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import chisquare
from sklearn.metrics import roc_auc_score
from strategies.aggregation.network import Network, losing, new_run

from fedpriv.attacks.membership import update_regression
from fedpriv.attacks.membership.interface import Attacker
from fedpriv.core import fixed_point
from fedpriv.runs.measures.trial import draw_trial
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.strategies.aggregation.secure import primitives


def uniformity(words):
    """The smallest p-value over the eight bytes of a word."""
    columns = words.view(np.uint8).reshape(-1, 8).T
    return min(chisquare(np.bincount(column, minlength=256)).pvalue for column in columns)


def test_masked_updates_are_uniform_and_add_up_to_the_sum():
    network = Network(after=losing({"Mountain": "mask"}))
    run = network.train(new_run("secure", "model.hidden=[64]", "train.rounds=2"))
    first, second = observe(run, "server").rounds
    on_the_wire = [call.reply.content["update"]["flat"].numpy() for call in network.of("mask")]
    differences = [second.masked[name] - words for name, words in first.masked.items()]
    assert len(on_the_wire) == 14 and len(differences) == 6
    for words in (*on_the_wire, *first.masked.values(), *differences):
        assert uniformity(words) > 1e-8
    stripped = list(second.masked.values())
    assert uniformity(np.sum(stripped[1:], axis=0)) > 1e-8
    total = np.sum(stripped, axis=0)
    assert uniformity(total) < 1e-100
    np.testing.assert_allclose(fixed_point.decode(total), second.after - second.before, atol=1e-7)


def test_an_attack_on_masked_updates_reads_as_chance(monkeypatch):
    def auc(out):
        words = ("model.hidden=[64]", "train.rounds=2", "train.batch_size=300")
        run = Network().train(new_run("secure", *words, out=out))
        view, rounds = observe(run, "server"), []
        for seen in view.rounds:
            length = np.linalg.norm(seen.after - seen.before)
            read = {name: fixed_point.decode(words) for name, words in seen.masked.items()}
            updates = {n: np.float32(u * length / np.linalg.norm(u)) for n, u in read.items()}
            rounds.append(replace(seen, updates=updates))
        trial = draw_trial(truth.load_regions(run), run.recipe.names, 1.0, 0, False)
        attacker = Attacker(
            trial.candidates, trial.population, run.settings.membership, run.settings
        )
        scores = update_regression.attack(replace(view, rounds=tuple(rounds)), attacker).scores
        return roc_auc_score(trial.member, scores)

    assert auc("masked") == pytest.approx(0.5, abs=0.08)
    monkeypatch.setattr(primitives, "pair_masks", lambda *given: np.zeros(given[-1], np.uint64))
    assert auc("without pairwise masks") > 0.6


@given(st.data(), st.lists(st.integers(1, 10**6), min_size=1, max_size=70))
@settings(max_examples=30)
def test_a_weighted_sum_in_range_never_wraps_and_is_exact_to_the_resolution(data, weights):
    within = st.floats(-fixed_point.LIMIT, fixed_point.LIMIT, width=32)
    values = data.draw(arrays(np.float32, (len(weights), 3), elements=within)).astype(float)
    values[:, 0] = fixed_point.LIMIT
    words = [fixed_point.encode(w / sum(weights) * v) for w, v in zip(weights, values, strict=True)]
    np.testing.assert_allclose(
        fixed_point.decode(np.sum(words, axis=0)),
        np.average(values, axis=0, weights=weights),
        atol=len(weights) * (fixed_point.RESOLUTION / 2 + np.spacing(fixed_point.LIMIT)),
        rtol=0,
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.001 * fixed_point.LIMIT])
def test_fixed_point_refuses_what_it_cannot_hold(value):
    with pytest.raises(ValueError, match="wrap"):
        fixed_point.encode(np.array([0.0, value]))


@given(st.binary(min_size=32, max_size=32), st.integers(2, 9), st.permutations(range(9)))
@settings(max_examples=20)
def test_any_threshold_of_shares_gives_the_secret_and_one_fewer_does_not(secret, needed, order):
    shares = primitives.split(secret, needed, 9)
    assert primitives.combine({at: shares[at] for at in order[:needed]}) == secret
    partial = primitives.combine({at: shares[at] for at in order[: needed - 1]})
    assert partial[:16] != secret[:16] and partial[16:] != secret[16:]


def test_every_bit_of_a_seed_changes_its_mask():
    seeds = [(1 << bit).to_bytes(32) for bit in range(256)]
    assert len({primitives.mask(seed, "context", 2).tobytes() for seed in seeds}) == 256
