"""Leakage against utility loss for each observer, with the cost, and the theorem behind it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedpriv.core.settings.base import Observer
from fedpriv.experiments.frontier import Place, places, randomised_response
from fedpriv.privacy.leakage import TOTAL_LEAKAGE
from fedpriv.report.toolkit import style
from fedpriv.report.toolkit.style import COLOURS, GREY, INK, MARKERS, PANEL, Chart
from fedpriv.runs.sweeps.sweep import Sweep

_ROW_HEIGHT = 0.2  # inches
_TITLES: dict[Observer, str] = {
    "server": "the server",
    "region": "another region",
    "model": "whoever gets the model",
}
_COLOURS = {"none": INK, "sparse": COLOURS[1], "dp_sgd": COLOURS[0], "gaussian": COLOURS[2]}
_COLOURS["distributed"] = COLOURS[3]
# Sizes differ, so that runs which differ only in their aggregation do not hide each other.
_MARKS = {"plain": (MARKERS[0], 5.0), "secure": (MARKERS[1], 7.5), "ckks": (MARKERS[3], 9.0)}
_MARKS["pinned"] = (MARKERS[2], 8.0)
_OBSERVER_MARKS: dict[Observer, str] = {"server": "o", "region": "+", "model": "|"}
_LOSS_TICKS = (-0.1, -0.03, -0.01, -0.003, 0, 0.003, 0.01, 0.03, 0.1, 0.3)
_LINEAR_LOSS = 0.003


def charts(sweep: Sweep) -> list[Chart]:
    """Return the frontier in panels that fit a phone."""
    points = places(sweep)
    found = []
    for observer in _TITLES:
        drawn, axes = style.new_panel(PANEL[1] + 0.7)
        _draw_leakage(axes, points, observer)
        drawn.legend(handles=_legend_entries(points), loc="outside lower center", ncols=3)
        title = f"Leakage to {_TITLES[observer]}"
        found.append(Chart(f"frontier_{observer}", title, _describe(points, observer), drawn))
    drawn = style.new_figure(2 * PANEL[0] + 1, 1 + _ROW_HEIGHT * len(points))
    _draw_rows(drawn, points)
    about = (
        "Each protection by its number: the accuracy that it loses on paired seeds, the strongest "
        "membership attack of each observer, and the bytes and seconds that a round takes."
    )
    found.append(Chart("frontier_costs", "What each protection costs", about, drawn))
    about = (
        "A release equals a secret bit three times in four, and a protection flips it. Leakage "
        "cannot fall by more than the price of changing the release. The theorem covers finite "
        "mechanisms like this one; it claims nothing about the runs above."
    )
    return [*found, Chart("no_free_lunch", "No free lunch", about, _theorem_figure())]


def _theorem_figure() -> Figure:
    flips, found = zip(*randomised_response().items(), strict=True)
    leakage = np.array([each.leakage for each in found])
    price = np.array([each.variation_constant * each.total_variation for each in found])
    bare = found[0].unprotected_leakage
    drawn, axes = style.new_panel()
    axes.plot(flips, leakage + price, color=COLOURS[1], label="leakage + ½(exp 2ξ − 1) · TV")
    axes.fill_between(flips, bare, leakage + price, color=COLOURS[1], alpha=0.1, label="slack")
    axes.axhline(bare, color=GREY, linestyle="--", label="C₁, the leakage without protection")
    axes.plot(flips, leakage, color=COLOURS[0], label="leakage")
    adaptive = [each.adaptive_leakage for each in found]
    axes.plot(flips, adaptive, ":", color=COLOURS[0], label="leakage if the attacker adapts")
    axes.set(xlabel="Chance that the protection flips the release", ylabel="Leakage")
    axes.set(xlim=(0, 0.5), ylim=(0, 0.5))
    axes.set(title=f"The sum never falls below C₁ (ξ = {found[0].xi:.3f})")
    axes.legend(loc="upper left")
    return drawn


def _name(point: Place) -> str:
    return point.protection.label + " (refuted)" * point.protection.refuted


def _colour(point: Place) -> str:
    return _COLOURS[point.protection.mechanism]


def _draw_rows(drawn: Figure, points: Sequence[Place]) -> None:
    """Draw a row for each protection: its loss, its attacks, its bytes and its time."""
    losses, attacks, sent, time = drawn.subplots(1, 4, sharey=True, width_ratios=[3, 3, 2, 2])
    rows, found = [point.number for point in points], [point.protection for point in points]
    losses.set_yticks(rows, [f"{style.label(_name(p), 36)}  {p.number:>2}" for p in points])
    losses.set(ylim=(len(points) + 0.7, 0.3), title="Accuracy lost, 95% interval")
    _loss_axis(losses, points, [end for p in found if p.loss for end in p.loss.interval or ()])
    for tick, point in zip(losses.get_yticklabels(), points, strict=True):
        tick.set_fontweight("bold" if point.selected else "normal")
        losses.plot(point.loss, point.number, "o", color=_colour(point))
        if (loss := point.protection.loss) and loss.interval:
            losses.plot(loss.interval, [point.number] * 2, color=_colour(point))
    for observer, marker in _OBSERVER_MARKS.items():
        if aucs := [(auc, p.number) for p in points if (auc := p.auc(observer)) is not None]:
            xs, ys = zip(*aucs, strict=True)
            attacks.plot(xs, ys, marker, color=INK, mfc="none", ms=6, label=observer)
    attacks.set(xlim=(0.47, 1.03), xlabel="AUC (no mark: not tested)", title="Strongest attack")
    if attacks.lines:
        attacks.legend(loc="lower right", handletextpad=0.1)
    for axes, title, unit, values in (
        (sent, "Bytes sent", "MB a round", [each.bytes_per_round / 1e6 for each in found]),
        (time, "Time", "Seconds a round", [each.seconds_per_round for each in found]),
    ):
        bars = axes.barh(rows, values, 0.6, color=list(map(_colour, points)))
        axes.bar_label(bars, [f"{value:.2f}" for value in values], padding=2, fontsize=8)
        axes.set(xlim=(0, 1.35 * max(values) or 1), xlabel=unit, title=title)


def _describe(points: Sequence[Place], observer: Observer) -> str:
    def summarise(point: Place) -> str:
        bound, lower = point.bound(observer), point.lower(observer)
        unproven = {"trivial": "nothing proven", "assumed": "0 by assumption"}
        upper = unproven.get(bound.basis, f"at most {bound.risk.leakage:.2g}")
        measured = "not tested" if lower is None else f"at least {lower:.2g}"
        return f"{point.number}: {_name(point)} ({upper}, {measured})"

    return (
        "The true leakage lies between the measured lower bound and the upper bound; lower and "
        "further left is better. An upper bound covers all rounds, and a lower one only those "
        f"replayed, so a lower bound of 0 proves nothing. {'; '.join(map(summarise, points))}."
    )


def _draw_leakage(axes: Axes, points: Sequence[Place], observer: Observer) -> None:
    """Each protection's true leakage lies on the line between its two markers."""
    axes.set_yscale("function", functions=(_root, lambda root: root * np.abs(root)))
    axes.set_yticks([0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4])
    axes.set(ylim=(-0.004, 0.6), ylabel="Leakage", title=f"Leakage to {_TITLES[observer]}")
    style.plain_ticks(axes.yaxis)
    _loss_axis(axes, points, [])
    axes.axhline(TOTAL_LEAKAGE, color=GREY, linewidth=0.8, linestyle="--")
    _note(axes, 0.53, "on the dashed line, nothing is proven")
    marked = []
    for point in points:
        bound, lower = point.bound(observer), point.lower(observer)
        marker, size = _MARKS[point.protection.settings.aggregation.name]
        upper = bound.risk.leakage
        axes.plot(point.loss, upper, marker, color=_colour(point), mfc="none", ms=size)
        marked.append((point.loss, upper, point.number))
        if lower is not None:
            axes.plot([point.loss] * 2, [lower, upper], color=_colour(point), lw=0.7, alpha=0.5)
            axes.plot(point.loss, lower, marker, color=_colour(point), ms=size * 0.7, alpha=0.85)
            if lower > 0:
                marked.append((point.loss, lower, point.number))
        if point.selected:
            axes.plot(point.loss, upper, "o", color=COLOURS[4], mfc="none", ms=16, mew=2)
    if assumed := [str(each.number) for each in points if each.bound(observer).basis == "assumed"]:
        _note(axes, -0.0034, f"{', '.join(assumed)}: 0 by assumption")
    if all(point.lower(observer) is None for point in points):
        _note(axes, 0.3, "lower bounds not tested")
    _number(axes, marked)


