"""Reading a model's layout backwards: from a flat update to layers, and from bins to records."""

from collections.abc import Sequence

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import Architecture, BinnedColumn
from fedpriv.datasets.encoding import Block
from fedpriv.models.binned.bins import spans


def layer_matrices(architecture: Architecture, flat: Doubles) -> list[Doubles]:
    """Return each layer as (output, input), with its bias as the last column."""
    found, rest = [], flat
    for outputs, inputs in architecture.shapes:
        weight, bias, rest = np.split(rest, [outputs * inputs, outputs * (inputs + 1)])
        found.append(np.column_stack([weight.reshape(outputs, inputs), bias]))
    return found


def rows_in_bins(columns: Sequence[BinnedColumn], blocks: Sequence[Block], bins: Ints) -> Floats:
    """Return encoded rows for (..., column) bins: the reverse of `bins_of`."""
    parts = [
        bin_centres(column, block)[bins[..., place] - span.start]
        for place, (column, block, span) in enumerate(
            zip(columns, blocks, spans(columns), strict=True)
        )
    ]
    return np.concatenate(parts, axis=-1)


def bin_centres(column: BinnedColumn, block: Block) -> Floats:
    """Return (bin, input): the column's encoded inputs for a value in the middle of each bin."""
    if column.edges is None:
        return np.eye(column.bins, dtype=np.float32)
    ends = np.array([-1, *column.edges, 1])
    centres = np.zeros((column.bins, block.stop - block.start), np.float32)
    centres[: column.ordered, 0] = block.scale(block.unscale((ends[:-1] + ends[1:]) / 2))
    centres[column.ordered :, -1] = 1
    return centres
