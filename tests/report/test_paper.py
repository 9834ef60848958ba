import csv
import json

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from opacus.accountants.analysis import rdp

from fedpriv.cli.main import main
from fedpriv.experiments import paper
from fedpriv.report import present


def test_every_published_rdp_entry_is_a_mean_of_seven_whole_numbers():
    columns = [each for table in paper.TABLE_3.values() for each in table.values()]
    sums = np.array([column.rdp for column in columns]) * paper.CLIENTS
    assert np.abs(sums - sums.round()).max() <= 0.005 * paper.CLIENTS


@pytest.mark.parametrize(("noise", "delta"), [(2, 1e-2), (4, 1e-5)])
def test_a_known_delta_is_recovered_from_a_second_accountants_epsilon_and_order(noise, delta):
    orders = list(range(2, 600))
    spent = rdp.compute_rdp(q=0.01, noise_multiplier=noise, steps=1500, orders=orders)
    reported, order = rdp.get_privacy_spent(orders=orders, rdp=spent, delta=delta)
    assert paper.implied_delta(order, reported) == pytest.approx(delta, rel=0.25)
    assert paper.least_epsilon(order, delta) <= reported
    strict, _ = rdp.get_privacy_spent(orders=orders, rdp=spent, delta=1e-5)
    assert paper.restated_epsilon(order, reported) == pytest.approx(strict, rel=0.05)


def test_algorithm_1_with_clipping_by_a_second_accountant():
    assert paper.algorithm_1_noise() == pytest.approx(4.845, abs=1e-3)
    accountant = PRVAccountant()
    accountant.history = [(4.845, 1.0, 30)]
    with np.errstate(divide="ignore"):
        assert paper.algorithm_1_epsilon() == pytest.approx(accountant.get_epsilon(1e-5), abs=0.02)


def test_the_experiment_writes_the_papers_tables_and_figures(tmp_path, monkeypatch, read_page):
    monkeypatch.setattr(present, "_ALL_KINDS", ())
    monkeypatch.setattr(present, "write_report", lambda run: None)
    small = "dataset=wages dataset.rows=2800 train.rounds=2 seed=0 attacks=[gap]"
    words = [*small.split(), "mechanism.noise_multiplier=4", f"out={tmp_path / 'paper'}"]
    assert main(["run", "experiment=paper", *words]) == 0
    folder = tmp_path / "paper"
    settings = json.loads((folder / "0" / "run.json").read_text())["settings"]
    assert (settings["train"]["learning_rate"], settings["dataset"]["shadow_share"]) == (0.01, 0.5)
    assert settings["membership"]["noise_factor"] == 0.1
    summaries = [json.loads(path.read_text()) for path in sorted(folder.glob("*/summary.json"))]
    with (folder / "tables" / "paper_table_3.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["mechanism"] for row in rows] == ["none", "dp_sgd", "gaussian"]
    for row, summary in zip(rows, summaries, strict=True):
        assert float(row["accuracy_end"]) == summary["utility"]["accuracy"]
        assert float(row["epsilon_end"]) == (summary["privacy"]["epsilon"] or float("inf"))
    orders = [each["rdp_order"] for each in summaries[1]["privacy"]["regions"].values()]
    assert float(rows[1]["order_end"]) == pytest.approx(np.mean(orders))
    assert (rows[1]["published_epsilon_end"], rows[1]["published_order_end"]) == ("0.04", "32.43")
    page = read_page(folder)
    assert len(page.tables["paper_table_5"]) == 1 + 3 * 7
    assert page.tables["paper_attacks"][1][6] == "not tested"
    assert {"paper_figure_5", "paper_figure_6"} <= {p.stem for p in folder.glob("figures/*.svg")}
