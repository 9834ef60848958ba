"""Numbers as text. A proven limit is rounded up, so that what is shown still holds."""

import math
from decimal import ROUND_CEILING, Decimal


def count(value: float) -> str:
    return f"{value:,.0f}"


def general(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 1000 else count(value)


def short(value: float) -> str:
    """Return an axis label such as 2015 or 50k, never with a power of ten."""
    for size, sign in ((1e9, "bn"), (1e6, "m"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if sign == 'k' else size):.4g}{sign}"
    return f"{value:z.6g}"


def score(value: float) -> str:
    return f"{value:.3f}"


def measure(value: float) -> str:
    """A metric, which may be in the target's own units."""
    return f"{value:z.3f}" if abs(value) < 100 else count(value)


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}%"


def in_hundred(fraction: float) -> str:
    return f"{100 * fraction:.1f}".removesuffix(".0")


def epsilon(value: float | None) -> str:
    """To three figures. None and infinity mean that nothing is guaranteed."""
    if value is None or math.isinf(value):
        return "no guarantee"
    shown = rounded_up(value, _places(value))
    return f"{shown:,.{_places(shown)}f}"


def delta(value: float) -> str:
    """As "1 in 100,000", rounded towards the larger chance."""
    return f"1 in {count(math.floor(1 / value * (1 + 1e-12)))}"


def _places(value: float) -> int:
    return max(2 - math.floor(math.log10(value)), 0) if value > 0 else 0


def score_limit(value: float) -> str:
    return score(rounded_up(value, 3))


def in_hundred_limit(fraction: float) -> str:
    return in_hundred(rounded_up(fraction, 3))


def percent_limit(fraction: float) -> str:
    return percent(rounded_up(fraction, 3))


def rounded_up(value: float, places: int) -> float:
    return float(Decimal(repr(float(value))).quantize(Decimal(10) ** -places, ROUND_CEILING))


def listing(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def several(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
