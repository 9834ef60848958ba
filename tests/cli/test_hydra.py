"""A user's own config files, references and sweeper plugins."""

import json
import subprocess
from pathlib import Path

import dp_accounting
import pytest
import yaml
from support import SMALL, fedpriv_command

from fedpriv.cli.config import settings_from
from fedpriv.cli.main import main
from fedpriv.report.sweep.spend import spend_words
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store.run import SavedRun

TINY = ("dataset.rows=700", "train.rounds=2", *SMALL[2:])
FILES = {
    "plain": "mechanism: {epsilon: 0.5}\nout: runs/${mechanism.name}-${train.rounds}",
    "study": "defaults: [fedpriv, {site: north}, {override mechanism: strict}, _self_]\nseed: 4",
    "config": "defaults: [fedpriv, _self_]\nseed: 9\nhydra: {run: {dir: 'seed${seed}'}}",
    "names": "dataset: {target: '${seed}', drop: ['${x}', 'cost \\${']}",
    "grid": "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '1,2', mechanism.epsilon: '1,2'}}}",
    "mechanism/strict": "name: gaussian\nepsilon: 0.25",
    "site/north": "# @package _global_\ndataset: {regions: 3}",
    "site/south": "# @package _global_\ndataset: {regions: 5}",
    "experiment/single": "# @package _global_\nmechanism: {epsilon: 3}",
    "experiment/mine": "# @package _global_\ntrain: {learning_rate: 0.07}\n"
    "experiment: {name: mine, jobs: ['mechanism=strict,none']}",
    "experiment/headless": "mechanism: {epsilon: 3}",
    "typo": "mechanism: {epsilom: 1}",
    "baseless": "defaults: [{site: north}]",
    "circle": "defaults: [circle]",
    "broken": "seed: [1",
    "required": "dataset: {target: '???'}",
    "unclosed": "dataset: {target: 'cost ${'}",
    "listed": "- 1",
}
OWN = "--config-dir conf"


def written():
    return sorted(path.name for path in Path().iterdir())


@pytest.fixture(autouse=True)
def _own_files(_in_a_scratch_folder):
    for name, text in FILES.items():
        (path := Path("conf", f"{name}.yaml")).parent.mkdir(exist_ok=True)
        path.write_text(text + "\n")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (f"{OWN} --config-name plain", {"mechanism.epsilon": 0.5, "out": "runs/dp_sgd-30"}),
        (f"{OWN} -cn plain.yaml mechanism.epsilon=2", {"mechanism.epsilon": 2}),
        (f"{OWN} -cn study", {"mechanism.name": "gaussian", "dataset.regions": 3, "seed": 4}),
        (f"{OWN} -cn study site=south", {"dataset.regions": 5, "mechanism.epsilon": 0.25}),
        (f"{OWN} +site=south", {"dataset.regions": 5, "seed": 9, "out": "seed9"}),
        (f"{OWN} -cn names", {"dataset.target": "${seed}", "dataset.drop": ["${x}", "cost ${"]}),
        (f"{OWN} -cn required dataset.target=y", {"dataset.target": "y"}),
        ("hydra.searchpath=[file://conf] +site=south", {"dataset.regions": 5}),
        ("mechanism.epsilon=2 out=runs/eps${mechanism.epsilon}", {"out": "runs/eps2.0"}),
        ("seed=6 train.rounds=${seed} model.hidden=[${seed},2]", {"model.hidden": [6, 2]}),
        ("dataset.target=${seed} out=${dataset.target}", {"out": "${seed}"}),
        ("dataset.path=${oc.env:TABLES}/a.csv", {"dataset.path": "/tables/a.csv"}),
        ("model=additive out=${hydra:runtime.choices.model}", {"out": "additive"}),
        ("out=\\${seed}", {"out": "${seed}"}),
    ],
)
def test_files_groups_and_references_reach_the_settings(words, expected, capsys, monkeypatch):
    monkeypatch.setenv("TABLES", "/tables")
    assert main(["run", *words.split(), "--cfg", "job"]) == 0
    printed = yaml.safe_load(capsys.readouterr().out)
    for key, value in expected.items():
        section, _, name = key.rpartition(".")
        assert (printed[section] if section else printed)[name] == value


