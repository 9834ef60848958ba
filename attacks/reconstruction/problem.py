"""What the attack works out once about an observation: each update whitened, and the prior.

A plain distance between gradients hears little but their common mean. After whitening both
factors, different rows' gradients are nearly orthogonal, and each row can be found by itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks import gradients
from fedpriv.attacks.gradients import Factors
from fedpriv.attacks.reconstruction.cells import Comparison
from fedpriv.attacks.reconstruction.observation import Observation, RoundChange
from fedpriv.attacks.reconstruction.relaxation import Relaxation
from fedpriv.attacks.reconstruction.row_space import RowSpace
from fedpriv.core.arrays import Bools
from fedpriv.core.rows import Rows

_DIRECTIONS = 256  # in a wider space the others share one gain, which keeps the cost linear
_DAMPING, _POWER = 0.03, 0.8
_DAMPING_OVER_STEPS = 0.2  # a model that moves makes the faint directions unreliable
_DEEPER_WEIGHT = 1.5  # of the layers after the first, whose errors tell rows apart better
_NOISE_DAMPING = 4.0
_SPARSE_NOISE = 0.02  # a dropped value's variance once filled in, over the square of its limit
_NEGLIGIBLE = 2e-6  # a noise level that blurs no cell
_SMALLEST_VARIANCE = 0.01  # no direction counts as surer than this, whatever the known rows say


@dataclass(frozen=True)
class Whitener:
    """A linear map that evens out the directions in which a sample of vectors varies."""

    basis: Tensor  # (width, directions), orthonormal
    gains: Tensor
    rest: float | None  # the gain outside the basis, where it does not span the space

    @staticmethod
    def fit(sample: Tensor, damping: float, power: float) -> "Whitener":
        """Each direction gains (its second moment over the mean one + damping) ** (-power / 2)."""
        count, width = sample.shape
        mean = float(sample.square().mean()) or 1.0
        if width <= _DIRECTIONS:
            moments, basis = torch.linalg.eigh((sample.T @ sample).double() / (count * mean))
            gains = (moments.clamp(min=0) + damping) ** (-power / 2)
            return Whitener(basis.float(), gains.float(), None)
        few = sample[: 2 * _DIRECTIONS]
        _, values, directions = torch.linalg.svd(few, full_matrices=False)
        moments = values.square() / (len(few) * mean)
        rest = float(moments[_DIRECTIONS:].sum()) / (width - _DIRECTIONS)
        gains = (moments[:_DIRECTIONS] + damping) ** (-power / 2)
        return Whitener(directions[:_DIRECTIONS].T, gains, (rest + damping) ** (-power / 2))

    def __call__(self, x: Tensor) -> Tensor:
        if self.rest is None:
            return x @ (self.basis * self.gains)
        return x * self.rest + (x @ self.basis * (self.gains - self.rest)) @ self.basis.T

    def energy(self) -> float:
        """Return the mean squared length that it gives to standard normal noise."""
        outside = (self.rest or 0.0) ** 2 * (len(self.basis) - len(self.gains))
        return float(self.gains.square().sum()) + outside

    def times(self, factor: float) -> "Whitener":
        return Whitener(self.basis, self.gains * factor, self.rest and self.rest * factor)


@dataclass(frozen=True)
class LayerMetric:
    errors: Whitener
    inputs: Whitener
    weight: float

    def of_factors(self, layer: Factors) -> Factors:
        return Factors(self.errors(layer.errors) * self.weight, self.inputs(layer.inputs))

    def of_matrix(self, matrix: Tensor) -> Tensor:
        return self.errors(self.inputs(matrix).mT).mT * self.weight


@dataclass(frozen=True)
class MatchingTarget:
    """One round's update, whitened and in units of a typical row's share.

    `observed` is the sum of the rows' gradients for a unit error, each times a free scale. That
    takes up the row's error, clipping, weight and sampling, and its sign gives the label away.
    """

    start: list[Tensor]
    midway: list[Tensor]  # the one model that stands in best for all the local steps
    sharpness: list[Tensor]
    metrics: list[LayerMetric]
    observed: list[Tensor]
    whitened: list[Tensor]
    unit: float  # the change to the model that a scale of 1 stands for
    dropped_below: float  # a zero in a top-k update hides a value up to this size
    noise_energy: float  # the squared distance that even the true rows would leave
    noise_level: float  # the noise's variance, where one typical row's gradient has length 1

    @staticmethod
    def of(
        observation: Observation, seen: RoundChange, live: Bools, x: Tensor, y: Tensor
    ) -> "MatchingTarget":
        """Return the target, with its metric fitted to `x` and `y`: rows like those sought."""
        architecture, steps = observation.architecture, observation.steps
        halfway = seen.before + seen.change * (steps - 1) / (2 * steps * observation.weight)
        start = gradients.matrices(architecture, seen.before, live)
        midway = gradients.matrices(architecture, halfway.astype(np.float32), live)
        sample, scales = true_gradients(observation, midway, x, y)
        unit = float(scales.square().mean().sqrt()) or 1.0
        sent = np.abs(seen.change[seen.change != 0])
        dropped_below = float(sent.min()) / unit if observation.is_sparse else 0.0
        noise = (observation.noise**2 + float(np.mean(seen.rounding**2))) / unit**2
        level = noise / (float(gradients.lengths(sample).square().mean()) or 1.0)
        deeper = _DEEPER_WEIGHT if level < _NEGLIGIBLE else 1.0
        damping = _DAMPING if steps == 1 else _DAMPING_OVER_STEPS
        unknown = noise + _SPARSE_NOISE * dropped_below**2
        metrics = [
            _metric(layer, damping, unknown / observation.rows, deeper if depth else 1.0)
            for depth, layer in enumerate(sample)
        ]
        flat = (-seen.change / unit).astype(np.float32)
        observed = gradients.matrices(architecture, flat, live)
        outputs = gradients.forward(midway, x)[1]
        return MatchingTarget(
            start,
            midway,
            [1 / (output.std(dim=0, correction=0) + 1e-6) for output in outputs],
            metrics,
            observed,
            [metric.of_matrix(matrix) for metric, matrix in zip(metrics, observed, strict=True)],
            unit,
            dropped_below,
            noise * sum(m.weight**2 * m.errors.energy() * m.inputs.energy() for m in metrics),
            level,
        )

    @property
    def energy(self) -> float:
        return sum(float(matrix.square().sum()) for matrix in self.whitened)

    @property
    def noise_variance(self) -> float:
        return self.noise_energy / sum(matrix.numel() for matrix in self.whitened)

    def whiten(self, found: Sequence[Factors]) -> list[Factors]:
        return [metric.of_factors(layer) for metric, layer in zip(self.metrics, found, strict=True)]

    def completed(self, found: Sequence[Factors], scales: Tensor) -> list[Tensor]:
        """The whitened update. What a top-k one left out is filled in from the present guess."""
        if not self.dropped_below:
            return self.whitened
        limit = self.dropped_below
        guesses = [gradients.summed(layer, scales).detach().clamp(-limit, limit) for layer in found]
        return [
            metric.of_matrix(torch.where(seen == 0, guess, seen))
            for metric, seen, guess in zip(self.metrics, self.observed, guesses, strict=True)
        ]


def true_gradients(
    observation: Observation, network: Sequence[Tensor], x: Tensor, y: Tensor
) -> tuple[list[Factors], Tensor]:
    """Each row's gradient for a unit error at the logits, and the scale that training gives it."""
    probabilities = gradients.probabilities(network, x)
    own = torch.nn.functional.one_hot(y, probabilities.shape[-1])
    others = probabilities.clamp(min=1e-12) * (1 - own)
    error = others - own * others.sum(dim=-1, keepdim=True)
    scales = error.norm(dim=-1)
    direction, plan = error / scales[..., None], observation.plans[0]
    found = gradients.factors(network, x, direction)
    lengths = gradients.lengths(found)
    if plan.mechanism == "dp_sgd" and plan.clip_norm:
        scales = torch.minimum(scales, plan.clip_norm / lengths)
    uses = plan.steps * plan.batch_size * len(observation.plans) / observation.rows
    scales = scales * (uses * plan.learning_rate / plan.batch_size)
    if plan.mechanism == "gaussian" and plan.clip_norm:
        rows = observation.rows / len(observation.plans)
        whole = math.sqrt(rows * float((scales * lengths).square().mean()))
        scales = scales * (plan.clip_norm / max(whole, plan.clip_norm))
    return found, scales * (observation.weight / len(observation.plans))


