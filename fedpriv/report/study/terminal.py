"""A study's tables on the terminal."""

import csv
import math
import sys
from collections.abc import Sequence

from fedpriv.core.console import say, show_table
from fedpriv.core.files import inert_cell
from fedpriv.jobs.tables.figures import Figures
from fedpriv.study.tables import Preview

COVERS = {
    "records": "The 95% intervals allow for the noise, and cover the figures of these records.",
    "population": "The 95% intervals allow for the noise and the sampling, and cover the figures "
    "of the population.",
}
LOST = "cannot be told from the noise"
_MOST_ROWS = 200


def shown(figures: Figures, values: Sequence[float | None]) -> list[str]:
    """Return a table's values with as many digits as its narrowest intervals deserve."""
    pairs = zip(figures.low, figures.high, strict=True)
    widths = [high - low for low, high in pairs if low is not None and high is not None]
    scale, unit = (100, "%") if figures.statistic == "share" else (1, "")
    narrowest = scale * min(filter(None, widths), default=1.0)
    decimals = 0 if figures.statistic == "count" else max(0, 1 - math.floor(math.log10(narrowest)))
    return ["" if each is None else f"{scale * each:z,.{decimals}f}{unit}" for each in values]


def print_figures(figures: Figures) -> None:
    printed, low, high = (shown(figures, v) for v in (figures.printed, figures.low, figures.high))
    rows = [
        [*(cell or ["All"]), value + " *" * lost + "  " * (not lost), f"{start} to {end}"]
        for cell, value, start, end, lost in zip(
            figures.cells, printed, low, high, figures.lost, strict=True
        )
    ]
    say(figures.title)
    header = [*(figures.by or [""]), figures.statistic.capitalize() + "  ", "95% interval"]
    show_table(header, rows[:_MOST_ROWS], labels=len(header) - 2)
    if len(rows) > _MOST_ROWS:
        say(f"{len(rows) - _MOST_ROWS:,} more cells follow. Ask again with --csv, which is free.")
    marked = [f"* This figure {LOST}."] if any(figures.lost[:_MOST_ROWS]) else []
    say(" ".join([*marked, COVERS[figures.covers], *figures.notes]) + "\n")


def print_csv(tables: Sequence[Figures]) -> None:
    """Print the unbiased figures, with an empty line between tables."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for at, figures in enumerate(tables):
        if at:
            writer.writerow([])
        writer.writerow(map(inert_cell, [*figures.by, "estimate", "low", "high"]))
        values = zip(figures.cells, figures.estimate, figures.low, figures.high, strict=True)
        writer.writerows([*map(inert_cell, cell), *numbers] for cell, *numbers in values)


def print_preview(found: Preview) -> None:
    say(f"At ε = {found.epsilon:.3g}:")
    for margin in found.margins:
        say(f"  {margin.title}: {margin.words}")
    say("Nothing was spent." + " The budget could not pay for this." * (not found.affordable))
