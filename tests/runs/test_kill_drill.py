"""A secure run with shared noise is killed at every stage, resumed and released."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from killed import Stage, killed_at
from scipy.special import expit
from scipy.stats import t as student
from support import scorings

from fedpriv.cli.main import main
from fedpriv.runs.draft_log import DraftLog
from fedpriv.runs.explain import explanation_of
from fedpriv.runs.guarantees import privacy
from fedpriv.store.run import SavedRun

pytestmark = pytest.mark.drill

ROWS, OFFICES, ROUNDS, UNBROKEN = 8000, ("East", "North", "South", "West"), 12, 16
SHARED_ANSWER = "fedpriv.queries.updates:UpdateQuery.answer"
SCORING_ANSWER = "fedpriv.queries.query:GaussianSum.answer"

BEFORE_IT_IS_A_RUN = {
    "drafted": Stage("after", function="fedpriv.runs.preparation:draft_privately"),
    "some rows saved": Stage("after", "private/rows-", 2),
    "before the manifest": Stage("before", r"run\.json"),
}
BEFORE_IT_HAS_SCORES = {
    "created": Stage("after", r"run\.json"),
    "counting, not yet logged": Stage("before", r"requests\.json", 2),
    "counting, logged": Stage("after", r"requests\.json", 2),
    "counting, an answer computed": Stage("after", nth=2, function=SHARED_ANSWER),
    "counting, between answers": Stage("before", nth=3, function=SHARED_ANSWER),
    "counting, all answered": Stage("before", "rounds/0001"),
    "early round": Stage("before", nth=2 * len(OFFICES) + 2, function=SHARED_ANSWER),
    "last round, between answers": Stage("before", f"update-{ROUNDS:04d}", 3),
    "last round, all answered": Stage("before", f"rounds/{ROUNDS:04d}"),
    "trained": Stage("after", f"rounds/{ROUNDS:04d}"),
    "first table, logged": Stage("after", r"requests\.json", ROUNDS + 2),
    "first table, between answers": Stage("after", nth=2, function=SCORING_ANSWER),
    "first table, kept": Stage("after", "answers/"),
    "second table, between answers": Stage("after", nth=len(OFFICES) + 2, function=SCORING_ANSWER),
}
ONCE_ITS_MODEL_IS_WHOLE = {
    "second table, kept": Stage("after", "answers/", 2),
    "finishing": Stage("before", r"model\.safetensors"),
    "attacking": Stage("before", "results/loss"),
    "before the summary": Stage("before", r"summary\.json"),
    "reporting": Stage("before", r"report\.html"),
}
STAGES = BEFORE_IT_IS_A_RUN | BEFORE_IT_HAS_SCORES | ONCE_ITS_MODEL_IS_WHOLE


def staff(rows, seed):
    """Values are far from evenly common, so even counts in place of the real ones would show."""
    rng = np.random.default_rng(seed)
    grade = rng.choice(3, rows, p=[0.7, 0.2, 0.1])
    temporary, age = rng.random(rows) < 0.15, rng.triangular(18, 25, 66, rows).astype(int)
    chance = expit(-0.6 + np.array([0, -0.9, -1.6])[grade] + 1.8 * temporary - 0.04 * (age - 35))
    return pd.DataFrame(
        {
            "office": rng.choice(OFFICES, rows),
            "grade": np.array(["junior", "middle", "senior"])[grade],
            "contract": np.where(temporary, "temporary", "permanent"),
            "age": age,
            "left": np.where(rng.random(rows) < chance, "yes", "no"),
        }
    )


def command(table, out, attacks="[loss]"):
    columns = f"dataset.path={table}", "dataset.target=left", "dataset.region=office"
    noise = "mechanism=distributed", "mechanism.epsilon=1", "randomness=secure"
    rest = "model=auto", f"train.rounds={ROUNDS}", f"attacks={attacks}", f"out={out}"
    return ["run", "dataset=table", *columns, *noise, *rest]


def findings(run, release, new_rows):
    """Return a run's effects, and its release's predicted less the true share in each third."""
    effects, found = explanation_of(SavedRun.open(run)).to_frame(), {}
    for value in ("junior", "middle", "senior", "permanent", "temporary"):
        (found[value],) = effects.effect[effects.value == value]
    ages = effects[effects.feature == "age"]
    for age in (25, 35, 50):
        found[f"age {age}"] = np.interp(age, (ages["from"] + ages["to"]) / 2, ages.effect)
    out = Path(release).with_suffix(".csv")
    assert main(["predict", str(release), str(new_rows), "--out", str(out)]) == 0
    predicted = pd.read_csv(out).filter(like="yes").iloc[:, 0]
    missed = predicted - (pd.read_csv(new_rows).left == "yes")
    thirds = pd.qcut(predicted.rank(method="first"), 3, labels=["low", "medium", "high"])
    return pd.Series(found | missed.groupby(thirds, observed=True).mean().to_dict())


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    staff(ROWS, 0).to_csv(folder / "staff.csv", index=False)
    staff(20_000, 1).to_csv(folder / "new.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def unbroken(tables):
    """The findings of runs that nothing interrupted, a row for each."""
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedpriv.report.toolkit.style.Chart.render", lambda chart, kind: b"")
        for number in range(UNBROKEN):
            run, release = tables / f"run-{number}", tables / f"release-{number}"
            assert main(command(tables / "staff.csv", run, "[]")) == 0
            assert main(["release", str(run), str(release)]) == 0
            found.append(findings(run, release, tables / "new.csv"))
    return pd.DataFrame(found)


def uses(capsys):
    """Yield each command that uses the model, its exit code, and what it said."""
    for words in (
        ["export", "run", "early.onnx"],
        ["predict", "run", "staff.csv", "--out", "early.csv"],
        ["explain", "run"],
        ["release", "run", "early"],
    ):
        capsys.readouterr()
        yield words[0], main(words), capsys.readouterr().err


@pytest.mark.parametrize("stage", STAGES)
def test_a_killed_run_ends_as_good_as_an_unbroken_one(stage, tables, unbroken, capsys, undrawn):
    words = command(shutil.copy(tables / "staff.csv", "staff.csv"), "run")
    killed_at(STAGES[stage], *words)
    on_record = DraftLog.of("staff.csv", None).read().unclaimed
    assert on_record or stage not in ("some rows saved", "before the manifest")

    for name, code, said in uses(capsys):
        if code == 0:
            assert stage in ONCE_ITS_MODEL_IS_WHOLE, name
        else:
            assert code == 1 and said.count("Error:") == 1 and "Traceback" not in said
            fix = "not a saved run" if stage in BEFORE_IT_IS_A_RUN else "fedpriv resume"
            assert fix in " ".join(said.split()), name
    assert stage in ONCE_ITS_MODEL_IS_WHOLE or not list(Path().glob("early*"))

    assert main(words if stage in BEFORE_IT_IS_A_RUN else ["resume", "run"]) == 0
    assert main(["release", "run", "release"]) == 0
    assert Path("run/report.html").exists() and Path("run/results/loss.json").exists()
    for name in ("early.onnx", "early/model.onnx"):  # what was given out early is the final model
        if Path(name).exists():
            assert predictions(name).equals(predictions("release"))

    # A prediction interval for one more run. All stages together fail by chance once in 200 drills.
    chance = 0.005 / (len(STAGES) * unbroken.shape[1])
    width = student.isf(chance / 2, UNBROKEN - 1) * math.sqrt(1 + 1 / UNBROKEN) * unbroken.std()
    off = findings("run", "release", tables / "new.csv") - unbroken.mean()
    assert (off.abs() <= width).all(), pd.DataFrame({"off": off, "allowed": width})

    run = SavedRun.open("run")
    asked = json.loads(Path("run/requests.json").read_text())["requests"]
    attempts = {(each["round"], each.get("attempt", 0)) for each in asked}
    assert len(attempts) == ROUNDS + 2 and len(scorings(run)) == 2  # the tables are rounds too
    assert set(on_record) <= set(run.recipe.charged) and 0.99 < privacy(run).epsilon <= 1


def predictions(model):
    assert main(["predict", model, "staff.csv", "--out", "out.csv"]) == 0
    found = pd.read_csv("out.csv")
    Path("out.csv").unlink()
    return found
