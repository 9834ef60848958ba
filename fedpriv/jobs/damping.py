"""A second-order part of the server's step: it shortens the step where the updates swing.

Along a direction in which the loss curves sharply, a step overshoots, and the next update points
back. So such directions stand out in the changes from one round's update to the next. This is
full-matrix AdaGrad on those changes, kept at a low rank: Duchi, Hazan and Singer, "Adaptive
Subgradient Methods for Online Learning and Stochastic Optimization". It reads only the noisy sums,
and so spends nothing.
"""

import numpy as np

from fedpriv.core.arrays import Doubles

_RANK = 16  # the directions that are remembered
_LARGEST_CHANGE = 1e6  # in thresholds: beyond it the training has diverged


class Damping:
    """Remembers the directions in which the updates have changed most.

    Args:
        threshold: The length of change at which a direction's steps are cut to 1 / √2.
    """

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._last: Doubles | None = None
        self._directions = np.zeros((0, 0))  # orthogonal rows, each as long as its changes were
        self._squares = np.zeros(0)  # their squared lengths

    def observe(self, update: Doubles) -> None:
        """Take in a round's mean update."""
        last, self._last = self._last, update
        if last is None:
            self._directions = np.zeros((0, len(update)))
            return
        change = (update - last) / self._threshold
        if np.abs(change).max() < _LARGEST_CHANGE:
            rows = np.vstack([self._directions, change])
            squares, turns = np.linalg.eigh(rows @ rows.T)
            self._directions, self._squares = turns.T[-_RANK:] @ rows, squares[-_RANK:].clip(0)

    def damped(self, step: Doubles) -> Doubles:
        """Return `step`, with its part along each direction divided by √(1 + squared length)."""
        root = np.sqrt(1 + self._squares)
        removed = (self._directions @ step) / (root * (1 + root))  # (1 − 1 / root) / squares
        return np.asarray(step - removed @ self._directions)
