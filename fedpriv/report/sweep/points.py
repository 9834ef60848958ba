"""A sweep's jobs, gathered into points: the jobs that differ in nothing but their seed."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from scipy.special import stdtrit

from fedpriv.core.console import isolated
from fedpriv.core.files import Json
from fedpriv.core.settings.run import TRAINING_SECTIONS
from fedpriv.core.stored.run import SavedRun
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.findings import OBSERVERS, estimate, proven_bound
from fedpriv.report.run.tables import finite_or_infinite
from fedpriv.report.toolkit.table import HIDDEN, REFUTED_EPSILON, REFUTED_LIMIT, Estimate, Mark
from fedpriv.runs.strongest import strongest
from fedpriv.runs.sweeps.groups import refuted_jobs
from fedpriv.runs.sweeps.sweep import Job, Sweep

_NOISE_KEYS = ("mechanism.noise_multiplier", "mechanism.epsilon")


@dataclass(frozen=True)
class Point:
    words: tuple[str, ...]  # the settings in which it differs from other points
    jobs: tuple[Job, ...]
    refuted: bool = False  # then its ε is only a claim, and it has no limit

    @property
    def summaries(self) -> list[Json]:
        return [job.summary for job in self.jobs if job.summary]

    @property
    def name(self) -> str:
        return (_short(self.words) or "all jobs") + " (refuted)" * self.refuted

    @property
    def series(self) -> str:
        """Its name without the noise. Points of one series lie on one curve."""
        name = _short([word for word in self.words if _key(word) not in _NOISE_KEYS])
        return f"{name} (refuted)".lstrip() if self.refuted else name

    @property
    def noise(self) -> float | None:
        """The largest multiplier, where regions differ."""
        regions = [each for s in self.summaries for each in s["privacy"]["regions"].values()]
        return max((region["noise_multiplier"] for region in regions), default=None)

    @property
    def epsilon(self) -> float | None:
        """The worst of its seeds; infinite without a guarantee, and None if no job finished."""
        spent = [finite_or_infinite(summary["privacy"]["epsilon"]) for summary in self.summaries]
        return max(spent, default=None)

    @property
    def run(self) -> SavedRun:
        """The first that finished."""
        return next(job.run for job in self.jobs if job.run and job.summary)

    @property
    def table(self) -> str:
        return str(self.summaries[0]["dataset"]["fingerprint"])

    @property
    def mechanism(self) -> str:
        return str(self.summaries[0]["privacy"]["mechanism"])

    def measure(self, read: Callable[[Json], Estimate | None]) -> Estimate | None:
        return over_seeds([found for summary in self.summaries if (found := read(summary))])

    def utility(self, key: str) -> Estimate | None:
        if self.is_hidden:
            return None
        return self.measure(lambda summary: estimate(summary.get("utility") or {}, key))

    def attack(self, observer: str, key: str = "auc") -> Estimate | None:
        """Of the observer's strongest membership attack in each run."""
        return self.measure(lambda summary: estimate(_strongest(summary, observer), key))

    def strongest_attack(self, key: str = "auc") -> Estimate | None:
        """The same for the observer with the highest AUC."""
        tested = {observer: auc.value for observer in OBSERVERS if (auc := self.attack(observer))}
        return self.attack(max(tested, key=tested.__getitem__), key) if tested else None

    def limit(self, key: str = "tpr_at_1pct_fpr") -> float:
        """The most that any attack can reach on any of its runs: 1 without a guarantee."""
        if self.refuted or None in self._bounds:
            return 1.0
        return float(max(bound[key] for bound in self._bounds if bound))

    def epsilon_cell(self) -> object:
        return REFUTED_EPSILON if self.refuted else self.epsilon

    def limit_cell(self, key: str = "tpr_at_1pct_fpr") -> object:
        return REFUTED_LIMIT if self.refuted else self.limit(key) if self.summaries else None

    def utility_cell(self, key: str) -> Estimate | Mark | None:
        return HIDDEN if self.is_hidden else self.utility(key)

    def attack_cell(self, found: object, attack: str | None = None) -> object:
        """`found`, or the reason for its absence if that attack's figures, or any's, are hidden."""
        names = {name for summary in self.summaries for name in hidden_in(summary).attacks}
        return HIDDEN if found is None and (attack in names if attack else names) else found

    @property
    def is_hidden(self) -> bool:
        """Whether any seed's scores are. A mean of the others would be biased."""
        return any(hidden_in(summary).total for summary in self.summaries)

    @cached_property
    def _bounds(self) -> list[Json | None]:
        return [proven_bound(job.run, job.summary) for job in self.jobs if job.run and job.summary]


