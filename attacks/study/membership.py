"""Tell whose rows are in a release, from its figures and from other people's rows.

Every figure is a sum over the members, or is the value at which such a sum is 0. A member moves
those sums by their own influence, against a background of the other members and the noise. Other
people's rows give that background's mean and covariance. A person's score is the linear term of a
Gaussian likelihood ratio, as in Sankararaman et al., "Genomic Privacy and Limits of Individual
Detection in a Pool". All figures enter together, so it also finds what only their differences show.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.rows import Columns
from fedpriv.privacy.randomness import seeded_generator

_TOLERANCE, _MOST_STEPS = 1e-3, 100  # of conjugate gradients
# Added to each figure's variance, in rows: the members may hold a row like none of the reference.
_UNSEEN_ROWS = 0.1
_EXCHANGED = 0.3  # of the values of similar rows
_IMPOSSIBLE = -1e9  # a score


class Evidence(ABC):
    """What one answer says about its members, in the form of sums."""

    @abstractmethod
    def influence(self, rows: Columns) -> sparse.csr_array:
        """Return (row, figure): what each row would add to each sum."""

    @abstractmethod
    def sums(self, expected: Doubles) -> tuple[Doubles, Doubles]:
        """Return the members' sums as the answer tells them, and the variance of their noise.

        `expected` holds what the reference suggests for them.
        """

    def given(self, reference: Columns, scale: float) -> "Evidence":
        """Return the evidence as an attacker with this reference reads it. See `scores`."""
        return self

    def covers(self, rows: Columns) -> Bools:
        """Return which rows the question is about."""
        return np.ones(len(rows), np.bool_)

    def rules_out(self, rows: Columns) -> Bools:
        """Return which rows cannot be a member's, as they would lie in a cell that is empty."""
        return np.zeros(len(rows), np.bool_)


def by_cell(cells: Ints, values: Doubles, size: int) -> sparse.csr_array:
    """Return (row, cell) from each row's cell and value in each table, both as (row, table)."""
    ends = np.arange(len(cells) + 1) * cells.shape[1]
    flat = np.array(values, np.float64).ravel()
    found = sparse.csr_array((flat, cells.flatten(), ends), (len(cells), size))
    found.eliminate_zeros()
    return found


def scores(
    evidence: Sequence[Evidence], candidates: Columns, reference: Columns, scale: float
) -> Doubles:
    """Return each candidate's score, in the order of `people_of`. A member's tends to be higher.

    Args:
        evidence: The answers that are attacked together.
        candidates: The rows of the people in question.
        reference: Rows of other people from the same population.
        scale: How many members there are for each person of the reference.
    """
    evidence = [each.given(reference, scale) for each in evidence]
    # The members vary as a sample does, and so does the reference that stands in for them.
    widening, similar = scale * (1 + scale), _similar(reference)
    of_reference = [_by_person(reference) @ each.influence(reference) for each in evidence]
    of_similar = [_by_person(similar) @ each.influence(similar) for each in evidence]
    spread = sparse.block_array([of_reference, of_similar], format="csr") * np.sqrt(widening / 2)
    surprises, variances = [], []
    for each, influence in zip(evidence, of_reference, strict=True):
        expected, square = scale * influence.sum(axis=0), _usual_square(influence)
        observed, noise = each.sums(expected)
        surprises.append(observed - expected)
        # A sum that is off by k rows varies as k rows do, though the reference may have none.
        unexplained = np.abs(surprises[-1]) * np.sqrt(square)
        unexplained -= widening * influence.power(2).sum(axis=0)
        variances.append(np.maximum(noise, unexplained) + _UNSEEN_ROWS * square)
    own = sparse.hstack([each.influence(candidates) for each in evidence], format="csr")
    weights = _weighed(np.concatenate(surprises), spread, np.concatenate(variances))
    found = _by_person(candidates) @ (own @ weights)
    impossible = np.any([each.rules_out(candidates) for each in evidence], axis=0)
    return np.where(_by_person(candidates) @ impossible > 0, _IMPOSSIBLE, found)


def _similar(rows: Columns) -> Columns:
    """Return the rows with some values exchanged among them.

    They fill the cells that the reference has missed by chance, whose variance would else seem 0.
    """
    generator = seeded_generator("similar rows")

    def mixed(values: NDArray[Any]) -> NDArray[Any]:
        is_exchanged = generator.random(len(rows)) < _EXCHANGED
        return np.where(is_exchanged, generator.permutation(values), values)

    values = {name: mixed(each) for name, each in rows.values.items()}
    return replace(rows, values=values, region=mixed(rows.region))


def _by_person(rows: Columns) -> sparse.csr_array:
    """Return (person, row), which adds up each person's rows."""
    person = people_of(rows)
    return sparse.csr_array((np.ones(len(rows)), (person, np.arange(len(rows)))))


def people_of(rows: Columns) -> Ints:
    """Return each row's person, counted from 0."""
    if rows.person is None:
        return np.arange(len(rows))
    return np.unique(rows.person, return_inverse=True)[1]


def _usual_square(influence: sparse.csr_array) -> Doubles:
    """Return the mean square of what a person adds to each sum, among those who add to it."""
    squares, people = influence.power(2).sum(axis=0), (influence != 0).sum(axis=0)
    overall = squares.sum() / people.sum() if people.any() else 1.0
    return np.asarray(
        np.divide(squares, people, out=np.full(len(people), overall), where=people > 0)
    )


def _weighed(surprise: Doubles, spread: sparse.csr_array, variance: Doubles) -> Doubles:
    """Return `surprise` times the inverse of the covariance, which is too large to write out."""
    unit = np.sqrt(spread.power(2).sum(axis=0) + variance)  # so that every figure counts alike

    def times_correlations(vector: Doubles) -> Doubles:
        scaled = vector / unit
        return np.asarray((spread.T @ (spread @ scaled) + variance * scaled) / unit)

    correlations = LinearOperator((len(unit), len(unit)), times_correlations, dtype=np.float64)
    solved, _ = cg(correlations, surprise / unit, rtol=_TOLERANCE, maxiter=_MOST_STEPS)
    return np.asarray(solved / unit)
