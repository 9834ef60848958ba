"""The file that holds a region's ledger, and how a changed, older or second copy of it shows.

Entries form a hash chain, so a changed or removed one shows. The seal beside the ledger names the
newest entry and cannot be copied, so a backup or a second copy shows as well. A second seal, the
witness, lies in the user's state folder and has every entry, so that a backup can be caught up.
"""

import contextlib
import json
import secrets
import shlex
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import locked
from fedpriv.privacy.spends import (
    Purpose,
    Spend,
)
from fedpriv.store import older
from fedpriv.store.seals import Entry, Seal, is_original, read_seal, write_seal

FORMAT = 3  # a ledger keeps a lower number until it gets a new entry

_TABLES = """
CREATE TABLE origin (chain TEXT NOT NULL);
CREATE TABLE spends (
    number INTEGER PRIMARY KEY, time TEXT NOT NULL, purpose TEXT NOT NULL,
    renyi_order INTEGER NOT NULL, cost REAL NOT NULL, chain TEXT NOT NULL);
CREATE TABLE replies (
    number INTEGER PRIMARY KEY, request TEXT NOT NULL, reply BLOB NOT NULL, sha256 TEXT NOT NULL);
"""
_CANNOT_WRITE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
}


class LedgerError(FedprivError):
    """The ledger cannot be trusted or cannot be written, so nothing may be released."""


class NotTheOriginal(LedgerError):
    """The ledger is whole, but another copy of it may have spent more."""


@dataclass
class Book:
    """An open ledger whose entries were checked."""

    database: sqlite3.Connection
    origin: str
    entries: list[Entry]
    seal: Seal

    @property
    def chains(self) -> list[str]:
        return [self.origin, *(entry[-1] for entry in self.entries)]

    @property
    def spends(self) -> list[Spend]:
        return [
            Spend(time, _purpose(purpose), order, price, chain)
            for _, time, purpose, order, price, chain in self.entries
        ]

    def add(self, purpose: Purpose, order: int, price: float) -> None:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        line = len(self.entries) + 1, time, purpose.model_dump_json(), order, price
        self.insert((*line, files.digest([self.chains[-1], *line])))

    def insert(self, entry: Entry) -> None:
        self.database.execute(f"PRAGMA user_version = {FORMAT}")
        self.database.execute("INSERT INTO spends VALUES (?, ?, ?, ?, ?, ?)", entry)
        self.entries.append(entry)


