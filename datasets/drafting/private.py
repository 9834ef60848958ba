"""Draft a schema under differential privacy. Each cell is read by itself.

Every column is asked what kind of values are common in it. Then a category is asked for its common
answers, and a number for two ranks near its ends. A codebook's labels are public, and free.
"""

import datetime
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.conform import amounts, days
from fedpriv.datasets.drafting.codebook import Codebook
from fedpriv.datasets.drafting.draft import MOST_CATEGORIES, Draft, positive_last
from fedpriv.datasets.drafting.profile import has_identifier_name
from fedpriv.datasets.encoding import EPOCH, MISSING, OTHER
from fedpriv.datasets.schema import Schema, Target, fold
from fedpriv.datasets.table import Table
from fedpriv.datasets.values.cells import matches
from fedpriv.datasets.values.column import CODE, Column, levels, natural
from fedpriv.datasets.wording import listed

Entry = dict[str, Any]  # a feature, as a schema file has it

_FOR_KINDS, _TARGET_WEIGHT = 0.3, 3
_BASE = 3.0  # numbers of one power of this count as alike
_WIDEST = 30.0  # how many times further out than its common numbers a column may end
_LARGEST_CLASS = 27
_TOO_RARE = "too few rows have any one value, for this ε"


class Selector(Protocol):
    def noise(self, share: float) -> float: ...
    def common(self, counts: Mapping[str, int], share: float) -> dict[str, int]: ...
    def best(self, scores: Ints, share: float) -> int: ...


def target_only(settings: DatasetSettings) -> Schema:
    """Return what a strict read needs to find the header. Nothing may be guessed from the rows."""
    for given, needed, example in (
        (True, "target", "COLUMN"),
        (settings.person, "rows_per_person", "N"),
        (settings.weight, "weight_cap", "X"),
    ):
        if given and not getattr(settings, needed):
            raise FedprivError(
                f"With --epsilon, dataset.{needed} is not guessed from the rows.",
                f"Add dataset.{needed}={example}.",
            )
    target = Target.model_construct(column=settings.target or "")
    return Schema.model_construct(target=target, features=())


def draft_privately(table: Table, settings: DatasetSettings, selector: Selector) -> Draft:
    """Return a schema that shows only the columns' names, the codebook and what `selector` says."""
    named = {key: getattr(settings, key) for key in ("target", "region", "person", "weight")}
    roles = {key: table.column(name).name for key, name in named.items() if name}
    groups = [table.column(name).name for name in settings.groups]
    reasons = {
        c.name: "its name is an identifier's" for c in table.columns if has_identifier_name(c)
    }
    reasons |= {table.column(name).name: "named in dataset.drop" for name in settings.drop}
    used = [c.name for c in table.columns if c.name not in (*reasons, *roles.values())]
    if "person" in roles:
        table = _capped(table, roles["person"], settings.rows_per_person or 1)
    columns = [table.column(name) for name in dict.fromkeys([roles["target"], *used, *groups])]
    found = _entries(columns, settings.task, selector)
    reasons |= {name: _TOO_RARE for name in used if name not in found}
    if lacking := [name for name in (roles["target"], *groups) if name not in found]:
        raise _too_few(lacking[0])
    if not (features := [found[name] for name in used if name in found]):
        raise _too_few("any feature")
    rules: Entry = {key: {"column": roles[key]} for key in roles.keys() - {"target"}}
    rules.get("person", {}).update(max_rows=settings.rows_per_person)
    rules.get("weight", {}).update(max=settings.weight_cap)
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
    notices = [f"{name} is dropped: {reasons[name]}." for name in schema.dropped]
    if labelled := [column.name for column in columns if column.labels]:
        notices.append(
            f"The value labels of {listed(labelled)} count as public, and ε does not cover them. "
            "If they were made from the rows, as by Stata's encode, remove those that are rare."
        )
    if schema.classes:
        notices.append(f"The classes are {listed(schema.classes)}. Rows of any other are not used.")
    return Draft(schema, reasons, tuple(notices))


def _too_few(what: str) -> FedprivError:
    return FedprivError(
        f"Too few rows share a value to describe {what} at this ε.",
        "Raise --epsilon, leave columns out with dataset.drop, or write the schema by hand.",
    )


def _capped(table: Table, person: str, most: int) -> Table:
    column = table.column(person)
    owner = levels(column, column.missing).of_cell[column.index]
    nth = pd.Series(owner).groupby(owner).cumcount().to_numpy()
    return table.take(np.flatnonzero((nth < most) & (owner >= 0)))


