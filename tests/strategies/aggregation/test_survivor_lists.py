"""The stated limit: regions cannot compare the lists of survivors that the server sends them."""

import contextlib

import numpy as np
from strategies.aggregation.network import Network, new_run

from fedpriv.core import fixed_point
from fedpriv.core.errors import RunStopped
from fedpriv.store import region_files
from fedpriv.strategies.aggregation.secure import primitives
from fedpriv.strategies.aggregation.secure.steps import Answers, Steps
from fedpriv.strategies.messages import Request


def told_different_lists(quorum):
    """The first region masks for three peers. Most regions then hear that those dropped out."""
    run = new_run("secure", f"federation.quorum={quorum}")
    target, *others = run.recipe.names
    peers, rest = others[:3], others[3:]
    lists = dict.fromkeys(rest, (target, *rest)) | {name: (name, *rest) for name in peers}
    lists[target] = (target, *peers)

    def tell(call):
        steps = Steps.read(call.message.content, "steps")
        if steps.mask and call.region == target:
            encrypted_shares = {name: steps.mask.encrypted_shares[name] for name in peers}
            steps = Steps(mask=steps.mask.replace(encrypted_shares=encrypted_shares))
        elif steps.unmask:
            steps = Steps(unmask=steps.unmask.replace(survivors=lists[call.region]))
        call.message.content["steps"] = steps.record()

    network = Network(tell)
    with contextlib.suppress(RunStopped):
        network.train(run)
    return run, network, target, peers


def answers(network, stage):
    return {c.region: Answers.read(c.reply.content, "answers") for c in network.of(stage)}


def test_a_server_that_sends_different_lists_reads_an_update_at_four_of_seven():
    run, network, target, peers = told_different_lists(4)
    session = Steps.read(network.calls[0].message.content, "steps").advertise
    revealed = {name: each.revealed for name, each in answers(network, "unmask").items()}

    def secret(kind, owner):
        held = {session.positions[name]: getattr(each, kind) for name, each in revealed.items()}
        return primitives.combine({at: of[owner] for at, of in held.items() if owner in of})

    (call,) = (call for call in network.of("mask") if call.region == target)
    words = call.reply.content["update"]["flat"].numpy()
    context = session.mask_context(run.round(0).model, Request.read(call.message.content))
    public = {target: answers(network, "advertise")[target].public.mask}
    words = words - primitives.mask(secret("seeds", target), context, len(words))
    for peer in peers:
        words += primitives.pair_masks(peer, secret("mask_keys", peer), public, context, len(words))
    update = region_files.load_update(run, target, 1)
    assert np.abs(update).max() > 1e-3
    np.testing.assert_allclose(7 * fixed_point.decode(words), update, atol=1e-11, rtol=0)


def test_the_same_lists_are_refused_at_five_of_seven():
    _, network, _, _ = told_different_lists(5)
    reasons = [call.reply.error.reason for call in network.of("unmask")]
    assert len(reasons) == 6 and all("threshold is 5" in reason for reason in reasons)
