"""Shared noise on real nodes, against a coordinator that misbehaves in each of six known ways."""

import contextlib
import json
import sqlite3
from dataclasses import replace

import numpy as np
import pytest
from deploy.federations import BUDGET, NAMES, LoopbackFederation, edit, new_kits, train_content
from deploy.test_deploy_stored import federation as stored_federation  # noqa: F401
from flwr.app import RecordDict
from support import releases, scorings

from fedpriv.cli.deploy.coordinator import run_settings
from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.coordinator import gathering
from fedpriv.deploy.coordinator import submit as deployed
from fedpriv.deploy.kits import roster
from fedpriv.deploy.node.records import identity
from fedpriv.deploy.node.region import DeployedRegion
from fedpriv.privacy.budget import cost
from fedpriv.runs.lifecycle import finish
from fedpriv.runs.scores import stored_scores
from fedpriv.store.run import SavedRun
from fedpriv.strategies.aggregation.pinned import client
from fedpriv.strategies.messages import KEY_EXCHANGE, Request, Roster, read_vector

SHARING = BUDGET.replace(mechanisms=["distributed", "dp_sgd"], aggregations=["pinned", "secure"])


@pytest.fixture
def federation(tmp_path):
    found = LoopbackFederation.create(tmp_path, 4, SHARING)
    roster.pin_all(found.regions)
    return found


def submit(federation, *words, out="run"):
    usual = ("mechanism=distributed", "train.rounds=4", "federation.timeout=5", f"out={out}")
    merged = {word.partition("=")[0]: word for word in (*usual, *words)}
    settings = run_settings(list(merged.values()))
    return deployed.submit(federation.coordinator, settings, federation.connect)


def ask(federation, name, among=NAMES, plan=None, weight=0.1, weights=None, work=None, **changes):
    """One region's masked words, or the text of its refusal."""
    kit = federation.regions[name]
    shared = {"mechanism": "distributed", "summed": len(among), "colluders": 1, "steps": 1}
    plan = shared | {"batch_size": identity(kit).rows, "noise_multiplier": 20.0} | (plan or {})
    pinned = roster.pinned_keys(federation.regions["East"]).digest
    listed = Roster(pinned=pinned, weights=dict.fromkeys(among, 1) | (weights or {}))
    content = train_content(kit, weight, plan | UNSHARED, aggregation="pinned", roster=listed)
    request = json.loads(content["request"]["json"]) | changes
    request["query"]["plan"] |= plan
    request["query"]["work"] = work
    content["request"]["json"] = json.dumps(request)
    reply = federation.send(name, "train", content)
    if reply.has_error():
        return reply.error.reason
    return read_vector(reply.content, "masked", 34, np.uint64)


UNSHARED = {"mechanism": "dp_sgd", "summed": None, "colluders": None, "clip_norm": 1.0}


def opens(*words):
    """Whether these vectors add up to numbers of the size of sums, and not to random words."""
    assert not any(isinstance(each, str) for each in words), words
    return bool(np.abs(np.sum(words, axis=0).view(np.int64).astype(float)).max() < 2.0**45)


def spends(federation):
    return [len(kit.ledger().spends()) for kit in federation.regions.values()]


def test_only_the_whole_roster_opens_the_sum(federation):
    words = [ask(federation, name) for name in NAMES]
    assert opens(*words)
    assert not any(opens(*words[:count]) for count in (1, 2, 3))


def test_trap_1_stored_replies_cannot_cancel_the_peers_noise(federation):
    first = [ask(federation, name) for name in NAMES]
    for name, words in zip(NAMES, first, strict=True):
        np.testing.assert_array_equal(ask(federation, name), words)
    assert "answers it once" in ask(federation, "East", weight=0.2)
    # Under a new round, East is charged, and its masks fit none of the stored replies.
    assert not opens(ask(federation, "East", weight=0.2, round=2), *first[1:])
    assert spends(federation) == [2, 1, 1, 1]


def test_a_lost_reply_is_never_drawn_again_under_the_same_masks(federation):
    ask(federation, "East")
    path = federation.regions["East"].ledger().path
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM replies")
    assert "answers it once" in ask(federation, "East")


