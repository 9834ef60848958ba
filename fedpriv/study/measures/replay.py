"""A study's published questions, and the same questions put to other rows or without noise.

A replay runs the question's own job on rows that are at hand. It sends nothing, logs nothing and
keeps nothing, so it spends no budget.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dp_accounting import GaussianDpEvent

from fedpriv.core.arrays import Bools, Ints
from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs import here
from fedpriv.jobs.job import Job
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.plan import TablePlan
from fedpriv.privacy.randomness import Stream
from fedpriv.privacy.selection import epsilon_of
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.store.rounds import SavedRound
from fedpriv.store.study_ledger import EntryKind
from fedpriv.study.kinds import KINDS

# A job sizes its bins, clips and steps for its noise. Where there is none, it plans for this μ.
MU_WITHOUT_NOISE = 1e4


@dataclass(frozen=True)
class Published:
    """A question whose answer a release holds."""

    number: int  # in the ledger
    kind: EntryKind
    question: Any
    answer: Any
    schema: Schema
    respondents: Respondents
    mu: float

    def replayed(self, rows: Columns, noise: Stream | None) -> Any:
        """Return the answer for these rows: with noise of the same μ from `noise`, or with none."""
        job = self.job(self.mu if noise else MU_WITHOUT_NOISE)
        play(job, rows, noise)
        return job.result()

    def job(self, mu: float) -> Job:
        return KINDS[self.kind].job(self.question, self.schema, self.respondents, mu)

    @property
    def condition(self) -> str:
        """Which rows it is about, in words. It is empty for a question about all."""
        return "" if self.kind == "synthesis" else str(self.question.condition)

    @property
    def table_plan(self) -> TablePlan:
        return TablePlan(self.question, self.schema, self.respondents)


def play(job: Job, rows: Columns, noise: Stream | None) -> list[SavedRound]:
    """Answer a job's rounds as one curator, and return them."""
    return here.play(job, defaultdict(lambda: rows), noise)


def taken(rows: Columns, which: Ints | Bools) -> Columns:
    values = {name: each[which] for name, each in rows.values.items()}
    person = None if rows.person is None else rows.person[which]
    weight = None if rows.weight is None else rows.weight[which]
    return Columns(values, rows.regions, rows.region[which], person, weight)


def epsilon_and_tradeoff(questions: Sequence[Published], delta: float) -> tuple[float, Tradeoff]:
    """Return what is proven of these questions' answers together."""
    mu = float(np.linalg.norm([each.mu for each in questions]))
    return epsilon_of(mu, delta), Tradeoff.worst([GaussianDpEvent(1 / mu)], delta)
