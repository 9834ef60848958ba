import csv
import json
import shutil
import stat

import numpy as np
import pytest
from support import small_run

from fedpriv.attacks.membership import references
from fedpriv.core.errors import FedprivError
from fedpriv.models.registry import model_for
from fedpriv.runs.lifecycle import attack
from fedpriv.runs.measures import shadow_cache
from fedpriv.runs.measures.membership import OBSERVERS
from fedpriv.runs.measures.trial import draw_trial
from fedpriv.store import truth
from fedpriv.store.run import SavedRun

ON_THE_MODEL = ["loss", "gap", "shadow", "lira", "rmia"]
EVERY = [*ON_THE_MODEL, "update_cosine", "update_regression"]
SHARED = ("dataset.regions=2", "dataset=adult", "mechanism=none", "baselines=false")


def attacked(run, names, **membership):
    return attack(run, run.settings.replace(attacks=names, membership=membership)).to_dict()[
        "attacks"
    ]


def per_observer(result):
    return result.get("observers", {result["observer"]: result})


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory):
    words = ("dataset.rows=1000", "dataset.test_share=0.5", "model.hidden=[32]", "train.rounds=6")
    training = ("train.local_steps=120", "train.batch_size=25", "train.learning_rate=0.4")
    run, _ = small_run(tmp_path_factory.mktemp("overfitted") / "run", *SHARED, *words, *training)
    return run, attacked(run, EVERY, shadows=8, observers=["model", "region", "server"])


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return small_run(tmp_path_factory.mktemp("tiny") / "run", *SHARED, "dataset.rows=300")[0]


@pytest.fixture
def copied(tiny, tmp_path):
    return SavedRun.open(shutil.copytree(tiny.path, tmp_path / "copy"))


@pytest.mark.parametrize("name", EVERY)
def test_every_attack_finds_an_overfitted_run_and_passes_its_controls(overfitted, name):
    results = per_observer(overfitted[1][name])
    assert set(results) == set(OBSERVERS[name][0])
    for result in results.values():
        # Loss and cosine are weak on a few hundred rows. Their control shows that they work.
        weak = name in ("loss", "update_cosine")
        assert (result["auc"] if weak else result["auc_interval"][0]) > 0.5
        assert result["controls"]["known_leak"]["found"]
        assert result["controls"]["shuffled"]["auc"] == pytest.approx(0.5, abs=0.08)
        assert result["bound"] is None
        for part in (result, *result["regions"].values()):
            assert part["members"] == part["non_members"]
        assert sum(part["members"] for part in result["classes"].values()) == result["members"]


def test_calibrating_on_shadows_beats_the_plain_loss(overfitted):
    auc = {name: result["auc"] for name, result in overfitted[1].items()}
    assert min(auc["lira"], auc["rmia"]) > auc["loss"] + 0.05


def test_offline_attacks_work_too(overfitted):
    results = attacked(overfitted[0], ["lira", "rmia"], shadows=8, online=False)
    for name in ("lira", "rmia"):
        assert not results[name]["online"] and results[name]["auc_interval"][0] > 0.5


def test_gap_is_the_difference_between_training_and_test_accuracy(overfitted):
    run, results = overfitted
    model, regions = run.rounds()[-1].model, truth.load_regions(run)
    train, test = (
        np.mean([model_for(run.recipe.architecture).predict(model, s.x) == s.y for s in sides])
        for sides in zip(*((region.train, region.test) for region in regions), strict=True)
    )
    assert results["gap"]["advantage"] == pytest.approx(train - test)


def test_a_region_is_not_scored_on_its_own_records(overfitted):
    run, results = overfitted
    assert list(results["lira"]["observers"]["region"]["regions"]) == run.recipe.names[1:]


def test_the_noise_factor_reaches_the_attack_network(tiny):
    plain, noisy = (attacked(tiny, ["shadow"], noise_factor=f)["shadow"] for f in (0.0, 1.0))
    assert plain["roc"] != noisy["roc"]


@pytest.mark.parametrize("shadow_share", [0.0, 0.5])
def test_shadow_rows_are_neither_members_nor_scored(tmp_path, shadow_share):
    run, _ = small_run(tmp_path / "run", *SHARED, f"dataset.shadow_share={shadow_share}")
    regions = truth.load_regions(run)
    for region in regions:
        for rows in (region.train, region.test, region.shadow):
            rows.x[:, 0] = rows.source
    trial = draw_trial(regions, run.recipe.names, 1.0, 0, needs_population=True)
    spare = set(trial.population.x[:, 0])
    assert len(spare) > 300 and spare.isdisjoint(trial.source)
    assert set(trial.source[trial.member]) == {i for r in regions for i in r.train.source}


def test_under_strong_noise_no_attack_exceeds_the_proven_bound(tmp_path):
    run, _ = small_run(
        tmp_path / "run", *SHARED, "dataset.rows=1500", "mechanism=dp_sgd", "mechanism.epsilon=0.5"
    )
    for each in attacked(run, EVERY, shadows=4).values():
        for result in per_observer(each).values():
            assert 0.5 < result["bound"]["auc"] < 0.6
            assert result["auc_interval"][0] <= result["bound"]["auc"]


