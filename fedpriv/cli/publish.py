"""`fedpriv predict`, `explain`, `export` and `release`: the uses of a finished model."""

import csv
import json
import re
import shlex
import sys
from collections import UserString
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from fedpriv.cli.arguments import parser
from fedpriv.cli.inspect import dataset_settings
from fedpriv.core.console import printable, say
from fedpriv.core.errors import FedprivError, require_new
from fedpriv.models.own import is_own_model, refuse_own_model

if TYPE_CHECKING:
    import pandas as pd

    from fedpriv.runs.release.about import About
    from fedpriv.runs.results import Privacy

_PREDICT = """Apply a model to a file, and write CSV: for each row, in the file's order, the
prediction and each class's probability. The file needs the features' columns, in any order.
RUN is a run's folder, a release's, or a file from `fedpriv export` or `fedpriv refine`.

threshold.probability, threshold.recall, threshold.precision or threshold.cost replaces the run's
own threshold. That spends no budget."""
_PREDICT_EXAMPLES = """
  fedpriv predict runs/first new.xlsx --out predictions.csv
  fedpriv predict runs/first new.csv dataset.decimal=comma > predictions.csv
  fedpriv predict runs/first new.csv threshold.recall=0.7
  fedpriv predict runs/first new.csv --keep employee_id
"""
_ROWS_AT_ONCE = 10_000  # as Python objects, which take several times the room
_SIGNED_NUMBER = re.compile(r"[-+][0-9]+([.,][0-9]+)*")
_EXPORT = """Write a run's model as ONNX, with its encoding, calibration and threshold inside.

It has one input of shape [N, 1] for each feature: float32 with NaN for missing, or a string, empty
for missing. A date counts days since 1970. A number that float32 would blur, such as 20240131, is
float64. The outputs are `prediction` and `probabilities`, with a _ added if the name is taken."""
_RELEASE = """Write a folder that may be published. All of it is public, or covered by ε.

Of a study or a coordinator's kit: a page with every finding and one total ε, the tables as CSV and
Excel, and the models as ONNX. Of a run: its model, and a page about that. Both have their guarantee
as an entry for the OpenDP deployment registry.

The purpose, the controller and the sign-off come from about.yaml in the study or the run. A first
release writes that file for you to fill in. Building a release again spends no budget."""
_RELEASE_EXAMPLES = """
  fedpriv release pay public
  fedpriv release runs/first published
"""


def predict(argv: list[str]) -> None:
    arguments = parser("predict", _PREDICT, _PREDICT_EXAMPLES)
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
    from fedpriv.core.files import inert_cell, write_csv
    from fedpriv.core.progress import notify
    from fedpriv.store.run import MANIFEST, SavedRun

    exported = _model_in(given.run) if given.run.is_dir() else given.run
    if is_own_model(given.run):
        from fedpriv.runs.own_model import OwnModel

        own = OwnModel.read(given.run)
        result = own.predict(given.file, dialect, threshold, given.keep)
        caveats = {"own": own.about.warning}
    elif exported.is_file() and not (given.run.is_dir() and (given.run / MANIFEST).exists()):
        from fedpriv.models.export import ExportedModel
        from fedpriv.runs.export import predict_exported

        model = ExportedModel.open(exported)
        result = predict_exported(model, given.file, dialect, threshold, given.keep)
        caveats = model.caveats
    else:
        from fedpriv.runs.guarantees import marks
        from fedpriv.runs.predict import predict as predict_saved

        run = SavedRun.open(given.run)
        result = predict_saved(run, given.file, dialect, threshold, given.keep)
        caveats = marks(run)
    for caveat in caveats.values():
        notify(caveat)
    header, rows = list(result.columns), _rows_to_write(result, len(given.keep))
    if given.out:
        write_csv(given.out, header, rows, private=True)
        notify(f"Wrote {len(result):,} predictions to {given.out}.")
        return
    csv.writer(sys.stdout, lineterminator="\n").writerows(
        [inert_cell(printable(cell)) if isinstance(cell, str) else cell for cell in row]
        for row in chain([header], rows)
    )


def _rows_to_write(result: "pd.DataFrame", kept: int) -> Iterator[Sequence[object]]:
    """Yield the cells of each prediction, of which the first `kept` are copies of the input."""
    for start in range(0, len(result), _ROWS_AT_ONCE):
        columns = [each for _, each in result[start : start + _ROWS_AT_ONCE].items()]
        keys, (labels, *chances) = columns[:kept], columns[kept:]
        cells = [list(map(_as_written, each)) for each in keys]
        for each in (labels, *(chance.round(6) for chance in chances)):
            cells.append(each.astype(object).where(each.notna(), "").tolist())
        yield from zip(*cells, strict=True)


