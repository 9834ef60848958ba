"""Model inversion: infer one column of a record from its other columns, its label and the model.

Each possible value is scored by what other people's rows make likely, times how well the model
then fits the record's label. This follows Fredrikson et al., "Privacy in Pharmacogenetics", with
imputation as the yardstick as in Jayaraman and Evans, "Are Attribute Inference Attacks Just
Imputation?".
"""

import warnings

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from fedpriv.attacks.reconstruction.cells import Comparison, to_cells
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.datasets.encoding import Block
from fedpriv.models.model import Model
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.task import Task

_MOST_VALUES = 64  # tried for a column: its commonest categories, or quantiles of its numbers
_NUMBER_VALUES = 24
_TREES, _LEAF = 40, 5
_SMOOTHING = 0.05  # the fraction of an imputed belief that is spread as in the whole population
_TRUST, _TRUST_PER_SHIFT = (0.3, 3.0), 8.0


def hide(rows: Rows, block: Block) -> Rows:
    """Return the rows without one column: all that the attack is given about its targets."""
    x = rows.x.copy()
    x[:, block.start : block.stop] = 0
    return Rows(x, rows.y, np.full(len(rows), -1))


def infer(
    architecture: Architecture,
    weights: Floats,
    comparison: Comparison,
    column: int,
    targets: Rows,
    known: Rows,
) -> list[Doubles]:
    """Return the targets' hidden cells, guessed with the model and without. `known` are others."""
    model, block = model_for(architecture), comparison.blocks[column]
    values, nearest = _values(block, known.x[:, block.start : block.stop])
    belief = _imputed(hide(known, block), nearest, targets, model.task)
    fits = _evidence(*(_margins(model, weights, block, values, r) for r in (targets, known)))
    wide = np.zeros((len(values), architecture.inputs), np.float32)
    wide[:, block.start : block.stop] = values
    own = comparison.of_column(column)
    cells = to_cells(own.blocks, wide)[:, 0]
    # A number is right within a tolerance, so the best guess is the one with most belief near it.
    counts_as = own.same(cells[:, None], cells)
    return [cells[(each @ counts_as).argmax(axis=1)] for each in (belief * fits, belief)]


def _values(block: Block, inputs: Floats) -> tuple[Floats, Ints]:
    """Return the encoded values to try, and the one nearest to each known row's."""
    values, counts = np.unique(inputs, axis=0, return_counts=True)
    if block.kind == "category":
        values = values[np.argsort(-counts, kind="stable")[:_MOST_VALUES]]
    elif len(values) > _NUMBER_VALUES:
        spots = (np.arange(_NUMBER_VALUES) + 0.5) / _NUMBER_VALUES * len(inputs)
        values = values[np.unique(np.searchsorted(counts.cumsum(), spots))]
    distances = np.square(values).sum(axis=1) - 2 * inputs @ values.T
    used, nearest = np.unique(distances.argmin(axis=1), return_inverse=True)
    return values[used], nearest


def _imputed(known: Rows, answers: Ints, targets: Rows, task: Task) -> Doubles:
    """Return each value's probability, given the other columns and the label."""
    known_inputs, target_inputs = (
        np.column_stack(
            [rows.x, np.eye(task.width)[rows.y] if task.has_classes else task.values(rows.y)]
        )
        for rows in (known, targets)
    )
    forest = ExtraTreesClassifier(_TREES, min_samples_leaf=_LEAF, max_features=0.3, random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # on a few known rows
        probabilities = forest.fit(known_inputs, answers).predict_proba(target_inputs)
    return np.asarray(
        (1 - _SMOOTHING) * probabilities + _SMOOTHING * np.bincount(answers) / len(answers)
    )


def _margins(model: Model, weights: Floats, block: Block, values: Floats, rows: Rows) -> Doubles:
    """How well the model fits each row's target, with each value in the hidden column."""
    x, margins = rows.x.copy(), []
    for value in values:
        x[:, block.start : block.stop] = value
        margins.append(model.confidence(weights, x, rows.y).astype(np.float64))
    return np.stack(margins, axis=1)


def _evidence(margins: Doubles, of_known: Doubles) -> Doubles:
    """Each value's likelihood. Training shifts a member's margin up, which makes it exponential.

    How far the model is trusted follows from how much better it fits the targets than known rows.
    """
    best, usual = margins.max(axis=1), of_known.max(axis=1)
    spread = float(usual.std()) or 1.0
    trust = np.clip(_TRUST_PER_SHIFT * (best.mean() - usual.mean()) / spread, *_TRUST)
    return np.asarray(np.exp(trust * (margins - best[:, None]) / spread))
