"""`fedpriv plan`, checked by Opacus's accountant and by closed forms."""

import json
import math
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant
from scipy.special import ndtri
from support import small_run, small_settings

from fedpriv.cli.main import main
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.bundled import schema_path
from fedpriv.datasets.division import ExactDraws
from fedpriv.datasets.load import load
from fedpriv.runs.plan import training_rows


def plan(capsys, *words):
    assert main(["plan", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def opacus_tpr(region, fpr):
    """Opacus's estimate of the share found. Its tables are of removal, which is the worse side."""
    accountant = PRVAccountant()
    accountant.history = [(region["noise_multiplier"], region["sample_rate"], region["steps"])]
    losses = accountant._get_dprv(eps_error=0.01, delta_error=1e-8)
    values, chances = losses.domain.ts[::-1], losses.pmf[::-1]
    return float(np.interp(fpr, np.cumsum(chances * np.exp(-values)), np.cumsum(chances)))


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_a_run_with_the_planned_noise_meets_the_risk_by_a_second_accountant(tmp_path, capsys):
    shared = ["dataset.rows=2100", "train.rounds=3"]
    regions = load(small_settings(tmp_path, *shared).dataset, 0).regions
    sizes = ",".join(f"{each.name}={len(each.train) + len(each.test)}" for each in regions[::-1])
    planned = plan(capsys, "--sizes", sizes, "--all-rows", "--tpr", "5%", *shared)
    _, summary = small_run(tmp_path / "run", *shlex.split(planned["command"])[2:])
    for name, region in summary["privacy"]["regions"].items():
        assert region["epsilon"] == planned["regions"][name]["epsilon"]
        assert 0.049 < opacus_tpr(region, 0.01) <= 0.05


@pytest.mark.parametrize(
    ("words", "shift"),
    [
        (["--leakage", "0.05"], 0.805409),
        (["--tpr", "0.05"], ndtri(0.05) - ndtri(0.01)),
        (["--tpr", "1%", "--fpr", "0.1%"], ndtri(0.01) - ndtri(0.001)),
        (["--auc", "0.6"], math.sqrt(2) * ndtri(0.6)),
        (["--auc", "0.6", "--leakage", "0.05", "--epsilon", "9"], math.sqrt(2) * ndtri(0.6)),
    ],
)
def test_gaussian_noise_has_its_closed_form(capsys, words, shift):
    found = plan(capsys, "--sizes", "1000", "mechanism=gaussian", *words)
    exact = 2 * math.sqrt(30) / shift
    assert exact <= found["regions"]["region 1"]["noise_multiplier"] <= exact * 1.002


def test_there_and_back(capsys):
    shape = ["--sizes", "5120", "--rounds", "30", "--batch-size", "256"]
    noise = plan(capsys, *shape, "--epsilon", "1")["regions"]["region 1"]["noise_multiplier"]
    assert noise == pytest.approx(4.70, abs=0.02)
    assert plan(capsys, *shape, "--noise", "2")["risk"]["epsilon"] == pytest.approx(2.795, abs=0.01)
    direct = plan(capsys, *shape, "--tpr", "5%")["regions"]["region 1"]
    through_epsilon = plan(capsys, *shape, "--epsilon", str(math.log(5)))["regions"]["region 1"]
    assert direct["noise_multiplier"] < 0.65 * through_epsilon["noise_multiplier"]
    back = plan(capsys, *shape, "--noise", str(direct["noise_multiplier"]))
    assert back["risk"]["tpr"] == direct["tpr"] <= 0.05


def test_names_are_sorted_and_stay_text(capsys):
    sizes = "b, the [bold]=900, a $(x)\x1b=100"
    found = plan(capsys, "--sizes", sizes, "--noise", "3,0", "mechanism=gaussian")
    assert [(name, each["train"]) for name, each in found["regions"].items()] == [
        ("a $(x)\x1b", 100),
        ("b, the [bold]", 900),
    ]
    assert found["risk"]["epsilon"] is None
    assert main(["plan", "--sizes", sizes, "--noise", "3", "mechanism=gaussian"]) == 0
    shown = capsys.readouterr().out
    assert "b, the [bold]" in shown and "\x1b" not in shown


def test_a_schemas_person_is_the_unit(tmp_path, capsys):
    schema = schema_path("opinion").read_text() + "person: {column: id, max_rows: 3}\n"
    (tmp_path / "schema.yaml").write_text(schema)
    words = ["--sizes", "100", "--batch-size", "100", "--auc", "0.6"]
    record, person = (
        plan(capsys, *words, *more)["regions"]["region 1"]["noise_multiplier"]
        for more in ([], ["dataset=table", "dataset.schema=schema.yaml"])
    )
    assert person == pytest.approx(3 * record, rel=0.002)


def test_a_huge_epsilon_is_still_a_number(capsys):
    risk = plan(capsys, "--sizes", "100", "--noise", "0.2", "mechanism=gaussian")["risk"]
    assert risk["epsilon"] > 1000 and risk["tpr"] == 1


@given(st.integers(2, 3000), st.floats(0.01, 0.99), st.floats(0, 0.99))
def test_training_rows_are_those_of_a_run(rows, test_share, shadow_share):
    people = np.arange(rows)
    train, _, _ = ExactDraws(people, 0).split(people, "North", test_share, shadow_share)
    dataset = DatasetSettings(test_share=test_share, shadow_share=shadow_share)
    assert training_rows(rows, dataset) == len(train)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sizes 500", "nothing to plan"),
        ("--sizes 500 --tpr 0.005", "guessing blindly"),
        ("--sizes 500 --tpr 1%", "No amount of noise"),
        ("--sizes 500 --epsilon 0", "No amount of noise"),
        ("--sizes 500 --epsilon 1e-9 --delta 1e-12 mechanism=gaussian", "No usable noise"),
        ("--sizes 500 --tpr 5", "percentage"),
        ("--sizes 500 --leakage 0.5", "limits nothing"),
        ("--sizes 500 --auc 0.4", "guessing blindly"),
        ("--sizes 500 --epsilon nan", "cannot be nan"),
        ("--sizes 500 --tpr 5% --fpr 0", "--fpr cannot"),
        ("--sizes 500 --epsilon 1 --noise 2", "Both"),
        ("--sizes 500 --epsilon 1 mechanism=sparse", "adds no noise"),
        ("--sizes 500 --epsilon 1 --rounds 3 train.rounds=4", "same thing"),
        ("--sizes 500 --epsilon 1 --rounds 0", "train.rounds"),
        ("--sizes 500 --noise 1,2", "2 values for 1"),
        ("--sizes 5,000 --epsilon 1", "thousands"),
        ("--sizes 500 600 --epsilon 1", "commas"),
        ("--sizes 500 --epsilon 1 dataset.person=id", "rows_per_person"),
        ("--sizes 500 --epsilon 1 --all-rows dataset.rows_per_person=2", "whole people"),
        ("--sizes 0 --epsilon 1", "Cannot read"),
        ("--sizes 1.5 --epsilon 1", "Cannot read"),
        ("--sizes 500,b=600 --epsilon 1", "Cannot read"),
        ("--sizes a=5,000,b=600 --epsilon 1", "Cannot read"),
        ("--sizes a=x,b=600 --epsilon 1", "Cannot read"),
        ("--sizes a=5,a=6 --epsilon 1", "twice"),
    ],
)
def test_mistakes_get_one_message(capsys, words, message):
    assert main(["plan", *words.split()]) == 1
    shown = capsys.readouterr()
    assert message in shown.err and not shown.out