def _legend_entries(points: Sequence[Place]) -> list[Line2D]:
    def entry(text: str, marker: str, colour: str, filled: bool) -> Line2D:
        face = colour if filled else "none"
        return Line2D([], [], color=colour, marker=marker, mfc=face, ms=6, ls="", label=text)

    mechanisms = dict.fromkeys(point.protection.mechanism for point in points)
    aggregations = dict.fromkeys(point.protection.settings.aggregation.name for point in points)
    return [
        entry("upper bound", "o", GREY, False),
        entry("measured lower bound", "o", GREY, True),
        *(entry(name, "o", _COLOURS[name], True) for name in mechanisms),
        *(entry(name, _MARKS[name][0], GREY, False) for name in aggregations if name != "plain"),
        *[entry("selected", "o", COLOURS[4], False) for point in points if point.selected],
    ]


def _loss_axis(axes: Axes, points: Sequence[Place], others: Sequence[float]) -> None:
    """Linear around 0 and logarithmic beyond, since losses range from none to all."""
    ends = [*(point.loss for point in points), *others]
    low, high = min(1.3 * min(ends), -0.001), max(1.8 * max(ends), 0.004)
    axes.set_xscale("symlog", linthresh=_LINEAR_LOSS, linscale=0.8)
    axes.set_xticks([tick for tick in _LOSS_TICKS if low <= tick <= high])
    axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:g}")
    axes.set_xticks([], minor=True)
    against = "" if all(point.protection.loss for point in points) else ", against the best run"
    axes.set(xlim=(low, high), xlabel=f"Accuracy lost, in points{against}")


