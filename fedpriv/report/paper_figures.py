"""Our counterparts of the paper's Figures 3 to 6: for each table, its budget and its attacks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fedpriv.experiments import paper
from fedpriv.report import numbers, style
from fedpriv.report.paper_tables import attack_figure, by_dataset, published_attack, tables
from fedpriv.report.style import COLOURS, GREY, INK, MARKERS, Chart
from fedpriv.report.sweep_points import Point, describe_intervals
from fedpriv.report.table import Estimate
from fedpriv.runs.sweeps.sweep import Sweep

__all__ = ["charts", "tables"]

_FIRST_NUMBER = {"opinion": 3, "wages": 5}  # of the paper's two figures for each
_MECHANISMS = {"dp_sgd": "DP-SGD", "gaussian": "Gaussian"}


def charts(sweep: Sweep) -> list[Chart]:
    found = []
    for dataset, points in by_dataset(sweep).items():
        if (number := _FIRST_NUMBER.get(dataset)) and any(point.noise for point in points):
            if any(point.noise and not point.refuted for point in points):
                found.append(_budgets(number, dataset, points))
            found.append(_attacks(number + 1, dataset, points))
    return found


def _noisy(points: Sequence[Point], mechanism: str) -> list[Point]:
    """Without those calibrated to an ε, whose regions have no one multiplier."""
    own = [
        point
        for point in points
        if point.mechanism == mechanism and point.noise and not point.run.settings.mechanism.epsilon
    ]
    return sorted(own, key=lambda point: point.noise or 0)


def _look(position: int, point: Point) -> dict[str, Any]:
    return {"color": COLOURS[position % len(COLOURS)], "label": f"noise {point.noise:g}"}


def _budgets(number: int, dataset: str, points: Sequence[Point]) -> Chart:
    figure = style.new_figure(10, 3.3)
    sampled, orders, whole = figure.subplots(1, 3)
    ends = []
    for (mechanism, name), axes in zip(_MECHANISMS.items(), (sampled, whole), strict=True):
        own = [point for point in _noisy(points, mechanism) if not point.refuted]
        for position, point in enumerate(own):
            run, regions = point.run, point.summaries[0]["privacy"]["regions"]
            worst = [max(regions, key=lambda region: regions[region]["epsilon"])]
            rounds = np.unique(np.geomspace(1, run.recipe.rounds, 6).round().astype(int)).tolist()
            spent = {n: each for n in rounds if (each := paper.spent_after(run, n, worst))}
            marker = MARKERS[position % len(MARKERS)]
            for column, panel in enumerate((axes, orders) if axes is sampled else (axes,)):
                values = [each[column] for each in spent.values()]
                panel.plot(list(spent), values, marker, linestyle="-", **_look(position, point))
        axes.set(title=f"{name}: ε", ylabel="ε, worst region", ylim=(0, None))
        if own:
            span = " to ".join(numbers.epsilon(each.epsilon) for each in (own[-1], own[0]))
            ends.append(f"{span} with {mechanism}")
    orders.set(title="DP-SGD: best Rényi order", ylabel="Order, worst region", yscale="log")
    style.plain_ticks(orders.yaxis)
    for axes in figure.axes:
        _rounds_axis(axes)
    style.legend_below(figure, 6)
    text = (
        f"ε grows with the rounds, and ends at {numbers.listing(ends)}. The best Rényi order falls "
        "with the rounds and rises with the noise, as the paper's “RDP” does."
    )
    title = f"Figure {number}: the privacy budget on {dataset}"
    return Chart(f"paper_figure_{number}", title, text, figure)


def _attacks(number: int, dataset: str, points: Sequence[Point]) -> Chart:
    figure = style.new_figure(10, 7)
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    bare = [point for point in points if point.mechanism == "none"]
    learning = iter(top.subplots(1, 4, sharey=True))
    for key, score in (("accuracy", "Accuracy"), ("f1", "F1")):
        for mechanism, name in _MECHANISMS.items():
            _learning(axes := next(learning), bare, _noisy(points, mechanism), key)
            axes.set_title(f"{score}: {name}", size=9)
    style.legend_below(top, 6)
    panels = bottom.subplots(1, 3, sharey=True)
    for axes, (mechanism, name) in zip(panels, _MECHANISMS.items(), strict=False):
        _as_published(axes, dataset, [*bare, *_noisy(points, mechanism)])
        axes.set_title(f"The paper's attacks: {name}", size=9)
    for position, (mechanism, name) in enumerate(_MECHANISMS.items()):
        own, look = [*bare, *_noisy(points, mechanism)], {"color": COLOURS[3 + position]}
        _line(panels[2], own, _update_attack, marker=MARKERS[3 + position], label=name, **look)
        _line(panels[2], own, lambda point: Estimate(point.limit("auc")), linestyle=":", **look)
    panels[2].plot([], [], ":", color=INK, label="proven limit")
    panels[2].set_title("The server's attack on the updates, AUC", size=9)
    panels[0].set_ylabel("Accuracy, or AUC")
    for axes in panels:
        axes.axhline(0.5, color=GREY, linewidth=1, zorder=1.5)
        axes.set_xlabel("Noise multiplier")
    style.legend_below(bottom, 4)
    title = f"Figure {number}: learning and attacks on {dataset}"
    return Chart(f"paper_figure_{number}", title, _describe(points), figure)


def _update_attack(point: Point) -> Estimate | None:
    return attack_figure(point, "update_regression", "auc")


def _learning(axes: Axes, bare: Sequence[Point], noisy: Sequence[Point], key: str) -> None:
    for position, point in enumerate([*noisy, *bare]):
        look = _look(position, point) if point.noise else {"color": INK, "label": "no noise"}
        curve = np.mean([each["utility"]["by_round"][key] for each in point.summaries], axis=0)
        axes.plot(curve, "-" if point.noise else "--", **look)
    _rounds_axis(axes)


def _as_published(axes: Axes, dataset: str, points: Sequence[Point]) -> None:
    def theirs(point: Point) -> Estimate | None:
        return Estimate(value) if (value := published_attack(dataset, point.noise)) else None

    _line(axes, points, theirs, color=INK, linestyle="--", marker="x", label="published attack")
    lines: dict[str, Callable[[Point], Estimate | None]] = {
        "our task accuracy": lambda point: point.utility("accuracy"),
        "Algorithm 2, balanced": lambda point: attack_figure(point, "gap", "accuracy"),
        "shadow, balanced": lambda point: attack_figure(point, "shadow", "accuracy"),
    }
    for (name, read), colour, marker in zip(lines.items(), COLOURS, MARKERS, strict=False):
        _line(axes, points, read, color=colour, marker=marker, label=name)


def _line(
    axes: Axes, points: Sequence[Point], read: Callable[[Point], Estimate | None], **look: str
) -> None:
    if known := {point.noise or 0.0: found for point in points if (found := read(point))}:
        style.estimates(axes, list(known), list(known.values()), **look)


def _rounds_axis(axes: Axes) -> None:
    axes.set_xlabel("Round")
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def _describe(points: Sequence[Point]) -> str:
    text = "Above, the task over the rounds; below, the attacks against the noise."
    for attack, key, name in (
        ("gap", "accuracy", "Algorithm 2's accuracy on balanced members and outsiders"),
        ("shadow", "accuracy", "The shadow attack's"),
        ("update_regression", "auc", "The AUC of the attack on the updates"),
    ):
        if found := [each.value for point in points if (each := attack_figure(point, attack, key))]:
            text += f" {name} is from {numbers.score(min(found))} to {numbers.score(max(found))}."
    return f"{text} {describe_intervals(points)}"
