"""What a study has drafted and asked, and what is left of its budget, in words."""

from typing import NamedTuple

from fedpriv.datasets.schema import Category, Schema
from fedpriv.jobs.tables.bands import shown, value_of
from fedpriv.report.toolkit import numbers
from fedpriv.store.study_ledger import Account

_MOST_COUNTED, _MOST_RANGES = 1000, 12


class QuestionRow(NamedTuple):
    number: int
    question: str
    epsilon: float  # by itself
    of_budget: float  # these fractions add up, where the questions' ε do not
    time: str


def question_rows(account: Account) -> list[QuestionRow]:
    """Return the questions that have cost something."""
    budget, rows = account.budget, []
    for number, entry in enumerate(account.entries, 1):
        if epsilon := account.epsilon_alone(entry):
            fraction = (entry.mu / budget.mu) ** 2
            rows.append(QuestionRow(number, entry.words, epsilon, fraction, entry.time))
    return rows


def ranges_sentence(schema: Schema) -> str:
    """Return the ranges of a drafted schema's numbers and dates, or "" if it has none."""
    ranges = [
        f"{each.name} {' to '.join(shown(each, value_of(each, x)) for x in (each.min, each.max))}"
        for each in schema.features
        if not isinstance(each, Category)
    ]
    if len(ranges) > _MOST_RANGES:
        ranges[_MOST_RANGES:] = [f"and {len(ranges) - _MOST_RANGES} more in study.json"]
    return f"The drafted ranges, which can be too wide: {'; '.join(ranges)}." if ranges else ""


def budget_sentence(account: Account, like_the_last: bool = False) -> str:
    """Return what is spent and left. As ε does not add up, what is left is no difference."""
    spent = (
        f"{numbers.percent((account.mu / account.budget.mu) ** 2)} of the budget is used. "
        f"The study has spent ε = {numbers.epsilon(account.spent)} of {account.budget.epsilon:g}."
    )
    if not account.left:
        return f"{spent} Its budget is used up."
    asked = [entry.asked for entry in account.entries if entry.key and entry.mu]
    one = f"one question of ε = {account.left:g}"
    if not (like_the_last and asked and (more := account.more_like(asked[-1]))):
        return f"{spent} What is left pays for {one}, or for several smaller ones."
    count = f"over {_MOST_COUNTED:,}" if more > _MOST_COUNTED else str(more)
    return f"{spent} What is left pays for {count} more like the last question, or for {one}."
