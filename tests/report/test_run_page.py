import csv
import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import small_run

from fedpriv.cli.main import main
from fedpriv.core import files
from fedpriv.core.console import printable
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.report.present import present_run, write_report
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit import page as pages
from fedpriv.report.toolkit.style import Chart
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.guarantees import region_events
from fedpriv.runs.lifecycle import finish
from fedpriv.runs.results import Summary
from fedpriv.store.run import SavedRun


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def numbers_in(cell):
    return [float(each) for each in re.findall(r"\d+\.?\d*", cell.replace(",", ""))]


def copy_of(run, folder):
    shutil.copytree(run.path, folder)
    return SavedRun.open(folder)


def test_the_pages_numbers_are_the_summarys(attacked, read_page):
    run, _ = attacked
    summary, page = json.loads((run.path / "summary.json").read_text()), read_page(run.path)
    heading, everyone, *regions = page.tables["regions"]
    utility, privacy = summary["utility"], summary["privacy"]
    assert [row[0] for row in regions] == [printable(name) for name in privacy["regions"]]
    sources = [(utility["regions"][name], each) for name, each in privacy["regions"].items()]
    for row, (scores, spent) in zip(
        [everyone, *regions], [(utility, privacy), *sources], strict=True
    ):
        shown = dict(zip(heading, row, strict=True))
        for title, key in {
            "Accuracy": "accuracy",
            "Blind guess": "majority_accuracy",
            "F1": "f1",
        }.items():
            assert float(shown[title]) == pytest.approx(scores[key], abs=5.1e-4)
        assert spent["epsilon"] <= float(shown["ε"]) <= 1.011 * spent["epsilon"]
    assert len(page.tables["membership"]) == 4
    for attack, observer, auc, limit, found, most, *_ in page.tables["membership"][1:]:
        result = summary["attacks"][attack]
        result = result.get("observers", {}).get(observer, result)
        assert numbers_in(auc) == pytest.approx(
            [result["auc"], *result["auc_interval"]], abs=5.1e-4
        )
        assert numbers_in(found)[0] == pytest.approx(100 * result["tpr_at_1pct_fpr"], abs=0.051)
        assert 0 <= float(limit) - result["bound"]["auc"] <= 0.001
        assert 0 <= numbers_in(most)[0] - 100 * result["bound"]["tpr_at_1pct_fpr"] <= 0.1
    assert numbers_in(page.text("verdict"))[0] == numbers_in(most)[0]
    cards = numbers_in(page.text("cards"))
    cost = summary["baselines"]["without_noise"]["accuracy"] - utility["accuracy"]
    assert cards[0] == pytest.approx(100 * utility["accuracy"], abs=0.051)
    assert round(100 * cost, 1) in cards if cost > 0.0005 else "No loss seen" in page.text("cards")
    for fact in (
        summary["command"],
        summary["dataset"]["fingerprint"],
        *privacy["caveats"].values(),
    ):
        assert fact.replace("`", "") in page.text()


def test_csv_files_are_unrounded_and_hold_no_formula(attacked):
    run, summary = attacked
    everyone, *regions = read_csv(run.path / "tables" / "regions.csv")
    assert float(everyone["accuracy"]) == summary["utility"]["accuracy"]
    assert float(everyone["epsilon"]) == summary["privacy"]["epsilon"]
    assert "'=1+1" in [row["region"] for row in regions]
    loss = read_csv(run.path / "tables" / "membership.csv")[0]
    assert [float(loss["auc_low"]), float(loss["auc_high"])] == summary["attacks"]["loss"][
        "auc_interval"
    ]


def test_figures_keep_users_text_and_have_text_alternatives(attacked, hostile, read_page):
    run, _ = attacked
    drawn = {path.stem: path for path in (run.path / "figures").glob("*.svg")}
    usual = {"learning", "calibration", "utility_by_region", "epsilon", "roc", "reconstruction"}
    assert set(drawn) == usual | {"effect_1", "effect_2"}
    texts = {
        name: "".join(ElementTree.parse(path).getroot().itertext()) for name, path in drawn.items()
    }
    names = (*hostile.regions[:3], "_東京")
    assert all(name in texts["utility_by_region"] for name in names)
    assert sum(name in texts["epsilon"] for name in names) == 3
    assert "$kind$" in texts["reconstruction"]
    alts = read_page(run.path).alts
    assert len(alts) == 8 and all(numbers_in(alt) for alt in alts)


