"""A sweep's jobs on Hydra's launcher, which only places them: their settings are ready-made."""

import contextlib
import copy
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks  # a launcher cannot be made without it
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from fedpriv.cli.config import config_loader, escaped
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.settings.run import Settings
from fedpriv.store.run import MANIFEST, SWEEP

Checked = Settings | FedprivError
# Takes each job's words, its settings, and the first one's number.
Launch = Callable[[Sequence[Sequence[str]], Sequence[Checked], int], None]
_Ready = tuple[str, Sequence[str], Settings]
_SUBMITIT_MINUTES, _MINUTES_IN_A_YEAR = 60, 525_600


def hydra_context(config: DictConfig) -> HydraContext:
    return HydraContext(config_loader(), Callbacks(config))


@contextlib.contextmanager
def launching(config: DictConfig, folder: Path) -> Iterator[Launch]:
    """Yield a function that runs jobs of the sweep in `folder`, on the launcher of `config`."""
    folder, here = folder.resolve(), Path.cwd()
    config.hydra.sweep.dir = escaped(str(folder / ".hydra"))
    variables = dict(config.hydra.job.env_set)
    at_once = _submitit_limits(config)
    # The launcher composes a config for each job, which is to need none of the user's files.
    placed = copy.deepcopy(config)
    placed.hydra.job.config_name, placed.hydra.overrides.hydra = "placed", []

    def launch(jobs: Sequence[Sequence[str]], checked: Sequence[Checked], first: int) -> None:
        ready = list(_ready(folder, jobs, checked, first))
        for_hydra = {"sweep": {"dir": str(folder / ".hydra")}, "job": {"env_set": variables}}
        node = {"defaults": ["fedpriv", "_self_"], "hydra": escaped(for_hydra)}
        ConfigStore.instance().store(name="placed", node=node)
        task = partial(_task, ready, first, here)
        launcher = Plugins.instance().instantiate_launcher(hydra_context(config), task, placed)
        try:
            step = at_once or len(ready) or 1
            results: list[JobReturn] = []
            for start in range(0, len(ready), step):
                results += launcher.launch([[]] * len(ready[start : start + step]), first + start)
        except Exception as error:  # each launcher has errors of its own
            raise FedprivError(
                f"The launcher stopped: {str(error).strip() or type(error).__name__}"
                + _about_time_limit(config),
                f"What was finished is saved: continue with `fedpriv resume {folder}`.",
            ) from error
        for result in results:
            result.return_value  # noqa: B018 - raises what escaped a job

    with contextlib.ExitStack() as stack:
        if config.hydra.launcher._target_.endswith(".RayLauncher"):
            from fedpriv.app.ray_cluster import connected

            options = OmegaConf.to_container(config.hydra.launcher.ray.init, resolve=True)
            assert isinstance(options, dict)
            variables = stack.enter_context(connected(options)) | variables
        yield launch


def _submitit_limits(config: DictConfig) -> int | None:
    """Lift submitit's limits that suit no local run, and return how many jobs may run at once.

    On one machine it would end each job after an hour, and start all of them together.
    """
    launcher = config.hydra.launcher
    if not launcher._target_.endswith(".LocalLauncher"):
        return None
    if launcher.timeout_min == _SUBMITIT_MINUTES:
        launcher.timeout_min = _MINUTES_IN_A_YEAR
    return max(len(os.sched_getaffinity(0)) // config.threads, 1)


def _about_time_limit(config: DictConfig) -> str:
    minutes = config.hydra.launcher.get("timeout_min")
    return f" (It ends a job after hydra.launcher.timeout_min={minutes}.)" if minutes else ""


def _ready(
    folder: Path, jobs: Sequence[Sequence[str]], checked: Sequence[Checked], first: int
) -> Iterator[_Ready]:
    from fedpriv.runs.preparation import Preparation, share_among
    from fedpriv.runs.sweeps.sweep import note_failure

    placed = {
        number: each.replace(out=str(folder / str(number)))
        for number, each in enumerate(checked, first)
        if isinstance(each, Settings)
    }
    failures = share_among([Preparation(settings) for settings in placed.values()])
    refused = {number: failures[at] for at, number in enumerate(placed) if at in failures}
    shared = set.intersection(*map(set, jobs))
    for number, (job, given) in enumerate(zip(jobs, checked, strict=True), first):
        outcome = refused.get(number) or placed.get(number) or given
        own = " ".join(word for word in job if word not in shared)
        label = f"Job {number} ({own})" if own else f"Job {number}"
        if isinstance(outcome, Settings):
            yield label, job, outcome
        else:
            notify(f"{label} cannot run: {outcome}")
            note_failure(folder / str(number), str(outcome))


def _task(ready: Sequence[_Ready], first: int, here: Path, _: DictConfig) -> None:
    number = HydraConfig.get().job.num
    label, words, settings = ready[number - first]
    if not (sweep := Path(str(settings.out)).parent).joinpath(SWEEP).exists():
        raise FedprivError(
            f"{label} was placed on {os.uname().nodename}, which does not see {sweep}.",
            "Put out on a disk that every machine has under the same path.",
        )
    notify(f"[{number + 1}/{first + len(ready)}] {label}")
    # A worker starts in a folder of its own, where a relative path would name another file.
    if not here.is_dir() and any(
        path and not Path(path).expanduser().is_absolute()
        for path in (settings.dataset.path, settings.dataset.schema_file)
    ):
        raise FedprivError(
            f"{label} was placed on {os.uname().nodename}, which does not see {here}.",
            "Give the table and the schema by their full paths on the shared disk.",
        )
    with contextlib.chdir(here if here.is_dir() else sweep):
        _run_job(label, words, settings)


def _run_job(label: str, words: Sequence[str], settings: Settings) -> None:
    """Run one job. Its failure is noted in its folder, and the others go on."""
    from fedpriv.report.present import reported_on_failure, write_report
    from fedpriv.runs.create import create_run
    from fedpriv.runs.lifecycle import complete
    from fedpriv.runs.sweeps.sweep import clear_failure, note_failure, open_job

    folder = Path(str(settings.out))
    try:
        clear_failure(folder)
        run = open_job(folder, words) if (folder / MANIFEST).exists() else create_run(settings)
        with reported_on_failure(run):
            complete(run)
        write_report(run)
    except FedprivError as error:
        notify(f"{label} failed: {error}")
        note_failure(folder, str(error))
    except Exception as error:
        notify(f"{label} failed:\n{traceback.format_exc()}")
        note_failure(folder, f"An unexpected {type(error).__name__} stopped it.")
