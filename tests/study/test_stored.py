"""Studies whose ledgers have format 1 and 2, as a user would have kept them."""

import shutil
from pathlib import Path

import pytest
from study.studies import staff

import fedpriv


@pytest.mark.usefixtures("undrawn")
def test_it_repeats_its_answers_gives_new_ones_and_is_released():
    shutil.unpack_archive(Path(__file__).parent / "stored/study-1.tar.xz", ".", filter="data")
    study = fedpriv.Study("pay")
    assert study.table(["office", "gender"], epsilon=2)["estimate"][0] == pytest.approx(144.874557)
    medians = study.table(["gender"], median="salary", epsilon=1)
    assert medians["estimate"][0] == pytest.approx(47670.856245)
    run = study.train("quit", epsilon=1, settings={"model": "additive", "train.rounds": 2})
    assert run.path.name == "4" and study.spent == pytest.approx(2.576289)
    counts = study.table(["quit"], epsilon=2)["estimate"][:2]
    assert list(counts) == pytest.approx(staff(1200).groupby("quit").size(), abs=12)
    assert len(list(study.release("public").glob("tables/table-*.csv"))) == 3


@pytest.mark.usefixtures("undrawn")
def test_a_regression_synthetic_rows_and_a_check_are_repeated_for_nothing():
    shutil.unpack_archive(Path(__file__).parent / "stored/study-2.tar.xz", ".", filter="data")
    study = fedpriv.Study("pay")
    fit = study.regress("log(salary) ~ gender + grade", epsilon=3)
    assert (fit.params["grade"], fit.bse["grade"]) == pytest.approx((0.2329125937, 0.00229208793))
    rows = study.synthesize(epsilon=1, columns=["gender", "grade", "quit"])
    assert len(rows) == 1203 and (rows["quit"] == "yes").sum() == pytest.approx(554, abs=30)
    assert study.check(epsilon=1).empty and study.spent == pytest.approx(3.448723)
    assert (study.release("public") / "tables/regression-1.csv").exists()
