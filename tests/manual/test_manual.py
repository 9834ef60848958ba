"""The manual's commands and examples, in each page's order and at reduced size."""

import argparse
import importlib
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from manual.pages import DOCS, PAGES, assert_ended_as_shown, blocks, commands, shown_output
from support import REPOSITORY, small_run

from fedpriv.cli.main import main

# These tests take every command from their page. They need its files, or real processes.
FOLLOWED_ELSEWHERE = {
    "tutorial.md": "manual/test_tutorial.py",
    "your-data.md": "manual/test_manual.py",
    "flower.md": "app/test_own_app.py",
    "deployment.md": "deploy/test_deploy_manual.py",
}
# tests/app/test_engines.py runs this one, in a network namespace.
FLWR_RUN = [".venv/bin/flwr", "run", ".", "--stream", "--run-config"]
# The other pages train models, so they are drills. A quick test only parses their commands.
QUICK_PAGES = ("study.md", "tables.md", "regression.md")
REDUCED = {
    "dataset.rows": "700",
    "train.rounds": "2",
    "model.hidden": "[8]",
    "trainer": "fused",
    "seed": "0",
    "attacks": "[loss]",
}
# For each benchmark, its arguments at reduced size.
BENCHMARKS = {
    "benchmarks.aggregation": lambda words: words,
    "benchmarks.inversion": lambda words: [*words, "train.batch_size=4 dataset.rows=700"],
    "benchmarks.regression_limit": lambda words: [*words, "dataset.rows=700", "train.rounds=2"],
    "benchmarks.quality": lambda words: ["staff.csv:quit:region", *words[1:]],
    "benchmarks.membership_strength": lambda words: [
        *words,
        *("dataset.rows=700", "train.rounds=2", "train.local_epochs=1", "membership.shadows=4"),
        "canary.count=64",
    ],
}


def own_commands(page, *start):
    """What follows `start` in each of the page's commands that this file has to run."""
    found = [] if page.name in FOLLOWED_ELSEWHERE else commands(page)
    return [words[len(start) :] for words in found if tuple(words[: len(start)]) == start]


def unfollowed(page):
    def is_run(words):
        if words[:2] == ["python", "-m"]:
            return words[2] in BENCHMARKS
        if words[0] == "fedpriv":
            return words[1] != "deploy"
        return words[0] == "make" or words[: len(FLWR_RUN)] == FLWR_RUN

    return [shlex.join(words) for words in own_commands(page) if not is_run(words)]


def reduced(words):
    if words[0] != "run":
        return words
    # Hydra's workers have a test of their own, and start slowly.
    words = [word for word in words if not word.startswith("hydra")]
    if "experiment=paper" in words:
        words += ["dataset=opinion", "mechanism.noise_multiplier=2"]
    if "experiment=frontier" in words:
        words += ["leakage.trials=20"]
    binned = {"model.hidden"} if {"model=auto", "experiment=regions"} & set(words) else set()
    given = binned | {word.partition("=")[0] for word in words} - {"dataset.rows", "train.rounds"}
    kept = [word for word in words if word.partition("=")[0] in given]
    return [*kept, *(f"{key}={value}" for key, value in REDUCED.items() if key not in given)]


@pytest.fixture
def readers_files(staff, monkeypatch):
    shutil.copy(staff, ".")
    pd.read_csv(staff, nrows=50).to_excel("staff.xlsx", index=False)
    Path("conf").mkdir()
    Path("conf/study.yaml").write_text(*blocks(DOCS / "sweeps-and-clusters.md", "yaml"))
    monkeypatch.setenv("TABLES", str(Path.cwd()))


def cases(pages):
    return [
        pytest.param(page, marks=[pytest.mark.drill] * (page.name not in QUICK_PAGES), id=page.name)
        for page in pages
    ]


@pytest.mark.parametrize("page", cases(page for page in PAGES if own_commands(page, "fedpriv")))
@pytest.mark.usefixtures("undrawn")
def test_the_commands_run_and_print_what_is_shown(page, readers_files, monkeypatch, capsys):
    # Pages of a sweep's jobs are slow, and tests/report has them.
    monkeypatch.setattr("fedpriv.report.present.write_report", lambda run: None)
    outputs = shown_output(page)
    for words in own_commands(page, "fedpriv"):
        assert words[0] != "deploy", "it would start servers outside a network namespace"
        code, shown = main(reduced(words)), outputs.get(shlex.join(["fedpriv", *words]), "")
        assert_ended_as_shown(code, "".join(capsys.readouterr()), shown)


def test_output_that_is_not_as_shown_is_found():
    shown = shown_output(DOCS / "tables.md")["fedpriv table exits grade --epsilon 0.5"]
    assert_ended_as_shown(0, shown.replace("4,181", "977"), shown)
    for code, printed in ((1, shown), (0, "Count by grade")):
        with pytest.raises(AssertionError):
            assert_ended_as_shown(code, printed, shown)


def test_every_commands_options_exist(monkeypatch):
    class Parsed(BaseException):
        pass

    def stop_after(parse):
        def parse_and_stop(*arguments):
            parse(*arguments)
            raise Parsed

        return parse_and_stop

    for name in ("parse_args", "parse_intermixed_args"):
        parse = getattr(argparse.ArgumentParser, name)
        monkeypatch.setattr(argparse.ArgumentParser, name, stop_after(parse))
    for words in (each for page in PAGES for each in own_commands(page, "fedpriv")):
        with pytest.raises(Parsed):
            main(words)
    with pytest.raises(SystemExit):
        main(["table", "pay", "--no-such-option"])


