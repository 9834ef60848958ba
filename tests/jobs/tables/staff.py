"""An invented payroll, and a way to put a job to it without Flower."""

import numpy as np

from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.job import Tables
from fedpriv.jobs.tables.question import table_question
from fedpriv.privacy.randomness import SeededStream
from fedpriv.store.rounds import SavedRound

OFFICES = ("East", "North", "South", "West")
ALONE = Respondents(("all",), None, OFFICES)
SHARING = Respondents(OFFICES, 1, OFFICES)
APART = Respondents(OFFICES, None, OFFICES)
MU = 0.268  # ε = 1
CAP = 400
PLAIN = {"missing": False, "kind": "category", "other": False}
FEATURES = [
    {"name": "gender", "categories": ["woman", "man"], **PLAIN},
    {"name": "grade", "categories": ["junior", "middle", "senior", "head, acting"], **PLAIN},
    {"name": "age", "kind": "number", "min": 18, "max": 70, "whole": True, "missing": False},
    {"name": "hours", "kind": "number", "min": 0, "max": 60, "missing": False},
    {"name": "salary", "kind": "number", "min": 0, "max": 500_000, "scale": "log"},
    {"name": "hired", "kind": "date", "min": "2000-01-01", "max": "2019-12-31", "missing": False},
]


def schema(rows_per_person=1, weights=False):
    person = {"column": "id", "max_rows": rows_per_person} if rows_per_person > 1 else None
    weight = {"column": "w", "max": CAP} if weights else None
    return Schema.from_dict({"features": FEATURES, "person": person, "weight": weight})


def staff(people, seed=0, rows_per_person=1, weights=False):
    """A person's rows are much alike. Salaries are skewed, and seniors have smaller weights."""
    random = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), random.integers(1, rows_per_person + 1, people))
    count = len(person)
    grade = random.choice(4, people, p=[0.5, 0.3, 0.17, 0.03])[person]
    grade = np.where(random.random(count) < 0.1, np.minimum(grade + 1, 3), grade)
    talent = random.normal(0, 0.7, people)[person] + random.normal(0, 0.2, count)
    salary = np.exp(10 + 0.3 * grade + talent)
    values = {
        "gender": random.integers(2, size=people)[person],
        "grade": grade,
        "age": random.integers(18, 71, people)[person].astype(float),
        "hours": 60 * random.beta(5, 3, people)[person],
        "salary": np.where(random.random(count) < 0.02, np.nan, salary),
        "hired": random.integers(10957, 18262, people)[person].astype(float),
    }
    weight = np.exp(random.normal(4.5, 0.6, people))[person] / (1 + 0.4 * grade)
    return Columns(
        values,
        OFFICES,
        random.choice(4, people, p=[0.4, 0.3, 0.2, 0.1])[person],
        person if rows_per_person > 1 else None,
        np.minimum(weight / CAP, 1).astype(np.float32) if weights else None,
    )


def some(rows, which):
    person, weight = (None if each is None else each[which] for each in (rows.person, rows.weight))
    values = {name: column[which] for name, column in rows.values.items()}
    return Columns(values, rows.regions, rows.region[which], person, weight)


def complete(job, rows, seed=0, absent=lambda number: ()):
    """Play every round as the loop would, and return them. "all" holds every region's rows."""
    rounds = []
    while asked := job.next_round():
        number = len(rounds) + 1
        present = [name for name in asked.queries if name not in absent(number)]
        queries = {name: asked.queries[name].among(len(present)) for name in present}
        total = 0
        for name, query in queries.items():
            own = rows if name == "all" else some(rows, rows.region == rows.regions.index(name))
            total += query.answer(asked.model, own, SeededStream(seed, number, name), None)
        mean = query.mean_of_shares(total, len(present)) if query.is_share else total / len(present)
        weights = dict.fromkeys(present, 1 / len(present))
        rounds.append(SavedRound(number, weights=weights, mean=mean, queries=queries))
        job.take(rounds[-1])
    return rounds


def job_for(rows, by, mu=MU, respondents=ALONE, rows_per_person=1, **options):
    described = schema(rows_per_person, rows.weight is not None)
    return Tables(table_question(described, by, "office", **options), described, respondents, mu)


def tables(rows, by, seed=0, **options):
    complete(job := job_for(rows, by, **options), rows, seed)
    return job.result()
