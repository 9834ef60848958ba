"""Public bins for each feature, from the schema alone, and the basis that noisy counts give them.

The basis makes the inputs that a binned model really has.
Each column's bins are centred, and whitened softly: a direction of variance λ is scaled to
λ / (λ + softness). So common contrasts learn fast, and rare or rough ones draw little noise.
Neighbouring bins of a number are tied by a Brownian prior. All of it is post-processing.

A stored model's weights mean something only in this basis, so its constants must never change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.projection import nearest_parts
from fedpriv.core.recipe import SMOOTHEST_TERMS, BinnedColumn, Binning
from fedpriv.datasets.encoding import Block
from fedpriv.models.binned.regions import offset_scale

_DIGITS = 7
_NEXT_TO_ZERO = 1e-6  # in the input's units: wider than float32's rounding

_FLOOR = 0.3  # of a count's noise: what a bin that seems empty is taken to hold
_BY_MASS = 0.45  # how far a number's prior follows where the rows lie, and not the grid
_JUMP_AT_ZERO, _MOST_AT_ZERO = 0.25, 0.1
_DEEP_BIAS, _DEEP_LENGTH, _DEEP_SOFTNESS = 1.0, 1.14, 2.6


def binned_column(block: Block, most: int) -> BinnedColumn:
    """Return a bin for each category, or about `most` even ones on the number's own scale.

    Whole numbers are never split, and 0 stands apart from small amounts: it often means "none".
    """
    if block.kind == "category":
        return BinnedColumn(start=block.start, bins=block.stop - block.start)
    edges = np.linspace(-1, 1, most + 1)[1:-1]
    if block.whole:
        edges = block.scale(block.unscale(edges) + np.array([[-0.5], [0.5]]))
        edges = edges.ravel() if block.high - block.low <= most else edges[1]
    if has_zero := block.low <= 0 <= block.high:
        zero = float(block.scale(0))
        below, above = block.scale(np.array([-0.5, 0.5]) * block.whole)
        below, above = min(below, zero - _NEXT_TO_ZERO), max(above, zero + _NEXT_TO_ZERO)
        edges = np.append(edges[(edges < below) | (edges > above)], [below, above])
    edges = np.unique(np.round(edges, _DIGITS))
    edges = edges[np.abs(edges) < 1] if (np.abs(edges) < 1).any() else np.zeros(1)
    return BinnedColumn(
        start=block.start,
        bins=len(edges) + 1 + block.has_missing_flag,
        edges=tuple(edges.tolist()),
        zero=int(np.searchsorted(edges, zero)) if has_zero else None,
    )


def spans(columns: Sequence[BinnedColumn]) -> list[slice]:
    """Return where each column's bins lie among those of all columns."""
    ends = np.cumsum([column.bins for column in columns]).tolist()
    return [slice(end - column.bins, end) for column, end in zip(columns, ends, strict=True)]


def bins_of(columns: Sequence[BinnedColumn], x: Floats) -> Ints:
    """Return (row, column) as places among all bins. A last column names one bin more, which
    every row has and which carries the biases. Rows without the inputs for a region are of none.
    """
    found = np.empty((len(x), len(columns) + 1), np.int64)
    for place, (column, span) in enumerate(zip(columns, spans(columns), strict=True)):
        if column.start == x.shape[1]:
            own = np.full(len(x), column.bins - 1)
        elif column.edges is None:
            own = x[:, column.start : column.stop].argmax(axis=1)
        else:
            own = np.searchsorted(np.array(column.edges, np.float32), x[:, column.start])
            if column.bins > column.ordered:
                own[x[:, column.start + 1] > 0.5] = column.ordered
        found[:, place] = own + span.start
    found[:, -1] = sum(column.bins for column in columns)
    return found


@dataclass(frozen=True)
class Features:
    """A row's inputs are the sum of the lines of `matrix` that `bins_of` names."""

    matrix: sparse.csr_array  # (bin, input); the last input is the bias's
    transposed: sparse.csr_array
    squares: Doubles  # by bin; a row's add up to the squared length of its inputs


@dataclass(frozen=True)
class Basis:
    fractions: Doubles  # of the rows in each bin, as far as the noisy counts tell
    target: Doubles  # the same for the target's bins
    wide: Features  # of typical length 1
    deep: Features
    gain: float  # the typical squared length before that; weights are multiplied by it


