"""The job that fits a regression. All its rounds together are one Gaussian release of μ at most.

1. Histograms of the columns give a first basis, and the number of rows.
2. A few cheap Newton steps come close, and improve the basis.
3. A histogram of people's norms sets the clip norms.
4. The rest of the budget buys one last step, from which the result follows.

What a round takes of μ² may depend on the answers before it, as Gaussian releases allow.
"""

import math
from typing import Literal

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.datasets.schema import Category, Schema
from fedpriv.jobs.job import Job, Planned, Round
from fedpriv.jobs.regression import histograms
from fedpriv.jobs.regression.finishing import finished
from fedpriv.jobs.regression.fit import Fit
from fedpriv.jobs.regression.inference import Inference, infer
from fedpriv.jobs.regression.outlook import widening
from fedpriv.jobs.regression.plan import RegressionPlan
from fedpriv.jobs.regression.question import RegressionQuestion
from fedpriv.jobs.regression.search import Search
from fedpriv.jobs.regression.stand_ins import StandIns
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.rounds import Rounds, answered
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries.cells import NumberAxis
from fedpriv.queries.query import GaussianSum
from fedpriv.queries.regression import (
    Fractions,
    HistogramsQuery,
    NewtonQuery,
    RegressionQuery,
    Sums,
)
from fedpriv.store.rounds import SavedRound

Stage = Literal["histograms", "steps", "norms", "last", "done"]

# Parts of μ². An early step takes what makes its curvature this exact, within these limits.
_HISTOGRAMS, _NORMS = 0.04, 0.035
_CURVATURE_ERROR, _LEAST_STEP, _MOST_STEP, _STEP_FOR_NORMS = 0.08, 0.01, 0.07, 40
_ALL_STEPS = {"gaussian": 0.21, "binomial": 0.28, "poisson": 0.28}
_EARLY = Fractions(score=0.35, curvature=0.5, norms=0.15)
_CLOSE_ENOUGH = 2.5  # times a step's own noise
_LEAST_OF_THE_LAST = (0.4, 0.1, 0.08)  # for its score, its curvature and its spread
_SEEN = 3.0  # standard deviations, above which the level "(other)" is taken to have rows


