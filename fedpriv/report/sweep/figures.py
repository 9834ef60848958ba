"""A sweep's figures: accuracy, ε and attack strength, against the noise and against each other."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fedpriv.core.metrics import METRICS
from fedpriv.core.result import Estimate
from fedpriv.report.sweep.tables import Point, describe_intervals, grouped, metric_of, score_column
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.style import Chart
from fedpriv.report.wording import metric_name
from fedpriv.runs.sweeps.groups import pareto_frontier

_MOST_SERIES = len(style.COLOURS)
_SCORE = "accuracy"  # names the files of the sweep's metric, whichever that is


def _exact(value: float | None) -> Estimate | None:
    return Estimate(value) if value and math.isfinite(value) else None


@dataclass(frozen=True)
class Quantity:
    name: str
    label: str
    read: Callable[[Point], Estimate | None]
    show: Callable[[float], str]

    def of(self, points: Sequence[Point]) -> list[tuple[float, Point]]:
        """Return each point that has this quantity, with its value."""
        return [(found.value, point) for point in points if (found := self.read(point))]


NOISE = Quantity("noise", "Noise multiplier", lambda each: _exact(each.multiplier), numbers.general)
EPSILON = Quantity(
    "epsilon", "ε, worst region", lambda p: _exact(0 if p.refuted else p.epsilon), numbers.epsilon
)
ATTACK = Quantity("attack", "Strongest attack, AUC", Point.auc, numbers.score)


def _score(points: Sequence[Point]) -> Quantity:
    return Quantity(_SCORE, score_column(points).heading or "", lambda p: p.score, numbers.measure)


def overview(points: Sequence[Point]) -> Chart | None:
    """Return the sweep in one figure."""
    shown = [each for each in (_score(points), EPSILON, ATTACK) if any(map(each.read, points))]
    if not shown:
        return None
    if _has_noise_curves(points):
        figure = style.new_figure(3.7 * len(shown), 3.6)
        for axes, y in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
            _curves(axes, points, NOISE, y)
        title = f"{_score(points).label}, ε and attack strength against the noise"
    else:
        figure = style.new_figure(2 + 2.8 * len(shown), 1.4 + 0.26 * len(points))
        panels = figure.subplots(1, len(shown), squeeze=False, sharey=True)[0]
        for axes, x in zip(panels, shown, strict=True):
            _dots(axes, points, x)
        title = f"{_score(points).label}, ε and attack strength of each setting"
    style.legend_below(figure, 6)
    return Chart("sweep", title, " ".join(_span(points, each) for each in shown), figure)


def panels(points: Sequence[Point]) -> list[Chart]:
    """Return the overview's panels as separate charts that fit a phone, and one against ε."""
    charts = []
    if _has_noise_curves(points):
        for x, y in ((NOISE, _score(points)), (NOISE, ATTACK), (NOISE, EPSILON), (EPSILON, ATTACK)):
            if any(x.read(point) and y.read(point) for point in points):
                figure, axes = style.new_panel(3.6)
                _curves(axes, points, x, y)
                style.legend_below(figure, 3)
                title = f"{y.label}, against {'ε' if x is EPSILON else 'the noise'}"
                charts.append(Chart(f"{y.name}_by_{x.name}", title, _span(points, y), figure))
        return charts
    for x in (_score(points), EPSILON, ATTACK):
        if any(map(x.read, points)):
            figure, axes = style.new_panel(1.4 + 0.26 * len(points))
            _dots(axes, points, x)
            style.legend_below(figure, 3)
            title = f"{x.label}, for each setting"
            charts.append(Chart(f"{x.name}_by_setting", title, _span(points, x), figure))
    return charts


def frontier(points: Sequence[Point], selected: Point | None) -> Chart | None:
    """Return accuracy against ε, with the settings that no other beats in both."""
    known = [(spent, found.value, p) for spent, p in EPSILON.of(points) if (found := p.score)]
    if not known:
        return None
    sign = METRICS[metric_of(points)].sign
    best = [(x, sign * y, p) for x, y, p in pareto_frontier((x, sign * y, p) for x, y, p in known)]
    figure, axes = style.new_panel(height=3.6)
    if _has_noise_curves(points):
        _curves(axes, points, EPSILON, _score(points))
    else:
        axes.plot([each[0] for each in known], [each[1] for each in known], "o", label="a setting")
        _set_axes(axes, points, x=EPSILON, y=_score(points))
    ring: dict[str, Any] = {"linestyle": "", "color": style.INK, "markerfacecolor": "none"}
    xs, ys = [each[0] for each in best], [each[1] for each in best]
    axes.plot(xs, ys, marker="o", markersize=10, markeredgewidth=0.8, label="frontier", **ring)
    text = f"Further left and {'higher' if sign > 0 else 'lower'} is better. "
    text += "No other setting beats these in both: "
    text += f"{numbers.listing([each[2].name for each in best])}."
    for x, y, point in known:
        if point is selected:
            axes.plot(x, y, marker="*", markersize=20, label="selected", **ring)
            text += f" The star marks the selected one, {point.name}."
    style.legend_below(figure, 3)
    title = f"The frontier: {metric_name(metric_of(points))} against ε"
    return Chart("accuracy_by_epsilon", title, text, figure)


