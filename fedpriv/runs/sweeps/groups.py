"""A sweep's jobs in groups that differ only in their seed, and each group's figures over seeds."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self, TypeVar

from fedpriv.attacks.membership.result import Strongest
from fedpriv.attacks.results import (
    Attribute,
    Inconsistency,
    Inversion,
    MeasuredLeakage,
    TrapReconstruction,
)
from fedpriv.core.metrics import MetricName
from fedpriv.core.result import Estimate, estimate, student_margin
from fedpriv.core.settings.base import OBSERVERS, Observer
from fedpriv.core.settings.overrides import key_of
from fedpriv.core.settings.run import TRAINING_SECTIONS, Settings
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Summary, Utility
from fedpriv.runs.sweeps.sweep import Job, Sweep

Item = TypeVar("Item")
Words = tuple[str, ...]

_OTHER_KINDS = Inversion | Attribute | TrapReconstruction | Inconsistency


class MembershipLimit(NamedTuple):
    auc: float = 1.0
    tpr: float = 1.0  # at 1% false positives


@dataclass(frozen=True)
class Group:
    words: Words  # the settings in which it differs from the other groups
    jobs: tuple[Job, ...]

    @classmethod
    def by_setting(cls, sweep: Sweep) -> list[Self]:
        """Return the groups of all jobs, by the words typed: a failed job may have nothing else.

        Seeds may differ in what was measured on them. One seed measured twice makes two groups.
        """
        groups: dict[Words, list[Job]] = {}
        for training, jobs in by_words(sweep.jobs, partial(_typed, _decides_training)).items():
            seeds = by_words(jobs, partial(_typed, lambda key: key == "seed"))
            apart = by_words(jobs, partial(_typed, lambda key: key != "seed"))
            groups |= {training: jobs} if len(seeds) == len(jobs) else apart
        return cls.distinguished(groups)

    @classmethod
    def distinguished(cls, groups: Mapping[Words, list[Job]]) -> list[Self]:
        """Return the groups, each without the words that all of them have."""
        shared = set.intersection(*map(set, groups)) if groups else set()
        return [
            cls(tuple(word for word in words if word not in shared), tuple(jobs))
            for words, jobs in groups.items()
        ]

    @property
    def finished(self) -> list[RunResults]:
        return [job.results for job in self.jobs if job.results]

    @property
    def summaries(self) -> list[Summary]:
        return [each.summary for each in self.finished]

    @property
    def settings(self) -> Settings:
        return self.finished[0].run.settings

    @property
    def mechanism(self) -> str:
        return self.settings.mechanism.name

    @property
    def failed(self) -> int:
        return sum(job.failure is not None for job in self.jobs)

    @property
    def table(self) -> str:
        """The fingerprint of its data."""
        return self.summaries[0].dataset.fingerprint

    @property
    def refuted(self) -> bool:
        """Whether any seed is. Then its ε is only a claim, and it has no limit."""
        return any(job.refuted for job in self.jobs)

    @property
    def multiplier(self) -> float | None:
        """The largest multiplier, where regions differ."""
        regions = [each for summary in self.summaries for each in summary.privacy.regions.values()]
        return max((region.noise_multiplier for region in regions), default=None)

    @property
    def epsilon(self) -> float | None:
        """The worst of its seeds; infinite without a guarantee, and None if no job finished."""
        spent = [summary.privacy.epsilon for summary in self.summaries]
        return max((math.inf if each is None else each for each in spent), default=None)

    @property
    def epsilon_without_aggregation(self) -> float | None:
        """The worst of its seeds, if its regions share the noise."""
        shared = [each.privacy for each in self.summaries if each.privacy.colluders]
        return max((each.epsilon_without_aggregation or math.inf for each in shared), default=None)

    @property
    def limit(self) -> MembershipLimit:
        """The most that any attack can reach on any seed: 1 without a guarantee."""
        bounds = [] if self.refuted else [each.recorded_bound for each in self.finished]
        found = [(each.auc, each.tpr_at_1pct_fpr) if each else (1.0, 1.0) for each in bounds]
        return MembershipLimit(*map(max, zip(*found, strict=True)))

    def _utility(self, read: Callable[[Utility], float | None]) -> Estimate | None:
        """Return a score over the seeds. None if one has no scores: the rest would be biased."""
        if any(summary.utility.score is None for summary in self.summaries):
            return None
        return over_seeds(estimate(read(summary.utility)) for summary in self.summaries)

    @property
    def metric(self) -> MetricName:
        return next((job.metric for job in self.jobs if job.summary), self.jobs[0].metric)

    @property
    def score(self) -> Estimate | None:
        return self._utility(lambda scores: scores.of(self.metric))

    @property
    def constant(self) -> Estimate | None:
        """The score of a model that ignores the features."""
        return self._utility(lambda scores: scores.constant_of(self.metric))

    @property
    def accuracy(self) -> Estimate | None:
        return self._utility(lambda scores: scores.accuracy)

    @property
    def f1(self) -> Estimate | None:
        return self._utility(lambda scores: scores.f1)

    def attacks(self, observer: Observer | None = None) -> list[Strongest]:
        """Return each run's strongest attack by the observer: by default, the one who does best."""
        found = [summary.strongest for summary in self.summaries]
        if observer is None:
            aucs = {each: auc.value for each in OBSERVERS if (auc := self.auc(each))}
            observer = max(aucs, key=aucs.__getitem__, default="model")
        return [each[observer] for each in found if observer in each]

    def auc(self, observer: Observer | None = None) -> Estimate | None:
        return over_seeds(each.result.auc_estimate for each in self.attacks(observer))

    def tpr(self, observer: Observer | None = None) -> Estimate | None:
        """Return the fraction of members picked out. By default it is that of the observer with
        the best AUC, unless another clearly picks out more."""
        found = over_seeds(each.surest.tpr_estimate for each in self.attacks(observer))
        if observer is None and found:
            others = filter(None, map(self.tpr, OBSERVERS))
            return max((each for each in others if each.ends[0] > found.value), default=found)
        return found

    def leaks(self, observer: Observer) -> bool:
        """Return whether a membership attack beats guessing in most of its runs."""
        return _mostly([each.leaks for each in self.attacks(observer)])

    def other_leaks(self, observer: Observer) -> list[str]:
        """Return the attacks of other kinds that find a leak in most of its runs."""
        found: dict[str, list[bool]] = {}
        for name, one in (pair for each in self.summaries for pair in each.findings()):
            if isinstance(one, _OTHER_KINDS) and one.observer == observer:
                found.setdefault(name, []).append(one.leak)
        return [name for name, leaks in found.items() if _mostly(leaks)]

    def measured_leakage(self, observer: Observer) -> list[MeasuredLeakage]:
        """Return the leakage of each run on which it was measured."""
        found = [summary.leakage.measured for summary in self.summaries if summary.leakage]
        return [each[observer] for each in found if observer in each]


