"""The protection with the least utility loss within a budget, and the record of that choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fedpriv.attacks.membership.result import FALSE_POSITIVE_RATES, Membership, within_reach
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.metrics import MetricName
from fedpriv.core.settings.base import (
    HONEST_OBSERVERS,
    OBSERVERS,
    Frozen,
    Natural,
    Observer,
    ProperFraction,
    stored_when_set,
)
from fedpriv.privacy.leakage import least_leakage
from fedpriv.privacy.tolerance import Measure, Tolerance
from fedpriv.runs.sweeps.protections import Protection, protections
from fedpriv.runs.sweeps.sweep import Sweep

FORMAT = 2  # for a selection that has `covered`
FILE = "selection.json"

Grounds = Literal["proven", "assumed", "trivial", "measured", "not tested"]


class Question(Frozen):
    budget: Tolerance
    observer: Observer | None = None  # None: the budget must hold against every observer
    measured: bool = False  # accept a measurement where there is no proof
    delta: ProperFraction | None = None  # at which ε is stated; None is the sweep's smallest
    metric: MetricName | None = stored_when_set()  # None is the sweep's own

    @property
    def observers(self) -> tuple[Observer, ...]:
        return (self.observer,) if self.observer else OBSERVERS

    def describe(self) -> str:
        against = f"the {self.observer} observer" if self.observer else "every observer"
        at_delta = (
            f" (δ = {self.delta:g})" if self.delta and self.budget.epsilon is not None else ""
        )
        grounds = "proven or measured" if self.measured else "proven"
        return f"{self.budget.describe()}{at_delta}, against {against}, {grounds}"


class Selection(Frozen):
    """selection.json: the latest question put to a sweep, and its answer."""

    format: int = 1
    question: Question
    job: Natural | None  # None if nothing qualified
    run: str | None  # that job's id, so that the choice cannot pass to another run
    covered: bool = stored_when_set(False)  # whether the sweep's ε covers all that the choice read


@dataclass(frozen=True)
class Reading:
    value: float  # infinite for an ε that does not exist
    grounds: Grounds


@dataclass(frozen=True)
class Candidate:
    protection: Protection
    readings: dict[Measure, Reading]
    qualifies: bool


@dataclass(frozen=True)
class Decision:
    question: Question
    candidates: tuple[Candidate, ...]  # from the least utility loss to the most
    noisy: bool = False  # whether private jobs were ranked by their noisy scores

    @property
    def is_covered(self) -> bool:
        """Whether the choice read only what the jobs' ε covers. Attacks read the records."""
        within = (job for each in self.candidates if each.qualifies for job in each.protection.jobs)
        return self.noisy and not self.question.measured and all(job.is_private for job in within)

    @property
    def chosen(self) -> Candidate | None:
        return next((each for each in self.candidates if each.qualifies), None)

    @property
    def level_with(self) -> list[Candidate]:
        """The others within the budget whose accuracy the seeds cannot tell from the chosen's."""
        within = [each for each in self.candidates if each.qualifies]
        gaps = [(each, each.protection.loss_against(within[0].protection)) for each in within[1:]]
        return [each for each, gap in gaps if gap and gap.interval and gap.interval[0] <= 0]

    @property
    def selection(self) -> Selection:
        """The choice to store. It names the first seed: the best one's score would not repeat."""
        if self.chosen is None:
            return Selection(question=self.question, job=None, run=None)
        job, run = self.chosen.protection.jobs[0], self.chosen.protection.finished[0].run
        found = Selection(question=self.question, job=job.number, run=run.manifest.id)
        return found.replace(format=FORMAT, covered=True) if self.is_covered else found


