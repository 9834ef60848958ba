"""inspect, predict and the baselines, as a user runs them."""

import csv
import io
import json
import shlex
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sample_tables import refusal, shared, staff, written
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support import small_run

from fedpriv.cli.config import settings_from
from fedpriv.cli.main import main
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import AttackName
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import complete
from fedpriv.runs.predict import predict
from fedpriv.store import truth
from fedpriv.study.folder import StudyFolder

QUICK = ["trainer=fused", "attacks=[]"]
EXPLORING = ["dataset.region=region", "dataset.schema=inferred", "randomness=seeded"]


def table_run(frame, target, *words):
    frame.to_csv("table.csv", index=False)
    table = ["dataset=table", "dataset.path=table.csv", f"dataset.target={target}"]
    run = create_run(settings_from([*table, *EXPLORING, *QUICK, "out=run", *words]))
    return run, complete(run).to_dict()


def test_inspect_prints_a_command_that_runs_whatever_the_names(capsys):
    name = "my $(data) [1], 'a'.csv"
    frame = staff(3000).rename(columns={"quit": "'left', or \x1b[31mnot?", "region": "Région=${x}"})
    frame.assign(staff_id=range(3000)).to_csv(name, index=False, sep=";")
    assert main(["inspect", name, "dataset.decimal=point"]) == 0
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert "Likely identifiers: staff_id" in shown
    dataset = settings_from(shlex.split(shown.splitlines()[-1])[2:]).dataset
    assert (dataset.path, dataset.region, dataset.decimal) == (name, "Région=${x}", "point")
    assert dataset.target == "'left', or [31mnot?"
    assert main(shlex.split(shown.splitlines()[-3])[1:]) == 0
    assert StudyFolder.open(Path("my-study")).declared.region_column == "Région=${x}"


def test_a_studys_schema_is_drafted_merged_and_checked_without_a_target(capsys):
    for name in ("north", "south"):
        staff(3000).to_csv(f"{name}.csv", index=False)
        assert main(["inspect", f"{name}.csv", "--schema", f"{name}.yaml", "--epsilon", "1"]) == 0
        with Path(f"{name}.yaml").open("a") as file:
            file.write("impossible: [[age<20, quit=yes]]\n")
    suggested = "fedpriv study my-study south.csv --epsilon 3 --schema=south.yaml"
    assert capsys.readouterr().out.splitlines()[-1].strip() == suggested
    assert main(["inspect", "north.yaml", "south.yaml", "--schema", "all.yaml"]) == 0
    assert main(["inspect", "north.csv", "dataset.schema=all.yaml"]) == 0
    shown = capsys.readouterr().out
    assert "3,000 rows are usable" in " ".join(shown.split()) and "fedpriv run" not in shown
    assert main(shlex.split(shown.splitlines()[-1])[1:]) == 0
    schema = StudyFolder.open(Path("my-study")).schema
    assert (schema.optional_target, schema.impossible) == (None, (("age<20", "quit=yes"),))


def test_inspect_json(capsys):
    assert (
        main(["inspect", str(written("n,c,d\n1,b,2020-01-31\n2.5,a,\n,b,2021-01-01\n")), "--json"])
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["rows"] == 3
    assert [list(column.values()) for column in found["columns"]] == [
        ["n", "number", 1, 1, 2.5, []],
        ["c", "category", 0, None, None, ["a", "b"]],
        ["d", "date", 1, "2020-01-31", "2021-01-01", []],
    ]


def test_inspect_overwrites_neither_the_table_nor_an_edited_schema(capsys):
    staff().to_csv("t.csv", index=False)
    for path in (Path("t.csv"), written("edited", "schema.yaml")):
        before = path.read_bytes()
        assert main(["inspect", "t.csv", "--schema", str(path)]) == 1
        assert path.read_bytes() == before
        assert "overwrites nothing" in capsys.readouterr().err


def test_predictions_are_the_runs_own_in_any_row_and_column_order(capsys):
    frame = staff(900)
    frame["quit"] = frame.quit.map({"yes": "=left()", "no": "stayed"})
    run, summary = table_run(frame, "quit", "mechanism=none", "train.rounds=5")
    held_out = Rows.concat([region.test for region in truth.load_regions(run)]).source
    new = frame.iloc[held_out].drop(columns=["quit", "region"]).iloc[:, ::-1]
    result = predict(run, new)
    assert (
        (result.prediction == frame.quit[held_out]).mean() == summary["utility"]["accuracy"] > 0.7
    )
    assert np.allclose(result.iloc[:, 1:].sum(axis=1), 1)

    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    capsys.readouterr()
    assert main(["predict", "run", "new.csv"]) == 0
    printed = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert printed[0] == ["prediction", "probability_=left()", "probability_stayed"]
    assert [row[0] for row in printed[1:]] == result.prediction.replace(
        "=left()", "'=left()"
    ).tolist()
    assert main(["predict", "run", "new.csv", "--out", "out.csv"]) == 0
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == printed
    assert main(["predict", "run", "new.csv", "--out", "new.csv"]) == 1
    assert "no column age" in refusal(predict, run, new.drop(columns="age"))


def test_baselines_show_what_a_region_cannot_learn_alone():
    """The tiny region has too few rows to meet every kind, and each kind has its own class."""
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 60, 2460)
    frame = pd.DataFrame(
        {"region": ["big"] * 2400 + ["tiny"] * 60, "kind": [f"k{k}" for k in kind]}
    )
    words = ("mechanism=none", "baselines=true", "federation.weighting=size")
    _, summary = table_run(frame.assign(y=kind % 3), "y", *words)
    tiny = summary["baselines"]["regions"]["tiny"]
    assert tiny["alone"] < 0.8 < tiny["federated"] <= tiny["pooled"] == 1
    assert summary["baselines"]["overall"]["federated"] == pytest.approx(
        summary["utility"]["accuracy"]
    )