def _mostly(leaks: list[bool]) -> bool:
    """Among many runs, one would seem to leak by chance."""
    return 2 * sum(leaks) > len(leaks)


def pareto_frontier(points: Iterable[tuple[float, float, Item]]) -> list[tuple[float, float, Item]]:
    """Return the points of (ε, merit, item) that no other beats in both."""
    best: list[tuple[float, float, Item]] = []
    for each in sorted(points, key=lambda each: (each[0], -each[1])):
        if not best or each[1] > best[-1][1]:
            best.append(each)
    return best


def over_seeds(estimates: Iterable[Estimate | None]) -> Estimate | None:
    """Return the mean with Student's 95% interval. A single run keeps the interval that it has.

    Two seeds give their range: Student's interval would be 13 times as long, and fill the scale.
    """
    found = [each for each in estimates if each]
    if len(found) < 2:
        return found[0] if found else None
    values = [each.value for each in found]
    mean = statistics.fmean(values)
    if len(values) == 2:
        return Estimate(mean, min(values), max(values))
    margin = student_margin(statistics.stdev(values), len(values))
    floor = 0.0 if min(values) >= 0 else -1.0 if min(values) >= -1 else -math.inf
    ceiling = 1.0 if max(values) <= 1 else math.inf  # a fraction, or else in the target's units
    return Estimate(mean, max(mean - margin, floor), min(mean + margin, ceiling))


def _decides_training(key: str) -> bool:
    return key.partition(".")[0] in (*TRAINING_SECTIONS, "threshold")


def _typed(counts: Callable[[str], bool], job: Job) -> Words:
    return tuple(word for word in job.overrides if counts(key_of(word)))


def by_words(jobs: Iterable[Job], words_of: Callable[[Job], Words]) -> dict[Words, list[Job]]:
    """Return the jobs by their words, whose order does not count."""
    groups: dict[frozenset[str], tuple[Words, list[Job]]] = {}
    for job in jobs:
        words = words_of(job)
        groups.setdefault(frozenset(words), (words, []))[1].append(job)
    return dict(groups.values())
