"""How a study asks any question that is made of Gaussian sums.

An answer that is stored costs nothing, and one that was interrupted is finished. Any other is paid
for, and put to the study's one machine or to its nodes.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Generic, Protocol, TypeVar, cast

from pydantic import TypeAdapter

from fedpriv.app import engines
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.progress import notify
from fedpriv.core.rows import Columns
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.columns import columns_of
from fedpriv.datasets.encoding import OTHER
from fedpriv.datasets.records import Records
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.sizes import has_private_names, places
from fedpriv.jobs.job import Job
from fedpriv.jobs.respondents import Respondents
from fedpriv.store.run import Manifest, SavedRun
from fedpriv.store.study_ledger import Account, Entry, EntryKind, StudyLedger
from fedpriv.study import regions, rows
from fedpriv.study.folder import StudyFolder

QUESTION = "question.json"
_CURATOR = "All regions"  # the one respondent of a study on one machine


class Question(Protocol):
    """What a user asks, written so that equal questions are equal."""

    @property
    def words(self) -> str: ...

    @property
    def by_region(self) -> bool:
        """Whether it needs the regions' public names."""

    def to_dict(self) -> Json: ...


Asked = TypeVar("Asked", bound=Question)
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Kind(Generic[Asked, Answer]):
    """A kind of question: its job, and how it is stored."""

    name: EntryKind
    file: str  # in the question's folder, for the answer
    # Returns the job, whose result is the answer and whose rounds cost the given μ at most. It
    # refuses a question that is too large.
    job: Callable[[Asked, Schema, Respondents, float], Job]
    read_question: Callable[[Json], Asked]
    read_answer: Callable[[Json], Answer]
    write_answer: Callable[[Answer], Json]

    def question(self, run: SavedRun) -> Asked:
        return self.read_question(run.read_json(QUESTION)["question"])

    def answer(self, run: SavedRun) -> Answer | None:
        """Return the stored answer, unless the question was not finished."""
        is_finished = (run.path / self.file).exists()
        return self.read_answer(run.read_json(self.file)) if is_finished else None


def ask(
    study: StudyFolder,
    kind: Kind[Asked, Answer],
    question: Asked,
    epsilon: float | Callable[[Account], float | None] | None,
    check: Callable[[Respondents, float], None] = lambda respondents, mu: None,
) -> Answer:
    """Return the answer. One that is stored, and at least as precise, costs nothing.

    Args:
        study: Whose budget pays.
        kind: The kind of `question`.
        question: What to ask.
        epsilon: What it may cost, or a function that gives its μ. None asks for a stored answer.
        check: May refuse a new question, given who will probably answer and its job's μ.
    """
    with study.asking() as account:
        if callable(epsilon):
            mu = epsilon(account)
        else:
            mu = None if epsilon is None else account.budget.mu_of(epsilon)
        key = files.digest(question.to_dict())
        if run := study.earlier(account, key, mu or 0.0):
            if (found := kind.answer(run)) is not None:
                notify("This was asked before, so the stored answer costs nothing.")
                return found
            return _resume(study, kind, run)
        if mu is None:
            raise no_epsilon(account)
        account.require(mu)
        planned, probably = mu_for_job(study, account, question, mu), expected(study)
        kind.job(question, study.schema, probably, planned)  # refuses one that is too large
        check(probably, planned)
        entry = Entry(kind=kind.name, words=question.words, key=key, asked=mu, planned=planned)
        if study.kit:
            return _on_nodes(study, kind, question, entry)
        records, respondents = rows.load(study), Respondents((_CURATOR,), None, ())
        if question.by_region:
            for_names = _mu_for_names(study, account, question, mu)
            respondents = _by_region(study, records, account, for_names)
        settings = with_values({}, {"randomness": "secure"})
        run, job = _begin(study, kind, question, entry, respondents, settings, {_CURATOR: 1})
        engines.complete_here(run, job, columns_by_region(records, respondents))
        return _keep(kind, run, job)


def expected(study: StudyFolder) -> Respondents:
    """Return who will probably answer. Finding that out spends nothing."""
    if study.kit:
        from fedpriv.study import nodes  # a study on one machine need not load the deployment

        names = tuple(study.kit.admitted())
        return Respondents(names, nodes.usual_colluders(len(names)), names)
    known, declared = regions.known(study), regions.declared_names(study.schema)
    shown = declared or (tuple(known.sizes.named) if known else ())
    return Respondents((_CURATOR,), None, shown, not declared)


