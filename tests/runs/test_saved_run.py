import json
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn import metrics
from support import SMALL, fedpriv_command, small_run, small_settings

from fedpriv.cli.main import main
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Rows
from fedpriv.datasets.load import load
from fedpriv.models.tasks.classification import Classification
from fedpriv.runs.create import create_run
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.usefixtures("undrawn")
def test_resume_after_a_kill_gives_the_unbroken_model():
    words = [word for word in SMALL if "rounds" not in word] + ["train.rounds=60"]
    with subprocess.Popen(
        fedpriv_command("run", *words, "out=run"), stdout=subprocess.PIPE
    ) as process:
        while not Path("run/rounds/0002.safetensors").exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
        process.communicate()  # until its child has gone too
    run = SavedRun.open("run")
    assert 2 <= run.finished_rounds() < 60
    assert main(["resume", "run"]) == 0
    unbroken, summary = small_run("unbroken", *words)
    np.testing.assert_array_equal(run.round(60).model, unbroken.round(60).model)
    assert json.loads(Path("run/summary.json").read_text())["privacy"] == summary["privacy"]


def test_an_existing_run_is_never_overwritten():
    small_run("run")
    before = contents("run")
    with pytest.raises(FedprivError, match="overwrites nothing"):
        create_run(small_settings("run", "seed=1"))
    assert contents("run") == before


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    files.write_json(Path("file.json"), {"old": True})

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", full_disk)
    with pytest.raises(FedprivError, match="No space left"):
        files.write_json(Path("file.json"), {"old": False})
    assert [json.loads(data) for data in contents(".").values()] == [{"old": True}]


def test_the_model_loads_in_plain_torch_and_scores_as_reported():
    run, summary = small_run("run", "mechanism=none")
    state = load_file("run/model.safetensors")
    width, inputs = state["0.weight"].shape
    layers = (torch.nn.Linear(inputs, width), torch.nn.ReLU(), torch.nn.Linear(width, 2))
    model = torch.nn.Sequential(*layers)
    model.load_state_dict(state)
    test = Rows.concat([region.test for region in truth.load_regions(run)])
    chance = model(torch.from_numpy(test.x)).softmax(1)[:, 1].detach().numpy()
    expected = {
        "accuracy": metrics.accuracy_score(test.y, chance > 0.5),
        "f1": metrics.f1_score(test.y, chance > 0.5),
        "auc": metrics.roc_auc_score(test.y, chance),
        "majority_accuracy": max(test.y.mean(), 1 - test.y.mean()),
    }
    assert {key: summary["utility"][key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_f1_of_many_classes_is_the_macro_average():
    y, guess = np.random.default_rng(0).integers(4, size=(2, 50))
    task = Classification(5)
    f1 = task.score("f1", np.eye(5)[guess], y)
    assert f1 == pytest.approx(metrics.f1_score(y, guess, average="macro"))


def test_the_ground_truth_is_stored_exactly_and_privately():
    run = create_run(small_settings("run", "dataset=wages", "dataset.shadow_share=0.2"))
    loaded = load(run.settings.dataset, run.settings.seed).regions
    for saved, region in zip(truth.load_regions(run), loaded, strict=True):
        for part in ("train", "test", "shadow"):
            np.testing.assert_equal(vars(getattr(saved, part)), vars(getattr(region, part)))
    assert Path("run/private").stat().st_mode & 0o077 == 0


def test_each_observer_sees_its_part_alone():
    run, _ = small_run("run")
    shutil.rmtree("run/private")
    model, region, server = (observe(run, who, "Pacific") for who in ("model", "region", "server"))
    assert model.rounds == ()
    assert [list(seen.updates) for seen in region.rounds] == [["Pacific"]] * 3
    assert [list(seen.updates) for seen in server.rounds] == [run.recipe.names] * 3
    np.testing.assert_array_equal(model.final_model, region.rounds[-1].after)
    assert run.manifest.stream_salt not in repr(server)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


def from_another_run(path):
    other, _ = small_run("other", "seed=1")
    shutil.copy(other.path / path.relative_to("run"), path)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("rounds/0002.safetensors", Path.unlink, "is missing"),
        ("rounds/0003.safetensors", Path.unlink, "2 of its 3 rounds"),
        ("rounds/0002.safetensors", flip_a_bit, "is damaged"),
        ("rounds/0002.safetensors", lambda path: path.write_bytes(b"cut"), "is damaged"),
        ("rounds/0002.safetensors", from_another_run, "another run"),
        ("private/rows-3.safetensors", from_another_run, "another run"),
        ("requests.json", Path.unlink, "is missing"),
        ("run.json", Path.unlink, "not a saved run"),
        ("run.json", lambda path: path.write_text('{"format": 1}'), "is damaged"),
        ("run.json", lambda path: path.write_text('{"format": 5}'), "Upgrade fedpriv"),
    ],
)
def test_a_damaged_run_gets_a_message_and_keeps_its_results(name, damage, message, capsys):
    small_run("run", "attacks=[gap]")
    damage(Path("run", name))
    before = contents("run")
    assert main(["attack", "run", "attacks=[loss]"]) == 1
    assert message in capsys.readouterr().err
    assert before.items() <= contents("run").items()
