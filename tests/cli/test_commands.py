import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SMALL, fedpriv_command, run_fresh, unpack_stored

from fedpriv.cli.config import normalised, settings_from
from fedpriv.cli.main import COMMANDS, main
from fedpriv.cli.sweep import expand
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.overrides import repeat_command, with_values
from fedpriv.core.settings.run import Settings
from fedpriv.privacy.mechanisms import DpSgd
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store.run import SavedRun

MISTAKES = {
    "train.round=3": "Did you mean train.rounds?",
    "epsilon=1": "Did you mean mechanism.epsilon?",
    "+train.speed=3": "no setting train.speed",
    "mechanism=dpsgd": "Did you mean dp_sgd?",
    "experiment=noise": "no experiment called noise",
    "trainer=fast": "'opacus' or 'fused'",
    "attacks=[lyra]": "'lira'",
    "rounds": "KEY=VALUE",
    "train.rounds=0": "train.rounds cannot be 0",
    "train.rounds=2.5": "integer",
    "train.rounds=true": "integer",
    "train.rounds=2,3": "Add -m",
    "model.hidden=64": "list",
    "model.hidden=[64": "Cannot read",
    "model.hidden=[9999,9999]": "Make model.hidden smaller",
    "mechanism.noise_multiplier=nan": "finite",
    "mechanism.noise_multiplier=inf": "finite",
    "mechanism.noise_multiplier=-1": "greater than or equal to 0",
    "mechanism.noise_multiplier=[1,2]": "2 values for 7 regions",
    "mechanism.clip_norm=0": "greater than 0",
    "mechanism.epsilon=0": "greater than 0",
    "mechanism.delta=1": "less than 1",
    "mechanism.epsilon=1 mechanism.noise_multiplier=2": "Give one of them",
    "mechanism=none mechanism.epsilon=1": "would do nothing",
    "federation.quorum=8": "asks only 7 regions",
    "train.rounds=1000000000": "at most 100,000",
    "train.local_epochs=1000000000": "at most 10,000",
    "train.local_steps=1000000000": "at most 1,000,000",
    "train.rounds=100000 dataset=adult dataset.regions=200": "limit of 10,000,000 updates",
    "mechanism.noise_multiplier=1e300": "at most 1e+09",
    "mechanism.noise_multiplier=[1,1,1,1,1,1,1e300]": "at most 1e+09",
    "mechanism.clip_norm=1e-300": "at least 1e-09",
    "train.learning_rate=1e300": "at most 1e+38",
    "dataset.header_row=1000000000000000000000": "at most 1e+09",
    "threads=1000000000": "at most 1,024",
    "-m seed=range(0,1000000000)": "more than 10,000 jobs",
    "-m seed=shuffle(range(0,1000000000))": "more than 10,000 jobs",
    "-m seed=range(0,5000) train.rounds=range(1,5000)": "more than 10,000 jobs",
    "-m mechanism.epsilon=range(1,2,1e-12)": "more than 10,000 jobs",
    "-m seed=range(0,5,0)": "a step above 0",
    "-m seed=range(5,0)": "gives no value",
    "seed=-1": "seed cannot be -1",
    "dataset=table dataset.path=absent.csv dataset.target=y": "absent.csv",
}


@pytest.mark.parametrize(("words", "message"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_gets_one_message_before_anything_is_written(words, message, capsys):
    assert main(["run", *words.split()]) == 1
    printed = capsys.readouterr()
    assert message in printed.err and len(printed.err.splitlines()) == 1
    assert not printed.out and not list(Path().iterdir())


def test_help_shows_examples_without_loading_the_libraries():
    printed, loaded = run_fresh(["--help"], *([name, "--help"] for name in COMMANDS))
    assert not {"torch", "flwr", "pandas", "scipy"} & loaded
    assert printed.lower().count("examples:") == len(COMMANDS) + 1


def test_plan_and_inspect_load_neither_torch_nor_flower():
    Path("staff.csv").write_text("age,quit\n" + "31,yes\n45,no\n" * 20)
    _, loaded = run_fresh(["plan", "--sizes", "900", "--epsilon", "1"], ["inspect", "staff.csv"])
    assert "pandas" in loaded and not {"torch", "flwr"} & loaded


@settings(max_examples=20)
@given(st.text(" aé,=[]{}$'\"\\:#?*()1", min_size=1, max_size=8) | st.sampled_from(["1e3", "true"]))
def test_the_repeat_command_keeps_any_text(text):
    chosen = with_values({}, {"dataset": "table", "mechanism": "gaussian", "mechanism.delta": 1e-7})
    chosen = chosen.replace(dataset=chosen.dataset.replace(path=text, target=f"${{{text}}}"))
    chosen = chosen.replace(dataset=chosen.dataset.replace(drop=(text, f"{text}],[")))
    assert settings_from(shlex.split(repeat_command(chosen))[2:]) == chosen


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("[Größe]", ("Größe",)),
        ("[pay band #, age]", ("pay band #", "age")),
        ("[<5,ungeklärt,不明]", ("<5", "ungeklärt", "不明")),
        ("[1e3,1.50,010,-9,1_000]", ("1e3", "1.50", "010", "-9", "1_000")),
        ("[NA,null,true,inf]", ("NA", "null", "true", "inf")),
        ("[Don't know,size [m2],${HOME}]", ("Don't know", "size [m2]", "${HOME}")),
        ("['a, b',\"c\",d\\,e]", ("a, b", "c", "d,e")),
        ("[]", ()),
    ],
)
def test_names_in_a_list_stay_as_typed(typed, meant):
    for key in ("drop", "missing_codes", "not_missing"):
        assert getattr(settings_from([f"dataset.{key}={typed}"]).dataset, key) == meant


