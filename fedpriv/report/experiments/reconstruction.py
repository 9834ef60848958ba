"""The `reconstruction` experiment: cells rebuilt against batch size, local steps and noise."""

import numpy as np

from fedpriv.core.errors import FedprivError
from fedpriv.experiments.reconstruction import InvertedRun, inverted_runs, longest_line
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS, Chart, new_panel, plain_ticks
from fedpriv.report.toolkit.table import REFUTED_EPSILON, ReportTable, TableColumn, row_of
from fedpriv.runs.sweeps.sweep import Sweep

_AXES = (("batch", "batch size"), ("steps", "local steps"), ("noise", "noise multiplier"))
_LINES = (
    ("cell_accuracy", "Cells right", COLOURS[0], "-"),
    ("row_accuracy", "Whole rows right", COLOURS[1], "-"),
    ("baseline_accuracy", "Cells, without the update", GREY, "--"),
)
_SCORES = [TableColumn(key, heading, numbers.percent) for key, heading, _, _ in _LINES]


def charts(sweep: Sweep) -> list[Chart]:
    """Return one for each setting that varies while the other two stay the same."""
    lines = [longest_line(inverted_runs(sweep), axis) for axis in range(len(_AXES))]
    if not (drawn := [_chart(axis, line) for axis, line in enumerate(lines) if len(line) > 1]):
        raise FedprivError(
            "No two jobs rebuilt saved rounds at different batch sizes, steps or noise.",
            "Keep `inversion` among the attacks, and its updates within inversion.max_rows.",
        )
    return drawn


def tables(sweep: Sweep) -> list[ReportTable]:
    columns = (
        TableColumn("batch_size", "Batch", "{:,}".format),
        TableColumn("local_steps", "Steps", "{:,}".format),
        TableColumn("noise_multiplier", "Noise", "{:g}".format),
        TableColumn("epsilon", "ε", numbers.epsilon, "none"),
        *_SCORES,
        TableColumn("update", "Update"),
    )
    rows = [
        [
            *run.position,
            REFUTED_EPSILON if run.refuted else run.epsilon,
            *row_of(run.result, _SCORES),
            "replay" if run.result.replay else "saved",
        ]
        for run in inverted_runs(sweep)
    ]
    note = "Means over the attacked updates. A replay uses one step on a small batch instead."
    table = ReportTable("reconstruction", "Rows rebuilt", columns, rows, note, dense=True)
    return [table] if rows else []


def _chart(axis: int, runs: list[InvertedRun]) -> Chart:
    (figure, axes), (setting, name) = new_panel(), _AXES[axis]
    x = [run.position[axis] for run in runs]
    scores = np.array([row_of(run.result, _SCORES) for run in runs])
    for line, (_, heading, colour, dashes) in enumerate(_LINES):
        value, low, high = scores[:, line].T
        axes.plot(x, value, dashes, marker=MARKERS[line], color=colour, label=heading)
        axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(xscale="log", ylim=(-0.03, 1.03), xlabel=name.capitalize())
    plain_ticks(axes.xaxis)
    axes.set_xticks(x)
    plain_ticks(axes.yaxis, percent=True)
    fixed = [f"{label} {runs[0].position[n]:g}" for n, (_, label) in enumerate(_AXES) if n != axis]
    axes.set_title(", ".join(fixed).capitalize())
    figure.legend(loc="outside lower center", ncols=2)
    ends = (
        f"{numbers.percent(run.result.cell_accuracy)} at {name} {run.position[axis]:g} "
        f"({numbers.percent(run.result.baseline_accuracy)} without the update)"
        for run in (runs[0], runs[-1])
    )
    text = f"Cells right: {' and '.join(ends)}. Shading shows 95% intervals over the updates."
    return Chart(f"reconstruction_{setting}", f"Reconstruction against {name}", text, figure)
