"""`fedpriv synthesize`: rows that look like a study's, and belong to nobody."""

import argparse
from pathlib import Path
from typing import Any

from fedpriv.cli.arguments import number, parser
from fedpriv.cli.deploy import orderly_stop
from fedpriv.core.console import say

_DESCRIPTION = """Ask a study for synthetic rows, and a page on their quality.

Without --epsilon it draws more rows from the last answer, which costs nothing."""
_EXAMPLES = """
  fedpriv synthesize pay rows.csv --epsilon 1
  fedpriv synthesize pay rows.sav --epsilon 1 --columns gender grade salary --target salary
  fedpriv synthesize pay rows.csv --epsilon 1 --keep gender grade office --tolerance 0.01
  fedpriv synthesize pay rows.csv --epsilon 1 --never 'age<25' grade=director
  fedpriv synthesize pay more.parquet --rows 1000000 --seed 2
"""


def main(argv: list[str]) -> None:
    given = _arguments().parse_args(argv)
    from fedpriv.jobs.synthesis.question import synthesis_question
    from fedpriv.report.study.account import budget_sentence
    from fedpriv.report.synthesis import output, quality
    from fedpriv.study import creation
    from fedpriv.study.synthesis.frame import Draw

    study = creation.open_study(given.folder)
    question = synthesis_question(
        study.schema,
        study.declared.region_column,
        given.columns,
        target=given.target,
        keep=given.keep,
        never=given.never,
        tolerance=_number("tolerance", given.tolerance),
        weighted=not given.unweighted,
    )
    draw = Draw(_number("rows", given.rows), _number("seed", given.seed))
    epsilon = _number("epsilon", given.epsilon)
    with orderly_stop():
        rows = output.synthesize(study, question, epsilon, draw, given.out, given.compare)
    say(f"Wrote {len(rows.frame):,} synthetic rows to {given.out}.")
    say(quality.headline(rows.question, rows.quality))
    if verdict := quality.criterion(rows.question, rows.quality):
        say(verdict)
    say(f"What they can and cannot be used for: {output.page_beside(given.out)}")
    say(budget_sentence(study.account(), like_the_last=True))


def _arguments() -> argparse.ArgumentParser:
    arguments = parser("synthesize", _DESCRIPTION, _EXAMPLES)
    arguments.add_argument("folder", type=Path, metavar="STUDY")
    formats = "a new .csv, .parquet, .xlsx, .sav or .dta file"
    arguments.add_argument("out", type=Path, metavar="FILE", help=formats)
    ask = arguments.add_argument_group("the question").add_argument
    ask("--epsilon", metavar="E", help="what it may cost")
    ask("--columns", nargs="+", metavar="COLUMN", help="the rows' columns (default: all)")
    ask("--target", metavar="COLUMN", help="the column that models of the rows will predict")
    lists: dict[str, Any] = {"nargs": "+", "action": "append", "default": []}
    ask("--keep", metavar="COLUMN", help="a table of up to three that matters most", **lists)
    ask("--never", metavar="CONDITION", help="conditions that no row may meet together", **lists)
    ask("--tolerance", metavar="X", help="the most that a count may be off, over all rows")
    ask("--unweighted", action="store_true", help="ignore the survey weights")
    free = arguments.add_argument_group("free of cost").add_argument
    free("--rows", metavar="N", help="how many to draw (default: about as many as are real)")
    free("--seed", metavar="N", default="0", help="another seed draws other rows")
    free("--compare", action="store_true", help="write an internal page with the real rows too")
    return arguments


def _number(option: str, text: str | None) -> Any:
    if text is None:
        return None
    value = number(option, text)
    return int(value) if value.is_integer() and option in ("rows", "seed") else value
