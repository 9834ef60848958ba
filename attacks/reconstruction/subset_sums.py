"""Rebuild a few rows from an `additive` update, which holds one histogram for each column.

A bin holds the sum of its rows' residuals, to about six digits, and a row has the same residual in
every column. So the residuals are found first, from the bins that hold few rows. Each column is
then a subset-sum problem. Rows with equal residuals can swap cells, and there the prior decides.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch.nn.functional import one_hot

from fedpriv.attacks.reconstruction.cells import to_cells
from fedpriv.attacks.reconstruction.problem import Problem, true_gradients
from fedpriv.attacks.reconstruction.relaxation import residual_sums
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints

MOST_ROWS = 20  # the subsets of more lie closer together than single precision tells apart
_DEVIATIONS, _ROUNDING = 5.0, 2e-7  # the second is the relative error of a sum of residuals
_SMALL_SUBSET, _BEAM, _SPLITS = 4, 6, 24
_MOST_TRIES, _MOST_COVERS = 3000, 32
_PASSES = 3
_RESEMBLANCE = 1.0  # a known row's log weight rises by this for each cell that it shares
_AGREES = 0.01  # of a typical residual


class _Column(NamedTuple):
    inputs: Ints  # its live bins, among the relaxation's inputs
    sums: Doubles
    tolerances: Doubles


class Joined(NamedTuple):
    x: Floats
    y: Ints
    sure: Bools  # whether the model gives a row the residual that it was found by, and no other


def join(problem: Problem) -> Joined | None:
    """Return the rows, or None where the update is not such a histogram or cannot be solved."""
    observation = problem.observation
    if observation.architecture.kind != "additive" or observation.rows > MOST_ROWS:
        return None
    histogram, errors = residual_sums(observation.architecture, observation.changes[-1])
    live, outputs = problem.relaxation.live, histogram.shape[1]
    # One number stands for a residual. No two classes get the same part in it.
    mix = np.sqrt(np.arange(outputs) + (outputs == 1))
    sums, errors = histogram[live] @ mix, np.sqrt(np.square(errors[live]) @ np.square(mix))
    tolerances = _DEVIATIONS * (errors + _ROUNDING * np.abs(sums).max())
    groups = (np.flatnonzero(group) for group in problem.relaxation.groups.T.numpy())
    columns = [_Column(inputs, sums[inputs], tolerances[inputs]) for inputs in groups]

    y = _classes_if_untrained(problem, histogram[live][columns[0].inputs].sum(axis=0))
    if y is None:
        residuals, tolerance = _residuals(columns, observation.rows)
    else:
        anywhere = np.tile([column.inputs[0] for column in columns], (len(y), 1))
        residuals, tolerance = _model_residuals(problem, anywhere, y) @ mix, 0.0
    subsets = _Subsets(residuals)
    covers = [list(islice(_covers(subsets, each, tolerance), _MOST_COVERS)) for each in columns]
    if sum(map(bool, covers)) <= len(columns) / 2:
        return None
    commonest = [each.inputs[problem.mean[each.inputs].argmax()] for each in columns]
    covers = [own or [np.full(len(residuals), b)] for own, b in zip(covers, commonest, strict=True)]
    cells = np.column_stack([own[0] for own in covers])
    if y is not None:
        return Joined(_rows(problem, _by_prior(problem, cells, y)), y, np.zeros(len(y), bool))
    return _by_model(problem, cells, covers, residuals, mix)


def _classes_if_untrained(problem: Problem, total: Doubles) -> Ints | None:
    """Before any step, an unclipped residual tells the class alone, and their total the counts."""
    observation, network = problem.observation, problem.targets[-1].midway
    outputs = network.forward(problem.relaxation.relax(problem.known.x))[0]
    if (
        observation.architecture.amounts
        or observation.plans[0].clip_norm
        or outputs.diff(dim=0).any()
    ):
        return None
    expected = observation.rows * outputs[0].softmax(dim=0).numpy()
    counts = np.rint(expected - total / observation.step).astype(np.int64).clip(0, MOST_ROWS)
    return np.repeat(np.arange(len(counts)), counts) if counts.sum() == observation.rows else None


class _Subsets:
    """The sums of all subsets of some values, in rising order, each with its bit mask."""

    def __init__(self, values: Doubles, largest: int = MOST_ROWS) -> None:
        sums, masks = np.zeros(1), np.zeros(1, np.int64)
        for bit, value in enumerate(values):
            growing = np.bitwise_count(masks) < largest
            sums = np.append(sums, sums[growing] + value)
            masks = np.append(masks, masks[growing] | 1 << bit)
        order = sums.argsort()
        self.count, self.sums, self.masks = len(values), sums[order], masks[order]

    def near(self, value: float, tolerance: float) -> Ints:
        """Return the masks of the subsets with about this sum, the closest first."""
        part = slice(*self.sums.searchsorted([value - tolerance, value + tolerance]))
        return self.masks[part][np.abs(self.sums[part] - value).argsort()]


def _residuals(columns: Sequence[_Column], rows: int) -> tuple[Doubles, float]:
    """Return each row's residual, and their tolerance.

    A beam search starts from the column with most bins, and splits the sums that the other columns
    show to be of several rows. Identical rows stay together.
    """
    finest = max(columns, key=lambda column: (len(column.sums) <= rows, len(column.sums)))
    tolerance, typical = float(finest.tolerances.max()), float(np.abs(finest.sums).mean())
    beam = [_Guess(finest.sums[:rows], columns, tolerance, typical)]
    best = beam[0]
    while len(beam[0].residuals) < rows and (split := [s for one in beam for s in one.splits()]):
        distinct: list[Doubles] = []
        for residuals in split:
            if not any(np.abs(residuals - other).max() < 4 * tolerance for other in distinct):
                distinct.append(residuals)
        guesses = (_Guess(residuals, columns, tolerance, typical) for residuals in distinct)
        beam = sorted(guesses, key=lambda one: -one.log_odds)[:_BEAM]
        best = max(best, beam[0], key=lambda one: one.log_odds)
    return best.residuals, tolerance


class _Guess:
    """Some residuals, and the log odds that they explain the sums by more than coincidence."""

    def __init__(
        self, residuals: Doubles, columns: Sequence[_Column], tolerance: float, typical: float
    ) -> None:
        subsets = _Subsets(residuals, _SMALL_SUBSET)
        sizes = np.bitwise_count(subsets.masks)
        self._by_size = [subsets.sums[sizes == size] for size in range(_SMALL_SUBSET + 1)]
        self.residuals, self._tolerance, self._typical = residuals, tolerance, typical
        self.log_odds = -float(np.abs(residuals).sum()) / typical  # a Laplace prior
        self._unexplained = []
        for column in columns:
            evidence = self._evidence(column.sums, self._by_size, column)
            self.log_odds += evidence.sum()
            if len(left := column.sums[evidence == 0]) > 1:
                self._unexplained.append((left[:, None], column))

    def splits(self) -> list[Doubles]:
        """Return the residuals after each of the likeliest ways to split one in two.

        A column with the two parts in different bins has two unexplained sums: each part plus a few
        of the other residuals.
        """
        if not self._unexplained:
            return []
        few = np.concatenate(self._by_size[:2])
        parts = np.concatenate([(sums - few).ravel() for sums, _ in self._unexplained])
        rests = self.residuals[:, None] - parts  # (residual, part)
        evidence = np.zeros(rests.shape)
        for sums, column in self._unexplained:
            left = [np.sort((sums - each).ravel()) for each in self._by_size]
            first = self._evidence(parts, left, column)
            second = self._evidence(rests[:, first > 0], left, column)
            evidence[:, first > 0] += (first[first > 0] + second) * (second > 0)
        growth = (np.abs(parts) + np.abs(rests) - np.abs(self.residuals)[:, None]) / self._typical
        best = np.argsort(np.where(evidence, growth - evidence, np.inf), axis=None)
        best = best[: min(_SPLITS, np.count_nonzero(evidence))]
        return [
            np.sort(np.append(np.delete(self.residuals, whole), [parts[part], rests[whole, part]]))
            for whole, part in zip(*np.unravel_index(best, evidence.shape), strict=True)
        ]

    def _evidence(self, values: Doubles, by_size: Sequence[Doubles], column: _Column) -> Doubles:
        """Return each value's log odds, by the smallest size of subset whose list has it."""
        slack, chance = self._tolerance + float(column.tolerances.max()), 1 / len(column.sums)
        found, rows = np.zeros(values.shape), len(self.residuals)
        for size, sums in reversed(list(enumerate(by_size[: rows + 1]))):
            matched = sums.searchsorted(values + slack) > sums.searchsorted(values - slack)
            that_subset = chance**size * (1 - chance) ** (rows - size)
            found[matched] = np.log1p(that_subset * self._typical / slack)
        return found


