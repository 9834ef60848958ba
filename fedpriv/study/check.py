"""A study's check of its regions' data."""

import math
from collections.abc import Sequence

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.jobs.check.job import Check
from fedpriv.jobs.check.question import Checked, CheckQuestion, check_question
from fedpriv.jobs.respondents import Respondents
from fedpriv.study import questions
from fedpriv.study.folder import StudyFolder

# By default it takes a tenth of the budget. Of a small one it takes up to a quarter, to come near
# the ε at which swapped labels show in a region of 1,500 rows.
_USUAL_PART, _LARGEST_PART, _USEFUL_EPSILON = 0.1, 0.25, 0.5

CHECK = questions.Kind[CheckQuestion, Checked](
    name="check",
    file="check.json",
    job=Check,
    read_question=CheckQuestion.from_dict,
    read_answer=Checked.from_dict,
    write_answer=Checked.to_dict,
)


def ask_check(
    study: StudyFolder, columns: str | Sequence[str], epsilon: float | None, again: bool = False
) -> Checked:
    """Return the latest check of these columns, or with `again` a new one."""
    question = check_question(study.schema, [columns] if isinstance(columns, str) else columns)
    if not (study.kit or study.declared.region_column):
        raise FedprivError(
            f"The study {study.path} has no regions to compare.", "Create one with --region."
        )
    account = study.account()
    paid = {entry.key for entry in account.entries if entry.kind == CHECK.name and entry.mu}
    earlier = 0
    while files.digest(question.replace(number=earlier + 1).to_dict()) in paid:
        earlier += 1
    is_new = again or not earlier
    question = question.replace(number=earlier + is_new)
    if epsilon is None and is_new:
        usual, largest = (
            account.budget.epsilon_of(math.sqrt(part) * account.budget.mu)
            for part in (_USUAL_PART, _LARGEST_PART)
        )
        epsilon = min(max(usual, _USEFUL_EPSILON), largest)
    found = questions.ask(study, CHECK, question, epsilon, _require_regions)
    if len(found.rows) < 2:
        raise FedprivError(
            "At this ε, fewer than two regions are large enough to be named and compared.",
            "Give a larger ε, or list the regions in the schema.",
        )
    return found


def _require_regions(respondents: Respondents, mu: float) -> None:
    if len(respondents.shown) < 2 and not respondents.has_others:
        raise FedprivError("A check compares regions, and there is only one.", "Ask for tables.")
