"""A run's folder. docs/formats.md describes the files."""

import contextlib
import fcntl
import importlib.metadata
import os
import platform
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedpriv.core import files
from fedpriv.core.errors import FedprivError, on_os_error
from fedpriv.core.files import Json, Tensors, digest
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.base import Count, Frozen, stored_when_set
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.terms import NoisySize
from fedpriv.store import older
from fedpriv.store.log import Log
from fedpriv.store.rounds import SavedRound
from fedpriv.store.study_ledger import QUESTIONS, StudyLedger

FORMAT = (
    4  # from 2 on, every JSON file of a run has a checksum; from 4 on, a model may have regions
)

_PACKAGES = ("fedpriv", "flwr", "torch", "opacus", "dp-accounting", "opendp", "numpy")


def installed_versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"python": platform.python_version(), **versions}


class Manifest(Frozen):
    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    created: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    versions: dict[str, str] = Field(default_factory=installed_versions)
    origin: Literal["simulation", "deployment"] = "simulation"
    settings: Settings
    recipe: Recipe | None = None  # of its training
    sizes: dict[str, Count] = stored_when_set({})  # the regions' public ones, without a recipe
    table_schema: Schema
    # The nodes' own schema, where `table_schema` was derived from it to predict another column.
    kit_schema: Schema | None = stored_when_set()
    fingerprint: str  # of the data; in a deployment, of the schema and the declared sizes
    rows: int
    test_rows: dict[str, int]
    stream_salt: str = ""  # keeps seeded noise apart between runs that share a seed
    scored: bool = False  # whether noisy scores of held-out rows are to follow the training
    # Whether its sizes, value labels, sample and inferred schema counted as public, outside ε.
    uncharged_facts: bool = stored_when_set(False)

    @property
    def names(self) -> list[str]:
        return self.recipe.names if self.recipe else list(self.sizes)

    @property
    def training(self) -> Recipe:
        if self.recipe is None:
            raise FedprivError("This run trains no model.", "Name the folder of one that does.")
        return self.recipe

    def new_log(self, sizes: Mapping[str, NoisySize] | None = None) -> Log:
        """Return the log before the first round, with what the schema and `sizes` have cost."""
        charged = self.recipe.charged if self.recipe else ()
        return Log(filter(None, (*charged, self.table_schema.cost)), sizes)

    @property
    def schema_digest(self) -> str:
        return digest(self.table_schema.to_dict())

    @property
    def regions_schema(self) -> Schema:
        """The schema with which the regions have read their rows."""
        return self.kit_schema or self.table_schema

    @property
    def other_target(self) -> str | None:
        """The column that the model predicts, unless it is the target of the regions' schema."""
        return self.table_schema.target.column if self.kit_schema else None


MANIFEST, REQUESTS, SWEEP = "run.json", "requests.json", "sweep.json"
TRAINING_ROUNDS = "rounds"
SUMMARY, CLASS_VALUES = "summary.json", "classes.json"
WRITING, PRIVATE_WRITING = "writing.json", "private/writing.json"

# All that a run or a sweep has written if it was stopped before its manifest.
_LEFTOVER = re.compile(
    r"rounds/(0000\.safetensors)?|private/(rows-\d+\.safetensors)?"
    r"|((rounds|private)/)?\.[^/]+\.\d+\.partial"
)


