"""Train a run's first rounds again and again, with and without one record.

A replay starts from the initial model, which no record has touched, and an observer is shown
only what it would have seen. So what a replay gives away, the whole run gives away too. That
would not hold for a later round, whose starting model already depends on the record.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.attacks.gradients import first_layer_backprops
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.run import Settings
from fedpriv.core.view import SeenRound
from fedpriv.jobs.federations import Federation, one_table, train_federations
from fedpriv.models.model import LocalJob
from fedpriv.privacy.batches import Batches
from fedpriv.privacy.mechanisms import DpSgd
from fedpriv.privacy.randomness import SeededStream, Stream
from fedpriv.store import truth
from fedpriv.store.observers import global_models
from fedpriv.store.run import SavedRun

_RIDGE = 0.01


class Replay:
    """Each trial trains in several worlds: one with all records, then one without each target."""

    def __init__(self, run: SavedRun, settings: Settings, victim: str) -> None:
        self.recipe, self.rounds, self.settings = run.recipe, settings.leakage.rounds, settings
        regions = {region.name: region.train for region in truth.load_regions(run)}
        models = global_models(run)
        if len(regions) < len(self.recipe.regions) or not models:
            raise FedprivError(
                "Measuring leakage replays the whole federation, "
                "and this copy holds only part of it.",
                "Measure it on a simulated run. "
                "`fedpriv plan` gives the proven bound without data.",
            )
        self.initial, self.victim = models[0], victim
        self.table, self.members = one_table(regions)
        ranked = _by_exposure(self.recipe.architecture, models[: self.rounds + 1], regions[victim])
        self.targets = ranked[-1], ranked[len(ranked) // 2]  # positions among the victim's members
        # The region that observes. Its own update is no secret to it.
        self.onlooker = next((name for name in self.recipe.names if name != victim), None)

    def play(self, trials: Sequence[int]) -> Iterator[list[SeenRound]]:
        """Each round, for every world of every trial. A trial's worlds share batches and noise."""
        worlds = []
        for trial in trials:
            common: dict[str, LocalJob] = {}
            labels = self.settings.seed, "leakage", trial
            start = self.recipe, self.initial, self.members, labels
            worlds += [_World(*start, self.victim, each, common) for each in (None, *self.targets)]
        return train_federations(self.table, worlds, self.settings, range(1, self.rounds + 1))

    def view(self, observer: Observer, seen: SeenRound) -> Doubles:
        """The part of a round that tells this observer most about the victim's update."""
        if observer == "server" and self.recipe.aggregation == "plain":
            return seen.updates.get(self.victim, np.zeros_like(seen.after)).astype(np.float64)
        step = seen.aggregate.copy()
        if observer == "region" and (own := self.onlooker) in seen.updates:
            step -= seen.weights[own] * seen.updates[own].astype(np.float64)
        return step


def _by_exposure(architecture: Architecture, models: Sequence[Floats], rows: Rows) -> list[int]:
    """Positions, from the least exposed record to the most.

    A record stands out by the size of its backprop, and how unusual its inputs are in its region.
    The largest gradient alone picks records that leak no more than the median one.
    """
    backprops = [first_layer_backprops(architecture, model, rows) for model in models]
    inputs = np.column_stack([rows.x, np.ones(len(rows))])
    moments = inputs.T @ inputs
    moments += _RIDGE * moments.diagonal().mean() * np.eye(len(moments))
    leverage = (np.linalg.solve(moments, inputs.T).T * inputs).sum(axis=1)
    exposure = leverage * np.square(np.sum(backprops, axis=0)).sum(axis=1)
    return [int(position) for position in exposure.argsort(kind="stable")]


@dataclass
class _World(Federation):
    victim: str
    target: int | None  # the victim's member that this world lacks
    common: dict[str, LocalJob]  # in round 1 the other regions do the same in a trial's worlds

    def job(self, number: int, name: str, model: Floats) -> LocalJob:
        stream = SeededStream(*self.labels, number, name)
        job = LocalJob(model, self.members[name], self.query(number, name).mechanism, stream)
        if name != self.victim:
            return self.common.setdefault(name, job) if number == 1 else job
        return job if self.target is None else without(job, self.target)


def without(job: LocalJob, position: int) -> LocalJob:
    """The job that lacks one member, drawing as much as possible of the same randomness.

    Its batches have exactly the distribution of a region that never had the record.
    """
    if isinstance(job.mechanism, DpSgd):
        if job.mechanism.sample_rate == 1:
            return replace(job, members=np.delete(job.members, position))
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
