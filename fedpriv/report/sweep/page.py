"""A sweep's page, put together from its jobs' summaries."""

from collections.abc import Sequence

from fedpriv.report import experiments
from fedpriv.report.disclosure import HIDDEN_TITLE, explain
from fedpriv.report.findings import assumptions
from fedpriv.report.run.page import present, table_name
from fedpriv.report.run.verdict import coverage
from fedpriv.report.sweep import figures
from fedpriv.report.sweep.points import Point
from fedpriv.report.sweep.tables import (
    choices_table,
    failures,
    jobs_table,
    sweep_caveats,
    sweep_table,
)
from fedpriv.report.sweep.verdict import verdict_of
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.page import Page, Section
from fedpriv.runs.sweeps.select import read_selection
from fedpriv.runs.sweeps.sweep import Sweep


def sweep_page(sweep: Sweep, points: Sequence[Point]) -> Page:
    """Call this within `style.styled`, on a sweep from `shareable_sweep`."""
    selection = read_selection(sweep)
    job = sweep.jobs[selection.job] if selection and selection.job is not None else None
    chosen = next((point for point in points if any(each is job for each in point.jobs)), None)
    finished = sweep.finished()
    summaries = [summary for _, summary in finished]
    protected = [each["privacy"] for each in summaries if each["privacy"]["epsilon"] is not None]
    terms = dict.fromkeys(fact for privacy in protected for fact in coverage(privacy))
    one_table = len({point.table for point in points if point.summaries}) == 1
    charts = [
        figures.frontier(points, chosen) if one_table else None,
        *figures.panels(points),
    ]
    sections = [
        Section("The choices", tables=[choices_table(points, chosen)]),
        Section("What the guarantee covers", facts=list(terms), notes=sweep_caveats(sweep)),
        Section(HIDDEN_TITLE, notes=explain(*summaries)),
        experiments.section(sweep),
        Section("The evidence", charts=present(charts)),
        Section("The numbers", tables=[sweep_table(points)]),
        Section("What the attackers knew", notes=assumptions(*summaries)),
        Section("The jobs", notes=failures(sweep), folded=[jobs_table(sweep)]),
        Section("The selected run", command=job.summary["command"] if job and job.summary else ""),
        _repeating(sweep),
    ]
    tables = list(dict.fromkeys(table_name(run) for run, _ in finished))
    title = f"Privacy report: a sweep on {numbers.listing(tables) or 'no table yet'}"
    subtitle = (
        f"{numbers.several(len(sweep.jobs), 'run')} of {numbers.several(len(points), 'setting')}"
    )
    if finished:
        subtitle += f", simulated on {finished[0][0].manifest.created[:10]}"
    return Page(title, f"{subtitle}.", verdict_of(points, selection, chosen), sections)


def _repeating(sweep: Sweep) -> Section:
    runs = [run for run, _ in sweep.finished()]
    prints = dict.fromkeys(f"{run.manifest.fingerprint} ({table_name(run)})" for run in runs)
    versions = dict.fromkeys(
        ", ".join(f"{name} {each}" for name, each in run.manifest.versions.items()) for run in runs
    )
    facts = [
        *(("Data fingerprint", each) for each in prints),
        *(("Versions", each) for each in versions),
    ]
    text = "The sweep's command. Each job's report lists all of its settings."
    return Section("Repeating it", text, facts, sweep.command)
