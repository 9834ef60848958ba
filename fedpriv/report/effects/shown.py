"""Which of a feature's values a page shows, and in which units. Figures, captions and tables
share this."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fedpriv.core.console import isolated
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.models.explanation.labels import rounded
from fedpriv.models.explanation.result import Explanation, FeatureEffect
from fedpriv.report.toolkit import numbers

MOST_OUTCOMES = 5
_MOST_CATEGORIES = 18
_RARE = 0.005  # a fraction of the records. A rarer value's effect is mostly noise.
_CLEAR = 4  # times its noise: a fraction that an empty bin hardly ever gets
_FEW_NUMBERS = 10  # a range of whole numbers up to this width is named by its ends
# A log scale is of 1 more than the amount. From here on, that moves a percentage by under 2%.
_LARGE_AMOUNT = 50
_LARGEST_LOGARITHM = 50.0  # a diverged model's would overflow


@dataclass(frozen=True)
class Shown:
    found: Explanation
    feature: FeatureEffect

    @property
    def knows_fractions(self) -> bool:
        return self.found.model in ("additive", "wide_deep")

    @property
    def outcomes(self) -> tuple[str, ...]:
        return self.found.outcomes[:MOST_OUTCOMES]

    @cached_property
    def bins(self) -> list[int]:
        """The bins that are drawn, in their order."""
        return self._categories() if self.feature.kind == "category" else self._numbers()

    @cached_property
    def extremes(self) -> tuple[int, int, int] | None:
        """The outcome that the feature moves most, and its highest and lowest bin among those
        drawn. None if there are no two values that differ."""
        feature, named = self.feature, self.bins
        if feature.kind != "category":  # a line also crosses stretches where hardly anyone lies
            named = [at for at in named if self._is_inhabited(at)]
        if len(meaningful := [at for at in named if feature.labels[at] != OTHER]) > 1:
            named = meaningful
        effects = np.array(feature.effects)[: len(self.outcomes), named]
        if len(named) < 2 or not (gaps := np.ptp(effects, axis=1)).any():
            return None
        outcome = int(gaps.argmax())
        return outcome, named[effects[outcome].argmax()], named[effects[outcome].argmin()]

    def value(self, at: int, quoted: bool = False) -> str:
        """Return a bin's name as it stands in a table, or in a sentence."""
        feature, label = self.feature, self.feature.labels[at]
        if label in (MISSING, OTHER):
            return "missing" if label == MISSING else "any other value"
        if feature.kind == "category":
            return f"“{isolated(label)}”" if quoted else label
        low, high = feature.ranges[at]
        is_narrow = high - low <= _FEW_NUMBERS and low.is_integer() and high.is_integer()
        if feature.kind == "date" or is_narrow:
            return label
        return f"about {rounded((low + high) / 2, high - low)}"

    @property
    def _rare(self) -> float:
        return max(_RARE, _CLEAR * self.found.share_noise)

    def _categories(self) -> list[int]:
        feature, fractions = self.feature, self.feature.shares
        if self.knows_fractions:
            least = min(self._rare, max(fractions) / 4)
            common = [at for at in range(len(fractions)) if fractions[at] >= least]
            ranked = sorted(common, key=lambda at: -fractions[at])
        else:  # nothing says that anyone has another value or none, or that the model learnt it
            named = [at for at, label in enumerate(feature.labels) if label != OTHER]
            if len(listed := [at for at in named if feature.labels[at] != MISSING]) > 1:
                named = listed
            sizes = np.abs(feature.effects[:MOST_OUTCOMES]).max(axis=0)
            ranked = sorted(named, key=lambda at: -sizes[at])
        return [at for at in feature.order if at in ranked[:_MOST_CATEGORIES]]

    def _numbers(self) -> list[int]:
        """Return the bins between the outermost records, and "missing" if it is known as common."""
        fractions, ordered = self.feature.shares, len(self.feature.ranges)
        below = np.cumsum(fractions[:ordered]) / max(sum(fractions[:ordered]), 1e-12)
        first, last = np.searchsorted(below, [_RARE, 1 - _RARE]).clip(0, ordered - 1)
        missing = [at for at in range(ordered, len(fractions)) if fractions[at] >= self._rare]
        missing = missing if self.knows_fractions else []
        inhabited = [at for at in range(first, last + 1) if self._is_inhabited(at)] or [first, last]
        return [*range(inhabited[0], inhabited[-1] + 1), *missing]

    def _is_inhabited(self, at: int) -> bool:
        """Whether a number's bin is worth drawing: its count stands out from the noise, alone or
        with its neighbours, and it is not tiny beside the other bins."""
        fractions = self.feature.shares
        stddev = min(self.found.share_noise, 0.5 / len(fractions))
        around = np.median(fractions[max(at - 2, 0) : at + 3])
        is_real = fractions[at] >= _CLEAR * stddev or around >= 1.5 * stddev
        return bool(is_real) and fractions[at] >= (1 - max(fractions)) / len(fractions) / 4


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
