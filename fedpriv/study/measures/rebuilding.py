"""Rebuild rows from a study's own published tables, and score the guesses against the true rows.

The attacker seeks the rows that the largest question is about, such as one region's, and holds
everyone else's. It seeks at most half of the study's people, so that some are left to guess from.
The rows that it holds are taken out of the counts. That is differencing, and it lets a table of all
regions speak about one.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.study.membership import people_of
from fedpriv.attacks.study.rebuilding import CountTable, Prior, rebuild
from fedpriv.attacks.study.result import PROTECTIONS, Protection, Rebuilding, Rebuilt
from fedpriv.attacks.study.tables import UNKNOWN, SeenTables, tabulated
from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.intervals import share_interval
from fedpriv.core.progress import track
from fedpriv.core.rows import Columns
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.queries.cells import Axis, PlacedRows, RegionAxis
from fedpriv.study.measures.replay import Published, epsilon_and_tradeoff, taken

_MOST_COLUMNS = 16
_MOST_DIFFERENT_ROWS = 3000  # that are sought
_PARTS = 5  # of the sought people, of which the control leaves out one at a time
_SUREST = 0.1
_NO_COUNTS = (
    "That attack needs counts of rows. The study has no table of counts, and no unweighted shares "
    "or means, from whose intervals the counts can be worked out."
)
_NOTHING_UNIQUE = (
    "That attack looks for people whom the tables' columns set apart from everyone else, and it "
    "had none to look for: the tables' cells are too coarse."
)


def measure_rebuilding(
    questions: Sequence[Published], rows: Columns, delta: float, hide_below: int, seed: int = 0
) -> Rebuilding:
    """Rebuild rows in all the columns that the tables connect.

    If that fails even without noise, the largest table's columns are tried too, and the columns in
    which exact tables give more rows away count. A question that sets nobody apart gives way to
    the next largest.
    """
    seen = [_Counted(each, rows) for each in questions if each.kind == "tables"]
    counted = [each for each in seen if not np.isnan(each.published.counts).all()]
    if not counted:
        raise CannotAttack(_NO_COUNTS)
    for largest in sorted(counted, key=lambda each: -each.layout.cells):
        first = max(largest.tables, key=lambda axes: np.prod([axis.size for axis in axes]))
        connected = _connected(first, [axes for each in counted for axes in each.tables])
        targets = [
            _Target(counted, largest, columns, rows, hide_below, seed)
            for columns in dict.fromkeys([connected, first])
            if columns
        ]
        if targets := [each for each in targets if each.unique.any()]:
            best = targets[0]
            if best.gain < 0.5:
                best = max(targets, key=lambda each: each.gain * each.unique.sum())
            return best.result(delta)
    raise CannotAttack(_NOTHING_UNIQUE)


class _Counted:
    """A question's published tables, beside the study's rows."""

    def __init__(self, asked: Published, rows: Columns) -> None:
        self.asked, self._rows = asked, rows
        self.published = SeenTables.published(asked.table_plan, asked.mu, asked.answer)
        self.layout = layout = self.published.plan.layout
        self.tables = [tuple(layout.axes[axis] for axis in table) for table in layout.tables]

    @cached_property
    def weight(self) -> Doubles:
        """What each row counts for. It is 0 for one that the question is not about."""
        return PlacedRows(self.layout, self._rows).weight

    @cached_property
    def _exact(self) -> Doubles:
        return tabulated(self.layout, self._rows)

    @cached_property
    def _rows_in_cells(self) -> Doubles:
        return tabulated(self.layout, self._rows, weighted=False)

    def rest(
        self, protection: Protection, sought: Bools, left_out: Bools, hide_below: int
    ) -> tuple[Doubles, Doubles, Bools]:
        """Return the counts, their variance and the hidden cells, less the attacker's own rows.

        The published counts less everyone else's are those of the sought rows, with the same noise.
        The `left_out` rows are taken out as if they had never been in the study.
        """
        layout, present = self.layout, taken(self._rows, sought & ~left_out)
        counts, variance = tabulated(layout, present), np.zeros(layout.cells)
        hidden = np.zeros(layout.cells, np.bool_)
        if protection == "noise":
            noise = self.published.counts - self._exact
            counts = np.nan_to_num(counts + noise)
            variance = np.where(np.isnan(noise), UNKNOWN, self.published.count_variance)
        if layout.weighted:  # the attacker takes every row to have the usual weight
            others = self.weight[~sought & (self.weight > 0)]
            usual = others if len(others) else np.ones(1)
            counts, variance = counts / usual.mean(), variance / usual.mean() ** 2
            variance += np.maximum(counts, 0) * usual.var() / usual.mean() ** 2
        if protection == "hiding":
            absent = tabulated(layout, taken(self._rows, left_out), weighted=False)
            in_cells = self._rows_in_cells - absent
            known = in_cells - tabulated(layout, present, weighted=False)
            hidden = in_cells < hide_below
            counts = np.where(hidden, hide_below - 1 - known, counts)
            variance = np.where(hidden, 0, variance)
        return counts, variance, hidden


class _Target:
    """The rows that are sought in some columns, and what the attacker knows of them."""

    def __init__(
        self,
        counted: Sequence[_Counted],
        largest: _Counted,
        columns: tuple[Axis, ...],
        rows: Columns,
        hide_below: int,
        seed: int,
    ) -> None:
        self._columns, self._largest, self._hide_below = columns, largest, hide_below
        self._values = np.column_stack([axis.positions(rows) for axis in columns]).astype(np.int64)
        self._keys, person, self._covered = _keys(self._values), people_of(rows), largest.weight > 0
        generator = seeded_generator("sought people", seed)
        place = generator.permutation(person.max() + 1)[person]
        self._sought = _sought(self._keys, place, self._covered)
        self._is_known = ~np.isin(person, person[self._sought])
        self._part = generator.integers(_PARTS, size=person.max() + 1)[person]
        self.unique = self._sought & _is_one_persons(self._keys, person, self._covered)
        self._person = person
        self._used = [
            each
            for each in counted
            if each.weight[self._sought].all() and any(set(t) <= set(columns) for t in each.tables)
        ]

    @cached_property
    def without_noise(self) -> Rebuilt:
        return self._rebuilt("none")

    @property
    def gain(self) -> float:
        """The fraction of the unique rows that exact tables give away, beyond chance."""
        return self.without_noise.unique - (self.without_noise.chance or 0)

    def result(self, delta: float) -> Rebuilding:
        found = {
            way: self.without_noise if way == "none" else self._rebuilt(way)
            for way in track(PROTECTIONS, "Rebuilding rows")
        }
        reference = self._values[self._is_known]
        _, first, counts = np.unique(_keys(reference), return_index=True, return_counts=True)
        commonest = reference[first[np.argsort(-counts, kind="stable")]]
        guesses = (self._scored(each) for each in (rebuild([], self._prior), commonest))
        epsilon, tradeoff = epsilon_and_tradeoff([each.asked for each in self._used], delta)
        question = self._largest.published.plan.question
        region = str(next(filter(None, (e.asked.question.region_column for e in self._used)), ""))
        return Rebuilding(
            questions=tuple(each.asked.number for each in self._used),
            epsilon=epsilon,
            columns=tuple(region if isinstance(a, RegionAxis) else a.column for a in self._columns),
            condition=question.condition,
            tables=sum(set(t) <= set(self._columns) for each in self._used for t in each.tables),
            sought_rows=int(self._sought.sum()),
            unique_rows=len(np.unique(self._keys[self.unique])),
            known_rows=int((self._covered & ~self._sought).sum()),
            reference_rows=len(reference),
            found=found,
            guessing=max(guesses, key=lambda each: each.unique),
            bound=float(tradeoff.max_tpr((found["noise"].chance_interval or (0, 1))[1])),
        )

    @cached_property
    def _prior(self) -> Prior:
        """Rows that the question is about tell most. Where there are few, other regions' serve."""
        alike = self._is_known & self._covered
        known = alike if alike.sum() >= self._sought.sum() / 2 else self._is_known
        return Prior([axis.size for axis in self._columns], self._values[known])

    def _rebuilt(self, protection: Protection) -> Rebuilt:
        """Only the noise, whose limit follows from it, gets a control with every unique row."""
        nobody = np.zeros(len(self._keys), np.bool_)
        found, absent, listed_anyway = self._scored(self._guesses(protection, nobody)), nobody, []
        for part in np.unique(self._part[self.unique])[: _PARTS if protection == "noise" else 1]:
            left_out = self._sought & (self._part == part)
            listed = _keys(self._guesses(protection, left_out)[: self._length])
            listed_anyway.append(np.intersect1d(listed, self._keys[self.unique & left_out]))
            absent = absent | (self.unique & left_out)
        chance, interval = self._share(absent, np.concatenate(listed_anyway))
        return found.replace(chance=chance, chance_interval=interval)

    def _guesses(self, protection: Protection, left_out: Bools) -> Ints:
        tables = []
        for each in self._used:
            counts, variance, hidden = each.rest(
                protection, self._sought, left_out, self._hide_below
            )
            for axes, span in zip(each.tables, each.layout.spans(), strict=True):
                if set(axes) <= set(self._columns):
                    columns = tuple(map(self._columns.index, axes))
                    tables.append(CountTable(columns, counts[span], variance[span], hidden[span]))
        return rebuild(tables, self._prior)

    @cached_property
    def _length(self) -> int:
        return len(np.unique(self._keys[self._sought]))

    def _scored(self, guesses: Ints) -> Rebuilt:
        listed = _keys(guesses[: self._length])
        right = np.isin(listed, self._keys[self._sought])
        unique, interval = self._share(self.unique, listed)
        surest = max(1, round(_SUREST * self._length))
        return Rebuilt(
            unique=unique,
            unique_interval=interval,
            right=right.sum() / self._length,
            surest_right=right[:surest].sum() / surest,
        )

    def _share(self, rows: Bools, listed: Ints) -> tuple[float, tuple[float, float]]:
        """One person's rows may be found together, so the interval counts people."""
        share = float(np.isin(np.unique(self._keys[rows]), listed).mean())
        return share, share_interval(share, len(np.unique(self._person[rows])))


