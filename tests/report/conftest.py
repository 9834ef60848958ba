"""One run and one sweep on a table whose every name is hostile, shared by the report's tests."""

import re
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import small_run

from fedpriv.cli.main import main
from fedpriv.report import present
from fedpriv.runs.release.facts import facts_of

REGIONS = ("<b id=x>Île</b>", "$a_{$ & 'q'", "=1+1", "_東京\x1b[2J")
COLUMN, CATEGORY = "<script>alert(1)</script>", "<i>a category</i>"
QUICK = ("train.learning_rate=0.1", "train.batch_size=32", "train.rounds=3", "model.hidden=[8]")


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    generator, rows = np.random.default_rng(0), 4800
    x = generator.normal(size=rows).round(2)
    table = {
        "where": np.resize(REGIONS, rows),
        COLUMN: x,
        "$kind$": generator.choice([CATEGORY, "b", "c"], rows),
        "y": np.where(x + generator.normal(size=rows) / 2 > 0, "yes", "no"),
    }
    path = tmp_path_factory.mktemp("table") / "<u>staff & $co.csv"
    pd.DataFrame(table).to_csv(path, index=False)
    words = ("dataset=table", f"dataset.path={path}", "dataset.target=y", "dataset.region=where")
    return SimpleNamespace(
        regions=REGIONS,
        column=COLUMN,
        category=CATEGORY,
        words=(*words, *QUICK, "dataset.rows=null", "randomness=seeded"),
    )


@pytest.fixture(scope="session")
def attacked(hostile, tmp_path_factory):
    """A noisy run with attacks and baselines, its summary, and its page already written."""
    run, summary = small_run(
        tmp_path_factory.mktemp("attacked") / "run",
        *hostile.words,
        "attacks=[loss,update_regression,inversion]",
        "baselines=true",
        "membership.effort=0.02",
        "inversion.updates=2",
        "inversion.iterations=5",
    )
    present.write_report(run)
    return run, summary


@pytest.fixture(scope="session")
def swept(hostile, tmp_path_factory):
    """Noise 0, 2 and 8 on one seed, and a job that fails."""
    folder = tmp_path_factory.mktemp("swept") / "sweep"
    words = ["trainer=fused", "attacks=[loss]", "baselines=false", f"out={folder}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(present, "_ALL_KINDS", ("png",))  # PDFs are slow, and tested on a run
        noises = "mechanism.noise_multiplier=0,2,8,-1"
        assert main(["run", "-m", *hostile.words, *words, noises]) == 1
    return folder


@pytest.fixture(scope="session")
def releasable(tmp_path_factory):
    """A run that may be released, and what a release says of it."""
    words = ("randomness=secure", "mechanism.epsilon=1", "dataset.groups=[gender]")
    run, _ = small_run(tmp_path_factory.mktemp("releasable") / "run", *words, "baselines=false")
    return run, facts_of(run)


class Page(HTMLParser):
    """What a reader sees, found without any of the report's own code."""

    def __init__(self, folder):
        super().__init__()
        self.tags, self.tables, self.alts, self._texts = [], {}, [], {None: []}
        self._open = []
        self.html = (folder / "report.html").read_text()
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((tag, attributes))
        if tag == "img":
            self.alts.append(attributes["alt"])
        elif tag == "table":
            self._rows = self.tables[attributes["id"].removeprefix("table-")] = []
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._rows[-1].append("")
        if tag not in ("img", "meta", "link"):
            self._open.append((tag, attributes.get("id") or attributes.get("class")))

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        tags = [tag for tag, _ in self._open]
        if "style" in tags:
            return
        if {"td", "th"} & set(tags):
            self._rows[-1][-1] += data
        for name in {None, *(name for _, name in self._open)}:
            self._texts.setdefault(name, []).append(data)

    def text(self, within=None):
        """Of the whole page, or of the elements with this id or class."""
        return re.sub(r"\s+", " ", "".join(self._texts.get(within, [])))


@pytest.fixture
def read_page():
    return Page
