"""A real region's answers. Each request is the server's word, and is checked before it is served.

Whether a request is refused depends on public facts alone, so a refusal's text may leave.
"""

import contextlib
import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from flwr.app import Context
from numpy.typing import NDArray
from pydantic_core import to_json

from fedpriv import __version__
from fedpriv.app.client import build_app
from fedpriv.core import ckks
from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.deploy import feasibility
from fedpriv.deploy.kits import roster
from fedpriv.deploy.kits.kit import RegionKit, person_column
from fedpriv.deploy.node.records import identity, records
from fedpriv.deploy.protocol import Introduction
from fedpriv.privacy.ledger import Ledger, LedgerError, OverBudget, Purpose, budget_after
from fedpriv.privacy.policy import LARGEST_WEIGHT, Policy
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.messages import Refusal, Request
from fedpriv.strategies.region import load_module, require_schema

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_MOST_COUNT_NOISE = 1e9


@dataclass(frozen=True)
class DeployedRegion:
    kit: RegionKit
    policy: Policy
    run_id: str

    def release(self, request: Request, model: Floats) -> NDArray[Any]:
        """The only way in which anything computed from the records leaves the region."""
        query, own, largest = request.query, records(self.kit), float(np.abs(model).max())
        if largest > LARGEST_WEIGHT:
            raise Refusal("the model has diverged (is train.learning_rate too large?)")
        stream: Stream = SecureStream()
        if query.moves_model:
            _refuse_if(feasibility.range_objection(request.plan, request.aggregation, 1, largest))
            if request.plan.clip_norm is None:  # it adds no noise, so a seed gives nothing away
                stream = SeededStream(own.seed, "", request.plan.name, request.round)

        def compute() -> bytes:
            rows = getattr(own.rows, query.part)
            return query.answer(model, rows, stream, feasibility.NODE_RESOURCES).tobytes()

        purpose = Purpose(
            run=self.run_id,
            round=request.round if query.moves_model else None,
            release=query.terms,
            rows=own.fingerprint,
            person=person_column(identity(self.kit).schema),
        )
        asked = _reply_key(request) + model.tobytes()
        once = request.aggregation == "pinned"
        with _ledger_refusals():
            reply = _ledger(self.kit, self.policy).spend(self.policy, purpose, asked, compute, once)
        return np.frombuffer(reply, query.dtype).copy()

    def is_seeded(self, request: Request) -> bool:
        return request.plan.clip_norm is None and self.kit.local().trial

    @property
    def folder(self) -> Path:
        folder = self.kit.run_folder(self.run_id)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @property
    def smallest_sum(self) -> int:
        return self.policy.min_regions

    def ckks_key(self) -> Path:
        if not self.kit.ckks_key.exists():
            raise Refusal("it has no CKKS key (see `fedpriv deploy key`)")
        return self.kit.ckks_key

    def pinned_keys(self) -> PinnedKeys:
        if (keys := _pinned(self.kit)) is None:
            raise Refusal("it has pinned no roster (see `fedpriv deploy roster`)")
        return keys


def _reply_key(request: Request) -> bytes:
    """Return the request as version 0.1.0 wrote it, so that an upgrade loses no stored reply."""
    first = request.replace(version="0.1.0")
    if first.histogram is None:
        return first.model_dump_json(exclude={"histogram"}).encode()
    if first.roster is not None:  # a stored reply must never meet other masks
        return first.model_dump_json().encode()
    key = {name: getattr(first, name) for name in ("version", "run_id", "schema_digest")}
    return to_json({**key, "architecture": first.architecture, "tally": first.histogram})


