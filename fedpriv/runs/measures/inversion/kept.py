"""What `inversion` keeps in a run's private folder. All of it shows people's rows."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence

import pandas as pd

from fedpriv.attacks.reconstruction.inversion import Reconstruction
from fedpriv.attacks.reconstruction.score import CONFIDENT, BatchScore
from fedpriv.core import files
from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Rows
from fedpriv.core.settings.attacks import InversionSettings
from fedpriv.core.stored import truth
from fedpriv.core.stored.manifest import installed_versions
from fedpriv.core.stored.run import SavedRun
from fedpriv.datasets.encoding import Encoding

SIDE_BY_SIDE = "reconstruction.csv"
_FINISHED = "private/inversion"


def save_finished(
    run: SavedRun, settings: InversionSettings, number: int, rebuilt: Reconstruction
) -> None:
    """Keep one update's rows, so that an interrupted attack need not rebuild them."""
    tensors: files.Tensors = {"x": rebuilt.x, "y": rebuilt.y, "confidence": rebuilt.confidence}
    run.write_tensors(_file(settings, number), tensors, {"method": rebuilt.method})


def load_finished(run: SavedRun, settings: InversionSettings, number: int) -> Reconstruction | None:
    with contextlib.suppress(FedprivError):  # missing or damaged: it is only a saving of time
        tensors, notes = run.read_tensors(_file(settings, number))
        return Reconstruction(**tensors, method=notes["method"])
    return None


def forget_finished(run: SavedRun) -> None:
    shutil.rmtree(run.path / _FINISHED, ignore_errors=True)


def _file(settings: InversionSettings, number: int) -> str:
    key = files.digest([settings.to_dict(), installed_versions()])
    return f"{_FINISHED}/{key[:16]}-{number}.safetensors"


def write_side_by_side(
    run: SavedRun,
    encoding: Encoding,
    batches: Sequence[tuple[Rows, Reconstruction, BatchScore]],
    replay: bool,
) -> None:
    """Each true row above the one rebuilt for it, in the table's own words and units."""
    columns = [*(block.name for block in encoding.blocks), encoding.schema.target.column]
    header = ["batch", "row", "version", *columns, "cells_right", "unsure_of"]
    lines = (
        [f"replay {number}" if replay else number, *line]
        for number, batch in enumerate(batches, 1)
        for line in _lines(encoding, *batch)
    )
    files.write_csv(truth.private_folder(run) / SIDE_BY_SIDE, header, lines, private=True)


def _lines(
    encoding: Encoding, true: Rows, rebuilt: Reconstruction, score: BatchScore
) -> Iterator[list[object]]:
    real, guessed = _in_words(encoding, true.x, true.y), _in_words(encoding, rebuilt.x, rebuilt.y)
    for row, partner in enumerate(score.partners):
        yield [row + 1, "true", *real[row], "", ""]
        if partner < 0:
            yield [row + 1, "not rebuilt", *[""] * len(real[row]), 0, ""]
            continue
        pairs = zip(encoding.blocks, rebuilt.confidence[partner], strict=True)
        unsure = "; ".join(block.name for block, confidence in pairs if confidence < CONFIDENT)
        yield [row + 1, "rebuilt", *guessed[partner], int(score.right[row].sum()), unsure]


def _in_words(encoding: Encoding, x: Floats, y: Ints) -> list[list[object]]:
    rows = encoding.decode(x).itertuples(index=False)
    labels = (encoding.schema.classes[label] for label in y)
    return [[*map(_plain, row), label] for row, label in zip(rows, labels, strict=True)]


def _plain(cell: str | float | pd.Timestamp) -> object:
    if pd.isna(cell):
        return ""
    if isinstance(cell, pd.Timestamp):
        return cell.date().isoformat()
    if isinstance(cell, str):
        return cell
    return int(cell) if cell.is_integer() else float(f"{cell:.6g}")
