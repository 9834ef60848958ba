"""Reading conditions such as "grade=senior" or "age>=30". They are parsed, never evaluated."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.files import digest
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.schema import Category, Date, Number, Schema, fold
from fedpriv.datasets.wording import listed
from fedpriv.jobs.tables.bands import shown, split_values, value_of
from fedpriv.queries.cells import (
    MOST_CUTS,
    MOST_FILTERS,
    CategoryFilter,
    Filter,
    NumberFilter,
    RegionFilter,
    category_labels,
)

Where = str | Sequence[str] | Mapping[str, Any] | None

_CONDITION = re.compile(r"(.+?)(<=|>=|!=|==|=|<|>)(.+)", re.DOTALL)
_EXAMPLES = "Write one like grade=senior, grade=a,b, grade!=a or age>=30, and each by itself."
_NUMBER_WORDS = {"<": "under", "<=": "at most", ">": "over", ">=": "at least"}
_DATE_WORDS = {"<": "before", "<=": "on or before", ">": "after", ">=": "on or after"}


def read_filters(schema: Schema, where: Where, region_column: str | None) -> tuple[Filter, ...]:
    """Return the conditions that a row must all meet, in an order of their own."""
    if isinstance(where, Mapping):
        conditions = [(str(name), "=", _as_list(value)) for name, value in where.items()]
    else:
        conditions = [_parsed(text) for text in _as_list(() if where is None else where)]
    if len(conditions) > MOST_FILTERS:
        raise FedprivError(f"There are more than {MOST_FILTERS} conditions.", "Give fewer.")
    found = {_filter(schema, region_column, *condition) for condition in conditions}
    return tuple(sorted(found, key=lambda each: digest(each.to_dict())))


def filter_words(schema: Schema, filters: Sequence[Filter], region_column: str | None) -> str:
    """Return words such as "age is at least 30 and grade is senior"."""
    return " and ".join(sorted(_words(schema, each, region_column) for each in filters))


def spelled(schema: Schema, name: object, region_column: str | None) -> str:
    """Return a column's name, or the region's, as the study spells it."""
    if region_column is not None and fold(str(name)) == fold(region_column):
        return region_column
    return find_feature(schema, str(name)).name


def position_among(labels: Sequence[str], written: object, column: str) -> int:
    """Return which of a column's labels the user means."""
    folded, text = [fold(label) for label in labels], str(written).strip()
    if fold(text) in folded:
        return folded.index(fold(text))
    if not labels:  # a study learns the regions' names with its first question by region
        raise FedprivError(
            f"No value of {column} is public yet, so a question cannot name {text!r}.",
            f"Ask for a table by {column} first, which shows the values that can be named.",
        )
    fix = did_you_mean(text, labels, f"Its values are {listed(labels, 20)}.")
    raise FedprivError(f"{column} has no public value {text!r}.", fix)


def _as_list(value: object) -> list[object]:
    return [value] if isinstance(value, str) else split_values(value)


def _parsed(text: object) -> tuple[str, str, Any]:
    if not (match := _CONDITION.fullmatch(str(text).strip())):
        raise FedprivError(f"{text!r} is not a condition.", _EXAMPLES)
    name, comparison, values = match.groups()
    return name.strip(), comparison.replace("==", "="), values.strip()


def _filter(
    schema: Schema, region_column: str | None, name: str, comparison: str, written: object
) -> Filter:
    """`written` is a list of values, or text that may list several with commas."""
    values = split_values(written)
    if not 0 < len(values) <= MOST_CUTS:
        raise FedprivError(f"The condition on {name} lists {len(values):,} values.", _EXAMPLES)
    is_region = region_column is not None and fold(name) == fold(region_column)
    feature = None if is_region else find_feature(schema, name)
    if isinstance(feature, Number | Date):
        if comparison in _NUMBER_WORDS and len(values) > 1:
            raise FedprivError(
                f"{name}{comparison}{written} compares with several values.",
                "Give one, with no commas in it.",
            )
        numbers = sorted({value_of(feature, value) for value in values})
        return NumberFilter.from_dict(
            {"column": feature.name, "comparison": comparison, "values": numbers}
        )
    if comparison in _NUMBER_WORDS:
        raise FedprivError(
            f"{name} holds labels, which have no order.", f"List those to keep, as in {name}=a,b."
        )
    if feature is None:
        names = sorted({fold(str(value)) for value in values})
        return RegionFilter(names=tuple(names), excluded=comparison == "!=")
    labels = category_labels(feature)
    if isinstance(written, str) and fold(written) in map(fold, labels):
        values = [written]  # one label with a comma in it
    named = {position_among(labels, value, feature.name) for value in values}
    kept = named if comparison == "=" else set(range(len(labels))) - named
    if not kept:
        raise FedprivError(f"The condition on {feature.name} leaves no row.", "Keep some value.")
    return CategoryFilter(column=feature.name, kept=tuple(sorted(kept)))


def _words(schema: Schema, condition: Filter, region_column: str | None) -> str:
    if isinstance(condition, RegionFilter):
        return _one_of(str(region_column), condition.names, condition.excluded)
    feature = find_feature(schema, condition.column)
    if isinstance(feature, Category):
        assert isinstance(condition, CategoryFilter)
        labels = category_labels(feature)
        kept = [labels[position] for position in condition.kept]
        left_out = [label for label in labels if label not in kept]
        if 0 < len(left_out) < len(kept):
            return _one_of(feature.name, left_out, excluded=True)
        return _one_of(feature.name, kept, excluded=False)
    assert isinstance(condition, NumberFilter)
    values = [shown(feature, value) for value in condition.values]
    words = _DATE_WORDS if isinstance(feature, Date) else _NUMBER_WORDS
    if condition.comparison in words:
        return f"{feature.name} is {words[condition.comparison]} {values[0]}"
    return _one_of(feature.name, values, condition.comparison == "!=")


def _one_of(name: str, values: Sequence[str], excluded: bool) -> str:
    return f"{name} is {'not ' * excluded}{' or '.join(values)}"