@dataclass(frozen=True)
class LedgerFile:
    path: Path

    @property
    def seal(self) -> Path:
        return self.path.with_suffix(".seal")

    def create(self, origin: str | None = None) -> None:
        """The only way in which a ledger comes to be. It never replaces one, even a lost one.

        If this machine has had a ledger of the same `origin`, the new one takes over its spends.
        """
        if self.path.exists() or self.seal.exists():
            raise LedgerError(f"{self.path} was created before.", "A ledger is never reset.")
        origin = origin or secrets.token_hex(32)
        witness = self._witness(origin)
        if witness and not _knows_all(witness, origin):
            raise LedgerError(
                "This region has had a ledger on this machine, and what it has spent is unknown.",
                "Get that kit or a backup of it, and use `fedpriv deploy restore`.",
            )
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.executescript(f"PRAGMA user_version = 1;{_TABLES}")
            database.execute("INSERT INTO origin VALUES (?)", [origin])
            book = Book(database, origin, [], Seal(entries=0, chain=origin))
            _catch_up(book, witness)
            database.commit()
            self._write_witness(book, seal := _next_seal(book))
            files.write_atomically(self.path, database.serialize(), private=True)
        write_seal(self.seal, seal)

    def renew_seal(self) -> None:
        """Seal the ledger as it is. From then on a copy of it shows, also of an older format."""
        with self._original() as book:
            self._commit(book)

    def pack(self) -> None:
        """Stop spending here, so that `restore` can take one copy up elsewhere as it is."""
        with self._original() as book:
            book.seal = book.seal.replace(packed_in=str(self.path.resolve().parent))
            self._commit(book)

    @contextlib.contextmanager
    def _taking_over(self, needs_all: bool) -> Iterator[Book]:
        """Yield this copy with all that the witness adds. After the block it is the original."""
        with self._opened() as database:
            book = self._verified(database)
            witness = self._witness(book.origin)
            _catch_up(book, witness)
            if needs_all and not self._is_complete(book, witness):
                copied = "packed for a move" if book.seal.packed_in else "copied"
                raise LedgerError(
                    f"{self.path} was {copied}, and nothing on this machine shows what another "
                    "copy has spent since.",
                    "Add --left PERCENT: what was left of the budget when the region last "
                    "answered, by its node's log or `fedpriv deploy ledger`. "
                    "If you cannot tell, give 0.",
                )
            yield book
            book.seal = book.seal.replace(holder=None, packed_in=None)
            self._commit(book)

    def _is_complete(self, book: Book, witness: Seal | None) -> bool:
        """Whether no other copy can have spent what `book` lacks, once it has caught up."""
        seal = book.seal
        if witness and witness.chain not in book.chains:
            return False
        if self._objection(book, witness) is None:
            return True
        if witness and _knows_all(witness, book.origin):
            # The kit is ahead of the witness after a crash, or after it has spent elsewhere.
            in_step = witness.chain == book.chains[-1] or witness.holder == seal.holder
            return in_step or seal.packed_in is not None
        if seal.packed_in is None or seal.chain != book.chains[-1]:
            return False
        # What stays behind after a move looks just like the copy that has moved.
        here = seal.packed_in == str(self.path.resolve().parent)
        return not (here and witness and witness.holder == seal.holder)

    def _objection(self, book: Book, witness: Seal | None) -> str | None:
        """Return why this copy may not spend."""
        seal = book.seal
        if seal.packed_in:
            return "was packed for a move"
        if seal.format > 1 and not is_original(self.seal, seal):
            return "is a copy or a backup, or its files' owner or mode has changed"
        if witness and (witness.chain not in book.chains or witness.holder != seal.holder):
            return "is not the copy that has last spent on this machine"
        return None

    @contextlib.contextmanager
    def _original(self) -> Iterator[Book]:
        with self._opened() as database:
            book = self._verified(database)
            if objection := self._objection(book, self._witness(book.origin)):
                folder = shlex.quote(str(self.path.parent))
                raise NotTheOriginal(
                    f"The ledger {self.path} {objection}, so it may not show all that was spent.",
                    f"To go on with this copy and no other, run `fedpriv deploy restore {folder}`.",
                )
            yield book

    def _commit(self, book: Book) -> None:
        """After a crash the seals may lag behind, but then nothing was released."""
        book.database.commit()
        try:
            write_seal(self.seal, seal := _next_seal(book))
        except FedprivError as error:
            raise LedgerError(error.cause, error.fix) from error
        self._write_witness(book, seal)

    def _witness(self, origin: str) -> Seal | None:
        path = _witness_file(origin)
        try:
            return read_seal(path) if path.exists() else None
        except FedprivError as error:
            raise LedgerError(error.cause, f"Without {path}, no backup can catch up.") from error

    def _write_witness(self, book: Book, seal: Seal) -> None:
        lines = [json.dumps(entry) for entry in book.entries]
        try:
            write_seal(_witness_file(book.origin), seal.replace(lines=lines))
        except FedprivError as error:
            raise LedgerError(
                error.cause,
                f"A ledger keeps a second record in {files.state_folder()}. Make that writable, or "
                "set XDG_STATE_HOME. `fedpriv deploy restore KIT` writes a new systemd unit.",
            ) from error

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        if not self.path.exists():
            raise self._untrusted("is missing")
        try:
            # SQLite's own lock would end at the commit, before the seal is written.
            with (
                locked(self.path.with_suffix(".lock"), wait=True),
                contextlib.closing(
                    sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=rw", uri=True)
                ) as database,
            ):
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE")
                yield database
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _CANNOT_WRITE:
                raise self._unwritable(str(error)) from error
            raise self._untrusted("is damaged") from error
        except OSError as error:
            raise self._unwritable(error.strerror or "") from error

    def _verified(self, database: sqlite3.Connection) -> Book:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise LedgerError(f"{self.path} has format {version}.", "Upgrade fedpriv.")
        chains = [chain for (chain,) in database.execute("SELECT chain FROM origin")]
        if version < 1 or len(chains) != 1:
            raise self._untrusted("is damaged")
        entries = database.execute("SELECT * FROM spends ORDER BY number").fetchall()
        for *line, chain in entries:
            hashed = [chains[-1], *line]
            if bytes in map(type, hashed) or chain != files.digest(hashed):
                raise self._untrusted("is damaged")
            chains.append(chain)
        try:
            seal = read_seal(self.seal)
        except FedprivError as error:
            raise self._untrusted(f"has lost its seal, {self.seal.name}") from error
        # After a crash the seal may lag behind. It can never be ahead.
        if seal.chain not in chains:
            raise self._untrusted("is older than its seal, or is another region's")
        return Book(database, chains[0], entries, seal)

    def _untrusted(self, state: str) -> LedgerError:
        return LedgerError(
            f"The ledger {self.path} {state}, so what was spent is unknown.",
            "Put back the ledger and its seal from one backup, and run `fedpriv deploy restore`.",
        )

    def _unwritable(self, reason: str) -> LedgerError:
        return LedgerError(
            f"Cannot write the ledger {self.path}: {reason}.",
            "Check the folder's permissions and free space, then start the node again.",
        )


def _witness_file(origin: str) -> Path:
    return files.state_folder() / "witnesses" / f"{files.digest(origin)[:32]}.seal"


def _knows_all(witness: Seal, origin: str) -> bool:
    """Whether the ledger has stayed on this machine, and the witness is no backup itself."""
    return witness.packed_in is None and is_original(_witness_file(origin), witness)


def _next_seal(book: Book) -> Seal:
    return Seal(
        entries=len(book.entries),
        chain=book.chains[-1],
        holder=book.seal.holder or secrets.token_hex(16),
        packed_in=book.seal.packed_in,
    )


def _catch_up(book: Book, witness: Seal | None) -> None:
    """Add the witness's entries that follow on from the ledger's last one."""
    for text in witness.lines[len(book.entries) :] if witness else ():
        *line, chain = json.loads(text)
        if chain != files.digest([book.chains[-1], *line]):
            return
        book.insert((*line, chain))


@lru_cache(maxsize=2**15)  # a node reads every entry again for each request
def _purpose(entry: str) -> Purpose:
    return Purpose.model_validate(older.purpose(json.loads(entry)))
