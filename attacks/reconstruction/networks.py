"""A model at fixed weights, as a function of relaxed rows that torch can differentiate.

Each of its layers' gradients is an outer product, whichever the kind of model.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import one_hot, pad

from fedpriv.attacks import gradients
from fedpriv.attacks.gradients import Factors, Softening
from fedpriv.attacks.layout import layer_matrices
from fedpriv.core.arrays import Bools, Floats
from fedpriv.core.continuous_target import OUTPUT_LIMIT, STEP
from fedpriv.core.recipe import Architecture
from fedpriv.models.binned.bins import Features
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.registry import model_for


class Network(ABC):
    architecture: Architecture
    location, scale = 0.0, 1.0  # of a continuous target, which the outputs predict standardised

    @abstractmethod
    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the outputs, and each hidden layer's values before the ReLU."""

    @abstractmethod
    def factors(
        self, x: Tensor, residual: Tensor, softening: Softening | None = None
    ) -> list[Factors]:
        """Return each layer's factors. The last one's backprops are `residual`."""

    @abstractmethod
    def matrices(self, update: ArrayLike) -> list[Tensor]:
        """Return a flat update as the matrices that the factors add up to."""

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the loss's gradient at the outputs. It is never 0, so it has a direction."""
        outputs = self.forward(x)[0]
        if self.architecture.amounts:
            values = (y * STEP).clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)
            missed = outputs - ((values - self.location) / self.scale)[..., None]
            return torch.where(missed == 0, 1e-12, missed)
        own = one_hot(y, outputs.shape[-1])
        others = outputs.softmax(dim=-1).clamp(min=1e-12) * (1 - own)
        return others - own * others.sum(dim=-1, keepdim=True)

    def labels(self, x: Tensor, residuals: Tensor) -> Tensor:
        """Return the targets that these residuals stand for."""
        if not self.architecture.amounts:
            return residuals.argmin(dim=-1)
        values = self.location + self.scale * (self.forward(x)[0] - residuals)[..., 0]
        return (values.nan_to_num().clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT) / STEP).round().long()


class DenseNetwork(Network):
    def __init__(self, architecture: Architecture, weights: Floats, live: Bools) -> None:
        self.architecture, self.live = architecture, live
        self.layers = self.matrices(weights)

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        inputs, levels = gradients.forward(self.layers, x)
        return inputs[-1] @ self.layers[-1].mT, levels

    def factors(
        self, x: Tensor, residual: Tensor, softening: Softening | None = None
    ) -> list[Factors]:
        return gradients.factors(self.layers, x, residual, softening)

    def matrices(self, update: ArrayLike) -> list[Tensor]:
        return gradients.matrices(self.architecture, update, self.live)


class BinnedNetwork(Network):
    """Its rows are one-hot bins, in which the lookup table and both bases are linear.

    The layers are the hidden one and its head, if there are any, and then the wide part.
    """

    def __init__(self, architecture: Architecture, weights: Floats, live: Bools) -> None:
        model, lines = model_for(architecture), np.append(live, True)
        assert isinstance(model, BinnedModel)
        lookup, basis = model.lookup(weights), model.basis(weights)
        self.architecture, self._head_length = architecture, lookup.head_square**0.5
        self._wide, self._deep = torch.tensor(lookup.wide[lines]), torch.tensor(lookup.deep[lines])
        self._head = torch.tensor(lookup.head)
        self._wide_inputs, self._wide_axes = _in_own_span(basis.wide, lines)
        self._deep_inputs, self._deep_axes = _in_own_span(basis.deep, lines)
        if architecture.amounts:
            location, self.scale = model.task.baseline(basis.target)
            self.location = float(location[0])

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        bins = pad(x, (0, 1), value=1.0)
        levels = bins @ self._deep
        outputs = bins @ self._wide + levels.relu() @ self._head.T
        return outputs, [levels] if self.architecture.hidden else []

    def factors(
        self, x: Tensor, residual: Tensor, softening: Softening | None = None
    ) -> list[Factors]:
        bins = pad(x, (0, 1), value=1.0)
        wide = Factors(residual, bins @ self._wide_inputs)
        if not self.architecture.hidden:
            return [wide]
        levels = bins @ self._deep
        backprops = (residual @ self._head) * gradients.gate(levels, 0, softening)
        hidden = pad(levels.relu(), (0, 1), value=1.0) * self._head_length
        return [Factors(backprops, bins @ self._deep_inputs), Factors(residual, hidden), wide]

    def matrices(self, update: ArrayLike) -> list[Tensor]:
        wide, *deep = map(torch.tensor, layer_matrices(self.architecture, np.asarray(update)))
        hidden = [deep[0] @ self._deep_axes, deep[1]] if deep else []
        return [*hidden, wide @ self._wide_axes]


def _in_own_span(features: Features, lines: Bools) -> tuple[Tensor, Tensor]:
    """Return these lines along orthonormal axes that span them, and the axes.

    Few live bins then make few inputs, and even noise stays even.
    """
    matrix = torch.tensor(features.matrix[np.flatnonzero(lines)].toarray())
    if len(matrix) >= matrix.shape[1]:
        return matrix.float(), torch.eye(matrix.shape[1])
    axes, along = torch.linalg.qr(matrix.T)
    return along.T.float(), axes.float()


def network_for(architecture: Architecture, weights: Floats, live: Bools) -> Network:
    return (BinnedNetwork if architecture.binning else DenseNetwork)(architecture, weights, live)
