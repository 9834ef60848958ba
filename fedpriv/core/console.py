"""The terminal. Markup is off, so that users' text prints as it is."""

import re

from rich.console import Console

STDOUT = Console(markup=False, highlight=False, emoji=False)
STDERR = Console(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Replace the characters with which text from a file could drive the terminal."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)


def say(text: str) -> None:
    """Print a line unwrapped, so that a path or a command can be copied."""
    STDOUT.print(printable(text), soft_wrap=True)
