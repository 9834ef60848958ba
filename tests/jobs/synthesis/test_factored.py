"""The design as a product of two matrices."""

import numpy as np
import pytest

from fedpriv.jobs.synthesis.factored import factored
from fedpriv.jobs.synthesis.generator import design

SIZES = [2, 3, 24, 5, 4, 24, 6]
TERMS = [(), *((column,) for column in range(len(SIZES))), (0, 1), (2, 3)]


@pytest.mark.parametrize("rows", [1, 50, 20_000])
def test_it_multiplies_as_the_design_does_with_fewer_additions(rows):
    random = np.random.default_rng(0)
    whole = design(np.array([random.integers(size, size=rows) for size in SIZES]), SIZES, TERMS)
    product = factored(whole)
    effects, by_row = (random.integers(9, size=(size, 3)) for size in whole.shape[::-1])
    assert np.array_equal(product @ effects, whole.toarray() @ effects)
    assert np.array_equal(product.T @ by_row, whole.toarray().T @ by_row)
    assert rows < 20_000 or product.left.nnz + product.right.nnz < whole.nnz / 2
