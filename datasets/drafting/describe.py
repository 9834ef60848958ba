"""What `fedpriv inspect` says about a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.datasets import conform, limits
from fedpriv.datasets.drafting.profile import (
    Profile,
    about_feature,
    about_identifier,
    is_identifier,
    profile,
)
from fedpriv.datasets.records import copies_notice, select_records, unused_columns
from fedpriv.datasets.schema import Category, Date, Feature, Number, Schema, Target
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.column import Column, levels
from fedpriv.datasets.wording import each_once

FORMAT = 1

_TARGET_NAME = re.compile(r"(?i)^(y|class|label|result|response)$|target|outcome")
_REGION_NAMES = tuple(
    re.compile(rf"(?i)(^|[\W_])({names})($|[\W_\d])")
    for names in (
        "region|región|région|regione|regio|região|ccaa|bundesland|nuts",
        "provinc(e|ia|ie)|state|canton|country|district|county|departe?ment|département",
        "site|cent(er|re)|hospital|branch|office|area|zone|city|municipality",
    )
)
_LIKELY_CLASSES = 10


@dataclass(frozen=True)
class Description:
    rows: int
    form: str
    columns: tuple[Json, ...]
    target: str | None  # the likely one
    region: str | None
    identifiers: tuple[str, ...]
    notices: tuple[str, ...]

    def to_json(self) -> Json:
        likely = {"target": self.target, "region": self.region, "identifiers": [*self.identifiers]}
        table = {"rows": self.rows, "columns": [*self.columns], "read_as": self.form}
        return {"format": FORMAT, **table, "likely": likely, "notices": [*self.notices]}


def describe(table: Table, skip: Sequence[str] = ()) -> Description:
    """Describe the columns. Those in `skip` are left out, so that their ambiguity stops nothing."""
    skipped = {table.column(name).name for name in skip}
    profiles = [profile(column) for column in table.columns if column.name not in skipped]
    identifiers = tuple(found.column.name for found in profiles if is_identifier(found))
    candidates = [p for p in profiles if p.column.name not in identifiers and p.kind != "text"]
    region = None if table.files else _likely_region(candidates)
    target = _likely_target([p for p in candidates if p.column.name != region], len(table))
    groups = [table.column(name).index.astype(np.int64) for name in (target, region) if name]
    copies = copies_notice([column.index for column in table.columns], groups)
    notices = (*table.notices, *each_once(_notices(profiles)), *copies)
    columns = tuple(map(_column, profiles))
    return Description(len(table), table.form, columns, target, region, identifiers, notices)


def describe_under(table: Table, schema: Schema) -> Description:
    records = select_records(table, schema)
    unused = unused_columns(table, schema)
    status = "still marked as inferred" if schema.inferred else "declared public"
    verdict = f"The schema is {status}, and {len(records.y):,} rows are usable under it."
    warnings = records.warnings() if schema.optional_target else ()
    declared = {}
    for part in (*_roles(schema), *schema.groups, *schema.features):
        column = table.column(part.name)
        try:
            declared[column.name] = _column_under(column, part)
        except FedprivError:  # about rows that are not used, or `select_records` had raised it
            declared[column.name] = _column_under(column.take(records.source), part)
    skipped = {table.column(name).name for name in (*unused, *filter(table.find, schema.dropped))}
    shown = [c for c in table.columns if c.name in declared or c.name not in skipped]
    others = {c.name: profile(c) for c in shown if c.name not in declared}
    return Description(
        rows=len(table),
        form=table.form,
        columns=tuple(declared.get(c.name) or _column(others[c.name]) for c in shown),
        target=schema.target.column if schema.optional_target else None,
        region=schema.region.column if schema.region else None,
        identifiers=tuple(name for name, found in others.items() if is_identifier(found)),
        notices=(*table.notices, *records.notices, *warnings, verdict),
    )


def _roles(schema: Schema) -> list[Feature]:
    """The target, the region and the weight, each described as if it were a feature."""
    roles = [_as_feature(schema.target)] if schema.optional_target else []
    if region := schema.region:
        common: dict[str, Any] = {"name": region.column, "missing_codes": region.missing_codes}
        roles.append(Category.model_construct(**common, categories=()))
    if weight := schema.weight:
        roles.append(Number.model_construct(name=weight.column, min=-np.inf, max=np.inf))
    return roles


def _as_feature(target: Target) -> Feature:
    common: dict[str, Any] = {"name": target.column, "missing_codes": target.missing_codes}
    if target.continuous or target.threshold is not None:
        low, high = (target.min, target.max) if target.continuous else (-np.inf, np.inf)
        return Number.model_construct(**common, min=low, max=high)
    return Category.model_construct(**common, categories=() if target.groups else target.classes)


def _column_under(column: Column, feature: Feature) -> Json:
    """Describe a column as the kind that the schema gives it."""
    codes = feature.missing_codes
    if isinstance(feature, Category):
        listed = conform.position_in(column, feature.categories, codes)
        missing = (listed < 0) & column.missing_or(codes)
        present = [feature.categories[i] for i in np.unique(listed[listed >= 0])]
        unlisted = levels(column, missing | (listed >= 0)).labels
        found = Profile(column, "category", missing, np.full(len(missing), np.nan))
        return _column(found) | {"categories": [*present, *unlisted]}
    if isinstance(feature, Date):
        values = conform.days(column, codes, [], open_ended=True)
    else:
        values = conform.numbers_in(column, codes, [], feature.min, feature.max)
    return _column(Profile(column, feature.kind, np.isnan(values), values))


def _column(found: Profile) -> Json:
    ends: list[object] = [None, None]
    if found.kind in ("number", "date") and not found.missing.all():
        low, high = float(np.nanmin(found.values)), float(np.nanmax(found.values))
        ends = [int(end) if end.is_integer() and abs(end) < 2**53 else end for end in (low, high)]
        if found.kind == "date":
            ends = [str(np.datetime64(int(end), "D")) for end in (low, high)]
    listing = found.kind == "category"
    return {
        "name": found.column.name,
        "kind": found.kind,
        "missing": found.missing_rows,
        "min": ends[0],
        "max": ends[1],
        "categories": levels(found.column, found.missing).labels if listing else [],
    }


def _notices(profiles: Sequence[Profile]) -> list[str]:
    notices: list[str] = []
    spelled = {}
    for found in profiles:
        column = found.column
        if found.kind == "category":
            spelled[column.name] = column.texts(column.spelled_missing & found.missing)
        elif found.kind == "date":
            conform.days(column, found.missing_codes, notices)
        elif found.kind == "number":
            lowest = np.nanmin(found.values, initial=np.inf)
            conform.numbers_in(column, found.missing_codes, notices, lowest)
        notices += about_identifier(found) if is_identifier(found) else about_feature(found)
    return [*notices, *conform.spelled_missing_notice(spelled)]


def _distinct(found: Profile) -> int:
    if found.kind == "category":
        return len(levels(found.column, found.missing).labels)
    return len(np.unique(found.values[~found.missing]))


def _likely_region(profiles: Sequence[Profile]) -> str | None:
    for pattern in _REGION_NAMES:
        for found in profiles:
            most = min(limits.REGIONS.most, len(found.column.index) / 2)
            if pattern.search(found.column.name) and 2 <= _distinct(found) <= most:
                return found.column.name
    return None


def _likely_target(profiles: Sequence[Profile], rows: int) -> str | None:
    """One that is named like a target; else the last column; else the last with two values."""
    full = [p for p in profiles if p.kind != "date" and p.missing_rows <= rows / 2]
    sizes = {found.column.name: _distinct(found) for found in full}
    most = min(_LIKELY_CLASSES, max(rows / 3, 2))
    fitting = [name for name, size in sizes.items() if 2 <= size <= most][::-1]
    ranked = [
        *filter(_TARGET_NAME.search, fitting),
        *(name for name in fitting if name == profiles[-1].column.name),
        *(name for name in fitting if sizes[name] == 2),
        *fitting,
    ]
    return next(iter(ranked), None)
