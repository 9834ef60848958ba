"""A release holds only what is public or covered by ε."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from datasets.test_private_drafts import staff
from deploy.federations import LoopbackFederation
from scipy.stats import norm
from support import audit_result, scorings, small_run, unpack_stored

from fedpriv.cli.main import main
from fedpriv.core import files
from fedpriv.privacy.budget import total_at
from fedpriv.runs.lifecycle import finish
from fedpriv.runs.release.facts import facts_of
from fedpriv.store.run import SavedRun

SECURE = ("randomness=secure", "mechanism.epsilon=1")
OWN = ("dataset=table", "dataset.path=s.csv", "dataset.target=left")
ABOUT = """\
name: "<script>alert(1)</script>"
purpose: "Plan <b>hiring</b> & {{ 7*7 }}"
controller: Ministère
signed_off_by: The board
signed_off_on: 2030-01-31
"""


def released(run, out, *more):
    assert main(["release", str(run), out, *more]) == 0
    return {path.name: path.read_bytes() for path in Path(out).iterdir()}


def text_of(release):
    return " ".join(re.sub("<[^>]*>", " ", release["index.html"].decode()).split())


def test_a_raw_file_becomes_a_release_that_names_nobody(capsys, monkeypatch):
    monkeypatch.setattr("fedpriv.report.present.write_run_page", lambda *_: None)
    table = staff(30_000)[["name", "team", "salary", "left"]]
    table.assign(region=table.index % 3).to_csv("s.csv", index=False)
    roles = ["dataset.target=left", "dataset.region=region"]
    best = ["mechanism=distributed", "model=auto", "mechanism.epsilon=1", "attacks=[]"]
    assert main(["run", "dataset=table", "dataset.path=s.csv", *roles, *best, "out=run"]) == 0
    assert main(["release", "run", "published"]) == 0
    assert main(["inspect", "s.csv", *roles, "--schema", "staff.yaml", "--epsilon", "0.5"]) == 0
    release = {path.name: path.read_bytes() for path in Path("published").iterdir()}
    assert set(release) == {"model.onnx", "index.html", "guarantee.yaml"}
    for content in (*release.values(), Path("staff.yaml").read_bytes()):
        assert not re.search(rb"Quax|Person \d|98,?765", content)
    stated = yaml.safe_load(release["guarantee.yaml"])["deployment"]["privacy_loss"]
    assert stated["privacy_parameters"]["epsilon"] == 1
    assert "This is a draft" in text_of(release) and "about.yaml" in capsys.readouterr().out


def scrambled(value):
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        found = {key: scrambled(each) for key, each in pairs}
        return found if isinstance(value, dict) else list(found.values())
    return value * 0.9 if isinstance(value, float) else value


def test_no_unprotected_figure_and_no_record_reaches_a_release():
    words = ("dataset.groups=[gender]", "attacks=[loss]", "baselines=true", "model=additive")
    run, _ = small_run("run", *SECURE, "model.hidden=null", *words)
    Path("about.yaml").write_text(ABOUT)
    first = released("run", "first", "--about", "about.yaml")
    for name, result in run.results().items():
        run.save_result(name, scrambled(result))
    hidden = {"fingerprint": "0" * 64, "rows": 1, "test_rows": dict.fromkeys(run.recipe.names, 1)}
    files.write_json(run.path / "run.json", files.with_checksum(run.manifest.to_dict() | hidden))
    shutil.rmtree("run/private")
    for name in ("summary.json", "explanation.json"):
        (run.path / name).unlink()
    assert released("run", "second", "--about", "about.yaml") == first
    page = first["index.html"].decode()
    assert "<script" not in page and "&lt;b&gt;hiring&lt;/b&gt; &amp; {{ 7*7 }}" in page
    assert (
        "draft" not in text_of(first) and "The likely range is" in page and "Internal" not in page
    )
    basic = yaml.safe_load(first["guarantee.yaml"])["deployment"]["basic"]
    assert basic["data_curators"][0]["data_curator_name"] == "Ministère"
    assert main(["release", "run", "first"]) == 1
    assert {path.name: path.read_bytes() for path in Path("first").iterdir()} == first


def test_the_risks_are_those_of_the_gaussian_curve():
    run, _ = small_run(
        "run", "randomness=secure", "mechanism=gaussian", "mechanism.noise_multiplier=9"
    )
    for chance, bound in facts_of(run).success.items():
        exact = norm.cdf(norm.ppf(chance) + 2 * 3**0.5 / 9)
        assert exact <= bound < 1.03 * exact


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (["mechanism.epsilon=1"], "randomness=secure"),
        (["randomness=secure", "mechanism=none"], "mechanism.epsilon=1"),
        ([*SECURE, *OWN, "dataset.schema=inferred"], "without dataset.schema"),
        (SECURE, "an audit refuted"),
    ],
)
def test_what_may_not_be_published_is_refused_with_its_fix(words, fix, capsys):
    staff(2200).to_csv("s.csv", index=False)
    run, _ = small_run("run", *words)
    if words is SECURE:
        run.save_result("canary", audit_result(noise_as_claimed=False))
    capsys.readouterr()
    assert main(["release", "run", "out"]) == 1
    assert fix in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.parametrize("text", ["purpose: [a, b]", "purpos: x", "- a", "signed_off_on: 1/2/30"])
def test_a_faulty_about_file_is_refused(text, capsys):
    unpack_stored("format-1")
    Path("about.yaml").write_text(text)
    (run,) = Path().glob("*/run.json")
    assert main(["release", str(run.parent), "out", "--about", "about.yaml"]) == 1
    assert "about.yaml" in capsys.readouterr().err


@pytest.mark.usefixtures("undrawn")
def test_a_run_without_noisy_scores_is_asked_for_them_once():
    run, _ = small_run("run", *SECURE)
    (run.path / "scores.json").unlink()
    for folder in (run.path / "answers", *run.path.glob("private/region-*")):
        shutil.rmtree(folder)
    log, manifest = run.read_json("requests.json"), run.manifest.replace(scored=False)
    run.write_json("requests.json", log | {"requests": log["requests"][:-2]})
    files.write_json(run.path / "run.json", files.with_checksum(manifest.to_dict()))
    assert released("run", "first") == released("run", "second")
    assert len(scorings(SavedRun.open("run"))) == 2


@pytest.mark.usefixtures("undrawn")
def test_a_job_of_a_sweep_states_the_whole_sweeps_epsilon(monkeypatch):
    for name in ("write_run_page", "write_sweep_page"):
        monkeypatch.setattr(f"fedpriv.report.present.{name}", lambda *_: None)
    words = ["dataset.rows=700", "train.rounds=2", "trainer=fused", "attacks=[]", "baselines=false"]
    assert main(["run", "-m", *words, *SECURE, "seed=0,1", "out=sweep"]) == 0
    said = text_of(released("sweep/0", "out"))
    assert "chosen among the 2 runs of a sweep" in said
    assert all(1.3 < float(each) < 2 for each in re.findall(r"ε (?:=|is) (\d[\d.]*\d)", said))
    assert facts_of(SavedRun.open("sweep/0")).success[0.01] > 0.022  # one run's is 0.020


@pytest.mark.usefixtures("undrawn")
def test_a_deployed_run_states_what_the_ledgers_held(tmp_path):
    federation = LoopbackFederation.create(tmp_path)
    for name in ("earlier", "run"):
        finish(federation.submit(name, "mechanism.epsilon=1"))
    said = text_of(released("run", "out"))
    spends = [kit.ledger().spends() for kit in federation.regions.values()]
    true = max(sum(s.cost for s in each) - total_at(each[0].order, 0, 1e-5) for each in spends)
    stated = float(re.search(r"stood above ε = ([\d.]+)", said)[1])
    assert 1.3 < true <= stated < true + 0.011
    assert json.loads(Path("run/summary.json").read_text())["privacy"]["epsilon"] <= 1
