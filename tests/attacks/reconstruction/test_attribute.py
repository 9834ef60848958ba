"""`attribute` on a planted secret, and on models that know nothing of the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import small_run, small_settings

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.run import AttributeSettings
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import attack
from fedpriv.runs.measures import attribute
from fedpriv.runs.measures.attribute import Hits, score_column

MEMORISING = (
    *("dataset=table", "dataset.target=y", "dataset.regions=2", "model.hidden=[128]"),
    *("mechanism=none", "train.rounds=12", "train.local_epochs=20", "train.batch_size=64"),
    *("train.learning_rate=0.5", "attacks=[attribute]", "baselines=false"),
)


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    """The label is a coin, so a model can fit it only by learning each row by heart."""
    folder, generator = tmp_path_factory.mktemp("memorised"), np.random.default_rng(0)
    sizes = {"secret": 3, "a": 12, "b": 12, "c": 12, "d": 12, "y": 2}
    frame = pd.DataFrame(
        {n: generator.choice(list("pqrstuvwxyzk"[:k]), 2000) for n, k in sizes.items()}
    )
    frame["amount"] = generator.uniform(0, 100, 2000).round(2)
    frame["copy_of_a"] = frame["a"]
    frame.to_csv(folder / "table.csv", index=False)
    words = (f"dataset.path={folder / 'table.csv'}", "dataset.rows=2000", "dataset.test_share=0.6")
    return small_run(folder / "run", *MEMORISING, *words)


def test_it_finds_a_planted_memorised_column(memorised):
    secret = memorised[1]["attacks"]["attribute"]["columns"]["secret"]
    assert secret["leak"]
    assert secret["member_accuracy"] > 0.45
    for key in ("non_member_accuracy", "baseline_accuracy"):
        assert secret[key] == pytest.approx(1 / 3, abs=0.07)


def test_what_the_population_reveals_is_no_leak(memorised):
    copy = memorised[1]["attacks"]["attribute"]["columns"]["copy_of_a"]
    assert copy["member_accuracy"] > 0.95
    assert not copy["leak"]


def test_with_no_column_chosen_it_reports_the_worst_of_all(memorised):
    result = memorised[1]["attacks"]["attribute"]
    assert len(result["columns"]) == 7
    assert "partial" not in result
    lowest = [each["advantage_interval"][0] for each in result["columns"].values()]
    assert result["advantage_interval"][0] == max(lowest)


def test_a_model_that_never_saw_the_rows_gives_no_advantage(memorised, monkeypatch):
    run, real = memorised[0], attribute.truth.load_regions

    def held_out_rows_as_members(run):
        return [
            replace(each, train=each.test.take(slice(200)), test=each.test.take(slice(200, None)))
            for each in real(run)
        ]

    monkeypatch.setattr(attribute.truth, "load_regions", held_out_rows_as_members)
    *_, result = attribute.measure_attribute(run, run.settings.attribute)
    assert not any(each.leak for each in result.columns.values())
    low, high = result.columns["secret"].advantage_interval
    assert low < 0 < high


def test_the_attack_is_never_shown_the_column(memorised, monkeypatch):
    run, real, shown = memorised[0], attribute.infer, []

    def spy(architecture, model, comparison, column, targets, known):
        block = comparison.blocks[column]
        shown.append((block.name, targets.x[:, block.start : block.stop].any()))
        return real(architecture, model, comparison, column, targets, known)

    monkeypatch.setattr(attribute, "infer", spy)
    attack(run, run.settings.replace(attribute={"column": "SECRET"}))
    assert shown == [("secret", False)]


@pytest.mark.filterwarnings("error")
def test_a_tiny_table_with_nearly_a_value_for_each_row_gives_no_warning(memorised):
    run, settings = memorised[0], AttributeSettings(column="amount", people=24)
    (result,) = attribute.measure_attribute(run, settings)
    assert "24 members" in result.note


def test_false_alarms_stay_within_the_interval_s_promise():
    generator = np.random.default_rng(0)

    def group():
        return Hits(generator.random(150) < 0.6, generator.random(150) < 0.5)

    assert np.mean([score_column(group(), group(), 1).leak for _ in range(200)]) <= 0.05


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("partie", "Did you mean party"),
        ("zzz", "Choose one of: age"),
        ("voted_trump", "the target"),
    ],
)
def test_an_unknown_column_is_refused_before_training(tmp_path, column, message):
    settings = small_settings(tmp_path / "run", "attacks=[attribute]", f"attribute.column={column}")
    with pytest.raises(FedprivError, match=message):
        create_run(settings)
