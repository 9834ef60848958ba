"""Amounts, true probabilities, rare events, weights and groups, scored by scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deploy.federations import BUDGET, SCHEMA, LoopbackFederation
from deploy.test_deploy_shared_noise import SHARING, submit
from safetensors.numpy import load_file
from sklearn import metrics
from support import small_run, unpack_stored

import fedpriv
from fedpriv.cli.main import main
from fedpriv.core.settings.overrides import with_values
from fedpriv.datasets.load import load_table
from fedpriv.deploy.kits import roster
from fedpriv.models.tasks.calibration import Calibration
from fedpriv.report.disclosure import shareable
from fedpriv.report.run import usefulness
from fedpriv.runs.create import create_run
from fedpriv.runs.estimates import noisy_utility
from fedpriv.runs.lifecycle import complete, finish
from fedpriv.runs.scores import stored_scores

AUTO = {"mechanism": "distributed", "model": "auto"}
DENSE = {"model.hidden": [16], "train.rounds": 8}


def people(rows=20_000, seed=0, base=-0.7):
    random = np.random.default_rng(seed)
    age, grade = random.integers(18, 70, rows), random.integers(1, 9, rows)
    team = random.choice(["a", "b", "<i>small"], rows, p=[0.5, 0.45, 0.05])
    odds = base - (age - 44) / 18 + (grade - 4.5) / 4
    pay = np.exp(9.5 + 0.18 * grade + 0.01 * age + random.normal(0, 0.15, rows)).round()
    quit = np.where(random.logistic(size=rows) < odds, "yes", "no")
    return pd.DataFrame({"age": age, "grade": grade, "team": team, "pay": pay, "quit": quit})


def trained(table, target="quit", declared=False, **values):
    usual = {"dataset": "table", "dataset.target": target, "trainer": "fused", "attacks": []}
    usual |= {"mechanism.epsilon": 1, "randomness": "seeded", "out": "run"}
    settings = with_values({}, usual | values)
    data = load_table(table, settings.dataset, 0)
    if declared:  # only then is an ε stated
        data = load_table(table, settings.dataset, 0, schema=data.schema.replace(inferred=False))
    run = create_run(settings, data)
    return fedpriv.Run(run), complete(run)


def uncalibrate(run):
    plain = stored_scores(run._saved).replace(calibration=Calibration())
    run._saved.write_json("scores.json", plain.to_dict())


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize("values", [AUTO, DENSE, {**DENSE, "trainer": "opacus", "train.rounds": 3}])
def test_an_amount_is_predicted_in_its_own_units(values):
    (run, summary), new = trained(people(), "pay", **values), people(4000, 1)
    found = run.predict(new)
    assert list(found) == ["prediction"] and summary.utility.metric == "r2"
    assert metrics.r2_score(new["pay"], found["prediction"]) > (0.83 if values is AUTO else 0.7)
    rmse = metrics.root_mean_squared_error(new["pay"], found["prediction"])
    assert summary.utility.rmse == pytest.approx(rmse, rel=0.06)
    noisy = noisy_utility(run._saved, stored_scores(run._saved))
    assert noisy.r2 == pytest.approx(summary.utility.r2, abs=noisy.margins["r2"])
    assert noisy.margins["r2"] < 0.15


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("model", ["dense", "wide_deep"])
def test_attacks_baselines_and_the_report_follow_an_amount(model, capsys):
    people(1500).to_csv("people.csv", index=False)
    words = ["dataset=table", "dataset.path=people.csv", "dataset.target=pay", "mechanism=none"]
    words += [f"model={model}", "train.rounds=6", "trainer=fused", "dataset.groups=[team]"]
    attacks = "attacks=[loss,gap,shadow,rmia,update_cosine,update_regression,attribute]"
    assert main(["run", *words, attacks, "membership.shadows=4", "out=run"]) == 0
    found = fedpriv.open_run("run").summary
    assert {name for name, one in found["attacks"].items() if "skipped" in one} == {"gap"}
    assert found["attacks"]["update_regression"]["auc"] > 0.6
    assert found["baselines"]["by_metric"]["overall"]["pooled"] > 0.8
    assert (
        "R²" in capsys.readouterr().out
        and "R² over the rounds" in Path("run/report.html").read_text()
    )
    assert main(["predict", "run", "people.csv"]) == 0
    assert 1e4 < float(capsys.readouterr().out.split()[1]) < 1e6


@pytest.mark.usefixtures("undrawn")
def test_a_sweep_over_an_amount_is_judged_by_its_metric_in_the_right_direction(capsys):
    people(3000).to_csv("people.csv", index=False)
    words = ["dataset=table", "dataset.path=people.csv", "dataset.target=pay", "metric=mae"]
    words += ["model=additive", "mechanism=distributed", "attacks=[]", "train.rounds=10"]
    words += ["randomness=seeded"]
    assert main(["run", "-m", *words, "mechanism.epsilon=0.05,4", "out=sweep"]) == 0
    assert "Mean absolute" in Path("sweep/report.html").read_text()
    for more, metric in (([], "mae"), (["--metric", "r2"], "r2")):
        capsys.readouterr()
        assert main(["select", "sweep", "--epsilon", "5", "--json", *more]) == 0
        chosen = json.loads(capsys.readouterr().out)["selected"]
        assert (chosen["jobs"], chosen["metric"]) == ([1], metric)
    assert main(["select", "sweep", "--epsilon", "5", "--metric", "auc"]) == 1


@pytest.mark.parametrize("values", [AUTO, {"train.rounds": 15}])
def test_probabilities_come_true_within_the_same_epsilon(values):
    (run, summary), new = trained(people(), declared=True, **values), people(40_000, 1)
    found, true = run.predict(new)["probability_yes"], new["quit"] == "yes"
    tenths = pd.qcut(found, 10, duplicates="drop")
    assert (found - true).groupby(tenths).mean().abs().mean() < 0.025
    assert 0.995 < summary.privacy.epsilon <= 1
    assert all(0 < each.epsilon_scoring < each.epsilon for each in summary.privacy.regions.values())
    uncalibrate(run)
    raw = run.predict(new)["probability_yes"]
    assert metrics.roc_auc_score(true, raw) == pytest.approx(
        metrics.roc_auc_score(true, found), abs=1e-4
    )
    assert values is AUTO or (raw - true).groupby(tenths).mean().abs().mean() > 0.06


def test_many_classes_get_one_temperature():
    table = people()
    table.loc[(table["quit"] == "yes") & (table["grade"] > 4), "quit"] = "retired"
    run, summary = trained(table, **{"train.rounds": 15})

    def gap():
        found = run.predict(table)
        return found.iloc[:, 1:].max(axis=1).mean() - (found["prediction"] == table["quit"]).mean()

    calibrated = gap()
    uncalibrate(run)
    assert abs(calibrated) < min(0.04, abs(gap()) / 2) and summary.utility.threshold is None


def test_a_rare_class_keeps_its_share_and_gets_the_threshold_that_was_asked_for(capsys):
    run, summary = trained(people(60_000, base=-4), **AUTO, **{"threshold.recall": 0.7})
    new = people(60_000, 1, -4)
    found, true = run.predict(new), new["quit"] == "yes"
    assert summary.utility.metric == "average_precision" and true.mean() < 0.04
    assert found["probability_yes"].mean() == pytest.approx(true.mean(), rel=0.15)
    assert metrics.recall_score(true, found["prediction"] == "yes") == pytest.approx(0.7, abs=0.05)
    called = run.predict(new, {"precision": 0.08})["prediction"] == "yes"
    assert metrics.precision_score(true, called) == pytest.approx(0.08, abs=0.02)
    by_cost = run.predict(new, {"cost": 19})["prediction"] == "yes"
    assert by_cost.equals(found["probability_yes"] > 0.05)
    new[:500].to_csv("new.csv", index=False)
    capsys.readouterr()
    assert main(["predict", "run", "new.csv", "threshold.probability=0.05"]) == 0
    assert capsys.readouterr().out.count("\nyes,") == by_cost[:500].sum()


def test_class_weights_move_the_training_and_calibration_moves_the_probabilities_back():
    run, _ = trained(people(), **AUTO, **{"train.class_weights": [1, 4]})
    new = people(10_000, 1)
    share = (new["quit"] == "yes").mean()
    assert run.predict(new)["probability_yes"].mean() == pytest.approx(share, abs=0.02)
    uncalibrate(run)
    assert run.predict(new)["probability_yes"].mean() > share + 0.2


@pytest.mark.parametrize(
    "values", [AUTO, {**DENSE, "mechanism": "none", "mechanism.epsilon": None}]
)
def test_weights_remove_a_planted_sampling_bias(values):
    table, new = people(40_000), people(10_000, 1)
    leaves, share = table["quit"] == "yes", (new["quit"] == "yes").mean()
    sample = table[leaves | (table.index % 3 == 0)].assign(
        w=np.where(leaves, 1.0, 3.0)[leaves | (table.index % 3 == 0)]
    )
    biased, _ = trained(sample.drop(columns="w"), **values, out="biased")
    run, summary = trained(sample, **values, **{"dataset.weight": "w", "dataset.weight_cap": 3})
    assert biased.predict(new)["probability_yes"].mean() > share + 0.15
    assert run.predict(new)["probability_yes"].mean() == pytest.approx(share, abs=0.025)
    assert summary.utility.majority_accuracy == pytest.approx(1 - share, abs=0.025)


@pytest.mark.usefixtures("undrawn")
def test_a_planted_harm_to_a_small_group_shows_though_the_group_is_no_feature(capsys):
    table = people(12_000)
    small = table["team"] == "<i>small"
    table.loc[small, "age"] = table.loc[small, "age"] // 3 + 12  # they look likely to quit
    table.to_csv("people.csv", index=False)
    words = ["dataset=table", "dataset.path=people.csv", "dataset.target=quit", "attacks=[]"]
    words += ["dataset.drop=[team,pay]", "dataset.groups=[team,age]", "baselines=true", "out=run"]
    # At ε = 1, the group's held-out rows would not always stand out from the scores' noise.
    words += ["mechanism=distributed", "mechanism.epsilon=3", "model=auto"]
    assert main(["run", *words]) == 0
    run = fedpriv.open_run("run")
    assert "in team “<i>small”" in " ".join(capsys.readouterr().out.split())
    page = Path("run/report.html").read_text()
    assert "False alarms hit" in page and "<i>small" not in page and "Cost of the noise" in page
    exact = run.summary["utility"]["groups"]["team"]["<i>small"]["false_alarms"]
    noisy = noisy_utility(run._saved, stored_scores(run._saved)).groups["team"]["<i>small"]
    assert exact[1] > 2 * run.summary["utility"]["everyone"]["false_alarms"][0]
    assert noisy.false_alarms.low < exact[0] < noisy.false_alarms.high


def test_a_tiny_groups_figures_are_hidden():
    table = people(3000)
    table.loc[table.index[:25], "team"] = "tiny"
    run, summary = trained(table, **AUTO, **{"dataset.groups": ["team"]})
    assert summary.utility.groups["team"]["tiny"].score
    shown = shareable(run._saved, summary).utility.groups["team"]["tiny"]
    assert (shown.score, shown.misses, shown.false_alarms) == (None, None, None)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("opposed", "verdict"), [(True, "does not pay"), (False, "pays")])
def test_the_verdict_says_whether_federating_pays(opposed, verdict):
    table = people(6000).drop(columns="pay")
    table["office"] = table.index % (4 if opposed else 150)
    if opposed:
        table.loc[table["office"] < 2, "age"] = 88 - table["age"]
    values = {"dataset.region": "office", "baselines": True, "mechanism.epsilon": 8}
    _, summary = trained(table, **{**AUTO, "train.rounds": 12 if opposed else 5}, **values)
    (said,) = usefulness.remarks(summary)
    assert said.startswith(f"Federating {verdict}:")
    assert not opposed or "Alone is clearly better in 0 and 1" in said


@pytest.mark.usefixtures("undrawn")
def test_with_no_test_share_every_row_is_trained_on_and_the_run_says_what_it_lacks(capsys):
    words = ["dataset.rows=700", "train.rounds=2", "trainer=fused", "dataset.test_share=0"]
    assert main(["run", *words, "inversion.updates=1", "inversion.iterations=5", "out=run"]) == 0
    said, found = " ".join(capsys.readouterr().out.split()), fedpriv.open_run("run").summary
    assert sum(each["train"] for each in found["dataset"]["regions"].values()) == 700
    assert "cannot be measured" in said and found["utility"]["accuracy"] is None
    assert "skipped" in found["attacks"]["lira"] and Path("run/report.html").exists()


@pytest.mark.parametrize(
    ("change", "values", "message"),
    [
        ({"w": -1.0}, {"dataset.weight": "w"}, "A weight cannot be negative"),
        (
            {"pay": 5.0},
            {"dataset.target": "pay", "dataset.task": "regression"},
            "same in every row",
        ),
        ({}, {"dataset.task": "regression"}, "should hold numbers"),
        ({}, {"metric": "r2"}, "does not fit quit, which holds classes"),
        ({}, {"dataset.target": "pay", "metric": "auc"}, "Use one of: r2, rmse, mae"),
        ({}, {"dataset.target": "pay", "threshold.cost": 2}, "holds amounts"),
        ({}, {"threshold.cost": 2, "threshold.recall": 0.5}, "Give one"),
        ({}, {"threshold.recall": 0.5, "dataset.test_share": 0}, "needs held-out rows"),
        ({}, {"train.class_weights": [1, 2, 3]}, "has 2 classes"),
        ({}, {"train.class_weights": [1, -2]}, "greater than 0"),
        ({}, {"dataset.groups": ["nothing"]}, "nothing"),
        ({}, {"dataset.weight_cap": 2}, "needs weights"),
    ],
)
def test_a_mistake_gets_a_clear_message_before_any_training(change, values, message):
    with pytest.raises(fedpriv.FedprivError, match=message):
        trained(people(300).assign(**change), **values)
    assert not Path("run").exists()


def test_a_schema_with_new_keys_is_drafted_at_format_2_and_reads_back():
    people(600).assign(w=2).to_csv("people.csv", index=False)
    words = ["dataset.target=pay", "dataset.task=regression", "dataset.weight=w"]
    assert (
        main(["inspect", "people.csv", *words, "dataset.groups=[team]", "--schema", "s.yaml"]) == 0
    )
    assert "format: 2" in Path("s.yaml").read_text()
    words = ("dataset=table", "dataset.path=people.csv", "dataset.schema=s.yaml")
    run, summary = small_run("run", *words)
    assert run.manifest.table_schema.weight.max == 2 and summary["utility"]["groups"]["team"]


def test_a_finished_run_of_the_first_release_is_not_scored_again():
    unpack_stored("format-1")
    (folder,) = (path.parent for path in Path().glob("*/run.json"))
    before = load_file(folder / "model.safetensors")
    assert main(["resume", str(folder)]) == 0
    np.testing.assert_equal(load_file(folder / "model.safetensors"), before)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("shared", [False, True])
def test_a_deployment_predicts_an_amount_and_scores_its_groups_from_charged_counts(
    shared, tmp_path, monkeypatch
):
    amounts = SCHEMA.replace(
        '{column: left, classes: ["no", "yes"]}', "{column: pay, min: 0, max: 100}"
    )
    amounts = amounts.replace(
        "pay, kind: number, min: 0, max: 100,", "left, kind: category, categories: [no, yes],"
    )
    groups = "groups: [{name: grade, kind: category, categories: [a, b, c]}]\n"
    monkeypatch.setattr("deploy.federations.SCHEMA", amounts + groups)
    policy = (SHARING if shared else BUDGET).replace(epsilon=100.0)
    federation = LoopbackFederation.create(tmp_path, 4, policy)
    roster.pin_all(federation.regions)
    mechanism = "mechanism=distributed" if shared else "mechanism=dp_sgd"
    words = ("model=additive", "train.rounds=12", "mechanism.epsilon=40")
    utility = finish(run := submit(federation, mechanism, *words)).utility
    assert abs(utility.r2 - 0.68) < 0.12 + 2 * utility.margins["r2"]
    assert all(utility.groups["grade"][g].score.low < 22 for g in "abc")
    first, second = (each.purpose for each in federation.regions["East"].ledger().spends()[-2:])
    assert (first.kind, second.kind) == ("calibration", "accuracy")
    assert run.log().last(second.round).queries["East"].groups == (5,)
    assert first.release.summed == second.release.summed == (4 if shared else None)
