"""Try a node's connection and key, and say exactly what is wrong. A SuperNode only logs a code."""

import contextlib
import ssl
from dataclasses import dataclass, field

import httpx
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedpriv import __version__
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.runtime import bypass_proxy_for_loopback

# The proxy adds these to each response.
VERSION_HEADER, SCHEMA_HEADER = "fedpriv-version", "fedpriv-schema"


class Unreachable(FedprivError):
    """The server does not answer now. It may later."""


@dataclass
class _Headers:
    seen: dict[str, str] = field(default_factory=dict)

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        response = call_next(context)
        self.seen.update(response.headers)
        return response


def knock(kit: RegionKit) -> None:
    """Sign in and out again. Call this only while no SuperNode runs with the kit."""
    bypass_proxy_for_loopback()
    server, key, headers = kit.card().server, keys.read_private_key(kit.key), _Headers()
    keys.read_certificate(kit.authority)
    trust = ssl.create_default_context(cafile=kit.authority)
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    public_key = keys.flower_form(keys.public_line(key.public_key()))
    last_id = kit.private / "node-id.json"
    with FleetHttpClient(
        f"https://{server}", interceptors=[headers, signer], verify=trust
    ) as fleet:
        try:
            # A SuperLink holds a killed node for online for a minute, and refuses its successor.
            with contextlib.suppress(FedprivError, httpx.HTTPStatusError):
                fleet.DeactivateNode(DeactivateNodeRequest(node_id=files.read_json(last_id)["id"]))
            signed_in = fleet.ActivateNode(
                ActivateNodeRequest(
                    public_key=public_key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
                )
            )
            fleet.DeactivateNode(DeactivateNodeRequest(node_id=signed_in.node_id))
        except (httpx.HTTPError, ValueError) as error:
            raise _explained(error, kit) from error
    files.write_json(last_id, {"id": signed_in.node_id}, private=True)
    if (version := headers.seen.get(VERSION_HEADER)) != __version__:
        raise FedprivError(
            f"The server runs fedpriv {version}, and this machine {__version__}.",
            "Install the same version on both.",
        )
    if headers.seen.get(SCHEMA_HEADER) != files.digest(kit.schema().to_dict()):
        raise FedprivError(
            f"The server has another schema than {kit.schema_file}.",
            "Ask the coordinator for the current one, and read it before you use it.",
        )


def _explained(error: Exception, kit: RegionKit) -> FedprivError:
    server = kit.card().server
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return FedprivError(
            f"The server at {server} has no valid certificate for that name from {kit.authority}.",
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
