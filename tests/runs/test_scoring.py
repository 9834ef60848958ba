"""The noisy tables of held-out rows: asked once, never forgotten, and of no harm when few."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deploy import federations
from deploy.federations import LoopbackFederation
from scipy.special import expit
from support import scorings

import fedpriv
from fedpriv.app import engines
from fedpriv.cli.main import main
from fedpriv.core import files
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.settings.run import Resources
from fedpriv.datasets.load import load_table
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.scoring import Scoring, Table
from fedpriv.models.tasks.classification import Classification
from fedpriv.privacy.randomness import SeededStream
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries.scores import CalibrationQuery
from fedpriv.queries.updates import TrainingQuery
from fedpriv.runs.create import create_run
from fedpriv.runs.estimates import noisy_utility
from fedpriv.runs.lifecycle import complete, finish
from fedpriv.runs.release.facts import facts_of
from fedpriv.runs.scores import final_weights, score_simulation, stored_scores
from fedpriv.store import truth
from fedpriv.store.rounds import SavedRound
from fedpriv.store.run import SavedRun

NAMES = list("abcdef")
FEATURES = [{"name": name, "kind": "number", "min": -4, "max": 4} for name in NAMES]
SCHEMA = {"inferred": False, "target": {"column": "y", "classes": ["0", "1"]}, "features": FEATURES}
SECURE = {"randomness": "secure", "train.rounds": 2, "threshold.recall": 0.8}


def sample(rows, seed=0, base=0.0):
    """Return a table, and each row's true chance."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 6)).round(2)
    chance = expit(base + x @ [1.2, -0.8, 0.6, 0.4, 0.2, 0])
    return pd.DataFrame(x, columns=NAMES).assign(y=1 * (random.random(rows) < chance)), chance


def trained(table, schema=SCHEMA, out="run", **values):
    """Return a run that was stopped right after its last round."""
    usual = {"dataset": "table", "trainer": "fused", "attacks": [], "baselines": False, "out": out}
    usual |= {"mechanism": "distributed", "model": "additive", "mechanism.epsilon": 1}
    settings = with_values({}, usual | {"dataset.regions": 3, "randomness": "seeded"} | values)
    run = create_run(
        settings, load_table(table, settings.dataset, 0, schema=Schema.from_dict(schema))
    )
    engines.train(run)
    return run


def refusals(capsys, *more):
    """Return what each command that uses the model says, if all of them refuse."""
    sample(5)[0].to_csv("new.csv", index=False)
    said = []
    for words in ("predict run new.csv", "export run model.onnx", *more):
        capsys.readouterr()
        assert main(words.split()) == 1
        said.append(" ".join(capsys.readouterr().err.split()))
    return said


def test_deleted_scores_are_missed_and_come_back_as_they_were(capsys):
    run = trained(sample(900)[0], **SECURE)
    before, scores = finish(run), Path("run/scores.json").read_bytes()
    Path("run/scores.json").unlink()
    assert all("fedpriv resume" in each for each in refusals(capsys))
    after = complete(run)
    assert Path("run/scores.json").read_bytes() == scores
    assert (after.privacy, after.utility) == (before.privacy, before.utility)


@pytest.mark.parametrize("randomness", ["secure", "seeded"])
def test_scores_that_are_gone_altogether_are_charged_again_unless_they_repeat(randomness, capsys):
    run = trained(sample(900)[0], **SECURE | {"randomness": randomness})
    before, scores = finish(run), stored_scores(run)
    Path("run/scores.json").unlink()
    shutil.rmtree("run/answers")
    refusals(capsys, "release run out")
    after, repeats = complete(run), randomness == "seeded"
    assert (stored_scores(run) == scores) == repeats
    assert len(scorings(run)) == (2 if repeats else 4)
    assert after.privacy == before.privacy if repeats else after.privacy.epsilon > 1.2
    assert after.utility.threshold == stored_scores(run).threshold


