"""What a whole run and a whole sweep claim."""

import re

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, SelfComposedDpEvent
from dp_accounting.rdp import RdpAccountant
from opacus.accountants import PRVAccountant
from support import small_run

from fedpriv.cli.main import main
from fedpriv.core.settings.run import Settings
from fedpriv.jobs.planning import region_plans
from fedpriv.privacy import accounting, mechanisms
from fedpriv.privacy.snapping import snapped_update
from fedpriv.runs.guarantees import composed_epsilon
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store.run import SavedRun

pytestmark = pytest.mark.filterwarnings("ignore:Optimal order")


def prv_epsilon(*regions):
    accountant = PRVAccountant()
    accountant.history = [(r["noise_multiplier"], r["sample_rate"], r["steps"]) for r in regions]
    return accountant.get_epsilon(1e-5)


def test_the_survey_is_learnt_under_noise_and_epsilon_matches_opacus():
    words = ("dataset.rows=null", "model.hidden=[64]", "train.rounds=30")
    _, summary = small_run("run", *words, "mechanism.noise_multiplier=2")
    assert summary["utility"]["accuracy"] >= 0.865
    regions = summary["privacy"]["regions"].values()
    for region in regions:
        assert region["epsilon"] == pytest.approx(prv_epsilon(region), abs=0.02)
    assert summary["privacy"]["epsilon"] == max(region["epsilon"] for region in regions)

    _, summary = small_run("strict", *words, "mechanism.epsilon=0.1")
    assert summary["utility"]["accuracy"] >= 0.85
    assert all(0.099 < r["epsilon"] <= 0.1 for r in summary["privacy"]["regions"].values())


@pytest.mark.parametrize("trainer", ["opacus", "fused"])
def test_the_accounted_rate_and_steps_are_the_samplers(trainer, monkeypatch):
    steps_at_rate, sampler = {}, mechanisms.poisson_batches

    def recording(rows, rate, steps, stream):
        steps_at_rate[rate] = steps_at_rate.get(rate, 0) + steps
        return sampler(rows, rate, steps, stream)

    monkeypatch.setattr(mechanisms, "poisson_batches", recording)
    _, summary = small_run("run", f"trainer={trainer}", "train.local_epochs=2")
    regions = summary["privacy"]["regions"].values()
    assert {region["sample_rate"]: region["steps"] for region in regions} == steps_at_rate


def test_both_trainers_give_one_epsilon_and_one_model():
    (opacus, first), (fused, second) = (
        small_run(name, f"trainer={name}", "mechanism.epsilon=2") for name in ("opacus", "fused")
    )
    assert first["privacy"] == second["privacy"]
    np.testing.assert_allclose(opacus.round(3).model, fused.round(3).model, atol=1e-5)


def test_no_two_regions_rounds_or_jobs_share_noise():
    drowned = ("mechanism=gaussian", "model.hidden=[32]", "train.rounds=2")
    runs = [
        small_run(f"job {n}", *drowned, "mechanism.noise_multiplier=50", word)[0]
        for n, word in enumerate(
            ["seed=0", "seed=1", "mechanism.noise_multiplier=60", "train.learning_rate=0.01"]
        )
    ]
    noises = [noise for run in runs for saved in run.rounds() for noise in saved.updates.values()]
    assert len(noises) == 4 * 2 * 7
    assert abs(np.corrcoef(noises)[np.triu_indices(len(noises), 1)]).max() < 0.1


def test_seeded_noise_is_labelled_and_secure_noise_ignores_the_seed():
    _, seeded = small_run("seeded")
    (first, secure), (second, _) = (small_run(name, "randomness=secure") for name in "ab")
    assert "seeded_noise" in seeded["privacy"]["caveats"]
    assert "seeded_noise" not in secure["privacy"]["caveats"]
    assert abs(first.round(1).model - second.round(1).model).max() > 1e-3
    released = first.round(1).updates["Pacific"]
    np.testing.assert_array_equal(released, snapped_update(released, first.recipe.plan("Pacific")))


