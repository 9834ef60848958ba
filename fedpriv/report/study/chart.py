"""A table's chart: a dot for each figure, and a line for its interval.

The column with the most labels runs down the side. One with few gets a colour for each, and the
rest a panel for each combination of theirs.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fedpriv.report.study.cells import Cells, Place
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS, Chart

_MOST_COLOURS, _MOST_ROWS, _ROWS_IN_ALL_PANELS, _MOST_PANELS, _ACROSS = 4, 60, 80, 18, 6
_WIDE = 9.6  # inches
_MOST_NAMED = 4
_WORD: dict[str, Any] = {"ha": "center", "va": "center", "size": 7, "style": "italic", "alpha": 0.7}


@dataclass(frozen=True)
class _Layout:
    """Each part is a list of positions, and each of those a position for some of the columns."""

    rows: list[dict[int, int]]
    colours: list[dict[int, int]]
    panels: list[dict[int, int]]
    remarks: list[str]  # on what is left out

    @staticmethod
    def place(*parts: dict[int, int]) -> Place:
        return tuple(at for _, at in sorted(pair for part in parts for pair in part.items()))


def chart(cells: Cells) -> Chart | None:
    """Return the chart, unless there is nothing to compare. Call this within `style.styled`."""
    if cells.lost.size < 2 or cells.lost.all():
        return None
    layout = _layout(cells)
    lines = math.ceil(len(layout.panels) / _ACROSS)
    across = math.ceil(len(layout.panels) / lines)
    names = style.labels([_name(cells, row) for row in layout.rows], 26 if across == 1 else 40)
    tallest = max(name.count("\n") + 1 for name in names)
    row_height = max(0.07 + 0.135 * tallest, 0.08 + 0.09 * len(layout.colours))
    panel_height = len(names) * row_height + 0.7 + 0.4 * (across > 1)
    width = style.PANEL[0] if across == 1 else _WIDE
    figure = style.new_figure(width, 0.6 + lines * panel_height)
    places = [layout.place(*each) for each in product(layout.panels, layout.colours, layout.rows)]
    limits, has_lost = _limits(cells, places), any(cells.lost[place] for place in places)
    varying = [axis for axis in layout.panels[0] if len({p[axis] for p in layout.panels}) > 1]
    titles = _panel_titles(cells, layout, varying, 84 // across)
    for at, (panel, title) in enumerate(zip(layout.panels, titles, strict=True)):
        axes = figure.add_subplot(lines, across, at + 1)
        axes.set(xlim=limits, ylim=(len(names) - 0.5, -0.5))
        _draw(axes, cells, layout, panel)
        _frame(
            axes,
            cells,
            names if at % across == 0 else [],
            ticks=5 if across < 3 else 3 if across < 5 else 2,
        )
        axes.set_title(title, fontsize=9)
    if across == 1:
        axes.set_xlabel(style.label(_axis_title(cells, layout, varying), 36))
    else:
        figure.suptitle(style.label(_axis_title(cells, layout, varying), 100), fontsize=10)
    style.legend_below(figure, _MOST_COLOURS)
    text = ["A dot is a figure. Its line is the 95% interval, which the dot may hide."]
    text += ["A hollow dot, or “lost”, is a figure that is lost in the noise."] * has_lost
    return Chart(cells.name, cells.title, " ".join([*text, *layout.remarks]), figure)


def _layout(cells: Cells) -> _Layout:
    count, remarks, kept, gone = len(cells.columns), [], {}, []
    for axis, column in enumerate(cells.columns):
        known = [count < 2 or not own.all() for own in np.moveaxis(cells.lost, axis, 0)]
        kept[axis] = [at for at in cells.shown[axis] if known[at]] or cells.shown[axis]
        if own := [f"“{column.labels[at]}”" for at in cells.shown[axis] if at not in kept[axis]]:
            which = numbers.listing(own) if len(own) <= _MOST_NAMED else f"{len(own):,} values"
            gone.append(f"{which} of {column.name}")
    if gone:
        remarks.append(f"Wholly lost, and not drawn: {'; '.join(gone)}.")
    answers = count - 1 if cells.figures.statistic == "share" and count > 1 else None
    if answers is not None and len(kept[answers]) == len(cells.shown[answers]) == 2:
        kept[answers] = kept[answers][-1:]  # the other of the two is what this one leaves
    # Of two that are as long, a scale or else the earlier one runs down the side.
    by_length = sorted(kept, key=lambda at: (len(kept[at]), cells.columns[at].is_ordered, -at))
    side = next(at for at in reversed(by_length) if at != answers or len(kept[at]) > _MOST_PANELS)
    rest = [at for at in by_length if at != side]
    coloured = [at for at in rest if 1 < len(kept[at]) <= _MOST_COLOURS][:1]

    def combinations(axes: list[int], most: int, noun: str) -> list[dict[int, int]]:
        found = [dict(zip(axes, each, strict=True)) for each in product(*(kept[a] for a in axes))]
        if len(found) > most:
            remarks.append(f"Only the {most} most certain of {len(found):,} {noun} are drawn.")
            certain = sorted(range(len(found)), key=lambda at: _doubt(cells, found[at]))
            found = [found[at] for at in sorted(certain[:most])]
        return found

    panels = combinations(sorted(set(rest) - set(coloured)), _MOST_PANELS, "panels")
    most_rows = min(_MOST_ROWS, _ROWS_IN_ALL_PANELS // math.ceil(len(panels) / _ACROSS))
    layout = _Layout(
        combinations([side], most_rows, "rows"),
        combinations(coloured, _MOST_COLOURS, "colours"),
        panels,
        remarks,
    )
    if not cells.columns[side].is_ordered:
        layout.rows.sort(key=lambda row: _rank(cells, layout, row))
    return layout


def _doubt(cells: Cells, part: dict[int, int]) -> tuple[int, float]:
    """Return how many of these cells are lost, and how wide the others are for their size."""
    index = tuple(part.get(axis, slice(None)) for axis in range(len(cells.columns)))
    lost, widths = np.asarray(cells.lost[index]), np.asarray(cells.high[index] - cells.low[index])
    size = np.abs(np.asarray(cells.printed[index])[~lost]).sum()
    return int(lost.sum()), float(widths[~lost].sum() / (size or 1))


def _rank(cells: Cells, layout: _Layout, row: dict[int, int]) -> tuple[bool, float]:
    """Names go from the highest figure down. "(other)" and "(missing)" stay last."""
    ((axis, at),) = row.items()
    places = [layout.place(row, *each) for each in product(layout.panels, layout.colours)]
    known = [cells.printed[place] for place in places if not cells.lost[place]]
    return at not in cells.columns[axis].named, -float(np.mean(known)) if known else math.inf


def _name(cells: Cells, part: dict[int, int], in_full: bool = False) -> str:
    own = [(cells.columns[axis], at) for axis, at in part.items()]
    return ", ".join(f"{column.name}: " * in_full + column.labels[at] for column, at in own)


def _panel_titles(cells: Cells, layout: _Layout, varying: list[int], width: int) -> list[str]:
    """A title names its columns too, if two lines hold that."""
    parts = [{axis: panel[axis] for axis in varying} for panel in layout.panels]
    in_full = all(len(_name(cells, part, in_full=True)) <= 2 * width for part in parts)
    return [style.label(_name(cells, part, in_full), width) for part in parts]


def _axis_title(cells: Cells, layout: _Layout, varying: list[int]) -> str:
    """Say what is measured, what the panels are by, and which conditions they all share."""
    fixed = {axis: at for axis, at in layout.panels[0].items() if axis not in varying}
    text = cells.measure + f" ({_name(cells, fixed, in_full=True)})" * bool(fixed)
    if cells.figures.statistic == "share" and len(cells.columns) > 1:
        text += f" within each {numbers.listing([column.name for column in cells.columns[:-1]])}"
    panels = numbers.listing([cells.columns[axis].name for axis in varying])
    return text + f": a panel for each {panels}" * bool(varying)


def _limits(cells: Cells, places: list[Place]) -> tuple[float, float]:
    """A lost figure's interval can be huge, and does not count. Amounts are seen against 0."""
    known = [place for place in places if not cells.lost[place]]
    ends = [each[place] for place in known for each in (cells.low, cells.printed, cells.high)]
    ends += [0.0] * (cells.figures.statistic in ("count", "share", "total") or not ends)
    room = 0.04 * (max(ends) - min(ends)) or 1.0
    return min(ends) - room, max(ends) + room