@pytest.mark.quick_cases(0, 2)
@pytest.mark.parametrize(
    "words",
    [
        ("dataset.rows=40", "dataset.regions=10", "federation.fraction=0.2"),
        ("dataset.rows=200", "dataset.regions=1", "model.hidden=[]", "mechanism=gaussian"),
        ("dataset.rows=200", "model.hidden=[12,4]", "mechanism=dp_sgd", "mechanism.share=0.2"),
        ("dataset.rows=200", "mechanism=sparse", "federation.weighting=size"),
    ],
)
def test_odd_runs_give_figures_or_a_reason(tmp_path, words):
    run, _ = small_run(tmp_path / "run", *SHARED, *words)
    observers = ["model", "region", "server"]
    for each in attacked(run, EVERY, shadows=4, known_share=0.5, observers=observers).values():
        for result in per_observer(each).values():
            assert result.get("skipped") or "50% of each region's" in result["knowledge"]
            assert ("auc" in result) != ("skipped" in result)


def test_with_one_regions_records_only_that_region_is_scored(copied, monkeypatch):
    own = copied.recipe.names[0]
    monkeypatch.setattr(truth, "known_regions", lambda run: [own])
    results = attacked(copied, EVERY, shadows=4, observers=["model", "region", "server"])
    for each in results.values():
        assert all(list(result["regions"]) == [own] for result in per_observer(each).values())
    assert results["update_regression"]["observers"]["region"]["auc"] > 0.9


def test_a_server_that_holds_ciphertexts_is_not_tested_rather_than_safe(tmp_path):
    run, _ = small_run(
        tmp_path / "run", *SHARED, "dataset.rows=300", "dataset.regions=3", "aggregation=ckks"
    )
    result = attacked(run, ["update_regression"])["update_regression"]
    assert set(result["observers"]["server"]) == {"observer", "skipped"}
    assert result["observer"] == "region" and result["auc"] > 0.8


def test_exposed_records_are_listed_in_private_and_nowhere_else(copied):
    attacked(copied, ["update_regression"], list_exposed=7)
    (file,) = copied.path.rglob("exposed-*server.csv")
    assert file.parent.name == "private" and stat.S_IMODE(file.stat().st_mode) == 0o600
    listed = list(csv.DictReader(file.read_text().splitlines()))
    assert len(listed) == 7
    for entry in listed:
        assert int(entry["row"]) - 1 in truth.load_region(copied, entry["region"]).train.source
    assert listed[0]["score"] not in (copied.path / "summary.json").read_text()


@pytest.fixture
def trained(monkeypatch):
    """The number of shadows in each stack that is trained, leaving out the control's."""
    counts, real = [], references.train_federations

    def counting(table, federations, resources):
        counts.extend([len(federations)] * (federations[0].recipe.architecture.classes == 2))
        return real(table, federations, resources)

    monkeypatch.setattr(references, "train_federations", counting)
    return counts


def test_shadows_are_shared_resumed_and_mended(copied, trained):
    first = attacked(copied, ["lira", "rmia"], shadows=20)["lira"]
    assert trained == [8, 8, 4]
    lost, broken, _ = (copied.path / "private/shadows").iterdir()
    lost.unlink()
    broken.write_bytes(broken.read_bytes()[:-9])
    assert attacked(copied, ["lira"], shadows=20)["lira"] == first
    assert len(trained) == 5


def test_shadows_are_never_reused_for_other_settings_code_or_runs(
    copied, trained, tmp_path, monkeypatch
):
    attacked(copied, ["lira"], shadows=4)
    attacked(copied, ["lira"], shadows=4, known_share=0.9)
    twin, _ = small_run(tmp_path / "twin", *SHARED, "dataset.rows=300")
    shutil.copytree(copied.path / "private/shadows", twin.path / "private/shadows")
    attacked(twin, ["lira"], shadows=4)
    monkeypatch.setattr(shadow_cache, "code_version", lambda: "next")
    attacked(copied, ["lira"], shadows=4)
    assert trained == [4] * 4


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("rounds/0002.safetensors", "cut", "is damaged"),
        ("rounds/0003.safetensors", "remove", "2 of its 3 rounds"),
        ("private/rows-1.safetensors", "remove", "is missing"),
        ("private/rows-0.safetensors", "swap", "comes from another run"),
    ],
)
def test_a_harmed_run_gets_a_clear_message_and_keeps_its_results(
    copied, overfitted, file, harm, message
):
    before, path = attacked(copied, ["loss"])["loss"], copied.path / file
    content = {"cut": path.read_bytes()[:99], "swap": (overfitted[0].path / file).read_bytes()}
    path.write_bytes(content[harm]) if harm in content else path.unlink()
    with pytest.raises(FedprivError, match=message):
        attacked(copied, ["loss", "update_regression"])
    assert json.loads((copied.path / "summary.json").read_text())["attacks"]["loss"] == before
