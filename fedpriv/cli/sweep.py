"""Sweeps: expand the jobs and check them all, or let a sweeper plugin such as Optuna's choose.

Either way, each is a job of the sweep before Hydra's launcher starts it.
"""

import contextlib
import itertools
import math
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.override_parser.types import RangeSweep, ValueType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import RunMode
from omegaconf import DictConfig

from fedpriv.cli.config import (
    compose,
    has_own_files,
    hydra_session,
    normalised,
    parse,
    to_settings,
    unresolved,
)
from fedpriv.cli.launch import Launch, hydra_context, launching
from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.progress import notify
from fedpriv.core.settings.overrides import MOST_JOBS, flat, key_of, overrides
from fedpriv.core.settings.run import Settings
from fedpriv.store.older import job_words
from fedpriv.store.run import require_unused


def is_implied(words: Sequence[str]) -> bool:
    """Return whether an experiment or a config file asks for a sweep, without -m."""
    chosen = any(key_of(word) == "experiment" for word in words)
    if not (chosen or has_own_files(words) or any(key_of(w).startswith("hydra") for w in words)):
        return False
    words = normalised(words, sweeping=chosen)
    config = compose(words, RunMode.MULTIRUN)
    several = any(parse(word).is_sweep_override() for word in words)
    return several or bool(_experiment(config)) or config.hydra.mode == RunMode.MULTIRUN


def start_sweep(words: Sequence[str], argv: Sequence[str], details: bool = False) -> None:
    """Needs a `hydra_session`."""
    words = normalised(words, sweeping=True)
    config, own_files = compose(words, RunMode.MULTIRUN), has_own_files(words)
    experiment, command = _experiment(config), shlex.join(["fedpriv", "run", *argv])
    name, lines = experiment.get("name"), experiment.get("jobs") or [""]
    common = [word for word in words if key_of(word).startswith("hydra") or key_of(word) == "out"]
    own = [word for word in words if word not in common]
    if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        if lines != [""]:
            raise FedprivError(
                f"The experiment {name} lists its jobs, and a sweeper would choose others.",
                "Leave out one of the two.",
            )

        return _search(config, own, common, command, details)
    typed = set(map(key_of, own))
    params = flat(unresolved(config)["hydra"]["sweeper"]["params"] or {})
    listed = [f"{key}={value}" for key, value in params if key_of(key) not in typed]
    jobs = expand([*normalised(listed, True, own_files), *own], lines, own_files)
    checked = [_checked([*job, *common]) for job in jobs]
    mistakes = [outcome for outcome in checked if isinstance(outcome, FedprivError)]
    # A job that failed for a user's file would be resumed without it, as a different job.
    if len(mistakes) == len(jobs) or (mistakes and own_files):
        raise mistakes[0]
    outs = {outcome.out for outcome in checked if isinstance(outcome, Settings)}
    folder = _sweep_folder(outs, name)
    jobs = [
        _stored_words(job, outcome, own_files) if isinstance(outcome, Settings) else job
        for job, outcome in zip(jobs, checked, strict=True)
    ]
    from fedpriv.runs.sweeps.sweep import Sweep

    with launching(config, folder) as launch:
        Sweep.create(folder, name, command, jobs)
        launch(jobs, checked, 0)
    return _present(folder, details)


def resume_sweep(folder: Path, details: bool = False) -> None:
    from fedpriv.runs.sweeps.sweep import Sweep

    sweep = Sweep.open(folder)
    with hydra_session(), launching(compose([], RunMode.MULTIRUN), folder) as launch:
        checked = [_checked(job_words(sweep.format, job.overrides)) for job in sweep.jobs]
        launch([job.overrides for job in sweep.jobs], checked, 0)
    _present(folder, details)


def _experiment(config: DictConfig) -> dict[str, Any]:
    """Return the `experiment` section: a name, and lines of KEY=VALUE words under `jobs`."""
    found = unresolved(config).get("experiment") or {}
    if isinstance(found, dict) and set(found) <= {"name", "jobs"}:
        name, jobs = found.get("name", ""), found.get("jobs", [])
        if isinstance(jobs, list) and all(isinstance(each, str) for each in [name, *jobs]):
            return found
    raise FedprivError(
        "The section `experiment` takes only a `name`, and `jobs` as lines of KEY=VALUE words.",
        "For the file's other settings, begin it with the line `# @package _global_`.",
    )


