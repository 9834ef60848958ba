"""Each mechanism yields a round's release and its DpEvent from the same fields.

The unit is one record, added or removed; with `rows_per_person` above 1, one person's records.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.rows import Rows
from fedpriv.privacy.batches import Batches, poisson_batches, shuffled_batches
from fedpriv.privacy.randomness import Stream, discrete_gaussian

if TYPE_CHECKING:
    from dp_accounting import DpEvent

# dp_accounting takes over a second to import, so only `event` does.

_CELLS_PER_CLIP_NORM = 2**24
# Of one clip norm: what clipping in single precision and summing in double may add to a record.
_SUMMING_ERROR = 2.0**-11
# A discrete Gaussian with this much extra scale is a continuous one, rounded at random: Peikert,
# "An Efficient and Parallel Gaussian Sampler for Lattices", Theorem 3.1. So the Gaussian's own
# privacy curve holds for the integers, up to a distance below 1e-400.
_SMOOTHING = 10.0
_WEIGHT_LEVELS = 2.0 ** np.arange(-7, 1)


@dataclass(frozen=True, kw_only=True)
class Mechanism:
    """Plain SGD, sending all of the update or its largest part. It guarantees nothing.

    Every trainer runs this local update: for each batch of `draw`, clip each record's gradient to
    `record_clip`, sum, add `step_noise`, and move by `step_size`; then `release` the difference.
    """

    batch_size: int
    steps: int
    learning_rate: float
    share: float = 1.0
    class_weights: tuple[float, ...] | None = None

    @property
    def step_size(self) -> float:
        """Divided by the public batch size. The size of a drawn batch is private."""
        return self.learning_rate / self.batch_size

    @property
    def record_clip(self) -> float | None:
        return None

    @property
    def sensitivity(self) -> float:
        """The most that one unit moves what each draw of noise is added to, as an update."""
        return math.inf

    def batches(self, rows: int, stream: Stream) -> Batches:
        return shuffled_batches(rows, self.batch_size, self.steps, stream)

    def draw(self, table: Rows, members: Ints, stream: Stream) -> Batches:
        """Return a round's batches as rows of `table`, with each row's weight applied."""
        drawn = self.batches(len(members), stream)
        rows = members[drawn.rows].astype(np.int64, copy=False)
        if (kept := by_weight(table, rows, stream, self.class_weights)) is None:
            return Batches(rows, drawn.sizes)
        steps = np.repeat(np.arange(len(drawn.sizes)), drawn.sizes)
        return Batches(rows[kept], np.bincount(steps[kept], minlength=len(drawn.sizes)))

    def step_noise(self, size: int, stream: Stream) -> Floats | None:
        return None

    def release(self, update: Floats, stream: Stream) -> Floats:
        return keep_largest(update, self.share)

    def event(self) -> "DpEvent":
        """What one round costs."""
        from dp_accounting import NonPrivateDpEvent

        return NonPrivateDpEvent()


@dataclass(frozen=True, kw_only=True)
class DpSgd(Mechanism):
    """Abadi et al., "Deep Learning with Differential Privacy", on Poisson batches."""

    sample_rate: float
    noise_multiplier: float
    clip_norm: float
    rows_per_person: int = 1

    @property
    def record_clip(self) -> float:
        return self.clip_norm

    @property
    def sensitivity(self) -> float:
        return self.rows_per_person * self.clip_norm * self.step_size

    def batches(self, rows: int, stream: Stream) -> Batches:
        return poisson_batches(rows, self.sample_rate, self.steps, stream)

    def step_noise(self, size: int, stream: Stream) -> Floats:
        if self.noise_multiplier == 0:
            return np.zeros(size, np.float32)
        return stream.normal(size) * np.float32(self.noise_multiplier * self.clip_norm)

    def event(self) -> "DpEvent":
        from dp_accounting import dp_event

        if self.noise_multiplier == 0:
            return super().event()
        if self.sample_rate == 1:
            step = dp_event.GaussianDpEvent(self.noise_multiplier / self.rows_per_person)
        elif self.rows_per_person == 1:
            noise = dp_event.GaussianDpEvent(self.noise_multiplier)
            step = dp_event.PoissonSampledDpEvent(self.sample_rate, noise)
        else:
            # A binomial number of the person's rows is in the batch: Ganesh, "Tight Group-Level
            # DP Guarantees for DP-SGD with Sampling via Mixture of Gaussians Mechanisms".
            from scipy.stats import binom

            drawn = tuple(range(self.rows_per_person + 1))
            probabilities = tuple(binom.pmf(drawn, self.rows_per_person, self.sample_rate).tolist())
            step = dp_event.MixtureOfGaussiansDpEvent(self.noise_multiplier, drawn, probabilities)
        return dp_event.SelfComposedDpEvent(step, self.steps)


@dataclass(frozen=True, kw_only=True)
class Distributed(DpSgd):
    """One step on all rows, to which `honest` regions together add the noise of one curator.

    Kairouz, Liu and Steinke, "The Distributed Discrete Gaussian Mechanism for Federated Learning
    with Secure Aggregation". A region sends `on_grid`. Shadows and replays take the inherited step,
    which has the same variance in floating point. The event is that of the opened sum.
    """

    honest: int

    @property
    def grid_step(self) -> float:
        return self.clip_norm / _CELLS_PER_CLIP_NORM

    def step_noise(self, size: int, stream: Stream) -> Floats:
        return super().step_noise(size, stream) / np.float32(math.sqrt(self.honest))

    def sensitivity_in_steps(self, size: int) -> float:
        """Return the most that one record moves `size` values, in grid steps and in L2 norm."""
        # With and without the record, each value is rounded by up to half a step.
        return _CELLS_PER_CLIP_NORM * (1 + _SUMMING_ERROR) + math.sqrt(size)

    def share_scale(self, size: int) -> float:
        """Return the scale of one region's discrete Gaussian, in grid steps, for `size` values."""
        if self.noise_multiplier == 0:
            return 0.0
        share = self.noise_multiplier * self.sensitivity_in_steps(size) / math.sqrt(self.honest)
        return math.hypot(share, _SMOOTHING)

    def on_grid(self, total: Doubles, stream: Stream) -> Ints:
        """Return a sum of clipped gradients in whole grid steps, with this region's share added."""
        cells = np.rint(total / self.grid_step).astype(np.int64)
        return cells + discrete_gaussian(stream, len(cells), self.share_scale(len(cells)))


