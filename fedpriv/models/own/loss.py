"""The loss that a region's own model is fitted by: cross-entropy, or half the squared error."""

from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.core.rows import Rows
from fedpriv.models.tasks.task import Task


@dataclass(frozen=True)
class Loss:
    """The loss on some rows. In every method, `outputs` is (output, row)."""

    targets: Doubles  # (output, row): 1 at the row's class, or else its value
    weights: Doubles  # with a mean of 1
    has_classes: bool

    @staticmethod
    def of(task: Task, rows: Rows) -> "Loss":
        weights = np.ones(len(rows)) if rows.weight is None else rows.weight.astype(np.float64)
        if task.has_classes:
            targets = (np.arange(task.width)[:, None] == rows.y).astype(np.float64)
        else:
            targets = task.values(rows.y)[None]
        return Loss(targets, weights / (weights.mean() or 1), task.has_classes)

    @property
    def constant(self) -> Doubles:
        """The outputs that ignore the features. A class without rows counts as half a row."""
        sums = self.targets @ self.weights
        return np.log(np.maximum(sums, 0.5)) if self.has_classes else sums / len(self.weights)

    def total(self, outputs: Doubles) -> float:
        if not self.has_classes:
            return float(self.weights @ (outputs - self.targets)[0] ** 2) / 2
        below_top = outputs - outputs.max(axis=0)
        of_true_class = (below_top * self.targets).sum(axis=0)
        return float(self.weights @ (np.log(np.exp(below_top).sum(axis=0)) - of_true_class))

    def derivatives(self, outputs: Doubles) -> tuple[Doubles, Doubles]:
        """Return the first and the second derivative by each output."""
        if not self.has_classes:
            return self.weights * (outputs - self.targets), self.weights[None]
        odds = np.exp(outputs - outputs.max(axis=0))
        chances = odds / odds.sum(axis=0)
        return self.weights * (chances - self.targets), self.weights * chances * (1 - chances)
