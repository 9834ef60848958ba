"""Measure the noise in a study's own answers, by working out the same sums without it."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.stats import chi2

from fedpriv.attacks.study.result import NoiseCheck
from fedpriv.core.rows import Columns
from fedpriv.jobs.job import Job
from fedpriv.queries.query import GaussianSum
from fedpriv.store.run import SavedRun

_FALSE_ALARM = 1e-6
_ROUNDING_VARIANCE = 1 / 12  # an answer is rounded to whole numbers


def measure_noise(runs: Iterable[SavedRun], rows: Columns) -> NoiseCheck | None:
    """Return the check of all that one curator has answered in these runs, if there is any."""
    squares, values = 0.0, 0
    for run in runs:
        for answered in run.saved_rounds(Job.folder, run.log()):
            (query,) = answered.queries.values()
            assert isinstance(query, GaussianSum)
            noise = answered.total - query.exact(np.zeros(0, np.float32), rows)
            squares += float(noise @ noise) / (query.stddev**2 + _ROUNDING_VARIANCE)
            values += len(noise)
    if not values:
        return None
    high, low = np.sqrt(squares / np.array(chi2.interval(0.95, values)))
    return NoiseCheck(
        values=values,
        ratio=math.sqrt(squares / values),
        ratio_interval=(float(low), float(high)),
        too_little=bool(chi2.cdf(squares, values) < _FALSE_ALARM),
    )
