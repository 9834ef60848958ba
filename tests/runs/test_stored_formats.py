"""What each release stored, on a made-up table. Never regenerate or edit the archives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from support import unpack_stored

import fedpriv
from fedpriv.cli.main import main
from fedpriv.core.files import digest
from fedpriv.datasets.schema_file import read_schema
from fedpriv.store.ledger import Ledger
from fedpriv.store.run import SavedRun


def stored_summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def assert_predicts(folder, expected):
    found = fedpriv.open_run(folder).predict(pd.read_csv("staff.csv"))
    pd.testing.assert_frame_equal(found, pd.read_csv(expected), check_dtype=False, atol=1e-5)


def assert_same_model(folder, other):
    found, expected = (load_file(f"{each}/model.safetensors") for each in (folder, other))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5)


def test_a_stored_run_opens_resumes_and_is_attacked():
    unpack_stored("format-1")
    stored = stored_summary("run")
    assert_predicts("run", "predictions.csv")

    Path("run/rounds/0003.safetensors").unlink()
    shutil.rmtree("run/results")
    assert main(["resume", "run"]) == 0
    again = fedpriv.open_run("run").summary
    assert again["privacy"]["epsilon"] == pytest.approx(stored["privacy"]["epsilon"], rel=0.01)
    assert again["utility"]["auc"] == pytest.approx(stored["utility"]["auc"], abs=1e-3)
    assert again["attacks"]["loss"]["auc"] == pytest.approx(
        stored["attacks"]["loss"]["auc"], abs=0.01
    )


@pytest.mark.parametrize("name", ["secure", "ckks"])
def test_a_run_with_hidden_updates_opens_and_is_attacked(name):
    unpack_stored("runs-1")
    stored = stored_summary(name)
    assert fedpriv.open_run(name).summary == stored
    assert_predicts(name, f"{name}.csv")
    attacks = fedpriv.open_run(name).attack("loss", "update_cosine")
    assert attacks.loc["loss", "auc"] == pytest.approx(stored["attacks"]["loss"]["auc"], abs=1e-3)
    assert 0.3 < attacks.loc["update_cosine", "auc"] < 0.7


def test_every_kind_of_result_is_kept_and_reported():
    unpack_stored("runs-1")
    stored = stored_summary("attacked")
    assert len(stored["attacks"]) == 10
    assert fedpriv.open_run("attacked").summary == stored
    assert main(["resume", "attacked"]) == 0
    again = stored_summary("attacked")
    for section in ("attacks", "utility", "baselines", "leakage", "dataset", "training"):
        assert again[section] == stored[section]
    assert f"{stored['attacks']['lira']['auc']:.3f}" in Path("attacked/report.html").read_text()


@pytest.mark.parametrize(
    ("halfway", "unbroken"), [("halfway", "unbroken"), ("secure-halfway", "secure")]
)
def test_a_half_finished_run_ends_as_the_unbroken_one(halfway, unbroken):
    unpack_stored("runs-1")
    assert main(["resume", halfway]) == 0
    assert_same_model(halfway, unbroken)


@pytest.mark.usefixtures("undrawn")
def test_a_sweep_keeps_its_selection_and_resumes():
    unpack_stored("sweep-1")
    selection = json.loads(Path("sweep/selection.json").read_text())
    before = stored_summary("sweep/1")
    assert main(["select", "sweep", "--epsilon", "2"]) == 0
    assert json.loads(Path("sweep/selection.json").read_text()) == selection
    shutil.rmtree("sweep/1")
    assert main(["resume", "sweep"]) == 0
    epsilon = stored_summary("sweep/1")["privacy"]["epsilon"]
    assert epsilon == pytest.approx(before["privacy"]["epsilon"], rel=0.01)
    assert "Selected: “noise=16”" in Path("sweep/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "fingerprint"), [("schema.yaml", "a7e44625fa25"), ("drafted.yaml", "7c2752b025a8")]
)
def test_a_schema_keeps_its_fingerprint(name, fingerprint):
    """Seeded noise and a deployment's requests depend on it."""
    unpack_stored("runs-1")
    assert digest(read_schema(Path(name)).to_dict()).startswith(fingerprint)


def test_a_run_a_schema_and_a_ledger_of_version_2_and_an_exported_model_open():
    unpack_stored("format-2")
    for number, model in enumerate(("run", "model.onnx")):
        assert main(["predict", model, "staff.csv", "--out", f"{number}.csv"]) == 0
        found, stored = pd.read_csv(f"{number}.csv"), pd.read_csv("predictions.csv")
        pd.testing.assert_frame_equal(found, stored, atol=1e-5)
    assert main(["release", "run", "out"]) == 0
    first, *others = Ledger(Path("ledger.sqlite")).spends()
    assert first.purpose.release == read_schema("schema.yaml").cost and len(others) == 5


def test_a_release_folder_predicts_as_it_did():
    unpack_stored("runs-2")
    assert main(["predict", "published", "staff.csv", "--out", "again.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("published.csv"), atol=1e-6)


@pytest.mark.usefixtures("undrawn")
def test_runs_of_version_2_keep_their_epsilon_and_their_caveats():
    unpack_stored("runs-2")
    for name, caveat in (("secure", "public_sizes"), ("inferred", "inferred_schema")):
        stored = stored_summary(name)["privacy"]
        assert main(["resume", name]) == 0
        again = stored_summary(name)["privacy"]
        assert again["epsilon"] == pytest.approx(stored["epsilon"], rel=1e-3)
        assert again["caveats"] == stored["caveats"] and caveat in again["caveats"]
    assert_predicts("inferred", "inferred.csv")
    assert read_schema("drafted.yaml").format == 2
    assert main(["release", "secure", "again"]) == 0
    assert "records in each" in Path("again/index.html").read_text()


@pytest.mark.usefixtures("undrawn")
def test_an_interrupted_run_of_version_2_ends_with_the_unbroken_ones_weights():
    unpack_stored("runs-2")
    assert main(["resume", "halfway"]) == 0
    found, expected = (SavedRun.open(each).round(4).model for each in ("halfway", "inferred"))
    np.testing.assert_allclose(found, expected, atol=1e-5)