def _covers(subsets: _Subsets, column: _Column, tolerance: float) -> Iterator[Ints]:
    """Yield each way to put every row into one of the column's bins, so that all sums are right."""
    pairs = zip(column.sums, column.tolerances + tolerance, strict=True)
    options = [subsets.near(*pair) for pair in pairs]
    order = np.argsort([len(each) for each in options])
    rows, waiting = 1 << np.arange(subsets.count), [(0, list[int]())]
    for _ in range(_MOST_TRIES):
        if not waiting:
            return
        used, chosen = waiting.pop()
        if len(chosen) < len(order):
            masks = options[order[len(chosen)]]
            free = masks[(masks & used) == 0][:_MOST_COVERS].tolist()
            waiting += [(used | mask, [*chosen, mask]) for mask in reversed(free)]
        elif used == rows.sum():
            yield column.inputs[order][(np.array(chosen)[:, None] & rows).argmax(axis=0)]


def _relaxed(problem: Problem, cells: Ints) -> torch.Tensor:
    return one_hot(torch.tensor(cells), len(problem.mean)).sum(dim=-2).float()


def _rows(problem: Problem, cells: Ints) -> Floats:
    return problem.relaxation.harden(_relaxed(problem, cells))


def _model_residuals(problem: Problem, cells: Ints, y: Ints) -> Doubles:
    """Return (row, output): what training would add to each row's bins."""
    network, x = problem.targets[-1].midway, _relaxed(problem, cells)
    found, scales = true_gradients(problem.observation, network, x, torch.tensor(y))
    return (found[-1].backprops * scales[..., None]).double().numpy()


