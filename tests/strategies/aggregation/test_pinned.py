"""Shared noise in a simulation: the opened sum, absent offices, resuming, and what is refused."""

import json
import shlex
from itertools import pairwise

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from scipy.stats import kstest
from strategies.aggregation.network import Network
from support import releases, small_run, small_settings

from fedpriv.cli.config import settings_from
from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.core.settings.overrides import overrides, with_values
from fedpriv.core.settings.run import Resources
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import SecureStream, discrete_gaussian
from fedpriv.queries.updates import TrainingQuery
from fedpriv.runs.create import create_run
from fedpriv.runs.guarantees import privacy
from fedpriv.runs.lifecycle import complete
from fedpriv.store import truth
from fedpriv.store.older import require_counts
from fedpriv.store.region_files import load_update
from fedpriv.store.rounds import SavedRound
from fedpriv.store.run import SavedRun
from fedpriv.strategies.messages import Request

pytestmark = pytest.mark.filterwarnings("ignore:Optimal order", "ignore:divide by zero")

SHARED = ("mechanism=distributed", "train.rounds=6")


def new_run(*words, out="run"):
    return create_run(small_settings(out, *SHARED, *words))


def dropping(attempts_of):
    """Each named region drops out of these (round, attempt), once its answer has been computed."""

    def lose(call):
        now = call.round, Request.read(call.message.content).attempt
        if now in attempts_of.get(call.region, ()) and "model" in call.message.content:
            raise ConnectionError

    return Network(after=lose)


def opened_noise(run):
    """What the opened sums hold beyond the clipped gradients, in clip norms."""
    model, plan, found = model_for(run.recipe.architecture), run.recipe.regions[0], []
    for before, saved in pairwise(run.rounds()):
        rows = [truth.load_region(run, name).train for name in saved.weights]
        exact = sum(model.clipped_gradient_sum(before.model, r, plan.clip_norm) for r in rows)
        total = -saved.mean * sum(map(len, rows)) / plan.learning_rate
        found.append((total - exact) / plan.clip_norm)
    return np.concatenate(found)


@pytest.mark.parametrize(
    ("absent", "colluders"), [((), 1), (("Pacific", "Mountain"), 1), (("Pacific", "Mountain"), 4)]
)
def test_the_opened_sum_has_the_accounted_noise_once_the_colluders_shares_are_out(
    absent, colluders
):
    words = (
        "mechanism.noise_multiplier=3",
        f"mechanism.colluders={colluders}",
        "model.hidden=[64]",
    )
    run = Network(absent=absent).train(new_run(*words))
    present, noise = 7 - len(absent), opened_noise(run)
    assert all(len(saved.weights) == present for saved in run.rounds()[1:])
    assert noise.var() * (present - colluders) / present == pytest.approx(9, rel=0.025)
    assert abs(noise.mean()) < 0.03 * noise.std()


@pytest.mark.os_noise
def test_the_exact_sampler_gives_the_same_sum_and_never_repeats():
    words = ("mechanism.noise_multiplier=3", "randomness=secure", "train.rounds=4")
    runs = [Network().train(new_run(*words, out=out)) for out in "ab"]
    first, second = map(opened_noise, runs)
    assert kstest(first / (3 * (7 / 6) ** 0.5), "norm").pvalue > 1e-6
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.12


@pytest.mark.os_noise
def test_secure_draws_are_discrete_gaussian_and_not_rounded_normal():
    draws, support = discrete_gaussian(SecureStream(), 20_000, 0.5), np.arange(-9, 10)
    expected = 1 / np.exp(-(support**2) / 0.5).sum()  # 0.787; rounding would give 0.683
    assert np.mean(draws == 0) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("model", ["dense", "wide_deep"])
def test_a_secure_share_is_the_exact_sum_of_what_each_row_gives_alone(model):
    run = Network().train(new_run(f"model={model}"))
    plan = run.recipe.regions[0].replace(noise_multiplier=0.0)
    query, rows = (
        TrainingQuery(architecture=run.recipe.architecture, plan=plan),
        truth.load_regions(run)[0].train,
    )

    def answer(which):
        return query.answer(run.round(5).model, rows.take(which), SecureStream(), Resources())

    alone = np.array([answer(slice(at, at + 1)) for at in range(40)])
    assert 0.9 < np.linalg.norm(alone, axis=1).max() / query.sensitivity <= 1
    assert np.abs(answer(slice(40)) - alone.sum(axis=0)).max() <= 41 / 2  # the grid's rounding


