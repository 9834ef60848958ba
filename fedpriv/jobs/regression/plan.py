"""A question made concrete from public facts: its terms, their names, and the columns' bins."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice, product

import numpy as np
from patsy import Term as PatsyTerm
from patsy.redundancy import pick_contrasts_for_term

from fedpriv.core.arrays import Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.encoding import OTHER
from fedpriv.datasets.schema import Category, Date, Feature, Number, Schema, fold
from fedpriv.jobs.regression.formula import read_formula, too_many_terms
from fedpriv.jobs.regression.question import RegressionQuestion
from fedpriv.jobs.regression.variables import Variable, VariableReader
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.bands import value_of
from fedpriv.jobs.tables.filters import position_among
from fedpriv.queries.cells import (
    Amount,
    Axis,
    CategoryAxis,
    CategoryFilter,
    NumberAxis,
    RegionAxis,
    RegionFilter,
    category_labels,
)
from fedpriv.queries.design import MOST_TERMS, Design, Levels, Term
from fedpriv.queries.expressions import Apply, Expression, Read

_WIDE = 500  # a range from about 0 to more than this is that of an amount, such as a salary
_BINS = 24  # of a number's histogram


class RegressionPlan:
    """Refuses at once a question that is too large, or that names a level that is not public.

    Args:
        question: From `regression_question`.
        schema: The one that the question was checked against.
        respondents: They give the regions' public names.
        without_others: The columns whose level "(other)" is left out, and its rows with it.
    """

    def __init__(
        self,
        question: RegressionQuestion,
        schema: Schema,
        respondents: Respondents,
        without_others: Collection[str] = (),
    ) -> None:
        self.question, self.schema, self.respondents = question, schema, respondents
        self.formula = read_formula(
            question.formula, VariableReader(schema, question.region_column)
        )
        self.region_axis = RegionAxis(names=respondents.shown, others=True)
        for condition in question.filters:
            if isinstance(condition, RegionFilter) and respondents.shown:
                for name in condition.names:
                    position_among(respondents.shown, name, str(question.region_column))
        self.variables = [self._leveled(each, without_others) for each in self.formula.variables]
        terms = list(islice(self._terms(), MOST_TERMS + 1))
        if len(terms) > MOST_TERMS:
            raise too_many_terms()
        self.names = [name for name, _ in terms]
        self.design = Design.from_dict(
            {
                "family": question.family,
                "outcome": self.formula.outcome.expression,
                "variables": [self._sent(each) for each in self.variables],
                "terms": [term for _, term in terms],
                "offset": self.formula.offset,
                "filters": question.filters,
                "weighted": question.weighted,
            }
        )
        used = sorted({read.column for each in self.design.expressions for read in each.reads})
        self.features = {name: find_feature(schema, name) for name in used}
        self.has_region = any(each.expression is None for each in self.variables)

    @property
    def is_linear_in_a_share(self) -> bool:
        """Whether the model is linear, although the outcome can only be 0 or 1."""
        first, *others = self.design.outcome.steps
        is_binary = self.formula.is_binary
        if isinstance(first, Read) and not others:
            own = self.features[first.column]
            is_binary |= isinstance(own, Number) and own.whole and (own.min, own.max) == (0, 1)
            is_binary |= set(first.numbers) - {None} == {0, 1}
        return is_binary and self.question.family == "gaussian"

    @property
    def axes(self) -> list[Axis]:
        """The bins of each of `features`, and then the region's if that is a variable."""
        found = [self._axis(feature) for feature in self.features.values()]
        return [*found, *[self.region_axis] * self.has_region]

    def edges(self, feature: Number | Date) -> Doubles:
        """Return the edges of a number's bins.

        They are log-like for an amount, and for the outcome, whose zeros must stand out.
        """
        low, high = value_of(feature, feature.min), value_of(feature, feature.max)
        if isinstance(feature, Number) and feature.whole and high - low < _BINS:
            return np.arange(math.ceil(low) - 0.5, math.floor(high) + 1, dtype=np.float64)
        is_log = isinstance(feature, Number) and feature.scale == "log"
        is_log |= isinstance(feature, Number) and high > _WIDE and abs(low) < high / 100
        is_log |= any(read.column == feature.name for read in self.design.outcome.reads)
        is_log |= any(_is_log_of(each, feature.name) for each in self.design.expressions)
        scale = Amount(column=feature.name, low=low, high=high, log=is_log)
        return np.unique(scale.at_place(np.linspace(0, 1, _BINS + 1)))

    def _axis(self, feature: Feature) -> Axis:
        if isinstance(feature, Category):
            return CategoryAxis(column=feature.name, size=len(category_labels(feature)))
        cuts = tuple(self.edges(feature)[1:-1].tolist())
        return NumberAxis(column=feature.name, cuts=cuts, missing=False)

    def _leveled(self, variable: Variable, without_others: Collection[str]) -> Variable:
        """Return the variable with the levels that the filters leave, and its reference first."""
        if not variable.has_labels:
            return variable
        levels = list(variable.levels)
        if variable.expression is None:
            if not self.respondents.shown:  # their names are still to be released, or none was
                return replace(variable, levels=((0, OTHER),))
            levels = list(
                enumerate(self.respondents.shown + (OTHER,) * self.respondents.has_others)
            )
        for each in self.question.filters:
            if isinstance(each, CategoryFilter) and each.column == variable.name:
                levels = [level for level in levels if level[0] in each.kept]
            if isinstance(each, RegionFilter) and variable.expression is None:
                levels = [own for own in levels if (fold(own[1]) in each.names) != each.excluded]
        if variable.name in without_others and variable.reference != OTHER and len(levels) > 2:
            levels = [level for level in levels if level[1] != OTHER]
        if len(levels) > MOST_TERMS:
            raise too_many_terms()
        if len(levels) < 2:
            raise FedprivError(
                f"{variable.text} has only one level here, so there is nothing to compare.",
                "Leave it out of the formula.",
            )
        if variable.reference is not None:
            at = position_among([label for _, label in levels], variable.reference, variable.name)
            levels.insert(0, levels.pop(at))
        return replace(variable, levels=tuple(levels))

    def _sent(self, variable: Variable) -> Expression | Levels | None:
        if not variable.has_labels:
            return variable.expression
        kept = tuple(value for value, _ in variable.levels)
        return Levels(source=variable.expression or self.region_axis, kept=kept)

    def _terms(self) -> Iterator[tuple[str, Term]]:
        """Name and order the terms as statsmodels does. None is a combination of the others."""
        numbers = {at for at, each in enumerate(self.variables) if not each.has_labels}
        groups: dict[frozenset[int], list[tuple[int, ...]]] = {frozenset(): []}
        for each in self.formula.products:
            groups.setdefault(frozenset(numbers.intersection(each)), []).append(each)
        for group in groups.values():
            covered: set[object] = set()
            for each in sorted(group, key=len):
                for has_all in pick_contrasts_for_term(PatsyTerm(each), numbers, covered):
                    used = [at for at in each if at in numbers or at in has_all]
                    choices = [self._factors(at, has_all.get(at, False)) for at in reversed(used)]
                    for chosen in product(*choices):
                        name = ":".join(text for text, _ in reversed(chosen)) or "Intercept"
                        yield name, tuple(factor for _, factor in reversed(chosen))

    def _factors(self, at: int, all_levels: bool) -> list[tuple[str, tuple[int, int | None]]]:
        own = self.variables[at]
        if not own.has_labels:
            return [(own.text, (at, None))]
        if all_levels:
            return [(f"{own.text}[{label}]", (at, value)) for value, label in sorted(own.levels)]
        return [(f"{own.text}[T.{label}]", (at, value)) for value, label in own.levels[1:]]


def _is_log_of(expression: Expression, column: str) -> bool:
    is_log = any(isinstance(s, Apply) and s.function.startswith("log") for s in expression.steps)
    return is_log and any(read.column == column for read in expression.reads)
