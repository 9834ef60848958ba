"""From settings to each region's encoded rows."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import RegionRows
from fedpriv.core.settings.dataset import DatasetSettings, Dialect
from fedpriv.datasets import bundled, limits
from fedpriv.datasets.columns import columns_of
from fedpriv.datasets.division import (
    FederatedData,
    StableDraws,
    divide,
    kept_rows,
    require_fitting,
    require_usable_weights,
)
from fedpriv.datasets.drafting.draft import draft_groups, draft_schema
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.formats.text import read_clean
from fedpriv.datasets.records import Records, select_records, unused_columns
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.schema_file import given_schema
from fedpriv.datasets.table import Table
from fedpriv.datasets.unit import repeated_identifiers, require_unit
from fedpriv.datasets.wording import COUNTED_AS_OTHER, counted, listed
from fedpriv.datasets.writing import values_to_keep, writing_of

_INFERRED = (
    "The schema is inferred from the rows, so no ε holds for this run. For a guarantee, leave "
    "dataset.schema out, or declare a schema public with `inferred: false`."
)


def load(settings: DatasetSettings, seed: int, *, stable: bool = False) -> FederatedData:
    """Return each region's encoded rows, for a table that is public or a run that states no ε.

    Without a schema, one is read off the rows. Fractions are cut exactly, unless each row is to
    draw for itself (`stable`).
    """
    if settings.name != "table":
        return _load_bundled(settings, seed, stable)
    if not settings.path:
        raise FedprivError("dataset=table needs a file.", "Add dataset.path=FILE.")
    return load_table(settings.path, settings, seed, stable=stable)


def load_table(
    source: pd.DataFrame | str,
    settings: DatasetSettings,
    seed: int,
    *,
    stable: bool = False,
    schema: Schema | None = None,
) -> FederatedData:
    """As `load`, with a file or a DataFrame in place of dataset.path. An index is ignored."""
    given = schema = given_schema(settings, schema)
    table = read_table(source, settings, schema=schema, strict=stable and schema is not None)
    notices: list[str] = []
    if schema is None:
        draft = draft_schema(table, settings)
        schema, notices = draft.schema, [*draft.notices]
    if more := undescribed_groups(table, schema, settings):
        schema = schema.replace(groups=[*schema.groups, *draft_groups(table, more)], inferred=True)
        notices.append(
            f"The schema does not describe {listed(more)}, so it now counts as inferred. "
            "To keep it public, list them under `groups`, as features are listed."
        )
    require_fitting(settings, schema, bool(schema.region or table.files))
    records = table_records(table, schema, settings, notices, declared=given is not None)
    data = divide(records, settings, seed, stable=stable)
    return replace(
        data,
        notices=(*data.notices, *[_INFERRED] * schema.inferred),
        class_values=values_to_keep(schema.target, table),
    )


def _load_bundled(settings: DatasetSettings, seed: int, stable: bool) -> FederatedData:
    if settings.path:
        raise FedprivError(
            f"dataset.path is set, but dataset={settings.name} is a bundled table.",
            "Add dataset=table.",
        )
    if settings.infers_schema:
        raise FedprivError(
            f"dataset={settings.name} comes with a public schema.", "Leave dataset.schema out."
        )
    own = settings.schema_path or str(bundled.schema_path(settings.name))
    schema = given_schema(settings.replace(schema_path=own))
    assert schema is not None
    table = read_clean(bundled.table_path(settings.name))
    if more := undescribed_groups(table, schema, settings):
        schema = schema.replace(groups=[*schema.groups, *draft_groups(table, more)])
    require_fitting(settings, schema, bool(schema.region))
    # The data cards say what is clipped, so no run needs to.
    records = select_records(table, schema, quiet=not settings.schema_path)
    return divide(records, settings, seed, stable=stable)


def undescribed_groups(table: Table, schema: Schema, settings: DatasetSettings) -> list[str]:
    """Return the columns in dataset.groups that the schema says nothing about."""
    known = {fold(group.name) for group in schema.groups}
    return [name for name in settings.groups if fold(table.column(name).name) not in known]


def table_records(
    table: Table, schema: Schema, settings: DatasetSettings, told: list[str], *, declared: bool
) -> Records:
    """Return the usable rows of a user's table, with all that its owner should hear of them."""
    notices = [*table.notices, *told]
    if declared and (unused := unused_columns(table, schema)):
        notices.append(f"Not in the schema, and so not used: {listed(unused, 10)}.")
    if not (schema.person or schema.inferred):
        notices += repeated_identifiers(table, schema)
    records = select_records(table, schema)
    own = records.notices
    if told and not (declared or schema.inferred):  # the private draft has said what it left out
        own = tuple(notice for notice in own if not notice.endswith(COUNTED_AS_OTHER))
    notices += own
    if schema.optional_target:
        notices += for_a_model(records, settings)
    writing = writing_of(table.take(records.source), schema, settings)
    return replace(records, notices=tuple(notices), writing=writing)


def for_a_model(records: Records, settings: DatasetSettings) -> list[str]:
    """Refuse records that no model could learn from, and return the warnings about the others."""
    require_usable_weights(records)
    simulated = f"There is no dataset.region, so {settings.regions} regions are simulated."
    return [*records.warnings(), *([] if records.names else [simulated])]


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

    One more record is at most one more in training. Each person is held
    out with probability `test_share`, so either part may be empty. If the table has the schema's
    region column, only the rows that say `name` are used. `notify` gets the guesses and counts,
    which must stay on this machine.
    """
    is_frame = isinstance(source, pd.DataFrame)
    path = "The DataFrame" if is_frame else str(source)
    try:
        table = read_table(source, dialect, schema=schema, strict=True)
        require_unit(table, schema)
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
    # The node's own name, and not the file's commonest spelling of it, which a row could change.
    names = [name if fold(each) == fold(name) else each for each in records.names]
    draws = StableDraws.of(records, seed, names)
    rows = kept_rows(records, draws, own)
    if len(rows) < len(own):
        notices.append(f"Left out {counted(len(own) - len(rows))} beyond each person's cap.")
    limits.ENCODED.check(len(rows) * records.encoding.width, path)
    for notice in notices:
        notify(notice)
    parts = draws.split(rows, name, test_share)
    train, test, shadow = (records.rows(np.sort(rows[part])) for part in parts)
    whole = columns_of(records, rows, (name,), np.zeros(len(rows), np.int64))
    return RegionRows(name, train, test, shadow, whole)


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
