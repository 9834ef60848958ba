"""Rebuild a row that is alone in a bin, from the saved rounds of a binned model, however large.

The counting round shows which bins hold one row. Every later round shows that row's residual, and
so what the round's model predicts for it. A population of known rows is bred until it has the same
residuals, with a tolerance that shrinks from their own spread to the noise.
"""

from dataclasses import replace

import numpy as np

from fedpriv.attacks.layout import rows_in_bins
from fedpriv.attacks.reconstruction.cells import Answer, Comparison, draw, pool
from fedpriv.attacks.reconstruction.observation import single_observations
from fedpriv.attacks.reconstruction.relaxation import residual_sums
from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.rows import Rows
from fedpriv.core.view import View
from fedpriv.models.binned.bins import bins_of, spans
from fedpriv.models.binned.model import BinnedModel
from fedpriv.models.registry import model_for

_ROUNDS, _POPULATION, _VOTERS = 16, 1000, 40
_TOLERANCES = np.geomspace(1, 1e-3, 16)  # each a variance, over that of the known rows' residuals
_SWAPPED = 0.2  # the chance that a child takes a cell from its other parent


class RareBins:
    """The first update, or sum of updates, that an observer can follow through the rounds."""

    def __init__(self, view: View) -> None:
        counted, *later = single_observations(view, 1)
        model = model_for(counted.architecture)
        assert isinstance(model, BinnedModel)
        self.model, self.plans, self.blocks = model, counted.plans, counted.blocks
        same = [each for each in later if each.plans == self.plans and each.is_informative]
        # A model changes most in its early rounds.
        spaced = np.geomspace(1, len(same), _ROUNDS).round().astype(int).tolist() if same else []
        self.rounds = [same[number - 1] for number in sorted(set(spaced))]
        shares = model.counts(counted.changes[0].change.astype(np.float32))[: model.binning.bins]
        self.counts = shares * sum(plan.rows for plan in self.plans) / counted.weight
        self._lookups = [model.lookup(each.changes[0].before) for each in self.rounds]
        self._sums = []
        for each in self.rounds:
            (seen,) = each.changes
            blurred = replace(seen, rounding=np.hypot(seen.rounding, each.stddev))
            self._sums.append(np.array(residual_sums(each.architecture, blurred)) / each.step)

    def rarest(self, columns: int) -> list[tuple[int, int]]:
        """Return (column, bin) for the first `columns`: the bins nearest to one row first."""
        found = [
            (column, bin_)
            for column, span in enumerate(spans(self.model.binning.columns)[:columns])
            for bin_ in range(span.start, span.stop)
        ]
        return sorted(found, key=lambda place: abs(self.counts[place[1]] - 1))

    def moved(self, rows: Rows, column: int, bin_: int) -> Rows:
        """Return the rows as they would be in this bin."""
        bins = bins_of(self.model.binning.columns, rows.x)
        bins[:, column], block, x = bin_, self.blocks[column], rows.x.copy()
        own = slice(block.start, block.stop)
        x[:, own] = rows_in_bins(self.model.binning.columns, self.blocks, bins[:1])[:, own]
        return replace(rows, x=x)

    def rebuild(self, known: Rows, bin_: int, generator: np.random.Generator) -> Answer:
        """Return the row of this bin. `known` are other people's, which were moved there."""
        start, columns = draw(known, _POPULATION, generator), self.model.binning.columns
        rows = np.column_stack([bins_of(columns, start.x), start.y])
        rows = self._bred(rows, bin_, generator) if self.rounds else rows
        x = rows_in_bins(columns, self.blocks, rows[:_VOTERS])
        voters = [Answer(x[[at]], rows[[at], -1], 1) for at in range(_VOTERS)]
        return pool(Comparison.from_rows(self.blocks, known.x), voters, 1)

    def _bred(self, rows: Ints, bin_: int, generator: np.random.Generator) -> Ints:
        """Return a sample of the posterior, roughly. A row is its bins, and then its target."""
        seen, errors = np.concatenate([each[:, bin_] for each in self._sums], axis=1)
        residuals, others = self._residuals(rows), max(float(self.counts[bin_]) - 1, 0)
        spread, seen = np.cov(residuals.T), seen - others * residuals.mean(axis=0)
        noise = np.diag(errors**2 + 1e-12 * np.square(residuals).mean()) + others * spread
        for tolerance in _TOLERANCES:
            precision = np.linalg.inv(noise + tolerance * spread)
            partners = rows[generator.permutation(len(rows))]
            children = np.where(generator.random(rows.shape) < _SWAPPED, partners, rows)
            rows = np.vstack([rows, children])
            residuals = np.vstack([residuals, self._residuals(children)])
            misses = ((residuals - seen) @ precision * (residuals - seen)).sum(axis=1) / 2
            kept = np.argsort(misses - generator.gumbel(size=len(misses)))[:_POPULATION]
            rows, residuals = rows[kept], residuals[kept]
            if tolerance * np.trace(spread @ precision) < 0.1:  # the noise is all that is left
                break
        return rows

    def _residuals(self, rows: Ints) -> Doubles:
        """Return (row, round and output), as the mechanism clips them."""
        targets = self.model.targets(self.rounds[0].changes[0].before, rows[:, -1])
        bins, clip_norm = rows[:, :-1].copy(), self.plans[0].clip_norm
        return np.hstack([each.backprops(bins, targets, clip_norm)[0] for each in self._lookups])
