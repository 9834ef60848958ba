"""On a user's table, the obvious command states an ε that is true."""

import json
import math
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from dp_accounting.gaussian_mechanism import get_epsilon_gaussian
from sample_tables import shared
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import roc_auc_score

import fedpriv
from fedpriv.cli.main import main
from fedpriv.runs.estimates import noisy_utility
from fedpriv.runs.scores import stored_scores

QUICK = ("train.rounds=2", "trainer=fused", "attacks=[]")
ROLES = ("dataset.target=left", "dataset.region=office")
SCHEMA = """format: 1
inferred: false
target: {column: left, classes: ["no", "yes"]}
region: {column: office}
features:
  - {name: age, kind: number, min: 18, max: 70}
  - {name: job, kind: category, categories: [clerk, nurse]}
"""
SHARED = ("mechanism=distributed", "mechanism.epsilon=4")
SIZES = "sizes: {North: 700, South: 700, West: 600}\n"

pytestmark = pytest.mark.usefixtures("undrawn", "_without_pages")


@pytest.fixture
def _without_pages(monkeypatch):
    monkeypatch.setattr("fedpriv.report.present.write_run_page", lambda *arguments: None)
    monkeypatch.setattr("fedpriv.report.present.write_sweep_page", lambda sweep: None)


def staff(rows=2000, offices=("North", "South", "West")):
    random = np.random.default_rng(0)
    age = random.integers(20, 65, rows)
    table = {
        "office": np.resize(offices, rows),
        "age": age,
        "job": random.choice(["clerk", "nurse"], rows),
        "left": np.where(age + random.normal(0, 5, rows) > 42, "yes", "no"),
    }
    return pd.DataFrame(table)


def with_an_astronaut(table):
    odd = pd.DataFrame([{"office": "Nroth", "age": 970, "job": "astronaut", "left": "yes"}])
    return pd.concat([table, odd], ignore_index=True)


def command(table, *words, schema=None):
    if table is not None:
        table.to_csv("staff.csv", index=False)
    if schema:
        Path("s.yaml").write_text(schema)
    described = ("dataset.schema=s.yaml",) if schema else ROLES
    return ["run", "dataset=table", "dataset.path=staff.csv", *QUICK, *described, *words]


def run(table, out, *words, schema=None):
    assert main(command(table, f"out={out}", *words, schema=schema)) == 0
    return fedpriv.open_run(out)


def epsilon(finished):
    return finished.summary["privacy"]["epsilon"]


@pytest.mark.os_noise
def test_nobody_can_repeat_the_noise_unless_it_is_seeded_by_name_and_marked():
    def exported(out, *words):
        return run(staff(), out, *words, schema=SCHEMA + SIZES).export(f"{out}.onnx").read_bytes()

    assert b"seed" not in (first := exported("a")) and first != exported("b")
    seeded = exported("c", "randomness=seeded")
    assert seeded == exported("d", "randomness=seeded") and b"whoever knows the seed" in seeded
    assert "randomness=seeded" in fedpriv.open_run("c").summary["command"]


def test_without_a_schema_the_draft_is_private_and_within_the_epsilon_asked_for(capsys):
    finished = run(with_an_astronaut(staff()), "run", "mechanism.epsilon=2", "attacks=[loss]")
    said = capsys.readouterr().err
    assert '"other": job (1 value, 1 row)' in said and "codebook" in said and "free" in said
    assert "does not list" not in said  # once is enough
    age, job = finished.schema["features"]
    assert job["categories"] == ["clerk", "nurse"] and age["max"] < 500
    assert list(finished.privacy.index) == ["North", "South", "West"]
    assert 1.99 < epsilon(finished) <= 2
    assert set(finished.summary["privacy"]["caveats"]) == {"measurements"}
    assert finished.summary["baselines"]["overall"]["pooled"] > 0.8
    assert finished.summary["dataset"]["rows"] == 2001
    assert main(["release", "run", "public"]) == 0
    for file in Path("public").iterdir():
        assert b"astronaut" not in file.read_bytes() and b"Nroth" not in file.read_bytes()


