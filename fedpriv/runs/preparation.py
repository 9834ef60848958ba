"""From a table to the regions of a run. What the user has not declared is learned with noise.

That is the schema, the regions' names and their sizes. It is paid for out of the run's own ε.
"""

import contextlib
import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.schema_cost import SEEDED, SchemaCost
from fedpriv.core.settings.base import Frozen
from fedpriv.core.settings.dataset import DIVISION_KEYS, DatasetSettings
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.division import (
    FederatedData,
    StableDraws,
    divide_by_sizes,
    kept_rows,
    require_fitting,
)
from fedpriv.datasets.drafting.private import completed, draft_privately, target_only
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.load import load, load_table, table_records, undescribed_groups
from fedpriv.datasets.records import Records
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.schema_file import given_schema, read_schema
from fedpriv.datasets.sizes import Sizes, declared_sizes, has_private_names, release_sizes
from fedpriv.datasets.table import Table
from fedpriv.datasets.unit import require_unit
from fedpriv.datasets.writing import values_to_keep
from fedpriv.jobs.planning import asked_epsilon
from fedpriv.privacy.randomness import SecureStream, SeededStream
from fedpriv.runs.draft_log import DraftLog, Spent, note_drafts
from fedpriv.store.run import MANIFEST, SWEEP

if TYPE_CHECKING:
    from fedpriv.privacy.selection import Selector

# What each release takes of the run's budget: the fraction of μ², and of δ.
_FRACTIONS = {
    "schema": (0.3, 0.25),
    "groups": (0.05, 0.05),  # and a cap on weights, where a declared schema lacks them
    "regions": (0.04, 0.05),  # their names and sizes
    "sizes": (0.02, 0.001),
}
_LEAST_LEFT = 0.25  # of the budget, after attempts that failed
_USUAL_ROUNDS, _USUAL_NOISE, _BATCHES_IN_AN_EPOCH = 30, 2.0, 16


class Learned(Frozen):
    """All that was released about a table before training, and what it cost."""

    key: str  # of the settings that it holds for
    drop: tuple[str, ...]  # the columns that were left out of it
    table_schema: Schema
    sizes: Sizes
    charged: tuple[SchemaCost, ...]
    budget: float  # the μ of the run that it was a part of


