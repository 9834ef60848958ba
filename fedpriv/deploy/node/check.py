"""`deploy check`: everything that a node needs, tried without spending anything."""

import contextlib
import importlib.metadata
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import httpx

from fedpriv import __version__
from fedpriv.app.flower_internals.endpoint import sign_in_and_out
from fedpriv.core import files, kernels
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.kits import keys, roster
from fedpriv.deploy.kits.kit import SCHEMA_HEADER, VERSION_HEADER, RegionKit
from fedpriv.deploy.node.records import read_records
from fedpriv.privacy.policy import Policy, listed
from fedpriv.privacy.spends import budget_after, unit_caveat

_FLOWER_SERIES = "1.42."
_SIZE_TOLERANCE = 0.25


def without_compiled_step(policy: Policy) -> str:
    """Return what it means for a node with this policy that it lacks the compiled step."""
    effect = "refuses DP-SGD on a dense network"
    if "opacus" in policy.trainers:
        effect = "trains in torch, whose rounding a hostile server can exploit"
    return (
        f"This node lacks the compiled step, so it {effect}. "
        "Install fedpriv with a C compiler, on an x86-64 machine with AVX2."
    )


class Unreachable(FedprivError):
    """The server does not answer now. It may later."""


class _NotTried(FedprivError):
    pass


@dataclass(frozen=True)
class CheckResult:
    subject: str
    verdict: Literal["ok", "FAILED", "not tried"]
    text: str


def check_node(kit: RegionKit) -> Iterator[CheckResult]:
    kit.require_joined()
    checks: dict[str, Callable[[RegionKit], str]] = {
        "versions": _versions,
        "policy": _policy,
        "schema": _schema,
        "file": _file,
        "ledger": _ledger,
        "key": _key,
        **({"roster": _roster} if kit.roster_file.exists() or _wants_roster(kit) else {}),
        "certificate": _certificate,
        "connection": _connection,
    }
    for subject, check in checks.items():
        try:
            yield CheckResult(subject, "ok", check(kit))
        except _NotTried as error:
            yield CheckResult(subject, "not tried", str(error))
        except FedprivError as error:
            yield CheckResult(subject, "FAILED", str(error))


def _versions(kit: RegionKit) -> str:
    if not (flower := importlib.metadata.version("flwr")).startswith(_FLOWER_SERIES):
        raise FedprivError(f"Flower is at {flower}.", f"Install flwr {_FLOWER_SERIES}x.")
    found = f"fedpriv {__version__}, Flower {flower}"
    return found if kernels.available else f"{found}. {without_compiled_step(kit.policy())}"


def _policy(kit: RegionKit) -> str:
    policy = kit.policy()
    if policy.epsilon == "unlimited":
        return "NO LIMIT: the server may learn anything about the records"
    budget = f"ε = {policy.epsilon:g} and δ = {policy.delta:g} for all runs together"
    return f"{budget}; it answers {listed(policy.questions)}"


def _schema(kit: RegionKit) -> str:
    schema = kit.schema()
    unit = f"a person with up to {schema.rows_per_person} rows" if schema.person else "one row"
    target = "no target"
    if schema.optional_target:
        target = f"target {schema.target.column} (no question counts a row that lacks it)"
    return f"{len(schema.features)} features, {target}; ε protects {unit}"


def _file(kit: RegionKit) -> str:
    local = kit.local()
    rows = read_records(kit, local).rows
    text = f"{len(rows.train):,} rows to train on, {len(rows.test):,} held out"
    text += f"; the coordinator is told {local.rows:,}"
    if abs(len(rows.train) / local.rows - 1) > _SIZE_TOLERANCE:
        text += ". So large a gap costs accuracy: declare a published figure in local.yaml"
    return text


