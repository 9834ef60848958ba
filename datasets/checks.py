"""Checks on the rows: a column that determines another, and exact copies of rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedpriv.core.arrays import Bools, Ints
from fedpriv.datasets.wording import counted

_SAMPLE = 20_000
_LEAST_EXPECTED = 12  # disagreements; with fewer, chance alone could hide them all
_REMAINING = 0.03
Hashes = NDArray[np.uint64]
_FEWEST = 10  # copied rows; half as many will do if they are most of a small class
# The copied rows without a near copy must reach a share of all rows without one, and a share of
# those with just one. Either pair will do. Chance reached (0.08, 0.4) in one agency's payroll.
_LEAST_SHARES = ((0.05, 1.0), (0.15, 0.2))
_FEWEST_MULTIPLES = 20  # counts that share a divisor by chance once in a million


def determines(cause: NDArray[Any], effect: NDArray[Any], *, by_order: bool = False) -> bool:
    """Whether rows alike in `cause` differ in `effect` far less often than any two rows do.

    Alike means equal; `by_order` adds neighbours in value, which finds thresholds. Comparing pairs
    of rows, rather than fitting, keeps a column of unique values from seeming to explain all.
    """
    rows = np.random.default_rng(0).choice(len(cause), min(len(cause), _SAMPLE), replace=False)
    cause, effect = (np.unique(each[rows], return_inverse=True)[1] for each in (cause, effect))
    order = np.argsort(cause, kind="stable")
    differs = np.diff(effect[order]) != 0
    alike = np.diff(cause[order]) == 0
    if alike.sum() < len(alike) / 2:
        if not by_order:
            return False
        alike[:] = True
    chance = 1 - np.sum((np.bincount(effect) / len(effect)) ** 2)
    expected = chance * alike.sum()
    return bool(expected >= _LEAST_EXPECTED and differs[alike].sum() <= _REMAINING * expected)


def copies_notice(columns: Sequence[NDArray[Any]], groups: Sequence[Ints]) -> list[str]:
    """Return a warning if far more rows are exact copies than chance explains.

    In a narrow table different people give identical rows. But chance also gives near copies, which
    differ in one column, and many more of those. Oversampling copies rows that have none.
    Each of `groups`, such as the class, divides the rows into parts that may be oversampled alone.
    """
    rows = np.zeros(len(columns[0]), np.uint64)
    for number, column in enumerate(columns):
        rows += _hashed(column, number)
    which = pd.factorize(rows)[0]
    counts = np.bincount(which)
    if (counts > 1).sum() < _FEWEST / 2:
        return []
    distinct = np.empty(len(counts), np.int64)
    distinct[which] = np.arange(len(rows))
    near = _near_copies(rows[distinct], [column[distinct] for column in columns])
    parts = (group[distinct] == part for group in groups for part in np.unique(group))
    if not _copied(counts, near) and not any(_copied(counts[p], near[p]) for p in parts):
        return []
    return [
        f"Warning: {len(rows) - len(counts):,} of {counted(len(rows))} are exact copies of "
        "another, far more than chance explains. If rows were repeated, as by oversampling, ε "
        "covers one copy and does not cover a person. Use the table as it was before, or name the "
        "column that tells people apart in dataset.person or the schema's `person`."
    ]


def _hashed(column: NDArray[Any], number: int) -> Hashes:
    values = pd.util.hash_array(np.nan_to_num(column.astype(np.float64), nan=np.inf) + 0.0)
    return np.asarray(pd.util.hash_array(values + np.uint64(number + 1)), np.uint64)


def _near_copies(rows: Hashes, columns: Sequence[NDArray[Any]]) -> Ints:
    """For each distinct row, how many others differ from it in one column."""
    near = np.zeros(len(rows), np.int64)
    for attribute in _attributes(columns):
        rest = pd.factorize(rows - attribute)[0]
        near += np.bincount(rest)[rest] - 1
    return near


def _attributes(columns: Sequence[NDArray[Any]]) -> Iterator[Hashes]:
    """Each column's hashes, summed where adjacent ones say one thing: dummies, a code's label."""
    held = _hashed(columns[0], 0)
    for number, column in enumerate(columns[1:], start=1):
        hashes = _hashed(column, number)
        one, other, joint = (len(pd.unique(each)) for each in (held, hashes, held + hashes))
        if joint < one + other and joint <= len(held) / 2:
            held += hashes
        else:
            yield held
            held = hashes
    yield held


def _copied(counts: Ints, near: Ints) -> bool:
    """Whether distinct rows with these counts and numbers of near copies were repeated."""
    if len(counts) >= _FEWEST_MULTIPLES and np.gcd.reduce(counts) > 1:
        return True
    lone: Bools = near == 0
    copied, paired = (counts[lone] > 1).sum(), (near == 1).sum()
    many = any(copied >= max(_FEWEST, a * lone.sum(), b * paired) for a, b in _LEAST_SHARES)
    return bool(many or copied >= max(_FEWEST, len(counts)) / 2)
