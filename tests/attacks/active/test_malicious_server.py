"""A malicious server's attacks, against closed forms, planted faults and the real protocol."""

import math

import grimp
import numpy as np
import pytest
from scipy.special import ndtr
from support import small_run, small_settings

from fedpriv.app import engines
from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.interface import require_readable
from fedpriv.attacks.active.layers import layer_for
from fedpriv.attacks.audit.score import best_threshold, lower_bounds
from fedpriv.core.recipe import Architecture
from fedpriv.jobs.fedavg import FedAvg
from fedpriv.jobs.training import Training
from fedpriv.models.dense.network import layers
from fedpriv.privacy.mechanisms import Distributed, DpSgd
from fedpriv.privacy.tolerance import Tolerance
from fedpriv.report.run.verdict import verdict_of
from fedpriv.runs.create import create_run
from fedpriv.runs.measures.audit import measure_audit, tightened
from fedpriv.runs.measures.malicious_server.membership import measure_trap_membership
from fedpriv.runs.measures.malicious_server.reconstruction import occurs_in
from fedpriv.runs.measures.malicious_server.replays import access_to
from fedpriv.runs.results import Summary
from fedpriv.runs.sweeps.select import Question, decide
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store import truth
from fedpriv.store.observers import observe

TRAP, WIDE, LITTLE = "attacks=[trap_membership]", "model.hidden=[64]", "membership.effort=0.05"


def attacked(folder, *words):
    run, summary = small_run(folder, "baselines=false", *words)
    return run, summary["attacks"], Summary.from_dict(summary)


def test_these_attacks_cannot_import_the_truth():
    graph = grimp.build_graph("fedpriv", cache_dir=None)
    for forbidden in ("fedpriv.store", "fedpriv.runs"):
        assert not graph.chain_exists("fedpriv.attacks.active", forbidden, as_packages=True)


@pytest.mark.parametrize(
    "words",
    [
        ("mechanism=none",),
        ("mechanism=none", "model.hidden=[16,8]"),
        ("mechanism=sparse", WIDE),
        ("mechanism=none", "model=additive", "model.hidden=null"),
        ("mechanism=distributed", "mechanism.noise_multiplier=0", "model=wide_deep"),
    ],
    ids=" ".join,
)
def test_without_noise_a_trap_names_every_member(tmp_path, words):
    found = attacked(tmp_path / "run", TRAP, LITTLE, *words)[1]["trap_membership"]
    assert found["observer"] == "malicious_server"
    assert found["ties"]["auc_without_twins"] >= 0.99
    assert abs(found["controls"]["shuffled"]["auc"] - 0.5) < 0.2
    assert found["controls"]["known_leak"]["found"]


def test_under_shared_noise_a_trap_reaches_the_gaussian_auc(tmp_path):
    words = ("mechanism=distributed", "mechanism.noise_multiplier=1.5", "dataset.rows=7000")
    _, attacks, summary = attacked(tmp_path / "run", TRAP, WIDE, *words)
    found, best = attacks["trap_membership"], ndtr(math.sqrt(3) / 1.5 / math.sqrt(2))
    assert found["auc"] == pytest.approx(best, abs=0.025)
    verdict = verdict_of(summary, summary.strongest["malicious_server"].result.bound)
    assert any("the proven limit" in remark for remark in verdict.remarks)
    assert "trap_membership" in verdict.exposures[-1].measured[0]


def test_a_trap_refutes_a_mechanism_with_too_little_noise(tmp_path, monkeypatch):
    run = small_run(tmp_path / "run", WIDE, "mechanism.noise_multiplier=4")[0]
    (sound,) = measure_trap_membership(run, run.settings)
    real = DpSgd.step_noise
    monkeypatch.setattr(DpSgd, "step_noise", lambda *given: real(*given) / np.float32(4))
    (broken,) = measure_trap_membership(run, run.settings)
    assert not sound.refuted
    assert broken.refuted


def test_a_replay_answers_as_a_node_does_through_flower(tmp_path):
    words = ("mechanism=none", "train.rounds=1", "train.batch_size=4000")
    run = create_run(small_settings(tmp_path / "run", *words))
    regions, schema = truth.load_regions(run), run.manifest.table_schema
    name, rows = regions[0].name, regions[0].train.take(slice(8))
    access = access_to(run.recipe, schema, regions, run.settings, 0)
    layer = layer_for(access)
    units = np.column_stack([layer.matching(rows.x, 1), np.ones(8)])
    architecture, model = layer.model(layer.against(run.recipe.plan(name), units, rows.y, 1))
    server = FedAvg()
    server.model_to_send = lambda number, region, honest: model
    engines.complete_here(run, Training(run.recipe, "fused", server, run.round(0)))
    real = observe(run, "server").rounds[0].updates[name]
    replayed = access.ask(name, architecture, model, 1)
    assert layers(architecture, real)[0][1].all()
    np.testing.assert_allclose(replayed, real, atol=1e-5)


def test_rows_come_back_whole_without_noise_and_not_with_it(tmp_path):
    words = ("attacks=[trap_reconstruction]", WIDE, "train.rounds=10")
    _, attacks, summary = attacked(tmp_path / "open", *words, "mechanism=none")
    bare = attacks["trap_reconstruction"]
    assert bare["sure_right"] >= max(500, 0.95 * bare["sure_rows"])
    assert bare["chance_share"] < 0.01
    assert bare["hidden_column"]["member_accuracy"] > 0.9
    assert "whole records" in verdict_of(summary, None).remarks[0]
    _, attacks, summary = attacked(tmp_path / "noisy", *words, "mechanism.epsilon=1")
    assert attacks["trap_reconstruction"]["control_rows"] > 50
    assert attacks["trap_reconstruction"]["sure_rows"] == 0
    assert not summary.first("trap_reconstruction").leak


