"""What a region keeps between the steps of secure aggregation.

It lies in the region's folder: Flower's own state is lost on a restart, rolled back on an
exception, and belongs to a node, which in a simulation serves several regions.
"""

import contextlib
import fcntl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field

from fedpriv.core import files
from fedpriv.core.view import Words
from fedpriv.strategies.aggregation.secure.steps import PublicKeys, Revealed, Session, Step
from fedpriv.strategies.messages import Refusal, Wire

Stage = Literal["advertised", "shared", "masked"]
_CONTRIBUTION_FORMAT = 1


class Secrets(Wire):
    """A session's. They are deleted once the region has helped to unmask it."""

    format: Literal[1] = 1
    session: Session
    stage: Stage
    encryption_key: bytes = Field(validation_alias="box_key", serialization_alias="box_key")
    mask_key: bytes
    seed: bytes
    public: dict[str, PublicKeys]  # of all that advertised
    held: dict[str, bytes]  # by owner: a share of its seed, then one of its mask key


class Unmasked(Wire):
    """The one sum of a round that the region has helped to unmask. It stays."""

    format: Literal[1] = 1
    session: str
    revealed: Revealed


Kept = TypeVar("Kept", Secrets, Unmasked)


@dataclass(frozen=True)
class SecureState:
    folder: Path

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Two requests at once must not both find a step unanswered."""
        with (self.folder / "secure.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def secrets(self, step: Step, stage: Stage) -> Secrets:
        """Each step is answered once, and in order."""
        found = self._read(Secrets, "secrets", step.round)
        if found is None or found.session.id != step.session:
            raise Refusal("it holds no secrets for this attempt at the round")
        if found.stage != stage:
            raise Refusal("it answers each step of secure aggregation once, and in order")
        return found

    def save_secrets(self, secrets: Secrets) -> None:
        self._write("secrets", secrets.session.round, secrets)

    def forget_secrets(self, last_round: int) -> None:
        for path in self.folder.glob("secrets-*.json"):
            if int(path.stem.removeprefix("secrets-")) <= last_round:
                path.unlink()

    def unmasked(self, round_number: int) -> Unmasked | None:
        return self._read(Unmasked, "unmasked", round_number)

    def save_unmasked(self, round_number: int, unmasked: Unmasked) -> None:
        self._write("unmasked", round_number, unmasked)

    def contribution(self, round_number: int, terms: str) -> Words | None:
        """Return what the region has masked for this round before, if anything."""
        path = self._path("contribution", round_number, "safetensors")
        if not path.exists():
            return None
        tensors, notes = files.read_tensors(path)
        files.require_format(path, notes, _CONTRIBUTION_FORMAT)
        if notes.get("terms") != terms:
            raise Refusal(
                "it has answered this round on other terms (model, plan or weights), "
                "and the difference of two sums would expose an update"
            )
        return tensors["words"]

    def save_contribution(self, round_number: int, terms: str, words: Words) -> None:
        path = self._path("contribution", round_number, "safetensors")
        notes = {"format": _CONTRIBUTION_FORMAT, "terms": terms}
        files.write_tensors(path, {"words": words}, notes, private=True)

    def _path(self, name: str, round_number: int, suffix: str = "json") -> Path:
        return self.folder / f"{name}-{round_number:04d}.{suffix}"

    def _read(self, kind: type[Kept], name: str, round_number: int) -> Kept | None:
        path = self._path(name, round_number)
        try:
            return kind.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise files.damaged(path) from None  # the cause would quote secrets

    def _write(self, name: str, round_number: int, kept: Wire) -> None:
        path = self._path(name, round_number)
        files.write_atomically(path, kept.model_dump_json().encode(), private=True)
