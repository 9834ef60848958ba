"""A record means the same when predicting as when training, to a run and to its exported file."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from onnx.reference import ReferenceEvaluator

import fedpriv
from fedpriv.cli.main import main

ROWS = 400
NOISE = {"none": ["mechanism=none"], "noisy": ["mechanism=distributed", "mechanism.epsilon=20"]}
SCHEMA = """format: 1
inferred: false
target: {column: quit, classes: ["no", "yes"]}
region: {column: office}
features:
"""
PLAIN = """\
  - {name: pay, kind: number, min: 0, max: 9000}
  - {name: fte, kind: number, min: 0, max: 1}
  - {name: load, kind: number, min: 0, max: 100}
  - {name: mass, kind: number, min: 40, max: 120}
  - {name: hired, kind: date, min: 2020-01-01, max: 2021-01-01}
  - {name: union, kind: category, categories: ["false", "true"]}
  - {name: car, kind: number, min: 0, max: 1}
  - {name: home, kind: category, categories: [Юг, Север]}
"""
LABELLED = """\
  - {name: school, kind: category, categories: [Primary, Secondary, Tertiary]}
  - {name: grade, kind: category, categories: ["1", "2"]}
  - {name: owner, kind: category, categories: ["No", "Yes"]}
  - {name: hours, kind: number, min: 0, max: 60}
  - {name: mood, kind: number, min: 1, max: 5}
"""
LABELS = {
    "school": {1: "Primary", 2: "Secondary", 3: "Tertiary", 8: "Withheld"},
    "grade": {1: "Junior", 2: "Senior"},
    "owner": {1: "No", 2: "Yes"},
    "hours": {99: "Refused"},
    "mood": {1: "Awful", 5: "Splendid"},
}


def people():
    random = np.random.default_rng(0)

    def one_of(*values):
        return random.choice(values, ROWS)

    table = pd.DataFrame({"office": one_of("North", "South", "West")})
    table = table.assign(pay=random.integers(1000, 9000, ROWS), fte=one_of(0.5, 1))
    table = table.assign(load=random.integers(10, 100, ROWS), mass=random.integers(50, 99, ROWS))
    table["hired"] = pd.to_datetime(random.integers(18262, 18628, ROWS), unit="D")
    table = table.assign(union=one_of(False, True), car=one_of(0, 1), home=one_of("Юг", "Север"))
    table = table.assign(school=one_of(1, 2, 3, 8), grade=one_of(1, 2), owner=one_of(1, 2))
    table = table.assign(hours=one_of(10, 40, 97, 99), mood=one_of(1, 2, 3, 4, 5))
    table["quit"] = np.where(table.pay / 90 + table["load"] + 20 * table.grade > 140, "yes", "no")
    return table


PEOPLE = people()
CODED = PEOPLE[["office", *LABELS, "quit"]]
CLEAN = PEOPLE.drop(columns=list(LABELS))  # in which no cell has two meanings
GERMAN = CLEAN.assign(
    pay=[f"{each:,}".replace(",", ".") for each in CLEAN.pay],
    fte=CLEAN.fte.map({0.5: "0,5", 1: "1"}),
    load=CLEAN["load"].astype(str) + "%",
    mass=CLEAN.mass.astype(str) + " kg",
    hired=CLEAN.hired.dt.strftime("%d/%m/%Y"),
)
FULL_TIME = CLEAN.index[CLEAN.fte == 1][:6]
EARLY = CLEAN.index[(CLEAN.hired.dt.day <= 12) & (CLEAN.hired.dt.day != CLEAN.hired.dt.month)][:6]


def save_sav(table, path):
    missing = {"school": [8], "hours": [{"lo": 97, "hi": 99}]}
    pyreadstat.write_sav(table, path, variable_value_labels=LABELS, missing_ranges=missing)


def command(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(list(map(str, words)))
    return code, out.getvalue(), " ".join(err.getvalue().split())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Return a run's folder and its exported file, for a table, a noise and further settings."""
    home = tmp_path_factory.mktemp("models")
    GERMAN.to_csv(home / "plain.csv", index=False)
    GERMAN.to_csv(home / "cyrillic.csv", index=False, encoding="cp1251")
    save_sav(CODED, home / "labelled.sav")

    def trained(file, noise, *more):
        run = home / "-".join([file, noise, *more]).replace("=", "")
        exported, schema = Path(f"{run}.onnx"), Path(f"{run}.yaml")
        if not run.exists():
            schema.write_text(SCHEMA + (LABELLED if file == "labelled.sav" else PLAIN))
            words = ["dataset=table", f"dataset.path={home / file}", f"dataset.schema={schema}"]
            words += ["model=dense", "train.rounds=2", "trainer=fused", "attacks=[]", f"out={run}"]
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("fedpriv.report.present.present_run", lambda *arguments: None)
                code, _, said = command("run", *words, "baselines=false", *NOISE[noise], *more)
            assert code == 0, said
            assert command("export", run, exported)[0] == 0
        return run, exported

    return trained


