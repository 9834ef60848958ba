"""`fedpriv run`, `resume`, `attack` and `report`: the commands that present a run's results."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fedpriv.cli.arguments import parser
from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError

if TYPE_CHECKING:
    from fedpriv.core.settings.run import Settings
    from fedpriv.runs.results import Summary
    from fedpriv.store.run import SavedRun

_EXAMPLES = """
  fedpriv run mechanism.epsilon=1 out=runs/first
  fedpriv run mechanism=distributed model=auto mechanism.epsilon=0.5
  fedpriv run dataset=wages mechanism=gaussian mechanism.noise_multiplier=4
  fedpriv run dataset=table dataset.path=staff.csv dataset.target=quit dataset.region=region
  fedpriv run trainer=fused 'attacks=[lira,update_regression]' 'model.hidden=[100,100]'
  fedpriv run -m mechanism.noise_multiplier=2,4,6,8,10
  fedpriv run experiment=noise_sweep hydra/launcher=joblib hydra.launcher.n_jobs=2
  fedpriv run --config-dir conf --config-name study 'out=runs/eps${mechanism.epsilon}'

choices:
  dataset      opinion, wages, adult, table
  model        dense, additive, wide_deep, auto, module
  mechanism    dp_sgd, distributed, gaussian, sparse, none
  aggregation  plain, secure, pinned, ckks
  trainer      opacus, fused
  engine       local, ray
  experiment   noise_sweep, frontier, reconstruction, paper, offices, regions
  attacks      loss, gap, shadow, lira, rmia, update_cosine, update_regression, canary,
               inversion, attribute, trap_membership, trap_reconstruction, inconsistency
"""
_ATTACK_EXAMPLES = """
  fedpriv attack runs/first
  fedpriv attack runs/first 'attacks=[rmia,update_cosine,canary]'
  fedpriv attack pay                                      a study: membership, rebuilding, audit
  fedpriv attack pay 'attacks=[rebuilding]' hide_below=10   beside hiding cells under 10 rows
"""
_REPORT_EXAMPLES = """
  fedpriv report runs/first
  fedpriv report runs/first --details                and print its main tables
  fedpriv report runs/first report.show_rows=true    with real rows beside the rebuilt ones
"""


def run_parser(command: str, about: str, examples: str) -> argparse.ArgumentParser:
    """Return the parser of a command that ends by presenting a run."""
    arguments = parser(command, about, examples)
    purpose = "also print the tables and notes that the report has"
    arguments.add_argument("--details", action="store_true", help=purpose)
    return arguments


def main(argv: list[str]) -> None:
    arguments = run_parser("run", "Train, save the rounds, attack them and report.", _EXAMPLES)
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments.add_argument("-m", "--multirun", action="store_true", help="sweep over KEY=a,b,c")
    arguments.add_argument("-c", "--cfg", choices=["job"], help="print the settings and stop")
    arguments.add_argument(
        "-cd", "--config-dir", type=Path, metavar="FOLDER", help="your own Hydra config files"
    )
    arguments.add_argument("-cn", "--config-name", metavar="NAME", help="the file to start from")
    given = arguments.parse_intermixed_args(argv)
    from fedpriv.cli import config, sweep

    with config.hydra_session(given.config_dir, given.config_name):
        if not given.cfg and (given.multirun or sweep.is_implied(given.settings)):
            return sweep.start_sweep(given.settings, argv, given.details)
        settings = config.to_settings(config.normalised(given.settings))
    if given.cfg:
        import yaml

        return print(yaml.safe_dump(settings.to_dict(), sort_keys=False))
    from fedpriv.runs.create import create_run

    run = create_run(settings)
    from fedpriv.runs.lifecycle import complete

    return carry_out(run, complete, details=given.details)


def resume(argv: list[str]) -> None:
    about = "Continue an interrupted run or sweep from its last finished round."
    arguments = run_parser("resume", about, "  fedpriv resume runs/first")
    arguments.add_argument("run", type=Path, metavar="RUN")
    given = arguments.parse_args(argv)
    folder = given.run
    from fedpriv.store.run import SWEEP, SavedRun

    if (folder / SWEEP).exists():
        from fedpriv.cli.sweep import resume_sweep
        from fedpriv.models.module.sources import stored_settings

        with stored_settings():
            return resume_sweep(folder, given.details)
    run = SavedRun.open(folder)
    from fedpriv.runs.lifecycle import complete
    from fedpriv.runs.sweeps.sweep import clear_failure

    def complete_job(run: SavedRun) -> "Summary":
        summary = complete(run)
        clear_failure(folder)
        return summary

    return carry_out(run, complete_job, details=given.details)


def attack(argv: list[str]) -> None:
    about = (
        "Attack a saved run without retraining it, or all that a study has answered. That spends "
        "nothing. Other attacks' results are kept."
    )
    arguments = run_parser("attack", about, _ATTACK_EXAMPLES)
    arguments.add_argument("run", type=Path, metavar="RUN_OR_STUDY")
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    given = arguments.parse_intermixed_args(argv)
    from fedpriv.cli import study_attack

    if study_attack.is_study(given.run):
        return study_attack.attack(given.run, given.settings, given.details)
    from fedpriv.cli.config import changed
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    from fedpriv.runs import lifecycle

    settings = changed(lifecycle.attack_defaults(run), given.settings)
    return carry_out(run, lambda run: lifecycle.attack(run, settings), settings, given.details)


def carry_out(
    run: "SavedRun",
    work: Callable[["SavedRun"], "Summary"],
    settings: "Settings | None" = None,
    details: bool = False,
) -> None:
    """Do `work`, which returns the run's summary, then write the report and print the results."""
    from fedpriv.report.present import present_run, reported_on_failure

    with reported_on_failure(run):
        summary = work(run)
    present_run(run, summary, settings, details)


def finish(run: "SavedRun") -> None:
    """Score, attack and present a run that was trained elsewhere."""
    from fedpriv.runs import lifecycle

    carry_out(run, lifecycle.finish)


def report(argv: list[str]) -> None:
    about = (
        "Write DIR/report.html for a run or a sweep, with its tables as CSV in DIR/tables "
        "and its figures as SVG, PNG and PDF in DIR/figures."
    )
    arguments = run_parser("report", about, _REPORT_EXAMPLES)
    arguments.add_argument("folder", type=Path, metavar="DIR")
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    given = arguments.parse_intermixed_args(argv)
    for word in given.settings:
        if not word.startswith("report."):
            raise FedprivError(
                f"A report cannot change {word.partition('=')[0]}.",
                "It takes report.show_rows alone. `fedpriv attack` runs further attacks.",
            )
    is_sweep = (given.folder / "sweep.json").exists()
    page = (_report_sweep if is_sweep else _report_run)(given.folder, given.settings, given.details)
    say(f"Report: {page}")


def _report_run(folder: Path, words: list[str], details: bool) -> Path:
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


def _report_sweep(folder: Path, words: list[str], details: bool) -> Path:
    if words:
        raise FedprivError("A sweep's report shows no rows.", "Name one job's folder instead.")
    from fedpriv.report.present import write_sweep_page
    from fedpriv.runs.sweeps.sweep import Sweep

    sweep = Sweep.open(folder)
    if details:
        from fedpriv.report.terminal import print_sweep

        print_sweep(sweep, details)
    return write_sweep_page(sweep)
