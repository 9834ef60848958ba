"""Tables and notes on the terminal."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace

import rich.box
import rich.table
from rich.console import RenderableType
from rich.text import Text

from fedpriv.core.console import STDOUT, isolated, printable
from fedpriv.report import experiments
from fedpriv.report.disclosure import HIDDEN_TITLE, explain, shareable, shareable_sweep
from fedpriv.report.findings import assumptions, doubts
from fedpriv.report.run.tables import main_tables, regions_table
from fedpriv.report.run.verdict import caveats, verdict_of
from fedpriv.report.sweep.tables import Point, failures, sweep_caveats, sweep_table
from fedpriv.report.sweep.verdict import sweep_verdict
from fedpriv.report.toolkit.page import Card, Verdict
from fedpriv.report.toolkit.table import ReportTable
from fedpriv.report.wording import ACHIEVES, COST, PICKING_OUT, warnings
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Summary
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store.run import SavedRun

_PIPED_WIDTH = 100
_MOST_REGIONS = 20


def print_run(run: SavedRun, summary: Summary, refuted_in_sweep: bool, details: bool) -> None:
    summary = shareable(run, summary)
    results, privacy = RunResults(run, summary), summary.privacy
    verdict = verdict_of(summary, results.recorded_bound, refuted_in_sweep)
    if details:
        _print_tables(summary)
    # Beside the baselines, a remark gives the score.
    known = {ACHIEVES} if summary.baselines and summary.baselines.judged.overall_gain else set()
    known |= {COST} if privacy.mechanism == "none" else set()
    cards = [card for card in verdict.cards if card.title not in known]
    _print_verdict(verdict, cards, caveats(results), [summary], details)


def _print_tables(summary: Summary) -> None:
    regions = regions_table(summary)
    if len(regions.rows) > 1 + _MOST_REGIONS:
        everyone, *others = regions.rows
        worst = sorted(others, key=lambda row: -float(str(row[1])))[:_MOST_REGIONS]
        note = f"These are the {len(worst)} least protected regions; tables/regions.csv has all."
        regions = replace(regions, rows=[everyone, *worst], note=f"{note} {regions.note}")
    for table in (regions, *main_tables(summary)):
        if table.name != "scores":  # the verdict gives the one that counts
            print_table(table)
    print_notes(HIDDEN_TITLE, explain(summary, briefly=True))
    in_verdict = doubts(summary)
    known = (text for text in assumptions(summary) if text not in in_verdict)
    print_notes("What the attackers knew", known)


def print_sweep(sweep: Sweep, details: bool) -> None:
    sweep = shareable_sweep(sweep)
    points = Point.by_setting(sweep)
    own = [table for table in experiments.tables(sweep) if not table.is_long]
    for table in [sweep_table(points), *own] if details or not own else own:
        print_table(table)
    summaries = [each.summary for each in sweep.finished()]
    if details:
        print_notes(HIDDEN_TITLE, explain(*summaries, briefly=True))
    print_notes("Failed jobs", failures(sweep))
    verdict = sweep_verdict(sweep, points)
    # The sweep's table gives ε, but an experiment's own need not.
    cards = verdict.cards[-1:] if own else ()
    _print_verdict(verdict, cards, sweep_caveats(sweep), summaries, details)


def _print_verdict(
    verdict: Verdict,
    cards: Iterable[Card],
    all_caveats: Sequence[str],
    summaries: Sequence[Summary],
    details: bool,
) -> None:
    named = [pair for each in summaries for pair in each.privacy.caveats.items()]
    # Left to the details. What the figures reveal matters once a run may be released.
    minor = {"public_sizes", "measurements"} if "seeded_noise" in dict(named) else {"public_sizes"}
    routine = {text for key, text in named if key in minor}
    if details:
        print_notes("Caveats", (text for text in all_caveats if text in routine))
    headline = verdict.headline
    if PICKING_OUT in verdict.remarks:
        headline += (
            " To pick out is to tell that a record was used, while wrongly naming at "
            "most 1 outsider in 100."
        )
    shown = [card for card in cards if card.figure != "Not measured"]
    figures = [f"{card.title}: {card.figure}. {card.text}" for card in shown]
    # The caveats say the same as the warnings, and how to mend it.
    left_out = {text for each in summaries for text in warnings(each.privacy)}
    left_out |= {PICKING_OUT, *routine}
    lines = [headline, *figures[-1:], *verdict.remarks, *doubts(*summaries)]
    lines += [*figures[:-1], *all_caveats]
    print_notes("Verdict", (line for line in lines if line not in left_out))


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


def print_notes(title: str, notes: Iterable[str]) -> None:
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
