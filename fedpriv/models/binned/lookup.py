"""A binned model as a lookup table, and the sum of its clipped per-example gradients.

With its basis folded in, the model is a table with a line for each bin. A row's levels are the sum
of its lines, and its gradient is its residuals on those lines, so that gradient is never formed.
Nothing here uses BLAS on rows: each goes through the same roundings wherever it lies.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fedpriv.core import kernels
from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.models.tasks.classification import softmax_residuals

_LANES = 8
_SUMMED_AT_ONCE = 2048  # short sums keep their rounding far below one record's gradient


@dataclass(frozen=True)
class Lookup:
    """outputs = Σ wide[bin] + head · relu(Σ deep[bin]), over a row's bins."""

    wide: Floats  # (bin, output)
    deep: Floats  # (bin, unit)
    head: Floats  # (output, unit)
    squares: Doubles  # (bin, 2): adds up to the squared length of what feeds `wide`, and `deep`
    head_square: float  # the same for each hidden unit's squared value
    softmax: bool  # or else the loss is half the squared error

    @np.errstate(invalid="ignore", over="ignore")  # a diverged model is scored like any other
    def forward(self, bins: Ints) -> tuple[Floats, Floats]:
        """Return the outputs (output, row) and the hidden values (unit, row)."""
        levels = (one_hot(bins, len(self.wide)) @ np.hstack([self.wide, self.deep])).T.copy()
        outputs, hidden = levels[: len(self.head)], np.maximum(levels[len(self.head) :], 0)
        for weights, unit in zip(self.head.T, hidden, strict=True):
            outputs += weights[:, None] * unit
        return outputs, hidden

    @np.errstate(invalid="ignore", over="ignore", divide="ignore")
    def backprops(self, bins: Ints, targets: Floats, clip_norm: float | None) -> list[Doubles]:
        """Return each row's clipped output backprops, hidden backprops and hidden values."""
        outputs, hidden = self.forward(bins)
        residuals = softmax_residuals(outputs, targets) if self.softmax else outputs - targets
        back = np.zeros_like(hidden)
        for weights, residual in zip(self.head, residuals, strict=True):
            back += weights[:, None] * residual
        back[hidden <= 0] = 0
        found = [each.astype(np.float64) for each in (residuals, back, hidden)]
        if clip_norm is not None:
            wide, deep = self.squares[bins].sum(axis=1).T
            at_outputs, at_units, values = (np.square(each).sum(axis=0) for each in found)
            norms = np.sqrt(at_outputs * (wide + self.head_square * values) + at_units * deep)
            for each in found[:2]:
                each *= clip_norm / np.maximum(norms, clip_norm)
            # NaN would survive the noise and give its record away, so that record counts as zero.
            for each in found:
                each[:, ~np.isfinite(norms)] = 0
        return [each.T for each in found]

    def sums(self, bins: Ints, targets: Floats, clip_norm: float | None) -> list[Doubles]:
        """Return the sums of the clipped gradients for `wide`, `deep` and `head`."""
        totals = [np.zeros(each.shape) for each in (self.wide, self.deep, self.head)]
        summing = self._compiled if kernels.available else self._summed
        for start in range(0, len(bins), _SUMMED_AT_ONCE):
            part = slice(start, start + _SUMMED_AT_ONCE)
            found = summing(bins[part], targets[part], clip_norm)
            for total, each in zip(totals, found, strict=True):
                total += each
        return totals

    def _summed(self, bins: Ints, targets: Floats, clip_norm: float | None) -> list[Doubles]:
        at_outputs, at_units, hidden = self.backprops(bins, targets, clip_norm)
        lines = one_hot(bins, len(self.wide)).T
        return [lines @ at_outputs, lines @ at_units, at_outputs.T @ hidden]

    def _compiled(self, bins: Ints, targets: Floats, clip_norm: float | None) -> list[Doubles]:
        table, head = self._packed
        lines, heads = np.zeros(table.shape), np.zeros(head.shape)
        rule = self.softmax, self.head_square, math.inf if clip_norm is None else clip_norm
        kernels.add_binned(bins, targets, table, head, lines, heads, *rule)
        (outputs, units), first = self.head.shape, table.shape[1] - head.shape[1]
        return [lines[:, :outputs], lines[:, first : first + units], heads[:, :units]]

    @cached_property
    def _packed(self) -> tuple[Floats, Floats]:
        """The table and the head, as binned.h lays them out."""
        outputs, units = self.head.shape
        first, lanes = (-(-count // _LANES) * _LANES for count in (outputs + 2, units))
        table = np.zeros((len(self.wide), first + lanes), np.float32)
        head = np.zeros((outputs, lanes), np.float32)
        table[:, :outputs], table[:, first : first + units] = self.wide, self.deep
        head[:, :units] = self.head
        # Raised by the most that summing them in single precision can lose.
        table[:, outputs : outputs + 2] = self.squares * (1 + len(table) * 2.0**-23)
        return table, head


def one_hot(bins: Ints, width: int) -> sparse.csr_array:
    """Return a sparse (row, bin) matrix, with 1 in each of a row's bins."""
    starts = np.arange(0, bins.size + 1, bins.shape[1])
    values = np.ones(bins.size, np.float32)
    return sparse.csr_array((values, bins.ravel(), starts), shape=(len(bins), width))
