"""A regression's design: how a row gives its outcome and its terms. Only the row itself decides."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import expit

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.rows import Columns
from fedpriv.core.settings.base import Frozen, Natural
from fedpriv.datasets.columns import all_features
from fedpriv.datasets.schema import Schema
from fedpriv.queries.cells import MOST_FILTERS, Filter, RegionAxis, RegionFilter, misfit
from fedpriv.queries.expressions import Expression

MOST_TERMS = 120
MOST_VARIABLES = 60
MOST_IN_A_PRODUCT = 6

Family = Literal["gaussian", "binomial", "poisson"]
_OUTCOMES = {"gaussian": (-np.inf, np.inf), "binomial": (0, 1), "poisson": (0, np.inf)}
_LARGEST_LOG = 200.0  # of a Poisson mean, so that its square is finite

Level = Annotated[int, Field(ge=-(2**53), le=2**53)]
# A variable's position, and the value at which it counts as 1. With None it counts as it is.
Factor = tuple[Natural, Level | None]
Term = Annotated[tuple[Factor, ...], Field(max_length=MOST_IN_A_PRODUCT)]  # () is the intercept


class Levels(Frozen):
    """A variable whose values are labels. A row with a value that is not listed is left out."""

    source: Expression | RegionAxis
    kept: Annotated[tuple[Level, ...], Field(min_length=1, max_length=MOST_TERMS + 1)]

    def of(self, rows: Columns) -> Doubles:
        source = self.source
        values = source.positions(rows) if isinstance(source, RegionAxis) else source.of(rows)
        return np.where(np.isin(values, self.kept), values, np.nan)


@dataclass(frozen=True)
class DesignRows:
    """The rows that a regression uses, and of which `used` marks the places among all."""

    used: Bools
    x: Doubles  # (rows, terms)
    y: Doubles
    offset: Doubles
    weight: Doubles  # from 0 to 1


class Design(Frozen):
    family: Family
    outcome: Expression
    variables: Annotated[tuple[Expression | Levels, ...], Field(max_length=MOST_VARIABLES)]
    terms: Annotated[tuple[Term, ...], Field(min_length=1, max_length=MOST_TERMS)]
    offset: Expression | None = None
    filters: Annotated[tuple[Filter, ...], Field(max_length=MOST_FILTERS)] = ()
    weighted: bool = False

    @property
    def expressions(self) -> list[Expression]:
        sources = (each.source if isinstance(each, Levels) else each for each in self.variables)
        return [e for e in (self.outcome, *sources, self.offset) if isinstance(e, Expression)]

    @property
    def columns(self) -> set[str]:
        """The names of the columns that it reads."""
        filtered = {each.column for each in self.filters if not isinstance(each, RegionFilter)}
        return filtered | {read.column for each in self.expressions for read in each.reads}

    def rows(self, rows: Columns) -> DesignRows:
        """Return the rows that meet the filters, and in which every variable is defined."""
        y, variables = self.outcome.of(rows), [each.of(rows) for each in self.variables]
        offset = self.offset.of(rows) if self.offset else np.zeros(len(rows))
        low, high = _OUTCOMES[self.family]
        used = (low <= y) & (y <= high)
        for values in (y, offset, *variables):
            used &= np.isfinite(values)
        for condition in self.filters:
            used &= condition.keeps(rows)
        weight = np.ones(len(rows))
        if self.weighted and rows.weight is not None:
            weight *= np.clip(np.nan_to_num(rows.weight), 0, 1)
        variables = [values[used] for values in variables]
        x = np.ones((np.count_nonzero(used), len(self.terms)), order="F")
        with np.errstate(all="ignore"):
            for column, term in zip(x.T, self.terms, strict=True):
                for at, level in term:
                    column *= variables[at] if level is None else variables[at] == level
        return DesignRows(used, x, y[used], offset[used], weight[used])

    def mean_and_slope(self, predictor: Doubles) -> tuple[Doubles, Doubles]:
        """Return the outcome's mean at each linear predictor, and its derivative there."""
        if self.family == "gaussian":
            return predictor, np.ones(len(predictor))
        if self.family == "poisson":
            mean = np.exp(np.minimum(predictor, _LARGEST_LOG))
            return mean, mean
        mean = expit(predictor)
        return mean, mean * (1 - mean)

    def objection(self, schema: Schema) -> str | None:
        """Return why rows with this schema do not fit the design."""
        features = {feature.name: feature for feature in all_features(schema)}
        for read in (read for each in self.expressions for read in each.reads):
            if not read.fits(features.get(read.column)):
                return f"its schema has no such column as {read.column[:40]!r}"
        filters = [each for each in self.filters if not isinstance(each, RegionFilter)]
        return misfit(schema, filters, self.weighted)

    @model_validator(mode="after")
    def _refuse_unknown_variables(self) -> Self:
        if any(at >= len(self.variables) for term in self.terms for at, _ in term):
            raise ValueError("a term uses a variable that is not described")
        return self