def test_a_row_with_another_class_or_number_is_not_right():
    rows = np.array([[1, 0.5, 0], [0, 0.25, 1]])
    assert occurs_in(rows, rows[::-1]).all()
    assert not occurs_in(rows + np.array([0, 0, 1]), rows).any()
    assert not occurs_in(rows + np.array([0, 1e-3, 0]), rows).any()


@pytest.mark.parametrize(
    ("word", "stopped", "worked"),
    [
        ("aggregation=secure", ["models", "learning_rates", "steps"], []),
        ("aggregation=pinned", ["models", "learning_rates", "steps"], []),
        ("aggregation=ckks", ["learning_rates", "steps"], []),
        ("mechanism=distributed", ["models", "learning_rates"], []),
    ],
)
def test_which_tricks_the_protocol_stops(tmp_path, word, stopped, worked):
    words = ("attacks=[inconsistency]", "train.rounds=1", "dataset.rows=700")
    run, attacks, _ = attacked(tmp_path / "run", *words, word)
    attempts = attacks["inconsistency"]["attempts"]
    assert [each["trick"] for each in attempts if each["stopped"]] == stopped
    assert [each["trick"] for each in attempts if each["singled_out"]] == worked
    assert (attacks["inconsistency"]["honest"] or 0) < 0.5
    assert not list((run.path / "private").glob("tmp*"))


def test_dead_models_work_where_masks_do_not_depend_on_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr("fedpriv.strategies.aggregation.pinned.client.context_of", lambda *_: "")
    words = ("attacks=[inconsistency]", "aggregation=pinned", "mechanism=none")
    found = attacked(tmp_path / "run", *words, "train.rounds=1")[1]["inconsistency"]
    assert found["attempts"][0]["stopped"] is None
    assert found["attempts"][0]["part"] > 3 * found["honest"]


@pytest.mark.parametrize("word", ["mechanism=gaussian", "aggregation=ckks", "model.hidden=[]"])
def test_what_no_trap_can_handle_is_not_tested(tmp_path, word):
    both = "attacks=[trap_membership,trap_reconstruction]"
    _, attacks, summary = attacked(tmp_path / "run", both, "train.rounds=1", word)
    assert all(each["skipped"] for each in attacks.values())
    row = verdict_of(summary, None).exposures[-1]
    assert not row.measured
    assert any(attacks["trap_membership"]["skipped"] in each for each in row.untested)


def test_an_unknown_kind_of_model_is_not_tested(tmp_path, monkeypatch):
    recipe = small_run(tmp_path / "run", "train.rounds=1")[0].recipe
    monkeypatch.setattr(Architecture, "kind", "unknown")
    with pytest.raises(CannotAttack, match="kind of model"):
        require_readable(recipe)


def test_select_counts_a_malicious_server_where_it_is_named_or_was_tried(tmp_path):
    honest = "loss,update_cosine"
    jobs = [
        ["mechanism=none", f"attacks=[{each}]"] for each in (honest, f"{honest},trap_membership")
    ]

    def qualifies(at, observer=None):
        sweep = Sweep.open(tmp_path / str(at))
        question = Question(budget=Tolerance(auc=0.9), observer=observer, measured=True)
        return decide(sweep, question).chosen is not None

    for at, job in enumerate(jobs):
        Sweep.create(tmp_path / str(at), None, "fedpriv run -m", [job])
        small_run(tmp_path / str(at) / "0", *job, LITTLE, "baselines=false")
    assert [qualifies(0), qualifies(0, "malicious_server")] == [True, False]
    assert [qualifies(1, "server"), qualifies(1)] == [True, False]


def test_repeated_trials_stay_below_the_truth_even_if_a_trial_s_canaries_agree():
    generator, true_epsilon, too_high = np.random.default_rng(0), 1.0, 0
    for _ in range(200):  # randomised response, with one answer for all 50 canaries of a side
        hits, alarms = (generator.random((2, 300)) < np.array([[0.2 * math.e], [0.2]])) * 50
        counts = np.column_stack([hits, np.full(300, 50), alarms, np.full(300, 50)])
        too_high += (least := lower_bounds(counts, 1e-9)[0]) > true_epsilon
        assert least > 0.2
    assert too_high <= 10
    assert best_threshold(1.0, 10**7, 1e-5) > best_threshold(1.0, 10**4, 1e-5)


def test_repeated_trials_refute_a_sum_that_one_record_moves_too_far(tmp_path, monkeypatch):
    words = ("mechanism=distributed", "mechanism.epsilon=4", "canary.count=256", "canary.trials=60")
    run = small_run(tmp_path / "run", *words)[0]
    (sound,) = measure_audit(run, run.settings)
    assert sound.trials == 60
    assert 2 < sound.epsilon_lower_bound < 4
    real = Distributed.on_grid
    monkeypatch.setattr(Distributed, "on_grid", lambda own, total, rng: real(own, 2 * total, rng))
    assert tightened(sound, run.recipe.regions[0], 3, 60, run.settings).refuted


@pytest.mark.drill
def test_the_audit_of_shared_noise_proves_three_of_four(tmp_path):
    words = ("attacks=[canary]", "mechanism=distributed", "mechanism.epsilon=4")
    assert 3 <= attacked(tmp_path / "run", *words)[1]["canary"]["epsilon_lower_bound"] <= 4
