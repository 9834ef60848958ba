"""`fedpriv attack`."""

from pathlib import Path

from fedpriv.cli.arguments import parser

_EXAMPLES = """
  fedpriv attack runs/first
  fedpriv attack runs/first 'attacks=[rmia,update_cosine,canary]'
"""


def main(argv: list[str]) -> None:
    about = "Attack a saved run without retraining it. Other attacks' results are kept."
    arguments = parser("attack", about, _EXAMPLES)
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    given = arguments.parse_args(argv)
    from fedpriv.cli.config import changed
    from fedpriv.core.stored.run import SavedRun

    run = SavedRun.open(given.run)
    from fedpriv.report.present import present_run, reported_on_failure
    from fedpriv.runs.lifecycle import attack, attack_defaults

    settings = changed(attack_defaults(run), given.settings)
    with reported_on_failure(run):
        summary = attack(run, settings)
    present_run(run, summary, settings)
