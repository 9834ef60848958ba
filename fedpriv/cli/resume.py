"""`fedpriv resume`."""

from pathlib import Path

from fedpriv.cli.arguments import parser


def main(argv: list[str]) -> None:
    about = "Continue an interrupted run or sweep from its last finished round."
    arguments = parser("resume", about, "  fedpriv resume runs/first")
    arguments.add_argument("run", type=Path, metavar="RUN")
    folder = arguments.parse_args(argv).run
    if (folder / "sweep.json").exists():
        from fedpriv.cli.sweep import resume_sweep

        resume_sweep(folder)
        return
    from fedpriv.core.stored.run import SavedRun

    run = SavedRun.open(folder)
    from fedpriv.report.present import present_run, reported_on_failure
    from fedpriv.runs.lifecycle import complete
    from fedpriv.runs.sweeps.sweep import clear_failure

    with reported_on_failure(run):
        summary = complete(run)
    clear_failure(folder)
    present_run(run, summary)
