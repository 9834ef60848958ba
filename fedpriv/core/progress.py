"""Progress bars and notices. Both go to stderr, and bars only to a terminal."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a bar that disappears when done. Bars may nest."""
    if not sys.stderr.isatty():
        yield from items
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
