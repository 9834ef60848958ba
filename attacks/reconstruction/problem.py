"""What the attack works out once about an observation: each update whitened, the prior, and where
to look for rows: in the update's span.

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
from fedpriv.attacks.gradients import Factors, matrices
from fedpriv.attacks.reconstruction.cells import Comparison
from fedpriv.attacks.reconstruction.networks import Network, network_for
from fedpriv.attacks.reconstruction.observation import Observation, RoundChange
from fedpriv.attacks.reconstruction.relaxation import Relaxation, relaxation_for
from fedpriv.core.arrays import Bools
from fedpriv.core.rows import Rows

_ABOVE_NOISE = 1.5  # times the largest singular value that the noise alone would have
_INDEPENDENT = 1e-3  # the singular value from which a set of inputs adds a dimension
_NEAR = 0.02  # how far from the space a row may lie and still belong to it
_MOST_VALUES = 4_000_000  # in the partial rows that the search holds at once
_DIRECTIONS = 256  # in a wider space the others share one gain, which keeps the cost linear
_DAMPING, _POWER = 0.03, 0.8
_DAMPING_OVER_STEPS = 0.2  # a model that moves makes the faint directions unreliable
_DEEPER_WEIGHT = 1.5  # of the layers after the first, whose backprops tell rows apart better
_NOISE_DAMPING = 4.0
_SPARSE_NOISE = 0.02  # a dropped value's variance once filled in, over the square of its limit
_NEGLIGIBLE = 2e-6  # a noise level that blurs no cell
_SMALLEST_VARIANCE = 0.01  # no direction counts as surer than this, whatever the known rows say


@dataclass(frozen=True)
class RowSpace:
    """The analytic attack: the first layer's update is a sum of backprops ⊗ rows, so it spans them.

    That holds for any model, any number of steps, any clipping and any sum over regions, for as
    long as there are fewer rows than the layer has units and live inputs.
    """

    basis: Tensor  # (rank, live inputs and the constant 1), orthonormal, in float64

    @staticmethod
    def of(observation: Observation, relaxation: Relaxation) -> "RowSpace | None":
        """Return the space, or None where noise, top-k, bins or too many rows hide it."""
        if observation.stddev or observation.is_sparse or observation.architecture.binning:
            return None
        architecture, live = observation.architecture, relaxation.live
        changes, roundings = (
            torch.cat([matrices(architecture, flat, live)[0] for flat in flats])
            for flats in zip(*((e.change, e.rounding) for e in observation.changes), strict=True)
        )
        # The rank is read against float32's own error, which does not shrink with the update.
        scaled = changes / roundings.square().mean(dim=1, keepdim=True).sqrt()
        _, values, directions = torch.linalg.svd(scaled, full_matrices=False)
        rank = int((values > _ABOVE_NOISE * sum(map(math.sqrt, scaled.shape))).sum())
        # Without a hidden layer the units are the classes, whose residuals add up to 0.
        units = int((scaled.abs().amax(dim=1) > 4).sum())
        units = units if architecture.hidden else max(architecture.classes - 1, 1)
        dimensions = scaled.shape[1] - relaxation.groups.shape[1]
        is_full = rank >= dimensions or units <= rank < observation.rows
        if rank == 0 or (is_full and observation.rows > 1):
            return None
        return RowSpace(directions[:rank])

    def outside(self, x: Tensor) -> Tensor:
        """Return each row's squared distance from the space."""
        padded, basis = torch.nn.functional.pad(x, (0, 1), value=1.0), self.basis.to(x.dtype)
        return (padded - padded @ basis.T @ basis).square().sum(dim=-1)

    def valid_rows(self, relaxation: Relaxation) -> Tensor | None:
        """Every row in the space with one category from each group. None if they are too many.

        Choices are made one group after another, and a partial row is dropped as soon as no
        vector of the space starts that way. The numbers then follow from the categories.
        """
        columns = [self.basis.shape[1] - 1]
        partial = torch.ones(1, 1, dtype=torch.float64)
        for inputs, options in sorted(relaxation.choices(), key=lambda choice: len(choice[1])):
            columns += inputs
            if len(partial) * len(options) * len(columns) > _MOST_VALUES:
                return None
            repeated = partial.repeat_interleave(len(options), dim=0)
            partial = torch.cat([repeated, options.repeat(len(partial), 1)], dim=1)
            _, values, directions = torch.linalg.svd(self.basis[:, columns], full_matrices=False)
            reachable = directions[values > _INDEPENDENT]
            missed = partial.square().sum(dim=1) - (partial @ reachable.T).square().sum(dim=1)
            partial = partial[missed < _NEAR**2]
        inverse = torch.linalg.pinv(self.basis[:, columns], atol=_INDEPENDENT)
        rows: Tensor = (partial @ inverse @ self.basis)[:, :-1]
        return rows[rows.abs().amax(dim=1) < 1 + _NEAR].float()


