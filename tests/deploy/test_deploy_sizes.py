"""A region's size is declared, or else released with noise and charged."""

import shutil

import numpy as np
import pytest
from deploy.federations import BUDGET, SCHEMA, UNLIMITED, LoopbackFederation, new_kits, staff
from opacus.accountants import PRVAccountant

from fedpriv import PrivateFedAvg
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.coordinator.preflight import deployment
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.node.joining import join
from fedpriv.privacy.randomness import SecureStream
from fedpriv.privacy.terms import NoisySize
from fedpriv.runs.guarantees import privacy


def test_one_more_row_does_not_show_in_the_size(tmp_path):
    sizes = {1050: set(), 1051: set()}
    for attempt in range(8):
        kit, rows = new_kits(tmp_path / str(attempt), 1)[1]["East"], 1050 + attempt % 2
        staff("East", rows).to_csv("east.csv", index=False)
        sizes[rows].add(join(kit, tmp_path / "east.csv", test_share=0.0).rows)
        assert [spend.purpose.release for spend in kit.ledger().spends()] == [
            NoisySize(size_noise=30.0)
        ]
    assert all(len(each) > 1 and abs(np.mean(list(each)) - 1050) < 120 for each in sizes.values())


def test_a_size_is_as_noisy_as_it_is_charged_for_a_person_and_never_tiny():
    size = NoisySize(size_noise=30.0)
    drawn = [size.release(5000, 3, SecureStream()) for _ in range(300)]
    assert np.std(drawn) == pytest.approx(90, rel=0.25) and abs(np.mean(drawn) - 5000) < 35
    assert min(size.release(0, 1, SecureStream()) for _ in range(30)) == 30


def test_a_declared_size_costs_nothing(tmp_path):
    assert LoopbackFederation.create(tmp_path, 1, rows=300).regions["East"].ledger().spends() == []


def test_a_size_in_the_schema_counts_as_declared(tmp_path, monkeypatch):
    monkeypatch.setattr("deploy.federations.SCHEMA", SCHEMA + "sizes: {east: 500}\n")
    kit = LoopbackFederation.create(tmp_path, 1, rows=None).regions["East"]
    assert (kit.local().rows, kit.ledger().spends()) == (350, [])


def test_the_size_lies_inside_the_runs_epsilon_and_leaves_the_order_to_the_training(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 1, rows=None)
    words = ("train.batch_size=16", "train.local_steps=5")
    with pytest.raises(FedprivError, match="has released its size"):
        federation.submit("tiny", "mechanism.epsilon=0.05", *words)
    run = federation.submit("run", "mechanism.epsilon=0.3", *words)
    assert run.log().sizes == {"East": NoisySize(size_noise=30.0)}
    plan, accountant = run.recipe.regions[0], PRVAccountant()
    accountant.history = [(plan.noise_multiplier, 16 / plan.rows, 15), (30.0, 1.0, 1)]
    assert accountant.get_epsilon(1e-5, eps_error=2e-3) == pytest.approx(0.3, abs=0.005)
    assert 0.297 < PrivateFedAvg._on(deployment(run)).epsilon == privacy(run).epsilon <= 0.3

    orders = []
    for name, rows in (("noisy", None), ("declared", 280)):
        other = LoopbackFederation.create(tmp_path / name, 1, rows=rows)
        other.ask_to_train("East", plan={"noise_multiplier": 0.8, "batch_size": 8})
        orders.append(other.regions["East"].ledger().spends()[-1].order)
    assert max(orders) < federation.regions["East"].ledger().spends()[-1].order


def test_a_trial_gives_its_exact_size_and_so_has_no_epsilon(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 1, UNLIMITED, test_seed=0)
    run = federation.submit("run", "mechanism.epsilon=1", "train.rounds=1")
    assert (
        run.recipe.regions[0].rows == 280 and PrivateFedAvg._on(deployment(run)).epsilon == np.inf
    )


def test_joining_a_second_copy_of_the_kit_brings_no_second_budget(tmp_path):
    kit = new_kits(tmp_path, 1, BUDGET)[1]["East"]
    twin = RegionKit(shutil.copytree(kit.folder, tmp_path / "twin"))
    for each in (kit, twin):
        join(each, tmp_path / "data/East.csv")
    assert len(twin.ledger().spends()) == 2
    with pytest.raises(FedprivError, match="not the copy that has last spent"):
        kit.ledger().spends()
