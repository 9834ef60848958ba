"""A region's ledger: every spend, on disk before anything is computed from the records."""

import hashlib
import math
import sqlite3
from collections.abc import Callable, Sequence
from functools import partial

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
from fedpriv.store.ledger_file import Book, LedgerFile

FILE = "ledger.sqlite"
_KEPT_REPLIES = 8  # only an unfinished round is asked for again; an older one is charged anew


class OverBudget(Exception):
    """The text depends on earlier requests alone, and may go to the server."""


class AlreadyAnswered(OverBudget):
    """A round under pinned masks was asked again, and its reply cannot be repeated."""


class Ledger(LedgerFile):
    def spends(self) -> list[Spend]:
        """Every entry, after checking them all."""
        with self._original() as book:
            return book.spends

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
        with self._taking_over(needs_all=left is None) as book:
            if left is not None:
                _charge_lost(book, policy, person, left)
            prepare()


def _charge_lost(book: Book, policy: Policy, person: str | None, left: float) -> None:
    """Bring the budget down to the share `left` or less, with one entry for the unknown spends."""
    tally = tally_of(book.spends)
    budget = tally.budget(policy)
    purpose = Purpose.outside_runs(LostSpends(lost=True), person)
    if math.isinf(budget.total):
        book.add(purpose, budget.order, math.inf)
    elif left < round(budget.share_left, 3):  # as it is printed
        book.add(purpose, *lost_spends(tally, policy, left))


def _before_any_round(book: Book, release: Preliminary, person: str | None) -> Purpose:
    gaussian = is_gaussian(release) and tally_of(book.spends).switch is None
    return Purpose.outside_runs(release, person).replace(gaussian=gaussian)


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