class Whitener:
    """A linear map that evens out the directions in which a sample of vectors varies.

    Each direction gains `factor` × (its second moment over the mean one + damping) ** (-power / 2).
    """

    def __init__(self, sample: Tensor, damping: float, power: float, factor: float = 1.0) -> None:
        count, width = sample.shape
        mean = float(sample.square().mean()) or 1.0
        self.rest: float | None = None  # the gain outside a basis that does not span the space
        if width <= _DIRECTIONS:
            moments, basis = torch.linalg.eigh((sample.T @ sample).double() / (count * mean))
        else:
            few = sample[: 2 * _DIRECTIONS]
            _, values, directions = torch.linalg.svd(few, full_matrices=False)
            moments, basis = values.square() / (len(few) * mean), directions[:_DIRECTIONS].T
            rest = float(moments[_DIRECTIONS:].sum()) / (width - _DIRECTIONS)
            self.rest = (rest + damping) ** (-power / 2) * factor
        gains = (moments[:_DIRECTIONS].clamp(min=0) + damping) ** (-power / 2)
        self.basis: Tensor = basis.float()  # (width, directions), orthonormal
        self.gains: Tensor = gains.float() * factor

    def __call__(self, x: Tensor) -> Tensor:
        if self.rest is None:
            return x @ (self.basis * self.gains)
        return x * self.rest + (x @ self.basis * (self.gains - self.rest)) @ self.basis.T

    def energy(self) -> float:
        """Return the mean squared length that it gives to standard normal noise."""
        outside = (self.rest or 0.0) ** 2 * (len(self.basis) - len(self.gains))
        return float(self.gains.square().sum()) + outside


class LayerMetric:
    """Whitens a layer's backprops and inputs. Whitening amplifies noise, so more noise damps it."""

    def __init__(self, sample: Factors, damping: float, row_variance: float, weight: float) -> None:
        signal = float(sample.backprops.square().mean() * sample.inputs.square().mean())
        damping += _NOISE_DAMPING * math.sqrt(row_variance / signal) if signal else 1.0
        self.backprops, self.inputs = (Whitener(x, damping, _POWER) for x in sample)
        whitened = self.backprops(sample.backprops), self.inputs(sample.inputs)
        row = float(whitened[0].square().mean() * whitened[1].square().mean())
        entries = sample.backprops.shape[1] * sample.inputs.shape[1]
        variance = row + row_variance * self.backprops.energy() * self.inputs.energy() / entries
        self.weight = weight / math.sqrt(variance) if variance else 0.0

    def of_factors(self, layer: Factors) -> Factors:
        return Factors(self.backprops(layer.backprops) * self.weight, self.inputs(layer.inputs))

    def of_matrix(self, matrix: Tensor) -> Tensor:
        return self.backprops(self.inputs(matrix).mT).mT * self.weight


