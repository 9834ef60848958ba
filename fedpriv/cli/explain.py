"""`fedpriv explain`."""

import json
from pathlib import Path

from fedpriv.cli.arguments import parser
from fedpriv.core.console import say


def main(argv: list[str]) -> None:
    about = "Show which features drive a run's model, and how. It spends no budget."
    arguments = parser("explain", about, "  fedpriv explain runs/first")
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("--json", action="store_true", help="print every effect as JSON")
    given = arguments.parse_args(argv)
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    from fedpriv.runs.explain import explanation_of

    found = explanation_of(run)
    if given.json:
        return print(json.dumps(found.to_dict(), indent=2))
    from fedpriv.report import terminal
    from fedpriv.report.effects import section as effects
    from fedpriv.report.toolkit import page, style
    from fedpriv.runs.marks import marks

    terminal.print_table(effects.importance_table(found))
    say(f"\n{effects.introduction(found)}")
    covered = "The run's ε covers all of this, so it may be published with the model."
    say(" ".join(marks(run).values()) or covered)
    say(f"\nTable: {page.write_table(run.path, effects.effects_table(found))}")
    with style.styled():
        page.write_chart(run.path, effects.overview(found), ("png",))
    return say(f"Figure: {run.path / 'figures' / 'effects.png'}")
