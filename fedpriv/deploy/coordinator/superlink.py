"""The coordinator's SuperLink: it runs on loopback, behind HAProxy, and accepts the kit's keys."""

import contextlib
import os
import resource
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import httpx

from fedpriv.app.flower_internals import programs
from fedpriv.app.flower_internals.endpoint import UNREGISTERED, Control, Endpoint, codeless_bundle
from fedpriv.app.processes import child_environment, supervised, wait_until_listening
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.creation import check_names, write_template
from fedpriv.deploy.kits.kit import SCHEMA_HEADER, VERSION_HEADER, Address, CoordinatorKit

_LINK = "link.json"  # tells the coordinator's other commands where the running SuperLink is
_CONNECTIONS = 8000  # for 1,000 regions: a node keeps a few open, and adds more while it uploads


class ServerDown(FedprivError):
    def __init__(self) -> None:
        super().__init__(
            "The server is not running, or has restarted.", "Start it with `fedpriv deploy server`."
        )


def run_server(kit: CoordinatorKit) -> NoReturn:
    """Serve until stopped. The SuperLink keeps nothing: a run's state is the run's folder."""
    listen, proxy = kit.config().listen, [find_proxy(), "-db", "-f", "haproxy.cfg"]
    running = FedprivError(f"A server is already running with {kit.folder}.", "Stop it first.")
    with kit.exclusive("server", running), contextlib.ExitStack() as stack:
        _require_free(listen)
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedpriv-")))
        endpoint = _prepare(kit, home)
        command = programs.python_command(programs.flower_superlink)
        command += ["--ssl-ca-certfile", "ca.crt", "--enable-supernode-auth"]
        command += ["--ssl-certfile", "server.pem", "--ssl-keyfile", "server.pem"]
        superlink = stack.enter_context(endpoint.served_by("SuperLink", command, home))
        # The proxy comes last, so that no admitted node is turned away as unknown.
        with controlling(endpoint) as control:
            control.accept_only(admitted_keys(kit))
        files.write_atomically(kit.bundle, codeless_bundle())
        link = {"port": endpoint.port, "secret": endpoint.secret.hex()}
        files.write_json(kit.private / _LINK, link, private=True)
        stack.callback((kit.private / _LINK).unlink, missing_ok=True)
        front = stack.enter_context(supervised(proxy, child_environment(home), home))
        if wait_until_listening(listen.port, front, listen.host):
            notify(f"Listening on {listen} for {len(kit.admitted())} regions.")
        while superlink.poll() is None and front.poll() is None:
            time.sleep(0.2)
        ended = "HAProxy" if superlink.poll() is None else "Flower's SuperLink"
    raise FedprivError(f"{ended} has ended.", "Start the server again; its output is above.")


def find_proxy() -> str:
    folders = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"])
    if not (proxy := shutil.which("haproxy", path=folders)):
        raise FedprivError(
            "HAProxy is not installed, and without it the nodes' port would be open to anyone.",
            "Install it: `apt-get install haproxy`, or conda-forge's haproxy.",
        )
    return proxy


def _prepare(kit: CoordinatorKit, home: Path) -> Endpoint:
    config = kit.config()
    keys.issue_server_certificate(kit.ca_cert, kit.ca_key, config.server.host, home / "server.pem")
    endpoint = Endpoint(ca_cert=kit.ca_cert.read_bytes())
    files.write_atomically(home / "ca.crt", kit.ca_cert.read_bytes())
    write_template(
        home / "haproxy.cfg",
        "haproxy.cfg",
        listen=config.listen,
        connections=_most_connections(),
        superlink=endpoint.address,
        version_header=VERSION_HEADER,
        schema_header=SCHEMA_HEADER,
        schema=kit.schema_digest(),
    )
    return endpoint


def _most_connections() -> int:
    """Return how many the proxy takes. Each needs two open files, and it starts only with those."""
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(_CONNECTIONS, open_files // 2 - 64)


def _require_free(listen: Address) -> None:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    try:
        socket.create_server((listen.host, listen.port), family=family).close()
    except OSError as error:
        raise FedprivError(
            f"Cannot listen on {listen}: {os.strerror(error.errno or 0)}.",
            "Stop what uses that port, or change `listen` in the kit's kit.json.",
        ) from error


def running_superlink(kit: CoordinatorKit) -> Endpoint:
    if not (kit.private / _LINK).exists():
        raise ServerDown
    link = files.read_json(kit.private / _LINK)
    return Endpoint(link["port"], bytes.fromhex(link["secret"]), kit.ca_cert.read_bytes())


@contextlib.contextmanager
def controlling(superlink: Endpoint) -> Iterator[Control]:
    """Yield the Control API. Any connection that fails within the block raises ServerDown."""
    try:
        with superlink.control() as control:
            yield control
    except httpx.HTTPError as error:
        raise ServerDown from error


def admitted_keys(kit: CoordinatorKit) -> dict[bytes, str]:
    """Return the regions' names by the keys that the SuperLink is to accept."""
    return {keys.public_pem(key): name for name, key in kit.admitted().items()}


def admit(kit: CoordinatorKit, region: str, key: str) -> bool:
    """Accept `key` for `region`, in place of any earlier one. False if that awaits a restart."""
    regions = kit.config().regions
    check_names([*(name for name in regions if name != region), region])
    for name, other in regions.items():
        if other == key and name != region:
            raise FedprivError(f"That key is {name}'s.", "Each region needs a key of its own.")
    return _set_key(kit, region, key)


def revoke(kit: CoordinatorKit, region: str) -> None:
    if region not in (regions := kit.config().regions):
        raise FedprivError(f"There is no region {region}.", f"Use one of: {', '.join(regions)}.")
    _set_key(kit, region, None)


def _set_key(kit: CoordinatorKit, region: str, key: str | None) -> bool:
    kit.set_key(region, key)
    with contextlib.suppress(ServerDown), controlling(running_superlink(kit)) as control:
        control.accept_only(admitted_keys(kit))
        return key is None or control.nodes()[keys.public_pem(key)].status != UNREGISTERED
    return True