class MatchingTarget:
    """One round's update, whitened and in units of a typical row's gradient.

    `observed` is the sum of the rows' gradients for a unit residual, each times a free scale. That
    takes up the row's residual, clipping, weight and sampling, and its sign gives the label away.
    The metric is fitted to `x` and `y`: rows like those sought.
    """

    def __init__(
        self, observation: Observation, seen: RoundChange, live: Bools, x: Tensor, y: Tensor
    ) -> None:
        architecture, steps = observation.architecture, observation.steps
        self.start = network_for(architecture, seen.before, live)
        # The one model that stands in best for all the local steps.
        halfway = seen.before + seen.change * (steps - 1) / (2 * steps * observation.weight)
        self.midway = self.start
        if steps > 1:
            self.midway = network_for(architecture, halfway.astype(np.float32), live)
        outputs = self.midway.forward(x)[1]
        self.sharpness = [1 / (output.std(dim=0, correction=0) + 1e-6) for output in outputs]

        sample, scales = true_gradients(observation, self.midway, x, y)
        # The change to the model that a scale of 1 stands for.
        self.unit = float(scales.square().mean().sqrt()) or 1.0
        flat = (-seen.change / self.unit).astype(np.float32)
        self.observed = self.start.matrices(flat)
        # A zero in a top-k update hides a value up to this size.
        sent = np.abs(seen.change[seen.change != 0])
        self.dropped_below = float(sent.min()) / self.unit if observation.is_sparse else 0.0
        variance = (observation.stddev**2 + float(np.mean(seen.rounding**2))) / self.unit**2
        # The noise's variance, where one typical row's gradient has length 1.
        self.noise_level = variance / (float(gradients.lengths(sample).square().mean()) or 1.0)

        deeper = _DEEPER_WEIGHT if self.noise_level < _NEGLIGIBLE else 1.0
        damping = _DAMPING if steps == 1 else _DAMPING_OVER_STEPS
        unknown = variance + _SPARSE_NOISE * self.dropped_below**2
        self.metrics = [
            LayerMetric(layer, damping, unknown / observation.rows, deeper if depth else 1.0)
            for depth, layer in enumerate(sample)
        ]
        self.whitened = list(map(LayerMetric.of_matrix, self.metrics, self.observed))
        # The squared distance that even the true rows would leave.
        gain = sum(m.weight**2 * m.backprops.energy() * m.inputs.energy() for m in self.metrics)
        self.noise_energy = variance * gain
        self.noise_variance = self.noise_energy / sum(matrix.numel() for matrix in self.whitened)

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
    observation: Observation, network: Network, x: Tensor, y: Tensor
) -> tuple[list[Factors], Tensor]:
    """Return each row's gradient for a unit residual, and the scale that training gives it."""
    residual = network.residuals(x, y)
    scales = residual.norm(dim=-1)
    direction, plan = residual / scales[..., None], observation.plans[0]
    found = network.factors(x, direction)
    lengths = gradients.lengths(found)
    if plan.clips_records and plan.clip_norm:
        scales = torch.minimum(scales, plan.clip_norm / lengths)
    scales = scales * observation.step
    if plan.mechanism == "gaussian" and plan.clip_norm:
        rows = observation.rows / len(observation.plans)
        whole = math.sqrt(rows * float((scales * lengths).square().mean()))
        whole *= len(observation.plans) / observation.weight
        scales = scales * (plan.clip_norm / max(whole, plan.clip_norm))
    return found, scales


class Problem:
    """An observation and its prior. `known` are other people's rows, or made up from the schema."""

    def __init__(self, observation: Observation, known: Rows) -> None:
        self.observation, self.known = observation, known
        self.comparison = Comparison.from_rows(observation.blocks, known.x)
        self.relaxation = relaxation_for(observation)
        self.row_space = RowSpace.of(observation, self.relaxation)
        x, y, live = self.relaxation.relax(known.x), torch.tensor(known.y), self.relaxation.live
        self.targets = [MatchingTarget(observation, one, live, x, y) for one in observation.changes]
        self.is_noisy = self.targets[0].noise_level >= _NEGLIGIBLE

        self.mean = x.mean(dim=0)
        variance = float((x - self.mean).square().mean()) or 1.0
        # A deviation from the mean comes out with unit variance.
        self.precision = Whitener(x - self.mean, _SMALLEST_VARIANCE / variance, 1.0, variance**-0.5)
        # How far each input moves in a step.
        spreads = (2 * x.std(dim=0, correction=0)).clamp(min=0.1)
        self.spreads = torch.where(self.relaxation.is_number > 0, spreads, 1.0)

        # How many rows to search with. Spare ones let a stuck row be replaced.
        unknown = 2 * math.sqrt(observation.rows) if observation.is_poisson else 0
        spare = 0 if self.is_noisy else observation.rows / 4 + 1
        self.slots = math.ceil(observation.rows + spare + unknown)
