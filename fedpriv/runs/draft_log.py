"""What schema drafts have spent outside any run: in a sweep, in failed attempts, or for a file.

A sweep keeps its record in its folder. A table has one in the user's state folder, which goes by
the table's path and never its content: no row may decide what is charged.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import FedprivError, on_os_error
from fedpriv.core.files import Json
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets.schema import fold

FORMAT = 1
_SWEEP_FILE, _SWEEP_FORMAT = "drafts.json", 1


class Spent(Frozen):
    format: int = FORMAT
    # Of attempts that ended without a run or a schema file. The next to succeed takes them on.
    unclaimed: tuple[SchemaCost, ...] = ()
    # What the last such attempt had learned, so that correcting a setting need not pay again.
    kept: Json | None = None
    written: SchemaCost | None = None  # all drafts that were written to schema files, together
    written_names: tuple[str, ...] = ()  # the `draft` of each


@dataclass(frozen=True)
class DraftLog:
    path: Path | None  # None for a DataFrame, which has no name to be known by

    @staticmethod
    def of(table: str | None, person: str | None) -> "DraftLog":
        """Costs for a person and for a record do not add up, so each unit has its own."""
        if table is None:
            return DraftLog(None)
        name = files.digest([str(Path(table).expanduser().resolve()), fold(person or "")])
        return DraftLog(files.state_folder() / "drafts" / f"{name[:32]}.json")

    def read(self) -> Spent:
        if self.path is None or not self.path.exists():
            return Spent()
        content = files.read_versioned(self.path, FORMAT)
        if not files.is_intact(content):
            raise FedprivError(
                f"{self.path}, the record of what drafts of this table spent, was changed.",
                "Restore it from a copy, or write a schema from your codebook.",
            )
        del content["sha256"]
        return Spent.from_dict(content)

    def require_writable(self) -> None:
        """Refuse, before anything is spent, if it could not be put on record."""
        with self._editing():
            pass

    def add_unclaimed(self, costs: Collection[SchemaCost], kept: Json | None = None) -> None:
        with self._editing() as spent:
            self._write(
                spent.replace(unclaimed=[*dict.fromkeys([*spent.unclaimed, *costs])], kept=kept)
            )

    def claim(self, costs: Collection[SchemaCost]) -> None:
        """Note that a run now counts these costs."""
        if set(self.read().unclaimed) & set(costs):
            with self._editing() as spent:
                left = [cost for cost in spent.unclaimed if cost not in costs]
                self._write(spent.replace(unclaimed=left, kept=None))

    def add_written(self, cost: SchemaCost) -> SchemaCost:
        """Note a draft that is to be written, and return its cost with that of all before it."""
        from fedpriv.privacy.selection import combined

        with self._editing() as spent:
            earlier = [*filter(None, [spent.written]), *spent.unclaimed]
            total = combined([*earlier, cost]) if earlier else cost
            self._write(Spent(written=total, written_names=(*spent.written_names, cost.draft)))
        return total

    def current(self, cost: SchemaCost) -> SchemaCost:
        """Return a draft's cost plus that of later drafts, which the user saw before choosing."""
        spent = self.read()
        return spent.written if spent.written and cost.draft in spent.written_names else cost

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Spent]:
        if self.path is None:
            yield Spent()
            return
        with on_os_error(
            f"Cannot record the draft's cost in {self.path.parent}",
            "Set XDG_STATE_HOME to a folder that you may write.",
        ):
            files.make_folder(self.path.parent, 0o700)
            self.path.with_suffix(".lock").touch()
        with files.locked(self.path.with_suffix(".lock"), wait=True):
            yield self.read()

    def _write(self, spent: Spent) -> None:
        if self.path is not None:
            files.write_json(self.path, files.with_checksum(spent.to_dict()), private=True)


def spent_on_drafts(sweep: Path) -> list[SchemaCost]:
    """Return what a sweep's drafts cost, including those that failed or that no job used."""
    if not (path := sweep / _SWEEP_FILE).exists():
        return []
    if not files.is_intact(content := files.read_versioned(path, _SWEEP_FORMAT)):
        raise files.damaged(path)
    return [SchemaCost.from_dict(cost) for cost in content["costs"]]


def note_drafts(sweep: Path, costs: Iterable[SchemaCost]) -> None:
    with files.locked(sweep / f".{_SWEEP_FILE}.lock", wait=True):
        known = [cost.to_dict() for cost in dict.fromkeys([*spent_on_drafts(sweep), *costs])]
        content = {"format": _SWEEP_FORMAT, "costs": known}
        files.write_json(sweep / _SWEEP_FILE, files.with_checksum(content))
