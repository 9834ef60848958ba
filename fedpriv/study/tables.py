"""A study's questions for tables, asked for an ε or for a margin."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fedpriv.core.errors import FedprivError
from fedpriv.jobs.tables.figures import Figures
from fedpriv.jobs.tables.job import Tables
from fedpriv.jobs.tables.margins import Margin, margins, mu_for_margin
from fedpriv.jobs.tables.question import TableQuestion
from fedpriv.store.study_ledger import Account
from fedpriv.study import questions, regions
from fedpriv.study.folder import StudyFolder

TABLES = questions.Kind[TableQuestion, tuple[Figures, ...]](
    name="tables",
    file="tables.json",
    job=Tables,
    read_question=TableQuestion.from_dict,
    read_answer=lambda stored: tuple(map(Figures.from_dict, stored["tables"])),
    write_answer=lambda found: {"tables": [each.to_dict() for each in found]},
)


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
    of_budget: float
    margins: list[Margin]
    affordable: bool


def preview(study: StudyFolder, question: TableQuestion, precision: Precision) -> Preview:
    account = study.account()
    mu = _mu(study, account, question, precision)
    if mu is None:
        raise questions.no_epsilon(account)
    for_cells = questions.mu_for_job(study, account, question, mu)
    total = questions.public_rows(study)
    found = margins(question, study.schema, questions.expected(study), for_cells, total)
    budget = account.budget
    return Preview(budget.epsilon_of(mu), (mu / budget.mu) ** 2, found, account.affords(mu))


def ask_tables(
    study: StudyFolder, question: TableQuestion, precision: Precision
) -> tuple[Figures, ...]:
    """Return the tables. An answer that is stored, and at least as precise, costs nothing."""
    return questions.ask(
        study, TABLES, question, lambda account: _mu(study, account, question, precision)
    )


def _mu(
    study: StudyFolder, account: Account, question: TableQuestion, precision: Precision
) -> float | None:
    """Return the question's whole μ, with what the regions' names may take of it."""
    if precision.margin is None:
        return None if precision.epsilon is None else account.budget.mu_of(precision.epsilon)
    respondents, total = questions.expected(study), questions.public_rows(study)
    for_cells = mu_for_margin(question, study.schema, respondents, precision.margin, total)
    if not questions.needs_names(study, question):
        return for_cells
    return math.hypot(for_cells, regions.price_on_top(study, account.budget, for_cells))
