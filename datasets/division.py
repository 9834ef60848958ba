"""Divide a table's records into regions, and each region's into training, test and shadow rows.

Each division works on people, so that all rows of one person stay together. Without a person
column every row is a person.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import RegionRows
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets import limits
from fedpriv.datasets.records import Hashes, Records
from fedpriv.datasets.schema import Schema, fold
from fedpriv.datasets.sizes import Sizes, places
from fedpriv.datasets.wording import counted, listed
from fedpriv.datasets.writing import ClassValue, Writing

# The keys of `dataset` that only a run has. A study's rows are never divided in advance.
OF_A_RUN = ("name", "target", "task", "rows", "regions", "skew", "test_share", "shadow_share")

# A simulated region gets this many people before the skew deals out the rest.
_SMALLEST_SIMULATED = 20

_LEAST_MEAN_WEIGHT = 0.02  # of the cap
_FAR_OFF = 1.5  # a declared size over the true one, or the other way round


def stream(seed: int, *purpose: str) -> np.random.Generator:
    """A generator for one purpose, so that no choice shifts another."""
    key = hashlib.sha256(repr(("datasets", int(seed), *purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(key))


@dataclass(frozen=True)
class ExactDraws:
    """Seeded choices that cut every fraction exactly, so that one more row moves others."""

    person: Ints
    seed: int

    def per_row(self, rows: Ints, *purpose: str) -> Doubles:
        return stream(self.seed, *purpose).random(len(rows))

    def sample(self, rows: Ints, wanted: int, total: float) -> Ints:
        return np.sort(stream(self.seed, "sample").permutation(rows)[:wanted])

    def split(
        self, rows: Ints, name: str, test_share: float, shadow_share: float
    ) -> tuple[Ints, Ints, Ints]:
        """Positions in `rows` of the train, test and shadow parts, each in random order.

        Train and test each get at least one of two or more people, unless `test_share` is 0.
        """
        people, owner = np.unique(self.person[rows], return_inverse=True)
        rank = stream(self.seed, "split", name).permutation(len(people))[owner]
        order = np.argsort(rank, kind="stable")
        shadow = max(min(round(len(people) * shadow_share), len(people) - 2), 0)
        rest = len(people) - shadow
        least = 1 if test_share > 0 else 0
        test = min(max(round(rest * test_share), least), rest - 1)
        cuts = np.searchsorted(rank[order], [shadow, shadow + test])
        shadow_rows, test_rows, train_rows = np.split(order, cuts)
        return train_rows, test_rows, shadow_rows

    def regions(self, rows: Ints, y: Ints, count: int, skew: float | None) -> Ints:
        """Deal people into regions: evenly, or each class by its own Dirichlet(skew) fractions."""
        if len(y) < 2 * count:
            raise FedprivError(
                f"{len(y):,} rows are too few for {count:,} regions.", "Lower dataset.regions."
            )
        rng = stream(self.seed, "regions")
        order = rng.permutation(len(y))
        region = np.empty(len(y), np.int64)
        region[order] = np.arange(len(y)) % count
        if skew is not None:
            rest = order[_SMALLEST_SIMULATED * count :]
            for label in np.unique(y[rest]):
                members = rest[y[rest] == label]
                fractions = rng.dirichlet(np.full(count, skew))
                region[members] = rng.choice(count, len(members), p=fractions)
        return region


@dataclass(frozen=True)
class StableDraws:
    """Random choices that a row makes for itself, from its content and the seed.

    No position and no count enters, so one more record in the file (or one more person) changes no
    other's part. That is what lets ε speak of the file, and not only of the training rows.
    """

    row_keys: Hashes
    person_keys: Hashes
    seed: int

    @classmethod
    def of(cls, records: Records, seed: int, names: Sequence[str] = ()) -> Self:
        """`names` stand for the records' own, whose spelling one row could change."""
        content = [*records.values, records.y, *records.extras]
        if records.names:
            spelled = np.array(names or list(map(fold, records.names)), object)
            content.append(pd.util.hash_array(spelled)[records.region])
        if records.person_keys is not None:
            content.append(records.person_keys)
        alike = pd.Series(_hashed(*content))
        # Equal rows are told apart by how many came before them.
        rows = _hashed(alike.to_numpy(), alike.groupby(alike).cumcount().to_numpy())
        return cls(rows, rows if records.person_keys is None else records.person_keys, seed)

    def per_row(self, rows: Ints, *purpose: str) -> Doubles:
        """A number in [0, 1) for each of `rows`."""
        return self._uniform(self.row_keys[rows], *purpose)

    def sample(self, rows: Ints, wanted: int, total: float) -> Ints:
        """Return about `wanted` of a public `total` of rows. Each is drawn by itself."""
        return rows[self.per_row(rows, "sample") < wanted / total]

    def split(
        self, rows: Ints, name: str, test_share: float, shadow_share: float = 0.0
    ) -> tuple[Ints, Ints, Ints]:
        """Positions in `rows` of the train, test and shadow parts. Any of them may be empty."""
        cuts = [shadow_share, shadow_share + (1 - shadow_share) * test_share]
        part = np.searchsorted(cuts, self._uniform(self.person_keys[rows], "split", name), "right")
        order = np.argsort(self.per_row(rows, "order", name), kind="stable")
        shadow, test, train = (order[part[order] == i] for i in range(3))
        return train, test, shadow

    def regions(self, rows: Ints, y: Ints, count: int, skew: float | None) -> Ints:
        """A simulated region for each of `rows`, which stand for one person each."""
        draws = self._uniform(self.person_keys[rows], "regions")
        if skew is None:
            return (draws * count).astype(np.int64)
        region = np.empty(len(rows), np.int64)
        for label in np.unique(y):
            ends = np.cumsum(self.fractions(label, count, skew))[:-1]
            region[y == label] = np.searchsorted(ends, draws[y == label])
        return region

    def fractions(self, label: int, count: int, skew: float | None) -> Doubles:
        """The fraction of a class that each simulated region can expect."""
        if skew is None:
            return np.full(count, 1 / count)
        return stream(self.seed, "regions", str(label)).dirichlet(np.full(count, skew))

    def _uniform(self, keys: Hashes, *purpose: str) -> Doubles:
        salt = stream(self.seed, "stable", *purpose).integers(2**64, dtype=np.uint64)
        return np.asarray((pd.util.hash_array(keys ^ salt) >> np.uint64(11)) / 2**53)


