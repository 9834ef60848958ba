"""`fedpriv refine`: what it writes, how that predicts, and that nothing carries it away."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deploy.federations import LoopbackFederation, edit
from deploy.federations import staff as nodes_staff
from sample_tables import refusal
from study.studies import QUICK, new_study, staff

import fedpriv
from fedpriv.cli.main import main
from fedpriv.core import files
from fedpriv.report.run import usefulness
from fedpriv.report.run.own_models import own_models_table
from fedpriv.runs.summary import read_summary

pytestmark = pytest.mark.usefixtures("undrawn")
ODD = "../=Süd"


def offices(rows, seed):
    """In one office the other grades quit."""
    table = staff(rows, seed).replace({"office": {"South": ODD}})
    odd = table["office"] == ODD
    table.loc[odd, "quit"] = table.loc[odd, "quit"].map({"yes": "no", "no": "yes"})
    return table


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    values = {"trainer": "fused", "attacks": [], "baselines": True, "mechanism.epsilon": 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedpriv.api.write_report", lambda run: None)
        return fedpriv.train(
            offices(1000, 0),
            target="quit",
            region="office",
            schema="inferred",
            out=tmp_path_factory.mktemp("own") / "run",
            settings=QUICK | values | {"randomness": "seeded"},
        )


def digests(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in found}


def test_an_own_model_predicts_its_region_from_its_file_alone(trained, capsys):
    shutil.copytree(trained.path, "run")
    assert main(["refine", "run", "--region", ODD.upper()]) == 0
    assert "no ε covers it" in capsys.readouterr().out
    (path,) = Path("run/private/own-models").iterdir()
    assert (path.name, path.stat().st_mode & 0o777) == ("Süd-1.own", 0o600)
    path.rename("mine.own")
    shutil.rmtree("run")
    new = offices(2000, 1).query("office == @ODD").drop(columns="office")
    own = fedpriv.OwnModel("mine.own")
    assert own.region == ODD and own.chosen != "shared"
    assert (own.predict(new)["prediction"] == new["quit"]).mean() > 0.8
    assert (own.predict(new, threshold=0.999)["prediction"] == "no").all()
    new.to_csv("new.csv", index=False)
    assert main(["predict", "mine.own", "new.csv", "--out", "out.csv"]) == 0
    assert "no ε covers it" in capsys.readouterr().err
    written = pd.read_csv("out.csv")["probability_yes"]
    assert list(written) == pytest.approx(list(own.predict(new)["probability_yes"]), abs=1e-5)


def test_the_report_shows_the_models_that_refine_writes(trained):
    summary, models = read_summary(trained._saved), trained.refine()
    _, *rows = own_models_table(summary).rows
    assert [row[0] for row in rows] == list(models)
    for name, shared, refined, alone, chosen, own in rows:
        scores = models[name].scores["log_loss"]
        assert [shared, refined, alone] == pytest.approx(
            list(scores[["shared", "refined", "alone"]])
        )
        assert (chosen, own) == (models[name].chosen, pytest.approx(scores[chosen]))
    assert "`fedpriv refine`" in usefulness.remarks(summary)[0]


def test_a_study_spends_nothing_and_releases_the_same_afterwards(capsys):
    study = new_study(data=staff(800))
    run = study.train("quit", epsilon=2, settings=QUICK)
    before = digests(study.path), digests(study.release("before")), run.export("1.onnx")
    models = run.refine()
    added = {path for path, each in digests(study.path).items() if before[0].get(path) != each}
    written = {each.path.relative_to(study.path) for each in models.values()}
    assert added - {Path("about.yaml"), Path("sign-offs.json")} == written
    after = digests(study.release("after"))
    assert after.keys() == before[1].keys()
    assert {path.suffix for path in after if after[path] != before[1][path]} <= {".xlsx"}
    assert run.export("2.onnx").read_bytes() == before[2].read_bytes()
    for command in ("export", "release"):
        assert main([command, str(next(iter(models.values())).path), "out"]) == 1
        assert "stays in the region" in capsys.readouterr().err and not Path("out").exists()


def test_mistakes_are_named(trained):
    assert "Did you mean North?" in refusal(trained.refine, "Nroth")
    shutil.copytree(trained.path, "copy", ignore=shutil.ignore_patterns("private"))
    assert "--kit" in refusal(fedpriv.open_run("copy").refine)
    path = trained.refine("North")["North"].path
    tensors, notes = files.read_tensors(path)
    files.write_tensors(Path("newer.own"), tensors, notes | {"format": 2})
    assert "Upgrade" in refusal(fedpriv.OwnModel, "newer.own")
    Path("cut.own").write_bytes(path.read_bytes()[:-9])
    shutil.copy(trained.path / "rounds/0001.safetensors", "round.own")
    for name in ("cut.own", "round.own", "absent.own"):
        assert "`fedpriv refine` writes it again" in refusal(fedpriv.OwnModel, name)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("target", "words"), [("pay", ()), (None, ("aggregation=ckks",))])
def test_a_node_keeps_its_own_model_in_its_kit(tmp_path, target, words):
    federation = LoopbackFederation.create(tmp_path)
    kit = federation.regions["North"]
    if words:
        assert main(["deploy", "key", str(kit.folder)]) == 0
        for other in federation.regions.values():
            assert main(["deploy", "key", str(other.folder), str(kit.ckks_key)]) == 0
    federation.submit("run", "mechanism.epsilon=1", *words, target=target)
    before = digests("run"), kit.ledger().spends()
    (own,) = fedpriv.open_run("run").refine(kit=kit.folder).values()
    assert own.path.is_relative_to(kit.private) and kit.ledger().spends() == before[1]
    new = nodes_staff("Elsewhere")
    predicted = own.predict(new)["prediction"]
    if target:
        assert digests("run") == before[0] and np.corrcoef(predicted, new["pay"])[0, 1] > 0.7
    else:
        assert (predicted == new["left"]).mean() > 0.85
    edit(kit.schema_file, dropped=["other"])
    assert "another schema" in refusal(fedpriv.open_run("run").refine, kit=kit.folder)
