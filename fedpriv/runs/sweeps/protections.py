"""A sweep's protections: each way of training, with what it loses against no protection."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fedpriv.core.errors import FedprivError
from fedpriv.core.metrics import METRICS
from fedpriv.core.result import student_margin
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.dataset import DIVISION_KEYS
from fedpriv.privacy.risk import worst_risk
from fedpriv.runs.bounds import Bound, bound_for
from fedpriv.runs.sweeps.groups import Group, by_words
from fedpriv.runs.sweeps.sweep import Job, Sweep, training_words
from fedpriv.store.run import SavedRun


@dataclass(frozen=True)
class UtilityLoss:
    """How much better the unprotected run scores than this one, seed by seed."""

    mean: float
    interval: tuple[float, float] | None  # Student's, at 95%; None from a single seed
    seeds: int


@dataclass(frozen=True)
class Protection(Group):
    """The finished runs of one training on one table, whatever was measured on them."""

    loss: UtilityLoss | None = None  # None without an unprotected run on the same seed

    @property
    def label(self) -> str:
        """The mechanism, what sets it apart in this sweep, and the aggregation."""
        short = {"mechanism.noise_multiplier": "z", "mechanism.epsilon": "ε"}
        parts = [self.mechanism]
        for key, _, value in (word.partition("=") for word in self.words):
            if key not in ("mechanism", "aggregation"):
                name = short.get(key, key.rpartition(".")[2])
                parts.append(f"{name}={value.removesuffix('.0')}")
        aggregation = self.settings.aggregation.name
        implied = aggregation == "plain" or self.mechanism == "distributed"
        return " ".join(parts if implied else [*parts, "+", aggregation])

    @property
    def merit_by_seed(self) -> dict[int, float]:
        """The score, with its sign turned where less is better."""
        found: dict[int, list[float]] = {}
        for each in self.finished:
            merit = METRICS[self.metric].sign * (each.summary.utility.of(self.metric) or 0)
            found.setdefault(each.run.settings.seed, []).append(merit)
        return {seed: statistics.fmean(values) for seed, values in found.items()}

    @property
    def merit(self) -> float:
        return statistics.fmean(self.merit_by_seed.values())

    @property
    def mean_score(self) -> float:
        return METRICS[self.metric].sign * self.merit

    @property
    def was_trapped(self) -> bool:
        """Whether a malicious server's membership attack was tried on any of its runs."""
        return any("trap_membership" in summary.attacks for summary in self.summaries)

    @property
    def bytes_per_round(self) -> float:
        return statistics.fmean(
            (each.bytes_to_regions + each.bytes_from_regions) / each.rounds
            for each in (summary.training for summary in self.summaries)
        )

    @property
    def seconds_per_round(self) -> float:
        """The median, since a sweep's first job also pays for starting up."""
        return statistics.median(each.training.seconds_per_round for each in self.summaries)

    def bound(self, observer: Observer, fpr: float, delta: float) -> Bound:
        """Return the worst bound over the seeds, whose regions may differ in size."""
        bounds = [bound_for(each.run, observer, fpr, delta) for each in self.finished]
        return Bound(bounds[0].basis, worst_risk(bound.risk for bound in bounds))

    def loss_against(self, reference: "Protection") -> UtilityLoss | None:
        before, after = reference.merit_by_seed, self.merit_by_seed
        differences = [before[seed] - after[seed] for seed in after if seed in before]
        if (count := len(differences)) < 2:
            return UtilityLoss(differences[0], None, 1) if differences else None
        mean = statistics.fmean(differences)
        margin = student_margin(statistics.stdev(differences), count)
        return UtilityLoss(mean, (mean - margin, mean + margin), count)


def protections(sweep: Sweep) -> list[Protection]:
    """Return the sweep's protections, each with its loss against the best unprotected run.

    One reference serves all, so that a badly tuned run cannot look free beside its own twin.
    """
    runs = {
        job: job.run
        for job in sweep.jobs
        if job.run and job.summary and job.summary.utility.of(job.metric) is not None
    }
    if not runs and (done := next((job for job in sweep.jobs if job.summary), None)):
        raise FedprivError(
            f"No run of {sweep.path} has a score by {done.metric}.",
            "Choose another metric, or train with held-out rows.",
        )
    if not runs:
        raise FedprivError(
            f"No run of {sweep.path} has finished.", "Continue the sweep with `fedpriv resume`."
        )
    _require_same_data(runs)
    found = Protection.distinguished(by_words(runs, lambda job: training_words(runs[job])))
    plain = [each for each in found if each.settings.aggregation.name == "plain"]
    bare = [each for each in plain if each.mechanism == "none"]
    if (reference := max(bare, key=lambda each: each.merit, default=None)) is None:
        return found
    return [replace(each, loss=each.loss_against(reference)) for each in found]


def _require_same_data(runs: Mapping[Job, SavedRun]) -> None:
    def data(run: SavedRun) -> dict[str, object]:
        division = run.settings.dataset.model_dump(include=DIVISION_KEYS)
        named = {f"dataset.{key}": value for key, value in division.items()}
        return {"their table or its schema": run.manifest.fingerprint, **named}

    (first, expected), *others = ((job.number, data(run)) for job, run in runs.items())
    for other, found in others:
        if different := [key for key, value in found.items() if value != expected[key]]:
            raise FedprivError(
                f"Jobs {first} and {other} trained on different data: they differ in "
                f"{different[0]}, so their accuracies cannot be compared.",
                "Run one sweep for each table.",
            )
