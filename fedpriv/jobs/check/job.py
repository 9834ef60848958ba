"""The job that checks the regions' data. It asks only for tables of counts, in stages.

1. Each column, over all regions: to choose a few cells for it.
2. Each column by region, roughly, and each pair of columns over all regions: to find witnesses.
3. Each column with its best witness, by region.
4. The few columns that look worst, again and with a second witness. So few have far less noise.
"""

import math
from bisect import bisect
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.encoding import OTHER
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.check import describing
from fedpriv.jobs.check.cells import Cells, few_cells, fine_axis
from fedpriv.jobs.check.counts import Counts
from fedpriv.jobs.check.faults import doubtful, faults, suspects
from fedpriv.jobs.check.question import Checked, CheckQuestion, Fault
from fedpriv.jobs.check.witnesses import Witness, pairs_to_count, witnesses
from fedpriv.jobs.job import Job, Planned, Round
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.rounds import Rounds, answered
from fedpriv.queries.cells import MOST_CELLS, MOST_COLUMNS, MOST_TABLES, Axis, Layout, RegionAxis
from fedpriv.queries.measures import Sums
from fedpriv.queries.query import GaussianSum
from fedpriv.queries.tables import UNIT, TablesQuery
from fedpriv.store.rounds import SavedRound

# Parts of μ². The rest is for the suspects.
_FOR_CELLS, _FOR_A_GLANCE, _FOR_PAIRS, _FOR_REGIONS = 0.04, 0.06, 0.2, 0.38

Table = tuple[Axis, ...]
Found = TypeVar("Found")
# Yields each round's tables with its part of μ², and is sent the finished round.
Asking = Generator[tuple[Layout, float], SavedRound, Found]


class Noisy(NamedTuple):
    counts: Doubles
    stddev: float


