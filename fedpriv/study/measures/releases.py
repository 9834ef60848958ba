"""What a reader sees of each kind of answer, when its question is replayed on some members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.attacks.study.coefficients import Coefficients
from fedpriv.attacks.study.membership import Evidence
from fedpriv.attacks.study.result import Protection
from fedpriv.attacks.study.synthetic import SyntheticRows
from fedpriv.attacks.study.tables import SeenTables, tabulated
from fedpriv.core.rows import Columns
from fedpriv.jobs.regression.job import Regression
from fedpriv.jobs.synthesis.job import Synthesize
from fedpriv.jobs.synthesis.measurements import Answer
from fedpriv.privacy.randomness import SeededStream, Stream
from fedpriv.store.study_ledger import EntryKind
from fedpriv.study.measures.replay import MU_WITHOUT_NOISE, Published, play

Seen = dict[Protection, list[Evidence]]


@dataclass(frozen=True)
class Replays:
    questions: Sequence[Published]
    members: Columns
    hide_below: int
    seed: int

    def noise(self, asked: Published) -> Stream:
        """Return a question's noise, which is the same each time."""
        return SeededStream("replay", self.seed, asked.number)


def _tables(replays: Replays, asked: Published) -> Seen:
    plan, members = asked.table_plan, replays.members
    noisy = SeenTables.published(plan, asked.mu, asked.replayed(members, replays.noise(asked)))
    figures = () if plan.question.statistic == "count" else asked.replayed(members, None)
    exact = SeenTables.exact(plan, figures, tabulated(plan.layout, members))
    hidden = exact.hiding(tabulated(plan.layout, members, weighted=False), replays.hide_below)
    return {"noise": noisy.evidence(), "hiding": hidden.evidence(), "none": exact.evidence()}


def _coefficients(replays: Replays, asked: Published) -> Seen:
    def evidence(mu: float, noise: Stream | None) -> list[Evidence]:
        job = Regression(asked.question, asked.schema, asked.respondents, mu)
        play(job, replays.members, noise)
        fit = job.result()
        sampling = np.array([each.sampling_error for each in fit.coefficients])
        return [Coefficients(job.plan.design, fit.values, fit.errors**2 - sampling**2)]

    noisy = evidence(asked.mu, replays.noise(asked))
    return {"noise": noisy, "none": evidence(MU_WITHOUT_NOISE, None)}


def _synthetic_rows(replays: Replays, asked: Published) -> Seen:
    def evidence(mu: float, noise: Stream | None, paid: list[Answer]) -> list[Evidence]:
        job = Synthesize(asked.question, asked.schema, asked.respondents, mu, paid)
        play(job, replays.members, noise)
        made = job.result()
        stddevs = {each.columns: each.stddev for each in made.measured if noise}
        rows = made.generator.draw(made.rows, 0)
        return [SyntheticRows(rows, made.generator, stddevs, asked.question.weighted)]

    paid = [
        Answer.of(finished)
        for each in _earlier_tables(asked, replays.questions)
        for finished in play(each.job(each.mu), replays.members, replays.noise(each))
    ]
    noisy = evidence(asked.mu, replays.noise(asked), paid)
    return {"noise": noisy, "none": evidence(MU_WITHOUT_NOISE, None, [])}


def _earlier_tables(asked: Published, questions: Sequence[Published]) -> list[Published]:
    """Return the tables that a generator is fitted to besides its own, at no cost."""
    if asked.kind != "synthesis" or not asked.answer.paid_tables:
        return []
    return [each for each in questions if each.kind == "tables" and each.number < asked.number]


def drawn_on(some: Sequence[Published], questions: Sequence[Published]) -> list[Published]:
    """Return all the questions whose noisy sums enter the answers to `some`."""
    earlier = (each for asked in some for each in _earlier_tables(asked, questions))
    return list({each.number: each for each in (*some, *earlier)}.values())


@dataclass(frozen=True)
class Release:
    name: str  # for the report
    seen: Callable[[Replays, Published], Seen]
    width: Callable[[Published], int]  # about how many sums one row adds to
    figures: Callable[[Published], int]  # about how many the answer holds


def _terms(asked: Published) -> int:
    return len(asked.answer.names)


def _pairs_of_columns(asked: Published) -> int:
    return len(asked.question.columns) ** 2


RELEASES: dict[EntryKind, Release] = {
    "tables": Release(
        "tables",
        _tables,
        width=lambda asked: len(asked.question.by),
        figures=lambda asked: asked.table_plan.layout.cells,
    ),
    "regression": Release("coefficients", _coefficients, width=_terms, figures=_terms),
    "synthesis": Release(
        "synthetic rows", _synthetic_rows, width=_pairs_of_columns, figures=_pairs_of_columns
    ),
}
