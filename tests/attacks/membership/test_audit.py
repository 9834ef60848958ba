import itertools
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta
from support import small_run

from fedpriv.attacks.audit.canaries import canaries_for
from fedpriv.attacks.audit.score import Outcome, epsilon_bound, gaussian_epsilon_bound, verdict
from fedpriv.core import kernels
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.settings.run import Settings
from fedpriv.jobs.fedavg import training_event
from fedpriv.models.dense import reference, stacked
from fedpriv.models.local import local_updates
from fedpriv.models.model import LocalJob
from fedpriv.privacy import mechanisms
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.batches import poisson_batches
from fedpriv.privacy.mechanisms import Distributed, DpSgd, GaussianUpdate
from fedpriv.privacy.randomness import SeededStream
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.queries import updates
from fedpriv.runs.lifecycle import attack
from fedpriv.runs.measures.audit import audit

ROUNDS = 6
PLAN = RegionPlan(
    name="North",
    rows=256,
    batch_size=64,
    steps=4,
    learning_rate=0.1,
    mechanism="dp_sgd",
    noise_multiplier=3.0,
    clip_norm=1.0,
)
WHOLE_UPDATE = PLAN.replace(mechanism="gaussian", noise_multiplier=12.0, clip_norm=0.05)
REAL_NOISE = DpSgd.step_noise


def audited(plan=PLAN, trainer="fused", count=8192, **more):
    return audit(plan, ROUNDS, Settings(trainer=trainer, canary={"count": count}, **more)).to_dict()


@pytest.mark.parametrize(
    ("tally", "delta", "general", "gaussian"),
    [
        (Outcome(100, 100, 75), 0, 0.7022, None),
        (Outcome(1000, 100, 75), 1e-4, 0.6730, 0.8417),
        (Outcome(1000, 100, 90), 1e-5, 1.6261, 2.456),
        (Outcome(100_000, 1510, 1439), 1e-5, 2.6759, 3.3091),
    ],
)
def test_bounds_match_the_reference_values(tally, delta, general, gaussian):
    assert epsilon_bound(tally, delta, 0.05) == pytest.approx(general, abs=2e-4)
    if gaussian:
        assert gaussian_epsilon_bound(tally, delta, 0.05) == pytest.approx(gaussian, abs=2e-3)


@settings(max_examples=30)
@given(st.integers(1, 300), st.floats(0, 1))
def test_without_delta_the_bound_is_the_log_odds_of_clopper_and_pearson(guesses, share):
    right = round(share * guesses)
    low = beta.ppf(0.05, right, guesses - right + 1) if right else 1e-9
    expected = max(0.0, np.log(low / (1 - low)))
    assert epsilon_bound(Outcome(300, guesses, right), 0, 0.05) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("trainer", ["fused", "opacus"])
@pytest.mark.parametrize("plan", [PLAN.replace(batch_size=256), WHOLE_UPDATE])
@pytest.mark.parametrize(("rate", "clip"), [(0.001, 0.01), (2.0, 20.0)])
def test_a_canary_moves_its_own_reading_by_the_full_sensitivity(plan, trainer, rate, clip):
    plan = plan.replace(noise_multiplier=0.0, learning_rate=rate, clip_norm=clip)
    canaries = canaries_for(plan, 256)
    coins = np.arange(len(canaries.rows)) % 3 == 0
    for included in (coins, ~coins):
        job = LocalJob(
            canaries.model, canaries.members(included), canaries.mechanism, SeededStream()
        )
        (update,) = local_updates(canaries.query.architecture, canaries.table, [job], trainer)
        shown, spare = canaries.readout(update)
        np.testing.assert_allclose(shown / canaries.mechanism.steps, included, atol=2e-3)
        assert not spare.any()


@pytest.mark.parametrize(
    ("plan", "trainer"),
    [
        (PLAN, "fused"),
        (PLAN, "opacus"),
        (PLAN.replace(rows_per_person=2, share=0.1), "fused"),
        (WHOLE_UPDATE, "fused"),
    ],
)
def test_a_sound_mechanism_passes_and_the_audit_has_teeth(plan, trainer):
    result = audited(plan, trainer, count=2048 if plan is WHOLE_UPDATE else 8192)
    assert not result["refuted"] and result["noise_as_claimed"]
    assert 0.1 < result["epsilon_lower_bound"] / result["claimed_epsilon"] < 1
    assert 0.4 < result["epsilon_lower_bound_gaussian"] / result["claimed_epsilon"] < 1


