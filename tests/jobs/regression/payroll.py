"""An invented payroll as a DataFrame, and a regression of it without a study."""

import numpy as np
import pandas as pd
from jobs.tables.staff import ALONE, OFFICES, complete

from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Category, Schema
from fedpriv.jobs.regression.job import Regression
from fedpriv.jobs.regression.question import regression_question
from fedpriv.report.regression.results import RegressionResults

MU, NO_NOISE, CAP = 0.268, 1e9, 400  # the first is ε = 1
FEATURES = [
    {"name": "gender", "kind": "category", "categories": ["man", "woman"]},
    {"name": "grade", "kind": "category", "categories": ["a", "b", "c"], "other": False},
    {"name": "age", "kind": "number", "min": 18, "max": 70, "whole": True},
    {"name": "year", "kind": "number", "min": 2015, "max": 2020, "whole": True},
    {"name": "hours", "kind": "number", "min": 0, "max": 60},
    {"name": "salary", "kind": "number", "min": 0, "max": 1_000_000},
    {"name": "quit", "kind": "number", "min": 0, "max": 1, "whole": True},
    {"name": "sick", "kind": "number", "min": 0, "max": 200, "whole": True},
    {"name": "extra", "kind": "number", "min": 0, "max": 100_000},
]


def schema(rows_per_person=1, weights=False, features=FEATURES):
    person = {"column": "id", "max_rows": rows_per_person} if rows_per_person > 1 else None
    weight = {"column": "w", "max": CAP} if weights else None
    return Schema.from_dict({"features": features, "person": person, "weight": weight})


def payroll(people, seed=0, rows_per_person=1):
    """A woman earns 7% less in logs. A person's rows share a talent, and `extra` does nothing."""
    random = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), random.integers(1, rows_per_person + 1, people))
    rows, talent = len(person), random.normal(0, 0.3, people)[person]
    woman, age = random.integers(2, size=people)[person], random.integers(18, 71, people)[person]
    grade, hours = random.choice(3, rows, p=[0.5, 0.3, 0.2]), random.uniform(10, 50, rows)
    pay = 10 - 0.07 * woman + 0.2 * grade + 0.01 * age + talent
    odds = 0.5 - 0.04 * age + 0.3 * woman + talent
    return pd.DataFrame(
        {
            "id": person,
            "office": random.choice(OFFICES, people)[person],
            "gender": np.array(["man", "woman"])[woman],
            "grade": np.array(["a", "b", "c"])[grade],
            "age": age,
            "year": random.integers(2015, 2021, rows),
            "hours": np.where(random.random(rows) < 0.02, np.nan, hours),
            "salary": np.exp(pay + random.normal(0, 0.1 + 0.1 * grade)),
            "quit": (random.random(rows) < 1 / (1 + np.exp(-odds))).astype(int),
            "sick": random.poisson(hours * np.exp(-3 + 0.015 * age + talent)),
            "extra": random.uniform(0, 100_000, rows),
            "w": np.exp(random.normal(4.5, 0.5, people)).clip(max=CAP).round()[person],
        }
    )


def columns(frame, described):
    values = {}
    for each in described.features:
        own = frame[each.name]
        if isinstance(each, Category):  # a label that is not listed counts as "(other)"
            places = {label: at for at, label in enumerate(each.categories)}
            own = own.map(places).fillna(len(places)).astype(int)
        values[each.name] = own.to_numpy(int if isinstance(each, Category) else float)
    person = frame["id"].to_numpy() if described.person else None
    weight = (frame["w"] / CAP).to_numpy(np.float32) if described.weight else None
    return Columns(values, OFFICES, pd.Index(OFFICES).get_indexer(frame["office"]), person, weight)


def job_for(formula, mu=MU, described=None, respondents=ALONE, **options):
    described = described or schema()
    question = regression_question(described, formula, "office", **options)
    return Regression(question, described, respondents, mu)


def regress(frame, formula, mu=MU, seed=0, described=None, **options):
    job = job_for(formula, mu, described, **options)
    complete(job, columns(frame, job.plan.schema), seed)
    return RegressionResults(job.result())
