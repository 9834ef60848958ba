"""The job that makes tables. All its rounds together are one Gaussian release of μ."""

import numpy as np

from fedpriv.datasets.schema import Schema
from fedpriv.jobs.job import Job, Planned, Round
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.rounds import Rounds, answered
from fedpriv.jobs.tables.estimators import Estimator, Measured
from fedpriv.jobs.tables.figures import Figures, Statistic
from fedpriv.jobs.tables.finishing import finished_tables
from fedpriv.jobs.tables.plan import TablePlan
from fedpriv.jobs.tables.quantiles import Quantiles
from fedpriv.jobs.tables.question import TableQuestion
from fedpriv.jobs.tables.sampling import sums_of_squares
from fedpriv.jobs.tables.sums import Means, Shares, Totals
from fedpriv.queries.measures import Measure, Squares
from fedpriv.queries.query import GaussianSum
from fedpriv.queries.tables import UNIT, TablesQuery
from fedpriv.store.rounds import SavedRound

_ESTIMATORS: dict[Statistic, type[Estimator]] = {
    "count": Totals,
    "total": Totals,
    "share": Shares,
    "mean": Means,
    "quantile": Quantiles,
}


class Tables(Job):
    """Asks for the figures, and then, if they are weighted, for their sampling variance.

    Args:
        question: From `table_question`.
        schema: The one that the question was checked against.
        respondents: Whom to ask. A node that misses a round is not asked the later ones.
        mu: What all the rounds together cost one person.
    """

    def __init__(
        self, question: TableQuestion, schema: Schema, respondents: Respondents, mu: float
    ) -> None:
        self._plan = TablePlan(question, schema, respondents)
        self._rounds = Rounds(respondents, mu, schema.rows_per_person)
        self._estimator = _ESTIMATORS[question.statistic](self._plan)
        self._taken: list[Measured] = []

    def next_round(self) -> Round | None:
        if not (parts := self._parts_left()):
            return None
        query = self._query(self._next_measure(parts[0]), parts[0])
        return Round(self._rounds.to_each(query), same_regions_follow=len(parts) > 1)

    def planned(self) -> Planned:
        """Later measures depend on the answers, but their cost does not. The next stands in."""
        if not (parts := self._parts_left()):
            return {}
        measure = self._next_measure(parts[0])
        return self._rounds.planned([self._query(measure, part) for part in parts])

    def take(self, finished: SavedRound) -> None:
        if not self._rounds.add(finished):
            return
        queries = answered(finished)
        assert isinstance(queries[0], TablesQuery)
        stddev = GaussianSum.stddev_of_total(queries) / UNIT
        values = np.asarray(finished.total, np.float64) / UNIT
        measured = Measured(queries[0].measure, values, stddev, tuple(finished.weights))
        self._taken.append(measured)
        if not isinstance(measured.measure, Squares):
            self._estimator.take(measured)

    def result(self) -> tuple[Figures, ...]:
        """Return a finished table for each of the question's, once no round is left."""
        assert not self._parts_left(), "the tables have rounds left"
        plan, rounds = self._plan, self._taken
        regions = rounds[len(plan.figure_rounds) - 1].regions
        squares = np.zeros(plan.layout.cells)
        if plan.question.weighted:
            sizes, rows_per_person = self._estimator.sizes(), plan.schema.rows_per_person
            squares = sums_of_squares(rounds[-1], plan.layout, rows_per_person, sizes)
            squares *= len(regions) / len(rounds[-1].regions)
        return finished_tables(plan, self._estimator.intervals(squares), regions)

    def _parts_left(self) -> tuple[float, ...]:
        return self._plan.rounds[len(self._taken) :]

    def _next_measure(self, part: float) -> Measure:
        plan = self._plan
        if len(self._taken) < len(plan.figure_rounds):
            stddev = self._rounds.stddev(part, plan.schema.rows_per_person)
            return self._estimator.next_measure(stddev)
        centres = tuple(self._estimator.centres().tolist())
        level = plan.question.level or 0.5
        return Squares(statistic=plan.question.statistic, centres=centres, level=level)

    def _query(self, measure: Measure, part: float) -> TablesQuery:
        return TablesQuery(
            noise=self._rounds.noise(part), layout=self._plan.layout, measure=measure
        )
