"""No record decides whether a request is charged, refused or answered anew."""

import contextlib
import sqlite3

import numpy as np
import pytest
from deploy.federations import BUDGET, LoopbackFederation, edit, staff
from deploy.test_deploy_node import MODEL, confusion, evaluation, update
from deploy.test_deploy_runs import NOISY, share_a_ckks_key
from flwr.app import Error, Message

from fedpriv.core import files
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.deploy.node.records import add_own_records, records
from fedpriv.queries import updates
from fedpriv.store.run import SavedRun
from fedpriv.strategies import messages
from fedpriv.strategies.messages import FAILED, Request


def restart_with(kit, table):
    table.to_csv(kit.local().data, index=False)
    records.cache_clear()


def counts(federation, **asked):
    content = evaluation(federation.regions["East"], 30.0, **asked)
    return confusion(federation.send("East", "train", content))


def test_a_repeat_gets_the_same_bytes_whatever_happened_to_the_records(tmp_path):
    federation = LoopbackFederation.create(tmp_path, regions=1)
    kit, table = federation.regions["East"], staff("East")

    def replies():
        return update(federation.ask_to_train("East")).tobytes(), counts(federation)

    first, seen = replies(), {records(kit).fingerprint}
    for changed in (table[1:], table.assign(pay=1), table[:1], staff("East", 900)):
        restart_with(kit, changed)
        assert replies() == first
        seen.add(records(kit).fingerprint)
    assert (len(seen), len(kit.ledger().spends())) == (5, 2)


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize("aggregation", ["plain", "secure", "ckks"])
def test_a_round_resumed_after_an_edit_is_the_same_release(tmp_path, monkeypatch, aggregation):
    federation = LoopbackFederation.create(tmp_path)
    east = federation.regions["East"]
    share_a_ckks_key(federation)

    def lose_the_last_update(message, answer):
        reply = answer()
        if message.metadata.message_type == "train" and Request.read(message.content).round > 1:
            return Message(Error(FAILED, "gone"), reply_to=message)
        return reply

    def last_release(run):
        if aggregation == "plain":
            return run.round(2).updates["East"].tobytes()
        kept = east.run_folder(run.manifest.id) / "update-0002.safetensors"
        return files.read_tensors(kept)[0]["update"].tobytes()

    # Dither is drawn apart from the records. Without it the release shows to the last bit.
    monkeypatch.setattr(updates, "dithered", lambda update, *_: update.astype(np.float64))

    edit(east.policy_file, metrics=[])
    federation.faults["East"] = lose_the_last_update
    with pytest.raises(RunStopped, match="Round 2"):
        federation.submit("run", NOISY, "train.rounds=2", f"aggregation={aggregation}")
    with contextlib.closing(sqlite3.connect(east.ledger().path)) as database:
        (lost,) = database.execute("SELECT reply FROM replies WHERE number = 2").fetchone()
    federation.faults.clear()
    restart_with(east, staff("East")[1:])
    federation.resume(run := SavedRun.open("run"))
    assert federation.rounds_charged("East") == [1, 2]
    assert last_release(run) == lost
    with pytest.raises(FedprivError, match="has changed since this run"):
        add_own_records(east, run)
    restart_with(east, staff("East"))
    add_own_records(east, run)


def test_a_run_on_two_sets_of_records_cannot_be_attacked(tmp_path):
    federation = LoopbackFederation.create(tmp_path, regions=1)
    east = federation.regions["East"]
    run = federation.submit("run", NOISY)
    restart_with(east, staff("East")[1:])
    federation.ask_to_train("East", run_id=run.manifest.id)
    with pytest.raises(FedprivError, match="has changed during this run"):
        add_own_records(east, run)


# What fedpriv 0.1.0 hashed for these two requests, before the model's bytes.
def test_an_upgrade_loses_no_stored_reply(tmp_path, monkeypatch):
    federation = LoopbackFederation.create(tmp_path, regions=1, rows=280)
    first = update(federation.ask_to_train("East"))
    monkeypatch.setattr(messages, "__version__", "9.0")
    assert np.array_equal(update(federation.ask_to_train("East", version="9.0")), first)


@pytest.mark.parametrize("held_out", [0.0, 0.999], ids=["none held out", "none to train on"])
def test_an_empty_part_and_an_overflowing_model_are_answered_like_any_other(tmp_path, held_out):
    policy = BUDGET.replace(epsilon=50.0, trainers=("fused", "opacus"))
    federation = LoopbackFederation.create(tmp_path, 1, policy, rows=280, test_share=held_out)
    kit, deep = federation.regions["East"], MODEL.replace(hidden=(4,) * 6)
    edit(kit.local_file, seed=0)
    restart_with(kit, staff("East", 3))
    assert {len(records(kit).rows.train), len(records(kit).rows.test)} == {0, 3}
    for weight in (0.1, 1e8):
        for trainer in policy.trainers:
            for mechanism in policy.mechanisms:
                asked = {"plan": {"mechanism": mechanism}, "trainer": trainer, "architecture": deep}
                reply = federation.ask_to_train("East", weight, **asked)
                assert np.isfinite(reply.content["update"]["flat"].numpy()).all()
        assert counts(federation, architecture=deep, model=np.full(deep.size, weight, np.float32))
    assert len(kit.ledger().spends()) == 10