def _by_model(
    problem: Problem, cells: Ints, covers: Sequence[list[Ints]], residuals: Doubles, mix: Doubles
) -> Joined:
    """Choose the covers and labels with which the model gives each row its residual."""
    observation, network = problem.observation, problem.targets[-1].midway

    def misses(cells: Ints) -> tuple[Doubles, Ints]:
        if observation.architecture.amounts:
            unscaled = torch.tensor(residuals / observation.step).float()[:, None]
            y = network.labels(_relaxed(problem, cells), unscaled).numpy()[None]
        else:
            y = np.arange(len(mix))[:, None].repeat(len(cells), axis=1)
        due = _model_residuals(problem, np.stack([cells] * len(y)), y) @ mix
        missed = np.abs(due - residuals) / np.abs(residuals).mean()
        return missed.min(axis=0), y[missed.argmin(axis=0), np.arange(len(cells))]

    for column, own in list(enumerate(covers)) * _PASSES:
        if len(own) > 1:
            tried = np.repeat(cells[None], len(own), axis=0)
            tried[:, :, column] = own
            cells = min(tried, key=lambda each: np.sqrt(misses(each)[0]).sum())
    missed, y = misses(cells)
    # Identical rows were found as one, with a residual that no single row has.
    copies = np.resize(np.argsort(-missed), observation.rows - len(cells))
    kept = np.append(np.arange(len(cells)), copies)
    return Joined(_rows(problem, cells[kept]), y[kept], missed[kept] < _AGREES)


def _by_prior(problem: Problem, cells: Ints, y: Ints) -> Ints:
    """Swap cells between rows of one class, until the rows resemble the known ones most."""
    comparison, cells = problem.comparison, cells.copy()
    known = to_cells(comparison.blocks, problem.known.x)
    shared = comparison.same(to_cells(comparison.blocks, _rows(problem, cells))[:, None], known)
    for column in list(range(cells.shape[1])) * _PASSES:
        for label in np.unique(y):
            rows = np.flatnonzero(y == label)
            own = shared[rows, :, column]  # (row, known row)
            likeness = shared[rows].sum(axis=2) - own + (problem.known.y == label)
            chances = np.exp(_RESEMBLANCE * (likeness - likeness.max())) @ (own + 1e-3).T
            taken = rows[linear_sum_assignment(np.log(chances + 1e-300), maximize=True)[1]]
            cells[rows, column], shared[rows, :, column] = (
                cells[taken, column],
                shared[taken, :, column],
            )
    return cells
