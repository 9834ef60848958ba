"""A tolerated risk, as `fedpriv plan` and `fedpriv select` take it."""

import math
from typing import Literal, Self, get_args

from pydantic import model_validator

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Frozen

Measure = Literal["epsilon", "leakage", "tpr", "auc"]

# √JS between certainty and even odds.
_TOTAL_LEAKAGE = math.sqrt(0.75 * math.log(4 / 3))


class Tolerance(Frozen):
    """Every limit that is set must hold."""

    epsilon: float | None = None
    leakage: float | None = None
    tpr: float | None = None  # the share of members that may be found
    fpr: float = 0.01  # at this share of false positives
    auc: float | None = None

    def limits(self) -> dict[Measure, float]:
        given = {measure: getattr(self, measure) for measure in get_args(Measure)}
        return {measure: limit for measure, limit in given.items() if limit is not None}

    def describe(self) -> str:
        parts = [self.phrase(measure, limit) for measure, limit in self.limits().items()]
        return " and ".join(f"at most {part}" for part in parts)

    def phrase(self, measure: Measure, value: float) -> str:
        if measure == "tpr":
            return f"{100 * value:.4g}% of members found at {100 * self.fpr:g}% false positives"
        names = {"epsilon": "ε =", "leakage": "a leakage of", "auc": "an attack AUC of"}
        return f"{names[measure]} {value:.4g}"

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if not 0 < self.fpr < 1:
            raise FedprivError(
                f"--fpr cannot be {self.fpr:g}.", "Give a share between 0 and 1, or one like 1%."
            )
        ranges = {
            "epsilon": (0.0, math.inf),
            "leakage": (0.0, _TOTAL_LEAKAGE),
            "tpr": (self.fpr, 1.0),
            "auc": (0.5, 1.0),
        }
        for measure, limit in self.limits().items():
            least, most = ranges[measure]
            if limit < least:
                raise FedprivError(
                    f"Nothing can meet --{measure} {limit:g}: "
                    f"guessing blindly already reaches {self.phrase(measure, least)}.",
                    f"Allow more than {least:g}.",
                )
            if limit >= most:
                hint = ", or write a percentage as in 5%" if measure == "tpr" else ""
                raise FedprivError(
                    f"--{measure} {limit:g} limits nothing: "
                    f"an observer who learns everything reaches {most:.4g}.",
                    f"Give less than that{hint}.",
                )
        return self