def _ledger(kit: RegionKit) -> str:
    spends, policy = kit.ledger().spends(), kit.policy()
    if policy.epsilon == "unlimited":
        return f"{len(spends):,} spends"
    left = budget_after(spends, policy).share_left
    caveat = unit_caveat(spends, kit.schema().person_column)
    return f"{len(spends):,} spends, {left:.1%} of the budget left. {caveat or ''}".rstrip(". ")


def _key(kit: RegionKit) -> str:
    return keys.fingerprint(keys.public_line(keys.read_private_key(kit.key).public_key()))


def _wants_roster(kit: RegionKit) -> bool:
    with contextlib.suppress(FedprivError):  # the policy's own check reports that
        return "pinned" in kit.policy().aggregations
    return False


def _roster(kit: RegionKit) -> str:
    if (pinned := roster.pinned_keys(kit)) is None:
        return "none is pinned yet, so the node shares no noise. See `fedpriv deploy roster`"
    return f"{len(pinned.members)} regions, digest {roster.readable_digest(pinned)}"


def _certificate(kit: RegionKit) -> str:
    certificate = keys.read_certificate(kit.ca_cert)
    ends = certificate.not_valid_after_utc
    if not certificate.not_valid_before_utc <= datetime.now(UTC) <= ends:
        raise FedprivError(
            f"{kit.ca_cert} is not valid today.", "Check the clock, or ask for a new certificate."
        )
    return f"{keys.fingerprint(certificate)}, valid until {ends:%Y-%m-%d}"


def _connection(kit: RegionKit) -> str:
    with kit.exclusive("node", _NotTried("The node is running.", "Its log shows the connection.")):
        check_connection(kit)
    return f"{kit.config().server} accepts the key, and has the same version and schema"


def check_connection(kit: RegionKit) -> None:
    """Sign in and out, and say exactly what is wrong: a SuperNode only logs a code.

    Call this only while no SuperNode runs with the kit.
    """
    url, key = f"https://{kit.config().server}", keys.read_private_key(kit.key)
    keys.read_certificate(kit.ca_cert)
    trust = ssl.create_default_context(cafile=kit.ca_cert)
    pem = keys.public_pem(keys.public_line(key.public_key()))
    id_file, last_id = kit.private / "node-id.json", None
    with contextlib.suppress(FedprivError):
        last_id = files.read_json(id_file)["id"]
    try:
        node_id, headers = sign_in_and_out(url, trust, key, pem, last_id)
    except (httpx.HTTPError, ValueError) as error:
        raise _explained(error, kit) from error
    files.write_json(id_file, {"id": node_id}, private=True)
    if (version := headers.get(VERSION_HEADER)) != __version__:
        raise FedprivError(
            f"The server runs fedpriv {version}, and this machine {__version__}.",
            "Install the same version on both.",
        )
    if headers.get(SCHEMA_HEADER) != kit.schema_digest():
        raise FedprivError(
            f"The server has another schema than {kit.schema_file}.",
            "Ask the coordinator for the current one, and read it before you use it.",
        )


def _explained(error: Exception, kit: RegionKit) -> FedprivError:
    server = kit.config().server
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return FedprivError(
            f"The server at {server} has no valid certificate for that name from {kit.ca_cert}.",
            "It is not your coordinator's server, or the kit is another federation's. "
            "Compare the certificate's fingerprint with the coordinator, and check the date.",
        )
    status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
    if status is None or status in (502, 503, 504):
        return Unreachable(
            f"The server at {server} does not answer ({status or error}).",
            "Check that it runs, and that the firewall lets this machine reach that port.",
        )
    if status == httpx.codes.UNAUTHORIZED:
        return FedprivError(
            "The server refuses this node's signed time.",
            "Set the clock: it may be at most 5 seconds ahead of the server's.",
        )
    return FedprivError(
        "The server does not accept this node's key: it is not admitted, was revoked, "
        "or is in use on another machine.",
        f"Send {kit.public_key} to the coordinator, who runs `fedpriv deploy admit`.",
    )
