"""The generator, which draws a row column by column. It holds nothing but what ε covers.

Each column's bin follows a multinomial logistic regression on the bins of earlier columns.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedpriv.core.arrays import Bools, Floats, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Columns
from fedpriv.core.settings.base import Frozen
from fedpriv.jobs.synthesis.columns import BinnedColumn, Values, as_rows
from fedpriv.jobs.synthesis.packed import Packed
from fedpriv.jobs.synthesis.rules import Rule
from fedpriv.queries.residuals import Axes

Bins = NDArray[np.int16]  # (column, row)
Gap = dict[int, tuple[int, ...]]  # by column: bins that no row has all together

_ROWS_AT_ONCE = 200_000
_BALANCED_PARENTS = 6
_LARGEST_LOGIT = 40.0
_MOST_REDRAWS, _LEAST_REDRAWN = 20, 1000


class Step(Frozen):
    """How one column follows from earlier ones."""

    column: int
    # Each term is some earlier columns, the most telling first. The first term has none.
    terms: tuple[Axes, ...]
    # For each cell of each term in turn, what it adds to the logit of each of the column's bins.
    effects: Packed
    gaps: tuple[Gap, ...] = ()  # those in which this column is drawn last


class Generator(Frozen):
    columns: tuple[BinnedColumn, ...]
    steps: tuple[Step, ...]
    never: tuple[Rule, ...] = ()

    def draw(self, rows: int, seed: int) -> Columns:
        """Return so many rows. The seed is no secret: all that follows from it is covered by ε."""
        random = np.random.default_rng(seed)
        blocks = math.ceil(rows / _ROWS_AT_ONCE)
        values: dict[str, Values] = {}
        for block in np.array_split(np.arange(rows), blocks):
            for name, own in self._allowed(len(block), random).items():
                values.setdefault(name, np.empty(rows, own.dtype))[block] = own
        return as_rows(self.columns, values)

    def _allowed(self, rows: int, random: np.random.Generator) -> dict[str, Values]:
        """Draw again the rows that break a rule. One can if its earlier columns leave no choice."""
        values = self._values(rows, random)
        broken = np.flatnonzero(self._breaks_a_rule(values))
        for _ in range(_MOST_REDRAWS):
            if not len(broken):
                return values
            fresh = self._values(max(len(broken), _LEAST_REDRAWN), random)
            sound = np.flatnonzero(~self._breaks_a_rule(fresh))[: len(broken)]
            for name, own in values.items():
                own[broken[: len(sound)]] = fresh[name][sound]
            broken = broken[len(sound) :]
        raise FedprivError(
            "The combinations that are ruled out leave hardly any row possible.",
            "Check them: a row is ruled out if it meets all the conditions of any one.",
        )

    def _values(self, rows: int, random: np.random.Generator) -> dict[str, Values]:
        sizes = [column.size for column in self.columns]
        bins = np.zeros((len(sizes), rows), np.int16)
        for step in self.steps:
            take_step(step, bins, sizes, random)
        return {c.name: c.values(own, random) for c, own in zip(self.columns, bins, strict=True)}

    def _breaks_a_rule(self, values: dict[str, Values]) -> Bools:
        rows = as_rows(self.columns, values)
        broken = np.zeros(len(rows), np.bool_)
        for rule in self.never:
            broken |= np.all([condition.keeps(rows) for condition in rule], axis=0)
        return broken


def take_step(step: Step, bins: Bins, sizes: Sequence[int], random: np.random.Generator) -> None:
    """Draw the step's column for every row, into `bins`."""
    effects = np.array(step.effects, np.float32).reshape(-1, sizes[step.column])
    logits = design(bins, sizes, step.terms) @ effects
    chances = softmax(logits, closed_bins(bins, sizes, step.column, step.gaps))
    parents = list(dict.fromkeys(column for term in step.terms for column in term))
    keys = [random.random(bins.shape[1]), *bins[parents[:_BALANCED_PARENTS][::-1]]]
    bins[step.column] = _systematic(chances, np.lexsort(keys), random)


def cells_of(bins: Bins, sizes: Sequence[int], table: Axes) -> Ints:
    """Return each row's cell in a table, with the last column changing fastest."""
    cell = np.zeros(bins.shape[1], np.int64)
    for column in table:
        cell *= sizes[column]
        cell += bins[column]
    return cell


def term_starts(sizes: Sequence[int], terms: Sequence[Axes]) -> Ints:
    """Return where each term's cells begin, and then where the last one's end."""
    return np.cumsum([0, *(math.prod(sizes[column] for column in term) for term in terms)])


def design(bins: Bins, sizes: Sequence[int], terms: Sequence[Axes]) -> sparse.csr_array:
    """Return a matrix with a 1 for each row's cell in each term."""
    starts, rows = term_starts(sizes, terms), bins.shape[1]
    places = np.empty((rows, len(terms)), np.int32)
    for at, term in enumerate(terms):
        places[:, at] = starts[at] + cells_of(bins, sizes, term)
    ends = np.arange(0, places.size + 1, len(terms), dtype=np.int32)
    ones = np.ones(places.size, np.float32)
    return sparse.csr_array((ones, places.ravel(), ends), (rows, starts[-1]))


def closed_bins(bins: Bins, sizes: Sequence[int], column: int, gaps: Sequence[Gap]) -> Bools | None:
    """Return (row, bin): whether the row would fall into a gap. None if there are no gaps."""
    if not gaps:
        return None
    closed = np.zeros((bins.shape[1], sizes[column]), np.bool_)
    for gap in gaps:
        near = np.ones(len(closed), np.bool_)
        for other in gap.keys() - {column}:
            near &= np.isin(bins[other], gap[other])
        closed[np.ix_(near, np.array(gap[column]))] = True
    closed[closed.all(axis=1)] = False  # such a row is drawn again in the end
    return closed


def softmax(logits: Floats, closed: Bools | None) -> Floats:
    """Turn logits into chances, in place. Clipping them is quicker than finding each row's top."""
    chances = np.exp(np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT, out=logits), out=logits)
    if closed is not None:
        chances[closed] = 0
    chances /= (chances @ np.ones(chances.shape[1], np.float32))[:, None]
    return chances


def _systematic(chances: Floats, order: Ints, random: np.random.Generator) -> Ints:
    """Draw a bin for each row with its own chances, but with little sampling error.

    Rows that are neighbours in `order` get each bin about as often as they should together.
    """
    by_bin = np.ascontiguousarray(chances[order].T)
    from_here_on = by_bin.copy()
    for number in reversed(range(len(by_bin) - 1)):
        from_here_on[number] += from_here_on[number + 1]
    drawn, left = np.zeros(len(chances), np.int64), np.arange(len(chances))
    for number, own in enumerate(by_bin):
        due = np.cumsum(own[left] / from_here_on[number, left], dtype=np.float64)
        is_drawn = np.diff(np.floor(due + random.random()), prepend=0) > 0
        drawn[order[left[is_drawn]]], left = number, left[~is_drawn]
    return drawn
