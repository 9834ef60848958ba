"""What the steps of `fedpriv deploy` share: printing, and ending cleanly."""

import contextlib
import signal
from collections.abc import Iterable, Iterator, Sequence

from rich.table import Table

from fedpriv.core.console import STDOUT, isolated
from fedpriv.core.progress import notify

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(isolated, row))
    STDOUT.print(table)


@contextlib.contextmanager
def orderly_stop() -> Iterator[None]:
    """A signal ends the block, and only after everything that the block started has ended."""

    def stop(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # nohup
    earlier = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) is stop:  # otherwise the process is on its way out
                signal.signal(number, handler)


@contextlib.contextmanager
def until_stopped() -> Iterator[None]:
    """For a service, being stopped is a good end."""
    with orderly_stop():
        try:
            yield
        except KeyboardInterrupt:
            notify("Stopped.")