def test_trap_2_different_lists_of_who_is_there_open_nothing(federation):
    lists = {"East": NAMES, "North": NAMES, "South": NAMES[:3], "West": ("East", "North", "West")}
    words = [ask(federation, name, among) for name, among in lists.items()]
    subsets = ([w for at, w in enumerate(words) if bits >> at & 1] for bits in range(1, 16))
    assert not any(opens(*subset) for subset in subsets)
    # And there is no step in which a region gives a secret away.
    request = train_content(federation.regions["East"], aggregation="pinned")["request"]
    reply = federation.send("East", KEY_EXCHANGE, RecordDict({"request": request}))
    assert list(reply.content) == ["ready"] and spends(federation) == [1] * 4


def test_trap_3_no_weight_or_coarse_grid_sets_a_share_apart(federation, monkeypatch):
    shares, release = [], DeployedRegion.release
    monkeypatch.setattr(
        DeployedRegion, "release", lambda *args: shares.append(release(*args)) or shares[-1]
    )
    words = [ask(federation, name, weights={"East": 10**9, "North": 7919}) for name in NAMES]
    np.testing.assert_array_equal(np.sum(words, axis=0).view(np.int64), np.sum(shares, axis=0))
    assert all(0.1 < np.mean(share % 2) < 0.9 for share in shares)


@pytest.mark.parametrize(
    "less",
    [{"noise_multiplier": 10.0}, {"clip_norm": 0.5}, {"colluders": 2}, {"learning_rate": 0.2}],
    ids=lambda less: next(iter(less)),
)
def test_trap_4_peers_that_are_told_other_terms_open_nothing(federation, less):
    assert not opens(ask(federation, "East"), *(ask(federation, n, plan=less) for n in NAMES[1:]))


def test_trap_4_would_work_if_the_masks_ignored_the_terms(federation, monkeypatch):
    monkeypatch.setattr(client, "context_of", lambda request, model: str(request.round))
    less = {"noise_multiplier": 10.0}
    assert opens(ask(federation, "East"), *(ask(federation, n, plan=less) for n in NAMES[1:]))


def test_trap_4_shares_must_be_sized_for_the_roster_and_the_policy(federation):
    assert "not sized for the round's roster" in ask(federation, "East", plan={"summed": 40})
    assert "fewer than 3" in ask(federation, "East", NAMES[:2])
    for aggregation in ("plain", "secure", "ckks"):
        assert "without pinned masks" in ask(federation, "East", aggregation=aggregation)
    edit(federation.regions["East"].policy_file, colluders=2)
    assert "needs mechanism.colluders=2" in ask(federation, "East")
    assert spends(federation) == [0] * 4


def test_trap_5_the_coordinator_can_neither_invent_nor_swap_a_region(federation, tmp_path):
    assert "has not pinned" in ask(federation, "East", (*NAMES, "Ghost"))
    own = LoopbackFederation.create(tmp_path / "puppets", 4, SHARING)
    roster.pin_all(own.regions)
    federation.regions["West"] = own.regions["West"]  # admitted under West's name, with other keys
    assert "has pinned another roster" in ask(federation, "West")
    with pytest.raises(FedprivError, match="must have pinned one roster"):
        submit(federation)
    assert spends(federation) == [0] * 4


def test_trap_5_a_kit_that_arrives_with_a_mask_key_cannot_join(tmp_path):
    _, kits = new_kits(tmp_path)
    kits["East"].private.mkdir()
    kits["East"].mask_key.write_bytes(bytes(32))
    assert main(["deploy", "join", str(kits["East"].folder), "data/East.csv"]) == 1


def test_trap_5_a_colluder_with_a_twin_of_anothers_key_cancels_no_mask(federation, tmp_path):
    keys = roster.pinned_keys(federation.regions["North"])
    twin = keys.members["East"][:31] + bytes([keys.members["East"][31] ^ 0x80])
    (card := tmp_path / "west.pub").write_text(
        json.dumps({"format": 1, "keys": {"West": twin.hex()}})
    )
    with pytest.raises(FedprivError, match="a key of its own"):
        roster.pin(federation.regions["North"], [federation.regions["East"].mask_card, card])
    fooled = replace(keys, members={**keys.members, "West": twin})
    assert fooled.masks(["East", "North", "West"], "context", 8).all()


