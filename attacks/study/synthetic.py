"""What synthetic rows say about the real ones: the counts in the tables that they were fitted to.

That is the idea of Golob et al., "Privacy Vulnerabilities in Marginals-based Synthetic Data". The
attacker knows the generator's bins and which tables it keeps, but sees only the rows.
"""

import math

import numpy as np
from scipy import sparse

from fedpriv.attacks.study.membership import Evidence, by_cell
from fedpriv.core.arrays import Doubles
from fedpriv.core.rows import Columns
from fedpriv.jobs.synthesis.generator import Generator, cells_of
from fedpriv.jobs.synthesis.quality import binned_rows
from fedpriv.queries.residuals import Axes


class SyntheticRows(Evidence):
    """Synthetic rows, read as noisy counts of the real ones.

    Args:
        rows: The synthetic rows.
        generator: Only its bins, and the columns of its terms, are read.
        stddevs: Of the noise with which each table was measured. Empty if there was none.
        weighted: Whether the rows stand for the weighted population.
    """

    def __init__(
        self, rows: Columns, generator: Generator, stddevs: dict[Axes, float], weighted: bool
    ) -> None:
        self._rows, self._generator, self._weighted = rows, generator, weighted
        terms = ((step.column, *term) for step in generator.steps for term in step.terms)
        self._tables = list(dict.fromkeys(tuple(sorted(each)) for each in terms))
        self._sizes = [column.size for column in generator.columns]
        self._cells = [math.prod(self._sizes[column] for column in each) for each in self._tables]
        usual = float(np.median([*stddevs.values()] or [0]))
        self._variance = np.repeat([stddevs.get(t, usual) ** 2 for t in self._tables], self._cells)

    def influence(self, rows: Columns) -> sparse.csr_array:
        bins = binned_rows(self._generator, rows)
        cells = np.column_stack([cells_of(bins, self._sizes, table) for table in self._tables])
        cells += np.cumsum([0, *self._cells[:-1]])
        weight = rows.weight if self._weighted and rows.weight is not None else np.ones(len(rows))
        return by_cell(cells, np.broadcast_to(weight[:, None], cells.shape), sum(self._cells))

    def sums(self, expected: Doubles) -> tuple[Doubles, Doubles]:
        counts = self.influence(self._rows).sum(axis=0)
        observed = counts * expected.sum() / counts.sum()
        # Fitting and drawing the rows blur a count about as much as sampling does.
        return observed, self._variance + (observed + expected) / 2
