"""What a malicious server's other attacks found. `trap_membership` yields a `Membership`."""

from typing import Literal

from fedpriv.core.result import Finding, Interval, Result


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
    # The share of members that were returned, and the same for held-out rows, which is chance.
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