class Check(Job):
    """Compares each region's noisy counts with the other regions'.

    Args:
        question: From `check_question`.
        schema: The one that the question was checked against.
        respondents: Whom to ask. A node that misses a round is not asked the later ones.
        mu: What all the rounds together cost one person.
    """

    def __init__(
        self, question: CheckQuestion, schema: Schema, respondents: Respondents, mu: float
    ) -> None:
        self._schema, self._respondents = schema, respondents
        self._rounds = Rounds(respondents, mu, schema.rows_per_person)
        self._regions = (*respondents.shown, *[OTHER] * respondents.has_others)
        # In a hidden sum, every node's own noise would fall on every region's cells.
        self._apart = respondents.asked == respondents.shown and not respondents.colluders
        self._left = 1.0  # of μ²
        self._result = Checked(rows={})
        self._steps = self._stages(question)
        self._next = next(self._steps) if len(self._regions) > 1 else None

    def next_round(self) -> Round | None:
        if self._next is None:
            return None
        queries = self._rounds.to_each(self._query(*self._next))
        return Round(queries, aggregation="plain" if self._apart else None)

    def planned(self) -> Planned:
        """Later tables depend on the answers, but their cost does not. The next stand in."""
        if self._next is None:
            return {}
        return self._rounds.planned([self._query(self._next[0], self._left)])

    def take(self, finished: SavedRound) -> None:
        if self._next is None or not self._rounds.add(finished):
            return
        self._left -= self._next[1]
        try:
            self._next = self._steps.send(finished)
        except StopIteration as end:
            self._next, self._result = None, end.value

    def result(self) -> Checked:
        assert self._next is None, "the check has rounds left"
        return self._result

    def _stages(self, question: CheckQuestion) -> Asking[Checked]:
        features = [find_feature(self._schema, name) for name in question.columns]
        fine = yield from self._count([(fine_axis(each),) for each in features], _FOR_CELLS)
        columns = [few_cells(each, own.counts) for each, own in zip(features, fine, strict=True)]
        chosen = yield from self._witnesses(columns)
        first = {each.name: (each, next(iter(chosen[each.name]), None)) for each in columns}
        counted_first = yield from self._count_by_region(list(first.values()), _FOR_REGIONS)
        by_column = dict(zip(first, counted_first, strict=True))

        names = self._names(by_column)
        present = self._of(names, by_column)
        worst, poor = suspects(present, names), doubtful(present.values(), names)
        second = {}
        for name in (name for name, is_swap in worst.items() if is_swap):
            if sound := [each for each in chosen[name][1:] if each.cells.name not in poor]:
                second[name] = (by_column[name].cells, sound[0])
        wanted = [*(first[name] for name in worst), *second.values()]
        again = yield from self._count_by_region(wanted, self._left)
        for counts in again[: len(worst)]:
            by_column[counts.cells.name] = by_column[counts.cells.name].pooled_with(counts)

        names = self._names(by_column)
        seconds = self._of(names, dict(zip(second, again[len(worst) :], strict=True)))
        of_swaps = {name: seconds.get(name) for name, is_swap in worst.items() if is_swap}
        by_column = self._of(names, by_column)
        return self._answer(by_column, faults(by_column, of_swaps, names), names)

    def _witnesses(self, columns: Sequence[Cells]) -> Asking[dict[str, list[Witness]]]:
        """A column about the region itself goes with much over all regions, but not within one."""
        chosen: dict[str, list[Witness]] = {each.name: [] for each in columns}
        if not pairs_to_count(columns):
            return chosen
        roughly = yield from self._count_by_region(
            [(each, None) for each in columns], _FOR_A_GLANCE
        )
        columns = [each.cells for each in roughly if not each.describes_the_region]
        pairs = pairs_to_count(columns)
        tables = [(columns[first].axis, columns[second].axis) for first, second in pairs]
        counted = yield from self._count(tables, _FOR_PAIRS)
        poor = doubtful(roughly, self._regions)
        for name, found in witnesses(columns, dict(zip(pairs, counted, strict=True))).items():
            chosen[name] = sorted(found, key=lambda witness: witness.cells.name in poor)
        return chosen

    def _names(self, by_column: dict[str, Counts]) -> list[str]:
        """Return the regions that are still there. The unnamed ones count if they have rows."""
        gone = set(self._rounds.absent)
        if self._respondents.has_others and not next(iter(by_column.values())).sizeable[-1]:
            gone.add(OTHER)
        return [name for name in self._regions if name not in gone]

    def _of(self, names: list[str], by_column: dict[str, Counts]) -> dict[str, Counts]:
        kept = np.isin(self._regions, names)
        return {name: replace(each, values=each.values[kept]) for name, each in by_column.items()}

    def _answer(
        self, by_column: dict[str, Counts], found: list[Fault], names: list[str]
    ) -> Checked:
        sizes = [each.by_cell.sum(axis=1) for each in by_column.values()]
        accused = {(fault.region, fault.column) for fault in found}
        return Checked(
            rows=dict(zip(names, np.mean(sizes, axis=0).clip(0).round().tolist(), strict=True)),
            absent=self._rounds.absent,
            faults=tuple(found),
            differences=tuple(describing.differences(by_column, names, accused)),
            fewest_rows=describing.fewest_rows(by_column),
            blind_to_swaps=tuple(describing.blind_to_swaps(by_column)),
        )

    def _count_by_region(
        self, columns: Sequence[tuple[Cells, Witness | None]], part: float
    ) -> Asking[list[Counts]]:
        shown = self._respondents
        region = RegionAxis(names=shown.shown, others=shown.has_others)
        tables: list[Table] = [
            (*[region] * (not self._apart), cells.axis, *([witness.axis] if witness else []))
            for cells, witness in columns
        ]
        counted, found = (yield from self._count(tables, part, self._apart)), []
        for (cells, witness), (counts, stddev) in zip(columns, counted, strict=True):
            values = counts.reshape(len(self._regions), cells.axis.size, -1)
            found.append(Counts(cells, witness, values, stddev, self._schema.rows_per_person))
        return found

    def _count(
        self, tables: Sequence[Table], part: float, of_each_node: bool = False
    ) -> Asking[list[Noisy]]:
        """Ask for the tables, in as many rounds as they need, for this part of μ²."""
        found = []
        for layout in _layouts(tables):
            finished = yield layout, part * len(layout.tables) / len(tables)
            queries = answered(finished)
            stddev = GaussianSum.stddev_of_total(queries[:1] if of_each_node else queries) / UNIT
            answers = [finished.total]
            if of_each_node:
                nothing = np.zeros(len(finished.total))
                answers = [
                    np.asarray(finished.updates.get(name, nothing), float) for name in self._regions
                ]
            plan = layout.residual_plan()
            for table in layout.tables:
                counts = np.array([plan.estimate(each / UNIT, table) for each in answers])
                deviation = stddev * math.sqrt(plan.residual_variance(table))
                found.append(Noisy(counts if of_each_node else counts[0], deviation))
        return found

    def _query(self, layout: Layout, part: float) -> TablesQuery:
        noise = self._rounds.noise(part)
        return TablesQuery(noise=noise, layout=layout, measure=Sums(statistic="count"))


def _layouts(tables: Sequence[Table]) -> Iterator[Layout]:
    """Yield the tables in their order, as many at a time as one query may have."""

    def fit(some: Sequence[Table]) -> bool:
        cells = sum(math.prod(axis.size for axis in table) for table in some)
        return len(set().union(*some)) <= MOST_COLUMNS and cells <= MOST_CELLS

    while tables:
        count = bisect(
            range(1, min(len(tables), MOST_TABLES) + 1), False, key=lambda n: not fit(tables[:n])
        )
        some, tables = tables[:count], tables[count:]
        axes = list(dict.fromkeys(axis for table in some for axis in table))
        yield Layout.from_dict({"axes": axes, "tables": [list(map(axes.index, t)) for t in some]})
