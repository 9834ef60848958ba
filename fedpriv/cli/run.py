"""`fedpriv run`, `resume` and `attack`: the commands that work on a run, then present it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fedpriv.cli.arguments import add_details, parser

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
  experiment   noise_sweep, frontier, reconstruction, paper, offices
  attacks      loss, gap, shadow, lira, rmia, update_cosine, update_regression, canary,
               inversion, attribute, trap_membership, trap_reconstruction, inconsistency
"""
_ATTACK_EXAMPLES = """
  fedpriv attack runs/first
  fedpriv attack runs/first 'attacks=[rmia,update_cosine,canary]'
"""


def main(argv: list[str]) -> None:
    arguments = parser("run", "Train, save the rounds, attack them and report.", _EXAMPLES)
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments.add_argument("-m", "--multirun", action="store_true", help="sweep over KEY=a,b,c")
    arguments.add_argument("-c", "--cfg", choices=["job"], help="print the settings and stop")
    arguments.add_argument(
        "-cd", "--config-dir", type=Path, metavar="FOLDER", help="your own Hydra config files"
    )
    arguments.add_argument("-cn", "--config-name", metavar="NAME", help="the file to start from")
    add_details(arguments)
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
    arguments = parser("resume", about, "  fedpriv resume runs/first")
    arguments.add_argument("run", type=Path, metavar="RUN")
    add_details(arguments)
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
    about = "Attack a saved run without retraining it. Other attacks' results are kept."
    arguments = parser("attack", about, _ATTACK_EXAMPLES)
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    add_details(arguments)
    given = arguments.parse_intermixed_args(argv)
    from fedpriv.cli.config import changed
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    from fedpriv.runs import lifecycle

    settings = changed(lifecycle.attack_defaults(run), given.settings)
    carry_out(run, lambda run: lifecycle.attack(run, settings), settings, given.details)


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
