"""A shape for each feature, and under `wide_deep` a small hidden layer for their interactions.

Cheng et al., "Wide & Deep Learning for Recommender Systems", is the source of the name.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import Binning
from fedpriv.core.rows import Rows
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.binned.bins import Basis, Features, basis_for, bins_of
from fedpriv.models.binned.lookup import Lookup
from fedpriv.models.dense.network import layers
from fedpriv.models.model import Model
from fedpriv.privacy.mechanisms import Mechanism

_INITIAL_LEVEL = 0.2  # of a hidden unit, as a standard deviation
# Stored models depend on these two, as on the basis.
_FIXED_HEAD, _HEAD_LENGTH = 0.7, 0.85
_PREDICTED_AT_ONCE = 8192


class BinnedModel(Model):
    """Its gradients are those of the loss over the basis's gain and the squared scale of the
    target, so that one clip norm and one rate suit every table."""

    @cached_property
    def binning(self) -> Binning:
        assert self.architecture.binning is not None
        return self.architecture.binning

    def counts(self, weights: Floats) -> Floats:
        """Return the fraction of the rows in each bin, which follows the trained weights."""
        return weights[self.architecture.trained :]

    def basis(self, weights: Floats) -> Basis:
        return basis_for(self.binning, self.counts(weights).tobytes())

    def initial_weights(self, generator: np.random.Generator) -> Floats:
        """Draw the hidden layer. All else starts at 0, where the model predicts the base rates."""
        weights = np.zeros(self.size, np.float32)
        for layer in layers(self.architecture, weights)[1:2]:
            for values in layer:
                values[:] = generator.normal(0, _INITIAL_LEVEL, values.shape)
            if self.binning.regions and (terms := self.binning.columns[-1].smooth_terms):
                layer[0][:, -terms:] = 0  # every region starts as the national model
            weights /= self.basis(weights).gain
        return weights

    def lookup(self, weights: Floats) -> Lookup:
        """Return the model with its basis folded in. An amount comes out standardised."""
        return self._last_lookup(weights.tobytes())

    @cached_property
    def _last_lookup(self) -> Callable[[bytes], Lookup]:
        """Simulated regions ask for the same one in turn."""
        return lru_cache(maxsize=1)(lambda raw: self._folded(np.frombuffer(raw, np.float32)))

    @np.errstate(invalid="ignore", over="ignore")
    def _folded(self, weights: Floats) -> Lookup:
        basis, (wide, *deep) = self.basis(weights), layers(self.architecture, weights)

        def folded(features: Features, weight: Floats, bias: Floats) -> Doubles:
            return np.asarray(features.matrix @ np.vstack([weight.T, bias]) * basis.gain)

        table = folded(basis.wide, *wide)
        units, head = np.zeros((len(table), 0)), np.zeros((self.task.width, 0))
        squares = np.column_stack([basis.wide.squares, basis.deep.squares])
        if deep:
            (weight, bias), units = deep[1], folded(basis.deep, *deep[0])
            head = self._fixed_head + weight * (basis.gain * self._head_length)
            table[-1] += bias * (basis.gain * self._head_length)
            squares[-1, 0] += self._head_length**2
        if self.task.has_classes:
            table[-1] += self.task.baseline(basis.target)[0]
        lines, levels, top = (each.astype(np.float32) for each in (table, units, head))
        return Lookup(lines, levels, top, squares, self._head_length**2, self.task.has_classes)

    def bins(self, rows: Rows) -> Ints:
        if self.binning.columns not in rows.derived:
            rows.derived.clear()
            rows.derived[self.binning.columns] = bins_of(self.binning.columns, rows.x)
        return rows.derived[self.binning.columns]

    def targets(self, weights: Floats, y: Ints) -> Floats:
        """Return the targets as `lookup` has its outputs."""
        if self.task.has_classes:
            return y.astype(np.float32)
        location, scale = self.task.baseline(self.basis(weights).target)
        return ((self.task.values(y) - location) / scale).astype(np.float32)

    def outputs(self, weights: Floats, x: Floats, isolated: bool = False) -> Floats:
        return next(self.outputs_of([weights], x))

    def outputs_of(self, models: Sequence[Floats], x: Floats) -> Iterator[Floats]:
        bins = bins_of(self.binning.columns, x)
        parts = np.split(bins, range(_PREDICTED_AT_ONCE, len(bins), _PREDICTED_AT_ONCE))
        for weights in models:
            lookup = self.lookup(weights)
            found = np.hstack([lookup.forward(part)[0] for part in parts]).T
            if not self.task.has_classes:
                location, scale = self.task.baseline(self.basis(weights).target)
                found = (location + scale * found).astype(np.float32)
            yield found

    def clipped_gradient_sum(
        self, weights: Floats, rows: Rows, clip_norm: float | None, isolated: bool = False
    ) -> Doubles:
        return self._gradient_sum(weights, self.bins(rows), rows.y, clip_norm)

    def step_sum(
        self, weights: Floats, table: Rows, batch: Ints | slice, rule: Mechanism, isolated: bool
    ) -> Doubles:
        bins, y = self.bins(table)[batch], table.y[batch]
        return self._gradient_sum(weights, bins, y, rule.record_clip)

    def training_bytes(self, mechanism: Mechanism, trainer: TrainerName) -> int:
        """Count each row's bins, the basis, and the table with its sums."""
        columns, width = self.binning.columns, sum(self.architecture.widths[1:]) + 16
        basis = sum(48 * column.ordered**2 for column in columns)
        rows = mechanism.batch_size * (16 * len(columns) + 32 * mechanism.steps)
        return basis + rows + 32 * (self.binning.bins * width + self.size)

    def state_dict(self, weights: Floats) -> dict[str, Floats]:
        named = zip(("wide", "deep", "head"), layers(self.architecture, weights), strict=False)
        return {
            f"{layer}.{name}": values
            for layer, pair in named
            for name, values in zip(("weight", "bias"), pair, strict=True)
        } | {"counts": self.counts(weights)}

    def exported(self, weights: Floats, slope: float = 1, shift: float = 0) -> dict[str, Floats]:
        """Return the folded tables, which need no basis, and the noisy counts as shares."""
        lookup = self.lookup(weights)
        wide, head = (slope * each.astype(np.float64) for each in (lookup.wide, lookup.head))
        wide[-1, -1] += shift
        if not self.task.has_classes:
            location, scale = self.task.baseline(self.basis(weights).target)
            wide, head = scale * wide, scale * head
            wide[-1] += location
        found = {"wide": wide, "deep": lookup.deep, "head": head}
        found["counts"] = self.counts(weights)
        return {name: np.ascontiguousarray(each, np.float32) for name, each in found.items()}

    @np.errstate(invalid="ignore", over="ignore")
    def _gradient_sum(self, weights: Floats, bins: Ints, y: Ints, clip: float | None) -> Doubles:
        basis = self.basis(weights)
        wide, deep, head = self.lookup(weights).sums(bins, self.targets(weights, y), clip)
        found = [basis.wide.transposed @ wide]
        if self.architecture.hidden:
            found += [
                basis.deep.transposed @ deep,
                np.vstack([head.T, wide[-1]]) * self._head_length,
            ]
        return np.concatenate([part for each in found for part in (each[:-1].T.ravel(), each[-1])])

    @cached_property
    def _head_length(self) -> float:
        return _HEAD_LENGTH / math.sqrt(sum(self.architecture.hidden) or 1)

    @cached_property
    def _fixed_head(self) -> Doubles:
        """Each unit speaks for one class, or one sign, from the start, which costs no noise."""
        (units,), width = self.architecture.hidden, self.task.width
        sides = max(width, 2)
        head = np.eye(sides)[:, np.arange(units) % sides] - 1 / sides
        return head[:width] * (2 * _FIXED_HEAD / math.sqrt(units))
