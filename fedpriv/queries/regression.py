"""The two queries behind a regression: its columns' histograms, and the sums of a Newton step.

Whatever their fields hold, a person adds no more than their allowance of rows would.
"""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.rows import Columns
from fedpriv.core.settings.base import Frozen, NonNegative
from fedpriv.core.settings.training import AggregationName
from fedpriv.queries.cells import (
    LARGEST,
    Axis,
    Bounded,
    RegionAxis,
    blocks_of,
    misfit,
)
from fedpriv.queries.design import MOST_TERMS, MOST_VARIABLES, Design
from fedpriv.queries.query import GaussianSum, Node, Part, register

_ROW_NORM = 2.0**26  # an answer is rounded to whole numbers, so a row counts for many of them
UNIT = _ROW_NORM * (1 - 2.0**-14)  # the rest allows for rounding in long sums
_VALUES_AT_ONCE = 200_000  # of the design, so that the work stays in the processor's cache

# Weights and norms are counted in bins of equal ratio. These are the upper edges, of which the last
# bin has none. A norm's are multiples of its clip norm.
WEIGHT_EDGES = 2.0 ** np.arange(-11, 0)
NORM_EDGES = 2.0 ** (np.arange(-40, 21) / 2)

Clip = Annotated[float, Field(ge=1 / LARGEST, le=LARGEST)]
Value = TypeVar("Value")
Vector = Annotated[tuple[Bounded, ...], Field(max_length=MOST_TERMS)]


class RegressionQuery(GaussianSum):
    design: Design

    part: ClassVar[Part] = "whole"
    masked_unit: ClassVar[float] = GaussianSum.masked_unit * _ROW_NORM

    @property
    def question(self) -> str:
        return "regressions"

    @property
    def row_norm(self) -> float:
        return _ROW_NORM

    def objection(self, node: Node, aggregation: AggregationName, round_number: int) -> str | None:
        unfit = self.design.objection(node.schema)
        return unfit or super().objection(node, aggregation, round_number)

    def _blocks(self, rows: Columns, more_columns: set[str]) -> Iterator[Columns]:
        size = _VALUES_AT_ONCE // len(self.design.terms)
        return blocks_of(rows, self.design.columns | more_columns, size, whole_people=True)


@register
class HistogramsQuery(RegressionQuery):
    """A histogram of each column, and of the weights, over the rows that a regression uses."""

    kind: str = "regression_histograms"
    axes: Annotated[tuple[Axis, ...], Field(min_length=1, max_length=MOST_VARIABLES + 1)]

    @property
    def sizes(self) -> list[int]:
        return [axis.size for axis in self.axes] + [len(WEIGHT_EDGES) + 1] * self.design.weighted

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def unit(self) -> float:
        """What a row adds to its bin. It lies in one bin of every histogram."""
        return UNIT / math.sqrt(len(self.sizes))

    def exact(self, model: Floats, rows: Columns) -> Doubles:
        total = np.zeros(self.size)
        for block in self._blocks(
            rows, {a.column for a in self.axes if not isinstance(a, RegionAxis)}
        ):
            found = self.design.rows(block)
            bins = [axis.positions(block)[found.used] for axis in self.axes]
            bins += [np.searchsorted(WEIGHT_EDGES, found.weight)] * self.design.weighted
            counts = (np.bincount(b, minlength=n) for b, n in zip(bins, self.sizes, strict=True))
            total += np.concatenate(list(counts))
        return self.unit * total

    def objection(self, node: Node, aggregation: AggregationName, round_number: int) -> str | None:
        axes = [axis for axis in self.axes if not isinstance(axis, RegionAxis)]
        return misfit(node.schema, axes) or super().objection(node, aggregation, round_number)

    @model_validator(mode="after")
    def _refuse_an_empty_axis(self) -> Self:
        if 0 in self.sizes:
            raise ValueError("a histogram has no bin")
        return self