def _hashed(*columns: np.ndarray) -> Hashes:
    frame = pd.DataFrame(dict(enumerate(columns)))
    return np.asarray(pd.util.hash_pandas_object(frame, index=False), np.uint64)


@dataclass(frozen=True)
class FederatedData:
    schema: Schema
    regions: tuple[RegionRows, ...]  # sorted by name
    rows: int
    fingerprint: str  # of the table's content and the schema; the same for every seed
    notices: tuple[str, ...]  # for the data's owner alone: they count private rows
    class_values: tuple[ClassValue, ...] = ()  # the table's own, if the labels do not imply them
    # Each region's training rows as the training may know them. Empty: the true numbers are public.
    public_sizes: dict[str, int] = field(default_factory=dict)
    charged: tuple[SchemaCost, ...] = ()  # as in `Recipe`
    writing: Writing | None = None  # of a user's table. Only its `public` part may be published
    real: tuple[str, ...] = ()  # the regions that the table names; the others are made up

    @property
    def sizes(self) -> dict[str, int]:
        return self.public_sizes or {region.name: len(region.train) for region in self.regions}


def kept_rows(records: Records, draws: ExactDraws | StableDraws, among: Ints | None = None) -> Ints:
    """Return the positions of the records that are within their person's cap.

    They are all from one region: ε is counted region by region, so nobody may be in two.
    """
    rows = np.arange(len(records.y)) if among is None else among
    if not (rule := records.encoding.schema.person):
        return rows
    person, region = records.person[rows], records.region[rows]
    order = np.lexsort((draws.per_row(rows, "cap"), person))
    firsts = np.searchsorted(person[order], person[order])
    order = order[region[order] == region[order[firsts]]]
    rank = np.arange(len(order)) - np.searchsorted(person[order], person[order])
    return np.sort(rows[order[rank < rule.max_rows]])