@pytest.mark.usefixtures("undrawn")
def test_a_schema_from_the_codebook_is_used_as_the_page_says(capsys, monkeypatch):
    monkeypatch.setattr("fedpriv.report.present.write_report", lambda run: None)
    page = DOCS / "your-data.md"
    survey = runpy.run_path(str(DOCS / "examples/make_survey.py"))["survey"]
    outputs, (schema, target) = shown_output(page), blocks(page, "yaml")
    for _, *words in commands(page):
        if "dataset.schema=survey.yaml" in words and words[0] == "inspect":
            assert "inferred: true" in Path("survey.yaml").read_text(encoding="utf-8")
            Path("survey.yaml").write_text(schema, encoding="utf-8")
        elif "dataset.schema=survey.yaml" in words:
            without = re.sub(r".*name: trust.*\n", "", schema)
            Path("survey.yaml").write_text(without + target, encoding="utf-8")
        code = main(
            words + ["trainer=fused", "attacks=[]", "train.rounds=10"] * (words[0] == "run")
        )
        shown = outputs.get(shlex.join(["fedpriv", *words]), "")
        assert_ended_as_shown(code, "".join(capsys.readouterr()), shown)
    summary = json.loads(Path("runs/survey/summary.json").read_text(encoding="utf-8"))
    usable = survey.query("year > 2017 & province < 90 & trust < 5")
    assert summary["dataset"]["rows"] == len(usable)
    assert list(summary["dataset"]["regions"]) == ["Centre", "North", "South"]
    assert summary["privacy"]["epsilon"] <= 1 and summary["utility"]["accuracy"] > 0.75
    assert len(pd.read_csv("predictions.csv")) == len(survey)


@pytest.mark.drill
@pytest.mark.parametrize(
    "words", [each for page in PAGES for each in own_commands(page, "python", "-m")], ids=" ".join
)
def test_the_benchmarks_run(words, readers_files, monkeypatch, capsys):
    name, *arguments = words
    monkeypatch.syspath_prepend(REPOSITORY)
    monkeypatch.setattr(sys, "argv", [name, *BENCHMARKS[name](arguments)])
    if name == "benchmarks.quality":
        pytest.importorskip("interpret", reason="needs the bench extra")
        importlib.import_module(name).main(*sys.argv[1:])  # its workers must be able to import it
    elif name == "benchmarks.aggregation":
        module = importlib.import_module(name)
        monkeypatch.setattr(module, "CASES", {"7 regions": (("train.rounds=1",), 1)})
        module.main()
    else:
        runpy.run_module(name, run_name="__main__")
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def commands_of_make_run():
    dry = ["make", "--dry-run", "--silent", "--old-file=install", "run", "ARGS="]
    lines = subprocess.check_output(dry, cwd=REPOSITORY, text=True).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(".venv/bin/fedpriv")]


@pytest.mark.usefixtures("undrawn")
def test_make_run_goes_from_a_raw_file_to_a_page_in_four_commands(monkeypatch):
    monkeypatch.setattr("fedpriv.report.present.write_report", lambda run: None)
    reference, *study = commands_of_make_run()
    assert reference == ["run"] and not any("=" in word for words in study for word in words)
    assert [words[0] for words in study] == ["study", "table", "train", "release"]
    file = Path(study[0][2])
    file.parent.mkdir(parents=True)
    pd.read_csv(REPOSITORY / file, nrows=3000).iloc[:, :5].to_csv(file, index=False)
    assert [main(words) for words in study] == [0] * 4
    assert "college_degree" in Path(study[-1][-1], "index.html").read_text()


@pytest.mark.drill
@pytest.mark.usefixtures("undrawn")
def test_seventy_offices_show_what_sharing_the_noise_gains(capsys, monkeypatch):
    monkeypatch.setattr("fedpriv.report.present.write_report", lambda run: None)
    offices = ["run", "experiment=offices", "dataset.regions=70", "seed=0", "model=auto"]
    assert main([*offices, "attacks=[]", "out=offices"]) == 0
    local, shared = (
        json.loads(Path(f"offices/{job}/summary.json").read_text())["utility"]["accuracy"]
        for job in (0, 1)
    )
    said = " ".join(capsys.readouterr().out.split())
    assert shared > local + 0.02 and "The guarantee: ε = 1.00." in said
    assert f"{100 * shared:.1f} of 100 right if they share the noise, and {100 * local:.1f}" in said


def test_make_knows_the_manuals_targets():
    for words in (each for page in PAGES for each in own_commands(page, "make")):
        subprocess.run(["make", "--dry-run", *words], cwd=REPOSITORY, check=True)


@pytest.mark.parametrize(
    "page", cases(page for page in PAGES if blocks(page, "python") and page.name != "flower.md")
)
def test_the_python_examples_run(page, readers_files):
    if "runs/first" in "".join(blocks(page, "python")):
        small_run("runs/first")
    for example in blocks(page, "python"):
        names = {}
        exec(example, names)
        assert len(names) > 1


def test_every_command_is_followed_by_a_test():
    assert not [line for page in PAGES for line in unfollowed(page)]
    for name, test in FOLLOWED_ELSEWHERE.items():
        assert f'DOCS / "{name}"' in (REPOSITORY / "tests" / test).read_text(encoding="utf-8")


def test_a_command_that_nothing_follows_is_found():
    stray = ["fedpriv deploy status kit", "python -m benchmarks.new", "pip install x"]
    Path("new.md").write_text("\n".join(["```", "fedpriv run", *stray, "```"]))
    assert unfollowed(Path("new.md")) == stray


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
            file, _, anchor = target.partition("#")
            linked = page.parent / file if file else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name}: {target}"