def test_epsilon_over_the_rounds_is_that_of_a_shorter_run(attacked, hostile, tmp_path):
    run, summary = attacked
    _, shorter = small_run(tmp_path / "two", *hostile.words, "train.rounds=2")
    name, privacy = hostile.regions[0], summary["privacy"]
    curve = RunResults(run, Summary.from_dict(summary)).epsilon_by_round(name)
    assert curve[2] == pytest.approx(shorter["privacy"]["regions"][name]["epsilon"])
    assert curve[2] < curve[3] == privacy["regions"][name]["epsilon"]


def test_rows_appear_only_on_request_and_only_in_the_page(
    attacked, read_page, tmp_path, monkeypatch
):
    render = Chart.render

    def sparingly(chart, kind):
        """Only an SVG could be searched for a row, and one PDF shows that they are written."""
        return render(chart, kind) if kind == "svg" or chart.name == "roc" else b""

    monkeypatch.setattr(Chart, "render", sparingly)
    run = copy_of(attacked[0], tmp_path / "run")
    lines = [["true", "<i>only in a row</i>"], ["rebuilt", "b"]]
    files.write_csv(run.path / "private" / "reconstruction.csv", ["version", "kind"], lines)
    assert main(["report", str(run.path), "report.show_rows=true"]) == 0
    assert read_page(run.path).tables["personal"][1:] == lines
    assert (run.path / "report.html").stat().st_mode & 0o077 == 0
    assert (run.path / "figures" / "roc.pdf").read_bytes().startswith(b"%PDF")
    write_report(run)
    shared = [run.path / "report.html", *run.path.glob("tables/*"), *run.path.glob("figures/*")]
    assert not any(b"only in a row" in path.read_bytes() for path in shared)
    assert not (run.path / "figures" / "roc.pdf").exists()  # it could show older results


@pytest.mark.usefixtures("undrawn")
def test_the_headline_limit_is_the_least_protected_regions(read_page, tmp_path):
    run, _ = small_run(tmp_path / "run", "train.batch_size=32", "train.rounds=6")
    write_report(run)
    limits = [100 * Tradeoff.of(event).max_tpr(0.01) for event in region_events(run).values()]
    shown = numbers_in(read_page(run.path).text("verdict"))[0]
    assert min(limits) + 1 < max(limits) <= shown <= max(limits) + 0.1


@pytest.mark.usefixtures("undrawn")
def test_a_run_without_noise_or_attacks(read_page, tmp_path, capsys):
    run, summary = small_run(tmp_path / "run", "mechanism=none")
    present_run(run, Summary.from_dict(summary))
    page = read_page(run.path)
    assert page.text("verdict").strip().startswith("This run has no privacy guarantee")
    assert "No attack was run" in page.text("verdict")
    assert page.text("measured").count("no attack was run") == 4
    assert "No attack can" not in page.text() and len(page.alts) >= 3
    assert read_csv(run.path / "tables" / "regions.csv")[0]["epsilon"] == "inf"
    assert "no privacy guarantee" in capsys.readouterr().out


def test_seventy_regions(read_page, tmp_path, capsys):
    words = ("dataset=adult", "dataset.regions=70", "dataset.rows=4200", "train.rounds=1")
    run, summary = small_run(tmp_path / "run", *words)
    present_run(run, Summary.from_dict(summary), details=True)
    page = read_page(run.path)
    assert len(page.tables["regions"]) == 72 and len(page.tables["accounting"]) == 71
    assert len(page.html) < 1e6 and len(page.alts) >= 3
    assert len(capsys.readouterr().out.splitlines()) < 60


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("mechanism", ["dp_sgd", "none"])
def test_a_deployment_has_no_records(read_page, tmp_path, mechanism):
    run, _ = small_run(tmp_path / "run", f"mechanism={mechanism}", "randomness=secure")
    shutil.rmtree(run.path / "private")
    shutil.rmtree(run.path / "results")
    manifest = run.manifest.replace(origin="deployment", test_rows={})
    files.write_json(run.path / "run.json", files.with_checksum(manifest.to_dict()))
    finish(run := SavedRun.open(run.path))
    write_report(run)
    page = read_page(run.path)
    assert "Not measured" in page.text("cards") and "of 100 right" not in page.text()
    assert "seed" not in page.text("verdict") and len(page.alts) >= 3
    assert ("No attack can pick out" in page.text("proven")) == (mechanism == "dp_sgd")


