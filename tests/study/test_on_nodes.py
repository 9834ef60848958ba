"""A coordinator's kit as a study, behind the regions' real policies and ledgers."""

import pandas as pd
import pytest
import statsmodels.api as sm
from deploy.federations import NAMES, LoopbackFederation, edit, staff
from flwr.app import Error, Message

import fedpriv
from fedpriv.cli.main import main
from fedpriv.deploy.coordinator import session
from fedpriv.deploy.kits import roster
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.terms import NoisySize
from fedpriv.store.run import SavedRun
from fedpriv.study import models

pytestmark = pytest.mark.usefixtures("undrawn")
POOLED = pd.concat(map(staff, NAMES))


@pytest.fixture
def federation(tmp_path, monkeypatch):
    made = LoopbackFederation.create(tmp_path, 4, Policy.proposed(4.0, 1e-5))
    monkeypatch.setattr(session, "connect", made.connect)
    return made


def charges(federation):
    return [len(kit.ledger().spends()) for kit in federation.regions.values()]


def assert_counts(found):
    for cell, exact in POOLED.groupby(["region", "grade"]).size().items():
        assert found.set_index(["region", "grade"])["estimate"][cell] == pytest.approx(
            exact, abs=40
        )


def test_a_new_kit_shares_the_noise_once_its_roster_is_pinned(federation, capsys):
    study = fedpriv.Study(federation.coordinator.folder)
    assert (study.epsilon, study.spent) == (3.92, 0)
    assert_counts(own := study.table(["region", "grade"], epsilon=1))
    assert "fedpriv deploy roster" in " ".join(capsys.readouterr().err.split())
    roster.pin_all(federation.regions)
    shared = study.table(["grade", "left"], epsilon=1)
    ratio = (own.high - own.low).mean() / (shared.high - shared.low).mean()
    assert ratio == pytest.approx((4 / (4 / 3)) ** 0.5, rel=0.02)
    assert charges(federation) == [2] * 4
    study.table(["grade", "left"], epsilon=1)
    assert charges(federation) == [2] * 4


def test_the_nodes_pay_for_all_that_the_study_says_is_left(federation):
    study = fedpriv.Study(federation.coordinator.folder)
    study.table(["grade"], epsilon=1)
    study.table(["left"], epsilon=study.left)
    assert charges(federation) == [2] * 4 and study.spent > 3.9


@pytest.mark.parametrize(("target", "pinned"), [("left", True), ("pay", False)])
def test_the_same_commands_train_any_column(federation, target, pinned, monkeypatch):
    if pinned:
        roster.pin_all(federation.regions)
    kit = str(federation.coordinator.folder)
    assert main(["study", kit, "--epsilon", "3"]) == 0
    words = ["train", kit, target, "--epsilon", "2", "model=additive", "train.rounds=6"]
    assert main(words) == 0
    run, paid = fedpriv.open_run(f"{kit}/study/questions/1"), charges(federation)
    assert run.schema["target"]["column"] == target and run.summary["privacy"]["epsilon"] <= 2
    assert run._saved.settings.mechanism.name == ("distributed" if pinned else "dp_sgd")
    monkeypatch.setitem(models._BEST, "membership.shadows", 6)  # as if a default had changed
    assert main(words) == 0 and charges(federation) == paid == [8] * 4
    for other in ({"train.rounds": 5}, {"mechanism": "dp_sgd" if pinned else "distributed"}):
        with pytest.raises(fedpriv.FedprivError, match="A new model needs an ε"):
            fedpriv.Study(kit).train(
                target, settings={"model": "additive", "train.rounds": 6} | other
            )
    assert fedpriv.Study(kit).spent == pytest.approx(2)


def test_a_regions_own_policy_and_ledger_have_the_last_word(federation):
    study, east = fedpriv.Study(federation.coordinator.folder), federation.regions["East"]
    for change, message in (({"epsilon": 0.5}, "budget"), ({"questions": ["models"]}, "tables")):
        edit(east.policy_file, **change)
        with pytest.raises(fedpriv.FedprivError, match=f"East would refuse.*{message}"):
            study.table(["grade"], epsilon=1)
    assert study.spent == 0 and charges(federation) == [0] * 4


