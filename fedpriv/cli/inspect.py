"""`fedpriv inspect`."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedpriv.cli.arguments import parser
from fedpriv.core.errors import FedprivError, require_new
from fedpriv.datasets.wording import counted, listed

if TYPE_CHECKING:
    from fedpriv.core.files import Json
    from fedpriv.core.settings.dataset import DatasetSettings
    from fedpriv.datasets.drafting.describe import Description
    from fedpriv.datasets.schema import Schema
    from fedpriv.datasets.table import Table

_ABOUT = """Show how a file is read, and the commands to run next. The file is never changed.

FILE is CSV or other delimited text, Excel, SPSS, Stata, SAS or Parquet, or a folder with one
file for each region. The dataset.KEY=VALUE settings of `fedpriv run` override any guess."""
_EXAMPLES = """
  fedpriv inspect survey.sav
  fedpriv inspect payroll.csv dataset.decimal=comma --json
  fedpriv inspect survey.sav dataset.target=trust --schema survey.yaml   draft a schema
  fedpriv inspect survey.sav dataset.schema=survey.yaml                  check the file against it
  fedpriv inspect staff.csv --schema staff.yaml --epsilon 0.1            draft one without looking
  fedpriv inspect north.yaml south.yaml --schema all.yaml                merge regions' drafts
"""
_NEEDS_QUOTES = r"null$|[\"']"  # what `fedpriv run` would not take as plain text
# What a draft records must not be said twice: its owner may edit it.
_IN_A_DRAFT = ("person", "rows_per_person", "drop")
_STUDY = "Next, a study, which answers tables, regressions and models under one privacy budget"
_ONCE_PUBLIC = ". It needs a schema that is declared public"
_RUN = "Or one model, with the attacks that test it"


def main(argv: list[str]) -> None:
    arguments = parser("inspect", _ABOUT, _EXAMPLES)
    arguments.add_argument("file", metavar="FILE")
    arguments.add_argument("settings", nargs="*", metavar="dataset.KEY=VALUE")
    arguments.add_argument("--json", action="store_true", help="print JSON")
    arguments.add_argument("--schema", type=Path, metavar="OUT", help="draft a schema to edit")
    arguments.add_argument(
        "--epsilon", type=float, metavar="E", help="draft it under differential privacy"
    )
    arguments.add_argument(
        "--delta", type=float, default=1e-6, metavar="D", help="with --epsilon (default 1e-6)"
    )
    given = arguments.parse_intermixed_args(argv)
    merging = given.file.lower().endswith((".yaml", ".yml"))
    if (merging or given.epsilon is not None) and not given.schema:
        raise FedprivError("Merging drafts, or --epsilon, makes a schema.", "Add --schema OUT.")
    settings = dataset_settings([] if merging else given.settings)
    if given.schema:
        if settings.schema_file:
            raise FedprivError("--schema drafts a schema, and dataset.schema has one.", "Give one.")
        require_new(given.schema, "--schema")
    from fedpriv.cli import drafting

    if merging:
        return drafting.write_merged([given.file, *given.settings], given.schema)
    if given.epsilon is not None:
        drafting.write_private_draft(given.file, settings, given.schema, given.epsilon, given.delta)
        print(f"{_STUDY}:\n  {_study_command(given.file, given.settings, None, given.schema)}")
        if settings.target:
            command = _run_command(given.file, given.settings, {}, given.schema, settings)
            print(f"{_RUN}:\n  {command} mechanism.epsilon=1")
        return None
    from fedpriv.datasets.drafting.describe import describe, describe_under
    from fedpriv.datasets.formats.files import read_table

    schema = _declared_schema(settings)
    table = read_table(given.file, settings, schema=schema)
    found = describe_under(table, schema) if schema else describe(table, skip=settings.drop)
    chosen = {"target": settings.target or found.target, "region": settings.region or found.region}
    if given.schema:
        drafting.write_draft(table, settings.replace(**chosen), given.schema)
    if given.json:
        return print(json.dumps(found.to_json(), indent=2))
    words = given.settings
    if not (schema or given.schema):
        words = _with_unit(words, table, settings.replace(**chosen))
    is_inferred = schema.inferred if schema else bool(given.schema)
    study = _study_command(given.file, words, chosen["region"], given.schema)
    steps = {_STUDY + _ONCE_PUBLIC * is_inferred: study}
    if not schema or schema.optional_target:
        steps[_RUN] = _run_command(given.file, words, chosen, given.schema, settings)
    return _show(found, steps)


def _declared_schema(settings: DatasetSettings) -> Schema | None:
    """Return the schema that the settings name, which for a study needs no target."""
    from fedpriv.datasets.schema_file import given_schema, read_schema, with_roles

    if not settings.schema_file:
        return None
    schema = read_schema(settings.schema_file)
    return given_schema(settings) if schema.optional_target else with_roles(schema, settings)


def _with_unit(words: Sequence[str], table: Table, settings: DatasetSettings) -> list[str]:
    """Add what a run would ask for: an identifier whose values repeat is likely a person's."""
    from fedpriv.core.settings.overrides import literal
    from fedpriv.datasets.unit import undecided_identifiers

    columns = [table.column(name) for name in undecided_identifiers(table, settings)]
    if repeating := [each for each in columns if (each.counts[~each.missing] > 1).any()]:
        likeliest = max(repeating, key=lambda each: len(each.cells))
        return [*words, f"dataset.person={literal(likeliest.name)}"]
    if not columns:
        return list(words)
    drop = literal([*settings.drop, *(each.name for each in columns)])
    return [*(w for w in words if not w.startswith("dataset.drop=")), f"dataset.drop={drop}"]


