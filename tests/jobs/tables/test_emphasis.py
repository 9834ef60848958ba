"""Tables may have unequal parts of the budget, and labels may share a cell."""

from itertools import product

import numpy as np
import pytest

from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Columns
from fedpriv.queries.cells import Layout, PlacedRows
from fedpriv.queries.measures import Sums

AXES = [
    {"type": "category", "column": "a", "size": 3, "groups": [0, 2, 1, 2, 2]},
    {"type": "category", "column": "b", "size": 4},
]
TABLES = [[0], [1], [0, 1]]


def measured(layout, a, b):
    rows = Columns({"a": np.array(a), "b": np.array(b)}, ("all",), np.zeros(len(a), int))
    return Sums(statistic="count").exact(PlacedRows(layout, rows), 1)


@pytest.mark.parametrize("emphasis", [[1, 1e-12, 1e-12], [1e-12, 1e-3, 1], [0.3, 1, 0.01]])
def test_a_row_adds_a_length_of_one_whatever_the_emphasis(emphasis):
    layout = Layout.from_dict({"axes": AXES, "tables": TABLES, "emphasis": emphasis})
    for a, b in product(range(-1, 7), range(4)):
        assert np.linalg.norm(measured(layout, [a], [b])) == pytest.approx(1)


def test_grouped_labels_are_counted_together_and_emphasis_buys_precision():
    even = Layout.from_dict({"axes": AXES, "tables": TABLES})
    layout = even.replace(emphasis=[1, 1e-4, 1e-4])
    plan = layout.residual_plan()
    assert plan.estimate(measured(layout, range(5), [0] * 5), (0,)) == pytest.approx([1, 1, 3])
    assert plan.variance((0,)) < even.residual_plan().variance((0,)) / 2
    assert "emphasis" not in even.to_dict() and "groups" not in even.to_dict()["axes"][1]


def test_a_table_by_itself_has_the_noise_of_plain_counts():
    plan = Layout.from_dict({"axes": AXES, "tables": [[0, 1]]}).residual_plan()
    assert plan.residual_variance((0, 1)) == pytest.approx(1)
    assert plan.residual_variance((0,)) == pytest.approx(4)


@pytest.mark.parametrize(
    "change",
    [{"emphasis": [1]}, {"emphasis": [1, 0, 1]}, {"axes": [AXES[0] | {"size": 2}, AXES[1]]}],
)
def test_a_misfit_is_refused(change):
    with pytest.raises(FedprivError):
        Layout.from_dict({"axes": AXES, "tables": TABLES} | change)