def _entries(columns: Sequence[Column], task: str | None, selector: Selector) -> dict[str, Entry]:
    """Return what could be learned of each column. The first is the target."""
    books = {column.name: Codebook.of(column) for column in columns}
    found = {name: free for name, book in books.items() if (free := book.entry())}
    if task and (task == "regression") != ("min" in found.get(columns[0].name, {})):
        found.pop(columns[0].name, None)
    weights = {c: _TARGET_WEIGHT if c is columns[0] else 1 for c in columns if c.name not in found}
    total = sum(weights.values())
    kinds = {
        column: _Kind.of(
            selector.common(_kinds(column, books[column.name]), _FOR_KINDS * w / total)
        )
        for column, w in weights.items()
    }
    if (target := kinds.get(columns[0])) and target.kind == "number" and task != "regression":
        few = target.whole and max(map(abs, target.ends)) <= _LARGEST_CLASS
        kinds[columns[0]] = _Kind("category") if task or few else target
    asked = {c: kind for c, kind in kinds.items() if kind}
    total = sum(weights[c] * (1 if kind.kind == "category" else 2) for c, kind in asked.items())
    for column, kind in asked.items():
        share, book = (1 - _FOR_KINDS) * weights[column] / total, books[column.name]
        entry = (
            _category(column, book, selector, share)
            if kind.kind == "category"
            else _range(column, book, kind, selector, share)
        )
        if entry:
            found[column.name] = {"kind": kind.kind, "missing_codes": book.non_answers, **entry}
    if task == "regression" and "categories" in found.get(columns[0].name, {}):
        raise FedprivError(f"{columns[0].name} should hold numbers.", "Leave dataset.task out.")
    codes = columns[0].dialect.missing_codes
    return {
        name: {**entry, "name": name, "missing_codes": [*entry["missing_codes"], *codes]}
        for name, entry in found.items()
    }


def _tally(
    column: Column, book: Codebook, keys: Sequence[str], also: Bools | bool = False
) -> dict[str, int]:
    """Return the rows under each key, where each distinct cell has one."""
    present = ~column.missing_or(book.non_answers) | also
    rows = pd.Series(column.counts[present], np.array(keys, object)[present])
    return {str(key): int(count) for key, count in rows.groupby(level=0).sum().items()}


def _kinds(column: Column, book: Codebook) -> dict[str, int]:
    alone = column.number_readings.alone(column.dialect.decimal or column.format_decimal)
    values = np.nan_to_num(np.fmax(column.stored, alone))
    powers = np.floor(np.log(np.abs(values).clip(1e-9, 1e18)) / math.log(_BASE))
    numbers = [
        f"number {sign:.0f} {power:.0f} {fraction:d}"
        for sign, power, fraction in zip(np.sign(values) + 0, powers, values % 1 > 0, strict=True)
    ]
    numeric = ~np.isnan(np.fmax(column.stored, column.number_readings.alone("point")))
    numeric &= ~matches(column.cells, CODE) & ~column.labelled
    others = np.where(column.dates.readable & (not column.labels), "date", "category")
    return _tally(column, book, np.where(numeric, numbers, others).tolist())


@dataclass(frozen=True)
class _Kind:
    kind: Literal["number", "date", "category"]
    rows: int = 0
    whole: bool = True
    ends: tuple[float, float] = (0.0, 0.0)  # of the common numbers, roughly
    middle: float = 0.0

    @staticmethod
    def of(common: Mapping[str, int]) -> "_Kind | None":
        totals = Counter[str]()
        for key, count in common.items():
            totals[key.split()[0]] += count
        if not totals:
            return None
        if totals["category"] > 0.4 * totals.total():
            return _Kind("category")
        if totals["date"] > totals["number"]:
            return _Kind("date", totals["date"])
        parts = np.array([[*key.split()[1:], n] for key, n in common.items() if " " in key], float)
        sign, power, fraction, counts = parts.T
        bounds = np.sort(sign * _BASE ** (power + np.array([[0], [1]])), axis=0)
        order = np.argsort(bounds.mean(axis=0))
        below = np.cumsum(counts[order]) - counts[order] / 2
        middle = float(np.interp(counts.sum() / 2, below, bounds.mean(axis=0)[order]))
        ends = float(bounds.min()), float(bounds.max())
        return _Kind("number", totals["number"], not fraction.any(), ends, middle)


