"""A region's ledger: every spend, on disk before anything is computed from the records.

Entries form a hash chain, so a changed or removed one shows. The seal beside the ledger names the
newest entry and cannot be copied, so a backup or a second copy shows as well. A second seal, the
witness, lies in the user's state folder and has every entry, so that a backup can be caught up.
"""

import contextlib
import hashlib
import json
import math
import secrets
import shlex
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import locked
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.privacy.budget import cost, shortfall, what_would_fit
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.spends import (
    NO_ORDER,
    LostSpends,
    Purpose,
    Spend,
    budget_after,
    lost_spends,
    tally_of,
)
from fedpriv.privacy.terms import NoisySize, Preliminary, Terms, is_gaussian
from fedpriv.store import older
from fedpriv.store.seals import Entry, Seal, is_original, read_seal, write_seal

FILE = "ledger.sqlite"
FORMAT = 3  # a ledger keeps a lower number until it gets a new entry

_TABLES = """
CREATE TABLE origin (chain TEXT NOT NULL);
CREATE TABLE spends (
    number INTEGER PRIMARY KEY, time TEXT NOT NULL, purpose TEXT NOT NULL,
    renyi_order INTEGER NOT NULL, cost REAL NOT NULL, chain TEXT NOT NULL);
CREATE TABLE replies (
    number INTEGER PRIMARY KEY, request TEXT NOT NULL, reply BLOB NOT NULL, sha256 TEXT NOT NULL);
"""
_KEPT_REPLIES = 8  # only an unfinished round is asked for again; an older one is charged anew


class LedgerError(FedprivError):
    """The ledger cannot be trusted or cannot be written, so nothing may be released."""


class NotTheOriginal(LedgerError):
    """The ledger is whole, but another copy of it may have spent more."""


class OverBudget(Exception):
    """The text depends on earlier requests alone, and may go to the server."""


class AlreadyAnswered(OverBudget):
    """A round under pinned masks was asked again, and its reply cannot be repeated."""


@dataclass
class _Book:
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
class Ledger:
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
            book = _Book(database, origin, [], Seal(entries=0, chain=origin))
            _catch_up(book, witness)
            database.commit()
            self._write_witness(book, seal := _next_seal(book))
            files.write_atomically(self.path, database.serialize(), private=True)
        write_seal(self.seal, seal)

    def spends(self) -> list[Spend]:
        """Every entry, after checking them all."""
        with self._original() as book:
            return book.spends

    def renew_seal(self) -> None:
        """Seal the ledger as it is. From then on a copy of it shows, also of an older format."""
        with self._original() as book:
            self._commit(book)

    def spend(
        self,
        policy: Policy,
        purpose: Purpose,
        request: bytes,
        compute: Callable[[], bytes],
        once: bool = False,
        hidden: bool = False,
    ) -> bytes:
        """The stored reply to `request`, or else a new one, paid for before it is computed.

        A stored reply is free, as it reads no record. With `once`, a question gets no second
        reply: fresh noise under the same masks would let the server average this region's share
        away, and with it what protects the others. A `hidden` reply goes into a masked or
        encrypted sum.
        """
        asked = purpose.release
        assert isinstance(asked, Terms)
        with self._original() as book:
            spends = book.spends
            stored = _stored_reply(book.database, spends, purpose, request, not (once or hidden))
            if stored is not None:
                return stored
            if once and any(each.purpose.question == purpose.question for each in spends):
                raise AlreadyAnswered("it has been asked this round before, and answers it once")
            tally = tally_of(spends)
            budget = tally.budget(policy, asked)
            if not budget.affords(price := budget.price(asked)):
                advice = what_would_fit(asked, partial(tally.budget, policy))
                raise OverBudget(f"{shortfall(budget, price)} ({advice})")
            charged = purpose.replace(gaussian=budget.gaussian)
            if (alone := asked.unshared()) != asked and math.isfinite(price):
                charged = charged.replace(cost_without_aggregation=budget.price(alone))
            book.add(charged, budget.order, price)
            self._commit(book)
        reply, number = compute(), len(book.entries)
        with self._opened() as database:
            database.execute("DELETE FROM replies WHERE number <= ?", [number - _KEPT_REPLIES])
            row = [number, _key(purpose, request), reply, hashlib.sha256(reply).hexdigest()]
            database.execute("INSERT INTO replies VALUES (?, ?, ?, ?)", row)
            database.commit()
        return reply

    def note_draft(self, policy: Policy, draft: SchemaCost) -> None:
        """Record what the schema has cost, once. It is spent, whether or not the budget allows."""
        with self._original() as book:
            spends = book.spends
            if all(each.purpose.release != draft for each in spends):
                order = budget_after(spends, policy).order
                book.add(_before_any_round(book, draft, draft.person), order, cost(draft, order))
                self._commit(book)

    def note_size(self, size: NoisySize, person: str | None) -> None:
        """Record a release of the region's size. `budget_after` prices it."""
        with self._original() as book:
            book.add(_before_any_round(book, size, person), NO_ORDER, 0.0)
            self._commit(book)

    def pack(self) -> None:
        """Stop spending here, so that `restore` can take one copy up elsewhere as it is."""
        with self._original() as book:
            book.seal = book.seal.replace(packed_in=str(self.path.resolve().parent))
            self._commit(book)

    def restore(
        self,
        policy: Policy,
        person: str | None,
        left: float | None = None,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        """Make this copy the one that spends.

        Where no record has every spend, that needs `left`: the share of the budget that was left
        at last. `prepare` is called once nothing is in the way, and before this copy can spend.
        """
        with self._opened() as database:
            book = self._verified(database)
            witness = self._witness(book.origin)
            _catch_up(book, witness)
            if left is None and not self._is_complete(book, witness):
                copied = "packed for a move" if book.seal.packed_in else "copied"
                raise LedgerError(
                    f"{self.path} was {copied}, and nothing on this machine shows what another "
                    "copy has spent since.",
                    "Add --left PERCENT: what was left of the budget when the region last "
                    "answered, by its node's log or `fedpriv deploy ledger`. "
                    "If you cannot tell, give 0.",
                )
            if left is not None:
                _charge_lost(book, policy, person, left)
            prepare()
            book.seal = book.seal.replace(holder=None, packed_in=None)
            self._commit(book)

    def _is_complete(self, book: _Book, witness: Seal | None) -> bool:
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

    def _objection(self, book: _Book, witness: Seal | None) -> str | None:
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
    def _original(self) -> Iterator[_Book]:
        with self._opened() as database:
            book = self._verified(database)
            if objection := self._objection(book, self._witness(book.origin)):
                folder = shlex.quote(str(self.path.parent))
                raise NotTheOriginal(
                    f"The ledger {self.path} {objection}, so it may not show all that was spent.",
                    f"To go on with this copy and no other, run `fedpriv deploy restore {folder}`.",
                )
            yield book

    def _commit(self, book: _Book) -> None:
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

    def _write_witness(self, book: _Book, seal: Seal) -> None:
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

    def _verified(self, database: sqlite3.Connection) -> _Book:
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
        return _Book(database, chains[0], entries, seal)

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


_CANNOT_WRITE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
}


