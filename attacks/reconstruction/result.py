"""What `inversion` found. Each accuracy is a mean over the batches."""

from fedpriv.core.result import Finding, Interval, Result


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
    def leak(self) -> bool:
        """Whether it clearly beats the baseline."""
        return self.advantage_interval[0] > 0


class Inversion(InversionScores, Finding):
    replay: bool  # of a worst-case step, where no saved update could be attacked
    note: str
    knowledge: str
    round: int
    batches: int
    rows_per_batch: float
    methods: dict[str, int]
    control_accuracy: float | None = None  # under noise: the cells right in a replay without it
    partial: bool = False  # interrupted: the figures cover the batches that were finished
