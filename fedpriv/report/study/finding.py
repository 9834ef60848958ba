"""A table's finding in one sentence. It names no cause, and no difference that chance could make.

The sentence picks its cells after seeing them all, so plain 95% intervals would not do: among a
hundred equal cells, two of them nearly always fail to overlap. A difference counts as clear only
between intervals that are widened to hold for all cells at once (Bonferroni).
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.report.study.cells import Cells, Place
from fedpriv.report.toolkit import numbers

_TAIL = 0.025
_NOT_EQUAL = "That does not show that there is none: the intervals leave room for one."
_NO_CAUSE = {
    "records": "The table shows how the groups of these records differ. It does not show why, or "
    "that the same holds in a wider population.",
    "population": "The table shows how the groups differ, and not why.",
}


class Finding(NamedTuple):
    sentence: str
    detail: str = ""  # the intervals of the figures that it names, and how not to read it


class _Bounds(NamedTuple):
    low: Doubles
    high: Doubles
    named: Bools  # the cells to choose from: those that name a real value of each column


def finding(cells: Cells) -> Finding:
    found = _of_the_rows_kept(cells)
    if not cells.condition or cells.lost.all():
        return found
    sentence = f"{found.sentence[0].lower()}{found.sentence[1:]}"
    return found._replace(sentence=f"Among those whose {cells.condition}, {sentence}")


def _of_the_rows_kept(cells: Cells) -> Finding:
    if cells.lost.all():
        return Finding(
            f"No figure of “{cells.title}” can be told from the noise.",
            "Its groups are too small for the noise that protects them.",
        )
    if not cells.columns:
        return _alone(cells, ())
    bounds = _bounds(cells)
    if (usable := bounds.named & ~cells.lost).sum() < 2:
        return _alone(cells, _best(cells.printed, usable if usable.any() else ~cells.lost))
    if _is_within_groups(cells):
        found = _widest_gap_in_a_share(cells, bounds)
    else:
        found = _across_groups(cells, bounds) or _largest(cells, bounds) or _gap(cells, bounds)
    by = cells.columns[:-1] if cells.figures.statistic == "share" else cells.columns
    names = numbers.listing([column.name for column in by or cells.columns])
    return found or Finding(f"{_subject(cells)} shows no clear difference by {names}.", _NOT_EQUAL)


def _bounds(cells: Cells) -> _Bounds:
    named = np.zeros(cells.lost.shape, np.bool_)
    named[np.ix_(*(column.named for column in cells.columns))] = True
    quantile = NormalDist().inv_cdf
    more = quantile(_TAIL / math.prod(map(len, cells.shown))) / quantile(_TAIL) - 1
    centre = np.clip(cells.estimate, cells.low, cells.high)
    low, high = cells.low - more * (centre - cells.low), cells.high + more * (cells.high - centre)
    # The printed figures stand in the sentence, so a difference must show in them too.
    low = np.minimum(low, cells.printed - cells.step / 2)
    high = np.maximum(high, cells.printed + cells.step / 2)
    return _Bounds(np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf), named)


def _best(values: Doubles, among: Bools) -> Place:
    at = np.argmax(np.where(among, values, -np.inf))
    return tuple(map(int, np.unravel_index(at, values.shape)))


def _subject(cells: Cells, place: Place | None = None) -> str:
    """Return what the figures are, or in a table of shares, what the one at `place` is."""
    statistic = cells.figures.statistic
    if statistic == "count":
        return "The weighted count" if cells.is_weighted else "The number of records"
    if statistic != "share":
        return f"The {cells.measure[0].lower()}{cells.measure[1:]}"
    last = cells.columns[-1]
    if place is None:
        return f"The mix of {last.name}" if len(cells.columns) > 1 else "The share"
    return f"The share whose {last.name} is “{last.labels[place[-1]]}”"


def _where(cells: Cells, place: Place, again: bool = False) -> str:
    """Return the conditions of a cell. `again` says that another cell's were just given."""
    columns = cells.columns[:-1] if _is_within_groups(cells) else cells.columns
    names = ["it"] if again and len(columns) == 1 else [column.name for column in columns]
    own = zip(names, columns, place, strict=False)
    return numbers.listing([f"{name} is “{column.labels[at]}”" for name, column, at in own])


def _is_within_groups(cells: Cells) -> bool:
    return cells.figures.statistic == "share" and len(cells.columns) > 1


def _alone(cells: Cells, place: Place) -> Finding:
    """State one figure, as there is none to compare it with."""
    is_all = cells.figures.statistic == "share" and len(cells.columns) == 1
    where = "" if is_all or not cells.columns else f" where {_where(cells, place)}"
    sentence = f"{_subject(cells, place)} is {cells.figure(place)}{where}."
    return Finding(sentence, f"Its 95% interval is {cells.interval(place)}.")


