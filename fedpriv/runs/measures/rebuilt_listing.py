"""The file that shows each true row above its rebuilt one. It holds real records."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fedpriv.attacks.reconstruction.attack import Reconstruction
from fedpriv.core import files
from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.rows import Rows
from fedpriv.datasets.encoding import Encoding
from fedpriv.models.registry import task_for
from fedpriv.models.tasks.regression import Regression
from fedpriv.runs.measures.rebuilt_rows import BatchScore


class Listing:
    def __init__(self, path: Path, encoding: Encoding) -> None:
        self._path, self._encoding, self._lines = path, encoding, list[list[object]]()

    def add(self, batch: int | str, true: Rows, rebuilt: Reconstruction, score: BatchScore) -> None:
        """Write the file again, with one more batch."""
        encoding = self._encoding
        columns = [*(block.name for block in encoding.blocks), encoding.schema.target.column]
        header = ["batch", "row", "version", *columns, "cells_right", "unsure_of"]
        self._lines += [[batch, *line] for line in _lines(encoding, true, rebuilt, score)]
        files.write_csv(self._path, header, self._lines, private=True)


def _lines(
    encoding: Encoding, true: Rows, rebuilt: Reconstruction, score: BatchScore
) -> Iterator[list[object]]:
    real, guessed = _in_words(encoding, true.x, true.y), _in_words(encoding, rebuilt.x, rebuilt.y)
    for row, partner in enumerate(score.partners):
        yield [row + 1, "true", *real[row], "", ""]
        if partner < 0:
            yield [row + 1, "not rebuilt", *[""] * len(real[row]), 0, ""]
            continue
        pairs = zip(encoding.blocks, score.confident[row], strict=True)
        unsure = "; ".join(block.name for block, confident in pairs if not confident)
        yield [row + 1, "rebuilt", *guessed[partner], int(score.right[row].sum()), unsure]


def _in_words(encoding: Encoding, x: Floats, y: Ints) -> list[list[object]]:
    rows = encoding.decode(x).itertuples(index=False)
    task = task_for(encoding.schema)
    if isinstance(task, Regression):
        labels = [_plain(value) for value in task.in_own_units(y).tolist()]
    else:
        labels = [encoding.schema.classes[label] for label in y]
    return [[*map(_plain, row), label] for row, label in zip(rows, labels, strict=True)]


def _plain(cell: str | float | pd.Timestamp) -> object:
    if pd.isna(cell):
        return ""
    if isinstance(cell, pd.Timestamp):
        return cell.date().isoformat()
    if isinstance(cell, str):
        return cell
    return int(cell) if cell.is_integer() else float(f"{cell:.6g}")
