"""What the attacks found, as stored values. Reading them loads no attack.

The membership attacks and the audit have theirs in their own `result.py`.
"""

from typing import Literal

from fedpriv.core.result import Finding, Interval, Result
from fedpriv.core.settings.base import Observer

Basis = Literal["proven", "assumed", "trivial"]


class RebuiltColumn(Result):
    accuracy: float
    accuracy_interval: Interval
    baseline_accuracy: float


class InversionScores(Result):
    cell_accuracy: float
    cell_accuracy_interval: Interval
    row_accuracy: float
    row_accuracy_interval: Interval
    label_accuracy: float
    label_accuracy_interval: Interval
    baseline_accuracy: float  # of the best of `baselines`, which guess without the update
    baseline_accuracy_interval: Interval
    baseline_row_accuracy: float
    baselines: dict[str, float]
    advantage: float
    advantage_interval: Interval
    confident_share: float
    confident_accuracy: float | None
    columns: dict[str, RebuiltColumn]

    @property
    def beats_baseline(self) -> bool:
        """Whether it clearly does."""
        return self.advantage_interval[0] > 0


class Inversion(InversionScores, Finding):
    """Rows rebuilt from updates. Each accuracy is a mean over the batches."""

    replay: bool  # of a worst-case step, where no saved update could be attacked
    note: str
    knowledge: str
    round: int
    batches: int
    rows_per_batch: float
    methods: dict[str, int]
    control_accuracy: float | None = None  # under noise: the cells right in a replay without it
    # Beside a replay of a binned model: the rows of its emptiest bins, from the saved rounds.
    rare_rows: InversionScores | None = None
    partial: bool = False  # interrupted: the figures cover the batches that were finished

    @property
    def leak(self) -> bool:
        return self.beats_baseline or bool(self.rare_rows and self.rare_rows.beats_baseline)


class InferredColumn(Result):
    """A baseline is the guess that is made without the model."""

    member_accuracy: float
    member_accuracy_interval: Interval
    non_member_accuracy: float
    non_member_accuracy_interval: Interval
    baseline_accuracy: float
    baseline_accuracy_interval: Interval
    non_member_baseline_accuracy: float
    non_member_baseline_accuracy_interval: Interval
    advantage: float
    advantage_interval: Interval  # holds for all the columns tried together
    leak: bool


class Attribute(InferredColumn, Finding):
    column: str  # the one that leaks most, whose figures these are
    note: str
    knowledge: str
    columns: dict[str, InferredColumn]
    partial: bool = False  # interrupted: the figures cover the columns that were finished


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
    """Bayesian leakage for each observer: measured from below, and proven from above."""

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


class HiddenColumn(Result):
    """One column of named people, read from their other categories and their class."""

    column: str
    people: int  # members; about as many outsiders were named
    member_accuracy: float
    member_accuracy_interval: Interval
    non_member_accuracy: float
    non_member_accuracy_interval: Interval
    baseline_accuracy: float  # of always giving the commonest value

    @property
    def leak(self) -> bool:
        guessing = max(self.baseline_accuracy, self.non_member_accuracy_interval[1])
        return self.member_accuracy_interval[0] > guessing


class TrapReconstruction(Finding):
    members: int  # the rows of the regions attacked
    rows_returned: int
    rows_right: int  # equal to a member's row in every column and in its class
    sure_rows: int
    sure_right: int
    # The fraction of members that were returned, and the same for held-out rows, which is chance.
    member_share: float
    member_share_interval: Interval
    chance_share: float
    chance_share_interval: Interval
    control_rows: int  # right rows from one region without noise
    hidden_column: HiddenColumn | None
    knowledge: str
    note: str

    @property
    def rebuilt(self) -> bool:
        return self.member_share_interval[0] > self.chance_share_interval[1]

    @property
    def leak(self) -> bool:
        return self.rebuilt or bool(self.hidden_column and self.hidden_column.leak)


Trick = Literal["models", "learning_rates", "steps"]


class Attempt(Result):
    trick: Trick  # what the other regions were sent differently
    part: float | None  # of the sum that is the one region's update; None if stopped
    stopped: str | None  # why the server got nothing
    singled_out: bool


class Inconsistency(Finding):
    honest: float | None  # `part` in a round without any trick; None under ckks
    attempts: tuple[Attempt, ...]
    knowledge: str
    note: str

    @property
    def leak(self) -> bool:
        return any(attempt.singled_out for attempt in self.attempts)
