"""What the value labels of an SPSS or Stata file say. They are public if the user says so."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedpriv.datasets.drafting.profile import NO_ANSWER, NO_ANSWER_CODE
from fedpriv.datasets.values.column import Column


@dataclass(frozen=True)
class Codebook:
    answers: list[str]  # as `Column.words` spells them
    codes: list[str]  # of the answers
    non_answers: list[str]  # codes
    restated: bool  # whether the labels only say their numbers again

    @staticmethod
    def of(column: Column) -> "Codebook":
        uses = Counter(column.labels.values())
        coded = [c for c in column.labels if re.search(NO_ANSWER_CODE, c)]
        blank = [c for c in coded if re.search(NO_ANSWER, column.labels[c])]
        kept = {c: word for c, word in column.labels.items() if c not in blank}
        words = [word if uses[word] == 1 else f"{word} ({c})" for c, word in kept.items()]
        return Codebook(words, list(kept), blank, bool(column.restated))

    @property
    def special(self) -> list[str]:
        """Labelled codes such as -1 and 998, which among numbers stand for no number."""
        return [] if self.restated else [c for c in self.codes if re.fullmatch(r"-\d+|9+\d", c)]

    def entry(self) -> dict[str, Any] | None:
        """Return the feature, if the labels seem to list every answer, or a scale's two ends."""
        numbers = np.sort(pd.to_numeric(pd.Series(self.codes), errors="coerce").to_numpy(float))
        if len(numbers) - len(self.special) < 2:
            return None
        gaps, common = np.diff(numbers), {"missing_codes": self.non_answers}
        if not self.restated and (np.isnan(gaps).any() or np.median(gaps) <= 1):
            return {"kind": "category", "categories": self.answers, **common}
        if self.restated or (len(numbers) <= 3 and gaps.sum() <= 100 and not self.special):
            ends = {"min": np.nanmin(numbers), "max": np.nanmax(numbers)}
            return {"kind": "number", "whole": not (numbers % 1 > 0).any(), **ends, **common}
        return None
