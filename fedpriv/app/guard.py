"""A real region's policy and ledger, between a server's requests and the records.

Deployed nodes and users' own apps both answer through it. Whether a request is refused depends on
public facts alone, so a refusal's text may leave.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from fedpriv import __version__
from fedpriv.core import files, kernels
from fedpriv.core.arrays import Floats
from fedpriv.core.rows import RegionRows
from fedpriv.datasets.other_target import rows_predicting
from fedpriv.datasets.region_input import with_region_inputs
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.randomness import SecureStream, Stream
from fedpriv.privacy.spends import Purpose, tally_of, unit_caveat
from fedpriv.queries.model import ModelQuery
from fedpriv.queries.query import NODE_RESOURCES, Node
from fedpriv.store.ledger import Ledger, OverBudget
from fedpriv.store.ledger_file import LedgerError, NotTheOriginal
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.messages import Refusal, Request
from fedpriv.strategies.preflight import Standing


@dataclass(frozen=True)
class Guard:
    name: str
    schema: Schema
    policy: Policy
    ledger: Ledger
    rows: int | None = None  # the size that it has declared, or released with noise

    def standing(self) -> Standing:
        with self._charging():
            spends = self.ledger.spends()
        return Standing(
            version=__version__,
            region=self.name,
            schema_digest=files.digest(self.schema.to_dict()),
            policy=self.policy,
            memory_mb=_memory_mb(),
            compiled=kernels.available,
            tally=tally_of(spends),
            same_unit=unit_caveat(spends, self.schema.person_column) is None,
        )

    def admit(self, request: Request) -> None:
        """Refuse what the policy does not allow, or the node could not finish. Charge nothing."""
        node = Node(self.name, self.schema, self.policy, _memory_mb(), kernels.available, self.rows)
        _refuse_if(request.objection(node) or request.query.prepare())
        if request.aggregation != "plain":  # a copy of the region takes no step with its secrets
            with self._charging():
                self.ledger.spends()

    def release(
        self,
        request: Request,
        model: Floats,
        rows: Callable[[], RegionRows],
        stream: Stream,
        fingerprint: str = "",
    ) -> NDArray[Any]:
        """The only way in which anything computed from the records leaves the region.

        `rows` is called only once the request is paid for. The ledger keeps their `fingerprint`.
        """
        query = request.query
        _refuse_if(query.objection_to_model(model, request.aggregation))

        def compute() -> bytes:
            part = getattr(self._as_asked(rows(), request), query.part)
            return query.answer(model, part, stream, NODE_RESOURCES).astype(query.dtype).tobytes()

        purpose = Purpose(
            run=request.run_id,
            round=request.round,
            kind=query.kind,
            release=query.terms,
            rows=fingerprint,
            person=self.schema.person_column,
            attempt=request.attempt,
        )
        asked, once = request.digest(model).encode(), request.is_answered_once
        hidden = request.aggregation != "plain"
        with self._charging():
            reply = self.ledger.spend(self.policy, purpose, asked, compute, once, hidden)
        return np.frombuffer(reply, query.dtype).copy()

    def _as_asked(self, rows: RegionRows, request: Request) -> RegionRows:
        query, target = request.query, request.target
        regions = query.architecture.regions if isinstance(query, ModelQuery) else None
        if target is None and regions is None:
            return rows
        # A model has many rounds, so the rows stay encoded for the last one that was asked for.
        if (found := rows.for_model.get((target, regions))) is None:
            rows.for_model.clear()
            found = rows if target is None else rows_predicting(rows, self.schema, target)
            found = rows.for_model[target, regions] = with_region_inputs(found, regions)
        return found

    @contextlib.contextmanager
    def _charging(self) -> Iterator[None]:
        """Charge a schema's draft first, and keep the ledger's paths out of what leaves."""
        try:
            if self.schema.cost:
                self.ledger.note_draft(self.policy, self.schema.cost)
            yield
        except OverBudget as error:
            raise Refusal(str(error)) from error
        except LedgerError as error:
            logging.getLogger(__name__).error("%s", error)
            if isinstance(error, NotTheOriginal):
                raise Refusal("its ledger was copied, moved or restored (see its log)") from error
            raise Refusal("its ledger is damaged or cannot be written") from error


@dataclass(frozen=True)
class GuardedRegion:
    """A region without a kit, as the ClientApp sees it: one of a user's own app, or of an audit."""

    guard: Guard
    rows: Callable[[], RegionRows]
    home: Path  # for its files of this run
    keys: PinnedKeys | None = None

    def release(self, request: Request, model: Floats) -> NDArray[Any]:
        return self.guard.release(request, model, self.rows, SecureStream())

    def is_seeded(self, request: Request) -> bool:
        return False

    @property
    def folder(self) -> Path:
        files.make_folder(self.home, 0o700)
        return self.home

    @property
    def smallest_sum(self) -> int:
        return self.guard.policy.min_regions

    def ckks_key(self) -> Path:
        raise Refusal("it has no CKKS key")

    def pinned_keys(self) -> PinnedKeys:
        if self.keys is None:
            raise Refusal("it has pinned no keys")
        return self.keys


def _memory_mb() -> int:
    return int(psutil.virtual_memory().total) // 2**20


def _refuse_if(objection: str | None) -> None:
    if objection:
        raise Refusal(objection)