def _root(values: np.ndarray) -> np.ndarray:
    """Small leakages grow with the square of the signal, so the axis shows their root."""
    return np.asarray(np.sign(values) * np.sqrt(np.abs(values)))


def _note(axes: Axes, height: float, text: str) -> None:
    place = axes.get_yaxis_transform()
    axes.text(0.99, height, text, transform=place, ha="right", va="bottom", color=GREY, size=8)


def _number(axes: Axes, marked: Sequence[tuple[float, float, int]]) -> None:
    """Write each marker's number beside it. Markers that lie close together get one label."""
    to_axes = (axes.transScale + axes.transLimits).transform
    clusters: list[tuple[tuple[float, float], list[int]]] = []
    for x, y, number in sorted(marked, key=lambda each: (-each[0], each[2])):
        for place, numbers in clusters:
            if (np.abs(to_axes((x, y)) - to_axes(place)) < (0.07, 0.035)).all():
                numbers.append(number)
                break
        else:
            clusters.append(((x, y), [number]))
    for place, numbers in clusters:
        text = ",".join(map(str, sorted(set(numbers))))
        gaps = [to_axes(other) - to_axes(place) for other, _ in clusters]
        crowded = any(0 < across < 0.025 * len(text) and abs(up) < 0.035 for across, up in gaps)
        offset, side = ((-9, 7), "right") if crowded else ((5, 4), "left")
        axes.annotate(text, place, offset, textcoords="offset points", ha=side, fontsize=8)
