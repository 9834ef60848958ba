"""Fitting the generator, one column after another, to everything that was measured."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.projection import nearest_parts
from fedpriv.jobs.synthesis.factored import factored
from fedpriv.jobs.synthesis.generator import (
    Bins,
    Gap,
    Step,
    closed_bins,
    design,
    take_step,
    term_starts,
)
from fedpriv.jobs.synthesis.measurements import NoisySums, NoisyTable
from fedpriv.jobs.synthesis.regression import Regression
from fedpriv.queries.residuals import Axes

Tables = Mapping[Axes, NoisyTable]
Priors = dict[Axes, float]  # by table: the variance of its term's effects

_PRIOR_BY_COLUMNS = {1: 100.0, 2: 0.3}
_PRIOR_OF_MORE_COLUMNS = 0.02
_MOST_STAND_INS = 30_000
_OF_SAMPLING = 0.05  # the part of the stand-ins' sampling variance that systematic draws leave


@dataclass(frozen=True)
class Effort:
    stand_ins: int  # the rows that are drawn in place of the real ones
    iterations: tuple[int, ...]  # between estimates of the priors


ROUGH = Effort(5_000, (10, 10, 15))


def thorough(rows: float) -> Effort:
    """Return the effort for the last fit to so many real rows."""
    return Effort(round(np.clip(2 * rows, ROUGH.stand_ins, _MOST_STAND_INS)), (15, 15, 15, 60))


@dataclass(frozen=True)
class Fit:
    steps: tuple[Step, ...]
    priors: Priors


def total_of(tables: Tables) -> float:
    return max(float(tables[()].counts), 1.0)


def sizes_of(tables: Tables) -> list[int]:
    """Return each column's number of bins."""
    return [len(tables[each].counts) for each in sorted(tables) if len(each) == 1]


def shares_of(tables: Tables, column: int) -> Doubles:
    """Return the share of each of a column's bins. None is 0, as the noise may hide some rows."""
    table = tables[column,]
    counts = nearest_parts(table.counts, total_of(tables)) + 0.3 * math.sqrt(table.variance)
    return np.asarray(counts / counts.sum())


def fit(
    order: Sequence[int],
    tables: Tables,
    sums: Sequence[NoisySums],
    gaps: Sequence[Gap],
    priors: Priors,
    effort: Effort,
) -> Fit:
    """Return the steps of a generator that has a term for each table and for each of the sums.

    Args:
        order: In which the columns are drawn.
        tables: They include the total, and each column by itself.
        sums: What else was measured.
        gaps: What is ruled out.
        priors: What an earlier fit has found, to start from.
        effort: How closely to fit.
    """
    sizes = sizes_of(tables)
    bins, random = np.zeros((len(order), effort.stand_ins), np.int16), np.random.default_rng(0)
    steps, priors = [], dict(priors)

    def last(columns: Sequence[int]) -> int | None:
        return max(columns, key=order.index, default=None)

    for column in order:
        own = [_as_sums(each) for each in tables.values() if last(each.columns) == column]
        own += [each for each in sums if last(each.columns) == column]
        closing = tuple(gap for gap in gaps if last(list(gap)) == column)
        ends_here = {tuple(sorted(each.columns)) for each in own}
        for table in ends_here:
            priors.setdefault(table, _PRIOR_BY_COLUMNS.get(len(table), _PRIOR_OF_MORE_COLUMNS))
        ranked = sorted(ends_here, key=lambda table: (len(table), -priors[table], table))
        terms = [tuple(each for each in table if each != column) for table in ranked]
        problem = _regression(column, terms, bins, sizes, tables, own, closing)
        effects, found = problem.solve(np.array([priors[t] for t in ranked]), effort.iterations)
        priors |= zip(ranked, found.tolist(), strict=True)
        steps.append(
            Step(column=column, terms=tuple(terms), effects=tuple(effects.flat), gaps=closing)
        )
        take_step(steps[-1], bins, sizes, random)
    return Fit(tuple(steps), priors)


def _as_sums(table: NoisyTable) -> NoisySums:
    cells = table.counts.size
    each_cell = sparse.eye_array(cells, format="csr")
    return NoisySums(table.columns, each_cell, table.counts.ravel(), np.full(cells, table.variance))


def _regression(
    column: int,
    terms: Sequence[Axes],
    bins: Bins,
    sizes: Sequence[int],
    tables: Tables,
    sums: Sequence[NoisySums],
    gaps: Sequence[Gap],
) -> Regression:
    read = {each for columns in (*terms, *gaps) for each in columns} - {column}
    distinct, repeats = _distinct(bins, sorted(read))
    starts, each_stands_for = term_starts(sizes, terms), total_of(tables) / bins.shape[1]
    start = np.zeros((starts[-1], sizes[column]))
    start[0] = np.log(shares_of(tables, column))
    place = np.arange(start.size).reshape(start.shape)
    matrices, variances = [], []
    for each in sums:
        term = tuple(sorted(set(each.columns) - {column}))
        at, layout = terms.index(term), (*term, column)
        own = place[starts[at] : starts[at + 1]].reshape([sizes[c] for c in layout])
        places = own.transpose([layout.index(c) for c in each.columns]).ravel()
        parts = (each.weights.data, places[each.weights.indices], each.weights.indptr)
        matrices.append(sparse.csr_array(parts, (len(each.values), start.size)))
        of_sampling = _OF_SAMPLING * each_stands_for * np.abs(each.values) * bool(term)
        # No count can be matched more closely than to half a row, or half a stand-in.
        variances.append(each.variances + of_sampling + (max(each_stands_for, 1) / 2) ** 2)
    return Regression(
        design=factored(design(distinct, sizes, terms)),
        weights=(repeats * each_stands_for).astype(np.float32),
        closed=closed_bins(distinct, sizes, column, gaps),
        term=np.repeat(np.arange(len(terms)), np.diff(starts)),
        start=start,
        sums=sparse.vstack(matrices, format="csr"),
        values=np.concatenate([each.values for each in sums]),
        variances=np.concatenate(variances),
    )


def _distinct(bins: Bins, columns: Sequence[int]) -> tuple[Bins, Ints]:
    """Return the rows that differ in these columns, and how often each occurs."""
    kind = np.zeros(bins.shape[1], np.int64)
    for column in columns:
        kind = np.unique(kind * 2**16 + bins[column], return_inverse=True)[1]
    _, first, repeats = np.unique(kind, return_index=True, return_counts=True)
    return bins[:, first], repeats
