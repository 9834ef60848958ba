"""Rebuild rows from tables of counts, and rank them by confidence.

The task is that of Dick et al., "Confidence-Ranked Reconstruction of Census Microdata from
Published Statistics". Here every possible row has an expected count. It starts at what other
people's rows suggest, and is scaled until the tables fit, by iterative proportional fitting. Exact
tables drive it to 0 for rows that are not there. Noisy ones move it only as far as they are sure.

The possible rows are too many to list, so they are built a column at a time, keeping the likely.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.privacy.randomness import seeded_generator

_KEPT = 30_000  # possible rows, after each column
_MOST_POSSIBLE = 1_000_000  # at any time
_SWEEPS = 8  # over the tables, after each change to the possible rows
_SHARPENINGS, _SHARPNESS = 20, 0.1
_NEGLIGIBLE = 1e-7  # an expected count
_MOST_TO_LEARN_FROM = 200_000  # rows times a column's values


@dataclass(frozen=True)
class CountTable:
    """A table as the attacker reads it. Cells are flat, with the last column changing fastest."""

    columns: tuple[int, ...]
    counts: Doubles
    variance: Doubles  # of each count's error
    hidden: Bools  # cells of which only a largest count is known, which `counts` then holds


class Prior:
    """How likely each value of a column is, given those before it, among other people's rows.

    Args:
        sizes: How many values each column has.
        reference: (row, column), with each value's position. It may have no rows.
    """

    def __init__(self, sizes: Sequence[int], reference: Ints) -> None:
        # Large columns come first, while the possible rows are few.
        self.sizes, self.order = tuple(sizes), np.argsort(np.negative(sizes), kind="stable")
        shuffled = seeded_generator("prior").permutation(reference)[:, self.order]
        self._models = [self._fitted(shuffled, place) for place in range(len(sizes))]

    def chances(self, begun: Ints) -> Doubles:
        """Return (row, value) for the next column of rows that have the first ones of `order`."""
        if (model := self._models[begun.shape[1]]) is None:
            return np.ones((len(begun), 1))
        return np.asarray(model.predict_proba(self._one_hot(begun)))

    def _fitted(self, rows: Ints, place: int) -> LogisticRegression | None:
        if (size := self.sizes[self.order[place]]) == 1:
            return None
        rows = rows[: _MOST_TO_LEARN_FROM // size]
        # One more row for each value, with nothing else known, so that none is impossible.
        known = self._one_hot(rows[:, :place])
        inputs = sparse.vstack([known, sparse.csr_array((size, known.shape[1]))])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of few rows, and of stopping early
            model = LogisticRegression(max_iter=60)
            return model.fit(inputs, np.append(rows[:, place], np.arange(size)))

    def _one_hot(self, begun: Ints) -> sparse.csr_array:
        starts = np.cumsum([0, *(self.sizes[column] for column in self.order[: begun.shape[1]])])
        places, ends = (begun + starts[:-1]).ravel(), begun.shape[1] * np.arange(len(begun) + 1)
        return sparse.csr_array((np.ones(len(places)), places, ends), (len(begun), starts[-1] + 1))


def rebuild(tables: Sequence[CountTable], prior: Prior) -> Ints:
    """Return different rows as (row, column), the surest first.

    Args:
        tables: All of the same rows. Without any, the rows are guessed from the prior alone.
        prior: What other people's rows suggest.
    """
    generator, order = seeded_generator("rebuilding"), prior.order.tolist()
    rows = np.median([table.counts[~table.hidden].sum() for table in tables] or [1])
    possible = _Possible(np.zeros((1, 0), np.int64), np.array([max(float(rows), 1.0)]))
    fits: list[_Fit] = []
    for place, column in enumerate(order):
        possible = possible.thinned(_MOST_POSSIBLE // prior.sizes[column], generator)
        possible = possible.extended(prior.chances(possible.rows))
        complete = (t for t in tables if max(map(order.index, t.columns), default=0) == place)
        new = [_Fit(table, order, prior.sizes) for table in complete]
        for fit in new:  # one by one, as each rules out many rows
            fit.scale(possible.expected, fit.cells(possible.rows))
            possible = possible.pruned()
        fits += new
        possible = possible.thinned(_KEPT, generator).fitted(fits, _SWEEPS)
    is_exact = bool(tables) and not any(table.variance.any() for table in tables)
    for _ in range(_SHARPENINGS if is_exact else 1):
        possible = possible.fitted(fits, _SWEEPS)
        if is_exact:
            possible = possible.sharpened()
    possible = possible.fitted(fits, _SWEEPS)
    surest_first = np.argsort(-possible.expected, kind="stable")
    return np.asarray(possible.rows[surest_first][:, np.argsort(order)])


class _Fit:
    """A table, and the logarithm of the factor that it has put on each of its cells so far."""

    def __init__(self, table: CountTable, order: list[int], sizes: Sequence[int]) -> None:
        self._table, self._places = table, [order.index(column) for column in table.columns]
        self._shape = [sizes[column] for column in table.columns]
        self._tilt = np.zeros(math.prod(self._shape))

    def cells(self, rows: Ints) -> Ints:
        cell = np.zeros(len(rows), np.int64)
        for place, size in zip(self._places, self._shape, strict=True):
            cell = cell * size + rows[:, place]
        return cell

    def scale(self, expected: Doubles, cell: Ints) -> None:
        """Scale the rows' expected counts, in place, towards this table.

        A noisy cell is settled where the count less the fitted one is its variance times its tilt.
        """
        table, tiny = self._table, _NEGLIGIBLE**2
        fitted = np.bincount(cell, expected, len(self._tilt)) + table.variance
        wanted = table.counts + table.variance * (1 - self._tilt)
        least = np.where(table.variance > 0, 0.5, tiny)  # noise rules nothing out at one stroke
        step = np.log(np.maximum(wanted / np.maximum(fitted, tiny), least))
        step = np.where(table.hidden, np.minimum(step, -self._tilt), step)
        self._tilt += step
        expected *= np.exp(step)[cell]


@dataclass(frozen=True)
class _Possible:
    rows: Ints  # (row, column), in the prior's order of columns
    expected: Doubles  # how many such rows there are

    def extended(self, chances: Doubles) -> "_Possible":
        expected = self.expected[:, None] * chances
        begun, value = np.nonzero(expected > 0)
        return _Possible(np.column_stack([self.rows[begun], value]), expected[begun, value])

    def pruned(self) -> "_Possible":
        if (kept := self.expected > _NEGLIGIBLE).all():
            return self
        return _Possible(self.rows[kept], self.expected[kept])

    def sharpened(self) -> "_Possible":
        """Favour whole rows over many fractions of rows, where exact tables allow for both."""
        return _Possible(self.rows, self.expected * np.minimum(self.expected, 1) ** _SHARPNESS)

    def fitted(self, fits: Sequence[_Fit], sweeps: int) -> "_Possible":
        cells, expected = [fit.cells(self.rows) for fit in fits], self.expected.copy()
        for _ in range(sweeps):
            for fit, cell in zip(fits, cells, strict=True):
                fit.scale(expected, cell)
        return _Possible(self.rows, expected).pruned()

    def thinned(self, most: int, generator: np.random.Generator) -> "_Possible":
        """Keep the likeliest rows, and a sample of the others that stands for them all.

        This is priority sampling, under which every cell keeps its expected count on average.
        """
        if len(self.rows) <= most:
            return self
        priority = self.expected / (1 - generator.random(len(self.rows)))
        ranked = np.argpartition(-priority, most)
        kept, least = ranked[:most], priority[ranked[most]]
        return _Possible(self.rows[kept], np.maximum(self.expected[kept], least))
