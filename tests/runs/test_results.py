"""The result types read and write what the first release stored."""

import copy
import json
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedpriv.core.files import digest
from fedpriv.core.result import Result, Skipped
from fedpriv.runs.results import SavedResults, Summary, save_attack
from fedpriv.store import older
from fedpriv.store.run import Manifest


def stored(pattern):
    found = {}
    for path in sorted((Path(__file__).parent / "stored").glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            for member in archive:
                if Path(member.name).match(pattern):
                    name = f"{path.stem}/" * (member.name in found) + member.name
                    found[name] = json.load(archive.extractfile(member))
    return found


SUMMARIES = stored("summary.json")


def text(content):
    """Unlike ==, this tells 1 from 1.0 and from true, as the checksum does."""
    return json.dumps(content, sort_keys=True)


def _unstamped(content):
    return {key: value for key, value in content.items() if key != "sha256"}


def untyped_keys(value):
    if isinstance(value, Result):
        return [*value.model_extra, *untyped_keys(vars(value))]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    return [key for part in parts for key in untyped_keys(part)]


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_stored_summary_is_typed_throughout_and_written_back_unchanged(name):
    summary = Summary.from_dict(SUMMARIES[name])
    assert untyped_keys(summary) == []
    assert text(summary.to_dict()) == text(summary.replace().to_dict()) == text(SUMMARIES[name])


RESULTS = stored("results/*.json")


@pytest.mark.parametrize("path", RESULTS)
def test_a_stored_result_is_typed_throughout_and_written_back_unchanged(path):
    name, written = Path(path).stem, {}
    content = {
        k: v for k, v in RESULTS[path].items() if k not in ("format", "run", "file", "sha256")
    }
    run = SimpleNamespace(results=lambda: {name: content}, save_result=written.__setitem__)
    saved = SavedResults.of(run)
    assert untyped_keys(saved) == []
    if name in saved.attacks:
        save_attack(run, name, *saved.attacks[name].values())
    else:
        run.save_result(name, getattr(saved, name).to_dict())
    assert text(written) == text({name: content})


def test_an_attack_is_stored_under_the_first_observer_that_could_run_it():
    tested = Summary.from_dict(SUMMARIES["attacked/summary.json"]).attacks["loss"]["model"]
    written = {}
    run = SimpleNamespace(save_result=written.__setitem__)
    save_attack(run, "lira", Skipped(observer="server", skipped="No."), tested)
    observers = {"server": {"observer": "server", "skipped": "No."}, "model": tested.to_dict()}
    assert written["lira"] == {**tested.to_dict(), "observers": observers}


def edited(path, changes):
    part = content = copy.deepcopy(SUMMARIES["attacked/summary.json"])
    for key in path.split("."):
        part = part[key]
    part.update(changes)
    return content


@pytest.mark.parametrize(
    ("path", "changes", "refuted"),
    [
        ("attacks.canary", {}, False),
        ("attacks.canary", {"refuted": True}, True),
        ("attacks.canary", {"noise_as_claimed": False}, True),
        ("leakage.observers.server", {"refuted": True}, True),
        # The bound is 0.63, and an AUC must pass it by twice its interval's reach.
        ("attacks.loss", {"auc": 0.7, "auc_interval": [0.65, 0.75]}, False),
        ("attacks.loss", {"auc": 0.7, "auc_interval": [0.68, 0.72]}, True),
        ("attacks.loss", {"auc": 1.0, "auc_interval": [0.99, 1.0], "bound": None}, False),
        ("attacks.update_cosine.observers.region", {"auc": 0.9, "auc_interval": [0.85, 1.0]}, True),
        ("privacy.regions.East", {"epsilon_scoring": None, "from_a_later_version": 1}, False),
    ],
)
def test_any_one_result_can_refute_the_guarantee(path, changes, refuted):
    summary = Summary.from_dict(content := edited(path, changes))
    assert summary.refuted is refuted
    assert text(summary.to_dict()) == text(content)


def test_a_stored_schema_keeps_its_form_and_digest():
    for content in stored("run.json").values():
        manifest = Manifest.from_dict(older.manifest(_unstamped(content), Path()))
        assert manifest.schema_digest == digest(content["table_schema"])


def test_the_types_import_no_heavy_library():
    code = "import sys, fedpriv.runs.results; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "fedpriv.runs.results" in loaded.split()
    assert not {"torch", "dp_accounting", "scipy", "pandas"} & set(loaded.split())
