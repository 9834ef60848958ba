"""A study's published questions, and the same questions put to other rows or without noise.

A replay runs the question's own job on rows that are at hand. It sends nothing, logs nothing and
keeps nothing, so it spends no budget.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedpriv.attacks.study.membership import Evidence
from fedpriv.attacks.study.result import Protection
from fedpriv.attacks.study.tables import SeenTables, tabulated
from fedpriv.core.arrays import Bools, Ints
from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.plan import TablePlan
from fedpriv.privacy.randomness import Stream
from fedpriv.queries.query import NODE_RESOURCES, GaussianSum
from fedpriv.store.rounds import SavedRound
from fedpriv.store.study_ledger import EntryKind
from fedpriv.study.kinds import KINDS

# A job sizes its bins, clips and steps for its noise. This is what it is told where there is none.
_MU_WITHOUT_NOISE = 1e4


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
        mu = self.mu if noise else _MU_WITHOUT_NOISE
        job, number = KINDS[self.kind].job(self.question, self.schema, self.respondents, mu), 0
        while asked := job.next_round():
            ((name, query),), model = asked.queries.items(), asked.model
            assert isinstance(query, GaussianSum) and isinstance(model, np.ndarray)
            if noise:
                total = query.answer(model, rows, noise, NODE_RESOURCES).astype(np.float64)
            else:
                total = np.asarray(query.exact(model, rows), np.float64)
            number += 1
            job.take(SavedRound(number, weights={name: 1}, mean=total, queries=asked.queries))
        return job.result()

    @property
    def table_plan(self) -> TablePlan:
        return TablePlan(self.question, self.schema, self.respondents)


Seen = dict[Protection, list[Evidence]]


def _tables(asked: Published, members: Columns, noise: Stream, hide_below: int) -> Seen:
    plan = asked.table_plan
    noisy = SeenTables.published(plan, asked.mu, asked.replayed(members, noise))
    figures = () if plan.question.statistic == "count" else asked.replayed(members, None)
    exact = SeenTables.exact(plan, figures, tabulated(plan.layout, members))
    hidden = exact.hiding(tabulated(plan.layout, members, weighted=False), hide_below)
    return {"noise": noisy.evidence(), "hiding": hidden.evidence(), "none": exact.evidence()}


@dataclass(frozen=True)
class Release:
    """A kind of result, and what a reader sees of it when its question is put to some members."""

    name: str
    seen: Callable[[Published, Columns, Stream, int], Seen]
    width: Callable[[Published], int]  # about how many sums one row adds to


RELEASES: dict[EntryKind, Release] = {
    "tables": Release("tables", _tables, lambda asked: len(asked.question.by)),
}


def taken(rows: Columns, which: Ints | Bools) -> Columns:
    values = {name: each[which] for name, each in rows.values.items()}
    person = None if rows.person is None else rows.person[which]
    weight = None if rows.weight is None else rows.weight[which]
    return Columns(values, rows.regions, rows.region[which], person, weight)


def total_mu(questions: Sequence[Published]) -> float:
    return float(np.linalg.norm([each.mu for each in questions]))
