"""The binned models on made-up tables with known shapes, and what `explain` makes of them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from support import small_run

import fedpriv
from fedpriv.cli.main import main
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.settings.run import Resources
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.datasets.load import load_table
from fedpriv.jobs.federations import Federation, one_table, train_federations
from fedpriv.jobs.planning import plan_training
from fedpriv.models.binned.bins import binned_column, bins_of
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import SecureStream
from fedpriv.queries.updates import TrainingQuery
from fedpriv.report.effects.shown import Units
from fedpriv.runs.create import create_run
from fedpriv.runs.explain import explanation_of
from fedpriv.runs.lifecycle import complete
from fedpriv.store import truth

GRADES = {"a": -0.8, "b": 0.0, "<b>c": 0.8}
SCHEMA = {
    "format": 1,
    "inferred": False,
    "target": {"column": "left", "classes": ["no", "yes"]},
    "features": [
        {"name": "age", "kind": "number", "min": 18, "max": 70, "whole": True, "missing": True},
        {"name": "bonus", "kind": "number", "min": 0, "max": 1e5, "scale": "log", "missing": False},
        {"name": "grade", "kind": "category", "categories": list(GRADES), "other": False},
        {"name": "noise", "kind": "number", "min": 0, "max": 1, "missing": False},
    ],
}


def age_effect(age):
    return np.where(np.isnan(age), 1.5, 1.2 * np.cos((age - 18) / 52 * 2 * np.pi))


def staff(rows=12_000, interaction=0.0, seed=0):
    random = np.random.default_rng(seed)
    age = np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 71, rows))
    bonus = np.where(random.random(rows) < 0.6, 0, random.lognormal(5, 2, rows).round(2))
    grade = random.choice(list(GRADES), rows)
    odds = age_effect(age) - 1.0 * (bonus > 0) + pd.Series(grade).map(GRADES).to_numpy()
    odds += interaction * np.where((bonus > 0) == (grade == "a"), 1, -1)
    left = np.where(random.logistic(size=rows) < odds, "yes", "no")
    columns = {"age": age, "bonus": bonus, "grade": grade, "noise": random.random(rows)}
    return pd.DataFrame({**columns, "left": left})


def settings_for(**values):
    Path("schema.yaml").write_text(yaml.safe_dump(SCHEMA))
    usual = {"dataset": "table", "dataset.schema": "schema.yaml", "attacks": [], "out": "run"}
    usual |= {"model": "additive", "mechanism": "distributed", "randomness": "seeded"}
    return with_values({}, usual | {key.replace("__", "."): v for key, v in values.items()})


def trained(table, **values):
    settings = settings_for(**values)
    run = create_run(settings, load_table(table, settings.dataset, 0))
    return run, complete(run)


@given(
    st.floats(-1e6, 1e6),
    st.floats(1, 1e9),
    st.booleans(),
    st.booleans(),
    st.sampled_from([16, 64, 256]),
)
def test_bins_keep_order_whole_numbers_and_zero_apart(low, width, log, whole, most):
    block = Block("x", "number", 0, 1, (), round(low), round(low + width) + 1, log, whole)
    column = binned_column(block, most)
    values = np.unique(np.append(np.round(np.linspace(block.low, block.high, 500)), 0))
    values = values[(values >= block.low) & (values <= block.high)]
    bins = bins_of([column], block.scale(values).astype(np.float32)[:, None])[:, 0]
    assert (np.diff(bins) >= 0).all() and bins.max() < column.bins <= most + 3
    if whole and block.high - block.low <= most and abs(low) < 1e3:
        assert len(set(bins)) == len(values) == column.bins
    if column.zero is not None:
        assert values[bins == column.zero].tolist() == [0]


def test_the_counts_in_the_model_are_the_tables_with_the_accounted_noise():
    run, summary = trained(staff(), mechanism__epsilon=1)
    model, rows = model_for(run.recipe.architecture), truth.load_regions(run)
    x = np.concatenate([region.train.x for region in rows])
    exact = np.bincount(bins_of(model.binning.columns, x).ravel())[:-1]
    noise = load_file("run/model.safetensors")["counts"][:-2] * len(x) - exact
    multiplier = summary.privacy.regions["Region 1"].counting_noise_multiplier
    assert noise.std() == pytest.approx(multiplier * (5 * 7 / 6) ** 0.5, rel=0.15)
    counts = slice(model.architecture.trained, None)
    np.testing.assert_array_equal(run.round(1).model[counts], run.round(5).model[counts])


def test_explain_recovers_the_shapes_and_ranks_pure_noise_last(capsys):
    trained(staff(), mechanism__epsilon=1)
    for private in Path("run/private").glob("rows-*"):
        private.unlink()
    found = fedpriv.open_run("run").explain()
    assert found["feature"].unique().tolist() == ["age", "grade", "bonus", "noise"]
    assert found["importance"].min() < 0.1
    by = {name: part.set_index("value") for name, part in found.groupby("feature")}
    assert np.corrcoef(by["age"]["effect"], age_effect(by["age"]["from"]))[0, 1] > 0.95
    assert by["grade"]["effect"][list(GRADES)].is_monotonic_increasing
    some = np.average(by["bonus"]["effect"][1:], weights=by["bonus"]["share"][1:])
    assert by["bonus"]["effect"]["0"] - some == pytest.approx(1, abs=0.5)
    assert main(["explain", "run"]) == 0
    assert "<b>c" in capsys.readouterr().out and Path("run/figures/effects.png").exists()
    assert main(["explain", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["interactions"] < 1e-6


def test_no_effect_has_a_band_and_those_of_an_older_file_are_not_shown(capsys):
    run, _ = trained(staff(3000), mechanism__epsilon=1)
    fresh = fedpriv.open_run("run").explain()
    assert not {"effect_low", "effect_high"} & set(fresh)
    older = run.read_json("explanation.json")
    older["method"] += " The band holds the same training without its noise 19 times in 20."
    for feature in older["features"]:
        feature["margins"] = [[0.123456] * len(feature["labels"])]
        feature["labels"][: len(feature["ranges"])] = ["2.5e-05 to 0.3906"] * len(feature["ranges"])
    run.write_json("explanation.json", older)
    pd.testing.assert_frame_equal(fedpriv.open_run("run").explain(), fresh)
    assert main(["explain", "run", "--json"]) == 0
    assert not re.search(r"0\.123456\b|band|e-05 to", capsys.readouterr().out)


def wages(copies, rows=6000):
    """Women are paid 7% less, and hold the lower of the grades that `copies` columns tell."""
    random = np.random.default_rng(0)
    woman = random.random(rows) < 0.5
    grade = np.clip(random.integers(0, 4, rows) - (woman & (random.random(rows) < 0.7)), 0, 3)
    table = pd.DataFrame({"woman": woman})
    for n in range(copies):
        table[f"grade{n}"] = np.where(
            random.random(rows) < 0.05, random.integers(0, 4, rows), grade
        )
    pay = 0.3 * grade - 0.07 * woman + random.normal(0, 0.1, rows)
    return table.astype(int).map("is {}".format).assign(pay=pay)


def without_noise(table, model):
    """The rows, and their outputs after each round, in standard units."""
    settings = settings_for(
        model=model, mechanism="none", dataset__schema=None, dataset__target="pay"
    )
    data = load_table(table, settings.dataset, 0)
    rows, members = one_table({region.name: region.train for region in data.regions})
    recipe = plan_training(settings, data.schema, {n: len(m) for n, m in members.items()})
    fit = model_for(recipe.architecture)
    job = Federation(recipe, fit.initial_weights(np.random.default_rng(0)), members, (0,))
    return rows, fit, [seen.after for (seen,) in train_federations(rows, [job])]


@pytest.mark.parametrize("copies", [3, 20])
def test_without_noise_the_additive_model_ends_at_least_squares(copies):
    rows, fit, (*_, last) = without_noise(wages(copies), "additive")
    exact = LinearRegression().fit(rows.x.astype(float), fit.task.values(rows.y))
    both = np.tile(rows.x[0], (2, 1))
    both[:, :2] = np.eye(2)
    gap = np.diff(fit.outputs(last, both)[:, 0])
    assert gap == pytest.approx(np.diff(exact.predict(both)), rel=0.015)


@pytest.mark.parametrize("model", ["additive", "wide_deep"])
@pytest.mark.parametrize("classes", [False, True])
def test_without_noise_columns_that_say_the_same_do_not_upset_the_training(model, classes):
    table = wages(24, rows=3000)
    if classes:
        odds = table["pay"] - 0.35 + np.random.default_rng(1).logistic(size=len(table))
        table["pay"] = np.where(odds > 0, "high", "low")
    rows, fit, rounds = without_noise(table, model)
    metric = "log_loss" if classes else "rmse"
    errors = np.array([fit.task.score(metric, o, rows.y) for o in fit.outputs_of(rounds, rows.x)])
    late = errors[len(errors) // 2 :]
    assert late.max() < min(errors[0], 1.05 * errors.min())


def test_the_model_beside_a_noisy_one_is_trained_as_a_run_without_noise_is():
    table = staff(3000)
    _, noisy = trained(table, train__rounds=4, train__learning_rate=30.0, baselines=True)
    _, plain = trained(table, mechanism="none", federation__weighting="size", out="plain")
    curve = noisy.baselines.without_noise.by_round
    assert curve[:-1] == pytest.approx(plain.utility.by_round.accuracy[:-1], abs=0.002)


@pytest.mark.parametrize("zeros", [0.0, 0.7])
def test_the_effects_on_a_small_amount_are_those_on_its_corrected_prediction(zeros):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"grade": random.choice(list(GRADES), 6000)})
    some = random.random(6000) > zeros * (1 - table["grade"].map(GRADES) / 4)
    table["days"] = some * random.lognormal(2 + table["grade"].map(GRADES) / 2, 0.8)
    target = {"column": "days", "min": 0, "max": 400, "scale": "log"}
    schema = SCHEMA | {"target": target, "features": SCHEMA["features"][2:3]}
    Path("days.yaml").write_text(yaml.safe_dump(schema))
    run, _ = trained(table, dataset__schema="days.yaml", mechanism__epsilon=8, randomness="seeded")
    found = explanation_of(run)
    low, _, high = map(Units.of(found).size, found.features[0].effects[0][:3])
    predicted = fedpriv.open_run("run").predict(pd.DataFrame({"grade": ["a", "<b>c"]}))
    assert high - low == pytest.approx(np.diff(predicted["prediction"])[0], rel=0.01)


def test_the_hidden_layer_learns_an_interaction_and_explain_owns_up_to_it():
    table, found = staff(interaction=1.5), {}
    for model in ("additive", "wide_deep"):
        _, summary = trained(table, model=model, mechanism__epsilon=4, out=model)
        found[model] = summary.utility.auc
    assert found["wide_deep"] > found["additive"] + 0.03
    assert main(["explain", "wide_deep"]) == 0
    assert json.loads(Path("wide_deep/explanation.json").read_text())["interactions"] > 0.2


@pytest.mark.quick_cases(0, 3, 4, 7)
@pytest.mark.parametrize("model", ["additive", "wide_deep"])
@pytest.mark.parametrize(
    "values",
    [
        {"mechanism": "none"},
        {
            "mechanism": "dp_sgd",
            "mechanism__epsilon": 4,
            "aggregation": "secure",
            "train__rounds": 8,
        },
        {"mechanism": "dp_sgd", "mechanism__epsilon": 4, "train__batch_size": 64},
        {"mechanism__epsilon": 4, "federation__fraction": 0.5},
    ],
    ids=["none", "dp_sgd", "local steps", "in turns"],
)
def test_many_classes_are_learnt_under_every_mechanism(model, values):
    table = staff(5000)
    table["left"] = pd.cut(table["age"], 5).cat.codes.map("class {}".format)
    _, summary = trained(table, model=model, dataset__schema=None, dataset__target="left", **values)
    assert summary.utility.accuracy > 0.7 and summary.utility.majority_accuracy < 0.25


def test_the_exported_tables_predict_without_fedpriv():
    table = staff(3000)
    run, _ = trained(table, model="wide_deep", mechanism__epsilon=4)
    state, rows = load_file("run/model.safetensors"), truth.load_regions(run)[0].test
    bins = bins_of(run.recipe.architecture.binning.columns, rows.x)
    logits = (
        state["wide"][bins].sum(1) + np.maximum(state["deep"][bins].sum(1), 0) @ state["head"].T
    )
    found = fedpriv.open_run("run").predict(table.iloc[rows.source])["probability_yes"]
    np.testing.assert_allclose(1 / (1 + np.exp(logits[:, 0] - logits[:, 1])), found, atol=0.06)
    np.testing.assert_array_equal(logits.argmax(axis=1), found > 0.5)
    assert roc_auc_score(rows.y, found) > 0.7


def test_auto_goes_by_public_sizes_alone():
    schema = load_table(staff(200), settings_for().dataset, 0).schema

    def chosen(rows, epsilon):
        settings = settings_for(model="auto", mechanism__epsilon=epsilon)
        return plan_training(settings, schema, dict.fromkeys("abcdefg", rows)).architecture

    assert [chosen(*case).kind for case in [(300, 1), (9000, 1), (9000, 0.05)]] == [
        "additive",
        "wide_deep",
        "additive",
    ]
    assert chosen(300, 0.1).binning.bins < chosen(9000, 1).binning.bins
    assert len(chosen(300, 1).binning.columns) == len(Encoding(schema).blocks)


def test_a_dense_network_is_explained_too():
    small_run("run")
    found = fedpriv.open_run("run").explain()
    assert found["effect"].abs().max() > 0 and "effect_low" not in found


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("model", ["additive", "wide_deep"])
def test_the_attacks_on_updates_find_members_without_noise_and_pass_their_controls(model):
    attacks = "attacks=[update_cosine,update_regression]"
    words = (f"model={model}", "model.hidden=null", "mechanism=none", "train.rounds=12", attacks)
    found = small_run("run", *words, "baselines=false")[1]["attacks"]
    assert found["update_regression"]["auc"] > 0.9 and found["update_cosine"]["auc"] > 0.53
    for name in ("update_cosine", "update_regression"):
        controls = found[name]["controls"]
        assert controls["known_leak"]["found"] and abs(controls["shuffled"]["auc"] - 0.5) < 0.06


def planned(table, schema, **values):
    """The recipe of `wide_deep` under shared noise, all training rows, and each region's."""
    settings = settings_for(model="wide_deep", mechanism__epsilon=1, **values)
    Path("schema.yaml").write_text(yaml.safe_dump(schema))
    data = load_table(table, settings.dataset, 0)
    rows, members = one_table({region.name: region.train for region in data.regions})
    recipe = plan_training(settings, data.schema, {name: len(own) for name, own in members.items()})
    return recipe, rows, members


