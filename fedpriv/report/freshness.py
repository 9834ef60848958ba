"""Keep a run's page from outliving its results."""

import contextlib
from collections.abc import Iterator

from fedpriv.core.stored.run import SavedRun
from fedpriv.report.present import write_report
from fedpriv.runs.summary import FILE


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
