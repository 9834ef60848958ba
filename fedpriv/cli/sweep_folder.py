"""What both kinds of sweep do with their folder: name it, store their jobs' words, and show it."""

from collections.abc import Collection, Sequence
from pathlib import Path

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.overrides import overrides
from fedpriv.core.settings.run import Settings
from fedpriv.store.run import require_unused


def varying_out() -> FedprivError:
    return FedprivError(
        "out refers to a setting that differs between the jobs, but it names the whole sweep.",
        "Leave that reference out: each job gets a numbered folder under out.",
    )


def sweep_folder(outs: Collection[str | None], experiment: str | None) -> Path:
    """Return the unused folder that all the jobs name as `out`."""
    from fedpriv.runs.create import fresh_folder

    if len(outs) > 1:
        raise varying_out()
    (out,) = outs
    folder = Path(out).expanduser() if out else fresh_folder(experiment or "sweep")
    require_unused(folder)
    return folder


def stored_words(typed: Sequence[str], settings: Settings, own_files: bool) -> list[str]:
    """Return words that give the same job later, when files and variables may have changed."""
    if own_files or any("${" in word for word in typed):
        return overrides(settings.replace(out=None))
    return list(typed)


def present(folder: Path, details: bool) -> None:
    """Show the sweep and write its page. Raises if a job failed."""
    from fedpriv.report.present import present_sweep
    from fedpriv.runs.sweeps.sweep import Sweep

    sweep = Sweep.open(folder)
    present_sweep(sweep, details)
    if failed := [job for job in sweep.jobs if job.failure]:
        raise FedprivError(
            f"{len(failed)} of {len(sweep.jobs)} jobs failed, the first in {failed[0].folder}.",
            failed[0].failure or "",
        )
