"""`fedpriv attack STUDY`."""

import json
from functools import partial
from pathlib import Path

import pytest
from deploy.federations import LoopbackFederation
from study.studies import QUICK, new_study, staff

import fedpriv
from fedpriv.cli.main import main
from fedpriv.deploy.coordinator import session
from fedpriv.deploy.kits import roster
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.randomness import SecureStream
from fedpriv.study.measures import dispatch

pytestmark = pytest.mark.usefixtures("undrawn")
FINE = {"salary": list(range(25_000, 70_000, 500))}


@pytest.fixture(autouse=True)
def _with_a_short_audit(monkeypatch):
    monkeypatch.setattr(dispatch, "audit", partial(dispatch.audit, trials=40))


@pytest.fixture
def study():
    made = new_study(data=staff(600))
    made.table(["gender", "salary", "office"], cuts=FINE, epsilon=1)
    return made


def results(folder="pay"):
    return json.loads(Path(folder, "attacks/results.json").read_text())


def contents(folder, but=""):
    found = (each for each in Path(folder).rglob("*") if each.is_file() and but not in each.parts)
    return {each.relative_to(folder): each.read_bytes() for each in found}


def said(capsys):
    return " ".join("".join(capsys.readouterr()).split())


def test_it_reports_spends_nothing_and_leaves_a_release_as_it_was(study, capsys):
    study.release("before")
    before = contents("pay")
    assert main(["attack", "pay", "--details"]) == 0
    assert contents("pay", but="attacks") == before
    study.release("after")
    # A workbook holds the time at which it was saved.
    assert contents("after", but="tables.xlsx") == contents("before", but="tables.xlsx")
    found, page = results(), Path("pay/attacks/report.html").read_text()
    assert not found["untested"] and found["noise"]["ratio"] == pytest.approx(1, abs=0.1)
    assert found["rebuilding"]["columns"] == ["gender", "salary", "office"]
    assert found["rebuilding"]["found"]["none"]["unique"] == 1
    assert [each["name"] for each in found["audits"]] == ["Tables of counts or shares"]
    for words in ("Internal.", "Proven limit", "Cells under 5 hidden", "against shuffled answers"):
        assert words in page
    assert "Without noise it would rebuild 100" in said(capsys)
    assert Path("pay/attacks").stat().st_mode & 0o077 == 0


def test_other_attacks_results_are_kept_until_the_study_answers_more(study):
    assert main(["attack", "pay", "attacks=[membership]"]) == 0
    assert main(["attack", "pay", "attacks=[audit]"]) == 0
    assert results()["membership"] and list(results()["untested"]) == ["rebuilding"]
    study.table(["quit"], epsilon=0.5)
    assert main(["attack", "pay", "attacks=[audit]"]) == 0
    assert not results()["membership"] and not Path("pay/attacks/tables/membership.csv").exists()


def test_answers_with_half_their_noise_fail_the_command_and_stop_a_release(monkeypatch, capsys):
    study, normal = new_study(data=staff(600)), SecureStream.normal
    with monkeypatch.context() as patch:
        patch.setattr(SecureStream, "normal", lambda self, count: normal(self, count) / 2)
        study.table(["salary"], cuts=FINE, epsilon=1)
    assert main(["attack", "pay", "attacks=[audit]"]) == 1
    assert "times the stated noise" in said(capsys)
    assert "Do not rely on" in Path("pay/attacks/report.html").read_text()
    study.table(["quit"], epsilon=0.5)
    assert main(["attack", "pay", "attacks=[rebuilding]"]) == 1
    with pytest.raises(fedpriv.FedprivError, match="contradicted the guarantee"):
        study.release("public")


def test_in_python_it_attacks_the_kept_rows_though_their_file_has_changed():
    staff(600).to_csv("staff.csv", index=False)
    study = new_study(data="staff.csv")
    study.table(["gender", "salary"], cuts=FINE, epsilon=1)
    staff(10).to_csv("staff.csv", index=False)
    found = study.attack("rebuilding", hide_below=10).set_index("protection")
    assert list(found.index) == ["noise", "hiding", "none", "guessing"]
    assert found["value"]["none"] == 1 > found["limit"]["noise"] > found["low"]["noise"]
    assert list(found.attrs["untested"]) == ["membership", "audit"]


@pytest.mark.drill
def test_a_models_queries_are_audited_and_its_own_attacks_are_named(capsys):
    new_study().train("quit", epsilon=1, settings=QUICK)
    assert main(["attack", "pay"]) == 0
    found = results()
    assert len(found["audits"]) == 4 and not found["unaudited"]
    assert f"fedpriv attack pay/questions/{found['models'][0]}" in said(capsys)


@pytest.mark.drill
def test_a_question_that_no_attack_reads_is_named(study, capsys):
    study.check(["gender", "quit"], epsilon=2)
    assert main(["attack", "pay", "attacks=[membership,audit]"]) == 0
    assert f"picking people out from question {len(study.questions)}." in said(capsys)
    assert not results()["noise"]["too_little"] and not results()["unaudited"]


def test_on_real_nodes_it_audits_and_says_what_it_cannot_do(tmp_path, monkeypatch, capsys):
    federation = LoopbackFederation.create(tmp_path, 4, Policy.proposed(4.0, 1e-5))
    monkeypatch.setattr(session, "connect", federation.connect)
    roster.pin_all(federation.regions)
    fedpriv.Study(kit := federation.coordinator.folder).table(["grade"], epsilon=1)
    monkeypatch.setattr(session, "connect", None)  # no node may be asked
    assert main(["attack", str(kit)]) == 0
    found = results(kit / "study")
    assert [each["shared"] for each in found["audits"]] == [True] and found["noise"] is None
    assert "Not tested: picking people out and rebuilding rows. The rows are on" in said(capsys)


def test_mistakes_are_refused_before_any_work(capsys):
    new_study(data=staff(50))
    for word, message in {
        "attacks=[rebuild]": "Did you mean rebuilding",
        "hide_below=1": "2 or more",
        "hide_below=few": "2 or more",
        "seed=1": "seed is no setting",
        "attacks=[audit]": "no answer yet",
    }.items():
        assert main(["attack", "pay", word]) == 1 and message in said(capsys)
    assert not Path("pay/attacks").exists()