def _draw(axes: Axes, cells: Cells, layout: _Layout, panel: dict[int, int]) -> None:
    count, (left, right) = len(layout.colours), axes.get_xlim()
    for k, colour in enumerate(layout.colours):
        index = tuple(zip(*(layout.place(panel, colour, row) for row in layout.rows), strict=True))
        x, low, high = (each[index] for each in (cells.printed, cells.low, cells.high))
        lost = cells.lost[index]
        y = np.arange(len(x)) + 0.7 * (k - (count - 1) / 2) / count
        name = style.label(_name(cells, colour, in_full=True)) if colour else None
        axes.hlines(y[~lost], low[~lost], high[~lost], color=COLOURS[k], lw=1.4)
        axes.plot(x[~lost], y[~lost], MARKERS[k], color=COLOURS[k], label=name)
        hollow = lost & (left <= x) & (x <= right)
        axes.hlines(y[hollow], low[hollow], high[hollow], color=COLOURS[k], lw=1, alpha=0.25)
        axes.plot(x[hollow], y[hollow], MARKERS[k], color=COLOURS[k], mfc="white", alpha=0.6)
        for row in y[lost & ~hollow]:
            middle = (left + right) / 2
            axes.text(middle, row, "lost", color=COLOURS[k], **_WORD, in_layout=False)


def _frame(axes: Axes, cells: Cells, names: list[str], ticks: int) -> None:
    """Lines between the rows lead the eye, and cannot be taken for intervals."""
    rows = round(axes.get_ylim()[0] + 0.5)
    axes.set_yticks(range(len(names)), names, linespacing=1.0)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    shaded = np.arange(0, rows, 2)
    across = axes.get_yaxis_transform()
    axes.barh(shaded, 1, height=1, color=GREY, alpha=0.07, lw=0, zorder=0, transform=across)
    whole = cells.figures.statistic == "count"
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10], integer=whole))
    if cells.figures.statistic == "share":
        style.plain_ticks(axes.xaxis, percent=True)
    else:
        axes.xaxis.set_major_formatter(lambda value, _: numbers.short(value))