@pytest.mark.parametrize("model", ["dense", "additive"])
def test_a_second_accountant_confirms_both_figures(model):
    hidden = "model.hidden=null"
    _, summary = small_run("run", *SHARED, f"model={model}", hidden, "mechanism.epsilon=1")
    stated = summary["privacy"]
    region = next(iter(stated["regions"].values()))
    assert region["steps"] + region.get("counting_rounds", 0) == 6
    assert ("counting_noise_multiplier" in region) == (model == "additive")
    for key, share in (("epsilon", 1), ("epsilon_without_aggregation", 6**-0.5)):
        accountant = PRVAccountant()
        accountant.history = [(share * region["noise_multiplier"], 1.0, region["steps"])]
        if model == "additive":
            accountant.history += [(share * region["counting_noise_multiplier"], 1.0, 1)]
        assert stated[key] == pytest.approx(accountant.get_epsilon(1e-5, eps_error=1e-3), abs=0.01)
    assert 0.995 < stated["epsilon"] <= 1 and stated["colluders"] == 1


def test_a_round_with_a_drop_out_is_asked_again_and_every_attempt_is_counted(capsys):
    run = dropping({"Pacific": [(2, 0), (2, 1)]}).train(new_run("mechanism.epsilon=1"))
    assert [len(saved.weights) for saved in run.rounds()[1:]] == [7, 6, 6, 6, 6, 6]
    assert "An attempt at round 2 is void" in capsys.readouterr().err
    spent, accountant = privacy(run).regions, PRVAccountant()
    assert spent["Pacific"].rounds == 3 and spent["Mountain"].rounds == 8
    accountant.history = [(spent["Mountain"].noise_multiplier, 1.0, 8)]
    assert spent["Mountain"].epsilon == pytest.approx(accountant.get_epsilon(1e-5), abs=0.02)
    complete(run)
    attacks = "attacks=[lira,update_cosine,update_regression,canary]"
    assert main(["attack", "run", attacks, "canary.count=256", "membership.shadows=4"]) == 0


def test_a_region_that_comes_back_takes_part_again():
    run = dropping({"Pacific": [(2, 0)]}).train(new_run())
    assert [len(saved.weights) for saved in run.rounds()[1:]] == [7] * 6


def test_three_void_attempts_in_a_row_stop_the_run():
    network = dropping({"Pacific": [(1, 0)], "Mountain": [(1, 1)], "Northeast": [(1, 2)]})
    with pytest.raises(RunStopped, match="3 attempts in a row"):
        network.train(new_run())


def stopped_in_round(number, *words):
    def crash(call):
        if (call.round, call.region) == (number, "Pacific") and "model" in call.message.content:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Network(after=crash).train(new_run(*words))
    return SavedRun.open("run")


@pytest.mark.parametrize("model", ["dense", "wide_deep"])
def test_resuming_keeps_the_momentum_and_the_average(model):
    words = (f"model={model}", "train.rounds=20", "mechanism.epsilon=8")
    unbroken = Network().train(new_run(*words, out="unbroken"))
    assert unbroken.recipe.server.momentum > 0 and unbroken.recipe.server.averaged > 2
    complete(run := stopped_in_round(20, *words))
    np.testing.assert_array_equal(run.round(20).model, unbroken.round(20).model)
    assert privacy(run).epsilon <= 8


@pytest.mark.parametrize("number", [1, 3])
def test_a_killed_round_is_finished_with_the_answers_that_were_given(number):
    words = ("model=additive", "model.hidden=null", "randomness=secure", "train.rounds=3")
    run = stopped_in_round(number, *words, "mechanism.epsilon=8")
    given = load_update(run, "Pacific", number)
    Network().train(run)
    np.testing.assert_array_equal(load_update(run, "Pacific", number), given)
    assert run.void_rounds() == [] and set(releases(run).values()) == {3}
    assert privacy(run).epsilon <= 8
    assert json.loads((run.path / "requests.json").read_text())["format"] >= 3
    targets = np.concatenate([region.train.y for region in truth.load_regions(run)])
    architecture = run.recipe.architecture
    shares = run.round(3).model[architecture.trained :][architecture.binning.target_span]
    np.testing.assert_allclose(shares, np.bincount(targets) / len(targets), atol=0.05)
    require_counts(run)


