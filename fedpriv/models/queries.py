"""The queries that a run asks: counting and training rounds, and the score of a model."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.binned.bins import spans
from fedpriv.models.local import local_update
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.classification import Classification
from fedpriv.privacy.mechanisms import Distributed, mechanism_for, weight_levels
from fedpriv.privacy.queries import NoisyHistogram, Query
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream
from fedpriv.privacy.snapping import dithered, grid_step, snapped_update

_SCORING_SHARE = 0.02  # of what the training costs a ledger
CALIBRATION_COSTS = 3.0  # times as much as that
# As a share of the cap. Raising a mean weight further would clip the heavy rows too much.
_LEAST_MEAN_WEIGHT, _FAINTEST_WEIGHT = 1 / 16, 1 / 1024


@dataclass(frozen=True)
class TrainingQuery(Query):
    """The update after one round of local training, or of counting if the plan says so."""

    architecture: Architecture
    plan: RegionPlan
    trainer: TrainerName

    part, dtype, moves_model = "train", np.float32, True

    @property
    def terms(self) -> RegionPlan:
        return self.plan

    @property
    def size(self) -> int:
        return self.architecture.size

    @property
    def sensitivity(self) -> float:
        return mechanism_for(self.plan).sensitivity

    @property
    def noise(self) -> float:
        return self.plan.update_noise

    def answer(self, model: Floats, rows: Rows, stream: Stream, resources: Resources) -> Floats:
        mechanism = mechanism_for(self.plan)
        update = local_update(
            self.architecture, model, rows, mechanism, stream, self.trainer, resources
        )
        return snapped_update(update, self.plan) if isinstance(stream, SecureStream) else update

    def dither(self, answer: Floats, model: Floats, stream: Stream) -> Doubles:
        return dithered(answer, model, self.plan, stream)


@dataclass(frozen=True)
class SharedSumQuery(Query):
    """A region's part of one clipped sum at the common model, in steps of a public grid.

    Its noise is one region's share, so it may leave only under pairwise masks.
    """

    architecture: Architecture
    plan: RegionPlan

    part, dtype, moves_model, is_share = "train", np.int64, True, True

    @property
    def terms(self) -> RegionPlan:
        return self.plan

    @property
    def size(self) -> int:
        return int(self._span.stop - self._span.start)

    @property
    def sensitivity(self) -> float:
        return self.plan.rows_per_person * self._mechanism.moved(self.size)

    @property
    def noise(self) -> float:
        return self._mechanism.share_scale(self.size)

    def answer(self, model: Floats, rows: Rows, stream: Stream, resources: Resources) -> Ints:
        isolated = not isinstance(stream, SeededStream)
        step_sum, total = model_for(self.architecture).step_sum, np.zeros(self.size)
        gain = 1.0 if rows.weight is None else self._weight_gain(model)
        for level, batch in weight_levels(rows, stream, self.plan.class_weights):
            # Times the factor, each of these gradients is within the mechanism's own clip norm.
            factor = gain * level
            scaled = replace(self._mechanism, clip_norm=self._mechanism.clip_norm / factor)
            total += factor * step_sum(model, rows, batch, scaled, isolated)
        return self._mechanism.on_grid(total, stream)

    def _weight_gain(self, model: Floats) -> float:
        """Return the factor on all weights that keeps a high cap from drowning them in the noise.

        It follows from the mean weight, as the model's own noisy counts tell it.
        """
        if (binning := self.architecture.binning) is None or self.plan.counts:
            return 1.0
        counts = np.nan_to_num(model[self.architecture.span(counts=True)].astype(np.float64))
        columns = [counts[span] for span in spans(binning.columns)] + [counts[binning.bins :]]
        # Each column's counts add up to the mean weight, with less noise where they are fewer.
        totals, precisions = [own.sum() for own in columns], [1 / len(own) for own in columns]
        mean = float(np.average(totals, weights=precisions))
        return max(1.0, _LEAST_MEAN_WEIGHT / max(mean, binning.count_noise, _FAINTEST_WEIGHT))

    def dither(self, answer: Ints, model: Floats, stream: Stream) -> Doubles:
        raise TypeError("A share is summed exactly, and never weighted.")

    def mean(self, total: Ints, weight: int) -> Doubles:
        update = np.zeros(self.architecture.size)
        update[self._span] = total * (-self.plan.learning_rate * self._mechanism.grid_step / weight)
        return update

    @property
    def _span(self) -> slice:
        return self.architecture.span(self.plan.counts)

    @property
    def _mechanism(self) -> Distributed:
        found = mechanism_for(self.plan)
        assert isinstance(found, Distributed)
        return found


def round_query(architecture: Architecture, plan: RegionPlan, trainer: TrainerName) -> Query:
    """Return what a region is asked in a round with this plan."""
    if plan.mechanism == "distributed":
        return SharedSumQuery(architecture, plan)
    return TrainingQuery(architecture, plan, trainer)


def round_queries(
    recipe: Recipe, rosters: Iterable[tuple[int, Sequence[str]]], trainer: TrainerName
) -> dict[str, Counter[Query]]:
    """Return what each region was asked, and how often, from the regions of each request."""
    asked = Counter(
        (name, min(number, 2), len(names)) for number, names in rosters for name in names
    )
    plans = {plan.name: plan for plan in recipe.regions}
    found: dict[str, Counter[Query]] = {name: Counter() for name in plans}
    for (name, number, summed), count in asked.items():
        plan = plans[name].in_round(number)
        plan = plan.replace(summed=summed) if plan.summed else plan
        found[name][round_query(recipe.architecture, plan, trainer)] += count
    return found


@dataclass(frozen=True)
class ScoringQuery(Query):
    """Noisy tables of the held-out rows, such as a confusion matrix, one after another."""

    architecture: Architecture
    histogram: NoisyHistogram

    part, dtype, moves_model = "test", np.int64, False

    @property
    def is_share(self) -> bool:
        return self.histogram.summed is not None

    @property
    def terms(self) -> NoisyHistogram:
        return self.histogram

    @property
    def size(self) -> int:
        nothing = np.zeros((0, self.architecture.classes), np.float32), np.zeros(0, np.int64)
        return len(self._table(*nothing, None)) * (1 + sum(self.histogram.groups))

    @property
    def sensitivity(self) -> float:
        terms = self.histogram
        return terms.rows_per_person * (
            terms.shared.moved(self.size) if terms.summed else terms.reach
        )

    @property
    def noise(self) -> float:
        terms = self.histogram
        return terms.shared.share_scale(self.size) if terms.summed else terms.noise * terms.reach

    def answer(self, model: Floats, rows: Rows, stream: Stream, resources: Resources) -> Ints:
        outputs = model_for(self.architecture).isolated_outputs(model, rows.x)
        tables = [self._table(outputs, rows.y, rows.weight)]
        for at, labels in enumerate(self.histogram.groups):
            assert rows.groups is not None  # a region has checked the groups against its schema
            for label in range(labels):
                own = rows.groups[:, at] == label
                weights = None if rows.weight is None else rows.weight[own]
                tables.append(self._table(outputs[own], rows.y[own], weights))
        return self.histogram.release(np.concatenate(tables), stream)

    def dither(self, answer: Ints, model: Floats, stream: Stream) -> Doubles:
        return answer + max(1, grid_step(self.noise)) * (stream.uniform(self.size) - 0.5)

    def mean(self, total: Ints, weight: int) -> Doubles:
        return total * (self.histogram.shared.grid_step if self.is_share else 1.0) / weight

    def _table(self, outputs: Floats, y: Ints, weights: Floats | None) -> Doubles:
        task, terms = model_for(self.architecture).task, self.histogram
        if terms.bands and terms.residual_slope and isinstance(task, Classification):
            slope = terms.residual_slope
            return task.score_bin_table_with_residual(outputs, y, weights, terms.bands, slope)
        if terms.bands:
            return task.score_bin_table(outputs, y, weights, terms.bands)
        return task.outcome_table(outputs, y, weights, terms.cut)


def scoring_noise(
    recipe: Recipe, plan: RegionPlan, delta: float, calibrates: bool = False
) -> float:
    """Return the noise on a deployed region's outcomes, such that its ε stays the training's."""
    from fedpriv.privacy.accounting import epsilon, training_event

    histogram = dearest_histogram(recipe, plan)
    both = math.sqrt(1 + calibrates * CALIBRATION_COSTS)
    training = epsilon(training_event(plan, max(1, recipe.rounds_of(plan.name))), delta)
    noise = histogram.noise
    while noise and epsilon(histogram.replace(noise=noise / both).event(), delta) > training:
        noise *= 1.5
    return noise


def dearest_histogram(recipe: Recipe, plan: RegionPlan) -> NoisyHistogram:
    """Return the noise at which scoring costs a ledger about a fiftieth of the training."""
    from fedpriv.privacy.budget import cost

    # At order 2, a Gaussian's divergence is (sensitivity / noise) squared.
    allowed = _SCORING_SHARE * max(1, recipe.rounds_of(plan.name)) * cost(plan, 2)
    noise = plan.rows_per_person / math.sqrt(allowed)
    return NoisyHistogram(noise=noise, rows_per_person=plan.rows_per_person)
