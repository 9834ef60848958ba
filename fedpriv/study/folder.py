"""A study's folder: what was declared, the ledger, and a folder for each question."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Frozen
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.schema import Schema
from fedpriv.deploy.kits.kit import CONFIG, CoordinatorKit
from fedpriv.store.run import MANIFEST, SavedRun
from fedpriv.store.study_ledger import FILE as LEDGER
from fedpriv.store.study_ledger import QUESTIONS, Account, Entry, StudyLedger

FILE, FORMAT = "study.json", 1
IN_A_KIT = "study"  # the folder of a coordinator's kit that holds its study


class Declared(Frozen):
    """What a study is about. It never changes, and holds nothing that ε does not cover."""

    format: int = FORMAT
    table_schema: Schema
    dataset: DatasetSettings = DatasetSettings(name="table")  # how the file is read
    region_column: str | None  # the name by which tables know the region, if there are regions
    # What learning the schema has cost, with the attempts at that which failed.
    drafts: tuple[SchemaCost, ...] = ()


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    declared: Declared
    kit: CoordinatorKit | None = None  # if its regions are real nodes

    @staticmethod
    def open(path: Path) -> "StudyFolder":
        """Open a study, or the one in a coordinator's kit."""
        kit = kit_at(path)
        folder = kit.folder / IN_A_KIT if kit else path.expanduser()
        if not (folder / FILE).exists():
            words = f"FOLDER {path}" if path.is_file() else f"{path} FILE"
            fix = f"Create one with `fedpriv study {words} --epsilon E`."
            raise FedprivError(f"{path} is not a study: it has no {FILE}.", fix)
        if not files.is_intact(content := files.read_versioned(folder / FILE, FORMAT)):
            raise files.damaged(folder / FILE)
        del content["sha256"]
        study = StudyFolder(folder, Declared.from_dict(content), kit)
        if kit and kit.schema() != study.schema:
            raise FedprivError(
                f"{kit.schema_file} has changed since the first question of this study.",
                "Put the earlier one back.",
            )
        return study

    def declare(self) -> None:
        """Write study.json. That comes last in creating a study, and makes the folder one."""
        files.write_json(self.path / FILE, files.with_checksum(self.declared.to_dict()))

    @property
    def schema(self) -> Schema:
        return self.declared.table_schema

    @property
    def ledger(self) -> StudyLedger:
        return StudyLedger(self.path)

    def account(self) -> Account:
        """Return the ledger's content, if it has paid for every question that is in the folder."""
        # The questions first: another process charges the ledger before it writes a log.
        runs = [SavedRun.open(each.parent) for each in self.path.glob(f"{QUESTIONS}/*/{MANIFEST}")]
        logged = {run.path.name: run.log().mu() for run in runs}
        account = self.ledger.read()
        charged = {str(number): entry.mu for number, entry in enumerate(account.entries, 1)}
        if any(mu > charged.get(name, 0) * (1 + 1e-6) for name, mu in logged.items()):
            raise FedprivError(
                f"{self.path / LEDGER} lacks answers that the study has given, so what was spent "
                "is unknown.",
                "Put back the newest ledger.",
            )
        return account

    @contextlib.contextmanager
    def asking(self) -> Iterator[Account]:
        """Let one process at a time ask this study anything."""
        lock = self.path / ".study.lock"
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(files.locked(lock, wait=False))
            except BlockingIOError:
                notify(f"Waiting for another command on {self.path} to end.")
                stack.enter_context(files.locked(lock, wait=True))
            yield self.account()

    def earlier(self, account: Account, key: str, mu: float) -> SavedRun | None:
        """Return the most precise run of this question, if one has begun with at least this μ."""
        begun = [
            (entry.asked, number)
            for number, entry in enumerate(account.entries, 1)
            if entry.key == key and entry.mu and entry.asked >= mu * (1 - 1e-9)
        ]
        folders = (self.ledger.folder_of(number) for _, number in sorted(begun, reverse=True))
        return next((SavedRun.open(each) for each in folders if each.exists()), None)

    def begin(self, entry: Entry) -> Path:
        """Note a question, and return the folder for its run. Its first query pays for it."""
        if (questions := self.path / QUESTIONS).is_symlink():  # a run would not find this ledger
            raise FedprivError(f"{questions} is a link.", "Move the whole study instead.")
        return self.ledger.folder_of(self.ledger.add(entry))


def kit_at(path: Path) -> CoordinatorKit | None:
    """Return the coordinator's kit that `path` is, or whose study it is."""
    path = path.expanduser().resolve()
    if (path / CONFIG).exists():
        return CoordinatorKit.open(path)
    in_a_kit = path.name == IN_A_KIT and (path.parent / CONFIG).exists()
    return CoordinatorKit.open(path.parent) if in_a_kit else None