@dataclass(frozen=True, kw_only=True)
class GaussianUpdate(Mechanism):
    """Clip the finished update, then add noise to it."""

    noise_multiplier: float
    clip_norm: float

    @property
    def sensitivity(self) -> float:
        return 2 * self.clip_norm

    def release(self, update: Floats, stream: Stream) -> Floats:
        norm = float(np.linalg.norm(update.astype(np.float64)))
        if math.isfinite(norm):
            clipped = update * np.float32(self.clip_norm / max(norm, self.clip_norm))
        else:  # NaN would survive the noise, and tell that some record made training diverge
            clipped = np.zeros_like(update)
        noise = stream.normal(len(update)) * np.float32(self.noise_multiplier * self.clip_norm)
        return super().release(clipped + noise, stream)

    def event(self) -> "DpEvent":
        from dp_accounting import GaussianDpEvent

        if self.noise_multiplier == 0:
            return super().event()
        # One record, or one person, can turn the clipped update around: it moves by 2 clip norms.
        return GaussianDpEvent(self.noise_multiplier / 2)


def by_weight(
    table: Rows, rows: Ints, stream: Stream, class_weights: tuple[float, ...] | None = None
) -> Bools | None:
    """Return which of `rows` to use, each with its weight as the probability. None if all.

    So a weight is right on average, and no weight can raise what one record adds to a sum.
    """
    if table.weight is None and class_weights is None:
        return None
    chances = np.ones(len(rows)) if table.weight is None else table.weight[rows].astype(np.float64)
    if class_weights is not None:
        chances *= np.array(class_weights)[table.y[rows]]
    return stream.uniform(len(rows)) <= chances


def weight_levels(
    table: Rows, stream: Stream, class_weights: tuple[float, ...] | None = None
) -> list[tuple[float, Ints | slice]]:
    """Return the rows of a full-batch step in parts, each with the factor on its gradients.

    A row's weight is rounded up to a power of two, its level, and the row is used with probability
    weight / level. The factor comes before the clipping, so light rows are hardly ever clipped,
    and the model does not lean away from a rare class as it does under `by_weight` alone.
    """
    everyone = np.arange(len(table))
    if table.weight is None:
        kept = by_weight(table, everyone, stream, class_weights)
        return [(1.0, slice(None) if kept is None else everyone[kept])]
    levels = _WEIGHT_LEVELS[np.searchsorted(_WEIGHT_LEVELS[:-1], table.weight)]
    within = replace(table, weight=(table.weight / levels).astype(np.float32))
    kept = by_weight(within, everyone, stream, class_weights)
    return [(level, everyone[kept & (levels == level)]) for level in _WEIGHT_LEVELS.tolist()]


def keep_largest(update: Floats, share: float) -> Floats:
    """Zero all but the largest coordinates. After the noise, so it spends no privacy."""
    dropped = len(update) - math.ceil(share * len(update))
    if dropped == 0:
        return update
    kept = update.copy()
    kept[np.argpartition(np.abs(update), dropped)[:dropped]] = 0
    return kept


@lru_cache(maxsize=2048)
def mechanism_for(plan: RegionPlan) -> Mechanism:
    shared = {"batch_size", "steps", "learning_rate", "share", "class_weights"}
    sgd = plan.model_dump(include=shared)
    if plan.clip_norm is None:
        return Mechanism(**sgd)
    noisy = {**sgd, "noise_multiplier": plan.noise_multiplier, "clip_norm": plan.clip_norm}
    if plan.mechanism == "gaussian":
        return GaussianUpdate(**noisy)
    noisy |= {"sample_rate": plan.batch_size / plan.rows, "rows_per_person": plan.rows_per_person}
    if plan.mechanism == "distributed":
        return Distributed(**noisy, honest=plan.honest)
    return DpSgd(**noisy)
