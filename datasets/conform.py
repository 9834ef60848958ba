"""Hold a table's cells to a schema. Whatever does not fit is counted, for the owner's eyes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.encoding import EPOCH, MISSING, OTHER, Block, Encoding, Values
from fedpriv.datasets.schema import Category, Condition, Date, Labels, Schema, Target
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.cells import as_cells, matches
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.values.dates import is_open_ended
from fedpriv.datasets.values.majority import TOO_CLOSE, TwoWays, is_many, winner
from fedpriv.datasets.values.numbers import CURRENCY
from fedpriv.datasets.wording import COUNTED_AS_OTHER, counted, listed

# With more unreadable cells than this, the file and the schema disagree about the column.
_MOST_UNREADABLE = 0.25
_MOST_UNREADABLE_IF_STRICT = 0.9
_WIDEST_YES_OR_NO = 3  # a draft may end the range of a column of 0 and 1 so far out


def feature_values(table: Table, encoding: Encoding) -> tuple[Values, list[str]]:
    values: list[NDArray[Any]] = []
    notices: list[str] = []
    spelled: dict[str, list[str]] = {}
    for feature, block in zip(encoding.schema.features, encoding.blocks, strict=True):
        column = table.column(feature.name)
        of_cell: NDArray[Any]
        if isinstance(feature, Category):
            of_cell = _categories(column, feature, block, notices)
            unlisted = of_cell >= len(feature.categories)
            spelled[column.name] = column.texts(column.spelled_missing & unlisted)
            of_cell = of_cell.astype(np.int16)  # limits.INPUTS sees to it that positions fit
        else:
            if isinstance(feature, Date):
                of_cell = days(column, feature.missing_codes, notices, open_ended=True)
            else:
                of_cell = numbers_in(column, feature.missing_codes, notices, block.low, block.high)
            notices += _about_clipping(column, of_cell, block.low, block.high)
            if not block.has_missing_flag and (rows := column.counts[np.isnan(of_cell)].sum()):
                notices.append(f"{column.name}: {counted(rows, 'missing value')} set to mid-range.")
        values.append(of_cell[column.index])
    return values, [*notices, *spelled_missing_notice(spelled)]


def _about_clipping(column: Column, values: Doubles, low: float, high: float) -> Iterator[str]:
    if clipped := column.counts[(values < low) | (values > high)].sum():
        yield f"{column.name}: {counted(clipped, 'value')} clipped to the schema's range."


def spelled_missing_notice(spellings: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a notice of each column's `spellings` such as NA, which could be real answers."""
    found = [f"{name} ({listed(cells, 3)})" for name, cells in spellings.items() if cells]
    advice = "To keep one as an answer, add 'dataset.not_missing=[NA]' or list it in a schema."
    return [f"Read as missing in {listed(found, 10)}. {advice}"] if found else []


def days(column: Column, codes: Labels, notices: list[str], *, open_ended: bool = False) -> Doubles:
    """Each distinct cell as days since 1970, and NaN where it is missing.

    Stand-ins such as 9999-12-31 would stretch a range, so they are NaN too unless `open_ended`.
    """
    missing = column.missing_or(codes)
    values = np.where(missing, np.nan, column.dates.certain())
    notices += column.dates.guesses
    if column.strict and column.dialect.dates:
        _check_setting(column, values, column.date_readings.two_ways(), missing)
    _count_unreadable(column, values, missing, "dates", notices)
    if (stand_ins := is_open_ended(values)).any():
        notices.append(
            f"{column.name} has {column.described(stand_ins)}: taken for an open end or start, "
            "and read as the nearer end of the schema's range."
        )
    return values if open_ended else np.where(stand_ins, np.nan, values)


