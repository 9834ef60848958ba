"""The manual's commands and examples, in each page's order and at reduced size.

The deployment page needs real processes, and tests/deploy follows it. tests/datasets follows the
worked example, in which the reader edits a file, tests/report the path to a release,
and tests/app runs the Flower app.
"""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from support import REPOSITORY, small_run

from fedpriv.cli.main import main
from fedpriv.core.settings.run import Settings

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
REDUCED = {
    "dataset.rows": "700",
    "train.rounds": "2",
    "model.hidden": "[8]",
    "trainer": "fused",
    "seed": "0",
    "attacks": "[loss]",
}


def blocks(page, language=r"\w*"):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [text for kind, text in fenced if re.fullmatch(language, kind)]


def commands(page):
    lines = "".join(blocks(page)).replace("\\\n", " ").splitlines()
    found = [re.match(r"(?:\$ )?(?:\.venv/bin/)?fedpriv (.*)", line) for line in lines]
    words = [shlex.split(match[1], comments=True) for match in found if match]
    return [each for each in words if each[0] != "deploy" and "survey" not in " ".join(each)]


def reduced(words):
    if words[0] != "run":
        return words
    # Hydra's workers have a test of their own, and start slowly.
    words = [word for word in words if not word.startswith("hydra")]
    if "experiment=paper" in words:
        words += ["dataset=opinion", "mechanism.noise_multiplier=2"]
    binned = {"model.hidden"} if "model=auto" in words else set()
    given = binned | {word.partition("=")[0] for word in words} - {"dataset.rows", "train.rounds"}
    kept = [word for word in words if word.partition("=")[0] in given]
    return [*kept, *(f"{key}={value}" for key, value in REDUCED.items() if key not in given)]


@pytest.fixture
def readers_files():
    staff = pd.DataFrame({"age": [20 + n * 7 % 43 for n in range(300)]})
    staff["quit"] = staff["age"].gt(40).map({True: "yes", False: "no"})
    staff["office"] = [("East", "North", "West")[n % 3] for n in range(300)]
    staff.to_excel("staff.xlsx", index=False)
    staff.rename(columns={"office": "region"}).to_csv("staff.csv", index=False)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.drill] * (page.stem == "choosing-noise"))
        for page in PAGES
        if commands(page) and page.stem not in ("deployment", "release")
    ],
    ids=lambda page: page.name,
)
def test_the_commands_run(page, readers_files, monkeypatch):
    # Pages of a sweep's jobs, and PDFs, are slow, and tests/report has them.
    monkeypatch.setattr("fedpriv.report.present.write_report", lambda run: None)
    monkeypatch.setattr("fedpriv.report.present._ALL_KINDS", ())
    for words in commands(page):
        assert main(reduced(words)) == 0, shlex.join(words)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name != "flower.md"],
    ids=lambda page: page.name,
)
def test_the_python_examples_run(page, readers_files):
    small_run("runs/first")
    for example in blocks(page, "python"):
        names = {}
        exec(example, names)
        assert len(names) > 1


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


def test_every_setting_is_in_the_manual():
    manual = "".join(Path(page).read_text(encoding="utf-8") for page in PAGES)
    for key in Settings.dotted_fields():
        section, _, name = key.removesuffix(".name").rpartition(".")
        assert f"{section}.{name}" in manual or f"`{name}`" in manual or f"`.{name}`" in manual, key


def test_the_manual_names_no_setting_that_is_not_there():
    keys = set(Settings.dotted_fields())
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    files = ("model.safetensors", "model.onnx", "report.html")
    for page in PAGES:
        named = re.findall(rf"`'?((?:{sections})\.[a-z_]+)[`=]", page.read_text(encoding="utf-8"))
        assert set(named) - keys <= set(files), page.name
