"""Effects in a reader's units: as odds, in percent, or as amounts of the target."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedpriv.models.explanation.labels import rounded
from fedpriv.models.explanation.result import Explanation
from fedpriv.report.toolkit import numbers

# A log scale is of 1 more than the amount. From here on, that moves a percentage by under 2%.
_LARGE_AMOUNT = 50
_LARGEST_LOGARITHM = 50.0  # a diverged model's would overflow


@dataclass(frozen=True)
class Units:
    kind: Literal["odds", "percent", "amount"]
    average: float | None = None  # the logarithm of a small amount, for the average record

    @staticmethod
    def of(found: Explanation) -> "Units":
        if found.unit == "log-odds":
            return Units("odds")
        if found.unit == "amount":
            return Units("amount")
        if found.average is not None and found.average < math.log1p(_LARGE_AMOUNT):
            return Units("amount", found.average)
        return Units("percent")

    def size(self, effect: float) -> float:
        """Return a factor on the odds, a change in percent, or a change in the amount."""
        if self.kind != "amount":
            return _exp(effect) if self.kind == "odds" else 100 * (_exp(effect) - 1)
        if self.average is None:
            return effect
        return _amount(self.average + effect) - _amount(self.average)

    def effect(self, effect: float) -> str:
        """Return "×1.80", "−6.7%" or "+1,200"."""
        size = self.size(effect)
        return self._marked(size, _factor(size) if self.kind == "odds" else _figure(abs(size)))

    def tick(self, size: float) -> str:
        """Return a round size with all its digits, and no more."""
        digits = np.format_float_positional(abs(size), 6, fractional=False, trim="-")
        return self._marked(size, numbers.short(abs(size)) if abs(size) >= 1000 else digits)

    def _marked(self, size: float, digits: str) -> str:
        if self.kind == "odds":
            return f"×{digits}"
        sign = "+" if size > 0 else "−" if size < 0 else ""
        return f"{sign}{digits}{'%' if self.kind == 'percent' else ''}"

    def spread(self, deviation: float) -> str:
        return self.effect(deviation).replace("+", "±")

    def gap(self, high: float, low: float) -> tuple[str, str]:
        """Return how two effects compare, and the word that leads to the lower one."""
        if self.kind == "odds":
            return f"{_factor(_exp(high - low))} times as high", "as"
        if self.kind == "percent":
            return f"{_figure(self.size(high - low))}% higher", "than"
        return f"{_figure(self.size(high) - self.size(low))} higher", "than"


def _exp(logarithm: float) -> float:
    return math.exp(min(max(logarithm, -_LARGEST_LOGARITHM), _LARGEST_LOGARITHM))


def _amount(logarithm: float) -> float:
    return math.copysign(_exp(abs(logarithm)) - 1, logarithm)


def _figure(value: float) -> str:
    """To two digits, or three from 100 on, and never with a power of ten."""
    if value >= 1000:
        return f"{float(f'{value:.3g}'):,.0f}"
    return rounded(value, min(value / 10, 1))


def _factor(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 2 and value != 1 else _figure(value)