@pytest.mark.parametrize("deleted", [1, 2])
def test_deleted_rounds_are_counted_twice_if_they_are_answered_anew(deleted):
    run = Network().train(new_run("randomness=secure", "mechanism.epsilon=8"))
    last = run.round(6).model
    for number in range(7 - deleted, 7):
        (run.path / f"rounds/{number:04d}.safetensors").unlink()
    Network().train(run)
    if deleted == 1:
        np.testing.assert_array_equal(run.round(6).model, last)
    assert set(releases(run).values()) == {6 if deleted == 1 else 8}


def test_a_stored_run_whose_counting_round_was_void_is_recognised_and_goes_no_further():
    run = stopped_in_round(1, "model=wide_deep")
    run.save_round(SavedRound(1, run.round(0).model))
    assert run.void_rounds() == [1]
    for step in (lambda: require_counts(run), lambda: Network().train(run)):
        with pytest.raises(FedprivError, match="even counts"):
            step()


def test_regions_asked_in_turns_share_one_noise_that_suits_the_busiest():
    _, summary = small_run("run", *SHARED, "federation.fraction=0.6", "mechanism.epsilon=1")
    regions = summary["privacy"]["regions"].values()
    assert len({region["noise_multiplier"] for region in regions}) == 1
    assert len({region["rounds"] for region in regions}) > 1
    assert 0.995 < summary["privacy"]["epsilon"] <= 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("aggregation=plain", "show the server each share"),
        ("aggregation=ckks", "any key holder"),
        ("aggregation=secure", "lies about drop-outs"),
        ("train.local_steps=2", "one step on all"),
        ("train.local_epochs=2", "one step on all"),
        ("train.batch_size=32", "one step on all"),
        ("mechanism.colluders=0", "Use 1 or more"),
        ("mechanism.colluders=7", "Use 1 to 6"),
        ("mechanism.colluders=4 federation.quorum=4", "quorum to 5"),
        ("mechanism.share=0.5", "only a part of its noise"),
        ("mechanism.noise_multiplier=[1,2]", "share one noise"),
        ("dataset=adult dataset.regions=2", "at least 3 regions"),
        ("mechanism=dp_sgd mechanism.colluders=2", "would do nothing"),
        ("mechanism=none aggregation=pinned federation.quorum=5", "sums all regions"),
        ("model=wide_deep mechanism=gaussian", "whole sums"),
        ("model=wide_deep mechanism=dp_sgd aggregation=ckks", "reads the sums"),
        ("model=wide_deep train.rounds=1", "first round on counting"),
        ("model=additive", "no hidden layer"),
    ],
)
def test_what_cannot_be_protected_is_refused_before_anything_is_written(words, message, tmp_path):
    with pytest.raises(FedprivError, match=message):
        new_run(*words.split())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("more", [{}, {"train.rounds": 30}, {"model": "wide_deep"}])
def test_python_brings_the_same_defaults_and_the_repeat_command_keeps_them(more):
    settings = with_values({}, {"mechanism": "distributed", **more})
    assert settings.aggregation.name == "pinned"
    assert settings.train.rounds == more.get("train.rounds")
    assert settings_from(overrides(settings)) == settings


@pytest.mark.parametrize("model", ["dense", "auto"])
def test_a_run_with_the_planned_noise_has_the_planned_figures(model, capsys):
    words = ["--sizes", "490,490,490", "--epsilon", "0.7", "--json", f"model={model}"]
    assert main(["plan", *words, "mechanism=distributed", "dataset=adult"]) == 0
    plan = json.loads(capsys.readouterr().out)
    more = ["dataset.rows=2100", "dataset.regions=3", "attacks=[]", "out=run"]
    assert main([*shlex.split(plan["command"])[1:], *more]) == 0
    assert "If that fails, a region has only its own" in " ".join(capsys.readouterr().out.split())
    found = privacy(SavedRun.open("run"))
    assert found.epsilon == pytest.approx(0.7, rel=2e-3)
    assert found.epsilon_without_aggregation == pytest.approx(plan["epsilon_without_aggregation"])


@pytest.mark.usefixtures("undrawn")
def test_a_sweep_and_its_selection_show_both_figures(capsys):
    sweep = ["-m", "mechanism=dp_sgd,distributed", "mechanism.epsilon=1", "train.rounds=2"]
    assert main(["run", *sweep, "dataset.rows=2100", "trainer=fused", "attacks=[]", "out=s"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "unmasked" in shown and "If the aggregation of shared noise fails" in shown
    assert main(["select", "s", "--epsilon", "1"]) == 0
    assert "If the aggregation of shared noise fails" in " ".join(capsys.readouterr().out.split())
