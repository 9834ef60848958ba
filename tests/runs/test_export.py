"""The ONNX file, run by onnxruntime on raw columns, against the run's own predictions."""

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
