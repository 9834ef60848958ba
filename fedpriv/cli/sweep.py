"""A sweep whose jobs are listed: expand them and check them all, before any starts."""

import itertools
import math
import shlex
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import RangeSweep, ValueType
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
from fedpriv.cli.launch import launching
from fedpriv.cli.sweep_folder import present, stored_words, sweep_folder
from fedpriv.cli.sweep_search import search
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.overrides import MOST_JOBS, flat, key_of
from fedpriv.core.settings.run import Settings
from fedpriv.store.older import job_words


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

        return search(config, own, common, command, details)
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
    folder = sweep_folder(outs, name)
    jobs = [
        stored_words(job, outcome, own_files) if isinstance(outcome, Settings) else job
        for job, outcome in zip(jobs, checked, strict=True)
    ]
    from fedpriv.runs.sweeps.sweep import Sweep

    with launching(config, folder) as launch:
        Sweep.create(folder, name, command, jobs)
        launch(jobs, checked, 0)
    return present(folder, details)


def resume_sweep(folder: Path, details: bool = False) -> None:
    from fedpriv.runs.sweeps.sweep import Sweep

    sweep = Sweep.open(folder)
    with hydra_session(), launching(compose([], RunMode.MULTIRUN), folder) as launch:
        checked = [_checked(job_words(sweep.format, job.overrides)) for job in sweep.jobs]
        launch([job.overrides for job in sweep.jobs], checked, 0)
    present(folder, details)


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
