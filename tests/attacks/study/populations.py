"""Made-up people, and questions about them that are answered without a study's folder."""

import numpy as np

from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.question import table_question
from fedpriv.privacy.randomness import SeededStream
from fedpriv.study.measures.replay import Published

DELTA = 1e-5


def population(people, sizes, rows_each=1, weighted=False, seed=0):
    """Return a schema and rows, with even categories c0, c1, … of these sizes and a number, pay."""
    random, rows = np.random.default_rng(seed), people * rows_each
    plain = {"kind": "category", "other": False, "missing": False}
    features = [
        {"name": f"c{at}", "categories": [f"v{n}" for n in range(size)], **plain}
        for at, size in enumerate(sizes)
    ]
    described = {"features": [*features, {"name": "pay", "kind": "number", "min": 0, "max": 100}]}
    if rows_each > 1:
        described["person"] = {"column": "who", "max_rows": rows_each}
    if weighted:
        described["weight"] = {"column": "weight", "max": 40}
    values = {f"c{at}": random.integers(size, size=rows) for at, size in enumerate(sizes)}
    values["pay"] = random.uniform(0, 100, rows)
    person = np.arange(rows) // rows_each if rows_each > 1 else None
    weight = random.uniform(0.5, 1, rows).astype(np.float32) if weighted else None
    return Schema.from_dict(described), Columns(values, ("",), np.zeros(rows, int), person, weight)


def published(schema, rows, by, mu, number=1, **statistic):
    question = table_question(schema, by, None, **statistic)
    asked = (schema, Respondents(("all",), None, ()), mu)
    answer = Published(number, "tables", question, None, *asked).replayed(
        rows, SeededStream(number)
    )
    return Published(number, "tables", question, answer, *asked)
