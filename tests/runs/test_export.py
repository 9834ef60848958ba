"""The ONNX file, run by onnxruntime on raw columns, against the run's own predictions."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import safetensors

import fedpriv
from fedpriv.cli.main import main

SCHEMA = """\
format: 1
inferred: false
target: {target}
features:
  - {{name: age, kind: number, min: 18, max: 70, whole: true, missing_codes: [99]}}
  - {{name: share, kind: number, min: 0, max: 1, missing: false}}
  - {{name: "net pay €", kind: number, min: -100, max: 1e6, scale: log}}
  - {{name: hired, kind: date, min: 1990-01-01, max: 2020-12-31}}
  - {{name: team, kind: category, categories: [Red, None, "=1"], missing_codes: [refused]}}
  - {{name: site, kind: category, categories: [x, y], missing: false}}
"""
TARGETS = {
    "two": "{column: two, classes: [stays, leaves]}",
    "three": "{column: three, classes: [a, b, c]}",
    "amount": "{column: amount, min: 0, max: 5000, scale: log}",
}
# It imports no fedpriv, and gives the runtime the columns as they are.
RUNNER = """
import os, pickle, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
onnxruntime.disable_telemetry_events()
feed = pickle.load(open("feed.pickle", "rb"))
answers = onnxruntime.InferenceSession("model.onnx").run(None, feed)
assert "fedpriv" not in sys.modules
pickle.dump(answers, open("answers.pickle", "wb"))
"""


def people(rows, seed=0):
    random = np.random.default_rng(seed)
    age, share = random.integers(10, 100, rows), random.integers(-5, 106, rows) / 100
    table = {
        "age": np.where(random.random(rows) < 0.1, np.nan, age),
        "share": np.where(random.random(rows) < 0.05, np.nan, share),
        "net pay €": random.choice([0, -500, 0.01, 12.5, 3e4, 4e7, np.nan], rows),
        "hired": pd.to_datetime(random.integers(5000, 20000, rows), unit="D").where(age > 15),
        "team": random.choice(["Red", "RED", "None", "=1", "", "NA", "refused", "new"], rows),
        "site": random.choice(["x", "y", "", "z"], rows),
    }
    level = age / 30 + 2 * share + random.normal(size=rows)
    two, three = np.where(level > 3, "leaves", "stays"), pd.qcut(level, 3, labels=list("abc"))
    return pd.DataFrame(table).assign(two=two, three=three, amount=np.exp(level).round())


def trained(target, model, schema=SCHEMA, **more):
    Path("schema.yaml").write_text(schema.format(target=TARGETS[target]))
    settings = {"dataset.schema": "schema.yaml", "model": model, "mechanism": "distributed"}
    settings |= {"train.rounds": 6, "attacks": [], "baselines": False, "dataset.regions": 3}
    settings |= {"randomness": "seeded"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedpriv.api.write_report", lambda run: None)
        return fedpriv.train(people(3000), out="run", settings=settings | more)


def printed(capsys, *words):
    capsys.readouterr()
    assert main(["predict", *words]) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


@pytest.mark.quick_cases(0, 4, 8)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("model", ["dense", "additive", "wide_deep"])
def test_onnxruntime_alone_gives_the_runs_answers(model, target, capsys):
    run = trained(target, model, **({"threshold.recall": 0.9} if target == "two" else {}))
    new = people(1500, 1).iloc[:, :6]
    run.export("model.onnx")
    raw = new.assign(hired=(new["hired"] - pd.Timestamp(0)).dt.days)
    kinds = dict.fromkeys(("team", "site"), object)
    feed = {name: raw[[name]].to_numpy(kinds.get(name, np.float32)) for name in raw}
    pd.to_pickle(feed, "feed.pickle")
    subprocess.run([sys.executable, "-c", RUNNER], check=True)
    (found, *chances), expected = pd.read_pickle("answers.pickle"), run.predict(new)
    assert expected["prediction"].nunique() > 1
    if target == "amount":
        np.testing.assert_allclose(found, expected["prediction"], rtol=1e-5)
    else:
        assert found.tolist() == expected["prediction"].tolist()
        np.testing.assert_allclose(chances[0], expected.iloc[:, 1:], atol=1e-5)
    new.to_csv("new.csv", index=False)
    for more in ([], *[["threshold.recall=0.5"]] * (target == "two")):
        ours, theirs = (printed(capsys, each, "new.csv", *more) for each in ("model.onnx", "run"))
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)


def test_a_file_is_never_overwritten_and_a_damaged_one_is_refused(capsys):
    trained("two", "additive")
    people(5).to_csv("new.csv", index=False)
    assert main(["export", "run", "model.onnx"]) == 0
    whole = Path("model.onnx").read_bytes()
    assert main(["export", "run", "model.onnx"]) == 1
    assert "overwrites nothing" in capsys.readouterr().err
    assert Path("model.onnx").read_bytes() == whole
    for damaged in (whole[:500], whole.replace(b"leaves", b"leafes", 1), b"", b"a,b\n"):
        Path("other.onnx").write_bytes(damaged)
        assert main(["predict", "other.onnx", "new.csv"]) == 1
        assert "other.onnx is" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("more", "marks"),
    [
        ({}, {"seeded_noise"}),
        ({"mechanism": "none"}, {"no_noise"}),
        ({"schema": SCHEMA.replace("inferred: false", "inferred: true")}, {"inferred_schema"}),
        ({"randomness": "secure"}, set()),
    ],
)
def test_a_model_for_which_no_epsilon_holds_says_so_wherever_it_goes(more, marks, capsys):
    trained("two", "additive", **{"train.rounds": 2}, **more)
    people(5).to_csv("new.csv", index=False)
    said = []
    for words in ("export run model.onnx", "predict model.onnx new.csv", "predict run new.csv"):
        capsys.readouterr()
        assert main(words.split()) == 0
        said.append(" ".join("".join(capsys.readouterr()).split()))
    model = onnx.load("model.onnx")
    caveats = json.loads(model.metadata_props[0].value)["caveats"]
    assert marks <= set(caveats) and bool(marks) == bool(caveats)
    assert all(text in each for text in caveats.values() for each in [*said, model.doc_string])
    with safetensors.safe_open("run/model.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["caveats"]) == caveats


def on_columns(table, features, model="additive", target=None):
    """A run on a table whose target is `y`, exported to model.onnx, and the table as new.csv."""
    target = target or {"classes": ["no", "yes"]}
    schema = {"inferred": False, "target": {"column": "y", **target}, "features": features}
    settings = {"dataset.schema": schema, "model": model, "mechanism": "distributed", "attacks": []}
    settings |= {"baselines": False, "dataset.regions": 3, "randomness": "seeded"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedpriv.api.write_report", lambda run: None)
        run = fedpriv.train(table, out="run", settings=settings | {"mechanism.epsilon": 8})
    table.to_csv("new.csv", index=False)
    onnx.checker.check_model(run.export("model.onnx"), full_check=True)
    return run


def number(name, low, high, **more):
    return {"name": name, "kind": "number", "min": low, "max": high, **more}


@pytest.mark.parametrize(
    ("model", "low", "step"),
    [("additive", 20240101, 1), ("dense", 20240101, 1), ("additive", 1.7e9, 0.25)],
)
def test_numbers_that_float32_would_blur_give_the_runs_answers(model, low, step, capsys):
    steps = np.random.default_rng(0).integers(0, 31, 900)
    table = pd.DataFrame({"day": low + step * steps, "y": np.where(steps > 15, "yes", "no")})
    features = [number("day", low, low + 30 * step, whole=step == 1), number("pay", 0, 1e9)]
    on_columns(table.assign(pay=1), features, model)
    ours, theirs = (printed(capsys, each, "new.csv") for each in ("model.onnx", "run"))
    assert theirs["prediction"].nunique() == 2
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)
    kinds = [each.type.tensor_type.elem_type for each in onnx.load("model.onnx").graph.input]
    assert kinds == [onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT]


def test_a_value_next_to_a_long_code_for_missing_stays_a_value(capsys):
    table = pd.DataFrame({"pay": [10**8, 99999999, 0] * 200, "y": ["yes", "no", "no"] * 200})
    on_columns(table, [number("pay", 0, 10**8, missing_codes=[99999999])])
    assert printed(capsys, "model.onnx", "new.csv")["prediction"].equals(table["y"])


def test_a_feature_may_have_any_of_the_graphs_own_names(capsys):
    names = ["prediction", "prediction_", "probabilities", "fedpriv/1", "_fedpriv/constant 0"]
    table = pd.DataFrame(np.random.default_rng(0).random((600, 5)).round(3), columns=names)
    table["y"] = np.where(table["prediction"] > 0.5, "yes", "no")
    on_columns(table, [number(name, 0, 1) for name in names])
    words = ("new.csv", "--keep", "prediction")
    ours, theirs = (printed(capsys, each, *words) for each in ("model.onnx", "run"))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)
    assert (ours["prediction"] == table["y"]).mean() > 0.9
    assert ours["prediction (input)"].tolist() == table["prediction"].tolist()


def test_what_onnx_would_refuse_is_refused_without_training(monkeypatch):
    from fedpriv.core.recipe import Architecture
    from fedpriv.datasets.schema import Schema
    from fedpriv.models.export import require_exportable

    target = {"column": "y", "classes": ["no", "yes"]}
    schema = Schema.from_dict({"target": target, "features": [number("prediction", 0, 1)]})
    require_exportable(schema, Architecture(inputs=2, hidden=(), classes=2))
    monkeypatch.setattr("fedpriv.models.graph._unused", lambda name, taken: name)
    with pytest.raises(fedpriv.FedprivError, match="could not be exported"):
        require_exportable(schema, Architecture(inputs=2, hidden=(), classes=2))


def test_every_record_gets_a_row_with_its_key(capsys):
    table = pd.DataFrame({"team": ["a", "b"] * 200, "y": ["yes", "no"] * 200})
    closed = {"categories": ["a", "b"], "missing": False, "other": False}
    on_columns(table, [{"name": "team", "kind": "category", **closed}])
    Path("new.csv").write_text('id,team,note\n007,a,=1+1\n1e5,,"x,y"\n-5,b,-2+3\n')
    expected = [["007", "'=1+1", "yes"], ["1e5", "x,y", ""], ["-5", "'-2+3", "no"]]
    for source in ("run", "model.onnx"):
        words = ["predict", source, "new.csv", "--keep", "id", "--keep", "note"]
        capsys.readouterr()
        assert main(words) == main([*words, "--out", f"{source}.csv"]) == 0
        for text in (capsys.readouterr().out, Path(f"{source}.csv").read_text()):
            header, *rows = csv.reader(io.StringIO(text))
            assert header[:3] == ["id", "note", "prediction"] and rows[1][3:] == ["", ""]
            assert [row[:3] for row in rows] == expected
    assert main(["predict", "run", "new.csv", "--keep", "idd"]) == 1
    assert "Did you mean id?" in capsys.readouterr().err


@pytest.mark.parametrize("zeros", [True, False])
def test_an_amount_on_a_log_scale_is_right_on_average_in_the_run_and_its_file(zeros, capsys):
    random = np.random.default_rng(0)
    a, b = random.uniform(-2, 2, (2, 6000)).round(2)
    amount = np.exp(6 + 0.3 * b + random.normal(0, 0.4 if zeros else 0.9, 6000)).round()
    amount *= random.logistic(size=6000) < (2 * a - 2 if zeros else np.inf)
    features = [number("a", -2, 2), number("b", -2, 2)]
    target = {"min": 0, "max": 20000, "scale": "log"}
    run = on_columns(pd.DataFrame({"a": a, "b": b, "y": amount}), features, target=target)
    ours, theirs = (
        printed(capsys, each, "new.csv")["prediction"] for each in ("model.onnx", "run")
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert theirs.mean() == pytest.approx(amount.mean(), rel=0.1)
    assert np.mean((theirs - amount) ** 2) < (0.8 if zeros else 0.95) * amount.var()
    assert run.summary["utility"]["r2"] > (0.2 if zeros else 0.05)


@pytest.mark.parametrize("blank", [[0], [20, 21], [49]])
def test_a_blank_record_keeps_its_place(blank, capsys):
    ages = pd.DataFrame({"age": [20, 60] * 200, "pay": 1.0})
    table = ages.assign(y=["no", "yes"] * 200)
    run = on_columns(table, [number("age", 18, 70), number("pay", 0, 9)])
    new = ages[:50].drop(blank).reindex(range(50))
    Path("new.csv").write_text(new.to_csv(index=False) + "\n\n")
    for source in ("run", "model.onnx"):
        pd.testing.assert_frame_equal(
            printed(capsys, source, "new.csv"), run.predict(new), atol=1e-5
        )
