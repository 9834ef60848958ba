"""A study's tables on the terminal."""

import csv
import sys
from collections.abc import Sequence
from itertools import product

from fedpriv.core.console import say, show_table
from fedpriv.core.files import inert_cell
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.tables.figures import Figures
from fedpriv.report.study.cells import LOST, Cells
from fedpriv.study.tables import Preview, Table

_MOST_ROWS = 200


def print_table(table: Table, schema: Schema) -> None:
    cells, figures = Cells(table, schema, number=1), table.figures
    places = list(product(*cells.shown))
    rows = [
        [
            *(column.labels[at] for column, at in zip(cells.columns, place, strict=True)),
            cells.figure(place) + (" *" if cells.lost[place] else "  "),
            cells.interval(place),
        ]
        for place in places[:_MOST_ROWS]
    ]
    say(figures.title)
    header = [*figures.by, f"{cells.measure}  ", "95% interval"]
    show_table(header, rows, labels=len(figures.by))
    notes = list(cells.notes)
    if any(cells.lost[place] for place in places[:_MOST_ROWS]):
        notes.insert(0, f"* This figure {LOST}.")
    if left_out := cells.lost.size - len(rows):
        why = "" if len(places) > _MOST_ROWS else ", which hold little but noise,"
        notes.append(f"{left_out:,} more cells{why} are not shown. --csv gives all, at no cost.")
    say(" ".join(notes) + "\n")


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
    too_much = ", which is more than is left" * (not found.affordable)
    say(f"It would take {found.of_budget:.1%} of the budget{too_much}. Nothing was spent.")
