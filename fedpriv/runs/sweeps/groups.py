"""A sweep's runs, grouped by protection, with what each costs and what it leaves exposed."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy.special import stdtrit

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.overrides import overrides
from fedpriv.core.settings.run import TRAINING_SECTIONS, Settings
from fedpriv.core.stored.run import SavedRun
from fedpriv.privacy.risk import worst_risk
from fedpriv.runs.bounds import Bound, bound_for
from fedpriv.runs.measures.dispatch import is_refuted
from fedpriv.runs.strongest import strongest
from fedpriv.runs.sweeps.sweep import Sweep

_DIVISION = {"rows", "regions", "skew", "test_share", "shadow_share"}


@dataclass(frozen=True)
class Outcome:
    """One finished job."""

    job: int
    run: SavedRun
    summary: Json

    @property
    def accuracy(self) -> float:
        return float(self.summary["utility"]["accuracy"])


@dataclass(frozen=True)
class UtilityLoss:
    """The unprotected run's accuracy less this one's, seed by seed."""

    mean: float
    interval: tuple[float, float] | None  # Student's, at 95%; None from a single seed
    seeds: int


@dataclass(frozen=True)
class Protection:
    """The runs that differ only in their seed, or in what was measured on them."""

    label: str
    outcomes: tuple[Outcome, ...]
    refuted: bool  # on any seed: they share the mechanism, whichever one was audited
    loss: UtilityLoss | None = None  # None without an unprotected run on the same seed

    @property
    def settings(self) -> Settings:
        return self.outcomes[0].run.settings

    @property
    def accuracies(self) -> dict[int, float]:
        """By seed."""
        found: dict[int, list[float]] = {}
        for outcome in self.outcomes:
            found.setdefault(outcome.run.settings.seed, []).append(outcome.accuracy)
        return {seed: statistics.fmean(values) for seed, values in found.items()}

    @property
    def accuracy(self) -> float:
        return statistics.fmean(self.accuracies.values())

    @property
    def bytes_per_round(self) -> float:
        return statistics.fmean(
            (each["bytes_to_regions"] + each["bytes_from_regions"]) / each["rounds"]
            for each in (outcome.summary["training"] for outcome in self.outcomes)
        )

    @property
    def seconds_per_round(self) -> float:
        """The median, since a sweep's first job also pays for starting up."""
        times = [outcome.summary["training"]["seconds_per_round"] for outcome in self.outcomes]
        return float(statistics.median(times))

    def bound(self, observer: Observer, fpr: float, delta: float) -> Bound:
        """The worst over the seeds, whose regions may differ in size."""
        bounds = [bound_for(outcome.run, observer, fpr, delta) for outcome in self.outcomes]
        return Bound(bounds[0].basis, worst_risk(bound.risk for bound in bounds))

    def measured_leakage(self, observer: Observer) -> list[Json]:
        """Of each run on which it was measured."""
        found = [
            outcome.summary["leakage"]["observers"][observer]
            for outcome in self.outcomes
            if "leakage" in outcome.summary
        ]
        return [each for each in found if "lower_bound" in each]

    def strongest_attacks(self, observer: Observer) -> list[Json]:
        """Of each run on which this observer attacked."""
        found = [strongest(outcome.summary["attacks"]) for outcome in self.outcomes]
        return [each[observer] for each in found if observer in each]


def protections(sweep: Sweep) -> list[Protection]:
    """In the order of their first jobs. Losses are against the best unprotected one."""
    outcomes = [
        Outcome(number, job.run, job.summary)
        for number, job in enumerate(sweep.jobs)
        if job.run and job.summary and job.summary.get("utility", {}).get("accuracy") is not None
    ]
    if not outcomes:
        raise FedprivError(
            f"No run of {sweep.path} has finished.", "Continue the sweep with `fedpriv resume`."
        )
    _require_same_data(outcomes)
    groups: dict[tuple[str, ...], list[Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(_training_words(outcome.run.settings), []).append(outcome)
    shared, refuted = set.intersection(*map(set, groups)), refuted_jobs(sweep)
    found = [
        Protection(
            _label(group[0].run.settings, [w for w in words if w not in shared]),
            (*group,),
            any(outcome.job in refuted for outcome in group),
        )
        for words, group in groups.items()
    ]
    if (reference := _unprotected(found)) is None:
        return found
    return [replace(each, loss=loss_against(reference, each)) for each in found]


def refuted_jobs(sweep: Sweep) -> set[int]:
    """The jobs whose training a measurement contradicted, on their own seed or on another."""
    trainings = {
        number: (job.run.manifest.fingerprint, _training_words(job.run.settings))
        for number, job in enumerate(sweep.jobs)
        if job.run
    }
    failed = [
        trainings[number]
        for number, job in enumerate(sweep.jobs)
        if job.run and job.summary and is_refuted(job.summary)
    ]
    return {number for number, training in trainings.items() if training in failed}


def _unprotected(found: Sequence[Protection]) -> Protection | None:
    """One reference for all, so that a badly tuned run cannot look free beside its own twin."""
    bare = [
        each
        for each in found
        if (each.settings.mechanism.name, each.settings.aggregation.name) == ("none", "plain")
    ]
    return max(bare, key=lambda each: each.accuracy, default=None)


def paired_loss(differences: Sequence[float]) -> UtilityLoss:
    mean, count = statistics.fmean(differences), len(differences)
    if count == 1:
        return UtilityLoss(mean, None, 1)
    reach = float(stdtrit(count - 1, 0.975)) * statistics.stdev(differences) / count**0.5
    return UtilityLoss(mean, (mean - reach, mean + reach), count)


def loss_against(reference: Protection, protection: Protection) -> UtilityLoss | None:
    before, after = reference.accuracies, protection.accuracies
    differences = [before[seed] - after[seed] for seed in after if seed in before]
    return paired_loss(differences) if differences else None


def _require_same_data(outcomes: Sequence[Outcome]) -> None:
    def data(outcome: Outcome) -> Json:
        division = outcome.run.settings.dataset.model_dump(include=_DIVISION)
        named = {f"dataset.{key}": value for key, value in division.items()}
        return {"their table or its schema": outcome.run.manifest.fingerprint, **named}

    first = data(outcomes[0])
    for other in outcomes[1:]:
        if different := [key for key, value in data(other).items() if value != first[key]]:
            raise FedprivError(
                f"Jobs {outcomes[0].job} and {other.job} trained on different data: they differ in "
                f"{different[0]}, so their accuracies cannot be compared.",
                "Run one sweep for each table.",
            )


def _training_words(settings: Settings) -> tuple[str, ...]:
    sections = {key: getattr(settings, key) for key in TRAINING_SECTIONS if key != "dataset"}
    return tuple(overrides(Settings().replace(**sections)))


def _label(settings: Settings, varied: Sequence[str]) -> str:
    """The mechanism, what sets it apart in this sweep, and the aggregation."""
    short = {"mechanism.noise_multiplier": "z", "mechanism.epsilon": "ε"}
    parts: list[str] = [settings.mechanism.name]
    for key, _, value in (word.partition("=") for word in varied):
        if key not in ("mechanism", "aggregation"):
            name = short.get(key, key.rpartition(".")[2])
            parts.append(f"{name}={value.removesuffix('.0')}")
    aggregation = settings.aggregation.name
    return " ".join(parts if aggregation == "plain" else [*parts, "+", aggregation])