def attempt(model, rows, *words):
    if isinstance(rows, pd.DataFrame):
        rows.to_csv("new.csv", index=False)
    return command("predict", model, "new.csv" if isinstance(rows, pd.DataFrame) else rows, *words)


def chances(model, rows, *words):
    code, out, said = attempt(model, rows, *words)
    assert code == 0, said
    return pd.read_csv(io.StringIO(out))["probability_yes"].to_numpy()


def alike(model, rows, expected, *words):
    np.testing.assert_allclose(chances(model, rows, *words), expected, atol=3e-6)


def refused(model, rows, fix):
    code, out, said = attempt(model, rows)
    assert (code, out) == (1, "") and fix in said


def changed(rows, **cells):
    return CLEAN.assign(**cells).loc[rows]


@pytest.mark.parametrize("noise", [pytest.param("none", marks=pytest.mark.drill), "noisy"])
def test_percent_booleans_and_dates_in_any_spelling(models, noise):
    run, exported = models("plain.csv", noise)
    expected = chances(run, CLEAN)
    assert len(set(expected)) > ROWS / 2
    book = openpyxl.Workbook()
    for row in [list(CLEAN), *CLEAN.assign(load=CLEAN["load"] / 100).to_numpy().tolist()]:
        book.active.append(row)
    for cell in book.active["D"]:
        cell.number_format = "0%"
    book.save("new.xlsx")
    digits = CLEAN.assign(union=CLEAN.union.astype(int), car=CLEAN.car.astype(bool))
    words = CLEAN.assign(union=np.where(CLEAN.union, "Yes", "No"))
    compact = digits.assign(hired=CLEAN.hired.dt.strftime("%Y%m%d"))
    sas = words.assign(hired=CLEAN.hired.dt.strftime("%d%b%Y:08:04:00").str.upper())
    for model in (run, exported):
        for rows in (GERMAN, "new.xlsx", compact, sas):
            alike(model, rows, expected)


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize(
    ("column", "rows", "setting"),
    [("pay", FULL_TIME, "dataset.decimal=comma"), ("hired", EARLY, "dataset.dates=dmy")],
)
def test_a_few_rows_with_two_meanings_are_read_as_in_training(models, noise, column, rows, setting):
    run, exported = models("plain.csv", noise)
    few, expected = changed(rows, **{column: GERMAN[column]}), chances(run, CLEAN.loc[rows])
    few = few.assign(fte=GERMAN.fte) if column == "pay" else few
    alike(run, few, expected)
    if noise == "none":
        alike(exported, few, expected)
    else:
        refused(exported, few, setting)
        alike(exported, few, expected, setting)
        shutil.copytree(run, "copy", ignore=shutil.ignore_patterns("private"))
        refused("copy", few, setting)


def test_a_setting_and_a_files_own_evidence_come_before_what_was_stored(models):
    for model in models("plain.csv", "none"):
        small = changed(FULL_TIME, pay=GERMAN.pay, fte="1")
        expected = chances(model, changed(FULL_TIME, pay=(CLEAN.pay / 1000).astype(str) + "0"))
        alike(model, small, expected, "dataset.decimal=point")
        alike(model, small.assign(fte="1.0"), expected)
        american = CLEAN.assign(hired=CLEAN.hired.dt.strftime("%m/%d/%Y"))
        alike(model, american, chances(model, CLEAN))
        small.to_csv("semicolons.csv", sep=";", index=False)
        refused(model, "semicolons.csv", "dataset.decimal")


@pytest.mark.drill
def test_the_runs_own_settings_travel_with_its_file(models):
    settings = ("dataset.decimal=comma", "dataset.dates=dmy", "dataset.encoding=cp1251")
    for model in models("cyrillic.csv", "noisy", *settings):
        expected = chances(model, CLEAN)
        for rows in (FULL_TIME, EARLY):
            GERMAN.loc[rows].to_csv("old.csv", index=False, encoding="cp1251")
            alike(model, "old.csv", expected[rows])
            alike(model, GERMAN.loc[rows], expected[rows])


@pytest.mark.parametrize("noise", NOISE)
def test_fractions_for_percent_and_another_unit(models, noise):
    run, exported = models("plain.csv", noise)
    fractions, expected = CLEAN.assign(load=CLEAN["load"] / 100), chances(run, CLEAN)
    alike(run, fractions, expected)
    found = fedpriv.open_run(run).predict(fractions)["probability_yes"]
    np.testing.assert_allclose(found, expected, atol=3e-6)
    refused(run, fractions[:2], "as in 40%")
    pounds = CLEAN.assign(mass=CLEAN.mass.astype(str) + " lb")
    refused(run, pounds, "'kg'")
    if noise == "none":
        alike(exported, fractions, expected)
        refused(exported, pounds, "'kg'")
    else:
        refused(exported, fractions, "as in 40%")


def in_words(table, names):
    return table.assign(**{n: [LABELS[n].get(code, code) for code in table[n]] for n in names})


