"""What a finished run or sweep shows: a verdict on the terminal, and files beside its results."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.settings.run import Settings
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Summary
from fedpriv.runs.summary import FILE, read_summary
from fedpriv.runs.sweeps.sweep import Sweep, is_refuted_in_sweep
from fedpriv.store.run import SavedRun

# The rest is imported late, so that even a broken plotting library cannot fail a run.

_PAGE = "report.html"
# A PDF takes ten times as long as the rest of a figure, so a run leaves it to `fedpriv report`.
_ALL_KINDS = ("png", "pdf")


def present_run(
    run: SavedRun, summary: Summary, settings: Settings | None = None, details: bool = False
) -> None:
    """Write the page and print the verdict. `settings` are those of a later `fedpriv attack`."""
    written = refuted = False
    with _sparing_results(run.path):
        refuted = is_refuted_in_sweep(run)
        write_run_page(run, summary, (settings or run.settings).report.show_rows, (), refuted)
        written = True
    with _sparing_results():
        from fedpriv.report import terminal

        terminal.print_run(run, summary, refuted, details)
    say(f"\nSaved in {run.path}")
    if written:
        say(f"Report: {run.path / _PAGE}")


def write_report(run: SavedRun) -> None:
    """Write the page and print nothing, as a sweep's job does."""
    with _sparing_results(run.path):
        write_run_page(run, read_summary(run), run.settings.report.show_rows, ())


def write_sweep_report(sweep: Sweep) -> None:
    """Write the page and print nothing."""
    with _sparing_results(sweep.path):
        write_sweep_page(sweep)


def present_sweep(sweep: Sweep, details: bool = False) -> None:
    with _sparing_results():
        from fedpriv.report import terminal

        terminal.print_sweep(sweep, details)
    say(f"\nSaved in {sweep.path}")
    with _sparing_results(sweep.path):
        write_sweep_page(sweep)
        paths = {"Table": "tables/sweep.csv", "Figure": "figures/sweep.png", "Report": _PAGE}
        for title, name in paths.items():
            if (sweep.path / name).exists():
                say(f"{title}: {sweep.path / name}")


def write_run_page(
    run: SavedRun,
    summary: Summary,
    show_rows: bool,
    kinds: Sequence[str] = _ALL_KINDS,
    refuted_in_sweep: bool = False,
) -> Path:
    from fedpriv.report.disclosure import shareable
    from fedpriv.report.run.page import run_page
    from fedpriv.report.toolkit import page, style

    results = RunResults(run, shareable(run, summary))
    with style.styled():
        page.write_page(run.path / _PAGE, run_page(results, show_rows, refuted_in_sweep), kinds)
    return run.path / _PAGE


def write_sweep_page(sweep: Sweep) -> Path:
    """Write it, and those of jobs that are refuted, or older than the hiding of small groups."""
    from fedpriv.report.disclosure import shareable_sweep
    from fedpriv.report.sweep import figures
    from fedpriv.report.sweep.page import sweep_page
    from fedpriv.report.sweep.tables import Point
    from fedpriv.report.toolkit import page, style
    from fedpriv.runs.sweeps.select import read_selection

    for job in sweep.jobs:
        if job.run and job.summary and (job.refuted or page.is_outdated(job.folder / _PAGE)):
            drawn = [kind for kind in _ALL_KINDS if any(job.folder.glob(f"figures/*.{kind}"))]
            write_run_page(job.run, job.summary, False, drawn, job.refuted)
    if (selection := read_selection(sweep)) and selection.question.metric:
        sweep = sweep.judged_by(selection.question.metric)
    sweep = shareable_sweep(sweep)
    points = Point.by_setting(sweep)
    with style.styled():
        page.write_page(sweep.path / _PAGE, sweep_page(sweep, points), _ALL_KINDS)
        if overview := figures.overview(points):
            page.write_chart(sweep.path, overview, _ALL_KINDS)
    return sweep.path / _PAGE


@contextlib.contextmanager
def _sparing_results(folder: Path | None = None) -> Iterator[None]:
    """The results are saved by now, and no fault in showing them may fail the command.

    An older page in `folder` is removed: it would pass for the report of the new results.
    """
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        cause = error.cause if isinstance(error, FedprivError) else f"{error!r}."
        if folder is None:
            notify(f"The results are saved, but cannot be shown here: {cause}")
            return
        with contextlib.suppress(OSError):
            (folder / _PAGE).unlink()
        again = shlex.join(["fedpriv", "report", str(folder)])
        notify(f"The results are saved, but their report is not: {cause} Try `{again}`.")


@contextlib.contextmanager
def reported_on_failure(run: SavedRun) -> Iterator[None]:
    """An audit that refutes ε fails the command. The page must not go on saying that ε holds."""

    def summary() -> bytes | None:
        return (run.path / FILE).read_bytes() if (run.path / FILE).exists() else None

    before = summary()
    try:
        yield
    except BaseException:
        if summary() != before:
            write_report(run)
        raise