def numbers_in(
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
    if column.strict and column.dialect.decimal:
        _check_setting(column, values, column.number_readings.two_ways(None), missing)
    if column.strict:
        values = np.where(_in_another_unit(column, values, notices), np.nan, values)
    elif (mixed := column.mixed_units & ~missing).any():
        raise _mixed_units(column, mixed)
    if low <= 0 and high <= _WIDEST_YES_OR_NO:
        values = _words_as_digits(column, values, missing, notices)
    if high <= 1:
        values = _percent_as_fractions(column, values, high, notices)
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
            notices.append(f"{column.name} has {column.described(which)}: {how}.")
    return np.where(bottom, -values, values)


def _words_as_digits(
    column: Column, values: Doubles, missing: Bools, notices: list[str]
) -> Doubles:
    """Return 1 for true or yes, and 0 for their opposites."""
    words = np.isnan(values) & ~missing
    if words.any() and (words := words & ~np.isnan(column.truths)).any():
        notices.append(f"{column.name} has {column.described(words)}: read as 0 or 1.")
        return np.where(words, column.truths, values)
    return values


def about_ticks(column: Column) -> str:
    example = column.texts(matches(column.cells, r"\d\D+\d"))[0]
    return f"{column.name} looks like lists of ticked answers, such as {example!r}"


def _check_setting(column: Column, values: Doubles, ways: TwoWays, missing: Bools) -> None:
    """Refuse a setting such as dataset.dates that much of the column contradicts."""
    for choice, proof in ways.proofs.items():
        unread = proof & np.isnan(values) & ~missing & ~column.may_be_ticks
        if is_many(column.counts[unread].sum(), column.counts[~missing].sum(), _MOST_UNREADABLE):
            raise FedprivError(
                f"{column.name} has {column.described(unread)}, which dataset.{ways.setting} "
                "does not fit.",
                f"Correct them, or set dataset.{ways.setting}={choice}.",
            )


def _count_unreadable(
    column: Column, values: Doubles, missing: Bools, what: str, notices: list[str]
) -> None:
    unreadable = ~missing & np.isnan(values)
    if not unreadable.any():
        return
    found = f"{column.name} should hold {what}, but has {column.described(unreadable)}"
    setting = "dataset.dates" if what == "dates" else "dataset.decimal"
    fix = f"Correct the file or {setting}, or the schema's `kind` or `missing_codes`."
    rows, present = column.counts[unreadable].sum(), column.counts[~missing].sum()
    if rows <= _MOST_UNREADABLE * present:
        notices.append(f"{found}: read as missing.")
    elif column.strict and not is_many(rows, present, _MOST_UNREADABLE_IF_STRICT):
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
        values = _for_comparing(column, numbers_in(column, target.missing_codes, notices))
        over = values > target.threshold
        # "90+" may lie on either side of 95.
        unknown = np.isnan(values) | np.where(over, column.marks.below, column.marks.above)
        return np.where(unknown, -1, over)
    groups = target.groups or {label: (label,) for label in target.classes}
    return group_of(column, [groups[label] for label in target.classes], target.missing_codes)


def targets_of(column: Column, target: Target, notices: list[str]) -> tuple[Ints, Bools]:
    """Return each distinct cell as a target, and whether it is one."""
    if (rule := target.continuous) is None:
        classes = classes_of(column, target, notices)
        return classes, classes >= 0
    values = numbers_in(column, target.missing_codes, notices, rule.min, rule.max)
    notices += _about_clipping(column, values, rule.min, rule.max)
    return rule.encode(np.nan_to_num(values)), ~np.isnan(values)


def survey_weights(column: Column, notices: list[str]) -> Doubles:
    """Each distinct cell as a weight, and NaN where it is missing."""
    values = numbers_in(column, (), notices)
    if (negative := values < 0).any():
        error = FedprivError(
            f"A weight cannot be negative, and {column.name} has {column.described(negative)}.",
            "Correct them. If that is a code for missing, add it to dataset.missing_codes.",
        )
        _refuse_or_warn(error, column, negative, "read as missing", notices)
    return np.where(negative, np.nan, values)


def _refuse_or_warn(
    error: FedprivError, column: Column, which: Bools, outcome: str, notices: list[str]
) -> None:
    """Raise the error about some cells, unless the read is strict and they are few."""
    if not column.strict or is_many(column.counts[which].sum(), len(column.index)):
        raise error
    notices.append(f"Warning: {error.cause} Those are {outcome}.")


def group_of(column: Column, groups: Sequence[Labels], codes: Labels) -> Ints:
    """The position of the group that lists each distinct cell, or -1."""
    owners = [i for i, members in enumerate(groups) for _ in members]
    members = [member for members in groups for member in members]
    # In one match, so that a cell goes to the entry that it fits best.
    found = np.array([*[-1] * len(codes), *range(len(members)), -1])[
        column.match([*codes, *members])
    ]
    coded = column.declared_missing | (column.match(codes) >= 0)
    found = _with_yes_and_no(column, members, found, coded)
    return np.where(coded, -1, np.array([*owners, -1])[found])


def position_in(column: Column, labels: Labels, codes: Labels = ()) -> Ints:
    """`group_of`, where each label is a group by itself."""
    return group_of(column, [(label,) for label in labels], codes)


def _with_yes_and_no(column: Column, wanted: Sequence[str], found: Ints, coded: Bools) -> Ints:
    """Match true, yes and 1 to one another, if `wanted` is a yes, a no or both.

    `found` has each cell's position in `wanted` so far, and `coded` cells mean missing.
    """
    left = (found < 0) & ~coded & ~column.missing
    if len(wanted) not in (1, 2) or not left.any():
        return found
    answers = Column.from_text("", as_cells(wanted))
    truths = answers.truths[answers.index]
    if np.isnan(truths).any() or len(set(truths)) < len(truths):
        return found
    reworded = left & np.isin(column.truths, truths)
    # The 1 of a column of 1 and 2 need not mean yes, nor the F of F and M false.
    unknown, rows = left & np.isnan(column.truths), len(column.index)
    if all(is_many(column.counts[each].sum(), rows, fraction=0.05) for each in (reworded, unknown)):
        raise FedprivError(
            f"{column.name} has {column.described(reworded | unknown)}, and the schema has "
            f"{listed(wanted)}.",
            "Write them alike in both, and put codes for no answer under `missing_codes`.",
        )
    return np.where(reworded, (column.truths[:, None] == truths).argmax(axis=1), found)


def satisfies(column: Column, condition: Condition, notices: list[str]) -> Bools:
    """Whether each row passes."""
    if condition.values:
        found, coded = column.match(condition.values), column.declared_missing
        return (_with_yes_and_no(column, condition.values, found, coded) >= 0)[column.index]
    bounds = (condition.min, condition.max)
    first, last = (b if b is None or isinstance(b, float) else (b - EPOCH).days for b in bounds)
    low, high = -np.inf if first is None else first, np.inf if last is None else last
    if any(isinstance(bound, float) for bound in bounds):
        values = _for_comparing(column, numbers_in(column, (), notices, low))
    else:
        values = days(column, (), notices, open_ended=True)
    return ((values >= low) & (values <= high))[column.index]


def unlisted_rows(table: Table, rows: Bools, schema: Schema, notices: list[str]) -> Bools:
    """Return which of `rows` have a value for which the schema has no input. Refuse many."""
    unlisted = np.zeros(len(rows), np.bool_)
    for feature in (*schema.features, *schema.groups):
        if not isinstance(feature, Category) or feature.other or feature.missing:
            continue
        column = table.column(feature.name).take(np.flatnonzero(rows))
        if (outside := position_in(column, feature.categories, feature.missing_codes) < 0).any():
            error = _unlisted(column, feature, outside)
            _refuse_or_warn(error, column, outside, "dropped", notices)
            unlisted[rows] |= outside[column.index]
    return unlisted


def _unlisted(column: Column, feature: Category, which: Bools) -> FedprivError:
    return FedprivError(
        f"{column.name} has {column.described(which)}, which the schema does not list.",
        f"Use one of {listed(feature.categories, 12)}, or set `other: true` in the schema.",
    )


def _require_the_same_answers(
    column: Column, feature: Category, found: Ints, missing: Bools
) -> None:
    """Refuse a column that is written in other terms than the schema's, as in codes for labels.

    Most of its cells then match nothing. So may those of a column with many rare values, or of one
    whose schema singles out a few. But there the listed values occur, or no other is common.
    """
    unlisted = (found < 0) & ~missing
    if not is_many(column.counts[unlisted].sum(), column.counts[~missing].sum(), fraction=0.5):
        return
    unlisted &= column.match((OTHER, MISSING)) < 0
    commonest, commonest_listed = (column.counts[w].max(initial=0) for w in (unlisted, found >= 0))
    few_occur = len(np.unique(found[found >= 0])) < len(feature.categories) / 2
    if few_occur and is_many(commonest, commonest_listed, fraction=2):
        raise FedprivError(
            f"Most of {column.name} matches nothing in the schema: it has "
            f"{column.described(unlisted)}.",
            f"Write it as the schema does: {listed(feature.categories, 12)}. A value that really "
            f"is none of these can be written {OTHER}.",
        )


def _categories(column: Column, feature: Category, block: Block, notices: list[str]) -> Ints:
    found = position_in(column, feature.categories, feature.missing_codes)
    missing = (found < 0) & column.missing_or(feature.missing_codes)
    if not column.strict:
        _require_the_same_answers(column, feature, found, missing)
    if feature.missing:
        found[missing] = len(block.categories) - 1
    if (outside := found < 0).any():
        error = _unlisted(column, feature, outside)
        if not (feature.other or feature.missing):
            raise error
        if not feature.other:
            _refuse_or_warn(error, column, outside, "read as missing", notices)
        # Decoded rows carry these two names, and are no surprise.
        elif (outside & (column.match((OTHER, MISSING)) < 0)).any():
            notices.append(f"{error.cause.removesuffix('.')}{COUNTED_AS_OTHER}")
        found[outside] = len(feature.categories)
    return found


def _percent_as_fractions(
    column: Column, values: Doubles, high: float, notices: list[str]
) -> Doubles:
    """Return 0.4 for 40%, where most percentages lie beyond a range that ends at 1 or below."""
    percent = matches(column.units, "^%$") & ~np.isnan(values)
    beyond, rows = column.counts[percent & (values > 1)].sum(), column.counts[percent].sum()
    cause = f"{column.name} has percentages, and the schema's range ends at {high:g}"
    if column.strict and is_many(beyond, column.counts[~column.blank].sum(), fraction=0.05):
        raise FedprivError(f"{cause}.", "Give the range in percent, as in `max: 100`.")
    if column.strict or beyond <= rows / 2:
        return values
    notices.append(f"{cause}, so 40% is read as 0.4.")
    return np.where(percent, values / 100, values)


def _mixed_units(column: Column, which: Bools) -> FedprivError:
    return FedprivError(
        f"The numbers in {column.name} do not share one unit: it has {column.described(which)}.",
        "Write all in one unit, or with none.",
    )


def _in_another_unit(column: Column, values: Doubles, notices: list[str]) -> Bools:
    """The numbers whose unit is not that of a clear majority, which a strict read leaves out.

    An amount may lack its currency, 0 needs no unit, and 64 may stand beside "90 years or older".
    """
    numbers, left_out = np.abs(values) > 0, np.zeros(len(values), np.bool_)
    if not (matches(column.units, ".") & numbers).any():
        return left_out
    units, bounded = np.asarray(column.units, object), column.marks.bounded
    is_money = matches(column.units, f"^(?:{CURRENCY})$")
    for which, kinds in ((numbers, np.where(is_money, "", units)), (numbers & is_money, units)):
        if not (votes := column.rows_by(kinds, which & ~bounded)):
            continue
        usual = max(votes, key=votes.__getitem__)
        odd = which & (kinds != usual) & ~(bounded & ((kinds == "") | (usual == "")))
        if not odd.any():
            continue
        verdict = None if column.by_person else winner(votes)
        error = _mixed_units(column, odd)
        if verdict == TOO_CLOSE or is_many(column.counts[odd].sum(), column.counts[numbers].sum()):
            raise error
        if verdict is None:
            notices.append(f"Warning: {error.cause} The units are ignored.")
        else:
            left_out |= odd
    return left_out
