"""`fedpriv refine`: each region's own model."""

import shlex
from pathlib import Path

from fedpriv.cli.arguments import parser
from fedpriv.core.console import say

_ABOUT = """Give each region a model of its own. That spends no budget.

It refines a run's shared model on the region's own rows, without noise, and chooses among the
shared model, the refined one, and one fitted to those rows alone. No ε covers the result: it stays
in the region, and cannot be exported or released. `fedpriv predict` takes its file."""
_EXAMPLES = """
  fedpriv refine runs/first
  fedpriv refine pay/questions/2 --region North
  fedpriv refine copy-of-first --kit north
"""


def main(argv: list[str]) -> None:
    arguments = parser("refine", _ABOUT, _EXAMPLES)
    arguments.add_argument("run", type=Path, metavar="RUN", help="a run, or a study's model")
    arguments.add_argument("--region", metavar="NAME", help="only this one")
    arguments.add_argument("--kit", type=Path, help="on a real node: the region's kit")
    given = arguments.parse_args(argv)
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    from fedpriv.deploy.node.own_model import refine_here_or_on_node
    from fedpriv.report.run.own_models import held_out_table
    from fedpriv.report.terminal import print_table
    from fedpriv.runs.own_model import OwnModel

    if not (paths := list(refine_here_or_on_node(run, given.region, given.kit))):
        return
    print_table(held_out_table([OwnModel.read(path).about for path in paths]))
    wrote = f"a file for each region in {paths[0].parent}" if paths[1:] else paths[0]
    say(f"\nWrote {wrote}. That spent no budget.")
    say("An own model has no noise, so no ε covers it, or the scores above. Keep it in its region.")
    say(f"To use it: fedpriv predict {shlex.quote(str(paths[0]))} FILE")
