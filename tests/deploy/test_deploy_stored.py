"""Kits, ledgers and deployed runs as the first release stored them. The archive holds no key."""

import json
from pathlib import Path

import pytest
from deploy.federations import LoopbackFederation, edit
from support import unpack_stored

import fedpriv
from fedpriv.cli.main import main
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import CoordinatorKit, RegionKit
from fedpriv.store.run import SavedRun


@pytest.fixture
def federation():
    unpack_stored("deployment-1")
    coordinator = CoordinatorKit.open(Path("deployment/kits/coordinator"))
    keys.create_authority(coordinator.ca_cert, coordinator.ca_key)
    regions = {}
    for name in coordinator.admitted():
        kit = regions[name] = RegionKit.open(Path("deployment/kits/regions", name.lower()))
        kit.ca_cert.write_bytes(coordinator.ca_cert.read_bytes())
        coordinator.set_key(name, keys.create_node_key(kit.key, kit.public_key))
        edit(kit.local_file, data=str(Path(f"deployment/data/{name}.csv").resolve()))
    return LoopbackFederation(coordinator, regions)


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
