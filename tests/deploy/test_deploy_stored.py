"""Kits, ledgers and deployed runs as earlier releases stored them. The archives hold no key."""

import json
from collections import Counter
from pathlib import Path

import pytest
from deploy.federations import LoopbackFederation, edit
from support import unpack_stored

import fedpriv
from fedpriv.cli.main import main
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import CoordinatorKit, RegionKit
from fedpriv.privacy.budget import cost
from fedpriv.queries.by_recipe import queries_in
from fedpriv.runs.scores import stored_scores
from fedpriv.store.run import SavedRun


def with_new_keys(folder):
    coordinator = CoordinatorKit.open(Path(folder, "kits/coordinator"))
    keys.create_authority(coordinator.ca_cert, coordinator.ca_key)
    regions = {}
    for name in coordinator.admitted():
        kit = regions[name] = RegionKit.open(Path(folder, "kits/regions", name.lower()))
        kit.ca_cert.write_bytes(coordinator.ca_cert.read_bytes())
        coordinator.set_key(name, keys.create_node_key(kit.key, kit.public_key))
        edit(kit.local_file, data=str(Path(folder, f"data/{name}.csv").resolve()))
    return LoopbackFederation(coordinator, regions)


@pytest.fixture
def federation():
    unpack_stored("deployment-1")
    return with_new_keys("deployment")


def stopped_in_version_2(folder):
    """An additive model of four rounds, whose server died with the replies in hand.

    That was in round 3 for `plain` and `secure`, and at the scoring's second table for `scoring`.
    """
    unpack_stored("deployment-2")
    return with_new_keys(folder), SavedRun.open(f"{folder}/run")


def test_the_ledger_keeps_its_spends(federation, capsys):
    assert federation.rounds_charged("East") == [1, 2, 3, 1, 2]
    assert main(["deploy", "ledger", "deployment/kits/regions/east"]) == 0
    assert "Spent 5.3% of the budget" in capsys.readouterr().out


def test_a_stopped_run_resumes_from_the_stored_replies(federation):
    run = SavedRun.open("deployment/halfway")
    federation.resume(run)
    assert run.finished_rounds() == 3
    for name in federation.regions:
        assert federation.rounds_charged(name) == [1, 2, 3, 1, 2, 3]


def test_a_finished_run_opens_and_a_region_attacks_it(federation):
    stored = json.loads(Path("deployment/finished/summary.json").read_text())
    found = fedpriv.open_run("deployment/finished").summary
    assert found["utility"] == stored["utility"]
    assert found["privacy"]["epsilon"] == pytest.approx(stored["privacy"]["epsilon"], rel=0.01)
    words = ["deployment/kits/regions/east", "deployment/finished", "attacks=[loss]"]
    assert main(["deploy", "attack", *words]) == 0
    assert fedpriv.open_run("deployment/finished").attacks.loc["loss", "members"] > 0


def test_a_ledger_of_version_2_names_its_counts_and_scores_at_the_cost_that_it_charged():
    federation, _ = stopped_in_version_2("scoring")
    spends = federation.regions["East"].ledger().spends()
    kinds = ["counts", *["training"] * 3, "calibration", "accuracy"]
    assert [each.purpose.kind for each in spends] == kinds
    for each in spends:
        assert cost(each.purpose.release, each.order) == pytest.approx(each.cost, rel=1e-9)


@pytest.mark.parametrize(
    ("folder", "charged"),
    [("plain", [1, 2, 3, 4]), ("secure", [1, 2, 3, 3, 4]), ("scoring", [1, 2, 3, 4])],
)
def test_a_run_of_version_2_resumes_and_its_log_holds_all_that_was_charged(folder, charged):
    """An old reply is repeated in the clear alone: in a new sum it could meet other regions."""
    federation, run = stopped_in_version_2(folder)
    federation.resume(run)
    scores = stored_scores(run)
    assert scores.bands.regions == scores.outcomes.regions == tuple(federation.regions)
    for name, kit in federation.regions.items():
        assert federation.rounds_charged(name) == charged
        asked = run.log().released()[name] + run.log().released("test")[name]
        paid = Counter(each.purpose.release for each in kit.ledger().spends())
        assert paid <= Counter(query.terms for query in asked.elements())


def test_a_masked_round_of_version_2_is_logged_as_it_is_asked_today():
    """Or a seeded round, which repeats to the last bit, would count twice after an upgrade."""
    _, run = stopped_in_version_2("secure")
    for asked in run.log().requests:
        assert asked.queries == queries_in(run.recipe, asked.round, run.settings.trainer)
