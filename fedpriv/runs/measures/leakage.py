"""Bayesian leakage of a saved run for each observer: measured from below, proven from above.

It is measured on replays, which train the first rounds again and again, with and without a record.

A replay starts from the initial model, which no record has touched, and an observer is shown
only what it would have seen. So what a replay gives away, the whole run gives away too. That
would not hold for a later round, whose starting model already depends on the record.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.gradients import first_layer_backprops
from fedpriv.attacks.leakage import Trials, fit_attacker
from fedpriv.attacks.results import (
    Leakage,
    LeakageLimit,
    MeasuredLeakage,
    RecordLeakage,
    SkippedLeakage,
)
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import track
from fedpriv.core.recipe import Architecture, Recipe
from fedpriv.core.rows import Rows
from fedpriv.core.settings.base import HONEST_OBSERVERS, Observer
from fedpriv.core.settings.run import Settings
from fedpriv.core.view import SeenRound
from fedpriv.jobs.federations import Federation, one_table, train_federations
from fedpriv.models.model import LocalJob
from fedpriv.privacy import leakage as scale
from fedpriv.privacy.mechanisms import DpSgd
from fedpriv.privacy.randomness import Batches, SeededStream, Stream
from fedpriv.privacy.tolerance import Tolerance
from fedpriv.runs.bounds import BASES, bound_for, region_risks
from fedpriv.store import truth
from fedpriv.store.observers import global_models
from fedpriv.store.run import SavedRun

_RECORDS = ("exposed", "typical")
_TRIALS_AT_ONCE = 10
_RIDGE = 0.01
_FPR = Tolerance().fpr


def check_leakage(settings: Settings, recipe: Recipe) -> None:
    wanted = settings.leakage
    if wanted.rounds > recipe.rounds:
        raise FedprivError(
            f"leakage.rounds is {wanted.rounds}, but the run has only {recipe.rounds} rounds.",
            f"Use at most {recipe.rounds}.",
        )
    observers = [
        name for name in HONEST_OBSERVERS if not _why_untested(name, recipe, wanted.rounds)
    ]
    # Besides the stored views, fitting holds some copies of one in double precision.
    vectors = len(observers) * (1 + len(_RECORDS)) * _views(wanted.rounds) + 6
    needed = wanted.trials * vectors * recipe.architecture.size * 4 // 2**20 + 1
    if needed > settings.memory_mb:
        raise FedprivError(
            f"{wanted.trials:,} leakage trials need {needed:,} MB, "
            f"and memory_mb is {settings.memory_mb:,}.",
            "Lower leakage.trials, or raise memory_mb.",
        )


def measure_leakage(run: SavedRun, settings: Settings) -> Leakage:
    wanted, recipe = settings.leakage, run.recipe
    risks = region_risks(run, _FPR, settings.mechanism.delta)
    asked = [plan for number in range(1, wanted.rounds + 1) for plan in recipe.asked(number)]
    victim = max(asked, key=lambda plan: (risks[plan.name].leakage, -plan.rows)).name
    untested = {name: _why_untested(name, recipe, wanted.rounds) for name in HONEST_OBSERVERS}
    tested = [name for name in HONEST_OBSERVERS if not untested[name]]
    try:
        seen = _observe(Replay(run, settings, victim), tested, wanted.trials)
    except CannotAttack as refusal:
        untested |= dict.fromkeys(tested, str(refusal))
    alpha = (1 - wanted.confidence) / len(_RECORDS)  # so that the records' bounds hold together
    observers: dict[Observer, MeasuredLeakage | SkippedLeakage] = {}
    for name in HONEST_OBSERVERS:
        bound = bound_for(run, name, _FPR, settings.mechanism.delta)
        limit = LeakageLimit(
            upper_bound=bound.risk.leakage,
            upper_guessing_accuracy=bound.risk.guessing_accuracy,
            basis=bound.basis,
            note=BASES[bound.basis],
        )
        if reason := untested[name]:
            observers[name] = SkippedLeakage(**limit.given(), skipped=reason)
        else:
            observers[name] = _measured(seen[name], alpha, limit)
    # The ceiling is the lower bound of an attacker who is sure, and right, in every held-out trial.
    right = np.ones(wanted.trials - wanted.trials // 2)
    surest = scale.belief_lower_limit(right, 1 - right, 1.0, alpha)
    return Leakage(
        **wanted.to_dict(),
        region=victim,
        maximum=scale.TOTAL_LEAKAGE,
        ceiling=scale.leakage_of(surest),
        knowledge="The attacker knows every record, the recipe and the initial model, and "
        "must tell whether one record was used. It knows neither batches nor noise.",
        observers=observers,
    )


def _why_untested(observer: Observer, recipe: Recipe, rounds: int) -> str | None:
    if observer == "server" and recipe.aggregation == "ckks":
        return "The server holds only ciphertexts."
    if observer == "region" and len(recipe.regions) == 1:
        return "There is no other region to observe."
    if observer == "model" and rounds < recipe.rounds:
        return f"Only a replay of all rounds has a final model: set leakage.rounds={recipe.rounds}."
    return None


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


def _views(rounds: int) -> int:
    """Return the first round and the sum of all. Later rounds add signal, but also noise."""
    return min(rounds, 2)


def _measured(seen: Floats, alpha: float, limit: LeakageLimit) -> MeasuredLeakage:
    """Return the lower bounds of each record, wrong with chance `alpha`, and the larger."""
    records = {}
    for world, record in enumerate(_RECORDS, 1):
        fitting, held_out = Trials(seen[:, 0], seen[:, world]).split(len(seen) // 2)
        attacker = fit_attacker(fitting)
        present, absent = map(attacker.probabilities, (held_out.present, held_out.absent))
        belief = scale.belief_lower_limit(present, absent, attacker.cap, alpha)
        records[record] = RecordLeakage(
            lower_bound=scale.leakage_of(belief),
            estimate=scale.leakage_of(float(scale.trial_beliefs(present, absent).mean())),
            lower_guessing_accuracy=scale.accuracy_lower_limit(present, absent, alpha),
        )
    largest = {
        key: max(vars(one)[key] for one in records.values()) for key in RecordLeakage.model_fields
    }
    refuted = largest["lower_bound"] > limit.upper_bound
    return MeasuredLeakage(**limit.given(), **largest, records=records, refuted=refuted)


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


def _observe(replay: Replay, observers: Sequence[Observer], trials: int) -> dict[Observer, Floats]:
    """What each observer saw, as (trial, world, view, parameter)."""
    shape = (trials, 1 + len(replay.targets), _views(replay.rounds), len(replay.initial))
    seen = {name: np.zeros(shape, np.float32) for name in observers}
    for start in track(range(0, trials if observers else 0, _TRIALS_AT_ONCE), "Leakage"):
        chunk = range(start, min(start + _TRIALS_AT_ONCE, trials))
        for worlds in replay.play(chunk):
            for name in observers:
                part = seen[name][chunk.start : chunk.stop]
                views = np.array([replay.view(name, each) for each in worlds])
                # Whoever gets the final model never saw the first round.
                first = worlds[0].number == 1 or name == "model"
                part[:, :, 0 if first else -1 :] += views.reshape(*part.shape[:2], 1, -1)
    if not all(np.isfinite(views).all() for views in seen.values()):
        raise FedprivError(
            "Training diverged in a replay for the leakage.", "Lower train.learning_rate."
        )
    return seen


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
