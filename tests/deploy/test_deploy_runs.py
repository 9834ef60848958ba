"""Whole deployed runs, with real kits and ledgers, over a Grid in this process."""

import itertools
import json
import re
import shutil

import numpy as np
import pytest
from deploy.federations import BUDGET, UNLIMITED, LoopbackFederation, edit, settings, staff
from flwr.app import ConfigRecord, Error, Message, RecordDict

from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.deploy.coordinator import preflight, superlink
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import complete, finish
from fedpriv.store import truth
from fedpriv.store.ledger import budget_after
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun
from fedpriv.strategies.messages import FAILED, HELLO, Request, vector_record

NOISY = "mechanism.epsilon=1"


@pytest.fixture
def three(tmp_path):
    return LoopbackFederation.create(tmp_path)


def test_a_node_that_signs_in_and_out_as_it_starts_is_waited_for(three, monkeypatch):
    looks, connected = itertools.count(), preflight.connected

    def flickering(grid):
        away = 2 <= next(looks) < 5  # there for both waits, and gone for the greeting
        return {name: node for name, node in connected(grid).items() if not away or name != "East"}

    monkeypatch.setattr(preflight, "connected", flickering)
    assert "East" in three.submit("run", NOISY).round(3).updates


def in_round(number, fault):
    def act(message, answer):
        training = message.metadata.message_type == "train"
        struck = training and Request.read(message.content).round == number
        return fault(message, answer) if struck else answer()

    return act


def lose_the_reply(message, answer):
    answer()
    return Message(Error(FAILED, "gone"), reply_to=message)


def share_a_ckks_key(federation):
    first, *others = federation.regions.values()
    assert main(["deploy", "key", str(first.folder)]) == 0
    for kit in others:
        assert main(["deploy", "key", str(kit.folder), str(first.ckks_key)]) == 0


def simulated(folder):
    table = DatasetSettings(
        name="table", path=str(folder / "data"), schema=str(folder / "schema.yaml")
    )
    run = create_run(
        settings(folder / "sim", "mechanism=none", "attacks=[]").replace(dataset=table, attacks=())
    )
    return run, complete(run).to_dict()


def test_without_noise_the_model_and_its_scores_are_the_simulations(tmp_path):
    run = LoopbackFederation.create(tmp_path, 3, UNLIMITED, test_seed=0).submit(
        "run", "mechanism=none"
    )
    simulation, summary = simulated(tmp_path)
    assert np.array_equal(run.round(3).model, simulation.round(3).model)
    assert not np.allclose(run.round(3).model, run.round(0).model, atol=0.1)
    for score in ("accuracy", "f1"):
        assert finish(run).to_dict()["utility"][score] == pytest.approx(summary["utility"][score])


@pytest.mark.parametrize("aggregation", ["secure", "ckks"])
def test_hidden_aggregations_give_a_region_the_same_model(tmp_path, aggregation):
    federation = LoopbackFederation.create(tmp_path, 3, UNLIMITED, test_seed=0)
    share_a_ckks_key(federation)
    run = federation.submit("run", "mechanism=none", f"aggregation={aggregation}")
    assert not run.round(3).updates
    assert (observe(run, "server").final_model is None) == (aggregation == "ckks")
    assert federation.rounds_charged("East") == [1, 2, 3]
    finish(run)
    copy = SavedRun.open(shutil.copytree(run.path, "copy"))
    east = str(federation.regions["East"].folder)
    assert main(["deploy", "attack", east, "copy", "attacks=[loss]"]) == 0
    seen, expected = observe(copy, "region", "East"), simulated(tmp_path)[0].round(3)
    assert np.allclose(seen.final_model, expected.model, atol=1e-3)
    assert np.allclose(seen.rounds[-1].updates["East"], expected.updates["East"], atol=1e-3)
    assert (copy.path / "model.safetensors").exists()


def test_the_coordinators_run_has_a_report_and_no_ground_truth(three):
    run = three.submit("run", NOISY)
    summary = finish(run).to_dict()
    assert summary["privacy"]["epsilon"] == pytest.approx(1, abs=0.01)
    assert "seeded_noise" not in summary["privacy"]["caveats"]
    assert summary["utility"]["noise_margin"] > 0
    assert main(["report", "run"]) == 0
    assert (run.path / "report.html").exists()
    assert truth.known_regions(run) == []
    assert not (run.path / "private").exists()


def test_a_region_attacks_its_copy_with_its_own_records(tmp_path, capsys):
    federation = LoopbackFederation.create(tmp_path, 2, UNLIMITED)
    run = federation.submit("run", "mechanism=none")
    finish(run)
    attack = ["deploy", "attack", str(federation.regions["East"].folder), "run"]
    assert main([*attack, "attacks=[loss,update_regression]"]) == 0
    summary = json.loads((run.path / "summary.json").read_text())
    assert list(summary["attacks"]["loss"]["regions"]) == truth.known_regions(run) == ["East"]
    assert 0 < summary["attacks"]["update_regression"]["auc"] <= 1
    stranger = LoopbackFederation.create(tmp_path / "other", 1).regions["East"]
    assert main(["deploy", "attack", str(stranger.folder), "run"]) == 1
    assert "took no part" in capsys.readouterr().err
    (run.path / "results" / "link").symlink_to(tmp_path)
    assert main(attack) == 1
    assert "is a link" in capsys.readouterr().err
    staff("East", 399).to_csv(tmp_path / "data" / "East.csv", index=False)
    assert main(attack) == 1
    assert "has changed" in capsys.readouterr().err


