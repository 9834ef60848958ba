"""How to measure several tables at once with the least noise.

A table splits into orthogonal parts, its residuals: the total, what each column adds to that, what
each pair of columns adds to those, and so on. Tables that share columns share residuals. So each
residual is measured once, and every table is put together from them. The estimates are unbiased,
agree wherever tables overlap, and have known variances.

The method is that of Xiao, He, Zhang and Kifer, "An Optimal and Scalable Matrix Mechanism for Noisy
Marginals under Convex Loss Functions". It minimises the variance summed over all cells.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np

from fedpriv.core.arrays import Doubles

Axes = tuple[int, ...]  # a table or a residual, by the positions of its columns


class ResidualPlan:
    """A linear measurement of tables, to which a row that counts 1 adds a vector of length 1.

    Args:
        sizes: How many values each column has.
        tables: The columns of each table, in any order.
        emphasis: What the variance of each table counts for. By default all count alike.
    """

    def __init__(
        self, sizes: Sequence[int], tables: Sequence[Axes], emphasis: Sequence[float] = ()
    ) -> None:
        self.sizes, self.tables = tuple(sizes), tuple(tables)
        # What a variance of 1 on a residual adds to the variance summed over all cells.
        harm: dict[Axes, float] = defaultdict(float)
        for table, weight in zip(self.tables, emphasis or [1] * len(tables), strict=True):
            for residual in self._residuals(table):
                harm[residual] += weight * self.cells(table) * self._effect(residual, table)
        # By Lagrange's method, a residual's best part of the budget is proportional to this.
        claims = {each: math.sqrt(harm[each] * self._squared_norm(each)) for each in sorted(harm)}
        all_claims = math.fsum(claims.values())
        self._scales: dict[Axes, float] = {}
        self._spans: dict[Axes, slice] = {}
        self.size = 0
        for residual, claim in claims.items():
            self._scales[residual] = math.sqrt(claim / all_claims / self._squared_norm(residual))
            length = math.prod(self.sizes[axis] - 1 for axis in residual)
            self._spans[residual] = slice(self.size, self.size + length)
            self.size += length

    def shape(self, table: Axes) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in table)

    def cells(self, table: Axes) -> int:
        return math.prod(self.shape(table))

    def variance(self, table: Axes) -> float:
        """Return the variance of any cell, if each measured value has noise of variance 1.

        `table` is one of the planned tables, or some of its columns.
        """
        parts = self._residuals(table)
        return sum(self._effect(each, table) / self._scales[each] ** 2 for each in parts)

    def residual_variance(self, table: Axes) -> float:
        """Return `variance`, had every residual of the table as much noise as its highest one."""
        *_, highest = self._residuals(table)
        return self.cells(highest) / self.cells(table) / self._scales[highest] ** 2

    def measure(self, tabulate: Callable[[Axes], Doubles]) -> Doubles:
        """Return the scaled residuals. `tabulate` gives a table's cells, the last column fastest.

        It is not called for a table that is a margin of another.
        """
        measured, done = np.zeros(self.size), set[Axes]()
        for table in sorted((tuple(sorted(each)) for each in self.tables), key=len, reverse=True):
            if not (new := set(self._residuals(table)) - done):
                continue
            parts = _reflected(tabulate(table).reshape(self.shape(table)))
            for residual in new:
                block = parts[_block(residual, table)]
                measured[self._spans[residual]] = np.ravel(block) * self._factor(residual, table)
            done |= new
        return measured

    def estimate(self, measured: Doubles, table: Axes) -> Doubles:
        """Return a table from its noisy residuals, with a dimension for each of its columns."""
        ordered = tuple(sorted(table))
        parts = np.zeros(self.shape(ordered))
        for residual in self._residuals(ordered):
            block = measured[self._spans[residual]] / self._factor(residual, ordered)
            parts[_block(residual, ordered)] = block.reshape([self.sizes[a] - 1 for a in residual])
        return _reflected(parts).transpose([ordered.index(axis) for axis in table])

    def _residuals(self, table: Axes) -> Iterator[Axes]:
        """Yield every set of the table's columns. A column with one value adds nothing."""
        varying = sorted(axis for axis in table if self.sizes[axis] > 1)
        for count in range(len(varying) + 1):
            yield from combinations(varying, count)

    def _squared_norm(self, residual: Axes) -> float:
        """Return the squared length of what a row adds to a residual, whichever its cell."""
        return math.prod(1 - 1 / self.sizes[axis] for axis in residual)

    def _effect(self, residual: Axes, table: Axes) -> float:
        """Return what a variance of 1 on the residual adds to the variance of one cell."""
        spread_over = self.cells(table) / self.cells(residual)
        return self._squared_norm(residual) / spread_over**2

    def _factor(self, residual: Axes, table: Axes) -> float:
        """Return what turns a block of the reflected table into the scaled residual."""
        return self._scales[residual] * math.sqrt(self.cells(table) / self.cells(residual))


def _block(residual: Axes, table: Axes) -> tuple[slice | int, ...]:
    """Return where a residual lies in the reflected table."""
    return tuple(slice(1, None) if axis in residual else 0 for axis in table)


def _reflected(table: Doubles) -> Doubles:
    """Change to an orthonormal basis whose first vector, along each axis, is constant.

    The first entry then holds the sum along that axis, and the others the differences within it.
    This is Householder's reflection, so doing it again gives the table back.
    """
    for axis, size in enumerate(table.shape):
        if size > 1:
            normal = np.full(size, size**-0.5)
            normal[0] -= 1
            normal /= np.linalg.norm(normal)
            last = np.moveaxis(table, axis, -1)
            table = np.moveaxis(last - 2 * (last @ normal)[..., None] * normal, -1, axis)
    return table
