"""Noisy tables of a region's held-out rows: how sure the model is of them, and how right."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.rows import Rows
from fedpriv.core.settings.base import Count, stored_when_set
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import AggregationName
from fedpriv.datasets.encoding import group_labels
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.classification import Classification
from fedpriv.queries.model import ModelQuery
from fedpriv.queries.query import GaussianSum, Labels, Node, Part, register


class ScoringQuery(GaussianSum, ModelQuery):
    part: ClassVar[Part] = "test"

    @abstractmethod
    def table(self, outputs: Floats, y: Ints, weights: Floats | None) -> Doubles:
        """Return the exact table of some rows, to which each adds at most 1 in L2 norm."""

    @property
    def size(self) -> int:
        no_outputs = np.zeros((0, self.architecture.classes), np.float32)
        return len(self.table(no_outputs, np.zeros(0, np.int64), None))

    def exact(self, model: Floats, rows: Rows) -> Doubles:
        return self.table(self.outputs(model, rows), rows.y, rows.weight)

    def outputs(self, model: Floats, rows: Rows) -> Floats:
        return model_for(self.architecture).isolated_outputs(model, rows.x)

    def objection(self, node: Node, aggregation: AggregationName, round_number: int) -> str | None:
        if "accuracy" not in node.policy.metrics:
            return "its policy lets no accuracy leave"
        misfit = self.objection_to_architecture(node)
        return misfit or super().objection(node, aggregation, round_number)


@register
class CalibrationQuery(ScoringQuery):
    """The rows by score bin, which is how sure the model is, and by their true target."""

    kind: str = "calibration"
    score_bins: Annotated[int, Field(strict=True, ge=2, le=256)]
    # For two classes, one more cell: the sum of the residuals at so many times the log-odds.
    residual_slope: Annotated[float, Field(gt=0, le=1)] | None = stored_when_set()

    def table(self, outputs: Floats, y: Ints, weights: Floats | None) -> Doubles:
        task, slope = model_for(self.architecture).task, self.residual_slope
        if slope and isinstance(task, Classification):
            return task.score_bin_table_with_residual(outputs, y, weights, self.score_bins, slope)
        return task.score_bin_table(outputs, y, weights, self.score_bins)

    def seed_labels(self, settings: Settings, salt: str, region: str, round_number: int) -> Labels:
        return settings.seed, "scores", salt, region, 0


@register
class AccuracyQuery(ScoringQuery):
    """The model's outcomes, such as a confusion matrix: of all rows, and then of each group."""

    kind: str = "accuracy"
    cut: float = 0.0  # the output above which the model decides for the second class
    groups: tuple[Count, ...] = ()  # how many labels each of the schema's groups has

    @property
    def size(self) -> int:
        return super().size * (1 + sum(self.groups))

    @property
    def row_norm(self) -> float:
        return math.sqrt(1 + len(self.groups))

    def table(self, outputs: Floats, y: Ints, weights: Floats | None) -> Doubles:
        return model_for(self.architecture).task.outcome_table(outputs, y, weights, self.cut)

    def exact(self, model: Floats, rows: Rows) -> Doubles:
        outputs = self.outputs(model, rows)
        tables = [self.table(outputs, rows.y, rows.weight)]
        for at, labels in enumerate(self.groups):
            assert rows.groups is not None  # a region has checked the groups against its schema
            for label in range(labels):
                own = rows.groups[:, at] == label
                weights = None if rows.weight is None else rows.weight[own]
                tables.append(self.table(outputs[own], rows.y[own], weights))
        return np.concatenate(tables)

    def objection(self, node: Node, aggregation: AggregationName, round_number: int) -> str | None:
        if self.groups not in ((), tuple(map(len, group_labels(node.schema).values()))):
            return "the groups do not fit its schema"
        return super().objection(node, aggregation, round_number)

    def seed_labels(self, settings: Settings, salt: str, region: str, round_number: int) -> Labels:
        """Two runs that train alike and decide differently must not share this noise."""
        return settings.seed, "scores", salt, region, 1, settings.threshold.model_dump_json()
