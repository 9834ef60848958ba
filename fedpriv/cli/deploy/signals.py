"""Ending a step of `fedpriv deploy` cleanly when a signal comes."""

import contextlib
import signal
from collections.abc import Iterator

from fedpriv.core.progress import notify

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def orderly_stop(service: bool = False) -> Iterator[None]:
    """Let a signal end the block, but only after everything that the block started has ended.

    For a `service`, being stopped is a good end.
    """

    def stop(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # nohup
    earlier = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    except KeyboardInterrupt:
        if not service:
            raise
        notify("Stopped.")
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) is stop:  # otherwise the process is on its way out
                signal.signal(number, handler)
