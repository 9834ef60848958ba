"""Boosted trees that go on from any outputs, and that are plain arrays.

The method is Newton boosting on histograms: Chen and Guestrin, "XGBoost". scikit-learn's cannot
start from another model's outputs, and can be stored only as a pickle.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.datasets.encoding import Block
from fedpriv.models.own.loss import Loss
from fedpriv.privacy.randomness import seeded_generator

BINS = 32  # of a feature; the last holds missing numbers, or the rarest categories
_DEPTH = 4
_RATE = 0.2
_PENALTY = 10.0  # on the square of a leaf's value; it also keeps rare categories together
# Each level of a tree chooses among a random part of the features, so that the trees differ more.
_PART_OF_FEATURES, _FEWEST_FEATURES = 1 / 3, 3


class Binning(NamedTuple):
    """How each feature falls into bins."""

    edges: Floats  # (feature, edge) of the numbers, filled up with infinity
    bin_of_input: Ints  # of each category's input

    @staticmethod
    def of(blocks: Sequence[Block], x: Floats) -> "Binning":
        edges = np.full((len(blocks), BINS - 2), np.inf, np.float32)
        bin_of_input = np.zeros(x.shape[1], np.int64)
        for feature, block in enumerate(blocks):
            own = x[:, block.start : block.stop]
            if block.kind == "category":
                rank = np.argsort(np.argsort(-own.sum(axis=0), kind="stable"))
                bin_of_input[block.start : block.stop] = np.minimum(rank, BINS - 1)
            else:
                levels = np.linspace(0, 1, BINS)[1:-1]
                cuts = np.unique(np.quantile(own[:, 0], levels, method="lower"))
                edges[feature, : len(cuts)] = cuts
        return Binning(edges, bin_of_input)

    def bins(self, blocks: Sequence[Block], x: Floats) -> Ints:
        """Return (feature, row)."""
        found = np.empty((len(blocks), len(x)), np.int64)
        for feature, block in enumerate(blocks):
            own = x[:, block.start : block.stop]
            if block.kind == "category":
                found[feature] = self.bin_of_input[block.start + own.argmax(axis=1)]
                continue
            found[feature] = np.searchsorted(self.edges[feature], own[:, 0])
            if block.has_missing_flag:
                found[feature, own[:, 1] > 0.5] = BINS - 1
        return found


class Tree(NamedTuple):
    """A full tree. Node n has the children 2n + 1 and 2n + 2."""

    features: Ints  # that each node asks about
    goes_right: Bools  # (node, bin)
    leaves: Doubles  # (output, leaf)

    def outputs(self, bins: Ints) -> Doubles:
        rows, node = np.arange(bins.shape[1]), np.zeros(bins.shape[1], np.int64)
        for _ in range(len(self.features).bit_length()):
            node = 2 * node + 1 + self.goes_right[node, bins[self.features[node], rows]]
        return self.leaves.take(node - len(self.features), axis=1)


def boosted(
    blocks: Sequence[Block], bins: Ints, loss: Loss, start: Doubles, count: int, seed: int
) -> list[Tree]:
    """Return so many trees, whose outputs are to be added to `start`, which is (output, row)."""
    is_category = np.array([block.kind == "category" for block in blocks])
    offered = max(_FEWEST_FEATURES, math.ceil(_PART_OF_FEATURES * len(blocks)))
    generator, outputs, trees = seeded_generator("trees", seed), start.copy(), []
    # All classes move at once. Without this factor, two classes would step twice as far.
    rate = _RATE * (1 - 1 / len(start) if loss.has_classes else 1)
    rows = np.arange(bins.shape[1])
    for number in range(count):
        gradients, curvatures = loss.derivatives(outputs)
        turn = number % len(outputs)  # the outputs take turns to shape a tree, which serves all
        node, levels = np.zeros(len(rows), np.int64), []  # a node is counted within its level
        for depth in range(_DEPTH):
            among = generator.permutation(len(blocks))[:offered]
            cells = [node * BINS + bins[feature] for feature in among]
            sums = (_histograms(cells, each[turn], 2**depth) for each in (gradients, curvatures))
            chosen, goes_right = _best_splits(is_category[among], *sums)
            node = 2 * node + goes_right[node, bins[among[chosen][node], rows]]
            levels.append((among[chosen], goes_right))
        gradient, curvature = (
            np.array([np.bincount(node, own, 2**_DEPTH) for own in each])
            for each in (gradients, curvatures)
        )
        leaves = -rate * gradient / (curvature + _PENALTY)
        outputs += leaves.take(node, axis=1)
        features, goes_right = map(np.concatenate, zip(*levels, strict=True))
        trees.append(Tree(features, goes_right, leaves))
    return trees


def _histograms(cells: Sequence[Ints], values: Doubles, nodes: int) -> Doubles:
    """Return the sums of the rows' values, as (node, feature, bin)."""
    sums = np.array([np.bincount(own, values, nodes * BINS) for own in cells], np.float64)
    return sums.reshape(len(cells), nodes, BINS).swapaxes(0, 1)


def _best_splits(is_category: Bools, gradients: Doubles, curvatures: Doubles) -> tuple[Ints, Bools]:
    """Return each node's feature, and the bins that go right.

    A number's bins keep their order. A category's are sorted by where they pull the output.
    """
    pull = gradients / (curvatures + _PENALTY)
    order = np.where(is_category[:, None], pull, np.arange(BINS)).argsort(axis=2, kind="stable")
    node, feature = np.arange(len(order)), np.arange(len(is_category))
    in_order = (node[:, None, None], feature[:, None], order)
    left, left_curvature = gradients[in_order].cumsum(axis=2), curvatures[in_order].cumsum(axis=2)
    right, right_curvature = left[..., -1:] - left, left_curvature[..., -1:] - left_curvature
    gains = left**2 / (left_curvature + _PENALTY) + right**2 / (right_curvature + _PENALTY)
    chosen, last_left = np.divmod(gains.reshape(len(node), -1).argmax(axis=1), BINS)
    return chosen, order[node, chosen].argsort(axis=1) > last_left[:, None]
