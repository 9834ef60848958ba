"""Hold a table's cells to a schema. Whatever does not fit is counted, for the owner's eyes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.encoding import EPOCH, MISSING, OTHER, Block, Encoding, Values
from fedpriv.datasets.schema import Category, Condition, Date, Labels, Target
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.cells import matches
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.wording import counted, listed

# With more unreadable cells than this, the file and the schema disagree about the column.
_MOST_UNREADABLE = 0.25


def feature_values(table: Table, encoding: Encoding) -> tuple[Values, list[str]]:
    values: list[Ints | Doubles] = []
    notices: list[str] = []
    spelled: dict[str, list[str]] = {}
    for feature, block in zip(encoding.schema.features, encoding.blocks, strict=True):
        column = table.column(feature.name)
        of_cell: Ints | Doubles
        if isinstance(feature, Category):
            of_cell = _categories(column, feature, block, notices)
            unlisted = of_cell >= len(feature.categories)
            spelled[column.name] = column.texts(column.spelled_missing & unlisted)
        else:
            if isinstance(feature, Date):
                of_cell = days(column, feature.missing_codes, notices)
            else:
                of_cell = amounts(column, feature.missing_codes, notices, block.low, block.high)
            notices += _range_notices(column, of_cell, block)
        values.append(of_cell[column.index])
    return values, [*notices, *spelled_missing_notice(spelled)]


def spelled_missing_notice(spellings: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a notice of each column's `spellings` such as NA, which could be real answers."""
    found = [f"{name} ({listed(cells, 3)})" for name, cells in spellings.items() if cells]
    advice = "To keep one as an answer, add 'dataset.not_missing=[NA]' or list it in a schema."
    return [f"Read as missing in {listed(found, 10)}. {advice}"] if found else []


def days(column: Column, codes: Labels, notices: list[str]) -> Doubles:
    """Each distinct cell as days since 1970, and NaN where it is missing."""
    missing = column.missing_or(codes)
    values = np.where(missing, np.nan, column.dates.certain())
    notices += column.dates.guesses
    _count_unreadable(column, values, missing, "dates", notices)
    return values


def amounts(
    column: Column, codes: Labels, notices: list[str], low: float = -np.inf, high: float = np.inf
) -> Doubles:
    """Each distinct cell as a number, and NaN where it is missing.

    A trailing minus is a bottom code if the range `low` to `high` has no negative numbers.
    """
    marks = column.marks
    declared = column.missing_or(codes)
    missing = declared | marks.suppressed
    values = np.where(missing, np.nan, column.numbers.certain())
    notices += column.numbers.guesses
    # Whether these are numbers would depend on the other rows' units, so nothing is assumed.
    if (mixed_units := column.number_readings.mixed_units & ~missing).any():
        raise FedprivError(
            f"The numbers in {column.name} do not share one unit: "
            f"it has {_described(column, mixed_units)}.",
            "Write all in one unit, or with none.",
        )
    if column.holds_ticks:
        notices.append(
            f"Warning: {about_ticks(column)}, but the schema reads it as numbers. If they are "
            "answers, make it a category."
        )
    _count_unreadable(column, values, missing, "numbers", notices)
    minus = marks.trailing_minus & (values < 0)
    bottom = minus & (low >= 0) & (-values <= high)
    read = ~np.isnan(values)
    readings = (
        (marks.suppressed & ~declared, "read as missing"),
        (marks.flagged & read, "the numbers are kept, and their flags are ignored"),
        (marks.bounded & read, "top or bottom codes, each read as the number in it"),
        (bottom, "read as a bottom code. If negative, it needs a schema with a `min` below 0"),
        (
            minus & ~bottom,
            "the trailing minus is read as negative. If it is a bottom code, it needs a schema "
            "with a `min` of 0 or more",
        ),
    )
    for which, how in readings:
        if which.any():
            notices.append(f"{column.name} has {_described(column, which)}: {how}.")
    return np.where(bottom, -values, values)


def about_ticks(column: Column) -> str:
    example = column.texts(matches(column.cells, r"\d\D+\d"))[0]
    return f"{column.name} looks like lists of ticked answers, such as {example!r}"


def _count_unreadable(
    column: Column, values: Doubles, missing: Bools, what: str, notices: list[str]
) -> None:
    unreadable = ~missing & np.isnan(values)
    if not unreadable.any():
        return
    found = f"{column.name} should hold {what}, but has {_described(column, unreadable)}"
    fix = "Correct the file or dataset.decimal, or the schema's `kind` or `missing_codes`."
    if column.counts[unreadable].sum() <= _MOST_UNREADABLE * column.counts[~missing].sum():
        notices.append(f"{found}: read as missing.")
    elif column.strict and not np.isnan(values).all():  # one row could tip a share
        notices.append(f"Warning: {found}: read as missing. {fix}")
    else:
        raise FedprivError(f"{found}.", fix)