class Fractions(Frozen):
    """How the parts of an answer share its μ², in proportion. A part with 0 is not sent."""

    score: NonNegative = 0.0
    curvature: NonNegative = 0.0
    spread: NonNegative = 0.0
    norms: NonNegative = 0.0

    def lengths(self) -> Doubles:
        """Return the most that a person adds to each of the `Sums`. Their squares add up to 1."""
        norms = [0.75 * self.norms, 0.25 * self.norms]
        parts = np.array([self.score, self.curvature, self.spread, *norms])
        return np.asarray(np.sqrt(parts / parts.sum()))

    @model_validator(mode="after")
    def _refuse_nothing(self) -> Self:
        if not 1e-9 <= self.score + self.curvature + self.spread + self.norms <= 1e9:
            raise ValueError("the fractions ask for nothing")
        return self


class Sums(NamedTuple, Generic[Value]):
    """Sums over people, in the coordinates of a query's basis. A matrix is `packed`."""

    score: Value  # the gradient of the log likelihood
    curvature: Value  # the negative of its second derivative: the sandwich's bread
    spread: Value  # the outer products of people's scores: the sandwich's meat
    score_norms: Value  # a histogram of the norms of people's scores, before clipping
    curvature_norms: Value  # the same for the traces of their curvatures


@register
class NewtonQuery(RegressionQuery):
    """The `Sums` at some coefficients. Each person's score and curvature is clipped as a whole."""

    kind: str = "regression_step"
    coefficients: Vector
    basis: Annotated[tuple[Vector, ...], Field(max_length=MOST_TERMS)]  # a row's x becomes x @ this
    score_clip: Clip
    curvature_clip: Clip
    fractions: Fractions

    @property
    def sizes(self) -> list[int]:
        terms, bins = len(self.coefficients), len(NORM_EDGES) + 1
        full = [terms, *[terms * (terms + 1) // 2] * 2, bins, bins]
        return [n if sent else 0 for n, sent in zip(full, self.fractions.lengths(), strict=True)]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def units(self) -> Doubles:
        """Return what 1 in each of the `Sums` is in the answer."""
        clips = [self.score_clip, self.curvature_clip, self.score_clip**2, 1, 1]
        return UNIT * self.noise.rows_per_person * self.fractions.lengths() / clips

    def stddevs(self, stddev: float) -> Sums[float]:
        """Return the noise on each of the `Sums`, given that on the answer."""
        return Sums(*(stddev / (unit or 1) for unit in self.units().tolist()))

    def sums(self, answer: Doubles) -> Sums[Doubles]:
        parts = np.split(answer, np.cumsum(self.sizes)[:-1])
        return Sums(*(part / (unit or 1) for part, unit in zip(parts, self.units(), strict=True)))

    def exact(self, model: Floats, rows: Columns) -> Doubles:
        assert self.noise.rows_per_person == 1 or rows.person is not None, "whose rows are these?"
        total, basis = np.zeros(self.size), np.array(self.basis)
        for block in self._blocks(rows, set()):
            with np.errstate(all="ignore"):
                total += self._of_a_block(block, basis)
        return UNIT * self.noise.rows_per_person * total

    def _of_a_block(self, rows: Columns, basis: Doubles) -> Doubles:
        """Work in multiples of the clip norms, where a value too small to square cannot matter."""
        found = self.design.rows(rows)
        both = _row_by_row(found.x, np.column_stack([basis, self.coefficients]))
        z = both[:, :-1]
        mean, slope = self.design.mean_and_slope(both[:, -1] + found.offset)
        residuals = found.weight * (found.y - mean) / self.score_clip
        squares = _squared_lengths(z)
        slopes = found.weight * slope / self.curvature_clip
        worst = found.weight * np.maximum(mean, 1 - mean) * np.sqrt(squares) / self.score_clip
        # A row that overflows counts for nothing, and so decides nothing about another.
        if (lost := ~((residuals**2 + slopes + 1) * (squares + 1) < LARGEST)).any():
            z[lost], residuals[lost], slopes[lost], squares[lost], worst[lost] = 0, 0, 0, 0, 0
        people = _People(None if rows.person is None else rows.person[found.used])
        scores = people.sums(z * residuals[:, None])
        counted = norms = np.sqrt(_squared_lengths(scores))
        if self.design.family == "binomial":
            # Clipping would take more from the rarer answer. Damping a row by what either answer
            # would give it keeps the score unbiased, as long as the model is right.
            damping = _clipping(worst)
            scores, slopes = people.sums(z * (damping * residuals)[:, None]), damping * slopes
            norms = np.sqrt(_squared_lengths(scores))
        traces = people.sums(slopes * squares)
        scores *= _clipping(norms)[:, None]
        z *= np.sqrt(slopes * people.for_each_row(_clipping(traces)))[:, None]
        parts: tuple[Callable[[], Doubles | Ints], ...] = (
            lambda: scores.sum(axis=0),
            lambda: packed(z.T @ z),
            lambda: packed(scores.T @ scores),
            lambda: _histogram(counted),
            lambda: _histogram(traces),
        )
        lengths = zip(parts, self.fractions.lengths(), strict=True)
        return np.concatenate([length * part() for part, length in lengths if length])

    @model_validator(mode="after")
    def _refuse_a_misfit(self) -> Self:
        lengths = {len(self.coefficients), len(self.basis), *map(len, self.basis)}
        if lengths != {len(self.design.terms)}:
            raise ValueError("the coefficients and the basis do not fit the terms")
        return self


class _People:
    """Adds up the rows of each person. Without `person`, every row is one."""

    def __init__(self, person: Ints | None) -> None:
        self._rows_of: csr_array | None = None
        if person is not None:
            people, own = np.unique(person, return_inverse=True)
            places = (np.ones(len(own)), (own, np.arange(len(own))))
            self._rows_of = csr_array(places, shape=(len(people), len(own)))

    def sums(self, values: Doubles) -> Doubles:
        return values if self._rows_of is None else self._rows_of @ values

    def for_each_row(self, values: Doubles) -> Doubles:
        return values if self._rows_of is None else self._rows_of.T @ values


def packed(matrix: Doubles) -> Doubles:
    """Return a symmetric matrix's upper half, scaled so that its length is the Frobenius norm."""
    rows, columns = np.triu_indices(len(matrix))
    return np.asarray(matrix[rows, columns] * np.where(rows == columns, 1, math.sqrt(2)))


def unpacked(values: Doubles) -> Doubles:
    size = math.isqrt(2 * len(values))
    rows, columns = np.triu_indices(size)
    matrix = np.zeros((size, size))
    matrix[rows, columns] = values / np.where(rows == columns, 1, math.sqrt(2))
    matrix[columns, rows] = matrix[rows, columns]
    return matrix


def _row_by_row(x: Doubles, matrix: Doubles) -> Doubles:
    """Return `x @ matrix`, with each row rounded alike wherever it stands.

    BLAS rounds a block's last rows differently. A server could send huge numbers that cancel, and
    so let one row's presence decide the sign of what others add.
    """
    product = np.zeros((matrix.shape[1], len(x)))
    for column, factors in zip(x.T, matrix, strict=True):
        is_sparse = np.count_nonzero(column) < len(column) / 8  # as a rare level's is
        at = np.flatnonzero(column) if is_sparse else slice(None)
        product[:, at] += factors[:, None] * column[at]
    return product.T


def _squared_lengths(vectors: Doubles) -> Doubles:
    """Add one column after the other, for the reason that `_row_by_row` gives."""
    return sum((column * column for column in vectors.T), np.zeros(len(vectors)))


def _clipping(norms: Doubles) -> Doubles:
    return 1 / np.maximum(norms, 1)


def _histogram(norms: Doubles) -> Ints:
    _, doublings = np.frexp((norms / NORM_EDGES[0]) ** 2)  # exact, and faster than a search
    return np.bincount(np.clip(doublings, 0, len(NORM_EDGES)), minlength=len(NORM_EDGES) + 1)