def _model_in(folder: Path) -> Path:
    """Return the ONNX file that a release has. Of a study's several, the user must name one."""
    own = folder / "model.onnx"
    if own.exists() or not (folder / "guarantee.yaml").exists():
        return own
    if len(models := sorted(folder.glob("models/*.onnx"))) == 1:
        return models[0]
    if not models:
        raise FedprivError(
            f"The release {folder} has no model.",
            "Use `fedpriv train`, and release the study again.",
        )
    from fedpriv.models.export import ExportedModel

    choices = [f"{each} for {ExportedModel.open(each).schema.target.column}" for each in models]
    raise FedprivError(f"{folder} has {len(models)} models.", f"Name one: {', or '.join(choices)}.")


def _as_written(cell: str) -> str | UserString:
    """Text that starts with a sign gets a quote, lest it be a formula. A number needs none."""
    return UserString(cell) if _SIGNED_NUMBER.fullmatch(cell) else cell


def explain(argv: list[str]) -> None:
    about = "Show which features drive a run's model, and how. It spends no budget."
    arguments = parser("explain", about, "  fedpriv explain runs/first")
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("--json", action="store_true", help="print every effect as JSON")
    given = arguments.parse_args(argv)
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    from fedpriv.runs.explain import explanation_of

    found = explanation_of(run)
    if given.json:
        return print(json.dumps(found.to_dict(), indent=2))
    from fedpriv.report import terminal
    from fedpriv.report.effects import section as effects
    from fedpriv.report.effects.regions import regions_table
    from fedpriv.report.toolkit import page, style
    from fedpriv.runs.guarantees import marks

    terminal.print_table(effects.importance_table(found))
    say(f"\n{effects.introduction(found)}")
    if found.regions:
        say("")
        terminal.print_table(by_region := regions_table(found, found.regions))
        by_region.write_csv(run.path)
    covered = "The run's ε covers all of this, so it may be published with the model."
    say(" ".join(marks(run).values()) or covered)
    say(f"\nTable: {effects.effects_table(found).write_csv(run.path)}")
    with style.styled():
        page.write_chart(run.path, effects.overview(found), ("png",))
    return say(f"Figure: {run.path / 'figures' / 'effects.png'}")


def export(argv: list[str]) -> None:
    arguments = parser("export", _EXPORT, "  fedpriv export runs/first model.onnx")
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("file", type=Path, metavar="FILE.onnx", help="a new file")
    given = arguments.parse_args(argv)
    refuse_own_model(given.run)
    from fedpriv.runs.export import export as write_model
    from fedpriv.runs.guarantees import marks
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    say(f"Wrote {write_model(run, given.file)}.")
    for caveat in marks(run).values():
        say(caveat)
    say("That does not make it fit to publish: `fedpriv release` checks the guarantee.")


def release(argv: list[str]) -> None:
    arguments = parser("release", _RELEASE, _RELEASE_EXAMPLES)
    arguments.add_argument("source", type=Path, metavar="STUDY", help="or a run's folder")
    arguments.add_argument("out", type=Path, metavar="OUT", help="a new folder")
    arguments.add_argument("--about", type=Path, metavar="FILE", help="in place of its about.yaml")
    given = arguments.parse_args(argv)
    refuse_own_model(given.source)
    require_new(given.out, "OUT")
    from fedpriv.study.folder import FILE, StudyFolder, kit_at

    if (given.source.expanduser() / FILE).exists() or kit_at(given.source):
        from fedpriv.report.study.folder import release_study

        study = StudyFolder.open(given.source)
        folder, (privacy, said) = study.path, release_study(study, given.out, given.about)
    else:
        folder, (privacy, said) = given.source, _release_run(given.source, given.out, given.about)
    from fedpriv.report.release.folder import PAGE
    from fedpriv.report.toolkit import numbers
    from fedpriv.runs.release import about

    epsilon, delta = numbers.epsilon(privacy.epsilon), privacy.delta
    say(f"Wrote {given.out}, with ε = {epsilon} at δ = {delta:g}.\nPage: {given.out / PAGE}")
    if said.lacking:
        say(
            f"The page is marked as a draft: it lacks {numbers.listing(said.lacking)}. Fill in "
            f"{given.about or folder / about.FILE}, and build the release again into a new folder."
        )


def _release_run(path: Path, out: Path, about_file: Path | None) -> "tuple[Privacy, About]":
    from fedpriv.store.run import SavedRun
    from fedpriv.store.study_ledger import StudyLedger

    if ledger := StudyLedger.above(path.expanduser()):
        raise FedprivError(
            f"{path} is one question of a study, and its own ε would hide what the others spent.",
            f"Release the study: `fedpriv release {shlex.quote(str(ledger.folder))} "
            f"{shlex.quote(str(out))}`.",
        )
    run = SavedRun.open(path)
    from fedpriv.report.release.folder import write_release
    from fedpriv.runs.release import about
    from fedpriv.runs.release.facts import facts_of

    said = about.find(about_file, run.path)
    write_release(out, facts := facts_of(run), said)
    if said.lacking and not about_file:
        about.write_template(run.path / about.FILE)
    return facts.privacy, said