@lru_cache(maxsize=16)
def basis_for(binning: Binning, counts: bytes) -> Basis:
    """Return the basis for a model's float32 counts. Whatever they are, it is finite."""
    noisy = np.nan_to_num(np.frombuffer(counts, np.float32).astype(np.float64)).clip(-1e6, 1e6)
    columns = binning.columns
    # Weights, and a declared size that is not the true one, scale every column's total alike.
    parts = [*spans(columns), binning.target_span]
    totals, sizes = zip(
        *((noisy[part].sum(), part.stop - part.start) for part in parts), strict=True
    )
    total = float(np.clip(np.average(totals, weights=1 / np.array(sizes)), 0.02, 50))
    noisy, stddev = noisy / total, binning.count_noise / total
    fractions = [_denoised(noisy[span], _FLOOR * stddev) for span in spans(columns)]
    target = np.maximum(_denoised(noisy[binning.target_span], 0), min(max(stddev, 1e-4), 1))
    wide, deep = [], []
    for column, own in zip(columns, fractions, strict=True):
        full, smooth = _priors(column, own, binning.roughness)
        wide.append(_whitened(full, own, binning.softness))
        softness = _DEEP_SOFTNESS * binning.softness
        if column.deep_inputs:
            deep.append(_pooled(own, column.deep_inputs, softness))
        else:
            deep.append(_whitened(smooth, own, softness))
    target /= target.sum()
    if terms := binning.regions:
        table = noisy[binning.target_span.stop :].reshape(-1, terms.cells) / terms.weight
        scale = offset_scale(terms, table, stddev / terms.weight, target)
        wide[-1] = scale * _with_national_line(wide[-1], fractions[-1])
        deep[-1] = _with_national_line(deep[-1], fractions[-1])
    deep = [block[:, : column.smooth_terms] for block, column in zip(deep, columns, strict=True)]
    features, gain = _features(wide, fractions, binning.bias, 1.0)
    smoothest, _ = _features(deep, fractions, _DEEP_BIAS, _DEEP_LENGTH)
    return Basis(np.concatenate(fractions), target, features, smoothest, gain)


def _denoised(noisy: Doubles, floor: float) -> Doubles:
    """Return the nearest fractions that are not negative and add up to 1, lifted by `floor`."""
    fractions = nearest_parts(noisy, 1.0) + floor * min(1, 4 / len(noisy))
    return np.asarray(fractions / fractions.sum())


def _priors(column: BinnedColumn, fractions: Doubles, roughness: float) -> list[Doubles | None]:
    """Return two (bin, term) bases for a number's effect: full and smooth. A category has None."""
    if not (ordered := column.ordered):
        return [None, None]
    mass = fractions[:ordered] + 1e-12
    weights = mass / mass.sum()
    if (zero := column.zero) is not None:
        mass[zero] = min(mass[zero], _MOST_AT_ZERO * mass.sum())
    steps = mass[1:] + mass[:-1]
    steps = roughness * (_BY_MASS * steps / steps.sum() + (1 - _BY_MASS) / len(steps))
    if zero is not None:
        steps[max(zero - 1, 0) : zero + 1] += _JUMP_AT_ZERO
    steps = np.append(0, steps)
    full = smooth = np.tri(ordered) * np.sqrt(steps)
    if ordered > SMOOTHEST_TERMS:  # a Brownian motion's leading eigenfunctions
        waves, time = np.pi * np.arange(1, SMOOTHEST_TERMS + 1), np.cumsum(steps)
        smooth = np.cos(np.outer(time / time[-1], waves)) * math.sqrt(2 * time[-1]) / waves
    missing, found = column.bins - ordered, list[Doubles | None]()
    for terms in (full, smooth):
        padded = np.pad(terms - weights @ terms, (0, missing))
        padded[ordered:, -1] = 1
        found.append(padded)
    return found


def _whitened(prior: Doubles | None, fractions: Doubles, softness: float) -> sparse.csr_array:
    if prior is None:
        return sparse.diags_array((fractions + softness) ** -0.5, format="csr")
    centred = prior - fractions @ prior
    covariance = centred.T @ (centred * fractions[:, None]) + softness * np.eye(prior.shape[1])
    # Cholesky's factor is unique, so every machine finds the same basis. Eigenvectors are not.
    return sparse.csr_array(solve_triangular(np.linalg.cholesky(covariance), prior.T, lower=True).T)


def _pooled(fractions: Doubles, inputs: int, softness: float) -> sparse.csr_array:
    """Return a category's block with an input for each of its commonest values, and one more."""
    ranks = np.argsort(np.argsort(-fractions, kind="stable"))
    own = np.minimum(ranks, inputs - 1)
    scales = (np.bincount(own, fractions) + softness) ** -0.5
    return sparse.csr_array((scales[own], (np.arange(len(own)), own)))


def _with_national_line(block: sparse.csr_array, fractions: Doubles) -> sparse.csr_array:
    """Return the region's block with the named regions' mean as the line of any other.

    Once centred, that line is 0: no weight moves it, so it is the national model.
    """
    named, weights = block[:-1], fractions[:-1] + 1e-12
    mean = named.T @ (weights / weights.sum())
    return sparse.vstack([named, sparse.csr_array(mean[None])], format="csr")


def _features(
    blocks: Sequence[sparse.csr_array], fractions: Sequence[Doubles], bias: float, length: float
) -> tuple[Features, float]:
    """Return the centred blocks side by side at that typical length, and the squared one before."""
    means = [block.T @ own for block, own in zip(blocks, fractions, strict=True)]
    parts = [
        np.maximum((block * block).sum(axis=1) - 2 * (block @ mean) + mean @ mean, 0)
        for block, mean in zip(blocks, means, strict=True)
    ]
    squares = np.concatenate([*parts, [bias**2]])
    typical = float(squares @ np.concatenate([*fractions, [1]]))
    lines = sparse.block_diag([*blocks, sparse.csr_array((0, 1))])
    common = sparse.csr_array(np.append(-np.concatenate(means), bias)[None])
    matrix = sparse.vstack([lines, common], format="csr") * (length / math.sqrt(typical))
    return Features(matrix, matrix.T.tocsr(), squares * length**2 / typical), typical
