"""What an attacker can guess before seeing any update."""

import numpy as np

from fedpriv.attacks.reconstruction.cells import Answer, Comparison, pool
from fedpriv.core.rows import Rows
from fedpriv.datasets.encoding import Block

_BATCHES = 40


def schema_rows(
    blocks: tuple[Block, ...], classes: int, count: int, generator: np.random.Generator
) -> Rows:
    """Made-up rows, even over all that the schema allows: the prior of one who knows no more."""
    x = np.zeros((count, blocks[-1].stop), np.float32)
    for block in blocks:
        if block.kind == "category":
            x[np.arange(count), generator.integers(block.start, block.stop, count)] = 1
            continue
        missing = generator.random(count) < 0.25 * block.has_missing_flag
        x[:, block.start] = generator.uniform(-1, 1, count) * ~missing
        x[missing, block.stop - 1] = 1
    return Rows(x, generator.integers(classes, size=count), np.full(count, -1))


def draw(rows: Rows, count: int, generator: np.random.Generator) -> Rows:
    return rows.take(generator.choice(len(rows), count, replace=count > len(rows)))


def typical_rows(
    comparison: Comparison, known: Rows, count: int, generator: np.random.Generator
) -> Answer:
    """Return what random batches of known rows have in common.

    Against one more batch it gets more cells right than any `count` real rows do.
    """
    batches = (draw(known, count, generator) for _ in range(_BATCHES))
    return pool(comparison, [Answer(rows.x, rows.y, count) for rows in batches], count)