MISTAKES = {
    "--config-dir absent": "no folder absent",
    f"{OWN} -cn absent": "no config called absent",
    f"{OWN} -cn typo": "Did you mean mechanism.epsilon?",
    f"{OWN} -cn baseless": "`- fedpriv`",
    f"{OWN} -cn circle": "builds on itself",
    f"{OWN} -cn broken": "broken.yaml",
    f"{OWN} -cn required": "dataset.target is not set",
    f"{OWN} -cn unclosed": "${",
    f"{OWN} -cn listed": "listed",
    f"{OWN} site=north": "+site=CHOICE",
    f"{OWN} +site=nort": "Did you mean north?",
    f"{OWN} epsilon=1": "Did you mean mechanism.epsilon?",
    f"{OWN} +speed=1": "no setting speed",
    f"{OWN} experiment=headless": "# @package _global_",
    f"{OWN} -m mechanism=strict,dp_sgd mechanism.noise_multiplier=2": "Give one of them",
    "hydra.searchpath=[file://absent]": "not available",
    "out=runs/${mechanism.epsilom}": "mechanism.epsilom",
    "out=runs/${seed": "Cannot fill in out",
    "seed=${absent}": "Cannot fill in seed",
    "seed=${threads} threads=${seed}": "Cannot fill in",
    "-m mechanism.epsilon=1,2 out=eps${mechanism.epsilon}": "names the whole sweep",
    "-m mechanism.epsilon=interval(1,2)": "hydra/sweeper=optuna",
    "-m seed=1,2 hydra/launcher=slurm": "no hydra/launcher called slurm",
}


