"""Each way in which stock FedAvg goes wrong without a word."""

import time

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord
from support import small_run, small_settings, train_on

from fedpriv.app import client
from fedpriv.app.local_grid import LocalGrid
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.queries import updates
from fedpriv.runs.create import create_run
from fedpriv.runs.guarantees import privacy
from fedpriv.runs.lifecycle import complete
from fedpriv.strategies.messages import Request


def train(run, node=client.app, grid_class=LocalGrid, absent=()):
    train_on(run, grid_class(node, len(run.recipe.names)), absent)


def faulty(fault, regions=("Pacific",), from_round=1):
    """A client whose honest reply passes through `fault`."""

    def node(message, context):
        request, reply = Request.read(message.content), client.app(message, context)
        if request.region in regions and request.round >= from_round:
            return fault(reply) or reply
        return reply

    return node


def replacing(change):
    def fault(reply):
        vector = change(reply.content["update"]["flat"].numpy())
        reply.content["update"] = ArrayRecord({"flat": Array(vector)})

    return fault


def crash(reply):
    raise RuntimeError("crashed")


def rename(reply):
    reply.content["weights"] = reply.content.pop("update")


def claim_a_weight(reply):
    reply.content["metrics"] = MetricRecord({"num-examples": -5})


def garble(reply):
    reply.content["update"]["flat"] = Array("float32", (3,), "numpy.ndarray", b"garbage")


BAD_REPLIES = {
    "nan": (replacing(lambda vector: vector * np.float32("nan")), "not finite"),
    "infinite": (replacing(lambda vector: vector + np.float32("inf")), "not finite"),
    "broadcastable": (replacing(lambda vector: vector[:1]), "wrong shape"),
    "too short": (replacing(lambda vector: vector[:-1]), "wrong shape"),
    "integers": (replacing(lambda vector: vector.astype(int)), "wrong shape or type"),
    "missing key": (rename, "keys"),
    "negative weight": (claim_a_weight, "keys"),
    "garbage": (garble, "unreadable"),
    "crash": (crash, "failed"),
}


@pytest.mark.parametrize("weighting", ["equal", "size"])
def test_the_new_model_is_the_weighted_mean(weighting):
    run, summary = small_run("run", f"federation.weighting={weighting}")
    before, after = run.round(1), run.round(2)
    sizes = [region["train"] for region in summary["dataset"]["regions"].values()]
    mean = np.average(list(after.updates.values()), 0, sizes if weighting == "size" else None)
    np.testing.assert_allclose(after.model, before.model + mean, atol=1e-6)


@pytest.mark.parametrize(("fault", "reason"), BAD_REPLIES.values(), ids=BAD_REPLIES)
def test_a_bad_reply_is_left_out_and_named(fault, reason):
    run = create_run(small_settings("run", "federation.quorum=6", "train.rounds=1"))
    train(run, faulty(fault))
    saved = run.round(1)
    assert list(saved.failures) == ["Pacific"] and reason in saved.failures["Pacific"]
    assert len(saved.updates) == 6
    mean = np.mean(list(saved.updates.values()), axis=0)
    np.testing.assert_allclose(saved.model, run.round(0).model + mean, atol=1e-6)


@pytest.mark.parametrize("failing", [6, 7])
def test_a_round_below_quorum_stops_and_resumes_to_the_same_model(failing):
    unbroken, expected = small_run("unbroken", "federation.quorum=2")
    run = create_run(small_settings("run", "federation.quorum=2"))
    names = run.recipe.names[:failing]
    with pytest.raises(RunStopped, match=f"Round 2 has {7 - failing} of the 2") as stopped:
        train(run, faulty(crash, names, from_round=2))
    assert all(name in str(stopped.value) for name in names)
    assert run.finished_rounds() == 1
    assert complete(run).to_dict()["privacy"] == expected["privacy"]
    np.testing.assert_array_equal(run.round(3).model, unbroken.round(3).model)


