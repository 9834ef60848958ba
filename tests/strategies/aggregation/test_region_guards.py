"""What a region refuses under secure aggregation, whatever the server asks."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
from flwr.app import Context, Message, RecordDict
from strategies.aggregation.lattice import first_sum
from strategies.aggregation.network import Network, losing, new_run
from support import with_plan

from fedpriv.app import client
from fedpriv.core.errors import RunStopped
from fedpriv.store.run import SavedRun
from fedpriv.strategies.aggregation.secure.steps import Answers, Steps
from fedpriv.strategies.messages import REFUSED, Request, read_vector, vector_record


def rewritten(call, stage, **changes):
    steps = Steps.read(call.message.content, "steps")
    step = getattr(steps, stage)
    changed = step.replace(**{key: change(getattr(step, key)) for key, change in changes.items()})
    return RecordDict({**call.message.content, "steps": Steps(**{stage: changed}).record()})


def ask(call, content):
    message = Message(content, 2, call.message.metadata.message_type)
    return client.app(message, Context(1, 2, {"partition-id": 0}, RecordDict(), {}))


def pacific_with(stage, **changes):
    """Pacific's call, in a round where only its request for `stage` is changed."""

    def before(call):
        if call.region == "Pacific" and (stage, 1) in call.stages:
            call.message.content = rewritten(call, stage, **changes)

    network = Network(before)
    with contextlib.suppress(RunStopped):
        network.train(new_run("secure"))
    return next(call for call in network.of(stage) if call.region == "Pacific")


def four(regions):
    return {name: regions[name] for name in list(regions)[:4]}


def three(regions):
    return dict(list(regions.items())[:3])


def swap_two(encrypted_shares):
    return {
        **encrypted_shares,
        "Mountain": encrypted_shares["Northeast"],
        "Northeast": encrypted_shares["Mountain"],
    }


def low_order(keys):
    return {**keys, "Mountain": keys["Mountain"].replace(encryption=bytes(32))}


REFUSED_STEPS = [
    ("advertise", {"threshold": lambda _: 3}, "more than half"),
    ("advertise", {"weights": lambda _: {"Pacific": 1}, "threshold": lambda _: 1}, "fewer than 3"),
    ("advertise", {"weights": lambda all_: all_ | {"Pacific": 10**9}}, "weights must be"),
    ("advertise", {"weights": lambda all_: all_ | {"Mountain": 10**9}}, "weights must be"),
    ("advertise", {"run_id": lambda _: "other"}, "another run"),
    ("share", {"public": four}, "4 regions are left"),
    ("share", {"public": lambda keys: {**keys, "Mountain": keys["Northeast"]}}, "repeat"),
    ("share", {"public": three}, "lack this region's own"),
    ("share", {"public": low_order}, "public key that is not one"),
    ("share", {"session": lambda _: "other"}, "no secrets"),
    ("mask", {"encrypted_shares": three}, "4 regions are left"),
    ("mask", {"encrypted_shares": swap_two}, "shares that were changed"),
    (
        "mask",
        {
            "encrypted_shares": lambda encrypted_shares: {
                **encrypted_shares,
                "Atlantis": encrypted_shares["Mountain"],
            }
        },
        "step before",
    ),
    ("unmask", {"survivors": lambda _: ("Pacific",) * 5}, "1 regions are left"),
    ("unmask", {"survivors": lambda names: names[:4]}, "4 regions are left"),
    ("unmask", {"survivors": lambda names: (*names[:3], *names[4:])}, "without this region"),
]


@pytest.mark.parametrize(("stage", "changes", "reason"), REFUSED_STEPS)
def test_a_step_that_would_weaken_the_sum_is_refused(stage, changes, reason, tmp_path):
    reply = pacific_with(stage, **changes).reply
    assert reply.error.code == REFUSED and reason in reply.error.reason
    trained = (tmp_path / "run/private/region-3/update-0001.safetensors").exists()
    assert trained == (stage == "unmask")


def test_a_region_never_reveals_both_shares_of_a_peer():
    network = Network(after=losing({"Mountain": "mask"}))
    network.train(new_run("secure"))
    for call in network.of("unmask"):
        revealed = Answers.read(call.reply.content, "answers").revealed
        assert list(revealed.mask_keys) == ["Mountain"] and "Mountain" not in revealed.seeds
        for change in (lambda names: (*names, "Mountain"), lambda names: names[:-1]):
            assert ask(call, rewritten(call, "unmask", survivors=change)).error.code == REFUSED
        assert Answers.read(ask(call, call.message.content).content, "answers").revealed == revealed


