"""Which tables to measure with most of the budget, and how precisely.

That is decided from a first, rough measurement of all pairs, so the choice costs nothing more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.synthesis.fitting import Priors, Tables, shares_of, sizes_of, total_of
from fedpriv.queries.residuals import Axes

_MOST_PARENTS = 16  # the earlier columns that a column depends on, unless it is the target
_PARENTS_IN_TRIPLES, _MOST_CELLS_OF_A_TRIPLE = 4, 4_000
# What an error in a table counts for, against one in an ordinary pair.
_OF_A_TRIPLE, _WITH_THE_TARGET, _KEPT = 0.3, 4.0, 30.0
_TRIPLE_PRIOR = 0.1
_OFFERS = np.r_[0, np.geomspace(1e-5, 1, 60)]  # the parts of the budget that a table may get


@dataclass(frozen=True)
class Aims:
    """What matters most to the user."""

    target: int | None
    keep: tuple[Axes, ...]
    checked: tuple[Axes, ...]  # those that are kept, or judged by a tolerance


@dataclass(frozen=True)
class Structure:
    """The order in which the columns are drawn, and the earlier ones that each depends on."""

    order: tuple[int, ...]
    parents: dict[int, tuple[int, ...]]
    dependence: Doubles  # of each pair of columns

    @property
    def tables(self) -> list[Axes]:
        """Each column by itself, and with each of its parents."""
        pairs = [_sorted(child, each) for child, own in self.parents.items() for each in own]
        return [*((column,) for column in self.order), *pairs]


def structure_of(tables: Tables, columns: int, aims: Aims) -> Structure:
    """Draw next the column that depends most on those before it, and the target last."""
    dependence = np.zeros((columns, columns))
    shares = [shares_of(tables, column) for column in range(columns)]
    for a, b in combinations(range(columns), 2):
        table, expected = tables[a, b], total_of(tables) * np.outer(shares[a], shares[b])
        # Cramér's φ², less what the noise adds to it. Nearly empty cells count for little.
        excess = (table.counts - expected) ** 2 - table.variance
        squares = np.sum(excess / (expected + 3 * math.sqrt(table.variance)))
        dependence[a, b] = dependence[b, a] = max(squares / total_of(tables), 1e-9)
    left, order = [each for each in range(columns) if each != aims.target], list[int]()
    while left:
        order.append(max(left, key=lambda each: dependence[each, order or left].sum()))
        left.remove(order[-1])
    order += [] if aims.target is None else [aims.target]
    parents = {}
    for at, child in enumerate(order):
        ranked = sorted(order[:at], key=lambda each: -dependence[child, each])
        parents[child] = tuple(ranked if child == aims.target else ranked[:_MOST_PARENTS])
    return Structure(tuple(order), parents, dependence)


def triple_priors(structure: Structure, tables: Tables) -> Priors:
    """Return the triples that may be worth measuring, each with a guess at its effects' variance.

    Two columns are likely to interact in their effect on a third if both have a strong one.
    """
    found, sizes = {}, sizes_of(tables)
    for child, parents in structure.parents.items():
        for a, b in combinations(parents[:_PARENTS_IN_TRIPLES], 2):
            if sizes[a] * sizes[b] * sizes[child] <= _MOST_CELLS_OF_A_TRIPLE:
                strengths = np.minimum(structure.dependence[[a, a, b], [b, child, child]], 0.3)
                found[_sorted(a, b, child)] = _TRIPLE_PRIOR * np.sort(strengths)[1:].prod() ** 0.25
    return found


def allocate(tables: Tables, priors: Priors, aims: Aims, precision: float) -> dict[Axes, float]:
    """Return the part of the budget for each table that gets one.

    The parts minimise the expected absolute error, summed over the cells of all tables.

    Args:
        tables: What is measured so far.
        priors: The tables to choose among, with the variance of their effects.
        aims: Which of them matter most.
        precision: One over a count's variance, if it had the whole budget.
    """
    sizes = sizes_of(tables)
    candidates = sorted({*priors, *aims.checked})
    errors = np.zeros((len(candidates), len(_OFFERS)))
    for at, table in enumerate(candidates):
        known = np.full(math.prod(sizes[column] for column in table), 1e-6 * precision)
        if table in tables:
            known += 1 / tables[table].variance
        # For a table that is checked, only measurements count, and not what the model expects.
        if len(table) > 1 and table not in aims.checked:
            known += 1 / _spread(tables, table, priors[table])
        bought = _OFFERS * precision / _cost(sizes, table)
        errors[at] = _importance(table, sizes, aims) * ((known[:, None] + bought) ** -0.5).sum(0)
    parts = _at_the_price_that_clears(errors)
    return {table: part for table, part in zip(candidates, parts.tolist(), strict=True) if part}


def emphasis_for(parts: Doubles, tables: Sequence[Axes], sizes: Sequence[int]) -> Doubles:
    """Return the emphasis with which a `ResidualPlan` gives the tables about these parts."""
    cells = np.array([math.prod(sizes[column] for column in table) for table in tables])
    emphasis = (parts / [_cost(sizes, table) for table in tables]) ** 2 / cells
    return np.asarray(emphasis / emphasis.max())


def _cost(sizes: Sequence[int], table: Axes) -> float:
    """Return the budget that a precision of 1 on the table's highest residual takes."""
    return math.prod(1 - 1 / max(sizes[column], 2) for column in table)


def _spread(tables: Tables, table: Axes, prior: float) -> Doubles:
    """Return the variance of each cell's count, if only the table's margins were known."""
    shares = [shares_of(tables, column) for column in table]
    slopes = total_of(tables) * math.prod(np.ix_(*(each * (1 - each) for each in shares)))
    return np.ravel(prior * slopes**2 + slopes + 1e-9)


def _importance(table: Axes, sizes: Sequence[int], aims: Aims) -> float:
    if len(table) == 1:  # its error is spread over the cells of all its pairs
        usual = max(sum(size**-0.5 for size in sizes) / 2, 1)
    else:
        usual = (1.0 if len(table) == 2 else _OF_A_TRIPLE) * (
            _WITH_THE_TARGET if aims.target in table else 1.0
        )
    return usual + (_KEPT if table in aims.keep else 0.0)


def _at_the_price_that_clears(errors: Doubles) -> Doubles:
    """Let each table buy budget while that lowers its error by more than the price."""
    low, high = 1e-12, 1e18
    for _ in range(60):
        price = math.sqrt(low * high)
        demand = _OFFERS[np.argmin(errors + price * _OFFERS, axis=1)].sum()
        low, high = (price, high) if demand >= 1 else (low, price)
    parts = _OFFERS[np.argmin(errors + low * _OFFERS, axis=1)]
    return np.asarray(parts / parts.sum())


def _sorted(*columns: int) -> Axes:
    return tuple(sorted(columns))
