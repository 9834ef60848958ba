"""A record's region as one more input of a model, after those that the schema gives.

It is a category: one input for each of the model's regions, and a last one for any other. A record
with that last one gets the national model. In training, a record is of the region that holds it.
"""

from dataclasses import replace

import numpy as np

from fedpriv.core.arrays import Ints
from fedpriv.core.recipe import RegionInput
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.datasets.conform import group_of
from fedpriv.datasets.schema import Category, Labels, RegionColumn, Schema, fold
from fedpriv.datasets.table import Table
from fedpriv.datasets.wording import counted, listed


def column_name(schema: Schema) -> str:
    """Return the column from which new rows' regions are read: the schema's, or else "region"."""
    if schema.region:
        return schema.region.column
    taken = [*schema.role_columns, *(each.name for each in schema.features), *schema.dropped]
    name = "region"
    while fold(name) in map(fold, taken):
        name += "_"
    return name


def with_region_feature(schema: Schema, regions: RegionInput | None) -> Schema:
    """Return the schema whose `Encoding` has all of a model's inputs. It is not for storing."""
    if regions is None:
        return schema
    region = Category(name=regions.column, categories=regions.names, missing=False)
    return schema.model_copy(update={"features": (*schema.features, region), "region": None})


def with_region_column(schema: Schema, regions: RegionInput | None) -> Schema:
    """Return the schema under which a file's reader keeps the column of regions."""
    if regions is None or schema.region:
        return schema
    return schema.replace(region=RegionColumn(column=regions.column))


def with_region_inputs(own: RegionRows, regions: RegionInput | None) -> RegionRows:
    """Return a region's rows with the inputs that say whose they are."""
    if regions is None:
        return own
    inputs = np.zeros(len(regions.names) + 1, np.float32)
    inputs[regions.names.index(own.name) if own.name in regions.names else -1] = 1

    def widened(rows: Rows) -> Rows:
        return replace(rows, x=np.hstack([rows.x, np.tile(inputs, (len(rows), 1))]))

    return replace(
        own, train=widened(own.train), test=widened(own.test), shadow=widened(own.shadow)
    )


def spellings(schema: Schema, regions: RegionInput) -> list[Labels]:
    """Return the values that mean each region: those that the schema gathers, and its name."""
    groups = (schema.region.groups if schema.region else None) or {}
    gathered = {value for values in groups.values() for value in values}
    return [
        (*groups.get(name, ()), *([] if name in gathered else [name])) for name in regions.names
    ]


def read_regions(table: Table, schema: Schema, regions: RegionInput) -> tuple[Ints, list[str]]:
    """Return each row's position among the model's regions, and a notice of those with none."""
    national = len(regions.names)
    if (column := table.find(regions.column)) is None:
        notice = f"There is no column {regions.column}, so every row gets the national model."
        return np.full(len(table), national), [notice]
    codes = schema.region.missing_codes if schema.region else ()
    of_cell = group_of(column, spellings(schema, regions), codes)
    notices = []
    if (unknown := (of_cell < 0) & (column.counts > 0) & ~column.missing_or(codes)).any():
        notices.append(
            f"{column.name}: the national model answers for {counted(column.counts[unknown].sum())}"
            f" of regions that it does not know ({listed(column.texts(unknown), 3)})."
        )
    return np.where(of_cell < 0, national, of_cell)[column.index], notices
