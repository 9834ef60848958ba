"""Tables that are planned together have the least error, and exactly the error that is stated."""

import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jobs.tables.staff import MU, complete

from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.job import Tables
from fedpriv.jobs.tables.printing import margin_of, printed_counts
from fedpriv.jobs.tables.question import table_question
from fedpriv.queries.residuals import ResidualPlan

ADULT = (100, 100, 100, 99, 85, 42, 16, 15, 9, 7, 6, 5, 2, 2)
NIST = {"SEX": 2, "MSP": 7, "RAC1P": 9, "OWN_RENT": 3, "PINCP_DECILE": 11, "EDU": 13}
NIST |= {"AGEP": 20, "HOUSING_TYPE": 3, "DVET": 7, "DEYE": 2}
NIST_FILE = Path("/work/shared/data/nist/national2019.csv.xz")


def planned_error(sizes, columns):
    plan = ResidualPlan(sizes, list(combinations(range(len(sizes)), columns)))
    variances, cells = zip(*((plan.variance(t), plan.cells(t)) for t in plan.tables), strict=True)
    return math.sqrt(np.average(variances, weights=cells))


@pytest.mark.parametrize(
    ("sizes", "columns", "published", "digits"),
    [(ADULT, 2, 6.359, 3), (ADULT, 3, 10.515, 3), (NIST.values(), 2, 4.68, 2), ((7, 3), 2, 1, 9)],
)
def test_the_error_is_the_known_optimum(sizes, columns, published, digits):
    assert round(planned_error(tuple(sizes), columns), digits) == published


def test_estimates_are_unbiased_with_the_stated_variance_and_a_row_has_length_one():
    sizes, everything = (3, 1, 4, 2), (0, 1, 2, 3)
    plan = ResidualPlan(sizes, [(2, 0), (0, 1, 3), (3, 2), (0,), ()])
    for row in np.eye(24).reshape(24, *sizes):
        measured = plan.measure(lambda table, row=row: margin_of(row, everything, table))
        assert np.linalg.norm(measured) == pytest.approx(1)
        for table in plan.tables:
            expected = margin_of(row, everything, table)
            np.testing.assert_allclose(plan.estimate(measured, table), expected, atol=1e-12)
    for table in (*plan.tables, (2,)):
        effects = np.array([plan.estimate(unit, table) for unit in np.eye(plan.size)])
        np.testing.assert_allclose((effects**2).sum(axis=0), plan.variance(table))


@pytest.mark.parametrize(
    ("tables", "always_agree"),
    [
        ([(1, 0, 2)], True),
        ([(0, 1), (2, 0), (0,), ()], True),
        (list(combinations(range(4), 2)), True),
        ([(0, 1, 2), (3, 2, 1)], True),
        (list(combinations(range(4), 3)), False),
    ],
)
@pytest.mark.parametrize("rows", [-20, 3, 300, 10**9])
def test_printed_counts_are_whole_and_not_negative_and_add_up(tables, always_agree, rows):
    random = np.random.default_rng(0)
    joint = rows * random.dirichlet(np.full(120, 0.2)) + random.normal(0, 1, 120)
    estimates = {t: margin_of(joint.reshape(2, 3, 4, 5), (0, 1, 2, 3), t) for t in tables}
    printed, agree = printed_counts(estimates)
    assert agree or not always_agree
    for table, counts in printed.items():
        assert (counts >= 0).all() and (counts == counts.round()).all()
        assert counts.sum() == max(round(joint.sum()), 0)
        assert np.abs(counts - estimates[table]).max() < 35
    for one, other in combinations(tables, 2) if agree else ():
        shared = tuple(set(one) & set(other))
        assert np.array_equal(*(margin_of(printed[t], t, shared) for t in (one, other)))


@pytest.mark.skipif(not NIST_FILE.exists(), reason="NIST's excerpt is not on this machine")
def test_all_pairs_of_nists_columns_in_its_regions_are_within_5_percent_of_the_optimum():
    frame = pd.read_csv(NIST_FILE, dtype=str, keep_default_na=False, usecols=[*NIST, "PUMA"])
    frame["AGEP"] = (frame["AGEP"].astype(int) // 5).astype(str)
    coded = {name: pd.factorize(frame[name]) for name in frame}
    closed = {"kind": "category", "other": False, "missing": False}
    features = [{"name": name, "categories": list(coded[name][1]), **closed} for name in NIST]
    schema, regions = Schema.from_dict({"features": features}), tuple(coded["PUMA"][1])
    rows = Columns({name: coded[name][0] for name in NIST}, regions, coded["PUMA"][0])
    pairs = list(combinations(NIST, 2))
    exact = [pd.crosstab(rows.values[a], rows.values[b]).to_numpy().ravel() for a, b in pairs]
    errors = []
    for seed in range(4):
        job = Tables(table_question(schema, pairs, None), schema, Respondents(regions, 1, ()), MU)
        complete(job, rows, seed)
        errors.append(np.concatenate([t.estimate for t in job.result()]) - np.concatenate(exact))
    assert len(regions) == 20
    assert 0.97 < np.sqrt(np.mean(np.square(errors))) / (4.68 / MU) < 1.05