def _checked(job: Sequence[str]) -> Settings | FedprivError:
    try:
        return to_settings(job)
    except FedprivError as error:
        return error


_SETS_NOISE = {"mechanism.noise_multiplier", "mechanism.epsilon"}
_NEEDS_NOISE = {*_SETS_NOISE, "mechanism.clip_norm", "mechanism.colluders"}
_NOISELESS = {"mechanism=none", "mechanism=sparse"}


def expand(
    words: Sequence[str], experiment_lines: Sequence[str], own_groups: bool = False
) -> list[list[str]]:
    """Return each job's words. An experiment's line is a sweep, whose words the user's replace."""
    chosen = {key_of(word) for word in words}
    replaced = chosen | _SETS_NOISE if chosen & _SETS_NOISE else chosen
    jobs: list[tuple[str, ...]] = []
    for line in experiment_lines:
        listed = normalised(shlex.split(line), sweeping=True, own_groups=own_groups)
        fixed = [word for word in listed if key_of(word) not in replaced]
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
        raise FedprivError(
            f"Cannot sweep over {word}.",
            "List the values, use range(A,B,STEP), or search with hydra/sweeper=optuna.",
        )
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]


def _search(
    config: DictConfig, own: Sequence[str], common: Sequence[str], command: str, details: bool
) -> None:
    """Let the sweeper of `config` choose among the values in `own`, by the runs' metric."""
    options = unresolved(config)["hydra"]["sweeper"]
    params = {key_of(key) for key in options.get("params") or {}}
    fixed = [word for word in own if not parse(word).is_sweep_override()]
    # The sweeper sees no other fixed word: it would write a name back without its quotes.
    offered = [word for word in own if word not in fixed or key_of(word) in params]
    searched = {*params, *map(key_of, offered)} - set(map(key_of, fixed))
    if "metric" in searched:
        raise FedprivError("A sweeper cannot compare trials by different metrics.", "Give one.")
    if options.get("n_trials", 0) > MOST_JOBS:
        raise FedprivError(f"A sweep has at most {MOST_JOBS:,} jobs.", "Use fewer trials.")
    if options.get("storage"):
        raise FedprivError(
            "Optuna's storage would carry over trials that this sweep's ε does not count, and the "
            "sweeper's version of Optuna cannot use it beside Flower.",
            "Leave hydra.sweeper.storage out. The sweep's folder keeps every trial.",
        )
    written = to_settings([*fixed, *common], paths=False).out or ""
    if searched & set(re.findall(r"\$\{\s*([\w.]+)\s*\}", written)):
        raise _varying_out()
    base = to_settings([*fixed, *common])
    _set_direction(config, base.metric, common)
    folder = _sweep_folder([base.out], None)
    with launching(config, folder) as launch:
        trials = _Trials(folder, command, fixed, common, launch, base.metric)
        try:
            sweeper = Plugins.instance().instantiate_sweeper(
                hydra_context=hydra_context(config), task_function=_uncounted, config=config
            )
            # Hydra's own plugins keep their launcher in an inner sweeper.
            inner: Any = getattr(sweeper, "sweeper", sweeper)
            inner.launcher = trials
            sweeper.sweep(offered)
        except Exception as error:  # each sweeper has errors of its own
            if trials.count:  # they have spent budget, so show how much
                with contextlib.suppress(FedprivError):
                    _present(folder, details)
            if isinstance(error, FedprivError | OSError):
                raise
            cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise FedprivError(f"The sweeper stopped: {cause}.", "Check hydra.sweeper.") from error
    if not trials.count:
        raise FedprivError("The sweeper started no trial.", "Check hydra.sweeper.")
    if trials.scores and trials.metric:
        metric = METRICS[trials.metric]
        best = max(trials.scores, key=lambda number: metric.sign * trials.scores[number])
        say(f"Best trial: {folder / str(best)} ({metric.title} {trials.scores[best]:.4g})")
    _present(folder, details)


