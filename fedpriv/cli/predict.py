"""`fedpriv predict`."""

import csv
import sys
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
"""


def main(argv: list[str]) -> None:
    arguments = parser("predict", _ABOUT, _EXAMPLES)
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("file", type=Path, metavar="FILE")
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments.add_argument("--out", type=Path, help="a new file; standard output if left out")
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
    from fedpriv.core.stored.run import MANIFEST, SavedRun

    exported = given.run / "model.onnx" if given.run.is_dir() else given.run
    if exported.is_file() and not (given.run.is_dir() and (given.run / MANIFEST).exists()):
        from fedpriv.models.export import ExportedModel
        from fedpriv.runs.export import predict_exported

        model = ExportedModel.open(exported)
        result, caveats = predict_exported(model, given.file, dialect, threshold), model.caveats
    else:
        from fedpriv.runs.marks import marks
        from fedpriv.runs.predict import predict

        run = SavedRun.open(given.run)
        result, caveats = predict(run, given.file, dialect, threshold), marks(run)
    for caveat in caveats.values():
        notify(caveat)
    header = list(result.columns)
    labels, probabilities = result.iloc[:, 0].tolist(), result.iloc[:, 1:].round(6)
    rows = zip(labels, *(column.tolist() for _, column in probabilities.items()), strict=True)
    if given.out:
        write_csv(given.out, header, rows, private=True)
        notify(f"Wrote {len(result):,} predictions to {given.out}.")
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(inert_cell(printable(name)) for name in header)
    writer.writerows(
        (inert_cell(printable(label) if isinstance(label, str) else label), *rest)
        for label, *rest in rows
    )
