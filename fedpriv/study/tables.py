"""A study's questions for tables: from the store if they were asked before, and else paid for."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import NamedTuple

from pydantic import TypeAdapter

from fedpriv.app import engines
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.rows import Columns
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.columns import columns_of
from fedpriv.datasets.encoding import OTHER
from fedpriv.datasets.records import Records
from fedpriv.datasets.sizes import has_private_names, places
from fedpriv.jobs.tables.figures import Figures
from fedpriv.jobs.tables.job import Margin, Respondents, Tables, margins, mu_for_margin
from fedpriv.jobs.tables.question import TableQuestion
from fedpriv.store.run import Manifest, SavedRun
from fedpriv.store.study_ledger import Account, Entry
from fedpriv.study import regions, rows
from fedpriv.study.folder import StudyFolder

QUESTION, FIGURES = "question.json", "tables.json"
_CURATOR = "All regions"  # the one respondent of a study on one machine


class Table(NamedTuple):
    figures: Figures
    question: TableQuestion


@dataclass(frozen=True)
class Precision:
    """How exact an answer is to be: by its ε or by its widest margin. With neither, as stored."""

    epsilon: float | None = None
    margin: float | None = None

    def __post_init__(self) -> None:
        if self.epsilon is not None and self.margin is not None:
            raise FedprivError(
                "Both an ε and a margin are given.", "Give one: it decides the other."
            )
        margin = 1 if self.margin is None else self.margin
        if not (isinstance(margin, int | float) and 0 < margin < math.inf):
            raise FedprivError(f"The margin cannot be {margin!r}.", "Give a number above 0.")


@dataclass(frozen=True)
class Preview:
    """What a question would cost and give. Finding that out spends nothing."""

    epsilon: float
    margins: list[Margin]
    affordable: bool


def stored_tables(run: SavedRun) -> tuple[Figures, ...] | None:
    if not (run.path / FIGURES).exists():
        return None
    return tuple(map(Figures.from_dict, run.read_json(FIGURES)["tables"]))


def preview(study: StudyFolder, question: TableQuestion, precision: Precision) -> Preview:
    account, (respondents, total) = study.account(), _expected(study, question)
    mu = _mu(study, account, question, precision, respondents, total)
    if mu is None:
        raise _no_precision(account)
    found = margins(
        question, study.schema, respondents, _for_cells(study, account, question, mu), total
    )
    return Preview(account.budget.epsilon_of(mu), found, account.affords(mu))


def ask_tables(
    study: StudyFolder, question: TableQuestion, precision: Precision
) -> tuple[Figures, ...]:
    """Return the tables. An answer that is stored, and at least as precise, costs nothing."""
    with study.asking() as account:
        key, (expected, total) = files.digest(question.to_dict()), _expected(study, question)
        mu = _mu(study, account, question, precision, expected, total)
        if run := study.earlier(account, key, mu or 0.0):
            if found := stored_tables(run):
                notify("This was asked before, so the stored answer costs nothing.")
                return found
            return _resume(study, run)
        if mu is None:
            raise _no_precision(account)
        account.require(mu)
        for_cells = _for_cells(study, account, question, mu)
        Tables(question, study.schema, expected, for_cells)  # refuses one that is too large
        entry = Entry(kind="tables", words=question.words, key=key, asked=mu, planned=for_cells)
        if study.kit:
            return _on_nodes(study, question, entry)
        records = rows.load(study)
        respondents = Respondents((_CURATOR,), None, ())
        if question.by_region:
            respondents = _by_region(
                study, records, account, _for_names(study, account, question, mu)
            )
        settings = with_values({}, {"randomness": "secure"})
        run, job = _begin(study, question, entry, respondents, settings, {_CURATOR: 1})
        engines.complete_here(run, job, _columns(records, respondents))
        return _keep(run, job)


def _on_nodes(study: StudyFolder, question: TableQuestion, entry: Entry) -> tuple[Figures, ...]:
    from fedpriv.study import nodes  # a study on one machine need not load the deployment

    with nodes.connected(study) as federation:
        if (left := study.ledger.read().mu_left) and left < entry.planned:
            entry = entry.replace(planned=left)  # the regions' sizes have just taken the rest
        respondents = Respondents(federation.names, federation.colluders, federation.names)
        settings, sizes = federation.settings_for_sums(), federation.sizes
        run, job = _begin(study, question, entry, respondents, settings, sizes, federation.require)
        federation.complete(run, job)
    return _keep(run, job)


def _resume(study: StudyFolder, run: SavedRun) -> tuple[Figures, ...]:
    """Finish a question that was interrupted. Regions repeat their answers for nothing."""
    stored = run.read_json(QUESTION)
    question = TableQuestion.from_dict(stored["question"])
    respondents = TypeAdapter(Respondents).validate_python(stored["respondents"])
    job = Tables(question, study.schema, respondents, stored["mu"])
    if study.kit:
        from fedpriv.study import nodes

        with nodes.connected(study) as federation:
            federation.complete(run, job)
    else:
        engines.complete_here(run, job, _columns(rows.load(study), respondents))
    return _keep(run, job)


def _begin(
    study: StudyFolder,
    question: TableQuestion,
    entry: Entry,
    respondents: Respondents,
    settings: Settings,
    sizes: dict[str, int],
    check: Callable[[Manifest, Tables], None] = lambda manifest, job: None,
) -> tuple[SavedRun, Tables]:
    job = Tables(question, study.schema, respondents, entry.planned)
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


def _keep(run: SavedRun, job: Tables) -> tuple[Figures, ...]:
    run.mark_answered()
    found = job.result()
    run.write_json(FIGURES, {"tables": [each.to_dict() for each in found]})
    return found


def _mu(
    study: StudyFolder,
    account: Account,
    question: TableQuestion,
    precision: Precision,
    respondents: Respondents,
    total: float | None,
) -> float | None:
    """Return the question's whole μ, with what the regions' names may take of it."""
    if precision.margin is None:
        return None if precision.epsilon is None else account.budget.mu_of(precision.epsilon)
    for_cells = mu_for_margin(question, study.schema, respondents, precision.margin, total)
    if not _needs_names(study, question):
        return for_cells
    return math.hypot(for_cells, regions.price_on_top(study, account.budget, for_cells))


def _for_cells(study: StudyFolder, account: Account, question: TableQuestion, mu: float) -> float:
    """Return what is left of a question's μ once the regions' names are paid for."""
    return math.sqrt(mu**2 - _for_names(study, account, question, mu) ** 2)


def _for_names(study: StudyFolder, account: Account, question: TableQuestion, mu: float) -> float:
    return regions.price(study, account.budget, mu) if _needs_names(study, question) else 0.0


def _needs_names(study: StudyFolder, question: TableQuestion) -> bool:
    return question.by_region and not study.kit and not regions.declared_names(study.schema)


def _expected(study: StudyFolder, question: TableQuestion) -> tuple[Respondents, float | None]:
    """Return who will probably answer, and the public number of rows if there is one."""
    if study.kit:
        from fedpriv.study import nodes

        names = tuple(study.kit.admitted())
        return Respondents(names, nodes.usual_colluders(len(names)), names), None
    known, sizes = regions.known(study), study.schema.sizes
    shown = regions.declared_names(study.schema) or (tuple(known.sizes.named) if known else ())
    total = sum(sizes.values()) if isinstance(sizes, dict) else sizes
    respondents = Respondents((_CURATOR,), None, shown, not regions.declared_names(study.schema))
    return respondents, total or (known.sizes.total if known else None)


def _by_region(study: StudyFolder, records: Records, account: Account, mu: float) -> Respondents:
    if not has_private_names(records):
        return Respondents((_CURATOR,), None, records.names)
    named = regions.learn(study, records, account.budget, mu).sizes.named
    return Respondents((_CURATOR,), None, tuple(named), has_others=True)


def _columns(records: Records, respondents: Respondents) -> Columns:
    """Return all records, each in its region as the tables name that."""
    if not (respondents.shown and records.names):
        return columns_of(records, slice(None), (OTHER,), records.region * 0)
    region = places(records, dict.fromkeys(respondents.shown))
    region[region < 0] = len(respondents.shown)
    return columns_of(records, slice(None), (*respondents.shown, OTHER), region)


def _no_precision(account: Account) -> FedprivError:
    return FedprivError(
        "A new question needs an ε, or the margin that its figures may have.",
        f"Give one. What is left of the budget pays for one question of ε = {account.left:g}.",
    )
