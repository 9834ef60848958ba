"""`deploy check`: everything that a node needs, tried without spending anything."""

import importlib.metadata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from fedpriv import __version__
from fedpriv.core import kernels
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import RegionKit, person_column
from fedpriv.deploy.node.knock import knock
from fedpriv.deploy.node.records import read_records
from fedpriv.privacy.ledger import budget_after, unit_caveat

_FLOWER_SERIES = "1.42."
_SIZE_TOLERANCE = 0.25

NO_COMPILED_STEP = (
    "WARNING: this node trains in torch, whose rounding a hostile server can exploit to learn more "
    "than ε allows. Install fedpriv with a C compiler, on an x86-64 machine with AVX2."
)


class _NotTried(FedprivError):
    pass


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: Literal["ok", "FAILED", "not tried"]
    text: str


def check_node(kit: RegionKit) -> Iterator[Finding]:
    kit.require_joined()
    checks: dict[str, Callable[[RegionKit], str]] = {
        "versions": _versions,
        "policy": _policy,
        "schema": _schema,
        "file": _file,
        "ledger": _ledger,
        "key": _key,
        "certificate": _certificate,
        "connection": _connection,
    }
    for subject, check in checks.items():
        try:
            yield Finding(subject, "ok", check(kit))
        except FedprivError as error:
            yield Finding(
                subject, "not tried" if isinstance(error, _NotTried) else "FAILED", str(error)
            )


def _versions(kit: RegionKit) -> str:
    if not (flower := importlib.metadata.version("flwr")).startswith(_FLOWER_SERIES):
        raise FedprivError(f"Flower is at {flower}.", f"Install flwr {_FLOWER_SERIES}x.")
    found = f"fedpriv {__version__}, Flower {flower}"
    return found if kernels.available else f"{found}. {NO_COMPILED_STEP}"


def _policy(kit: RegionKit) -> str:
    policy = kit.policy()
    if policy.epsilon == "unlimited":
        return "NO LIMIT: the server may learn anything about the records"
    return f"ε = {policy.epsilon:g} and δ = {policy.delta:g} for all runs together"


def _schema(kit: RegionKit) -> str:
    schema = kit.schema()
    unit = f"a person with up to {schema.rows_per_person} rows" if schema.person else "one row"
    return f"{len(schema.features)} features, target {schema.target.column}; ε protects {unit}"


def _file(kit: RegionKit) -> str:
    local = kit.local()
    rows = read_records(kit, local).rows
    text = f"{len(rows.train):,} rows to train on, {len(rows.test):,} held out"
    text += f"; the coordinator is told {local.rows:,}"
    if abs(len(rows.train) / local.rows - 1) > _SIZE_TOLERANCE:
        text += ". So large a gap costs accuracy: consider `rows` in local.yaml"
    return text


def _ledger(kit: RegionKit) -> str:
    spends, policy = kit.ledger().spends(), kit.policy()
    if policy.epsilon == "unlimited":
        return f"{len(spends):,} spends"
    left = budget_after(spends, policy).share_left
    caveat = unit_caveat(spends, person_column(kit.schema()))
    return f"{len(spends):,} spends, {left:.1%} of the budget left. {caveat or ''}".rstrip(". ")


def _key(kit: RegionKit) -> str:
    return keys.fingerprint(keys.public_line(keys.read_private_key(kit.key).public_key()))


def _certificate(kit: RegionKit) -> str:
    certificate = keys.read_certificate(kit.authority)
    ends = certificate.not_valid_after_utc
    if not certificate.not_valid_before_utc <= datetime.now(UTC) <= ends:
        raise FedprivError(
            f"{kit.authority} is not valid today.", "Check the clock, or ask for a new certificate."
        )
    return f"{keys.fingerprint(certificate)}, valid until {ends:%Y-%m-%d}"


def _connection(kit: RegionKit) -> str:
    with kit.claimed("node", _NotTried("The node is running.", "Its log shows the connection.")):
        knock(kit)
    return f"{kit.card().server} accepts the key, and has the same version and schema"
