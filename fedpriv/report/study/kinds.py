"""How each kind of answer that is neither tables nor a model is named and shown in a release."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from fedpriv.datasets.schema import Schema
from fedpriv.report.regression import release as regression
from fedpriv.report.study import check
from fedpriv.report.study.parts import Part
from fedpriv.report.synthesis import release as synthetic
from fedpriv.store.study_ledger import EntryKind
from fedpriv.study.release import StudyFacts


class Shown(NamedTuple):
    noun: str  # in lower case; its plural adds an s
    # Takes the question, its answer, the schema, and its number among those of its kind.
    part: Callable[[Any, Any, Schema, int], Part]


SHOWN: dict[EntryKind, Shown] = {
    "regression": Shown(regression.NOUN, regression.part),
    "synthesis": Shown(synthetic.NOUN, synthetic.part),
    "check": Shown("check", check.part),
}


def parts_of(facts: StudyFacts) -> list[Part]:
    """Return the parts in the order of their questions. Call this within `style.styled`."""
    counts, parts = Counter[EntryKind](), []
    for kind, question, answer in facts.others:
        counts[kind] += 1
        parts.append(SHOWN[kind].part(question, answer, facts.schema, counts[kind]))
    return parts
