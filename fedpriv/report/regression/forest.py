"""A regression's forest plot: a dot for each coefficient, and a line for its interval."""

import math

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fedpriv.core.arrays import Ints
from fedpriv.jobs.regression.contrasts import each_coefficient
from fedpriv.jobs.regression.fit import Coefficient, Fit
from fedpriv.report.regression.table import NOT_ESTIMABLE, ratio_heading
from fedpriv.report.toolkit import style
from fedpriv.report.toolkit.style import COLOURS, GREY, INK, Chart

_MOST_ROWS, _WIDTH, _NAME_WIDTH = 50, 9.6, 60
_CAPTION = (
    "Each dot is an estimate, and its line a 95% interval. One that crosses the upright line shows "
    "no clear difference."
)
_ROUND_FALLS = np.array([0.98, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3, 0.2, 0.1, 0.03, 0.01, 0.001])
_ROUND_RATIOS = np.array([1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 30, 100, 1000])


def forest(fit: Fit, name: str) -> Chart | None:
    """Return the plot, unless it would be empty. Call this within `style.styled`."""
    terms = [at for at, each in enumerate(fit.coefficients) if each.variables]
    places = sorted(terms, key=lambda at: fit.coefficients[at].place)[:_MOST_ROWS]
    shown, found = [fit.coefficients[at] for at in places], each_coefficient(fit)
    steps = np.array([each.step for each in shown])
    values, ends = steps * found.effect[places], steps[:, None] * found.conf_int()[places]
    if np.isnan(values).all():
        return None
    names, rows = _lines(shown)
    labels = [style.label(name, _NAME_WIDTH) for name in names]
    tallest = max(each.count("\n") + 1 for each in labels)
    figure = style.new_figure(_WIDTH, 0.9 + (0.08 + 0.135 * tallest) * len(names))
    figure.set_layout_engine("constrained", w_pad=0.15)
    axes = figure.subplots()
    axes.axvline(0, color=INK, lw=0.8)
    axes.hlines(rows, *ends.T, color=COLOURS[0])
    axes.plot(values, rows, "o", color=COLOURS[0])
    for row in rows[np.isnan(values)].tolist():
        axes.annotate(
            NOT_ESTIMABLE,
            (0.02, row),
            xycoords=("axes fraction", "data"),
            va="center",
            size=8,
            style="italic",
            color=GREY,
        )
    axes.set_yticks(range(len(names)), labels, linespacing=1.0)
    for row, label in enumerate(axes.get_yticklabels()):
        if row not in rows or shown[rows.tolist().index(row)].reference in (None, "False"):
            label.set_fontweight("bold")
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)
    axes.tick_params(axis="y", length=0)
    measure = f"Difference in the mean of {fit.outcome}"
    if fit.is_multiplicative:
        measure = (
            f"{ratio_heading(fit)[1]} {'in' if fit.family == 'gaussian' else 'for'} {fit.outcome}"
        )
        axes.set_xticks(*_ratio_ticks(*axes.get_xlim(), as_percent=fit.family == "gaussian"))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:z,.6g}"))
    axes.set_xlabel(style.label(measure, 50))
    text = _CAPTION
    if len(terms) > len(shown):
        text += f" These are the first {_MOST_ROWS} terms."
    return Chart(name, measure, text, figure)


def _lines(shown: list[Coefficient]) -> tuple[list[str], Ints]:
    """Return each line's name, and each coefficient's line. A category's levels get a heading."""
    names, rows, heading = [], [], ""
    for own in shown:
        name = own.variables[0] if own.is_plain else own.name
        if own.is_plain and own.level is None:
            name = f"{name}, {own.step_words} higher"
        elif own.level is not None and own.reference != "False":
            if heading != (heading := f"{name}, against {own.reference}"):
                names.append(heading)
            name = own.level
        rows.append(len(names))
        names.append(name)
    return names, np.array(rows)


def _ratio_ticks(low: float, high: float, as_percent: bool) -> tuple[list[float], list[str]]:
    """Return round ratios that lie well apart on an axis of their logarithms, and their labels."""
    ticks = [0.0]
    for side in (np.log(_ROUND_FALLS), np.log(_ROUND_RATIOS)):
        last = 0.0
        for place in side.tolist():
            if low <= place <= high and abs(place - last) >= (high - low) / 12:
                ticks.append(last := place)
    if as_percent:
        return ticks, [f"{math.expm1(each):+,.0%}" if each else "0" for each in ticks]
    return ticks, [f"{math.exp(each):,.3g}" if each < 6 else "1,000" for each in ticks]
