"""Divide a table's records into regions, and each region's into training, test and shadow rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from fedpriv.core.arrays import Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import RegionRows
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets import limits
from fedpriv.datasets.class_values import ClassValue
from fedpriv.datasets.records import Records
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.sizes import Sizes, places
from fedpriv.datasets.split import ExactDraws, StableDraws, cap_people
from fedpriv.datasets.wording import counted, listed
from fedpriv.datasets.writing import Writing

_LEAST_MEAN_WEIGHT = 0.02  # of the cap
_FAR_OFF = 1.5  # a declared size over the true one, or the other way round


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

    @property
    def sizes(self) -> dict[str, int]:
        return self.public_sizes or {region.name: len(region.train) for region in self.regions}


def kept_rows(records: Records, draws: ExactDraws | StableDraws) -> Ints:
    """Return the positions of the records that are within their person's cap."""
    rows, rule = np.arange(len(records.y)), records.encoding.schema.person
    if not rule:
        return rows
    return cap_people(records.person, records.region, rule.max_rows, draws.per_row(rows, "cap"))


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
    regions, tested = [], settings.test_share > 0
    for name, own in _members(records, rows, region, names).items():
        if len(np.unique(records.person[own])) >= 1 + tested:
            found = _split(records, own, name, draws, settings)
            if len(found.train) and len(found.test) >= tested:
                regions.append(found)
    if not regions:
        raise FedprivError(
            "No region has two people, one to train on and one to test.",
            "Check dataset.region, or raise dataset.rows.",
        )
    if tiny := sorted(set(names) - {region.name for region in regions}):
        notices.append(f"Regions too small to split are left out: {listed(tiny)}.")
    return _data(records, regions, notices)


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
    members = _members(records, rows, region, list(expected))
    regions = [_split(records, own, name, draws, settings) for name, own in members.items()]
    public = {name: max(round(training * expected[name]), 1) for name in sorted(expected)}
    return _data(records, regions, notices, public)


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


def _members(records: Records, rows: Ints, region: Ints, names: list[str]) -> dict[str, Ints]:
    limits.ENCODED.check(len(rows) * records.encoding.width, "The table")
    ends = np.cumsum(np.bincount(region, minlength=len(names)))[:-1]
    return dict(zip(names, np.split(rows[np.argsort(region, kind="stable")], ends), strict=True))


def _split(
    records: Records,
    rows: Ints,
    name: str,
    draws: ExactDraws | StableDraws,
    settings: DatasetSettings,
) -> RegionRows:
    parts = draws.split(rows, name, settings.test_share, settings.shadow_share)
    train, test, shadow = (records.rows(rows[part]) for part in parts)
    return RegionRows(name, train, test, shadow)


def _data(
    records: Records,
    regions: list[RegionRows],
    notices: list[str],
    public_sizes: dict[str, int] | None = None,
) -> FederatedData:
    return FederatedData(
        schema=records.encoding.schema,
        regions=tuple(sorted(regions, key=lambda region: region.name)),
        rows=sum(len(each.train) + len(each.test) + len(each.shadow) for each in regions),
        fingerprint=records.fingerprint(),
        notices=tuple(notices),
        public_sizes=public_sizes or {},
        writing=records.writing,
    )
