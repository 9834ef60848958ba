"""A sweep's page, put together from its jobs' summaries."""

from collections.abc import Sequence

from fedpriv.report import experiments
from fedpriv.report.disclosure import HIDDEN_TITLE, explain
from fedpriv.report.findings import assumptions
from fedpriv.report.sweep import figures, tables
from fedpriv.report.sweep.tables import Point
from fedpriv.report.sweep.verdict import selected, sweep_verdict
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.page import Page, Section
from fedpriv.report.wording import coverage, table_name, versions
from fedpriv.runs.sweeps.sweep import Sweep


def sweep_page(sweep: Sweep, points: Sequence[Point]) -> Page:
    """Return the page. Call this within `style.styled`, on a sweep from `shareable_sweep`."""
    _, job, chosen = selected(sweep, points)
    runs, summaries = [e.run for e in sweep.finished()], [e.summary for e in sweep.finished()]
    protected = [each.privacy for each in summaries if each.privacy.epsilon is not None]
    terms = list(dict.fromkeys(fact for privacy in protected for fact in coverage(privacy)))
    one_table = len({point.table for point in points if point.summaries}) == 1
    charts = [figures.frontier(points, chosen) if one_table else None, *figures.panels(points)]
    facts = [
        *(("Data fingerprint", f"{run.manifest.fingerprint} ({table_name(run)})") for run in runs),
        *(("Versions", versions(run)) for run in runs),
    ]
    repeating = "The sweep's command. Each job's report lists all of its settings."
    sections = [
        Section("The choices", tables=[tables.choices_table(points, chosen)]),
        Section("What the guarantee covers", facts=terms, notes=tables.sweep_caveats(sweep)),
        Section(HIDDEN_TITLE, notes=explain(*summaries)),
        experiments.section(sweep),
        Section("The evidence", charts=[chart for chart in charts if chart]),
        Section("The numbers", tables=[tables.sweep_table(points)]),
        Section("What the attackers knew", notes=assumptions(*summaries)),
        Section("The jobs", notes=tables.failures(sweep), folded=[tables.jobs_table(sweep)]),
        Section("The selected run", command=job.summary.command if job and job.summary else ""),
        Section("Repeating it", repeating, list(dict.fromkeys(facts)), sweep.command),
    ]
    names = numbers.listing(list(dict.fromkeys(map(table_name, runs))))
    size = f"{numbers.several(len(sweep.jobs), 'run')} of {numbers.several(len(points), 'setting')}"
    subtitle = f"{size}, simulated on {runs[0].manifest.created[:10]}." if runs else f"{size}."
    title = f"Privacy report: a sweep on {names or 'no table yet'}"
    return Page(title, subtitle, sweep_verdict(sweep, points), sections)