@pytest.mark.parametrize("stage", ["share", "mask"])
def test_a_step_is_answered_once(stage):
    """Two updates under one mask would give their difference away."""
    again = []

    def repeat(call):
        if (stage, 1) in call.stages:
            again.append(ask(call, call.message.content))

    Network(after=repeat).train(new_run("secure"))
    assert len(again) == 7 and all("once" in reply.error.reason for reply in again)


def test_masks_do_not_cancel_between_regions_that_got_different_models():
    run = new_run("secure")

    def silence(call):
        if call.region != "Pacific" and ("mask", 1) in call.stages:
            model = read_vector(call.message.content, "model", run.recipe.architecture.size)
            call.message.content["model"] = vector_record(0 * model)

    with pytest.raises(RunStopped, match="do not cancel"):
        Network(silence).train(run)


@pytest.mark.parametrize("quiet", [{"learning_rate": 1e-6}, {"share": 1e-6}])
def test_masks_do_not_cancel_when_the_others_are_told_to_send_next_to_nothing(quiet):
    def silence(call):
        if call.region != "Pacific":
            request = Request.read(call.message.content)
            changed = with_plan(request, **quiet)
            call.message.content["request"] = changed.record()

    with pytest.raises(RunStopped, match="do not cancel"):
        Network(silence).train(new_run("secure"))


def forgotten(*words):
    """A run whose server has read the first sum, and will ask for it again."""
    run = Network().train(new_run("secure", *words))
    total = first_sum(run)
    (run.path / "rounds/0001.safetensors").unlink()
    return run, total


def other_steps(call):
    if call.region == "Pacific":
        request = Request.read(call.message.content)
        changed = with_plan(request, steps=3)
        call.message.content["request"] = changed.record()


def other_model(call):
    if ("mask", 1) in call.stages:
        model = call.message.content["model"]["flat"].numpy()
        call.message.content["model"] = vector_record(2 * model)


@pytest.mark.parametrize("change", [other_steps, other_model])
def test_a_round_is_not_answered_again_on_other_terms(change):
    run, _ = forgotten()
    with pytest.raises(RunStopped, match="difference of two sums"):
        (network := Network(change)).train(run)
    (reply,) = (call.reply for call in network.of("mask") if call.region == "Pacific")
    assert reply.has_error() and "other terms" in reply.error.reason


def test_a_round_is_not_answered_again_under_other_weights(monkeypatch):
    run, _ = forgotten("federation.weighting=size")
    monkeypatch.setattr(type(run.recipe), "weight", lambda *_: 1)
    with pytest.raises(RunStopped, match=r"0 of the 5 .*other terms"):
        Network().train(run)


def test_a_repeated_round_gives_the_same_sum_so_that_nothing_averages_out():
    run, first = forgotten("mechanism=gaussian", "mechanism.clip_norm=0.1", "randomness=secure")
    moved = SavedRun.open(run.path.rename("moved"))
    np.testing.assert_array_equal(first_sum(Network().train(moved)), first)


def test_every_round_and_attempt_has_fresh_keys():
    run, network = new_run("secure", "train.rounds=2"), Network()
    network.before = losing(dict.fromkeys(run.recipe.names, "share"))
    with pytest.raises(RunStopped):
        network.train(run)
    network.before = None
    network.train(run)
    keys = [Answers.read(call.reply.content, "answers").public for call in network.of("advertise")]
    assert len({key for each in keys for key in (each.encryption, each.mask)}) == 2 * 7 * 3


def test_key_exchange_does_not_import_torch():
    run, network = new_run("secure"), Network()
    network.train(run)
    content = network.of("advertise")[0].message.content
    probe = (
        "import sys\n"
        "from fedpriv.app import client, local_grid\n"
        "from flwr.app import ConfigRecord, Message, RecordDict\n"
        "grid = local_grid.LocalGrid(client.app, 1)\n"
        "request, steps = (ConfigRecord({'json': text}) for text in sys.argv[1:])\n"
        "asked = Message(RecordDict({'request': request, 'steps': steps}), 2, 'query.secure')\n"
        "print(grid.send_and_receive([asked])[0].has_error(), 'torch' in sys.modules)"
    )
    texts = [content[key]["json"] for key in ("request", "steps")]
    done = subprocess.run([sys.executable, "-c", probe, *texts], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "False"], done.stderr