def test_baselines_carry_none_of_the_runs_noise():
    _, summary = small_run("run", "baselines=true", "mechanism.noise_multiplier=1000")
    found = summary["baselines"]
    assert found["overall"]["pooled"] > 0.8 > found["overall"]["federated"]
    assert found["without_noise"]["accuracy"] > 0.8
    assert found["without_noise"]["by_round"][0] == summary["utility"]["by_round"]["accuracy"][0]
    assert found["noised"] == {"alone": False, "federated": True, "pooled": False}


def several_classes(seed, rows=3000, classes=5):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(rows, 6))
    answers = rng.integers(0, 5, (rows, 3))
    logits = numbers @ rng.normal(size=(6, classes)) - np.arange(classes)
    logits += sum(rng.normal(size=(5, classes))[column] for column in answers.T)
    frame = pd.DataFrame(numbers * [1, 10, 0.01, 1000, 5, 1] + 50, columns=list("abcdef"))
    frame[list("pqr")] = np.array(list("vwxyz"))[answers]
    frame["region"] = rng.choice(list("ABCDEF"), rows, p=[0.55, 0.25, 0.1, 0.06, 0.03, 0.01])
    return frame.assign(
        y=[f"class {k}" for k in (logits + rng.gumbel(size=logits.shape)).argmax(1)]
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_a_small_uneven_table_comes_within_five_points_of_pooled_logistic_regression(seed):
    frame = several_classes(seed)
    run, summary = table_run(frame, "y", "mechanism=none")
    regions = truth.load_regions(run)
    train, test = (
        np.concatenate([getattr(r, p).source for r in regions]) for p in ("train", "test")
    )
    x = StandardScaler().fit_transform(pd.get_dummies(frame.drop(columns=["y", "region"])))
    pooled = LogisticRegression().fit(x[train], frame.y[train]).score(x[test], frame.y[test])
    assert summary["utility"]["accuracy"] > pooled - 0.05


@pytest.mark.drill
def test_the_payroll_extract_learns_at_epsilon_one_with_no_schema():
    table = [f"dataset.path={shared('payroll_opm_fy2009.csv.xz')}", "dataset.target=quit"]
    words = ["dataset=table", *table, "dataset.region=region", "mechanism.epsilon=1", *QUICK]
    summary = complete(create_run(settings_from([*words, "out=run"]))).to_dict()
    assert summary["utility"]["accuracy"] >= 0.73
    assert summary["privacy"]["epsilon"] <= 1


def awkward(rows=700):
    """Three classes and a rare one, a region of two, people with several rows, dates and gaps."""
    frame = staff(rows).assign(person=np.arange(rows) // 2)
    frame["region"] = frame.region[frame.person * 2].to_numpy()
    frame["quit"] = frame.quit.where(frame.age > 25, "unsure")
    frame.loc[:3, "region"] = "Hamlet"
    frame.loc[10, "quit"] = "retired"
    return frame


@pytest.mark.usefixtures("undrawn")
def test_baselines_and_predictions_under_encryption():
    words = ("dataset.person=person", "aggregation=ckks", "baselines=true", "train.rounds=2")
    run, summary = table_run(awkward(), "quit", *words)
    federated = summary["baselines"]["overall"]["federated"]
    assert federated == pytest.approx(summary["utility"]["accuracy"])
    assert predict(run, awkward()).shape == (700, 5)


@pytest.mark.drill
@pytest.mark.parametrize("attack", typing.get_args(AttackName))
def test_every_attack_works_on_an_awkward_table(attack):
    words = ("dataset.person=person", "train.rounds=3", "model.hidden=[16]", f"attacks=[{attack}]")
    frame = awkward()
    if attack == "inconsistency":  # it undoes a sum
        words += ("aggregation=secure",)
    if attack == "trap_reconstruction":  # it needs categories that set rows apart
        answers = np.random.default_rng(0).choice(list("abcdef"), (4, len(frame)))
        frame = frame.assign(**{f"q{number}": each for number, each in enumerate(answers)})
        words += ("train.rounds=12",)
    _, summary = table_run(frame, "quit", *words)
    assert "skipped" not in summary["attacks"][attack]