def test_a_run_that_is_killed_at_any_write_after_its_last_round_ends_whole(monkeypatch, capsys):
    trained(sample(900)[0], out="trained", **SECURE)
    write, allowed = files.write_atomically, []

    def dying(*arguments, **how):
        if allowed and not allowed.pop():
            raise KeyboardInterrupt
        write(*arguments, **how)

    monkeypatch.setattr(files, "write_atomically", dying)
    monkeypatch.setattr("fedpriv.runs.release.facts.explanation_of", lambda run: None)
    for writes in range(30):
        shutil.rmtree("run", ignore_errors=True)
        run, allowed[:] = (
            SavedRun.open(shutil.copytree("trained", "run")),
            [False] + [True] * writes,
        )
        try:
            finish(run)
            break
        except KeyboardInterrupt:
            seen = [Table.of(each) for each in run.saved_rounds("answers", run.log())]
        if Path("run/model.safetensors").exists():
            assert facts_of(run).model["predictor"].threshold == stored_scores(run).threshold
        else:
            assert main(["release", "run", "out"]) == 1
            assert "fedpriv resume" in " ".join(capsys.readouterr().err.split())
        summary, scores = complete(run), stored_scores(run)
        assert summary.privacy.epsilon <= 1 and len(scorings(run)) == 2 and scores.outcomes
        assert summary.utility.threshold == scores.threshold != 0.5
        assert seen == [scores.bands, scores.outcomes][: len(seen)]
    assert 5 < writes < 29


@pytest.mark.drill
def test_a_deployment_that_is_stopped_between_its_tables_asks_for_each_once(tmp_path, monkeypatch):
    federation, take = LoopbackFederation.create(tmp_path), Scoring.take

    def stopping(job, finished):
        if not isinstance(finished.queries["East"], CalibrationQuery):
            raise RuntimeError("stopped")
        take(job, finished)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(Scoring, "take", stopping)
        federation.submit("run", "mechanism.epsilon=1")
    run = SavedRun.open("run")
    with pytest.raises(fedpriv.FedprivError, match="--resume"):
        finish(run)
    federation.resume(run)
    assert finish(run).privacy.epsilon <= 1 and len(scorings(run)) == 2


@pytest.mark.parametrize("model", ["additive", "dense"])
@pytest.mark.parametrize("target", [SCHEMA["target"], {"column": "y", "min": 0, "max": 1}])
def test_what_is_asked_does_not_depend_on_the_held_out_rows(model, target):
    schema = SCHEMA | {"target": target, "groups": FEATURES[:1]}
    whole = trained(sample(900)[0], schema, "whole", model=model, **{"train.rounds": 2})
    run = SavedRun.open(shutil.copytree("whole", "run"))
    score_simulation(whole)
    for name in run.recipe.names[1:]:
        region = truth.load_region(run, name)
        truth.save_region(run, replace(region, test=region.test.take(slice(0))))
    finish(run)
    ours, theirs = stored_scores(run), stored_scores(whole)
    assert scorings(run) == scorings(whole) and noisy_utility(run, ours).scored_by
    assert len(ours.bands.counts) == len(theirs.bands.counts)
    assert (ours.bands.noise, ours.bands.regions) == (theirs.bands.noise, theirs.bands.regions)


def gap(run, table, chance):
    found = fedpriv.Run(run).predict(table)["probability_1"]
    return (found - chance).groupby(pd.qcut(found.rank(method="first"), 10)).mean().abs().mean()


@pytest.mark.drill
@pytest.mark.parametrize(("model", "rows"), [("additive", 6000), ("dense", 12_000)])
def test_few_held_out_rows_leave_the_probabilities_true(model, rows):
    values = {"dataset.test_share": 0.1, "model": model}
    values |= {"mechanism": "dp_sgd", "train.rounds": 20} if model == "dense" else {}
    for seed in range(5 if model == "additive" else 2):
        run = trained(sample(rows, seed)[0], out=f"run{seed}", seed=seed, **values)
        score_simulation(run)
        assert gap(run, *sample(3000, 99)) < 0.035


def weighted(rows, seed):
    """Return a survey that took the rare class too often, with weights that mostly are small."""
    table, random = sample(rows, seed, -1)[0], np.random.default_rng(seed + 50)
    weights = np.exp(random.normal(size=rows)) * np.where(table["y"], 1, 4)
    return table.assign(w=weights.clip(max=200))


@pytest.mark.drill
def test_a_weighted_model_is_right_on_average_under_a_high_cap():
    schema = SCHEMA | {"weight": {"column": "w", "max": 200}}
    for seed in range(3):
        table = weighted(20_000, seed)
        run = trained(table, schema, f"run{seed}", seed=seed, **{"dataset.test_share": 0.1})
        score_simulation(run)
        found = fedpriv.Run(run).predict(table)["probability_1"]
        assert abs(np.average(found - table["y"], weights=table["w"])) < 0.02
    assert finish(run).utility.weighted_by == "w"
    assert "weight in w" in noisy_utility(run, stored_scores(run)).note


