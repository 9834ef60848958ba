"""Sweeps: expand the jobs, check them all, then hand them to Hydra's launcher."""

import itertools
import math
import shlex
import traceback
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from hydra._internal.callbacks import Callbacks  # a launcher cannot be made without it
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import RangeSweep, ValueType
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from fedpriv.cli.config import compose, hydra_session, normalised, parse, to_settings
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.settings.overrides import MOST_JOBS, key_of
from fedpriv.core.settings.run import Settings
from fedpriv.core.stored.run import MANIFEST, require_unused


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
        from fedpriv.runs.create import fresh_folder
        from fedpriv.runs.sweeps.sweep import Sweep

        out = to_settings([word for word in words if key_of(word) == "out"]).out
        folder = Path(out).expanduser() if out else fresh_folder(experiment.get("name", "sweep"))
        require_unused(folder)
        Sweep.create(folder, experiment.get("name"), shlex.join(["fedpriv", "run", *argv]), jobs)
        _launch(folder, jobs, checked, for_hydra)


def resume_sweep(folder: Path) -> None:
    from fedpriv.runs.sweeps.sweep import Sweep

    jobs = [job.overrides for job in Sweep.open(folder).jobs]
    with hydra_session():
        _launch(folder, jobs, [_checked(job) for job in jobs], [])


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
    """Run the jobs and present the sweep. Hydra's launcher only places them, ready-made."""
    from fedpriv.runs.sweeps.sweep import Sweep, note_failure

    ready: list[tuple[str, Sequence[str], Settings]] = []
    shared = set.intersection(*map(set, jobs))
    for number, (job, outcome) in enumerate(zip(jobs, checked, strict=True)):
        own = " ".join(word for word in job if word not in shared)
        label = f"Job {number} ({own})" if own else f"Job {number}"
        if isinstance(outcome, Settings):
            ready.append((label, job, outcome.replace(out=str(folder.resolve() / str(number)))))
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
        notify(f"[{position + 1}/{len(ready)}] {ready[position][0]}")
        _run_job(*ready[position])

    context = HydraContext(hydra.config_loader, Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(context, task, config)
    for result in launcher.launch([list(for_hydra)] * len(ready), initial_job_idx=0):
        result.return_value  # noqa: B018 - raises what escaped a job
    from fedpriv.report.present import present_sweep

    sweep = Sweep.open(folder)
    present_sweep(sweep)
    if failed := [job for job in sweep.jobs if job.failure]:
        raise FedprivError(
            f"{len(failed)} of {len(sweep.jobs)} jobs failed, the first in {failed[0].folder}.",
            failed[0].failure or "",
        )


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


_SETS_NOISE = {"mechanism.noise_multiplier", "mechanism.epsilon"}
_NEEDS_NOISE = {*_SETS_NOISE, "mechanism.clip_norm", "mechanism.colluders"}
_NOISELESS = {"mechanism=none", "mechanism=sparse"}


def expand(words: Sequence[str], experiment_lines: Sequence[str]) -> list[list[str]]:
    """Return each job's words. An experiment's line is a sweep, whose words the user's replace."""
    chosen = {key_of(word) for word in words}
    replaced = chosen | _SETS_NOISE if chosen & _SETS_NOISE else chosen
    jobs: list[tuple[str, ...]] = []
    for line in experiment_lines:
        fixed = [
            w for w in normalised(shlex.split(line), sweeping=True) if key_of(w) not in replaced
        ]
        # A line without noise stays without, when the user changes the noise of the others.
        unwanted = _NEEDS_NOISE if _NOISELESS.intersection(fixed) else set()
        merged = fixed + [word for word in words if key_of(word) not in unwanted]
        if len(jobs) + math.prod(map(_count, merged)) > MOST_JOBS:
            raise FedprivError(
                f"The sweep would have more than {MOST_JOBS:,} jobs, which is the limit.",
                "Sweep over fewer values.",
            )
        jobs += itertools.product(*map(_choices, merged))
    return [list(job) for job in dict.fromkeys(jobs)]


def _count(word: str) -> int:
    """Return how many values a word gives, without listing a range."""
    if not isinstance(span := parse(word).value(), RangeSweep):
        return len(_choices(word))
    start, stop, step = (Decimal(str(end)) for end in (span.start, span.stop, span.step))
    if not (step and all(end.is_finite() for end in (start, stop, step))):
        raise FedprivError(f"Cannot sweep over {word}.", "Use finite numbers, and a step above 0.")
    if (count := math.ceil((stop - start) / step)) < 1:
        raise FedprivError(f"{word} gives no value.", "Write range(START,STOP,STEP).")
    return count


def _choices(word: str) -> list[str]:
    override = parse(word)
    if not override.is_sweep_override():
        return [word]
    if override.value_type in (ValueType.INTERVAL_SWEEP, ValueType.GLOB_CHOICE_SWEEP):
        raise FedprivError(f"Cannot sweep over {word}.", "List the values, or use range(A,B,STEP).")
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
