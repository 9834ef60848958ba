"""What a finished run or sweep shows: tables on the terminal, and files beside its results."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.progress import notify
from fedpriv.core.settings.run import ReportSettings, Settings
from fedpriv.core.stored.run import SavedRun
from fedpriv.runs.summary import FILE, read_summary
from fedpriv.runs.sweeps.sweep import Sweep

# The rest is imported late, so that even a broken plotting library cannot fail a run.

_PAGE = "report.html"
# A PDF takes ten times as long as the rest of a figure, so a run leaves it to `fedpriv report`.
_ALL_KINDS = ("png", "pdf")


def present_run(run: SavedRun, summary: Json, settings: Settings | None = None) -> None:
    """`settings` replaces the run's own, after `fedpriv attack`."""
    written = False
    with _sparing_results(run.path):
        summary = in_its_sweep(run, summary)
        write_run_page(run, summary, (settings or run.settings).report, ())
        written = True
    with _sparing_results():
        from fedpriv.report import terminal

        terminal.print_run(run, summary)
    say(f"\nSaved in {run.path}")
    if written:
        say(f"Report: {run.path / _PAGE}")


def in_its_sweep(run: SavedRun, summary: Json) -> Json:
    """The summary, marked if the run is a sweep's job and another seed refuted its training."""
    from fedpriv.runs.sweeps.groups import refuted_jobs

    try:
        sweep = Sweep.open(run.path.resolve().parent)
    except FedprivError:
        return summary
    refuted = {sweep.jobs[number].folder for number in refuted_jobs(sweep)}
    return summary | {"refuted_in_sweep": run.path.resolve() in refuted}


def write_report(run: SavedRun) -> None:
    """A sweep's job writes its own page, and prints nothing."""
    with _sparing_results(run.path):
        write_run_page(run, read_summary(run), run.settings.report, ())


def present_sweep(sweep: Sweep) -> None:
    with _sparing_results():
        from fedpriv.report import terminal

        terminal.print_sweep(sweep)
    say(f"\nSaved in {sweep.path}")
    with _sparing_results(sweep.path):
        write_sweep_page(sweep)
        for title, name in (
            ("Table", "tables/sweep.csv"),
            ("Figure", "figures/sweep.png"),
            ("Report", _PAGE),
        ):
            if (sweep.path / name).exists():
                say(f"{title}: {sweep.path / name}")


def write_run_page(
    run: SavedRun, summary: Json, settings: ReportSettings, kinds: Sequence[str] = _ALL_KINDS
) -> Path:
    from fedpriv.report.run.page import run_page
    from fedpriv.report.toolkit import page, style

    with style.styled():
        page.write_page(run.path / _PAGE, run_page(run, summary, settings), kinds)
    return run.path / _PAGE


def write_sweep_page(sweep: Sweep) -> Path:
    """Also the pages of jobs that are refuted, or older than the hiding of small groups."""
    from fedpriv.report.disclosure import shareable_sweep
    from fedpriv.report.sweep import figures
    from fedpriv.report.sweep.page import sweep_page
    from fedpriv.report.sweep.points import points_of
    from fedpriv.report.toolkit import page, style
    from fedpriv.runs.sweeps.groups import refuted_jobs

    refuted = {sweep.jobs[number].folder for number in refuted_jobs(sweep)}
    for run, summary in sweep.finished():
        if run.path in refuted or page.is_outdated(run.path / _PAGE):
            summary = summary | {"refuted_in_sweep": run.path in refuted}
            drawn = [kind for kind in _ALL_KINDS if any(run.path.glob(f"figures/*.{kind}"))]
            write_run_page(run, summary, ReportSettings(), drawn)
    sweep = shareable_sweep(sweep)
    points = points_of(sweep)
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
