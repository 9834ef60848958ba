"""One look for every figure. Draw inside `styled()`, on `new_figure`, and return a `Chart`."""

import contextlib
import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from fedpriv.core.console import isolated, printable, unfenced
from fedpriv.core.result import Estimate

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
INK, GREY, PALE = "#1c2430", "#6b7480", "#e3e6ea"
PANEL = (4.6, 3.3)  # inches: one panel stays legible on a phone, and fits a journal's column

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a "$" in a region's name is a dollar sign
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9.5,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "grid.color": PALE,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handletextpad": 0.4,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "savefig.dpi": 150,
    "savefig.facecolor": "white",
    "svg.fonttype": "none",  # the reader's fonts then draw any script
    "svg.hashsalt": "fedpriv",
    "pdf.fonttype": 42,  # journals refuse the default Type 3
}
_MOST_LINES, _ROW_WIDTH = 4, 30
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_NOT_IN_XML = re.compile(r"[\t\n\ud800-\udfff\ufffe\uffff]")


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@dataclass(frozen=True)
class Chart:
    name: str  # of its files; never the user's text
    title: str
    description: str  # what it shows, with its main numbers: the caption and the text alternative
    figure: Figure

    @property
    def is_wide(self) -> bool:
        return self.figure.get_figwidth() > 1.3 * PANEL[0]

    def render(self, kind: str) -> bytes:
        """The figure as an "svg", "pdf" or "png" file."""
        content = io.BytesIO()
        with styled():
            if self.figure.get_layout_engine() is not None:
                # Laid out once for all formats, and without the trial drawing that saving adds.
                self.figure.get_layout_engine().execute(self.figure)  # type: ignore[union-attr]
                self.figure.set_layout_engine(None)
            self.figure.savefig(content, format=kind, metadata=_UNDATED.get(kind))
        return content.getvalue()


def new_figure(width: float = PANEL[0], height: float = PANEL[1]) -> Figure:
    """Made without pyplot, so that no window opens and nothing needs closing."""
    return Figure(figsize=(width, height), layout="constrained")


def new_panel(height: float = PANEL[1]) -> tuple[Figure, Axes]:
    figure = new_figure(height=height)
    return figure, figure.subplots()


def label(text: str, width: int = 28) -> str:
    """The user's text, fit for a tick or a legend: on lines of this width, and cut at the end
    only if it fills more than `_MOST_LINES` of them."""
    plain = unfenced(_NOT_IN_XML.sub(" ", printable(text)))
    lines = textwrap.wrap(plain, width, max_lines=_MOST_LINES, placeholder="…")
    text = "\n".join(map(isolated, lines))
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text  # or legends drop it


def labels(texts: Sequence[str], width: int) -> list[str]:
    """Each text's `label`. Those that shortening made the same are numbered."""
    short = [label(text, width) for text in texts]
    return [
        f"{each} ({short[: position + 1].count(each)})" if short.count(each) > 1 else each
        for position, each in enumerate(short)
    ]


def estimates(axes: Axes, xs: Sequence[float], found: Sequence[Estimate], **look: Any) -> None:
    """A line through the estimates, with a bar for each interval."""
    (line,) = axes.plot(xs, [each.value for each in found], **look)
    axes.vlines(xs, *zip(*(each.ends for each in found), strict=True), color=line.get_color(), lw=1)


def name_rows(axes: Axes, names: Sequence[str], width: int = _ROW_WIDTH) -> None:
    """Label the rows from the top, and make the figure tall enough for their lines."""
    axes.set_yticks(range(len(names)), labels(names, width), linespacing=1.0)
    axes.set_ylim(len(names) - 0.5, -0.5)
    figure = axes.figure.figure  # the whole, of which the axes may lie in a part
    figure.set_figheight(max(figure.get_figheight(), height_for(names, width)))


def height_for(names: Sequence[str], width: int = _ROW_WIDTH) -> float:
    """The inches that a panel needs for a row of each name, with its axis and legend."""
    lines = max((label(name, width).count("\n") + 1 for name in names), default=1)
    return max(PANEL[1], 1.1 + len(names) * (0.06 + 0.135 * lines))


def rounds_axis(axes: Axes, ticks: int = 7, fewest: int = 2) -> None:
    axes.set_xlabel("Round")
    axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, min_n_ticks=fewest))


def legend_below(figure: Figure | SubFigure, columns: int) -> None:
    """One legend for all panels, clear of the data. Long names get fewer columns."""
    entries = {
        name: handle
        for axes in figure.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        longest = max(len(line) for name in entries for line in name.split("\n"))
        fitting = int(figure.bbox.width / figure.dpi / (0.36 + 0.062 * longest))
        place: dict[str, Any] = {"loc": "outside lower center", "columnspacing": 1.0}
        figure.legend(entries.values(), entries, ncols=max(min(columns, fitting), 1), **place)


def plain_ticks(axis: Axis, percent: bool = False) -> None:
    """Call this on a log axis, whose own labels are mathtext, and on an axis of fractions."""
    scale, sign = (100, "%") if percent else (1, "")
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * scale:g}{sign}"))
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log" and high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_minor_locator(NullLocator())
