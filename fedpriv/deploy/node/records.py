"""A region's records, read with the settings on its own disk."""

import hashlib
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.progress import notify
from fedpriv.core.rows import RegionRows
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.load import load_region
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.split import split, stream
from fedpriv.deploy.kits.kit import LocalSettings, RegionKit


@dataclass(frozen=True)
class Identity:
    """All about a region that is public, and that a request is checked against."""

    name: str
    rows: int
    schema: Schema
    schema_digest: str
    inputs: int


@dataclass(frozen=True)
class Records:
    rows: RegionRows
    seed: int
    fingerprint: str


def read_records(kit: RegionKit, local: LocalSettings) -> Records:
    share = 0.0 if local.trial else local.test_share
    rows = load_region(
        local.data, kit.schema(), kit.config().region, local.seed, share, local.dialect, notify
    )
    if local.trial:
        rows = _split_as_simulated(kit, local, rows)
    content = hashlib.sha256(repr(len(rows.train)).encode())
    for part in (rows.train, rows.test):
        content.update(part.x.tobytes() + part.y.tobytes())
    return Records(rows, local.seed, content.hexdigest())


def _split_as_simulated(kit: RegionKit, local: LocalSettings, whole: RegionRows) -> RegionRows:
    """An exact share, in which one more record can move others. No budget allows for that."""
    if kit.policy().epsilon != "unlimited" or kit.schema().person:
        raise FedprivError(
            "A test seed is for a trial without protection, on a schema without persons.",
            "Leave it out, or set `epsilon: unlimited` in policy.yaml.",
        )
    if local.test_share == 0:
        return whole
    order = stream(local.seed, "split", whole.name)
    parts = split(np.arange(len(whole.train)), local.test_share, 0.0, order)
    return RegionRows(whole.name, *map(whole.train.take, parts))


# A node reads both once, when it starts, so that a run never meets a half-edited file.
@cache
def records(kit: RegionKit) -> Records:
    return read_records(kit, kit.local())


@cache
def identity(kit: RegionKit) -> Identity:
    schema = kit.schema()
    return Identity(
        kit.config().region,
        kit.local().rows,
        schema,
        digest(schema.to_dict()),
        Encoding(schema).width,
    )
