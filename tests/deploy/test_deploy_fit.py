"""A run that fits can finish, and one that cannot finish costs nothing."""

import re

import pytest
from deploy.federations import LoopbackFederation
from deploy.test_deploy_budget import plan
from deploy.test_deploy_node import MODEL, refusal
from deploy.test_deploy_runs import NOISY, share_a_ckks_key

from fedpriv.app import guard
from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError
from fedpriv.jobs.fedavg import training_event
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.budget import ORDERS, best_order, cost, order_for, total_at
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries import updates

BOTH_TRAINERS = Policy(epsilon=4.0, trainers=("fused", "opacus"))


def nothing_spent(federation):
    return not any(kit.ledger().spends() for kit in federation.regions.values())


@pytest.mark.parametrize(
    ("trainer", "batch", "hidden", "steps"),
    [("fused", 16_000, 3000, 2), ("fused", 16_000, 4, 2000), ("opacus", 16_000, 3000, 2)],
)
def test_a_round_too_large_for_memory_costs_nothing(
    tmp_path, monkeypatch, trainer, batch, hidden, steps
):
    monkeypatch.setattr(guard, "_memory_mb", lambda: 2000)
    federation = LoopbackFederation.create(tmp_path, 1, BOTH_TRAINERS, rows=20_000)
    words = [f"train.batch_size={batch}", f"model.hidden=[{hidden}]", f"train.local_steps={steps}"]
    with pytest.raises(FedprivError, match=r"East would refuse: .* MB with .*Nothing was spent"):
        federation.submit("run", NOISY, *words, f"trainer={trainer}", "memory_mb=100000")
    asked = {"batch_size": batch, "steps": steps, "noise_multiplier": 100.0}
    architecture = MODEL.replace(hidden=(hidden,))
    reply = federation.ask_to_train("East", plan=asked, architecture=architecture, trainer=trainer)
    assert "lower train.batch_size" in refusal(reply)
    assert nothing_spent(federation)


def test_the_node_serves_each_size_up_to_the_one_that_it_refuses(tmp_path, monkeypatch):
    small = updates.NODE_RESOURCES.replace(memory_mb=1)
    monkeypatch.setattr(updates, "NODE_RESOURCES", small)
    federation = LoopbackFederation.create(tmp_path, 1, rows=280)
    asked = {"batch_size": 200, "steps": 1, "noise_multiplier": 50.0}
    replies = [
        federation.ask_to_train("East", plan=asked, architecture=MODEL.replace(hidden=(width,)))
        for width in range(315, 325)
    ]
    served = len(federation.rounds_charged("East"))
    assert 0 < served < 10 and all(reply.has_content() for reply in replies[:served])
    assert all("2 MB" in refusal(reply) for reply in replies[served:])


@pytest.mark.parametrize("aggregation", ["secure", "ckks"])
def test_noise_that_would_wrap_the_sum_around_costs_nothing(tmp_path, aggregation):
    federation = LoopbackFederation.create(tmp_path)
    share_a_ckks_key(federation)
    words = ["train.learning_rate=1000", "mechanism.clip_norm=1000", f"aggregation={aggregation}"]
    with pytest.raises(FedprivError, match="values could pass"):
        federation.submit("run", NOISY, *words)
    assert nothing_spent(federation)


def test_a_node_refuses_noise_out_of_range_before_it_charges(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 1)
    asked = {"mechanism": "gaussian", "noise_multiplier": 1e6, "clip_norm": 1e3}
    assert "values could pass" in refusal(federation.ask_to_train("East", plan=asked))
    assert nothing_spent(federation)


def test_ckks_keys_that_differ_or_are_damaged_cost_nothing(tmp_path):
    federation = LoopbackFederation.create(tmp_path)
    for kit in federation.regions.values():
        assert main(["deploy", "key", str(kit.folder)]) == 0
    with pytest.raises(FedprivError, match="must share one CKKS key"):
        federation.submit("run", NOISY, "aggregation=ckks")
    federation.regions["North"].ckks_key.write_bytes(b"damaged")
    with pytest.raises(FedprivError, match="North would refuse: it has no CKKS key"):
        federation.submit("run", NOISY, "aggregation=ckks")
    assert nothing_spent(federation)


def test_a_budget_of_4_pays_for_a_short_run_at_3_2_and_explains_the_rest(tmp_path, capsys):
    federation = LoopbackFederation.create(tmp_path, 1, rows=400)
    with pytest.raises(FedprivError, match=r"Rényi .* a fifth or more over a few") as refused:
        federation.submit("run", "mechanism.epsilon=3.9", "train.rounds=2")
    assert re.search(r"mechanism\.epsilon=(\S+) would fit", refused.value.fix)[1] == "3.2"
    run = federation.submit("run", "mechanism.epsilon=3.2", "train.rounds=2")
    assert run.results()["utility"]["scored_by"] == ["East"]
    assert "later runs with much noise cost up to 1.6 times" in capsys.readouterr().err
    federation.ask_to_train("East", plan={"noise_multiplier": 500.0})
    assert [spend.order for spend in federation.regions["East"].ledger().spends()] == [4] * 5


@pytest.mark.parametrize("limit", [0.5, 1.0, 4.0, 8.0])
def test_a_first_request_gets_its_best_order_and_never_halves_the_rest(limit):
    best, chosen = best_order(limit, 1e-5), set()
    gaussians = {order: total_at(order, limit, 1e-5) / order for order in ORDERS[: 2 * best]}
    allowed = [order for order in gaussians if gaussians[order] >= gaussians[best] / 2]
    for rows in (200, 5000, 10**6):
        for noise in (0.4, 0.7, 1.0, 1.5, 2.5, 10.0):
            asked = plan(rows=rows, noise_multiplier=noise)
            rounds = {each: total_at(each, limit, 1e-5) / cost(asked, each) for each in allowed}
            chosen.add(order := order_for(asked, limit, 1e-5))
            assert rounds[order] >= min(1000, max(rounds.values()))
            assert order == best or rounds[best] < 1000
            paid = min(int(rounds[order]), 100)
            assert noise != 1.0 or epsilon(training_event(asked, paid), 1e-5) < limit
    assert len(chosen) > 1
    assert order_for(GaussianNoise(noise_multiplier=20.0), limit, 1e-5) == best
