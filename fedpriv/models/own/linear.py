"""A penalised linear model that goes on from any outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.datasets.encoding import Block
from fedpriv.models.own.loss import Loss

_CONSTANT = 30.0  # as an input; so large that the penalty hardly holds the intercept back
_SPREAD, _LEAST_SPREAD = 0.5, 0.02  # a number is scaled to the spread of a 0/1 input
_SEARCH = {"ftol": 1e-5, "maxiter": 100}


class Linear(NamedTuple):
    on_inputs: Doubles  # (output, input)
    on_start: Doubles  # (output, output): corrects a start that is too sure, or not sure enough
    intercepts: Doubles


def ridge(blocks: Sequence[Block], x: Floats, loss: Loss, start: Doubles, penalty: float) -> Linear:
    """Return what to add to `start`, which is (output, row), under this penalty on its squares."""
    numbers = [block.start for block in blocks if block.kind == "number"]
    flags = np.setdiff1d(np.arange(x.shape[1]), numbers)
    values = np.column_stack([x[:, numbers], start.T])
    centres, scales = values.mean(axis=0), _SPREAD / np.maximum(values.std(axis=0), _LEAST_SPREAD)
    design = np.column_stack([(values - centres) * scales, np.full(len(x), _CONSTANT)])
    matrix = sparse.hstack([sparse.csr_array(x)[:, flags], sparse.csr_array(design)], "csr", float)
    weights = _least_loss(matrix, loss, start, penalty)
    of_flags, of_values, (of_constant,) = np.split(weights, [len(flags), -1])
    of_values = of_values.T * scales
    on_inputs = np.zeros((len(start), x.shape[1]))
    on_inputs[:, flags], on_inputs[:, numbers] = of_flags.T, of_values[:, : len(numbers)]
    intercepts = _CONSTANT * of_constant - of_values @ centres
    return Linear(on_inputs, of_values[:, len(numbers) :], intercepts)


def _least_loss(matrix: sparse.csr_array, loss: Loss, start: Doubles, penalty: float) -> Doubles:
    """Return the weights, as (column, output)."""
    transposed = matrix.T.tocsr()
    # The search is far quicker in units in which the loss curves about as much in each direction.
    units = 1 / np.sqrt(transposed.power(2) @ loss.derivatives(start)[1].T + penalty)

    def objective(flat: Doubles) -> tuple[float, Doubles]:
        weights = flat.reshape(units.shape) * units
        outputs = start + (matrix @ weights).T
        gradient = transposed @ loss.derivatives(outputs)[0].T + penalty * weights
        return loss.total(outputs) + penalty * (weights**2).sum() / 2, (gradient * units).ravel()

    first = np.zeros(units.size)
    found = optimize.minimize(objective, first, jac=True, method="L-BFGS-B", options=_SEARCH)
    return np.asarray(found.x.reshape(units.shape) * units)
