"""Made-up regions that really differ, faults to plant in them, and a check without a study."""

from dataclasses import replace

import numpy as np

from fedpriv.core.rows import Columns
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.check.job import Check
from fedpriv.jobs.check.question import check_question
from fedpriv.jobs.here import play
from fedpriv.jobs.respondents import Respondents
from fedpriv.privacy.randomness import SeededStream
from fedpriv.queries.cells import category_labels

NAMES = ("A", "B", "C", "D", "E", "F")
SCHEMA = Schema.from_dict(
    {
        "inferred": False,
        "features": [
            {"name": "salary", "kind": "number", "min": 0, "max": 200_000},
            {"name": "density", "kind": "number", "min": 0, "max": 50_000, "scale": "log"},
            {"name": "grade", "kind": "number", "min": 1, "max": 4, "whole": True},
            {"name": "hired", "kind": "date", "min": "1990-01-01", "max": "2020-01-01"},
            {"name": "gender", "kind": "category", "categories": ["f", "m"]},
            {"name": "quit", "kind": "category", "categories": ["no", "yes"]},
            {"name": "rents", "kind": "category", "categories": ["no", "yes"]},
        ],
    }
)
RENTING = np.array([0.2, 0.25, 0.9, 0.2, 0.3, 0.25])  # in C, it looks like a swap
MU = 0.2  # about a tenth of a budget of 3


def regions(seed=0, rows=1500):
    random = np.random.default_rng(seed)
    region = np.repeat(np.arange(len(NAMES)), rows)
    count, grade = len(region), random.integers(1, 5, len(region))
    pay_level = np.array([1, 1.1, 1.6, 0.7, 1, 0.9])[region]
    quit_ = random.random(count) < np.where(grade < 3, 0.7, 0.3)
    values = {
        "salary": pay_level * 15_000 * grade * random.lognormal(0, 0.2, count),
        "density": np.array([3000.0, 3100, 40_000, 2900, 3050, 3000])[region],
        "grade": grade.astype(float),
        "hired": random.uniform(7400, 18_000, count).round(),
        "gender": random.integers(0, 2, count),
        "quit": quit_.astype(int),
        "rents": (random.random(count) < RENTING[region]).astype(int),
    }
    return Columns(values, NAMES, region)


def planted(schema, rows, region, **faults):
    """Each fault is "unit", "empty", "recoded" or "swapped", by its column."""
    values, own = dict(rows.values), rows.region == rows.regions.index(region)
    for name, fault in faults.items():
        feature, column = find_feature(schema, name), values[name].copy()
        is_category = feature.kind == "category"
        if fault == "unit":
            column[own] /= 1000
        elif fault == "empty":
            column[own] = len(category_labels(feature)) - 1 if is_category else np.nan
        elif fault == "recoded":
            column[own] = len(feature.categories)
        else:
            labels, counts = np.unique(column[column == column], return_counts=True)
            one, other = labels[np.argsort(-counts)[:2]]
            column[own & (values[name] == one)], column[own & (values[name] == other)] = other, one
        values[name] = column
    return replace(rows, values=values)


def checked(schema, rows, seed, mu=MU):
    job = Check(check_question(schema), schema, Respondents(("all",), None, rows.regions), mu)
    rounds = play(job, {"all": rows}, SeededStream("check", seed))
    return job.result(), rounds


def accused(found):
    return {(fault.region, fault.column): fault.kind for fault in found.faults}