def dataset_settings(words: Sequence[str]) -> DatasetSettings:
    """The settings of a command that only reads a table."""
    from fedpriv.core.settings.dataset import DatasetSettings

    for word in words:
        if not word.startswith("dataset.") or word.startswith("dataset.path="):
            raise FedprivError(
                f"{word} does not say how to read the file.",
                "Give one FILE, then settings such as dataset.decimal=comma.",
            )
    if not words:
        return DatasetSettings()
    from fedpriv.cli.config import changed
    from fedpriv.core.settings.run import Settings

    return changed(Settings(), words).dataset


def _study_command(
    file: str, words: Sequence[str], region: str | None, drafted: Path | None
) -> str:
    from fedpriv.datasets.division import OF_A_RUN

    said = [*OF_A_RUN, "region", *(("schema", *_IN_A_DRAFT) if drafted else ())]
    kept = [word for word in _without(words, said) if word != "dataset.schema=inferred"]
    options = {"schema": drafted} if drafted else {"region": region}
    ours = [f"--{key}={value}" for key, value in options.items() if value]
    return shlex.join(["fedpriv", "study", "my-study", file, "--epsilon", "3", *ours, *kept])


def _without(words: Sequence[str], keys: Sequence[str]) -> list[str]:
    return [word for word in words if word.partition("=")[0].removeprefix("dataset.") not in keys]


def _run_command(
    file: str,
    words: Sequence[str],
    chosen: dict[str, str | None],
    drafted: Path | None,
    settings: DatasetSettings,
) -> str:
    from fedpriv.core.settings.overrides import literal

    values: dict[str, str | None] = {"path": file}
    if drafted:
        values["schema"] = str(drafted)
    elif not settings.schema_file:
        values |= chosen | {"target": chosen["target"] or "COLUMN"}
    kept = _without(words, ["target", "region", *(_IN_A_DRAFT if drafted else ())])
    ours = [
        f"dataset.{key}={literal(value) if re.match(_NEEDS_QUOTES, value) else value}"
        for key, value in values.items()
        if value
    ]
    return shlex.join(["fedpriv", "run", "dataset=table", *ours, *kept])


def _show(found: Description, steps: Mapping[str, str]) -> None:
    from rich import box
    from rich.table import Table as Grid

    from fedpriv.core.console import STDOUT, isolated, say

    say(f"{counted(found.rows)} and {counted(len(found.columns), 'column')}: {found.form}.")
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    grid.add_column("column", overflow="fold")
    grid.add_column("kind", no_wrap=True)
    grid.add_column("missing", justify="right", no_wrap=True)
    grid.add_column("values", overflow="fold")
    for column in found.columns:
        cells = (column["name"], column["kind"], f"{column['missing']:,}", _values(column))
        grid.add_row(*map(isolated, cells))
    STDOUT.print(grid)
    for notice in found.notices:
        say(f"- {notice}")
    if found.notices:
        say("")
    say(f"Likely target:      {found.target or 'none found'}")
    say(f"Likely region:      {found.region or 'no column'}")
    say(f"Likely identifiers: {listed(found.identifiers, 10) or 'none'}")
    say("")
    for purpose, command in steps.items():
        say(f"{purpose}:\n  {command}")


def _values(column: Json) -> str:
    if column["min"] is None:
        return listed(column["categories"], 4)
    style = {"date": ""}.get(column["kind"], ".10g")
    return f"{column['min']:{style}} to {column['max']:{style}}"
