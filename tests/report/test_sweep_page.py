import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats
from support import audit_result, membership_bound, membership_result, small_run

from fedpriv.cli.main import main
from fedpriv.core.files import with_checksum
from fedpriv.core.result import Estimate
from fedpriv.report import present
from fedpriv.report.sweep.tables import Point
from fedpriv.report.sweep.verdict import sweep_verdict
from fedpriv.report.toolkit import page as pages
from fedpriv.runs.results import Summary
from fedpriv.runs.summary import write_summary
from fedpriv.runs.sweeps.groups import over_seeds
from fedpriv.runs.sweeps.sweep import Job, Sweep

FAILED_AUDIT = audit_result(noise_as_claimed=False)


@pytest.fixture
def copied(swept, tmp_path, monkeypatch, undrawn):
    monkeypatch.setattr(present, "_ALL_KINDS", ())
    return shutil.copytree(swept, tmp_path / "sweep")


def test_the_table_has_each_jobs_numbers_and_the_failed_job(swept, read_page):
    with (swept / "tables" / "sweep.csv").open(newline="") as file:
        *finished, failed = csv.DictReader(file)
    for number, row in enumerate(finished):
        summary = json.loads((swept / str(number) / "summary.json").read_text())
        assert float(row["accuracy"]) == summary["utility"]["accuracy"]
        assert float(row["epsilon"]) == (summary["privacy"]["epsilon"] or float("inf"))
        assert float(row["model_auc"]) == summary["attacks"]["loss"]["auc"]
    assert (len(finished), failed["failed"], failed["accuracy"], failed["epsilon"]) == (
        3,
        "1",
        "",
        "",
    )
    page = read_page(swept)
    assert "1 of 4 jobs failed" in page.text("verdict") and "cannot be -1" in page.text()
    assert page.tables["choices"][1][2] == "no limit" and "(failed)" in page.tables["choices"][4][0]
    low, high = summary["attacks"]["loss"]["tpr_at_1pct_fpr_interval"]
    assert f"{low:.1%}–{high:.1%}" in page.tables["choices"][3][3]
    assert "Every run of a sweep spends budget" in page.text()
    assert "one job of a sweep" in read_page(swept / "1").text()
    assert (swept / "figures" / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_the_selected_run_is_marked(copied, read_page):
    assert "No budget has been set" in read_page(copied).text("verdict")
    limit = json.loads((copied / "2" / "summary.json").read_text())["privacy"]["epsilon"]
    assert main(["select", str(copied), "--epsilon", str(1.1 * limit)]) == 0
    assert main(["report", str(copied)]) == 0
    page = read_page(copied)
    assert "Selected: “noise=8”" in page.text("verdict")
    assert any("star marks the selected one, noise=8" in alt for alt in page.alts)


def test_a_failed_audit_voids_the_limit_and_an_earlier_choice(copied, read_page):
    summary = json.loads((copied / "2" / "summary.json").read_text())
    assert main(["select", str(copied), "--epsilon", str(1.1 * summary["privacy"]["epsilon"])]) == 0
    summary["attacks"]["canary"] = FAILED_AUDIT
    (copied / "2" / "summary.json").write_text(json.dumps(with_checksum(summary)))
    assert main(["report", str(copied)]) == 0
    page = read_page(copied)
    assert "contradicted the guarantee of noise=8." in page.text("verdict")
    assert "selected" not in page.text().lower() and "noise=8" not in page.text("cards")
    assert "With “noise=8 (refuted)”, nothing is proven." in page.text("proven")
    assert [page.tables["choices"][3][column] for column in (2, 4)] == ["refuted", "refuted"]
    assert "noise=8" not in next(alt for alt in page.alts if alt.startswith("The frontier"))
    with (copied / "tables" / "sweep.csv").open(newline="") as file:
        row = list(csv.DictReader(file))[2]
    assert (row["epsilon"], row["auc_bound"], row["note"]) == ("inf", "1.0", "refuted")


def with_attacks(swept, **attacks):
    """The verdict and the one setting of a sweep that has only the job at noise 8."""
    sweep = Sweep.open(swept)
    summary = Summary.from_dict({**sweep.jobs[2].summary.to_dict(), "attacks": attacks})
    sweep = replace(sweep, jobs=(replace(sweep.jobs[2], summary=summary),))
    points = Point.by_setting(sweep)
    return sweep_verdict(sweep, points), points[0]


def test_a_limit_that_rules_out_little_is_called_weak_as_on_a_runs_page(swept):
    for limit, tone in ((0.05, "bounded"), (0.6, "warning")):
        loss = membership_result("model", 0.5, bound=membership_bound(0.9, limit))
        verdict, _ = with_attacks(swept, loss=loss)
        assert verdict.tone == tone and ("weak" in verdict.headline) == (tone == "warning")
        assert verdict.headline.startswith("All runs of this sweep have the same setting.")


def test_the_attack_that_picks_out_most_is_quoted_though_another_has_a_better_auc(swept):
    _, point = with_attacks(
        swept,
        loss=membership_result("model", 0.55),
        lira=membership_result("model", 0.52, 0.09),
        update_cosine=membership_result("server", 0.6),
        update_regression=membership_result("region", 0.51, 0.2),
    )
    assert (point.tpr("model").value, point.tpr().value) == (0.09, 0.2)


def test_a_leak_of_another_kind_than_membership_reaches_the_verdict(swept):
    attempt = {"trick": "models", "part": 1.0, "stopped": None, "singled_out": True}
    singled_out = {"observer": "malicious_server", "honest": 0.1, "attempts": [attempt]}
    verdict, _ = with_attacks(swept, inconsistency={**singled_out, "knowledge": "", "note": ""})
    assert any("succeeded in singling out" in remark for remark in verdict.remarks)


def test_a_jobs_page_tells_of_another_seeds_failed_audit(tmp_path, read_page, monkeypatch):
    monkeypatch.setattr(pages, "write_chart", lambda *_: b"")
    Sweep.create(tmp_path, None, "fedpriv run -m", [["seed=0"], ["seed=1"]])
    for seed in (0, 1):
        run, _ = small_run(
            tmp_path / str(seed), f"seed={seed}", "train.rounds=1", "dataset.rows=700"
        )
    run.save_result("canary", FAILED_AUDIT)
    write_summary(run)
    assert main(["report", str(tmp_path / "0")]) == 0
    said = read_page(tmp_path / "0").text("verdict")
    assert "Do not rely" in said and "another job of this sweep" in said


def test_a_sweep_in_which_nothing_finished(copied, read_page, capsys):
    for number in range(3):
        (copied / str(number) / "summary.json").unlink()
    present.present_sweep(Sweep.open(copied), details=True)
    assert "No run of this sweep has finished" in read_page(copied).text("verdict")
    assert capsys.readouterr().err == ""


def test_seeds_are_gathered_whatever_was_measured_on_them():
    def names(*lines):
        jobs = tuple(Job(Path(), tuple(line.split()), None, None, None) for line in lines)
        return {
            each.name: len(each.jobs) for each in Point.by_setting(Sweep(Path(), None, "", jobs))
        }

    assert names("mechanism=none", "seed=1 attacks=[] mechanism=none", "mechanism=gaussian") == {
        "no noise": 2,
        "gaussian": 1,
    }
    shares = [f"seed={n} membership.known_share={share}" for n in (0, 1) for share in (1, 0.5)]
    assert names(*shares) == {"known_share=1": 2, "known_share=0.5": 2}


def test_the_interval_over_seeds_is_students():
    values = [0.81, 0.84, 0.86, 0.82]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert over_seeds([Estimate(each) for each in values]) == pytest.approx((0.8325, *expected))
    assert over_seeds([Estimate(0.8), Estimate(0.9)]) == pytest.approx((0.85, 0.8, 0.9))
