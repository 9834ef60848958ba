"""Whether honest regions could have produced an aggregate. Only public figures decide.

Each row adds a vector of limited length, so a region's answer is no longer than its rows and its
noise allow. A longer one comes from a fault or from sabotage.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import RegionPlan
from fedpriv.queries.query import GaussianSum, Query
from fedpriv.store.run import Manifest
from fedpriv.strategies.aggregation.base import Aggregate
from fedpriv.strategies.transport import RoundFailed

_UNKNOWN_SIZE = 1  # stands for a region that has not told its size
# How many times its public size a region may hold. That size is of its training rows, and says less
# of held-out ones. A noisy size is at least the noise's standard deviation.
_IF_DECLARED, _OTHERWISE = 3, 10
# Gaussian noise in d values is longer than √d + t standard deviations with a chance below
# exp(-t²/2), which is 1e-14 here.
_TAIL = 8.0
_FOR_GRIDS = 1.02  # snapping and dithering move a value by 1/64 of the noise at most
_FLOAT32_ROUNDING = 2.0**-22  # of the model, in each step


class ImpossibleSum(RoundFailed):
    """A round's aggregate must not be used."""


def require_plausible(
    number: int,
    total: Aggregate,
    queries: Mapping[str, Query],
    model: Floats | None,
    manifest: Manifest,
    noisy_sizes: Collection[str],
) -> None:
    """Raise ImpossibleSum if the mean, or an answer that came in the clear, is too long."""
    if not isinstance(total.mean, np.ndarray):  # void, or encrypted
        return
    sizes = {p.name: p.rows for p in manifest.recipe.regions} if manifest.recipe else manifest.sizes
    model_length = 0.0 if model is None else _length(model)
    signals, stddevs = {}, {}
    for name in total.weights:
        query = queries[name]
        is_declared = manifest.origin == "deployment" and name not in noisy_sizes
        slack = _IF_DECLARED if is_declared and query.part == "train" else _OTHERWISE
        if isinstance(query.terms, RegionPlan):
            signals[name], stddevs[name] = _of_update(query.terms, slack, model_length)
        else:
            assert isinstance(query, GaussianSum)
            is_known = manifest.recipe or sizes[name] != _UNKNOWN_SIZE
            signals[name], stddevs[name] = _of_sum(
                query, slack * sizes[name] if is_known else math.inf
            )

    def excess(values: Floats | Doubles, weights: Mapping[str, float]) -> float:
        signal = math.fsum(weight * signals[name] for name, weight in weights.items())
        stddev = math.hypot(*(weight * stddevs[name] for name, weight in weights.items()))
        return _length(values) / (signal + _FOR_GRIDS * stddev * (math.sqrt(len(values)) + _TAIL))

    found = {f"The answer of {name}": excess(own, {name: 1}) for name, own in total.answers.items()}
    for subject, times in (
        found or {"The regions' sum": excess(total.mean, total.weights)}
    ).items():
        if times > 1:
            raise ImpossibleSum(
                f"{subject} in round {number} is {times:.3g} times as large as an honest one can "
                "be, so it was not used. A node has sent something else than its answer, or holds "
                "far more rows than its public size says."
            )


def _of_update(plan: RegionPlan, slack: float, model_length: float) -> tuple[float, float]:
    """Return the greatest length of an update without its noise, and that noise's deviation."""
    if plan.clip_norm is None:
        return math.inf, 0.0
    rounding = _FLOAT32_ROUNDING * plan.steps * model_length
    if not plan.clips_records:
        return _FOR_GRIDS * plan.clip_norm + rounding, plan.update_stddev
    expected = slack * plan.steps * plan.batch_size
    drawn = expected + _TAIL * math.sqrt(expected) + _TAIL**2 / 2  # Bernstein's inequality
    of_a_row = plan.clip_norm * plan.learning_rate / plan.batch_size
    return drawn * of_a_row + rounding, plan.update_stddev


def _of_sum(query: GaussianSum, rows: float) -> tuple[float, float]:
    """Return the same for a sum over so many rows. Each value is rounded, and may be dithered."""
    of_a_person = query.noise.rows_per_person * query.row_norm  # who may have one row alone
    return rows * of_a_person + math.sqrt(query.size), GaussianSum.stddev_of_total([query])


def _length(values: Floats | Doubles) -> float:
    return float(np.linalg.norm(values.astype(np.float64)))
