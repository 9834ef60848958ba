"""The `reconstruction` experiment: cells rebuilt against batch size, local steps and noise."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedpriv.attacks.results import Inversion
from fedpriv.runs.sweeps.sweep import Sweep


@dataclass(frozen=True)
class InvertedRun:
    position: tuple[int, int, float]  # its batch size, local steps and noise multiplier
    epsilon: float | None
    refuted: bool
    result: Inversion


def inverted_runs(sweep: Sweep) -> list[InvertedRun]:
    found = []
    for job in sweep.jobs:
        if job.run and job.summary and isinstance(one := job.summary.first("inversion"), Inversion):
            plans = [(p.batch_size, p.steps, p.noise_multiplier) for p in job.run.recipe.regions]
            batch, steps, multiplier = map(max, zip(*plans, strict=True))
            epsilon = job.summary.privacy.epsilon
            found.append(InvertedRun((batch, steps, multiplier), epsilon, job.refuted, one))
    return found


def longest_line(runs: Sequence[InvertedRun], axis: int) -> list[InvertedRun]:
    """Return the most saved rounds that differ along `axis` alone. It is logarithmic: 0 is off."""
    lines: dict[object, dict[float, InvertedRun]] = {}
    for run in runs:
        if run.position[axis] > 0 and not run.result.replay:
            others = run.position[:axis] + run.position[axis + 1 :]
            lines.setdefault(others, {}).setdefault(run.position[axis], run)
    line = max(lines.values(), key=len, default={})
    return [line[value] for value in sorted(line)]
