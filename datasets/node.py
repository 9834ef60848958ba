"""One deployed node's own file, under the schema that all regions share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedpriv.core.arrays import Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import RegionRows
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets import limits
from fedpriv.datasets.reading.files import read_table
from fedpriv.datasets.records import Records, select_records
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.split import cap_people
from fedpriv.datasets.stable import StableDraws
from fedpriv.datasets.wording import counted, listed


def load_region(
    path: Path | str,
    schema: Schema,
    name: str,
    seed: int,
    test_share: float,
    dialect: Dialect | None = None,
    notify: Callable[[str], object] = lambda notice: None,
) -> RegionRows:
    """One more record in the file is at most one more in training, or the file is refused.

    Each person is held out with probability `test_share`, so either part may be empty. If the file
    has the schema's region column, only the rows that say `name` are used. `notify` gets the
    guesses and counts, which must stay on this machine.
    """
    with _naming_the_kit_file():
        table = read_table(path, dialect, schema=schema, strict=True)
        has_column = schema.region and table.find(schema.region.column)
        records = select_records(table, schema if has_column else schema.replace(region=None))
    notices = [*table.notices, *records.notices]
    own = _own_rows(records, name, path, notices)
    draws = StableDraws.of(records, seed)
    priority = draws.per_row(own, "cap")
    rows = own[
        cap_people(records.person[own], records.region[own], schema.rows_per_person, priority)
    ]
    if len(rows) < len(own):
        notices.append(f"Left out {counted(len(own) - len(rows))} beyond each person's cap.")
    limits.ENCODED.check(len(rows) * records.encoding.width, path)
    for notice in notices:
        notify(notice)
    parts = draws.split(rows, name, test_share)
    return RegionRows(name, *(records.rows(np.sort(rows[part])) for part in parts))


@contextmanager
def _naming_the_kit_file() -> Iterator[None]:
    """A kit joins once, so a setting that it turns out to need has to go elsewhere."""
    try:
        yield
    except FedprivError as error:
        if "dataset." not in error.fix:
            raise
        where = "If the kit has joined, write it as `KEY: VALUE` under `dialect` in local.yaml."
        raise FedprivError(error.cause, f"{error.fix} {where}") from error


def _own_rows(records: Records, name: str, path: Path | str, notices: list[str]) -> Ints:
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