def trained_weights(recipe, rows, members):
    start = model_for(recipe.architecture).initial_weights(np.random.default_rng(0))
    *_, (last,) = train_federations(rows, [Federation(recipe, start, members, (0,))])
    return last.after


@pytest.mark.parametrize("classes", [["no", "yes"], ["no", "yes", "moved"]])
def test_a_share_in_contrasts_gives_the_whole_gradient_back(classes):
    table = staff(900)
    table.loc[table["noise"] < 0.2, "left"] = classes[-1]
    schema = SCHEMA | {"target": {"column": "left", "classes": classes}}
    recipe, rows, members = planned(table, schema, train__rounds=3)
    architecture, plan = recipe.architecture, recipe.regions[0].replace(noise_multiplier=0.0)
    query = TrainingQuery(architecture=architecture, plan=plan)
    weights = trained_weights(recipe, rows, members)
    share = query.answer(weights, rows, SecureStream(), Resources())
    assert len(share) == query.size == architecture.trained - architecture.binning.bins - 1
    exact = model_for(architecture).clipped_gradient_sum(weights, rows, plan.clip_norm)
    found = query.mean_of_shares(share, 1)[: architecture.trained] / -plan.learning_rate
    assert found == pytest.approx(exact, abs=1e-3) and np.abs(exact).max() > 1
    assert np.linalg.norm(share) * query.mechanism.grid_step == pytest.approx(np.linalg.norm(exact))


def test_the_hidden_layer_has_inputs_for_a_categorys_commonest_values_wherever_they_stand():
    random, codes = np.random.default_rng(1), [f"c{number}" for number in range(500)]
    table = staff(8000)
    common = random.random(len(table)) < 0.8
    table["code"] = np.where(common, *(random.choice(c, len(table)) for c in (codes[-2:], codes)))
    # Neither column says anything by itself.
    table["left"] = np.where((table["code"] == "c499") == (table["noise"] > 0.5), "yes", "no")
    code = {"name": "code", "kind": "category", "categories": codes, "other": False}
    code["missing"] = False
    recipe, rows, members = planned(table, SCHEMA | {"features": [*SCHEMA["features"], code]})
    column, model = recipe.architecture.binning.columns[-1], model_for(recipe.architecture)
    assert (column.bins, column.smooth_terms) == (500, 12)
    weights = trained_weights(recipe, rows, members)
    assert roc_auc_score(rows.y, np.diff(model.outputs(weights, rows.x))[:, 0]) > 0.95
    lines = model.lookup(weights)
    assert len(np.unique(lines.deep[-501:-1], axis=0)) == 12
    assert len(np.unique(lines.wide[-501:-1], axis=0)) == 500
