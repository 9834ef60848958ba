"""Margins for the chance of which records were held out, on top of those for the noise."""

import math
from typing import Any

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.task import Metrics
from fedpriv.runs.estimates import Noised, _metrics, with_margins
from fedpriv.runs.results import Utility
from fedpriv.runs.scores import stored_scores
from fedpriv.store.run import SavedRun


def with_sampling_error(run: SavedRun, utility: Utility) -> Utility:
    """Return scores from noisy counts with margins for the noise and the sample together.

    It reads the noisy counts alone, so ε still covers every figure.
    """
    if not utility.margins or utility.margins_cover_sample or not (scores := stored_scores(run)):
        return utility
    task = model_for(run.recipe.architecture).task
    _, cells = task.outcome_cells(np.zeros((0, task.width), np.float32), np.zeros(0, np.int64))

    def in_another_sample(noised: Noised) -> Metrics:
        def drawn_again(counts: Doubles, _: float) -> Doubles:
            deviations: Any = np.sqrt(np.maximum(counts, 0))  # a count's variance is its mean
            return noised(counts, deviations)

        return _metrics(task, scores, cells, drawn_again)

    _, for_sample = with_margins(in_another_sample)
    margins = {
        name: None if for_noise is None else math.hypot(for_noise, for_sample.get(name) or 0)
        for name, for_noise in utility.margins.items()
    }
    return utility.replace(margins=margins, margins_cover_sample=True)
