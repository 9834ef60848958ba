"""Queries whose answer is an update to the model, and the one among them that trains it."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert

from fedpriv.core import ckks, fixed_point
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.files import Json
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.rows import Rows
from fedpriv.core.settings.base import Count, Frozen, stored_when_set
from fedpriv.core.settings.run import Resources, Settings
from fedpriv.core.settings.training import AggregationName, TrainerName
from fedpriv.models.binned.bins import spans
from fedpriv.models.local import local_updates
from fedpriv.models.model import LocalJob
from fedpriv.models.registry import model_for
from fedpriv.privacy.mechanisms import Distributed, Mechanism, mechanism_for, weight_levels
from fedpriv.privacy.policy import LARGEST_WEIGHT
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream
from fedpriv.privacy.snapping import dithered, snapped_update
from fedpriv.queries.model import ModelQuery
from fedpriv.queries.query import NODE_RESOURCES, Labels, Node, register

_DEVIATIONS = 6  # one draw in 500 million lies further out
_LARGEST_BATCH = 16_384  # the rounding of a larger sum would come to rival one record's part
# As fractions of the cap. Raising a mean weight further would clip the heavy rows too much.
_LEAST_MEAN_WEIGHT, _FAINTEST_WEIGHT = 1 / 16, 1 / 1024


class LocalWork(Frozen):
    """How much each region of a hidden sum trains, as one rule for all of them.

    Masks depend on the rule. Otherwise a server could ask one region for many steps and the others
    for one, and the sum would be that region's update.
    """

    batch_size: Count  # a smaller region takes all its rows
    count: Count
    in_epochs: bool  # whether `count` is of passes over the region's rows, or else of steps

    @staticmethod
    def common_to(plans: Sequence[RegionPlan]) -> "LocalWork":
        """Return the rule that these plans were made by."""
        batch_size, first = max(plan.batch_size for plan in plans), plans[0]
        if all(plan.steps == first.steps for plan in plans):
            return LocalWork(batch_size=batch_size, count=first.steps, in_epochs=False)
        epochs = max(1, first.steps // math.ceil(first.rows / batch_size))
        return LocalWork(batch_size=batch_size, count=epochs, in_epochs=True)

    def gives(self, plan: RegionPlan) -> bool:
        """Return whether the plan's batch and steps follow from this rule and its rows."""
        steps = self.count * (math.ceil(plan.rows / self.batch_size) if self.in_epochs else 1)
        return (plan.batch_size, plan.steps) == (min(self.batch_size, plan.rows), steps)


