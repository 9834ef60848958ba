"""Progress bars and notices. Both go to stderr, and bars only to a terminal."""

import sys
import time
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import TypeVar

Item = TypeVar("Item")
_SECONDS_BETWEEN_LINES = 60


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a bar that disappears when done, or in a log with a line now and then."""
    if not sys.stderr.isatty():
        total = total or length_hint(items)
        due = time.monotonic() + _SECONDS_BETWEEN_LINES
        for done, item in enumerate(items):
            if time.monotonic() > due:
                notify(f"{description}: {done:,}{f' of {total:,}' if total else ''} done.")
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
            yield item
        return
    import rich.markup
    import rich.progress

    from fedpriv.core.console import STDERR, isolated

    label = rich.markup.escape(isolated(description))
    yield from rich.progress.track(items, label, total=total, console=STDERR, transient=True)


def notify(text: str) -> None:
    """Tell the user something that is not the command's result."""
    from fedpriv.core.console import STDERR, sentence

    STDERR.print(sentence(text), soft_wrap=True)
