"""`inversion` on saved runs: what it attacks, what it says, and what it keeps."""

import csv
import json

import pandas as pd
import pytest
from support import small_run, small_settings

from fedpriv.core.errors import FedprivError
from fedpriv.datasets import bundled
from fedpriv.report.experiments import reconstruction
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import attack, complete
from fedpriv.runs.measures import inversion
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store.run import SavedRun

ONE_STEP = (
    *("model.hidden=[64]", "mechanism=none", "train.rounds=1", "train.local_steps=1"),
    *("train.batch_size=4", "train.learning_rate=0.3", "attacks=[inversion]", "baselines=false"),
    *("inversion.updates=3", "inversion.restarts=2", "inversion.iterations=100"),
)


def inverted(folder, *words):
    run, summary = small_run(folder, *ONE_STEP, *words)
    return run, summary["attacks"]["inversion"]


def side_by_side(run):
    with (run.path / "private" / "reconstruction.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_rebuilt_rows_are_rows_of_the_table_and_stay_private(tmp_path):
    run, result = inverted(tmp_path / "run", "report.show_rows=false")
    assert (result["observer"], result["replay"], result["batches"]) == ("server", False, 3)
    assert result["cell_accuracy"] == result["row_accuracy"] == 1 > result["baseline_accuracy"]
    assert "partial" not in result
    table, lines = pd.read_csv(bundled.table_path("opinion")), side_by_side(run)
    assert [line["version"] for line in lines] == ["true", "rebuilt"] * 12
    columns = ["race", "party", "prayer", "family_income", "church_attendance", "voted_trump"]
    for line in lines[1::2]:
        same = (table[columns].fillna("") == [line[name] for name in columns]).all(axis=1)
        assert (same & (table["age"] == int(line["age"]))).any()
    assert (run.path / "private" / "reconstruction.csv").stat().st_mode & 0o077 == 0
    assert lines[0]["prayer"] not in json.dumps(run.results())


def test_an_update_on_too_many_rows_gives_a_labelled_replay(tmp_path):
    run, result = inverted(tmp_path / "run", "train.local_steps=40", "inversion.max_rows=64")
    assert (result["replay"], result["rows_per_batch"], result["cell_accuracy"]) == (True, 8, 1)
    assert "too many to invert" in result["note"]
    assert "not a saved round" in result["note"]
    assert {line["batch"] for line in side_by_side(run)} == {"replay 1", "replay 2", "replay 3"}


def test_under_dp_sgd_the_result_stands_beside_its_baseline_and_a_control(tmp_path):
    _, result = inverted(tmp_path / "run", "mechanism=dp_sgd", "mechanism.noise_multiplier=2")
    assert not result["replay"]
    assert result["cell_accuracy"] == pytest.approx(result["baseline_accuracy"], abs=0.1)
    assert result["control_accuracy"] == 1


def test_batches_from_a_secure_generator_cannot_be_scored(tmp_path):
    _, result = inverted(tmp_path / "run", "randomness=secure")
    assert result["replay"]
    assert "is not known" in result["note"]


@pytest.mark.parametrize(
    ("words", "rows"),
    [
        (["aggregation=secure"], 14),
        (["inversion.observer=region"], 12),
        (["aggregation=ckks", "inversion.observer=region"], 12),
    ],
)
def test_a_sum_is_attacked_as_one_batch_without_the_observers_own_rows(tmp_path, words, rows):
    _, result = inverted(tmp_path / "run", "train.batch_size=2", *words)
    assert (result["replay"], result["rows_per_batch"]) == (False, rows)
    assert result["cell_accuracy"] > 0.95


def test_a_server_that_holds_ciphertexts_is_skipped_and_not_called_safe(tmp_path):
    assert set(inverted(tmp_path / "run", "aggregation=ckks")[1]) == {"observer", "skipped"}


def test_a_later_round_of_a_trained_model_without_any_known_row(tmp_path):
    words = ("train.rounds=25", "inversion.round=25", "inversion.known_rows=0")
    _, result = inverted(tmp_path / "run", *words)
    assert (result["round"], "other people" in result["knowledge"]) == (25, False)
    assert result["cell_accuracy"] > 0.95


@pytest.mark.parametrize(
    ("word", "message"),
    [("inversion.round=2", "ends with round 1"), ("inversion.restarts=1", "inversion.restarts")],
)
def test_bad_settings_are_refused_before_training(tmp_path, word, message):
    with pytest.raises(FedprivError, match=message):
        create_run(small_settings(tmp_path / "run", *ONE_STEP, word))
    assert not (tmp_path / "run").exists()


def test_an_interrupted_attack_keeps_its_batches_and_does_not_redo_them(tmp_path, monkeypatch):
    calls, real = [], inversion.invert

    def interrupted_once(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(inversion, "invert", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        inverted(tmp_path / "run")
    run = SavedRun.open(tmp_path / "run")
    kept = json.loads((run.path / "summary.json").read_text())["attacks"]["inversion"]
    assert (kept["partial"], kept["batches"], len(side_by_side(run))) == (True, 2, 16)
    resumed = complete(run).to_dict()["attacks"]["inversion"]
    assert len(calls) == 4
    assert not (run.path / "private" / "inversion").exists()
    assert resumed == attack(run, run.settings).to_dict()["attacks"]["inversion"]


def test_the_experiments_figure_draws_saved_rounds_and_leaves_replays_out(tmp_path):
    jobs = [[f"train.batch_size={size}"] for size in (1, 4, 100)]
    Sweep.create(tmp_path, "reconstruction", "fedpriv run", jobs)
    results = [
        inverted(tmp_path / str(number), *words, "inversion.max_rows=50")[1]
        for number, words in enumerate(jobs)
    ]
    (chart,) = reconstruction.charts(Sweep.open(tmp_path))
    baseline = chart.figure.axes[0].lines[2]
    assert list(baseline.get_xdata()) == [1, 4]
    assert list(baseline.get_ydata()) == [result["baseline_accuracy"] for result in results[:2]]
    (table,) = reconstruction.tables(Sweep.open(tmp_path))
    assert [row[-1] for row in table.rows] == ["saved", "saved", "replay"]
