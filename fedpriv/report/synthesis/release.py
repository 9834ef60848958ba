"""Synthetic rows in a study's release."""

from fedpriv.datasets.formats.writers import csv_bytes
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.synthesis.question import SynthesisQuestion
from fedpriv.jobs.synthesis.result import Synthesis
from fedpriv.report.study.parts import Part
from fedpriv.report.synthesis.quality import sections
from fedpriv.study.synthesis.frame import Draw, drawn

NOUN = "synthetic data set"
_MECHANISM = (
    "Synthetic rows are drawn from a model that is fitted to tables of counts with Gaussian noise, "
    "and to nothing else."
)


def part(question: SynthesisQuestion, synthesis: Synthesis, schema: Schema, number: int) -> Part:
    """Rows that are not shown to meet their tolerance are described, but not published."""
    rows, name = drawn(question, synthesis, schema, Draw()), f"synthetic-{number}"
    quality, path = rows.quality, f"synthetic/{name}.csv"
    accepted = quality.outcome in (None, "met")
    where = f"{len(rows.frame):,}, in {path}." if accepted else "They are not published."
    label = f"{NOUN.capitalize()} {number}: {question.words}"
    return Part(
        sections(rows, schema, name, label, where),
        _MECHANISM,
        question.columns,
        {path: csv_bytes(rows.sheet())} if accepted else {},
    )
