"""Leakage measured by replaying real runs."""

import numpy as np
import pytest
from scipy.stats import chisquare
from support import small_run, small_settings

from fedpriv.core.errors import FedprivError
from fedpriv.models.model import LocalJob
from fedpriv.privacy.leakage import TOTAL_LEAKAGE, gaussian_belief, leakage_of
from fedpriv.privacy.mechanisms import DpSgd, Mechanism
from fedpriv.privacy.randomness import SeededStream
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import attack
from fedpriv.runs.measures.leakage_replays import without

TINY = ("dataset.rows=700", "train.rounds=2", "train.batch_size=16", "train.learning_rate=0.1")
# One step on all rows with every gradient clipped: a Gaussian mechanism of shift 1 / noise.
ONE_GAUSSIAN = (
    *TINY,
    "train.rounds=1",
    "train.batch_size=1000",
    "mechanism.clip_norm=0.001",
    "mechanism.noise_multiplier=0.5",
    "leakage.trials=400",
)


def observers(out, *words):
    return small_run(out, *TINY, "leakage.trials=120", *words)[1]["leakage"]["observers"]


def test_the_bounds_close_in_on_a_known_gaussian(tmp_path):
    run, summary = small_run(tmp_path / "run", *ONE_GAUSSIAN)
    found, truth = summary["leakage"]["observers"], leakage_of(gaussian_belief(2))
    server = found["server"]
    assert 0.6 * truth < server["lower_bound"] < truth <= server["upper_bound"] < 1.001 * truth
    assert server["estimate"] == pytest.approx(truth, rel=0.15)
    assert 0.75 < server["lower_guessing_accuracy"] < server["upper_guessing_accuracy"] < 0.842
    assert (server["basis"], server["refuted"]) == ("proven", False)
    # The others see the record through more regions' noise. The first region subtracts its own.
    victim = run.recipe.plan(summary["leakage"]["region"])
    variances = [(victim.rows / plan.rows) ** 2 for plan in run.recipe.regions]
    for observer, variance in (("model", sum(variances)), ("region", sum(variances[1:]))):
        truth = leakage_of(gaussian_belief(2 / variance**0.5))
        assert 0.6 * truth < found[observer]["lower_bound"] < truth


def test_missing_noise_refutes_the_guarantee(tmp_path, monkeypatch):
    monkeypatch.setattr(DpSgd, "step_noise", lambda self, size, stream: stream.normal(size) * 1e-5)
    found = observers(tmp_path / "run", *ONE_GAUSSIAN, "leakage.trials=100")
    assert found["server"]["refuted"]


def test_what_each_aggregation_hides(tmp_path):
    plain, secure, ckks = (
        observers(tmp_path / name, "mechanism=none", "train.learning_rate=1", f"aggregation={name}")
        for name in ("plain", "secure", "ckks")
    )
    assert plain["server"]["lower_bound"] > 0.2
    assert 0 < secure["server"]["estimate"] < plain["server"]["estimate"]
    assert plain["region"] == secure["region"]
    assert ckks["region"]["estimate"] == pytest.approx(plain["region"]["estimate"], rel=0.05)
    for found in (plain["server"], secure["server"], ckks["region"], ckks["model"]):
        assert (found["basis"], found["upper_bound"]) == ("trivial", TOTAL_LEAKAGE)
    assert (ckks["server"]["basis"], ckks["server"]["upper_bound"]) == ("assumed", 0)
    for untested in (ckks["server"], plain["model"]):
        assert "skipped" in untested and "lower_bound" not in untested
    records = plain["region"]["records"]
    assert records["exposed"]["estimate"] > records["typical"]["estimate"]


def test_a_saved_run_is_measured_over_all_its_rounds(tmp_path):
    run, summary = small_run(tmp_path / "run", *TINY, "mechanism=none", "federation.fraction=0.5")
    assert "leakage" not in summary
    found = attack(run, run.settings.replace(leakage={"trials": 80, "rounds": 2})).to_dict()[
        "leakage"
    ]
    assert found["observers"]["model"]["estimate"] > 0
    assert 0.1 < found["observers"]["server"]["lower_bound"] <= found["ceiling"] < found["maximum"]


def batches_without(mechanism, seed):
    job = LocalJob(np.zeros(1, np.float32), np.arange(4), mechanism, SeededStream(seed))
    job = without(job, 1)
    drawn = job.mechanism.batches(len(job.members), job.stream)
    return [job.members[batch].tolist() for batch in drawn.split()]


def test_a_shuffle_without_the_record_is_even_and_keeps_the_others_order():
    mechanism, orders = Mechanism(batch_size=4, steps=2, learning_rate=1.0), []
    for seed in range(1800):
        whole = mechanism.batches(4, SeededStream(seed)).split()
        batches = batches_without(mechanism, seed)
        assert batches == [[row for row in batch if row != 1] for batch in whole]
        orders.append(str(batches))
    counts = np.unique(orders, return_counts=True)[1]
    assert len(counts) == 36 and chisquare(counts).pvalue > 0.001


def test_poisson_batches_lose_that_record_alone():
    mechanism = DpSgd(
        batch_size=2, steps=9, learning_rate=1.0, sample_rate=0.5, noise_multiplier=1, clip_norm=1
    )
    whole = mechanism.batches(4, SeededStream(0)).split()
    assert any(1 in batch for batch in whole)
    assert batches_without(mechanism, 0) == [[r for r in batch if r != 1] for batch in whole]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["leakage.trials=5"], "too few"),
        (["leakage.trials=50", "leakage.rounds=9"], "only 3 rounds"),
        (["leakage.trials=1000000"], "memory_mb"),
        (["leakage.confidence=1.0"], "leakage.confidence"),
    ],
)
def test_impossible_settings_are_refused_before_training(tmp_path, words, message):
    with pytest.raises(FedprivError, match=message):
        create_run(small_settings(tmp_path / "run", *words))
    assert not (tmp_path / "run").exists()
