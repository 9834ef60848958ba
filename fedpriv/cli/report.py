"""`fedpriv report`."""

from pathlib import Path

from fedpriv.cli.arguments import add_details, parser
from fedpriv.core.errors import FedprivError

_EXAMPLES = """
  fedpriv report runs/first
  fedpriv report runs/first --details                and print its main tables
  fedpriv report runs/first report.show_rows=true    with real rows beside the rebuilt ones
"""


def main(argv: list[str]) -> None:
    about = (
        "Write DIR/report.html for a run or a sweep, with its tables as CSV in DIR/tables "
        "and its figures as SVG, PNG and PDF in DIR/figures."
    )
    arguments = parser("report", about, _EXAMPLES)
    arguments.add_argument("folder", type=Path, metavar="DIR")
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    add_details(arguments)
    given = arguments.parse_intermixed_args(argv)
    for word in given.settings:
        if not word.startswith("report."):
            raise FedprivError(
                f"A report cannot change {word.partition('=')[0]}.",
                "It takes report.show_rows alone. `fedpriv attack` runs further attacks.",
            )
    is_sweep = (given.folder / "sweep.json").exists()
    page = (_of_sweep if is_sweep else _of_run)(given.folder, given.settings, given.details)
    from fedpriv.core.console import say

    say(f"Report: {page}")


def _of_run(folder: Path, words: list[str], details: bool) -> Path:
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(folder)
    run.require_finished()
    if not (folder / "summary.json").exists():
        raise FedprivError(f"{folder} has no summary.json.", "`fedpriv resume` writes it.")
    # Rows are shown only when this very command asks: the page may be about to be shared.
    settings = run.settings.replace(report={})
    if words:
        from fedpriv.cli.config import changed

        settings = changed(settings, words)
    from fedpriv.report.present import write_run_page
    from fedpriv.runs.summary import read_summary
    from fedpriv.runs.sweeps.sweep import is_refuted_in_sweep

    summary, refuted = read_summary(run), is_refuted_in_sweep(run)
    if details:
        from fedpriv.report.terminal import print_run

        print_run(run, summary, refuted, details)
    return write_run_page(run, summary, settings.report.show_rows, refuted_in_sweep=refuted)


def _of_sweep(folder: Path, words: list[str], details: bool) -> Path:
    if words:
        raise FedprivError("A sweep's report shows no rows.", "Name one job's folder instead.")
    from fedpriv.report.present import write_sweep_page
    from fedpriv.runs.sweeps.sweep import Sweep

    sweep = Sweep.open(folder)
    if details:
        from fedpriv.report.terminal import print_sweep

        print_sweep(sweep, details)
    return write_sweep_page(sweep)
