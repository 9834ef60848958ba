"""Counts and shares for publication. They are no longer unbiased.

Counts are whole, not negative, and add up. The total is rounded first, then the margins that tables
share, and then the tables. Each is made to add up to those of its margins that are already rounded.
"""

from itertools import combinations

import numpy as np

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.projection import nearest_parts
from fedpriv.queries.cells import added_up
from fedpriv.queries.residuals import Axes

_FITTING_PASSES = 30
_TRACE = 0.01  # in a cell that seems empty, so that it can take up what no other cell can

# A margin's counts, and for each cell of the table, the count that it is a part of.
Constraint = tuple[Doubles, Ints]


def printed_counts(tables: dict[Axes, Doubles]) -> tuple[dict[Axes, Doubles], bool]:
    """Round tables of estimates that agree with one another. Each has a dimension for a column.

    Also return whether the rounded tables agree in every margin. They always do if none has more
    than two columns. Otherwise no such counts may exist, and they may share only some margins.
    """
    done: dict[Axes, Doubles] = {}
    all_agree = True
    for axes, source in _tables_and_shared_margins(list(tables)):
        estimates = margin_of(tables[source], source, axes)
        within = [other for other in done if set(other) < set(axes)]
        widest = [one for one in within if not any(set(one) < set(other) for other in within)]
        if not widest:
            done[axes] = np.asarray(np.maximum(estimates, 0).round(), np.float64)
            continue
        margins = [(done[one].ravel(), _places(estimates.shape, axes, one)) for one in widest]
        counts = _matching(estimates.ravel(), margins)
        if any(_lacking(counts, margin).any() for margin in margins):
            counts, all_agree = _matching(estimates.ravel(), margins[:1]), False
        done[axes] = counts.reshape(estimates.shape)
    ordered = {table: tuple(sorted(table)) for table in tables}
    return {table: margin_of(done[axes], axes, table) for table, axes in ordered.items()}, all_agree


def printed_shares(estimates: Doubles, lows: Doubles, lost: Bools) -> Doubles:
    """Lower the shares where those that are not lost add up to more than 1 over the last axis.

    Each gives up the same part of the way to its interval's lower end, and never more than half.
    """
    room = np.where(lost, 0, estimates - lows)
    excess = np.where(lost, 0, estimates).sum(axis=-1, keepdims=True) - 1
    part = excess / np.maximum(room.sum(axis=-1, keepdims=True), 1e-100)
    return np.asarray(estimates - np.clip(part, 0, 0.5) * room)


def margin_of(values: Doubles, axes: Axes, kept: Axes) -> Doubles:
    """Return a table added up over all but some of its columns, with those in the order given."""
    order = [axes.index(axis) for axis in kept]
    others = [place for place in range(len(axes)) if place not in order]
    summed = tuple(range(len(order), len(axes)))
    return np.asarray(values.transpose(order + others).sum(axis=summed))


def _tables_and_shared_margins(tables: list[Axes]) -> list[tuple[Axes, Axes]]:
    """Return what is to be rounded, smallest first, each with a table that it is a margin of."""
    holders: dict[Axes, list[Axes]] = {}
    for table in tables:
        for count in range(len(table) + 1):
            for margin in combinations(sorted(table), count):
                holders.setdefault(margin, []).append(table)
    found = {(): tables[0]} | {
        margin: holding[0]
        for margin, holding in holders.items()
        if set(margin) == set(holding[0]).intersection(*holding)
    }
    return sorted(found.items(), key=lambda item: len(item[0]))


def _places(shape: tuple[int, ...], axes: Axes, kept: Axes) -> Ints:
    """Return each cell's place in a margin."""
    spread = [size if axis in kept else 1 for axis, size in zip(axes, shape, strict=True)]
    return np.broadcast_to(np.arange(np.prod(spread)).reshape(spread), shape).ravel()


def _matching(estimates: Doubles, margins: list[Constraint]) -> Doubles:
    """Return whole counts near the estimates, which add up to the margins as far as they can."""
    totals, place = margins[0]
    by_total = np.argsort(place, kind="stable").reshape(len(totals), -1)
    parts = np.empty(len(estimates))
    parts[by_total] = nearest_parts(estimates[by_total], totals)
    if len(margins) > 1:
        parts = _fitted(parts + _TRACE, margins)
    counts = np.floor(parts)
    by_remainder = np.argsort(counts - parts, kind="stable")
    _fill(counts, by_remainder, margins, most=1)
    _fill(counts, np.argsort(-parts, kind="stable"), margins, most=np.inf)
    return counts


def _fitted(parts: Doubles, margins: list[Constraint]) -> Doubles:
    """Scale to each margin in turn (iterative proportional fitting), and end above none."""
    for largest_factor in [np.inf] * _FITTING_PASSES + [1]:
        for totals, place in margins:
            factors = totals / np.maximum(added_up(place, parts, len(totals)), 1e-100)
            parts = parts * np.minimum(factors, largest_factor)[place]
    return parts


def _fill(counts: Doubles, order: Ints, margins: list[Constraint], most: float) -> None:
    """Go through the cells, and give each up to `most` of what all its margins still lack."""
    lacking = [_lacking(counts, margin) for margin in margins]
    places = np.column_stack([place for _, place in margins])
    has_room = np.all([lack[at] > 0 for lack, at in zip(lacking, places.T, strict=True)], axis=0)
    for cell in order[has_room[order]].tolist():
        entries = list(zip(lacking, places[cell].tolist(), strict=True))
        if given := min(most, *(lack[at] for lack, at in entries)):
            counts[cell] += given
            for lack, at in entries:
                lack[at] -= given


def _lacking(counts: Doubles, margin: Constraint) -> Doubles:
    totals, place = margin
    return totals - added_up(place, counts, len(totals))