@dataclass(frozen=True)
class SavedRun:
    """Full access to a run. Attacks get a `View` of it instead."""

    path: Path
    manifest: Manifest

    @staticmethod
    @contextlib.contextmanager
    def create(
        path: Path, manifest: Manifest, sizes: Mapping[str, NoisySize] | None = None
    ) -> Iterator["SavedRun"]:
        """Claim an unused folder. It becomes a run once the block has filled it.

        `sizes` are those that nodes have released with noise.
        """
        run = SavedRun(path, manifest)
        with on_os_error(f"Cannot create a run in {path}", "Choose another out=FOLDER."):
            files.make_folder(path)
        with run.exclusive():
            claim(path)
            run.write_json(REQUESTS, manifest.new_log(sizes).to_dict())
            yield run
            files.write_json(path / MANIFEST, files.with_checksum(manifest.to_dict()))

    @staticmethod
    def open(path: Path | str) -> "SavedRun":
        path = Path(path)
        if not (path / MANIFEST).exists():
            fix = "Name the folder that `fedpriv run` printed, or one job's folder of a sweep."
            if (path.parent / SWEEP).exists():
                fix = "Continue its sweep: give `fedpriv resume` the folder above."
            elif (path / "study.json").exists():
                fix = f"It is a study. Name the folder of a model in {path / QUESTIONS}."
            elif path.is_dir() and _is_unused(path):
                fix = "Nothing was trained there. Give the command that started it again."
            raise FedprivError(f"{path} is not a saved run: it has no {MANIFEST}.", fix)
        content = _read_checked(path / MANIFEST)
        try:
            return SavedRun(path, Manifest.from_dict(older.manifest(content, path)))
        except (FedprivError, KeyError, TypeError) as error:
            raise files.damaged(path / MANIFEST) from error

    @property
    def settings(self) -> Settings:
        return self.manifest.settings

    @property
    def recipe(self) -> Recipe:
        return self.manifest.training

    @property
    def in_a_study(self) -> bool:
        """Whether it answers a study's question, and so reports only what ε covers."""
        return StudyLedger.above(self.path) is not None

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep a second process from training this run at the same time."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FedprivError(
                    f"Another process is training {self.path}.", "Wait for it to end."
                ) from None
            yield
        finally:
            os.close(descriptor)

    def write_tensors(self, name: str, tensors: Tensors, notes: Json) -> None:
        """Store arrays in the run, stamped so that another run's file cannot pass for them."""
        stamped = {**notes, "run": self.manifest.id, "file": name}
        files.write_tensors(self.path / name, tensors, stamped, private=True)

    def read_tensors(self, name: str) -> tuple[Tensors, Json]:
        tensors, notes = files.read_tensors(self.path / name)
        self._require_own(name, notes)
        return tensors, notes

    def write_json(self, name: str, content: Json) -> None:
        stamp = {"format": FORMAT, "run": self.manifest.id, "file": name}
        files.write_json(self.path / name, files.with_checksum({**content, **stamp}))

    def read_json(self, name: str) -> Json:
        content = _read_checked(self.path / name)
        self._require_own(name, content)
        if content.pop("format") < self.manifest.format:
            raise files.damaged(self.path / name)
        return content

    def _require_own(self, name: str, content: Json) -> None:
        if (content.pop("run", None), content.pop("file", None)) != (self.manifest.id, name):
            raise FedprivError(
                f"{self.path / name} comes from another run, or was renamed.",
                "Put the run's own file back, or train again into a new folder.",
            )

    def save_round(self, finished: SavedRound, folder: str = TRAINING_ROUNDS) -> None:
        self.write_tensors(_round_file(finished.number, folder), *finished.pack())

    def round(self, number: int, folder: str = TRAINING_ROUNDS) -> SavedRound:
        return SavedRound.unpack(*self.read_tensors(_round_file(number, folder)))

    def has_round(self, number: int, folder: str = TRAINING_ROUNDS) -> bool:
        return (self.path / _round_file(number, folder)).exists()

    def rounds(self) -> list[SavedRound]:
        """Return round 0 and every finished round of the training."""
        return [self.round(number) for number in range(self.finished_rounds() + 1)]

    def saved_rounds(self, folder: str, log: Log) -> list[SavedRound]:
        """Return a job's finished rounds in their order, with the queries that they answered."""
        if folder == TRAINING_ROUNDS:  # none of these may be missing
            return self.rounds()
        asked = {each.round: each.queries for each in log.requests}  # in the last attempt
        saved = (number for number in sorted(asked) if self.has_round(number, folder))
        return [replace(self.round(number, folder), queries=asked[number]) for number in saved]

    def finished_rounds(self) -> int:
        saved = (self.path / TRAINING_ROUNDS).glob("[0-9]*.safetensors")
        return max((int(file.stem) for file in saved if file.stem.isdigit()), default=0)

    def require_finished(self) -> None:
        if (finished := self.finished_rounds()) < self.recipe.rounds:
            raise FedprivError(
                f"{self.path} has {finished} of its {self.recipe.rounds} rounds.",
                "Finish it with `fedpriv resume`.",
            )

    def void_rounds(self) -> list[int]:
        """Return the finished rounds that yielded no sum, and so left the model as it was."""
        if self.recipe.aggregation != "pinned":
            return []
        return [each.number for each in self.rounds()[1:] if not each.weights]

    def log(self) -> Log:
        """Return the log as it is on disk. An entry that is added to it is stored at once."""
        content = older.log(self) or self.read_json(REQUESTS)
        log = Log.from_dict(content, self._write_log)
        logged = {asked.round for asked in log.requests}
        if not logged >= set(range(1, self.finished_rounds() + 1)):
            raise files.damaged(self.path / REQUESTS)
        return log

    def _write_log(self, log: Log) -> None:
        """A study pays for its question's query before that is logged, and so before it is sent."""
        if ledger := StudyLedger.above(self.path):
            ledger.charge(self.path, self.manifest.id, log.mu(), log.sharing())
        self.write_json(REQUESTS, log.to_dict())

    def mark_answered(self) -> None:
        """Let a study pay for no more queries of this run. Real nodes keep their own record."""
        if self.manifest.origin == "simulation" and (ledger := StudyLedger.above(self.path)):
            ledger.close(self.path, self.manifest.id)

    def save_result(self, name: str, result: Json) -> None:
        """Keep what an attack or a measurement found. It must hold no personal row."""
        self.write_json(f"results/{name}.json", result)

    def results(self) -> dict[str, Json]:
        saved = sorted((self.path / "results").glob("[!.]*.json"))
        return {file.stem: self.read_json(f"results/{file.name}") for file in saved}


