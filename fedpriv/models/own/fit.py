"""What a statistician would fit with no privacy: a linear model, averaged with boosted trees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.rows import Rows
from fedpriv.datasets.encoding import Block
from fedpriv.models.own.linear import Linear, ridge
from fedpriv.models.own.loss import Loss
from fedpriv.models.own.trees import Binning, Tree, boosted
from fedpriv.models.tasks.regression import Regression
from fedpriv.models.tasks.task import Task
from fedpriv.privacy.randomness import seeded_generator

_MOST_ROWS = 50_000  # of more, a random part is used
_PENALTY_ALONE, _PENALTY_FROM_SHARED = 3.0, 24.0  # the shared model is a better guess than 0
_ROWS_FOR_TREES = 200
_ROWS_FOR_HALF = 700  # with so many, the trees count as much as the linear model
_MOST_TREES = 100
ROWS_FOR_A_MEAN = 10_000


@dataclass(frozen=True)
class Fit:
    """A linear function of the inputs and of the shared model's outputs, plus some trees."""

    linear: Linear
    trees: tuple[Tree, ...] = ()

    @staticmethod
    def mean(fits: Sequence["Fit"], weights: Sequence[float]) -> "Fit":
        """Return the fit whose outputs are the weighted mean of theirs. The weights add up to 1."""
        parts = zip(*(fit.linear for fit in fits), strict=True)
        trees = (
            tree._replace(leaves=weight * tree.leaves)
            for fit, weight in zip(fits, weights, strict=True)
            for tree in fit.trees
        )
        return Fit(Linear(*(np.average(each, 0, weights) for each in parts)), tuple(trees))

    def shifted(self, shift: Doubles | float) -> "Fit":
        return replace(self, linear=self.linear._replace(intercepts=self.linear.intercepts + shift))


@dataclass(frozen=True)
class Learner:
    """Fits and applies models of one table. In every method, `shared` is (row, output)."""

    task: Task
    blocks: Sequence[Block]
    binning: Binning

    @staticmethod
    def of(task: Task, blocks: Sequence[Block], rows: Rows) -> "Learner":
        return Learner(task, blocks, Binning.of(blocks, rows.x))

    def outputs(self, fit: Fit, x: Floats, shared: Floats | None = None) -> Floats:
        """Return (row, output). A fit that was made alone needs no `shared`."""
        on_inputs, on_shared, intercepts = fit.linear
        found = x[:, : on_inputs.shape[1]] @ on_inputs.T.astype(np.float32) + intercepts
        if shared is not None and on_shared.any():  # or a diverged model would spoil "alone"
            found += shared @ on_shared.T
        bins = self.binning.bins(self.blocks, x)
        return np.asarray(sum((tree.outputs(bins) for tree in fit.trees), found.T).T, np.float32)

    def shared(self) -> Fit:
        """Return the fit that leaves the shared model as it is."""
        width = self.task.width
        return Fit(Linear(np.zeros((width, self.blocks[-1].stop)), np.eye(width), np.zeros(width)))

    def fit(self, rows: Rows, shared: Floats | None = None) -> Fit:
        """Return a fit that goes on from the shared model's outputs, or else one made alone."""
        loss, x = Loss.of(self.task, rows), rows.x[:, : self.blocks[-1].stop]
        if shared is None:
            on_inputs, on_shared, _ = self.shared().linear
            first, penalty = Fit(Linear(on_inputs, 0 * on_shared, loss.constant)), _PENALTY_ALONE
        else:
            first, penalty = self.shared(), _PENALTY_FROM_SHARED
        start = self.outputs(first, x, shared).T.astype(np.float64, order="C")
        change = ridge(self.blocks, x, loss, start, penalty)
        if shared is None:
            change = change._replace(on_start=0 * change.on_start)
        linear = Fit(Linear(*map(np.add, first.linear, change)))
        if len(rows) < _ROWS_FOR_TREES:
            return linear
        count = min(math.isqrt(len(rows)), _MOST_TREES) * math.isqrt(self.task.width)
        bins = self.binning.bins(self.blocks, x)
        trees = boosted(self.blocks, bins, loss, start, count, seed=shared is None)
        of_trees = len(rows) / (len(rows) + _ROWS_FOR_HALF)
        return Fit.mean([linear, replace(first, trees=tuple(trees))], [1 - of_trees, of_trees])

    def right_on_average(self, fit: Fit, rows: Rows, shared: Floats | None = None) -> Fit:
        """Return the fit with the shift that a target on a log scale needs."""
        if not is_log(self.task):
            return fit
        some = slice(ROWS_FOR_A_MEAN)
        outputs = self.outputs(fit, rows.x[some], None if shared is None else shared[some])
        return fit.shifted(shift_to_the_mean(self.task, outputs, rows.take(some)))


def shuffled(rows: Rows) -> Rows:
    """Return the rows, or a part of very many, in a random order that is always the same."""
    return rows.take(seeded_generator("own model").permutation(len(rows))[:_MOST_ROWS])


def strong_model(task: Task, blocks: Sequence[Block], train: Rows, x: Floats) -> Floats:
    """Return the outputs for `x` of a fit to `train` alone."""
    train = shuffled(train)
    learner = Learner.of(task, blocks, train)
    return learner.outputs(learner.right_on_average(learner.fit(train), train), x)


def is_log(task: Task) -> bool:
    return task.continuous is not None and task.continuous.log


def shift_to_the_mean(task: Task, outputs: Floats, rows: Rows) -> float:
    """Return what makes the outputs for `rows` right on average.

    A fit on a log scale predicts the geometric mean, which lies below the mean.
    """
    assert isinstance(task, Regression)
    wanted = np.average(task.in_own_units(rows.y), weights=rows.weight)
    shifts = np.linspace(0, 1, 101, dtype=np.float32)
    means = [
        np.average(task.in_own_units(task.predict(outputs + shift)), weights=rows.weight)
        for shift in shifts
    ]
    return float(np.interp(wanted, means, shifts))