def _connected(first: tuple[Axis, ...], tables: Sequence[tuple[Axis, ...]]) -> tuple[Axis, ...]:
    """Return the columns of the first table, and those that other tables link to them."""
    columns = list(first)
    for column in columns:  # which grows
        for table in (each for each in tables if column in each):
            if len(more := [*columns, *(a for a in table if a not in columns)]) <= _MOST_COLUMNS:
                columns[:] = more
    return tuple(columns)


def _keys(values: Ints) -> Ints:
    """Return a 64-bit hash of each row."""
    factors = seeded_generator("row keys").integers(2**63, size=values.shape[1])
    return np.asarray(values @ (factors | 1))


def _sought(keys: Ints, place: Ints, covered: Bools) -> Bools:
    """Return the covered rows of the first people: at most half of all, and not too many rows."""
    rows = np.flatnonzero(covered)
    rows = rows[np.argsort(place[rows], kind="stable")]
    firsts = np.sort(np.unique(keys[rows], return_index=True)[1])
    too_many = place[rows[firsts[_MOST_DIFFERENT_ROWS:]]]
    past_half = np.unique(place[rows])[(place.max() + 1) // 2 :]
    end = np.concatenate([too_many, past_half]).min(initial=place.max() + 1)
    return np.asarray(covered & (place < end))


def _is_one_persons(keys: Ints, person: Ints, covered: Bools) -> Bools:
    """Return which covered rows no other person has among theirs."""
    _, row = np.unique(keys, return_inverse=True)
    owned = np.unique((row * len(keys) + person)[covered]) // len(keys)
    return np.asarray(covered & (np.bincount(owned, minlength=len(keys))[row] == 1))
