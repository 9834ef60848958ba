"""What a user asks of a regression, checked against public facts and written in one way."""

from typing import get_args

from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.regression.formula import read_formula
from fedpriv.jobs.regression.variables import VariableReader
from fedpriv.jobs.tables.filters import Where, filter_words, read_filters
from fedpriv.queries.cells import Filter, RegionFilter
from fedpriv.queries.design import Family

MODEL_NAMES = {"gaussian": "Linear", "binomial": "Logistic", "poisson": "Poisson"}


class RegressionQuestion(Frozen):
    formula: str
    family: Family
    region_column: str | None = None  # the region's name, if the formula or a filter uses it
    filters: tuple[Filter, ...] = ()
    condition: str = ""  # the filters in words
    weighted: bool = False

    @property
    def by_region(self) -> bool:
        return self.region_column is not None

    @property
    def words(self) -> str:
        where = f", where {self.condition}" if self.condition else ""
        return f"{MODEL_NAMES[self.family]} regression {self.formula}{where}"


def regression_question(
    schema: Schema,
    formula: str,
    region_column: str | None,
    *,
    family: str | None = None,
    where: Where = (),
    weighted: bool = True,
) -> RegressionQuestion:
    """Return the question, or raise a FedprivError that says what is wrong with it.

    Args:
        schema: The study's.
        formula: Such as "log(salary) ~ gender + years".
        region_column: The name under which `formula` and `where` may use the region.
        family: By default "binomial" for an outcome of two labels, and else "gaussian".
        where: Conditions such as "grade=senior" or "age>=30", or values by column.
        weighted: Whether to use the schema's survey weights, if it has any.
    """
    read = read_formula(formula, VariableReader(schema, region_column))
    filters = read_filters(schema, where, region_column)
    uses_region = any(each.expression is None for each in read.variables)
    uses_region |= any(isinstance(each, RegionFilter) for each in filters)
    return RegressionQuestion(
        formula=read.text,
        family=_family(family or ("binomial" if read.is_binary else "gaussian")),
        region_column=region_column if uses_region else None,
        filters=filters,
        condition=filter_words(schema, filters, region_column),
        weighted=bool(weighted and schema.weight),
    )


def _family(written: object) -> Family:
    families: tuple[Family, ...] = get_args(Family)
    for family in families:
        if str(written).casefold() in (family, MODEL_NAMES[family].casefold()):
            return family
    fix = did_you_mean(str(written), families, "Choose gaussian, binomial or poisson.")
    raise FedprivError(f"There is no family {written}.", fix)
