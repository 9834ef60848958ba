"""Bayesian leakage for each observer: measured from below, and proven from above."""

from typing import Literal

from fedpriv.core.result import Result
from fedpriv.core.settings.base import Observer

Basis = Literal["proven", "assumed", "trivial"]


class LeakageLimit(Result):
    upper_bound: float
    upper_guessing_accuracy: float
    basis: Basis
    note: str


class RecordLeakage(Result):
    lower_bound: float
    estimate: float
    lower_guessing_accuracy: float


class MeasuredLeakage(RecordLeakage, LeakageLimit):
    records: dict[str, RecordLeakage]  # the figures beside them are the largest of these
    refuted: bool  # whether the lower bound passes the upper one


class SkippedLeakage(LeakageLimit):
    skipped: str


class Leakage(Result):
    trials: int
    rounds: int
    confidence: float
    region: str
    maximum: float
    ceiling: float  # the most that so many trials can show
    knowledge: str
    observers: dict[Observer, MeasuredLeakage | SkippedLeakage]

    @property
    def measured(self) -> dict[Observer, MeasuredLeakage]:
        return {who: one for who, one in self.observers.items() if isinstance(one, MeasuredLeakage)}

    @property
    def refuted(self) -> bool:
        return any(each.refuted for each in self.measured.values())
