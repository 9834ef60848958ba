"""The basis in which regions measure, chosen so that one clip norm suits every term.

In it the curvature is about the number of rows times the identity. But a direction that few rows
inform, such as a rare level, is scaled up less than that. Its rows are then not clipped, and its
coefficient gets a wide interval instead of a biased one.
"""

import math

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.regression.stand_ins import Typical

# The largest squared length that a rare level may give a row, for each term; and how many times
# that an extreme number may. A regression with more rows or budget can afford more.
_LEVEL_LEVERAGE, _FEWEST_TERMS, _RANGE_LEVERAGE = 1.5, 3, 3.3
_LEVERAGE_FOR_PRECISION, _MOST_LEVERAGE = 0.015, 1e6
_LARGE_MU = 0.25  # beyond it, the square of the score's clip norm grows only as fast as μ
_IF_DAMPED = 1.5
# Terms that nearly repeat each other are told apart down to this variance, over people times μ².
_THIN, _LEAST_THIN, _MOST_THIN = 12.0, 1e-9, 0.1
# A wide range may make a number's curvature seem so many times smaller, unless the noise would then
# drown it. That noise is about so much for each term, over people times μ.
_FOR_RANGES, _USUAL_NOISE = (0.3, 4.0), 26.0
_UNSEEN_ROWS = 25  # over μ: so many can be clipped without that showing in the noisy norms
_ITERATIONS, _TINY = 25, 1e-10


