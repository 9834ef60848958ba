"""What a model is for: how its outputs answer the target, its loss and its metrics."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints

if TYPE_CHECKING:
    from torch import Tensor

Metrics = dict[str, float | None]

_LARGEST_LOG_ODDS = 1e4  # a diverged model's outputs stay comparable


@dataclass(frozen=True)
class Task(ABC):
    """In every method, `outputs` is a model's (row, output), and `y` the encoded targets."""

    width: int  # the outputs for one row

    has_classes: ClassVar[bool]

    @property
    def bin_count(self) -> int:
        """The number of bins in which a counting round counts the target."""
        return self.width

    def bins(self, y: Ints) -> Ints:
        return y

    def values(self, y: Ints) -> Doubles:
        """Return the targets as numbers on the scale of the outputs."""
        return y.astype(np.float64)

    @abstractmethod
    def baseline(self, shares: Doubles) -> tuple[Doubles, float]:
        """Return the outputs that fit the shares of the target's bins, and the outputs' scale."""

    @abstractmethod
    def errors(self, outputs: Floats, y: Ints) -> Floats:
        """Return the loss's gradient at the outputs, each row by itself to the last bit."""

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return self.statistics(np.empty((0, self.width), np.float32), np.empty(0, np.int64)).shape

    @abstractmethod
    def draw(self, outputs: Floats, generator: np.random.Generator) -> Ints:
        """Return made-up targets, as the outputs would have them."""

    @abstractmethod
    def predict(self, outputs: Floats) -> Ints:
        """Return each row's predicted target, encoded as `y` is."""

    @abstractmethod
    def probabilities(self, outputs: Floats) -> Floats:
        """Return (row, class), which has no column if the target has no classes."""

    @abstractmethod
    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        """Return the sum of the rows' losses."""

    @abstractmethod
    def confidence(self, outputs: Floats, y: Ints) -> Floats:
        """Return a finite value for each row that rises as its loss falls."""

    @abstractmethod
    def statistics(self, outputs: Floats, y: Ints) -> Ints:
        """Return counts that add up over rows, and that one row moves by at most 1 in all."""

    @abstractmethod
    def metrics(self, statistics: Ints) -> dict[str, float]:
        """Return the metrics that exact `statistics` give."""

    @abstractmethod
    def noisy_metrics(self, statistics: Doubles, noise: float) -> tuple[Metrics, float]:
        """Return the metrics of `evaluate`, estimated from counts with this standard deviation,
        and the 95% margin that the noise gives the first."""

    @abstractmethod
    def best_constant(self, y: Ints) -> int:
        """Return the best prediction for one who sees no feature."""

    @abstractmethod
    def evaluate(self, outputs: Floats, y: Ints, constant: int) -> Metrics:
        """Return every metric, beside the score of always predicting `constant`."""


class Classification(Task):
    """One logit for each class, under cross-entropy. A target is its class's place in the schema.

    The statistics are the confusion matrix, as (true class, predicted class).
    """

    has_classes = True

    def baseline(self, shares: Doubles) -> tuple[Doubles, float]:
        return np.log(shares), 1.0

    def errors(self, outputs: Floats, y: Ints) -> Floats:
        return softmax_errors(outputs.T.copy(), y).T

    @np.errstate(invalid="ignore", over="ignore")  # a diverged model is scored like any other
    def probabilities(self, outputs: Floats) -> Floats:
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def draw(self, outputs: Floats, generator: np.random.Generator) -> Ints:
        return self.predict((outputs + generator.gumbel(size=outputs.shape)).astype(np.float32))

    def predict(self, outputs: Floats) -> Ints:
        return np.asarray(outputs.argmax(axis=1))

    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, y, reduction="sum")

    def confidence(self, outputs: Floats, y: Ints) -> Floats:
        """Return the true class's log-odds, from the logits, so that they never saturate."""
        import torch

        logits, labels = torch.from_numpy(outputs.T.copy()), torch.from_numpy(y)[None]
        own = logits.gather(0, labels)[0]
        others = logits.scatter_(0, labels, -torch.inf).logsumexp(dim=0)
        return (own - others).nan_to_num_().clamp_(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS).numpy()

    def statistics(self, outputs: Floats, y: Ints) -> Ints:
        cells = y * self.width + self.predict(outputs)
        return np.bincount(cells, minlength=self.width**2).reshape(self.width, self.width)

    def metrics(self, statistics: Ints | Doubles, exact: bool = True) -> dict[str, float]:
        """Return the accuracy and F1: the second class's if there are two, else the macro mean.

        That mean skips classes that never occur, which only `exact` counts can show.
        """
        totals = statistics.sum(axis=0) + statistics.sum(axis=1)
        f1 = np.clip(2 * np.diag(statistics) / np.maximum(totals, 1), 0, 1)
        counted = f1[1] if self.width == 2 else f1[totals > 0] if exact else f1
        no_rows = exact and not totals.any()
        accuracy = math.nan if no_rows else _share_of(statistics, np.trace(statistics))
        return {"accuracy": accuracy, "f1": float(counted.mean())}

    def noisy_metrics(self, statistics: Doubles, noise: float) -> tuple[Metrics, float]:
        found, classes = self.metrics(statistics, exact=False), self.width
        accuracy, majority = found["accuracy"], _share_of(statistics, statistics.sum(axis=1).max())
        # The delta method, with `classes` noisy cells that are right and the others wrong.
        spread = math.sqrt(classes * (1 - accuracy) ** 2 + (classes**2 - classes) * accuracy**2)
        margin = 1.96 * noise * spread / max(float(statistics.sum()), 1.0)
        return {**found, "auc": None, "majority_accuracy": majority}, margin

    def best_constant(self, y: Ints) -> int:
        return int(np.bincount(y).argmax())

    def evaluate(self, outputs: Floats, y: Ints, constant: int) -> Metrics:
        from sklearn.metrics import roc_auc_score

        probabilities, present = self.probabilities(outputs), np.unique(y).tolist()
        scored = present if len(present) > 1 and np.isfinite(probabilities).all() else []
        scored = [k for k in scored if self.width > 2 or k == 1]
        aucs = [roc_auc_score(y == k, probabilities[:, k]) for k in scored]
        return {
            **self.metrics(self.statistics(probabilities, y)),
            "auc": float(np.mean(aucs)) if aucs else None,
            "majority_accuracy": float(np.mean(y == constant)),
        }


@np.errstate(invalid="ignore", over="ignore")
def softmax_errors(logits: Floats, y: Ints | Floats) -> Floats:
    """Return the cross-entropy's gradient for (class, row), summing in one fixed order."""
    odds: Floats = np.exp(logits - logits.max(axis=0))
    odds /= sum(odds[1:], odds[0])
    odds[y.astype(np.int64), np.arange(len(y))] -= 1
    return odds


def _share_of(statistics: Ints | Doubles, part: float) -> float:
    """Noise can carry a share past 0 or 1, and a total below 1."""
    return float(np.clip(part / max(statistics.sum(), 1.0), 0, 1))