def test_trap_6_a_smaller_roster_needs_fresh_noise_and_a_new_charge(federation):
    first = [ask(federation, name) for name in NAMES]  # West's is "late"
    assert all("answers it once" in ask(federation, name, NAMES[:3]) for name in NAMES[:3])
    second = [ask(federation, name, NAMES[:3], round=2) for name in NAMES[:3]]
    west = (np.sum(first, axis=0) - np.sum(second, axis=0)).view(np.int64) / 2**24
    assert west.std() > 20  # all of both sums' noise, where West's own share is 11.5
    assert spends(federation) == [2, 2, 2, 1]


def test_trap_6_without_noise_there_is_no_smaller_roster(federation):
    edit(federation.regions["East"].policy_file, epsilon="unlimited")
    assert "all regions" in ask(federation, "East", NAMES[:3], {"noise_multiplier": 0.0})


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("model", ["dense", "additive"])
def test_a_deployed_run_learns_and_each_ledger_records_both_costs(federation, model, capsys):
    run = submit(federation, f"model={model}", "train.rounds=12", "mechanism.epsilon=2")
    stated = finish(run).to_dict()
    assert stated["privacy"]["epsilon"] == pytest.approx(2, rel=0.01)
    assert stated["privacy"]["epsilon_without_aggregation"] > 3.5
    kit = federation.regions["East"]
    rounds = [each for each in kit.ledger().spends() if each.purpose.round][:12]
    assert [each.purpose.kind == "counts" for each in rounds] == [model != "dense"] + [False] * 11
    for each in rounds:
        assert each.cost == cost(each.purpose.release, each.order)
        assert each.purpose.cost_without_aggregation == pytest.approx(3 * each.cost)
    assert main(["deploy", "ledger", str(kit.folder)]) == 0
    assert "a region has only its own share" in " ".join(capsys.readouterr().out.split())
    words = [str(kit.folder), "run", "attacks=[update_regression]"]
    assert main(["deploy", "attack", *words]) == 0
    assert finish(run).utility.accuracy > 0.75


def test_a_run_starts_without_an_absent_office_and_survives_a_drop_out(federation, monkeypatch):
    def dies_in_round_2(message, answer):
        reply = answer()
        if "model" in message.content and Request.read(message.content).round == 2:
            federation.absent.add("West")
            raise ConnectionError
        return reply

    federation.faults["West"] = dies_in_round_2
    run = submit(federation)
    assert [len(saved.weights) for saved in run.rounds()[1:]] == [4, 3, 3, 3]
    assert [federation.rounds_charged(n) for n in ("East", "West")] == [[1, 2, 2, 3, 4], [1, 2]]
    assert finish(run).privacy.regions["East"].rounds == 5
    monkeypatch.setattr(gathering, "_PATIENCE_SECONDS", 0)
    assert submit(federation, "train.rounds=1", out="next").recipe.names == list(NAMES[:3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda kit: kit.roster_file.unlink(), "has pinned no roster"),
        (lambda kit: edit(kit.policy_file, mechanisms=["dp_sgd"]), "not allow mechanism=distri"),
        (lambda kit: edit(kit.policy_file, min_regions=4), "needs 4 regions in a sum"),
        (lambda kit: edit(kit.policy_file, colluders=2), "colluders=2 or more"),
    ],
)
def test_a_run_that_a_region_would_refuse_spends_nothing(federation, change, message):
    change(federation.regions["North"])
    with pytest.raises(FedprivError, match=message):
        submit(federation)
    assert spends(federation) == [0] * 4


def test_bins_that_would_fail_for_some_records_only_are_refused(federation):
    run = submit(federation, "model=additive")
    bins = run.recipe.architecture.binning
    for wrong in (bins.replace(target_bins=1), bins.replace(columns=bins.columns * 2)):
        shape = run.recipe.architecture.replace(binning=wrong)
        reply = federation.ask_to_train("East", architecture=shape, aggregation="secure")
        assert "bins do not fit" in reply.error.reason


