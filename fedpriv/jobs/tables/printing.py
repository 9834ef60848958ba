"""Counts for publication: whole, not negative, and adding up. They are no longer unbiased."""

from collections import Counter

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.queries.residuals import Axes


def printed_counts(tables: dict[Axes, Doubles]) -> dict[Axes, Doubles]:
    """Round tables of estimates that agree with one another. Each has a dimension for a column.

    A table starts from the largest margin that it shares with one that is already rounded, or from
    the total. Each of those counts is then divided among the values of one further column at a
    time. So all tables have one total, and a margin stays near its own estimate.
    """
    uses = Counter(axis for table in tables for axis in table)
    total = np.round(np.maximum(next(iter(tables.values())).sum(), 0))
    done: dict[Axes, Doubles] = {(): np.asarray(total)}
    waiting = sorted(tables, key=len)
    while waiting:
        table = max(waiting, key=lambda each: _overlap(each, _closest(each, done)))
        waiting.remove(table)
        source = _closest(table, done)
        axes = tuple(axis for axis in table if axis in source)
        counts = margin_of(done[source], source, axes)
        for axis in sorted(set(table) - set(axes), key=lambda each: (-uses[each], each)):
            axes = (*axes, axis)
            counts = _whole(nearest_parts(margin_of(tables[table], table, axes), counts), counts)
        done[table] = margin_of(counts, axes, table)
    return {table: done[table] for table in tables}


def margin_of(values: Doubles, axes: Axes, kept: Axes) -> Doubles:
    """Return a table added up over all but some of its columns, with those in the order given."""
    order = [axes.index(axis) for axis in kept]
    others = [place for place in range(len(axes)) if place not in order]
    summed = tuple(range(len(order), len(axes)))
    return np.asarray(values.transpose(order + others).sum(axis=summed))


def nearest_parts(estimates: Doubles, totals: Doubles) -> Doubles:
    """Return the nearest values that are not negative and have these totals over the last axis.

    All are lowered or raised by the same amount, and those that would fall below 0 stay there.
    """
    falling = -np.sort(-estimates, axis=-1)
    shifts = (falling.cumsum(axis=-1) - totals[..., None]) / np.arange(1, falling.shape[-1] + 1)
    return np.asarray(np.maximum(estimates - shifts.max(axis=-1, keepdims=True), 0))


def _whole(parts: Doubles, totals: Doubles) -> Doubles:
    """Round down, and give what is then missing to the parts with the largest remainders."""
    floors = np.floor(parts)
    rank = np.argsort(np.argsort(floors - parts, axis=-1, kind="stable"), axis=-1)
    return np.asarray(floors + (rank < (totals - floors.sum(axis=-1))[..., None]))


def _closest(table: Axes, done: dict[Axes, Doubles]) -> Axes:
    return max(done, key=lambda other: _overlap(table, other))


def _overlap(table: Axes, other: Axes) -> int:
    return len(set(table) & set(other))