class UpdateQuery(ModelQuery):
    """An update to one part of the flat model, under the mechanism of a region's plan.

    With its own noise, the answer is as long as the model. With a share of the noise, it is that
    part alone, in steps of a public grid, and may leave only under pairwise masks.
    """

    plan: RegionPlan
    trainer: TrainerName = "fused"
    work: LocalWork | None = stored_when_set()  # under masks, the rule behind every region's plan

    is_update: ClassVar[bool] = True

    @property
    @abstractmethod
    def span(self) -> slice:
        """The part of the flat model that the update changes."""

    @abstractmethod
    def updates(self, table: Rows, jobs: Sequence[LocalJob], resources: Resources) -> list[Floats]:
        """Return each job's noisy update in floating point. A job brings its own mechanism."""

    @abstractmethod
    def noise_share(self, model: Floats, rows: Rows, stream: Stream) -> Ints:
        """Return the region's sum in grid steps, with its share of the noise."""

    @property
    def mechanism(self) -> Mechanism:
        return mechanism_for(self.plan)

    @property
    def shared_mechanism(self) -> Distributed:
        mechanism = self.mechanism
        assert isinstance(mechanism, Distributed)
        return mechanism

    @property
    def terms(self) -> RegionPlan:
        return self.plan

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start) if self.is_share else self.architecture.size

    @property
    def dtype(self) -> type[np.generic]:
        return np.int64 if self.is_share else np.float32

    @property
    def weight(self) -> int:
        return self.plan.rows

    @property
    def is_sparse(self) -> bool:
        return self.plan.share < 1

    @property
    def sensitivity(self) -> float:
        if self.is_share:
            return self.plan.rows_per_person * self.shared_mechanism.sensitivity_in_steps(self.size)
        return self.mechanism.sensitivity

    @property
    def stddev(self) -> float:
        if self.is_share:
            return self.shared_mechanism.share_scale(self.size)
        return self.plan.update_stddev

    def answer(
        self, model: Floats, rows: Rows, stream: Stream, resources: Resources
    ) -> NDArray[Any]:
        if self.is_share:
            return self.noise_share(model, rows, stream)
        job = LocalJob(model, np.arange(len(rows)), self.mechanism, stream)
        (update,) = self.updates(rows, [job], resources)
        return snapped_update(update, self.plan) if isinstance(stream, SecureStream) else update

    def dither(self, answer: Floats, model: Floats, stream: Stream) -> Doubles:
        return dithered(answer, model, self.plan, stream)

    def among(self, regions: int) -> Self:
        return self.replace(plan=self.plan.replace(summed=regions)) if self.is_share else self

    def common_terms(self) -> Json:
        own = {"name", "rows", "batch_size"} if self.is_share else {"name", "rows"}
        if not self.is_share:
            own.add("noise_multiplier")
            if self.work and self.work.gives(self.plan):
                own |= {"batch_size", "steps"}
        return self.model_dump(mode="json", exclude={"plan": own})

    def seed_labels(self, settings: Settings, salt: str, region: str, round_number: int) -> Labels:
        """The salt stands for the plan. So a scorer can replay a round's batches from these."""
        return settings.seed, salt, region, round_number

    def objection(self, node: Node, aggregation: AggregationName, round_number: int) -> str | None:
        plan = self.plan
        if plan.name != node.name:
            return f"it is the region {node.name}"
        if found := self.objection_to_architecture(node):
            return found
        if plan.class_weights and len(plan.class_weights) != len(node.schema.classes):
            return "the class weights do not fit its schema"
        if self.architecture.regions and aggregation != "plain" and not plan.update_stddev:
            return "without noise, a model with regions would show its part of a hidden sum"
        # The sampling rate is batch_size / rows, and it is charged as it runs, so this check guards
        # the model's quality and the weights in a hidden sum more than the budget.
        if node.rows not in (None, plan.rows):
            return f"it declares {node.rows:,} rows, and the run was planned for another number"
        return (
            node.policy.objection(plan, self.trainer)
            or self._objection_to_rounding(node)
            or self._objection_to_memory(node)
            or self._objection_to_range(aggregation, round_number, 0.0)
        )

    def objection_to_model(self, model: Floats, aggregation: AggregationName) -> str | None:
        diverged = super().objection_to_model(model, aggregation)
        return diverged or self._objection_to_range(aggregation, 1, float(np.abs(model).max()))

    def _objection_to_rounding(self, node: Node) -> str | None:
        """Only DP-SGD outside the binned models lets rounding depend on the other records."""
        if self.plan.mechanism != "dp_sgd" or self.architecture.binning:
            return None
        in_torch = not node.compiled and self.architecture.kind == "dense"
        if in_torch and "opacus" not in node.policy.trainers:
            return (
                "it lacks the compiled step, so a dense network's DP-SGD would run in torch, which "
                "its policy allows only with opacus among its trainers (use model=auto, or "
                "install fedpriv there with a C compiler)"
            )
        if self.plan.batch_size > _LARGEST_BATCH:
            return f"train.batch_size may be at most {_LARGEST_BATCH:,} under DP-SGD"
        return None

    def _objection_to_memory(self, node: Node) -> str | None:
        """Only public sizes enter: never the true number of rows, nor a drawn batch."""
        needed = model_for(self.architecture).training_bytes(self.mechanism, self.trainer)
        limit = node.memory_mb if self.trainer == "opacus" else NODE_RESOURCES.memory_mb
        if needed <= limit * 2**20:
            return None
        return (
            f"a round would take {math.ceil(needed / 2**20):,} MB with trainer={self.trainer}, and "
            f"it has {limit:,} for that (lower train.batch_size, model.hidden or the steps of a "
            "round)"
        )

    def _objection_to_range(
        self, aggregation: AggregationName, rounds: int, largest_weight: float
    ) -> str | None:
        """Object if so many rounds of noise alone would carry a value past what can be sent."""
        largest = _DEVIATIONS * self.plan.update_stddev
        if aggregation in ("secure", "pinned"):  # they sum updates, so nothing builds up
            limit = fixed_point.LIMIT
        else:
            limit = ckks.LIMIT if aggregation == "ckks" else LARGEST_WEIGHT
            largest = largest_weight + largest * math.sqrt(rounds)
        if largest <= limit:
            return None
        return (
            f"with their noise, values could pass ±{limit:,.0f}, the limit under "
            f"aggregation={aggregation} (lower train.learning_rate or mechanism.clip_norm)"
        )


