"""Asking a study for a generator of synthetic rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.synthesis.job import Synthesize
from fedpriv.jobs.synthesis.measurements import Answer
from fedpriv.jobs.synthesis.question import SynthesisQuestion
from fedpriv.jobs.synthesis.result import Synthesis
from fedpriv.store.run import SavedRun
from fedpriv.study import questions
from fedpriv.study.folder import StudyFolder
from fedpriv.study.tables import TABLES

# A table's margin is at least so many standard deviations of a count that has all of its budget.
_LEAST_MARGIN = 1.5


SYNTHESIS = questions.Kind[SynthesisQuestion, Synthesis](
    name="synthesis",
    file="generator.json",
    job=Synthesize,
    read_question=SynthesisQuestion.from_dict,
    read_answer=Synthesis.from_dict,
    write_answer=Synthesis.to_dict,
)


def ask_generator(
    study: StudyFolder, question: SynthesisQuestion, epsilon: float | None
) -> Synthesis:
    """Return the generator. One that is stored, and at least as precise, costs nothing."""

    def job(asked: SynthesisQuestion, schema: Schema, whom: Respondents, mu: float) -> Synthesize:
        return Synthesize(asked, schema, whom, mu, _paid_tables(study))

    def check(respondents: Respondents, mu: float) -> None:
        noise = respondents.stddev(mu, study.schema.rows_per_person, len(respondents.asked))
        _require_checkable(question, noise, questions.public_rows(study))

    return questions.ask(study, replace(SYNTHESIS, job=job), question, epsilon, check)


def last_question(study: StudyFolder) -> SynthesisQuestion | None:
    """Return the latest question for synthetic rows that was answered."""
    return next(map(SYNTHESIS.question, reversed(_finished(study, SYNTHESIS))), None)


def _finished(study: StudyFolder, kind: questions.Kind[Any, Any]) -> list[SavedRun]:
    entries = enumerate(study.ledger.read().entries, 1)
    folders = [study.ledger.folder_of(number) for number, each in entries if each.kind == kind.name]
    return [SavedRun.open(folder) for folder in folders if (folder / kind.file).exists()]


def _paid_tables(study: StudyFolder) -> Iterator[Answer]:
    """Yield the noisy sums behind every finished table."""
    for run in _finished(study, TABLES):
        yield from map(Answer.of, run.saved_rounds(Synthesize.folder, run.log()))


def _require_checkable(question: SynthesisQuestion, noise: float, rows: float | None) -> None:
    if question.tolerance is None or not rows:
        return
    least = _LEAST_MARGIN * noise * math.sqrt(len(question.judged)) / rows
    if question.tolerance < least:
        raise FedprivError(
            f"At this ε, the noise alone is more than {least:.2g} of all rows, so no rows could be "
            f"shown to meet a tolerance of {question.tolerance:g}.",
            "Raise the tolerance or the ε, or keep fewer tables.",
        )
