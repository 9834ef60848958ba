"""A round whose unmasking has begun. It is finished later if need be, and never started afresh.

A second attempt with other survivors would give a second sum, and the difference of the two could
be one region's update. Regions refuse that, so the server must not lose the first attempt.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedpriv.core import files
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.stored.run import SavedRun
from fedpriv.core.view import Words
from fedpriv.strategies.aggregation.secure import fixed_point, primitives
from fedpriv.strategies.aggregation.secure.steps import Bytes32, Revealed, Session
from fedpriv.strategies.messages import Request, Wire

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


class Journal:
    """Keeps that round in memory, and in the run's folder if there is one."""

    def __init__(self, run: SavedRun | None) -> None:
        self._run = run
        self._kept: Collected | None = None

    def save(self, collected: Collected) -> None:
        self._kept = collected
        if self._run:
            tensors = {f"masked/{name}": words for name, words in collected.masked.items()}
            notes = {"format": FORMAT, "json": collected.notes.model_dump_json()}
            self._run.write_tensors(_FILE, tensors, notes)

    def load(self, number: int) -> Collected | None:
        if self._run and not self._kept and (self._run.path / _FILE).exists():
            tensors, header = self._run.read_tensors(_FILE)
            files.require_format(self._run.path / _FILE, header, FORMAT)
            notes = Notes.model_validate_json(header["json"])
            keys = {name: f"masked/{name}" for name in notes.session.weights}
            masked = {name: tensors[key] for name, key in keys.items() if key in tensors}
            self._kept = Collected(notes, masked)
        return self._kept if self._kept and self._kept.notes.session.round == number else None

    def discard(self) -> None:
        self._kept = None
        if self._run:
            (self._run.path / _FILE).unlink(missing_ok=True)


def strip(
    collected: Collected, revealed: Mapping[str, Revealed], model: Floats, request: Request
) -> dict[str, Words]:
    """Each survivor's vector with only the masks between survivors left on it.

    `request` is any region's of that round.
    """
    session, public = collected.notes.session, collected.notes.mask_keys
    context, size, positions = (
        session.mask_context(model, request),
        request.query.size,
        session.positions,
    )
    holders = {positions[name]: revealed[name] for name in list(revealed)[: session.threshold]}
    stripped = {}
    for name, words in collected.masked.items():
        seed = primitives.combine({at: shares.seeds[name] for at, shares in holders.items()})
        stripped[name] = words - primitives.mask(seed, context, size)
    for gone in public.keys() - stripped.keys():
        key = primitives.combine({at: shares.mask_keys[gone] for at, shares in holders.items()})
        for name, words in stripped.items():
            words += primitives.pair_masks(gone, key, {name: public[name]}, context, size)
    return stripped


def weighted_mean(stripped: Mapping[str, Words], weights: Mapping[str, int]) -> Doubles | None:
    """None if the masks do not cancel. `weights` are those of all regions that were asked."""
    total = fixed_point.decode(np.sum(list(stripped.values()), axis=0, dtype=np.uint64))
    if np.abs(total).max() > 1.001 * fixed_point.LIMIT:
        return None
    return total * (sum(weights.values()) / sum(weights[name] for name in stripped))