def _witness_file(origin: str) -> Path:
    return files.state_folder() / "witnesses" / f"{files.digest(origin)[:32]}.seal"


def _knows_all(witness: Seal, origin: str) -> bool:
    """Whether the ledger has stayed on this machine, and the witness is no backup itself."""
    return witness.packed_in is None and is_original(_witness_file(origin), witness)


def _next_seal(book: _Book) -> Seal:
    return Seal(
        entries=len(book.entries),
        chain=book.chains[-1],
        holder=book.seal.holder or secrets.token_hex(16),
        packed_in=book.seal.packed_in,
    )


def _catch_up(book: _Book, witness: Seal | None) -> None:
    """Add the witness's entries that follow on from the ledger's last one."""
    for text in witness.lines[len(book.entries) :] if witness else ():
        *line, chain = json.loads(text)
        if chain != files.digest([book.chains[-1], *line]):
            return
        book.insert((*line, chain))


def _charge_lost(book: _Book, policy: Policy, person: str | None, left: float) -> None:
    """Bring the budget down to the share `left` or less, with one entry for the unknown spends."""
    tally = tally_of(book.spends)
    budget = tally.budget(policy)
    purpose = Purpose.outside_runs(LostSpends(lost=True), person)
    if math.isinf(budget.total):
        book.add(purpose, budget.order, math.inf)
    elif left < round(budget.share_left, 3):  # as it is printed
        book.add(purpose, *lost_spends(tally, policy, left))


def _before_any_round(book: _Book, release: Preliminary, person: str | None) -> Purpose:
    gaussian = is_gaussian(release) and tally_of(book.spends).switch is None
    return Purpose.outside_runs(release, person).replace(gaussian=gaussian)


def _purpose(entry: str) -> Purpose:
    return Purpose.model_validate(older.purpose(json.loads(entry)))


def _key(purpose: Purpose, request: bytes) -> str:
    return hashlib.sha256(purpose.model_dump_json().encode() + request).hexdigest()


def _stored_reply(
    database: sqlite3.Connection,
    spends: Sequence[Spend],
    purpose: Purpose,
    request: bytes,
    in_clear: bool,
) -> bytes | None:
    """The newest reply to `request`, whichever records it was computed from.

    A key is compared under the fingerprint of its own spend. Under today's, a repeated request
    would tell the server whether any record had changed.
    """
    (version,) = database.execute("PRAGMA user_version").fetchone()
    paid = {number: spend.purpose for number, spend in enumerate(spends, 1)}
    keys = database.execute("SELECT number, request FROM replies ORDER BY number DESC").fetchall()
    for number, key in keys:
        if number not in paid:
            continue
        asked = purpose.replace(rows=paid[number].rows)
        if key == _key(asked, request) or older.is_reply_to(version, paid[number], asked, in_clear):
            query = "SELECT reply, sha256 FROM replies WHERE number = ?"
            reply, checksum = database.execute(query, [number]).fetchone()
            if isinstance(reply, bytes) and hashlib.sha256(reply).hexdigest() == checksum:
                return reply
    return None