@pytest.mark.usefixtures("undrawn")
def test_the_terminal_ends_with_a_short_verdict_and_the_report(attacked, capsys, tmp_path):
    run, summary = copy_of(attacked[0], tmp_path / "run"), attacked[1]
    assert main(["resume", str(run.path)]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("\nVerdict\n") and out.endswith(f"Report: {run.path}/report.html\n")
    assert out.count("\n- ") <= 8 and not err
    said = " ".join(out.split())
    assert f"ε = {numbers.epsilon(summary['privacy']['epsilon'])}" in said
    assert said.count("whoever knows the seed") == 1 and "at most 1 outsider in 100" in said


@pytest.mark.usefixtures("undrawn")
def test_the_details_show_utility_epsilon_attacks_and_caveats_once(attacked, capsys, tmp_path):
    run, summary = copy_of(attacked[0], tmp_path / "run"), attacked[1]
    assert main(["report", "--details", str(run.path)]) == 0
    out = capsys.readouterr().out
    utility, loss = summary["utility"], summary["attacks"]["loss"]
    assert re.search(
        rf"All regions +[\d.]+ +{utility['accuracy']:.3f} +{utility['majority_accuracy']:.3f}", out
    )
    assert re.search(rf"loss +model +{loss['auc']:.3f}", out)
    for text in (loss["knowledge"], "not a saved round", *summary["privacy"]["caveats"].values()):
        assert " ".join(out.split()).count(text) == 1, text
    assert " \n" not in out and "\x1b" not in out and "<b id=x>Île</b>" in out


def test_a_failing_report_loses_nothing_and_leaves_no_older_page(tmp_path, monkeypatch, capsys):
    run, _ = small_run(tmp_path / "run")
    (run.path / "report.html").write_text("the page from before the attack")
    monkeypatch.setattr(pages, "write_page", lambda *_: 1 / 0)
    assert main(["attack", str(run.path), "attacks=[loss]"]) == 0
    printed = capsys.readouterr()
    assert "fedpriv report" in printed.err and "Traceback" not in printed.err
    assert "Verdict" in printed.out and "Report:" not in printed.out
    assert "loss" in json.loads((run.path / "summary.json").read_text())["attacks"]
    assert not (run.path / "report.html").exists()


@pytest.mark.parametrize(
    ("summary", "words", "message"),
    [
        (None, [], "has no summary.json"),
        ('{"format": 1}', [], "not as this fedpriv writes it"),
        ("{", [], "is damaged"),
        ("{}", ["seed=1"], "cannot change seed"),
        ("{}", ["report.show_row=true"], "Did you mean report.show_rows"),
    ],
)
def test_the_command_explains_a_mistake(attacked, tmp_path, capsys, summary, words, message):
    path = copy_of(attacked[0], tmp_path / "run").path / "summary.json"
    path.unlink() if summary is None else path.write_text(summary)
    assert main(["report", str(path.parent), *words]) == 1
    assert message in capsys.readouterr().err


def test_reports_and_plans_need_no_torch_and_a_plan_needs_no_data():
    modules = [
        "present",
        "run.page",
        "sweep.page",
        "terminal",
        "experiments.paper",
        "experiments.frontier",
    ]
    imports = ", ".join(f"fedpriv.report.{name}" for name in modules)
    plan = ["plan", "--sizes", "50", "--noise", "2", "dataset=table", "dataset.path=no.csv"]
    script = (
        f"import sys, {imports}; from fedpriv.cli.main import main; "
        f"sys.exit(main({plan}) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
