"""Whose rows a table holds. ε protects one record, unless a column says whose it is."""

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.drafting.profile import ROW_NAMES, has_identifier_name
from fedpriv.datasets.records import unused_columns
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.table import FRAME, Table
from fedpriv.datasets.wording import counted

_IN_PYTHON = ' In Python, such keys go into `settings`, as in {"dataset.person": "id"}.'


def undecided_identifiers(table: Table, told: Schema | DatasetSettings) -> list[str]:
    """Return the columns that are named like identifiers, and of which the user has said nothing.

    It goes by the name alone: whether values repeat is a fact about the rows.
    """
    if told.person:
        return []
    if isinstance(told, Schema):
        names = unused_columns(table, told)
    else:
        named = (told.target, told.region, told.weight, *told.groups, *told.drop)
        decided = {fold(name) for name in named if name}
        names = [column.name for column in table.columns if fold(column.name) not in decided]
    return [n for n in names if has_identifier_name(table.column(n)) and n not in ROW_NAMES]


def require_unit(table: Table, told: Schema | DatasetSettings) -> None:
    if not (undecided := undecided_identifiers(table, told)):
        return
    name, others = undecided[0], ",".join(undecided)
    protect = f"add dataset.person={name} dataset.rows_per_person=N"
    leave_out = f"add 'dataset.drop=[{others}]'"
    if isinstance(told, Schema):
        protect = f"write `person: {{column: {name}, max_rows: N}}` in the schema"
        leave_out = f"write `dropped: [{others}]`"
    raise FedprivError(
        f"{name} is named like an identifier, so fedpriv must know whose rows these are.",
        f"If {name} tells people apart, {protect}, where N is the most rows that one of them has. "
        f"ε then protects people. If it does not, {leave_out}. ε then protects single records."
        + (_IN_PYTHON if table.form == FRAME else ""),
    )


def repeated_identifiers(table: Table, schema: Schema) -> list[str]:
    """Return a warning for each dropped identifier whose values repeat, for the owner alone."""
    dropped = set(map(fold, schema.dropped))
    repeats = (
        (column.name, int((column.counts[~column.missing] - 1).clip(0).sum()))
        for column in table.columns
        if has_identifier_name(column) and fold(column.name) in dropped
    )
    return [
        f"Warning: {name} repeats in {counted(rows)}. ε protects one record. If {name} tells "
        "people apart, name it in dataset.person, or a schema's `person`, to protect each person."
        for name, rows in repeats
        if rows
    ]
