"""A whole study on seven real nodes, which loses a node and the coordinator on the way."""

import contextlib
import io
import math
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import statsmodels.api as sm
from deploy.federations import LoopbackFederation, staff
from deploy.processes import PATIENCE, background, isolated, server
from support import REPOSITORY, fedpriv_command

import fedpriv
from fedpriv.app.processes import free_port
from fedpriv.deploy.kits import roster
from fedpriv.privacy.policy import Policy
from fedpriv.store.run import SavedRun

ROUNDS, SCORES = 6, ("calibration", "accuracy")  # scores are of other people than the model


def doomed(step, number, *words):
    return [sys.executable, REPOSITORY / "tests/deploy/doomed.py", step, number, *words]


def run(words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=PATIENCE)


def ask(*words):
    done = run(fedpriv_command(*words))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.drill
@isolated
def test_every_ledger_ends_at_or_above_what_left_it(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 7, Policy.proposed(4.0, 1e-5), free_port())
    roster.pin_all(federation.regions)
    kit, (*others, last) = federation.coordinator, federation.regions.values()
    train = [
        "train",
        kit.folder,
        "left",
        "--epsilon",
        "2",
        "model=additive",
        f"train.rounds={ROUNDS}",
    ]

    def node(region, step="never", number=0):
        words = doomed(step, number, "deploy", "node", region.folder)
        return stack.enter_context(background(words, region.folder / "log.txt"))

    with server(kit), contextlib.ExitStack() as stack:
        for region in others:
            node(region)
        lost = node(last, "stored", 3)
        ask("table", kit.folder, "region", "grade", "--epsilon", "1")
        killed = run(doomed("gathered", 5, *train))
        assert killed.returncode == -signal.SIGKILL, killed.stdout + killed.stderr
        assert lost.poll() == -signal.SIGKILL
        node(last)
        ask(*train)
        Path("means.csv").write_text(
            ask("table", kit.folder, "left", "--mean", "pay", "--epsilon", "1", "--csv")
        )
        ask("release", kit.folder, "public")

    pooled, means = pd.concat(map(staff, federation.regions)), pd.read_csv("means.csv")
    assert list(means["estimate"]) == pytest.approx(
        list(pooled.groupby("left")["pay"].mean()), abs=2
    )
    study = fedpriv.Study(kit.folder)
    runs = [SavedRun.open(each) for each in sorted((study.path / "questions").iterdir())]
    model = runs[1]
    assert model.finished_rounds() == ROUNDS and model.log().last(3).attempt == 1
    assert study.questions["epsilon"][2] > 2 and study.spent < 4
    assert Path("public/index.html").exists()
    for name, region in federation.regions.items():
        left_it = set((region.folder / "released.txt").read_text().split())
        spends = [each.purpose for each in region.ledger().spends()]
        assert 4 < len(left_it) <= len(spends)
        for each in runs:  # the study's ledger, too, holds all that any node has paid for
            paid = [p for p in spends if p.run == each.manifest.id and p.kind not in SCORES]
            mu = math.hypot(*(1 / purpose.release.noise_multiplier for purpose in paid))
            entry = study._folder.account().entries[int(each.path.name) - 1]
            assert mu <= entry.mu * (1 + 1e-6), name


@pytest.mark.drill
@isolated
def test_real_nodes_answer_a_regression_a_check_and_synthetic_rows(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 4, Policy.proposed(6.0, 1e-5), free_port())
    roster.pin_all(federation.regions)
    kit = federation.coordinator
    with server(kit), contextlib.ExitStack() as stack:
        for region in federation.regions.values():
            words = fedpriv_command("deploy", "node", region.folder)
            stack.enter_context(background(words, region.folder / "log.txt"))
        fitted = ask("regress", kit.folder, "pay ~ left + age", "--epsilon", "3", "--csv")
        ask("check", kit.folder, "--epsilon", "1")
        ask("synthesize", kit.folder, "rows.csv", "--epsilon", "3")
        ask("release", kit.folder, "public")

    pooled, rows = pd.concat(map(staff, federation.regions)), pd.read_csv("rows.csv")
    found = pd.read_csv(io.StringIO(fitted), index_col="term")
    expected = sm.formula.ols("pay ~ left + age", pooled).fit().params
    assert ((found["coefficient"] - expected).abs() < 4 * found["standard_error"]).all()
    means = [each.groupby("left")["pay"].mean().to_list() for each in (rows, pooled)]
    assert means[0] == pytest.approx(means[1], abs=5)
    assert fedpriv.Study(kit.folder)._folder.account().colluders == 1
