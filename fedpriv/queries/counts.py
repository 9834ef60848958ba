"""The noisy counts from which a binned model builds its basis, before it is trained."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.continuous_target import OUTPUT_LIMIT
from fedpriv.core.recipe import Architecture, RegionPlan, RegionTerms
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.model import LocalJob
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.task import Task, tally
from fedpriv.privacy.mechanisms import weight_levels
from fedpriv.privacy.randomness import Stream
from fedpriv.queries.query import register
from fedpriv.queries.updates import UpdateQuery


def counting_terms(plan: RegionPlan) -> RegionPlan:
    """Return what counting costs a region that trains by `plan`: one noised sum over all rows."""
    assert plan.counting_noise_ratio is not None
    return plan.replace(
        steps=1,
        batch_size=plan.rows,
        learning_rate=1.0,
        noise_multiplier=plan.noise_multiplier * plan.counting_noise_ratio,
        counting_noise_ratio=None,
    )


@register
class CountsQuery(UpdateQuery):
    """The fraction of the region's rows in each bin of each feature, and of the target.

    A model with regions also counts the target by region. A region fills only its own cells there,
    but adds noise to all, so that in a sum every cell has the whole noise.

    The noise is subtracted. That is the same distribution, and a seed's results depend on the sign.
    """

    kind: str = "counts"

    @staticmethod
    def before(architecture: Architecture, plan: RegionPlan) -> "CountsQuery":
        """Return the query for a region that will then train by `plan`."""
        assert architecture.binning is not None
        clip_norm = plan.clip_norm and architecture.binning.count_norm
        terms = counting_terms(plan).replace(clip_norm=clip_norm)
        return CountsQuery(architecture=architecture, plan=terms)

    @property
    def span(self) -> slice:
        return slice(self.architecture.trained, self.architecture.size)

    def updates(self, table: Rows, jobs: Sequence[LocalJob], resources: Resources) -> list[Floats]:
        found = []
        for job in jobs:
            mechanism, update = job.mechanism, np.zeros(self.architecture.size, np.float32)
            batch = mechanism.draw(table, job.members, job.stream).rows
            counts = self._counts(table, batch, mechanism.record_clip)
            noise = mechanism.step_noise(len(counts), job.stream)
            update[self.span] = mechanism.step_size * (counts if noise is None else counts - noise)
            found.append(mechanism.release(update, job.stream))
        return found

    def noise_share(self, model: Floats, rows: Rows, stream: Stream) -> Ints:
        mechanism, total = self.shared_mechanism, np.zeros(self.size)
        for level, batch in weight_levels(rows, stream, self.plan.class_weights):
            total += level * self._counts(rows, batch, mechanism.clip_norm / level)
        return -mechanism.on_grid(-total, stream)

    def mean_of_shares(self, total: Ints, weight: int) -> Doubles:
        update = np.zeros(self.architecture.size)
        update[self.span] = total * (self.shared_mechanism.grid_step / weight)
        return update

    def _counts(self, table: Rows, batch: Ints | slice, clip_norm: float | None) -> Doubles:
        """A row adds `count_norm` in all, or less if `clip_norm` demands it."""
        model = model_for(self.architecture)
        assert isinstance(model, BinnedModel)
        bins, binning = model.bins(table)[batch], model.binning
        features = np.bincount(bins.ravel(), minlength=binning.bins + 1)[:-1]
        target = np.bincount(model.task.bins(table.y[batch]), minlength=binning.target_bins)
        counts: list[Ints | Doubles] = [features, target]
        if terms := binning.regions:
            region = bins[:, -2] - (binning.bins - binning.columns[-1].bins)
            counts.append(terms.weight * _by_region(terms, model.task, region, table.y[batch]))
        clipped = min(1.0, (clip_norm or math.inf) / binning.count_norm)
        return np.concatenate(counts, dtype=np.float64) * clipped

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if self.architecture.binning is None:
            raise ValueError("only a binned model has counts")
        if not self.plan.is_one_whole_step:
            raise ValueError("counting is one step on all rows, and is sent whole")
        return self


def _by_region(terms: RegionTerms, task: Task, region: Ints, y: Ints) -> Doubles:
    """Return each named region's cells in turn. A row adds at most 1 to them in all."""
    size, first = (len(terms.names) + 1) * terms.cells, region * terms.cells
    if terms.continuous:
        place = (task.values(y) / OUTPUT_LIMIT + 1) / 2
        cells = tally(first, size, None, 1 - place) + tally(first + 1, size, None, place)
    else:
        cells = tally(first + y, size, None)
    return cells[: -terms.cells]
