"""A number's cells and bins, and the values that are drawn from them."""

import numpy as np
import pytest

from fedpriv.core.projection import nearest_parts
from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Date, Number
from fedpriv.jobs.synthesis.binning import binned, grid_of
from fedpriv.jobs.tables.bands import value_of
from fedpriv.queries.cells import NumberFilter


def positions(axis, values):
    return axis.positions(Columns({"x": values}, ("all",), np.zeros(len(values), int)))


def features():
    random = np.random.default_rng(0)
    yield Date(name="x", min="1900-02-28", max="2030-01-01")
    yield Date(name="x", min="2020-02-28", max="2020-03-01", missing=False)
    for low, high in [
        (0, 1),
        (0.2, 0.7),
        (-1e-9, 1e-9),
        (1e15, 1e15 + 64),
        (-1e80, 1e90),
        (0, 1e12),
    ]:
        for whole in (False, True):
            yield Number(
                name="x", min=low, max=high, whole=whole, scale="log" if whole else "linear"
            )
    for _ in range(20):
        low = random.choice([0, -1, 1]) * 10 ** random.uniform(-3, 6)
        kind = {"whole": random.random() < 0.5, "scale": random.choice(["log", "linear"])}
        yield Number(name="x", min=low, max=low + 10 ** random.uniform(-2, 8), **kind)


@pytest.mark.parametrize("feature", list(features()), ids=lambda each: f"{each.min}-{each.max}")
def test_a_drawn_value_lies_in_its_bin_and_its_range(feature):
    random = np.random.default_rng(0)
    low, high = value_of(feature, feature.min), value_of(feature, feature.max)
    rule = NumberFilter(column="x", comparison="<=", values=(low + (high - low) / 3,))
    grid = grid_of(feature, [rule])
    column = binned(grid, np.full(grid.cells.size, 100.0), 1, most=8, least=0)
    bins = random.integers(column.size, size=2000)
    values = column.values(bins, random)
    assert (positions(column.axis, values) == bins).all() and column.size <= 9
    assert low <= np.nanmin(values) and np.nanmax(values) <= high
    kept = column.by_bin(rule.keeps(column.samples()))
    assert set(kept) <= {0, 1}


def test_heaps_are_kept_and_an_empty_tail_gets_few_rows():
    random = np.random.default_rng(0)
    values = np.r_[np.zeros(5000), np.full(3000, 40.0), random.gamma(6, 5, 12_000).round()]
    grid = grid_of(Number(name="x", min=0, max=119, whole=True, missing=False), [])
    exact = np.bincount(positions(grid.cells, values), minlength=grid.cells.size)
    noisy = exact + random.normal(0, 60, len(exact))
    counts = np.array(binned(grid, noisy, 60, most=12, least=0).counts)
    assert counts[[0, 40]] == pytest.approx(exact[[0, 40]], rel=0.05)
    assert np.abs(counts - exact).sum() < np.abs(noisy - exact).sum() / 2
    assert counts[90:].sum() < np.maximum(noisy[90:], 0).sum() / 4


@pytest.mark.parametrize("centre", [35_000, 500_000, 965_000])
def test_a_generous_range_gets_no_rows_from_its_noise_and_keeps_those_that_were_clipped(centre):
    random = np.random.default_rng(0)
    values = np.r_[random.normal(centre, 6000, 5000), np.full(200, 1e6)]
    grid = grid_of(Number(name="x", min=0, max=1e6, missing=False), [])
    exact = np.bincount(positions(grid.cells, values), minlength=grid.cells.size)
    noisy = exact + random.normal(0, 12, len(exact))
    counts = np.array(binned(grid, noisy, 12, most=12, least=0).counts)
    is_far = np.abs(np.r_[0, grid.cells.cuts] - centre) > 200_000
    assert counts[:-1][is_far[:-1]].sum() < 10 and counts[-1] == pytest.approx(200, abs=40)


def test_the_nearest_counts_move_all_that_stay_above_zero_alike():
    assert nearest_parts(np.array([10.0, 4, -3, 0.5]), 12) == pytest.approx([9, 3, 0, 0])
