"""An interval allows for a handful of extreme rows that the noise hides and clipping mutes."""

import numpy as np
import pytest

from fedpriv.jobs.regression.norms import Norms
from fedpriv.jobs.regression.outliers import hidden_outliers

MU = 0.25


def pareto(people, index):
    """People whose norms exceed r with the chance r ** -index."""
    edges = 2 ** np.linspace(0, 20, 2001)
    return Norms(edges[:-1], -people * np.diff(edges**-index))


def outliers(people, index, residual=1e9, mu=MU):
    residuals = np.array([residual, 1e-3])
    return hidden_outliers(pareto(people, index), people, mu, np.eye(2), residuals, np.ones(2))


@pytest.mark.parametrize("index", [2, 3, 8])
def test_they_lie_some_way_beyond_where_the_tail_would_put_so_many(index):
    found = outliers(200_000, index)
    assert found.norm == pytest.approx(2.5 * (200_000 / found.people) ** (1 / index), rel=0.02)


def test_they_lie_within_the_ranges_and_pull_as_the_most_extreme_row_does():
    found = outliers(200_000, 2, residual=30.0)
    assert found.norm == pytest.approx(30) and found.excess(31.0) == 0
    assert found.directions == pytest.approx(np.diag([0.75, 0.25]))


def test_they_are_rare_and_too_few_to_show_in_the_noise():
    assert outliers(1500, 3).people == pytest.approx(0.1, rel=0.01)
    assert outliers(10**8, 3).people == pytest.approx(2 / MU, rel=0.01)
    assert outliers(10**8, 3, mu=1e9).people < 1e-8
