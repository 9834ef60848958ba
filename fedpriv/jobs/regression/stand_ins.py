"""Made-up rows that stand in for the real ones, which the server never sees.

They are drawn from the schema and from noisy histograms, one column at a time, and so cost nothing.
They tell how large each term usually is, and how large it may get.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Columns
from fedpriv.datasets.encoding import OTHER
from fedpriv.datasets.schema import Category, Date, Number
from fedpriv.jobs.regression.plan import RegressionPlan
from fedpriv.queries.design import DesignRows, Levels
from fedpriv.queries.expressions import Constant, Expression
from fedpriv.queries.regression import WEIGHT_EDGES

_FEWEST_ROWS, _ROWS_FOR_A_TERM = 1500, 25
_ROWS_FOR_A_LEVEL, _ROWS_FOR_A_RANGE, _EXTREMES_FOR_A_COLUMN = 6, 24, 100
_FEWEST_USED = 0.05  # of the rows that are drawn; a formula may be undefined for the others
_DEPENDENT = 1e-10  # the part of a term that the terms before it leave unexplained
_REGION = ""  # its key among the columns, none of which has that name

Values = Mapping[str, NDArray[Any]]


class Typical(NamedTuple):
    """Rows like the real ones, and how their terms move when a column leaves its usual value."""

    rows: DesignRows
    level_moves: Doubles  # to each level, however rare
    range_moves: Doubles  # to numbers all over the public range
    extremes: DesignRows  # usual rows, but for one column that lies anywhere in its range


class StandIns:
    def __init__(self, plan: RegressionPlan) -> None:
        self._plan, self._design = plan, plan.design.replace(filters=())
        self._random = np.random.default_rng(0)  # the same rows, so that a job can be resumed
        self._count = max(_FEWEST_ROWS, _ROWS_FOR_A_TERM * len(plan.names))
        self._keys = [*plan.features, *[_REGION] * plan.has_region]

    def possible(self) -> DesignRows:
        """Return rows from all over the schema's ranges and levels. They tell every term apart."""
        values = {key: self._possible(key, self._count) for key in self._keys}
        found = self._design.rows(self._columns(values))
        if len(found.x) < 2 * len(self._plan.names):
            raise FedprivError(
                "Hardly any values that the schema allows give this formula a result.",
                "A logarithm needs a number above 0, and a Poisson outcome must not be negative.",
            )
        outcomes = self._design.outcome.of(self._columns(values))
        if self._design.family == "binomial" and np.any((outcomes < 0) | (outcomes > 1)):
            outcome = self._plan.formula.outcome.name
            raise FedprivError(
                f"A logistic outcome lies from 0 to 1, and the schema allows {outcome} more.",
                f"Say what counts as 1, as in I({outcome} > 0) ~ …, or choose another family.",
            )
        with np.errstate(all="ignore"):
            lengths = np.linalg.norm(found.x, axis=0)
        if not np.all(lengths < 1e50):
            raise FedprivError("A term of the formula gets too large.", "Use smaller powers.")
        unexplained = np.abs(np.diag(np.linalg.qr(found.x, mode="r")))
        for name, own, length in zip(self._plan.names, unexplained, lengths, strict=True):
            if not own > _DEPENDENT * length:
                raise FedprivError(
                    f"The term {name} is a combination of those before it, whatever the rows are, "
                    "so it is not estimable.",
                    "Leave it, or one of those, out of the formula.",
                )
        return found

    def typical(self, counts: Sequence[Doubles]) -> Typical:
        """Return rows with these histograms: one for each of the plan's axes, then the weights'."""
        values = {key: self._drawn(key, own) for key, own in zip(self._keys, counts, strict=False)}
        if self._design.rows(self._columns(values)).used.mean() < _FEWEST_USED:
            values = {key: self._possible(key, self._count) for key in self._keys}
        weights = None
        if self._design.weighted:
            tops = np.append(WEIGHT_EDGES, 1)[self._bins(counts[-1])]
            weights = (tops * self._random.uniform(0.5, 1, self._count)).astype(np.float32)
        rows = self._design.rows(self._columns(values, weights))
        values = {key: own[rows.used] for key, own in values.items()}
        levels = [self._moves(values, keys, _ROWS_FOR_A_LEVEL * n) for keys, n in self._cells()]
        numbers = [key for key in self._keys if self._is_a_range(key)]
        ranges = [self._moves(values, (key,), _ROWS_FOR_A_RANGE) for key in numbers]
        nothing = np.zeros((0, len(self._plan.names)))
        level_moves, range_moves = (np.concatenate([nothing, *each]) for each in (levels, ranges))
        return Typical(rows, level_moves, range_moves, self._extremes(values))

    def _extremes(self, usual: Values) -> DesignRows:
        """Return usual rows of the largest weight, in which one column at most was drawn anew."""
        count, groups = _EXTREMES_FOR_A_COLUMN, len(self._keys) + 1
        chosen = self._random.integers(len(usual[self._keys[0]]), size=(groups, count))
        values = {key: own[chosen] for key, own in usual.items()}
        for at, key in enumerate(self._keys):
            values[key][at] = self._possible(key, count, spread_evenly=True)
        return self._design.rows(self._columns({key: own.ravel() for key, own in values.items()}))

    def _cells(self) -> list[tuple[tuple[str, ...], int]]:
        """Return each set of columns whose levels a term combines, and its number of cells."""
        found: dict[tuple[str, ...], int] = {}
        for each in self._plan.formula.products:
            leveled = [self._plan.variables[at] for at in each if self._plan.variables[at].levels]
            keys = sorted({key for variable in leveled for key in _keys_of(variable.expression)})
            found[tuple(keys)] = int(np.prod([len(variable.levels) for variable in leveled]))
        return [(keys, cells) for keys, cells in found.items() if keys]

    def _is_a_range(self, key: str) -> bool:
        numbers = (each for each in self._design.variables if isinstance(each, Expression))
        return any(key in _keys_of(each) for each in numbers)

    def _moves(self, values: Values, keys: Sequence[str], count: int) -> Doubles:
        chosen = self._random.integers(len(values[keys[0]]), size=count)
        others = {key: own[chosen] for key, own in values.items()}
        usual = {key: np.repeat(self._usual(key, values[key]), count) for key in keys}
        moved = {key: self._possible(key, count, spread_evenly=True) for key in keys}
        start, end = (self._design.rows(self._columns(others | each)) for each in (usual, moved))
        return np.asarray(end.x[start.used[end.used]] - start.x[end.used[start.used]])

    def _usual(self, key: str, values: NDArray[Any]) -> Any:
        if values.dtype.kind == "f":
            return np.quantile(values, 0.5, method="nearest")
        return np.bincount(values).argmax()

    def _possible(self, key: str, count: int, spread_evenly: bool = False) -> NDArray[Any]:
        """Draw evenly among a column's levels, or over its range and the numbers in the formula."""
        feature, places = self._plan.features.get(key), self._places(count)
        if feature is None or isinstance(feature, Category):
            allowed = self._allowed(key)
            return allowed.take((places * len(allowed)).astype(int))
        edges = self._plan.edges(feature)
        numbers = edges[0] + places * (edges[-1] - edges[0])
        steps = (step for each in self._design.expressions for step in each.steps)
        named = [step.value for step in steps if isinstance(step, Constant)]
        if (named := [n for n in named if edges[0] <= n <= edges[-1]]) and not spread_evenly:
            numbers[::8] = self._random.choice(named, len(numbers[::8]))
        return _rounded(feature, numbers)

    def _allowed(self, key: str) -> NDArray[Any]:
        """Return the positions of the labels with which a row is not left out."""
        size = self._plan.axes[self._keys.index(key)].size
        allowed = np.ones(size, np.bool_)
        for read in (read for each in self._design.expressions for read in each.reads):
            if read.column == key:
                allowed &= [number is not None for number in read.numbers]
        for variable, sent in zip(self._plan.variables, self._design.variables, strict=True):
            name = _REGION if variable.expression is None else variable.name
            if isinstance(sent, Levels) and name == key:
                allowed &= np.isin(np.arange(size), sent.kept)
        return np.flatnonzero(allowed)

    def _drawn(self, key: str, counts: Doubles) -> NDArray[Any]:
        feature = self._plan.features.get(key)
        if feature is None or isinstance(feature, Category):
            allowed = self._allowed(key)
            return allowed.take(self._bins(counts[allowed]))
        edges, bins = self._plan.edges(feature), self._bins(counts)
        numbers = edges[bins] + self._random.random(self._count) * np.diff(edges)[bins]
        at_zero = (edges[bins] <= 0) & (edges[bins + 1] > 0)
        if key in _keys_of(self._design.outcome) and at_zero.mean() > 1 / 2:
            numbers[at_zero] = 0  # as in costs or claims, which most people do not have
        return _rounded(feature, numbers)

    def _bins(self, counts: Doubles) -> NDArray[Any]:
        upto = np.cumsum(counts + 1e-9)
        return np.asarray(np.searchsorted(upto, self._places(self._count) * upto[-1]))

    def _places(self, count: int) -> Doubles:
        """Return places that are spread evenly from 0 to 1, in a random order."""
        return (self._random.permutation(count) + 0.5) / count

    def _columns(self, values: Values, weights: NDArray[Any] | None = None) -> Columns:
        region = values.get(_REGION, np.zeros(len(next(iter(values.values()))), np.int64))
        return Columns(values, (*self._plan.respondents.shown, OTHER), region, None, weights)


def _rounded(feature: Number | Date, numbers: Doubles) -> Doubles:
    return np.rint(numbers) if isinstance(feature, Number) and feature.whole else numbers


def _keys_of(expression: Expression | None) -> list[str]:
    return [read.column for read in expression.reads] if expression else [_REGION]
