"""What `attribute` found. A baseline is the guess that is made without the model."""

from fedpriv.core.result import Finding, Interval, Result


class InferredColumn(Result):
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