@dataclass
class Preparation:
    """A table as one run's settings ask for it.

    Args:
        settings: The run's.
        frame: The table, in place of dataset.path.
        schema: A schema, in place of dataset.schema.
        verbatim: Whether drafted classes are the target's values exactly as they are spelled.
        earlier: The record of the table's drafts, if it is not to be read now.
    """

    settings: Settings
    frame: pd.DataFrame | None = None
    schema: Schema | None = None
    verbatim: bool = False
    earlier: Spent | None = None
    _spent: list[SchemaCost] = field(default_factory=list)
    _notices: list[str] = field(default_factory=list)
    _read: dict[Schema, Records] = field(default_factory=dict)

    @cached_property
    def is_private(self) -> bool:
        """Whether the run is to state an ε, which exact facts about the table would make false."""
        settings = self.settings
        if settings.dataset.name != "table" or not settings.mechanism.guarantees:
            return False
        if self._given is None:
            return not settings.dataset.infers_schema
        return not self._given.inferred and settings.randomness == "secure"

    def data(self) -> FederatedData:
        with self.for_a_run() as data:
            return data

    @contextlib.contextmanager
    def for_a_run(self) -> Iterator[FederatedData]:
        """Yield the regions. If the block fails or is killed, what was spent stays on record."""
        learned = self._from_the_sweep()
        if learned is None and not self.is_private:
            yield self._exactly()
            return
        learned = learned or self._learn()
        # Before anything is shown, since a kill would leave no time for it.
        if self._sweep_file:
            note_drafts(self._sweep_file.parent.parent, learned.charged)
        elif learned.charged:
            self._log.add_unclaimed(learned.charged, self._to_keep(learned))
        dataset, schema = self.settings.dataset, learned.table_schema
        if more := [name for name in dataset.drop if name not in learned.drop]:
            schema = given_schema(DatasetSettings(drop=tuple(more)), schema) or schema
        data = divide_by_sizes(self._records(schema), dataset, self.settings.seed, learned.sizes)
        values = values_to_keep(schema.target, self._table)
        yield replace(data, charged=learned.charged, class_values=values)
        self._log.claim(learned.charged)

    def on_behalf_of(self, jobs: Sequence["Preparation"]) -> "Preparation":
        """Return a preparation that keeps each column that one of `jobs` uses."""
        dataset = self.settings.dataset
        drop = [n for n in dataset.drop if all(n in job.settings.dataset.drop for job in jobs)]
        settings = self.settings.replace(dataset=dataset.replace(drop=drop))
        return Preparation(settings, self.frame, self.schema, earlier=self._log.read())

    def share_with_the_sweep(self) -> None:
        """Learn the table for all jobs of the sweep that read it alike, unless that is done."""
        if (path := self._sweep_file) and not path.exists():
            learned = self._learn()
            note_drafts(path.parent.parent, learned.charged)
            self._log.claim(learned.charged)
            files.write_json(path, files.with_checksum(learned.to_dict()), private=True)
            for notice in self._notices:
                notify(notice)

    @cached_property
    def key(self) -> str:
        """Equal for settings under which the same schema and sizes serve."""
        dataset = self.settings.dataset
        asked = dataset.model_dump(mode="json", exclude={*DIVISION_KEYS, "drop"})
        schema = read_schema(dataset.schema_file) if dataset.schema_file else self.schema
        return files.digest([asked, bool(dataset.skew), schema and schema.to_dict()])[:32]

    @cached_property
    def budget(self) -> float:
        """The μ of the whole run: that of its ε, or else a guess from its noise multiplier."""
        from fedpriv.privacy.selection import mu_of

        settings, mechanism = self.settings, self.settings.mechanism
        if epsilon := asked_epsilon(mechanism):
            return mu_of(epsilon, mechanism.delta)
        in_a_round = math.sqrt(settings.train.local_epochs / _BATCHES_IN_AN_EPOCH)
        if settings.is_full_batch or mechanism.name == "gaussian":
            in_a_round = 1.0
        rounds, multipliers = settings.train.rounds or _USUAL_ROUNDS, mechanism.multipliers
        mu = in_a_round * math.sqrt(rounds) / max(multipliers, default=_USUAL_NOISE)
        # With less than that of ε = 1, a draft would fail on most tables.
        least = mu_of(1, mechanism.delta) if self._given is None else 0.0
        return min(max(mu, least), mu_of(10, mechanism.delta))

    @cached_property
    def _given(self) -> Schema | None:
        dataset = self.settings.dataset
        # Whether a weight needs a cap is known only once the schema is read.
        schema = given_schema(dataset.replace(weight=None), self.schema)
        learns = self.settings.mechanism.guarantees and self.settings.randomness == "secure"
        if schema and (schema.weight or dataset.weight_cap or schema.inferred or not learns):
            schema = given_schema(dataset, self.schema)
        if schema and schema.drafted and schema.cost:
            return schema.with_cost(
                DraftLog.of(self._path, schema.cost.person).current(schema.cost)
            )
        return schema

    @property
    def _path(self) -> str | None:
        return self.settings.dataset.path if self.frame is None else None

    @cached_property
    def _log(self) -> DraftLog:
        """A seeded run must repeat, and protects nobody, so it takes no part in the record."""
        seeded = self.settings.randomness == "seeded"
        return DraftLog.of(None if seeded else self._path, self._person)

    @property
    def _person(self) -> str | None:
        return self._given.person_column if self._given else self.settings.dataset.person

    @cached_property
    def _table(self) -> Table:
        dataset, given = self.settings.dataset, self._given
        if (source := self._path if self.frame is None else self.frame) is None:
            raise FedprivError("dataset=table needs a file.", "Add dataset.path=FILE.")
        table = read_table(source, dataset, schema=given or target_only(dataset), strict=True)
        require_unit(table, given or dataset)
        require_fitting(dataset, given, bool((given or dataset).region or table.files))
        return table

    def _records(self, schema: Schema) -> Records:
        if schema not in self._read:
            declared = self._given is not None
            self._read[schema] = table_records(
                self._table, schema, self.settings.dataset, self._notices, declared=declared
            )
        return self._read[schema]

    def _exactly(self) -> FederatedData:
        dataset, seed = self.settings.dataset, self.settings.seed
        stable = self.settings.randomness == "secure"
        if dataset.name == "table":
            stable &= self._given is not None and not self._given.inferred
            if self.frame is not None:
                return load_table(self.frame, dataset, seed, stable=stable, schema=self.schema)
        return load(dataset, seed, stable=stable)

    @property
    def _sweep_file(self) -> Path | None:
        folder = Path(self.settings.out or ".").expanduser().resolve().parent
        in_sweep = self.settings.out and self.settings.dataset.name == "table"
        if not (in_sweep and (folder / SWEEP).exists()):
            return None
        return folder / "private" / f"table-{self.key}.json"

    def _from_the_sweep(self) -> Learned | None:
        if not ((path := self._sweep_file) and path.exists()):
            return None
        if not files.is_intact(content := files.read_json(path)):
            raise files.damaged(path)
        del content["sha256"]
        return learned if self._suits(learned := Learned.from_dict(content)) else None

    def _suits(self, learned: Learned) -> bool:
        """Whether this run can use it, and still keep most of its budget for the training."""
        mechanism = self.settings.mechanism
        if not set(learned.drop) <= set(self.settings.dataset.drop):
            return False
        if not mechanism.guarantees:
            return True
        seeded = any(cost.is_seeded for cost in learned.charged)
        protects = not seeded or self.settings.randomness == "seeded"
        delta = math.fsum(cost.delta for cost in learned.charged)
        return protects and learned.budget <= 1.3 * self.budget and delta < mechanism.delta

    def _to_keep(self, learned: Learned) -> files.Json:
        changed = Path(self._path or "").expanduser()
        return {
            "learned": learned.to_dict(),
            "changed": changed.exists() and changed.stat().st_mtime,
        }

    def _learn(self) -> Learned:
        table, earlier = self._table, self.earlier or self._log.read()
        if earlier.kept:
            kept = Learned.from_dict(earlier.kept["learned"])
            same = kept.key == self.key and earlier.kept == self._to_keep(kept)
            if same and self._suits(kept) and self.budget <= 1.3 * kept.budget:
                return kept
        # A schema that the user wrote owes nothing to a draft that failed.
        carried = [c for c in earlier.unclaimed if not (self._given and c.kind == "schema")]
        try:
            schema = self._learn_schema(table, carried)
            sizes = self._learn_sizes(self._records(schema), carried)
        except FedprivError as error:
            if not self._spent:
                raise
            self._log.add_unclaimed(self._spent)
            if self._sweep_file:
                note_drafts(self._sweep_file.parent.parent, self._spent)
            raise FedprivError(f"{error.cause} {self._about_failure()}", error.fix) from error
        return Learned(
            key=self.key,
            drop=self.settings.dataset.drop,
            table_schema=schema,
            sizes=sizes,
            charged=(*carried, *self._spent),
            budget=self.budget,
        )

    def _learn_schema(self, table: Table, carried: Sequence[SchemaCost]) -> Schema:
        dataset, given = self.settings.dataset, self._given
        if given is None:
            with self._asking("schema", carried) as selector:
                draft = draft_privately(table, dataset, selector, verbatim=self.verbatim)
            self._notices += draft.notices
            return draft.schema.with_cost(self._spent[-1] if self._spent else None)
        groups = undescribed_groups(table, given, dataset)
        weight = None if given.weight else dataset.weight
        if groups or weight:
            with self._asking("groups", carried, given.rows_per_person) as selector:
                return completed(table, given, groups, weight, selector)
        return given

    def _learn_sizes(self, records: Records, carried: Sequence[SchemaCost]) -> Sizes:
        if declared := declared_sizes(records):
            return declared
        schema = records.encoding.schema
        rows = kept_rows(records, StableDraws.of(records, self.settings.seed))
        kind = "regions" if has_private_names(records) else "sizes"
        with self._asking(kind, carried, schema.rows_per_person) as selector:
            return release_sizes(records, rows, self.settings.dataset, selector)

    @contextlib.contextmanager
    def _asking(
        self, kind: str, carried: Sequence[SchemaCost], rows: int = 1
    ) -> Iterator["Selector"]:
        """Yield the budget for one kind of release, and note what was spent of it."""
        from fedpriv.privacy.selection import THRESHOLD_FRACTION, Selector, gaussian_cost

        self._log.require_writable()
        (mu, delta), (of_mu, of_delta) = self._left_after(carried), _FRACTIONS[kind]
        mu, delta, seed = mu * math.sqrt(of_mu), delta * of_delta, self.settings.seed
        seeded = self.settings.randomness == "seeded"
        stream = SeededStream(seed, "preparation", kind) if seeded else SecureStream()
        selector = Selector(mu, THRESHOLD_FRACTION * delta, stream, rows)
        try:
            yield selector
        finally:
            if selector.spent_mu:
                name = f"{kind}-{f'{SEEDED}{seed}' if seeded else secrets.token_hex(8)}"
                delta *= 1 - selector.left
                self._spent.append(gaussian_cost(selector.spent_mu, delta, name, self._person))

    def _left_after(self, carried: Sequence[SchemaCost]) -> tuple[float, float]:
        """Return the μ and the δ that failed attempts have left of the run's budget."""
        delta = self.settings.mechanism.delta
        mu_left = 1 - sum((cost.mu or 0) ** 2 for cost in carried) / self.budget**2
        delta_left = 1 - sum(cost.delta for cost in carried) / delta
        if not asked_epsilon(self.settings.mechanism):  # a given noise has no limit to keep to
            mu_left = 1.0
        if min(mu_left, delta_left) < _LEAST_LEFT:
            raise FedprivError(
                f"Earlier attempts on {self._path} that ended without a run have spent "
                f"ε = {_epsilon_of(carried, delta):.2g}, which leaves too little of this run's.",
                "Raise mechanism.epsilon and mechanism.delta, or declare a schema with `sizes`, "
                "which needs no counts.",
            )
        return self.budget * math.sqrt(mu_left), delta * delta_left

    def _about_failure(self) -> str:
        epsilon = _epsilon_of(self._spent, self.settings.mechanism.delta)
        counted = ", which the next draft of this file counts" if self._log.path else ""
        return f"The attempt spent ε = {epsilon:.2g}{counted}."