def _metric(sample: Factors, damping: float, noise_per_row: float, weight: float) -> LayerMetric:
    """Fit the whitening. Noise is even in all directions, so the more of it, the less pays."""
    signal = float(sample.errors.square().mean() * sample.inputs.square().mean())
    damping += _NOISE_DAMPING * math.sqrt(noise_per_row / signal) if signal else 1.0
    errors, inputs = (Whitener.fit(part, damping, _POWER) for part in sample)
    row = float(errors(sample.errors).square().mean() * inputs(sample.inputs).square().mean())
    entries = sample.errors.shape[1] * sample.inputs.shape[1]
    variance = row + noise_per_row * errors.energy() * inputs.energy() / entries
    return LayerMetric(errors, inputs, weight / math.sqrt(variance) if variance else 0.0)


@dataclass(frozen=True)
class Problem:
    observation: Observation
    known: Rows  # other people's, or made up from the schema
    comparison: Comparison
    relaxation: Relaxation
    targets: tuple[MatchingTarget, ...]
    row_space: RowSpace | None
    mean: Tensor
    precision: Whitener  # a deviation from the mean comes out with unit variance
    spreads: Tensor  # how far each input moves in a step

    @property
    def is_noisy(self) -> bool:
        return self.targets[0].noise_level >= _NEGLIGIBLE

    @property
    def slots(self) -> int:
        """How many rows to search with. Spare ones let a stuck row be replaced."""
        observation = self.observation
        unknown = 2 * math.sqrt(observation.rows) if observation.is_poisson else 0
        spare = 0 if self.is_noisy else observation.rows / 4 + 1
        return math.ceil(observation.rows + spare + unknown)

    @staticmethod
    def of(observation: Observation, known: Rows) -> "Problem":
        relaxation = Relaxation.of(observation)
        x, y = relaxation.relax(known.x), torch.tensor(known.y)
        mean = x.mean(dim=0)
        variance = float((x - mean).square().mean()) or 1.0
        relative = Whitener.fit(x - mean, _SMALLEST_VARIANCE / variance, power=1.0)
        spreads = (2 * x.std(dim=0, correction=0)).clamp(min=0.1)
        return Problem(
            observation,
            known,
            Comparison.from_rows(observation.blocks, known.x),
            relaxation,
            tuple(
                MatchingTarget.of(observation, e, relaxation.live, x, y)
                for e in observation.changes
            ),
            RowSpace.of(observation, relaxation),
            mean,
            relative.times(variance**-0.5),
            torch.where(relaxation.is_number > 0, spreads, 1.0),
        )
