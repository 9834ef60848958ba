"""A panel for each feature: its effect at each value, against the average record."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator

from fedpriv.models.explanation.labels import day
from fedpriv.report.effects.choice import Shown
from fedpriv.report.effects.units import Units
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS

_ACROSS, _MOST_MARKED = 3, 16


def figure_of(features: Sequence[Shown]) -> Figure:
    lines = [features[at : at + _ACROSS] for at in range(0, len(features), _ACROSS)]
    heights = [max(style.height_for(_row_names(each)) for each in line) for line in lines]
    figure = style.new_figure(style.PANEL[0] * len(lines[0]), sum(heights))
    grid = figure.add_gridspec(len(lines), len(lines[0]), height_ratios=heights)
    for position, shown in enumerate(features):
        axes = figure.add_subplot(grid[divmod(position, _ACROSS)])
        (_draw_categories if shown.feature.kind == "category" else _draw_number)(axes, shown)
        if len(features) > 1:
            axes.set_title(style.label(shown.feature.name), fontweight="bold")
    if len(features[0].outcomes) > 1:
        style.legend_below(figure, 3 * len(lines[0]))
    return figure


def _row_names(shown: Shown) -> list[str]:
    return [shown.value(at) for at in shown.bins if shown.feature.kind == "category"]


def _sizes(shown: Shown, outcome: int, bins: Sequence[int]) -> list[float]:
    return [Units.of(shown.found).size(shown.feature.effects[outcome][at]) for at in bins]


def _draw_categories(axes: Axes, shown: Shown) -> None:
    count, average = len(shown.outcomes), Units.of(shown.found).size(0)
    axes.axvline(average, color=GREY, linewidth=1)
    for k, outcome in enumerate(shown.outcomes):
        rows = np.arange(len(shown.bins)) + 0.6 * (k - (count - 1) / 2) / count
        sizes = _sizes(shown, k, shown.bins)
        axes.plot(sizes, rows, MARKERS[k], color=COLOURS[k], label=style.label(outcome))
    style.name_rows(axes, _row_names(shown))
    _effect_axis(axes, axes.xaxis, shown, most_ticks=5)


def _draw_number(axes: Axes, shown: Shown) -> None:
    """Draw a line through the bins, and a dotted level for a missing number."""
    feature = shown.feature
    ordered = [at for at in shown.bins if at < len(feature.ranges)]
    x = np.mean([feature.ranges[at] for at in ordered], axis=1)
    axes.axhline(Units.of(shown.found).size(0), color=GREY, linewidth=1)
    for k, outcome in enumerate(shown.outcomes):
        marker, sizes = MARKERS[k] if len(x) <= _MOST_MARKED else "", _sizes(shown, k, shown.bins)
        axes.plot(x, sizes[: len(x)], marker=marker, color=COLOURS[k], label=style.label(outcome))
        for level in sizes[len(x) :]:
            axes.axhline(level, color=COLOURS[k], linestyle=":", linewidth=1.2)
            if k == 0:
                where = axes.get_yaxis_transform()
                axes.text(0.99, level, "missing", ha="right", va="bottom", transform=where)
    if feature.log:
        axes.set_xscale("symlog", linthresh=10)
    if feature.kind == "date":  # matplotlib's own dates fail near the calendar's ends
        ticks = np.unique(np.linspace(x[0], x[-1], 4).round())
        axes.set_xticks(ticks, [day(each) for each in ticks])
    else:
        axes.xaxis.set_major_formatter(lambda value, _: numbers.short(value))
        if not feature.log:
            whole = all(end.is_integer() for pair in feature.ranges for end in pair)
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    axes.set_xlabel(style.label(feature.name, 50))
    _effect_axis(axes, axes.yaxis, shown, most_ticks=7)


def _effect_axis(axes: Axes, axis: Axis, shown: Shown, most_ticks: int) -> None:
    units = Units.of(shown.found)
    ticks = MaxNLocator(most_ticks, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3)
    if units.kind == "odds":  # twice the odds then lies as far out as half of them
        (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
        axes.autoscale_view()
        low, high = axis.get_view_interval()
        axis.set_major_locator(ticks if high < 6 * low else _round_factors(low, high, most_ticks))
    else:
        axis.set_major_locator(ticks)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: units.tick(value))
    of = "Odds" if units.kind == "odds" else "Prediction"
    axis.set_label_text(f"{of} against average")


def _round_factors(low: float, high: float, most: int) -> FixedLocator:
    """Return the densest of 1, 2, 5, or 1, 3, or powers of ten, that leaves room for its labels."""
    for subs in ((1, 2, 5), (1, 3), (1,)):
        found = LogLocator(subs=subs, numticks=99).tick_values(low, high)
        if len(within := [each for each in found if low <= each <= high]) <= most + 1:
            break
    return FixedLocator(within, nbins=most)
