"""The job that makes a generator of synthetic rows. Its rounds together are one release of μ.

It asks only for tables of counts, in three stages:

1. Each column by itself, in narrow cells. That decides the bins.
2. All pairs of columns, roughly. That shows which columns depend on which.
3. The pairs and triples where the rest of the budget lowers the error most.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import combinations, islice

from fedpriv.datasets.schema import Schema
from fedpriv.jobs.job import Job, Planned, Round
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.rounds import Rounds
from fedpriv.jobs.synthesis import allocation, fitting
from fedpriv.jobs.synthesis.columns import BinnedColumn
from fedpriv.jobs.synthesis.generator import Generator
from fedpriv.jobs.synthesis.measurements import (
    LEAST_STDDEV,
    Answer,
    most_precise,
    pooled,
    with_margins,
)
from fedpriv.jobs.synthesis.paid import PaidTables, pooled_total
from fedpriv.jobs.synthesis.plan import FOR_SCREENING, Request, SynthesisPlan, requests_for
from fedpriv.jobs.synthesis.question import SynthesisQuestion
from fedpriv.jobs.synthesis.result import Synthesis
from fedpriv.queries.measures import Sums
from fedpriv.queries.residuals import Axes
from fedpriv.queries.tables import TablesQuery
from fedpriv.store.rounds import SavedRound


class Synthesize(Job):
    """Refuses at once a question whose rules leave no row possible.

    Args:
        question: From `synthesis_question`.
        schema: The one that the question was checked against.
        respondents: Whom to ask. A node that misses a round is not asked the later ones.
        mu: What all the rounds together cost one person. At infinity they have no noise.
        paid: The answers to earlier tables. They enter the last fit, and decide no query.
    """

    def __init__(
        self,
        question: SynthesisQuestion,
        schema: Schema,
        respondents: Respondents,
        mu: float,
        paid: Iterable[Answer] = (),
    ) -> None:
        self._plan, self._question = SynthesisPlan(question, schema, respondents), question
        self._mu, self._paid = mu, paid
        self._rounds = Rounds(respondents, mu, schema.rows_per_person)
        self._answers: list[Answer] = []

    def next_round(self) -> Round | None:
        request = next(islice(self._requests(), len(self._answers), None), None)
        return Round(self._rounds.to_each(self._query(request))) if request else None

    def planned(self) -> Planned:
        """Later tables depend on the answers, but their cost does not. The next stand in."""
        *answered, following = [*islice(self._requests(), len(self._answers) + 1)]
        if len(answered) < len(self._answers):
            return {}
        rest = self._query(Request(following.layout, 1 - sum(each.part for each in answered)))
        return self._rounds.planned([rest])

    def take(self, finished: SavedRound) -> None:
        if self._rounds.add(finished):
            self._answers.append(Answer.of(finished))

    def result(self) -> Synthesis:
        assert self.next_round() is None, "the generator has rounds left"
        plan, question, regions = self._plan, self._question, frozenset(self._rounds.present)
        screening, main = self._answers_to(self._screening), self._answers_to(self._main)
        tables = pooled([*screening, *main], question)
        paid = [
            answer
            for answer in self._paid
            if answer.regions == regions and answer.query.layout.weighted == question.weighted
        ]
        tables[()] = pooled_total(tables[()], paid)
        sums, paid_tables = PaidTables(self._columns).read(paid)
        total = fitting.total_of(tables)
        rows = self._answers_to(plan.row_count)[0].total if question.weighted else total
        found = fitting.fit(
            self._structure.order,
            {each: tables[each] for each in with_margins([*self._structure.tables, *self._parts])},
            sums,
            [*plan.gaps(self._columns), *plan.empty_bins(self._columns, tables)],
            self._priors,
            fitting.thorough(rows),
        )
        return Synthesis(
            generator=Generator(columns=self._columns, steps=found.steps, never=question.never),
            rows=max(round(rows), 1),
            total=total,
            measured=most_precise([screening, main], question, regions),
            paid_tables=paid_tables,
            absent=self._rounds.absent,
        )

    def _requests(self) -> Iterator[Request]:
        """Yield the rounds in order. Each stage is planned when the one before it is answered."""
        yield from self._plan.histograms
        yield from self._screening
        yield from self._main
        yield from self._plan.row_count

    def _answers_to(self, stage: list[Request]) -> list[Answer]:
        start = next(at for at, each in enumerate(self._requests()) if each is stage[0])
        return self._answers[start : start + len(stage)]

    @cached_property
    def _columns(self) -> tuple[BinnedColumn, ...]:
        histograms = pooled(self._answers_to(self._plan.histograms), self._question)
        return self._plan.binned(histograms, self._stddev())

    @cached_property
    def _screening(self) -> list[Request]:
        sizes = [column.size for column in self._columns]
        tables = combinations(range(len(sizes)), min(len(sizes), 2))
        parts = {table: math.prod(sizes[column] for column in table) ** 0.5 for table in tables}
        return self._requests_for(parts, FOR_SCREENING)

    @cached_property
    def _screened(self) -> fitting.Tables:
        return pooled(self._answers_to(self._screening), self._question)

    @cached_property
    def _structure(self) -> allocation.Structure:
        return allocation.structure_of(self._screened, len(self._columns), self._plan.aims)

    @cached_property
    def _priors(self) -> fitting.Priors:
        """How strong each term may be: a pair's by a rough fit, and a triple's by a guess."""
        structure, gaps = self._structure, self._plan.gaps(self._columns)
        tables = {each: self._screened[each] for each in with_margins(structure.tables)}
        rough = fitting.fit(structure.order, tables, [], gaps, {}, fitting.ROUGH)
        return rough.priors | allocation.triple_priors(structure, self._screened)

    @cached_property
    def _parts(self) -> dict[Axes, float]:
        precision = self._plan.for_the_rest / self._stddev() ** 2
        return allocation.allocate(self._screened, self._priors, self._plan.aims, precision)

    @cached_property
    def _main(self) -> list[Request]:
        return self._requests_for(self._parts, self._plan.for_the_rest)

    def _requests_for(self, parts: dict[Axes, float], budget: float) -> list[Request]:
        axes = [column.axis for column in self._columns]
        return requests_for(axes, parts, budget, self._question.weighted)

    def _stddev(self) -> float:
        """Return the noise on one count that had the whole budget, if all the regions answer."""
        respondents, rows = self._plan.respondents, self._plan.schema.rows_per_person
        return max(respondents.stddev(self._mu, rows, len(respondents.asked)), LEAST_STDDEV)

    def _query(self, request: Request) -> TablesQuery:
        noise = self._rounds.noise(request.part)
        return TablesQuery(noise=noise, layout=request.layout, measure=Sums(statistic="count"))
