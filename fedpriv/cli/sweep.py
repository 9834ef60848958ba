"""Sweeps: expand the jobs, check them all, then hand them to Hydra's launcher."""

import shlex
import traceback
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.callbacks import Callbacks  # a launcher cannot be made without it
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from fedpriv.cli.config import compose, hydra_session, key_of, normalised, to_settings
from fedpriv.cli.sweep_jobs import expand
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.saved_run import MANIFEST, require_unused
from fedpriv.core.settings.run import Settings


def start_sweep(words: Sequence[str], argv: Sequence[str]) -> None:
    words = normalised(words, sweeping=True)
    for_hydra = [word for word in words if key_of(word).startswith("hydra")]
    with hydra_session():
        config = compose(words, RunMode.MULTIRUN)
        if OmegaConf.select(config, "hydra.sweeper.params"):
            raise FedprivError("hydra.sweeper.params is not read.", "Write KEY=a,b,c after -m.")
        experiment = config.get("experiment") or {}
        own = [word for word in words if word not in for_hydra and key_of(word) != "out"]
        jobs = expand(own, experiment.get("jobs") or [""])
        checked = [_checked(job) for job in jobs]
        mistakes = [outcome for outcome in checked if isinstance(outcome, FedprivError)]
        if len(mistakes) == len(jobs):
            raise mistakes[0]
        from fedpriv.study.create import fresh_folder
        from fedpriv.study.sweep import Sweep

        out = to_settings([word for word in words if key_of(word) == "out"]).out
        folder = Path(out).expanduser() if out else fresh_folder(experiment.get("name", "sweep"))
        require_unused(folder)
        Sweep.create(folder, experiment.get("name"), shlex.join(["fedpriv", "run", *argv]), jobs)
        _launch(folder, jobs, checked, for_hydra)
    _present(folder)


def resume_sweep(folder: Path) -> None:
    from fedpriv.study.sweep import Sweep

    jobs = [job.overrides for job in Sweep.open(folder).jobs]
    with hydra_session():
        _launch(folder, jobs, [_checked(job) for job in jobs], [])
    _present(folder)


def _checked(job: Sequence[str]) -> Settings | FedprivError:
    try:
        return to_settings(job)
    except FedprivError as error:
        return error


def _launch(
    folder: Path,
    jobs: Sequence[Sequence[str]],
    checked: Sequence[Settings | FedprivError],
    for_hydra: Sequence[str],
) -> None:
    """Hydra's launcher only places the jobs. Each one arrives with its settings already made."""
    from fedpriv.study.sweep import note_failure

    ready: list[tuple[str, Settings]] = []
    for number, (job, outcome) in enumerate(zip(jobs, checked, strict=True)):
        own = " ".join(word for word in job if not all(word in other for other in jobs))
        label = f"Job {number} ({own})" if own else f"Job {number}"
        if isinstance(outcome, Settings):
            ready.append((label, outcome.replace(out=str(folder.resolve() / str(number)))))
        else:
            notify(f"{label} cannot run: {outcome}")
            note_failure(folder / str(number), str(outcome))
    config = compose(for_hydra, RunMode.MULTIRUN)
    # Escaped, or Hydra would read "${" in the user's path as a reference.
    config.hydra.sweep.dir = str(folder.resolve() / ".hydra").replace("${", "\\${")
    hydra = GlobalHydra.instance().hydra
    assert hydra is not None

    def task(_: DictConfig) -> None:
        position = HydraConfig.get().job.num
        label, settings = ready[position]
        notify(f"[{position + 1}/{len(ready)}] {label}")
        _run_job(label, settings)

    context = HydraContext(hydra.config_loader, Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(context, task, config)
    for result in launcher.launch([list(for_hydra)] * len(ready), initial_job_idx=0):
        result.return_value  # noqa: B018 - raises what escaped a job


def _run_job(label: str, settings: Settings) -> None:
    """A job's failure is noted in its folder, and the others go on."""
    from fedpriv.report.freshness import reported_on_failure
    from fedpriv.report.present import write_report
    from fedpriv.study.create import create_run
    from fedpriv.study.run import complete
    from fedpriv.study.sweep import clear_failure, note_failure, open_job

    folder = Path(str(settings.out))
    try:
        clear_failure(folder)
        run = open_job(folder) if (folder / MANIFEST).exists() else create_run(settings)
        with reported_on_failure(run):
            complete(run)
        write_report(run)
    except FedprivError as error:
        notify(f"{label} failed: {error}")
        note_failure(folder, str(error))
    except Exception as error:
        notify(f"{label} failed:\n{traceback.format_exc()}")
        note_failure(folder, f"An unexpected {type(error).__name__} stopped it.")


def _present(folder: Path) -> None:
    from fedpriv.report.present import present_sweep
    from fedpriv.study.sweep import Sweep

    sweep = Sweep.open(folder)
    present_sweep(sweep)
    if failed := [job for job in sweep.jobs if job.failure]:
        raise FedprivError(
            f"{len(failed)} of {len(sweep.jobs)} jobs failed, the first in {failed[0].folder}.",
            failed[0].failure or "",
        )
