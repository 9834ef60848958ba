"""`fedpriv regress` and `Study.regress`: what they cost, store, print and publish."""

import io
import json
import re

import pandas as pd
import pytest
from study.studies import SCHEMA, new_study, staff

import fedpriv
from fedpriv.cli.main import main
from fedpriv.jobs.regression.job import Regression

FORMULA = "salary ~ grade + gender"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_regression_is_paid_for_once_and_its_tests_are_free(capsys):
    study = new_study()
    fit = study.regress(FORMULA, epsilon=2)
    assert abs(fit.params["grade"] - 10_000) < 4 * fit.bse["grade"] < 500
    assert study.spent == pytest.approx(2) and 0 < fit.noise_share["grade"] < 0.6
    assert fedpriv.Study("pay").regress("salary~grade+gender").params.equals(fit.params)
    assert main(["regress", "pay", FORMULA, "--test", "grade = 10000, gender[T.m] = 0"]) == 0
    printed = capsys.readouterr().out
    assert str(fit.summary()) in printed and "2 degrees of freedom" in printed
    assert main(["regress", "pay", FORMULA, "--csv"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="term")
    assert table["coefficient_low"].to_numpy() == pytest.approx(fit.conf_int()[0].to_numpy())
    assert study.spent == pytest.approx(2)
    assert json.loads((study.path / "ledger.json").read_text())["format"] == 2


@pytest.mark.parametrize(
    "words",
    [
        ["salary ~ exec('1')", "--epsilon", "1"],
        ["salary ~ grade.real", "--epsilon", "1"],
        ["salary ~ height", "--epsilon", "1"],
        ["salary ~ grade + I(2 * grade)", "--epsilon", "1"],
        ["salary ~ grade", "--epsilon", "9"],
        ["salary ~ grade", "--epsilon", "nan"],
        ["salary ~ grade", "--epsilon", "1", "--family", "gamma"],
        ["salary ~ grade", "--epsilon", "1", "--test", "height = 0"],
        ["salary ~ grade"],
    ],
    ids=" ".join,
)
def test_a_refused_question_spends_nothing(words, capsys):
    study = new_study(data=staff(300))
    assert main(["regress", "pay", *words]) == 1
    assert study.spent == 0 and capsys.readouterr().err.count("Error:") == 1


def test_a_hopeless_question_is_refused_from_public_sizes_or_else_stopped_early(capsys):
    sizes = dict.fromkeys(["East", "North", "South", "West"], 100)
    declared = new_study(data=staff(400), folder="known", schema=SCHEMA | {"sizes": sizes})
    with pytest.raises(fedpriv.FedprivError, match="about 400 rows") as refusal:
        declared.regress(FORMULA, epsilon=0.05)
    assert declared.spent == 0
    enough = float(re.search(r"ε of about ([\d.]+)", str(refusal.value))[1])
    assert declared.regress(FORMULA, epsilon=enough).bse.notna().all()

    study = new_study(data=staff(400))
    assert main(["regress", "pay", FORMULA, "--epsilon", "0.05", "--preview"]) == 0
    assert "With 200,000 rows" in capsys.readouterr().out and study.spent == 0
    fit = study.regress(FORMULA, epsilon=0.05)
    assert fit.params.isna().all() and "too few rows" in fit.summary()
    assert 0 < study.spent < 0.05 / 4
    study.release("public")


def test_a_linear_model_of_two_answers_is_announced_before_it_is_paid_for(capsys):
    study, words = new_study(), ["regress", "pay", "quit ~ grade", "--epsilon", "1"]
    assert main([*words, "--family", "gaussian", "--preview"]) == main([*words, "--preview"]) == 0
    assert capsys.readouterr().out.count("the model is linear") == 1 and study.spent == 0
    assert main([*words, "--family", "gaussian"]) == 0
    assert all("the model is linear" in each for each in capsys.readouterr())


def test_an_interrupted_regression_goes_on_at_no_further_cost(monkeypatch):
    study, take = new_study(), Regression.take

    def until_the_third(self, finished):
        if finished.number == 3:
            raise KeyboardInterrupt
        take(self, finished)

    monkeypatch.setattr(Regression, "take", until_the_third)
    with pytest.raises(KeyboardInterrupt):
        study.regress(FORMULA, epsilon=1)
    monkeypatch.setattr(Regression, "take", take)
    assert study.regress(FORMULA, epsilon=1).bse.notna().all()
    assert study.spent == pytest.approx(1)


def test_the_release_has_the_table_a_plot_and_sentences_in_which_labels_stay_text(tmp_path):
    label = "=<b>m</b>"
    features = [SCHEMA["features"][0] | {"categories": ["f", label]}, *SCHEMA["features"][1:]]
    data = staff(6000).replace({"gender": {"m": label}})
    data["salary"] *= 1 - 0.1 * (data["gender"] == label)
    study = new_study(5, data, schema=SCHEMA | {"features": features})
    fit = study.regress(
        "log(salary) ~ gender + C(grade) + C(office, Treatment('North'))", epsilon=3
    )
    logistic = study.regress("quit ~ I(grade > 2) * gender", epsilon=2)
    assert logistic.family == "binomial" and logistic.ratios()["odds_ratio"].min() < 0.05
    lower, level, low, high = map(float, re.findall(r"([\d.]+)%", fit.findings[0]))
    assert level == 95
    assert " lower than " in fit.findings[0] and low < lower < high and abs(lower - 10) < 1
    assert "not clearly different" in " ".join(fit.findings[-3:])
    page = (study.release("public") / "index.html").read_text()
    assert "2 regressions" in page and "not what causes what" in page and "<b>m</b>" not in page
    assert page.count("data:image/svg+xml") >= 2 and "Regression 2" in page
    table = pd.read_csv(tmp_path / "public/tables/regression-1.csv", index_col="term")
    assert table["standard_error"].to_dict() == pytest.approx(fit.bse.to_dict())
