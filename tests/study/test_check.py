"""`fedpriv check` on one machine and on nodes."""

import re
from pathlib import Path

import pandas as pd
import pytest
from deploy.federations import LoopbackFederation, edit
from sample_tables import refusal
from study.studies import SCHEMA, new_study, staff
from study.test_on_nodes import charges, drops_out
from study.test_study_release import text_of

import fedpriv
from fedpriv.cli.main import main
from fedpriv.deploy.coordinator import session
from fedpriv.deploy.kits import roster
from fedpriv.deploy.node import records
from fedpriv.privacy.policy import Policy
from fedpriv.study.folder import StudyFolder
from fedpriv.study.release import study_facts

pytestmark = pytest.mark.usefixtures("undrawn")
ODD = "<b>=West"


def faults(frame):
    return {tuple(row) for row in frame.query("kind != 'difference'").iloc[:, :3].to_numpy()}


def test_it_names_the_faults_for_a_tenth_of_the_budget_and_enters_the_release(capsys):
    table = staff(6000).replace({"office": {"West": ODD}})
    odd = table["office"] == ODD
    table.loc[odd, "salary"] /= 1000
    table.loc[odd, "quit"] = table.loc[odd, "quit"].map({"yes": "no", "no": "yes"})
    table.loc[table["office"] == "East", "gender"] = None
    study = new_study(data=table)
    assert main(["check", "pay"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert f"{ODD}, salary: It looks to be in another unit. 100% of its values are “under" in said
    assert re.search(r"quit: .* look swapped.* a gap of \d\d points .* is -\d\d here", said)
    assert study.questions["of_budget"].sum() == pytest.approx(0.1)
    found, spent = study.check(), study.spent
    assert faults(found) == {
        (ODD, "salary", "unit"),
        (ODD, "quit", "swapped"),
        ("East", "gender", "empty"),
    }
    assert "difference" not in set(found["kind"])  # a faulty region is no part of "elsewhere"
    assert study.spent == spent and found.attrs["too_small"] == []
    page = (study.release("public") / "index.html").read_text()
    assert "looks wrong" in page and "&lt;b&gt;=West" in page and ODD not in page


def test_what_cannot_be_checked_is_refused_for_nothing():
    without = {key: value for key, value in SCHEMA.items() if key != "region"}
    study = new_study(data=staff(200).drop(columns="office"), schema=without)
    assert "no regions" in refusal(study.check)
    assert "Did you mean salary?" in refusal(study.check, ["salery"])
    assert study.spent == 0
    assert "fewer than two regions" in refusal(new_study(data=staff(40), folder="tiny").check)


def test_of_a_small_budget_it_takes_a_quarter():
    study = new_study(epsilon=0.8, data=staff(2000))
    study.check("salary")
    assert study.questions["of_budget"].sum() == pytest.approx(0.25)


def test_only_a_check_of_the_same_columns_replaces_an_earlier_one():
    study = new_study(epsilon=9, data=staff(2000))
    for columns, epsilon in ((["salary"], 2), (["salary", "grade"], 1), (["grade"], 1)):
        study.check(columns, epsilon=epsilon)
    outcomes = [each.outcome for each in study_facts(StudyFolder.open(study.path)).questions]
    assert outcomes == ["preliminary", "checked again", "published", "published"]


@pytest.fixture
def federation(tmp_path, monkeypatch):
    made = LoopbackFederation.create(tmp_path, 4, Policy.proposed(8.0, 1e-5))
    monkeypatch.setattr(session, "connect", made.connect)
    return made


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("pinned", [False, True], ids=["own noise", "shared noise"])
def test_on_nodes_a_mended_file_is_checked_again(federation, pinned):
    if pinned:
        roster.pin_all(federation.regions)
    file = Path("data/South.csv")
    sound = pd.read_csv(file)
    sound.assign(pay=sound["pay"] / 1000).to_csv(file, index=False)
    study = fedpriv.Study(federation.coordinator.folder)
    assert faults(study.check(["pay", "age"], epsilon=2)) == {("South", "pay", "unit")}
    sound.to_csv(file, index=False)
    records.records.cache_clear()  # as if the node were restarted
    paid = charges(federation)
    assert faults(study.check(["age", "pay"])) and charges(federation) == paid
    assert "nothing to release" in refusal(study.release, "early")
    study.table([], epsilon=0.5)
    said = text_of(study.release("unchecked"))
    assert "South" not in said and "a region may have mended since" in said
    assert not faults(study.check(["pay", "age"], epsilon=2, again=True))
    assert not faults(study.check(["pay", "age"])) and len(study.questions) == 3
    said = text_of(study.release("public"))
    assert "looks wrong" not in said and "No fault was found in the data of 4 regions" in said
    assert "a later check has replaced it" in said


def test_on_nodes_a_policy_is_heeded_and_an_absent_region_is_not_accused(federation):
    study, east = fedpriv.Study(federation.coordinator.folder), federation.regions["East"]
    edit(east.policy_file, aggregations=["secure"])
    assert "East would refuse" in refusal(study.check) and study.spent == 0
    edit(east.policy_file, aggregations=["plain"])
    drops_out(federation, "West")
    found = study.check(epsilon=3)
    assert not faults(found) and found.attrs["absent"] == ["West"]
    assert list(found.attrs["rows"].values()) == pytest.approx([400] * 3, abs=30)
