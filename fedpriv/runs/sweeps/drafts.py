"""What a sweep has spent on drafts, including those that failed and those that no job then used."""

from collections.abc import Iterable
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.schema_cost import SchemaCost

FORMAT = 1
FILE = "drafts.json"


def spent_on_drafts(sweep: Path) -> list[SchemaCost]:
    if not (path := sweep / FILE).exists():
        return []
    if not files.is_intact(content := files.read_versioned(path, FORMAT)):
        raise files.damaged(path)
    return [SchemaCost.from_dict(cost) for cost in content["costs"]]


def note_drafts(sweep: Path, costs: Iterable[SchemaCost]) -> None:
    with files.locked(sweep / f".{FILE}.lock", wait=True):
        known = [cost.to_dict() for cost in dict.fromkeys([*spent_on_drafts(sweep), *costs])]
        files.write_json(sweep / FILE, files.with_checksum({"format": FORMAT, "costs": known}))