def _largest(cells: Cells, bounds: _Bounds) -> Finding | None:
    """Name the largest group, if it is clearly larger than every other one, lost or not."""
    if cells.figures.statistic not in ("count", "share"):
        return None
    top, others = _best(bounds.low, bounds.named & ~cells.lost), bounds.high.copy()
    others[top] = -np.inf
    if not (others < bounds.low[top]).all():
        return None
    size = cells.figure(top)
    if cells.figures.statistic == "share":
        size += " of all"
    else:
        size = f"a weighted count of {size}" if cells.is_weighted else f"{size} records"
    sentence = f"The largest group is where {_where(cells, top)}, at {size}."
    if len(cells.columns) == 1:
        (column,) = cells.columns
        sentence = f"The largest group by {column.name} is “{column.labels[top[0]]}”, at {size}."
    return Finding(sentence, f"Its 95% interval is {cells.interval(top)}.")


def _gap(cells: Cells, bounds: _Bounds) -> Finding | None:
    """Compare the two cells that are most clearly apart. A lost one is the last resort."""
    if not (usable := bounds.named & ~cells.lost).any():
        return None
    top = _best(bounds.low, usable)
    lowest = (_best(-bounds.high, among) for among in (usable, bounds.named))
    if (bottom := next((at for at in lowest if bounds.high[at] < bounds.low[top]), None)) is None:
        return None
    subject = _subject(cells, top if _is_within_groups(cells) else None)
    less = "lost in the noise" if cells.lost[bottom] else cells.figure(bottom)
    sentence = (
        f"{subject} is higher where {_where(cells, top)} ({cells.figure(top)}) than where "
        f"{_where(cells, bottom, again=True)} ({less})."
    )
    intervals = f"Their 95% intervals are {cells.interval(top)}, and {cells.interval(bottom)}."
    return Finding(sentence, f"{intervals} {_NO_CAUSE[cells.figures.covers]}")


def _widest_gap_in_a_share(cells: Cells, bounds: _Bounds) -> Finding | None:
    """Compare groups by the answer in which they differ most. Of two answers, by the second."""
    groups, answers = tuple(range(len(cells.columns) - 1)), cells.columns[-1].named
    lows = np.where(bounds.named & ~cells.lost, bounds.low, -np.inf).max(axis=groups)
    gaps = lows - np.where(bounds.named, bounds.high, np.inf).min(axis=groups)
    answer = answers[1] if len(answers) == 2 and gaps[answers[1]] > 0 else np.argmax(gaps)
    chosen = bounds.named & (np.arange(len(gaps)) == answer)
    return _gap(cells, bounds._replace(named=chosen))


def _across_groups(cells: Cells, bounds: _Bounds) -> Finding | None:
    """Count the groups in which one of a column's two values is clearly above the other."""
    paired = [at for at, column in enumerate(cells.columns) if len(column.named) == 2]
    if not paired or len(cells.columns) < 2:
        return None
    column, shown = cells.columns[axis := paired[0]], np.ix_(*cells.shown)
    sides = [cells.shown[axis].index(at) for at in column.named]
    low, high, lost = (
        np.moveaxis(each[shown], axis, 0)[sides] for each in (bounds.low, bounds.high, cells.lost)
    )
    compared = ~lost.any(axis=0)
    wins = [int((compared & (low[one] > high[1 - one])).sum()) for one in (0, 1)]
    if (groups := int(compared.sum())) < 2:
        return None
    by = numbers.listing([each.name for each in cells.columns if each is not column])
    if cells.figures.statistic in ("count", "total") and 2 * max(wins) <= groups:
        return None  # the groups' own sizes say more
    if not any(wins):
        within = f"by {column.name} within any of {groups:,} groups by {by}"
        besides = f" {gap.sentence}" if (gap := _gap(cells, bounds)) else ""
        sentence = f"{_subject(cells)} shows no clear difference {within}."
        return Finding(sentence, _NOT_EQUAL + besides)
    higher, lower = (column.labels[at] for at in column.named[:: 1 if wins[0] >= wins[1] else -1])
    every = "both" if groups == 2 else f"all {groups:,}"
    most = every if max(wins) == groups else f"{max(wins):,} of {groups:,}"
    sentence = (
        f"{_subject(cells)} is clearly higher where {column.name} is “{higher}” than where it is "
        f"“{lower}” in {most} groups by {by}" + f", and lower in {min(wins):,}" * bool(min(wins))
    )
    detail = [f"In the other {groups - sum(wins):,}, the difference is not clear."]
    detail *= groups > sum(wins)
    if compared.size > groups:
        left_out = numbers.several(compared.size - groups, "group")
        detail.append(f"Not compared: {left_out} with a figure that is lost in the noise.")
    return Finding(f"{sentence}.", " ".join([*detail, _NO_CAUSE[cells.figures.covers]]))