def test_runs_compose_and_the_advice_on_what_fits_is_right(three, tmp_path, capsys):
    three.submit("first", "mechanism.epsilon=2.5")
    with pytest.raises(FedprivError, match=r"East.* would refuse.*Nothing was spent") as refused:
        three.submit("second", "mechanism.epsilon=3")
    assert not (tmp_path / "second").exists()
    assert three.rounds_charged("East") == [1, 2, 3]
    fitting = re.search(r"mechanism\.epsilon=[\d.]*\d", refused.value.fix)[0]
    assert three.submit("second", fitting).finished_rounds() == 3
    left = [
        budget_after(kit.ledger().spends(), BUDGET).share_left for kit in three.regions.values()
    ]
    assert 0 < min(left) < 0.08
    capsys.readouterr()
    assert main(["deploy", "ledger", str(three.regions["East"].folder)]) == 0
    shown = capsys.readouterr().out
    assert (shown.count("dp_sgd"), shown.count("accuracy")) == (2, 2)
    assert f"{left[0]:.1%} is left" in shown


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["mechanism=none"], "does not allow mechanism=none"),
        (["mechanism.noise_multiplier=0"], "without noise"),
        (["mechanism.noise_multiplier=2", "train.rounds=500"], "privacy budget"),
        ([NOISY, "aggregation=ckks"], "no CKKS key"),
        ([NOISY, "aggregation=secure", "aggregation.min_regions=2", "federation.quorum=2"], "sum"),
        ([NOISY, "federation.quorum=4"], "3 are admitted"),
    ],
)
def test_a_run_that_cannot_finish_never_starts(three, words, reason):
    with pytest.raises(FedprivError, match=reason):
        three.submit("run", *words)
    assert three.regions["East"].ledger().spends() == []


def test_a_lost_reply_counts_and_its_repeat_is_the_same_release(three):
    three.faults["North"] = in_round(2, lose_the_reply)
    with pytest.raises(RunStopped, match=r"Round 2.*North.*deploy submit .* --resume run"):
        three.submit("run", NOISY)
    run = SavedRun.open("run")
    first = run.round(1).model
    assert (run.finished_rounds(), three.rounds_charged("North")) == (1, [1, 2])
    three.faults.clear()
    three.resume(run)
    assert run.finished_rounds() == 3
    assert np.array_equal(run.round(1).model, first)
    assert [three.rounds_charged(name) for name in three.regions] == [[1, 2, 3]] * 3


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("garbage", [np.full(34, np.nan, np.float32), np.ones(1, np.float32)])
def test_garbage_is_named_and_the_quorum_goes_on(three, garbage):
    content = RecordDict({"update": vector_record(garbage)})
    three.faults["South"] = in_round(2, lambda message, _: Message(content, reply_to=message))
    run = three.submit("run", NOISY, "federation.quorum=2")
    assert [list(saved.failures) for saved in run.rounds()[1:]] == [[], ["South"], []]
    assert np.isfinite(run.round(3).model).all()


def test_a_round_that_lacks_its_quorum_costs_the_others_nothing(three):
    three.faults["South"] = in_round(1, lambda _, answer: three.absent.add("South") or answer())
    with pytest.raises(RunStopped, match="South is not connected"):
        three.submit("run", NOISY, "federation.timeout=1")
    assert three.rounds_charged("East") == [1]
    three.absent.clear()
    three.faults.clear()
    three.resume(SavedRun.open("run"))
    assert three.rounds_charged("South") == [1, 2, 3]


def greets_with(**changes):
    def fault(message, answer):
        reply = answer()
        if message.metadata.message_type == HELLO:
            said = json.loads(reply.content["deployment"]["json"]) | changes
            reply.content["deployment"] = ConfigRecord({"json": json.dumps(said)})
        return reply

    return fault


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (None, "South is not connected"),
        (greets_with(version="9.9"), "South sent a message of fedpriv 9.9"),
        (greets_with(schema_digest="x"), "South has another schema"),
        (greets_with(region="East"), "South runs with another region's kit"),
        (greets_with(rows=-1), "South sent a message that this version cannot read"),
        (greets_with(policy={"epsilon": 1.0, "mechanisms": ["none"]}), "South sent a message"),
    ],
)
def test_a_region_that_is_not_ready_is_named_or_left_out(three, fault, reason, capsys):
    if fault:
        three.faults["South"] = fault
    else:
        three.absent.add("South")
    quick = ("federation.timeout=1", "train.rounds=1")
    with pytest.raises(FedprivError, match=reason):
        three.submit("run", NOISY, *quick)
    run = three.submit("run", NOISY, "federation.quorum=2", *quick)
    assert run.recipe.names == ["East", "North"]
    assert reason in capsys.readouterr().err


def test_a_revoked_region_and_a_silent_one_are_left_out(three):
    superlink.revoke(three.coordinator, "South")
    edit(three.regions["North"].policy_file, metrics=[])
    run = three.submit("run", NOISY)
    assert run.recipe.names == ["East", "North"]
    assert run.results()["utility"]["scored_by"] == ["East"]