def share_among(jobs: Sequence[Preparation]) -> dict[int, FedprivError]:
    """Learn each table of a sweep once, within the smallest budget of the jobs that read it.

    Return why a job cannot start, by its position in `jobs`.
    """
    alike: dict[str, list[int]] = {}
    for at, job in enumerate(jobs):
        with contextlib.suppress(FedprivError):  # the job fails by itself, and says why
            if job.is_private and not Path(job.settings.out or "", MANIFEST).exists():
                alike.setdefault(job.key, []).append(at)
    # All read the record of earlier drafts first, so that none takes on another's failure.
    leaders = []
    for places in alike.values():
        own = [jobs[at] for at in places]
        secure = [job for job in own if job.settings.randomness == "secure"]
        leaders.append(min(secure or own, key=lambda job: job.budget).on_behalf_of(own))
    failures: dict[int, FedprivError] = {}
    for places, leader in zip(alike.values(), leaders, strict=True):
        try:
            leader.share_with_the_sweep()
        except FedprivError as error:
            failures |= dict.fromkeys(places, error)
    return failures


def _epsilon_of(costs: Sequence[SchemaCost], delta: float) -> float:
    from fedpriv.privacy.selection import epsilon_of

    return epsilon_of(math.hypot(*(cost.mu or 0 for cost in costs)), delta)