def noise_kept_for_the_round(self, size, stream):
    return vars(stream).setdefault("kept", REAL_NOISE(self, size, stream))


def scaled_noise(factor):
    return lambda self, size, stream: REAL_NOISE(self, size, stream) * np.float32(factor)


FAULTS = {
    "no noise": ("step_noise", scaled_noise(0)),
    "noise divided by the batch size": ("step_noise", scaled_noise(1 / PLAN.batch_size)),
    "a third of the noise": ("step_noise", scaled_noise(1 / 3)),
    "no clipping": ("record_clip", property(lambda self: 1e30)),
    "one noise for ever": ("step_noise", lambda self, n, _: REAL_NOISE(self, n, SeededStream(1))),
    "one noise for each round": ("step_noise", noise_kept_for_the_round),
    "thrice the sampling rate": (
        "batches",
        lambda self, rows, stream: poisson_batches(rows, 3 * self.sample_rate, self.steps, stream),
    ),
}


@pytest.mark.parametrize("trainer", ["fused", "opacus"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_refuted(monkeypatch, fault, trainer):
    monkeypatch.setattr(DpSgd, *FAULTS[fault])
    result = audited(trainer=trainer)
    assert result["refuted"]
    if fault not in ("a third of the noise", "thrice the sampling rate"):
        assert result["epsilon_lower_bound"] > result["claimed_epsilon"]


def test_the_audit_runs_on_the_trainer_of_the_run(monkeypatch):
    monkeypatch.setattr(kernels, "available", False)  # a fault can be planted in torch's step
    monkeypatch.setattr(stacked, "_clip_factors", lambda inputs, *_: inputs[0][:, 0] * 0 + 1)
    assert audited(trainer="fused")["refuted"]
    assert not audited(trainer="opacus")["refuted"]


def test_noise_that_a_trainer_draws_once_for_all_steps_is_caught(monkeypatch):
    honest = reference.train_module

    def hoisting(*given):
        job = given[-1]
        noise = job.mechanism.step_noise(len(job.model), job.stream)
        with mock.patch.object(type(job.mechanism), "step_noise", return_value=noise):
            return honest(*given)

    monkeypatch.setattr(reference, "train_module", hoisting)
    result = audited(trainer="opacus")
    assert not result["noise_as_claimed"]
    assert result["noise_ratio"] == pytest.approx(PLAN.steps**0.5, rel=0.15)


def test_an_update_that_is_not_clipped_is_refuted(monkeypatch):
    def release(self, update, stream):
        return update + stream.normal(len(update)) * self.noise_multiplier * self.clip_norm

    monkeypatch.setattr(GaussianUpdate, "release", release)
    assert audited(WHOLE_UPDATE, count=256)["refuted"]


def test_false_alarms_stay_within_the_confidence_where_the_claim_is_exactly_met():
    plan = PLAN.replace(batch_size=PLAN.rows, steps=1, noise_multiplier=1.0)
    event, generator = training_event(plan, 1), np.random.default_rng(0)
    claimed, curve = epsilon(event, 1e-5), Tradeoff.of(event)
    alarms = 0
    for _ in range(100):
        included = generator.random(400) < 0.5
        found = verdict(included - 0.5 + generator.normal(size=400), included, 1e-5)
        alarms += found.refutes(claimed, curve)
    assert alarms <= 5


@pytest.mark.drill
def test_false_alarms_of_the_whole_audit_over_many_seeds():
    results = [audited(count=4096, seed=seed) for seed in range(200)]
    assert sum(each["refuted"] or not each["noise_as_claimed"] for each in results) <= 10


def test_a_failed_audit_is_saved_then_raised_and_leaves_the_model_alone(tmp_path, monkeypatch):
    run, _ = small_run(tmp_path / "run", "mechanism.epsilon=1")
    kept = {file: file.read_bytes() for file in run.path.rglob("*.safetensors")}
    asked = run.settings.replace(attacks=["canary"], canary={"count": 1024})
    passed = attack(run, asked).to_dict()
    assert passed["attacks"]["canary"]["claimed_epsilon"] == passed["privacy"]["epsilon"]
    monkeypatch.setattr(DpSgd, *FAULTS["no noise"])
    with pytest.raises(FedprivError, match="refutes the claimed ε"):
        attack(run, asked)
    assert json.loads((run.path / "summary.json").read_text())["attacks"]["canary"]["refuted"]
    assert kept == {file: file.read_bytes() for file in run.path.rglob("*.safetensors")}


def test_an_unknown_region_is_refused_before_training(tmp_path):
    with pytest.raises(FedprivError, match="no such region"):
        small_run(tmp_path / "run", "attacks=[canary]", "canary.region=Atlantis")
    assert not (tmp_path / "run").exists()


SHARED = PLAN.replace(
    mechanism="distributed", batch_size=256, steps=1, noise_multiplier=6.0, summed=7, colluders=1
)
COUNTED = SHARED.replace(counting_noise_ratio=1.5)
MODELS = {"dense": SHARED, "additive": COUNTED, "wide_deep": COUNTED}


def audited_sum(model):
    return audit(MODELS[model], ROUNDS, Settings(), model)


@pytest.mark.parametrize("model", MODELS)
def test_the_opened_sum_passes_its_audit_and_the_audit_has_teeth(model):
    found = audited_sum(model)
    assert not found.refuted and found.noise_ratio == pytest.approx(1, abs=0.04)
    assert 0.25 * found.claimed_epsilon < found.epsilon_lower_bound_gaussian < found.claimed_epsilon


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("fault", ["a share left out", "shares for too many", "no clip"])
def test_the_audit_refutes_a_planted_fault_of_shared_noise(model, fault, monkeypatch):
    draw, turns = mechanisms.discrete_gaussian, itertools.cycle(range(6))
    if fault == "a share left out":
        monkeypatch.setattr(
            mechanisms, "discrete_gaussian", lambda *a: draw(*a) * (next(turns) > 0)
        )
    elif fault == "shares for too many":
        monkeypatch.setattr(RegionPlan, "honest", property(lambda plan: plan.summed))
        monkeypatch.setattr(updates, "mechanism_for", mechanisms.mechanism_for.__wrapped__)
    else:
        monkeypatch.setattr(Distributed, "record_clip", None)
    try:
        assert audited_sum(model).refuted
    finally:
        mechanisms.mechanism_for.cache_clear()


@pytest.mark.parametrize("plan", [COUNTED, PLAN.replace(counting_noise_ratio=1.5)])
def test_the_audit_refutes_a_counting_round_without_its_noise(plan, monkeypatch):
    settings = Settings(canary={"count": 1024})
    assert not audit(plan, ROUNDS, settings, "additive").refuted
    scale = Distributed.share_scale

    def trains(mechanism):
        return mechanism.clip_norm == plan.clip_norm

    monkeypatch.setattr(Distributed, "share_scale", lambda m, size: scale(m, size) * trains(m))
    monkeypatch.setattr(DpSgd, "step_noise", lambda m, *a: REAL_NOISE(m, *a) * trains(m))
    found = audit(plan, ROUNDS, settings, "additive")
    assert found.refuted and not found.noise_as_claimed


def test_the_audit_measures_the_exact_sampler_where_a_run_uses_it(monkeypatch):
    settings, draw = (
        Settings(canary={"count": 256}, randomness="secure"),
        mechanisms.discrete_gaussian,
    )

    def weak_when_exact(stream, count, scale):
        factor = 1 if isinstance(stream, SeededStream) else 0.8
        return draw(SeededStream(*stream.uniform(1).astype(str)), count, factor * scale)

    monkeypatch.setattr(mechanisms, "discrete_gaussian", weak_when_exact)
    assert audit(SHARED, 2, settings.replace(randomness="seeded")).noise_as_claimed
    assert audit(SHARED, 2, settings).noise_ratio == pytest.approx(0.8, abs=0.04)
