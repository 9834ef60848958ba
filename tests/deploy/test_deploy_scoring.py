"""A region's ε covers its accuracy counts too."""

import math

import pytest
from deploy.federations import BUDGET, SCHEMA, LoopbackFederation, edit, staff
from flwr.app import Error, Message
from scipy.optimize import brentq
from scipy.stats import norm

from fedpriv.deploy.kits import roster
from fedpriv.deploy.node.records import identity, records
from fedpriv.runs.bounds import region_tradeoffs
from fedpriv.runs.lifecycle import finish
from fedpriv.runs.results import stored_ledgers
from fedpriv.runs.scores import stored_scores
from fedpriv.store.run import SavedRun
from fedpriv.strategies.messages import Request


def gaussian_epsilon(shift, delta=1e-5):
    def excess(e):
        return (
            norm.cdf(shift / 2 - e / shift) - math.exp(e) * norm.cdf(-shift / 2 - e / shift) - delta
        )

    return brentq(excess, 0, 50)


@pytest.fixture
def late(tmp_path, monkeypatch):
    """South leaves after the greeting, and is back for the scoring."""
    federation = LoopbackFederation.create(tmp_path)

    def save_round(run, finished, *folder, save=SavedRun.save_round):
        save(run, finished, *folder)
        federation.absent = set() if finished.number >= 3 else {"South"}

    monkeypatch.setattr(SavedRun, "save_round", save_round)
    return federation


def train(federation):
    run = federation.submit("run", "mechanism.epsilon=2", "federation.quorum=2")
    return run, finish(run).to_dict()["privacy"]["regions"]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("lost", [False, True])
def test_a_region_that_only_scored_shows_what_its_counts_cost(late, lost):
    def lose(message, answer):
        reply = answer()
        scoring = (
            "request" in message.content and Request.read(message.content).query.part == "test"
        )
        return Message(Error(1, ""), reply_to=message) if scoring and lost else reply

    late.faults["South"] = lose
    run, regions = train(late)
    spends = late.regions["South"].ledger().spends()
    expected = gaussian_epsilon(
        math.hypot(*(1 / each.purpose.release.noise_multiplier for each in spends))
    )
    assert regions["South"]["rounds"] == 0
    assert regions["South"]["epsilon"] == pytest.approx(expected, rel=0.01)
    assert regions["East"]["epsilon"] == pytest.approx(2, abs=0.01)
    assert region_tradeoffs(run)["South"].max_auc() > 0.51


def test_counts_that_a_policy_keeps_home_cost_nothing(late):
    edit(late.regions["South"].policy_file, metrics=[])
    assert train(late)[1]["South"]["epsilon"] == 0


@pytest.mark.parametrize("aggregation", ["secure", "pinned"])
def test_the_tables_travel_under_the_runs_own_aggregation(tmp_path, aggregation):
    policy = BUDGET.replace(epsilon=30.0, aggregations=[aggregation])
    federation, seen = LoopbackFederation.create(tmp_path, 3, policy), set()
    roster.pin_all(federation.regions)

    def watch(message, answer):
        if (
            "model" in message.content
            and (request := Request.read(message.content)).query.part == "test"
        ):
            seen.add(request.aggregation)
        return answer()

    federation.faults["East"] = watch
    words = (f"aggregation={aggregation}", "mechanism.epsilon=10", "train.rounds=1")
    found = stored_scores(federation.submit("run", *words))
    assert seen == {aggregation}
    held_out = sum(len(records(kit).rows.test) for kit in federation.regions.values())
    for table in (found.bands, found.outcomes):
        margin = 5 * table.noise * math.sqrt(len(table.counts))
        assert abs(sum(table.counts) - held_out) < margin < held_out / 2


def test_a_ledger_that_began_with_single_rows_gives_a_run_on_persons_no_total(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 1)
    kit = federation.regions["East"]
    federation.ask_to_train("East")
    staff("East").reset_index(names="id").to_csv(kit.local().data, index=False)
    for each in (kit, federation.coordinator):
        each.schema_file.write_text(SCHEMA + "person: {column: id, max_rows: 1}\n")
    records.cache_clear(), identity.cache_clear()
    run = federation.submit("run", "mechanism.noise_multiplier=4", "train.rounds=1")
    assert stored_ledgers(run).regions["East"].epsilon is None
