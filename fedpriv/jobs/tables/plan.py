"""A question made concrete from public facts: its cells, their labels, and the rounds it takes."""

import math

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.encoding import OTHER
from fedpriv.datasets.schema import Category, Number, Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.bands import band_labels
from fedpriv.jobs.tables.filters import filter_words, position_among
from fedpriv.jobs.tables.question import TableQuestion
from fedpriv.queries.cells import (
    MOST_CELLS,
    Amount,
    Axis,
    CategoryAxis,
    Filter,
    Layout,
    NumberAxis,
    RegionAxis,
    RegionFilter,
    category_labels,
)
from fedpriv.queries.measures import BAND_TOPS, MOST_BINS

MOST_QUANTILE_CELLS = 10_000  # each has a histogram
# Under shared noise, each region draws exact noise for every value, about 75,000 in a second.
MOST_SHARED_DRAWS = 5_000_000
# Parts of μ². A quantile is closed in on in three rounds, and weights add one for their variance.
_QUANTILE_ROUNDS = (0.2, 0.25, 0.55)
_SQUARES_ROUND = 0.15


class TablePlan:
    """Refuses at once a question that is too large, or that names a region that is not public."""

    def __init__(self, question: TableQuestion, schema: Schema, respondents: Respondents) -> None:
        spelled = [_as_shown(each, respondents, question) for each in question.filters]
        question = question.replace(condition=filter_words(schema, spelled, question.region_column))
        self.question, self.schema, self.respondents = question, schema, respondents
        columns = sorted({name for table in question.by for name in table})
        self.labels = {name: self._labels(name) for name in columns}
        self._refuse_too_many_cells()
        found = find_feature(schema, question.of) if question.of else None
        self.number = found if isinstance(found, Number) else None
        self.layout = Layout.from_dict(
            {
                "axes": [self._axis(name) for name in columns],
                "tables": [[columns.index(name) for name in table] for table in question.by],
                "filters": [*question.filters, *self._only_shown_regions()],
                "amount": self._amount(),
                "weighted": question.weighted,
            }
        )
        self.residuals = self.layout.residual_plan()

    @property
    def figure_rounds(self) -> tuple[float, ...]:
        """The part of μ² that each round takes which measures the figures themselves."""
        parts = _QUANTILE_ROUNDS if self.question.statistic == "quantile" else (1.0,)
        left = 1 - _SQUARES_ROUND if self.question.weighted else 1
        return tuple(left * part for part in parts)

    @property
    def rounds(self) -> tuple[float, ...]:
        """The part of μ² that each round takes. They add up to 1."""
        return self.figure_rounds + (_SQUARES_ROUND,) * self.question.weighted

    @property
    def weight_cap(self) -> float:
        """What a row with the largest weight counts for."""
        return self.schema.weight.max if self.schema.weight and self.question.weighted else 1.0

    def stddev(self, mu: float, part: float, regions: int) -> float:
        """Return the noise, in rows, on a value of a round's sum that takes this part of μ²."""
        return self.respondents.stddev(mu * math.sqrt(part), self.schema.rows_per_person, regions)

    def _labels(self, name: str) -> tuple[str, ...]:
        if name == self.question.region_column:
            if labels := self.respondents.shown + (OTHER,) * self.respondents.has_others:
                return labels
            raise FedprivError("No region has a public name.", f"Leave {name} out of the table.")
        feature = find_feature(self.schema, name)
        if isinstance(feature, Category):
            return category_labels(feature)
        return band_labels(feature, dict(self.question.cuts)[name])

    def _axis(self, name: str) -> Axis:
        if name == self.question.region_column:
            return RegionAxis(names=self.respondents.shown, others=self.respondents.has_others)
        feature = find_feature(self.schema, name)
        if isinstance(feature, Category):
            return CategoryAxis(column=name, size=len(self.labels[name]))
        cuts = dict(self.question.cuts)[name]
        return NumberAxis(column=name, cuts=cuts, missing=feature.missing)

    def _amount(self) -> Amount | None:
        if (number := self.number) is None:
            return None
        ends = {"low": number.min, "high": number.max, "log": number.scale == "log"}
        return Amount.from_dict({"column": number.name, **ends})

    def _only_shown_regions(self) -> list[RegionFilter]:
        """Return the filter that leaves out rows with no cell, so that all the tables agree."""
        if self.question.region_column in self.labels and not self.respondents.has_others:
            return [RegionFilter(names=self.respondents.shown)]
        return []

    def _refuse_too_many_cells(self) -> None:
        question, regions = self.question, len(self.respondents.asked)
        cells = sum(math.prod(len(self.labels[name]) for name in table) for table in question.by)
        most, draws_for_a_cell = MOST_CELLS, 2 if question.statistic == "mean" else 1
        if question.statistic == "quantile":
            most, draws_for_a_cell = MOST_QUANTILE_CELLS, len(_QUANTILE_ROUNDS) * (MOST_BINS + 2)
        draws_for_a_cell += len(BAND_TOPS) * question.weighted
        whose = ""
        if self.respondents.colluders and MOST_SHARED_DRAWS // (draws_for_a_cell * regions) < most:
            most = MOST_SHARED_DRAWS // (draws_for_a_cell * regions)
            whose = f" where {regions} regions share the noise"
        if cells > most:
            raise FedprivError(
                f"That would be {cells:,} cells. The limit for this statistic is {most:,}{whose}.",
                "Use fewer columns or tables, or wider bands of numbers.",
            )


def _as_shown(condition: Filter, respondents: Respondents, question: TableQuestion) -> Filter:
    """Return the filter with regions spelled as their public names are. It may name no others."""
    if not isinstance(condition, RegionFilter):
        return condition
    shown, column = respondents.shown, str(question.region_column)
    names = [shown[position_among(shown, name, column)] for name in condition.names]
    return condition.replace(names=names)