@pytest.mark.parametrize(("words", "message"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_named_before_anything_is_written(words, message, capsys):
    assert main(["run", *TINY, *words.split()]) == 1
    printed = capsys.readouterr().err
    assert message in printed and len(printed.splitlines()) == 1
    assert written() == ["conf"]


def test_a_file_whose_name_looks_like_a_reference_is_read():
    Path("${seed}.csv").touch()
    assert settings_from(["dataset.path=${seed}.csv"]).dataset.path == "${seed}.csv"


@pytest.mark.usefixtures("undrawn")
def test_an_own_experiment_runs_and_resumes_without_its_files(monkeypatch):
    for page in ("present_sweep", "write_report"):  # drawing would take most of the time
        monkeypatch.setattr(f"fedpriv.report.present.{page}", lambda *_: None)
    search = "hydra.searchpath=[file://conf]"
    assert main(["run", search, "experiment=mine", *TINY, "out=sweep"]) == 0
    assert written() == ["conf", "sweep"]  # and no multirun/
    Path("conf").rename("moved")
    Path("sweep/0").rename("first")
    assert main(["resume", "sweep"]) == 0
    strict, none = (each.run.settings for each in Sweep.open("sweep").finished())
    assert strict == SavedRun.open("first").settings
    assert (strict.mechanism.name, strict.mechanism.epsilon) == ("gaussian", 0.25)
    assert (none.mechanism.name, none.train.learning_rate) == ("none", 0.07)


@pytest.mark.usefixtures("undrawn")
def test_an_experiment_without_jobs_is_one_run():
    words = [*OWN.split(), "+experiment=single", *TINY, "out=eps${mechanism.epsilon}"]
    assert main(["run", *words]) == 0
    assert SavedRun.open("eps3.0").settings.mechanism.epsilon == 3


@pytest.mark.drill
def test_a_file_can_ask_for_a_sweep_whose_values_the_command_replaces():
    assert main(["run", *OWN.split(), "-cn", "grid", *TINY, "mechanism.epsilon=4", "out=s"]) == 0
    found = [each.run.settings for each in Sweep.open("s").finished()]
    assert [(each.seed, each.mechanism.epsilon) for each in found] == [(1, 4), (2, 4)]


# One step on all rows in each round: a Gaussian mechanism, whose composition has a closed form.
GAUSSIAN = (*TINY, "mechanism.noise_multiplier=5", "train.batch_size=1000", "train.local_steps=1")


def gaussian_epsilon(releases):
    return dp_accounting.get_epsilon_gaussian(5 / releases**0.5, 1e-5)


PLUGIN = """
import json
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

class Listed(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments):
        seen = []
        for rates in (["0.1"], ["-1", "0.2", "0.3"]):
            batch = [[f"train.learning_rate={rate}"] for rate in rates]
            for result in self.launcher.launch(batch, initial_job_idx=len(seen)):
                seen.append(result.return_value if result.status.name == "COMPLETED" else None)
        json.dump(seen, open("seen.json", "w"))
        raise RuntimeError("it gave up")

ConfigStore.instance().store("listed", {"_target_": f"{__name__}.Listed"}, "hydra/sweeper")
"""


def test_a_sweeper_gets_the_scores_and_its_trials_count_though_it_fails():
    Path("hydra_plugins").mkdir()
    Path("hydra_plugins/listed.py").write_text(PLUGIN)
    command = fedpriv_command("run", "-m", "hydra/sweeper=listed", *GAUSSIAN, "out=s")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "it gave up" in done.stderr and "Traceback" not in done.stderr
    assert "3 noisy runs" in " ".join(done.stdout.split())
    sweep = Sweep.open("s")
    first, *others = (job.summary.utility.score for job in sweep.jobs)
    assert json.loads(Path("seen.json").read_text()) == [first, None, *others]
    assert sweep.spend().epsilon == pytest.approx(gaussian_epsilon(3 * 2), rel=0.01)
    assert "exact scores" in spend_words(sweep.spend())


@pytest.mark.drill
@pytest.mark.parametrize(("metric", "best"), [("auc", max), ("log_loss", min)])
def test_optuna_seeks_the_best_score_and_every_trial_counts(metric, best):
    pytest.importorskip("optuna")
    words = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=5", "hydra.sweeper.n_jobs=2"]
    words += ["train.learning_rate=tag(log,interval(0.01,1.0))", f"metric={metric}"]
    assert main(["run", "-m", *words, *GAUSSIAN, "out=s"]) == 0
    sweep = Sweep.open("s")
    scores = {
        job.run.settings.train.learning_rate: job.summary.utility.of(metric) for job in sweep.jobs
    }
    found = yaml.safe_load(Path("s/.hydra/optimization_results.yaml").read_text())
    assert len(scores) == 5 and found["best_value"] == best(scores.values())
    assert scores[found["best_params"]["train.learning_rate"]] == found["best_value"]
    assert sweep.spend().epsilon == pytest.approx(gaussian_epsilon(5 * 2), rel=0.01)
    assert written() == ["conf", "s"]


@pytest.mark.drill
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("hydra.sweeper.direction=minimize", "must maximize"),
        ("hydra.sweeper.direction=[maximize,minimize]", "one score"),
        ("metric=auc,f1", "different metrics"),
        ("out=rate${train.learning_rate}", "names the whole sweep"),
        ("experiment=noise_sweep", "lists its jobs"),
        ("train.rounds=interval(1.5,2.5)", "integer"),
        ("hydra.sweeper.storage=sqlite:///trials.db", "storage"),
        ("hydra.sweeper.n_trials=0", "sweeper"),
    ],
)
def test_a_mistake_with_optuna_trains_nothing(words, message, capsys):
    pytest.importorskip("optuna")
    assert main(["run", "-m", "hydra/sweeper=optuna", "train.learning_rate=0.1,0.2", words]) == 1
    assert message in capsys.readouterr().err and written() == ["conf"]
