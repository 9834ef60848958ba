"""Declaring a study's data, and asking it for tables and models."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from study.studies import OFFICES, QUICK, SCHEMA, new_study, staff

import fedpriv
from fedpriv.cli.main import main

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(autouse=True)
def _without_a_models_page(monkeypatch):
    """In Python. The command still writes one."""
    monkeypatch.setattr("fedpriv.report.present.write_report", lambda run: None)


def said(capsys):
    printed = capsys.readouterr()
    return " ".join((printed.out + printed.err).split())


@pytest.mark.parametrize("schema", [SCHEMA, None], ids=["declared", "drafted"])
def test_tables_agree_with_pandas(schema):
    table = staff()
    study = new_study(8, table, schema=schema, region="office")
    counts = study.table(["office", "gender"], epsilon=2).set_index(["office", "gender"])
    assert list(counts.columns) == ["estimate", "low", "high"]
    for cell, exact in table.groupby(["office", "gender"]).size().items():
        assert counts.loc[cell, "estimate"] == pytest.approx(exact, abs=12)
    means = study.table("quit", mean="salary", epsilon=2).set_index("quit")["estimate"]
    for cell, exact in table.groupby("quit")["salary"].mean().items():
        assert means[cell] == pytest.approx(exact, rel=0.02)


def test_a_margin_gives_an_epsilon_and_a_preview_spends_nothing():
    study = new_study()
    (preview,) = study.margins(["gender", "grade"], margin=10).itertuples()
    assert study.spent == 0 and preview.margin == pytest.approx(10)
    found = study.table(["gender", "grade"], margin=10)
    assert ((found.high - found.low) / 2).max() == pytest.approx(10, rel=0.02)
    assert study.spent == pytest.approx(preview.epsilon)


@pytest.mark.parametrize(
    ("target", "metric", "least"),
    [("quit", "accuracy", 0.8), ("grade", "accuracy", 0.7), ("salary", "r2", 0.7)],
)
def test_any_column_can_be_predicted_with_the_best_defaults(target, metric, least):
    study = new_study()
    run = study.train(target, epsilon=2, settings={"model": "additive"})
    settings = run._saved.settings
    assert (settings.mechanism.name, settings.randomness) == ("distributed", "secure")
    assert run.summary["utility"][metric] > least and list(run.privacy.index) == OFFICES
    assert len(run.predict(staff(5, 1).drop(columns=target))) == 5
    assert run.summary["privacy"]["epsilon"] == pytest.approx(study.spent, rel=0.01)
    assert study.spent == pytest.approx(2)
    again = study.train(target, epsilon=2, settings={"model": "additive"})
    assert again.path == run.path and study.spent == pytest.approx(2)


@pytest.mark.parametrize("offices", [None, ["East", "West"]])
def test_a_table_with_too_few_regions_still_gives_a_model(offices):
    table = staff().drop(columns="office")
    table = table.assign(office=np.resize(offices, len(table))) if offices else table
    study = new_study(data=table, schema=SCHEMA | {"region": offices and SCHEMA["region"]})
    assert study.train("quit", epsilon=2, settings=QUICK).summary["utility"]["accuracy"] > 0.8


def test_a_schemas_own_target_can_be_tabulated_and_predicted_from():
    target = {"column": "salary", "min": 10_000, "max": 90_000}
    features = [each for each in SCHEMA["features"] if each["name"] != "salary"]
    study = new_study(9, schema=SCHEMA | {"target": target, "features": features})
    (mean,) = study.table(mean="salary", epsilon=4)["estimate"]
    assert mean == pytest.approx(staff()["salary"].mean(), rel=0.005)
    assert "salary" in str(study.train("quit", epsilon=1, settings=QUICK).schema["features"])


def test_a_person_keeps_at_most_so_many_rows_and_gets_that_much_more_noise():
    table = staff().assign(staff_id=np.arange(4000) // 8, office="East")
    settings = {"dataset.rows_per_person": 4}
    people = new_study(data=table, person="staff_id", settings=settings).table(epsilon=1)
    records = new_study(folder="records").table(epsilon=1)
    assert people["estimate"][0] == pytest.approx(2000, abs=80)
    assert (people.high - people.low)[0] == pytest.approx(4 * (records.high - records.low)[0], 0.02)


def test_nothing_outside_the_private_folder_names_a_rare_value_or_region():
    table = staff()
    table.loc[0, ["office", "gender"]] = "Atoll", "astronaut"
    study = fedpriv.Study.create("pay", table, epsilon=3, region="office")
    found = study.table(["office", "gender"], epsilon=1)
    assert set(found["office"]) == {*OFFICES, "(other)"}
    shared = [p for p in Path("pay").rglob("*") if p.is_file() and "private" not in p.parts]
    assert len(shared) > 5
    assert not any(word in p.read_bytes() for p in shared for word in (b"Atoll", b"astronaut"))
    assert Path("pay/private").stat().st_mode & 0o077 == 0


def test_changed_rows_are_noticed_and_a_file_that_was_only_saved_again_is_not(
    tmp_path, monkeypatch
):
    table = staff()
    table.to_csv("staff.csv", index=False)
    study = new_study(data="staff.csv")
    first = study.table(["gender"], epsilon=0.5)
    table[::-1].to_csv("staff.csv", index=False, sep=";")
    monkeypatch.chdir("pay")  # the study has its file's whole path
    study = fedpriv.Study(tmp_path / "pay")
    study.table(["grade"], epsilon=0.5)
    file = study.path.parent / "staff.csv"
    table.loc[7, "salary"] += 1
    table.to_csv(file, index=False)
    spent = study.spent
    for ask in (lambda: study.table(["quit"], epsilon=0.5), lambda: study.train("quit", epsilon=1)):
        with pytest.raises(fedpriv.FedprivError, match="have changed"):
            ask()
    assert study.spent == spent and study.table(["gender"], epsilon=0.5).equals(first)
    file.unlink()
    assert study.table(["quit"], epsilon=0.5)["estimate"].sum() == pytest.approx(4000, abs=80)


def test_a_draft_that_failed_is_counted_by_the_next_study_of_that_file(capsys):
    staff(12).to_csv("staff.csv", index=False)
    assert main(["study", "pay", "staff.csv", "--epsilon", "1"]) == 1
    assert "--schema" in said(capsys) and not Path("pay").exists()
    staff().to_csv("staff.csv", index=False)
    assert main(["study", "pay", "staff.csv", "--epsilon", "1"]) == 0
    assert len(json.loads(Path("pay/study.json").read_text())["drafts"]) == 2


def test_a_model_on_one_machine_trusts_the_curator_and_has_one_epsilon(capsys):
    new_study(data=staff(1000))
    assert main(["train", "pay", "quit", "--epsilon", "1", "model=additive", "train.rounds=2"]) == 0
    (page,) = Path("pay").rglob("report.html")
    for text in (said(capsys), page.read_text()):
        assert "trusted curator" in text
        assert not re.search("noise fails|If that fails|nmasked|Every update that|The server", text)


def test_the_commands_print_the_figures_and_what_is_left(capsys):
    staff().to_csv("staff.csv", index=False)
    assert main(["study", "pay", "staff.csv", "--region", "office", "--epsilon", "3"]) == 0
    created = said(capsys)
    assert "trusted curator" in created and "Next: fedpriv table pay gender " in created
    assert re.search(r"drafted ranges.*: grade 1 to 4; salary [\d,]+ to [\d,]+\.", created)
    assert re.search(r"([\d.]+%) The percentages add up\..* \1 of the budget is used", created)
    words = ["table", "pay", "gender", "--mean", "salary", "--where", "grade>=3", "--epsilon", "1"]
    assert main([*words, "--preview"]) == 0
    assert "take 13.8% of the budget. Nothing was spent" in said(capsys)
    assert main(words) == 0
    assert "pays for 4 more like the last question" in said(capsys)
    assert main([*words, "--csv"]) == 0
    Path("out.csv").write_text(capsys.readouterr().out)
    found = pd.read_csv("out.csv").set_index("gender")
    assert found.loc["f", "estimate"] == pytest.approx(55_000, rel=0.03)
    assert main(["study", "pay"]) == 0 and "2. Mean salary by gender" in said(capsys)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("study new staff.csv", "--epsilon"),
        ("study new --epsilon 1", "needs a table"),
        ("study new staff.csv --epsilon 0", "cannot be 0"),
        ("study new staff.csv --epsilon nan", "cannot be nan"),
        ("study new staff.csv --epsilon 1 --delta 0.5", "δ cannot be"),
        ("study new staff.csv --epsilon 1 --region ofice", "office"),
        ("study new staff.csv --epsilon 1 --schema inferred", "no ε would hold"),
        ("study new staff.csv --epsilon 1 dataset.target=quit", "no setting of a study"),
        ("study new people.csv --epsilon 1", "--person staff_id --rows-per-person N"),
        ("study pay staff.csv --epsilon 9", "a study already"),
        ("study staff.csv staff.csv --epsilon 1", "is a file"),
        ("study new", "is not a study"),
        ("table pay gender", "needs an ε"),
        ("table pay gendre --epsilon 1", "gender"),
        ("table pay gender --epsilon=-1", "0.0001 or more"),
        ("table pay gender --epsilon 1 --margin 5", "Give one"),
        ("table pay gender --epsilon 1e9", "or less"),
        ("table pay gender --epsilon 1e-300", "0.0001 or more"),
        ("table pay --mean gender --epsilon 1", "gender"),
        ("train pay quit", "needs an ε"),
        ("train pay office --epsilon 1", "no column office"),
        ("train pay quit --epsilon 1 mechanism=none", "add no noise"),
        ("train pay quit --epsilon 1 mechanism=dp_sgd model=dense", "draw batches"),
        ("train pay quit --epsilon 1 randomness=seeded", "always secure"),
        ("train pay quit --epsilon 1 baselines=true", "without noise"),
        ("train pay quit --epsilon 1 mechanism.noise_multiplier=1", "sets the noise"),
        ("train pay quit --epsilon 1 train.class_weights=[1,2,3]", "class_weights"),
    ],
)
def test_a_mistake_gets_one_message_and_costs_nothing(command, message, capsys):
    staff(400).to_csv("staff.csv", index=False)
    staff(400).assign(staff_id=1).to_csv("people.csv", index=False)
    study = new_study(data="staff.csv")
    capsys.readouterr()
    assert main(command.split()) == 1
    assert message in said(capsys)
    assert study.spent == 0 and not Path("new").exists()


def test_a_region_can_be_named_once_a_table_has_made_its_name_public():
    study = new_study(schema=None, region="office")
    spent, office = study.spent, staff()["office"].mode()[0]
    with pytest.raises(fedpriv.FedprivError, match="Ask for a table by office first"):
        study.table(["grade"], where={"office": office}, epsilon=1)
    assert study.spent == spent
    study.table(["office"], epsilon=1)
    assert len(study.table(["grade"], where={"office": office}, epsilon=1))