def _category(column: Column, book: Codebook, selector: Selector, share: float) -> Entry | None:
    # Each spelling must be common by itself, or one person's typing could be what is shown.
    spelled = column.words.to_pylist()
    none = matches(column.keys, "^none$") & ~column.declared_missing  # an answer, among words
    common = selector.common(_tally(column, book, spelled, none), share)
    kept: dict[str, str] = {}
    for label in sorted(common, key=lambda label: -common[label]):
        if label not in (MISSING, OTHER) and len(kept) < MOST_CATEGORIES:
            kept.setdefault(fold(label), label)
    return {"categories": sorted(kept.values(), key=natural)} if kept else None


def _range(
    column: Column, book: Codebook, kind: _Kind, selector: Selector, share: float
) -> Entry | None:
    read = days if kind.kind == "date" else amounts
    values = read(column, (*book.non_answers, *book.special), [])[column.index]
    grid = _grid(kind)
    values = np.sort(values[~np.isnan(values)]).clip(grid[0], grid[-1])
    # So many rows in from each end, a candidate beyond all rows is unlikely to win.
    rank = math.ceil(min(selector.noise(share) * (math.log(len(grid)) + 6), 0.35 * kind.rows))
    low = _at_rank(values, grid, rank, selector, share)
    high = -_at_rank(-values[::-1], -grid[::-1], rank, selector, share)
    low, high = sorted((low, high))
    if kind.kind == "date":
        more = max(high - low, 365) * min(0.5, 5 * rank / kind.rows)
        start, stop = (EPOCH + datetime.timedelta(end) for end in (low - more, high + more))
        return {"min": start.replace(month=1, day=1), "max": stop.replace(month=12, day=31)}
    if low == high:  # a rare other value is then all that the column says
        low, high = min(low, 0), max(_BASE * high, 1)
    middle = float(np.clip(kind.middle, low, high))
    log = low >= 0 and high > max(100, 4 * low) and middle - low < 0.25 * (high - low)
    ends = np.log1p([low, high]) if log else np.array([low, high])
    ends += np.array([-1, 1]) * np.ptp(ends) * min(0.3, 0.05 + 3 * rank / kind.rows)
    first, last = np.expm1(ends) if log else ends
    step = max(10.0 ** math.floor(math.log10(high - low) - 1), float(kind.whole))
    low_step = min(step, 10.0 ** math.floor(math.log10(max(first, 1)))) if log else step
    first = math.floor(max(first, 0 if low >= 0 else first) / low_step) * low_step
    return {
        "min": float(f"{first:.15g}"),
        "max": float(f"{math.ceil(last / step) * step:.15g}"),
        "scale": "log" if log else "linear",
        "whole": kind.whole,
        "missing_codes": [*book.non_answers, *book.special],
    }


def _grid(kind: _Kind) -> Doubles:
    """Return the public candidates for an end: each year, or numbers of three digits."""
    if kind.kind == "date":
        return np.arange(-100, 131, dtype=np.float64) * 365.25
    reach = _WIDEST * max(map(abs, kind.ends)) or 1e7
    top = math.ceil(math.log10(reach))
    sizes = np.outer(
        10.0 ** np.arange(top - (6 if any(kind.ends) else 7), top), np.arange(100, 1000)
    )
    sizes = sizes.ravel() / 100
    sizes = np.append(0, sizes[(sizes <= reach) & (sizes >= kind.whole)])
    sizes = np.round(sizes) if kind.whole else sizes
    return np.unique(np.append(sizes, -sizes if kind.ends[0] < 0 else []))


def _at_rank(values: Doubles, grid: Doubles, rank: int, selector: Selector, share: float) -> float:
    """Return a candidate with about `rank` of the sorted values under it, each rounded down."""
    under = np.searchsorted(values, grid)
    up_to = np.append(under[1:], len(values))
    missed = np.maximum(np.maximum(under - rank, rank - up_to), 0)
    return float(grid[selector.best(-missed, share)])


def _target(entry: Entry) -> Entry:
    common = {"column": entry["name"], "missing_codes": entry["missing_codes"]}
    if entry["kind"] == "number":
        return common | {key: entry[key] for key in ("min", "max", "scale") if key in entry}
    if len(entry.get("categories", ())) < 2:
        raise _too_few(f"two classes of {entry['name']}")
    return common | {"classes": positive_last(entry["categories"])}