def divide(
    records: Records, settings: DatasetSettings, seed: int, *, stable: bool = False
) -> FederatedData:
    """Divide a table whose regions and sizes need no protection.

    The fractions are cut exactly, unless each row is to draw for itself (`stable`).
    """
    _require_variety(records)
    draws = StableDraws.of(records, seed) if stable else ExactDraws(records.person, seed)
    rows = kept_rows(records, draws)
    notices = [*records.notices, *_about_cap(records, rows)]
    if settings.rows:
        rows = draws.sample(rows, settings.rows, len(rows))
    names, region = list(records.names), records.region[rows]
    if not names:
        names = _simulated_names(settings)
        region = _dealt(records, rows, draws, len(names), settings.skew)
    regions = _split(records, rows, region, names, draws, settings)
    regions = [r for r in regions if len(r.train) and (len(r.test) or not settings.test_share)]
    if not regions:
        raise FedprivError(
            "No region has two people, one to train on and one to test.",
            "Check dataset.region, or raise dataset.rows.",
        )
    if tiny := sorted(set(names) - {region.name for region in regions}):
        notices.append(f"Regions too small to split are left out: {listed(tiny)}.")
    data = _data(records, regions, notices)
    return replace(data, real=tuple(data.sizes) if records.names else ())


def divide_by_sizes(
    records: Records, settings: DatasetSettings, seed: int, sizes: Sizes
) -> FederatedData:
    """Divide a private table into the regions that `sizes` makes public.

    Each row draws for itself, and no true count decides anything: one more row changes no other
    row's place, and no region comes or goes with it. So a region may be left without rows.
    """
    draws = StableDraws.of(records, seed)
    rows = kept_rows(records, draws)
    notices = [*records.notices, *_about_cap(records, rows), *_about_sizes(records, rows, sizes)]
    expected, training = dict(sizes.named), (1 - settings.shadow_share) * (1 - settings.test_share)
    if settings.rows:
        rows = draws.sample(rows, settings.rows, sizes.total)
        training *= min(settings.rows / sizes.total, 1)
    if records.names:
        region, pools = places(records, sizes.named)[rows], sizes.pools
        unnamed = region < 0
        first, count = (len(expected), len(pools)) if pools else (0, len(expected))
        # Whatever the seed, so that a row is in the same region in all runs of a sweep.
        region[unnamed] = first + _dealt(
            records, rows[unnamed], replace(draws, seed=0), count, None
        )
        expected |= {name: sizes.others / len(pools) for name in pools}
    else:
        names = _simulated_names(settings)
        region = _dealt(records, rows, draws, len(names), settings.skew)
        by_class = np.array(sizes.strata or [1.0]) + 1e-9
        fractions = [draws.fractions(at, len(names), settings.skew) for at in range(len(by_class))]
        of_each = sizes.others * np.average(fractions, axis=0, weights=by_class)
        expected = dict(zip(names, of_each.tolist(), strict=True))
    regions = _split(records, rows, region, list(expected), draws, settings)
    public = {name: max(round(training * expected[name]), 1) for name in sorted(expected)}
    real = tuple(sorted(sizes.named)) if records.names else ()
    return replace(_data(records, regions, notices), public_sizes=public, real=real)


def require_fitting(settings: DatasetSettings, schema: Schema | None, has_regions: bool) -> None:
    """Refuse settings that would do nothing."""
    person, weight = (getattr(schema or settings, role) for role in ("person", "weight"))
    if settings.rows_per_person and not person:
        raise FedprivError("dataset.rows_per_person needs a person.", "Add dataset.person=COLUMN.")
    if settings.weight_cap and not weight:
        raise FedprivError("dataset.weight_cap needs weights.", "Add dataset.weight=COLUMN.")
    if has_regions and (settings.skew or settings.regions != DatasetSettings().regions):
        raise FedprivError(
            "dataset.regions and dataset.skew simulate regions, and this table has real ones.",
            "Leave them out, or use a table without regions, such as dataset=adult.",
        )
    limits.REGIONS.check(settings.regions, "dataset.regions")


def require_usable_weights(records: Records) -> None:
    """Refuse weights so far below their cap that the noise would drown every row."""
    rule, weights = records.encoding.schema.weight, records.weight
    if rule and weights is not None and weights.mean() < _LEAST_MEAN_WEIGHT:
        raise FedprivError(
            f"The weights in {rule.column} are on average under {_LEAST_MEAN_WEIGHT:.0%} of their "
            f"cap of {rule.max:g}, so the model would learn next to nothing.",
            "Set dataset.weight_cap, or the schema's `max`, to about the largest usual weight.",
        )


