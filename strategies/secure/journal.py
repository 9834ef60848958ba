"""A round whose unmasking has begun. It is finished later if need be, and never started afresh.

A second attempt with other survivors would give a second sum, and the difference of the two could
be one region's update. Regions refuse that, so the server must not lose the first attempt.
"""

from dataclasses import dataclass

from fedpriv.core import files
from fedpriv.core.saved_run import SavedRun
from fedpriv.core.view import Words
from fedpriv.strategies.messages import Wire
from fedpriv.strategies.secure.steps import Bytes32, Session

FORMAT = 1
_FILE = "rounds/unmasking.safetensors"


class Notes(Wire):
    session: Session
    mask_keys: dict[str, Bytes32]  # public; of all that shared their secrets
    failures: dict[str, str]
    bytes_sent: int
    bytes_received: int


@dataclass(frozen=True)
class Collected:
    notes: Notes
    masked: dict[str, Words]  # the survivors', in the recipe's order


def save(run: SavedRun, collected: Collected) -> None:
    tensors = {f"masked/{name}": words for name, words in collected.masked.items()}
    run.write_tensors(_FILE, tensors, {"format": FORMAT, "json": collected.notes.model_dump_json()})


def load(run: SavedRun, number: int) -> Collected | None:
    if not (run.path / _FILE).exists():
        return None
    tensors, header = run.read_tensors(_FILE)
    files.require_format(run.path / _FILE, header, FORMAT)
    notes = Notes.model_validate_json(header["json"])
    if notes.session.round != number:
        return None
    keys = {name: f"masked/{name}" for name in notes.session.weights}
    return Collected(notes, {name: tensors[key] for name, key in keys.items() if key in tensors})


def discard(run: SavedRun) -> None:
    (run.path / _FILE).unlink(missing_ok=True)
