"""`fedpriv check`: whether any region's data is off."""

from pathlib import Path

from fedpriv.cli.arguments import number, parser
from fedpriv.cli.deploy import orderly_stop
from fedpriv.core.console import say

_ABOUT = """Compare each region's data with the other regions', from noisy counts.

It names the region and the column if that is empty, has another unit or other codes, or has two
labels swapped. Regions that merely differ are described. It takes a tenth of the study's budget,
or up to a quarter of a small one."""
_EXAMPLES = """
  fedpriv check pay
  fedpriv check pay salary grade quit --epsilon 0.3
  fedpriv check kits/coordinator --again
"""


def main(argv: list[str]) -> None:
    arguments = parser("check", _ABOUT, _EXAMPLES)
    arguments.add_argument("folder", type=Path, metavar="STUDY")
    arguments.add_argument("columns", nargs="*", metavar="COLUMN", help="by default all")
    arguments.add_argument("--epsilon", metavar="E", help="what the question may cost")
    arguments.add_argument("--again", action="store_true", help="ask anew, once a file is mended")
    given = arguments.parse_intermixed_args(argv)
    from fedpriv.report.study import check
    from fedpriv.report.study.account import budget_sentence
    from fedpriv.study import creation
    from fedpriv.study.check import ask_check

    opened = creation.open_study(given.folder)
    epsilon = number("epsilon", given.epsilon) if given.epsilon else None
    with orderly_stop():
        found = ask_check(opened, given.columns, epsilon, given.again)
    check.print_check(found)
    if found.faults and opened.kit:
        say("Once a region has mended its file and restarted its node, check with --again.")
    say(budget_sentence(opened.account()))
