"""Small pieces of the notices."""

from collections.abc import Iterable

COUNTED_AS_OTHER = ": counted as other."
DECIMAL_COMMA = ": numbers are read with a decimal comma (dataset.decimal)."


def counted(number: int, noun: str = "row") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str, width: int = 40) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def listed(items: Iterable[str], most: int = 5) -> str:
    found = list(items)
    rest = f" and {len(found) - most:,} more" if len(found) > most else ""
    return ", ".join(map(shortened, found[:most])) + rest


def each_once(notices: Iterable[str]) -> list[str]:
    """The notices without repeats, and with one for all columns that have a decimal comma."""
    found = list(dict.fromkeys(notices))
    names = [text.removesuffix(DECIMAL_COMMA) for text in found if text.endswith(DECIMAL_COMMA)]
    joint = listed(names, 30) + DECIMAL_COMMA
    return list(dict.fromkeys(joint if text.endswith(DECIMAL_COMMA) else text for text in found))