def public_rows(study: StudyFolder) -> float | None:
    """Return the number of rows of a study on one machine, if it was declared or released."""
    if study.kit:
        return None
    known, sizes = regions.known(study), study.schema.sizes
    total = sum(sizes.values()) if isinstance(sizes, dict) else sizes
    return total or (known.sizes.total if known else None)


def needs_names(study: StudyFolder, question: Question) -> bool:
    return question.by_region and not study.kit and not regions.declared_names(study.schema)


def mu_for_job(study: StudyFolder, account: Account, question: Question, mu: float) -> float:
    """Return what is left of a question's μ once the regions' names are paid for."""
    return math.sqrt(mu**2 - _mu_for_names(study, account, question, mu) ** 2)


def columns_by_region(records: Records, respondents: Respondents) -> Columns:
    """Return all records, each in its region as a question names that."""
    if not (respondents.shown and records.names):
        return columns_of(records, slice(None), (OTHER,), records.region * 0)
    region = places(records, dict.fromkeys(respondents.shown))
    region[region < 0] = len(respondents.shown)
    return columns_of(records, slice(None), (*respondents.shown, OTHER), region)


def stored_plan(run: SavedRun) -> tuple[Respondents, float]:
    """Return whom a question's job has asked, and its μ."""
    stored = run.read_json(QUESTION)
    return TypeAdapter(Respondents).validate_python(stored["respondents"]), stored["mu"]


def no_epsilon(account: Account) -> FedprivError:
    return FedprivError(
        "A new question needs an ε.",
        f"Give one. What is left of the budget pays for one question of ε = {account.left:g}.",
    )


def _on_nodes(
    study: StudyFolder, kind: Kind[Asked, Answer], question: Asked, entry: Entry
) -> Answer:
    from fedpriv.study import nodes

    with nodes.connected(study) as federation:
        if (left := study.ledger.read().mu_left) and left < entry.planned:
            entry = entry.replace(planned=left)  # the regions' sizes have just taken the rest
        respondents = Respondents(federation.names, federation.colluders, federation.names)
        settings, sizes = federation.settings_for_sums(), federation.sizes
        run, job = _begin(
            study, kind, question, entry, respondents, settings, sizes, federation.require
        )
        federation.complete(run, job)
    return _keep(kind, run, job)


def _resume(study: StudyFolder, kind: Kind[Asked, Answer], run: SavedRun) -> Answer:
    """Finish a question that was interrupted. Regions repeat their answers for nothing."""
    respondents, mu = stored_plan(run)
    job = kind.job(kind.question(run), study.schema, respondents, mu)
    if study.kit:
        from fedpriv.study import nodes

        with nodes.connected(study) as federation:
            federation.complete(run, job)
    else:
        engines.complete_here(run, job, columns_by_region(rows.load(study), respondents))
    return _keep(kind, run, job)


def _begin(
    study: StudyFolder,
    kind: Kind[Asked, Answer],
    question: Asked,
    entry: Entry,
    respondents: Respondents,
    settings: Settings,
    sizes: dict[str, int],
    check: Callable[[Manifest, Job], None] = lambda manifest, job: None,
) -> tuple[SavedRun, Job]:
    job = kind.job(question, study.schema, respondents, entry.planned)
    manifest = Manifest(
        origin="deployment" if study.kit else "simulation",
        settings=settings,
        sizes=sizes,
        table_schema=study.schema,
        fingerprint="",
        rows=sum(sizes.values()),
        test_rows={},
    )
    check(manifest, job)
    asked = {
        "question": question.to_dict(),
        "respondents": asdict(respondents),
        "mu": entry.planned,
    }
    with SavedRun.create(study.begin(entry), manifest) as run:
        run.write_json(QUESTION, asked)
    return run, job


def _keep(kind: Kind[Asked, Answer], run: SavedRun, job: Job) -> Answer:
    run.mark_answered()
    if ledger := StudyLedger.above(run.path):
        ledger.refund(run.path, run.manifest.id, run.log().mu())
    found = cast("Answer", job.result())
    run.write_json(kind.file, kind.write_answer(found))
    return found


def _mu_for_names(study: StudyFolder, account: Account, question: Question, mu: float) -> float:
    return regions.price(study, account.budget, mu) if needs_names(study, question) else 0.0


def _by_region(study: StudyFolder, records: Records, account: Account, mu: float) -> Respondents:
    if not has_private_names(records):
        return Respondents((_CURATOR,), None, records.names)
    named = regions.learn(study, records, account.budget, mu).sizes.named
    return Respondents((_CURATOR,), None, tuple(named), has_others=True)