@pytest.mark.parametrize(
    "how",
    [
        ["none"],
        ["noisy"],
        pytest.param(["noisy", "dataset.codebook=public"], marks=pytest.mark.drill),
    ],
)
def test_codes_and_labels_stand_for_each_other(models, how):
    run, exported = models("labelled.sav", *how)
    save_sav(CODED, "new.sav")
    expected = chances(run, "new.sav")
    alike(exported, "new.sav", expected)
    pyreadstat.write_dta(CODED, "new.dta", variable_value_labels=LABELS)
    for rows in (CODED, in_words(CODED, LABELS), "new.dta"):
        alike(run, rows, expected)
        if how == ["noisy"]:
            refused(exported, rows, "dataset.codebook=public")
        else:
            alike(exported, rows, expected)
    # In the schema's own terms a file needs no labels. The 1 that means No is never a yes.
    named = in_words(CODED, ["school", "owner"]).replace("Withheld", "")
    alike(exported, named, expected)
    if how == ["noisy"]:
        refused(exported, named.assign(owner=1), "owner has '1'")
        refused(exported, in_words(named, ["mood"]), "mood has 'Awful'")


def test_codes_that_were_numbered_anew_are_refused_where_the_model_goes_by_codes(models):
    run, _ = models("labelled.sav", "none")
    for name in ("school", "grade"):
        labels = LABELS | {name: LABELS[name] | {1: LABELS[name][2], 2: LABELS[name][1]}}
        swapped = CODED.assign(**{name: CODED[name].replace({1: 2, 2: 1})})
        pyreadstat.write_dta(swapped, f"{name}.dta", variable_value_labels=labels)
    alike(run, "school.dta", chances(run, CODED))
    refused(run, "grade.dta", "1=Junior, 2=Senior")


def test_a_blank_record_is_announced(models):
    code, out, said = attempt(models("labelled.sav", "none")[0], CODED.reindex([0, -1, 1]))
    assert code == 0 and len(out.splitlines()) == 4 and "Kept 1 blank row" in said


def test_labels_that_look_like_other_codes():
    table = pd.DataFrame({"kids": [1.0, 2.0, 3.0] * 40, "quit": ["no", "yes", "no"] * 40})
    pyreadstat.write_sav(table, "t.sav", variable_value_labels={"kids": {1: "0", 2: "1", 3: "2"}})
    entry = "  - {name: kids, kind: category, categories: ['0', '1', '2']}"
    Path("s.yaml").write_text(SCHEMA.replace("region: {column: office}\n", "") + entry)
    settings = {"dataset": "table", "dataset.path": "t.sav", "mechanism": "none", "attacks": []}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedpriv.api.write_report", lambda run: None)
        more = {"train.rounds": 2, "dataset.regions": 2, "baselines": False}
        fedpriv.train(schema="s.yaml", out="run", settings=settings | more)
    expected = chances("run", "t.sav")
    alike("run", table, expected)
    alike("run", table.assign(kids=table.kids - 1), expected)
    refused("run", table[:2], "both a code and another code's label")


def test_what_the_rows_showed_stays_in_the_private_folder(models):
    for file, secrets in (("labelled.sav", ["Junior", "Withheld"]), ("plain.csv", ["dmy", "kg"])):
        run, exported = models(file, "noisy")
        public = "".join(path.read_text() for path in run.glob("*.json"))
        public += str(json.loads(onnx.load(exported).metadata_props[0].value)["writing"])
        private = (run / "private" / "writing.json").read_text()
        for secret in secrets:
            assert f'"{secret}"' in private
            assert f'"{secret}"' not in public and f"'{secret}'" not in public
        assert b"Junior" not in exported.read_bytes()


def by_the_graph(exported, rows):
    model = onnx.load(exported)
    feed = {}
    for each in model.graph.input:
        is_text = each.type.tensor_type.elem_type == onnx.TensorProto.STRING
        cells = rows[[each.name]]
        feed[each.name] = cells.astype(str).to_numpy(object) if is_text else cells.to_numpy("f")
    with np.errstate(invalid="ignore"):
        return ReferenceEvaluator(model).run(None, feed)[1][:, 1]


def test_the_graph_alone_takes_booleans_codes_and_labels(models):
    run, exported = models("plain.csv", "noisy")
    raw = CLEAN.assign(hired=(CLEAN.hired - pd.Timestamp(0)).dt.days)
    for no, yes in ((False, True), (0, 1), ("no", "yes"), ("N", "Y")):
        found = by_the_graph(exported, raw.assign(union=np.where(CLEAN.union, yes, no)))
        np.testing.assert_allclose(found, chances(run, CLEAN), atol=3e-6)
    run, exported = models("labelled.sav", "none")
    save_sav(CODED, "new.sav")
    for rows in (CODED, in_words(CODED, ["school", "grade", "owner"])):
        np.testing.assert_allclose(by_the_graph(exported, rows), chances(run, "new.sav"), atol=3e-6)
    assert np.isnan(by_the_graph(models("labelled.sav", "noisy")[1], CODED)).all()
