"""The tutorial, followed from top to bottom, and the table that tells the officer what ε means."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
from manual.pages import DOCS, assert_ended_as_shown, blocks, fenced, lines_of
from runs.test_packaging import install_from_a_git_url, install_from_a_wheel
from scipy.stats import norm

from fedpriv.cli.main import main
from fedpriv.store.study_ledger import Budget

TUTORIAL = DOCS / "tutorial.md"
FEWER_COLUMNS = ["region", "age", "gender", "college_degree"]
QUICKER = {"train": ["train.rounds=2"], "attack": ["attacks=[membership]"]}


def follow(run_python, run_command):
    """Do what each block says. `run_command` returns an exit code and all that was printed."""
    steps = fenced(TUTORIAL)
    for at, (language, text) in enumerate(steps):
        if language == "python":
            run_python(text)
        elif language == "yaml":
            Path("degrees/about.yaml").write_text(text, encoding="utf-8")
        elif language != "text":
            ((program, *words),) = lines_of(text)
            next_language, shown = steps[at + 1]
            assert (program, next_language) == ("fedpriv", "text"), text
            assert_ended_as_shown(*run_command(words), shown)


def assert_published(margin):
    page = Path("public/index.html").read_text(encoding="utf-8")
    assert "Who has a college degree?" in page and "This is a draft" not in page
    assert "This is a draft" in Path("draft/index.html").read_text(encoding="utf-8")
    survey, table = pd.read_csv("survey.csv"), pd.read_csv("public/tables/table-1.csv")
    exact = survey["college_degree"].eq("yes").groupby(survey["region"]).mean()
    published = table[table["college_degree"] == "yes"].set_index("region")["estimate"]
    assert published[exact.index].to_numpy() == pytest.approx(exact.to_numpy(), abs=margin)
    assert list(pd.read_csv("public/synthetic/synthetic-1.csv")) == [*survey, "synthetic"]
    assert len(pd.read_csv("predictions.csv")) == len(survey)


@pytest.mark.usefixtures("undrawn")
def test_the_tutorial_runs_on_fewer_rows_and_columns(capsys, monkeypatch):
    monkeypatch.setattr("fedpriv.report.present.write_report", lambda run: None)

    def run_python(text):
        exec(text, {})
        survey = pd.read_csv("survey.csv")[FEWER_COLUMNS]
        survey.sample(5000, random_state=0).to_csv("survey.csv", index=False)

    def run_command(words):
        code = main([*words, *QUICKER.get(words[0], [])])
        return code, "".join(capsys.readouterr())

    follow(run_python, run_command)
    assert_published(margin=0.1)


@pytest.mark.drill
@pytest.mark.parametrize("install", [install_from_a_wheel, install_from_a_git_url])
def test_the_whole_tutorial_runs_outside_the_checkout(install):
    install()
    path = {"PYTHONPATH": f"{Path('site').resolve()}:{sysconfig.get_path('platlib')}"}

    def python(*words):
        # -S leaves out the checkout's editable install, which would supply what the wheel lacks.
        command = [sys.executable, "-S", *words]
        done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def run_python(text):
        code, printed = python("-c", f"{text}\nprint(table_path('opinion'))")
        assert code == 0 and "site/fedpriv" in printed, printed

    follow(run_python, lambda words: python("site/bin/fedpriv", *words))
    assert_published(margin=0.02)


def test_the_exact_shares_that_the_tutorial_quotes():
    exec(*blocks(TUTORIAL, "python"), names := {})
    survey, said = names["survey"], " ".join(TUTORIAL.read_text(encoding="utf-8").split())
    exact = survey["college_degree"].eq("yes").groupby(survey["region"]).mean()
    for region in ("East North Central", "Mountain"):
        assert f"{exact[region]:.1%} in {region}" in said


def test_the_officers_limits_are_those_of_a_studys_budget_rounded_up():
    page = (DOCS / "for-the-officer.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", page, re.M)
    assert len(rows) == 6
    for epsilon, *limits in rows:
        mu = Budget(epsilon=float(epsilon), delta=1e-5).mu
        for stated, anyway in zip(limits, (0.01, 0.5), strict=True):
            proven = 100 * norm.cdf(norm.ppf(anyway) + mu)
            assert proven <= float(stated) < proven + 0.11
