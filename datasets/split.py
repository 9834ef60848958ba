"""Seeded divisions of the rows: into simulated regions, and into train, test and shadow parts.

Each works on people, so that all rows of one person stay together. Without a person column
every row is a person.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.records import Hashes, Records
from fedpriv.datasets.schema import fold

# A simulated region gets this many people before the skew deals out the rest.
_SMALLEST_SIMULATED = 20


def stream(seed: int, *purpose: str) -> np.random.Generator:
    """A generator for one purpose, so that no choice shifts another."""
    key = hashlib.sha256(repr(("datasets", int(seed), *purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(key))


def split(
    person: Ints, test_share: float, shadow_share: float, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Positions of one region's train, test and shadow rows, each in random order.

    Train and test each get at least one of two or more people, unless the test's fraction is 0.
    """
    people, owner = np.unique(person, return_inverse=True)
    rank = rng.permutation(len(people))[owner]
    order = np.argsort(rank, kind="stable")
    shadow = max(min(round(len(people) * shadow_share), len(people) - 2), 0)
    rest = len(people) - shadow
    least = 1 if test_share > 0 else 0
    test = min(max(round(rest * test_share), least), rest - 1)
    cuts = np.searchsorted(rank[order], [shadow, shadow + test])
    shadow_rows, test_rows, train_rows = np.split(order, cuts)
    return train_rows, test_rows, shadow_rows


def cap_people(person: Ints, region: Ints, most: int, priority: Doubles) -> Ints:
    """Positions of each person's first `most` rows by `priority`, all from one region.

    ε is counted region by region, so nobody may be in two.
    """
    order = np.lexsort((priority, person))
    firsts = np.searchsorted(person[order], person[order])
    order = order[region[order] == region[order[firsts]]]
    rank = np.arange(len(order)) - np.searchsorted(person[order], person[order])
    return np.sort(order[rank < most])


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
        return split(self.person[rows], test_share, shadow_share, stream(self.seed, "split", name))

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