def _has_noise_curves(points: Sequence[Point]) -> bool:
    series = grouped(points, lambda point: point.series).values()
    curved = any(len({p.multiplier for p in points if p.multiplier}) > 1 for points in series)
    return curved and len(series) <= _MOST_SERIES


def _curves(axes: Axes, points: Sequence[Point], x: Quantity, y: Quantity) -> None:
    """Draw a curve for each series. Runs without noise have no x, and become level lines."""
    by_name = grouped(points, lambda point: point.series)
    series = sorted(by_name.items(), key=lambda item: not any(map(x.read, item[1])))
    for number, (name, members) in enumerate(series):
        colour, name = style.COLOURS[number], style.label(name or "with noise")
        placed = sorted(x.of(members), key=lambda each: each[0])
        if known := [(at, found) for at, point in placed if (found := y.read(point))]:
            xs, ys = [at for at, _ in known], [each for _, each in known]
            style.estimates(axes, xs, ys, color=colour, marker=style.MARKERS[number], label=name)
        if y is ATTACK and (limits := [(at, point.limit.auc) for at, point in placed]):
            axes.plot(*zip(*limits, strict=True), color=colour, linestyle=":", linewidth=1.3)
            axes.add_line(Line2D([], [], color=style.INK, linestyle=":", label="proven limit"))
        for point in members:
            if not x.read(point) and (level := y.read(point)):
                text = style.label(point.name)
                axes.axhline(level.value, color=colour, linestyle="--", linewidth=1.2, label=text)
    _chance(axes.axhline, points, y)
    _set_axes(axes, points, x=x, y=y)
    if y is not EPSILON:
        # The intervals of very few seeds are so long that they would flatten the curves.
        levels = [float(level) for line in axes.lines for level in np.ravel(line.get_ydata())]
        low, high = axes.get_ylim()
        room = 0.08 * max(1, *map(abs, levels))
        axes.set_ylim(max(low, min(levels) - room), min(high, max(levels) + room))


def _dots(axes: Axes, points: Sequence[Point], x: Quantity) -> None:
    known = {row: found for row, point in enumerate(points) if (found := x.read(point))}
    axes.plot([each.value for each in known.values()], list(known), "o")
    axes.hlines(list(known), *zip(*(each.ends for each in known.values()), strict=True), lw=1)
    limits = [(point.limit.auc, row) for row, point in enumerate(points) if EPSILON.read(point)]
    if x is ATTACK and limits:
        axes.plot(*zip(*limits, strict=True), "|", color=style.INK, ms=9, label="proven limit")
    for row, point in enumerate(points):
        if row not in known:
            reason = "no guarantee" if x is EPSILON else "not tested"
            place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center"}
            if (x.name == _SCORE and point.is_hidden) or (x is ATTACK and point.attack_cell(None)):
                reason = "hidden"
            text = reason if point.summaries else "failed"
            axes.text(0.98, row, text, ha="right", color=style.GREY, size=8, **place)
    _chance(axes.axvline, points, x)
    style.name_rows(axes, [point.name for point in points], width=34)
    axes.tick_params(axis="y", labelsize=8)
    _set_axes(axes, points, x=x)


def _chance(line: Callable[..., object], points: Sequence[Point], quantity: Quantity) -> None:
    majority = [found.value for point in points if (found := point.constant)]
    # Of different tables there is no one level to draw.
    one_level = majority and max(majority) - min(majority) < 0.02
    if quantity is ATTACK or (quantity.name == _SCORE and one_level):
        level = 0.5 if quantity is ATTACK else sum(majority) / len(majority)
        line(level, color=style.GREY, linewidth=1, label="guessing", zorder=1.5)


def _set_axes(axes: Axes, points: Sequence[Point], **shown: Quantity) -> None:
    for side, quantity in shown.items():
        axes.set(**{f"{side}label": quantity.label})
        values = [value for value, _ in quantity.of(points)]
        if quantity in (NOISE, EPSILON) and max(values) > 12 * min(values):
            axes.set(**{f"{side}scale": "log"})
            style.plain_ticks(getattr(axes, f"{side}axis"))


def _span(points: Sequence[Point], quantity: Quantity) -> str:
    known = [(value, point.name) for value, point in quantity.of(points)]
    (low, lowest), (high, highest) = min(known), max(known)
    show = quantity.show
    text = f"{quantity.label}: from {show(low)} ({lowest}) to {show(high)} ({highest})."
    if any(found.low is not None for point in points if (found := quantity.read(point))):
        text += f" {describe_intervals(points)}"
    return text