def test_kits_of_the_first_release_take_it_up_and_keep_their_history(stored_federation, capsys):  # noqa: F811
    kits = stored_federation.regions
    for kit in kits.values():
        assert main(["deploy", "roster", str(kit.folder)]) == 0
        edit(kit.policy_file, mechanisms=["distributed"], aggregations=["pinned"])
    capsys.readouterr()
    digests = set()
    for kit in kits.values():
        others = [str(each.mask_card) for each in kits.values() if each != kit]
        assert main(["deploy", "roster", str(kit.folder), *others]) == 0
        digests.add(capsys.readouterr().out.splitlines()[1])
    assert len(digests) == 1

    def version():
        with contextlib.closing(sqlite3.connect(kits["East"].ledger().path)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    assert version() == 1
    submit(stored_federation)
    assert stored_federation.rounds_charged("East") == [1, 2, 3, 1, 2, 1, 2, 3, 4]
    assert version() == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"East": "11" * 32}, "a second key"),
        ({"North": "11" * 31}, "not a region's mask.pub"),
        ({"North": "00" * 32}, "no usable key"),
        ({"east": "22" * 32}, "named twice"),
        ({"North": "11" * 32, "North 2": "22" * 32}, "several regions"),
        ([], "not a region's mask.pub"),
    ],
)
def test_a_wrong_card_pins_nothing(federation, tmp_path, keys, message):
    kit, card = federation.regions["East"], tmp_path / "card.pub"
    before = kit.roster_file.read_bytes()
    card.write_text(json.dumps({"format": 1, "keys": keys}))
    with pytest.raises(FedprivError, match=message):
        roster.pin(kit, [card])
    assert kit.roster_file.read_bytes() == before


def losing_once(federation, name, wanted):
    """The region's first reply that `wanted` picks is charged, and then neither sent nor stored."""

    def fault(message, answer):
        reply = answer()
        if "model" in message.content and wanted(Request.read(message.content)):
            del federation.faults[name]
            path = federation.regions[name].ledger().path
            with contextlib.closing(sqlite3.connect(path)) as database, database:
                database.execute("DELETE FROM replies")
            raise KeyboardInterrupt
        return reply

    federation.faults[name] = fault


def test_a_node_killed_while_counting_is_asked_again_and_charged_again(federation):
    losing_once(federation, "West", lambda request: request.round == 1)
    with pytest.raises(SystemExit):
        submit(federation, "model=additive", "mechanism.epsilon=2", "train.rounds=2")
    federation.resume(run := SavedRun.open("run"))
    assert len(run.round(1).weights) == 4
    assert [federation.rounds_charged(name) for name in NAMES] == [[1, 1, 2]] * 4
    assert releases(run) == dict.fromkeys(NAMES, 3)


def test_a_run_killed_while_scoring_gets_both_tables_and_counts_what_was_released(federation):
    losing_once(federation, "West", lambda request: request.query.part == "test")
    with pytest.raises(SystemExit):
        submit(federation, "mechanism.epsilon=2", "train.rounds=1")
    federation.resume(run := SavedRun.open("run"))
    found = stored_scores(run)
    assert found.bands.regions == found.outcomes.regions == NAMES
    assert len(scorings(run)) == 3 and spends(federation) == [4] * 4


@pytest.mark.drill
def test_a_round_that_cannot_be_paid_for_twice_is_left_out_so_that_the_run_finishes(federation):
    def drops_out_of_round_2(message, answer):
        if "model" in message.content and Request.read(message.content).round == 2:
            raise ConnectionError
        return answer()

    federation.faults["West"] = drops_out_of_round_2
    run = submit(federation, "mechanism.epsilon=3.4", "train.rounds=3")
    assert run.void_rounds() == [2] and federation.rounds_charged("East") == [1, 2, 3]


def test_with_its_own_noise_no_region_is_singled_out_by_other_terms_or_a_weight(federation):
    own = UNSHARED | {"batch_size": 32, "steps": 2}
    work = {"batch_size": 32, "count": 2, "in_epochs": False}

    def is_opened(number, **for_east):
        plans = dict.fromkeys(NAMES, own) | {"East": own | for_east}
        words = [ask(federation, n, plan=plans[n], round=number, work=work) for n in NAMES]
        return opens(*words)

    assert is_opened(1, noise_multiplier=30.0)
    tricks = [
        {"steps": 50},
        {"batch_size": 2},
        {"learning_rate": 0.5},
        {"class_weights": [1.0, 0.1]},
    ]
    assert not any(is_opened(number, **trick) for number, trick in enumerate(tricks, 2))
    heavy = ask(federation, "East", plan=own, round=9, weights={"East": 10**9})
    assert "weights must be equal" in heavy
