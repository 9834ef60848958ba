"""A study's ledger pays out its whole ε, and never more."""

import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from scipy.optimize import brentq
from scipy.stats import norm
from study.studies import OFFICES, QUICK, new_study, staff

import fedpriv
from fedpriv.cli.main import main
from fedpriv.jobs.tables.job import Tables
from fedpriv.store.run import SavedRun
from fedpriv.store.study_ledger import Entry, StudyLedger

pytestmark = pytest.mark.usefixtures("undrawn")
TABLES = [["gender"], ["grade"], ["quit"], ["gender", "quit"], ["grade", "quit"], ["salary"]]


def gaussian_epsilon(mu):
    delta = 0.95e-5  # the rest is set aside for the regions' names

    def excess(e):
        return norm.cdf(mu / 2 - e / mu) - np.exp(e) * norm.cdf(-mu / 2 - e / mu) - delta

    return brentq(excess, 0, 50)


def test_four_questions_at_one_cost_what_the_closed_form_says():
    study = new_study()
    assert study.spent == 0
    for by in TABLES[:4]:
        study.table(by, epsilon=1)
    one = brentq(lambda mu: gaussian_epsilon(mu) - 1, 0.1, 1)
    assert study.spent == pytest.approx(gaussian_epsilon(2 * one)) == pytest.approx(2.15, abs=0.01)
    assert list(study.questions["epsilon"]) == pytest.approx([1] * 4)


@pytest.mark.parametrize("by", [["gender"], ["office"]])
def test_one_question_may_take_the_whole_budget_and_then_nothing_is_left(by):
    study = new_study(1)
    study.table(by, epsilon=1)
    assert study.spent == pytest.approx(1) and study.spent <= 1 and study.left == 0
    with pytest.raises(fedpriv.FedprivError, match="used up"):
        study.table(["grade"], epsilon=0.001)


def test_a_question_past_the_budget_costs_nothing_and_the_epsilon_that_is_named_fits():
    study = new_study(1)
    study.table(["gender"], epsilon=0.8)
    before, stored = study.spent, sorted(Path("pay").rglob("*"))
    for ask in (
        lambda: study.table(["office"], epsilon=0.8),
        lambda: study.train("quit", epsilon=0.8),
    ):
        with pytest.raises(fedpriv.FedprivError, match=f"ε = {study.left:g} or less"):
            ask()
    assert (study.spent, sorted(Path("pay").rglob("*"))) == (before, stored)
    study.table(["grade"], epsilon=study.left)
    assert 0.995 < study.spent <= 1


def test_a_question_that_was_asked_before_costs_nothing_unless_it_is_to_be_more_precise():
    study = new_study()
    first, spent = study.table(["office", "gender"], epsilon=0.5), study.spent
    for epsilon in (0.5, 0.2, None):
        assert fedpriv.Study("pay").table(["Office", "GENDER"], epsilon=epsilon).equals(first)
    assert study.spent == spent
    finer = study.table(["office", "gender"], epsilon=1)
    assert (finer.high - finer.low).max() < (first.high - first.low).min() and study.spent > spent
    assert study.table(["office", "gender"], epsilon=0.5).equals(finer)


@pytest.mark.filterwarnings("ignore")
def test_a_second_accountant_confirms_the_total_from_what_was_really_asked():
    study = fedpriv.Study.create("pay", staff(), epsilon=3, region="office")
    study.tables([["gender", "grade"], ["office"]], epsilon=0.7)
    study.table(["gender"], mean="salary", epsilon=0.5)
    run = study.train("quit", epsilon=1, settings=QUICK)
    costs = run._saved.recipe.charged  # the draft, and the regions' names
    accountant = PRVAccountant()
    accountant.history = [(1 / cost.mu, 1.0, 1) for cost in costs]
    for folder in Path("pay/questions").iterdir():
        log = SavedRun.open(folder).log()
        for asked in (*log.released("whole").values(), *log.released().values()):
            accountant.history += [(q.terms.noise_multiplier, 1.0, n) for q, n in asked.items()]
            break  # all regions are asked alike
    expected = accountant.get_epsilon(1e-5 - sum(cost.delta for cost in costs), eps_error=0.002)
    assert len(costs) == 2 and expected - 0.004 <= study.spent < expected * 1.01
    assert run.summary["privacy"]["epsilon"] < study.spent


def ask(by):
    try:
        fedpriv.Study("pay").table(by, epsilon=0.6)
    except fedpriv.FedprivError:
        os._exit(3)


def test_processes_that_ask_at_once_never_overspend():
    study, context = new_study(1), multiprocessing.get_context("fork")
    children = [context.Process(target=ask, args=(by,)) for by in TABLES]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert sorted(child.exitcode for child in children) == [0, 0, 3, 3, 3, 3]
    assert len(list(Path("pay/questions").iterdir())) == 2 and study.spent < 1


