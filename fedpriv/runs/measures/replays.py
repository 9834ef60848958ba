"""Train a run's first rounds again and again, with and without a record.

A replay starts from the initial model, which no record has touched, and an observer is shown
only what it would have seen. So what a replay gives away, the whole run gives away too. That
would not hold for a later round, whose starting model already depends on the record.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import Recipe
from fedpriv.core.rows import Rows
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.run import Resources
from fedpriv.core.view import SeenRound
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import DpSgd, mechanism_for
from fedpriv.privacy.randomness import Batches, SeededStream, Stream
from fedpriv.strategies.rounds import Federation, train_federations


@dataclass(frozen=True)
class Replay:
    """Each trial trains in several worlds: one with all records, then one without each target."""

    recipe: Recipe
    rounds: int
    initial: Floats
    table: Rows
    members: Mapping[str, Ints]  # each region's rows of the table
    victim: str  # the targets' region
    targets: tuple[int, ...]  # positions among its members
    seed: int
    resources: Resources

    @property
    def onlooker(self) -> str | None:
        """The region that observes. Its own update is no secret to it."""
        return next((name for name in self.recipe.names if name != self.victim), None)

    def play(self, trials: Sequence[int]) -> Iterator[list[SeenRound]]:
        """Each round, for every world of every trial. A trial's worlds share batches and noise."""
        worlds = []
        for trial in trials:
            common: dict[str, LocalJob] = {}
            start = (self.recipe, self.initial, self.members, (self.seed, "leakage", trial))
            worlds += [_World(*start, self.victim, each, common) for each in (None, *self.targets)]
        return train_federations(self.table, worlds, self.resources, range(1, self.rounds + 1))

    def view(self, observer: Observer, seen: SeenRound) -> Doubles:
        """The part of a round that tells this observer most about the victim's update."""
        if observer == "server" and self.recipe.aggregation == "plain":
            return seen.updates.get(self.victim, np.zeros_like(seen.after)).astype(np.float64)
        step = seen.aggregate.copy()
        if observer == "region" and (own := self.onlooker) in seen.updates:
            step -= seen.weights[own] * seen.updates[own].astype(np.float64)
        return step


@dataclass
class _World(Federation):
    victim: str
    target: int | None  # the victim's member that this world lacks
    common: dict[str, LocalJob]  # in round 1 the other regions do the same in a trial's worlds

    def job(self, number: int, name: str, model: Floats) -> LocalJob:
        stream = SeededStream(*self.labels, number, name)
        job = LocalJob(model, self.members[name], mechanism_for(self.recipe.plan(name)), stream)
        if name != self.victim:
            return self.common.setdefault(name, job) if number == 1 else job
        return job if self.target is None else without(job, self.target)


def without(job: LocalJob, position: int) -> LocalJob:
    """The job that lacks one member, drawing as much as possible of the same randomness.

    Its batches have exactly the distribution of a region that never had the record.
    """
    if isinstance(job.mechanism, DpSgd):
        return replace(job, mechanism=_PoissonWithout(**vars(job.mechanism), position=position))
    stream = _ShuffleWithout(job.stream, len(job.members), position)
    return replace(job, members=np.delete(job.members, position), stream=stream)


@dataclass(frozen=True, kw_only=True)
class _PoissonWithout(DpSgd):
    position: int

    def batches(self, rows: int, stream: Stream) -> Batches:
        drawn = super().batches(rows, stream)
        kept = drawn.rows != self.position
        steps = np.repeat(np.arange(self.steps), drawn.sizes)
        return Batches(drawn.rows[kept], np.bincount(steps[kept], minlength=self.steps))


@dataclass(frozen=True)
class _ShuffleWithout:
    """A shuffle sorts one draw for each row. Skipping one row's leaves the others in order."""

    stream: Stream
    rows: int
    position: int

    def uniform(self, count: int) -> Doubles:
        passes = -(-count // (self.rows - 1))
        draws = self.stream.uniform(passes * self.rows).reshape(passes, self.rows)
        return np.delete(draws, self.position, axis=1).ravel()[:count]

    def normal(self, count: int) -> Floats:
        return self.stream.normal(count)
