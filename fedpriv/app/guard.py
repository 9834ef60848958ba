"""A real region's policy and ledger, between a server's requests and the records.

Deployed nodes and users' own apps both answer through it. Whether a request is refused depends on
public facts alone, so a refusal's text may leave.
"""

import contextlib
import logging
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray
from pydantic_core import to_json

from fedpriv import __version__
from fedpriv.core import files, kernels
from fedpriv.core.arrays import Floats
from fedpriv.core.rows import RegionRows
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.policy import LARGEST_WEIGHT, Policy
from fedpriv.privacy.randomness import Stream
from fedpriv.privacy.spends import Purpose, budget_after, fixed_order, released_size, unit_caveat
from fedpriv.store.ledger import Ledger, LedgerError, NotTheOriginal, OverBudget
from fedpriv.strategies import feasibility
from fedpriv.strategies.messages import Refusal, Request
from fedpriv.strategies.region import load_module, require_schema
from fedpriv.strategies.standing import Standing

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_MOST_COUNT_NOISE = 1e9


@dataclass(frozen=True)
class Guard:
    name: str
    schema: Schema
    policy: Policy
    ledger: Ledger

    def standing(self) -> Standing:
        with self._charging():
            spends = self.ledger.spends()
        budget = budget_after(spends, self.policy)
        return Standing(
            version=__version__,
            region=self.name,
            schema_digest=files.digest(self.schema.to_dict()),
            policy=self.policy,
            memory_mb=_memory_mb(),
            compiled=kernels.available,
            order=budget.order,
            order_is_fixed=fixed_order(spends) is not None,
            spent=budget.spent if math.isfinite(budget.spent) else None,
            same_unit=unit_caveat(spends, self._person) is None,
            size=released_size(spends),
        )

    def admit(self, request: Request) -> None:
        """Refuse what the policy does not allow, or the node could not finish. Charge nothing."""
        if request.version != __version__:
            raise Refusal(f"it runs fedpriv {__version__}, and the server another version")
        if not _RUN_ID.fullmatch(request.run_id):
            raise Refusal("the run's id is not one that fedpriv makes")
        require_schema(request, self.schema)
        if request.plan.name != self.name:
            raise Refusal(f"it is the region {self.name}")
        _refuse_if(
            self._objection(request)
            or self.policy.objection_to_model(request.architecture)
            or feasibility.rounds_objection(request.round)
        )
        load_module(request, self.policy)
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
        query, largest = request.query, float(np.abs(model).max())
        if largest > LARGEST_WEIGHT:
            raise Refusal("the model has diverged (is train.learning_rate too large?)")
        if query.moves_model:
            _refuse_if(feasibility.range_objection(request.plan, request.aggregation, 1, largest))

        def compute() -> bytes:
            part = getattr(rows(), query.part)
            return query.answer(model, part, stream, feasibility.NODE_RESOURCES).tobytes()

        purpose = Purpose(
            run=request.run_id,
            round=request.round if query.moves_model else None,
            release=query.terms,
            rows=fingerprint,
            person=self._person,
            attempt=request.attempt,
        )
        asked, once = _reply_key(request) + model.tobytes(), request.aggregation == "pinned"
        with self._charging():
            reply = self.ledger.spend(self.policy, purpose, asked, compute, once)
        return np.frombuffer(reply, query.dtype).copy()

    @property
    def _person(self) -> str | None:
        return self.schema.person.column if self.schema.person else None

    def _objection(self, request: Request) -> str | None:
        policy, network, plan = self.policy, request.architecture, request.plan
        if (table := request.histogram) is None:
            return policy.objection(
                network, plan, request.trainer, request.aggregation, kernels.available
            ) or feasibility.memory_objection(network, plan, request.trainer, _memory_mb())
        if "accuracy" not in policy.metrics:
            return "its policy lets no accuracy leave"
        if request.aggregation not in policy.aggregations:
            return f"its policy does not allow aggregation={request.aggregation}"
        if table.colluders and (
            "distributed" not in policy.mechanisms or table.colluders < policy.colluders
        ):
            return "its policy does not allow sharing the noise among so many colluders"
        if request.query.size > policy.max_parameters:
            return f"its policy allows at most {policy.max_parameters:,} counts"
        if table.noise > _MOST_COUNT_NOISE:
            return f"the noise on a count is at most {_MOST_COUNT_NOISE:g}"
        return None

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


def _reply_key(request: Request) -> bytes:
    """Return the request as version 0.1.0 wrote it, so that an upgrade loses no stored reply."""
    first = request.replace(version="0.1.0", work=request.work if request.roster else None)
    if first.histogram is None:
        return first.model_dump_json(exclude={"histogram"}).encode()
    if first.roster is not None:  # a stored reply must never meet other masks
        return first.model_dump_json().encode()
    key = {name: getattr(first, name) for name in ("version", "run_id", "schema_digest")}
    return to_json({**key, "architecture": first.architecture, "tally": first.histogram})


def _memory_mb() -> int:
    return int(psutil.virtual_memory().total) // 2**20


def _refuse_if(objection: str | None) -> None:
    if objection:
        raise Refusal(objection)
