"""Putting a question for synthetic rows to the invented payroll, without Flower."""

import numpy as np
import pandas as pd
from jobs.tables.staff import ALONE, MU, schema

from fedpriv.jobs.here import play
from fedpriv.jobs.synthesis.job import Synthesize
from fedpriv.jobs.synthesis.question import synthesis_question
from fedpriv.privacy.randomness import SeededStream


def synthesized(rows, columns, mu=MU, seed=0, declared=None, whom=ALONE, paid=(), **options):
    """Return the question, its answer, and its rounds. `rows` may be by region."""
    declared = declared or schema()
    question = synthesis_question(declared, "office", columns, **options)
    job = Synthesize(question, declared, whom, mu, paid)
    rounds = play(job, rows if isinstance(rows, dict) else {"all": rows}, SeededStream(seed))
    return question, job.result(), rounds


def drawn(synthesis, rows=None, seed=0):
    return as_frame(synthesis.generator.draw(rows or synthesis.rows, seed))


def as_frame(rows):
    return pd.DataFrame({**rows.values, "office": rows.region})


def misplaced(real, made, columns):
    """Return the total variation between two frames' tables of these columns."""
    shares = [frame.groupby(columns, dropna=False).size() / len(frame) for frame in (real, made)]
    return np.abs(shares[0].sub(shares[1], fill_value=0)).sum() / 2