def test_the_draft_the_sizes_and_the_training_compose_as_one_gaussian():
    finished = run(staff(), "run", "mechanism=gaussian", "mechanism.noise_multiplier=4")
    draft, sizes = finished._saved.recipe.charged
    mu = math.hypot(draft.mu, sizes.mu, 2 * math.sqrt(2) / 4)
    expected = get_epsilon_gaussian(1 / mu, 1e-5 - draft.delta - sizes.delta)
    assert expected <= epsilon(finished) < 1.01 * expected
    assert expected > 1.05 * get_epsilon_gaussian(4 / (2 * math.sqrt(2)), 1e-5)


def test_an_inferred_schema_states_no_epsilon():
    finished = run(staff(300), "run", "dataset.schema=inferred", "attacks=[loss]")
    assert epsilon(finished) is None and finished.summary["attacks"]["loss"]["bound"] is None
    assert finished.summary["baselines"]["overall"]["pooled"] > 0.7
    assert b"no \xce\xb5 holds" in finished.export("m.onnx").read_bytes()
    assert main(["release", "run", "public"]) == 1
    model = fedpriv.FederatedClassifier(schema="inferred", settings={"train.rounds": 2})
    assert model.fit(staff(300)[["age"]], staff(300)["left"]).epsilon_ == math.inf


@pytest.mark.os_noise
def test_an_estimator_keeps_no_rare_value_and_its_random_state_seeds_no_noise():
    table = with_an_astronaut(staff())
    x, y = table.drop(columns="left"), table["left"]
    first, second = (
        fedpriv.FederatedClassifier(random_state=0, settings={"train.rounds": 3}).fit(x, y)
        for _ in range(2)
    )
    assert first.epsilon_ <= 1 and not first.caveats_
    assert b"astronaut" not in pickle.dumps(first) + first.export("m.onnx").read_bytes()
    assert not np.allclose(first.predict_proba(x), second.predict_proba(x))


def test_an_ensemble_seeds_no_noise():
    feature = {"name": "x0", "kind": "number", "min": 18, "max": 70}
    schema = {"inferred": False, "target": {"column": "y", "classes": ["no", "yes"]}}
    model = fedpriv.FederatedClassifier(
        schema=schema | {"features": [feature]}, settings={"train.rounds": 3}
    )
    x, y = staff(4000)[["age"]].to_numpy(), staff(4000)["left"]
    one, other = (BaggingClassifier(model, 1, random_state=0).fit(x, y) for _ in range(2))
    assert not np.allclose(one.predict_proba(x), other.predict_proba(x))
    assert one.score(x, y) > 0.75 and one.estimators_[0].epsilon_ <= 1


def test_sizes_are_noisy_and_charged_unless_they_are_declared():
    noisy = [run(staff(), f"{n}", "mechanism.epsilon=1", schema=SCHEMA)._saved for n in range(2)]
    sizes = [[plan.rows for plan in each.recipe.regions] for each in noisy]
    assert sizes[0] != sizes[1] and np.abs(np.array(sizes) - 467).max() < 90
    assert len(noisy[0].recipe.charged) == 1 and not noisy[0].manifest.test_rows
    declared = run(staff(), "declared", "mechanism.epsilon=1", schema=SCHEMA + SIZES)._saved.recipe
    assert [plan.rows for plan in declared.regions] == [490, 490, 420] and not declared.charged


def test_a_declared_region_stays_even_without_rows(capsys):
    schema = SCHEMA + SIZES.replace("}", ", Atoll: 40}")
    attacks = "attacks=[loss,lira,update_regression,inversion,trap_membership]"
    more = ("membership.shadows=4", "inversion.iterations=5", "inversion.updates=1")
    finished = run(staff(900), "run", attacks, *more, schema=schema)
    assert "Atoll" in finished.privacy.index and "Atoll has no usable" in capsys.readouterr().err


def test_the_name_of_a_file_with_one_row_is_private_unless_the_schema_lists_it():
    Path("staff").mkdir()
    for office, rows in with_an_astronaut(staff()).groupby("office"):
        rows.drop(columns="office").to_csv(f"staff/{office}.csv", index=False)
    schema = SCHEMA.replace("region: {column: office}\n", "")
    words = ("dataset.path=staff", "mechanism.epsilon=2")
    names = list(run(None, "run", *words, schema=schema).privacy.index)
    assert names == ["North", "South", "West"]
    schema += SIZES.replace("}", ", Nroth: 1}")
    assert "Nroth" in run(None, "declared", *words, schema=schema).privacy.index


