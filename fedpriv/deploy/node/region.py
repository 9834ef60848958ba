"""A deployed region's answers: its kit's records and keys, behind its guard."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flwr.app import Context
from numpy.typing import NDArray

from fedpriv.app.client import build_app
from fedpriv.app.guard import Guard
from fedpriv.core import ckks
from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.kits import roster
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.node.records import identity, records
from fedpriv.deploy.protocol import Introduction
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.messages import Refusal, Request


@dataclass(frozen=True)
class DeployedRegion:
    kit: RegionKit
    guard: Guard
    run_id: str

    def release(self, request: Request, model: Floats) -> NDArray[Any]:
        own = records(self.kit)
        stream: Stream = SecureStream()
        if request.query.stddev == 0:  # it adds no noise, so a seed gives nothing away
            stream = SeededStream(own.seed, "", request.region, request.round)
        return self.guard.release(request, model, lambda: own.rows, stream, own.fingerprint)

    def is_seeded(self, request: Request) -> bool:
        return request.query.stddev == 0 and self.kit.local().trial

    @property
    def folder(self) -> Path:
        folder = self.kit.run_folder(self.run_id)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @property
    def smallest_sum(self) -> int:
        return self.guard.policy.min_regions

    def ckks_key(self) -> Path:
        if not self.kit.ckks_key.exists():
            raise Refusal("it has no CKKS key (see `fedpriv deploy key`)")
        return self.kit.ckks_key

    def pinned_keys(self) -> PinnedKeys:
        if (keys := _pinned(self.kit)) is None:
            raise Refusal("it has pinned no roster (see `fedpriv deploy roster`)")
        return keys


def _open(context: Context, request: Request) -> DeployedRegion:
    guard = _guard(kit := _kit(context))
    guard.admit(request)
    return DeployedRegion(kit, guard, request.run_id)


def _introduce(context: Context) -> Introduction:
    kit = _kit(context)
    pinned = _pinned(kit)
    return Introduction(
        **dict(_guard(kit).standing()),
        rows=identity(kit).rows,
        ckks_key_id=_ckks_key_id(kit),
        roster=pinned.digest if pinned else None,
        roster_names=tuple(pinned.members) if pinned else (),
    )


app = build_app(_open, _introduce)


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


def _guard(kit: RegionKit) -> Guard:
    """The policy is read for every request, so that an operator can tighten it in mid-run."""
    try:
        policy = kit.policy()
    except FedprivError as error:
        logging.getLogger(__name__).error("%s", error)
        raise Refusal("its policy cannot be read") from error
    own = identity(kit)
    return Guard(own.name, own.schema, policy, kit.ledger(), own.rows)