def test_a_size_that_a_region_told_with_noise_is_charged_once(tmp_path, monkeypatch):
    made = LoopbackFederation.create(tmp_path / "noisy", 3, Policy.proposed(4.0, 1e-5), rows=None)
    monkeypatch.setattr(session, "connect", made.connect)
    study = fedpriv.Study(made.coordinator.folder)
    study.table(["grade"], epsilon=1), study.table(["left"], epsilon=1)
    sizes, *tables = study._folder.account().entries
    assert sizes.mu == pytest.approx(1 / 30) and len(tables) == 2


def drops_out(federation, name):
    def fault(message, answer):
        reply = answer()
        if "model" not in message.content:
            return reply
        federation.absent.add(name)
        return Message(Error(1, ""), reply_to=message)

    federation.faults[name] = fault


def test_an_attempt_that_a_region_drops_out_of_is_charged_too(federation):
    roster.pin_all(federation.regions)
    study = fedpriv.Study(federation.coordinator.folder)
    drops_out(federation, "West")
    found = study.table(["grade"], epsilon=1)
    assert "West" in " ".join(found.attrs["notes"]) and charges(federation) == [2, 2, 2, 1]
    assert study.questions["epsilon"][1] == pytest.approx(1.46, abs=0.01)


def test_a_second_attempt_that_the_study_cannot_pay_for_is_never_sent(federation):
    roster.pin_all(federation.regions)
    study = fedpriv.Study.create(federation.coordinator.folder, epsilon=1.2)
    drops_out(federation, "West")
    with pytest.raises(fedpriv.FedprivError, match="has spent 1 of its"):
        study.table(["grade"], epsilon=1)
    assert charges(federation) == [1] * 4 and study.spent == pytest.approx(1)
    assert len(SavedRun.open(study.path / "questions/1").log().requests) == 1
    federation.faults.clear(), federation.absent.clear()
    assert study.table(["grade"], epsilon=1)["estimate"].sum() == pytest.approx(1600, abs=50)
    assert charges(federation) == [1] * 4 and study.spent == pytest.approx(1)


@pytest.mark.parametrize("kind", ["tables", "model"])
def test_a_size_that_a_region_has_released_counts_once_towards_the_total(federation, kind):
    federation.regions["East"].ledger().note_size(size := NoisySize(size_noise=10), None)
    study = fedpriv.Study.create(federation.coordinator.folder, epsilon=1)
    if kind == "tables":
        study.table(["grade"], epsilon=1)
    else:
        study.train("left", epsilon=1, settings={"model": "additive", "train.rounds": 3})
    sizes, question = study._folder.account().entries
    asked = SavedRun.open(study.path / "questions/2").log().mu()
    assert sizes.mu == pytest.approx(size.mu) and asked == pytest.approx(question.mu, rel=0.02)
    assert study.spent == pytest.approx(1) and study.spent <= 1


def test_a_regression_shares_its_noise_and_needs_each_policys_leave(federation):
    roster.pin_all(federation.regions)
    study, formula = fedpriv.Study(federation.coordinator.folder), "pay ~ left + region"
    edit(east := federation.regions["East"].policy_file, questions=["tables", "models"])
    with pytest.raises(fedpriv.FedprivError, match=r"East would refuse.*regressions"):
        study.regress(formula, epsilon=3)
    assert study.spent == 0 and charges(federation) == [0] * 4
    edit(east, questions=["regressions"])
    fit, expected = study.regress(formula, epsilon=3), sm.formula.ols(formula, POOLED).fit()
    assert ((fit.params - expected.params).abs() < 4 * fit.bse).all()
    assert study.spent == pytest.approx(3) and study._folder.account().colluders == 1
    assert len(set(charges(federation))) == 1 and 4 <= charges(federation)[0] <= 10
