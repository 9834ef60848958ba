"""Throw-away regions that answer one query again and again, for an audit.

They read a table, check a request, add secure noise and reply as a real node does. Only their
ledger is a stand-in, which charges nothing and stores no reply: their rows are made up.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from flwr.app import Context, Message, RecordDict

from fedpriv import __version__
from fedpriv.app.client import build_app
from fedpriv.app.flower_internals import act_as
from fedpriv.app.guard import Guard, GuardedRegion
from fedpriv.app.local_grid import RUN_ID, SERVER_NODE
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.rows import RegionRows
from fedpriv.datasets.load import load_region
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.policy import Policy
from fedpriv.queries.query import Query
from fedpriv.queries.updates import UpdateQuery
from fedpriv.store.ledger import Ledger
from fedpriv.strategies.aggregation.pinned.client import context_of
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.aggregation.secure.primitives import public_key
from fedpriv.strategies.messages import (
    Refusal,
    Request,
    Roster,
    read_update,
    read_vector,
    vector_record,
)

_NODE = SERVER_NODE + 1


def node_rows(table: pd.DataFrame, schema: Schema, name: str) -> RegionRows:
    """Return a table as a node reads it, with every row in each of the parts that a query reads."""
    rows = load_region(table, schema, name, seed=0, test_share=0.0)
    return replace(rows, test=rows.train)


class AuditedSum:
    """What the server learns when it asks a region with these rows.

    If the noise is shared, the other honest regions of the sum answer too, from `others`. The
    colluders hand the server their keys, and add no noise.

    Args:
        query: What to ask.
        model: What is sent with it.
        schema: The regions' schema.
        rows: The audited region's.
        others: The rows of each other honest region.
        folder: An empty one, for the regions' own files.
    """

    def __init__(
        self,
        query: Query,
        model: Floats,
        schema: Schema,
        rows: RegionRows,
        others: RegionRows,
        folder: Path,
    ) -> None:
        summed, colluders = query.terms.summed or 1, query.terms.colluders or 0
        names = [rows.name, *(f"peer {number}" for number in range(1, summed))]
        secrets = {name: bytes.fromhex(digest(name)) for name in names}
        members = {name: public_key(secret) for name, secret in secrets.items()}
        keys = {name: PinnedKeys(name, secrets[name], members) for name in names}
        roster = Roster(pinned=keys[rows.name].digest, weights=dict.fromkeys(names, 1))
        policy = Policy.proposed(epsilon=1).replace(questions=[query.question])
        self._query, self._context = query, Context(RUN_ID, _NODE, {}, RecordDict(), {})
        self._contents: list[RecordDict] = []
        self._colluders_masks = np.zeros(query.size, np.uint64)
        regions: dict[str, GuardedRegion] = {}
        for place, name in enumerate(names):
            request = _request(query, schema, name, roster if query.is_share else None)
            if place >= summed - colluders:
                context = context_of(request, model)
                self._colluders_masks += keys[name].masks(names, context, query.size)
                continue
            guard = Guard(name, schema, policy, cast("Ledger", _NoLedger()))
            try:
                guard.admit(request)
            except Refusal as refusal:
                raise _no_answer(query, str(refusal)) from refusal
            own = replace(others, name=name) if place else rows
            regions[name] = GuardedRegion(guard, _given(own), folder, keys[name])
            content = RecordDict({"request": request.record(), "model": vector_record(model)})
            self._contents.append(content)
        self._client = build_app(lambda context, request: regions[request.region])
        act_as(RUN_ID, 1, SERVER_NODE)

    def open(self) -> Doubles:
        """Ask once more, and return the sum of the answers."""
        query, replies = self._query, [self._reply(content) for content in self._contents]
        if not query.is_share:
            return read_update(replies[0], query.size, query.dtype).astype(np.float64)
        masked = (read_vector(reply, "masked", query.size, np.uint64) for reply in replies)
        return sum(masked, self._colluders_masks).view(np.int64).astype(np.float64)

    def _reply(self, content: RecordDict) -> RecordDict:
        reply = self._client(Message(content, _NODE, "train"), self._context)
        if reply.has_error():
            raise _no_answer(self._query, str(reply.error.reason))
        return reply.content


def _request(query: Query, schema: Schema, name: str, roster: Roster | None) -> Request:
    if isinstance(query, UpdateQuery):
        query = query.replace(plan=query.plan.replace(name=name))
    return Request(
        version=__version__,
        run_id="0" * 32,
        round=1,
        region=name,
        query=query,
        aggregation="pinned" if roster else "plain",
        schema_digest=digest(schema.to_dict()),
        roster=roster,
    )


def _given(rows: RegionRows) -> Callable[[], RegionRows]:
    return lambda: rows


def _no_answer(query: Query, reason: str) -> FedprivError:
    return FedprivError(
        f"The audit's own region did not answer its {query.kind} query: {reason}",
        "Reinstall fedpriv, and report the fault if it stays.",
    )


class _NoLedger:
    def spends(self) -> list[object]:
        return []

    def spend(
        self,
        policy: Policy,
        purpose: object,
        request: bytes,
        compute: Callable[[], bytes],
        *_: bool,
    ) -> bytes:
        return compute()