@register
class TrainingQuery(UpdateQuery):
    """The change of the weights in one round of local training."""

    kind: str = "training"

    @property
    def span(self) -> slice:
        return slice(0, self.architecture.trained)

    @property
    def size(self) -> int:
        return super().size - self._contrasted * self.is_share

    def updates(self, table: Rows, jobs: Sequence[LocalJob], resources: Resources) -> list[Floats]:
        return local_updates(self.architecture, table, jobs, self.trainer, resources)

    def noise_share(self, model: Floats, rows: Rows, stream: Stream) -> Ints:
        mechanism, isolated = self.shared_mechanism, not isinstance(stream, SeededStream)
        step_sum, total = model_for(self.architecture).step_sum, np.zeros(self.architecture.trained)
        gain = 1.0 if rows.weight is None else self._weight_gain(model)
        for level, batch in weight_levels(rows, stream, self.plan.class_weights):
            # Times the factor, each of these gradients is within the mechanism's own clip norm.
            factor = gain * level
            scaled = replace(mechanism, clip_norm=mechanism.clip_norm / factor)
            total += factor * step_sum(model, rows, batch, scaled, isolated)
        return mechanism.on_grid(self._as_contrasts(total), stream)

    def mean_of_shares(self, total: Ints, weight: int) -> Doubles:
        step = -self.plan.learning_rate * self.shared_mechanism.grid_step / weight
        update = np.zeros(self.architecture.size)
        update[self.span] = self._from_contrasts(total.astype(np.float64) * step)
        return update

    @property
    def _contrasted(self) -> int:
        """Each class's weights in the wide part of a binned classifier, with its bias; or 0.

        Over the classes their gradients add up to 0, and adding the same to all changes no
        prediction. So a share holds only the differences between the classes, as orthonormal
        contrasts. With two classes that halves the noise to be drawn for that part.
        """
        binning = self.architecture.binning
        return binning.bins + 1 if binning and binning.contrasts else 0

    def _as_contrasts(self, total: Doubles) -> Doubles:
        if not self._contrasted:
            return total
        classes, bins = self.architecture.classes, self._contrasted - 1
        weights, biases, rest = np.split(total, [classes * bins, classes * (bins + 1)])
        wide = np.column_stack([weights.reshape(classes, bins), biases])
        return np.concatenate([(helmert(classes) @ wide).ravel(), rest])

    def _from_contrasts(self, sent: Doubles) -> Doubles:
        if not (inputs := self._contrasted):
            return sent
        classes = self.architecture.classes
        contrasts, rest = np.split(sent, [(classes - 1) * inputs])
        wide = helmert(classes).T @ contrasts.reshape(-1, inputs)
        return np.concatenate([wide[:, :-1].ravel(), wide[:, -1], rest])

    def _weight_gain(self, model: Floats) -> float:
        """Return the factor on all weights that keeps a high cap from drowning them in the noise.

        It follows from the mean weight, as the model's own noisy counts tell it.
        """
        if (binning := self.architecture.binning) is None:
            return 1.0
        counts = np.nan_to_num(model[self.architecture.trained :].astype(np.float64))
        columns = [counts[span] for span in spans(binning.columns)] + [counts[binning.target_span]]
        # Each column's counts add up to the mean weight, with less noise where they are fewer.
        totals, precisions = [own.sum() for own in columns], [1 / len(own) for own in columns]
        mean = float(np.average(totals, weights=precisions))
        return max(1.0, _LEAST_MEAN_WEIGHT / max(mean, binning.count_noise, _FAINTEST_WEIGHT))