def test_a_sweep_takes_several_lists_of_names():
    jobs = expand(normalised(["dataset.drop=[Größe,1e3],[]"], sweeping=True), [""])
    assert [settings_from(job).dataset.drop for job in jobs] == [("Größe", "1e3"), ()]


def test_output_to_a_full_disk_gets_one_message():
    unpack_stored("format-1")
    with Path("/dev/full").open("w") as full:
        for words in (("predict", "run", "staff.csv"), ("--version",)):
            done = subprocess.run(fedpriv_command(*words), stdout=full, stderr=subprocess.PIPE)
            assert done.returncode == 1
            said = done.stderr.decode()
            assert "Traceback" not in said and said[said.index("Error") :].splitlines() == [
                "Error: Cannot finish the output: No space left on device. "
                "Check the permissions and free space, then try again."
            ]


def test_a_path_needs_no_second_layer_of_quotes():
    path = "Año 2019 (v2)/${HOME},a=b.csv"
    assert settings_from([f"dataset.path={path}"]).dataset.path == path


@pytest.mark.usefixtures("undrawn")
def test_attack_adds_results_and_refuses_to_change_the_training(capsys):
    assert main(["run", *SMALL[:-1], "attacks=[gap]", "out=run"]) == 0
    assert main(["attack", "run", "attacks=[loss]"]) == 0
    assert set(json.loads(Path("run/summary.json").read_text())["attacks"]) == {"gap", "loss"}
    assert "\x1b" not in capsys.readouterr().out
    assert main(["attack", "run", "mechanism.noise_multiplier=9"]) == 1
    assert "cannot change" in capsys.readouterr().err


def test_an_interrupted_attack_keeps_its_finished_results_and_renews_the_page(monkeypatch):
    def interrupt(run, settings):
        raise KeyboardInterrupt

    assert main(["run", *SMALL, "out=run"]) == 0
    page = Path("run/report.html").read_text()
    monkeypatch.setattr("fedpriv.runs.measures.inversion.measure_inversion", interrupt)
    assert main(["attack", "run", "attacks=[loss,inversion]"]) == 130
    assert set(json.loads(Path("run/summary.json").read_text())["attacks"]) == {"loss"}
    assert Path("run/report.html").read_text() != page


def test_resuming_does_not_hide_a_failed_audit(monkeypatch):
    monkeypatch.setattr(DpSgd, "step_noise", lambda self, size, stream: np.zeros(size, np.float32))
    words = [*SMALL[:-1], "attacks=[canary]", "canary.count=512", "baselines=false", "out=run"]
    assert main(["run", *words]) == 1
    assert json.loads(Path("run/summary.json").read_text())["attacks"]["canary"]["refuted"]
    assert main(["resume", "run"]) == 1


def test_hydras_own_output_keys_mean_out():
    assert settings_from(["hydra.run.dir=my runs/1"]).out == "my runs/1"


@pytest.mark.usefixtures("undrawn")
def test_failed_jobs_do_not_lose_the_others(capsys):
    rates = "train.learning_rate=0.1,-1,1e30,0.2"
    assert main(["run", "-m", *SMALL, "mechanism=none", rates, "out=sweep"]) == 1
    assert "2 of 4 jobs failed" in capsys.readouterr().err
    jobs = Sweep.open("sweep").jobs
    assert [job.summary is not None for job in jobs] == [True, False, False, True]
    assert "cannot be -1" in jobs[1].failure and "not finite" in jobs[2].failure


@pytest.mark.usefixtures("undrawn")
def test_the_noise_sweep_covers_both_mechanisms_and_resumes():
    words = ["experiment=noise_sweep", *SMALL, "mechanism.noise_multiplier=2,10", "out=sweep"]
    assert main(["run", *words]) == 0
    for name in ("rounds/0003.safetensors", "summary.json"):
        Path("sweep/2", name).unlink()
    assert main(["resume", "sweep"]) == 0
    found = [each.run.settings.mechanism for each in Sweep.open("sweep").finished()]
    assert [(each.name, each.noise_multiplier) for each in found] == [
        ("none", None),
        ("dp_sgd", 2),
        ("dp_sgd", 10),
        ("gaussian", 2),
        ("gaussian", 10),
    ]
    assert len(Path("sweep/tables/sweep.csv").read_text().splitlines()) == 1 + 5


@pytest.mark.drill
def test_two_workers_give_the_serial_results():
    words = ["run", "-m", *SMALL, "mechanism.noise_multiplier=range(2,5)"]
    assert main([*words, "out=serial"]) == 0
    workers = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "out=parallel"]
    subprocess.run(fedpriv_command(*words, *workers), check=True, capture_output=True)
    for job in "012":
        serial, parallel = (SavedRun.open(f"{kind}/{job}") for kind in ("serial", "parallel"))
        np.testing.assert_array_equal(serial.round(3).model, parallel.round(3).model)


def test_a_stored_value_beyond_the_limits_opens_and_is_not_given_again():
    stored = Settings.from_dict({"mechanism": {"clip_norm": 1e12}}).to_dict()
    assert with_values(stored, {"attacks": ["loss"]}).mechanism.clip_norm == 1e12
    with pytest.raises(FedprivError, match=r"clip_norm cannot be .* at most 1e\+09"):
        with_values(stored, {"mechanism.clip_norm": 1e12})