@pytest.mark.parametrize("step", ["next_round", "take", "result"])
def test_a_killed_question_is_finished_by_asking_again_and_costs_once(step):
    def doomed():
        setattr(Tables, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        ask(["gender"])

    study, child = new_study(), multiprocessing.get_context("fork").Process(target=doomed)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert study.spent == pytest.approx(0 if step == "next_round" else 0.6)
    assert study.table(["gender"], epsilon=0.6)["estimate"].sum() == pytest.approx(4000, abs=80)
    assert study.spent == pytest.approx(0.6) and len(study.questions) == 1


def test_a_ledger_that_was_edited_deleted_or_rolled_back_stops_the_study():
    study, ledger = new_study(), Path("pay/ledger.json")
    study.table(["gender"], epsilon=1)
    earlier = ledger.read_text()
    study.table(["grade"], epsilon=1)
    newest = ledger.read_text()
    for change in (
        lambda: ledger.write_text(earlier),
        lambda: ledger.write_text(newest.replace('"epsilon": 3', '"epsilon": 9')),
        ledger.unlink,
    ):
        change()
        with pytest.raises(fedpriv.FedprivError, match=r"ledger\.json"):
            study.table(["quit"], epsilon=0.1)


def test_an_answer_that_was_deleted_stays_charged_and_is_charged_again():
    study = new_study()
    study.table(["gender"], epsilon=1)
    shutil.rmtree("pay/questions/1")
    study.table(["gender"], epsilon=1)
    assert len(study.questions) == 2 and study.spent > 1.4


def test_rounds_that_are_asked_again_outside_the_study_are_refused(capsys):
    study = new_study(1)
    run = study.train("quit", epsilon=1, settings=QUICK)
    shutil.rmtree(run.path / "private/region-0")
    for number in range(2, 7):
        (run.path / f"rounds/{number:04d}.safetensors").unlink()
    assert main(["resume", str(run.path)]) == 1
    assert "has lost files" in " ".join(capsys.readouterr().err.split()) and study.spent <= 1


def test_a_table_whose_files_were_deleted_gets_no_new_noise_for_nothing():
    study, folder = new_study(), Path("pay/questions/1")
    first = study.table(["gender"], epsilon=1)
    (folder / "tables.json").unlink()
    assert study.table(["gender"], epsilon=1).equals(first)
    (folder / "tables.json").unlink()
    for name in ("answers", "private"):
        shutil.rmtree(folder / name)
    with pytest.raises(fedpriv.FedprivError, match="has lost files"):
        study.table(["gender"], epsilon=1)


def test_an_entry_pays_for_one_run_only():
    new_study().table(["gender"], epsilon=1)
    with pytest.raises(fedpriv.FedprivError, match="has no entry"):
        StudyLedger(Path("pay")).charge(Path("pay/questions/1"), "another run", 0.01)


def test_questions_that_were_moved_away_from_their_ledger_are_refused():
    study = new_study()
    Path("elsewhere").mkdir()
    Path("pay/questions").symlink_to(Path("elsewhere").resolve())
    with pytest.raises(fedpriv.FedprivError, match="is a link"):
        study.table(["gender"], epsilon=1)


def test_a_dataframes_failed_draft_is_charged_to_the_next_attempt():
    with pytest.raises(fedpriv.FedprivError, match="too few rows"):
        fedpriv.Study.create("pay", staff(10), epsilon=1)
    assert len(fedpriv.Study.create("pay", staff(), epsilon=3)._folder.declared.drafts) == 2


def test_a_models_summary_holds_no_exact_figure_of_the_rows():
    run = new_study().train("quit", epsilon=1, settings=QUICK)
    summary, manifest = run.summary, run._saved.manifest
    assert "noisy counts" in summary["utility"]["note"] and not summary["utility"].get("regions")
    assert summary["dataset"]["fingerprint"] == manifest.fingerprint
    assert summary["dataset"]["rows"] == manifest.rows


def test_attempts_beyond_a_questions_plan_cannot_pass_the_budget():
    new_study(1)
    ledger = StudyLedger(Path("pay"))
    whole = ledger.read().budget.mu
    run = ledger.folder_of(ledger.add(Entry(kind="tables", words="", key="k", planned=whole / 2)))
    ledger.charge(run, "id", 0.9 * whole)
    with pytest.raises(fedpriv.FedprivError, match="or less"):
        ledger.charge(run, "id", 1.01 * whole)
    assert ledger.read().mu == pytest.approx(0.9 * whole)


def test_a_small_first_question_does_not_leave_the_regions_unnamed_for_good():
    study = new_study()
    assert list(study.table(["office"], epsilon=0.005)["office"]) == ["(other)"]
    assert set(OFFICES) < set(study.table(["office"], epsilon=1)["office"])
    study.table(["office", "gender"], epsilon=2)
    assert list(study.questions["question"]).count("The regions' names and sizes") == 2


def test_a_margin_is_kept_when_the_question_also_pays_for_the_regions_names():
    found = new_study().table(["office"], margin=40)
    assert ((found.high - found.low) / 2).max() == pytest.approx(40, rel=0.015)
