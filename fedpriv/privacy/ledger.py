"""A region's ledger: every spend, on disk before anything is computed from the records.

Entries form a hash chain, so a changed or removed one shows. A second file, the seal, names the
newest entry, so an older copy of the ledger shows as well.
"""

import contextlib
import hashlib
import math
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import locked
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Count, Frozen, NonNegative, stored_when_set
from fedpriv.privacy.budget import Budget, best_order, cost, order_for, total_at
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.queries import Terms

FORMAT = 3  # a ledger keeps a lower number until it holds a spend that needs a higher one
_SEAL_FORMAT = 1

_TABLES = """
CREATE TABLE origin (chain TEXT NOT NULL);
CREATE TABLE spends (
    number INTEGER PRIMARY KEY, time TEXT NOT NULL, purpose TEXT NOT NULL,
    renyi_order INTEGER NOT NULL, cost REAL NOT NULL, chain TEXT NOT NULL);
CREATE TABLE replies (
    number INTEGER PRIMARY KEY, request TEXT NOT NULL, reply BLOB NOT NULL, sha256 TEXT NOT NULL);
"""
_KEPT_REPLIES = 8  # only an unfinished round is asked for again; an older one is charged anew
_ORDER_WITHOUT_LIMIT = 8
_TERMS_OF_FORMAT_1 = {
    *("name", "rows", "batch_size", "steps", "learning_rate", "mechanism", "noise_multiplier"),
    *("clip_norm", "share", "rows_per_person", "noise"),
}


class LedgerError(FedprivError):
    """The ledger cannot be trusted or cannot be written, so nothing may be released."""


class OverBudget(Exception):
    """The text depends on earlier requests alone, and may go to the server."""


class AlreadyAnswered(OverBudget):
    """A round under pinned masks was asked again, and its reply cannot be repeated."""


class Purpose(Frozen):
    run: str
    round: Count | None  # None for the accuracy after the last round
    release: Terms | SchemaCost
    rows: str  # a fingerprint of the records used; it decides nothing that leaves the region
    person: str | None = None  # the column that said whose rows they were
    # Under shared noise: what it would cost if the region's own share were all the noise.
    cost_without_aggregation: NonNegative | None = stored_when_set()

    @property
    def question(self) -> tuple[str, int | None, bool]:
        """The run, with its round or which of its two scorings."""
        return self.run, self.round, getattr(self.release, "bands", None) is None


@dataclass(frozen=True)
class Spend:
    time: str
    purpose: Purpose
    order: int
    cost: float
    chain: str


