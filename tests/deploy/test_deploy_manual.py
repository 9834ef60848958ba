"""The deployment page, followed from top to bottom by a shell."""

import contextlib
import json
import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from deploy.processes import background, isolated, until
from manual.pages import DOCS, fenced

STOP = "kill $(jobs -p)"
# The page has its reader repeat these until they print this.
AWAITED = {"cat server.log": "Listening", "fedpriv deploy status": "connected(.|\n)*" * 3}


def wording(text):
    """The text without its figures, keys and layout, which differ from one trial to the next."""
    figure = r"(\b[0-9a-f]{4,}\b|-|\d([\d,.]*\d)?)+"
    return " ".join(re.sub(figure, "#", text).split())


def output_of(block):
    done = subprocess.run(["bash", "-ec", block], capture_output=True, text=True)
    assert done.returncode == 0, (block, done.stdout, done.stderr)
    return done.stdout + done.stderr


def follow(block, shown, running):
    if block.endswith("&"):
        for line in block.splitlines():
            start, log = re.fullmatch(r"(\S+) > (\S+) 2>&1 &", line).groups()
            running.enter_context(background([start], Path(log)))
        return
    if block == STOP:  # a reader who goes on skips this
        return
    if block.startswith(STOP):
        running.close()
        block = block.partition("\n")[2]
    for command, awaited in AWAITED.items():
        if block.startswith(command):
            until(lambda awaited=awaited: re.search(awaited, output_of(block)))
    printed = wording(output_of(block))
    for part in filter(str.strip, re.split("[…\n]", shown)):
        assert wording(part) in printed, (block, part, printed)


@pytest.mark.drill
@isolated
def test_the_deployment_page_from_start_to_end(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    steps = fenced(DOCS / "deployment.md")
    with contextlib.ExitStack() as running:
        for (language, text), (next_language, after) in pairwise(steps):
            if language == "python":
                exec(text, {})
            elif language == "yaml":
                Path("schema.yaml").write_text(text)
            elif language == "sh":
                follow(text.strip(), after if next_language == "text" else "", running)
    assert "ERROR" not in Path("server.log").read_text()
    page = " ".join((DOCS / "deployment.md").read_text(encoding="utf-8").split())
    files = (pd.read_csv(f"{name}.csv") for name in ("mountain", "northeast", "pacific"))
    exact = [rows["college_degree"].eq("yes").mean() for rows in files]
    assert "{:.1%}, {:.1%} and {:.1%}".format(*exact) in page
    assert 0.9 < json.loads(Path("runs/first/summary.json").read_text())["privacy"]["epsilon"] <= 1
    assert "loss" in json.loads(Path("copy-of-first/summary.json").read_text())["attacks"]
    assert len({key.read_bytes() for key in Path("kits").rglob("ckks.key")}) == 1
