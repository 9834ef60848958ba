"""How large people's contributions are, and so where to clip them.

A low clip norm needs little noise, but biases the result, and that bias does not shrink with more
rows. So the norms are counted with noise, and the clip norm balances the two.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.regression.histograms import is_clear
from fedpriv.queries.regression import NORM_EDGES

_RATIO = NORM_EDGES[1] / NORM_EDGES[0]
_PARTS_OF_A_BIN = 3
# The tail begins at the last bin that stands so many standard deviations above its noise.
_ANCHOR, _BINS_IN_THE_TAIL = 5.0, 10
_TAIL_POWERS = np.linspace(0.05, 0.8, 30)  # one over Pareto's index, from thin to very heavy
_LUMP = 3.2  # standard deviations above the fitted tail


@dataclass(frozen=True)
class Norms:
    norms: Doubles
    people: Doubles  # who have each

    @staticmethod
    def read(counts: Doubles, stddev: float, clip: float) -> "Norms | None":
        """Read a histogram in multiples of `clip`, unless it shows nothing but noise."""
        if not is_clear(counts, stddev).any():
            return None
        people = np.repeat(_with_a_tail(counts, stddev) / _PARTS_OF_A_BIN, _PARTS_OF_A_BIN)
        places = (np.arange(len(people)) + 0.5) / _PARTS_OF_A_BIN - 1
        return Norms(clip * NORM_EDGES[0] * _RATIO**places, people)

    def times(self, factor: float) -> "Norms":
        return Norms(self.norms * factor, self.people)

    def sum_of_squares(self, clip: float) -> float:
        return float(self.people @ np.minimum(self.norms, clip) ** 2)

    def excess(self, clip: float) -> float:
        """Return how much clipping takes off, from all people together."""
        return float(self.people @ np.maximum(self.norms - clip, 0))

    def exceeded_by(self, people: float) -> float:
        """Return the norm beyond which so many people lie."""
        return float(np.interp(people, np.cumsum(self.people[::-1]), self.norms[::-1]))

    def best_clip(self, noise: float, bias: float, other_bias: Doubles | float = 0.0) -> float:
        """Return the clip norm with the least mean squared error.

        Args:
            noise: The noise's standard deviation, over the clip norm.
            bias: The bias, over the `excess`.
            other_bias: That from people who were not counted, with each of `norms` as the clip.
        """
        excess = np.maximum(self.norms - self.norms[:, None], 0) @ self.people
        errors = np.hypot(noise * self.norms, np.hypot(bias * excess, other_bias))
        return float(self.norms[np.argmin(errors)])


def _with_a_tail(counts: Doubles, stddev: float) -> Doubles:
    """Replace the bins that noise drowns by the mean of the Pareto tails that fit them."""
    clear = np.flatnonzero(is_clear(counts, stddev, _ANCHOR))
    last = clear[-1] if len(clear) else counts.argmax()
    seen, stddev = counts[last : last + _BINS_IN_THE_TAIL], max(stddev, 0.01)
    shapes = _RATIO ** -np.outer(1 / _TAIL_POWERS, np.arange(len(seen)))
    tails = shapes * (np.maximum(shapes @ seen, 0) / np.sum(shapes**2, axis=1))[:, None]
    misfit = np.sum((tails - seen) ** 2, axis=1) / (2 * stddev**2)
    tail = np.average(tails, axis=0, weights=np.exp(misfit.min() - misfit))
    with_neighbours = np.convolve(seen - tail, np.ones(3))[1:-1] / math.sqrt(3)
    is_a_lump = np.maximum(seen - tail, with_neighbours) > _LUMP * stddev
    tail = np.where(is_a_lump, np.maximum(seen, tail), tail)
    return np.concatenate([np.maximum(counts[:last], 0), tail])
