"""From settings to each region's encoded rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import RegionRows
from fedpriv.core.settings.dataset import DatasetSettings, Dialect
from fedpriv.datasets import bundled, limits
from fedpriv.datasets.class_values import ClassValue, texts_to_keep, values_to_keep
from fedpriv.datasets.drafting.draft import draft_groups, draft_schema
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.formats.text import read_clean
from fedpriv.datasets.records import Records, select_records, unused_columns
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.schema_file import given_schema
from fedpriv.datasets.split import ExactDraws, StableDraws, cap_people
from fedpriv.datasets.table import Table
from fedpriv.datasets.wording import counted, listed

_INFERRED = (
    "The schema is inferred from the rows, and ε does not cover its ranges and categories. "
    "`fedpriv inspect FILE --schema OUT` drafts one to edit and declare public."
)


@dataclass(frozen=True)
class FederatedData:
    schema: Schema
    regions: tuple[RegionRows, ...]  # sorted by name
    rows: int
    fingerprint: str  # of the table's content and the schema; the same for every seed
    notices: tuple[str, ...]  # for the data's owner alone: they count private rows
    class_values: tuple[ClassValue, ...] = ()  # the table's own, if the labels do not imply them


def load(settings: DatasetSettings, seed: int, *, stable: bool = False) -> FederatedData:
    """Return each region's encoded rows, with the shares cut exactly.

    If `stable`, each row draws for itself, so that under a schema one more row changes no other.
    """
    if settings.name != "table":
        return _load_bundled(settings, seed, stable)
    if not settings.path:
        raise FedprivError("dataset=table needs a file.", "Add dataset.path=FILE.")
    return _load_table(settings.path, settings, seed, stable)


def load_frame(
    frame: pd.DataFrame,
    settings: DatasetSettings,
    seed: int,
    *,
    stable: bool = False,
    schema: Schema | None = None,
) -> FederatedData:
    """As `load`, with the frame in place of dataset.path. Its index is ignored."""
    return _load_table(frame, settings, seed, stable, schema)


def _load_bundled(settings: DatasetSettings, seed: int, stable: bool) -> FederatedData:
    if settings.path:
        raise FedprivError(
            f"dataset.path is set, but dataset={settings.name} is a bundled table.",
            "Add dataset=table.",
        )
    own = settings.schema_path or str(bundled.schema_path(settings.name))
    schema = given_schema(settings.replace(schema_path=own))
    assert schema is not None
    table = read_clean(bundled.table_path(settings.name))
    schema, told = _with_groups(schema, table, settings)
    # The data cards say what is clipped, so no run needs to.
    records = select_records(table, schema, quiet=not settings.schema_path)
    return _divide(replace(records, notices=(*told, *records.notices)), settings, seed, stable)


def _load_table(
    source: pd.DataFrame | str,
    settings: DatasetSettings,
    seed: int,
    stable: bool,
    given: Schema | None = None,
) -> FederatedData:
    schema = given = given_schema(settings, given)
    table = read_table(source, settings, schema=schema, strict=stable and schema is not None)
    notices = [*table.notices]
    if schema is None:
        draft = draft_schema(table, settings)
        schema = draft.schema
        notices += draft.notices
    schema, told = _with_groups(schema, table, settings)
    notices += told
    if given and (unused := unused_columns(table, schema)):
        notices.append(f"Not in the schema, and so not used: {listed(unused, 10)}.")
    records = select_records(table, schema)
    notices += [*records.notices, *records.warnings()]
    if not records.names:
        notices.append(f"There is no dataset.region, so {settings.regions} regions are simulated.")
    data = _divide(replace(records, notices=tuple(notices)), settings, seed, stable)
    if isinstance(source, pd.DataFrame):
        return replace(data, class_values=values_to_keep(schema.target, source, table))
    return replace(data, class_values=texts_to_keep(schema.target, table))


def _with_groups(
    schema: Schema, table: Table, settings: DatasetSettings
) -> tuple[Schema, list[str]]:
    """Add the groups that the schema does not describe. They are read off the rows."""
    known = {fold(group.name) for group in schema.groups}
    if not (
        more := [name for name in settings.groups if fold(table.column(name).name) not in known]
    ):
        return schema, []
    notice = (
        f"The schema does not describe {listed(more)}, so it now counts as inferred. "
        "To keep it public, list them under `groups`, as features are listed."
    )
    groups = [*schema.groups, *draft_groups(table, more)]
    return schema.replace(groups=groups, inferred=True), [notice] * (not schema.inferred)


def _divide(records: Records, settings: DatasetSettings, seed: int, stable: bool) -> FederatedData:
    schema, notices = records.encoding.schema, [*records.notices]
    _check_whole_table(records, settings)
    draws = StableDraws.of(records, seed) if stable else ExactDraws(records.person, seed)
    rows = np.arange(len(records.y))
    if rule := schema.person:
        rows = cap_people(records.person, records.region, rule.max_rows, draws.per_row(rows, "cap"))
        notices.append(
            f"Each {rule.column} keeps at most {counted(rule.max_rows)} (dataset.rows_per_person), "
            f"all in one region: {counted(len(records.y) - len(rows))} left out."
        )
    if settings.rows:
        rows = np.sort(draws.shuffled(rows)[: settings.rows])
    limits.ENCODED.check(len(rows) * records.encoding.width, "The table")
    names, region = records.names, records.region[rows]
    if not names:
        count = settings.regions
        limits.REGIONS.check(count, "dataset.regions")
        _, firsts, owner = np.unique(records.person[rows], return_index=True, return_inverse=True)
        region = draws.regions(rows[firsts], records.strata[rows[firsts]], count, settings.skew)[
            owner
        ]
        names = tuple(f"Region {i + 1:0{len(str(count))}}" for i in range(count))
    ends = np.cumsum(np.bincount(region, minlength=len(names)))[:-1]
    members = np.split(rows[np.argsort(region, kind="stable")], ends)
    regions, used, tested = {}, 0, settings.test_share > 0
    for name, own in zip(names, members, strict=True):
        if len(np.unique(records.person[own])) >= 1 + tested:
            parts = draws.split(own, name, settings.test_share, settings.shadow_share)
            if (
                len(parts[0]) and len(parts[1]) >= tested
            ):  # someone to train on, and someone to test
                regions[name] = RegionRows(name, *(records.rows(own[part]) for part in parts))
                used += len(own)
    if not regions:
        raise FedprivError(
            "No region has two people, one to train on and one to test.",
            "Check dataset.region, or raise dataset.rows.",
        )
    if tiny := [name for name in names if name not in regions]:
        notices.append(f"Regions too small to split are left out: {listed(tiny)}.")
    if schema.inferred:
        notices.append(_INFERRED)
    ordered = tuple(regions[name] for name in sorted(regions))
    return FederatedData(schema, ordered, used, records.fingerprint(), tuple(notices))


def _check_whole_table(records: Records, settings: DatasetSettings) -> None:
    schema = records.encoding.schema
    if len(np.unique(records.y)) < 2:
        same = f"class {schema.classes[records.y[0]]!r}" if schema.classes else "same amount"
        raise FedprivError(
            f"Every usable row has the {same}.",
            f"Check the target {schema.target.column}, its rule and the row filter.",
        )
    if empty := sorted(set(range(len(records.names))) - set(np.unique(records.region))):
        raise FedprivError(
            f"The region {listed(records.names[i] for i in empty)} has no usable row.",
            f"Give it rows with a value of {schema.target.column}, or take it out of the table "
            "and the schema.",
        )
    if settings.rows_per_person and not schema.person:
        raise FedprivError("dataset.rows_per_person needs a person.", "Add dataset.person=COLUMN.")
    if settings.weight_cap and not schema.weight:
        raise FedprivError("dataset.weight_cap needs weights.", "Add dataset.weight=COLUMN.")
    simulating = settings.skew or settings.regions != DatasetSettings().regions
    if simulating and records.names:
        raise FedprivError(
            "dataset.regions and dataset.skew simulate regions, and this table has real ones.",
            "Leave them out, or use a table without regions, such as dataset=adult.",
        )


def load_region(
    source: pd.DataFrame | Path | str,
    schema: Schema,
    name: str,
    seed: int,
    test_share: float,
    dialect: Dialect | None = None,
    notify: Callable[[str], object] = lambda notice: None,
) -> RegionRows:
    """Return one region's rows, read strictly from its own DataFrame or file.

    One more record is at most one more in training, or the table is refused. Each person is held
    out with probability `test_share`, so either part may be empty. If the table has the schema's
    region column, only the rows that say `name` are used. `notify` gets the guesses and counts,
    which must stay on this machine.
    """
    is_frame = isinstance(source, pd.DataFrame)
    path = "The DataFrame" if is_frame else str(source)
    try:
        table = read_table(source, dialect, schema=schema, strict=True)
        has_column = schema.region and table.find(schema.region.column)
        records = select_records(table, schema if has_column else schema.replace(region=None))
    except FedprivError as error:
        if is_frame or "dataset." not in error.fix:
            raise
        # Add to the refusal where a kit keeps settings. It joins once, so it cannot be given more.
        where = "If the kit has joined, write it as `KEY: VALUE` under `dialect` in local.yaml."
        raise FedprivError(error.cause, f"{error.fix} {where}") from error
    notices = [*table.notices, *records.notices]
    own = _own_rows(records, name, path, notices)
    draws = StableDraws.of(records, seed)
    most, priority = schema.rows_per_person, draws.per_row(own, "cap")
    rows = own[cap_people(records.person[own], records.region[own], most, priority)]
    if len(rows) < len(own):
        notices.append(f"Left out {counted(len(own) - len(rows))} beyond each person's cap.")
    limits.ENCODED.check(len(rows) * records.encoding.width, path)
    for notice in notices:
        notify(notice)
    parts = draws.split(rows, name, test_share)
    return RegionRows(name, *(records.rows(np.sort(rows[part])) for part in parts))


def _own_rows(records: Records, name: str, path: str, notices: list[str]) -> Ints:
    if not records.names:
        return np.arange(len(records.y))
    own = [i for i, found in enumerate(records.names) if fold(found) == fold(name)]
    rows = np.flatnonzero(np.isin(records.region, own))
    if not len(rows):
        present = listed(records.names[i] for i in np.unique(records.region))
        raise FedprivError(
            f"{path} has rows of {present}, and none of {name}.",
            f"Give this node its own region's file. If it is, write {name} in its region column, "
            "or remove that column.",
        )
    if len(rows) < len(records.y):
        notices.append(f"Left out {counted(len(records.y) - len(rows))} of other regions.")
    return rows
