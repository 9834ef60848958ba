"""A real region's answers. Each request is the server's word, and is checked before it is served.

Whether a request is refused depends on public facts alone, so a refusal's text may leave.
"""

import contextlib
import logging
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from flwr.app import Context, RecordDict

from fedpriv import __version__
from fedpriv.core import ckks
from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture
from fedpriv.deploy import feasibility
from fedpriv.deploy.kits.kit import RegionKit, person_column
from fedpriv.deploy.node.records import identity, records
from fedpriv.deploy.protocol import Confusion, EvaluateRequest, Introduction
from fedpriv.models.local import local_update
from fedpriv.models.registry import model_for
from fedpriv.privacy.budget import Release
from fedpriv.privacy.ledger import LedgerError, OverBudget, Purpose, budget_after
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.policy import LARGEST_WEIGHT, Policy
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream
from fedpriv.privacy.snapping import snapped_update
from fedpriv.strategies.messages import Refusal, TrainRequest, read_vector

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_MOST_TALLY_NOISE = 1e9
_SCORED_VALUES = 2**22  # of one layer at once, so that memory does not grow with the held-out rows
# Stored replies are found under this version, so that an upgrade loses none of them.
_VERSION_IN_KEYS = "0.1.0"


@dataclass(frozen=True)
class DeployedRegion:
    kit: RegionKit
    policy: Policy
    run_id: str

    def release(self, request: TrainRequest, model: Floats) -> Floats:
        def train() -> bytes:
            own = records(self.kit)
            stream: Stream = SecureStream()
            if request.plan.clip_norm is None:  # it adds no noise, so a seed gives nothing away
                stream = SeededStream(own.seed, "", request.plan.name, request.round)
            update = local_update(
                request.architecture,
                model,
                own.rows.train,
                mechanism_for(request.plan),
                stream,
                request.trainer,
                feasibility.NODE_RESOURCES,
            )
            return snapped_update(update, request.plan).tobytes()

        _require_not_diverged(model)
        largest = float(np.abs(model).max())
        _refuse_if(feasibility.range_objection(request.plan, request.aggregation, 1, largest))
        reply = self.paid_for(request.round, request.plan, request, model, train)
        return np.frombuffer(reply, np.float32).copy()

    def is_seeded(self, request: TrainRequest) -> bool:
        return request.plan.clip_norm is None and self.kit.local().trial

    def paid_for(
        self,
        round_number: int | None,
        release: Release,
        request: TrainRequest | EvaluateRequest,
        model: Floats,
        compute: Callable[[], bytes],
    ) -> bytes:
        """The only way in which anything computed from the records leaves the region."""
        purpose = Purpose(
            run=self.run_id,
            round=round_number,
            release=release,
            rows=records(self.kit).fingerprint,
            person=person_column(identity(self.kit).schema),
        )
        asked = request.replace(version=_VERSION_IN_KEYS).model_dump_json().encode()
        with _ledger_refusals():
            return self.kit.ledger().spend(self.policy, purpose, asked + model.tobytes(), compute)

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


def open_deployed_region(context: Context, request: TrainRequest) -> DeployedRegion:
    if request.version != __version__:
        raise Refusal(f"it runs fedpriv {__version__}, and the server another version")
    region = _open(context, request, request.plan)
    own, plan = identity(region.kit), request.plan
    if plan.name != own.name:
        raise Refusal(f"it is the region {own.name}")
    # The sampling rate is batch_size / rows, and it is charged as it runs, so this check guards
    # the model's quality more than the budget.
    if plan.rows != own.rows:
        raise Refusal(f"it declares {own.rows:,} rows, and the run was planned for another number")
    _refuse_if(
        region.policy.objection(request.architecture, plan, request.trainer, request.aggregation)
        or feasibility.rounds_objection(request.round)
        or feasibility.memory_objection(request.architecture, plan, request.trainer, _memory_mb())
    )
    return region


def introduce(content: RecordDict, context: Context) -> RecordDict:
    kit = _kit(context)
    own, policy = identity(kit), _policy(kit)
    with _ledger_refusals():
        budget = budget_after(kit.ledger().spends(), policy)
    return Introduction(
        region=own.name,
        schema_digest=own.schema_digest,
        rows=own.rows,
        policy=policy,
        memory_mb=_memory_mb(),
        ckks_key_id=_ckks_key_id(kit),
        order=budget.order,
        spent=budget.spent if math.isfinite(budget.spent) else None,
    ).content()


def evaluate(content: RecordDict, context: Context) -> RecordDict:
    """Count how the model classifies the held-out rows. The counts are noisy, and charged."""
    request = EvaluateRequest.read(content)
    region = _open(context, request, request.tally)
    if "accuracy" not in region.policy.metrics:
        raise Refusal("its policy lets no accuracy leave")
    if request.tally.noise > _MOST_TALLY_NOISE:
        raise Refusal(f"the noise on a count is at most {_MOST_TALLY_NOISE:g}")
    _refuse_if(region.policy.objection_to_model(request.architecture))
    model = read_vector(content, "model", request.architecture.size)
    _require_not_diverged(model)

    def count() -> bytes:
        test, classes = records(region.kit).rows.test, request.architecture.classes
        guess = _predictions(request.architecture, model, test.x)
        counts = np.bincount(test.y * classes + guess, minlength=classes**2)
        return request.tally.release(counts, SecureStream()).tobytes()

    counts = region.paid_for(None, request.tally, request, model, count)
    return Confusion(counts=tuple(np.frombuffer(counts, np.int64).tolist())).content()


def _open(
    context: Context, request: TrainRequest | EvaluateRequest, release: Release
) -> DeployedRegion:
    kit = _kit(context)
    own = identity(kit)
    if not _RUN_ID.fullmatch(request.run_id):
        raise Refusal("the run's id is not one that fedpriv makes")
    if request.schema_digest != own.schema_digest:
        raise Refusal("it has another schema than the run")
    if release.rows_per_person != own.schema.rows_per_person:
        raise Refusal(f"its schema allows a person {own.schema.rows_per_person} rows")
    if _ends(request.architecture) != (own.inputs, len(own.schema.classes)):
        raise Refusal("the model does not fit its schema")
    return DeployedRegion(kit, _policy(kit), request.run_id)


def _require_not_diverged(model: Floats) -> None:
    if np.abs(model).max() > LARGEST_WEIGHT:
        raise Refusal("the model has diverged (is train.learning_rate too large?)")


def _predictions(architecture: Architecture, model: Floats, x: Floats) -> Ints:
    at_once = max(1, _SCORED_VALUES // max(architecture.widths))
    parts = np.split(x, range(at_once, len(x), at_once))
    return np.concatenate(
        [model_for(architecture).outputs(model, p, isolated=True).argmax(axis=1) for p in parts]
    )


def _memory_mb() -> int:
    return int(psutil.virtual_memory().total) // 2**20


def _ckks_key_id(kit: RegionKit) -> str | None:
    try:
        return ckks.load_key(kit.ckks_key).id if kit.ckks_key.exists() else None
    except FedprivError as error:
        logging.getLogger(__name__).error("%s", error)
        return None


def _ends(architecture: Architecture) -> tuple[int, int]:
    return architecture.inputs, architecture.classes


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
