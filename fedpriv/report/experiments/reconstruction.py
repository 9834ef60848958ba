"""The `reconstruction` experiment: cells rebuilt against batch size, local steps and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS, Chart, new_figure, plain_ticks
from fedpriv.report.toolkit.table import REFUTED_EPSILON, Column, Estimate, Mark, Table
from fedpriv.runs.sweeps.groups import refuted_jobs
from fedpriv.runs.sweeps.sweep import Sweep

_AXES = {"batch": "batch size", "steps": "local steps", "noise": "noise multiplier"}
_LINES = (
    ("cell_accuracy", "Cells right", COLOURS[0], "-"),
    ("row_accuracy", "Whole rows right", COLOURS[1], "-"),
    ("baseline_accuracy", "Cells, without the update", GREY, "--"),
)


@dataclass(frozen=True)
class _Point:
    batch: int
    steps: int
    noise: float
    epsilon: float | Mark | None
    result: Json

    def estimate(self, key: str) -> Estimate:
        return Estimate(self.result[key], *self.result[f"{key}_interval"])


def charts(sweep: Sweep) -> list[Chart]:
    """One for each setting that varies while the other two stay the same."""
    points = [point for point in _points(sweep) if not point.result["replay"]]
    lines = {setting: _longest_line(points, setting) for setting in _AXES}
    if not (drawn := [_chart(setting, line) for setting, line in lines.items() if len(line) > 1]):
        raise FedprivError(
            "No two jobs rebuilt saved rounds at different batch sizes, steps or noise.",
            "Keep `inversion` among the attacks, and its updates within inversion.max_rows.",
        )
    return drawn


def tables(sweep: Sweep) -> list[Table]:
    columns = (
        Column("batch_size", "Batch", "{:,}".format),
        Column("local_steps", "Steps", "{:,}".format),
        Column("noise_multiplier", "Noise", "{:g}".format),
        Column("epsilon", "ε", numbers.epsilon, "none"),
        *(Column(key, heading, numbers.percent) for key, heading, _, _ in _LINES),
        Column("update", "Update"),
    )
    rows = [
        [
            *(point.batch, point.steps, point.noise, point.epsilon),
            *(point.estimate(key) for key, *_ in _LINES),
            "replay" if point.result["replay"] else "saved",
        ]
        for point in _points(sweep)
    ]
    note = "Means over the attacked updates. A replay uses one step on a small batch instead."
    return (
        [Table("reconstruction", "Rows rebuilt", columns, rows, note, dense=True)] if rows else []
    )


def _points(sweep: Sweep) -> list[_Point]:
    points, refuted = [], [sweep.jobs[number].run for number in refuted_jobs(sweep)]
    for run, summary in sweep.finished():
        result, plans = summary["attacks"].get("inversion", {}), run.recipe.regions
        if "cell_accuracy" in result:
            batch, steps, noise = (
                max(getattr(plan, key) for plan in plans)
                for key in ("batch_size", "steps", "noise_multiplier")
            )
            spent = REFUTED_EPSILON if run in refuted else summary["privacy"]["epsilon"]
            points.append(_Point(batch, steps, noise, spent, result))
    return points


def _longest_line(points: Sequence[_Point], setting: str) -> list[_Point]:
    """The most points that differ in `setting` alone. Its axis is logarithmic, so 0 stays off."""
    value, others = attrgetter(setting), attrgetter(*(name for name in _AXES if name != setting))
    lines: dict[object, dict[float, _Point]] = {}
    for point in points:
        if value(point) > 0:
            lines.setdefault(others(point), {}).setdefault(value(point), point)
    return sorted(max(lines.values(), key=len, default={}).values(), key=value)


def _chart(setting: str, points: list[_Point]) -> Chart:
    figure, name, first, last = new_figure(), _AXES[setting], points[0], points[-1]
    axes, x = figure.subplots(), [getattr(point, setting) for point in points]
    for (key, heading, colour, dashes), marker in zip(_LINES, MARKERS, strict=False):
        value, low, high = np.array([point.estimate(key) for point in points]).T
        axes.plot(x, value, dashes, marker=marker, color=colour, label=heading)
        axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(xscale="log", ylim=(-0.03, 1.03), xlabel=name.capitalize())
    plain_ticks(axes.xaxis)
    axes.set_xticks(x)
    plain_ticks(axes.yaxis, percent=True)
    fixed = ", ".join(
        f"{label} {getattr(first, other):g}" for other, label in _AXES.items() if other != setting
    )
    axes.set_title(fixed.capitalize())
    figure.legend(loc="outside lower center", ncols=2)
    ends = (
        f"{numbers.percent(point.result['cell_accuracy'])} at {name} {getattr(point, setting):g} "
        f"({numbers.percent(point.result['baseline_accuracy'])} without the update)"
        for point in (first, last)
    )
    text = f"Cells right: {' and '.join(ends)}. Bands are 95% intervals over the updates."
    return Chart(f"reconstruction_{setting}", f"Reconstruction against {name}", text, figure)
