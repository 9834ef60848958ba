"""What a notebook uses: a schema as a dict, sweeps, plans, and a run that shows its verdict."""

import json
import math
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from deploy.federations import SCHEMA, staff
from dp_accounting.gaussian_mechanism import get_epsilon_gaussian
from support import REPOSITORY
from torch import nn

import fedpriv
from fedpriv.cli.main import main

STAFF = pd.concat([staff(name, 100) for name in ("East", "North", "South")], ignore_index=True)
QUICK = {"train.rounds": 2, "trainer": "fused", "attacks": []}
ONE_STEP = QUICK | {"train.rounds": 1, "train.batch_size": 1000}


@pytest.fixture(autouse=True)
def _without_pages(monkeypatch):
    monkeypatch.setattr("fedpriv.report.present.write_run_page", lambda *arguments: None)
    monkeypatch.setattr("fedpriv.report.present.write_sweep_page", lambda sweep: None)


def test_a_schema_as_a_dict_is_the_schema_in_its_file():
    Path("schema.yaml").write_text(SCHEMA)
    seeded = QUICK | {"randomness": "seeded"}
    runs = [
        fedpriv.train(STAFF, schema=each, settings=seeded)
        for each in ("schema.yaml", yaml.safe_load(SCHEMA))
    ]
    runs.append(fedpriv.train(STAFF, schema=runs[0].schema, settings=seeded))
    for run in runs[1:]:
        assert run.schema == runs[0].schema and not run.schema["inferred"]
        pd.testing.assert_frame_equal(run.predict(STAFF), runs[0].predict(STAFF))
    with pytest.raises(fedpriv.FedprivError, match="there is none"):
        fedpriv.train(schema=runs[0].schema)


def test_a_run_shows_its_verdict_and_users_text_stays_text():
    undeclared = {key: each for key, each in yaml.safe_load(SCHEMA).items() if key != "inferred"}
    run = fedpriv.train(STAFF, schema=undeclared, out="<b>", settings=QUICK | {"mechanism": "none"})
    shown = run._repr_html_()
    assert "This run has no privacy guarantee" in shown and "schema was read off the rows" in shown
    assert "&lt;b&gt;/report.html" in shown


def sweep(grid, **settings):
    chosen = ONE_STEP | settings
    schema = yaml.safe_load(SCHEMA) | {"sizes": {"East": 100, "North": 100, "South": 100}}
    return fedpriv.sweep(STAFF, grid=grid, schema=schema, settings=chosen)


def test_a_sweep_gives_a_row_for_each_run_and_their_composed_epsilon():
    found = sweep({"mechanism.noise_multiplier": [3, 4], "federation.quorum": [3, 9]})
    assert found["failure"].notna().tolist() == [False, True, False, True]
    alone = [get_epsilon_gaussian(noise, 1e-5) for noise in (3, 4)]
    assert found["epsilon"].dropna().tolist() == pytest.approx(alone, rel=0.01)
    # Two Gaussian releases are one, with the noise 1 / √(1/3² + 1/4²).
    assert found["sweep_epsilon"][0] == pytest.approx(get_epsilon_gaussian(2.4, 1e-5), rel=0.01)
    run = fedpriv.open_run(found["path"][2])
    assert found["accuracy"][2] == run.summary["utility"]["accuracy"]


@pytest.mark.drill
def test_one_run_without_noise_leaves_the_sweep_without_a_guarantee():
    found = sweep({"mechanism": ["dp_sgd", "none"]})
    assert found["epsilon"][0] < found["epsilon"][1] == found["sweep_epsilon"][0] == math.inf


@pytest.mark.drill
def test_two_modules_of_one_name_and_size_are_both_counted():
    modules = [nn.Sequential(nn.LazyLinear(2), last) for last in (nn.Tanh(), nn.Identity())]
    total = sweep({"model": modules})["sweep_epsilon"][0]
    assert total == pytest.approx(get_epsilon_gaussian(2 / 2**0.5, 1e-5), rel=0.01)


@pytest.mark.parametrize(
    "grid", [{}, {"seed": []}, {"mechanism": "none"}, {"sed": [1]}, {"seed": [0, -1]}, ["seed"]]
)
def test_a_faulty_grid_is_refused_before_any_run(grid):
    with pytest.raises(fedpriv.FedprivError):
        sweep(grid)
    assert not Path("runs").exists()


def test_a_plan_is_that_of_the_command_and_a_run_follows_it(capsys):
    sizes = STAFF["region"].value_counts()
    plan = fedpriv.plan(sizes, tpr=0.05, all_rows=True, settings=ONE_STEP)
    words = ["--sizes=East=70,North=70,South=70", "--rounds=1", "--batch-size=70", "--tpr=5%"]
    assert main(["plan", *words, "--json"]) == 0
    assert plan.to_dict("index") == json.loads(capsys.readouterr().out)["regions"]
    run = fedpriv.train(STAFF, schema=yaml.safe_load(SCHEMA), settings=plan.attrs["settings"])
    assert 0.99 * plan["epsilon"].min() < run.privacy["epsilon"].max() <= plan["epsilon"].min()
    with pytest.raises(fedpriv.FedprivError, match="whole number"):
        fedpriv.plan({"East": 0.5}, epsilon=1)


@pytest.mark.drill
def test_the_example_notebook_runs_in_a_kernel(tmp_path, monkeypatch):
    import nbclient
    import nbformat
    from jupyter_client import AsyncKernelManager

    # This interpreter, whatever kernels the machine has, over Unix sockets in place of ports.
    spec = {"argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]}
    (tmp_path / "kernels/own").mkdir(parents=True)
    (tmp_path / "kernels/own/kernel.json").write_text(json.dumps(spec | {"language": "python"}))
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, os.fspath(tmp_path))
    notebook = nbformat.read(REPOSITORY / "docs/examples/tour.ipynb", as_version=4)
    nbformat.validate(notebook)
    manager = AsyncKernelManager(kernel_name="own", transport="ipc")
    nbclient.NotebookClient(notebook, manager, timeout=600).execute(cleanup_kc=True)
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", ())]
    shown = "".join(each.get("data", {}).get("text/html", "") for each in outputs)
    assert "no attack can pick out" in shown and "sweep_epsilon" in shown
    assert "cannot" not in "".join(each.get("text", "") for each in outputs)


@pytest.mark.usefixtures("undrawn")
def test_a_path_that_starts_with_a_tilde_is_in_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(home := Path("home").resolve()))
    home.mkdir()
    fedpriv.train(STAFF, schema=yaml.safe_load(SCHEMA), out="~/run", settings=ONE_STEP)
    fedpriv.open_run("~/run").export("~/model.onnx")
    study = fedpriv.Study.create("~/study", STAFF, epsilon=3, schema=yaml.safe_load(SCHEMA))
    study.synthesize(1, ["age"], out="~/rows.csv")
    (home / "about.yaml").write_text("name: Leavers")
    assert "Leavers" in (study.release("~/public", "~/about.yaml") / "index.html").read_text()
    assert (home / "model.onnx").exists() and (home / "rows.csv").exists()
    assert not Path("~").exists()
    with pytest.raises(fedpriv.FedprivError, match="each name by itself"):
        study.attack(["membership"])