def test_no_noise_claims_nothing():
    _, summary = small_run("run", "mechanism=none")
    assert summary["privacy"]["epsilon"] is None
    assert {region["epsilon"] for region in summary["privacy"]["regions"].values()} == {None}


@pytest.mark.usefixtures("undrawn")
def test_a_sweep_states_what_its_runs_spend_together(capsys):
    words = ["dataset.rows=2100", "train.rounds=2", "trainer=fused", "attacks=[]", "out=sweep"]
    assert main(["run", "-m", *words, "mechanism.noise_multiplier=2,4"]) == 0
    sweep = Sweep.open("sweep")
    smallest = [
        each.summary.privacy.regions["West North Central"].to_dict() for each in sweep.finished()
    ]
    spent = sweep.spend().epsilon
    assert spent == pytest.approx(prv_epsilon(*smallest), abs=0.02)
    stated = re.search(r"2\s+noisy\s+runs\s+is\s+ε\s+=\s+([\d.]+)", capsys.readouterr().out)
    assert spent <= float(stated[1]) < 1.01 * spent
    run = SavedRun.open("sweep/0")
    assert composed_epsilon([run, run], 1e-5) == pytest.approx(smallest[0]["epsilon"])


def test_a_record_may_meet_the_worst_simulated_region_of_every_run():
    words = ("dataset=adult", "dataset.skew=1.0", "dataset.regions=3")
    runs = [small_run(f"run {seed}", *words, f"seed={seed}") for seed in (0, 1)]
    worst = [max(s["privacy"]["regions"].values(), key=lambda r: r["epsilon"]) for _, s in runs]
    assert composed_epsilon([run for run, _ in runs], 1e-5) >= prv_epsilon(*worst) - 0.02


@pytest.mark.parametrize(("target", "reached"), [(1e6, False), (2, True)])
def test_an_epsilon_that_is_not_reached_is_said(target, reached, capsys):
    words = ("dataset=adult", "dataset.regions=1", f"mechanism.epsilon={target}")
    privacy = small_run("run", *words)[1]["privacy"]
    assert (privacy["epsilon"] > 0.99 * target) == reached
    assert ("below_target" in privacy["caveats"]) != reached
    assert main(["plan", "--sizes", "500", "--epsilon", str(target)]) == 0
    assert ("that was asked for" in capsys.readouterr().out) != reached


def test_many_regions_of_few_sizes_are_accounted_once_for_each_size(monkeypatch):
    built = []
    monkeypatch.setattr(
        accounting,
        "_Accountant",
        lambda *a, real=accounting._Accountant, **k: built.append(1) or real(*a, **k),
    )
    renyi = []
    monkeypatch.setattr(
        accounting, "_renyi", lambda *a, real=accounting._renyi: renyi.append(1) or real(*a)
    )
    words = ("dataset=adult", "dataset.regions=100", "train.rounds=1", "mechanism.epsilon=1.234")
    run, _ = small_run("run", *words)
    sizes = len({plan.rows for plan in run.recipe.regions})
    assert sizes <= 3 and len(renyi) <= sizes + 1 and len(built) < 30 * sizes


def test_long_accounting_says_so_without_a_terminal(capsys):
    plans = region_plans(Settings(), {str(rows): rows for rows in range(100, 200)})
    assert list(accounting.track_regions(plans, "Accounting")) == plans
    assert "100 different sizes" in capsys.readouterr().err


@pytest.mark.parametrize("rate", [0.002, 0.05, 0.6, 1.0])
@pytest.mark.parametrize("noise", [0.6, 2.0, 40.0])
def test_the_search_finds_the_best_renyi_order(rate, noise):
    event = SelfComposedDpEvent(PoissonSampledDpEvent(rate, GaussianDpEvent(noise)), 200)
    every = RdpAccountant(accounting._RDP_ORDERS).compose(event).get_epsilon_and_optimal_order(1e-5)
    found = accounting.guarantee(event, 1e-5)
    assert (found.epsilon_rdp, found.rdp_order) == pytest.approx(every)
