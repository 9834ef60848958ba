"""The check's rules, on planted faults and on regions that merely differ."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from jobs.check.planted import MU, NAMES, SCHEMA, accused, checked, planted, regions
from sample_tables import shared

import fedpriv
from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.queries.cells import NumberAxis
from fedpriv.study import questions
from fedpriv.study import rows as study_rows


@pytest.mark.parametrize("seed", range(3))
def test_each_fault_is_named_with_its_region_and_nothing_else_is(seed):
    rows = planted(SCHEMA, regions(seed), "B", salary="unit", quit="swapped", hired="empty")
    found, _ = checked(SCHEMA, planted(SCHEMA, rows, "E", gender="recoded"), seed)
    assert accused(found) == {
        ("B", "salary"): "unit",
        ("B", "quit"): "swapped",
        ("B", "hired"): "empty",
        ("E", "gender"): "codes",
    }


def test_regions_that_differ_are_described_and_the_intervals_cover_at_once():
    covered = []
    for seed in range(10):
        found, _ = checked(SCHEMA, regions(seed), seed)
        assert not found.faults and not found.too_small and "gender" in found.blind_to_swaps
        gaps = {(each.region, each.column): each for each in found.differences}
        assert {("C", "rents"), ("C", "density"), ("C", "salary")} <= gaps.keys()
        assert not {column for _, column in gaps} & {"gender", "grade", "hired", "quit"}
        renting = gaps["C", "rents"]
        low, high = renting.share.ends
        covered.append(low <= (0.9 if renting.cell == "yes" else 0.1) <= high and high - low < 0.3)
    assert sum(covered) >= 9


def test_no_difference_is_told_of_the_cell_that_lumps_rare_labels_together():
    town = {"name": "town", "kind": "category", "categories": [f"t{n}" for n in range(24)]}
    region = np.arange(12_000) % 6
    rows = Columns({"town": 4 * region + np.arange(12_000) // 6 % 4}, NAMES, region)
    found, _ = checked(Schema.from_dict({"inferred": False, "features": [town]}), rows, 0)
    assert found.differences and all(each.cell.startswith("t") for each in found.differences)


def test_the_rounds_cost_the_questions_mu_however_many_they_are():
    wide = [{"name": f"c{n}", "kind": "category", "categories": ["a", "b"]} for n in range(45)]
    schema, random = (
        Schema.from_dict({"inferred": False, "features": wide}),
        np.random.default_rng(0),
    )
    values = {f"c{n}": random.integers(0, 2, 600) for n in range(45)}
    for own, rows in (
        (schema, Columns(values, NAMES, np.arange(600) % 6)),
        (SCHEMA.replace(features=SCHEMA.features[:1]), regions()),
    ):
        found, rounds = checked(own, rows, 0)
        multipliers = [each.queries["all"].noise.noise_multiplier for each in rounds]
        assert math.hypot(*(1 / each for each in multipliers)) == pytest.approx(MU, rel=1e-9)
        assert not found.faults and (len(rounds) > 5) == (own is schema)


def test_with_too_much_noise_it_says_so_and_accuses_nobody():
    for seed in range(5):
        found, _ = checked(SCHEMA, regions(seed, rows=60), seed)
        assert not found.faults and found.too_small == list(NAMES)


def test_of_two_regions_only_an_empty_column_is_named():
    rows = planted(SCHEMA, regions(), "B", salary="unit", hired="empty")
    two = replace(rows, regions=NAMES[:2], region=rows.region.clip(0, 2) % 2)
    assert accused(checked(SCHEMA, two, 0)[0]) == {("B", "hired"): "empty"}


def test_the_bands_of_a_number_can_share_cells():
    axis = NumberAxis(column="x", cuts=(1, 2), missing=True, groups=(1, 0, 1, 2))
    rows = Columns({"x": np.array([0, 1, 5, np.nan])}, ("A",), np.zeros(4, int))
    assert (axis.size, axis.positions(rows).tolist()) == (3, [1, 0, 1, 2])
    with pytest.raises(fedpriv.FedprivError, match="every band has a group"):
        axis.replace(groups=(0, 1))


def real(name):
    if name == "nist":
        table = pd.read_csv(shared("nist/national2019.csv.xz"), dtype=str).replace("N", None)
        table, region = table.drop(columns=["PWGTP", "WGTP"]), "PUMA"
    else:
        table, region = pd.read_csv(shared("payroll_opm_fy2009.csv.xz")), "region"
        table = table.groupby(region).sample(1500, random_state=0)
    study = fedpriv.Study.create(name, table, epsilon=3, region=region)._folder
    records = study_rows.load(study)
    return study.schema, questions.columns_by_region(records, Respondents((), None, records.names))


@pytest.mark.drill
@pytest.mark.parametrize(
    ("name", "region", "faults"),
    [
        ("nist", "17-03529", {"PINCP": "unit", "OWN_RENT": "swapped", "EDU": "empty"}),
        ("payroll", "Pacific", {"salary": "unit", "quit": "swapped", "grade": "empty"}),
    ],
)
def test_in_real_regions_a_fault_is_named_in_nine_runs_of_ten(name, region, faults):
    schema, rows = real(name)
    spoiled, named, falsely = planted(schema, rows, region, **faults), Counter(), 0
    for seed in range(40):
        named.update(accused(checked(schema, spoiled, seed)[0]).items())
        untouched, _ = checked(schema, rows, 100 + seed)
        falsely += bool(untouched.faults)
        assert untouched.differences
    print(dict(named), "untouched, but accused:", falsely)
    assert all(named[(region, column), kind] >= 36 for column, kind in faults.items())
    assert falsely <= 1