def _set_direction(config: DictConfig, metric: MetricName | None, words: Sequence[str]) -> None:
    """Optuna minimises unless it is told otherwise, and would look for the worst accuracy."""
    if "direction" not in config.hydra.sweeper:
        return
    # More is better in every metric that a run takes by default.
    wanted = "minimize" if metric and METRICS[metric].sign < 0 else "maximize"
    given = config.hydra.sweeper.direction
    typed = any(key_of(word) == "hydra.sweeper.direction" for word in words)
    if (name := getattr(given, "name", given)) != wanted and (typed or name != "minimize"):
        raise FedprivError(
            f"A trial's one score is {metric or 'its metric'}, which the sweeper must {wanted}.",
            "Leave out hydra.sweeper.direction, and choose the score with metric=NAME.",
        )
    config.hydra.sweeper.direction = wanted


def _uncounted(_: DictConfig) -> NoReturn:
    raise FedprivError(
        "This sweeper starts trials in a way that the sweep's ε could not count.",
        "Use hydra/sweeper=optuna.",
    )


@dataclass
class _Trials:
    """Stands in for the sweeper's launcher."""

    folder: Path
    command: str
    fixed: Sequence[str]
    common: Sequence[str]
    run: Launch
    metric: MetricName | None  # None until the first trial has taken the default
    count: int = 0
    scores: dict[int, float] = field(default_factory=dict)  # by job

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        from fedpriv.runs.sweeps.sweep import Sweep

        results = [JobReturn(list(trial), status=JobStatus.FAILED) for trial in batch]
        jobs: list[list[str]] = []
        started, settings = [], []
        for trial, result in zip(batch, results, strict=True):
            try:
                words, checked = self._checked(trial)
            except FedprivError as error:  # it spends nothing, so it is no job
                notify(f"The trial {' '.join(trial)} cannot run: {error}")
                result.return_value = error
                continue
            notify(f"Job {self.count + len(jobs)} tries {' '.join(trial)}")
            started.append(result)
            jobs.append(words)
            settings.append(checked)
        if not jobs:
            return results
        if not self.count:
            Sweep.create(self.folder, None, self.command, [])
        Sweep.add_trials(self.folder, jobs)
        first, self.count = self.count, self.count + len(jobs)
        self.run(jobs, settings, first)
        finished = Sweep.open(self.folder).for_choosing().jobs[first:]
        for job, result in zip(finished, started, strict=True):
            if job.summary:
                self.metric = self.metric or job.summary.utility.metric
            score = job.summary.utility.of(self.metric) if job.summary and self.metric else None
            if job.failure or score is None:
                fix = job.failure or "Hold some rows out, and use a metric that fits the target."
                result.return_value = FedprivError(f"Job {job.number} has no score.", fix)
            else:
                self.scores[job.number] = result.return_value = score
                result.status = JobStatus.COMPLETED
        return results

    def _checked(self, trial: Sequence[str]) -> tuple[list[str], Settings]:
        own_files = has_own_files(self.common)
        kept = set(map(key_of, self.fixed))
        chosen = [word for word in trial if key_of(word) not in kept]
        words = [*self.fixed, *normalised(chosen, own_groups=own_files)]
        settings = to_settings([*words, *self.common])
        return _stored_words(words, settings, own_files), settings


def _varying_out() -> FedprivError:
    return FedprivError(
        "out refers to a setting that differs between the jobs, but it names the whole sweep.",
        "Leave that reference out: each job gets a numbered folder under out.",
    )


def _sweep_folder(outs: Collection[str | None], experiment: str | None) -> Path:
    """Return the unused folder that all the jobs name as `out`."""
    from fedpriv.runs.create import fresh_folder

    if len(outs) > 1:
        raise _varying_out()
    (out,) = outs
    folder = Path(out).expanduser() if out else fresh_folder(experiment or "sweep")
    require_unused(folder)
    return folder


def _stored_words(typed: Sequence[str], settings: Settings, own_files: bool) -> list[str]:
    """Return words that give the same job later, when files and variables may have changed."""
    if own_files or any("${" in word for word in typed):
        return overrides(settings.replace(out=None))
    return list(typed)


def _present(folder: Path, details: bool) -> None:
    """Show the sweep and write its page. Raises if a job failed."""
    from fedpriv.report.present import present_sweep
    from fedpriv.runs.sweeps.sweep import Sweep

    sweep = Sweep.open(folder)
    present_sweep(sweep, details)
    if failed := [job for job in sweep.jobs if job.failure]:
        raise FedprivError(
            f"{len(failed)} of {len(sweep.jobs)} jobs failed, the first in {failed[0].folder}.",
            failed[0].failure or "",
        )
