"""A region's number of training rows, released with noise where nobody has declared it."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

import numpy as np

from fedpriv.core.settings.base import Frozen, NonNegative
from fedpriv.privacy.queries import NoisyHistogram
from fedpriv.privacy.randomness import Stream

if TYPE_CHECKING:
    from dp_accounting import DpEvent


class NoisySize(Frozen):
    """One count with Gaussian noise."""

    size_noise: NonNegative  # the standard deviation, in persons; 0 for the exact number

    @property
    def mu(self) -> float:
        """How far one person moves the count, in standard deviations."""
        return 1 / self.size_noise if self.size_noise else math.inf

    def event(self) -> "DpEvent":
        return NoisyHistogram(noise=self.size_noise).event()

    def unshared(self) -> Self:
        return self

    def release(self, rows: int, rows_per_person: int, stream: Stream) -> int:
        """Return the count with discrete Gaussian noise, and at least one standard deviation.

        A size far below the true one would make the region's steps, and their noise, far too large.
        """
        stddev = self.size_noise * rows_per_person
        mechanism = NoisyHistogram(noise=stddev).shared
        (cells,) = mechanism.on_grid(np.array([float(rows)]), stream)
        return max(round(int(cells) * mechanism.grid_step), math.ceil(stddev), 1)


def together(sizes: Iterable[NoisySize]) -> NoisySize | None:
    """Return the one release that shows as much as all of these, if there are any."""
    mu = math.hypot(*(each.mu for each in sizes))
    return NoisySize(size_noise=1 / mu) if mu else None


def released_sizes(noises: Mapping[str, float]) -> dict[str, NoisySize]:
    """Return, for each node that did not declare its size, the release that the run plans with."""
    return {name: NoisySize(size_noise=noise) for name, noise in noises.items()}
