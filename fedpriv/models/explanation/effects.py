"""Partial dependence: a model's mean output with one feature set to each of its bins.

The other features are drawn independently, by their bins' fractions, so no record is needed. For
an additive model the result is exactly its shapes. Friedman, "Greedy Function Approximation".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import BinnedColumn
from fedpriv.models.binned.bins import spans
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.model import Model
from fedpriv.privacy.randomness import seeded_generator

_BACKGROUND_ROWS = 256


@dataclass(frozen=True)
class Population:
    """Made-up rows with independent features. `fractions` says how many fall into each bin."""

    columns: Sequence[BinnedColumn]
    fractions: Doubles
    inputs: int

    def draw(self, count: int) -> Ints:
        """Return each row's bins, as (row, column), matching the fractions as closely as can be."""
        generator, spots = seeded_generator("population", count), (np.arange(count) + 0.5) / count
        drawn = [
            span.start + np.searchsorted(np.cumsum(self.fractions[span])[:-1], spots)
            for span in spans(self.columns)
        ]
        return np.column_stack([generator.permutation(each) for each in drawn])

    def encoded(self, bins: Ints) -> Floats:
        """Return rows that fall into these bins: a number lies in the middle of its own."""
        x, rows = np.zeros((len(bins), self.inputs), np.float32), np.arange(len(bins))
        for column, span, own in zip(self.columns, spans(self.columns), bins.T, strict=True):
            own = own - span.start
            if column.edges is None:
                x[rows, column.start + own] = 1
                continue
            ends = np.array([-1, *column.edges, 1])
            x[:, column.start] = np.append((ends[1:] + ends[:-1]) / 2, 0)[own]
            x[own == column.ordered, column.stop - 1] = 1
        return x

    @cached_property
    def background(self) -> Ints:
        return self.draw(_BACKGROUND_ROWS)

    def effects(self, model: Model, weights: Floats) -> Doubles:
        """Return (bin, output), centred so that each column's average over its fractions is 0."""
        if isinstance(model, BinnedModel):
            found = self._from_tables(model.exported(weights))
        else:
            found = np.concatenate([self._by_trying(model, weights, at) for at in self._places])
        found = np.nan_to_num(found, posinf=0, neginf=0)
        for span in spans(self.columns):
            found[span] -= self.fractions[span] @ found[span]
        return found

    @property
    def _places(self) -> range:
        return range(len(self.columns))

    def _from_tables(self, tables: dict[str, Floats]) -> Doubles:
        deep, found = tables["deep"], tables["wide"][:-1].astype(np.float64)
        levels = deep[self.background].sum(axis=1) + deep[-1]
        for own, span in zip(self.background.T, spans(self.columns), strict=True):
            hidden = np.maximum((levels - deep[own])[:, None] + deep[span], 0)
            found[span] += hidden.mean(axis=0) @ tables["head"].T
        return found

    def _by_trying(self, model: Model, weights: Floats, place: int) -> Doubles:
        column, span = self.columns[place], spans(self.columns)[place]
        x, bins = self.encoded(self.background), np.tile(self.background[0], (column.bins, 1))
        bins[:, place] = np.arange(span.start, span.stop)
        means = []
        for values in self.encoded(bins)[:, column.start : column.stop]:
            x[:, column.start : column.stop] = values
            means.append(model.outputs(weights, x).mean(axis=0, dtype=np.float64))
        return np.array(means)
