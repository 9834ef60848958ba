"""The coordinator's SuperLink: run it on loopback behind HAProxy, and say which keys it accepts."""

import contextlib
import os
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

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

from fedpriv.app.processes import free_port, supervised, wait_until_listening
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.address import Address
from fedpriv.deploy.kits.creation import check_names, write_template
from fedpriv.deploy.kits.kit import SCHEMA_HEADER, VERSION_HEADER, CoordinatorKit
from fedpriv.deploy.runtime import Runtime, bypass_proxy_for_loopback, quiet_environment, retry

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
    return Runtime(link["port"], bytes.fromhex(link["secret"]), kit.ca_cert.read_bytes())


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
    wanted, known = [keys.public_pem(key) for key in kit.admitted().values()], known_nodes(control)
    for key, node in known.items():
        if key not in wanted and node.status != _UNREGISTERED:
            control.UnregisterNode(UnregisterNodeRequest(node_id=node.node_id))
    for key in wanted:
        if key not in known:
            control.RegisterNode(RegisterNodeRequest(public_key=key))


def admit(kit: CoordinatorKit, region: str, key: str) -> bool:
    """Accept `key` for `region`, in place of any earlier one. False if that awaits a restart."""
    regions = kit.config().regions
    check_names([*(name for name in regions if name != region), region])
    for name, other in regions.items():
        if other == key and name != region:
            raise FedprivError(f"That key is {name}'s.", "Each region needs a key of its own.")
    kit.set_key(region, key)
    with contextlib.suppress(ServerDown), controlling(running_superlink(kit)) as control:
        register_admitted(control, kit)
        return known_nodes(control)[keys.public_pem(key)].status != _UNREGISTERED
    return True


def revoke(kit: CoordinatorKit, region: str) -> None:
    if region not in (regions := kit.config().regions):
        raise FedprivError(f"There is no region {region}.", f"Use one of: {', '.join(regions)}.")
    kit.set_key(region, None)
    with contextlib.suppress(ServerDown), controlling(running_superlink(kit)) as control:
        register_admitted(control, kit)


# All that an admitted SuperNode calls, under /v1/fleet/.
FLEET_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "pull-object",
    "push-object",
    "confirm-message-received",
)


def find_proxy() -> str:
    folders = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"])
    if not (proxy := shutil.which("haproxy", path=folders)):
        raise FedprivError(
            "HAProxy is not installed, and without it the nodes' port would be open to anyone.",
            "Install it: `apt-get install haproxy`, or conda-forge's haproxy.",
        )
    return proxy


def run_server(kit: CoordinatorKit) -> NoReturn:
    """Serve until stopped. The SuperLink keeps nothing: a run's state is the run's folder."""
    config, proxy = kit.config(), find_proxy()
    running = FedprivError(f"A server is already running with {kit.folder}.", "Stop it first.")
    with (
        kit.exclusive("server", running),
        tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch,
    ):
        _require_free(config.listen)
        home = Path(scratch)
        runtime, environment = _prepare(kit, home), quiet_environment(home)
        superlink = ["flower-superlink", "--host", "127.0.0.1", "--port", str(runtime.port)]
        superlink += ["--ssl-ca-certfile", "ca.crt", "--enable-supernode-auth"]
        superlink += ["--ssl-certfile", "server.pem", "--ssl-keyfile", "server.pem"]
        superlink += ["--isolation", "process", "--superexec-auth-secret-file", "secret"]
        with supervised(superlink, environment, home) as link:
            if not wait_until_listening(runtime.port, link):
                raise FedprivError("Flower's SuperLink did not start.", "Its output is above.")
            # The proxy comes last, so that no admitted node is turned away as unknown.
            with controlling(runtime) as control:
                register_admitted(control, kit)
            guard = [proxy, "-db", "-f", "haproxy.cfg"]
            with announced(kit, runtime), supervised(guard, environment, home) as front:
                notify(f"Listening on {config.listen} for {len(kit.admitted())} regions.")
                while link.poll() is None and front.poll() is None:
                    time.sleep(0.2)
                ended = "HAProxy" if link.poll() is None else "Flower's SuperLink"
    raise FedprivError(f"{ended} has ended.", "Start the server again; its output is above.")


def _prepare(kit: CoordinatorKit, home: Path) -> Runtime:
    config = kit.config()
    keys.issue_server_certificate(kit.ca_cert, kit.ca_key, config.server.host, home / "server.pem")
    runtime = Runtime(free_port(), secrets.token_bytes(32), kit.ca_cert.read_bytes())
    files.write_atomically(home / "ca.crt", kit.ca_cert.read_bytes())
    files.write_atomically(home / "secret", runtime.secret, private=True)
    write_template(
        home / "haproxy.cfg",
        "haproxy.cfg",
        listen=config.listen,
        superlink=runtime.address,
        routes=FLEET_ROUTES,
        version_header=VERSION_HEADER,
        schema_header=SCHEMA_HEADER,
        schema=files.digest(kit.schema().to_dict()),
    )
    return runtime


def _require_free(listen: Address) -> None:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    try:
        socket.create_server((listen.host, listen.port), family=family).close()
    except OSError as error:
        raise FedprivError(
            f"Cannot listen on {listen}: {os.strerror(error.errno or 0)}.",
            "Stop what uses that port, or change `listen` in the kit's kit.json.",
        ) from error
