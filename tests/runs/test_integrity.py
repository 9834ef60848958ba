"""No change to a stored file may lower the ε that is reported."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import SMALL, small_run, unpack_stored

import fedpriv
from fedpriv.cli.main import main
from fedpriv.core import files
from fedpriv.report.sweep.spend import spend_words
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store import truth


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    small_run(folder / "run")
    small_run(folder / "other", "seed=1")
    return folder


@pytest.fixture(params=["format 1", "today's"])
def runs(request, fresh):
    """`run` and `other` in the current folder."""
    if request.param == "today's":
        shutil.copytree(fresh, ".", dirs_exist_ok=True)
    else:
        unpack_stored("runs-1")
        Path("attacked").rename("run")
        Path("secure").rename("other")


def edited(name, change):
    def edit():
        content = json.loads(Path("run", name).read_text())
        change(content)
        Path("run", name).write_text(json.dumps(content))

    return edit


def plans(**values):
    return edited("run.json", lambda c: [plan.update(values) for plan in c["recipe"]["regions"]])


def noise_everywhere(content):
    content["settings"]["mechanism"]["noise_multiplier"] = 9.0
    for plan in content["recipe"]["regions"]:
        plan["noise_multiplier"] = 9.0


def one_letter(content):
    request = content["requests"][1]
    name = next(iter(request["regions"]))
    request["regions"] = json.loads(json.dumps(request["regions"]).replace(name, name + "x"))


def one_name_less(content):
    regions = content["requests"][0]["regions"]
    regions.popitem() if isinstance(regions, dict) else regions.pop()


CHANGES = {
    "noise": (plans(noise_multiplier=9.0), "run.json"),
    "noise, in the settings too": (edited("run.json", noise_everywhere), "run.json"),
    "steps": (plans(steps=1), "run.json"),
    "batch": (plans(batch_size=2), "run.json"),
    "rows": (plans(rows=99999), "run.json"),
    "delta": (
        edited("run.json", lambda c: c["settings"]["mechanism"].update(delta=0.1)),
        "run.json",
    ),
    "a letter": (edited("requests.json", one_letter), "requests.json"),
    "a name": (edited("requests.json", one_name_less), "requests"),
    "a request": (edited("requests.json", lambda c: c["requests"].pop(0)), "requests.json"),
    "foreign requests": (lambda: shutil.copy("other/requests.json", "run"), "another run"),
}


@pytest.mark.parametrize(("change", "message"), CHANGES.values(), ids=CHANGES)
def test_a_changed_file_is_refused(runs, change, message, capsys):
    change()
    for command in ("resume", "attack"):
        assert main([command, "run"]) == 1
        printed = capsys.readouterr()
        assert message in printed.err and "ε" not in printed.out


@pytest.mark.parametrize(
    "change",
    [
        lambda: shutil.copy("other/summary.json", "run"),
        edited("summary.json", lambda c: c["privacy"].update(epsilon=0.1)),
        edited("summary.json", lambda c: c["utility"].update(accuracy=0.99)),
    ],
)
@pytest.mark.usefixtures("undrawn")
def test_a_changed_summary_is_refused_until_it_is_written_again(runs, change, capsys):
    true = fedpriv.open_run("run").summary["privacy"]["epsilon"]
    change()
    assert main(["report", "run"]) == 1
    assert "fedpriv resume" in capsys.readouterr().err
    with pytest.raises(fedpriv.FedprivError, match="another run"):
        _ = fedpriv.open_run("run").privacy
    fedpriv.open_run("run").attack("gap")
    assert fedpriv.open_run("run").summary["privacy"]["epsilon"] == pytest.approx(true)


def test_a_changed_result_is_refused(fresh, capsys):
    shutil.copytree(fresh / "run", "run")
    edited("results/utility.json", lambda c: c.update(accuracy=0.99))()
    assert main(["resume", "run"]) == 1
    assert "utility.json is damaged" in capsys.readouterr().err


def test_other_spacing_and_line_ends_change_nothing(runs):
    before = fedpriv.open_run("run").summary
    for path in Path("run").rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=1), newline="\r\n")
    assert fedpriv.open_run("run").summary == before


def test_edited_noise_of_a_calibrated_run_of_format_1_is_refused(capsys):
    small_run("run", "mechanism.epsilon=1", "dataset=adult", "dataset.regions=2")
    edited("run.json", lambda c: (c.pop("sha256"), c.update(format=1)))()
    assert fedpriv.open_run("run").summary["privacy"]["epsilon"] <= 1
    plans(noise_multiplier=9.0)()
    assert main(["resume", "run"]) == 1
    assert "run.json is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("sweep/0/run.json").write_text("{"),
        lambda: Path("sweep/0/run.json").unlink(),
        lambda: shutil.copytree("sweep/1", "sweep/0", dirs_exist_ok=True),
        lambda: shutil.rmtree("sweep/0") or small_run("sweep/0", "mechanism.noise_multiplier=50"),
    ],
)
def test_a_sweep_with_a_damaged_job_gives_no_lower_total(change):
    unpack_stored("sweep-1")
    assert Sweep.open("sweep").spend().epsilon > 5
    change()
    spend = Sweep.open("sweep").spend()
    assert spend.epsilon is None and "unknown" in spend_words(spend)


def test_a_sweep_that_lists_too_few_jobs_is_refused():
    unpack_stored("sweep-1")
    content = files.read_json(Path("sweep/sweep.json"))
    files.write_json(Path("sweep/sweep.json"), {**content, "jobs": content["jobs"][:2]})
    with pytest.raises(fedpriv.FedprivError, match="damaged"):
        Sweep.open("sweep")


def test_the_folder_is_synced_after_the_rename(monkeypatch):
    synced = []

    def sync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, Path("new/file.json").exists()))

    monkeypatch.setattr(os, "fsync", sync)
    files.write_json(Path("new/file.json"), {})
    assert synced[0] == (Path().stat().st_ino, False)
    assert synced[-1] == (Path("new").stat().st_ino, True)


@pytest.mark.parametrize("sweep", [(), ("-m", "seed=0,1")])
@pytest.mark.usefixtures("undrawn")
def test_a_start_that_was_stopped_before_its_manifest_can_go_on(sweep, monkeypatch, capsys):
    def stopped(run, region, fingerprint, save=truth.save_region):
        save(run, region)
        run.write_json("classes.json", {"values": [1, 2]})
        (run.path / ".run.json.77.partial").write_text("{")
        raise KeyboardInterrupt

    command = ["run", *SMALL, *sweep, "out=out"]
    with monkeypatch.context() as patch:
        patch.setattr(truth, "save_region", stopped)
        assert main(command) == 130
    if not sweep:
        assert main(["resume", "out"]) == 1
        assert "the command that started it again" in capsys.readouterr().err
    assert main(["resume", "out"] if sweep else command) == 0
    assert not list(Path("out").rglob("*.partial"))


@pytest.mark.parametrize(
    "name", ["notes.txt", "private", "classes.json", "private/keys.txt", "rounds/0001.safetensors"]
)
def test_a_folder_with_anything_else_is_left_alone(name, capsys):
    files.write_atomically(Path("out", name), b"mine")
    assert main(["run", *SMALL, "out=out"]) == 1
    assert "resume" not in capsys.readouterr().err
    assert Path("out", name).read_bytes() == b"mine"


@pytest.mark.parametrize(
    "change",
    [
        noise_everywhere,
        lambda c: c["settings"]["mechanism"].update(delta=1e-3),
        lambda c: c["settings"].update(randomness="seeded"),
    ],
)
def test_an_edited_deployed_run_of_format_1_is_refused(change, capsys):
    unpack_stored("deployment-1")
    Path("deployment/finished").rename("run")
    edited("run.json", change)()
    assert main(["resume", "run"]) == 1
    assert "run.json" in capsys.readouterr().err
