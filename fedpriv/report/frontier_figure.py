"""Leakage against utility loss for each observer, with the cost, and the theorem behind it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedpriv.core.settings.base import Observer
from fedpriv.privacy.no_free_lunch import no_free_lunch
from fedpriv.report import frontier_panels as panels
from fedpriv.report.frontier_panels import OBSERVERS, Point
from fedpriv.report.style import COLOURS, GREY, PANEL, Chart, new_figure, styled
from fedpriv.runs.sweeps.groups import protections
from fedpriv.runs.sweeps.select import read_selection
from fedpriv.runs.sweeps.sweep import Sweep

_ROW_HEIGHT = 0.2  # inches


def charts(sweep: Sweep) -> list[Chart]:
    """The frontier in panels that fit a phone."""
    points = _points(sweep, None)
    found = []
    for observer in OBSERVERS:
        drawn = new_figure(PANEL[0], PANEL[1] + 0.7)
        panels.draw_leakage(drawn.subplots(), points, observer)
        drawn.legend(handles=panels.legend_entries(points), loc="outside lower center", ncols=3)
        title = f"Leakage to {panels.TITLES[observer]}"
        found.append(Chart(f"frontier_{observer}", title, _describe(points, observer), drawn))
    drawn = new_figure(2 * PANEL[0] + 1, 1 + _ROW_HEIGHT * len(points))
    _draw_rows(list(drawn.subplots(1, 4, sharey=True, width_ratios=[3, 3, 2, 2])), points)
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
    return [*found, Chart("no_free_lunch", "No free lunch", about, theorem_figure())]


def figure(sweep: Sweep, selected: int | None = None) -> Figure:
    """All of the frontier on one page. `selected` is a job, by default `fedpriv select`'s."""
    points = _points(sweep, selected)
    rows = 1 + _ROW_HEIGHT * len(points)
    with styled():
        drawn = new_figure(12, 4.4 + rows)
        grid = drawn.add_gridspec(2, height_ratios=[4.4, rows])
        top, bottom = drawn.add_subfigure(grid[0]), drawn.add_subfigure(grid[1])
        for axes, observer in zip(top.subplots(1, 3), OBSERVERS, strict=True):
            panels.draw_leakage(axes, points, observer)
        top.legend(handles=panels.legend_entries(points), loc="outside upper center", ncols=9)
        _draw_rows(list(bottom.subplots(1, 4, sharey=True, width_ratios=[3, 3, 2, 2])), points)
    return drawn


def theorem_figure() -> Figure:
    """Randomised response on a release that equals the secret bit three times in four."""
    release, flips = np.array([[0.75, 0.25], [0.25, 0.75]]), np.linspace(0, 0.5, 51)
    found = [no_free_lunch(release, release @ [[1 - p, p], [p, 1 - p]]) for p in flips]
    leakage = np.array([each.leakage for each in found])
    price = np.array([each.variation_constant * each.total_variation for each in found])
    bare = found[0].unprotected_leakage
    with styled():
        drawn = new_figure()
        axes = drawn.subplots()
        axes.plot(flips, leakage + price, color=COLOURS[1], label="leakage + ½(exp 2ξ − 1) · TV")
        axes.fill_between(flips, bare, leakage + price, color=COLOURS[1], alpha=0.1, label="slack")
        axes.axhline(bare, color=GREY, linestyle="--", label="C₁, the leakage without protection")
        axes.plot(flips, leakage, color=COLOURS[0], label="leakage")
        adaptive = [each.adaptive_leakage for each in found]
        axes.plot(flips, adaptive, ":", color=COLOURS[0], label="leakage if the attacker adapts")
        axes.set(
            xlim=(0, 0.5), ylim=(0, 0.5), xlabel="Chance that the protection flips the release"
        )
        axes.set(ylabel="Leakage", title=f"The sum never falls below C₁ (ξ = {found[0].xi:.3f})")
        axes.legend(loc="upper left")
    return drawn


def _points(sweep: Sweep, selected: int | None) -> list[Point]:
    if selected is None and (selection := read_selection(sweep)):
        selected = selection.job
    found = protections(sweep)
    paired, best = all(each.loss for each in found), max(each.accuracy for each in found)
    return [
        Point(
            number,
            each,
            each.loss.mean if paired and each.loss else best - each.accuracy,
            any(outcome.job == selected for outcome in each.outcomes),
        )
        for number, each in enumerate(found, 1)
    ]


def _draw_rows(axes: Sequence[Axes], points: Sequence[Point]) -> None:
    panels.name_rows(axes[0], points)
    panels.draw_losses(axes[0], points)
    panels.draw_attacks(axes[1], points)
    sent = [point.protection.bytes_per_round / 1e6 for point in points]
    panels.draw_cost(axes[2], points, sent, "MB a round")
    times = [point.protection.seconds_per_round for point in points]
    panels.draw_cost(axes[3], points, times, "Seconds a round")
    axes[2].set_title("Bytes sent")
    axes[3].set_title("Time")


def _describe(points: Sequence[Point], observer: Observer) -> str:
    def summarise(point: Point) -> str:
        bound, lower = point.bound(observer), point.lower(observer)
        upper = {"trivial": "nothing proven", "assumed": "0 by assumption"}.get(
            bound.basis, f"at most {bound.risk.leakage:.2g}"
        )
        measured = "not tested" if lower is None else f"at least {lower:.2g}"
        return f"{point.number}: {point.name} ({upper}, {measured})"

    return (
        "The true leakage lies between the measured lower bound and the upper bound; lower and "
        "further left is better. An upper bound covers all rounds, and a lower one only those "
        f"replayed, so a lower bound of 0 proves nothing. {'; '.join(map(summarise, points))}."
    )
