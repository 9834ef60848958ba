"""`fedpriv regress`: coefficients whose intervals allow for the sample and for the noise."""

import argparse
import sys
from pathlib import Path
from typing import Any

from fedpriv.cli.arguments import number, parser
from fedpriv.cli.deploy import orderly_stop
from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError

_DESCRIPTION = """Ask a study for a linear, logistic or Poisson regression, with 95% intervals.

Write the formula as in R or statsmodels, between quotes. The same question again costs nothing, and
neither does a test of its coefficients."""
_EXAMPLES = """
  fedpriv regress pay 'log(salary) ~ gender + years + I(years**2) + office' --epsilon 1
  fedpriv regress pay 'quit ~ gender * grade' --family binomial --epsilon 1 --preview
  fedpriv regress pay 'sick_days ~ age + offset(log(hours))' --family poisson --epsilon 1
  fedpriv regress pay 'log(salary) ~ grade' --test 'grade[T.senior] = grade[T.middle]'
"""


def main(argv: list[str]) -> None:
    given = _arguments().parse_intermixed_args(argv)
    if given.csv and given.test:
        raise FedprivError("--csv prints the coefficients alone.", "Use --test without it.")
    from fedpriv.jobs.regression import contrasts
    from fedpriv.jobs.regression.question import regression_question
    from fedpriv.report.regression import summary, table
    from fedpriv.report.study.account import budget_sentence
    from fedpriv.study import creation, regression

    study = creation.open_study(given.folder)
    question = regression_question(
        study.schema,
        " ".join(given.formula),
        study.declared.region_column,
        family=given.family,
        where=given.where,
        weighted=not given.unweighted,
    )
    epsilon = None if given.epsilon is None else number("epsilon", given.epsilon)
    if given.preview:
        return say(summary.preview(regression.preview(study, question, epsilon)))
    if given.test and (names := regression.term_names(study, question)):
        for each in given.test:  # a mistake in one is refused before anything is spent
            contrasts.constraints(names, each)
    with orderly_stop():
        fit = regression.ask_regression(study, question, epsilon)
    if given.csv:
        sys.stdout.write(table.coefficients(fit).as_csv())
        return None
    say(summary.summary(fit) + "\n")
    for each in given.test:
        tests = contrasts.contrasts(fit, each), contrasts.joint_test(fit, each)
        say(summary.tested(each, *tests) + "\n")
    return say(budget_sentence(study.account(), like_the_last=True))


def _arguments() -> argparse.ArgumentParser:
    arguments = parser("regress", _DESCRIPTION, _EXAMPLES)
    lists: dict[str, Any] = {"action": "append", "default": []}
    arguments.add_argument("folder", type=Path, metavar="STUDY")
    arguments.add_argument("formula", nargs="+", metavar="FORMULA", help="OUTCOME ~ TERMS")
    ask = arguments.add_argument_group("the question").add_argument
    ask("--epsilon", metavar="E", help="what it may cost")
    ask(
        "--family",
        metavar="NAME",
        help="gaussian, binomial or poisson (default: gaussian, or binomial for two labels)",
    )
    ask("--where", metavar="CONDITION", help="as grade=a,b or 'age>=30'", **lists)
    ask("--unweighted", action="store_true", help="ignore the survey weights")
    free = arguments.add_argument_group("free of cost").add_argument
    free(
        "--preview", action="store_true", help="show the terms, and how much the noise will matter"
    )
    free("--test", metavar="HYPOTHESIS", help="as 'age = 0, years = 0'", **lists)
    free("--csv", action="store_true", help="print the coefficients as CSV")
    return arguments