def test_with_fresh_noise_a_repeated_round_is_paid_for_again():
    run = create_run(small_settings("run", "randomness=secure"))
    with pytest.raises(RunStopped):
        train(run, faulty(crash, from_round=2))
    spent = complete(run).to_dict()["privacy"]
    assert {region["rounds"] for region in spent["regions"].values()} == {4}
    assert spent["epsilon"] > small_run("unbroken")[1]["privacy"]["epsilon"]


def test_a_node_that_never_connects_stops_the_run():
    run = create_run(small_settings("run"))
    with pytest.raises(RunStopped, match="Mountain is not connected"):
        train(run, absent=["Mountain"])
    assert privacy(run).regions["Mountain"].epsilon == 0


def test_the_server_does_not_wait_for_ever_for_nodes():
    from flwr.app import Context, RecordDict

    from fedpriv.app import server

    run = create_run(small_settings("run", "federation.timeout=0.1"))
    with pytest.raises(RunStopped, match="not connected"):
        server.app(
            LocalGrid(client.app, 0), Context(1, 1, {}, RecordDict(), {"run": str(run.path)})
        )


def test_a_late_reply_is_dropped_but_still_accounted():
    words = ("federation.quorum=1", "federation.timeout=1.0", "train.rounds=1")
    run = create_run(small_settings("run", *words))
    train(run, faulty(lambda reply: time.sleep(1.1)))
    assert "did not reply" in run.round(1).failures["Pacific"]
    on_time = small_run("on time", "train.rounds=1")[1]["privacy"]["regions"]["Pacific"]
    del on_time["epsilon_scoring"]  # the late run has not been scored
    assert privacy(run).regions["Pacific"].to_dict() == on_time


def test_the_order_of_arrival_changes_nothing():
    class Reversing(LocalGrid):
        def pull_messages(self, message_ids):
            return super().pull_messages(list(message_ids)[-1:])

    run, (in_order, _) = create_run(small_settings("run")), small_run("in order")
    train(run, grid_class=Reversing)
    assert list(run.round(3).updates) == run.recipe.names
    np.testing.assert_array_equal(run.round(3).model, in_order.round(3).model)


def test_a_killed_node_is_named_though_flower_signs_its_error_as_node_one():
    def vanish(reply):
        error = Message(Error(3, "node unavailable"), reply_to=reply)
        error.metadata.__dict__.update(vars(reply.metadata), _src_node_id=1)
        return error

    with pytest.raises(RunStopped, match="Pacific failed or went away"):
        train(create_run(small_settings("run")), faulty(vanish))


def test_a_node_that_loses_its_state_gives_the_same_model():
    def forgetful(message, context):
        context.state.clear()
        return client.app(message, context)

    run, (unbroken, _) = create_run(small_settings("run")), small_run("unbroken")
    train(run, forgetful)
    np.testing.assert_array_equal(run.round(3).model, unbroken.round(3).model)


def test_only_the_update_leaves_a_region_and_no_exception_text(monkeypatch):
    replies = []
    run = create_run(small_settings("run", "train.rounds=1"))
    train(run, faulty(replies.append, run.recipe.names))
    assert [list(reply.content) for reply in replies] == [["update"]] * 7

    def leak(*arguments):
        raise ValueError("salary 81234")

    monkeypatch.setattr(updates, "local_updates", leak)
    replies.clear()
    with pytest.raises(RunStopped):
        train(create_run(small_settings("leaky")), faulty(replies.append, run.recipe.names))
    assert len(replies) == 7 and not any("81234" in reply.error.reason for reply in replies)


def test_a_fraction_asks_and_charges_only_some_regions():
    run, summary = small_run("run", "federation.fraction=0.3", "mechanism.epsilon=1")
    took_part = [name for saved in run.rounds() for name in saved.updates]
    assert len(took_part) == 3 * 2
    for name, region in summary["privacy"]["regions"].items():
        assert region["rounds"] == took_part.count(name)
        assert region["epsilon"] == pytest.approx(0.999 if name in took_part else 0, abs=0.001)


def test_two_processes_cannot_train_one_run():
    run = create_run(small_settings("run"))
    with run.exclusive(), pytest.raises(FedprivError, match="Another process"):
        train(run)
