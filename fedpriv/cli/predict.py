"""`fedpriv predict`."""

import csv
import re
import sys
from collections import UserString
from itertools import chain
from pathlib import Path

from fedpriv.cli.arguments import parser
from fedpriv.cli.inspect import dataset_settings
from fedpriv.core.errors import require_new

_ABOUT = """Apply a model to a file, and write CSV: for each row, in the file's order, the
prediction and each class's probability. The file needs the features' columns, in any order.
RUN is a run's folder, a release's, or a file from `fedpriv export`.

threshold.probability, threshold.recall, threshold.precision or threshold.cost replaces the run's
own threshold. That spends no budget."""
_EXAMPLES = """
  fedpriv predict runs/first new.xlsx --out predictions.csv
  fedpriv predict runs/first new.csv dataset.decimal=comma > predictions.csv
  fedpriv predict runs/first new.csv threshold.recall=0.7
  fedpriv predict runs/first new.csv --keep employee_id
"""
_SIGNED_NUMBER = re.compile(r"[-+][0-9]+([.,][0-9]+)*")


def main(argv: list[str]) -> None:
    arguments = parser("predict", _ABOUT, _EXAMPLES)
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("file", type=Path, metavar="FILE")
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments.add_argument("--out", type=Path, help="a new file; standard output if left out")
    arguments.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this column of FILE to the output, to join on; can be repeated",
    )
    given = arguments.parse_intermixed_args(argv)
    words = [word for word in given.settings if word.startswith("threshold.")]
    dialect, threshold = dataset_settings([w for w in given.settings if w not in words]), None
    if words:
        from fedpriv.cli.config import settings_from

        threshold = settings_from(words).threshold
    if given.out:
        require_new(given.out, "--out")
    from fedpriv.core.console import printable
    from fedpriv.core.files import inert_cell, write_csv
    from fedpriv.core.progress import notify
    from fedpriv.store.run import MANIFEST, SavedRun

    exported = given.run / "model.onnx" if given.run.is_dir() else given.run
    if exported.is_file() and not (given.run.is_dir() and (given.run / MANIFEST).exists()):
        from fedpriv.models.export import ExportedModel
        from fedpriv.runs.export import predict_exported

        model = ExportedModel.open(exported)
        result = predict_exported(model, given.file, dialect, threshold, given.keep)
        caveats = model.caveats
    else:
        from fedpriv.runs.guarantees import marks
        from fedpriv.runs.predict import predict

        run = SavedRun.open(given.run)
        result, caveats = predict(run, given.file, dialect, threshold, given.keep), marks(run)
    for caveat in caveats.values():
        notify(caveat)
    columns = [each for _, each in result.items()]
    keys, (labels, *chances) = columns[: len(given.keep)], columns[len(given.keep) :]
    cells = [list(map(_as_written, each)) for each in keys]
    for each in (labels, *(chance.round(6) for chance in chances)):
        cells.append(each.astype(object).where(each.notna(), "").tolist())
    header, rows = list(result.columns), zip(*cells, strict=True)
    if given.out:
        write_csv(given.out, header, rows, private=True)
        notify(f"Wrote {len(result):,} predictions to {given.out}.")
        return
    csv.writer(sys.stdout, lineterminator="\n").writerows(
        [inert_cell(printable(cell)) if isinstance(cell, str) else cell for cell in row]
        for row in chain([header], rows)
    )


def _as_written(cell: str) -> str | UserString:
    """Text that starts with a sign gets a quote, lest it be a formula. A number needs none."""
    return UserString(cell) if _SIGNED_NUMBER.fullmatch(cell) else cell
