"""A sweep whose jobs a sweeper plugin chooses, such as Optuna's.

Each trial is listed as a job of the sweep before Hydra's launcher starts it, so that ε counts it.
"""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig

from fedpriv.cli.config import (
    has_own_files,
    normalised,
    parse,
    to_settings,
    unresolved,
)
from fedpriv.cli.launch import Launch, hydra_context, launching
from fedpriv.cli.sweep_folder import present, stored_words, sweep_folder, varying_out
from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.progress import notify
from fedpriv.core.settings.overrides import MOST_JOBS, key_of
from fedpriv.core.settings.run import Settings


def search(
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
        raise varying_out()
    base = to_settings([*fixed, *common])
    _set_direction(config, base.metric, common)
    folder = sweep_folder([base.out], None)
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
                    present(folder, details)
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
    present(folder, details)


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
        return stored_words(words, settings, own_files), settings
