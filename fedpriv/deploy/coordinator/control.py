"""The coordinator's line to its own SuperLink: on loopback, past the proxy."""

import contextlib
from collections.abc import Iterator

import httpx
from flwr.common.constant import Status
from flwr.proto.control_pb2 import (
    ListNodesRequest,
    ListRunsRequest,
    RegisterNodeRequest,
    UnregisterNodeRequest,
)
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.control import ControlHttpClient

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.creation import check_names
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.runtime import Runtime, bypass_proxy_for_loopback, retry

_LINK = "link.json"
_UNREGISTERED = "unregistered"


class ServerDown(FedprivError):
    def __init__(self) -> None:
        super().__init__(
            "The server is not running, or has restarted.", "Start it with `fedpriv deploy server`."
        )


@contextlib.contextmanager
def announced(kit: CoordinatorKit, runtime: Runtime) -> Iterator[None]:
    """Tell the coordinator's other commands where the running SuperLink is."""
    link = {"port": runtime.port, "secret": runtime.secret.hex()}
    files.write_json(kit.private / _LINK, link, private=True)
    try:
        yield
    finally:
        (kit.private / _LINK).unlink(missing_ok=True)


def running_superlink(kit: CoordinatorKit) -> Runtime:
    if not (kit.private / _LINK).exists():
        raise ServerDown
    link = files.read_json(kit.private / _LINK)
    return Runtime(link["port"], bytes.fromhex(link["secret"]), kit.authority.read_bytes())


@contextlib.contextmanager
def controlling(runtime: Runtime) -> Iterator[ControlHttpClient]:
    bypass_proxy_for_loopback()
    try:
        with ControlHttpClient.from_server_address(
            runtime.address, False, runtime.authority, [], retry_invoker=retry()
        ) as control:
            yield control
    except httpx.HTTPError as error:
        raise ServerDown from error


def known_nodes(control: ControlHttpClient) -> dict[bytes, NodeInfo]:
    """By public key. A SuperLink remembers revoked keys too, until it restarts."""
    return {node.public_key: node for node in control.ListNodes(ListNodesRequest()).nodes_info}


def unfinished_runs(control: ControlHttpClient) -> list[int]:
    runs = control.ListRuns(ListRunsRequest(limit=1000)).run_dict
    return [run_id for run_id, run in runs.items() if run.status.status != Status.FINISHED]


def register_admitted(control: ControlHttpClient, kit: CoordinatorKit) -> None:
    """Make the SuperLink accept the kit's keys and no others. It keeps no list of its own."""
    wanted, known = [keys.flower_form(key) for key in kit.admitted().values()], known_nodes(control)
    for key, node in known.items():
        if key not in wanted and node.status != _UNREGISTERED:
            control.UnregisterNode(UnregisterNodeRequest(node_id=node.node_id))
    for key in wanted:
        if key not in known:
            control.RegisterNode(RegisterNodeRequest(public_key=key))


def admit(kit: CoordinatorKit, region: str, key: str) -> bool:
    """Accept `key` for `region`, in place of any earlier one. False if that awaits a restart."""
    regions = kit.card().regions
    check_names([*(name for name in regions if name != region), region])
    for name, other in regions.items():
        if other == key and name != region:
            raise FedprivError(f"That key is {name}'s.", "Each region needs a key of its own.")
    kit.set_key(region, key)
    with contextlib.suppress(ServerDown), controlling(running_superlink(kit)) as control:
        register_admitted(control, kit)
        return known_nodes(control)[keys.flower_form(key)].status != _UNREGISTERED
    return True


def revoke(kit: CoordinatorKit, region: str) -> None:
    if region not in (regions := kit.card().regions):
        raise FedprivError(f"There is no region {region}.", f"Use one of: {', '.join(regions)}.")
    kit.set_key(region, None)
    with contextlib.suppress(ServerDown), controlling(running_superlink(kit)) as control:
        register_admitted(control, kit)
