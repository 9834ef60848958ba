"""Draft a schema under differential privacy.

It shows the columns' names, and otherwise only noisy counts of what many rows have in common.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets import limits
from fedpriv.datasets.drafting.draft import Draft, positive_last
from fedpriv.datasets.drafting.private_column import (
    Codebook,
    Entry,
    classes_entry,
    continuous_entry,
    feature_entry,
    require_readable,
    weight_cap,
)
from fedpriv.datasets.drafting.profile import has_identifier_name
from fedpriv.datasets.drafting.selector import Selector
from fedpriv.datasets.schema import Category, Schema, Target, fold
from fedpriv.datasets.schema_file import given_schema
from fedpriv.datasets.table import Table
from fedpriv.datasets.unit import require_unit
from fedpriv.datasets.values.cells import folded
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.wording import counted, listed

_FOR_THE_SIZE, _FOR_THE_CAP = 0.02, 0.08  # of the budget
_TARGET_WEIGHT = 1.5  # in columns: without a target there is no run
_CAPS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128])
_TOO_RARE = "too few rows have any one value, for this ε"


def target_only(settings: DatasetSettings) -> Schema:
    """Return what a strict read needs to find the header."""
    if not settings.target:
        raise FedprivError(
            "dataset.target is not set.",
            "Name the column to predict, as in dataset.target=COLUMN. "
            "`fedpriv inspect FILE` lists the columns.",
        )
    target = Target.model_construct(column=settings.target)
    return Schema.model_construct(target=target, features=())


def draft_privately(
    table: Table, settings: DatasetSettings, selector: Selector, *, verbatim: bool = False
) -> Draft:
    """Return a schema for the table, without its cost.

    Args:
        table: A strict read.
        settings: The columns' roles.
        selector: The budget. None of it is spent if a public codebook describes every column.
        verbatim: Whether the target's values are classes exactly as they are spelled.
    """
    named = {key: getattr(settings, key) for key in ("target", "region", "person", "weight")}
    roles = {key: table.column(name).name for key, name in named.items() if name}
    groups = [table.column(name).name for name in settings.groups]
    dropped = [table.column(name).name for name in settings.drop]
    require_unit(table, settings)
    reasons = {
        c.name: "its name is an identifier's" for c in table.columns if has_identifier_name(c)
    }
    reasons |= dict.fromkeys(dropped, "named in dataset.drop")
    used = [c.name for c in table.columns if c.name not in (*reasons, *roles.values())]
    if not used:
        raise FedprivError(
            f"No column is left to predict {roles['target']} from.",
            "Add columns that describe each row, or list the features in a schema.",
        )
    names = list(dict.fromkeys([roles["target"], *used, *groups]))
    for name in names:
        require_readable(table.column(name))
    rules: dict[str, Entry] = {key: {"column": roles[key]} for key in roles.keys() - {"target"}}
    asked, cap = table, 1
    if "person" in roles:
        cap = settings.rows_per_person or _usual_rows(table.column(roles["person"]), selector)
        asked, rules["person"]["max_rows"] = capped(table, roles["person"], cap), cap
    found = _from_codebook(table, names, settings) if settings.codebook == "public" else {}
    unknown = [name for name in names if name not in found]
    weight = roles.get("weight") if not settings.weight_cap else None
    if unknown or weight:
        found |= _entries(asked, unknown, weight, settings, selector, cap, verbatim)
    if "weight" in roles:
        rules["weight"]["max"] = settings.weight_cap or found[roles["weight"]]["max"]
    reasons |= {name: _TOO_RARE for name in used if name not in found}
    if lacking := [name for name in groups if name not in found]:
        raise too_few(f"the group {lacking[0]}", settings)
    if not (features := [found[name] for name in used if name in found]):
        raise too_few("any feature", settings)
    schema = Schema.from_dict(
        {
            "inferred": False,
            "target": _target(found[roles["target"]]),
            "features": features,
            "groups": [found[name] for name in groups],
            "dropped": [name for name in reasons if name not in roles.values()],
            **rules,
        }
    )
    return Draft(schema, reasons, tuple(_notices(table, schema, reasons)))


def completed(
    table: Table, schema: Schema, groups: Sequence[str], weight: str | None, selector: Selector
) -> Schema:
    """Return a declared schema with these groups, and a cap for this weight, which it lacks."""
    for name in groups:
        require_readable(table.column(name))
    if schema.person:
        table = capped(table, schema.person.column, schema.person.max_rows)
    added, fraction = [], 1 / (len(groups) + bool(weight))
    for column in map(table.column, groups):
        if not (entry := feature_entry(column, selector, fraction)):
            raise FedprivError(
                f"Too few rows share a value to describe the group {column.name} at this ε.",
                "List it under `groups` in the schema, as features are listed.",
            )
        added.append(_named(entry, column))
    schema = schema.replace(groups=[*schema.groups, *added])
    if not weight:
        return schema
    cap = weight_cap(table.column(weight), selector, fraction)
    return given_schema(DatasetSettings(weight=weight, weight_cap=cap), schema) or schema


def too_few(what: str, settings: DatasetSettings) -> FedprivError:
    rule = "min: LOW, max: HIGH" if settings.task == "regression" else "classes: [A, B]"
    return FedprivError(
        f"The table has too few rows to describe {what} privately at this ε.",
        "Write a schema from your codebook, which costs nothing, and give it as dataset.schema "
        "(`schema` in Python):\n"
        "  format: 1\n"
        "  inferred: false\n"
        f"  target: {{column: {settings.target}, {rule}}}\n"
        "  features:\n"
        "    - {name: COLUMN, kind: number, min: LOW, max: HIGH}\n"
        "    - {name: COLUMN, kind: category, categories: [A, B, C]}\n"
        "To explore without any guarantee, give `inferred` as the schema.",
    )


def capped(table: Table, person: str, most: int) -> Table:
    """Return at most `most` rows of each person. Which ones depends on nobody else's rows."""
    column = table.column(person)
    rows = pd.DataFrame({"owner": np.asarray(folded(column.words), object)[column.index]})
    rows = rows[~column.missing[column.index]]
    # Not each person's first rows: in a file sorted by month, those would all be January's.
    rows["nth"] = rows.groupby("owner").cumcount()
    rank = pd.util.hash_pandas_object(rows, index=False).groupby(rows["owner"]).rank("first")
    return table.take(rows.index[rank <= most].to_numpy())