class Basis:
    """A row's terms `x` become `x @ matrix`. The other matrices are in that basis.

    Args:
        possible: Stand-in rows' terms, from all over the schema.
        typical: Stand-in rows like the real ones.
        mass: The sum over the rows of their weight times their slope.
        rows: The noisy number of rows.
        people: The fewest people who can have those rows.
        mu: That of the whole regression.
        is_damped: Whether extreme rows are damped, which biases less than clipping them.
    """

    def __init__(
        self,
        possible: Doubles,
        typical: Typical,
        mass: float,
        rows: float,
        people: float,
        mu: float,
        is_damped: bool,
    ) -> None:
        self.mass, self._rows = mass, rows
        self.matrix = np.linalg.inv(np.linalg.qr(possible / math.sqrt(len(possible)), mode="r"))
        self.leverage = _LEVEL_LEVERAGE * (len(self.matrix) + _FEWEST_TERMS)
        precision = people * mu**2
        affordable = min(_LEVERAGE_FOR_PRECISION * people * mu * min(mu, _LARGE_MU), _MOST_LEVERAGE)
        of_ranges = max(_RANGE_LEVERAGE * self.leverage, affordable)
        of_ranges *= _IF_DAMPED if is_damped else 1
        self._levels = typical.level_moves / math.sqrt(self.leverage)
        self._ranges = typical.range_moves / math.sqrt(of_ranges)
        self._unseen_part = min(_UNSEEN_ROWS * of_ranges / math.sqrt(precision * rows), 1) / 2
        usual = typical.rows.x @ self.matrix
        self._usual = usual.T @ usual / len(usual)
        self.set_floor(np.ones(len(self._ranges)))
        self._thin = float(np.clip(_THIN / precision, _LEAST_THIN, _MOST_THIN))
        self.curvature = mass * self._usual  # the best guess so far
        self._doubt = 0.0
        drowned = _USUAL_NOISE * len(self.matrix) / (people * mu)
        self._most_for_ranges = float(np.clip(1 / drowned - 1, *_FOR_RANGES))
        self.whiten()

    @property
    def unseen_curvature(self) -> Doubles:
        """What clipping may have taken from the curvature, if a few rows have extreme numbers."""
        return self._unseen_part * self._for_ranges()

    def set_floor(self, slopes: Doubles) -> None:
        """Work out what to add to the curvature, so that no rare or extreme row gets too long.

        `slopes` says how many times a usual row's slope each of the range's moves leads to.
        """
        ranges = np.sqrt(slopes)[:, None] * self._ranges @ self.matrix
        moves = np.concatenate([self._levels @ self.matrix, ranges])
        weights = _enclosing_weights(self._usual, moves)
        levels, of_levels = moves[: len(self._levels)], weights[: len(self._levels)]
        self._level_floor = (levels.T * of_levels) @ levels + _TINY * np.eye(len(self.matrix))
        self._range_floor = (ranges.T * weights[len(levels) :]) @ ranges

    def take(self, measured: Doubles, stddev: float, constant: Doubles) -> float:
        """Move the curvature towards a noisy one, and return the doubt left in its eigenvalues.

        `constant` are the coefficients that raise every row's predictor by 1.
        """
        terms = len(measured)
        size = max(np.trace(measured), stddev * math.sqrt(terms), _TINY * self._rows)
        expected = self.curvature * (size / np.trace(self.curvature))
        self.curvature, trust = shrunk(measured, stddev, expected)
        along = np.linalg.solve(self.matrix, constant)
        mass = (along @ self.curvature @ along) / max(along @ self._usual @ along, _TINY**10)
        self.mass = float(np.clip(mass, self.mass / 4, self.mass * 4))
        self._doubt = trust * stddev * math.sqrt(terms / 2)
        return self._doubt

    def whiten(self) -> float:
        """Change to the basis that suits the curvature. Return how that scales squared norms."""
        values, vectors = np.linalg.eigh(self._with_floor() + self._for_ranges())
        values = np.hypot(np.maximum(values, 1e-12 * values.max()), self._doubt)
        change, before = vectors * np.sqrt(self._rows / values), np.trace(self.curvature)
        self.matrix = self.matrix @ change
        self.curvature, self._usual, self._level_floor, self._range_floor = (
            change.T @ each @ change
            for each in (self.curvature, self._usual, self._level_floor, self._range_floor)
        )
        return float(np.trace(self.curvature) / before)

    def _with_floor(self) -> Doubles:
        floor = self._level_floor + self._thin * (self._usual + self._level_floor)
        return np.asarray(self.curvature + self.mass * floor)

    def _for_ranges(self) -> Doubles:
        """Return what the ranges add, cut back wherever it would bury the rows' own spread."""
        values, vectors = np.linalg.eigh(self._with_floor())
        roots = np.sqrt(np.hypot(np.maximum(values, 1e-12 * values.max()), self._doubt))
        relative = (vectors / roots).T @ (self.mass * self._range_floor) @ (vectors / roots)
        ratios, axes = np.linalg.eigh(relative)
        back = (vectors * roots) @ axes
        return np.asarray((back * np.clip(ratios, 0, self._most_for_ranges)) @ back.T)


def shrunk(
    measured: Doubles, stddev: float, expected: Doubles, least_trust: float = 0.0
) -> tuple[Doubles, float]:
    """Return James and Stein's estimate of a matrix, made positive, and its trust in `measured`."""
    noise = stddev**2 * len(measured) * (len(measured) + 1) / 2
    surprise = float(np.sum((measured - expected) ** 2))
    trust = max(least_trust, 1 - noise / surprise) if surprise else 1.0
    values, vectors = np.linalg.eigh(expected + trust * (measured - expected))
    return (vectors * np.maximum(values, 0)) @ vectors.T, trust


def _enclosing_weights(usual: Doubles, moves: Doubles) -> Doubles:
    """Return how much of each move to add to `usual`, so that none is longer than 1 once whitened.

    This is the multiplicative algorithm for the smallest ellipsoid around some points.
    """
    weights, usual = np.full(len(moves), 0.1), usual + _TINY * np.eye(len(usual))
    for _ in range(_ITERATIONS):
        inverse = np.linalg.pinv(usual + (moves.T * weights) @ moves, hermitian=True)
        weights *= np.maximum(np.sum((moves @ inverse) * moves, axis=1), 0)
    return weights