def test_seventy_small_offices_without_a_schema_give_a_useful_model():
    table = with_an_astronaut(staff(70 * 42, [f"Office {number}" for number in range(70)]))
    model = fedpriv.FederatedClassifier(1, region="office")
    model.fit(table.drop(columns="left"), table["left"])
    assert model.score(table[:-1].drop(columns="left"), table["left"][:-1]) > 0.8
    # δ bounds the chance of naming one person's office. The noise lifts an office of 42 over the
    # threshold once in 900 times, which ε covers, so one fit in 13 names one of the seventy.
    named = {name.encode() for name in model._recipe.names if name.startswith("Office")}
    assert set(re.findall(rb"Office \d+", pickle.dumps(model))) == named and len(named) <= 3
    assert model.epsilon_ <= 1 and b"Nroth" not in pickle.dumps(model)


def test_a_column_named_like_an_identifier_asks_whose_rows_these_are(capsys):
    table = staff(6000).assign(employee_id=np.arange(6000) // 9 * 3 + np.arange(6000) % 3)
    for words in (command(table), command(None, schema=SCHEMA)):
        assert main(words) == 1 and "whose rows" in capsys.readouterr().err
    assert main(["inspect", "staff.csv", *ROLES, "--schema", "d.yaml", "--epsilon", "1"]) == 1
    assert "dataset.person=employee_id" in capsys.readouterr().err
    people = run(None, "people", "dataset.person=employee_id", *SHARED)
    assert people.summary["privacy"]["unit"] == "one person, up to 3 records"
    assert 3.9 < epsilon(people) <= 4
    records = run(None, "records", "dataset.drop=[employee_id]")
    assert records.summary["privacy"]["unit"] == "one record"
    assert "employee_id repeats" in capsys.readouterr().err


def test_inspect_leaves_an_identifier_to_the_user_and_suggests_a_command_that_names_it(capsys):
    staff(300).assign(patient_no=np.arange(300) // 3).to_csv("staff.csv", index=False)
    assert main(["inspect", "staff.csv", *ROLES]) == 0
    assert "dataset.person=patient_no" in capsys.readouterr().out
    assert main(["inspect", "staff.csv", *ROLES, "--schema", "d.yaml"]) == 0
    declared = Path("d.yaml").read_text().replace("inferred: true", "inferred: false")
    assert main(command(None, schema=declared)) == 1 and "whose rows" in capsys.readouterr().err


def test_a_table_too_small_for_a_draft_gets_one_message_and_a_schema_that_works(capsys):
    assert main(command(staff(40), "mechanism.epsilon=1")) == 1
    said = capsys.readouterr().err
    assert said.count("Error") == 1 and "Traceback" not in said and not Path("runs").exists()
    example = yaml.safe_load(said[said.index("  format: 1") : said.index("To explore")])
    assert example["target"]["column"] == "left" and example["inferred"] is False
    assert epsilon(run(None, "run", "mechanism.epsilon=1", schema=SCHEMA)) <= 1


def test_a_failed_draft_is_counted_by_the_next_and_a_mistyped_setting_costs_nothing(capsys):
    assert main(command(staff().assign(left="no"), "mechanism.epsilon=2")) == 1
    assert "attempt spent" in capsys.readouterr().err
    assert main(command(staff(), "mechanism.epsilon=2", "metric=r2")) == 1
    finished = run(None, "run", "mechanism.epsilon=2")
    kinds = [cost.draft.partition("-")[0] for cost in finished._saved.recipe.charged]
    assert kinds == ["schema", "schema", "regions"] and 1.99 < epsilon(finished) <= 2
    assert len(run(None, "next", "mechanism.epsilon=2")._saved.recipe.charged) == 2


def test_a_sweep_drafts_once_within_its_smallest_epsilon():
    assert (
        main(
            [
                *command(
                    staff(),
                    "mechanism.epsilon=2,4",
                    "seed=0,1",
                    "mechanism=distributed",
                    "out=sweep",
                ),
                "-m",
            ]
        )
        == 0
    )
    runs = [fedpriv.open_run(f"sweep/{job}") for job in range(4)]
    assert len({json.dumps(each.schema) for each in runs}) == 1
    assert len({each._saved.recipe.charged for each in runs}) == 1
    assert [epsilon(each) for each in runs] == pytest.approx([2, 2, 4, 4], rel=0.005)


def test_a_sweeps_run_without_noise_gets_the_same_rows_as_the_others():
    settings = {"train.rounds": 2, "trainer": "fused", "attacks": []}
    grid = {"mechanism": ["none", "dp_sgd"]}
    jobs = fedpriv.sweep(staff(), grid=grid, target="left", region="office", settings=settings)
    plain, noisy = (fedpriv.open_run(path) for path in jobs["path"])
    assert plain.schema == noisy.schema and plain.summary["dataset"] == noisy.summary["dataset"]


@pytest.mark.drill
def test_the_survey_keeps_its_answers_and_its_accuracy():
    survey = pd.read_csv(shared("opinion_ces2015.csv.xz")).sample(frac=1, random_state=0)
    x, y = survey.drop(columns="approves_president"), survey["approves_president"]
    model = fedpriv.FederatedClassifier(epsilon=1).fit(x[:9600], y[:9600])
    assert model.epsilon_ <= 1
    assert roc_auc_score(y[9600:], model.predict_proba(x[9600:])[:, 1]) >= 0.91
    whole = fedpriv.FederatedClassifier(epsilon=1, region="region").fit(x, y)
    kept = {each["name"]: each.get("categories") for each in whole.schema_["features"]}
    assert set(kept["family_income"]) == set(x["family_income"].dropna())
    assert x["religion"].dropna().isin(kept["religion"]).mean() >= 0.97


def test_a_sweep_over_left_out_columns_drafts_once():
    words = command(staff(), "dataset.drop=[age],[job]", *SHARED, "out=sweep")
    assert main([*words, "-m"]) == 0
    one, other = (fedpriv.open_run(f"sweep/{job}") for job in range(2))
    assert [each.schema["features"][0]["name"] for each in (one, other)] == ["job", "age"]
    assert one._saved.recipe.charged == other._saved.recipe.charged


def test_a_sweep_counts_the_draft_of_a_job_that_failed():
    table, settings = staff().assign(rare=np.arange(2000).astype(str) + "x"), {"attacks": []}
    settings |= {"mechanism": "distributed", "train.rounds": 2, "dataset.task": "classification"}
    jobs = fedpriv.sweep(table, grid={"dataset.target": ["left", "rare"]}, settings=settings)
    assert "attempt spent" in jobs["failure"][1]
    assert jobs["sweep_epsilon"][0] > 1.02 * jobs["epsilon"][0]


def test_a_draft_with_seeded_noise_keeps_its_mark_in_a_later_run():
    x, y = staff().drop(columns="left"), staff()["left"]
    first = fedpriv.FederatedClassifier(settings={"train.rounds": 2, "randomness": "seeded"})
    again = fedpriv.FederatedClassifier(
        schema=first.fit(x, y).schema_, settings={"train.rounds": 2}
    )
    assert "seeded_noise" in again.fit(x, y).caveats_


def test_a_job_is_chosen_by_noisy_scores_and_released_under_the_whole_sweeps_epsilon(capsys):
    words = command(staff(), "mechanism=distributed", "mechanism.epsilon=1,2", "out=sweep")
    assert main([*words, "-m"]) == 0
    capsys.readouterr()
    assert main(["select", "sweep", "--epsilon", "3", "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    for candidate in said["candidates"]:
        saved = fedpriv.open_run(f"sweep/{candidate['jobs'][0]}")._saved
        assert candidate["score"] == noisy_utility(saved, stored_scores(saved)).of(
            candidate["metric"]
        )
    assert main(["release", f"sweep/{said['job']}", "public"]) == 0
    stated = yaml.safe_load(Path("public/guarantee.yaml").read_text())["deployment"]["privacy_loss"]
    assert 2.1 < said["spend"]["epsilon"] <= stated["privacy_parameters"]["epsilon"] < 2.5
    assert "100 people" not in Path("public/index.html").read_text()
    assert main(["select", "sweep", "--auc", "0.9", "--measured"]) == 0
    job = json.loads(Path("sweep/selection.json").read_text())["job"]
    assert main(["release", f"sweep/{job}", "again"]) == 1
    assert "figures without noise" in capsys.readouterr().err
