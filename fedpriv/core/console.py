"""The terminal, and users' text made safe to show. Markup is off, so that it prints as it is."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console

STDOUT = Console(markup=False, highlight=False, emoji=False)
STDERR = Console(markup=False, highlight=False, emoji=False, stderr=True)

_REPLACEMENT, _FENCE = "\N{REPLACEMENT CHARACTER}", "\N{LEFT-TO-RIGHT MARK}"
# The blocks of the scripts that run from right to left, without the Arabic letter mark.
_RTL = (
    r"\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
    r"\U00010800-\U00010fff\U0001e800-\U0001efff"
)
_RIGHT_TO_LEFT = re.compile(f"[{_RTL}]")
_BEFORE_A_PAUSE = re.compile(f"(?<=[{_RTL}])(?=[”'\"]?[,;:.] )")
# Control characters, line separators, the blank Braille cell, and Unicode's default ignorables.
INVISIBLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    r"\u200b-\u200f\u2028-\u202e\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# Joiners, word breaks and variation selectors are part of spelling in Persian, in the scripts of
# Asia and in emoji: all of them lie beyond Hebrew's first code point.
_SPELLING = re.compile(r"[\u180b-\u180f\u200b-\u200d\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_FIRST_JOINING = "\u0590"


def printable(text: str) -> str:
    """Replace the characters with which text could drive the terminal, or reorder or hide text.

    Those that honest spelling needs stay: they can move nothing that a letter could not.
    """
    has_right_to_left = bool(_RIGHT_TO_LEFT.search(text))

    def replace(found: re.Match[str]) -> str:
        character, start = found[0], found.start()
        before, after = text[max(start - 1, 0) : start], text[start + 1 : start + 2]
        if character == _FENCE:
            needed = has_right_to_left
        elif character in "\N{RIGHT-TO-LEFT MARK}\N{ARABIC LETTER MARK}":
            needed = bool(_RIGHT_TO_LEFT.search(before + after))
        else:
            needed = bool(_SPELLING.match(character)) and before >= _FIRST_JOINING
        return character if needed else _REPLACEMENT

    return INVISIBLE.sub(replace, text)


def isolated(name: str) -> str:
    """A printable name on one line, which cannot drag the text beside it from right to left.

    It is fenced with left-to-right marks, which terminals know better than Unicode's isolates.
    """
    name = re.sub(r"[\t\n]", _REPLACEMENT, printable(name))
    return f"{_FENCE}{name.strip(_FENCE)}{_FENCE}" if _RIGHT_TO_LEFT.search(name) else name


def unfenced(text: str) -> str:
    """Undo `isolated`'s fences, for a cell that stands alone."""
    return text.replace(_FENCE, "")


def sentence(text: str) -> str:
    """Printable text in which a right-to-left name ends at the punctuation that follows it."""
    return _BEFORE_A_PAUSE.sub(_FENCE, printable(text))


def say(text: str) -> None:
    """Print a line unwrapped, so that a path or a command can be copied."""
    STDOUT.print(printable(text), soft_wrap=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> None:
    """Print a table and cut no cell short. The first `labels` columns align left."""
    for line in aligned(header, rows, labels):
        say(line)


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> Iterator[str]:
    """Yield the lines of a table."""
    table = [[isolated(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if column >= labels else cell + padding)
        yield "  ".join(cells).rstrip()