@dataclass(frozen=True)
class Ledger:
    path: Path

    @property
    def seal(self) -> Path:
        return self.path.with_suffix(".seal")

    def create(self) -> None:
        """The only way in which a ledger comes to be. It never replaces one, even a lost one."""
        if self.path.exists() or self.seal.exists():
            raise LedgerError(f"{self.path} was created before.", "A ledger is never reset.")
        origin = secrets.token_hex(32)
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.executescript(f"PRAGMA user_version = 1;{_TABLES}")
            database.execute("INSERT INTO origin VALUES (?)", [origin])
            database.commit()
            files.write_atomically(self.path, database.serialize(), private=True)
        self._write_seal(0, origin)

    def spends(self) -> list[Spend]:
        """Every entry, after checking them all."""
        with self._opened() as database:
            return self._verified(database)[0]

    def spend(
        self,
        policy: Policy,
        purpose: Purpose,
        request: bytes,
        compute: Callable[[], bytes],
        once: bool = False,
    ) -> bytes:
        """The stored reply to `request`, or else a new one, paid for before it is computed.

        With `once`, a run's round gets no second reply: fresh noise under the same masks would let
        the server average this region's share away, and with it what protects the others.
        """
        with self._opened() as database:
            spends, chain = self._verified(database)
            if (stored := _stored_reply(database, spends, purpose, request)) is not None:
                return stored
            if once and any(each.purpose.question == purpose.question for each in spends):
                raise AlreadyAnswered("it has been asked this round before, and answers it once")
            number = len(spends) + 1
            assert not isinstance(purpose.release, SchemaCost)
            budget = budget_after(spends, policy, purpose.release)
            self._charge(database, number, chain, purpose, budget)
        reply = compute()
        with self._opened() as database:
            database.execute("DELETE FROM replies WHERE number <= ?", [number - _KEPT_REPLIES])
            row = [number, _key(purpose, request), reply, hashlib.sha256(reply).hexdigest()]
            database.execute("INSERT INTO replies VALUES (?, ?, ?, ?)", row)
            database.commit()
        return reply

    def note_draft(self, policy: Policy, draft: SchemaCost) -> None:
        """Record what the schema has cost, once. It is spent, whether or not the budget allows."""
        with self._opened() as database:
            spends, chain = self._verified(database)
            if all(each.purpose.release != draft for each in spends):
                purpose = Purpose(run="", round=None, release=draft, rows="", person=draft.person)
                unlimited = Budget(budget_after(spends, policy).order, math.inf, 0)
                self._charge(database, len(spends) + 1, chain, purpose, unlimited)

    def _charge(
        self, database: sqlite3.Connection, number: int, chain: str, purpose: Purpose, now: Budget
    ) -> None:
        price = cost(purpose.release, now.order)
        if not now.affords(price):
            raise OverBudget(shortfall(now, price))
        if (alone := purpose.release.unshared()) != purpose.release and math.isfinite(price):
            purpose = purpose.replace(cost_without_aggregation=cost(alone, now.order))
        (version,) = database.execute("PRAGMA user_version").fetchone()
        database.execute(f"PRAGMA user_version = {max(version, _format_for(purpose))}")
        time = datetime.now(UTC).isoformat(timespec="seconds")
        entry = [number, time, purpose.model_dump_json(), now.order, price]
        chain = files.digest([chain, *entry])
        database.execute("INSERT INTO spends VALUES (?, ?, ?, ?, ?, ?)", [*entry, chain])
        database.commit()
        self._write_seal(number, chain)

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

    def _verified(self, database: sqlite3.Connection) -> tuple[list[Spend], str]:
        """The entries, and the end of their chain."""
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise LedgerError(f"{self.path} has format {version}.", "Upgrade fedpriv.")
        chains = [chain for (chain,) in database.execute("SELECT chain FROM origin")]
        if version < 1 or len(chains) != 1:
            raise self._untrusted("is damaged")
        spends = []
        for *entry, chain in database.execute("SELECT * FROM spends ORDER BY number"):
            _, time, purpose, order, price = entry
            if bytes in map(type, [chains[-1], *entry]) or chain != files.digest(
                [chains[-1], *entry]
            ):
                raise self._untrusted("is damaged")
            chains.append(chain)
            spends.append(Spend(time, Purpose.model_validate_json(purpose), order, price, chain))
        try:
            seal = files.read_json(self.seal)
        except FedprivError as error:
            raise self._untrusted(f"has lost its seal, {self.seal.name}") from error
        # After a crash the seal may lag behind. It can never be ahead.
        if seal.get("chain") not in chains:
            raise self._untrusted("is older than its seal, or is another region's")
        return spends, chains[-1]

    def _write_seal(self, entries: int, chain: str) -> None:
        try:
            seal = {"format": _SEAL_FORMAT, "entries": entries, "chain": chain}
            files.write_json(self.seal, seal, private=True)
        except FedprivError as error:
            raise LedgerError(error.cause, error.fix) from error

    def _untrusted(self, state: str) -> LedgerError:
        return LedgerError(
            f"The ledger {self.path} {state}, so what was spent is unknown.",
            "Put back a copy that holds every spend. Without one, count the budget as used up.",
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


def budget_after(spends: Sequence[Spend], policy: Policy, asked: Terms | None = None) -> Budget:
    """The budget that `asked` would be charged to. The first spend fixes the order for good."""
    order = spends[0].order if spends else first_order(policy, asked)
    spent = math.fsum(spend.cost for spend in spends) + _for_drafts(spends, order, policy.delta)
    return budget_at(order, spent, policy)


def _for_drafts(spends: Sequence[Spend], order: int, delta: float) -> float:
    """Return what the total loses by the part of δ that drafts of the schema have taken."""
    releases = (spend.purpose.release for spend in spends)
    left = delta - sum(each.delta for each in releases if isinstance(each, SchemaCost))
    return total_at(order, 0, delta) - total_at(order, 0, left) if left > 0 else math.inf


def spent_without_aggregation(spends: Sequence[Spend], delta: float) -> float | None:
    """Return the ε of all spends, if each share of a noise had been seen by itself."""
    total = math.fsum(each.purpose.cost_without_aggregation or each.cost for each in spends)
    total += _for_drafts(spends, spends[0].order, delta)
    return total - total_at(spends[0].order, 0.0, delta) if math.isfinite(total) else None


def unit_caveat(spends: Sequence[Spend], person: str | None) -> str | None:
    """A cap on a person's rows protects nobody in releases that were made before it."""
    if earlier := sum(spend.purpose.person != person for spend in spends) if person else 0:
        return (
            f"{earlier:,} spends were made before the schema named persons by {person}. "
            "For those, ε covers single rows only, so it does not hold for a person."
        )
    return None


def first_order(policy: Policy, asked: Terms | None) -> int:
    """The order of an empty ledger. Nothing has left the region yet, so no record decides it."""
    if math.isinf(policy.limit):
        return _ORDER_WITHOUT_LIMIT
    if asked is None:
        return best_order(policy.limit, policy.delta)
    return order_for(asked, policy.limit, policy.delta)


def budget_at(order: int, spent: float, policy: Policy) -> Budget:
    return Budget(order, total_at(order, policy.limit, policy.delta), spent)


def shortfall(budget: Budget, price: float) -> str:
    share = budget.share(price)
    needs = f"{share:.1%}" if share < 100 else "many times all"
    return f"this needs {needs} of its privacy budget, and {budget.share_left:.1%} is left"


def _format_for(purpose: Purpose) -> int:
    """Return the lowest format whose readers understand this entry."""
    keys = purpose.release.model_dump().keys()
    if "mu" in keys:
        return 3
    return 1 if keys <= _TERMS_OF_FORMAT_1 else 2


def _key(purpose: Purpose, request: bytes) -> str:
    return hashlib.sha256(purpose.model_dump_json().encode() + request).hexdigest()


def _stored_reply(
    database: sqlite3.Connection, spends: Sequence[Spend], purpose: Purpose, request: bytes
) -> bytes | None:
    """The newest reply to `request`, whichever records it was computed from.

    A key is compared under the fingerprint of its own spend. Under today's, a repeated request
    would tell the server whether any record had changed.
    """
    rows = {number: spend.purpose.rows for number, spend in enumerate(spends, 1)}
    keys = database.execute("SELECT number, request FROM replies ORDER BY number DESC").fetchall()
    for number, key in keys:
        if number in rows and key == _key(purpose.replace(rows=rows[number]), request):
            query = "SELECT reply, sha256 FROM replies WHERE number = ?"
            reply, checksum = database.execute(query, [number]).fetchone()
            if isinstance(reply, bytes) and hashlib.sha256(reply).hexdigest() == checksum:
                return reply
    return None