def _require_variety(records: Records) -> None:
    schema = records.encoding.schema
    if len(np.unique(records.y)) < 2:
        raise FedprivError(
            _all_alike(records),
            f"Check the target {schema.target.column}, its rule and the row filter.",
        )
    if empty := _empty_regions(records):
        raise FedprivError(
            f"The region {listed(empty)} has no usable row.",
            f"Give it rows with a value of {schema.target.column}, or take it out of the table "
            "and the schema.",
        )


def _all_alike(records: Records) -> str:
    classes = records.encoding.schema.classes
    same = f"class {classes[records.y[0]]!r}" if classes else "same amount"
    return f"Every usable row has the {same}."


def _empty_regions(records: Records) -> list[str]:
    present = set(np.unique(records.region).tolist())
    return [name for at, name in enumerate(records.names) if at not in present]


def _about_cap(records: Records, rows: Ints) -> list[str]:
    if not (rule := records.encoding.schema.person):
        return []
    return [
        f"Each {rule.column} keeps at most {counted(rule.max_rows)} (dataset.rows_per_person), "
        f"all in one region: {counted(len(records.y) - len(rows))} left out."
    ]


def _about_sizes(records: Records, rows: Ints, sizes: Sizes) -> list[str]:
    """Return warnings for the table's owner. Refusing instead would reveal private facts."""
    notices = [f"Warning: {_all_alike(records)}"] if len(np.unique(records.y)) < 2 else []
    if records.encoding.schema.sizes and not 1 / _FAR_OFF < sizes.total / len(rows) < _FAR_OFF:
        notices.append(
            f"Warning: the schema's `sizes` add up to {sizes.total:,.0f}, and the table has "
            f"{counted(len(rows), 'usable row')}. ε holds, but the model will be poor."
        )
    if not records.names:
        return notices
    if empty := [name for name in _empty_regions(records) if name in sizes.named]:
        notices.append(f"Warning: the region {listed(empty)} has no usable row.")
    unnamed = records.region[rows][places(records, sizes.named)[rows] < 0]
    if len(unnamed):
        where = f"to {listed(sizes.pools, 2)}" if sizes.pools else "among the named regions"
        small = listed(records.names[at] for at in np.unique(unnamed))
        notices.append(
            f"Too small to be named privately: {small}. Their {counted(len(unnamed))} are dealt "
            f"{where}. To keep every region, list their names and rough sizes under `sizes` in a "
            "schema."
        )
    return notices


def _simulated_names(settings: DatasetSettings) -> list[str]:
    digits = len(str(settings.regions))
    return [f"Region {number + 1:0{digits}}" for number in range(settings.regions)]


def _dealt(
    records: Records, rows: Ints, draws: ExactDraws | StableDraws, count: int, skew: float | None
) -> Ints:
    """Return one of `count` regions for each row, the same for all of a person's."""
    _, firsts, owner = np.unique(records.person[rows], return_index=True, return_inverse=True)
    return draws.regions(rows[firsts], records.strata[rows[firsts]], count, skew)[owner]


def _split(
    records: Records,
    rows: Ints,
    region: Ints,
    names: list[str],
    draws: ExactDraws | StableDraws,
    settings: DatasetSettings,
) -> list[RegionRows]:
    """Return each region's parts. `region` has each row's position in `names`."""
    limits.ENCODED.check(len(rows) * records.encoding.width, "The table")
    ends = np.cumsum(np.bincount(region, minlength=len(names)))[:-1]
    members, found = np.split(rows[np.argsort(region, kind="stable")], ends), []
    for name, own in zip(names, members, strict=True):
        parts = draws.split(own, name, settings.test_share, settings.shadow_share)
        train, test, shadow = (records.rows(own[part]) for part in parts)
        found.append(RegionRows(name, train, test, shadow))
    return found


def _data(records: Records, regions: list[RegionRows], notices: list[str]) -> FederatedData:
    return FederatedData(
        schema=records.encoding.schema,
        regions=tuple(sorted(regions, key=lambda region: region.name)),
        rows=sum(len(each.train) + len(each.test) + len(each.shadow) for each in regions),
        fingerprint=records.fingerprint(),
        notices=tuple(notices),
        writing=records.writing,
    )
