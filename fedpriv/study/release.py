"""The facts of a study's release. Each is public, or covered by the study's one ε."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.runs.guarantees import has_exact_sizes
from fedpriv.runs.release.facts import BASELINES, Guaranteed, ReleaseFacts, facts_of
from fedpriv.runs.results import Ledgers, Privacy, stored_ledgers
from fedpriv.store.log import Log
from fedpriv.store.run import MANIFEST, SUMMARY, SavedRun, installed_versions
from fedpriv.store.study_ledger import Account, Entry, EntryKind
from fedpriv.study.folder import StudyFolder
from fedpriv.study.kinds import KINDS
from fedpriv.study.questions import public_rows
from fedpriv.study.tables import Table

# What became of a question. It is superseded if it was answered again, more precisely. The last
# three are for checks of the regions' data.
Outcome = Literal[
    "published",
    "superseded",
    "unfinished",
    "preliminary",
    "checked again",
    "to be mended",
    "inconclusive",
]


class Answered(NamedTuple):
    """A question of one of the `KINDS`, and its answer."""

    kind: EntryKind
    question: Any
    answer: Any


@dataclass(frozen=True)
class Question:
    number: int  # in the ledger
    words: str
    outcome: Outcome
    epsilon: float  # by itself
    fraction: float | None  # of the total's μ²; None for a draft whose ε is added on top
    tables: tuple[Table, ...] = ()
    model: ReleaseFacts | None = None  # it states the study's guarantee, and not the run's own
    other: Answered | None = None  # an answer that is neither tables nor a model


@dataclass(frozen=True)
class StudyFacts(Guaranteed):
    budget: float  # the ε that the study may reach
    last_asked: str  # the day
    rows: float | None  # their number, if it was declared or released
    questions: tuple[Question, ...]  # all that have cost something

    @property
    def tables(self) -> list[Table]:
        return [table for question in self.questions for table in question.tables]

    @property
    def models(self) -> list[ReleaseFacts]:
        return [question.model for question in self.questions if question.model]

    @property
    def others(self) -> list[Answered]:
        return [question.other for question in self.questions if question.other]


def study_facts(study: StudyFolder) -> StudyFacts:
    """Return every answer of a study, and the guarantee of all that it has asked."""
    with study.asking() as account:
        runs = _runs(study, account)
        answers = {n: found for n, run in runs.items() if (found := _answer(account, n, run))}
        account, logs = study.account(), {number: run.log() for number, run in runs.items()}
        ledgers = _latest_ledgers(runs.values())
    if not answers:
        raise FedprivError(
            f"The study {study.path} has no answer yet, so there is nothing to release.",
            "Ask it something, as with `fedpriv table`. To finish a question that was "
            "interrupted, ask it again.",
        )
    privacy, success = _total(account, logs, study.schema), _success(account)
    left_out = _superseded(account, answers) | _outdated_checks(answers, study.kit is not None)

    def question(number: int, entry: Entry) -> Question:
        epsilon = _settled(account.epsilon_alone(entry))
        on_top = entry.kind == "draft" and account.budget.epsilon_aside
        fraction = None if on_top else (entry.mu / account.mu) ** 2
        asked = Question(number, entry.words, "published", epsilon, fraction)
        if number not in answers:
            return replace(asked, outcome="unfinished" if entry.key else "preliminary")
        if number in left_out:
            return replace(asked, outcome=left_out[number])
        if isinstance(found := answers[number], ReleaseFacts):
            total = privacy.replace(mechanism=found.privacy.mechanism)
            return replace(asked, model=replace(found, privacy=total, success=success))
        if found.kind == "tables":
            return replace(asked, tables=tuple(Table(own, found.question) for own in found.answer))
        return replace(asked, other=found)

    paid = [(n, each) for n, each in enumerate(account.entries, 1) if each.mu or not each.key]
    trained = [run for run in runs.values() if run.manifest.recipe]
    return StudyFacts(
        schema=study.schema,
        deployed=study.kit is not None,
        versions=installed_versions(),
        regions=len({name for run in runs.values() for name in run.manifest.names}),
        sampled=False,
        exact_sizes=any(map(has_exact_sizes, trained)),
        public_codebook=study.declared.dataset.codebook == "public",
        privacy=privacy,
        success=success,
        ledgers=ledgers,
        budget=account.budget.epsilon,
        rows=public_rows(study),
        last_asked=max(entry.time for _, entry in paid)[:10],
        questions=tuple(question(number, entry) for number, entry in paid),
    )


def _runs(study: StudyFolder, account: Account) -> dict[int, SavedRun]:
    """Return the run of each question that has sent a query, by its number."""
    folders = {n: study.ledger.folder_of(n) for n, each in enumerate(account.entries, 1) if each.mu}
    return {n: SavedRun.open(each) for n, each in folders.items() if (each / MANIFEST).exists()}


def _answer(account: Account, number: int, run: SavedRun) -> Answered | ReleaseFacts | None:
    if kind := KINDS.get(account.entries[number - 1].kind):
        found = kind.answer(run)
        return None if found is None else Answered(kind.name, kind.question(run), found)
    return facts_of(run) if (run.path / SUMMARY).exists() else None


def _superseded(account: Account, numbers: Iterable[int]) -> dict[int, Outcome]:
    """Return the answers whose question was also answered more precisely."""
    by_precision = sorted(numbers, key=lambda number: account.entries[number - 1].asked)
    best = {account.entries[number - 1].key: number for number in by_precision}
    return {number: "superseded" for number in by_precision if number not in best.values()}


def _outdated_checks(
    answers: Mapping[int, Answered | ReleaseFacts], on_nodes: bool
) -> dict[int, Outcome]:
    """Return the checks that may not describe the regions' data as it is now.

    A node's file can be mended at any time, and nobody is told. So a check that accuses one is
    never published. The rows of a study on one machine do not change.
    """
    checks = {
        number: each
        for number, each in answers.items()
        if isinstance(each, Answered) and each.kind == "check"
    }
    found: dict[int, Outcome] = {}
    checked_later: set[str] = set()
    for number, (_, question, answer) in sorted(checks.items(), reverse=True):
        accused = {fault.column for fault in answer.faults}
        if len(answer.rows) < 2:
            found[number] = "inconclusive"
            continue
        if checked_later.issuperset(accused if on_nodes and accused else question.columns):
            found[number] = "checked again"
        elif on_nodes and accused:
            found[number] = "to be mended"
        checked_later.update(question.columns)
    return found


def _total(account: Account, logs: dict[int, Log], schema: Schema) -> Privacy:
    """Return the guarantee of all questions together. It trusts the most that any of them does."""
    asked = (each for log in logs.values() for each in log.requests)
    colluders = {query.terms.colluders for each in asked for query in each.queries.values()}
    rows, unit = schema.rows_per_person, "one record"
    if schema.person:
        unit = f"one person, up to {rows} records" if rows > 1 else "one person, with one record"
    return Privacy(
        mechanism="gaussian" if None in colluders else "distributed",
        delta=account.budget.delta,
        epsilon=_settled(account.spent),
        unit=unit,
        neighbours="added or removed",
        caveats={},
        regions={},
        colluders=account.colluders,
        epsilon_without_aggregation=account.spent_without_aggregation,
    )


def _success(account: Account) -> dict[float, float]:
    from dp_accounting import ComposedDpEvent, GaussianDpEvent

    from fedpriv.privacy.accounting import ApproximateDpEvent

    budget, events = account.budget, [GaussianDpEvent(1 / account.mu)]
    if budget.epsilon_aside or budget.delta_aside:
        events.append(ApproximateDpEvent(budget.epsilon_aside, budget.delta_aside))
    curve = Tradeoff.worst([ComposedDpEvent(tuple(events))], budget.delta)
    return dict(zip(BASELINES, curve.max_tpr(BASELINES).tolist(), strict=True))


def _latest_ledgers(runs: Iterable[SavedRun]) -> Ledgers | None:
    """Return the highest state that each region's ledger has reported. A ledger only grows."""
    states = [pair for run in runs if (own := stored_ledgers(run)) for pair in own.regions.items()]
    states.sort(key=lambda pair: math.inf if pair[1].epsilon is None else pair[1].epsilon)
    return Ledgers(regions=dict(states)) if states else None


def _settled(epsilon: float) -> float:
    """Drop the root finder's last digits, or an ε of 0.5 would be rounded up to 0.501."""
    return float(f"{epsilon:.8g}")