def points_of(sweep: Sweep) -> list[Point]:
    """Seeds may differ in what was measured on them. One seed measured twice makes two points."""
    groups: dict[tuple[str, ...], list[Job]] = {}
    for training, jobs in _grouped(sweep.jobs, _decides_training).items():
        seeds = {tuple(word for word in job.overrides if _key(word) == "seed") for job in jobs}
        apart = _grouped(jobs, lambda key: key != "seed")
        groups |= {training: jobs} if len(seeds) == len(jobs) else apart
    shared = set.intersection(*map(set, groups)) if groups else set()
    refuted = {sweep.jobs[number].folder for number in refuted_jobs(sweep)}
    return [
        Point(
            tuple(word for word in words if word not in shared),
            tuple(jobs),
            any(job.folder in refuted for job in jobs),
        )
        for words, jobs in groups.items()
    ]


def _decides_training(key: str) -> bool:
    return key.partition(".")[0] in TRAINING_SECTIONS


def _grouped(
    jobs: Sequence[Job], counts: Callable[[str], bool]
) -> dict[tuple[str, ...], list[Job]]:
    groups: dict[frozenset[str], tuple[tuple[str, ...], list[Job]]] = {}
    for job in jobs:
        words = tuple(word for word in job.overrides if counts(_key(word)))
        groups.setdefault(frozenset(words), (words, []))[1].append(job)
    return dict(groups.values())


def describe_intervals(points: Sequence[Point]) -> str:
    seeds = {len(point.summaries) for point in points}
    if max(seeds) < 2:
        return "Intervals are at 95%, over the records of one run."
    text = "Scores are means over seeds, with "
    if max(seeds) == 2:
        return f"{text}the range of the two."
    text += f"95% intervals{'; of two seeds, the range' if 2 in seeds else ''}."
    attacks = [{tuple(each["attacks"]) for each in point.summaries} for point in points]
    if any(len(each) > 1 for each in attacks):
        text += " An attack that ran on one seed alone has that run's interval."
    return text


def over_seeds(found: Sequence[Estimate]) -> Estimate | None:
    """The mean with Student's 95% interval. A single run keeps the interval that it has.

    Two seeds give their range: Student's interval would be 13 times as long, and fill the scale.
    """
    if len(found) < 2:
        return found[0] if found else None
    values = [each.value for each in found]
    if len(values) == 2:
        return Estimate(statistics.fmean(values), min(values), max(values))
    mean, error = statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
    reach = float(stdtrit(len(values) - 1, 0.975)) * error
    floor = 0.0 if min(values) >= 0 else -1.0  # shares, or differences of shares
    return Estimate(mean, max(mean - reach, floor), min(mean + reach, 1.0))


def _strongest(summary: Json, observer: str) -> Json:
    return dict(strongest(summary["attacks"]).get(observer, {}).get("result", {}))


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+")


def _short(words: Sequence[str]) -> str:
    """A choice speaks for itself, and a key needs no section unless two share a name."""
    leaves = [_key(word).rpartition(".")[2] for word in words]
    parts = []
    for word, leaf in zip(words, leaves, strict=True):
        key, value = _key(word), word.partition("=")[2]
        if word == "aggregation=plain" and len(words) > 1:
            continue
        if key in ("dataset", "mechanism", "aggregation"):
            parts.append("no noise" if value == "none" else value)
        else:
            name = leaf.removesuffix("_multiplier") if leaves.count(leaf) == 1 else key
            parts.append(f"{name}={value}")
    return " ".join(map(isolated, parts))
