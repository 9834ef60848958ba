"""Small and uniform groups stay out of every file that is made for sharing."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import membership_bound, small_run

from fedpriv.cli.main import main
from fedpriv.report import present
from fedpriv.report.disclosure import Cell, hidden_in, shareable, shareable_sweep, to_hide
from fedpriv.report.experiments import paper
from fedpriv.report.sweep.tables import Point
from fedpriv.runs.results import Summary
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store import truth

# Rows, and the share that answers yes.
REGIONS = {
    "Hamlet": (35, 0.5),
    "Uniform": (700, 1.0),
    "Middle": (600, 0.5),
    "North": (1500, 0.6),
    "South": (1600, 0.5),
}


def trained(folder, regions, *words):
    Sweep.create(folder, None, "fedpriv run -m", [["seed=0"]])
    generator = np.random.default_rng(0)
    where = np.repeat(list(regions), [rows for rows, _ in regions.values()])
    y = np.concatenate([np.arange(rows) < share * rows for rows, share in regions.values()])
    x = (y + generator.normal(size=len(y))).round(2)
    table = {"where": where, "x": x, "y": np.where(y, "yes", "no")}
    pd.DataFrame(table).to_csv(path := folder / "table.csv", index=False)
    data = ("dataset=table", f"dataset.path={path}", "dataset.target=y", "dataset.region=where")
    quick = ("dataset.rows=null", "train.rounds=2", "train.batch_size=8", "mechanism=none")
    return small_run(folder / "0", *data, *quick, "attacks=[gap,loss]", "baselines=true", *words)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    run, summary = trained(tmp_path_factory.mktemp("mixed"), REGIONS, "train.batch_size=64")
    present.write_report(run)
    return run, summary


@pytest.fixture(autouse=True)
def _svg_alone(monkeypatch):
    monkeypatch.setattr(present, "_ALL_KINDS", ())


def read_rows(folder, name):
    with (folder / "tables" / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_small_and_uniform_regions_are_hidden_everywhere(mixed, read_page, capsys):
    run, summary = mixed
    hidden, page = {"Hamlet", "Uniform", "Middle"}, read_page(run.path)
    for name, key in (("regions", "accuracy"), ("membership_by_region", "auc")):
        rows = [row for row in read_rows(run.path, name) if row["region"] in REGIONS]
        assert {row["region"] for row in rows if not row[key]} == hidden
        assert {row["region"] for row in rows if row["note"] == "hidden"} == hidden
    for row in page.tables["regions"][2:]:
        assert (row[2:8] == ["hidden"] * 6) == (row[0] in hidden)
    drawing = (run.path / "figures" / "utility_by_region.svg").read_text()
    assert {name for name in REGIONS if name in drawing} == {"North", "South"}
    assert not any(name in page.text("cards") + page.text("observers") for name in hidden)
    assert "of 3 regions: Hamlet, Middle and Uniform." in page.text()
    present.present_run(run, Summary.from_dict(summary), details=True)
    assert "1.000" not in capsys.readouterr().out
    assert summary == json.loads((run.path / "summary.json").read_text())
    assert summary["utility"]["regions"]["Uniform"]["majority_accuracy"] == 1


def test_subtracting_the_shown_regions_from_the_total_leaves_a_mixed_group(mixed):
    run, summary = mixed
    sizes = {name: each["test"] for name, each in summary["dataset"]["regions"].items()}
    total, *rows = read_rows(run.path, "regions")
    shown = {row["region"]: float(row["majority_accuracy"]) for row in rows if row["accuracy"]}
    left = float(total["majority_accuracy"]) * sum(sizes.values())
    left -= sum(share * sizes[name] for name, share in shown.items())
    answers = np.concatenate([truth.load_region(run, n).test.y for n in sizes if n not in shown])
    assert left == pytest.approx(np.bincount(answers).max()) and left < 0.9 * len(answers)


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 60)), min_size=1, max_size=8))
def test_neither_a_shown_cell_nor_the_remainder_is_small_or_uniform(counts):
    hidden = to_hide({str(n): Cell(yes + no, yes) for n, (yes, no) in enumerate(counts)})
    groups = [each for n, each in enumerate(counts) if str(n) not in hidden]
    if groups and hidden:
        assert len(hidden) > 1
        groups.append(np.sum([counts[int(name)] for name in hidden], axis=0))
    assert all(sum(each) >= 20 and min(each) >= 5 for each in groups)


def test_a_rare_class_hides_only_the_region_that_stands_out():
    rare = {name: Cell(1000, 950) for name in "abc"}
    assert to_hide(rare) == []
    assert to_hide(rare | {"d": Cell(1100, 1090)}) == ["a", "d"]


def test_the_papers_table_by_region_hides_them_too(mixed):
    points = Point.by_setting(shareable_sweep(Sweep.open(mixed[0].path.parent)))
    for _, _, (region, _), *cells in paper._by_region("opinion", points).shown()[1]:
        assert ([text for text, _ in cells[:4]] == ["hidden"] * 4) == (
            region not in ("North", "South")
        )


def test_people_are_counted_and_not_their_rows(mixed, monkeypatch):
    run, summary = mixed
    monkeypatch.setitem(vars(run.recipe.regions[0]), "rows_per_person", 100)
    assert hidden_in(shareable(run, Summary.from_dict(summary))).total


def test_a_deployments_scores_are_hidden_only_if_they_have_no_noise(mixed):
    run, summary = mixed
    reported = {"accuracy": 0.9, "majority_accuracy": 0.6, "scored_by": ["Hamlet"]}
    reported |= {"f1": None, "auc": None}
    for margin, hidden in ((0.0, True), (0.2, False)):
        planted = summary | {"utility": reported | {"noise_margin": margin}, "attacks": {}}
        assert hidden_in(shareable(run, Summary.from_dict(planted))).total == hidden


def test_a_tiny_table_shows_no_score_and_keeps_no_older_file(tmp_path, read_page):
    run, summary = trained(tmp_path, {"East": (30, 0.5), "West": (35, 0.6)})
    older = ["figures/learning.png", "figures/utility_by_region.svg", "tables/rounds.csv"]
    older = [run.path / name for name in older] + [tmp_path / "figures/accuracy_by_setting.pdf"]
    for path in (*older, run.path / "report.html", run.path / "tables/mine.csv"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("older")
    assert main(["report", str(tmp_path)]) == 0
    assert not any(path.exists() for path in older) and (run.path / "tables/mine.csv").exists()
    exact = [summary["utility"]["accuracy"], summary["attacks"]["loss"]["auc"]]
    for folder in (tmp_path, run.path):
        page = read_page(folder)
        tables = "".join(path.read_text() for path in folder.glob("tables/*"))
        assert not any(f"{value:.3f}" in page.text() or str(value) in tables for value in exact)
        assert "of 100 right" not in page.text() and "All scores" in page.text()
        assert "are hidden, as they could show" in page.text("verdict")
        assert "attack was run." not in page.text("verdict")


def test_a_hidden_attack_still_raises_the_alarm(mixed, read_page, tmp_path):
    run = shutil.copytree(mixed[0].path, tmp_path / "run")
    summary = json.loads((run / "summary.json").read_text())
    planted = {"members": 9, "auc": 0.99, "auc_interval": [0.9, 1], "bound": membership_bound(0.6)}
    summary["attacks"]["loss"] |= planted
    present.write_run_page(type(mixed[0]).open(run), Summary.from_dict(summary), False, ())
    page = read_page(run)
    assert "Do not rely" in page.text("verdict") and "They show a leak" in page.text("verdict")
    assert "0.990" not in page.text()