@pytest.mark.drill
def test_a_weighted_network_under_dp_sgd_is_right_on_average():
    """With weak features all rows share a band or two, which do not tell the mean prediction."""
    schema, missed = SCHEMA | {"weight": {"column": "w", "max": 20}}, []
    values = {"model": "dense", "mechanism": "dp_sgd", "dataset.regions": 7}
    for seed in range(10):
        table = weighted(20_000, seed)
        table[NAMES[:3]] = 0.0
        run = trained(table, schema, f"run{seed}", seed=seed, **values)
        score_simulation(run)
        found = fedpriv.Run(run).predict(table)["probability_1"]
        missed.append(np.average(found - table["y"], weights=table["w"].clip(upper=20)))
    assert np.sqrt(np.mean(np.square(missed))) < 0.035


@pytest.mark.parametrize("slope", [1e-9, 0.4, 1.0])
def test_the_sum_of_residuals_is_true_and_no_row_adds_more_than_one(slope):
    random, task = np.random.default_rng(0), Classification(2)
    outputs, y = random.normal(0, 5, (200, 2)).astype(np.float32), random.integers(2, size=200)
    weights = random.uniform(0, 0.8, 200).astype(np.float32)
    table = task.score_bin_table_with_residual(outputs, y, weights, 8, slope)
    asked = CalibrationQuery(
        architecture=Architecture(inputs=1, hidden=(), classes=2),
        noise=GaussianNoise(noise_multiplier=7.0),
        score_bins=8,
        residual_slope=slope,
    )
    found = Table.of(SavedRound(1, weights={"East": 1}, mean=table, queries={"East": asked}))
    residuals = y - expit(slope * (outputs[:, 1] - outputs[:, 0]))
    assert found.residual.total == pytest.approx(weights @ residuals, abs=0.01)
    assert found.counts == pytest.approx(task.score_bin_table(outputs, y, weights, 8), abs=0.01)
    assert (found.residual.noise, found.noise) == pytest.approx((7, 10))

    outputs[:4, 1] = np.nan, np.inf, -1e30, 1e30
    weights = np.resize(np.float32([1, 0.9, 1e30, 1e-3, 1]), len(y))
    alone = np.array(
        [
            task.score_bin_table_with_residual(outputs[[i]], y[[i]], weights[[i]], 8, slope)
            for i in range(len(y))
        ]
    )
    assert 0.8 < np.linalg.norm(alone, axis=1).max() <= 1
    together = task.score_bin_table_with_residual(outputs, y, weights, 8, slope)
    np.testing.assert_array_equal(together, alone.sum(axis=0))


def test_deployed_regions_give_the_sum_of_residuals_within_the_two_tables(tmp_path, monkeypatch):
    weight = "weight: {column: w, max: 4}\n"
    monkeypatch.setattr(federations, "SCHEMA", federations.SCHEMA + weight)
    staff = federations.staff
    monkeypatch.setattr(federations, "staff", lambda *given: staff(*given).assign(w=1.0))
    federation = LoopbackFederation.create(tmp_path)
    run = federation.submit("run", "mechanism.epsilon=1")
    assert finish(run).privacy.epsilon <= 1 and len(scorings(run)) == 2
    kinds = [each.purpose.kind for each in federation.regions["East"].ledger().spends()[-3:]]
    first = run.log().requests[-2].queries["East"]
    bands = stored_scores(run).bands
    assert first.residual_slope == bands.residual.slope and kinds == [
        "training",
        "calibration",
        "accuracy",
    ]
    assert len(bands.counts) == 2 * first.score_bins


@pytest.mark.parametrize("model", ["additive", "dense"])
def test_no_weight_and_no_model_lets_a_row_add_more_than_the_clip_norm(model):
    schema = SCHEMA | {"weight": {"column": "w", "max": 200}}
    run = trained(weighted(600, 0), schema, model=model, **{"train.rounds": 2})
    plan, random = run.recipe.regions[0].replace(noise_multiplier=0.0), np.random.default_rng(0)
    query, rows = (
        TrainingQuery(architecture=run.recipe.architecture, plan=plan),
        truth.load_regions(run)[0].train,
    )
    sent, moved = final_weights(run), []
    counts = slice(run.recipe.architecture.trained, None)
    for scale in (0, 1, 1e9, np.nan):
        model = random.normal(size=len(sent)).astype(np.float32)
        model[counts] = scale * sent[counts]
        for at, weight in enumerate([1e30, 1, 0.7, 0.25, 0.03, 2**-7, 1e-9] * 3):
            row = Rows(rows.x[[at]], rows.y[[at]], rows.source[[at]], np.float32([weight]))
            moved.append(np.linalg.norm(query.answer(model, row, SeededStream(at), Resources())))
    assert 0.99 * query.sensitivity < max(moved) <= query.sensitivity
