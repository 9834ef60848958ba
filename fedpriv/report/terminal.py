"""Tables and notes on the terminal."""

import textwrap
from collections.abc import Iterable
from dataclasses import replace

import rich.box
import rich.table
from rich.console import RenderableType
from rich.text import Text

from fedpriv.core.console import STDOUT, isolated, printable
from fedpriv.core.stored.run import SavedRun
from fedpriv.report import experiments
from fedpriv.report.disclosure import HIDDEN_TITLE, explain, shareable, shareable_sweep
from fedpriv.report.run.tables import main_tables, regions_table
from fedpriv.report.run.verdict import caveats, verdict_of
from fedpriv.report.sweep.tables import Point, failures, sweep_caveats, sweep_table
from fedpriv.report.toolkit.table import ReportTable
from fedpriv.report.wording import COST, assumptions, warnings
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Summary
from fedpriv.runs.sweeps.sweep import Sweep

_PIPED_WIDTH = 100
_MOST_REGIONS = 20


def print_run(run: SavedRun, summary: Summary, refuted_in_sweep: bool) -> None:
    summary = shareable(run, summary)
    results = RunResults(run, summary)
    regions = regions_table(summary)
    if len(regions.rows) > 1 + _MOST_REGIONS:
        everyone, *others = regions.rows
        worst = sorted(others, key=lambda row: -float(str(row[1])))[:_MOST_REGIONS]
        note = f"These are the {len(worst)} least protected regions; tables/regions.csv has all."
        regions = replace(regions, rows=[everyone, *worst], note=f"{note} {regions.note}")
    for table in (regions, *main_tables(summary)):
        if table.name != "scores":  # the verdict gives the one that counts
            print_table(table)
    _print_notes(HIDDEN_TITLE, explain(summary, briefly=True))
    _print_notes("What the attackers knew", assumptions(summary))
    _print_notes("Caveats", caveats(results))
    verdict = verdict_of(summary, results.recorded_bound, refuted_in_sweep)
    cost = next(card for card in verdict.cards if card.title == COST)
    said = warnings(summary.privacy.caveats)  # the caveats above say the same
    remarks = [remark for remark in verdict.remarks if remark not in said]
    lines = [verdict.headline, *remarks]
    if summary.privacy.mechanism != "none":
        lines.append(f"{COST}: {cost.figure.lower()}. {cost.text}")
    _print_notes("Verdict", lines)


def print_sweep(sweep: Sweep) -> None:
    sweep = shareable_sweep(sweep)
    print_table(sweep_table(Point.by_setting(sweep)))
    for table in experiments.tables(sweep):
        if not table.is_long:
            print_table(table)
    _print_notes(HIDDEN_TITLE, explain(*(each.summary for each in sweep.finished()), briefly=True))
    _print_notes("Failed jobs", failures(sweep))
    _print_notes("Caveats", sweep_caveats(sweep))


def print_table(table: ReportTable) -> None:
    if not STDOUT.is_terminal:
        STDOUT.width = max(STDOUT.width, _PIPED_WIDTH)
    # The roomiest layout that fits: narrower gaps come first, then intervals on their own lines.
    for gap, before_interval in ((1, " "), (0, " "), (1, "\n"), (0, "\n")):
        grid = _grid(table, gap, before_interval)
        if STDOUT.measure(grid, options=STDOUT.options.update_width(999)).maximum <= STDOUT.width:
            break
    _print_heading(table.title)
    _print(grid)
    if table.note:
        _print(Text(printable(table.note), "dim"))


def _grid(table: ReportTable, gap: int, before_interval: str) -> rich.table.Table:
    columns, rows = table.shown(brief=True)
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap, 0, 0)
    )
    for position, column in enumerate(columns):
        width = max((len("   ".join(row[position])) for row in rows), default=1)
        width = width if before_interval == " " and not table.dense else 8
        heading = textwrap.fill(column.heading or "", max(width - 3, 8), break_long_words=False)
        # Folded, never cut: a number with its end missing would be another number.
        grid.add_column(
            Text(printable(heading)), justify="left" if column.is_text else "right", overflow="fold"
        )
    for row in rows:
        ends = [f"{before_interval}({each})" if each and not table.dense else "" for _, each in row]
        cells = zip(row, ends, strict=True)
        grid.add_row(
            *(Text.assemble(isolated(value), (end, "dim")) for (value, _), end in cells),
            style="bold" if table.has_total and row is rows[0] else None,
        )
    return grid


def _print_heading(title: str) -> None:
    STDOUT.print()
    STDOUT.print(Text(printable(title), "bold"))


def _print_notes(title: str, notes: Iterable[str]) -> None:
    grid = rich.table.Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for note in notes:
        grid.add_row("-", Text(printable(note)))
    if grid.rows:
        _print_heading(title)
        _print(grid)


def _print(content: RenderableType) -> None:
    """Without the spaces with which rich fills each line."""
    with STDOUT.capture() as captured:
        STDOUT.print(content)
    STDOUT.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))
