"""The regions' names and sizes that a training may know: declared, or released with noise.

They set the sampling rates and the defaults, and so show in the model. They need not be exact.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Frozen
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.core.settings.training import SMALLEST_SUM
from fedpriv.datasets.drafting.private import spelled_once
from fedpriv.datasets.drafting.selector import Selector
from fedpriv.datasets.records import Records
from fedpriv.datasets.schema import Schema, fold

_FOR_NAMES = 0.8  # of the budget; the rest counts the rows of regions that stay unnamed
_CLEARLY_THERE, _LIKELY_THERE = 4, 2.5  # standard deviations of the noise
_POOL = "Unnamed regions"


class Sizes(Frozen):
    """Public numbers of usable rows, before any are held out."""

    named: dict[str, float] = {}  # noqa: RUF012 (pydantic copies it)
    # The rows of no named region: those too small to be named, or all if the table has no regions.
    others: float = 0.0
    strata: tuple[float, ...] = ()  # of each class, where simulated regions are skewed by class

    @property
    def total(self) -> float:
        return sum(self.named.values()) + self.others

    @property
    def pools(self) -> list[str]:
        """The regions that stand in for those without a name, about as large as the named ones."""
        if not self.others:
            return []
        most = DatasetSettings().regions
        wanted = round(self.others / np.median([*self.named.values()])) if self.named else most
        count = min(max(wanted, 1, SMALLEST_SUM - len(self.named)), most)
        return [f"{_POOL} {number + 1}" for number in range(count)] if count > 1 else [_POOL]


def declared_sizes(records: Records) -> Sizes | None:
    """Return the schema's sizes, if it has any."""
    sizes = records.encoding.schema.sizes
    if sizes is None:
        return None
    if isinstance(sizes, dict) and not records.names:
        return Sizes(others=sum(sizes.values()))
    if isinstance(sizes, dict) and set(map(fold, sizes)) == set(map(fold, records.names)):
        by_name = {fold(name): rows for name, rows in sizes.items()}
        return Sizes(named={name: by_name[fold(name)] for name in records.names})
    if records.names or isinstance(sizes, dict):
        raise FedprivError(
            "The schema's `sizes` must give the rows of each region, and of no other.",
            "Write them by name, as in `sizes: {North: 1200, South: 800}`.",
        )
    return Sizes(others=sizes)


def has_public_names(schema: Schema) -> bool:
    """Whether the schema declares the regions' names, or has no column of regions."""
    return not schema.region or bool(schema.region.groups) or isinstance(schema.sizes, dict)


def has_private_names(records: Records) -> bool:
    """Whether the regions' names come from the table.

    Those of a folder's files do: splitting a table by region makes a file of each typing mistake.
    """
    schema = records.encoding.schema
    is_declared = bool(schema.region and schema.region.groups) or isinstance(schema.sizes, dict)
    return bool(records.names) and not is_declared


def release_sizes(
    records: Records, rows: Ints, settings: DatasetSettings, selector: Selector
) -> Sizes:
    """Return noisy sizes. `rows` are the positions of the records that each person keeps."""
    least = max(selector.stddev(), 1.0)  # a smaller size could not be told from none
    if not records.names and settings.skew:
        counts = np.bincount(records.strata[rows], minlength=records.strata_count)
        strata = selector.counts(counts, 1.0).clip(0)
        return Sizes(others=max(strata.sum(), least), strata=strata.tolist())
    if not records.names:
        return Sizes(others=max(selector.counts(np.array([len(rows)]), 1.0)[0], least))
    if not has_private_names(records):
        counts = np.bincount(records.region[rows], minlength=len(records.names))
        sizes = _shrunk(counts, selector)
        return Sizes(named=dict(zip(records.names, sizes.tolist(), strict=True)))
    common = selector.common(_rows_by_spelling(records, rows), _FOR_NAMES)
    totals = defaultdict[str, float](float)  # of all the spellings of a name
    for word, count in common.items():
        totals[fold(word)] += count
    names = (name for name in sorted(spelled_once(common)) if not name.startswith(_POOL))
    named = {name: totals[fold(name)] for name in names}
    stddev = selector.stddev(selector.left)
    unnamed = (places(records, named) < 0)[rows].sum()
    others = float(selector.counts(np.array([unnamed]), selector.left)[0])
    if not named:
        return Sizes(others=max(others, least))
    # An empty pool would only add noise. But with few named regions, a missed one costs more.
    sure = _CLEARLY_THERE if len(named) >= SMALLEST_SUM else _LIKELY_THERE
    return Sizes(named=named, others=others if others > sure * stddev else 0.0)


def _rows_by_spelling(records: Records, rows: Ints) -> dict[str, int]:
    """Count the rows under each spelling of a region, in the order in which these first occur."""
    assert records.home is not None
    codes, spellings = records.home.codes[rows], records.home.categories
    counts = np.bincount(codes)
    return {spellings[code]: int(counts[code]) for code in pd.unique(codes)}


def places(records: Records, names: Mapping[str, object]) -> NDArray[Any]:
    """Return the position of each record's region among `names`, or -1."""
    exact = {name: at for at, name in enumerate(names)}
    alike = {fold(name): at for name, at in exact.items()}
    if not has_private_names(records):
        alike = {}
    found = [exact.get(name, alike.get(fold(name), -1)) for name in records.names]
    return np.array(found, np.int16)[records.region]


def _shrunk(counts: Ints, selector: Selector) -> Doubles:
    """Return noisy sizes, drawn towards their mean as far as noise explains their spread."""
    total = float(selector.counts(np.array([counts.sum()]), 0.25)[0])
    noisy, variance = selector.counts(counts, 0.75), selector.stddev(0.75) ** 2
    # The sum of many noisy sizes is less precise than the total. Weigh the two by precision.
    weight = selector.stddev(0.25) ** 2 / (selector.stddev(0.25) ** 2 + len(counts) * variance)
    mean = (weight * noisy.sum() + (1 - weight) * total) / len(counts)
    kept = max(1 - variance / max(noisy.var(), 1e-9), 0.0) if len(counts) > 3 else 1.0
    floor = max(min(variance**0.5, mean), 1.0)
    return np.asarray((mean + kept * (noisy - noisy.mean())).clip(floor))
