"""A region's three models, and the choice among them by cross-validation.

Shared is the model that the regions trained together. Alone is a fit to the region's rows. Refined
is a mean of that and of a fit that goes on from the shared model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.rows import Rows
from fedpriv.datasets.encoding import Block
from fedpriv.models.own import Way
from fedpriv.models.own.fit import Fit, Learner, shuffled
from fedpriv.models.prediction import Predictor
from fedpriv.models.tasks.regression import Regression
from fedpriv.models.tasks.task import Task

_FEWEST_PEOPLE = 20  # with fewer, no choice can be checked, and the shared model stays
_FOLDS = 4
_ROWS_TO_VALIDATE = 1_500  # once the folds so far hold so many, the others are skipped
_CLEAR_LEAD = 2.0  # standard errors
_WEIGHTS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Candidates:
    learner: Learner
    fits: dict[Way, Fit]
    chosen: Way

    def outputs(self, shared_model: Predictor, x: Floats) -> dict[Way, Floats]:
        shared = shared_model.outputs(x)
        return {way: self.learner.outputs(fit, x, shared) for way, fit in self.fits.items()}


def candidates(blocks: Sequence[Block], shared_model: Predictor, train: Rows) -> Candidates:
    """Return the three models of a region with these training rows, and the best of them."""
    rows, task = shuffled(train), shared_model.model.task
    learner, shared = Learner.of(task, blocks, rows), shared_model.outputs(rows.x)
    fits: dict[Way, Fit] = {"shared": learner.shared()}
    alone = learner.fit(rows)
    fits["alone"] = learner.right_on_average(alone, rows)
    if not np.isfinite(shared).all():  # the training has diverged
        return Candidates(learner, fits, "alone")
    people = np.arange(len(rows)) if rows.person is None else rows.person
    person = np.unique(people, return_inverse=True)[1]
    if person.max() + 1 < _FEWEST_PEOPLE:
        return Candidates(learner, fits, "shared")
    weight, chosen = _cross_validated(learner, rows, shared, person % _FOLDS)
    refined = Fit.mean([learner.fit(rows, shared), alone], [weight, 1 - weight])
    fits["refined"] = learner.right_on_average(refined, rows, shared)
    return Candidates(learner, fits, chosen)


def _cross_validated(learner: Learner, rows: Rows, shared: Floats, fold: Ints) -> tuple[float, Way]:
    """Return the weight of the fit that goes on from the shared model, and the way to choose.

    A person's rows share a fold, or a fit that has learned them by heart would look best.
    """
    used = min(_FOLDS, math.ceil(_FOLDS * _ROWS_TO_VALIDATE / len(rows)))
    alone, onward = np.zeros_like(shared), np.zeros_like(shared)
    for held in (fold == number for number in range(used)):
        rest = rows.take(~held)
        for outputs, start in ((alone, None), (onward, shared[~held])):
            fit = learner.right_on_average(learner.fit(rest, start), rest, start)
            outputs[held] = learner.outputs(fit, rows.x[held], shared[held])

    def losses(outputs: Floats) -> Doubles:
        return _losses(learner.task, outputs, rows)[fold < used]

    best = min(_WEIGHTS.tolist(), key=lambda w: losses(w * onward + (1 - w) * alone).sum())
    weight = (best + 0.5) / 2  # an even mean is hard to beat, and `best` has its own error
    refined = losses(weight * onward + (1 - weight) * alone)
    others: dict[Way, Doubles] = {"shared": losses(shared), "alone": losses(alone)}
    rival = min(others, key=lambda way: others[way].sum())
    # Refined is best in most regions, so another must beat it clearly.
    lead = refined - others[rival]
    is_clear = lead.mean() > _CLEAR_LEAD * lead.std() / math.sqrt(len(lead))
    return weight, rival if is_clear else "refined"


def _losses(task: Task, outputs: Floats, rows: Rows) -> Doubles:
    """Return each row's log loss, or its squared error in the target's units, times its weight."""
    if isinstance(task, Regression):
        missed = task.in_own_units(task.predict(outputs)) - task.in_own_units(rows.y)
        each = (missed / (task.target.max - task.target.min)) ** 2
    else:
        each = np.logaddexp(0, -task.confidence(outputs, rows.y).astype(np.float64))
    return np.asarray(each if rows.weight is None else each * rows.weight)
