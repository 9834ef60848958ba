"""Draft a schema from the rows themselves, which ε does not cover, or merge several drafts."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.scales import warped
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets import limits
from fedpriv.datasets.conform import numbers_in, survey_weights
from fedpriv.datasets.drafting.profile import (
    Profile,
    about_feature,
    about_identifier,
    about_spellings,
    is_identifier,
    is_whole,
    non_answers,
    profile,
)
from fedpriv.datasets.encoding import EPOCH, MISSING, OTHER
from fedpriv.datasets.records import determines
from fedpriv.datasets.schema import (
    Category,
    Date,
    Feature,
    Number,
    Person,
    RegionColumn,
    Schema,
    Target,
    Weight,
    fold,
)
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.column import Column, levels, natural
from fedpriv.datasets.values.dates import is_open_ended
from fedpriv.datasets.wording import listed

Entry = dict[str, Any]  # a feature, as a schema file has it

MOST_CATEGORIES = 100
_MOST_NUMBERED_CLASSES = 30
# A model of logarithms predicts far too little on average, if many of the values are 0.
_MOST_ZEROS_FOR_A_LOG_TARGET = 0.1
_YES = ("yes", "y", "true", "ja", "oui", "si", "sí", "sim", "wahr", "vrai")


@dataclass(frozen=True)
class Draft:
    schema: Schema
    reasons: dict[str, str]  # why each dropped column is
    notices: tuple[str, ...]


def draft_schema(table: Table, settings: DatasetSettings, *, to_edit: bool = False) -> Draft:
    """Return a schema read off the rows.

    A draft `to_edit` cuts a continuous target at its median, unless `task` asks for regression.
    """
    if not settings.target:
        raise FedprivError(
            "dataset.target is not set.",
            f"Name the column to predict, out of {listed((c.name for c in table.columns), 30)}.",
        )
    answers = table.column(settings.target)
    table = table.take(np.flatnonzero(~answers.unanswered[answers.index]))
    target = _target(table.column(settings.target), settings.task, to_edit)
    region = table.column(settings.region) if settings.region else None
    person = table.column(settings.person) if settings.person else None
    weight = table.column(settings.weight) if settings.weight else None
    roles = {target.column, *(column.name for column in (region, person, weight) if column)}
    reasons = {table.column(name).name: "named in dataset.drop" for name in settings.drop}
    home = region or table.files
    regions = levels(home, home.missing).of_cell[home.index] if home else None
    features = []
    notices = [*about_spellings(answers), *(about_spellings(region) if region else ())]
    for column in table.columns:
        if column.name in roles or column.name in reasons:
            continue
        found = profile(column)
        if reason := _reason_to_drop(found, regions):
            reasons[column.name] = reason
            notices.append(f"{column.name} is dropped: {reason}.")
            if not person:
                notices += about_identifier(found)
        else:
            # Whether a value was ever missing is a fact about the rows, which an edit may forget.
            features.append(_feature(found, missing=to_edit or bool(found.missing.any())))
            notices += about_feature(found)
    if not features:
        dropped = "; ".join(f"{name}: {reason}" for name, reason in list(reasons.items())[:10])
        raise FedprivError(
            f"No column is left to predict {target.column} from. {dropped}".strip(),
            "Add columns that describe each row, or list the features in a schema.",
        )
    schema = Schema(
        target=target,
        region=RegionColumn(column=region.name) if region else None,
        person=_person(person, settings.rows_per_person) if person else None,
        features=tuple(features),
        dropped=tuple(name for name in reasons if name not in roles),
        weight=_weight(weight, settings.weight_cap) if weight else None,
        groups=draft_groups(table, settings.groups),
    )
    return Draft(schema, reasons, tuple(notices))


def draft_groups(table: Table, names: Sequence[str]) -> tuple[Feature, ...]:
    profiles = [profile(table.column(name)) for name in names]
    for found in profiles:
        if found.kind == "text" or found.missing.all() or is_identifier(found):
            raise FedprivError(
                f"{found.column.name} is empty, or has another value in most rows.",
                "Name a column of categories or numbers in dataset.groups.",
            )
    return tuple(_feature(found, missing=bool(found.missing.any())) for found in profiles)


def _weight(column: Column, cap: float | None) -> Weight:
    """Return the rule for weights. A cap that is not set leaves 99 in 100 as they are."""
    if cap is None:
        rows = survey_weights(column, [])[column.index]
        positive = rows[rows > 0]
        cap = float(f"{np.quantile(positive, 0.99, method='higher'):.3g}") if len(positive) else 1.0
    return Weight(column=column.name, max=cap)


def _reason_to_drop(found: Profile, regions: Ints | None) -> str | None:
    if found.missing.all():
        return "it is empty"
    if is_identifier(found):
        return "it looks like an identifier"
    if found.kind == "text":
        return "it looks like free text"
    values = found.values
    if found.kind == "category":
        values = np.where(found.missing, np.nan, levels(found.column, found.missing).of_cell)
    # Where most cells are blank, the one value is a tick, which does tell rows apart.
    if np.nanmin(values) == np.nanmax(values) and found.missing_rows < len(found.column.index) / 20:
        return "it is constant"
    if regions is not None:
        rows = values[found.column.index]
        known = ~np.isnan(rows) & (regions >= 0)
        rows, regions = rows[known], regions[known]
        if known.any() and (determines(rows, regions) or determines(regions, rows)):
            return "it restates the region"
    return None


def _feature(found: Profile, *, missing: bool) -> Feature:
    column = found.column
    common = {"name": column.name, "missing": missing, "missing_codes": found.missing_codes}
    if found.kind == "category":
        answers = levels(column, found.missing)
        kept = np.sort(np.argsort(-answers.counts, kind="stable")[:MOST_CATEGORIES])
        labels = [answers.labels[i] for i in kept if answers.labels[i] not in (MISSING, OTHER)]
        return Category.from_dict({**common, "categories": labels or answers.labels})
    rows = found.values[column.index]
    rows = rows[~np.isnan(rows)]
    if found.kind == "date":
        return Date.from_dict(common | _date_range(rows))
    number = Number.from_dict(common | _number_range(rows))
    # Under a range without negatives, a trailing minus would be read as a bottom code.
    if number.min >= 0 and (found.values[column.marks.trailing_minus] < 0).any():
        return number.replace(min=-1.0)
    return number


def _date_range(rows: Doubles) -> dict[str, datetime.date]:
    """Return a range of whole years, a little wider if there are placeholders like 9999-12-31."""
    stand_ins = is_open_ended(rows)
    low, high = _bulk(rows if stand_ins.all() else rows[~stand_ins])
    room = max((high - low) / 5, 366)
    before, after = (rows[stand_ins] < low).any(), (rows[stand_ins] > high).any()
    return whole_years(low - room * before, high + room * after)


def whole_years(low: float, high: float) -> dict[str, datetime.date]:
    """Return the range of a date that spans these days since 1970."""
    earliest, latest = ((day - EPOCH).days for day in (datetime.date.min, datetime.date.max))
    first, last = (EPOCH + datetime.timedelta(d) for d in (max(low, earliest), min(high, latest)))
    return {"min": first.replace(month=1, day=1), "max": last.replace(month=12, day=31)}


def _number_range(rows: Doubles, *, allow_log: bool = True) -> dict[str, object]:
    rows = np.clip(rows, -1e300, 1e300)  # so that the range itself is finite
    low, high = _bulk(rows)
    # A log scale where it spreads the rows much better; it needs amounts well above 1.
    logs = warped(rows)
    log = allow_log and low < high and _spread(logs) > 1.6 * _spread(rows)
    if math.isclose(low, high, rel_tol=1e-12):
        low, high = min(low, 0), max(high, 0) or float(low == 0)
    whole = is_whole(rows)
    step = max(10.0 ** math.floor(math.log10(high - low) - 1), float(whole))
    # On a log scale a coarse step would drag a low end of 9,000 down to 0.
    low_step = max(10.0 ** math.floor(math.log10(low)), float(whole)) if log and low > 0 else step
    return {
        "min": float(f"{math.floor(low / low_step) * low_step:.15g}"),
        "max": float(f"{math.ceil(high / step) * step:.15g}"),
        "scale": "log" if log else "linear",
        "whole": whole,
    }


def _bulk(rows: Doubles) -> tuple[float, float]:
    """Return the smallest and largest value, leaving out a few far outliers."""
    low, high = np.quantile(rows, 0.005, method="higher"), np.quantile(rows, 0.995, method="lower")
    radius = 3 * (high - low) if high > low else np.inf
    near = rows[(rows >= low - radius) & (rows <= high + radius)]
    return float(near.min()), float(near.max())


def _spread(rows: Doubles) -> float:
    low, high = _bulk(rows)
    return float(np.std((np.clip(rows, low, high) - low) / (high - low))) if high > low else 0.0


def _target(column: Column, task: str | None, to_edit: bool) -> Target:
    if not len(column.index):
        raise FedprivError(f"The target {column.name} is empty.", "Choose another dataset.target.")
    found = profile(column)
    numbers = found.values[~found.missing]
    many = len(np.unique(numbers)) > (_MOST_NUMBERED_CLASSES if is_whole(numbers) else 10)
    if task == "regression" or (found.kind == "number" and many and not (task or to_edit)):
        return _continuous_target(found)
    if found.kind == "number" and many:
        if not to_edit:
            raise FedprivError(
                f"The target {column.name} holds amounts, and dataset.task asks for classes.",
                "Draft a schema with `fedpriv inspect FILE dataset.target=COLUMN --schema OUT`, "
                "set its `threshold`, and give it as dataset.schema.",
            )
        median = float(f"{np.nanmedian(found.values[column.index]):.3g}")
        rule = {"threshold": f"{median:.15g}", "missing_codes": found.missing_codes}
        return Target.from_dict({"column": column.name, **rule})
    codes = (*found.missing_codes, *non_answers(column))
    classes = levels(found.column, found.missing | (column.match(codes) >= 0)).labels
    limits.CLASSES.check(len(classes), f"The target {column.name}")
    if len(classes) > max(10, len(column.index) / 3):
        raise FedprivError(
            f"The target {column.name} has another value in most rows, so it has no classes.",
            "Choose another dataset.target.",
        )
    if len(classes) < 2:
        raise FedprivError(
            f"The target {column.name} has one class only ({listed(classes)}).",
            "Choose a dataset.target that differs between rows.",
        )
    return Target(column=column.name, classes=positive_last(classes), missing_codes=codes)


def positive_last(classes: Sequence[str]) -> tuple[str, ...]:
    return tuple(classes[::-1] if len(classes) == 2 and fold(classes[0]) in _YES else classes)


def _continuous_target(found: Profile) -> Target:
    column = found.column
    values = found.values if found.kind == "number" else numbers_in(column, found.missing_codes, [])
    rows = values[column.index]
    if len(np.unique(rows := rows[~np.isnan(rows)])) < 2:
        raise FedprivError(
            f"The target {column.name} is the same in every row, so there is nothing to predict.",
            "Choose a dataset.target that differs between rows.",
        )
    bounds = _number_range(rows, allow_log=bool(np.mean(rows == 0) <= _MOST_ZEROS_FOR_A_LOG_TARGET))
    del bounds["whole"]
    return Target.from_dict({"column": column.name, "missing_codes": found.missing_codes, **bounds})


def _person(column: Column, cap: int | None) -> Person:
    """Return the rule for people. A cap that is not set leaves nine in ten all their rows."""
    counts = column.counts[~column.missing]
    usual = int(np.quantile(counts, 0.9, method="higher")) if len(counts) else 1
    return Person(column=column.name, max_rows=cap or usual)


def merged(schemas: Sequence[Schema]) -> Draft:
    """Return the schema that lists all their categories, and spans all their ranges.

    Each is a region's own. A person is in one region, so their costs do not add up.
    """
    first = schemas[0]
    for key in ("region", "person", "weight", "keep_rows", "impossible"):
        _require_alike([getattr(each, key) for each in schemas], f"`{key}`")
    _require_alike([bool(each.optional_target) for each in schemas], "whether there is a target")
    targets = [each.target for each in schemas if each.optional_target]
    rules = [(fold(t.column), t.threshold, t.groups, bool(t.classes)) for t in targets]
    _require_alike(rules, "the target")
    target = _joined([each.model_dump() for each in targets]) if targets else None
    features = _merged_features([feature for each in schemas for feature in each.features])
    used = {fold(entry["name"]) for entry in features}
    dropped = {
        n: "no draft describes it" for s in schemas for n in s.dropped if fold(n) not in used
    }
    cost = None
    if costs := [each.cost for each in schemas if each.cost]:
        cost = costs[0].replace(
            epsilon=max(each.epsilon for each in costs),
            delta=max(each.delta for each in costs),
            draft=digest(sorted(each.draft for each in costs))[:16],
            mu=max(each.mu or 0 for each in costs) if all(each.mu for each in costs) else None,
        )
    schema = first.with_cost(cost).replace(
        inferred=any(each.inferred for each in schemas),
        optional_target=target,
        features=features,
        groups=_merged_features([group for each in schemas for group in each.groups]),
        dropped=tuple(dropped),
    )
    return Draft(schema, dropped, ())


def _require_alike(values: Sequence[object], what: str) -> None:
    if any(value != values[0] for value in values):
        raise FedprivError(f"The drafts disagree about {what}.", "Edit them so that they agree.")


def _merged_features(features: Sequence[Feature]) -> list[Entry]:
    by_name: dict[str, list[Feature]] = {}
    for feature in features:
        by_name.setdefault(fold(feature.name), []).append(feature)
    for alike in by_name.values():
        _require_alike([each.kind for each in alike], f"the kind of {alike[0].name}")
    return [_joined([each.model_dump() for each in alike]) for alike in by_name.values()]


def _joined(entries: Sequence[Entry]) -> Entry:
    found = dict(entries[0])
    for key, pick in (("min", min), ("max", max), ("whole", all), ("missing", any), ("other", any)):
        if key in found:
            found[key] = pick(each[key] for each in entries)
    if "min" in found and found.get("kind") != "date":
        logs = sum(each.get("scale") == "log" for each in entries)
        found["scale"] = "log" if 2 * logs > len(entries) else "linear"
    for key in found.keys() & {"categories", "classes", "missing_codes"}:
        labels = {fold(label): label for each in entries[::-1] for label in each[key]}
        if len(labels) > len(found[key]):
            found[key] = sorted(labels.values(), key=natural)
            found[key] = positive_last(found[key]) if key == "classes" else found[key]
    return found
