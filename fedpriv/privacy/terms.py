"""The terms of a release: all that decides what it costs, and what a ledger records of it."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import model_validator

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Count, Frozen, NonNegative, stored_when_set
from fedpriv.privacy.mechanisms import Distributed, mechanism_for
from fedpriv.privacy.randomness import Stream
from fedpriv.privacy.snapping import snapped

if TYPE_CHECKING:
    from dp_accounting import DpEvent


class GaussianNoise(Frozen):
    """Gaussian noise on a sum over rows."""

    noise_multiplier: NonNegative  # the standard deviation, over the most that one row adds
    rows_per_person: Count = 1
    # Where the regions share the noise: how many are in the sum, and how many may help the server.
    summed: Count | None = stored_when_set()
    colluders: Count | None = stored_when_set()

    @property
    def honest(self) -> int:
        """How many regions' noise makes up the whole."""
        return (self.summed or 1) - (self.colluders or 0)

    def on_a_grid(self, row_norm: float) -> Distributed:
        """Return the mechanism that adds this noise, or a share of it, in whole grid steps."""
        return Distributed(
            batch_size=1,
            steps=1,
            learning_rate=1,
            sample_rate=1,
            noise_multiplier=self.noise_multiplier,
            clip_norm=row_norm,
            honest=self.honest,
        )

    def release(self, total: Ints | Doubles, row_norm: float, stream: Stream) -> Ints:
        """Return a sum, to which a row adds at most `row_norm`, with its noise and then rounded."""
        if self.summed:
            return self.on_a_grid(row_norm).on_grid(total.astype(np.float64), stream)
        stddev = self.noise_multiplier * row_norm
        noisy = total + stddev * stream.normal(len(total)).astype(np.float64)
        return np.asarray(np.rint(snapped(noisy, stddev)), np.int64)

    def unshared(self) -> "GaussianNoise":
        """Return the terms of a region that is seen by itself, with its own share of the noise."""
        own = self.noise_multiplier / math.sqrt(self.honest)
        return self.replace(noise_multiplier=own, summed=None, colluders=None)

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if (self.summed is None) != (self.colluders is None) or self.honest < 1:
            raise ValueError("shared noise needs colluders, and more regions than those")
        return self


class NoisySize(Frozen):
    """A region's number of training rows, released with noise because nobody has declared it."""

    size_noise: NonNegative  # in persons; 0 for the exact number

    @property
    def mu(self) -> float:
        """How far one person moves the count, in standard deviations."""
        return 1 / self.size_noise if self.size_noise else math.inf

    @staticmethod
    def together(sizes: Iterable["NoisySize"]) -> "NoisySize | None":
        """Return the one release that shows as much as all of these, if there are any."""
        mu = math.hypot(*(each.mu for each in sizes))
        return NoisySize(size_noise=1 / mu) if mu else None

    def release(self, rows: int, rows_per_person: int, stream: Stream) -> int:
        """Return the count with discrete Gaussian noise, and at least one standard deviation.

        A size far below the true one would make the region's steps, and their noise, far too large.
        """
        stddev = self.size_noise * rows_per_person
        mechanism = GaussianNoise(noise_multiplier=stddev).on_a_grid(1.0)
        (cells,) = mechanism.on_grid(np.array([float(rows)]), stream)
        return max(round(int(cells) * mechanism.grid_step), math.ceil(stddev), 1)


Terms = RegionPlan | GaussianNoise  # of a query's answer; a plan stands for one round
Preliminary = SchemaCost | NoisySize  # of what is released before any round


def event_of(terms: Terms | Preliminary) -> "DpEvent":
    """Return the release as an accountant knows it."""
    from dp_accounting import ComposedDpEvent, GaussianDpEvent, NonPrivateDpEvent

    from fedpriv.privacy.accounting import ApproximateDpEvent

    if isinstance(terms, RegionPlan):
        return mechanism_for(terms).event()
    if isinstance(terms, SchemaCost):
        if terms.mu is None:
            return ApproximateDpEvent(terms.epsilon, terms.delta)
        return ComposedDpEvent((GaussianDpEvent(1 / terms.mu), ApproximateDpEvent(0, terms.delta)))
    if isinstance(terms, NoisySize):
        for_a_person = terms.size_noise
    else:
        for_a_person = terms.noise_multiplier / terms.rows_per_person
    return GaussianDpEvent(for_a_person) if for_a_person else NonPrivateDpEvent()


@lru_cache(maxsize=256)
def is_gaussian(terms: Terms | Preliminary) -> bool:
    """Return whether the release is Gaussian noise on all rows, apart from a draft's own δ."""
    from dp_accounting import GaussianDpEvent

    from fedpriv.privacy.accounting import step_counts

    if isinstance(terms, SchemaCost):
        return terms.mu is not None
    return all(isinstance(step, GaussianDpEvent) for step, _ in step_counts(event_of(terms)))


def composed(releases: Iterable[tuple[Terms, int]]) -> "DpEvent":
    """Return what the releases cost together, each as often as its number says."""
    from dp_accounting import ComposedDpEvent, SelfComposedDpEvent

    return ComposedDpEvent(tuple(SelfComposedDpEvent(event_of(t), n) for t, n in releases if n))


def after(earlier: Iterable[Preliminary], event: "DpEvent") -> "DpEvent":
    """Return `event` together with what was spent before it. An equal release counts once."""
    from dp_accounting import ComposedDpEvent

    events = [event_of(each) for each in dict.fromkeys(earlier)]
    return ComposedDpEvent((event, *events)) if events else event