def _for_comparing(column: Column, values: Doubles) -> Doubles:
    """The values, with "under 18" just below 18 and "over 50" just above 50."""
    outwards = np.where(column.marks.above, np.inf, -np.inf)
    return np.where(column.marks.exclusive, np.nextafter(values, outwards), values)


def classes_of(column: Column, target: Target, notices: list[str]) -> Ints:
    """Each distinct cell's class, or -1."""
    if target.threshold is not None:
        values = _for_comparing(column, amounts(column, target.missing_codes, notices))
        over = values > target.threshold
        # "90+" may lie on either side of 95.
        unknown = np.isnan(values) | np.where(over, column.marks.below, column.marks.above)
        return np.where(unknown, -1, over)
    groups = target.groups or {label: (label,) for label in target.classes}
    return group_of(column, [groups[label] for label in target.classes], target.missing_codes)


def targets_of(column: Column, target: Target, notices: list[str]) -> tuple[Ints, Bools]:
    """Return each distinct cell as a target, and whether it is one."""
    if (rule := target.amounts) is None:
        classes = classes_of(column, target, notices)
        return classes, classes >= 0
    values = amounts(column, target.missing_codes, notices, rule.min, rule.max)
    if beyond := column.counts[(values < rule.min) | (values > rule.max)].sum():
        notices.append(f"{column.name}: {counted(beyond, 'value')} clipped to the schema's range.")
    return rule.encode(np.nan_to_num(values)), ~np.isnan(values)


def survey_weights(column: Column, notices: list[str]) -> Doubles:
    """Each distinct cell as a weight, and NaN where it is missing."""
    values = amounts(column, (), notices)
    if (negative := values < 0).any():
        raise FedprivError(
            f"A weight cannot be negative, and {column.name} has {_described(column, negative)}.",
            "Correct them. If that is a code for missing, add it to dataset.missing_codes.",
        )
    return values


def group_of(column: Column, groups: Sequence[Labels], codes: Labels) -> Ints:
    """The position of the group that lists each distinct cell, or -1."""
    owners = [i for i, members in enumerate(groups) for _ in members]
    members = [member for members in groups for member in members]
    # In one match, so that a cell goes to the entry that it fits best.
    found = np.array([*[-1] * len(codes), *owners, -1])[column.match([*codes, *members])]
    return np.where(column.declared_missing | (column.match(codes) >= 0), -1, found)


def satisfies(column: Column, condition: Condition, notices: list[str]) -> Bools:
    """Whether each row passes."""
    if condition.values:
        return (column.match(condition.values) >= 0)[column.index]
    bounds = (condition.min, condition.max)
    first, last = (b if b is None or isinstance(b, float) else (b - EPOCH).days for b in bounds)
    low, high = -np.inf if first is None else first, np.inf if last is None else last
    if any(isinstance(bound, float) for bound in bounds):
        values = _for_comparing(column, amounts(column, (), notices, low))
    else:
        values = days(column, (), notices)
    return ((values >= low) & (values <= high))[column.index]


def _described(column: Column, which: Bools) -> str:
    return f"{listed(map(repr, column.texts(which)), 3)} in {counted(column.counts[which].sum())}"


def _categories(column: Column, feature: Category, block: Block, notices: list[str]) -> Ints:
    found = group_of(column, [(label,) for label in feature.categories], feature.missing_codes)
    missing = (found < 0) & column.missing_or(feature.missing_codes)
    if feature.missing:
        found[missing] = len(block.categories) - 1
    if (outside := found < 0).any():
        problem = f"{column.name} has {_described(column, outside)}, which the schema does not list"
        if not feature.other:
            raise FedprivError(
                f"{problem}.",
                f"Use one of {listed(feature.categories, 12)}, or set `other: true` in the schema.",
            )
        found[outside] = len(feature.categories)
        # Decoded rows carry these two names, and are no surprise.
        if (outside := outside & (column.match((OTHER, MISSING)) < 0)).any():
            notices.append(f"{problem}: counted as other.")
    return found


def _range_notices(column: Column, values: Doubles, block: Block) -> Iterator[str]:
    if clipped := column.counts[(values < block.low) | (values > block.high)].sum():
        yield f"{column.name}: {counted(clipped, 'value')} clipped to the schema's range."
    if not block.has_missing_flag and (missing := column.counts[np.isnan(values)].sum()):
        yield f"{column.name}: {counted(missing, 'missing value')} set to mid-range."
