"""Combinations of values that no synthetic row may have."""

from collections.abc import Iterator, Sequence

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.columns import all_features
from fedpriv.datasets.schema import Category, Condition, Feature, Schema, fold
from fedpriv.jobs.tables.bands import value_of
from fedpriv.jobs.tables.filters import Where, read_filters
from fedpriv.queries.cells import CategoryFilter, Filter, NumberFilter, RegionFilter

Rule = tuple[Filter, ...]  # no row meets all of these
MOST_RULES = 200


def read_rules(
    schema: Schema, never: Sequence[Where], region_column: str | None
) -> tuple[Rule, ...]:
    """Return what the schema rules out, and then the combinations in `never`."""
    if not isinstance(never, list | tuple) or not all(
        isinstance(each, list | tuple | dict) and each for each in never
    ):
        raise FedprivError(
            "Each combination that is ruled out is a list of conditions.",
            'Write them as in [["age<16", "married=yes"]].',
        )
    if len(written := [*schema.impossible, *never]) > MOST_RULES:
        raise FedprivError(f"More than {MOST_RULES} combinations are ruled out.", "Give fewer.")
    features = {fold(each.name): each for each in all_features(schema)}
    rules: list[Rule] = [
        (failing,)
        for condition in schema.keep_rows
        if (feature := features.get(fold(condition.column)))
        for failing in _failing(condition, feature)
    ]
    rules += [read_filters(schema, each, region_column) for each in written]
    return tuple(dict.fromkeys(rules))


def column_of(condition: Filter, region_column: str | None) -> str:
    return str(region_column) if isinstance(condition, RegionFilter) else condition.column


def _failing(condition: Condition, feature: Feature) -> Iterator[Filter]:
    """Yield the values of a column that the schema's `keep_rows` has left out."""
    if not isinstance(feature, Category):
        for comparison, end in (("<", condition.min), (">", condition.max)):
            if end is not None:
                limit = {"comparison": comparison, "values": [value_of(feature, end)]}
                yield NumberFilter.from_dict({"column": feature.name, **limit})
    elif condition.values:
        kept = set(map(fold, condition.values))
        others = [at for at, label in enumerate(feature.categories) if fold(label) not in kept]
        # If no label is named, the filter is written in a file's codes, or in a target's answers.
        if 0 < len(others) < len(feature.categories):
            yield CategoryFilter(column=feature.name, kept=tuple(others))
