"""Before a job without a model: who is there, whether they can share noise, and whether it fits."""

import re
from pathlib import Path

import pytest
from deploy.federations import NAMES, SCHEMA, LoopbackFederation, edit
from dp_accounting import get_sigma_gaussian
from jobs.fullest import Fullest
from sample_tables import refusal

from fedpriv.cli.main import main
from fedpriv.core.settings.overrides import with_values
from fedpriv.deploy.coordinator import gathering
from fedpriv.deploy.coordinator.gathering import ready_regions
from fedpriv.deploy.coordinator.preflight import can_share_noise, require_job_fits
from fedpriv.deploy.kits import roster
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.node.check import check_node
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.store.run import Manifest

POLICY = Policy.proposed(4.0).replace(questions=["quarters"], aggregations=["plain", "pinned"])


@pytest.fixture
def federation(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_PATIENCE_SECONDS", 0)
    return LoopbackFederation.create(tmp_path, 4, POLICY)


def ready(federation, timeout=60):
    with federation.connect() as grid:
        return ready_regions(federation.coordinator, grid, timeout)


def fits(federation, aggregation, **noise):
    manifest = Manifest(
        origin="deployment",
        settings=with_values({}, {"aggregation": aggregation, "randomness": "secure"}),
        table_schema=federation.coordinator.schema(),
        sizes=dict.fromkeys(NAMES, 280),
        fingerprint="",
        rows=1120,
        test_rows={},
    )
    return require_job_fits(manifest, Fullest(NAMES, GaussianNoise(**noise)), ready(federation))


def test_two_thirds_of_the_regions_are_enough(federation):
    federation.absent.add("West")
    assert list(ready(federation)) == ["East", "North", "South"]
    federation.absent.add("East")
    assert "2 of 4 regions are ready, and a question needs 3" in refusal(ready, federation, 1)


def test_noise_is_shared_only_where_every_region_is_ready_for_it(federation):
    east = federation.regions["East"]
    assert can_share_noise(ready(federation)) is None
    roster.pin_all(federation.regions)
    assert can_share_noise(ready(federation)) == 1
    for change, expected in (
        ({"colluders": 2}, 2),
        ({"colluders": 3}, None),
        ({"colluders": 1, "min_regions": 5}, None),
        ({"min_regions": 4}, 1),
        ({"mechanisms": ["dp_sgd"]}, None),
        ({"mechanisms": ["distributed"]}, 1),
    ):
        edit(east.policy_file, **change)
        assert can_share_noise(ready(federation)) == expected, change
    roster.pin(east, [federation.regions[name].mask_card for name in NAMES[:3]])
    assert can_share_noise(ready(federation)) is None


def test_a_job_is_checked_for_objections_keys_and_price_and_nothing_is_spent(federation):
    assert 0 < fits(federation, "plain", noise_multiplier=5) < 0.1
    assert "aggregation=secure" in refusal(lambda: fits(federation, "secure", noise_multiplier=5))
    assert "no roster" in refusal(lambda: fits(federation, "pinned", noise_multiplier=5))
    said = refusal(lambda: fits(federation, "plain", noise_multiplier=0.5))
    advised = float(re.search(r"An ε of (\S+) would fit", said)[1])
    assert 0.9 < fits(federation, "plain", noise_multiplier=get_sigma_gaussian(advised, 1e-5)) <= 1
    assert not any(kit.ledger().spends() for kit in federation.regions.values())


def test_a_node_answers_only_the_questions_that_its_policy_names(federation):
    east = federation.regions["East"]
    assert (
        "not list models under `questions` (only quarters)"
        in federation.ask_to_train("East").error.reason
    )
    assert not east.ledger().spends()
    east.policy_file.write_text("format: 1\nepsilon: 4\n")  # as an earlier release wrote it
    said = refusal(lambda: fits(federation, "plain", noise_multiplier=5))
    assert "East would refuse: its policy does not list quarters" in said
    assert federation.ask_to_train("East").has_content()
    assert "questions" not in east.policy().to_dict() and east.policy().format == 1


def test_a_new_kit_shares_noise_once_a_roster_is_pinned_and_not_before(tmp_path):
    Path("schema.yaml").write_text(SCHEMA)
    init = "deploy init kits --server 127.0.0.1:1 --schema schema.yaml --epsilon 4 --regions A"
    assert main(init.split()) == 0
    policy = RegionKit.open(Path("kits/regions/a")).policy()
    assert (policy.questions, policy.format) == (("tables", "regressions", "models"), 2)
    federation = LoopbackFederation.create(tmp_path / "new", 3, policy)
    east = federation.regions["East"]
    assert [each.subject for each in check_node(east) if each.verdict != "ok"] == ["connection"]
    share = {"mechanism": "distributed", "summed": 3, "colluders": 1, "batch_size": 280, "steps": 1}
    reply = federation.ask_to_train("East", plan=share, aggregation="pinned")
    assert "pinned no roster" in reply.error.reason and not east.ledger().spends()
    roster.pin_all(federation.regions)
    assert can_share_noise(ready(federation)) == 1
