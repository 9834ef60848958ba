"""Which of a feature's values a page shows. The figure, its caption and the table share this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedpriv.core.console import isolated
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.models.explanation.labels import rounded
from fedpriv.models.explanation.result import Explanation, FeatureEffect

MOST_OUTCOMES = 5
_MOST_CATEGORIES = 18
_RARE = 0.005  # a fraction of the records. A rarer value's effect is mostly noise.
_CLEAR = 4  # times its noise: a fraction that an empty bin hardly ever gets
_FEW_NUMBERS = 10  # a range of whole numbers up to this width is named by its ends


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
        else:  # nothing says that anyone has another value, or that the model learnt it
            named = [at for at, label in enumerate(feature.labels) if label != OTHER]
            sizes = np.abs(feature.effects[:MOST_OUTCOMES]).max(axis=0)
            ranked = sorted(named, key=lambda at: -sizes[at])
        return [at for at in feature.order if at in ranked[:_MOST_CATEGORIES]]

    def _numbers(self) -> list[int]:
        """Return the bins between the outermost records, and "missing" unless it is rare."""
        fractions, ordered = self.feature.shares, len(self.feature.ranges)
        below = np.cumsum(fractions[:ordered]) / max(sum(fractions[:ordered]), 1e-12)
        first, last = np.searchsorted(below, [_RARE, 1 - _RARE]).clip(0, ordered - 1)
        missing = [at for at in range(ordered, len(fractions)) if fractions[at] >= self._rare]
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