def _open(context: Context, request: Request) -> DeployedRegion:
    if request.version != __version__:
        raise Refusal(f"it runs fedpriv {__version__}, and the server another version")
    kit, plan = _kit(context), request.plan
    own = identity(kit)
    if not _RUN_ID.fullmatch(request.run_id):
        raise Refusal("the run's id is not one that fedpriv makes")
    require_schema(request, own.schema)
    if plan.name != own.name:
        raise Refusal(f"it is the region {own.name}")
    # The sampling rate is batch_size / rows, and it is charged as it runs, so this check guards
    # the model's quality more than the budget.
    if plan.rows != own.rows:
        raise Refusal(f"it declares {own.rows:,} rows, and the run was planned for another number")
    policy, network = _policy(kit), request.architecture
    if request.histogram is None:
        _refuse_if(
            policy.objection(network, plan, request.trainer, request.aggregation)
            or feasibility.memory_objection(network, plan, request.trainer, _memory_mb())
        )
    elif "accuracy" not in policy.metrics:
        raise Refusal("its policy lets no accuracy leave")
    elif request.aggregation not in ("plain", *policy.aggregations):
        raise Refusal(f"its policy does not allow aggregation={request.aggregation}")
    elif request.histogram.colluders and (
        "distributed" not in policy.mechanisms or request.histogram.colluders < policy.colluders
    ):
        raise Refusal("its policy does not allow sharing the noise among so many colluders")
    elif request.query.size > policy.max_parameters:
        raise Refusal(f"its policy allows at most {policy.max_parameters:,} counts")
    elif request.histogram.noise > _MOST_COUNT_NOISE:
        raise Refusal(f"the noise on a count is at most {_MOST_COUNT_NOISE:g}")
    _refuse_if(policy.objection_to_model(network) or feasibility.rounds_objection(request.round))
    load_module(request, policy)
    return DeployedRegion(kit, policy, request.run_id)


def _introduce(context: Context) -> Introduction:
    kit = _kit(context)
    own, policy, pinned = identity(kit), _policy(kit), _pinned(kit)
    with _ledger_refusals():
        budget = budget_after(_ledger(kit, policy).spends(), policy)
    return Introduction(
        version=__version__,
        region=own.name,
        schema_digest=own.schema_digest,
        rows=own.rows,
        policy=policy,
        memory_mb=_memory_mb(),
        ckks_key_id=_ckks_key_id(kit),
        roster=pinned.digest if pinned else None,
        roster_names=tuple(pinned.members) if pinned else (),
        order=budget.order,
        spent=budget.spent if math.isfinite(budget.spent) else None,
    )


app = build_app(_open, _introduce)


def _ledger(kit: RegionKit, policy: Policy) -> Ledger:
    """Return the ledger, with the cost of a schema that has come since the region joined."""
    if draft := identity(kit).schema.cost:
        kit.ledger().note_draft(policy, draft)
    return kit.ledger()


def _memory_mb() -> int:
    return int(psutil.virtual_memory().total) // 2**20


def _ckks_key_id(kit: RegionKit) -> str | None:
    try:
        return ckks.load_key(kit.ckks_key).id if kit.ckks_key.exists() else None
    except FedprivError as error:
        logging.getLogger(__name__).error("%s", error)
        return None


def _pinned(kit: RegionKit) -> PinnedKeys | None:
    try:
        return roster.pinned_keys(kit)
    except FedprivError as error:
        logging.getLogger(__name__).error("%s", error)
        return None


def _kit(context: Context) -> RegionKit:
    if "kit" not in context.node_config:
        raise Refusal("it was not started with `fedpriv deploy node`")
    return RegionKit(Path(str(context.node_config["kit"])))


def _policy(kit: RegionKit) -> Policy:
    """Read for every request, so that an operator can tighten it in the middle of a run."""
    try:
        return kit.policy()
    except FedprivError as error:
        logging.getLogger(__name__).error("%s", error)
        raise Refusal("its policy cannot be read") from error


def _refuse_if(objection: str | None) -> None:
    if objection:
        raise Refusal(objection)


@contextlib.contextmanager
def _ledger_refusals() -> Iterator[None]:
    try:
        yield
    except OverBudget as error:
        raise Refusal(str(error)) from error
    except LedgerError as error:
        logging.getLogger(__name__).error("%s", error)
        raise Refusal("its ledger is damaged or cannot be written") from error