def decide(sweep: Sweep, question: Question) -> Decision:
    _refuse_contradictions(question)
    sweep = sweep.for_choosing()
    found = protections(sweep.judged_by(question.metric) if question.metric else sweep)
    if question.metric not in (None, found[0].metric):
        raise FedprivError(
            f"--metric {question.metric} does not fit this sweep's target.",
            f"Use one like its own, {found[0].metric}.",
        )
    delta = question.delta or min(each.settings.mechanism.delta for each in found)
    question, limits = question.replace(delta=delta), question.budget.limits()
    candidates = []
    for protection in found:
        readings = {name: _reading(protection, question, name, delta) for name in limits}
        within = all(readings[name].value <= limit for name, limit in limits.items())
        candidates.append(Candidate(protection, readings, within and not protection.refuted))
    # A loss is measured against a run without noise, and so against exact scores.
    paired = all(each.loss for each in found) and not sweep.is_private

    def rank(candidate: Candidate) -> tuple[float, ...]:
        each = candidate.protection
        loss = each.loss.mean if paired and each.loss else -each.merit
        risks = (reading.value for reading in candidate.readings.values())
        return round(loss, 12), *risks, each.bytes_per_round

    return Decision(question, tuple(sorted(candidates, key=rank)), sweep.is_private)


def save_selection(sweep: Sweep, selection: Selection) -> None:
    files.write_json(sweep.path / FILE, selection.to_dict())


def read_selection(sweep: Sweep) -> Selection | None:
    """None if nobody has asked, or if the chosen run has since been replaced or refuted."""
    if not (path := sweep.path / FILE).exists():
        return None
    content = files.read_json(path)
    try:
        files.require_format(path, content, FORMAT)
        selection = Selection.from_dict(content)
    except FedprivError as error:
        raise FedprivError(f"{path} cannot be read.", "Run `fedpriv select` again.") from error
    runs = {job.number: job.run.manifest.id for job in sweep.jobs if job.run and not job.refuted}
    return selection if selection.job is None or runs.get(selection.job) == selection.run else None


def _reading(protection: Protection, question: Question, measure: Measure, delta: float) -> Reading:
    """Return the reading against whichever of the question's observers learns most."""
    readings = []
    # Unless it is named, a malicious server counts for the runs on which it was tried.
    counts_all = question.observer or protection.was_trapped
    for observer in question.observers if counts_all else HONEST_OBSERVERS:
        bound = protection.bound(observer, question.budget.fpr, delta)
        reading = Reading(bound.risk.of(measure), bound.basis)
        if question.measured and reading.value > question.budget.limits()[measure]:
            values = _measured(protection, observer, measure, question.budget.fpr)
            # What was not tested keeps its bound, and so never passes for safe.
            reading = Reading(
                max(values, default=reading.value), "measured" if values else "not tested"
            )
        readings.append(reading)
    return max(readings, key=lambda each: each.value)


def _measured(
    protection: Protection, observer: Observer, measure: Measure, fpr: float
) -> Sequence[float]:
    """Estimates and upper limits. A lower limit would let a thin measurement pass any budget."""
    attacks = protection.attacks(observer)
    if measure == "leakage":
        replayed = [each.estimate for each in protection.measured_leakage(observer)]
        # The attacks saw every round, so they may show more than a short replay did.
        shown = [least_leakage(each.result.advantage) for each in attacks if each.found]
        return [*replayed, *shown] if replayed else []
    if not any(each.passed_a_control for each in attacks):
        return []  # attacks that miss a known leak say nothing by finding none here
    if measure == "auc":
        return [each.auc_upper for each in attacks]
    rates = [
        result.tpr_at(fpr)
        for summary in protection.summaries
        if observer in summary.strongest
        for _, result in summary.findings()
        if isinstance(result, Membership) and result.observer in within_reach(observer)
    ]
    return [high for _, (_, high) in filter(None, rates)]


def _refuse_contradictions(question: Question) -> None:
    budget = question.budget
    if not budget.limits():
        raise FedprivError("There is no budget.", "Give --epsilon, --leakage, --tpr or --auc.")
    if question.measured and budget.epsilon is not None:
        raise FedprivError(
            "No measurement can show that ε is small, so --measured does not go with --epsilon.",
            "Leave --measured out, or state the budget as --leakage, --tpr or --auc.",
        )
    if question.measured and budget.tpr is not None and budget.fpr not in FALSE_POSITIVE_RATES:
        rates = " or ".join(f"{100 * rate:g}%" for rate in FALSE_POSITIVE_RATES)
        raise FedprivError(
            f"The attacks were not scored at {100 * budget.fpr:g}% false positives.",
            f"With --measured, use --fpr {rates}.",
        )
