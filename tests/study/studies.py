"""A made-up staff table with its public schema."""

import numpy as np
import pandas as pd

import fedpriv

OFFICES = ["East", "North", "South", "West"]
SCHEMA = {
    "inferred": False,
    "region": {"column": "office"},
    "features": [
        {"name": "gender", "kind": "category", "categories": ["f", "m"], "other": False},
        {"name": "grade", "kind": "number", "min": 1, "max": 4, "whole": True},
        {"name": "salary", "kind": "number", "min": 10_000, "max": 90_000},
        {"name": "quit", "kind": "category", "categories": ["no", "yes"], "other": False},
    ],
}
QUICK = {"model": "additive", "train.rounds": 6}


def staff(rows=4000, seed=0):
    random = np.random.default_rng(seed)
    grade, gender = random.integers(1, 5, rows), random.choice(["f", "m"], rows)
    return pd.DataFrame(
        {
            "office": random.choice(OFFICES, rows),
            "gender": gender,
            "grade": grade,
            "salary": (20_000 + 10_000 * grade + random.normal(0, 3000, rows)).round(),
            "quit": np.where(random.random(rows) < np.where(grade < 3, 0.85, 0.1), "yes", "no"),
        }
    )


def new_study(epsilon=3, data=None, folder="pay", **more):
    data = staff() if data is None else data
    return fedpriv.Study.create(folder, data, epsilon=epsilon, **{"schema": SCHEMA} | more)
