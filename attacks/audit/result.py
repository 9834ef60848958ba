"""What the canary audit found."""

from typing import Annotated

from pydantic import Field

from fedpriv.core.result import Finding, Result


class GuessCount(Result):
    guesses: int
    right: int


class Audit(Finding):
    region: str
    epsilon_lower_bound: float  # assumes nothing
    epsilon_lower_bound_gaussian: float  # assumes a Gaussian trade-off curve
    epsilon_ceiling: float  # what the first bound would be if every guess were right
    claimed_epsilon: float | None
    delta: float
    confidence: float
    epsilon_refuted: Annotated[bool, Field(alias="refuted")]
    noise_ratio: float | None  # measured over claimed
    noise_as_claimed: bool
    canaries: int
    tallies: tuple[GuessCount, ...]
    trials: int | None = None  # if both bounds come from repeated trials, and not from `tallies`
    knowledge: str
    note: str

    @property
    def refuted(self) -> bool:
        return self.epsilon_refuted or not self.noise_as_claimed