def _usual_rows(column: Column, selector: Selector) -> int:
    """Return a cap on a person's rows that leaves about nine people in ten all of theirs."""
    present = ~column.missing
    owners = np.asarray(folded(column.words), object)[present]
    rows = pd.Series(column.counts[present]).groupby(owners).sum().to_numpy()
    people = np.bincount(np.searchsorted(_CAPS[:-1], rows), minlength=len(_CAPS))
    (own,) = selector.split(_FOR_THE_CAP, rows=1)
    noisy = own.counts(people, 1.0)
    clear = np.where(noisy > 3 * own.stddev(), noisy, 0).cumsum()
    return int(_CAPS[np.searchsorted(clear, 0.9 * clear[-1])])


def _from_codebook(
    table: Table, names: Sequence[str], settings: DatasetSettings
) -> dict[str, Entry]:
    """Return the columns that their value labels describe. The first name is the target."""
    entries = ((column, Codebook.of(column).entry()) for column in map(table.column, names))
    found = {column.name: _named(entry, column) for column, entry in entries if entry}
    if settings.task and (settings.task == "regression") != ("min" in found.get(names[0], {})):
        found.pop(names[0], None)
    return found


def _entries(
    table: Table,
    names: Sequence[str],
    weight: str | None,
    settings: DatasetSettings,
    budget: Selector,
    cap: int,
    verbatim: bool,
) -> dict[str, Entry]:
    """Return what could be learned of each column, and of the weight if that is named."""
    target = table.column(settings.target or "")
    weights = {name: _TARGET_WEIGHT if name == target.name else 1.0 for name in names}
    weights |= {weight: 1.0} if weight else {}
    (for_size,) = budget.split(_FOR_THE_SIZE, rows=cap)
    rows = float(for_size.counts(np.array([len(table)]), 1.0)[0])
    # Stop early where the rest of the budget would be spent in vain.
    column_stddev = cap * budget.stddev(budget.left / sum(weights.values())) / budget.rows
    if rows + for_size.stddev() < 8 * column_stddev:
        raise too_few("its columns", settings)
    (selector,) = budget.split(budget.left, rows=cap)
    found = {}
    for name, own_weight in weights.items():
        column, fraction = table.column(name), own_weight / sum(weights.values())
        if name == weight:
            entry: Entry | None = {"kind": "number", "max": weight_cap(column, selector, fraction)}
        elif column is target and settings.task == "regression":
            entry = continuous_entry(column, selector, fraction)
        elif column is target and settings.task:
            entry = classes_entry(column, selector, fraction, verbatim=verbatim)
        else:
            entry = feature_entry(column, selector, fraction, as_target=column is target)
        if column is target and not (entry and _is_target(entry)):
            raise too_few(f"the target {name}", settings)
        if entry:
            found[name] = _named(entry, column, settings.codebook == "public")
    return found


def _named(entry: Entry, column: Column, public_codebook: bool = False) -> Entry:
    codes = [*entry.get("missing_codes", ()), *column.dialect.missing_codes]
    if public_codebook:
        book = Codebook.of(column)
        codes += [*book.non_answers, *(book.special if entry["kind"] == "number" else ())]
    return {**entry, "name": column.name, "missing_codes": list(dict.fromkeys(codes))}


def _is_target(entry: Entry) -> bool:
    return entry["kind"] == "number" or len(entry.get("categories", ())) >= 2


def _target(entry: Entry) -> dict[str, Any]:
    common = {"column": entry["name"], "missing_codes": entry["missing_codes"]}
    if entry["kind"] == "number":
        return common | {key: entry[key] for key in ("min", "max", "scale") if key in entry}
    limits.CLASSES.check(len(entry["categories"]), f"The target {entry['name']}")
    return common | {"classes": positive_last(entry["categories"])}


def _notices(table: Table, schema: Schema, reasons: dict[str, str]) -> list[str]:
    """Say what the draft could not keep. It counts private rows, and is for their owner alone."""
    notices = [f"{name} is dropped: {reasons[name]}." for name in schema.dropped]
    folded_away = []
    for feature in schema.features:
        if isinstance(feature, Category):
            column = table.column(feature.name)
            rare = (column.match(feature.categories) < 0) & ~column.missing_or(
                feature.missing_codes
            )
            if rows := int(column.counts[rare].sum()):
                values = counted(len(set(map(fold, column.texts(rare)))), "value")
                folded_away.append(f"{feature.name} ({values}, {counted(rows)})")
    if folded_away:
        notices.append(
            f'Too rare for the private draft, and so counted as "other": {", ".join(folded_away)}.'
        )
    if schema.classes:
        notices.append(f"The classes are {listed(schema.classes)}. Rows of any other are not used.")
    free = "A schema from your codebook keeps every value, and is free: it spends no ε."
    if any(column.labels and table.form in ("SPSS", "Stata") for column in table.columns):
        free += (
            " If the file's value labels come from a codebook, and were not made from the rows, "
            "dataset.codebook=public uses them."
        )
    return [*notices, free]
