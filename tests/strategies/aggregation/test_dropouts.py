"""Secure aggregation when regions drop out, come back, or send something wrong."""

import numpy as np
import pytest
from strategies.aggregation.network import STAGES, Network, aggregation_error, losing, new_run
from support import releases

from fedpriv.core.errors import RunStopped
from fedpriv.store.run import SavedRun
from fedpriv.strategies.aggregation.secure import server
from fedpriv.strategies.aggregation.secure.steps import Answers
from fedpriv.strategies.messages import Request, vector_record

TWO, THREE = ("Mountain", "Pacific"), ("Mountain", "Pacific", "Northeast")


def assert_sums(run, without, number=1):
    saved = run.round(number)
    assert list(saved.weights) == [name for name in run.recipe.names if name not in without]
    assert set(saved.failures) == set(without)
    assert aggregation_error(run) < 6.1e-8


@pytest.mark.parametrize("lost", ["before", "after"], ids=["request lost", "reply lost"])
@pytest.mark.parametrize("stage", STAGES)
def test_two_of_seven_may_drop_out_at_any_stage(stage, lost):
    run = new_run("secure", "federation.weighting=size")
    Network(**{lost: losing(dict.fromkeys(TWO, stage))}).train(run)
    # An update that arrived counts, even if its region is gone before the unmasking.
    assert_sums(run, without=() if stage == "unmask" else TWO)
    # Only a region that was asked to train has spent anything.
    assert releases(run)["Pacific"] == (stage in ("mask", "unmask"))


@pytest.mark.parametrize("stages", [("advertise", "mask"), ("share", "mask"), ("mask", "unmask")])
def test_they_may_drop_out_at_different_stages(stages):
    dropping = dict(zip(TWO, stages, strict=True))
    run = Network(after=losing(dropping)).train(new_run("secure"))
    assert_sums(run, without=[name for name in TWO if dropping[name] != "unmask"])


@pytest.mark.parametrize("stage", ["mask", "unmask"])
def test_regions_that_dropped_out_take_part_in_the_next_round(stage):
    run = new_run("secure", "train.rounds=3")
    Network(after=losing(dict.fromkeys(TWO, stage), round_number=2)).train(run)
    assert_sums(run, without=TWO if stage == "mask" else (), number=2)
    assert_sums(run, without=(), number=3)


@pytest.mark.parametrize("absent", [(), TWO])
def test_a_round_after_the_first_takes_two_exchanges(absent):
    network = Network(absent=absent)
    run = network.train(new_run("secure", "train.rounds=3"))
    assert [call.round for call in network.calls if call.region == "Northeast"] == [
        *(1, 1, 1, 1),
        *(2, 2),
        *(3, 3),
    ]
    assert_sums(run, without=absent, number=3)
    assert not list(run.path.rglob("secrets-*")) and not list(run.path.rglob("unmasking*"))


@pytest.mark.parametrize("stage", STAGES[:3])
def test_below_the_threshold_no_share_is_revealed_and_any_group_may_try_again(stage):
    run, network = new_run("secure"), Network(before=losing(dict.fromkeys(THREE, stage)))
    with pytest.raises(RunStopped, match=r"Round 1 has 4 of the 5 .*Pacific.*fedpriv resume"):
        network.train(run)
    assert not network.of("unmask") and run.finished_rounds() == 0
    assert_sums(Network(absent=["South Central"]).train(run), without=["South Central"])


def test_too_few_shares_leave_the_masks_on():
    run, network = new_run("secure"), Network(before=losing(dict.fromkeys(THREE, "unmask")))
    with pytest.raises(RunStopped, match="4 of the 5 replies it needs to unmask"):
        network.train(run)
    collected = server.Journal(run).load(1)

    def mean(calls):
        revealed = {c.region: Answers.read(c.reply.content, "answers").revealed for c in calls}
        request = Request.read(calls[0].message.content)
        stripped = server.strip(collected, revealed, run.round(0).model, request)
        return server.weighted_mean(stripped, collected.notes.session.weights)

    assert mean([call for call in network.of("unmask") if call.reply]) is None
    later = Network()
    later.train(run)
    assert np.abs(mean(later.of("unmask"))).max() < 1


def test_a_round_stopped_while_unmasking_resumes_with_the_same_updates():
    run = new_run("secure", "mechanism=dp_sgd", "mechanism.clip_norm=1.0", "randomness=secure")
    with pytest.raises(RunStopped):
        Network(after=losing(dict.fromkeys(THREE, "unmask"))).train(run)
    network = Network(absent=TWO)
    network.train(run)
    assert not network.of("mask") and set(releases(run).values()) == {1}
    assert_sums(run, without=())
    assert run.round(1).bytes_from_regions > 7 * 8 * run.recipe.architecture.size


def test_a_server_that_dies_before_saving_gets_the_same_sum_again(monkeypatch):
    run = new_run("secure")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SavedRun, "save_round", lambda *arguments: 1 / 0)
        Network().train(run)
    assert_sums(Network(absent=["Pacific"]).train(run), without=())


def test_regions_unmask_no_second_sum_to_subtract_from_the_first():
    run = Network().train(new_run("secure"))
    first = run.round(1).model
    (run.path / "rounds/0001.safetensors").unlink()
    network = Network(absent=["Pacific"])
    with pytest.raises(RunStopped, match=r"0 of the 5 .*difference of two sums"):
        network.train(run)
    assert all(call.reply.has_error() for call in network.of("unmask"))
    np.testing.assert_array_equal(Network().train(run).round(1).model, first)


def changing(stage, change):
    def after(call):
        if call.region == "Mountain" and (stage, 1) in call.stages:
            change(call.reply.content)

    return after


def other_words(content):
    words = content["update"]["flat"].numpy()
    content["update"] = vector_record(words[::-1].copy())


def other_share(content):
    revealed = Answers.read(content, "answers").revealed
    changed = revealed.replace(seeds={**revealed.seeds, "Pacific": bytes(32)})
    content["answers"] = Answers(revealed=changed).record()


@pytest.mark.parametrize(("stage", "change"), [("mask", other_words), ("unmask", other_share)])
def test_masks_that_do_not_cancel_stop_the_run(stage, change):
    run = new_run("secure")
    with pytest.raises(RunStopped, match="do not cancel"):
        Network(after=changing(stage, change)).train(run)
    assert_sums(Network().train(run), without=())


def no_answers(content):
    content["answers"] = Answers().record()


def unreadable(content):
    content["answers"]["json"] = '{"public": {"encryption": "AA", "mask": 1}}'


def floats(content):
    content["update"] = vector_record(content["update"]["flat"].numpy().astype(np.float64))


@pytest.mark.parametrize(
    ("stage", "change"),
    [
        ("advertise", unreadable),
        ("advertise", no_answers),
        ("share", no_answers),
        ("mask", floats),
        ("unmask", no_answers),
    ],
)
def test_a_malformed_reply_counts_as_a_dropout(stage, change):
    run = Network(after=changing(stage, change)).train(new_run("secure"))
    assert_sums(run, without=() if stage == "unmask" else ["Mountain"])