def require_unused(path: Path) -> None:
    if not _is_unused(path):
        resumable = (path / MANIFEST).exists() or (path / SWEEP).exists()
        other = ", or continue the run there with `fedpriv resume`" if resumable else ""
        raise FedprivError(
            f"{path} is in use, and fedpriv overwrites nothing.",
            f"Choose another out=FOLDER{other}.",
        )


def claim(path: Path) -> None:
    """Empty an unused folder. A start that was stopped so early has released nothing."""
    require_unused(path)
    for entry in sorted(path.rglob("*"), reverse=True):
        entry.rmdir() if entry.is_dir() else entry.unlink()


def _is_unused(path: Path) -> bool:
    def is_leftover(entry: Path) -> bool:
        name = entry.relative_to(path).as_posix() + "/" * entry.is_dir()
        # A user's file might have such a name, but not the checksum.
        if name in (CLASS_VALUES, REQUESTS, WRITING, PRIVATE_WRITING):
            with contextlib.suppress(FedprivError):
                content = files.read_json(entry)
                return files.is_intact(content) and not content.get("requests")
        return bool(_LEFTOVER.fullmatch(name)) and not entry.is_symlink()

    return not path.exists() or (path.is_dir() and all(map(is_leftover, path.rglob("*"))))


def _read_checked(path: Path) -> Json:
    content = files.read_versioned(path, FORMAT)
    if (content["format"] > 1 or "sha256" in content) and not files.is_intact(content):
        raise files.damaged(path)
    content.pop("sha256", None)
    return content


def _round_file(number: int, folder: str) -> str:
    return f"{folder}/{number:04d}.safetensors"