class Regression(Job):
    """Asks its rounds one after the other, each in the light of those before.

    Args:
        question: From `regression_question`.
        schema: The one that the question was checked against.
        respondents: Whom to ask. A node that misses a round is not asked the later ones.
        mu: What all the rounds together may cost one person.
    """

    def __init__(
        self, question: RegressionQuestion, schema: Schema, respondents: Respondents, mu: float
    ) -> None:
        self.plan = RegressionPlan(question, schema, respondents)
        StandIns(self.plan).possible()  # refuses terms that no rows could tell apart
        self._rounds = Rounds(respondents, mu, schema.rows_per_person)
        self._stage: Stage = "histograms"
        self._left = 1.0  # of μ²
        self._steps, self._rows = 0, 0.0
        self._found: Inference | None = None
        self._notes: list[str] = []

    def next_round(self) -> Round | None:
        if self._stage == "done":
            return None
        query = self._query(self._rounds.noise(self._part()))
        return Round(self._rounds.to_each(query), same_regions_follow=self._stage != "last")

    def planned(self) -> Planned:
        """Later queries depend on the answers. The next stands in, at the cost of them all."""
        if self._stage == "done":
            return {}
        return self._rounds.planned([self._query(self._rounds.noise(self._left))])

    def take(self, finished: SavedRound) -> None:
        part = self._part()  # as it was asked, of the regions that were there
        if not self._rounds.add(finished):
            return
        queries = answered(finished)
        stddev, total = GaussianSum.stddev_of_total(queries), finished.total.astype(np.float64)
        self._left -= part
        if isinstance(query := queries[0], HistogramsQuery):
            counts = np.split(total / query.unit, np.cumsum(query.sizes)[:-1])
            self._take_histograms(query, counts, stddev / query.unit)
        elif isinstance(query, NewtonQuery):
            self._take_sums(query, query.sums(total), query.stddevs(stddev))

    def result(self) -> Fit:
        assert self._stage == "done", "the regression has rounds left"
        absent = self._rounds.absent
        lacking = [f"It lacks the rows of {', '.join(absent)}, which did not answer."] * bool(
            absent
        )
        return finished(self.plan, self._found, self._rows, [*self._notes, *lacking])

    def _take_histograms(
        self, query: HistogramsQuery, counts: list[Doubles], stddev: float
    ) -> None:
        self._rows = rows = histograms.total(counts)
        self.plan = plan = self._without_unseen_others(counts, stddev)
        mu = 1 / self._stddev(1.0)
        if math.isinf(widening(rows, len(plan.names), mu)) or rows < len(plan.names):
            self._notes.append(
                f"There are too few rows for {len(plan.names)} terms at this ε, so the regression "
                f"stopped after counting them. That took {_HISTOGRAMS:.0%} of its budget."
            )
            self._stage = "done"
            return
        numbers = {at for at, axis in enumerate(query.axes) if isinstance(axis, NumberAxis)}
        counts = [
            histograms.of_numbers(own, rows, stddev)
            if at in numbers
            else histograms.of_labels(own, rows)
            for at, own in enumerate(counts)
        ]
        stand_ins, most_rows = StandIns(plan), plan.schema.rows_per_person
        possible, typical = stand_ins.possible(), stand_ins.typical(counts)
        self._search = Search(plan.design, possible, typical, rows, mu, most_rows)
        self._stage = "steps"

    def _without_unseen_others(self, counts: list[Doubles], stddev: float) -> RegressionPlan:
        """Most schemas allow for labels that they do not list, and most tables have none."""
        plan, others = self.plan, {}
        for (name, feature), own in zip(plan.features.items(), counts, strict=False):
            if isinstance(feature, Category) and feature.other:
                others[name] = own[len(feature.categories)]
        if plan.has_region:
            others[str(plan.question.region_column)] = counts[len(plan.features)][-1]
            if not plan.respondents.shown:
                self._notes.append("No region is large enough to be named, so none has a term.")
        unseen = [name for name, count in others.items() if count < _SEEN * stddev + 0.5]
        without = RegressionPlan(plan.question, plan.schema, plan.respondents, unseen)
        pairs = zip(plan.variables, without.variables, strict=True)
        if shorter := {before.name: None for before, now in pairs if before.levels != now.levels}:
            self._notes.append(
                f"Rows whose {' or '.join(shorter)} has a label that the schema does not list are "
                "left out, as there are too few for a term, if any."
            )
        return without

    def _take_sums(self, query: NewtonQuery, sums: Sums[Doubles], stddevs: Sums[float]) -> None:
        search, family = self._search, self.plan.design.family
        if self._stage == "last":
            self._found, self._stage = infer(search, sums, stddevs, query.score_clip), "done"
            return
        search.take_norms(query, sums, stddevs)
        if self._stage == "norms":
            self._stage = "last"
            return
        self._steps += 1
        is_close = search.step(query, sums, stddevs) < _CLOSE_ENOUGH
        with_another = 1 - _HISTOGRAMS - self._left + self._part()
        is_enough = is_close and (family == "gaussian" or self._steps > 1)
        if is_enough or with_another > _ALL_STEPS[family] + 1e-9:
            self._stage = "norms"

    def _part(self) -> float:
        """Return the part of μ² that the next round takes."""
        if self._stage != "steps":
            return {"histograms": _HISTOGRAMS, "norms": _NORMS}.get(self._stage, self._left)
        search, stddev = self._search, self._stddev(1.0)
        error = 3.2 * search.terms**1.5 * stddev * self.plan.schema.rows_per_person / search.rows
        needed = max((error / _CURVATURE_ERROR) ** 2, _STEP_FOR_NORMS * stddev**2 / search.rows)
        return float(np.clip(needed, _LEAST_STEP, _MOST_STEP))

    def _query(self, noise: GaussianNoise) -> RegressionQuery:
        design = self.plan.design
        if self._stage == "histograms":
            return HistogramsQuery(noise=noise, design=design, axes=tuple(self.plan.axes))
        search, is_early = self._search, self._stage == "steps"
        part = self._part() if is_early else self._left
        score, curvature = (_EARLY.score, _EARLY.curvature) if is_early else (0.65, 0.25)
        score_clip = search.score_clip(self._stddev(part * score), is_last=not is_early)
        curvature_clip = search.curvature_clip(self._stddev(part * curvature))
        fractions = _EARLY if is_early else Fractions(norms=1.0)
        if self._stage == "last":
            fractions = self._last_fractions(score_clip, curvature_clip)
        return NewtonQuery(
            noise=noise,
            design=design,
            coefficients=tuple(search.coefficients.tolist()),
            basis=tuple(map(tuple, search.basis.matrix.tolist())),
            score_clip=score_clip,
            curvature_clip=curvature_clip,
            fractions=fractions,
        )

    def _last_fractions(self, score_clip: float, curvature_clip: float) -> Fractions:
        """Divide the last round so that the intervals are narrowest.

        Each part widens their variance by a cost over its fraction, so it gets that cost's root.
        """
        search, stddev = self._search, self._stddev(self._left)
        values = np.maximum(np.linalg.eigvalsh(search.basis.curvature), 0.15 * search.rows)
        of_score = (score_clip * stddev) ** 2 / search.spread(score_clip)
        with_noise = 1 + of_score / 0.65
        costs = (
            of_score / with_noise,
            2 * np.sum((curvature_clip * stddev / values) ** 2),
            1.2 * (of_score / stddev / with_noise) ** 2,
        )
        parts = np.maximum(np.sqrt(costs) / np.sum(np.sqrt(costs)), _LEAST_OF_THE_LAST).tolist()
        return Fractions(score=parts[0], curvature=parts[1], spread=parts[2])

    def _stddev(self, part: float) -> float:
        """Return the noise on a sum that takes this part of μ², over its clip norm."""
        return self._rounds.stddev(part, 1)
